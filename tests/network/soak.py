"""A sharded store across a slow network that fails. It is a program with pytest's arguments."""

import itertools
import sys
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from namespaces import enter_namespaces, network_cluster

import tdstore

DELAY = 0.005
TIMEOUT = 3
PATIENCE = 120  # past this, something hangs
# Ray gives up on a silent node after about 25 s, which the partition below stays well under.
SETTINGS = {
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 10,
    "worker_niceness": 0,
}


@pytest.fixture(scope="module")
def network():
    with network_cluster(3, DELAY, SETTINGS) as network:
        yield network
        assert network.tries_to_leave() == 0


def open_store(network, name, **options):
    from tdstore.ray import ShardedStore

    return ShardedStore(network.disk / name, output="numpy", **options)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "something hangs"
        time.sleep(0.05)


class Workload:
    """A writer for each shard and a prioritized learner, which all try again after a timeout."""

    def __init__(self, store):
        self.store = store
        # Opening waits for actors to start, and so needs a longer timeout.
        store._shards.plan = store._shards.plan._replace(timeout=TIMEOUT)
        self.acknowledged = {}  # the number in each row, by id
        self.progress, self.timeouts = Counter(), Counter()
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor() as threads, warnings.catch_warnings(record=True) as self.warnings:
            warnings.simplefilter("always", tdstore.StoreWarning)
            self._jobs = [threads.submit(self._write, shard) for shard in range(3)]
            self._jobs.append(threads.submit(self._learn))
            try:
                self.wait_for_progress()
                yield self
                self.wait_for_progress()
            finally:
                self._stop.set()
            for job in self._jobs:
                job.result(PATIENCE)

    def wait_for_progress(self):
        def has_gone_on():
            for job in self._jobs:
                assert not job.done(), job.result()
            return all(self.progress[name] > before[name] + 40 for name in (0, 1, 2, "learner"))

        before = self.progress.copy()
        wait_until(has_gone_on)

    def _until_done(self, name, call, *arguments):
        from tdstore.ray import ShardTimeout

        for _ in range(PATIENCE // TIMEOUT):
            try:
                return call(*arguments)
            except ShardTimeout:
                self.timeouts[name] += 1
        raise AssertionError(f"{name} hangs")

    def _write(self, shard):
        with self.store.writer(shard) as writer:
            for first in itertools.count(shard * 10**6, 3):
                number = np.arange(first, first + 3)
                rows = {"number": number, "obs": number[:, None].repeat(500, 1)}
                ids = self._until_done(shard, writer.extend, rows)
                self.acknowledged.update(zip(ids, number.tolist(), strict=True))
                self.progress[shard] += 1
                if self._stop.wait(0.02):
                    return

    def _learn(self):
        def steps():
            for batch in itertools.islice(sampler, 50):
                assert (batch["obs"] == batch["number"][:, None]).all()
                self.store.update_priority(batch["index"], 1 + batch["number"] % 7)
                self.progress["learner"] += 1
                time.sleep(0.005)

        sampler = tdstore.PrioritizedSampler(self.store, 16)
        self._until_done("learner", self.store.wait, 1)
        while not self._stop.is_set():
            self._until_done("learner", steps)


def stored_numbers(store):
    ids = [row for shard in store.shards for row in shard.ids]
    return dict(zip(ids, store.get(ids, ["number"])["number"].tolist(), strict=True))


def test_each_shard_is_on_its_own_disk_and_a_delay_away(network):
    with open_store(network, "apart") as store:
        for shard in range(3):
            with store.writer(shard) as writer:
                writer.add_episode({"number": np.arange(4) + 4 * shard})
        start = time.monotonic()
        batch = tdstore.UniformSampler(store, 300, windows={"number": [0, 1]}).sample()
        assert time.monotonic() - start > 2 * DELAY
        assert set(batch["number"][:, 0]) == set(range(12))
        assert store.snapshot(network.disk / "saved").rows == store.verify().rows_checked == 12
    assert not list(network.disk.glob("*/shard-*"))
    for number, node in enumerate(network.nodes):
        names = [str(found.relative_to(node.disk)) for found in node.disk.glob("*/shard-*")]
        assert sorted(names) == [f"{name}/shard-{number}-of-3" for name in ("apart", "saved")]


@pytest.mark.parametrize("encoding", ["jpeg", "compress", "dedup"])
def test_jpeg_and_zstd_frames_cross_the_links_encoded(network, encoding):
    image = np.add.outer(np.arange(128), np.arange(128)).astype(np.uint8)
    with open_store(network, encoding, **{encoding: ["image"]}) as store:
        store.add({"image": image, "next": {"image": image}})
        before = network.bytes_received()
        batch = store.sample(200, ["image"])["image"]
        share = (network.bytes_received() - before) / batch.nbytes
    assert np.abs(batch.astype(int) - image).max() <= (2 if encoding == "jpeg" else 0)
    assert share > 1 if encoding == "dedup" else share < 0.2


@pytest.mark.parametrize("pool", [0, 4])
def test_writes_stay_exactly_once_across_a_partition_that_heals(network, pool):
    with open_store(network, f"healed{pool}", pool=pool) as store:
        with Workload(store).running() as work, network.partition(network.nodes[1]):
            before = work.progress.copy()
            wait_until(lambda: work.timeouts[1] >= 2 and work.timeouts["learner"])
            assert work.progress[0] > before[0] and work.progress[2] > before[2]
        assert not work.warnings and not any(shard.lost for shard in store.shards)
        assert stored_numbers(store) == work.acknowledged
        assert len(set(work.acknowledged.values())) == len(work.acknowledged)
        ids, numbers = map(np.array, zip(*work.acknowledged.items(), strict=True))
        store.update_priority(ids, 1 + numbers % 5)
        assert (store.priorities(ids) == 1 + numbers % 5).all()
        assert store.verify().ok


def test_work_goes_on_without_a_killed_node_whose_rows_return_with_its_disk(network):
    doomed = network.nodes[2]
    with open_store(network, "killed", pool=4) as store:
        with Workload(store).running() as work:
            network.kill(doomed)
            wait_until(lambda: work.warnings)
        assert "shard-2-of-3" in str(work.warnings[0].message)
        assert [shard.lost for shard in store.shards] == [False, False, True]
        left = {row: n for row, n in work.acknowledged.items() if store.shard_of(row) < 2}
        assert stored_numbers(store) == left
        assert max(left.values()) >= 2 * 10**6  # the third writer has moved
    network.add_node(doomed.disk)
    with open_store(network, "killed", mode="r+") as store:
        stored = stored_numbers(store)
        assert work.acknowledged.items() <= stored.items()
        # Only the write that was in flight at the loss may also be on the lost shard.
        extra = stored.keys() - work.acknowledged.keys()
        assert len(extra) in (0, 3) and all(store.shard_of(row) == 2 for row in extra)
        assert store.verify().ok


if __name__ == "__main__":
    enter_namespaces()
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
