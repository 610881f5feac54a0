"""Parquet, by pyarrow: one file, or a folder of files with the same columns."""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tdstore._dtypes import NDArray
from tdstore._errors import SchemaError
from tdstore._formats.arrow import Field
from tdstore._formats.columns import (
    BLOCK_BYTES,
    NOTE,
    Block,
    Column,
    Names,
    Table,
    as_exported,
    files_in,
)
from tdstore._formats.failures import reading, refuse_outside, shown
from tdstore._formats.lists import ShapeSurvey, null_warning, shapes_of, values_warning
from tdstore._formats.sinks import Plan

_ROW_GROUP_BYTES = 32 << 20
_MOST_BATCH_ROWS = 65_536


def _is_list(type: Any) -> bool:
    return any(
        f(type) for f in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    )


def _plain_type(type: Any) -> Any:
    type = getattr(type, "storage_type", type)
    return type.value_type if pa.types.is_dictionary(type) else type


def _plain(array: Any) -> Any:
    array = getattr(array, "storage", array)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


class Files:
    """The row groups of some files, one after another. A column is read a batch at a time."""

    def __init__(self, paths: list[Path]) -> None:
        self.schema: Any = None
        self._groups: list[tuple[Path, Any, int]] = []  # each with its file's metadata
        self._bytes: dict[str, float] = {}  # the most that a row has of each column
        self._may_have_nulls: set[str] = set()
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
        if self.schema is None:
            self.schema, self._first = schema, path
        if differing := set(map(_describe, schema)) ^ set(map(_describe, self.schema)):
            raise SchemaError(
                f"{shown(path)} and {shown(self._first)} differ in the column "
                f"{min(differing)[0]!r}; import them as separate sources"
            )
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
                    self._may_have_nulls.add(name)

    def may_have_nulls(self, name: str) -> bool:
        return name in self._may_have_nulls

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


def _describe(field: Any) -> tuple[str, str]:
    """Writers differ in their kinds of list and of string, which are all read alike."""
    type, depth = _plain_type(field.type), 0
    while _is_list(type):
        type, depth = _plain_type(type.value_type), depth + 1
    return field.name, f"{depth} {type}".replace("large_", "")


def _flatten(array: Any) -> tuple[NDArray | None, Any]:
    """Each row's shape if every row is a box, and the innermost values."""
    rows, levels = len(array), []
    while _is_list((array := _plain(array)).type):
        if array.null_count:
            return None, array
        levels.append(pc.list_value_length(array).to_numpy().astype(np.int64))
        array = array.flatten()
    return shapes_of(rows, levels), array


def _is_in_order(permutation: list[int] | None) -> bool:
    return not permutation or permutation == sorted(permutation)


def _with_text(type: Any) -> Any:
    """The same type, with text in place of the dates, times and decimals that JSON lacks."""
    if pa.types.is_temporal(type) or pa.types.is_decimal(type):
        return pa.string()
    if pa.types.is_struct(type):
        return pa.struct([member.with_type(_with_text(member.type)) for member in type])
    if _is_list(type) and (inner := _with_text(type.value_type)) != type.value_type:
        return pa.large_list(inner)
    return type


def _as_values(array: Any) -> list[Any]:
    array = _plain(array)
    values: list[Any] = array.cast(_with_text(array.type)).to_pylist()
    return values


def columns_of(
    files: Files, field: Any, key: Names, warnings: list[str], inner: tuple[int, ...] = ()
) -> Iterator[Column]:
    """One column, or one for each field of a struct. `inner` leads to such a field."""
    type = _plain_type(field.type)
    for index in inner:
        type = _plain_type(type[index].type)
    if pa.types.is_struct(type):
        for index, member in enumerate(type):
            yield from columns_of(files, field, (*key, member.name), warnings, (*inner, index))
        return

    def member_of(array: Any) -> Any:
        for index in inner:
            array = _plain(array).flatten()[index]
        return array

    arrays = Column(key, (files.rows,), lambda row: files.batch(field.name, row)).mapped(member_of)
    note = json.loads((field.metadata or {}).get(NOTE.encode(), "{}"))
    if isinstance(field.type, pa.FixedShapeTensorType) and _is_in_order(field.type.permutation):
        note["shape"] = field.type.shape  # it is stored as one flat list
    column = _as_numbers(
        arrays,
        type,
        lambda: map(member_of, files.arrays(field.name)),
        warnings,
        may_have_nulls=files.may_have_nulls(field.name),
        is_ragged=bool(note.get("ragged")),
    )
    yield as_exported(column or arrays.mapped(_as_values, form="values"), note)


def _as_numbers(
    arrays: Column,
    type: Any,
    scan: Callable[[], Iterator[Any]],
    warnings: list[str],
    *,
    may_have_nulls: bool,
    is_ragged: bool,
) -> Column | None:
    """None if no tensor holds its values. It takes a pass unless the types and statistics tell."""
    sizes = []
    while _is_list(type):
        sizes.append(getattr(type, "list_size", None))
        type = _plain_type(type.value_type)
    if not (pa.types.is_boolean(type) or pa.types.is_integer(type) or pa.types.is_floating(type)):
        return None
    name = "/".join(arrays.key)
    survey = ShapeSurvey()
    survey.is_ragged = is_ragged
    has_nulls = False
    if may_have_nulls or None in sizes:
        survey.add(np.zeros((0, len(sizes)), np.int64))
        for array in scan():
            shapes, elements = _flatten(array)
            has_nulls |= elements.null_count > 0
            if shapes is None or (has_nulls and not pa.types.is_floating(type)):
                why = "also nulls" if has_nulls else "the lists of some row are uneven"
                warnings.append(values_warning(name, why))
                return None
            survey.add(shapes)
    else:
        survey.add(np.array([sizes], np.int64).reshape(1, len(sizes)))
    if has_nulls:
        warnings.append(null_warning(name))

    def as_flat(array: Any) -> Block:
        shapes, elements = _flatten(array)
        return shapes, elements.to_numpy(zero_copy_only=False)

    dtype = pa.array([], type).to_numpy(zero_copy_only=False).dtype.name
    return survey.column(arrays.mapped(as_flat, dtype=dtype))


def _key_of(name: str, names: set[str]) -> Names:
    """A name spells a key as the command line does, but beside "a", "a/b" cannot be a path."""
    parts = re.findall(r"(?:^|/)((?:\\[\\/]|[^/])*)", name, re.DOTALL)
    if name.startswith("/") or any("/".join(parts[:i]) in names for i in range(1, len(parts))):
        return (name,)
    return tuple(re.sub(r"\\([\\/])", r"\1", part) for part in parts)


def read(path: Path) -> Table:
    files = Files(files_in(path, ".parquet") if path.is_dir() else [path])
    attrs = json.loads((files.schema.metadata or {}).get(NOTE.encode(), "{}"))
    table = Table("parquet", path, attrs=dict(attrs), rows=files.rows)
    names = set(files.schema.names)
    for field in files.schema:
        table.columns.extend(columns_of(files, field, _key_of(field.name, names), table.warnings))
    return table


class File:
    """Gathers small batches into row groups."""

    def __init__(self, path: Path, schema: Any) -> None:
        self.bytes = 0  # so far, before compression
        self._file = pa.OSFile(bytes(path), "wb")
        self._writer = pq.ParquetWriter(self._file, schema, compression="zstd")
        self._schema = schema
        self._held: list[Any] = []
        self._written_bytes = 0

    def add(self, columns: list[Any]) -> None:
        self._held.append(pa.RecordBatch.from_arrays(columns, schema=self._schema))
        self.bytes += self._held[-1].nbytes
        if self.bytes - self._written_bytes >= _ROW_GROUP_BYTES or len(self._held) >= 4096:
            self._write()

    def close(self) -> None:
        self._write()
        self._writer.close()
        self._file.close()

    def _write(self) -> None:
        if self._held:
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held, self._written_bytes = [], self.bytes


class Writer:
    def __init__(self, plan: Plan) -> None:
        self._fields = [Field(key, "Parquet") for key in plan.keys]
        schema = pa.schema([f.field for f in self._fields], {NOTE: json.dumps(plan.attrs)})
        self._file = File(plan.path, schema)

    def write(self, rows: int, columns: list[Any]) -> None:
        pairs = zip(self._fields, columns, strict=True)
        self._file.add([field.array(rows, items) for field, items in pairs])

    def finish(self) -> list[str]:
        self._file.close()
        return []
