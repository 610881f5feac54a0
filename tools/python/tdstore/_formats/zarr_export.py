"""Writing Zarr format 2."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tdstore._dtypes import NDArray
from tdstore._formats.array_export import ArrayPlan, as_strings
from tdstore._formats.columns import BLOCK_BYTES, NOTE
from tdstore._formats.sinks import Plan
from tdstore._formats.zarr_library import IS_RELEASE_2, store_at

_TARGET = "Zarr"
# Both releases read format 2, and diffusion_policy and its like need release 2.
_FORMAT_2: dict[str, Any] = {} if IS_RELEASE_2 else {"zarr_format": 2}
_TEXT_CHUNK_ROWS = 4096


class _Chunks:
    """Writes whole chunks, since the library would read and compress a part of one again."""

    def __init__(self, folder: Path, path: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._size = _TEXT_CHUNK_ROWS
        if dtype is not None:
            self._size = BLOCK_BYTES // max(dtype.itemsize * math.prod(shape[1:]), 1)
        chunks = [max(size, 1) for size in (min(self._size, shape[0]), *shape[1:])]
        self._size = chunks[0]
        options = {"chunks": tuple(chunks), "dtype": str if dtype is None else dtype, **_FORMAT_2}
        if IS_RELEASE_2:
            options["write_empty_chunks"] = True
        else:
            options["config"] = {"write_empty_chunks": True}  # or a chunk of -0.0 might be lost
        self._array: Any = zarr.create(shape, store=store_at(folder), path=path, **options)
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
        arrays = ArrayPlan(plan, _TARGET, ("data",))
        for key in plan.keys:
            if key.form == "ragged":
                raise key.refusal(_TARGET, "it is ragged, which Parquet can hold")
            if any(n.startswith(".") or n == "zarr.json" or "\\" in n for n in key.names):
                raise key.refusal(_TARGET, "its name cannot be that of an array there")
        root: Any = zarr.open_group(store_at(plan.path), mode="a", **_FORMAT_2)
        root.attrs.update(arrays.attrs | {NOTE: arrays.note([])})
        self._keys, self._warnings = plan.keys, arrays.warnings
        self._chunks = [
            _Chunks(plan.path, path, (plan.rows, *(key.shape if key.has_numbers else ())), dtype)
            for key, path, dtype in zip(plan.keys, arrays.paths, arrays.dtypes, strict=True)
        ]
        if plan.episode_ends:
            ends = np.array(plan.episode_ends, np.int64)
            _Chunks(plan.path, "meta/episode_ends", ends.shape, ends.dtype).add(ends)

    def write(self, rows: int, columns: list[Any]) -> None:
        for key, chunks, items in zip(self._keys, self._chunks, columns, strict=True):
            chunks.add(items if key.has_numbers else as_strings(key, items))

    def finish(self) -> list[str]:
        return self._warnings
