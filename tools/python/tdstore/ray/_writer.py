"""A handle's writes, which all go to one shard so that its episodes do."""

import os
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from tdstore._errors import ClosedError, Error
from tdstore._store import Store
from tdstore.ray._calls import Call, ShardLostError, ShardTimeout
from tdstore.ray._layout import ID_BITS, no_rows, with_shard
from tdstore.ray._served import Write
from tdstore.ray._shards import Shards
from tdstore.ray._wire import argument_packets, digest, freeze, freeze_rows


class Attached(NamedTuple):
    """A shard on this node."""

    store: Store
    offset: int  # of its ids


class _Unsettled(NamedTuple):
    """A write whose caller gave up waiting."""

    call: Call
    digest: bytes


class Writer:
    def __init__(self, shards: Shards, home: int | None) -> None:
        self._shards = shards
        self._home = home
        self._name = os.urandom(16)
        self._number = 0
        self._has_schema = False
        self._unsettled: _Unsettled | None = None
        self._lock = threading.Lock()
        # Set once writes need nothing more from the network.
        self.attached: Attached | None = None

    def write(self, method: str, data: Any, **options: Any) -> range:
        """Calls that method of `Store`. Where that gives one id, the range starts with it."""
        if (attached := self.attached) is None:
            with self._lock:
                rows = freeze_rows(data, int(method != "add"), self._shards.plan.output)
                write = Write(method, rows, freeze(options))
                while self._prepare(write) and self.attached is None:
                    # A write that was in flight went down with its shard, and goes to another.
                    with suppress(ShardLostError):
                        return self._send(write)
                if (attached := self.attached) is None:
                    return range(0)
        ids: range | int = getattr(attached.store, method)(data, **options)
        start, stop = (ids.start, ids.stop) if isinstance(ids, range) else (ids, ids + 1)
        return range(start + attached.offset, stop + attached.offset)

    def end_episode(self, stream: int) -> None:
        with self._lock:
            self._shards.check_open()
            if self.attached is not None:
                self.attached.store.end_episode(stream)
            elif self._number > 0:
                self._tell_actor("end_episode", stream)
            else:
                # There is none to end, but the call makes the streams count as episodes.
                first = (self._shards.local or self._shards.live())[0]
                call = self._shards.send(first, "_native.end_episode", stream)
                self._shards.collect({first: call})

    def _tell_actor(self, method: str, *arguments: Any) -> None:
        """A lost shard has ended its episodes already, and the next write reports it."""
        if self._number > 0 and self._home is not None:
            with suppress(ShardLostError):
                call = self._shards.to_actor(self._home, method, self._name, *arguments)
                call.result(self._shards.plan.timeout)

    def _prepare(self, write: Write) -> bool:
        """Returns False if the write has no rows, and there is no schema to check it against."""
        shards = self._shards
        shards.check_open()
        if self._home is None and shards.local:
            self._home = shards.local[os.getpid() % len(shards.local)]
        while self._home is None or (self._home not in shards.local and shards.is_lost(self._home)):
            live = shards.live()
            for ticket in shards.collect({live[0]: shards.to_actor(live[0], "ticket")}).values():
                self._home, self._unsettled = live[ticket % len(live)], None
                self._has_schema = False
        if self.attached is not None:
            return True
        if not self._has_schema:
            found = shards.collect({self._home: shards.send(self._home, "_native.schema")})
            if not found:
                return self._prepare(write)
            self._has_schema = found[self._home] is not None or self._agree_on_schema(write)
        if self._has_schema and self._home in shards.local:
            store = shards.plan.addresses[self._home].attach(output=shards.plan.output)
            self.attached = Attached(store, self._home << ID_BITS)
        return self._has_schema

    def _agree_on_schema(self, write: Write) -> bool:
        with self._shards.plan.label.scratch() as scratch:
            write.apply(scratch)
            if (schema := no_rows(scratch)) is None:
                return False
        self._shards.share_schema(schema)
        return True

    def _send(self, write: Write) -> range:
        assert self._home is not None
        timeout = self._shards.plan.timeout
        packets, is_repeat = argument_packets(write), False
        if self._unsettled is not None:
            self._unsettled.call.wait(timeout)  # so that a stuck shard has no queue to work off
            is_repeat = self._unsettled.digest == digest(write)
        self._number += not is_repeat
        call = self._shards.to_actor(self._home, "write", self._name, self._number, *packets)
        self._unsettled = None
        try:
            ids: range = call.result(timeout)
        except BaseException as error:
            if isinstance(error, ShardTimeout) or not isinstance(error, Error):
                self._unsettled = _Unsettled(call, digest(write))
            raise
        return with_shard(ids, self._home)

    def close(self) -> None:
        with self._lock:
            attached, self.attached = self.attached, None
            if attached is not None:
                attached.store.close()
            else:
                with suppress(ClosedError):
                    self._tell_actor("release")
