"""Zarr formats 2 and 3, with either release of the library."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tdstore import _native
from tdstore._dtypes import NDArray
from tdstore._errors import UnsupportedError
from tdstore._formats import arrays
from tdstore._formats.arrays import PICKLE, Array, Tree
from tdstore._formats.columns import BLOCK_BYTES, NOTE, Column, Names, Table, unreadable
from tdstore._formats.failures import reading, shown
from tdstore._formats.sinks import Plan

_TARGET = "Zarr"
_IS_RELEASE_2 = zarr.__version__.startswith("2.")
# Both releases read format 2, and diffusion_policy and its like need release 2.
_FORMAT_2: dict[str, Any] = {} if _IS_RELEASE_2 else {"zarr_format": 2}
_TEXT_CHUNK_ROWS = 4096


def _store(folder: Path) -> Any:
    """Given a plain string, the library would look for an address in it."""
    stores: Any = zarr.storage
    return stores.DirectoryStore(str(folder)) if _IS_RELEASE_2 else stores.LocalStore(folder)


def read(path: Path) -> Table:
    tree = Tree([], {})
    seen = set()
    for key, folder, metadata in _walk(path, ()):
        if folder.resolve() in seen or len(key) > _native.max_depth:
            raise UnsupportedError(
                f"{shown(folder)} is linked to twice, or is over {_native.max_depth} levels deep"
            )
        seen.add(folder.resolve())
        attrs = metadata.get("attributes") or _json_in(folder / ".zattrs") or {}
        if "shape" not in metadata:
            tree.attrs[key] = {n: v for n, v in attrs.items() if n != "__tensordict__"}
            continue
        with reading(folder):
            finds_jpeg = NOTE not in tree.attrs.get((), {})
            name = key or (path.stem,)
            tree.columns.extend(_columns_of(name, folder, metadata, attrs, finds_jpeg))
    return arrays.arrange(Table("zarr", path), tree)


def _json_in(file: Path) -> Any:
    with reading(file):
        return json.loads(file.read_bytes()) if file.is_file() else None


def _walk(folder: Path, key: Names) -> Iterator[tuple[Names, Path, dict[str, Any]]]:
    """The library's own walk opens each array, and may then unpickle its fill value."""
    found = [_json_in(folder / name) for name in ("zarr.json", ".zarray", ".zgroup")]
    if not (metadata := next(filter(None, found), None)):
        return
    yield key, folder, metadata
    if "shape" not in metadata:
        for inner in sorted(filter(Path.is_dir, folder.iterdir())):
            yield from _walk(inner, (*key, inner.name))


def _names_a_pickle(metadata: Any) -> bool:
    """A codec may be anywhere in it, as inside that of a shard."""
    if isinstance(metadata, dict):
        if any("pickle" in str(metadata.get(field, "")).lower() for field in ("id", "name")):
            return True
        metadata = [value for name, value in metadata.items() if name != "attributes"]
    return isinstance(metadata, list) and any(map(_names_a_pickle, metadata))


def _columns_of(
    key: Names, folder: Path, metadata: dict[str, Any], attrs: dict[str, Any], finds_jpeg: bool
) -> Iterator[Column]:
    "/".join(key).encode()  # which refuses a name that is not UTF-8
    shape = tuple(map(int, metadata["shape"]))
    if _names_a_pickle([metadata, _json_in(folder / ".zarray")]):
        yield unreadable(key, shape, PICKLE)
        return
    if "__tensordict_non_tensor__" in attrs:
        yield unreadable(key, (), "it is a non-tensor value of tensordict's, perhaps a pickle")
        return
    try:
        array: Any = zarr.open_array(_store(folder), mode="r")
    except (ValueError, KeyError) as error:  # such as for a codec that is not installed
        yield unreadable(key, shape, f"zarr {zarr.__version__} cannot open it ({error!a:.200})")
        return
    plain = Array(shape, np.dtype(array.dtype), (array.chunks or (1,))[0], array.__getitem__)
    yield from arrays.columns_of(key, plain, finds_jpeg=finds_jpeg)


class _Chunks:
    """Writes whole chunks, since the library would read and compress a part of one again."""

    def __init__(self, folder: Path, path: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._size = _TEXT_CHUNK_ROWS
        if dtype is not None:
            self._size = BLOCK_BYTES // max(dtype.itemsize * math.prod(shape[1:]), 1)
        chunks = [max(size, 1) for size in (min(self._size, shape[0]), *shape[1:])]
        self._size = chunks[0]
        options = {"chunks": tuple(chunks), "dtype": str if dtype is None else dtype, **_FORMAT_2}
        if _IS_RELEASE_2:
            options["write_empty_chunks"] = True
        else:
            options["config"] = {"write_empty_chunks": True}  # or a chunk of -0.0 might be lost
        self._array: Any = zarr.create(shape, store=_store(folder), path=path, **options)
        self._held = np.empty((self._size, *shape[1:]), object if dtype is None else dtype)
        self._done = 0

    def add(self, items: NDArray) -> None:
        while len(items):
            start = self._done % self._size
            count = min(len(items), self._size - start)
            self._held[start : start + count], items = items[:count], items[count:]
            self._done += count
            if start + count == self._size or self._done == self._array.shape[0]:
                self._array[self._done - count - start : self._done] = self._held[: start + count]


class Writer:
    """diffusion_policy's layout: an array under data/ for each key, and meta/episode_ends."""

    def __init__(self, plan: Plan) -> None:
        layout = arrays.Layout(plan, _TARGET, ("data",))
        for key in plan.keys:
            if key.form == "ragged":
                raise key.refusal(_TARGET, "it is ragged, which Parquet can hold")
            if any(n.startswith(".") or n == "zarr.json" or "\\" in n for n in key.names):
                raise key.refusal(_TARGET, "its name cannot be that of an array there")
        root: Any = zarr.open_group(_store(plan.path), mode="a", **_FORMAT_2)
        root.attrs.update(plan.attrs | {NOTE: layout.note([])})
        self._keys = plan.keys
        self._chunks = [
            _Chunks(plan.path, path, (plan.rows, *(key.shape if key.has_numbers else ())), dtype)
            for key, path, dtype in zip(plan.keys, layout.paths, layout.dtypes, strict=True)
        ]
        if plan.episode_ends:
            ends = np.array(plan.episode_ends, np.int64)
            _Chunks(plan.path, "meta/episode_ends", ends.shape, ends.dtype).add(ends)

    def write(self, rows: int, columns: list[Any]) -> None:
        for key, chunks, items in zip(self._keys, self._chunks, columns, strict=True):
            chunks.add(items if key.has_numbers else arrays.as_strings(key, items))

    def finish(self) -> list[str]:
        return []
