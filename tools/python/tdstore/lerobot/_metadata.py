"""What LeRobot's policies ask about a data set before they train on it."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from tdstore._convert import key_names
from tdstore._errors import ArgumentError, SchemaError
from tdstore._formats.lerobot_features import channels_last, imported_feature
from tdstore.lerobot._frames import Frames

_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
# Cameras get their statistics from this many frames, spread evenly.
_SAMPLED_FRAMES = 200
_ROWS_PER_READ = 1 << 16
_ADDED = ("frame_index", "episode_index", "index", "task_index")


class Metadata:
    """Stands in for `LeRobotDatasetMetadata`, as `make_policy(config, ds_meta=)` reads it.

    Made by `Dataset`. It describes all the episodes of the store or the subset, whichever of them
    `episodes=` chose.

    Attributes:
        fps: From the store's `attrs["fps"]`.
        robot_type: That of an imported data set, or None.
        features: The "dtype", "shape" and "names" of each key of an item, but for "task".
        camera_keys: The keys that hold images. `Dataset` says which those are.
        total_frames, total_episodes: Those that were visible and had ended at opening.
        episodes: Arrays of each episode's "episode_index", "length", "dataset_from_index" and
            "dataset_to_index".
    """

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ArgumentError("use tdstore.lerobot.Dataset(path).meta to get a Metadata")

    @classmethod
    def _of(cls, frames: Frames) -> "Metadata":
        metadata = object.__new__(cls)
        metadata._describe(frames)
        return metadata

    def _describe(self, frames: Frames) -> None:
        self._frames = frames
        fps: Any = frames.store.attrs.get("fps")
        if type(fps) not in (int, float) or not 0 < fps < math.inf:
            raise SchemaError(
                f"{frames.store.path} needs its frames a second, but attrs['fps'] is {fps!r:.80}; "
                "set it on a writable handle, as in store.attrs['fps'] = 30"
            )
        self.fps: float = fps
        self.robot_type: str | None = frames.imported.get("robot_type")
        self.camera_keys = list(frames.channel_axes)
        self.features: dict[str, dict[str, Any]] = {
            name: self._feature(name, imported_feature(frames.imported, name))
            for name in frames.schema
            if name != "task"
        }
        for name, dtype in {"timestamp": "float32", **dict.fromkeys(_ADDED, "int64")}.items():
            self.features.setdefault(name, {"dtype": dtype, "shape": (1,), "names": None})
        self.total_frames = len(frames.ids)
        self.total_episodes = len(frames.episode_numbers)
        self.episodes = {
            "episode_index": frames.episode_numbers,
            "length": np.diff(frames.bounds),
            "dataset_from_index": frames.bounds[:-1],
            "dataset_to_index": frames.bounds[1:],
        }

    def _feature(self, name: str, imported: dict[str, Any]) -> dict[str, Any]:
        _, dtype, shape = self._frames.schema[name]
        if axis := self._frames.channel_axes.get(name):
            return imported | {
                "dtype": imported.get("dtype", "video"),
                "shape": tuple(channels_last(shape, axis)),
                "names": ["height", "width", "channels"],
            }
        kind = "string" if dtype is None else np.dtype(dtype).name
        return {"names": None} | imported | {"dtype": kind, "shape": shape or (1,)}

    @cached_property
    def tasks(self) -> dict[int, str]:
        """The task for each "task_index". Without that key, tasks are numbered as they appear."""
        frames = self._frames
        if "task" not in frames.schema:
            return {0: ""}
        numbers: dict[str, int] = {}
        stored: dict[int, str] = {}
        for start in range(0, self.total_frames, _ROWS_PER_READ):
            indices = np.arange(start, min(start + _ROWS_PER_READ, self.total_frames))
            tasks = frames.read("task", indices)
            if "task_index" in frames.schema:
                given = frames.read("task_index", indices).ravel().tolist()
                for number, task in dict.fromkeys(zip(given, tasks, strict=True)):
                    if stored.setdefault(number, task) != task:
                        raise SchemaError(
                            f"the task_index {number} of {frames.store.path} stands for both "
                            f"{stored[number]!r:.80} and {task!r:.80}, as after a merge; drop the "
                            "key 'task_index', and the tasks are numbered anew"
                        )
            for task in dict.fromkeys(tasks):
                numbers.setdefault(task, len(numbers))
        return stored or dict(enumerate(numbers))

    @cached_property
    def stats(self) -> dict[str, dict[str, Any]]:
        """For each stored key of numbers, its "mean", "std", "min", "max", "count" and quantiles.

        A camera's are for each channel, from 0 to 1, and come from 200 frames spread evenly.
        """
        frames = self._frames
        sampled = frames.ids[np.linspace(0, self.total_frames - 1, _SAMPLED_FRAMES).astype(int)]
        all_rows, some_rows = frames.store.subset(ids=frames.ids), frames.store.subset(ids=sampled)
        stats = {}
        for name, (key, dtype, shape) in frames.schema.items():
            if dtype is None or -1 in shape or np.dtype(dtype).kind == "c":
                continue
            axis = frames.channel_axes.get(name, 0)
            rows = some_rows if axis else all_rows
            figures: Any = rows.stats([key], _QUANTILES, {key: axis % 3} if axis else None)
            for part in key_names(key):
                figures = figures[part]
            stats[name] = {
                figure: np.reshape(value, (-1, 1, 1)) / 255 if axis else np.atleast_1d(value)
                for figure, value in figures.items()
            } | {"count": np.array([self.total_frames])}
        return stats
