"""Rows as contiguous NumPy buffers, which Ray carries without pickling their bytes."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from tensordict import LazyStackedTensorDict, TensorDict, is_tensorclass
from tensordict.utils import is_non_tensor

from tdstore._errors import SchemaError, UnsupportedError
from tdstore._tensordict_private import unchecked

Array: TypeAlias = npt.NDArray[Any]
Names: TypeAlias = tuple[str, ...]

# Ray carries a value of under 100 KiB in the call or its reply, and a larger one through the object
# store, which takes several more messages. So up to a point, a large one is faster in pieces.
_PIECE_BYTES = 96_000
_MOST_PIECES = 20

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NUMPY_HAS = {torch.bool, torch.float32, torch.float64, torch.complex128, *_INTEGERS.values()}


def _to_array(tensor: torch.Tensor) -> tuple[Array, torch.dtype | None]:
    """Also gives the dtype that the array stands for, unless that is its own."""
    if tensor.dtype in _NUMPY_HAS:
        return tensor.numpy(), None
    return tensor.view(_INTEGERS[tensor.itemsize]).numpy(), tensor.dtype


def _to_tensor(array: Array, dtype: torch.dtype | None) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if dtype is None else tensor.view(dtype)


class Entry(NamedTuple):
    names: Names
    is_group: bool
    dtype: torch.dtype | None = None


class Columns(NamedTuple):
    """Rows that a store gave out. Each group comes before its entries, and the root first.

    A group's array has its batch size and then a 0, so that it is cut and joined like the others.
    """

    entries: list[Entry]
    arrays: list[Array]

    @classmethod
    def of(cls, rows: TensorDict) -> "Columns":
        entries, arrays = zip(*_flatten(rows, ()), strict=True)
        return cls(list(entries), list(arrays))

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def find(self, key: str | None) -> Array | None:
        found = (array for entry, array in zip(*self, strict=True) if entry.names == (key,))
        return next(found, None)

    def cut(self, start: int, stop: int) -> "Columns":
        return Columns(self.entries, [array[start:stop] for array in self.arrays])

    def tensordict(self) -> TensorDict:
        groups: dict[Names, dict[str, Any]] = {(): {}}
        for (names, is_group, dtype), array in zip(self.entries[1:], self.arrays[1:], strict=True):
            if is_group:
                groups[names] = {}
            groups[names[:-1]][names[-1]] = None if is_group else _to_tensor(array, dtype)
        for (names, is_group, _), array in zip(
            self.entries[:0:-1], self.arrays[:0:-1], strict=True
        ):
            if is_group:
                size = torch.Size(array.shape[:-1])
                groups[names[:-1]][names[-1]] = unchecked(groups[names], size)
        return unchecked(groups[()], torch.Size(self.arrays[0].shape[:-1]))

    def same_bytes(self, other: "Columns") -> bool:
        return self.entries == other.entries and all(
            ours.tobytes() == theirs.tobytes()
            for ours, theirs in zip(self.arrays, other.arrays, strict=True)
        )


def _flatten(value: Any, names: Names) -> Iterator[tuple[Entry, Array]]:
    if type(value) is TensorDict:
        yield Entry(names, True), np.empty((*value.batch_size, 0), np.uint8)
        for name, item in value.items():
            yield from _flatten(item, (*names, name))
    elif isinstance(value, torch.Tensor) and not value.is_nested:
        array, dtype = _to_array(value)
        yield Entry(names, False, dtype), array
    else:
        raise not_dense(names)


def not_dense(names: Names) -> UnsupportedError:
    return UnsupportedError(
        f"key {'/'.join(names)!r} is ragged or not a tensor, and a sharded store holds only dense "
        "tensors; pad or encode it, or drop it with exclude="
    )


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


class _Tensor(NamedTuple):
    array: Array
    dtype: torch.dtype | None


class _Group(NamedTuple):
    entries: dict[str, Any]
    batch_size: tuple[int, ...]


class _Stack(NamedTuple):
    members: list[Any]
    dimension: int


def freeze(value: Any) -> Any:
    """What a caller writes, with its tensors as buffers. The shard's engine judges it."""
    if isinstance(value, torch.Tensor):
        if value.is_nested or value.layout != torch.strided or value.is_quantized or value.is_meta:
            return value
        plain = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return _Tensor(*_to_array(plain))
    if is_non_tensor(value):
        return value
    if is_tensorclass(value):
        return freeze(value.to_tensordict(retain_none=False))
    if isinstance(value, LazyStackedTensorDict):
        return _Stack([freeze(member) for member in value.tensordicts], value.stack_dim)
    if isinstance(value, Mapping):
        entries = {key: freeze(item) for key, item in value.items()}
        return _Group(entries, tuple(value.batch_size)) if hasattr(value, "batch_size") else entries
    return value


def thaw(value: Any) -> Any:
    if isinstance(value, _Tensor):
        return _to_tensor(*value)
    if isinstance(value, _Group):
        return unchecked(thaw(value.entries), torch.Size(value.batch_size), None)
    if isinstance(value, _Stack):
        return LazyStackedTensorDict(*map(thaw, value.members), stack_dim=value.dimension)
    if type(value) is dict:
        return {key: thaw(item) for key, item in value.items()}
    return value


def count_pieces(size: int) -> int | None:
    """None if that many bytes are better left to the object store."""
    count = size // _PIECE_BYTES + 1
    return count if count <= _MOST_PIECES else None


def to_pieces(value: Any, count: int | None = None) -> list[bytes]:
    data = pickle.dumps(value, protocol=5)
    count = count or count_pieces(len(data)) or 1
    size = -(-len(data) // count)
    return [data[n * size : (n + 1) * size] for n in range(count)]


def from_pieces(pieces: Sequence[bytes]) -> Any:
    return pickle.loads(b"".join(pieces))
