"""Writing to a shard, on its node and from others."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import contents, numbers, rows
from tensordict import TensorDict, lazy_stack

import tdstore
from ray_cluster.support import actor_pid, episode, everything, on
from tdstore.ray import Params, ShardedStore


def test_what_is_sent_is_stored_as_a_plain_store_would(nodes, path, tmp_path):
    dtypes = [torch.bfloat16, torch.float8_e4m3fn, torch.uint16, torch.complex64, torch.bool]
    agents = TensorDict({"seen": torch.rand(4, 3, 2, requires_grad=True).mT * 2}, [4, 2])
    batch = TensorDict({str(t): torch.arange(4).to(t) for t in dtypes}, [4])
    batch.update({"agents": agents, "none": torch.ones(4, 0), "x": torch.arange(4), "note": "a"})
    options = {"dtypes": {"x": torch.float16}, "exclude": ["note"]}
    plain = tdstore.open(tmp_path / "plain", "x", **options)
    with plain, ShardedStore(path, nodes=nodes[1:2], **options) as store:
        for target in (store, plain):
            assert target.extend(batch) == range(4)
            assert target.add(batch[1].to_dict() | {"x": 7}) == 4
            assert target.extend(lazy_stack([batch[2], batch[0]])) == range(5, 7)
            valid = np.array([[True, False], [True, True]])
            assert target.extend_streams(batch.reshape(2, 2), valid) == range(7, 10)
            assert target.add_episode(batch[:3]) == 10
            with pytest.raises(tdstore.SchemaError, match="'x'"):
                target.add(batch[0].exclude("x"))
        assert store.schema == plain.schema
        assert contents(everything(store)) == contents(plain[:])
        assert contents(store.episode(10)) == contents(plain.episode(10))
        with pytest.raises(tdstore.ArgumentError, match="one dimension"):
            store.get([[0, 0], [1, 1]])
        assert store.sample(5)["agents"].batch_size == (5, 2)


def test_racing_first_writes_agree_on_one_schema(nodes, path):
    def write(shard):
        with store.writer(shard) as writer:
            try:
                return writer.add({"x": torch.zeros(shard + 1)})
            except tdstore.SchemaError:
                return None

    with ShardedStore(path, nodes=nodes) as store, ThreadPoolExecutor(3) as pool:
        (winner,) = (row for row in pool.map(write, range(3)) if row is not None)
        for shard in store.shards:
            assert tdstore.open(shard.path).schema["x"].shape == (store.shard_of(winner) + 1,)


def test_writers_without_a_shard_are_dealt_out_and_keep_their_episodes(nodes, path):
    with ShardedStore(path, nodes=nodes[1:], end_keys=["done"]) as store:
        writers = [pickle.loads(pickle.dumps(store)) for _ in range(4)]
        for part in (slice(0, 2), slice(2, 3), slice(3, 6)):
            ids = [w.extend(episode(10 * n, 6)[part]) for n, w in enumerate(writers)]
            assert [store.shard_of(part.start) for part in ids] == [0, 1, 0, 1]
        writers[0].extend(episode(40, 9)[:2])
        writers[0].end_episode()
        writers[0].extend(episode(50, 9)[:3])
        writers[0].close()
        found = []
        for shard in store.shards:
            with tdstore.open(shard.path) as plain:
                found += [numbers(plain.episode(e.id)) for e in plain.episodes if e.complete]
        whole = [list(range(start, start + 6)) for start in range(0, 40, 10)]
        assert sorted(found) == [*whole, [40, 41], [50, 51, 52]]


def test_a_task_on_a_shards_node_uses_no_actor(nodes, store, tmp_path):
    def work(store, params, batch):
        weights = {"layer": {"bias": torch.zeros(3)}}
        with store:
            return params.fetch(into=weights), weights, store.add(batch[0]), store.extend(batch)

    store.extend(rows(0, 1))
    actors = [actor_pid(store, shard) for shard in range(2)]
    with Params(tmp_path / "weights") as params:
        params.publish({"layer.bias": torch.arange(3.0)})
        try:
            for actor in actors:
                os.kill(actor, signal.SIGSTOP)
            version, weights, row, ids = on(nodes[1], work, store, params, rows(1, 4))
        finally:
            for actor in actors:
                os.kill(actor, signal.SIGCONT)
    assert (version, weights["layer"]["bias"].tolist()) == (1, [0, 1, 2])
    assert (row, ids) == (1 << 52, range((1 << 52) + 1, (1 << 52) + 4))
    assert numbers(everything(store)) == [0, 1, 1, 2, 3]
