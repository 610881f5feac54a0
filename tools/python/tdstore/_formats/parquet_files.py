"""Parquet files with the same columns, read as one table of Arrow arrays."""

import bisect
import json
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tdstore._errors import SchemaError
from tdstore._formats.columns import BLOCK_BYTES, NOTE
from tdstore._formats.failures import reading, refuse_outside, shown

_MOST_BATCH_ROWS = 65_536


def is_list(type: Any) -> bool:
    return any(
        f(type) for f in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    )


def plain_type(type: Any) -> Any:
    type = getattr(type, "storage_type", type)
    return type.value_type if pa.types.is_dictionary(type) else type


def plain(array: Any) -> Any:
    array = getattr(array, "storage", array)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


class Files:
    """The row groups of some files, one after another. A column is read a batch at a time."""

    def __init__(self, paths: list[Path]) -> None:
        self.schema: Any = None
        self._groups: list[tuple[Path, Any, int]] = []  # each with its file's metadata
        self._bytes: dict[str, float] = {}  # the most that a row has of each column
        self._irregular: set[str] = set()
        for path in paths:
            with reading(path), pq.ParquetFile(pa.OSFile(bytes(path))) as file:
                self._add(path, file)
        self._starts = [0, *accumulate(m.row_group(i).num_rows for _, m, i in self._groups)]
        self.rows = self._starts[-1]
        self._open: tuple[Path, Any] | None = None
        # For each column, the row group that is being read, the next row, and its batches.
        self._cursors: dict[str, tuple[int, int, Iterator[Any]]] = {}
        self._last: dict[str, tuple[int, Any]] = {}

    def _add(self, path: Path, file: Any) -> None:
        schema, metadata = file.schema_arrow, file.metadata
        if twice := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise SchemaError(f"{shown(path)} has two columns named {twice[0]!r}; rename one")
        if self.schema is None:
            self.schema, self._first = schema, path
        if differing := set(map(_describe, schema)) ^ set(map(_describe, self.schema)):
            raise SchemaError(
                f"{shown(path)} and {shown(self._first)} differ in the column "
                f"{min(differing)[0]!r}; import them as separate sources"
            )
        self._irregular |= {f.name for f in schema if f.type != self.schema.field(f.name).type}
        owners = [names[0] for names in file.reader.column_paths]
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            self._groups.append((path, metadata, index))
            for leaf, name in enumerate(owners):
                chunk = group.column(leaf)
                if chunk.file_path:
                    raise refuse_outside(path, f"its column {name!r} is in {chunk.file_path!r}")
                size = max(chunk.total_uncompressed_size, 8 * chunk.num_values)
                self._bytes[name] = max(self._bytes.get(name, 1), size / max(group.num_rows, 1))
                if not chunk.is_stats_set or chunk.statistics.null_count != 0:
                    self._irregular.add(name)

    def may_be_irregular(self, name: str) -> bool:
        """Whether a column may have nulls, or lists of other sizes than `schema` says."""
        return name in self._irregular

    def batch(self, name: str, row: int) -> tuple[int, Any]:
        """The first row of the batch that has `row`, and the column's array in that batch."""
        first, array = self._last.get(name, (0, ()))
        if first <= row < first + len(array):
            return first, array
        wanted = bisect.bisect_right(self._starts, row) - 1
        group, first, batches = self._cursors.pop(name, (-1, 0, iter(())))
        if group != wanted or first > row:
            first, batches = self._starts[wanted], self._batches(name, wanted)
        with reading(self._groups[wanted][0]):
            while first + len(array := next(batches).column(name)) <= row:
                first += len(array)
        self._cursors[name] = (wanted, first + len(array), batches)
        self._last[name] = (first, array)
        return first, array

    def arrays(self, name: str) -> Iterator[Any]:
        row = 0
        while row < self.rows:
            yield (array := self.batch(name, row)[1])
            row += len(array)

    def _batches(self, name: str, group: int) -> Iterator[Any]:
        path, metadata, index = self._groups[group]
        if self._open is None or self._open[0] != path:
            # With a buffer, it reads a page at a time and not a row group's whole column.
            options = {"metadata": metadata, "buffer_size": 1 << 16, "pre_buffer": False}
            self._open = (path, pq.ParquetFile(pa.OSFile(bytes(path)), **options))
        size = int(np.clip(BLOCK_BYTES // self._bytes[name], 1, _MOST_BATCH_ROWS))
        # The library's own choice by name takes "a.b" for a field of "a".
        reader = self._open[1].reader
        leaves = [i for i, names in enumerate(reader.column_paths) if names[0] == name]
        yield from reader.iter_batches(size, [index], leaves, False)


def note_of(field: Any) -> dict[str, Any]:
    """What an export recorded of a column, or the same for Arrow's own type of tensor."""
    note: dict[str, Any] = json.loads((field.metadata or {}).get(NOTE.encode(), "{}"))
    if isinstance(field.type, pa.FixedShapeTensorType):  # which is stored as one flat list
        note |= {"shape": field.type.shape, "permutation": field.type.permutation}
    return note


def _describe(field: Any) -> tuple[str, str]:
    """Writers differ in their kinds of list and of string, which are all read alike."""
    type, depth = plain_type(field.type), 0
    while is_list(type):
        type, depth = plain_type(type.value_type), depth + 1
    return field.name, f"{depth} {type} {note_of(field)}".replace("large_", "")
