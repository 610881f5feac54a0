"""A Ray cluster of several nodes on this machine, which stays on loopback."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import ray
from ray.cluster_utils import Cluster

NODE_OPTIONS = {
    "node_ip_address": "127.0.0.1",
    "num_gpus": 0,
    "resources": {"TPU": 0},  # a TPU that Ray detects makes it ask the cloud's metadata server
    "include_log_monitor": False,
}


def add_node(cluster: Cluster, **options: Any) -> Any:
    return cluster.add_node(**NODE_OPTIONS | options)


@contextmanager
def local_cluster(
    nodes: int, system_config: dict[str, Any] | None = None, **options: Any
) -> Iterator[Cluster]:
    """Starts the nodes, and connects this process to the first."""
    with ExitStack() as stack:
        logs = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        settings = {
            "RAY_TMPDIR": logs,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(),  # or Ray would save one in the home folder
            # Despite its name, this applies on Linux. Without it, Ray replaces 127.0.0.1 with the
            # machine's outward address, which it learns from a socket to a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        stack.enter_context(mock.patch.dict(os.environ, settings))
        # This process read that last one when it imported Ray.
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        cluster = Cluster()
        stack.callback(cluster.shutdown)
        # With the dashboard and usage statistics both off, Ray still starts the dashboard's
        # process, which asks the clouds' metadata addresses. No option prevents that.
        with mock.patch("ray._private.node.Node.start_api_server"):
            head = {"include_dashboard": False, "no_monitor": True}
            add_node(cluster, **head, _system_config=system_config, **options)
        # Before the other nodes start, since older releases of Ray join any node at this address.
        stack.callback(ray.shutdown)
        ray.init(address=cluster.address, _node_ip_address=cluster.head_node.node_ip_address)
        for _ in range(nodes - 1):
            add_node(cluster, **options)
        yield cluster
