"""A sharded store beside TorchRL's RayReplayBuffer, on a Ray cluster of three local nodes."""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ray
import torch
from measure import Call, compare, record_row, run, sized
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from report import cells
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, RayReplayBuffer
from workloads import BATCH, PIXEL_ROWS, STATE_ROWS, fill, pixel_rows, state_rows

import tdstore
from tdstore.ray import Params, ShardedStore
from tdstore.ray._calls import server_on

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
sys.path.append(str(EXAMPLES))
from local_cluster import local_cluster  # noqa: E402

OBJECT_STORE_BYTES = 500 << 20
DEFAULT = "RayReplayBuffer on another node"
BESIDE = "RayReplayBuffer on the learner's node"
PIPELINED = "RayReplayBuffer with two requests ahead"


def filled(folder: Path, nodes: list[str], chunk: TensorDict, rows: int) -> ShardedStore:
    """Its rings have wrapped. All nodes are on this machine, so the filling can go by path."""
    store = ShardedStore(folder, capacity=rows, nodes=nodes, example=chunk[0])
    for shard in store.shards:
        with tdstore.open(shard.path, "r+") as plain:
            fill(plain.extend, chunk, shard.capacity + len(chunk))
    return store


def torchrl_buffer(node: str, chunk: TensorDict, rows: int) -> RayReplayBuffer:
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    buffer = RayReplayBuffer(
        storage=partial(LazyTensorStorage, rows),
        batch_size=BATCH,
        remote_config={"num_cpus": 0, "scheduling_strategy": strategy},
    )
    fill(buffer.extend, chunk, rows + len(chunk))
    return buffer


def with_requests_ahead(buffer: RayReplayBuffer) -> Iterator[TensorDict]:
    """It has no such mode, so this goes to its actor directly."""
    requests = [buffer._rb.sample.remote() for _ in range(2)]
    while True:
        requests.append(buffer._rb.sample.remote())
        yield ray.get(requests.pop(0))


def sampling(
    title: str,
    folder: Path,
    nodes: list[str],
    chunk: TensorDict,
    rows: int,
    batches: int,
    must: int,
) -> None:
    here, *others = nodes
    with (
        filled(folder / "remote", others, chunk, rows) as remote,
        filled(folder / "mixed", [here, others[0]], chunk, rows) as mixed,
    ):
        with ThreadPoolExecutor() as pool:
            pool.submit(os.sync)
            buffers = list(
                pool.map(partial(torchrl_buffer, chunk=chunk, rows=rows), [others[0], here])
            )
        sampler = partial(tdstore.UniformSampler, batch_size=BATCH)
        # Each turn starts afresh, so that no batch is drawn in another's time.
        streams: dict[str, Callable[[], Iterator[TensorDict]]] = {
            "tdstore": lambda: iter(sampler(remote)),
            "tdstore, one shard here": lambda: iter(sampler(mixed)),
            "tdstore, sample()": lambda: iter_calls(remote.sample, BATCH),
            DEFAULT: lambda: iter_calls(buffers[0].sample),
            BESIDE: lambda: iter_calls(buffers[1].sample),
            PIPELINED: lambda: with_requests_ahead(buffers[0]),
        }

        def consume(stream: Callable[[], Iterator[TensorDict]]) -> None:
            for _ in itertools.islice(stream(), batches):
                pass

        turns: dict[str, Call] = {name: partial(consume, make) for name, make in streams.items()}
        rest = dict.fromkeys(turns, partial(time.sleep, 0.1))
        times = compare(f"{title}: {batches} batches of {BATCH}", turns, 5, before=rest)
        line = partial(times.record, per=batches)
        line(DEFAULT, title=f"{title}: iterate over shards on other nodes", must=must)
        line(PIPELINED, title=f"{title}: iterate, against requests sent by hand")
        line(
            BESIDE,
            title=f"{title}: iterate, with one shard on the learner's node",
            ours="tdstore, one shard here",
        )
        line(DEFAULT, title=f"{title}: `sample()`, with nothing ahead", ours="tdstore, sample()")
        for buffer in buffers:
            buffer.close()


def iter_calls(call: Callable[..., TensorDict], *arguments: int) -> Iterator[TensorDict]:
    return (call(*arguments) for _ in itertools.count())


def state(folder: Path, nodes: list[str]) -> None:
    sampling(
        "state", folder, nodes, state_rows(STATE_ROWS // 20), STATE_ROWS, sized(160, 16), must=3
    )


def pixels(folder: Path, nodes: list[str]) -> None:
    sampling("pixels", folder, nodes, pixel_rows(500), PIXEL_ROWS, sized(24, 4), must=2)


def writes(folder: Path, nodes: list[str]) -> None:
    batch = state_rows(1000)
    with (
        filled(folder / "sharded", nodes[:2], batch, 2 * STATE_ROWS) as local,
        local.writer(1) as remote,
        # The same files, since two stores of one size differ by more than is measured here.
        tdstore.open(local.shards[0].path, "r+") as plain,
    ):
        os.sync()
        for title, method, data in [("add", "add", batch[0]), ("extend by 1,000", "extend", batch)]:
            near = {"tdstore": local, "a plain store": plain}
            calls = {name: partial(getattr(store, method), data) for name, store in near.items()}
            compare(f"state: {title}, on the shard's node", calls, 200, 100).record(
                "a plain store", must=1.1, cost=True, mean=True
            )
            cost(f"State: {title}, from another node", partial(getattr(remote, method), data), 300)


def costs(folder: Path, nodes: list[str]) -> None:
    """What the estimates for larger clusters rest on."""
    weights = {"weights": torch.zeros(10_000_000 // 4)}
    with filled(folder / "state", nodes[1:], state_rows(1000), 100_000) as store:
        sampler = tdstore.PrioritizedSampler(store, BATCH)
        batches, ids = iter(sampler), sampler.sample()["index"]
        cost("`len`, which is one call to each shard", partial(len, store), 300)
        cost("Prioritized state batch, by `sample()`", sampler.sample, 300)
        cost("Prioritized state batch, iterated", partial(next, batches), 3200)
        update = partial(store.update_priority, ids, torch.rand(BATCH))
        cost(f"`update_priority` of {BATCH} rows", update, 300)
    with filled(folder / "pixels", nodes[1:], pixel_rows(500), 2000) as store:
        batches = iter(tdstore.UniformSampler(store, BATCH))
        size = BATCH * pixel_rows(1).bytes() / 1e6
        cost(f"Pixel batch of {size:.1f} MB, iterated", partial(next, batches), 50)
    with Params(folder / "weights") as params:
        cost("Publish 10 MB of weights to three nodes", partial(params.publish, weights), 20)


def cost(title: str, call: Call, count: int) -> None:
    """Means. The CPU time is that of this process, in all its threads."""
    call()
    count = sized(count, 3)
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(count):
        call()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    cpu_us, wall_us = (cells.duration(seconds / count * 1e6) for seconds in (cpu, wall))
    record_row({"Call": title, "The caller's CPU time": cpu_us, "Wall time": wall_us})


def example() -> None:
    start = time.perf_counter()
    subprocess.run([sys.executable, EXAMPLES / "ray_shards.py"], check=True)
    taken = cells.duration((time.perf_counter() - start) * 1e6)
    record_row(
        {
            "Program": "[The example](examples/ray_shards.py), with its cluster's start",
            "Time": taken,
        }
    )


def main() -> None:
    groups = {group.__name__: group for group in (state, pixels, writes, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(groups)}")
    chosen = parser.parse_args().groups
    if unknown := set(chosen) - set(groups):
        parser.error(f"no group {unknown.pop()!r}")
    with local_cluster(3, object_store_memory=OBJECT_STORE_BYTES) as cluster:
        nodes = [node.node_id for node in cluster.list_all_nodes()]
        # These serve every store below. Ray leaves TorchRL's actors one thread, so ours get one.
        servers = [server_on(node) for node in nodes]
        one_thread = lambda _: tdstore.set_num_threads(1)  # noqa: E731
        ray.get([server.actor.__ray_call__.remote(one_thread) for server in servers])
        run(*(partial(groups[name], nodes=nodes) for name in chosen or groups))
    if not chosen:
        example()


if __name__ == "__main__":
    main()
