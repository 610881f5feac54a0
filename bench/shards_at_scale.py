"""A prioritized learner on 2, 8 and 32 shards, on three other nodes that are 1 ms away."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "network"))
from namespaces import Network, enter_namespaces, network_cluster

if __name__ == "__main__":
    enter_namespaces()

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import ray
import torch
from measure import record, sized, use_one_thread
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from report import cells
from torchrl.data import LazyTensorStorage, PrioritizedSampler, RayReplayBuffer
from workloads import BATCH, fill, state_rows

import tdstore
from tdstore.ray import ShardedStore

DELAY = 0.001  # each way
POOL = 16
SHARDS = sized((2, 8, 32), (2, 3))
ROWS = sized(128_000, 12_000)
PEER = "RayReplayBuffer"
PIPELINED = "RayReplayBuffer with two requests ahead, and no wait for updates"

Learner = Callable[[], int]  # takes some steps, and says how many


def sharded_learner(stack: ExitStack, network: Network, shards: int, pool: int) -> Learner:
    nodes = [network.nodes[n % len(network.nodes)].id for n in range(shards)]
    path = network.disk / f"{shards}-{pool}"
    store = stack.enter_context(ShardedStore(path, capacity=ROWS, nodes=nodes, pool=pool))
    for shard in range(shards):
        with store.writer(shard) as writer:
            fill(writer.extend, state_rows(4000), ROWS // shards)
    batches = iter(tdstore.PrioritizedSampler(store, BATCH))
    # Whole rounds, so that as much is drawn ahead after a turn as before it.
    steps = sized(4 * POOL * SHARDS[-1], POOL * shards) if pool else 32

    def learn() -> int:
        for _ in range(steps):
            store.update_priority(next(batches)["index"], torch.rand(BATCH))
        store.priorities(0)  # which waits for all the updates
        return steps

    return learn


def torchrl_learners(stack: ExitStack, network: Network) -> dict[str, Learner]:
    strategy = NodeAffinitySchedulingStrategy(network.nodes[0].id, soft=False)
    buffer = RayReplayBuffer(
        sampler=partial(PrioritizedSampler, ROWS, alpha=0.6, beta=0.4),
        storage=partial(LazyTensorStorage, ROWS),
        batch_size=BATCH,
        remote_config={"num_cpus": 0, "scheduling_strategy": strategy},
    )
    stack.callback(buffer.close)
    fill(buffer.extend, state_rows(4000), ROWS)
    steps = sized(48, 4)

    def learn() -> int:
        for _ in range(steps):
            _, info = buffer.sample(return_info=True)
            buffer.update_priority(info["index"], torch.rand(BATCH))
        return steps

    def learn_pipelined() -> int:
        """It has no such mode, so this goes to its actor directly."""
        actor = buffer._rb
        requests = [actor.sample.remote(return_info=True) for _ in range(2)]
        for step in range(steps):
            if step + 2 < steps:
                requests.append(actor.sample.remote(return_info=True))
            ids = ray.get(requests.pop(0))[1]["index"]
            update = actor.update_priority.remote(ids, torch.rand(BATCH))
        ray.get(update)
        return steps

    return {PEER: learn, PIPELINED: learn_pipelined}


def medians(learners: dict[object, Learner]) -> tuple[dict[object, float], dict[object, float]]:
    """This process's CPU time, in all its threads, and the wall time. In microseconds a step."""
    cpu, wall = defaultdict(list), defaultdict(list)
    for _ in range(1 + sized(5, 1)):  # the first turn warms up
        for name, learn in learners.items():
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            steps = learn()
            cpu[name].append((time.process_time() - cpu_start) / steps * 1e6)
            wall[name].append((time.perf_counter() - wall_start) / steps * 1e6)
    cpu, wall = ({name: statistics.median(t[name][1:]) for name in t} for t in (cpu, wall))
    return cpu, wall


def main() -> None:
    use_one_thread()
    with network_cluster(3, DELAY, {"worker_niceness": 0}) as network, ExitStack() as stack:
        peers = torchrl_learners(stack, network)
        ours = [(shards, pool) for pool in (POOL, 0) for shards in SHARDS]
        learners = {options: sharded_learner(stack, network, *options) for options in ours}
        cpu, wall = medians(peers | learners)
    few, many = (SHARDS[0], POOL), (SHARDS[-1], POOL)
    title = f"prioritized learner's CPU time a step, at {many[0]} shards"
    record(title, cpu[many], f"{few[0]} shards", cpu[few], must=2, aim=1.2, cost=True)
    title = f"prioritized learner's step at {few[0]} shards, 1 ms away"
    record(title, wall[few], PEER, wall[PEER], must=5, aim=20)
    record(f"{title}, against calls sent by hand", wall[few], PIPELINED, wall[PIPELINED])
    record(f"{title}, without `pool`", wall[few[0], 0], PEER, wall[PEER])
    print("\nFor docs/ray.md: shards, pool, the learner's CPU time a step, and steps a second")
    for options in ours:
        print(*options, cells.duration(cpu[options]), f"{1e6 / wall[options]:,.0f}", sep=" | ")


if __name__ == "__main__":
    main()
