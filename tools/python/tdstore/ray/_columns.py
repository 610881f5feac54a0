"""Rows that a shard gave out, as NumPy arrays that can be cut, dealt and joined."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tdstore import _native
from tdstore._convert import RaggedAs
from tdstore._dtypes import plain_dtype
from tdstore._errors import SchemaError
from tdstore._forms import Dense, Group, Pieces
from tdstore._output import Batch, OutputName, output_of
from tdstore._pieces import from_items
from tdstore.ray._wire import Array

Names: TypeAlias = tuple[str, ...]


class Entry(NamedTuple):
    """A key, as bindings/bind_shards.cc describes it."""

    names: Names
    kind: Literal["group", "dense", "ragged", "value"]
    dtype: str
    rank: int = 0

    @property
    def has_pieces(self) -> bool:
        """Whether its array holds a bytes object for each piece."""
        return self.kind in ("ragged", "value")


class Columns(NamedTuple):
    """Each group comes before its entries, and the root first.

    A group's array has its batch size and then a 0, so that it is cut and joined like the others.
    """

    entries: list[Entry]
    arrays: list[Array]

    @classmethod
    def of(cls, packed: Any) -> "Columns":
        """From what a read gives with `ragged_as=PACKED`."""
        entries, arrays = [], []
        for names, kind, dtype, rank, shape, data in packed:
            entries.append(Entry(names, kind, dtype, rank))
            if kind == "dense":
                arrays.append(data)
            elif kind == "group":
                arrays.append(np.empty((*shape, 0), np.uint8))
            else:
                arrays.append(np.array(data, object).reshape(shape))
        return cls(entries, arrays)

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes + (sum(map(len, array.flat)) if entry.has_pieces else 0)
            for entry, array in zip(*self, strict=True)
        )

    def find(self, key: str | None) -> Array | None:
        found = (array for entry, array in zip(*self, strict=True) if entry.names == (key,))
        return next(found, None)

    def with_key(self, key: str, option: str, array: Array) -> "Columns":
        """Adds one of a sampler's keys, which `option` renames."""
        if self.find(key) is not None:
            raise SchemaError(
                f"the batch has a key {key!r} already, so the sampler's needs another name: "
                f"pass {option}="
            )
        entry = Entry((key,), "dense", array.dtype.name)
        return Columns([*self.entries, entry], [*self.arrays, array])

    def cut(self, start: int, stop: int) -> "Columns":
        return Columns(self.entries, [array[start:stop] for array in self.arrays])

    def batch(self, name: OutputName, ragged_as: RaggedAs = "jagged") -> Batch:
        if ragged_as != "jagged" or any(entry.has_pieces for entry in self.entries):
            return self._unpacked(name, ragged_as)
        output = output_of(name)
        return self._nest(0, output.group, lambda entry, array: output.array(array, entry.dtype))

    def for_store(self) -> Any:
        """The rows in a form that keeps their batch sizes, and tells text from ragged arrays."""
        return self._nest(0, Group, _rows_for_store)

    def example(self) -> Any:
        """One blank row, which gives another store this schema."""
        return self._nest(1, Group, _blank_row)

    def _nest(
        self, first_dim: int, group: Callable[..., Any], leaf: Callable[[Entry, Array], Any]
    ) -> Any:
        """Goes backwards, so that a group's entries are made before it."""
        groups: defaultdict[Names, list[tuple[str, Any]]] = defaultdict(list)
        for entry, array in zip(self.entries[::-1], self.arrays[::-1], strict=True):
            if entry.kind == "group":
                value = group(dict(groups[entry.names][::-1]), array.shape[first_dim:-1])
            else:
                value = leaf(entry, array)
            if entry.names:
                groups[entry.names[:-1]].append((entry.names[-1], value))
        return value

    def _unpacked(self, output: OutputName, ragged_as: RaggedAs) -> Batch:
        """By the engine, which has the rules for each form."""
        packed: list[Any] = []
        for entry, array in zip(*self, strict=True):
            if entry.kind == "group":
                packed.append((*entry, array.shape[:-1], None))
            else:
                data = array.ravel().tolist() if entry.has_pieces else array.ravel().view(np.uint8)
                packed.append((*entry, array.shape, data))
        return _native.unpack(packed, self.rows, ragged_as, output)


def _rows_for_store(entry: Entry, array: Array) -> Any:
    dtype = plain_dtype(entry.dtype)
    if not entry.has_pieces:
        return array.view(dtype)
    head = 8 * entry.rank
    sizes = np.frombuffer(b"".join(piece[:head] for piece in array.flat), np.int64)
    data = Dense(np.frombuffer(b"".join(piece[head:] for piece in array.flat), dtype).copy())
    is_values = entry.kind == "value"
    return Pieces(data, array.shape, sizes.reshape(-1, entry.rank), is_values, not is_values)


def _blank_row(entry: Entry, array: Array) -> Any:
    shape, dtype = array.shape[1:], plain_dtype(entry.dtype)
    if not entry.has_pieces:
        return np.zeros(shape, dtype)
    blank = np.empty([0] * entry.rank, dtype) if entry.kind == "ragged" else None
    return from_items(shape, [blank] * math.prod(shape))  # so a ragged key needs no declaration


def merge(parts: Sequence[tuple[Array, Columns]], rows: int) -> Columns:
    """Copies the first rows of each part to its positions among `rows`."""
    first = parts[0][1]
    merged = [np.empty((rows, *array.shape[1:]), array.dtype) for array in first.arrays]
    for positions, part in parts:
        if part.entries != first.entries:
            pairs = zip_longest(first.entries, part.entries)
            raise _disagreement(next((a or b).names for a, b in pairs if a != b))
        for entry, array, out in zip(*part, merged, strict=True):
            if array.dtype != out.dtype or array.shape[1:] != out.shape[1:]:
                raise _disagreement(entry.names)
            if entry.kind != "group":
                out[positions] = array[: len(positions)]
    return Columns(first.entries, merged)


def _disagreement(names: Names) -> SchemaError:
    return SchemaError(
        f"the shards disagree on key {'/'.join(names)!r}, so one was written or reshaped by its "
        "own path; make their schemas equal, or leave the key out with keys="
    )
