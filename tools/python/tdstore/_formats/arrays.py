"""The columns of an HDF5 or Zarr array."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tdstore._dtypes import stored_name
from tdstore._formats.columns import (
    BLOCK_BYTES,
    Column,
    Names,
    as_jpeg,
    in_blocks,
    is_jpeg,
    unreadable,
)

PICKLE = "it is a pickle or other opaque bytes, which are never opened"
_MOST_BLOCK_BYTES = 128 << 20
_GUESSED_TEXT_BYTES = 1 << 10
_GUESSED_PIECE_BYTES = 16 << 10
_SMALLEST_JPEG = 100


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_items: int  # along the first dimension
    read: Callable[[Any], Any]  # takes a slice, or () for a single value
    piece_dtype: np.dtype[Any] | None = None  # if each element is an array of its own length


def columns_of(key: Names, array: Array, *, finds_jpeg: bool) -> Iterator[Column]:
    """One column, or one for each field of a record."""
    dtype, shape = array.dtype.base, array.shape + array.dtype.shape
    if dtype.names:
        for name in dtype.names:
            read = _field_reader(array, name)
            part = Array(shape, dtype[name], array.chunk_items, read)
            yield from columns_of((*key, name), part, finds_jpeg=False)
        return
    column = _plain_column(key, array._replace(shape=shape, dtype=dtype))
    has_files = len(shape) == 1 and (
        column.form == "values" or (column.form, column.dtype) == ("ragged", "uint8")
    )
    is_padded = len(shape) == 2 and dtype == np.uint8 and shape[1] >= _SMALLEST_JPEG
    if finds_jpeg and (has_files or is_padded) and shape[0] > 0:
        first = array.read(slice(0, 1))[0]
        if isinstance(first, bytes | np.ndarray) and is_jpeg(bytes(first[:3])):
            size = max(array.chunk_items if is_padded else 1, 16)
            files = replace(column, load=in_blocks(size, lambda *ends: array.read(slice(*ends))))
            if (frames := as_jpeg(files, bytes(first))).form == "jpeg":
                column = frames
    yield column


def _field_reader(array: Array, name: str) -> Callable[[Any], Any]:
    return lambda index: array.read(index)[name]


def _plain_column(key: Names, array: Array) -> Column:
    dtype, shape = array.dtype, array.shape

    def blocks(item_bytes: int) -> Column:
        width = max(item_bytes * math.prod(shape[1:]), 1)
        # Whole chunks, since a chunk is inflated whole for any part of it.
        size = -(-max(BLOCK_BYTES // width, 1) // array.chunk_items) * array.chunk_items
        size = min(size, max(_MOST_BLOCK_BYTES // width, 1))

        def read(start: int, stop: int) -> Any:
            return array.read(slice(start, stop)) if shape else np.asarray(array.read(()))[None]

        return Column(key, shape, in_blocks(size, read))

    if array.piece_dtype is not None:
        if len(shape) != 1 or not (name := stored_name(array.piece_dtype)):
            return unreadable(key, shape, "its elements are arrays of varying length")
        return blocks(_GUESSED_PIECE_BYTES).mapped(list, form="ragged", dtype=name, rank=1)
    if dtype.kind in "OSTU":
        item_bytes = dtype.itemsize if dtype.kind in "SU" else _GUESSED_TEXT_BYTES
        return blocks(item_bytes).mapped(lambda block: _as_text(block.tolist()), form="values")
    if name := stored_name(dtype):
        return replace(blocks(dtype.itemsize), dtype=name)
    why = PICKLE if dtype.kind == "V" else f"torch has no type like NumPy's {dtype}"
    return unreadable(key, shape, why)


def _as_text(value: Any) -> Any:
    """These formats give text as bytes. What is not UTF-8 stays bytes."""
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value
