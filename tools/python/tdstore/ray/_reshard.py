"""Copying a snapshot's rows onto other shards, with their priorities and in whole episodes."""

import heapq
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

import tdstore
from tdstore import _native
from tdstore._errors import CorruptError, Error, NotFoundError, warn
from tdstore._forms import PACKED, Packed
from tdstore.ray import _calls, _placement
from tdstore.ray._calls import Call, Server, ShardLostError
from tdstore.ray._layout import ATTRIBUTE, Label, no_rows, shard_path
from tdstore.ray._nodes import checked_nodes, default_nodes, live_nodes
from tdstore.ray._opening import split_capacity
from tdstore.ray._served import Address
from tdstore.ray._shards import Shards
from tdstore.ray._wire import Array

_CHUNK_BYTES = 16 << 20
_CHUNK_UNITS = 2000  # so that a chunk of short episodes does not hold up the actor either
_BLOCKS = 1000  # that a shard without episodes is cut into


class Unit(NamedTuple):
    """What stays together: an episode, or else a block of rows."""

    first_id: int  # the episode's id, or the block's first
    rows: int
    complete: bool | None  # None for a block

    def newest(self, most: int | None) -> "Unit":
        """What a shard of this capacity can keep. It would refuse a longer write."""
        if most is None or self.rows <= most:
            return self
        if self.complete is None:
            return Unit(self.first_id + self.rows - most, most, None)
        return Unit(self.first_id, most, False)


class _Contents(NamedTuple):
    label: Label
    capacity: int | None
    schema: Packed | None
    attrs: dict[str, str]
    rows_in_chunk: int
    max_priority: float
    has_episodes: bool
    units: list[Unit]


class _Source(NamedTuple):
    """A shard of the snapshot, which is only read."""

    path: str
    session: bytes  # since a later snapshot may have the same path

    def serve(self) -> "_Reader":
        return _Reader(self.path)


class _Reader:
    def __init__(self, path: str) -> None:
        self._store = tdstore.open(path, output="numpy")
        self._hidden = self._store.hidden_ids

    def contents(self) -> _Contents:
        store = self._store
        schema = no_rows(store)
        total_bytes = sum(key.logical_bytes for key in store.usage().values()) if schema else 0
        in_chunk = max(1, _CHUNK_BYTES * len(store) // (1 + total_bytes))
        if has_episodes := store._native.has_episodes():
            units = [Unit(found.id, found.length, found.complete) for found in store.episodes]
        else:
            ids, block = store.ids, max(1, min(len(store) // _BLOCKS, in_chunk))
            units = [Unit(first, min(block, ids.stop - first), None) for first in ids[::block]]
        label, attrs, largest = Label.of(store), store._native.attrs(), store.max_priority
        return _Contents(
            label, store.capacity, schema, attrs, in_chunk, largest, has_episodes, units
        )

    def read(self, units: list[Unit]) -> tuple[Packed, Array, Array]:
        """The rows, their priorities, and the positions of those that are hidden."""
        ids = np.concatenate(
            [
                np.arange(first, first + rows)
                if complete is None
                else self._store.episode_ids(first)[-rows:]
                for first, rows, complete in units
            ]
        )
        rows = self._store.get(ids, ragged_as=PACKED, decode=False)  # or JPEG would lose more
        return rows, self._store.priorities(ids), np.flatnonzero(np.isin(ids, self._hidden))

    def close(self) -> None:
        self._store.close()


Move = tuple[int, int, Unit]  # from a shard, to a shard


class Snapshot:
    def __init__(self, folder: str, timeout: float, allows_loss: bool) -> None:
        found = _placement.find_shards(folder, list(live_nodes()), timeout)
        if not found:
            raise NotFoundError(f"no node has a snapshot of a sharded store in {folder!r}")
        places = _placement.place(folder, found)
        self._folder = folder
        self._timeout = timeout
        self._sources: dict[int, tuple[Server, _Source]] = {}
        for number, node in enumerate(places):
            path = shard_path(folder, number, len(places))
            if node is not None:
                self._sources[number] = _calls.server_on(node), _Source(path, os.urandom(16))
            elif allows_loss:
                warn(f"no node has {path!r}; restoring the other shards")
            else:
                raise ShardLostError(f"no node has {path!r}; on_lost='warn' restores the others")
        self._contents: dict[int, _Contents] = {}
        self._moves: list[Move] = []
        self.options: dict[str, Any] = {}

    def plan(
        self, nodes: Iterable[str] | None, capacity: int | Sequence[int | None] | None
    ) -> tuple[list[str], list[int | None]]:
        """Decides where each unit goes. Returns the new shards' nodes and capacities."""
        places = default_nodes() if nodes is None else checked_nodes(nodes)
        capacities = split_capacity(capacity, len(places))
        calls = {number: Call(*source, "contents") for number, source in self._sources.items()}
        self._contents = {number: call.result(self._timeout) for number, call in calls.items()}
        labels = {shard.label.identity: shard.label for shard in self._contents.values()}
        if len(labels) > 1:
            raise CorruptError(f"{self._folder!r} holds shards of several stores; move some away")
        self.options = labels.popitem()[1].options
        shares = [1] * len(places) if None in capacities else list(filter(None, capacities))
        self._moves = _deal(self._contents, shares)
        rows = [0] * len(places)
        for _, dest, unit in self._moves:
            rows[dest] += unit.rows
        old = [shard.capacity for shard in self._contents.values()]
        if capacity is None and None not in old:
            # More than an even share where whole episodes would not fit in that.
            share = math.ceil(sum(filter(None, old)) / len(places))
            capacities = [max(share, needed) for needed in rows]
        elif capacity is not None and not isinstance(capacity, Sequence):
            capacities = [*_shift_room(shares, rows)]
        self._warn_of_losses(rows, capacities)
        self._moves = [(s, dest, unit.newest(capacities[dest])) for s, dest, unit in self._moves]
        return places, capacities

    def _warn_of_losses(self, rows: list[int], capacities: list[int | None]) -> None:
        pairs = zip(rows, capacities, strict=True)
        if dropped := sum(max(needed - room, 0) for needed, room in pairs if room):
            warn(
                f"the capacity leaves out the oldest {dropped} of the {sum(rows)} rows of "
                f"{self._folder!r}; to keep all, raise it or leave it out"
            )
        shards = self._contents.values()
        if any(shard.has_episodes for shard in shards) and any(
            shard.units and not shard.has_episodes for shard in shards
        ):
            warn(
                f"only some shards of {self._folder!r} list episodes, so each row of the others "
                "becomes an episode by itself; to keep theirs, open it as a ShardedStore and "
                "restore a snapshot of that"
            )

    def copy_to(self, shards: Shards) -> None:
        for name, text in self._contents[min(self._contents)].attrs.items():
            if name != ATTRIBUTE:
                shards.ask_actors("_native.set_attr", name, text)
        schema = next((shard.schema for shard in self._contents.values() if shard.schema), None)
        if schema is None:
            return
        shards.share_schema(schema)
        written = [0] * len(shards.plan.servers)
        sizes = [shard.rows_in_chunk for shard in self._contents.values() if shard.units]
        for chunk in _chunks(self._moves, min(sizes, default=1)):
            reads = [
                Call(*self._sources[source], "read", chunk[source, dest]) for source, dest in chunk
            ]
            writes: dict[int, Call] = {}
            for ((_, dest), units), read in zip(chunk.items(), reads, strict=True):
                rows, *rest = read.result(self._timeout)
                if dest in writes:
                    writes[dest].result(self._timeout)  # one at a time, or a repeat comes too late
                writes[dest] = shards.to_actor(dest, _append, written[dest], units, rows, *rest)
                written[dest] += rows.rows
            for call in writes.values():
                call.result(self._timeout)
        shards.share_episodes()
        largest = max(shard.max_priority for shard in self._contents.values())
        shards.ask_actors("_native.raise_max_priority", largest)

    def close(self) -> None:
        for source in self._sources.values():
            with suppress(Error):
                Call(*source, "close").result(self._timeout)


def _deal(contents: dict[int, _Contents], shares: list[int]) -> list[Move]:
    """Oldest first, by relative age, and each to the shard that is least full."""
    aged = []
    for source, shard in contents.items():
        total, done = sum(unit.rows for unit in shard.units), 0
        for unit in shard.units:
            done += unit.rows
            aged.append((done / total, source, unit))
    loads = [(0.0, dest) for dest in range(len(shares))]
    moves = []
    for _, source, unit in sorted(aged):
        load, dest = loads[0]
        heapq.heapreplace(loads, (load + unit.rows / shares[dest], dest))
        moves.append((source, dest, unit))
    return moves


def _shift_room(shares: list[int], rows: list[int]) -> list[int]:
    """Moves capacity to the shards whose episodes overflow their share, if the sum can stay."""
    least = [max(needed, 1) for needed in rows]
    if sum(least) > sum(shares):
        return shares
    capacities = list(map(max, shares, least))
    excess = sum(capacities) - sum(shares)
    for done, n in enumerate(sorted(range(len(rows)), key=lambda n: capacities[n] - least[n])):
        taken = min(capacities[n] - least[n], math.ceil(excess / (len(rows) - done)))
        capacities[n], excess = capacities[n] - taken, excess - taken
    return capacities


def _chunks(moves: list[Move], most_rows: int) -> Iterator[dict[tuple[int, int], list[Unit]]]:
    chunk: dict[tuple[int, int], list[Unit]] = defaultdict(list)
    rows = units = 0
    for source, dest, unit in moves:
        chunk[source, dest].append(unit)
        rows, units = rows + unit.rows, units + 1
        if rows >= most_rows or units == _CHUNK_UNITS:
            yield chunk
            chunk, rows, units = defaultdict(list), 0, 0
    yield chunk


def _append(
    address: Address, first: int, units: list[Unit], rows: Packed, priorities: Array, hidden: Array
) -> None:
    """The shard has no other writer yet, so its write count tells what an earlier try stored."""
    with address.open(flush_interval=None) as store:
        joined = _native.join([(range(rows.rows), rows, 0)], {})
        stops = np.cumsum([unit.rows for unit in units]).tolist()
        for unit, stop in zip(units, stops, strict=True):
            if first + stop > store.write_count:
                start = stop - unit.rows
                batch, priority = joined.for_store(start, stop), priorities[start:stop]
                if unit.complete is None:
                    # Neighbours may come from different streams, so none may be linked.
                    store.extend(batch, stream=np.arange(start, stop), priority=priority)
                else:
                    store.add_episode(batch, priority=priority, complete=unit.complete)
        store.hide(first + hidden)
