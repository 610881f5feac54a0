"""One real Ray cluster for this folder. The tests run on the first of its three nodes."""

import numpy as np
import pytest
from local_cluster import add_node, local_cluster

import tdstore
from ray_cluster.support import episode
from tdstore.ray import ShardedStore, _calls

# Quick to notice a lost node, and not starved by whatever else the machine runs.
SETTINGS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200, "worker_niceness": 0}


@pytest.fixture(scope="package")
def cluster():
    with local_cluster(2, SETTINGS) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def three_nodes(cluster):
    """Gives this node, another, and one without CPUs, which it replaces if a test removed it."""
    there, servers = next(iter(cluster.worker_nodes)), {}

    def ids():
        spare = next(iter(cluster.worker_nodes - {there}), None) or add_node(cluster, num_cpus=0)
        found = [node.node_id for node in (cluster.head_node, there, spare)]
        # Keeps the actors from test to test, since each takes time to start.
        servers.update({node: _calls.server_on(node) for node in found})
        return found

    return ids


@pytest.fixture
def nodes(three_nodes):
    return three_nodes()


@pytest.fixture
def store(nodes, path):
    with ShardedStore(path, nodes=nodes[:2], capacity=2000) as store:
        yield store


@pytest.fixture(scope="module")
def uneven(three_nodes, tmp_path_factory):
    """The same episodes in three unlike shards, and in one store whose ids are their numbers."""
    folder = tmp_path_factory.mktemp("uneven")
    lengths = [[5, 4], [30, 9, 21], [3, 3, 6, 2, 7]]
    scales = [0.5, 1, 20]
    random = np.random.default_rng(0)
    options = {"end_keys": ["done"]}
    with (
        ShardedStore(folder / "shards", nodes=three_nodes(), **options) as store,
        tdstore.open(folder / "one", "x", **options) as one,
    ):
        for shard, length in [(n, length) for n in range(3) for length in lengths[n]]:
            batch = episode(len(one), length)
            priority = scales[shard] * random.uniform(0.5, 2, length)
            with store.writer(shard) as writer:
                writer.extend(batch, priority=priority)
            one.extend(batch, priority=priority)
        yield store, one
