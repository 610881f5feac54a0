"""Reading a LeRobot dataset of format 2 or 3.

Both keep the rows in Parquet files, and the cameras in videos or as image files inside those rows.
Format 2 has files of its own for each episode. Format 3 joins many, and lists where each begins.
"""

import bisect
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tdstore import _native
from tdstore._dtypes import NDArray, stored_name
from tdstore._errors import CorruptError, UnsupportedError
from tdstore._formats import parquet_import, video
from tdstore._formats.columns import Block, Column, Table, as_jpeg, is_jpeg, unreadable
from tdstore._formats.failures import reading, refuse_outside, shown
from tdstore._formats.parquet_files import Files

_FIELD = re.compile(r"\{(\w+)(?::(0?[0-9]?d))?\}")


class _Folder:
    """The dataset's metadata, and the paths that it names."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path / "meta/info.json"):
            self.info = json.loads((path / "meta/info.json").read_bytes())
            version = str(self.info["codebase_version"])
        if not re.fullmatch(r"v?[23](\.[0-9]+)*", version):
            raise UnsupportedError(
                f"{shown(path)} has LeRobot's format {version!a}, but tdstore reads 2.0, 2.1 and 3"
            )
        self.is_format_3 = version.lstrip("v").startswith("3")
        for template in ("data_path", "video_path"):
            self.inside(self.info.get(template) or "")
        if self.is_format_3:
            listed = [
                episode
                for file in self.parquet_files("meta/episodes")
                for episode in _rows_of(file, lambda name: not name.startswith("stats/"))
            ]
        else:
            listed = _json_lines(path / "meta/episodes.jsonl")
        self.episodes = {episode["episode_index"]: episode for episode in listed}

    def inside(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/"):
            raise refuse_outside(self.path, f"it names the path {name!a}")
        return self.path / name

    def parquet_files(self, folder: str) -> list[Path]:
        """In LeRobot's own order."""
        return sorted((self.path / folder).glob("*/[!.]*.parquet"))

    def data_files(self) -> list[Path]:
        if self.is_format_3:
            return self.parquet_files("data")
        files = [self._named("data_path", episode) for episode in sorted(self.episodes)]
        return [file for file in files if file.exists()]

    def video_of(self, name: str, episode: int) -> tuple[Path, float]:
        """The file, and the time at which the episode begins in it."""
        if not self.is_format_3:
            return self._named("video_path", episode, video_key=name), 0
        entry = self.episodes[episode]
        place = {part: entry[f"videos/{name}/{part}"] for part in ("chunk_index", "file_index")}
        file = self._named("video_path", episode, video_key=name, **place)
        return file, entry[f"videos/{name}/from_timestamp"]

    def tasks(self) -> dict[int, str]:
        if not self.is_format_3:
            return {t["task_index"]: t["task"] for t in _json_lines(self.path / "meta/tasks.jsonl")}
        # The text is pandas' index, whose column has a name only in later releases.
        tasks = _rows_of(self.path / "meta/tasks.parquet", lambda _: True)
        return {t["task_index"]: t["task" if "task" in t else "__index_level_0__"] for t in tasks}

    def _named(self, template: str, episode: int, **fields: Any) -> Path:
        """Only plain fields are filled in, since str.format would also run lookups."""
        chunk = episode // self.info.get("chunks_size", 1000)
        fields |= {"episode_index": episode, "episode_chunk": chunk}
        return self.inside(
            _FIELD.sub(lambda m: format(fields[m[1]], m[2] or ""), self.info[template])
        )


def _json_lines(file: Path) -> list[Any]:
    with reading(file):
        return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def _rows_of(path: Path, wants: Any) -> list[dict[str, Any]]:
    with reading(path), path.open("rb") as opened, pq.ParquetFile(opened) as file:
        rows: list[Any] = file.read(list(filter(wants, file.schema_arrow.names))).to_pylist()
    return rows


def read(path: Path) -> Table:
    folder = _Folder(path)
    features = folder.info["features"]
    if not (paths := folder.data_files()):
        raise CorruptError(f"{shown(path)} has no Parquet file under data/; download the rows too")
    files = Files(paths)
    table = Table("lerobot", path, rows=files.rows)
    kept = {name: folder.info.get(name) for name in ("robot_type", "features")}
    table.attrs = {"fps": folder.info["fps"], "lerobot": kept}
    if files.rows != (total := folder.info.get("total_frames", files.rows)):
        table.warnings.append(
            f"the files of {shown(path)} have {files.rows} rows, but its meta/info.json counts "
            f"{total!a}; only part of it may have been downloaded"
        )
    episodes = _whole(files, "episode_index")
    table.starts = np.flatnonzero(np.diff(episodes, prepend=episodes[:1] - 1)).tolist()
    in_order = episodes[table.starts].tolist()
    if len(set(in_order)) < len(in_order):
        raise CorruptError(f"the rows of an episode are in several places in {shown(path)}")

    for name in dict.fromkeys([*features, *files.schema.names]):
        kind = features.get(name, {}).get("dtype", "")
        if name in ("index", "task"):
            continue
        if kind == "video":
            table.columns.append(_video_column(folder, files, name, table.starts, in_order))
        elif name not in files.schema.names:
            table.warnings.append(f"the feature {name!a} is in none of the dataset's rows")
        elif kind == "image":
            table.columns.append(_image_column(folder, files, name))
        else:
            for column in parquet_import.columns_of(
                files, files.schema.field(name), (name,), table.warnings
            ):
                # LeRobot casts to the declared type too. Its own tools have widened some files.
                is_cast = "float" in column.dtype and "float" in kind and _native.dtype_size(kind)
                table.columns.append(replace(column, dtype=kind) if is_cast else column)
    tasks = folder.tasks()
    numbers = Column(("task",), (files.rows,), lambda row: files.batch("task_index", row))
    table.columns.append(numbers.mapped(lambda block: _tasks_of(path, tasks, block), form="values"))
    return table


def _numbers(array: Any) -> NDArray:
    """Early datasets have a list of one number where later ones have the number."""
    numbers: NDArray = (array.flatten() if hasattr(array, "values") else array).to_numpy()
    return numbers


def _whole(files: Files, name: str) -> NDArray:
    return np.concatenate([*map(_numbers, files.arrays(name))] or [np.zeros(0, np.int64)])


def _tasks_of(path: Path, tasks: dict[int, str], block: Any) -> list[str]:
    numbers = _numbers(block).tolist()
    if unknown := set(numbers) - tasks.keys():
        raise CorruptError(f"{shown(path)} lists no task with the task_index {min(unknown)}")
    return [tasks[number] for number in numbers]


def _video_column(
    folder: _Folder, files: Files, name: str, starts: list[int], episodes: list[int]
) -> Column:
    key, feature = (name,), folder.info["features"][name]
    details = (feature.get("info") or {}) | (feature.get("video_info") or {})
    if details.get("is_depth_map") or details.get("video.is_depth_map"):
        return unreadable(
            key, (files.rows,), "it is a video of depths, which tdstore cannot decode"
        )
    places = [folder.video_of(name, episode) for episode in episodes]
    for file in dict.fromkeys(file for file, _ in places):
        if not file.is_file():
            return unreadable(key, (files.rows,), f"its video {shown(file)} is missing")
    times = _whole(files, "timestamp")
    frames = video.Frames(folder.info["fps"])

    def load(row: int) -> tuple[int, Block]:
        file, begins = places[bisect.bisect_right(starts, row) - 1]
        return row, frames.at(file, begins + float(times[row]))[None]

    shape = video.frame_shape(places[0][0]) if places else tuple(feature["shape"])
    return Column(key, (files.rows, *shape), load, "video")


def _image_column(folder: _Folder, files: Files, name: str) -> Column:
    def load(row: int) -> tuple[int, Block]:
        first, images = files.batch(name, row)
        image = images[row - first].as_py()
        return row, [image["bytes"] or folder.inside(image["path"]).read_bytes()]

    column = Column((name,), (files.rows,), load, "values")
    if not files.rows:
        return column
    first = load(0)[1][0]
    if is_jpeg(first) and (frames := as_jpeg(column, first)).form == "jpeg":
        return frames
    pixels = _decode(first)
    return column.mapped(
        lambda block: _decode(block[0])[None],
        form="dense",
        shape=(files.rows, *pixels.shape),
        dtype=stored_name(pixels.dtype),
    )


def _decode(file: bytes) -> NDArray:
    with Image.open(io.BytesIO(file), formats=["PNG", "JPEG", "TIFF", "WEBP"]) as image:
        pixels = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    return pixels.reshape(*pixels.shape[:2], -1)
