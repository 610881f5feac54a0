"""Results as NumPy arrays in nested dicts. Ragged and non-tensor keys are lists."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tdstore._dtypes import NDArray, numpy_dtype
from tdstore._forms import Part
from tdstore._native import Kind
from tdstore._parts import entries_and_fields, value_of


def dtype(name: str) -> np.dtype[Any]:
    return numpy_dtype(name)


def shape(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sizes)


def array(bits: NDArray, dtype_name: str) -> NDArray:
    return bits.view(numpy_dtype(dtype_name))


def group(entries: dict[str, Any], batch_size: Sequence[int]) -> dict[str, Any]:
    return entries


def stack(rows: list[Any]) -> Any:
    """Arrays of one shape are stacked, and other values listed."""
    if all(type(row) is dict and row.keys() == rows[0].keys() for row in rows):
        return {name: stack([row[name] for row in rows]) for name in rows[0]}
    if all(isinstance(row, np.ndarray) and row.shape == rows[0].shape for row in rows):
        return np.stack(rows)
    return rows


def values_column(values: list[Any], shape: Sequence[int]) -> Any:
    """Nested lists of that shape."""
    for dim in reversed(range(1, len(shape))):
        size, count = shape[dim], math.prod(shape[:dim])
        values = [values[i * size : (i + 1) * size] for i in range(count)]
    return values if shape else values[0]


def jagged_column(values: NDArray, offsets: NDArray, *_: object) -> list[NDArray]:
    return [values[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def ragged_column(values: NDArray, sizes: NDArray, shape: Sequence[int], *_: object) -> Any:
    pieces, stop = [], 0
    for size in sizes.tolist():
        start, stop = stop, stop + math.prod(size)
        pieces.append(values[start:stop].reshape(size))
    return values_column(pieces, shape)


def build(part: Part) -> Any:
    """A saved node that is neither a plain array nor a plain dict."""
    children = list(part.children.values())
    if part.kind == Kind.dict:
        entries, fields = entries_and_fields(part)
        return entries | fields
    if part.kind == Kind.stack:
        return children
    if part.kind == Kind.ragged:
        values, sizes = children
        return ragged_column(values, sizes, [len(sizes)])
    if part.kind == Kind.jagged:
        values, offsets, *lengths = children
        stops = offsets[:-1] + lengths[0] if lengths else offsets[1:]
        before = (slice(None),) * (part.dim - 1)
        return [values[(*before, slice(*ends))] for ends in zip(offsets[:-1], stops, strict=True)]
    return value_of(part)
