"""Reading Parquet with pyarrow: which key each column becomes."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tdstore._dtypes import NDArray
from tdstore._formats.columns import (
    NOTE,
    Block,
    Column,
    Names,
    Table,
    as_exported,
    files_in,
)
from tdstore._formats.lists import ShapeSurvey, null_warning, shapes_of, values_warning
from tdstore._formats.parquet_files import Files, is_list, note_of, plain, plain_type


def _flatten(array: Any) -> tuple[NDArray | None, Any]:
    """Each row's shape if every row is a box, and the innermost values."""
    rows, levels = len(array), []
    while is_list((array := plain(array)).type):
        if array.null_count:
            return None, array
        levels.append(pc.list_value_length(array).to_numpy().astype(np.int64))
        array = array.flatten()
    return shapes_of(rows, levels), array


def _with_text(type: Any) -> Any:
    """The same type, with text in place of the dates, times and decimals that JSON lacks."""
    if pa.types.is_temporal(type) or pa.types.is_decimal(type):
        return pa.string()
    if pa.types.is_struct(type):
        return pa.struct([member.with_type(_with_text(member.type)) for member in type])
    if is_list(type) and (inner := _with_text(type.value_type)) != type.value_type:
        return pa.large_list(inner)
    return type


def _as_values(array: Any) -> list[Any]:
    array = plain(array)
    values: list[Any] = array.cast(_with_text(array.type)).to_pylist()
    return values


def columns_of(
    files: Files, field: Any, key: Names, warnings: list[str], inner: tuple[int, ...] = ()
) -> Iterator[Column]:
    """One column, or one for each field of a struct. `inner` leads to such a field."""
    type = plain_type(field.type)
    for index in inner:
        type = plain_type(type[index].type)
    if pa.types.is_struct(type):
        for index, member in enumerate(type):
            yield from columns_of(files, field, (*key, member.name), warnings, (*inner, index))
        return

    def member_of(array: Any) -> Any:
        for index in inner:
            array = plain(array).flatten()[index]
        return array

    arrays = Column(key, (files.rows,), lambda row: files.batch(field.name, row)).mapped(member_of)
    note = note_of(field)
    column = _as_numbers(
        arrays,
        type,
        lambda: map(member_of, files.arrays(field.name)),
        warnings,
        may_be_irregular=files.may_be_irregular(field.name),
        is_ragged=bool(note.get("ragged")),
    )
    # It is not applied, since pyarrow writes the inverse of what Arrow's specification asks for.
    if (order := note.get("permutation") or []) != sorted(order):
        warnings.append(
            f"the tensors of the key {field.name!r} keep their stored shape {note['shape']}, and "
            f"their permutation {order} is not applied"
        )
    yield as_exported(column or arrays.mapped(_as_values, form="values"), note)


def _as_numbers(
    arrays: Column,
    type: Any,
    scan: Callable[[], Iterator[Any]],
    warnings: list[str],
    *,
    may_be_irregular: bool,
    is_ragged: bool,
) -> Column | None:
    """None if no tensor holds its values. It takes a pass unless the types and statistics tell."""
    sizes = []
    while is_list(type):
        sizes.append(getattr(type, "list_size", None))
        type = plain_type(type.value_type)
    if not (pa.types.is_boolean(type) or pa.types.is_integer(type) or pa.types.is_floating(type)):
        return None
    name = "/".join(arrays.key)
    survey = ShapeSurvey()
    survey.is_ragged = is_ragged
    has_nulls = False
    if may_be_irregular or None in sizes:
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
