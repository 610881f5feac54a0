"""Rows that a shard gave out, as NumPy arrays that can be cut, dealt and joined."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from tensordict import NonTensorData, TensorDict

from tdstore import _native
from tdstore._convert import RaggedAs
from tdstore._errors import SchemaError
from tdstore._tensordict_private import unchecked
from tdstore.ray._wire import Array, to_array, to_tensor

Names: TypeAlias = tuple[str, ...]

_DENSE, _RAGGED = 0, 1  # of core::Entry::Kind


class Packing(NamedTuple):
    """What the bytes objects of a ragged or value column hold. See bindings/bind_shards.cc."""

    kind: int
    dtype: str
    rank: int


class Entry(NamedTuple):
    names: Names
    is_group: bool = False
    dtype: torch.dtype | None = None  # unless it is the array's own
    packing: Packing | None = None


class Columns(NamedTuple):
    """Each group comes before its entries, and the root first.

    A group's array has its batch size and then a 0, so that it is cut and joined like the others.
    """

    entries: list[Entry]
    arrays: list[Array]

    @classmethod
    def of(cls, rows: TensorDict) -> "Columns":
        """From rows that were read with `ragged_as=PACKED`."""
        entries, arrays = zip(*_flatten(rows, ()), strict=True)
        return cls(list(entries), list(arrays))

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes + (sum(map(len, array.flat)) if entry.packing else 0)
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
        return Columns([*self.entries, Entry((key,))], [*self.arrays, array])

    def cut(self, start: int, stop: int) -> "Columns":
        return Columns(self.entries, [array[start:stop] for array in self.arrays])

    def tensordict(self, ragged_as: RaggedAs = "jagged") -> TensorDict:
        if ragged_as != "jagged" or any(entry.packing for entry in self.entries):
            return self._unpacked(ragged_as)
        return self._nest(
            [to_tensor(array, entry.dtype) for entry, array in zip(*self, strict=True)], 0
        )

    def example(self) -> TensorDict:
        """One blank row, which gives another store this schema."""
        values: list[Any] = []
        for entry, array in zip(*self, strict=True):
            if entry.packing is None:
                values.append(to_tensor(np.zeros(array.shape[1:], array.dtype), entry.dtype))
                continue
            kind, dtype, rank = entry.packing
            blank = torch.empty([0] * rank, dtype=getattr(torch, dtype))
            # In this form, a ragged key needs no declaration.
            values.append(
                NonTensorData(blank if kind == _RAGGED else None, batch_size=array.shape[1:])
            )
        return self._nest(values, 1)

    def _nest(self, values: list[Any], first_dim: int) -> TensorDict:
        groups: dict[Names, dict[str, Any]] = {(): {}}
        for (names, is_group, *_), value in zip(self.entries[1:], values[1:], strict=True):
            if is_group:
                groups[names] = {}
            groups[names[:-1]][names[-1]] = value
        for (names, is_group, *_), array in zip(self.entries[::-1], self.arrays[::-1], strict=True):
            if is_group:
                group = unchecked(groups[names], torch.Size(array.shape[first_dim:-1]))
                if names:
                    groups[names[:-1]][names[-1]] = group
        return group

    def _unpacked(self, ragged_as: RaggedAs) -> TensorDict:
        """By the engine, which has the rules for each form."""
        positions = {entry.names: position for position, entry in enumerate(self.entries)}
        items = []
        for (names, is_group, dtype, packing), array in zip(*self, strict=True):
            shape, data = array.shape[1:], None
            if is_group:
                shape = shape[:-1]
            else:
                data = array.ravel().tolist() if packing else array.ravel().view(np.uint8)
            dense = (_DENSE, str(dtype or array.dtype).removeprefix("torch."), 0)
            name = names[-1] if names else ""
            items.append((name, positions[names[:-1]], *(packing or dense), shape, data))
        return _native.unpack(items, self.rows, ragged_as)


def _flatten(value: Any, names: Names) -> Iterator[tuple[Entry, Array]]:
    if isinstance(value, torch.Tensor):
        array, dtype = to_array(value)
        yield Entry(names, dtype=dtype), array
    elif isinstance(value, tuple):
        pieces, shape, *packing = value
        yield Entry(names, packing=Packing(*packing)), np.array(pieces, object).reshape(shape)
    else:
        yield Entry(names, is_group=True), np.empty((*value.batch_size, 0), np.uint8)
        for name, item in value.items():
            yield from _flatten(item, (*names, name))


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
            if not entry.is_group:
                out[positions] = array[: len(positions)]
    return Columns(first.entries, merged)


def _disagreement(names: Names) -> SchemaError:
    return SchemaError(
        f"the shards disagree on key {'/'.join(names)!r}, so one was written or reshaped by its "
        "own path; make their schemas equal, or leave the key out with keys="
    )
