"""Sampling with replacement, with the distribution of one store that held all the rows.

A request, for one batch or several, usually takes one round trip:

1. Give each position a random fraction. With the shards' masses, the fractions pick its shard.
2. Ask every shard for the rows that its last known mass would get it, and a few more if masses are
   changing. Each answers with its rows and its present mass.
3. Pick the shards again, from the same fractions and the present masses. A shard's rows are
   independent draws, so any number of its first will do. Ask again where there are too few.
4. Copy the rows to their positions, put the shard in their ids, and rescale the weights from the
   shard's smallest priority to the smallest of all.
"""

import math
import os
import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from tensordict import TensorDict

from tdstore import _convert, _native
from tdstore._errors import ArgumentError, EmptyError
from tdstore._open import temporary
from tdstore.ray._calls import Call
from tdstore.ray._layout import ID_BITS
from tdstore.ray._shard import Draw, Recipe
from tdstore.ray._shards import Pending, Shards, positions_by_shard
from tdstore.ray._updates import PriorityUpdates
from tdstore.ray._wire import Array, Columns, Entry, merge

_REQUESTS_IN_FLIGHT = 2
_REQUEST_BYTES = 4 << 20  # past this, a call's fixed cost no longer matters


def checked_by_engine(kind: str, size: int, options: dict[str, Any]) -> _native.Sampler:
    """A sampler with no store any more, which has checked the options and can still hold a beta."""
    with temporary() as store:
        return _native.Sampler(store._native, kind, size, options)


class _Part(NamedTuple):
    shard: int
    positions: Array
    columns: Columns
    smallest: float


class _Sent(NamedTuple):
    fractions: Array
    seeds: list[int]
    calls: dict[int, Pending]


class _Source:
    """The positions of a batch that share one distribution: all, unless slices differ in length."""

    def __init__(self, shards: Shards, recipe: Recipe, positions: Array | None) -> None:
        self._shards = shards
        self.recipe = recipe
        self.positions = positions
        self.totals = np.zeros(len(shards.plan.servers))
        self.smallest = 1.0
        self.largest: set[float] = set()
        self._is_changing = False
        self._row_bytes = 0  # as last seen

    def refresh(self) -> None:
        self._note(self._shards.ask_all("draw", self.recipe, 0, 0))

    def send(self, count: int, random: np.random.Generator) -> _Sent:
        fractions = random.random(count)
        seeds = random.integers(2**63, size=len(self.totals)).tolist()
        counts = np.bincount(self._pick(fractions), minlength=len(self.totals))
        if self._is_changing:
            counts = np.minimum(counts + (counts // 32 + 2) * (self.totals > 0), count)
        calls = {n: self._ask(n, int(counts[n]), seeds) for n in self._shards.live()}
        return _Sent(fractions, seeds, calls)

    def finish(self, sent: _Sent) -> list[_Part]:
        draws: dict[int, Draw] = self._shards.collect(sent.calls)
        while self._note(draws):
            wanted = positions_by_shard(self._pick(sent.fractions))
            parts = [
                _Part(n, positions, columns, draws[n].smallest)
                for n, positions in wanted.items()
                if (columns := draws[n].columns) and columns.rows >= len(positions)
            ]
            if len(parts) == len(wanted):
                self._row_bytes = parts[0].columns.nbytes // parts[0].columns.rows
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
                if n in again and again[n].columns:
                    draws[n] = again[n]._replace(total=total)
        raise EmptyError(
            f"no shard of {self._shards.plan.path!r} has a row or slice for this sampler; "
            "write more first, or wait() for it"
        )

    def _ask(self, shard: int, count: int, seeds: list[int]) -> Pending:
        size = count * self._row_bytes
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
        self.smallest = min((draw.smallest for draw in draws.values() if draw.total), default=1)
        self.largest = {draw.largest for draw in draws.values()}
        return bool(totals.any())


class Draws:
    """Stands in for the engine's sampler, inside a `tdstore.Sampler`."""

    def __init__(
        self,
        shards: Shards,
        updates: PriorityUpdates,
        kind: str,
        size: int,
        options: dict[str, Any],
    ) -> None:
        self._checked = checked_by_engine(kind, size, options)
        self._shards = shards
        self._updates = updates
        self._size = size
        self._options = options
        self._lengths: list[int] = options.get("length", [1])
        is_weighted = kind == "prioritized" or options.get("by") == 2
        self._weight_key = options["weight_key"] if is_weighted else None

        def source(positions: Array | None, **changes: Any) -> _Source:
            changes |= {"seed": 0, "rank": 0, "world_size": 1, "ragged_as": "jagged"} | (
                {"beta": 1} if is_weighted else {}
            )
            return _Source(shards, Recipe(kind, options | changes, is_weighted), positions)

        self._sources = [source(None)]
        if len(self._lengths) > 1:
            self._sources = [
                source(np.flatnonzero(np.equal(self._lengths, length)), length=[length])
                for length in sorted(set(self._lengths))
            ]
        self._seed = int.from_bytes(os.urandom(8), "little")
        if options["seed"] is not None:
            self._seed = options["seed"]
        self._sampled = self._iterated = 0
        self._beta = self._checked.state()[2]
        self._lock = threading.Lock()
        # Iteration asks for this many batches at a time, and hands them out from `_chunk`.
        self._chunk_batches = 0
        self._chunk: Columns | None = None
        self._in_flight: deque[list[_Sent]] = deque()

    def sample(self, batch_size: int | None, _ragged_as: str) -> TensorDict:
        size = self._size if batch_size is None else batch_size
        if size < 1:
            raise ArgumentError(f"batch_size must be at least 1, but is {size}")
        if size != self._size and len(self._lengths) > 1:
            raise ArgumentError(f"length has {len(self._lengths)} values for {size} slices")
        with self._lock:
            batch = self._finish(self._send(1, size, (0, self._sampled)), 1, size)
            self._sampled += 1
            return self._deliver(batch)

    def begin_epoch(self) -> None:
        with self._lock:
            self._restart()

    def next(self, ragged_as: str) -> TensorDict:
        if self._shards.plan.ahead == 0:
            return self.sample(None, ragged_as)
        with self._lock:
            self._shards.check_open()
            if self._chunk is None:
                try:
                    self._chunk = self._next_chunk()
                except BaseException:
                    self._restart()
                    raise
            position = self._iterated % self._chunk_batches
            batch = self._chunk.cut(position * self._size, (position + 1) * self._size)
            self._iterated += 1
            if position + 1 == self._chunk_batches:
                self._chunk = None
            return self._deliver(batch)

    def batches_per_epoch(self) -> None:
        return None

    def set_beta(self, beta: float) -> None:
        self._checked.set_beta(beta)
        self._beta = beta

    def mass(self) -> tuple[float, float]:
        with self._lock:
            source = self._sources[-1]
            source.refresh()
            return float(source.totals.sum()), source.smallest

    def state(self) -> tuple[Any, ...]:
        return self._seed, self._sampled, self._beta, 0, 0, 0, 0, self._iterated

    def set_state(self, state: tuple[Any, ...]) -> None:
        if state[-1] < 0:
            raise ArgumentError(f"the state's epoch_batches_done is {state[-1]}, which is negative")
        with self._lock:
            self.set_beta(state[2])
            self._seed, self._sampled, *_, self._iterated = state
            self._restart()

    def _restart(self) -> None:
        self._chunk = None
        self._in_flight.clear()

    def _next_chunk(self) -> Columns:
        self._chunk_batches = self._chunk_batches or self._batches_per_request()
        first = self._iterated // self._chunk_batches
        while len(self._in_flight) <= min(_REQUESTS_IN_FLIGHT, self._shards.plan.ahead):
            key = (1, first + len(self._in_flight))
            self._in_flight.append(self._send(self._chunk_batches, self._size, key))
        return self._finish(self._in_flight.popleft(), self._chunk_batches, self._size)

    def _batches_per_request(self) -> int:
        for source in self._sources:
            source.refresh()
        schema = next(filter(None, self._shards.ask_all("schema").values()), None)
        if schema is None:
            raise EmptyError(f"{self._shards.plan.path!r} has no rows; write some, or wait()")
        if not self._lengths:
            return 1  # a batch of whole episodes has a width of its own
        keys = self._options["keys"] or [()]
        row_bytes = sum(
            column.dtype.itemsize * abs(math.prod(column.shape))
            for key, column in schema.items()
            if column.dtype
            and any(_convert.key_names(key)[: len(names)] == names for names in keys)
        )
        rows = self._size * (max(self._lengths) + self._options.get("burn_in", 0))
        most = self._shards.plan.ahead // (_REQUESTS_IN_FLIGHT + 1)
        return max(1, min(most, _REQUEST_BYTES // (1 + rows * row_bytes)))

    def _send(self, batches: int, size: int, key: tuple[int, int]) -> list[_Sent]:
        seeds = np.random.SeedSequence(self._seed, spawn_key=(self._options["rank"], *key))
        random = np.random.default_rng(seeds)
        return [
            source.send(
                batches * (size if source.positions is None else len(source.positions)), random
            )
            for source in self._sources
        ]

    def _finish(self, request: list[_Sent], batches: int, size: int) -> Columns:
        parts = []
        for source, sent in zip(self._sources, request, strict=True):
            found = source.finish(sent)
            if source.positions is not None:
                places = (np.arange(batches)[:, None] * size + source.positions).reshape(-1)
                found = [part._replace(positions=places[part.positions]) for part in found]
            parts += found
        if self._in_flight:  # so that the next transfer runs beside the copy and the caller's work
            Call.fetch([call for sent in self._in_flight[0] for call in sent.calls.values()], 0)
        if len(largest := self._sources[-1].largest) > 1:
            self._updates.raise_largest(max(largest))
        if len(self._lengths) != 1:
            parts = self._to_one_width(parts)
        merged = merge([(part.positions, part.columns) for part in parts], batches * size)
        smallest = min(source.smallest for source in self._sources)
        index, weight = merged.find(self._options["index_key"]), merged.find(self._weight_key)
        for part in parts:
            if index is not None and part.shard > 0:
                index[part.positions] |= part.shard << ID_BITS  # which leaves -1 as it is
            if weight is not None and part.smallest > smallest:
                weight[part.positions] *= smallest / part.smallest
        return merged

    def _to_one_width(self, parts: list[_Part]) -> list[_Part]:
        """Pads slices as the engine does, to the longest that is used."""
        index_key, mask_key = self._options["index_key"], self._options["mask_key"]
        widths = []
        for part in parts:
            used = part.columns.cut(0, len(part.positions))
            index = used.find(index_key)
            is_real = used.find(mask_key) if index is None else index >= 0
            if is_real is None or self._lengths:
                widths.append(used.arrays[0].shape[1])
            else:
                widths.append(np.nonzero(is_real)[1].max() + 1)
        padded = []
        for part in parts:
            entries, arrays = part.columns
            if mask_key is not None and part.columns.find(mask_key) is None:
                entries = [*entries, Entry((mask_key,), False)]
                arrays = [*arrays, np.ones(arrays[0].shape[:-1], np.bool_)]
            width = arrays[0].shape[1]
            steps = np.minimum(np.arange(max(widths)), width - 1)
            columns = Columns(entries, [array[:, steps] for array in arrays])
            for key, blank in ((index_key, -1), (mask_key, False)):
                if (array := columns.find(key)) is not None:
                    array[:, width:] = blank
            padded.append(part._replace(columns=columns))
        return padded

    def _deliver(self, batch: Columns) -> TensorDict:
        """Beta comes last, so that setting it reaches the batches that are already drawn."""
        if self._weight_key is not None and (weight := batch.find(self._weight_key)) is not None:
            np.power(weight, self._beta, out=weight)
        return batch.tensordict()
