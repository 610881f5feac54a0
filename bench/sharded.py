"""A sharded store beside TorchRL's RayReplayBuffer, on a Ray cluster of three local nodes."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ray
import torch
from measure import Call, compare, use_one_thread
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, RayReplayBuffer
from workloads import BATCH, PIXEL_ROWS, STATE_ROWS, fill, pixel_rows, state_rows

import tdstore
from tdstore.ray import Params, ShardedStore

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
sys.path.append(str(EXAMPLES))
from local_cluster import local_cluster  # noqa: E402

OBJECT_STORE_BYTES = 500 << 20


def filled(folder: Path, nodes: list[str], piece: TensorDict, rows: int) -> ShardedStore:
    """Its rings have wrapped. All nodes are on this machine, so the filling can go by path."""
    store = ShardedStore(folder, capacity=rows, nodes=nodes, example=piece[0])
    for shard in store.shards:
        with tdstore.open(shard.path, "r+") as plain:
            fill(plain.extend, piece, shard.capacity + len(piece))
    return store


def torchrl_buffer(node: str, piece: TensorDict, rows: int) -> RayReplayBuffer:
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    buffer = RayReplayBuffer(
        storage=partial(LazyTensorStorage, rows),
        batch_size=BATCH,
        remote_config={"num_cpus": 0, "scheduling_strategy": strategy},
    )
    fill(buffer.extend, piece, rows + len(piece))
    return buffer


def with_requests_ahead(buffer: RayReplayBuffer) -> Iterator[TensorDict]:
    """It has no such mode, so this goes to its actor directly."""
    requests = [buffer._rb.sample.remote() for _ in range(2)]
    while True:
        requests.append(buffer._rb.sample.remote())
        yield ray.get(requests.pop(0))


def sampling(
    title: str, folder: Path, nodes: list[str], piece: TensorDict, rows: int, batches: int
) -> None:
    here, *others = nodes
    with (
        filled(folder / "remote", others, piece, rows) as remote,
        filled(folder / "mixed", [here, others[0]], piece, rows) as mixed,
    ):
        buffers = [torchrl_buffer(node, piece, rows) for node in (others[0], here)]
        os.sync()
        sampler = partial(tdstore.UniformSampler, batch_size=BATCH)
        # Each turn starts afresh, so that no batch is drawn in another's time.
        streams: dict[str, Callable[[], Iterator[TensorDict]]] = {
            "tdstore": lambda: iter(sampler(remote)),
            "tdstore, one shard on the learner's node": lambda: iter(sampler(mixed)),
            "tdstore, sample() with nothing ahead": lambda: iter_calls(remote.sample, BATCH),
            "RayReplayBuffer": lambda: iter_calls(buffers[0].sample),
            "RayReplayBuffer, on the learner's node": lambda: iter_calls(buffers[1].sample),
            "RayReplayBuffer, two requests ahead": lambda: with_requests_ahead(buffers[0]),
        }

        def consume(stream: Callable[[], Iterator[TensorDict]]) -> None:
            for _ in itertools.islice(stream(), batches):
                pass

        turns: dict[str, Call] = {name: partial(consume, make) for name, make in streams.items()}
        rest = dict.fromkeys(turns, partial(time.sleep, 0.2))
        compare(f"{title}: {batches} batches of {BATCH}", turns, 5, before=rest)
        for buffer in buffers:
            buffer.close()


def iter_calls(call: Callable[..., TensorDict], *arguments: int) -> Iterator[TensorDict]:
    return (call(*arguments) for _ in itertools.count())


def state(folder: Path, nodes: list[str]) -> None:
    sampling("state", folder, nodes, state_rows(50_000), STATE_ROWS, 200)


def pixels(folder: Path, nodes: list[str]) -> None:
    sampling("pixels", folder, nodes, pixel_rows(500), PIXEL_ROWS, 24)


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
            near = {"tdstore": plain, "sharded, on the shard's node": local}
            calls = {name: partial(getattr(store, method), data) for name, store in near.items()}
            compare(f"state: {title}", calls, 200, 100)
            far = {"tdstore": partial(getattr(remote, method), data)}
            compare(f"state: {title}, from another node", far, 300)


def costs(folder: Path, nodes: list[str]) -> None:
    """What the estimates for larger clusters rest on."""
    pixel_bytes = pixel_rows(1).bytes()
    weights = {"weights": torch.zeros(10_000_000 // 4)}
    with Params(folder / "weights") as params:
        for count in (1, 2):
            with filled(folder / str(count), nodes[1:][:count], state_rows(1000), 100_000) as store:
                sampler = tdstore.PrioritizedSampler(store, BATCH)
                batches, ids = iter(sampler), sampler.sample()["index"]
                print(f"\nremote shards: {count:<32} {'CPU us':>11} {'wall us':>12}")
                report("one call to each", partial(len, store), 500)
                report("sample()", sampler.sample, 500)
                report("an iterated batch", partial(next, batches), 3200)
                report(
                    "update_priority", partial(store.update_priority, ids, torch.rand(BATCH)), 500
                )
        with filled(folder / "pixels", nodes[1:], pixel_rows(500), 2000) as store:
            batches = iter(tdstore.UniformSampler(store, BATCH))
            report(f"pixels, {BATCH * pixel_bytes / 1e6:.1f} MB", partial(next, batches), 50)
        report("publish 10 MB to three nodes", partial(params.publish, weights), 20)


def report(title: str, call: Call, count: int) -> None:
    """Means. The CPU time is that of this process, in all its threads."""
    call()
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(count):
        call()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"  {title:44} {cpu / count * 1e6:12,.0f} {wall / count * 1e6:12,.0f}", flush=True)


def main() -> None:
    groups = {group.__name__: group for group in (state, pixels, writes, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(groups)}")
    chosen = parser.parse_args().groups
    if unknown := set(chosen) - set(groups):
        parser.error(f"no group {unknown.pop()!r}")
    if not chosen:
        start = time.perf_counter()
        subprocess.run([sys.executable, EXAMPLES / "ray_shards.py"], check=True)
        print(f"The example took {time.perf_counter() - start:.0f} s", flush=True)
    use_one_thread()
    with local_cluster(3, object_store_memory=OBJECT_STORE_BYTES) as cluster:
        nodes = [node.node_id for node in cluster.list_all_nodes()]
        for name in chosen or groups:
            with tempfile.TemporaryDirectory() as folder:
                groups[name](Path(folder), nodes)


if __name__ == "__main__":
    main()
