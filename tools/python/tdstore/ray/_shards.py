"""A handle's way to all the shards: by path on its own node, and through actors elsewhere."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tdstore._errors import ClosedError, EvictedError, OutOfRangeError, SchemaError, warn
from tdstore._forms import Packed
from tdstore._output import OutputName, output_of
from tdstore.ray._calls import Call, Server, ShardLostError
from tdstore.ray._layout import ID_BITS, Label, shard_path
from tdstore.ray._nodes import this_node
from tdstore.ray._served import Address
from tdstore.ray._shard import Shard
from tdstore.ray._wire import Array

Result = TypeVar("Result")


class Plan(NamedTuple):
    """All that a pickled handle carries. A shard that no node had has no server."""

    path: str
    addresses: list[Address]
    servers: list[Server | None]
    capacities: list[int | None]
    label: Label
    timeout: float
    raises_on_loss: bool
    ahead: int
    pool: int  # 0 for none
    output: OutputName


class _LocalCall(NamedTuple):
    """Runs when its result is wanted, so that the remote calls are under way by then."""

    method: Callable[..., Any]
    arguments: tuple[Any, ...]

    def result(self, _timeout: float, _since: float | None = None) -> Any:
        return self.method(*self.arguments)


Pending = Call | _LocalCall


class Shards:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.is_closed = False
        self._reported: set[int] = set()
        self._attached: dict[int, Shard] = {}
        self._lock = threading.Lock()
        node = this_node()
        self.local = [n for n, server in enumerate(plan.servers) if server and server.node == node]

    def check_open(self) -> None:
        if self.is_closed:
            raise ClosedError(f"the sharded store {self.plan.path!r} is closed; open it again")

    def is_lost(self, number: int) -> bool:
        server = self.plan.servers[number]
        return server is None or server.is_lost

    def lost_error(self, number: int) -> ShardLostError:
        server = self.plan.servers[number]
        cause = "no node has it" if server is None else f"node {server.node} or its actor is gone"
        return ShardLostError(f"{self.plan.addresses[number].path!r} is lost: {cause}")

    def live(self) -> list[int]:
        """The shards to go on with. It reports those that are lost, as the user chose."""
        self.check_open()
        numbers = range(len(self.plan.servers))
        live = [number for number in numbers if not self.is_lost(number)]
        for number in filter(self.is_lost, numbers):
            if self.plan.raises_on_loss or not live:
                raise self.lost_error(number)
            if number not in self._reported:
                self._reported.add(number)
                rest = f"going on with {len(live)} of {len(numbers)} shards"
                warn(f"{self.lost_error(number)}; {rest}")
        return live

    def to_actor(
        self, number: int, method: str | Callable[..., Any], *arguments: Any, reply_bytes: int = 0
    ) -> Call:
        self.check_open()
        server = self.plan.servers[number]
        if server is None or server.is_lost:
            raise self.lost_error(number)
        return Call(
            server, self.plan.addresses[number], method, *arguments, reply_bytes=reply_bytes
        )

    def send(self, number: int, method: str, *arguments: Any, reply_bytes: int = 0) -> Pending:
        """Calls a method of `Shard`."""
        if number not in self.local:
            return self.to_actor(number, method, *arguments, reply_bytes=reply_bytes)
        with self._lock:
            self.check_open()
            if number not in self._attached:
                store = self.plan.addresses[number].attach(flush_interval=None)
                self._attached[number] = Shard(store)
            return _LocalCall(getattr(self._attached[number], method), arguments)

    def collect(self, calls: Mapping[int, Pending]) -> dict[int, Any]:
        """The results, in the shards' order and without those that turn out to be lost."""
        remote = {number: call for number, call in calls.items() if isinstance(call, Call)}
        results = {n: self._result(n, call) for n, call in calls.items() if n not in remote}
        since = time.monotonic()
        Call.fetch(remote.values(), self.plan.timeout)
        for number, call in remote.items():
            try:
                results[number] = self._result(number, call, since)
            except ShardLostError:
                self.live()
                since = time.monotonic()  # the others may need a retry of their own
        return dict(sorted(results.items()))

    def _result(self, number: int, call: Pending, since: float | None = None) -> Any:
        try:
            return call.result(self.plan.timeout, since)
        except (OutOfRangeError, EvictedError) as error:
            place = f"in shard {number} of {self.plan.path!r}"
            offset = f" (add {number << ID_BITS} to these ids for the sharded store's)"
            raise type(error)(f"{place}: {error}{offset if number else ''}") from None

    def ask_all(self, method: str, *arguments: Any) -> dict[int, Any]:
        return self.collect({n: self.send(n, method, *arguments) for n in self.live()})

    def ask_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> dict[int, Any]:
        return self.collect({n: self.send(n, method, *arguments[n]) for n in self.live()})

    def ask_first(self, method: str, *arguments: Any) -> Any:
        while True:
            first = self.live()[0]
            for answer in self.collect({first: self.send(first, method, *arguments)}).values():
                return answer

    def ask_actors(self, method: str | Callable[..., Any], *arguments: Any) -> dict[int, Any]:
        return self.collect({n: self.to_actor(n, method, *arguments) for n in self.live()})

    def run_job(self, name: str, folder: str | None) -> dict[int, Any]:
        """Runs a method of the store on every shard. It may take any time, while they answer."""
        token, count = os.urandom(16), len(self.plan.servers)
        results: dict[int, Any] = {}
        while waiting := [number for number in self.live() if number not in results]:
            calls = {
                n: self.to_actor(n, "job", token, name, folder and shard_path(folder, n, count))
                for n in waiting
            }
            answers = self.collect(calls)
            results |= {n: result for n, (is_done, result) in answers.items() if is_done}
            if not all(is_done for is_done, _ in answers.values()):
                time.sleep(0.02)
        return dict(sorted(results.items()))

    def schema(self) -> Any:
        return next(filter(None, self.ask_all("_native.schema").values()), None)

    def share_schema(self, schema: Packed) -> None:
        """Racing writers all ask the shards in order, so the first shard decides for the rest."""
        for number in self.live():
            call = self.to_actor(number, "fix_schema", schema)
            schema = self.collect({number: call}).get(number, schema)

    def share_episodes(self) -> bool:
        """Whether any shard has episodes. Then all do, as `add_episode` means for one store."""
        found = self.ask_all("_native.has_episodes")
        if has_some := any(found.values()):
            # This ends no episode, since that handle never appends.
            self.collect({n: self.send(n, "_native.end_episode", 0) for n in found if not found[n]})
        return has_some

    def with_episodes(self, read: Callable[[], Result]) -> Result:
        """A shard refuses whatever needs episodes until it hears that another has some."""
        try:
            return read()
        except SchemaError:
            if not self.share_episodes():
                raise
        return read()

    def check_ids(self, ids: Array) -> None:
        self.check_open()
        if (unknown := ids[(ids < -1) | (ids >> ID_BITS >= len(self.plan.servers))]).size:
            raise OutOfRangeError(f"{unknown[0]} is not an id of {self.plan.path!r}")

    def split(self, ids: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each shard that `ids` name, with their positions and its own ids. There is at least one.

        That of the largest id also gets every -1, which the engine skips or refuses.
        """
        self.check_ids(ids)
        if (last := int(ids.max(initial=-1)) >> ID_BITS) < 0:
            yield self.live()[0], np.arange(len(ids)), ids
            return
        numbers = np.where(ids < 0, last, ids >> ID_BITS).astype(np.int16)  # which sorts by radix
        order = np.argsort(numbers, kind="stable")
        for number, at in enumerate(np.split(order, np.bincount(numbers).cumsum()[:-1])):
            if len(at):
                yield number, at, np.maximum(ids[at] - (number << ID_BITS), -1)

    def ask_owners(
        self, method: str, ids: Array, arguments: Callable[[Array, Array], tuple[Any, ...]]
    ) -> Sequence[tuple[Array, Any]]:
        """Each part's positions and result. A lost shard is an error, since no other will do."""
        parts = self.split(ids.reshape(-1))
        calls = [(n, at, self.send(n, method, *arguments(own, at))) for n, at, own in parts]
        return [(at, self._result(n, call)) for n, at, call in calls]

    def array(self, values: Array) -> Any:
        return output_of(self.plan.output).array(np.asarray(values), values.dtype.name)

    def close_actors(self) -> None:
        numbers = [n for n in range(len(self.plan.servers)) if not self.is_lost(n)]
        for call in [self.to_actor(number, "close") for number in numbers]:
            # Closed already if the actor died between doing it and saying so.
            with suppress(ShardLostError, ClosedError):
                call.result(self.plan.timeout)

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            for shard in self._attached.values():
                shard.store.close()
        self.plan = self.plan._replace(servers=[None] * len(self.plan.servers))  # frees the actors
