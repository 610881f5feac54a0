"""The objects of a JSON Lines file, parsed a block of lines at a time.

Python's own parser does it, and not pyarrow's. That one turns text that looks like a date into a
time, and refuses a float key that has "NaN" among its numbers, as an export writes it.
"""

import bisect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tdstore._errors import CorruptError, UnsupportedError
from tdstore._formats.columns import BLOCK_BYTES
from tdstore._formats.failures import shown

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


class Lines:
    """The file, in blocks of whole lines."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: list[tuple[int, int]] = []  # each block's offset and first line
        self._starts = [0]  # its first row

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

    def block_of(self, row: int) -> tuple[int, int]:
        """The number of the block that has this row, and that block's first row."""
        block = bisect.bisect_right(self._starts, row) - 1
        return block, self._starts[block]

    def rows_in(self, block: int) -> list[dict[str, Any]]:
        offset, line = self._places[block]
        return self._parse(self._text_at(offset).splitlines(), line)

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
