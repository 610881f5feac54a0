"""The list of episodes, for the table and the curves.

It is made in blocks, each of the episodes that begin in one range of ids. The blocks come from all
over the store first, so that the curves have their shape at once. A block is listed again only if
a write, an eviction or an edit may have changed it.
"""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdstore import _native
from tdstore._view.pace import Pace, spread, within
from tdstore._view.replies import Query, Reply, packed, real

BLOCK_IDS = 1 << 14
TABLE_ROWS = 100
_MOST_DOTS = 1500
_MOST_MEANS = 120

# As the extension packs an episode.
RECORD = np.dtype(
    [
        *((name, "i8") for name in ("id", "length", "first_step", "last_row", "hidden_rows")),
        ("return", "f8"),
        *((name, "?") for name in ("has_return", "is_complete", "has_ended", "is_cut")),
    ],
    align=True,
)
_MARKS = ("complete", "open", "cut", "start lost", "hidden", "partly hidden", "no return")
_BITS = {mark: 1 << place for place, mark in enumerate(_MARKS)}
_FILTERS = {"all": 0, **_BITS, "hidden": _BITS["hidden"] | _BITS["partly hidden"]}

Columns = dict[str, NDArray[Any]]


def columns_of(records: NDArray[Any]) -> Columns:
    is_hidden = records["hidden_rows"] == records["length"]
    flags = (
        records["is_complete"],
        ~records["has_ended"],
        records["is_cut"],
        (records["first_step"] > 0) | (records["has_ended"] & ~records["is_complete"]),
        is_hidden,
        (records["hidden_rows"] > 0) & ~is_hidden,
        ~records["has_return"],
    )
    marks = np.packbits(flags, axis=0, bitorder="little")[0]
    return {name: records[name].copy() for name in ("id", "length", "return")} | {"marks": marks}


def table_row(columns: Columns, place: int) -> Reply:
    marks = [mark for mark, bit in _BITS.items() if columns["marks"][place] & bit]
    return {
        "id": int(columns["id"][place]),
        "length": int(columns["length"][place]),
        "return": None if "no return" in marks else real(columns["return"][place]),
        "marks": [mark for mark in marks if mark != "no return"],
    }


def neighbour(look: _native.Look, episode: int, *, is_next: bool) -> int | None:
    """The id of the nearest episode after this one, or before it."""
    first_row, stop = look.ids()
    # The search widens from the nearest live row, or its last turn could list the whole store.
    near, reach = min(max(episode, first_row), stop), 256
    while True:
        if is_next:
            ids = (episode + 1, near + reach)
        else:
            ids = (near - reach if near - reach > first_row else 0, episode)
        if len(found := np.frombuffer(look.episodes(*ids), RECORD)):
            return int(found["id"][0 if is_next else -1])
        if ids[1] >= stop if is_next else ids[0] == 0:
            return None
        reach *= 2


@dataclass
class _Block:
    columns: Columns
    live: tuple[int, int]  # the ids of the store's rows when it was listed
    last_row: int
    has_open: bool
    listed_at: float
    is_edited: bool = False


class EpisodeList:
    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}  # the first also has those that lost their starts
        self._numbers = range(0)
        self._joined: Columns | None = None
        self._pace = Pace()

    def advance(self, look: _native.Look) -> None:
        first_row, stop = look.ids()
        self._numbers = range(first_row // BLOCK_IDS, -(-stop // BLOCK_IDS))
        for number in self._blocks.keys() - self._numbers:
            del self._blocks[number]
            self._joined = None
        self._note_edits(look.take_changed_ids())
        by_age = sorted(self._blocks.items(), key=lambda item: item[1].listed_at)
        moved = [
            number
            for number, block in by_age
            if (block.has_open and look.is_store())
            or block.live[1] < min(stop, (number + 1) * BLOCK_IDS)
            or (number == self._numbers.start and block.live[0] != first_row)
        ]
        edited = [number for number, block in by_age if block.is_edited]
        everywhere = map(self._numbers.__getitem__, spread(len(self._numbers)))
        missing = (number for number in everywhere if number not in self._blocks)
        seconds = self._pace.next_slice()
        for numbers, share in ((moved, 0.25), (edited, 0.25), (missing, 1)):
            for number in within(seconds * share, numbers):
                self._list(look, number)

    def table(self, query: Query) -> Reply:
        columns = self._columns()
        kept = np.ones(len(columns["id"]), bool)
        if bits := _FILTERS[query.choice("show", _FILTERS)]:
            kept &= columns["marks"] & bits != 0
        for name in ("length", "return"):
            if f"min_{name}" in query:
                kept &= columns[name] >= query.real(f"min_{name}")
            if f"max_{name}" in query:
                kept &= columns[name] <= query.real(f"max_{name}")
        places = np.flatnonzero(kept)
        start = min(query.count("page"), max(len(places) - 1, 0) // TABLE_ROWS) * TABLE_ROWS
        is_falling = query.choice("order", ("down", "up")) == "down"
        if (sort := query.choice("sort", ("id", "length", "return"))) == "id":
            shown = places[:: -1 if is_falling else 1][start : start + TABLE_ROWS]
        else:
            values = columns[sort][places]
            shown = places[_ranked(-values if is_falling else values, start, start + TABLE_ROWS)]
        rows = [table_row(columns, place) for place in shown]
        return self._progress() | {"matches": len(places), "start": start, "rows": rows}

    def curves(self) -> Reply:
        """Of the complete episodes, since the others would pull the means down."""
        columns = self._columns()
        places = np.flatnonzero(columns["marks"] & _BITS["complete"])
        reply = self._progress() | {"complete": len(places)}
        for name in ("return", "length"):
            drawn = places[np.isfinite(columns[name][places])]
            ids, values = columns["id"][drawn], columns[name][drawn]
            dots = np.linspace(0, len(drawn) - 1, min(len(drawn), _MOST_DOTS)).astype(int)
            groups = min(len(drawn) // 5, _MOST_MEANS) if len(drawn) >= 15 else 0
            starts = np.linspace(0, len(drawn), groups, endpoint=False).astype(int)
            sizes = np.diff(starts, append=len(drawn))
            reply[name] = {
                "ids": packed(ids[dots]),
                "values": packed(values[dots]),
                "mean_ids": packed(ids[starts + sizes // 2]),
                "means": packed(np.add.reduceat(values, starts) / sizes),
                "recent_mean": real(values[-100:].mean()) if len(drawn) else None,
                "recent": min(len(drawn), 100),
            }
        return reply

    def _progress(self) -> Reply:
        share = len(self._blocks) / len(self._numbers) if self._numbers else 1
        return {"episodes": len(self._columns()["id"]), "share": share, "is_busy": share < 1}

    def _columns(self) -> Columns:
        if self._joined is None:
            blocks = [self._blocks[number].columns for number in sorted(self._blocks)]
            self._joined = {
                name: np.concatenate([empty, *(block[name] for block in blocks)])
                for name, empty in columns_of(np.empty(0, RECORD)).items()
            }
        return self._joined

    def _note_edits(self, changed: bytes | None) -> None:
        if changed == b"":
            return
        rows = np.sort(np.frombuffer(changed or b"", np.int64))
        for number, block in self._blocks.items():
            before, through = np.searchsorted(rows, [number * BLOCK_IDS, block.last_row + 1])
            block.is_edited |= changed is None or bool(before < through)

    def _list(self, look: _native.Look, number: int) -> None:
        start = 0 if number == self._numbers.start else number * BLOCK_IDS
        records = np.frombuffer(look.episodes(start, (number + 1) * BLOCK_IDS), RECORD)
        columns, old = columns_of(records), self._blocks.get(number)
        if not old or any(
            old.columns[name].tobytes() != columns[name].tobytes() for name in columns
        ):
            self._joined = None
        last_row, has_open = records["last_row"].max(initial=-1), not records["has_ended"].all()
        self._blocks[number] = _Block(columns, look.ids(), last_row, has_open, time.monotonic())


def _ranked(values: NDArray[Any], start: int, stop: int) -> NDArray[np.intp]:
    """`argsort(values, stable=True)[start:stop]`, without sorting them all. NaN comes last."""
    if len(values) == 0:
        return np.empty(0, np.intp)
    ranks = [start, min(stop, len(values)) - 1]
    low, high = np.partition(values, ranks)[ranks]
    is_before = ~np.isnan(values) if np.isnan(low) else values < low
    near = np.flatnonzero(~is_before if np.isnan(high) else ~is_before & (values <= high))
    skipped = start - np.count_nonzero(is_before)
    return near[np.argsort(values[near], kind="stable")[skipped : skipped + stop - start]]
