import ml_dtypes
import numpy as np
import pytest
from local_cluster import local_cluster
from numpy.testing import assert_equal

import tdstore
from tdstore.ray import Params, ShardedStore


@pytest.fixture(scope="module")
def nodes():
    with local_cluster(2, {"worker_niceness": 0}) as cluster:
        yield [node.node_id for node in (cluster.head_node, *cluster.worker_nodes)]


def steps(numbers):
    return {
        "number": np.array(numbers),
        "half": np.array(numbers).astype(ml_dtypes.bfloat16),
        "tokens": [np.arange(number % 3) for number in numbers],
        "text": [f"row {number}" for number in numbers],
    }


def test_shards_are_written_sampled_and_restored(nodes, tmp_path):
    options = {"ragged": ["tokens"], "dtypes": {"number": np.int32}, "output": "numpy"}
    with ShardedStore(tmp_path / "store", nodes=nodes, **options) as store:
        for shard in range(2):
            with store.writer(shard) as writer:
                writer.add_episode(steps(range(10 * shard, 10 * shard + 10)))
        assert store.schema["number"].dtype == np.int32
        for sampler in (
            tdstore.PrioritizedSampler(store, 64, weight_key=None),
            tdstore.UniformSampler(store, 20, replacement=False),
        ):
            batch = next(iter(sampler))
            ids = batch.pop("index")
            assert set(store.shard_of(ids)) == {0, 1}
            assert_equal(batch, steps(batch["number"].tolist()))
            assert_equal(store.get(ids), batch)
        store.update_priority(ids, np.full(20, 2.0))
        assert store.priorities(ids).tolist() == [2] * 20
        store.snapshot(tmp_path / "saved")
    places = tmp_path / "saved", tmp_path / "restored"
    with ShardedStore.restore(*places, nodes=nodes[1:], output="numpy") as restored:
        assert_equal(restored.get(range(20)), steps(range(20)))


def test_weights_reach_every_node(nodes, path):
    weights = {"dense": {"kernel": np.arange(3).astype(ml_dtypes.bfloat16)}}
    with Params(path, output="numpy") as params:
        assert params.publish(weights) == 1
        assert_equal(params.load(), weights)
        there = tdstore.Params(path / nodes[1] / "weights", output="numpy")
        assert_equal(there.load()["model"], weights)
