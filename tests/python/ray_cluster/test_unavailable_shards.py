"""Shards that are stuck, actors that are killed, and nodes that are lost."""

import itertools
import operator
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import ray
import torch
from helpers import assert_whole, numbers, rows
from tensordict import NonTensorStack

import tdstore
from ray_cluster.support import actor_pid, everything, fits
from tdstore.ray import Params, ShardedStore, ShardLostError, ShardTimeout


def test_a_stuck_shard_holds_writers_back_and_a_repeat_is_stored_once(nodes, path):
    with ShardedStore(path, nodes=nodes[1:2]) as store:
        ids = store.extend(rows(0, 2))
        store._shards.plan = store._shards.plan._replace(timeout=0.3)
        with tdstore.open(store.shards[0].path, "r+") as plain, plain.lock():
            for start in (2, 4, 2):
                with pytest.raises(ShardTimeout, match="shard-0-of-1"):
                    store.extend(rows(start, start + 2))
            with pytest.raises(ShardTimeout):
                store.sample(1)
            with pytest.raises(ShardTimeout):
                for _ in range(17):
                    store.update_priority(ids, [1, 2])
        store._shards.plan = store._shards.plan._replace(timeout=60)
        assert store.extend(rows(2, 4)) == range(2, 4)
        assert store.extend(rows(2, 4)) == range(4, 6)
        assert numbers(everything(store)) == [0, 1, 2, 3, 2, 3]


def test_a_repeat_is_known_by_its_data_and_not_its_objects(nodes, path):
    def batch(last=1.0):
        parts = [torch.ones(2), torch.full((3,), last)]
        jagged = torch.nested.nested_tensor(parts, layout=torch.jagged)
        return {"jagged": jagged, "tuple": tuple(parts), "text": NonTensorStack("a", "b")}

    with ShardedStore(path, nodes=nodes[1:2], ragged=["jagged", "tuple"]) as store:
        store.extend(batch())
        plan, kept = store._shards.plan, batch()
        for retry, total in [(batch(), 4), (batch(2.0), 8)]:
            store._shards.plan = plan._replace(timeout=0.2)
            with (
                tdstore.open(path / "shard-0-of-1", "r+") as plain,
                plain.lock(),
                pytest.raises(ShardTimeout),
            ):
                store.extend(kept)
            store._shards.plan = plan
            assert store.extend(retry) == range(total - 2, total)


def test_priority_updates_during_a_snapshot_hold_nobody_up(nodes, path, tmp_path):
    def pause(*_):
        is_pinned.set()
        assert goes_on.wait(60)

    is_pinned, goes_on = threading.Event(), threading.Event()
    with (
        ShardedStore(path, nodes=nodes[1:2]) as store,
        tdstore.open(path / "shard-0-of-1", "r+") as plain,
        ThreadPoolExecutor(3) as pool,
    ):
        last = store.extend({"x": torch.zeros(1500, 4096, dtype=torch.uint8)})[-1]
        store._shards.plan = store._shards.plan._replace(timeout=10)
        try:
            # The shard's own snapshot lasts for as long as this one keeps the rows pinned.
            jobs = [pool.submit(plain.snapshot, tmp_path / "first", progress=pause)]
            assert is_pinned.wait(60)
            jobs.append(pool.submit(store.snapshot, tmp_path / "second"))
            while not (tmp_path / "second").exists() and not jobs[1].done():
                time.sleep(0.01)
            for priority in range(40, 1, -1):
                store.update_priority([last], [priority])
            assert (len(store.sample(3)), store.max_priority) == (3, 40)
            store.update_priority([last + 1], [1])
            with pytest.raises(tdstore.OutOfRangeError):
                store.max_priority  # noqa: B018
            jobs.append(pool.submit(store.priorities, last))
            time.sleep(0.1)
        finally:
            goes_on.set()
        assert [jobs[0].result().rows, jobs[1].result().rows, jobs[2].result()] == [1500, 1500, 2]


def test_killed_actors_lose_and_repeat_no_row(nodes, path, tmp_path):
    """One write kills the actor just before its append, and the next actor just after it."""

    def arm():
        from tdstore.ray._served import Write

        def fatal(write, store):
            if deaths == 1:
                apply(write, store)
            (tmp_path / f"death{deaths}").touch()
            os.kill(os.getpid(), signal.SIGKILL)

        apply, deaths = Write.apply, len(list(tmp_path.glob("death*")))
        if deaths < 2:
            Write.apply = fatal

    class Arm:
        """Whichever actor unpickles it calls `arm`."""

        def __reduce__(self):
            return operator.methodcaller("__call__"), (Unpickled(),)

    class Unpickled:
        def __reduce__(self):
            return pickle.loads, (ray.cloudpickle.dumps(arm),)

    def write():
        with store.writer(1) as writer:
            for first in itertools.count(1000, 3):
                acknowledged.append((writer.extend(rows(first, first + 3)), first))
                if stop.wait(0.05):
                    return

    def read():
        for batch in tdstore.PrioritizedSampler(store, 8):
            store.update_priority(batch["index"], batch["number"] + 1)
            assert_whole(batch)
            if stop.wait(0.05):
                return

    stop = threading.Event()
    with (
        ShardedStore(path, nodes=nodes[:2], exclude=["note"], timeout=200) as store,
        ThreadPoolExecutor(3) as pool,
    ):
        acknowledged = [(store.extend(rows(0, 3)), 0), (store.writer(1).extend(rows(3, 6)), 3)]
        others = [pool.submit(write), pool.submit(read)]
        try:
            fatal = pool.submit(store.writer(1).extend, rows(10, 13).to_dict() | {"note": Arm()})
            while not (tmp_path / "death0").exists() and not fatal.done():
                time.sleep(0.01)
            # The ids that it was about to get go to the same bytes, from a handle opened by path.
            with tdstore.open(path / "shard-1-of-2", "r+") as plain:
                acknowledged.append(([row + (1 << 52) for row in plain.extend(rows(10, 13))], 10))
            acknowledged.append((fatal.result(), 10))
        finally:
            stop.set()
        for job in others:
            job.result()
        assert (tmp_path / "death1").exists()
        written = sorted(
            (row, first + n) for ids, first in acknowledged for n, row in enumerate(ids)
        )
        live = [row for shard in store.shards for row in shard.ids]
        assert list(zip(live, numbers(store.get(live)), strict=True)) == written


def test_sampling_goes_on_without_a_lost_node(cluster, nodes, tmp_path):
    with (
        ShardedStore(tmp_path / "lenient", nodes=nodes) as store,
        ShardedStore(tmp_path / "strict", nodes=nodes, on_lost="raise") as strict,
        Params(tmp_path / "weights") as params,
    ):
        writers = [store.writer(shard) for shard in range(3)]
        ids = [writers[n].extend(rows(*span)) for n, span in enumerate([(0, 5), (5, 20), (50, 99)])]
        strict.extend(rows(0, 5))
        batches = iter(tdstore.UniformSampler(store, 200, seed=0))
        assert max(numbers(next(batches))) >= 50
        options = {"replacement": False, "drop_last": True, "world_size": 2, "seed": 0}
        ranks = [
            iter(tdstore.UniformSampler(writers[0], 2, rank=rank, **options)) for rank in range(2)
        ]
        assert [len(next(rank)) for rank in ranks] == [2, 2]
        doomed = next(node for node in cluster.worker_nodes if node.node_id == nodes[2])
        actor = actor_pid(store, 2)
        cluster.remove_node(doomed, allow_graceful=False)
        with suppress(ProcessLookupError):  # it outlives its node by a moment
            os.kill(actor, signal.SIGKILL)
        with pytest.warns(tdstore.StoreWarning, match="shard-2-of-3.*2 of 3 shards") as warned:
            later = torch.cat(list(itertools.islice(batches, 100))[50:])
        assert len(warned) == 1
        assert fits(numbers(later), np.ones(20))
        with pytest.warns(tdstore.StoreWarning):
            steps = [[numbers(batch) for batch in rank] for rank in ranks]
        assert np.shape(steps) == (2, 16, 2) and np.max(steps) < 20
        assert numbers(everything(store)) == list(range(20))
        assert [shard.lost for shard in store.shards] == [False, False, True]
        store.update_priority([ids[2][0], ids[1][0]], [5, 6])
        assert store.priorities(ids[1][0]) == 6
        with pytest.raises(ShardLostError):
            store.get(ids[2])
        with pytest.warns(tdstore.StoreWarning):
            assert store.shard_of(writers[2].extend(rows(20, 22)).start) < 2
        assert store.snapshot(tmp_path / "saved").rows == len(store) == 22
        for _ in range(2):
            with pytest.raises(ShardLostError, match="shard-2-of-3"):
                strict.sample(1)
        assert params.publish({"x": torch.ones(1)}) == 1
