"""The keys that a page shows."""

import math
from dataclasses import dataclass

from tdstore import _native
from tdstore._view.replies import Query, Reply, shortened

MOST_KEYS = 200
_LONGEST_NAME = 300


@dataclass(frozen=True)
class Key:
    number: int  # its place in the look's list
    name: str
    type: str
    shape: list[int]  # of a row, or of the whole key if it is not by row
    by_row: bool
    items: int  # how many there were when the keys were listed
    item_bytes: int | None  # None unless it is dense
    has_numbers: bool
    is_whole: bool
    is_value: bool  # such as text
    image: tuple[int, int, int] | None  # frames, height and width

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        """No other key has the same, however long their names are."""
        is_short = len(self.name) <= _LONGEST_NAME
        return self.name if is_short else f"{shortened(self.name, _LONGEST_NAME)} #{self.number}"

    def heading(self) -> Reply:
        return {"name": self.label, "type": self.type, "shape": self.shape}


def list_keys(look: _native.Look) -> list[Key]:
    return [Key(number, **fields) for number, fields in enumerate(look.keys())]


def found_keys(keys: list[Key], query: Query) -> list[Key]:
    """Those whose names have the text that the user typed."""
    wanted = query.text("find").casefold()
    return [key for key in keys if wanted in key.name.casefold()]
