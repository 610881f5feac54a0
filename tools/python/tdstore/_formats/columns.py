"""What a reader finds at a path: columns, whose items are loaded a block at a time."""

import bisect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from tdstore import _native
from tdstore._dtypes import NDArray, numpy_dtype
from tdstore._errors import CorruptError
from tdstore._formats.failures import reading, shown

Names: TypeAlias = tuple[str, ...]
# An array for a dense column. A list has ragged arrays, JSON values, bytes or JPEG files.
Block: TypeAlias = Any
# Gives the block that has an item: the position of its first item, and its items.
Load: TypeAlias = Callable[[int], tuple[int, Block]]
# To the engine, "jpeg" and "video" are dense columns of images.
Form: TypeAlias = Literal["dense", "ragged", "values", "jpeg", "video", "unreadable"]

BLOCK_BYTES = 1 << 20
# An export keeps here what its format has no type for. See `as_exported`.
NOTE = "tdstore"
_MOST_ATTRS_BYTES = 1 << 20


def _load_nothing(_: int) -> tuple[int, Block]:
    raise AssertionError("the engine reads no column that is unreadable")


@dataclass(eq=False)
class Column:
    """The first dimension of `shape` counts its items. A single value has none."""

    key: Names
    shape: tuple[int, ...]
    load: Load = _load_nothing
    form: Form = "dense"
    dtype: str = "uint8"
    rank: int = 0  # of a ragged column's items
    elements: int = 0  # that a ragged column has in all, if that is known
    why: str = ""  # it is unreadable

    def mapped(self, change: Callable[[Block], Block], **fields: Any) -> "Column":
        def load(item: int) -> tuple[int, Block]:
            first, block = self.load(item)
            return first, change(block)

        return replace(self, load=load, **fields)


def unreadable(key: Names, shape: tuple[int, ...], why: str) -> Column:
    return Column(key, shape, form="unreadable", why=why)


def in_blocks(size: int, read: Callable[[int, int], Block]) -> Load:
    """`read` takes a start, and a stop that may be past the end."""

    def load(item: int) -> tuple[int, Block]:
        first = item - item % size
        return first, read(first, first + size)

    return load


def chained(loads: Sequence[Load], lengths: Sequence[int]) -> Load:
    """One after another."""
    starts = [0, *accumulate(lengths)]

    def load(item: int) -> tuple[int, Block]:
        part = bisect.bisect_right(starts, item) - 1
        first, block = loads[part](item - starts[part])
        return starts[part] + first, block

    return load


def is_jpeg(start: bytes) -> bool:
    return start.startswith(b"\xff\xd8\xff")


def as_jpeg(files: Column, first: bytes) -> Column:
    """`files` has bytes, or arrays of them. Zeros after a file's end are padding."""
    shape = _native.jpeg_shape(first)
    if shape is None:
        return files
    return files.mapped(
        lambda block: [bytes(file).rstrip(b"\0") for file in block],
        form="jpeg",
        shape=(files.shape[0], *shape),
        dtype="uint8",
        rank=0,
    )


def as_exported(column: Column, note: dict[str, Any]) -> Column:
    """Undoes what `KeySpec.note` records."""
    if note.get("json") and column.form == "values":
        return column.mapped(lambda block: [v if v is None else json.loads(v) for v in block])
    if "shape" in note and column.form == "dense":
        shape = tuple(map(int, note["shape"]))
        column = column.mapped(
            lambda block: block.reshape(len(block), *shape), shape=(column.shape[0], *shape)
        )
    if _native.dtype_size(note.get("dtype", "")) and column.form in ("dense", "ragged"):
        column = replace(column, dtype=note["dtype"])
    return column


def in_natural_order(name: str) -> list[str | int]:
    """A key for sorting, by which episode_2 comes before episode_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    found = [f for f in folder.iterdir() if f.suffix in suffixes and not f.name.startswith(".")]
    return sorted(found, key=lambda file: in_natural_order(file.name))


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _plain_attr(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufOSU":
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode()
    raise TypeError


_encode_value = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json).encode


@dataclass
class Table:
    """store/convert/libraries.h describes these fields."""

    kind: str
    path: Path
    columns: list[Column] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    rows: int | None = None
    starts: list[int] = field(default_factory=list)
    episodes: list[tuple[str, list[Column]]] = field(default_factory=list)  # by name
    episodes_are_files: bool = False
    is_torchrl_storage: bool = False
    # By key, so that each episode's blocks take the place of the last one's.
    _blocks: dict[Names, list[tuple[Column, int, Block]]] = field(default_factory=dict)

    def attrs_as_json(self) -> dict[str, str]:
        """They are read and rewritten whole, so they must stay small. It may add a warning."""
        texts = {}
        for name, value in self.attrs.items():
            try:
                text = json.dumps(value, ensure_ascii=False, default=_plain_attr)
                texts[name] = (len((name + text).encode()), text)
            except (TypeError, ValueError):
                continue
        sizes = sorted((size, name) for name, (size, _) in texts.items())
        totals = accumulate(size for size, _ in sizes)
        kept = {
            n for (_, n), total in zip(sizes, totals, strict=True) if total <= _MOST_ATTRS_BYTES
        }
        if left_out := [repr(name) for name in self.attrs if name not in kept]:
            self.warnings.append(
                "these attributes are left out, because they are large or are not JSON values: "
                f"{', '.join(left_out):.400}"
            )
        return {name: text for name, (_, text) in texts.items() if name in kept}

    def read(self, column: Column, wanted: bytes) -> tuple[bytes, bytes, list[str], bool]:
        """The data, sizes, values and `has_bytes` of the engine's Items, at these positions."""
        with reading(self.path):
            parts = self._gather(column, np.frombuffer(wanted, np.int64))
            if column.form == "values":
                values = list(chain.from_iterable(parts))
                texts = list(map(_encode_value, values))
                "".join(texts).encode()  # which refuses half of a surrogate pair
                return b"", b"", texts, bytes in set(map(type, values))
            if column.form == "jpeg":
                files = [_native.bytes_tag + file for file in chain.from_iterable(parts)]
                return b"".join(files), np.array([*map(len, files)], np.int64).tobytes(), [], False
            arrays = list(chain.from_iterable(parts)) if column.form == "ragged" else parts
            for array in arrays:
                self._check_shape(column, array)
            shapes = [array.shape for array in arrays] if column.form == "ragged" else []
            dtype = numpy_dtype(column.dtype)
            data = b"".join(array.astype(dtype, copy=False).tobytes() for array in arrays)
            return data, np.array(shapes, np.int64).tobytes(), [], False

    def _check_shape(self, column: Column, array: NDArray) -> None:
        is_ragged = column.form == "ragged"
        if array.ndim != column.rank if is_ragged else array.shape[1:] != column.shape[1:]:
            raise CorruptError(
                f"the key {'/'.join(column.key)!r} of {shown(self.path)} has an item of the shape "
                f"{list(array.shape[not is_ragged :])}, unlike its others"
            )

    def _gather(self, column: Column, positions: NDArray) -> list[Block]:
        parts = []
        while len(positions):
            first, block = self._block_with(column, int(positions[0]))
            inner = positions - first
            outside = np.flatnonzero((inner < 0) | (inner >= len(block)))
            inner = inner[: outside[0]] if len(outside) else inner
            is_list = isinstance(block, list)
            parts.append([block[i] for i in inner.tolist()] if is_list else block[inner])
            positions = positions[len(inner) :]
        return parts

    def _block_with(self, column: Column, item: int) -> tuple[int, Block]:
        """It keeps two blocks, since a key and its "next" read the same column one item apart."""
        kept = self._blocks.setdefault(column.key, [])
        for owner, first, block in kept:
            if owner is column and first <= item < first + len(block):
                return first, block
        del kept[:-1]
        first, block = column.load(item)
        if not first <= item < first + len(block):
            raise CorruptError(
                f"the key {'/'.join(column.key)!r} of {shown(self.path)} ends before its item "
                f"{item}; the file is damaged, or changed while it was read"
            )
        kept.append((column, first, block))
        return first, block
