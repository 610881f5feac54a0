"""One shard, as its actor serves it to other nodes: their writes, and the long jobs."""

import os
from collections import OrderedDict, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any, Literal, NamedTuple

import tdstore
from tdstore import _native
from tdstore._errors import ArgumentError, ExistsError, OutOfRangeError
from tdstore._forms import Packed
from tdstore._store import Store
from tdstore.ray._layout import no_rows, parse_shard_name
from tdstore.ray._receipts import NO_SESSION, Receipts, check_session
from tdstore.ray._shard import Shard
from tdstore.ray._wire import Array, from_packets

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
        self._jobs: dict[bytes, Future[Any]] = {}
        self._flusher = ThreadPoolExecutor()
        # Runs snapshots in turn, each followed by the priority updates that came during it.
        self._copier = ThreadPoolExecutor(1)
        self._snapshot: Future[Any] | None = None  # the latest
        self._deferred: deque[Future[None]] = deque()

    def _set_priorities(self, ids: Array, priorities: Array) -> None:
        """The engine would wait for a snapshot to pass these rows, and every caller with it."""
        if not self._has_deferred() and (self._snapshot is None or self._snapshot.done()):
            return super()._set_priorities(ids, priorities)
        live = self.store.ids
        if (newest := ids.max(initial=-1)) >= live.stop:
            raise OutOfRangeError(f"{self._address.path!r} has not given out the id {newest}")
        self.store._native.raise_max_priority(float(priorities[ids >= live.start].max(initial=0)))
        # Copies, so that Ray's buffers are not held for so long.
        update = self._copier.submit(self.store.update_priority, ids.copy(), priorities.copy())
        self._deferred.append(update)

    def priorities(self, ids: Array) -> Any:
        """None while updates wait for a snapshot. Ask again."""
        return None if self._has_deferred() else self.store.priorities(ids)

    def _has_deferred(self) -> bool:
        """Raises the errors of those that are done."""
        while self._deferred and self._deferred[0].done():
            self._deferred.popleft().result()
        return bool(self._deferred)

    def ticket(self) -> int:
        self._tickets += 1
        return self._tickets - 1

    def fix_schema(self, schema: Packed) -> Packed | None:
        """Returns the schema that the shard has now, which may be an earlier one."""
        with self.store.lock():
            if self.store._native.schema() is None:
                self._address.open(example=_native.blank_row(schema)).close()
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

    def job(self, token: bytes, name: str, dest: str | None) -> tuple[bool, Any]:
        """Runs a long method of the store beside other calls. Repeat it until it is done."""
        if token not in self._jobs and dest is not None:
            os.makedirs(os.path.dirname(dest), exist_ok=True)
            self._snapshot = self._copier.submit(self.store.snapshot, dest, overwrite=True)
            self._jobs[token] = self._snapshot
        elif token not in self._jobs:
            pool = self._copier if self._has_deferred() else self._flusher
            self._jobs[token] = pool.submit(getattr(self.store, name))
        if not wait([self._jobs[token]], _JOB_WAIT_SECONDS).done:
            return False, None
        self._has_deferred()
        return True, self._jobs.pop(token).result()

    def close(self) -> None:
        self._copier.shutdown()
        self._flusher.shutdown()
        with self._resources:
            self._receipts.begin_session(NO_SESSION)
            for writer in list(self._writers):
                self.release(writer)


def check_destination(address: Address, dest: str, count: int, overwrite: bool) -> None:
    if os.path.realpath(dest) == os.path.realpath(os.path.dirname(address.path)):
        raise ArgumentError(f"{dest!r} is the store itself; snapshot to another folder")
    for name in os.listdir(dest) if os.path.isdir(dest) else []:
        if (shard := parse_shard_name(name)) and not (overwrite and shard[1] == count):
            advice = "choose another folder" if overwrite else "pass overwrite=True to replace it"
            raise ExistsError(f"{dest!r} already holds {name}; {advice}")
