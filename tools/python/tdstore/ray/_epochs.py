"""Sampling without replacement: one order over the rows of all shards, read by id."""

from typing import Any

import numpy as np

from tdstore._convert import RaggedAs
from tdstore._errors import ArgumentError, EmptyError, UnsupportedError
from tdstore._output import Batch
from tdstore.ray._columns import Columns, merge
from tdstore.ray._layout import ID_BITS
from tdstore.ray._shards import Shards
from tdstore.ray._stand_in import StandIn
from tdstore.ray._wire import Array


class Epochs(StandIn):
    """Deals an epoch as the engine does."""

    def __init__(self, shards: Shards, size: int, options: dict[str, Any]) -> None:
        super().__init__(shards, "uniform", size, options)
        if "n_step" in options:
            raise UnsupportedError("on a sharded store, n_step needs replacement=True")
        self._ranks: int = options["world_size"]
        if self._ranks > 1 and options["seed"] is None:
            # Ranks must deal an epoch alike, so they take a seed that all of them know.
            self._seed = int(shards.plan.label.identity[:16], 16)
        self._epoch = self._rows_done = self._batches_done = 0
        self._ranges: list[range] = []  # each shard's ids; empty between epochs
        self._order: Array | None = None
        self._row_bytes = 0  # as last seen

    def _sample(self, size: int, ragged_as: RaggedAs) -> Batch:
        if size != self._size and self._ranks > 1:
            raise ArgumentError(f"with ranks, batch_size stays {self._size}, and cannot be {size}")
        with self._lock:
            for _ in range(2):  # the epoch under way may have nothing left
                self.begin_epoch()
                if (batch := self.next(ragged_as, size)) is not None:
                    return batch
        raise self._too_few()

    def begin_epoch(self) -> None:
        with self._lock:
            if not self._ranges:
                ranges = self._live_ranges()
                if self._batch_count(ranges) == 0:
                    raise self._too_few()
                self._ranges = ranges

    def next(self, ragged_as: RaggedAs, size: int = 0) -> Batch | None:
        """A lone sampler fills in for evicted rows from further on. Ranks take fixed chunks."""
        size = size or self._size
        with self._lock:
            if not self._ranges:
                return None
            order, done = self._share(), self._rows_done
            least = size if self._options["drop_last"] else 1
            if self._ranks > 1:
                later = self._batch_count(self._ranges) - self._batches_done - 1
                stop = min(done + size, len(order) - later)
                chunks, done, is_last = self._read_all(order[done:stop]), stop, later <= 0
            else:
                chunks = []
                while (missing := size - sum(len(ids) for ids, _ in chunks)) and done < len(order):
                    chunks += self._read(order[done : done + missing])
                    done = min(done + missing, len(order))
                is_last = len(order) - done < least
                chunks = chunks if size - missing >= least else []
            self._rows_done, self._batches_done = done, self._batches_done + 1
            if is_last or not chunks:
                self._epoch, self._rows_done, self._batches_done = self._epoch + 1, 0, 0
                self._ranges, self._order = [], None
            return self._join(chunks).batch(self._shards.plan.output, ragged_as) if chunks else None

    def batches_per_epoch(self) -> int:
        return self._batch_count(self._ranges or self._live_ranges())

    def state(self) -> tuple[Any, ...]:
        with self._lock:
            ends = [ids.start for ids in self._ranges], [ids.stop for ids in self._ranges]
            return self._seed, 0, 0.0, self._epoch, *ends, self._rows_done, self._batches_done

    def set_state(self, state: tuple[Any, ...]) -> None:
        seed, _, _, epoch, starts, stops, rows_done, batches_done = state
        is_ours = isinstance(starts, list) and isinstance(stops, list) and len(starts) == len(stops)
        if not is_ours or len(starts) not in (0, len(self._shards.plan.servers)):
            raise ArgumentError("the state is not that of an epoch over as many shards")
        with self._lock:
            self._ranges, self._order = list(map(range, starts, stops)), None
            self._seed, self._epoch = seed, epoch
            self._rows_done, self._batches_done = rows_done, batches_done

    def _too_few(self) -> EmptyError:
        return EmptyError(f"{self._shards.plan.path!r} has too few rows for an epoch; write more")

    def _live_ranges(self) -> list[range]:
        found = self._shards.ask_all("ids")
        return [found.get(number, range(0)) for number in range(len(self._shards.plan.servers))]

    def _batch_count(self, ranges: list[range]) -> int:
        rows = sum(map(len, ranges))
        least, most = rows // self._ranks, -(-rows // self._ranks)
        if self._options["drop_last"]:
            return least // self._size
        return min(-(-most // self._size), least)

    def _share(self) -> Array:
        if self._order is None:
            ids = np.concatenate(
                [np.arange(r.start, r.stop) + (n << ID_BITS) for n, r in enumerate(self._ranges)]
            )
            if self._options["shuffle"]:
                seeds = np.random.SeedSequence(self._seed, spawn_key=(self._epoch,))
                # A saved state needs the same order for good, which only RandomState promises.
                np.random.RandomState(np.random.PCG64(seeds)).shuffle(ids)
            self._order = np.ascontiguousarray(ids[self._options["rank"] :: self._ranks])
        return self._order

    def _read_all(self, ids: Array) -> list[tuple[Array, Columns]]:
        """Ranks must stay in step, so random rows of other shards fill in for a lost one's."""
        while True:
            live = self._shards.live()
            if len(live) < len(self._ranges):
                is_lost = ~np.isin(ids >> ID_BITS, live)
                ids = ids.copy()
                ids[is_lost] = self._any_rows(int(is_lost.sum()), live)
            chunks = self._read(ids)
            if not any(map(self._shards.is_lost, live)):
                return chunks

    def _any_rows(self, count: int, live: list[int]) -> Array:
        ranges = self._ranges if any(self._ranges[n] for n in live) else self._live_ranges()
        sizes = np.array([len(ranges[n]) for n in live])
        if not sizes.any():
            raise self._too_few()
        key = (self._epoch, self._options["rank"], self._batches_done)
        random = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))
        picked = random.choice(len(live), count, p=sizes / sizes.sum())
        firsts = np.array([ranges[n].start + (n << ID_BITS) for n in live])
        ids: Array = firsts[picked] + random.integers(sizes[picked])
        return ids

    def _read(self, ids: Array) -> list[tuple[Array, Columns]]:
        """The ids and rows, in order, of those that are still there. Empty if none is."""
        live = self._shards.live()
        asked = {n: (at, own) for n, at, own in self._shards.split(ids) if n in live}
        arguments = self._options["keys"], self._ranks > 1
        calls = {
            n: self._shards.send(
                n, "get_live", own, *arguments, reply_bytes=len(own) * self._row_bytes
            )
            for n, (_, own) in asked.items()
        }
        found = np.full(len(ids), -1)
        parts = []
        for number, (own_ids, columns) in self._shards.collect(calls).items():
            found[asked[number][0]] = own_ids | number << ID_BITS
            parts.append((asked[number][0][own_ids >= 0], columns))
        if not (is_there := found >= 0).any():
            return []
        places = is_there.cumsum() - 1
        rows = merge([(places[at], columns) for at, columns in parts], int(is_there.sum()))
        self._row_bytes = rows.nbytes // rows.rows + found.itemsize
        return [(found[is_there], rows)]

    def _join(self, chunks: list[tuple[Array, Columns]]) -> Columns:
        ids, rows = chunks[0]
        if len(chunks) > 1:
            ids = np.concatenate([ids for ids, _ in chunks])
            by_key = zip(*(columns.arrays for _, columns in chunks), strict=True)
            rows = Columns(rows.entries, list(map(np.concatenate, by_key)))
        if (key := self._options["index_key"]) is not None:
            shape = rows.arrays[0].shape[:-1]
            index = ids.repeat(np.prod(shape[1:], dtype=int)).reshape(shape)
            rows = rows.with_key(key, "index_key", index)
        return rows
