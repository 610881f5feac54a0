"""One shard, on its own node: as any process there uses it, and as its actor serves it."""

import math
import os
import shutil
import threading
import warnings
from collections import OrderedDict, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any, Literal, NamedTuple

import numpy as np

import tdstore
from tdstore import _native
from tdstore._errors import (
    ArgumentError,
    EmptyError,
    EvictedError,
    ExistsError,
    OutOfRangeError,
    StoreWarning,
)
from tdstore._forms import PACKED
from tdstore._reports import RowReport
from tdstore._store import Store
from tdstore.ray._columns import Columns
from tdstore.ray._layout import ATTRIBUTE, Label, no_rows, parse_shard_name
from tdstore.ray._receipts import NO_SESSION, Receipts, check_session, receipts_path
from tdstore.ray._wire import Array, from_packets

_MOST_SAMPLERS = 16
_MOST_WRITERS = 256
_JOB_WAIT_SECONDS = 0.005  # other calls wait for this long at most


class Address(NamedTuple):
    path: str
    session: bytes  # from when the ShardedStore was opened until its creator closes it
    lock_timeout: float
    flush_interval: float | None

    def open(self, mode: Literal["r+", "a"] = "r+", **options: Any) -> Store:
        options = {"flush_interval": self.flush_interval, "output": "numpy"} | options
        return tdstore.open(self.path, mode, lock_timeout=self.lock_timeout, **options)

    def attach(self, **options: Any) -> Store:
        """Opens the shard only during this session, since another store may follow at its path."""
        check_session(self.path, self.session)
        with ExitStack() as on_failure:
            store = on_failure.enter_context(self.open(**options))
            check_session(self.path, self.session)  # only now is it safe from being replaced
            on_failure.pop_all()
        return store

    def serve(self) -> "ServedShard":
        return ServedShard(self)


class Write(NamedTuple):
    """A call of one of the methods of `Store` that append."""

    method: str
    data: Any
    options: dict[str, Any]

    def apply(self, store: Store) -> None:
        getattr(store, self.method)(self.data, **self.options)


class Recipe(NamedTuple):
    """Makes a sampler."""

    kind: str
    options: dict[str, Any]
    is_by_priority: bool


class Draw(NamedTuple):
    """Rows with their shard's own ids, and importance weights as for a beta of 1."""

    total: float
    smallest: float  # of all rows, even if none can be drawn; infinite if there is none
    largest: float  # the store's `max_priority`
    columns: Columns | None


class Shard:
    """Thread-safe. Every method may be repeated."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._samplers: OrderedDict[str, _native.Sampler] = OrderedDict()
        self._sampling = threading.Lock()

    def ids(self) -> range:
        return self.store.ids

    def schema(self) -> "_native.Leaves | None":
        return self.store._native.schema()

    def has_episodes(self) -> bool:
        return self.store._native.has_episodes()

    def turn_on_episodes(self) -> None:
        self.store.end_episode()  # which ends none, since this handle never appends

    def draw(self, recipe: Recipe, count: int, seed: int) -> Draw:
        with self._sampling:
            sampler, largest = self._sampler(recipe), self.store.max_priority
            state = (seed, 0, *sampler.state()[2:])
            # Importance weights must come with the smallest priority that they were made from.
            # Writers seldom change that, so they are kept out only once they have.
            for needs_lock in (False, True):
                with ExitStack() as stack:
                    if needs_lock:
                        stack.enter_context(self.store.lock())
                    total, smallest = sampler.mass()
                    if total == 0:
                        return Draw(0, self._smallest_of_rows(recipe), largest, None)
                    if count == 0:
                        return Draw(total, smallest, largest, None)
                    sampler.set_state(state)
                    try:
                        batch = sampler.sample(count, PACKED)
                    except EmptyError:
                        return Draw(0, smallest, largest, None)
                    if not recipe.is_by_priority or sampler.mass()[1] == smallest:
                        break
        return Draw(total, smallest, largest, Columns.of(batch))

    def _smallest_of_rows(self, recipe: Recipe) -> float:
        """Rows that start no slice still count in importance weights. A mass of 0 omits them."""
        if not recipe.is_by_priority:
            return math.inf
        total, smallest = self._sampler(recipe._replace(kind="prioritized")).mass()
        return smallest if total else math.inf

    def _sampler(self, recipe: Recipe) -> _native.Sampler:
        key = repr(recipe)
        if key not in self._samplers:
            self._samplers[key] = _native.Sampler(
                self.store._native, recipe.kind, 1, recipe.options
            )
            if len(self._samplers) > _MOST_SAMPLERS:
                self._samplers.popitem(last=False)
        self._samplers.move_to_end(key)
        return self._samplers[key]

    def get(self, ids: Array, keys: Any) -> Columns:
        return Columns.of(self.store.get(ids, keys, ragged_as=PACKED))

    def get_live(self, ids: Array, keys: Any, takes_heirs: bool) -> tuple[Array, Columns]:
        """The ids that were read, with -1 for an evicted row, or else the row now in its slot."""
        while True:
            live, capacity = self.store.ids, self.store.capacity
            if takes_heirs and capacity:
                ids = ids + np.maximum(-((ids - live.start) // capacity), 0) * capacity
            is_live = (ids >= live.start) & (ids < live.stop)
            try:
                return np.where(is_live, ids, -1), self.get(ids[is_live], keys)
            except EvictedError:
                continue

    def episode(self, episode_id: int, keys: Any) -> Columns:
        return Columns.of(self.store.episode(episode_id, keys, ragged_as=PACKED))

    def priorities(self, ids: Array) -> Array | None:
        found: Array = self.store.priorities(ids)
        return found

    def update_priority(self, ids: Array, priorities: Array) -> float:
        """Returns `max_priority`, which evicted rows do not raise."""
        self.store.update_priority(ids, priorities)
        return self.store.max_priority

    def max_priority(self) -> float:
        return self.store.max_priority

    def raise_max_priority(self, priority: float) -> None:
        self.store._native.raise_max_priority(priority)


class ServedShard(Shard):
    """Lives in the actor, on its one thread."""

    def __init__(self, address: Address) -> None:
        with ExitStack() as stack:
            super().__init__(stack.enter_context(address.attach()))
            self._receipts = stack.enter_context(closing(Receipts(address.path)))
            self._receipts.resume_session(address.session)
            self._resources = stack.pop_all()
        self._address = address
        self._writers: OrderedDict[bytes, Store] = OrderedDict()
        self._tickets = 0
        self._jobs: dict[bytes, Future[RowReport | None]] = {}
        self._flusher = ThreadPoolExecutor()
        # Runs snapshots in turn, each followed by the priority updates that came during it.
        self._copier = ThreadPoolExecutor(1)
        self._snapshot: Future[RowReport | None] | None = None  # the latest
        self._deferred: deque[Future[None]] = deque()

    def update_priority(self, ids: Array, priorities: Array) -> float:
        """The engine would wait for a snapshot to pass these rows, and every caller with it."""
        if not self._has_deferred() and (self._snapshot is None or self._snapshot.done()):
            return super().update_priority(ids, priorities)
        live = self.store.ids
        if (newest := ids.max()) >= live.stop:
            raise OutOfRangeError(f"{self._address.path!r} has not given out the id {newest}")
        self.raise_max_priority(float(priorities[ids >= live.start].max(initial=0)))
        # Copies, so that Ray's buffers are not held for so long.
        update = self._copier.submit(self.store.update_priority, ids.copy(), priorities.copy())
        self._deferred.append(update)
        return self.store.max_priority

    def priorities(self, ids: Array) -> Array | None:
        """None while updates wait for a snapshot. Ask again."""
        return None if self._has_deferred() else super().priorities(ids)

    def _has_deferred(self) -> bool:
        """Raises the errors of those that are done."""
        while self._deferred and self._deferred[0].done():
            self._deferred.popleft().result()
        return bool(self._deferred)

    def ticket(self) -> int:
        self._tickets += 1
        return self._tickets - 1

    def fix_schema(self, schema: Columns) -> Columns | None:
        """Returns the schema that the shard has now, which may be an earlier one."""
        with self.store.lock():
            if self.schema() is None:
                self._address.open(example=schema.example()).close()
        return no_rows(self.store)

    def write(self, writer: bytes, number: int, *packets: bytes) -> range:
        store, write = self._handle_of(writer), from_packets(packets, len(packets))
        return self._receipts.once(writer, number, store, lambda: write.apply(store))

    def _handle_of(self, writer: bytes) -> Store:
        """Each has its own, since streams belong to a handle."""
        if writer not in self._writers:
            self._writers[writer] = self._address.open(flush_interval=None)
            if len(self._writers) > _MOST_WRITERS:
                self.release(next(iter(self._writers)))
        self._writers.move_to_end(writer)
        return self._writers[writer]

    def end_episode(self, writer: bytes, stream: int) -> None:
        self._handle_of(writer).end_episode(stream)

    def release(self, writer: bytes) -> None:
        if (store := self._writers.pop(writer, None)) is not None:
            store.close()

    def job(self, token: bytes, dest: str | None) -> tuple[bool, RowReport | None]:
        """Flushes, or takes a snapshot, beside other calls. Repeat it until it says it is done."""
        if token not in self._jobs:
            pool = self._copier if self._has_deferred() or dest is not None else self._flusher
            self._jobs[token] = pool.submit(self._work, dest)
            if dest is not None:
                self._snapshot = self._jobs[token]
        if not wait([self._jobs[token]], _JOB_WAIT_SECONDS).done:
            return False, None
        self._has_deferred()
        return True, self._jobs.pop(token).result()

    def _work(self, dest: str | None) -> RowReport | None:
        if dest is None:
            self.store.flush()
            return None
        os.makedirs(os.path.dirname(dest), exist_ok=True)
        return self.store.snapshot(dest, overwrite=True)

    def close(self) -> None:
        self._copier.shutdown()
        self._flusher.shutdown()
        with self._resources:
            self._receipts.begin_session(NO_SESSION)
            for writer in list(self._writers):
                self.release(writer)


class Opened(NamedTuple):
    label: Label
    capacity: int | None
    warnings: list[str]


def open_session(
    address: Address, create: bool, label: Label, options: dict[str, Any], capacity: int | None
) -> Opened:
    os.makedirs(os.path.dirname(address.path), exist_ok=True)
    with closing(Receipts(address.path)) as receipts, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", StoreWarning)
        with address.open("a" if create else "r+", capacity=capacity, **options) as store:
            if ATTRIBUTE not in store.attrs and store.write_count == 0:
                label.save_in(store)
            label = Label.of(store)
            receipts.begin_session(address.session)
            messages = [str(found.message) for found in seen if found.category is StoreWarning]
            return Opened(label, store.capacity, messages)


def discard(address: Address, only_checks: bool) -> None:
    if os.path.lexists(address.path):
        with closing(Receipts(address.path)):
            if not only_checks:
                tdstore.open(address.path, "w").close()  # refuses all but a store not in use
                shutil.rmtree(address.path)
                os.remove(receipts_path(address.path))


def check_destination(address: Address, dest: str, count: int, overwrite: bool) -> None:
    if os.path.realpath(dest) == os.path.realpath(os.path.dirname(address.path)):
        raise ArgumentError(f"{dest!r} is the store itself; snapshot to another folder")
    for name in os.listdir(dest) if os.path.isdir(dest) else []:
        if (shard := parse_shard_name(name)) and not (overwrite and shard[1] == count):
            advice = "choose another folder" if overwrite else "pass overwrite=True to replace it"
            raise ExistsError(f"{dest!r} already holds {name}; {advice}")
