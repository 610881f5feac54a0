"""The Keys view: each key's figures, from the rows that were there when it was first asked for."""

from collections.abc import Iterator

from tdstore import _native
from tdstore._view.keys import MOST_KEYS, Key
from tdstore._view.pace import Pace, spread, within
from tdstore._view.replies import Reply, exact, real

_STRETCH_BYTES = 4 << 20
_MOST_STRETCH_ROWS = 1 << 16
_RAGGED_STRETCH_ROWS = 512


class _Scan:
    def __init__(self, look: _native.Look, key: Key) -> None:
        self._native = _native.KeyScan(look, key.number)
        self._items = range(*look.ids()) if key.by_row else range(key.items)
        self._stretch = _RAGGED_STRETCH_ROWS
        if key.item_bytes is not None:
            self._stretch = min(_STRETCH_BYTES // (key.item_bytes + 1) + 1, _MOST_STRETCH_ROWS)
        self._starts = self._items[:: self._stretch] if key.elements > 0 else range(0)
        self._order = spread(len(self._starts))
        self._done = 0

    @property
    def share(self) -> float:
        return self._done / len(self._starts) if self._starts else 1

    def advance(self, look: _native.Look) -> None:
        start = self._starts[next(self._order)]
        self._native.add(look, start, min(start + self._stretch, self._items.stop))
        self._done += 1

    def reply(self) -> Reply:
        figures = self._native.figures()
        for name, value in figures.items():
            if isinstance(value, int | float):
                figures[name] = exact(value) if isinstance(value, int) else real(value)
        return figures | {"share": self.share, "stop": self._items.stop}


class Histograms:
    def __init__(self) -> None:
        self._scans: dict[str, _Scan] = {}
        self._pace = Pace()

    def reply(self, look: _native.Look, keys: list[Key]) -> Reply:
        with_numbers = [key for key in keys if key.has_numbers]
        shown = with_numbers[:MOST_KEYS]
        for key in shown:
            if key.name not in self._scans:
                self._scans[key.name] = _Scan(look, key)
        for name in within(self._pace.next_slice(), self._turns(shown)):
            # A scan that fails is dropped, so that it cannot end with a stretch missing.
            scan = self._scans.pop(name)
            scan.advance(look)
            self._scans[name] = scan
        return {
            "keys": [
                key.heading()
                | {"is_whole": key.is_whole, "by_row": key.by_row}
                | self._scans[key.name].reply()
                for key in shown
            ],
            "more_keys": len(with_numbers) - len(shown),
            "is_busy": any(self._scans[key.name].share < 1 for key in shown),
        }

    def _turns(self, keys: list[Key]) -> Iterator[str]:
        """The keys take turns, so that a small one need not wait for a camera."""
        names = {key.name for key in keys}
        while left := [
            name for name, scan in self._scans.items() if name in names and scan.share < 1
        ]:
            yield from left
