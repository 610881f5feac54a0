"""Finding a store's shards on the nodes' disks, and giving each its actor."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import ray

from tdstore._errors import CorruptError
from tdstore.ray._calls import Call, Server, ShardTimeout, ray_timeout, running_server, server_on
from tdstore.ray._layout import parse_shard_name
from tdstore.ray._nodes import on_node


class Found(NamedTuple):
    """A shard, and the nodes that see it, which are several on a shared filesystem."""

    number: int
    shard_count: int
    nodes: list[str]


class _Folder(NamedTuple):
    path: str

    def serve(self) -> None:
        """Only functions are called on it."""


def find_shards(folder: str, nodes: Sequence[str], timeout: float) -> list[Found]:
    # Nested, so that it is pickled by value, and a node without an actor need not have tdstore.
    def list_folder(_: object = None) -> list[str]:
        return os.listdir(folder) if os.path.isdir(folder) else []

    task = ray.remote(num_cpus=0)(list_folder)
    calls, replies = {}, {}
    for node in dict.fromkeys(nodes):
        if (server := running_server(node)) and not server.is_lost:
            calls[node] = Call(server, _Folder(folder), list_folder)
        else:
            replies[node] = task.options(scheduling_strategy=on_node(node)).remote()
    listings = {node: call.result(timeout) for node, call in calls.items()}
    try:
        listings |= zip(
            replies, ray.get([*replies.values()], timeout=ray_timeout(timeout)), strict=True
        )
    except ray.exceptions.GetTimeoutError:
        raise ShardTimeout(f"the nodes did not list {folder!r} within {timeout:g} s") from None
    holders: dict[tuple[int, int], list[str]] = {}
    for node in dict.fromkeys(nodes):
        for shard in filter(None, map(parse_shard_name, listings[node])):
            holders.setdefault(shard, []).append(node)
    return [Found(*shard, holders[shard]) for shard in sorted(holders)]


def place(folder: str, found: Sequence[Found]) -> list[str | None]:
    """Each shard's node, as evenly as the disks allow, or None where no node has it."""
    counts = sorted({shard.shard_count for shard in found})
    if len(counts) > 1 or found[-1].number >= counts[0]:
        names = ", ".join(f"shard-{shard.number}-of-{shard.shard_count}" for shard in found)
        raise CorruptError(f"{folder!r} holds shards of several stores ({names}); move some away")
    nodes: list[str | None] = [None] * counts[0]
    for shard in sorted(found, key=lambda shard: len(shard.nodes)):
        nodes[shard.number] = min(shard.nodes, key=nodes.count)
    return nodes


def servers_for(nodes: Sequence[str | None]) -> list[Server | None]:
    """Shards of one store that share a node get an actor each."""
    seen: Counter[str] = Counter()
    servers: list[Server | None] = []
    for node in nodes:
        servers.append(None if node is None else server_on(node, seen[node]))
        seen.update(filter(None, [node]))
    return servers
