"""Reading JSON Lines: one object for each row. A first pass finds what each key holds."""

import functools
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._dtypes import NDArray
from tdstore._errors import UnsupportedError
from tdstore._formats.columns import Block, Column, Names, Table
from tdstore._formats.failures import shown
from tdstore._formats.jsonl_blocks import Lines
from tdstore._formats.lists import ShapeSurvey, null_warning, shapes_of, values_warning

_NOT_FINITE = {"NaN", "Infinity", "-Infinity"}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?|" + "|".join(_NOT_FINITE))
_NULL = type(None)
_NUMBER_TYPES = {bool, int, float}


class _Blocks:
    """Each key's values in the blocks that were read last.

    The engine reads a run of rows for one key after another. That run may cover several blocks,
    which would otherwise be parsed again for every key.
    """

    def __init__(self, lines: Lines, keys: int) -> None:
        self._lines = lines
        self._converters: dict[Names, Callable[[list[Any]], Block]] = {}
        # The engine's runs grow with the number of keys.
        self._converted = functools.lru_cache(12 + keys // 8)(self._convert)

    def column(self, key: Names, convert: Callable[[list[Any]], Block], **fields: Any) -> Column:
        def load(row: int) -> tuple[int, Block]:
            block, first = self._lines.block_of(row)
            return first, self._converted(block)[key]

        self._converters[key] = convert
        return Column(key, (self._lines.rows,), load, **fields)

    def _convert(self, block: int) -> dict[Names, Block]:
        rows = self._lines.rows_in(block)
        converted = {}
        for key, convert in self._converters.items():
            values: list[Any] = rows
            for name in key:
                values = [value.get(name) for value in values]
            converted[key] = convert(values)
        return converted


def _has_numbers(values: list[Any]) -> bool:
    """At any depth of lists."""
    while values and _NUMBER_TYPES.isdisjoint(map(type, values)):
        values = [item for value in values if type(value) is list for item in value]
    return bool(values)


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
        self._has_uneven_members = self._has_numbers = False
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
            self._has_uneven_members = True
            self._types.add(dict)
        shapes, elements, types = _flatten(values)
        self._types |= types
        self._has_numbers = self._has_numbers or _has_numbers(elements)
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

    def count_keys(self) -> int:
        return sum(m.count_keys() for m in self._members.values()) if self._members else 1

    def columns(self, blocks: _Blocks, warnings: list[str]) -> Iterator[Column]:
        if self._members is not None:
            for member in self._members.values():
                yield from member.columns(blocks, warnings)
            return
        name = "/".join(self._key)
        why = self._objection()
        if why or (self._types and not self._has_numbers):
            if self._has_numbers:
                warnings.append(values_warning(name, why))
            elif self._has_uneven_members:
                warnings.append(
                    f"the key {name!r} is not an object with the same members in every row, so it "
                    "holds JSON values and is no group of keys"
                )
            elif self._is_quoted_numbers and self._types == {str}:
                warnings.append(f"the numbers of the key {name!r} are in quotes, so they stay text")
            yield blocks.column(self._key, list, form="values")
            return
        if _NULL in self._types:
            warnings.append(null_warning(name))
        dtype = self._dtype()

        def as_numbers(values: list[Any]) -> Block:
            shapes, elements, _ = _flatten(values)
            return shapes, np.array(elements, dtype)  # which knows None and the names of floats

        yield self._shapes.column(blocks.column(self._key, as_numbers, dtype=dtype))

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
    lines = Lines(path)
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
    blocks = _Blocks(lines, sum(survey.count_keys() for survey in surveys.values()))
    for survey in surveys.values():
        table.columns.extend(survey.columns(blocks, table.warnings))
    return table
