"""Writing a LeRobot dataset of format 3. The rows come episode after episode."""

import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from tdstore._dtypes import NDArray
from tdstore._errors import ArgumentError, EmptyError
from tdstore._formats import parquet_export, video
from tdstore._formats.arrow import boxes_of, lists_of
from tdstore._formats.lerobot_features import (
    channel_axis,
    channels_last,
    imported_feature,
    imported_info,
)
from tdstore._formats.lerobot_stats import CameraStats, NumberStats
from tdstore._formats.sinks import KeySpec, Plan

_TARGET = "a LeRobot dataset"
_FILES_IN_CHUNK = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH = f"data/{_FILE}.parquet"
_VIDEO_PATH = f"videos/{{video_key}}/{_FILE}.mp4"
_DATA_FILE_MB = 100
# LeRobot looks for frames by float32 times, which later in a file are too coarse for its tolerance.
_VIDEO_FILE_SECONDS = 300
# These say where a row is in the new dataset, so they are written anew.
_PLACES = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _place(number: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_IN_CHUNK), strict=True))


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class _Feature:
    """One key, by LeRobot's name for it: ("next", "reward") is "next.reward"."""

    def __init__(self, key: KeySpec, known: dict[str, Any]) -> None:
        """`known` is this feature in the dataset that the store was imported from, or empty."""
        self.name = name = ".".join(key.names)
        self._key = key
        if "/" in name or name in ("", ".", "..") or "\0" in name:
            raise key.refusal(_TARGET, "its name cannot be that of a feature")
        if key.form not in ("dense", "text") or len(key.shape) > 5 or 0 in key.shape:
            raise key.refusal(_TARGET, "a feature is text, or has one shape of 1 to 5 dimensions")
        self._axis = channel_axis(key.dtype, key.shape, known) if key.form == "dense" else 0
        self.is_camera = self._axis != 0 and key.shape[self._axis] == 3  # LeRobot's are all RGB
        shape = channels_last(key.shape, self._axis) if self.is_camera else key.shape
        if self.is_camera:
            self.dtype = "image" if known.get("dtype") == "image" else "video"
        elif key.form == "text":
            self.dtype = "string"
        else:
            self.dtype = key.plain_dtype(_TARGET, has_half=False).name
        if "complex" in self.dtype:
            raise key.refusal(_TARGET, "that format has no complex numbers")
        self.shape = shape if math.prod(shape) > 1 else [1]
        usual = ["height", "width", "channels"] if self.is_camera else None
        self.names = known.get("names") if known.get("shape") == self.shape else usual

    def values(self, items: Any) -> Any:
        if self.dtype == "string":
            return items
        if self.is_camera:
            return np.ascontiguousarray(np.moveaxis(items, self._axis, -1))
        return items.astype(self.dtype, copy=False).reshape(len(items), *self.shape)

    def array(self, values: Any) -> Any:
        """In the types that Hugging Face's `datasets` gives each kind of feature."""
        if self.dtype == "string":
            return pa.array(values, pa.string())
        if self.dtype == "image":
            return pa.array([{"bytes": _png(frame), "path": None} for frame in values], _IMAGE)
        array = pa.array(values.reshape(-1))
        if len(self.shape) == 1:
            return array if self.shape == [1] else boxes_of(array, len(values), self.shape)
        for level in range(values.ndim - 1, 0, -1):
            lists = lists_of(array, np.full(math.prod(values.shape[:level]), values.shape[level]))
            array = lists.cast(pa.list_(array.type))
        return array

    def new_stats(self, rows: int) -> CameraStats | NumberStats:
        return (CameraStats if self.is_camera else NumberStats)(rows)


def _png(frame: NDArray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG", compress_level=1)
    return file.getvalue()


class _Camera:
    """The video files of one feature."""

    def __init__(self, folder: Path, feature: _Feature, fps: float) -> None:
        self._folder, self._feature, self._fps = folder, feature, fps
        self._number = self._first_frame = 0
        self._video: video.Video | None = None
        self.info: dict[str, Any] = {}

    def add(self, frames: NDArray) -> None:
        if self._video is None:
            name = _VIDEO_PATH.format(video_key=self._feature.name, **_place(self._number))
            height, width, channels = self._feature.shape
            path = _made(self._folder / name)
            self._video = video.Video(path, height, width, self._fps, seeks=True)
            facts: dict[str, Any] = {"height": height, "width": width, "channels": channels}
            facts |= {"fps": self._fps, "is_depth_map": False}
            facts |= {"codec": "h264", "pix_fmt": self._video.pixel_format}
            self.info = {f"video.{n}": value for n, value in facts.items()} | {"has_audio": False}
        self._video.add(frames)

    def end_episode(self, is_last: bool) -> dict[str, Any]:
        """Returns where the episode is."""
        assert self._video is not None
        begins, ends = self._first_frame / self._fps, self._video.frames / self._fps
        place = _place(self._number) | {"from_timestamp": begins, "to_timestamp": ends}
        self._first_frame = self._video.frames
        if is_last or ends >= _VIDEO_FILE_SECONDS:
            self._video.close()
            self._video, self._first_frame = None, 0
            self._number += 1
        return {f"videos/{self._feature.name}/{name}": value for name, value in place.items()}


class Writer:
    def __init__(self, plan: Plan) -> None:
        if (fps := plan.frame_rate()) is None:
            raise ArgumentError(
                "a LeRobot dataset needs a frame rate; give fps= (--fps), or set attrs['fps']"
            )
        if not plan.rows:
            raise EmptyError("a LeRobot dataset needs at least one row")
        self._plan, self._fps = plan, int(fps) if fps == int(fps) else fps
        self._imported = imported_info(plan.attrs)
        self._names = [".".join(key.names) for key in plan.keys]
        self._features = self._choose_features()
        self._cameras = {
            name: _Camera(plan.path, feature, self._fps)
            for name, feature in self._features.items()
            if feature.dtype == "video"
        }
        self._stats = self._new_stats(plan.rows)
        self._tasks: dict[str, int] = {}
        self._replaced: set[str] = set()
        self._data: parquet_export.File | None = None
        self._data_number = 0
        self._listing: parquet_export.File | None = None
        self._done = self._episode = 0
        self._begin_episode()

    def _choose_features(self) -> dict[str, _Feature]:
        features = {}
        for key, name in zip(self._plan.keys, self._names, strict=True):
            if self._names.count(name) > 1:
                raise key.refusal(_TARGET, f"another key would also be the feature {name!r}")
            if name == "task" and key.form != "text":
                raise key.refusal(_TARGET, "the task must be text in every row")
            if name != "task" and name not in _PLACES:
                features[name] = _Feature(key, imported_feature(self._imported, name))
        for name, dtype in _PLACES.items():
            features[name] = _Feature(KeySpec((name,), name, "dense", dtype, [], 0), {})
        return features

    def _new_stats(self, rows: int) -> dict[str, CameraStats | NumberStats]:
        return {n: f.new_stats(rows) for n, f in self._features.items() if f.dtype != "string"}

    def _begin_episode(self) -> None:
        self._first = self._done
        self._stop = self._plan.episode_ends[self._episode]
        self._episode_stats = self._new_stats(self._stop - self._first)
        self._episode_tasks: dict[str, None] = {}

    def write(self, rows: int, columns: list[Any]) -> None:
        start = 0
        while start < rows:
            count = min(rows - start, self._stop - self._done)
            pairs = zip(self._names, columns, strict=True)
            self._add(count, {name: items[start : start + count] for name, items in pairs})
            start += count
            if self._done == self._stop:
                self._end_episode()

    def _add(self, rows: int, given: dict[str, Any]) -> None:
        """They are all of one episode."""
        tasks = given.get("task", [""] * rows)
        self._episode_tasks |= dict.fromkeys(tasks)
        index = np.arange(self._done, self._done + rows)
        places = {
            "timestamp": (index - self._first) / self._fps,
            "frame_index": index - self._first,
            "episode_index": np.full(rows, self._episode),
            "index": index,
            "task_index": np.array([self._tasks.setdefault(t, len(self._tasks)) for t in tasks]),
        }
        for name in given.keys() & {"timestamp", "index"}:
            own = given[name]
            is_comparable = isinstance(own, np.ndarray) and own.size == rows
            if not (is_comparable and np.allclose(own.reshape(-1), places[name], 1e-7, 1e-4)):
                self._replaced.add(name)
        arrays = {}
        for name, feature in self._features.items():
            values = feature.values(places[name] if name in places else given[name])
            if name in self._stats:
                self._stats[name].add(values)
                self._episode_stats[name].add(values)
            if name in self._cameras:
                self._cameras[name].add(values)
            else:
                arrays[name] = feature.array(values)
        if self._data is None:
            path = _made(self._plan.path / _DATA_PATH.format(**_place(self._data_number)))
            self._data = parquet_export.File(
                path, pa.schema([(n, a.type) for n, a in arrays.items()])
            )
        self._data.add([*arrays.values()])
        self._done += rows

    def _end_episode(self) -> None:
        assert self._data is not None
        is_last = self._done == self._plan.rows
        entry = {
            "episode_index": self._episode,
            "tasks": [*self._episode_tasks],
            "length": self._stop - self._first,
            **{f"data/{name}": value for name, value in _place(self._data_number).items()},
            "dataset_from_index": self._first,
            "dataset_to_index": self._stop,
        }
        for camera in self._cameras.values():
            entry |= camera.end_episode(is_last)
        for name, stats in self._episode_stats.items():
            entry |= {f"stats/{name}/{figure}": value for figure, value in stats.result().items()}
        entry |= {f"meta/episodes/{name}": value for name, value in _place(0).items()}
        batch = pa.RecordBatch.from_pylist([entry])
        if self._listing is None:
            path = self._plan.path / f"meta/episodes/{_FILE}.parquet".format(**_place(0))
            self._listing = parquet_export.File(_made(path), batch.schema)
        self._listing.add(batch.columns)
        if is_last or self._data.bytes >= _DATA_FILE_MB << 20:
            self._data.close()
            self._data = None
            self._data_number += 1
        self._episode += 1
        if is_last:
            self._listing.close()
        else:
            self._begin_episode()

    def finish(self) -> list[str]:
        meta = self._plan.path / "meta"
        self._write_tasks(meta / "tasks.parquet")
        stats = {name: stats.result() for name, stats in self._stats.items()}
        (meta / "stats.json").write_text(json.dumps(stats, indent=4))
        features: dict[str, dict[str, Any]] = {
            name: {"dtype": feature.dtype, "shape": feature.shape, "names": feature.names}
            for name, feature in self._features.items()
        }
        for name, camera in self._cameras.items():
            features[name]["info"] = camera.info
        info = {
            "codebase_version": "v3.0",
            "robot_type": self._imported.get("robot_type"),
            "total_episodes": self._episode,
            "total_frames": self._done,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_IN_CHUNK,
            "data_files_size_in_mb": _DATA_FILE_MB,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{self._episode}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self._cameras else None,
            "features": features,
        }
        (meta / "info.json").write_text(json.dumps(info, indent=4))
        not_finite = [
            f"{name!r} has NaN or an infinity, and so do the statistics that policies normalise by"
            for name, figures in stats.items()
            if not np.isfinite(figures["mean"]).all()
        ]
        return not_finite + [
            f"replaced the values of {name!r}, which in a LeRobot dataset must follow from each "
            "row's place; to keep them, rename that key"
            for name in sorted(self._replaced)
        ]

    def _write_tasks(self, path: Path) -> None:
        """LeRobot reads it with pandas, and expects the text to be the index."""
        types = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
        columns = [
            {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None}
            for n, (p, t) in types.items()
        ]
        for_pandas = json.dumps(
            {"index_columns": ["task"], "column_indexes": [], "columns": columns}
        )
        schema = pa.schema({"task_index": pa.int64(), "task": pa.string()}, {"pandas": for_pandas})
        file = parquet_export.File(path, schema)
        file.add(
            [pa.array(self._tasks.values(), pa.int64()), pa.array([*self._tasks], pa.string())]
        )
        file.close()
