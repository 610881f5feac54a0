"""Model weights on every node."""

import os
import shutil
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray

import tdstore
from tdstore import _native
from tdstore._convert import PathLike, integer, path_text, seconds
from tdstore._errors import ArgumentError, ClosedError, warn
from tdstore._output import Batch, OutputName
from tdstore._params import nested_leaves
from tdstore.ray import _calls
from tdstore.ray._calls import Call, Server, ShardLostError
from tdstore.ray._nodes import checked_nodes, live_nodes, this_node
from tdstore.ray._wire import freeze_rows


class _Folder(NamedTuple):
    path: str

    def serve(self) -> "_Replica":
        return _Replica(self.path)


class _Replica:
    """One node's copy. It may miss versions, so it saves their numbers rather than counts them."""

    def __init__(self, path: str, output: OutputName = "numpy") -> None:
        self.path = path
        self.weights = tdstore.Params(os.path.join(path, "weights"), output=output)
        # Follows the weights, and tells their version without a copy of them.
        self.announced = tdstore.Params(os.path.join(path, "version"))

    def version(self) -> int:
        version = np.zeros((), np.int64)
        self.announced.fetch(into={"version": version})
        return int(version)

    def publish(self, version: int, model: Any) -> None:
        if version > self.version():
            os.makedirs(self.path, exist_ok=True)
            number = np.int64(version)
            self.weights.publish({"version": number, "model": model})
            self.announced.publish({"version": number})

    def close(self, removes: bool = False) -> None:
        self.weights.close()
        self.announced.close()
        if removes:
            shutil.rmtree(self.path, ignore_errors=True)


class Params:
    """`tdstore.Params` for a cluster: `publish` sends a version once to each node.

    The other methods read this node's copy, and never use the network. Pass the handle to tasks and
    actors, of which one at a time may publish. The copies are removed when the creator closes it.

    Args:
        path: A folder on each node's local disk.
        nodes: Ray node ids. By default, all that are live at each `publish`.
        timeout: Seconds that `publish` waits for a node, before `ShardTimeout`.
        output: What `load` returns, as for `tdstore.open`.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        nodes: Iterable[str] | None = None,
        timeout: float | None = _calls.DEFAULT_TIMEOUT,
        output: OutputName = "torch",
    ) -> None:
        output = _native.check_output(output)
        chosen = None if nodes is None else checked_nodes(nodes)
        servers = {node: _calls.server_on(node) for node in chosen or live_nodes()}
        folder = os.path.abspath(path_text(path))
        self.__setstate__((folder, chosen, _calls.checked_timeout(timeout), servers, output))
        self._is_creator = True

    def __getstate__(self) -> tuple[Any, ...]:
        self._check_open()
        return self._path, self._nodes, self._timeout, dict(self._servers), self._output

    def __setstate__(
        self, state: tuple[str, list[str] | None, float, dict[str, Server], OutputName]
    ) -> None:
        self._path, self._nodes, self._timeout, self._servers, self._output = state
        self._node = this_node()
        self._own = _Replica(self._folder(self._node).path, self._output)
        self._last_sent = 0
        self._is_creator = self._is_closed = False
        self._lock = threading.Lock()

    def publish(self, model: Any) -> int:
        """Returns the new version once every live node has it."""
        weights = freeze_rows(nested_leaves(model, self._output), 0, self._output)
        with self._lock:
            self._check_open()
            for node in self._nodes or live_nodes():
                if node not in self._servers:
                    self._servers[node] = _calls.server_on(node)
            others = [node for node in self._servers if node != self._node]
            versions = self._ask(others, "version").values()
            version = 1 + max([self._last_sent, self._own.version(), *versions])
            self._own.publish(version, weights)  # first, since it refuses a model that differs
            self._last_sent = version
            # Ray moves an object to a node once, whoever needs it there.
            self._ask(others, "publish", version, ray.put(weights) if others else None)
            return version

    def fetch(self, into: Any) -> int | None:
        """Overwrites `into` from this node's newest version, and returns that, or None."""
        version = np.zeros((), np.int64)
        # As in `publish`, so that a key with a dot gets the same names both ways.
        model = nested_leaves(into, self._output)
        self._replica().weights.fetch(into={"version": version, "model": model})
        return int(version) or None

    def load(self) -> Batch | None:
        """A copy of this node's newest version, or None."""
        copy = self._replica().weights.load()
        return None if copy is None else copy["model"]

    def wait(self, newer_than: int | None = None, timeout: float | None = None) -> bool:
        """Blocks until this node has a later version, or with None any. False on timeout."""
        known = 0 if newer_than is None else integer(newer_than, "newer_than")
        deadline = time.monotonic() + seconds(timeout, "timeout")
        replica = self._replica()
        while True:
            announcements = replica.announced.version
            if replica.version() > known:
                return True
            if not replica.announced.wait(announcements, max(deadline - time.monotonic(), 0)):
                return False

    @property
    def version(self) -> int | None:
        """This node's newest, or None before the first."""
        return self._replica().version() or None

    @property
    def path(self) -> Path:
        """Absolute."""
        return Path(self._path)

    def close(self) -> None:
        """Closing again does nothing."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self._own.close(removes=self._is_creator)
            if self._is_creator:
                self._ask(self._servers, "close", True)
            self._servers = {}

    def __enter__(self) -> "Params":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"tdstore.ray.Params({self._path!r})"

    def _folder(self, node: str) -> _Folder:
        # By node, since several may share a disk.
        return _Folder(os.path.join(self._path, node))

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClosedError(f"{self!r} is closed")

    def _replica(self) -> _Replica:
        self._check_open()
        if self._nodes is not None and self._node not in self._nodes:
            raise ArgumentError(f"{self!r} is not sent to node {self._node}; add it to nodes=")
        return self._own

    def _ask(self, nodes: Iterable[str], method: str, *arguments: Any) -> dict[str, Any]:
        calls = {
            node: Call(self._servers[node], self._folder(node), method, *arguments)
            for node in nodes
            if not self._servers[node].is_lost
        }
        results = {}
        for node, call in calls.items():
            try:
                results[node] = call.result(self._timeout)
            except ShardLostError as error:
                warn(f"{error}; the weights go on to the other nodes")
        return results
