"""The nodes of the Ray cluster."""

from collections.abc import Iterable

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tdstore._errors import ArgumentError


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def require_ray() -> None:
    # Ray would otherwise start a cluster of one node by itself.
    if not ray.is_initialized():
        raise ArgumentError("this process is not connected to Ray; call ray.init() first")


def this_node() -> str:
    require_ray()
    return str(ray.get_runtime_context().get_node_id())


def live_nodes() -> dict[str, float]:
    """Their ids in a steady order, each with its CPUs."""
    require_ray()
    nodes = sorted(ray.nodes(), key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))
    return {node["NodeID"]: node["Resources"].get("CPU", 0) for node in nodes if node["Alive"]}


def checked_nodes(nodes: Iterable[str]) -> list[str]:
    if isinstance(nodes, str) or not isinstance(nodes, Iterable) or not (listed := list(nodes)):
        raise ArgumentError(f"nodes must be a list of Ray node ids, not {nodes!r}")
    live = live_nodes()
    for node in listed:
        if not isinstance(node, str) or node not in live:
            raise ArgumentError(f"{node!r} is not the NodeID of a live node in ray.nodes()")
    return listed


def default_nodes() -> list[str]:
    """A head node with no CPUs is meant to be left alone."""
    live = live_nodes()
    return [node for node, cpus in live.items() if cpus > 0] or list(live)
