"""Splitting draws over the shards, so that they fall as those of one store with all the rows.

A request, for one batch or several, usually takes one round trip:

1. Give each position a random fraction. With the shards' masses, the fractions pick its shard.
2. Ask every shard for the rows that its last known mass would get it, and a few more if masses are
   changing. Each answers with its rows and its present mass.
3. Pick the shards again, from the same fractions and the present masses. A shard's rows are
   independent draws, so any number of its first will do. Ask again where there are too few.
4. The sampler then copies the rows to their positions, puts the shard in their ids, and rescales
   the importance weights from the shard's smallest priority to the smallest of all.
"""

import math
from typing import NamedTuple

import numpy as np

from tdstore._errors import EmptyError
from tdstore.ray._columns import Columns
from tdstore.ray._shard import Draw, Recipe
from tdstore.ray._shards import Pending, Shards, positions_by_shard
from tdstore.ray._wire import Array


class Part(NamedTuple):
    shard: int
    positions: Array
    columns: Columns
    smallest: float


class Sent(NamedTuple):
    fractions: Array
    seeds: list[int]
    calls: dict[int, Pending]


class Split:
    """The positions of a batch that share one distribution: all, unless slices differ in length."""

    def __init__(self, shards: Shards, recipe: Recipe, positions: Array | None) -> None:
        self._shards = shards
        self.recipe = recipe
        self.positions = positions
        self.totals = np.zeros(len(shards.plan.servers))
        self.smallest = 1.0
        self.largest: set[float] = set()
        self._is_changing = False
        self.row_bytes = 0  # as last seen, or else as the schema says

    def refresh(self) -> None:
        self._note(self._shards.ask_all("draw", self.recipe, 0, 0))

    def send(self, count: int, random: np.random.Generator) -> Sent:
        fractions = random.random(count)
        seeds = random.integers(2**63, size=len(self.totals)).tolist()
        counts = np.bincount(self._pick(fractions), minlength=len(self.totals))
        if self._is_changing:
            counts = np.minimum(counts + (counts // 32 + 2) * (self.totals > 0), count)
        calls = {n: self._ask(n, int(counts[n]), seeds) for n in self._shards.live()}
        return Sent(fractions, seeds, calls)

    def finish(self, sent: Sent) -> list[Part]:
        draws: dict[int, Draw] = self._shards.collect(sent.calls)
        while self._note(draws):
            wanted = positions_by_shard(self._pick(sent.fractions))
            parts = [
                Part(n, positions, columns, draws[n].smallest)
                for n, positions in wanted.items()
                if (columns := draws[n].columns) and columns.rows >= len(positions)
            ]
            if len(parts) == len(wanted):
                self.row_bytes = parts[0].columns.nbytes // parts[0].columns.rows
                return parts
            short = wanted.keys() - {part.shard for part in parts}
            calls = {
                n: self._ask(n, len(wanted[n]), sent.seeds)
                for n in self._shards.live()
                if n in short
            }
            again = self._shards.collect(calls)
            for n in short:
                # Keeping the total keeps the split, unless the shard has nothing left to give.
                total = draws.pop(n).total
                if n in again:
                    draws[n] = again[n]._replace(total=total if again[n].columns else 0)
        raise EmptyError(
            f"no shard of {self._shards.plan.path!r} has a row or slice for this sampler; "
            "write more first, or wait() for it"
        )

    def _ask(self, shard: int, count: int, seeds: list[int]) -> Pending:
        size = count * self.row_bytes
        return self._shards.send(shard, "draw", self.recipe, count, seeds[shard], reply_bytes=size)

    def _pick(self, fractions: Array) -> Array:
        bounds = self.totals.cumsum()
        if bounds[-1] == 0:
            return np.empty(0, np.int64)
        return np.searchsorted(bounds / bounds[-1], fractions, side="right")

    def _note(self, draws: dict[int, Draw]) -> bool:
        """Returns whether there is anything to draw."""
        totals = np.zeros_like(self.totals)
        totals[list(draws)] = [draw.total for draw in draws.values()]
        self._is_changing = not np.array_equal(totals, self.totals)
        self.totals = totals
        self.smallest = min((draw.smallest for draw in draws.values()), default=math.inf)
        self.largest = {draw.largest for draw in draws.values()}
        return bool(totals.any())
