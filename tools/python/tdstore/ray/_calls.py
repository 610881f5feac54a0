"""Calls to the actor on a node: with a timeout, and sent again when the actor restarts."""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray
from ray import exceptions

from tdstore._convert import seconds
from tdstore._errors import ArgumentError, Error
from tdstore.ray._actor import RemoteActor, ReplyGone, Target
from tdstore.ray._nodes import live_nodes, on_node, require_ray
from tdstore.ray._wire import PACKET_BYTES, from_packets

# Ray takes about 65 s to give up on a silent node, and a call must outlast that to see the loss.
DEFAULT_TIMEOUT = 120

_PACKETS_IN_CALL = 80
_PACKETS_AT_ONCE = 10
_MOST_BYTES_IN_PACKETS = 64 << 20  # a larger reply goes through the object store


class ShardLostError(Error, ConnectionError):
    """A node has left the cluster, or its actor is gone for good."""


class ShardTimeout(Error, TimeoutError):
    """A node did not answer in time. A write that it was sent may still be stored, whole."""


class Server:
    """The actor on a node. It lasts while a handle refers to it and its creator lives."""

    def __init__(self, node: str) -> None:
        self.node = node
        options = {"scheduling_strategy": on_node(node), "enable_task_events": False}
        self.actor = RemoteActor.options(**options).remote()
        self.is_lost = False


_servers: weakref.WeakValueDictionary[tuple[str, str, int], Server] = weakref.WeakValueDictionary()
_servers_lock = threading.Lock()


def _key(node: str, number: int) -> tuple[str, str, int]:
    return ray.get_runtime_context().get_job_id(), node, number


def running_server(node: str) -> Server | None:
    return _servers.get(_key(node, 0))


def server_on(node: str, number: int = 0) -> Server:
    """A process's stores and weights share their actors, since each takes time to start."""
    key = _key(node, number)
    with _servers_lock:
        server = _servers.get(key)
        if server is None or server.is_lost:
            server = _servers[key] = Server(node)
        return server


class Call:
    """Sent when it is made. Whatever it calls must be safe to repeat."""

    def __init__(
        self,
        server: Server,
        target: Target,
        method: str | Callable[..., Any],
        *arguments: Any,
        reply_bytes: int = 0,  # a guess, which only affects speed
    ) -> None:
        self._server = server
        self._target = target
        self._message = (target, method, *arguments)
        self._reply_bytes = reply_bytes
        self.attempts = 0
        self.send()

    def send(self) -> None:
        require_ray()
        self.attempts += 1
        actor = self._server.actor
        if not PACKET_BYTES < self._reply_bytes <= _MOST_BYTES_IN_PACKETS:
            self._replies = [actor.call.remote(*self._message)]
            return
        packets = self._reply_bytes // PACKET_BYTES + 2
        calls = -(-packets // _PACKETS_IN_CALL)
        count, token = -(-packets // calls), os.urandom(16)
        method = actor.call_for_packets.options(num_returns=count)
        self._replies = [
            reply
            for n in range(calls)
            for reply in method.remote(token, count, calls - n, *(() if n else self._message))
        ]

    @staticmethod
    def fetch(calls: Iterable[object], timeout: float) -> None:
        """Ray leaves a reply in its node's object store until someone waits for it."""
        large = [
            call._replies[0]
            for call in calls
            if isinstance(call, Call) and call._reply_bytes > _MOST_BYTES_IN_PACKETS
        ]
        if large:
            ray.wait(large, num_returns=len(large), timeout=ray_timeout(timeout))

    def wait(self, timeout: float) -> None:
        """Until this attempt has succeeded or failed."""
        if not ray.wait(self._replies[:1], timeout=ray_timeout(timeout), fetch_local=False)[0]:
            raise self._timed_out(timeout)

    def result(self, timeout: float, since: float | None = None) -> Any:
        deadline = (time.monotonic() if since is None else since) + timeout
        deaths, pause = 0, 0.02
        while True:
            try:
                arrivals, count = self._arrivals(deadline), len(self._replies)
                reply = next(arrivals) if count == 1 else from_packets(arrivals, count)
                if isinstance(reply, Error):
                    raise reply
                return reply
            except exceptions.RayTaskError as error:
                if not isinstance(error.cause, ReplyGone):
                    raise
            except exceptions.RayError as error:
                # Only a call to an actor that will not be restarted is refused twice running.
                is_dead = isinstance(
                    error, exceptions.ActorDiedError | exceptions.ActorUnschedulableError
                )
                deaths = deaths + 1 if is_dead else 0
                if deaths == 2 or self._server.node not in live_nodes():
                    self._server.is_lost = True
                    raise ShardLostError(f"{self._place()} is lost") from error
                if isinstance(error, exceptions.GetTimeoutError) or time.monotonic() >= deadline:
                    raise self._timed_out(timeout) from error
            time.sleep(pause := min(2 * pause, 0.5))
            self.send()

    def _arrivals(self, deadline: float) -> Iterator[Any]:
        """The first comes alone, since Ray stops at any error, and its error is the true one."""
        yield ray.get(self._replies[0], timeout=ray_timeout(deadline - time.monotonic()))
        for start in range(1, len(self._replies), _PACKETS_AT_ONCE):
            some = self._replies[start : start + _PACKETS_AT_ONCE]
            yield from ray.get(some, timeout=ray_timeout(deadline - time.monotonic()))

    def _place(self) -> str:
        return f"{self._target.path!r} on node {self._server.node}"

    def _timed_out(self, timeout: float) -> ShardTimeout:
        return ShardTimeout(
            f"{self._place()} did not answer within {timeout:g} s; try again, or raise timeout="
        )


def ray_timeout(timeout: float) -> float | None:
    return None if math.isinf(timeout) else max(timeout, 0)


def checked_timeout(timeout: float | None) -> float:
    if not (checked := seconds(timeout, "timeout")) > 0:
        raise ArgumentError(f"timeout must be above 0 seconds, or None, not {timeout!r}")
    return checked
