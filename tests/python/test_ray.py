"""Sharded stores on a real Ray cluster. This process is on the first of its three nodes."""

import itertools
import math
import os
import pickle
import re
import runpy
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import ray
import torch
from helpers import ROOT, assert_whole, contents, numbers, rows
from local_cluster import add_node, local_cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from tensordict import TensorDict, lazy_stack

import tdstore
from tdstore._prefetch import _drawer
from tdstore.ray import Params, ShardedStore, ShardLostError, ShardTimeout

# Quick to notice a lost node, and not starved by whatever else the machine runs.
SETTINGS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200, "worker_niceness": 0}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, SETTINGS) as cluster:
        add_node(cluster, num_cpus=0)
        yield cluster


@pytest.fixture(scope="module")
def nodes(cluster, tmp_path_factory):
    """Here, there, and one without CPUs. An open store keeps their actors from test to test."""
    others = sorted(ray.nodes(), key=lambda node: "CPU" not in node["Resources"])
    here = cluster.head_node.node_id
    ids = [here, *(node["NodeID"] for node in others if node["NodeID"] != here)]
    with ShardedStore(tmp_path_factory.mktemp("keep"), nodes=ids):
        yield ids


@pytest.fixture
def store(nodes, path):
    with ShardedStore(path, nodes=nodes[:2], capacity=2000) as store:
        yield store


def on(node, function, *arguments):
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.get(ray.remote(function).options(scheduling_strategy=strategy).remote(*arguments))


def in_actor(store, shard, function):
    return ray.get(store._shards.plan.servers[shard].actor.__ray_call__.remote(function))


def everything(store):
    return store.get([row for shard in store.shards for row in shard.ids])


def steps(start, length):
    batch = rows(start, start + length)
    batch["done"] = torch.arange(length) == length - 1
    batch["reward"] = torch.ones(length)
    return batch


@pytest.fixture(scope="module")
def uneven(nodes, tmp_path_factory):
    """The same episodes in three unlike shards, and in one store whose ids are their numbers."""
    folder = tmp_path_factory.mktemp("uneven")
    lengths = [[5, 4], [30, 9, 21], [3, 3, 6, 2, 7]]
    scales = [0.5, 1, 20]
    random = np.random.default_rng(0)
    options = {"end_keys": ["done"]}
    with (
        ShardedStore(folder / "shards", nodes=nodes, **options) as store,
        tdstore.open(folder / "one", "x", **options) as one,
    ):
        for shard, length in [(n, length) for n in range(3) for length in lengths[n]]:
            episode = steps(len(one), length)
            priority = scales[shard] * random.uniform(0.5, 2, length)
            with store.writer(shard) as writer:
                writer.extend(episode, priority=priority)
            one.extend(episode, priority=priority)
        yield store, one


def fits(drawn, masses):
    """Pearson's test at one in a million, with Wilson and Hilferty's quantile."""
    masses = np.asarray(masses, float)
    counts = np.bincount(drawn, minlength=len(masses))
    expected = masses[masses > 0] / masses.sum() * len(drawn)
    freedom = len(expected) - 1
    limit = freedom * (1 - 2 / (9 * freedom) + 4.75 * math.sqrt(2 / (9 * freedom))) ** 3
    statistic = ((counts[masses > 0] - expected) ** 2 / expected).sum()
    return not counts[masses == 0].any() and statistic < limit


def draw(sampler, batches):
    """Half are iterated, and half are asked for one by one."""
    iterated = list(itertools.islice(sampler, batches // 2))
    return torch.cat([*iterated, *(sampler.sample() for _ in iterated)])


def test_the_cluster_stays_on_loopback(cluster):
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    assert cluster.address.startswith("127.0.0.1:")
    assert "dashboard" not in cluster.head_node.all_processes


def test_uniform_draws_fit_one_stores(uneven):
    store, one = uneven
    batch = draw(tdstore.UniformSampler(store, 500, seed=1), 80)
    assert fits(numbers(batch), np.ones(len(one)))
    assert contents(store.get(batch["index"])) == contents(batch.exclude("index"))
    # The test can fail: it tells these draws from an even split over the shards.
    sizes = [len(shard.ids) for shard in store.shards]
    assert not fits(numbers(batch), np.repeat(1 / np.array(sizes), sizes))


def test_each_position_of_a_small_batch_fits(uneven):
    store, _ = uneven
    batches = torch.stack(list(itertools.islice(tdstore.UniformSampler(store, 2, seed=2), 1500)))
    for position in range(2):
        assert fits(store.shard_of(batches["index"][:, position]), [9, 60, 21])


def test_prioritized_draws_and_weights_are_one_stores(uneven):
    store, one = uneven
    masses = (one.priorities().double() + 1e-8) ** 0.7
    sampler = tdstore.PrioritizedSampler(store, 500, alpha=0.7, beta=0.5, seed=3)
    assert sampler.mass() == pytest.approx((masses.sum().item(), masses.min().item()), rel=1e-5)
    batch = draw(sampler, 120)
    assert fits(numbers(batch), masses)
    ratios = (masses / masses.min()).float()
    torch.testing.assert_close(batch["priority_weight"], ratios[batch["number"]] ** -0.5)
    batches = iter(sampler)
    next(batches)
    sampler.beta = 0.9  # reaches batches that are already drawn
    batch = next(batches)
    torch.testing.assert_close(batch["priority_weight"], ratios[batch["number"]] ** -0.9)


@pytest.mark.parametrize("by", ["step", "episode", "priority"])
def test_slices_fit_one_stores(uneven, by):
    store, one = uneven
    masses = np.zeros(len(one))
    for episode in one.episodes:
        starts = episode.id + np.arange(episode.length - 3)
        share = {"step": 1, "episode": 1 / max(len(starts), 1)}.get(by)
        masses[starts] = share or one.priorities(starts).numpy() ** 0.6
    batch = draw(tdstore.SliceSampler(store, 400, 4, by, seed=4), 80)
    assert_whole(batch)
    assert (batch["number"].diff() == 1).all()
    assert fits(batch["number"][:, 0], masses)
    if by == "priority":
        weights = (one.priorities() / one.priorities().min())[batch["number"][:, :1]] ** -0.24
        torch.testing.assert_close(batch["priority_weight"], weights.expand(-1, 4))


@pytest.mark.parametrize(
    "options",
    [{"length": None}, {"length": [2, 7, 2, 5]}, {"length": 8, "pad": True, "burn_in": 2}],
    ids=str,
)
def test_padded_slices_are_ones_that_one_store_gives(uneven, options):
    def lines(target, count):
        found = set()
        for batch in itertools.islice(tdstore.SliceSampler(target, 4, seed=5, **options), count):
            assert (batch["mask"] == (batch["index"] >= 0)).all()
            assert batch["mask"][:, -1].any() or "pad" in options
            for position, line in enumerate(batch.unbind(0)):
                real = line["number"][line["mask"]]
                assert (line["number"].clamp(real[0], real[-1]) == line["number"]).all()
                found.add((position, int(line["mask"].byte().argmax()), tuple(real.tolist())))
        return found

    store, one = uneven
    ours = lines(store, 25)
    assert len(ours) > 20
    assert ours <= lines(one, 1000)


def test_n_step_and_renamed_keys(uneven):
    store, one = uneven
    options = {"n_step": 3, "gamma": 0.5, "terminated_key": "done", "index_key": "id"}
    batch = tdstore.PrioritizedSampler(store, 300, weight_key=None, **options).sample()
    whole = tdstore.UniformSampler(one, len(one), False, shuffle=False, **options).sample()
    assert contents(batch.exclude("id")) == contents(whole[batch["number"]].exclude("id"))
    assert store.get(batch["id"], ["number"])["number"].equal(batch["number"])
    assert list(store.sample(3, ["obs"], index_key=None).keys()) == ["obs"]


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"world_size": 4}], ids=str)
def test_an_epoch_covers_every_row_once(uneven, options):
    store, one = uneven
    seen = []
    for rank in range(options.get("world_size", 1)):
        sampler, plain = (
            tdstore.UniformSampler(target, 11, False, rank=rank, **options) for target in uneven
        )
        assert len(sampler) == len(plain)
        batches = list(sampler)
        assert len(batches) == len(sampler)
        epoch = torch.cat(batches)
        assert (
            numbers(store.get(epoch["index"]))
            == numbers(epoch)
            != numbers(torch.cat(list(sampler)))
        )
        seen += numbers(epoch)
    assert len(set(seen)) == len(seen) == (88 if "drop_last" in options else len(one))


def test_an_epoch_skips_evicted_rows(nodes, path):
    with ShardedStore(path, nodes=nodes[:2], capacity=40) as store, store.writer(1) as remote:
        store.extend(rows(0, 20))
        remote.extend(rows(20, 40))
        batches = iter(tdstore.UniformSampler(store, 8, False, seed=0))
        first = numbers(next(batches))
        remote.extend(rows(100, 110))
        rest = [numbers(batch) for batch in batches]
        assert {len(batch) for batch in rest[:-1]} == {8}
        assert sorted(itertools.chain(*rest)) == sorted({*range(20), *range(30, 40)} - {*first})


@pytest.mark.parametrize("replacement", [True, False])
def test_seeds_and_states_repeat_the_draws(uneven, replacement):
    def make(**options):
        return tdstore.UniformSampler(uneven[0], 4, replacement, **options)

    def take(sampler, count):
        return [numbers(batch) for batch in itertools.islice(sampler, count)]

    whole = take(make(seed=7), 22)
    stopped, resumed = make(seed=7), make()
    assert take(stopped, 5) == whole[:5]
    resumed.load_state_dict(stopped.state_dict())
    assert take(resumed, 17) == whole[5:]
    assert take(make(seed=8), 5) != whole[:5] != take(make(seed=7, rank=1, world_size=2), 5)
    assert take(pickle.loads(pickle.dumps(make(seed=7))), 5) != whole[:5]


def test_a_sample_follows_the_shards_as_they_are_now(store):
    sampler = tdstore.PrioritizedSampler(store, 4000, alpha=1, eps=0, seed=0)
    with pytest.raises(tdstore.EmptyError, match="write more"):
        sampler.sample()
    assert not store.wait(1, timeout=0.01)
    here = store.extend(rows(0, 4))
    assert fits(numbers(sampler.sample()), [1] * 4)
    there = store.writer(1).extend(rows(4, 10))
    assert store.wait(10, timeout=0)
    assert fits(numbers(sampler.sample()), [1] * 10)
    store.update_priority([there[0], -1, here[0], there[0]], torch.tensor([[2], [50], [0], [9]]))
    assert fits(numbers(sampler.sample()), [0, 1, 1, 1, 9, 1, 1, 1, 1, 1])
    # The largest priority was another shard's.
    assert store.priorities([store.add(rows(10, 11)[0]), there[0]]).tolist() == [9, 9]
    store.writer(1).add(rows(11, 12)[0], priority=30)
    sampler.sample()
    assert store.priorities(store.add(rows(12, 13)[0])) == store.max_priority == 30
    for ids, priority in [(there[:2], [1, math.nan]), (there[:2], [1, 2, 3]), ([0.5], [1])]:
        with pytest.raises(tdstore.ArgumentError):
            store.update_priority(ids, priority)
    with pytest.raises(tdstore.OutOfRangeError):
        store.update_priority([5 << 52], [1])


def test_prefetch(uneven):
    sampler = tdstore.PrioritizedSampler(uneven[0], 32)
    for batch in itertools.islice(tdstore.prefetch(sampler, device="cpu"), 40):
        assert numbers(batch) == numbers(uneven[0].get(batch["index"]))
    assert len(_drawer(sampler)(0, 0)[0]) == 32  # as it draws for a GPU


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
        assert store.sample(5)["agents"].batch_size == (5, 2)


@pytest.mark.parametrize("width", [3_000, 100_000], ids=["in pieces", "by the object store"])
def test_large_writes_and_batches(nodes, path, width):
    pixels = torch.randint(256, (60, width), dtype=torch.uint8)
    with ShardedStore(path, nodes=nodes[1:]) as store:
        for shard, number in enumerate(torch.arange(60).split([40, 20])):
            store.writer(shard).extend({"number": number, "pixels": pixels[number]})
        batch = draw(tdstore.UniformSampler(store, 100), 6)
        assert batch["pixels"].equal(pixels[batch["number"]])


def test_shared_frames_work_and_ragged_keys_are_refused(nodes, path):
    frames = torch.randint(256, (12, 8, 8), dtype=torch.uint8).unfold(0, 4, 1).movedim(-1, 1)
    batch = TensorDict({"pixels": frames[:-1], "next": {"pixels": frames[1:]}}, [8])
    for options in ({"ragged": ["word"]}, {"example": {"word": "a"}}):
        with pytest.raises(tdstore.UnsupportedError, match="'word'"):
            ShardedStore(path, **options)
    options = {"dedup": ["pixels"], "frame_stack": {"pixels": 4}, "compress": ["pixels"]}
    with ShardedStore(path, **options) as store:
        for shard in range(2):
            with (
                store.writer(shard) as writer,
                pytest.raises(tdstore.UnsupportedError, match="'word'"),
            ):
                writer.add(batch[0].set("word", "a"))
        ids = [*store.writer(0).extend(batch[:3]), *store.writer(1).extend(batch[3:])]
        assert contents(store.get(ids)) == contents(batch)
        drawn = store.sample(20)
        assert drawn["next", "pixels"].equal(store.get(drawn["index"])["next", "pixels"])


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
            ids = [w.extend(steps(10 * n, 6)[part]) for n, w in enumerate(writers)]
            assert [store.shard_of(part.start) for part in ids] == [0, 1, 0, 1]
        writers[0].extend(steps(40, 9)[:2])
        writers[0].end_episode()
        writers[0].extend(steps(50, 9)[:3])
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
    actors = [in_actor(store, shard, lambda _: os.getpid()) for shard in range(2)]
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


def test_weights_reach_every_node(nodes, tmp_path):
    def follow(params, version):
        return params.wait(version - 1, timeout=0), params.wait(version, 0.01), params.load()

    model = torch.nn.Sequential(torch.nn.Linear(300, 200), torch.nn.BatchNorm1d(200))
    with Params(tmp_path / "weights") as params:
        assert (params.version, params.fetch(into=model), params.load()) == (None, None, None)
        assert [params.publish(model), params.publish(model.state_dict())] == [1, 2]
        with pytest.raises(tdstore.SchemaError):
            params.publish(model[0])
        torch.nn.init.ones_(model[0].bias)
        assert pickle.loads(pickle.dumps(params)).publish(model) == params.version == 3
        is_new, is_newer, copy = on(nodes[1], follow, params, 3)
        assert (is_new, is_newer) == (True, False)
        assert (copy == TensorDict.from_module(model)).all()
        # Each node has one copy, which was written once for each version.
        assert [tdstore.Params(params.path / node / "weights").version for node in nodes] == [3] * 3
    assert list(params.path.iterdir()) == []


def test_reopening_and_modes(nodes, path):
    with pytest.raises(FileNotFoundError):
        ShardedStore(path, "r+")
    with ShardedStore(path, capacity=21) as store:
        assert {shard.node for shard in store.shards} == set(nodes[:2])
        assert [shard.capacity for shard in store.shards] == [11, 10]
        copies = [store.writer(shard) for shard in range(2)]
        ids = [*copies[0].extend(rows(0, 3)), *copies[1].extend(rows(3, 5))]
        store.flush()
        assert [tdstore.verify(shard.path).rows_checked for shard in store.shards] == [3, 2]
        with pytest.raises(tdstore.BusyError, match="open ShardedStore"):
            ShardedStore(path, "w")
    for closed in (store, copies[0]):
        with pytest.raises(tdstore.ClosedError):
            len(closed)
    for copy in copies:
        copy.close()
    with pytest.raises(FileExistsError):
        ShardedStore(path, "x")
    with pytest.raises(tdstore.ArgumentError, match="capacity"):
        ShardedStore(path, capacity=50)
    with pytest.raises(TypeError, match="capcity"):
        ShardedStore(path, "w", capcity=50)
    with ShardedStore(path, "r+", nodes=nodes[1:]) as store:
        assert (numbers(store.get(ids)), store.capacity) == ([0, 1, 2, 3, 4], 21)
    shutil.rmtree(path / "shard-0-of-2")
    with pytest.raises(ShardLostError, match="shard-0-of-2"):
        ShardedStore(path, on_lost="raise")
    with pytest.warns(tdstore.StoreWarning, match="1 of 2 shards"), ShardedStore(path) as store:
        assert len(store) == 2
    with ShardedStore(path, "w", nodes=nodes[:1]) as store:
        assert (len(store), store.schema) == (0, None)
    assert [shard.name for shard in path.glob("shard*")] == ["shard-0-of-1"]


@pytest.mark.parametrize(
    "options",
    [{"nodes": []}, {"nodes": ["x"]}, {"capacity": 1}, {"capacity": [5]}, {"timeout": 0}],
    ids=str,
)
def test_bad_options_create_nothing(nodes, path, options):
    with pytest.raises(tdstore.ArgumentError):
        ShardedStore(path, **options)
    assert not path.exists()


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("end_keys", [["done"], []])
def test_a_snapshot_restores_onto_another_number_of_nodes(nodes, tmp_path, count, end_keys):
    def summary(store):
        """Each row's priority and episode."""
        found = []
        for shard in store.shards:
            with tdstore.open(shard.path) as plain:
                found += zip(numbers(plain[:]), plain.priorities().tolist(), strict=True)
                for episode in plain.episodes if end_keys else []:
                    found.append((*numbers(plain.episode(episode.id)), -1, episode.complete))
        return sorted(found)

    saved = tmp_path / "saved"
    options = {"capacity": [30, 60], "end_keys": end_keys}
    with ShardedStore(tmp_path / "old", nodes=nodes[:2], **options) as store:
        for shard, start in [(0, 0), (0, 100), (0, 200), (1, 300), (1, 400)]:
            pair = torch.stack([steps(start, 7), steps(start + 50, 7)], 1).reshape(-1)
            with store.writer(shard) as writer:
                writer.extend(pair, stream=[0, 1] * 7, priority=pair["number"] + 1)
        assert store.snapshot(saved).rows == len(store) == 58
        with pytest.raises(FileExistsError, match="overwrite"):
            store.snapshot(saved)
        store.add(steps(900, 1)[0])
        assert store.snapshot(saved, overwrite=True).dropped == []
        expected, ids = summary(store), [shard.ids for shard in store.shards]
    with ShardedStore.restore(saved, tmp_path / "new", nodes=nodes[-count:]) as store:
        assert summary(store) == expected
        assert all(len(shard.ids) >= 58 / count - 7 for shard in store.shards)
        assert (len(store.shards), store.capacity, store.max_priority) == (count, 90, 457)
    with ShardedStore(saved, "r+") as store:
        assert [shard.ids for shard in store.shards] == ids
    shutil.rmtree(saved / "shard-1-of-2")
    with pytest.raises(ShardLostError):
        ShardedStore.restore(saved, tmp_path / "partial")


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


def test_the_manuals_code_runs(nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "ray.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert list(tmp_path.iterdir())


def test_the_example_trains(nodes, tmp_path, capsys):
    """On this cluster, which saves half a minute. The benchmark runs it whole."""
    runpy.run_path(ROOT / "docs" / "examples" / "ray_shards.py")["train"](tmp_path, rounds=2)
    output = capsys.readouterr().out
    assert "weights 3: 2,000 rows" in output
    assert "shard-0-of-2: 1,000 rows\nshard-1-of-2: 1,000 rows" in output


def test_killed_actors_lose_and_repeat_no_row(nodes, path):
    def die_after_the_next_append(_):
        from tdstore.ray._shard import Write

        apply = Write.apply
        Write.apply = lambda *arguments: (apply(*arguments), os.kill(os.getpid(), signal.SIGKILL))

    def write(writer, start):
        for first in itertools.count(start, 3):
            batch = rows(first, first + 3)
            acknowledged.append((writer.extend(batch), numbers(batch)))
            wrote.release()
            if stop.wait(0.05):
                return

    def read():
        for batch in tdstore.PrioritizedSampler(store, 8):
            store.update_priority(batch["index"], batch["number"] + 1)
            assert_whole(batch)
            if stop.wait(0.05):
                return

    acknowledged, stop, wrote = [], threading.Event(), threading.Semaphore(0)
    with ShardedStore(path, nodes=nodes[:2]) as store, ThreadPoolExecutor(4) as pool:
        acknowledged.append((store.extend(rows(0, 3)), [0, 1, 2]))
        plain = tdstore.open(store.shards[1].path, "r+")
        writers = [store.writer(1), store.writer(1), plain]
        work = [pool.submit(write, writer, 10**5 * n) for n, writer in enumerate(writers, 1)]
        work.append(pool.submit(read))
        try:
            pids = set()
            for kill in (die_after_the_next_append, None):
                for _ in range(20):
                    assert wrote.acquire(timeout=60)
                pids.add(pid := in_actor(store, 1, lambda _: os.getpid()))
                in_actor(store, 1, kill) if kill else os.kill(pid, signal.SIGKILL)
                while os.path.exists(f"/proc/{pid}"):
                    time.sleep(0.01)
                assert len(store) > 3  # which waits for the restart
        finally:
            stop.set()
        for job in work:
            job.result()
        plain.close()
        assert len(pids | {in_actor(store, 1, lambda _: os.getpid())}) == 3
        assert sorted(numbers(everything(store))) == sorted(
            n for _, sent in acknowledged for n in sent
        )
        for ids, sent in acknowledged:
            offset = 1 << 52 if sent[0] >= 3 * 10**5 else 0
            assert numbers(store.get([row + offset for row in ids])) == sent


def test_sampling_goes_on_without_a_lost_node(cluster, nodes, tmp_path):
    """It comes last, since it takes the third node away."""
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
        doomed = next(node for node in cluster.worker_nodes if node.node_id == nodes[2])
        actor = in_actor(store, 2, lambda _: os.getpid())
        cluster.remove_node(doomed, allow_graceful=False)
        with suppress(ProcessLookupError):  # it outlives its node by a moment
            os.kill(actor, signal.SIGKILL)
        with pytest.warns(tdstore.StoreWarning, match="shard-2-of-3.*2 of 3 shards") as warned:
            later = torch.cat(list(itertools.islice(batches, 100))[50:])
        assert len(warned) == 1
        assert fits(numbers(later), np.ones(20))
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
