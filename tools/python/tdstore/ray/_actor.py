"""The Ray actor on a node, which runs the calls of other processes on that node's objects."""

import itertools
import resource
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import ray

from tdstore._errors import Error
from tdstore.ray._wire import reply_packets

_MOST_UNFINISHED_REPLIES = 64  # which only callers that die leave behind


class Target(Protocol):
    """Names an object on a node. It travels with every call, so an actor has nothing to lose."""

    @property
    def path(self) -> str: ...

    def serve(self) -> Any: ...


class ReplyGone(Exception):
    """The actor that began a reply has died before the last part was asked for."""


class _Actor:
    """One thread, so that the calls of one process run in their order."""

    def __init__(self) -> None:
        self._served: dict[Target, Any] = {}
        self._unfinished: dict[bytes, Iterator[bytes]] = {}
        # Ray's buffers are read-only, and are only read here.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def call(self, target: Target, method: str | Callable[..., Any], *arguments: Any) -> Any:
        """A function runs without the target's object, which it may be about to create."""
        try:
            if callable(method):
                return method(target, *arguments)
            if target not in self._served:
                self._served[target] = target.serve()
            served = self._served.pop(target) if method == "close" else self._served[target]
            return getattr(served, method)(*arguments)
        except Error as error:
            return error  # since Ray would log a raised one that nobody waits for

    def call_for_packets(
        self, token: bytes, count: int, calls_left: int, *message: Any
    ) -> Iterator[bytes]:
        """The next packets of a reply. Only the first call for it has the message."""
        if message:
            packets = reply_packets(self.call(*message), count * calls_left)
        elif token in self._unfinished:
            packets = self._unfinished.pop(token)
        else:
            raise ReplyGone
        if calls_left > 1:
            self._unfinished[token] = packets
            if len(self._unfinished) > _MOST_UNFINISHED_REPLIES:
                del self._unfinished[next(iter(self._unfinished))]
        return (packet for packet in itertools.islice(packets, count))  # Ray needs a true generator


RemoteActor: Any = ray.remote(num_cpus=0, max_restarts=-1)(_Actor)
