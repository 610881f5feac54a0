"""Sampling without replacement: one order over the rows of all shards, read by id."""

from collections import deque
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._convert import RaggedAs, integer
from tdstore._errors import ArgumentError, EmptyError, warn
from tdstore._output import Batch
from tdstore.ray._layout import ID_BITS
from tdstore.ray._shards import Shards
from tdstore.ray._stand_in import StandIn
from tdstore.ray._wire import Array, digest

Members = dict[int, range | Array]  # by shard, and with its own ids


class Epochs(StandIn):
    """Deals an epoch as the engine does."""

    def __init__(self, shards: Shards, rules: list[bytes], size: int, options: Any) -> None:
        super().__init__(shards, rules, "uniform", size, options)
        self._ranks: int = options["world_size"]
        if self._ranks > 1 and options["seed"] is None:
            # Ranks must deal an epoch alike, so they take a seed that all of them know.
            self._seed = int(shards.plan.label.identity[:16], 16)
        self._readers = self._recipes()
        self._row_bytes = 0  # as last seen
        self._end(0)

    def _end(self, next_epoch: int) -> None:
        self._epoch = next_epoch
        self._rows_done = self._batches_done = self._batches = self._digest = 0
        self._ranges: list[range] = []  # of each shard's ids; empty between epochs
        self._spare: dict[int, Array] = {}  # ids to fill in with, by the number of live shards
        # For each batch that has been read: its rows, their start and stop, and `_rows_done` after.
        self._ready: deque[tuple[_native.Joined, int, int, int]] = deque()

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
            self._ready.clear()
            if not self._ranges:
                if self._batch_count(members := self._members()) == 0:
                    raise self._too_few()
                self._freeze(members)

    def next(self, ragged_as: RaggedAs, size: int = 0) -> Batch | None:
        """A `size` is given by `sample`, which reads nothing ahead."""
        with self._lock:
            if not self._ranges:
                return None
            self._shards.check_open()
            if not self._ready:
                plan, batches = self._shards.plan, 1
                if self._row_bytes and not size:
                    fitting = self._batches_that_fit(self._size * self._row_bytes)
                    batches = max(1, min(plan.pool * len(plan.servers), fitting))
                self._shards.with_episodes(lambda: self._read_ahead(size or self._size, batches))
            joined, start, stop, self._rows_done = self._ready.popleft()
            self._batches_done += 1
            least = (size or self._size) if self._options["drop_last"] else 1
            if self._ranks > 1:
                is_last, least = self._batches_done >= self._batches, 0
            else:
                is_last = len(self._order) - self._rows_done < least
            if is_last:
                self._end(self._epoch + 1)
            if stop - start < least:
                return None
            return joined.take(start, stop, 1, ragged_as, self._shards.plan.output)

    def batches_per_epoch(self) -> int:
        return self._batches or self._batch_count(self._members())

    def state(self) -> tuple[Any, ...]:
        with self._lock:
            ends = [ids.start for ids in self._ranges], [ids.stop for ids in self._ranges]
            return self._seed, 0, 0.0, self._epoch, *ends, self._rows_done, self._batches_done

    def set_state(self, state: tuple[Any, ...], saved_digest: int) -> None:
        seed, _, _, epoch, starts, stops, rows_done, batches_done = state
        is_ours = isinstance(starts, list) and isinstance(stops, list) and len(starts) == len(stops)
        if not is_ours or len(starts) not in (0, len(self._readers)):
            raise ArgumentError("the state is not that of an epoch over as many shards")
        ranges = [
            range(integer(start, "epoch_start"), integer(stop, "epoch_stop"))
            for start, stop in zip(starts, stops, strict=True)
        ]
        with self._lock:
            for ids in ranges:
                self._check_state(epoch, ids.start, ids.stop, 0, 0)
            self._check_state(epoch, 0, sum(map(len, ranges)), rows_done, batches_done)
            self._seed = seed
            self._end(epoch)
            if ranges:
                is_whole = not saved_digest and not self._readers[0].rule
                self._freeze(dict(enumerate(ranges)) if is_whole else self._members(ranges))
                self._rows_done, self._batches_done = rows_done, batches_done
                if self._digest != saved_digest:
                    warn("the state is of an epoch over other rows, so the sampler begins another")
                    self._end(epoch + 1)

    def _check_state(self, epoch: int, start: int, stop: int, rows: int, batches: int) -> None:
        self._checker.set_state((0, 0, 0.0, epoch, start, stop, rows, batches), 0)

    def _too_few(self) -> EmptyError:
        return EmptyError(f"{self._shards.plan.path!r} has too few rows for an epoch; write more")

    def _members(self, ranges: list[range] | None = None) -> Members:
        """A shard gives a range unless there is a rule, or it hides rows."""
        asked = [(reader.rule, ranges and ranges[n]) for n, reader in enumerate(self._readers)]
        return self._shards.with_episodes(lambda: self._shards.ask_each("members", asked))

    def _batch_count(self, members: Members) -> int:
        rows = sum(map(len, members.values()))
        least, most = rows // self._ranks, -(-rows // self._ranks)
        if self._options["drop_last"]:
            return least // self._size
        return min(-(-most // self._size), least)

    def _freeze(self, members: Members) -> None:
        ids, self._batches = all_ids(members), self._batch_count(members)
        if not all(isinstance(own, range) for own in members.values()):
            self._digest = int.from_bytes(digest(ids)[:8], "little") | 1
        if self._options["shuffle"]:
            seeds = np.random.SeedSequence(self._seed, spawn_key=(self._epoch,))
            # A saved state needs the same order for good, which only RandomState promises.
            np.random.RandomState(np.random.PCG64(seeds)).shuffle(ids)
        self._order = np.ascontiguousarray(ids[self._options["rank"] :: self._ranks])
        each = (members.get(n, range(0)) for n in range(len(self._readers)))
        self._ranges = [range(own[0], own[-1] + 1) if len(own) else range(0) for own in each]

    def _read_ahead(self, size: int, batches: int) -> None:
        """A lone sampler fills in for skipped rows from further on. Ranks take fixed chunks."""
        done, total = self._rows_done, len(self._order)
        if self._ranks > 1:
            left = max(self._batches - self._batches_done, 1)
            stops = [min(done + size * n, total - left + n) for n in range(1, 1 + batches)][:left]
            parts = self._read_all(done, stops[-1])
        else:
            parts, missing = [], size * batches
            while missing and (done < total or not parts):
                found = self._read(done, self._order[done : done + missing])
                parts, done = parts + found, min(done + missing, total)
                missing -= sum(len(positions) for positions, *_ in found)
        kept = np.sort(np.concatenate([positions for positions, *_ in parts]))
        if self._ranks == 1:
            stops = (kept[size - 1 :: size] + 1).tolist() + [total] * (missing > 0)
        shares = [(kept.searchsorted(at), rows, n) for at, rows, n in parts]
        joined, cuts = _native.join(shares, self._options), kept.searchsorted(stops).tolist()
        self._ready.extend((joined, *rest) for rest in zip([0, *cuts], cuts, stops, strict=False))

    def _read_all(self, start: int, stop: int) -> list[tuple[Array, Any, int]]:
        """Ranks must stay in step, so random rows of other shards fill in for a lost one's."""
        while True:
            live, ids = self._shards.live(), self._order[start:stop].copy()
            if (is_lost := ~np.isin(ids >> ID_BITS, live)).any():
                if len(live) not in self._spare:
                    self._spare = {len(live): all_ids(self._members())}
                if not len(spare := self._spare[len(live)]):
                    raise self._too_few()
                random = np.random.default_rng(self._seed_for(self._epoch, start))
                ids[is_lost] = random.choice(spare, is_lost.sum())
            parts = self._read(start, ids)
            if not any(map(self._shards.is_lost, live)):
                return parts

    def _read(self, start: int, ids: Array) -> list[tuple[Array, Any, int]]:
        """Each shard's rows, with their positions in the order. There is at least one part."""
        live, calls = self._shards.live(), {}
        asked = {n: (at, own) for n, at, own in self._shards.split(ids) if n in live}
        seed = self._seed_for(self._epoch, start)
        for n, (_, own) in asked.items():
            message = "read", self._readers[n], own, seed ^ n
            calls[n] = self._shards.send(n, *message, reply_bytes=len(own) * self._row_bytes)
        found = self._shards.collect(calls)
        self._row_bytes = max([0, *(rows.row_bytes for _, rows in found.values())])
        parts = [(start + asked[n][0][kept], rows, n) for n, (kept, rows) in found.items()]
        return parts or self._read(start, ids[:0])


def all_ids(members: Members) -> Array:
    each = (np.arange(x.start, x.stop) if isinstance(x, range) else x for x in members.values())
    return np.concatenate([ids + (n << ID_BITS) for n, ids in zip(members, each, strict=True)])
