"""The forms in which the package and the extension hand each other data. None needs torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tdstore._dtypes import NDArray
from tdstore._native import Kind

# As `ragged_as`, it makes a read give a `Packed`.
PACKED: Any = object()


class Packed(NamedTuple):
    """A batch as plain bytes, which tdstore.ray sends between nodes. See bind_shards.cc."""

    entries: list[tuple[Any, ...]]
    rows: int
    buffers: list[NDArray]

    @property
    def row_bytes(self) -> int:
        return sum(map(len, self.buffers)) // max(self.rows, 1)


class Group(NamedTuple):
    """A TensorDict's contents."""

    entries: dict[str, Any]
    batch_size: tuple[int, ...]


class Dense(NamedTuple):
    """An aligned array in C order. It is literal if it was Python's own numbers."""

    array: NDArray
    is_literal: bool = False


class Pieces(NamedTuple):
    """One piece for each element of `shape`, with a line of int64 `sizes` for each."""

    data: Dense
    shape: Sequence[int]
    sizes: NDArray
    is_values: bool = False
    needs_no_declaration: bool = False


class Unset(NamedTuple):
    """A tensorclass's field that is None, which is written only to a key of non-tensor values."""

    batch_size: tuple[int, ...]


class Refused(NamedTuple):
    """Stands for a value that cannot be stored, which is an error unless its key is excluded."""

    description: str


class Part(NamedTuple):
    """One node of a saved tree."""

    kind: Kind
    shape: Sequence[int] = ()
    children: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    dim: int = 0
    dim_names: Sequence[Any] = ()  # each a string or None
    text: bytes = b""
    is_pickled: bool = False
    is_metadata: bool = False
    array: NDArray | None = None


def no_memory(size: int) -> str:
    return f"{size:,} bytes once copied, which do not fit in memory; write less at a time"
