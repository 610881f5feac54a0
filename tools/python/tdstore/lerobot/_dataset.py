"""The items of a LeRobot data set, read from a store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tdstore import _convert, _open
from tdstore._errors import ArgumentError, MissingKeyError
from tdstore._store import Store
from tdstore._subset import Subset
from tdstore.lerobot._frames import Frames, Integers
from tdstore.lerobot._items import Item
from tdstore.lerobot._metadata import Metadata

_TOLERANCE_SECONDS = 1e-4  # LeRobot's default
_DEFAULT_TYPES: dict[str, Any] = {"b": np.bool_, "i": np.int64, "u": np.int64, "c": np.complex64}


def _with_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_tensors, value))
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


class Dataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Stands in for `LeRobotDataset` in training. It reads each key of a batch in one gather.

    It has the episodes that had ended when it was opened, without their hidden rows. Nested keys
    are joined with dots, as in "observation.state". "timestamp", "frame_index", "episode_index",
    "index", "task_index" and "task" are added where the store lacks them. Late keys are left out.
    A camera is a uint8 key of shape [H, W, C] or [C, H, W], with one or three channels and at least
    16 pixels each way. In an imported data set, the cameras are those that LeRobot had.

    Args:
        path: A store with `attrs["fps"]`, or a subset of one. `import_data` makes one from a
            LeRobot folder.
        delta_timestamps: For a key, the times in seconds, from the item's own, of the steps to
            stack. Past the episode's edge the nearest step is repeated, and "KEY_is_pad" is true.
        episodes: The values of "episode_index" to keep. Where the store has no such key, they are
            positions in `store.episodes`, and not ids. The default is all.
        image_transforms: Called on each camera's tensor of each item.
        return_uint8: Leaves images as uint8, which is faster. Otherwise they are float32 from 0
            to 1. Either way their channels are first.

    Attributes:
        meta: The features and statistics that a policy is made from.
    """

    def __init__(
        self,
        path: _convert.PathLike | Store | Subset,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        episodes: Iterable[int] | None = None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None = None,
        *,
        return_uint8: bool = False,
    ) -> None:
        if not (image_transforms is None or callable(image_transforms)):
            raise ArgumentError(f"image_transforms must be callable, not {image_transforms!r:.80}")
        if not isinstance(delta_timestamps, Mapping | None):
            raise ArgumentError(
                "delta_timestamps maps keys to seconds, as {'action': [0, 1 / 30]} does, unlike "
                f"{delta_timestamps!r:.80}"
            )
        source = path.store if isinstance(path, Subset) else path
        store = _open.open(source.path if isinstance(source, Store) else source, output="numpy")
        self._frames = Frames(store, path if isinstance(path, Subset) else store)
        self.meta = Metadata._of(self._frames)
        self.delta_timestamps, self.image_transforms = delta_timestamps, image_transforms
        self.episodes = (
            None if episodes is None else [_convert.integer(e, "episodes") for e in episodes]
        )
        self._return_uint8 = bool(return_uint8)
        self._offsets = {
            name: self._steps(name, times) for name, times in (delta_timestamps or {}).items()
        }
        numbers = self._frames.episode_numbers
        if unknown := set(self.episodes or ()) - set(numbers.tolist()):
            raise ArgumentError(
                f"{store.path} has no visible episode {min(unknown)}; "
                "meta.episodes['episode_index'] lists those that it has"
            )
        is_kept = np.isin(numbers, numbers if self.episodes is None else self.episodes)
        self._indices = np.flatnonzero(np.repeat(is_kept, np.diff(self._frames.bounds)))
        self._episode_count = int(is_kept.sum())

    def _steps(self, name: str, times: Sequence[float]) -> Integers:
        if name not in self.features and name != "task":
            raise MissingKeyError(
                f"delta_timestamps names {name!r}, but the keys are {', '.join(self.features)}"
            )
        where = f"delta_timestamps[{name!r}]"
        if not isinstance(times, Iterable) or len(times := list(times)) == 0:
            raise ArgumentError(f"{where} must be a list of seconds, not {times!r:.80}")
        steps = np.array([_convert.real(time, where) for time in times]) * self.fps
        if not np.all(np.abs(steps - steps.round()) <= _TOLERANCE_SECONDS * self.fps):
            raise ArgumentError(
                f"{where} must be multiples of 1 / {self.fps}, unlike {times!r:.200}"
            )
        longest = self.meta.total_frames
        return np.asarray(steps.round().clip(-longest, longest), np.int64)

    @property
    def fps(self) -> float:
        """As `meta.fps`."""
        return self.meta.fps

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        """As `meta.features`."""
        return self.meta.features

    @property
    def num_frames(self) -> int:
        """In the chosen episodes."""
        return len(self._indices)

    @property
    def num_episodes(self) -> int:
        """The chosen ones."""
        return self._episode_count

    def __len__(self) -> int:
        """The same as `num_frames`."""
        return len(self._indices)

    def __getitem__(self, position: int) -> dict[str, Any]:
        """One item, as a dict of tensors and strings."""
        return dict(self.__getitems__([position])[0])

    def __getitems__(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        """Several items, which the default `collate_fn` joins without a copy."""
        if len(positions) == 0:
            return []
        batch = self._read(self._indices[np.asarray(positions)])
        items: list[dict[str, Any]] = [Item(batch, i) for i in range(len(positions))]
        if self.image_transforms is not None:
            for item in items:
                item.update(
                    {key: self.image_transforms(item[key]) for key in self.meta.camera_keys}
                )
        return items

    def _read(self, indices: Integers) -> dict[str, Any]:
        episodes = self._frames.episodes_of(indices)[:, None]
        first, last = self._frames.bounds[episodes], self._frames.bounds[episodes + 1] - 1
        batch = {}
        for name in (*self.features, "task"):
            if (offsets := self._offsets.get(name)) is None:
                batch[name] = self._column(name, indices)
                continue
            wanted = indices[:, None] + offsets
            found = wanted.clip(first, last)
            batch[f"{name}_is_pad"] = torch.from_numpy(wanted != found)
            # LeRobot gives a window of one video frame without that dimension.
            is_lone_frame = (
                len(offsets) == 1 and self.features.get(name, {}).get("dtype") == "video"
            )
            batch[name] = self._column(name, found[:, 0] if is_lone_frame else found)
        return batch

    def _column(self, name: str, indices: Integers) -> Any:
        if name in self.meta.camera_keys:
            return torch.from_numpy(self._frames.read_camera(name, indices, self._return_uint8))
        is_stored = name in self._frames.schema
        values = self._frames.read(name, indices) if is_stored else self._added(name, indices)
        if isinstance(values, list):  # of text, or of ragged rows
            return _with_tensors(values)
        if self.features[name]["shape"] == (1,):
            values = values.reshape(indices.shape)
        # LeRobot's numbers pass through Python's, and so have torch's default types.
        wanted = _DEFAULT_TYPES.get(values.dtype.kind, np.float32)
        if values.dtype == np.uint64:  # which int64 would turn negative
            wanted = np.uint64
        return torch.from_numpy(values.astype(wanted, copy=False))

    def _added(self, name: str, indices: Integers) -> Any:
        if name == "index":
            return indices
        if name == "task":
            return np.full(indices.shape, "").tolist()
        if name == "task_index":
            tasks = self._column("task", indices.ravel())
            return np.reshape([self._task_numbers[task] for task in tasks], indices.shape)
        episodes = self._frames.episodes_of(indices)
        if name == "episode_index":
            return self._frames.episode_numbers[episodes]
        steps = indices - self._frames.bounds[episodes]
        return steps / self.fps if name == "timestamp" else steps

    @cached_property
    def _task_numbers(self) -> dict[str, int]:
        return {task: number for number, task in self.meta.tasks.items()}

    def close(self) -> None:
        """Detaches from the store."""
        self._frames.store.close()
