"""Reading JSON Lines: one object for each row. A first pass finds what each key holds.

Python's own parser does it, and not pyarrow's. That one turns text that looks like a date into a
time, and refuses a float key that has "NaN" among its numbers, as an export writes it.
"""

import bisect
import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._dtypes import NDArray
from tdstore._errors import CorruptError, UnsupportedError
from tdstore._formats.columns import BLOCK_BYTES, Block, Column, Names, Table
from tdstore._formats.failures import shown
from tdstore._formats.lists import ShapeSurvey, null_warning, shapes_of, values_warning

_NOT_FINITE = {"NaN", "Infinity", "-Infinity"}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NULL = type(None)
_MOST_LINE_BYTES = 256 << 20


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(
            name for name, first in zip(names, [*found, None], strict=False) if name != first
        )
        raise ValueError(f"an object has {twice!r} twice")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


class _Lines:
    """The file, in blocks of whole lines."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: list[tuple[int, int]] = []  # each block's offset and first line
        self._starts = [0]  # its first row
        self._last: tuple[int, list[dict[str, Any]]] = (-1, [])

    @property
    def rows(self) -> int:
        return self._starts[-1]

    def first_pass(self) -> Iterator[list[dict[str, Any]]]:
        offset, line = 0, 1
        while text := self._text_at(offset):
            self._places.append((offset, line))
            lines = text.splitlines()
            rows = self._parse(lines, line)
            self._starts.append(self.rows + len(rows))
            offset, line = offset + len(text), line + len(lines)
            if rows:
                yield rows

    def values(self, key: Names, row: int) -> tuple[int, list[Any]]:
        """The key's values in the block that has this row, and that block's first row."""
        block = bisect.bisect_right(self._starts, row) - 1
        if self._last[0] != block:
            offset, line = self._places[block]
            self._last = (block, self._parse(self._text_at(offset).splitlines(), line))
        values: list[Any] = self._last[1]
        for name in key:
            values = [value.get(name) for value in values]
        return self._starts[block], values

    def _text_at(self, offset: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(offset)
            text = file.read(BLOCK_BYTES) + file.readline(_MOST_LINE_BYTES)
        if len(text) == BLOCK_BYTES + _MOST_LINE_BYTES:
            raise UnsupportedError(f"{shown(self._path)} has a line past the limit of 256 MiB")
        return text

    def _parse(self, lines: list[bytes], first_line: int) -> list[dict[str, Any]]:
        rows = []
        for number, line in enumerate(lines, first_line):
            try:
                if text := line.decode("utf-8-sig").strip():
                    rows.append(_decode(text))
                    if not isinstance(rows[-1], dict):
                        raise ValueError("it is not a JSON object")
            except (ValueError, RecursionError) as error:
                why = str(error)
                if isinstance(error, json.JSONDecodeError):
                    near = error.doc[max(error.pos - 10, 0) : error.pos + 20]
                    why = f"{error.msg.removesuffix(' at')} at column {error.colno}, in {near!r}"
                if line.lstrip().startswith(b"["):
                    why = "it begins a JSON array, which `jq -c '.[]'` turns into lines"
                if isinstance(error, UnicodeDecodeError) or b"\0" in line:
                    why = "it is not UTF-8"
                raise CorruptError(
                    f"line {number} of {shown(self._path)} cannot be read: {why}; JSON Lines has "
                    "one whole object on each line, in UTF-8"
                ) from None
        return rows


def _flatten(values: list[Any]) -> tuple[NDArray | None, list[Any], set[type]]:
    """Each row's shape if every row is a box, and the innermost values and their types."""
    rows = len(values)
    levels: list[NDArray] = []
    while (types := set(map(type, values))) == {list} and len(levels) < _native.max_rank // 2:
        levels.append(np.fromiter(map(len, values), np.int64, len(values)))
        values = list(chain.from_iterable(values))
    return None if list in types else shapes_of(rows, levels), values, types


class _Survey:
    """What one key holds. Objects that have the same members in every row are a group of keys."""

    def __init__(self, key: Names) -> None:
        "/".join(key).encode()  # which refuses half of a surrogate pair
        self._key = key
        self._members: dict[str, _Survey] | None = None  # while it may be a group
        self._is_new = True
        self._shapes = ShapeSurvey()
        self._ranks: set[int] = set()  # at which there are elements
        self._is_boxes = True
        self._types: set[type] = set()
        self._text: str | None = None  # the first that is no float's name
        self._is_quoted_numbers = True
        self._least = self._most = 0  # of the integers

    def add(self, values: list[Any]) -> None:
        if self._is_new and isinstance(values[0], dict) and len(self._key) < _native.max_depth:
            self._members = {name: _Survey((*self._key, name)) for name in values[0]} or None
        self._is_new = False
        if (members := self._members) is not None:
            if all(isinstance(value, dict) and value.keys() == members.keys() for value in values):
                for name, member in members.items():
                    member.add([value[name] for value in values])
                return
            self._members = None
            self._types.add(dict)
        shapes, elements, types = _flatten(values)
        self._types |= types
        if str in types and self._text is None:
            self._text = next(
                (e for e in elements if type(e) is str and e not in _NOT_FINITE), None
            )
        if self._is_quoted_numbers:
            self._is_quoted_numbers = types <= {str} and all(map(_NUMBER.fullmatch, elements))
        if int in types:
            integers = elements if len(types) == 1 else [e for e in elements if type(e) is int]
            self._least = min(self._least, min(integers))
            self._most = max(self._most, max(integers))
        self._is_boxes &= shapes is not None
        if shapes is not None:
            self._shapes.add(shapes)
            self._ranks |= {shapes.shape[1]} if elements else set()

    def columns(self, lines: _Lines, warnings: list[str]) -> Iterator[Column]:
        if self._members is not None:
            for member in self._members.values():
                yield from member.columns(lines, warnings)
            return
        key, name = self._key, "/".join(self._key)
        column = Column(key, (lines.rows,), lambda row: lines.values(key, row), "values")
        has_numbers = bool(self._types & {bool, int, float})
        why = self._objection()
        if why or (self._types and not has_numbers):
            if has_numbers:
                warnings.append(values_warning(name, why))
            elif self._is_quoted_numbers and self._types == {str}:
                warnings.append(f"the numbers of the key {name!r} are in quotes, so they stay text")
            yield column
            return
        if _NULL in self._types:
            warnings.append(null_warning(name))
        dtype = self._dtype()

        def as_numbers(values: list[Any]) -> Block:
            shapes, elements, _ = _flatten(values)
            return shapes, np.array(elements, dtype)  # which knows None and the names of floats

        yield self._shapes.column(column.mapped(as_numbers, form="dense", dtype=dtype))

    def _dtype(self) -> str:
        if self._types == {bool}:
            return "bool"
        if self._types == {int}:
            return "int64" if self._most < 2**63 else "uint64"
        return "float64"

    def _objection(self) -> str:
        """Why no tensor holds its values, if none does."""
        types, dtype = self._types, self._dtype()
        if not self._is_boxes or self._ranks - {self._shapes.rank}:
            return "some row is null, or its lists are uneven or nested otherwise"
        if self._text is not None:
            return f"also the text {self._text!a:.60}"
        if dict in types or (bool in types and len(types - {_NULL}) > 1):
            return "also objects" if dict in types else "of more than one type, with true or false"
        if _NULL in types and float not in types:
            return "also null or missing values"
        least, most = {"int64": (-(2**63), 2**63), "uint64": (0, 2**64 - 1)}.get(
            dtype, (-(2**53), 2**53)
        )
        return "" if least <= self._least and self._most <= most else f"some do not fit {dtype}"


def read(path: Path) -> Table:
    lines = _Lines(path)
    surveys: dict[str, _Survey] = {}
    for rows in lines.first_pass():
        for name in dict.fromkeys(chain.from_iterable(rows)):
            if name not in surveys:
                surveys[name] = _Survey((name,))
                if lines.rows > len(rows):
                    surveys[name].add([None])  # which stands for the earlier rows
        if len(surveys) > _native.max_store_entries:
            raise UnsupportedError(
                f"{shown(path)} has more keys than the limit of {_native.max_store_entries}"
            )
        for name, survey in surveys.items():
            survey.add([row.get(name) for row in rows])
    if not surveys:
        raise UnsupportedError(f"{shown(path)} has no row with a key")
    table = Table("jsonl", path, rows=lines.rows)
    for survey in surveys.values():
        table.columns.extend(survey.columns(lines, table.warnings))
    return table
