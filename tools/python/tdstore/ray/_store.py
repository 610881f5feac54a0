"""A handle on a store that is spread over the nodes of a Ray cluster."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterable, MutableMapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, cast

from tdstore import _convert, _native, _reports
from tdstore._attrs import Attrs
from tdstore._convert import Indices, Key, Numbers, PathLike, integer, path_text, seconds
from tdstore._errors import ArgumentError, UnsupportedError
from tdstore._output import OutputName
from tdstore._reports import ColumnSpec, RowReport, VerifyReport
from tdstore.ray import _calls
from tdstore.ray._by_id import RowsById
from tdstore.ray._calls import ShardLostError
from tdstore.ray._layout import ATTRIBUTE, ID_BITS, with_shard
from tdstore.ray._opening import Settings, forget_creator, note_creator, open_shards
from tdstore.ray._reshard import Snapshot
from tdstore.ray._served import check_destination
from tdstore.ray._shards import Plan, Shards
from tdstore.ray._updates import PriorityUpdates
from tdstore.ray._writer import Writer


@dataclass(frozen=True)
class ShardInfo:
    """One shard, which is an ordinary store at `path` on that node's disk."""

    path: Path
    node: str | None  # None if no node had it when the store was opened
    ids: range  # of its live rows
    capacity: int | None
    lost: bool


class _SharedAttrs:
    """Every shard has a copy, and the first one that is not lost answers."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def path(self) -> str:
        return self._shards.plan.path

    def attrs(self) -> dict[str, str]:
        return {k: v for k, v in self._shards.ask_first("_native.attrs").items() if k != ATTRIBUTE}

    def set_attr(self, name: str, text: str | None) -> None:
        if name == ATTRIBUTE:
            raise ArgumentError(f"the attribute {name!r} is the shards' own; choose another name")
        self._shards.ask_all("_native.set_attr", name, text)


def _refuse(name: str) -> None:
    raise UnsupportedError(f"a ShardedStore does not support {name}; use one store on one node")


class ShardedStore(RowsById):
    """Rows on the local disks of several Ray nodes, which sample as one store's would.

    Pass it to tasks and actors, and to any of the samplers. Each copy is a handle of its own, and
    is thread-safe. A handle writes to one shard: its node's, by path, or else one that it is dealt.
    The shards are served until the creator closes the store or dies.

    Args:
        path: A folder that is on each node's own disk, or on one that they share.
        mode: "a" opens or creates, "r+" only opens, "x" only creates, and "w" replaces.
        capacity: The rows in all, split evenly, or a list with each shard's. None grows.
        nodes: Ray node ids: one for each new shard, or those on which to look for the old ones.
            By default, every node with CPUs gets a shard, and every node is searched.
        timeout: Seconds to wait for a shard, across its actor's restart, before `ShardTimeout`.
        on_lost: "warn" goes on without a lost node's shard. "raise" makes it a `ShardLostError`.
        ahead: The most batches that iterating over a sampler draws before they are wanted.
        pool: Makes a learner's cost the same for any number of shards. One call draws about this
            many batches from a shard, and priority updates wait for those calls. It sets `ahead`.
        seed: For `sample`, on this handle.
        lock_timeout, flush_interval: As for `tdstore.open`, on each shard.
        output: As for `tdstore.open`, on this handle and its copies. The actors never need torch.
        options: Those of `tdstore.open`, such as `example`, `dtypes`, `exclude` and `end_keys`.
    """

    def __init__(
        self,
        path: PathLike,
        mode: Literal["a", "r+", "x", "w"] = "a",
        *,
        capacity: int | Sequence[int | None] | None = None,
        nodes: Iterable[str] | None = None,
        timeout: float | None = _calls.DEFAULT_TIMEOUT,
        on_lost: Literal["warn", "raise"] = "warn",
        ahead: int = 48,
        pool: int = 0,
        seed: int | None = None,
        lock_timeout: float = 30,
        flush_interval: float | None = 5,
        output: OutputName = "torch",
        **options: Any,
    ) -> None:
        if on_lost not in ("warn", "raise"):
            raise ArgumentError(f"on_lost must be 'warn' or 'raise', not {on_lost!r}")
        if min(ahead := integer(ahead, "ahead"), pool := integer(pool, "pool")) < 0:
            raise ArgumentError(f"ahead and pool must be 0 or more, not {ahead} and {pool}")
        for name in filter(options.get, ("consumers", "rate_limit")):
            _refuse(f"{name}=")
        seed = _convert.seed_bits(seed)
        limit = _calls.checked_timeout(timeout)
        output = _native.check_output(output)
        raises = on_lost == "raise"
        settings = Settings(limit, raises, ahead, pool, lock_timeout, flush_interval, output)
        folder = os.path.abspath(path_text(path))
        self.__setstate__((open_shards(folder, mode, capacity, nodes, settings, options), None))
        self._is_creator = True
        if seed is not None:
            self._seeds = itertools.count(seed)
        note_creator(self, self._shards.plan)
        try:
            self._shards.live()
        except Exception:
            self.close()
            raise

    @classmethod
    def restore(
        cls,
        snapshot: PathLike,
        path: PathLike,
        mode: Literal["x", "w"] = "x",
        *,
        capacity: int | Sequence[int | None] | None = None,
        nodes: Iterable[str] | None = None,
        **settings: Any,
    ) -> ShardedStore:
        """Copies a snapshot, or a closed store, to a new store with a shard on each of `nodes`.

        Rows get new ids, and keep their priorities and episodes. The capacity defaults to the
        snapshot's. The snapshot is read wherever a node has it, and a missing shard is an error
        unless `on_lost="warn"` is given.
        """
        if mode not in ("x", "w"):
            raise ArgumentError(f"mode must be 'x' or 'w', not {mode!r}")
        source, folder = (os.path.abspath(path_text(given)) for given in (snapshot, path))
        if os.path.realpath(source) == os.path.realpath(folder):
            raise ArgumentError(f"{folder!r} is the snapshot itself; restore to another folder")
        timeout = _calls.checked_timeout(settings.get("timeout", _calls.DEFAULT_TIMEOUT))
        with ExitStack() as stack:
            saved = Snapshot(source, timeout, allows_loss=settings.get("on_lost") == "warn")
            stack.callback(saved.close)
            places, capacities = saved.plan(nodes, capacity)
            store = cls(folder, mode, capacity=capacities, nodes=places, **saved.options | settings)
            with ExitStack() as on_failure:
                on_failure.callback(store.close)
                saved.copy_to(store._shards)
                on_failure.pop_all()
            return store

    def __getstate__(self) -> tuple[Plan, int | None]:
        self._shards.check_open()
        return self._shards.plan, self._home

    def __setstate__(self, state: tuple[Plan, int | None]) -> None:
        plan, self._home = state
        self._start(shards := Shards(plan), PriorityUpdates(shards), ())
        self._writer, self._is_creator = Writer(shards, self._home), False

    def writer(self, shard: int) -> ShardedStore:
        """A new handle, with streams of its own, that writes to this shard from any node."""
        if not 0 <= (shard := integer(shard, "shard")) < len(self._shards.plan.servers):
            raise ArgumentError(f"{self._shards.plan.path!r} has no shard {shard}")
        handle = object.__new__(type(self))
        handle.__setstate__((self.__getstate__()[0], shard))
        return handle

    def add(self, row: Any, *, stream: int | None = None, priority: Numbers | None = None) -> int:
        """Like `Store.add`. All writes return once the shard has the rows."""
        # This and `extend` spell out the write to a shard on this node, for speed.
        if (attached := self._writer.attached) is None:
            return self._writer.write("add", row, stream=stream, priority=priority).start
        return attached.store._native.add(row, stream, priority) + attached.offset

    def extend(
        self, batch: Any, *, stream: int | Indices | None = None, priority: Numbers | None = None
    ) -> range:
        """Like `Store.extend`."""
        if (attached := self._writer.attached) is None:
            return self._writer.write("extend", batch, stream=stream, priority=priority)
        start, stop = attached.store._native.extend(batch, stream, priority)
        return range(start + attached.offset, stop + attached.offset)

    def extend_streams(
        self,
        batch: Any,
        valid: Any = None,
        *,
        stream: Indices | None = None,
        priority: Numbers | None = None,
    ) -> range:
        """Like `Store.extend_streams`."""
        options = {"valid": valid, "stream": stream, "priority": priority}
        return self._writer.write("extend_streams", batch, **options)

    def add_episode(
        self, batch: Any, *, priority: Numbers | None = None, complete: bool = True
    ) -> int:
        """Like `Store.add_episode`."""
        return self._writer.write("add_episode", batch, priority=priority, complete=complete).start

    def end_episode(self, stream: int = 0) -> None:
        """Like `Store.end_episode`."""
        self._writer.end_episode(integer(stream, "stream"))

    def update_priority(self, ids: int | Indices, priority: Numbers) -> None:
        """Like `Store.update_priority`, but it does not wait for other nodes.

        A shard's error is raised by a later call, at the latest by `flush` or `close`.
        """
        self._updates.update(ids, priority)

    def add_late_keys(self, example: Any, **options: Any) -> None:
        """Raises `UnsupportedError`. Late keys need one store on one node."""
        _refuse("late keys")

    def fill(self, ids: Indices, batch: Any) -> None:
        """Raises `UnsupportedError`."""
        _refuse("late keys")

    def finish(self) -> None:
        """Raises `UnsupportedError`. Consumers need one store on one node."""
        _refuse("finish(), which is for consumers")

    @staticmethod
    def shard_of(ids: Any) -> Any:
        """The number of the shard that an id names, or those of a tensor or array of ids."""
        return ids >> ID_BITS

    def wait(self, min_len: int = 0, timeout: float | None = None, *, write_count: int = 0) -> bool:
        """Blocks until both counts are reached over all shards. Returns False on timeout."""
        min_len, write_count = integer(min_len, "min_len"), integer(write_count, "write_count")
        deadline, pause = time.monotonic() + seconds(timeout, "timeout"), 0.002
        while True:
            found = self._shards.ask_all("ids").values()
            if sum(map(len, found)) >= min_len and sum(ids.stop for ids in found) >= write_count:
                return True
            if not (left := deadline - time.monotonic()) > 0:
                return False
            time.sleep(min(pause, left))
            pause = min(2 * pause, 0.1)

    @property
    def write_count(self) -> int:
        """The rows ever written to the shards that are not lost."""
        return sum(ids.stop for ids in self._shards.ask_all("ids").values())

    @property
    def episode_count(self) -> int:
        """The length of `episodes`, found without making that list."""
        return sum(self._ask("episode_count").values())

    @property
    def max_priority(self) -> float:
        """The largest priority that a shard has seen, or else 1."""
        self._updates.settle()
        return float(max(self._shards.ask_all("max_priority").values()))

    @property
    def capacity(self) -> int | None:
        """The sum over the shards, or None if one grows."""
        capacities = self._shards.plan.capacities
        return None if None in capacities else sum(filter(None, capacities))

    @property
    def schema(self) -> dict[Key, ColumnSpec] | None:
        """None until the first write."""
        return _reports.schema(self._shards.schema(), self.output)

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """Like `Store.attrs`. An assignment goes to every shard."""
        return Attrs(cast(Any, _SharedAttrs(self._shards)))

    @property
    def ahead(self) -> int:
        """The most batches by which what iteration gives is behind the shards."""
        return self._shards.plan.ahead

    @property
    def output(self) -> OutputName:
        """Like `Store.output`."""
        return self._shards.plan.output

    @property
    def shards(self) -> list[ShardInfo]:
        """By number. Asking is never an error or a warning for a lost shard."""
        plan, found = self._shards.plan, {}
        self._shards.check_open()
        live = [n for n in range(len(plan.servers)) if not self._shards.is_lost(n)]
        for number, call in {n: self._shards.send(n, "ids") for n in live}.items():
            with suppress(ShardLostError):
                found[number] = with_shard(call.result(plan.timeout), number)
        return [
            ShardInfo(
                Path(plan.addresses[n].path),
                None if server is None else server.node,
                found.get(n, range(0)),
                plan.capacities[n],
                lost=n not in found,
            )
            for n, server in enumerate(plan.servers)
        ]

    @property
    def path(self) -> Path:
        """Absolute."""
        return Path(self._shards.plan.path)

    @property
    def closed(self) -> bool:
        """Whether this handle has been closed."""
        return self._shards.is_closed

    def flush(self) -> None:
        """Makes every write that has returned, on any node, safe from power loss."""
        self._run_everywhere("flush")

    def verify(self) -> VerifyReport:
        """Like `Store.verify`, on each shard's own node and all at once."""
        reports = self._run_everywhere("verify")
        problems = [
            replace(one, message=f"shard {n}: {one}", ids=with_shard(one.ids, n))
            for n, report in reports.items()
            for one in report.problems
        ]
        checked = sum(report.rows_checked for report in reports.values())
        return VerifyReport(checked, sum(r.rows_unflushed for r in reports.values()), problems)

    def snapshot(self, dest: PathLike, *, overwrite: bool = False) -> RowReport:
        """Copies each shard, as of one point in its own time, into `dest` on its node.

        The copy has the same ids. Open it as a `ShardedStore`, or pass it to `restore`.
        """
        folder = os.path.abspath(path_text(dest))
        count = len(self._shards.plan.servers)
        self._shards.ask_actors(check_destination, folder, count, bool(overwrite))
        self._shards.share_episodes()  # for `restore`, which only reads
        reports = self._run_everywhere("snapshot", folder)
        dropped = [with_shard(ids, n) for n, report in reports.items() for ids in report.dropped]
        return RowReport(sum(report.rows for report in reports.values()), dropped)

    def _run_everywhere(self, name: str, folder: str | None = None) -> dict[int, Any]:
        self._updates.settle()
        return self._shards.run_job(name, folder)

    def close(self) -> None:
        """Ends this handle's episodes. The creator's also flushes, and stops serving the shards."""
        if self.closed:
            return
        with ExitStack() as stack:
            stack.callback(self._shards.close)
            if self._is_creator:
                stack.callback(forget_creator, self._shards.plan)
                stack.callback(self._shards.close_actors)
            stack.callback(self._writer.close)
            with suppress(ShardLostError):
                self._updates.settle()

    def __enter__(self) -> ShardedStore:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"shards={len(self._shards.plan.servers)}"
        return f"<tdstore.ray.ShardedStore {self._shards.plan.path!r}, {state}>"
