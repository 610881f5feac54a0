"""Sampling with replacement from shards gives what one store with all their rows would."""

import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from helpers import assert_whole, contents, numbers, rows

import tdstore
from ray_cluster.support import draw, fits, steps
from tdstore.ray import ShardedStore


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
    batch = draw(tdstore.SliceSampler(store, 400, 4, by=by, seed=4), 80)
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
    whole = tdstore.UniformSampler(
        one, len(one), replacement=False, shuffle=False, **options
    ).sample()
    assert contents(batch.exclude("id")) == contents(whole[batch["number"]].exclude("id"))
    assert store.get(batch["id"], ["number"])["number"].equal(batch["number"])
    assert list(store.sample(3, ["obs"], index_key=None).keys()) == ["obs"]


@pytest.mark.parametrize("replacement", [True, False])
def test_seeds_and_states_repeat_the_draws(uneven, replacement):
    def make(**options):
        return tdstore.UniformSampler(uneven[0], 4, replacement=replacement, **options)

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


@pytest.mark.parametrize("reader", ["sample", "iterate", "n_step", "episode"])
def test_one_shards_explicit_episode_gives_all_shards_episodes(store, reader):
    def read():
        if reader == "episode":
            return store.episode(first)
        if reader == "n_step":
            return tdstore.UniformSampler(store, 200, n_step=2, seed=0).sample()
        sampler = tdstore.SliceSampler(store, 200, 2, seed=0)
        return (sampler.sample() if reader == "sample" else next(iter(sampler)))[:, 0]

    with store.writer(1) as remote:
        first = remote.extend(steps(0, 3)).start
        with pytest.raises(tdstore.SchemaError, match="no episodes"):
            read()
        store.add_episode(steps(10, 3))
        expected = {"episode": {0, 1, 2}, "n_step": {0, 1, 10, 11, 12}}.get(reader, {0, 1, 10, 11})
        assert set(read()["number"].tolist()) == expected


@pytest.mark.parametrize("options", [{}, {"complete_only": True}], ids=str)
def test_slice_weights_count_a_shard_that_has_no_slice(store, options):
    store.add_episode(steps(0, 6), priority=4)
    sampler = tdstore.SliceSampler(store, 3, 4, by="priority", alpha=1, beta=1, eps=0, **options)
    assert (sampler.sample()["priority_weight"] == 1).all()
    with store.writer(1) as remote:
        remote.extend(steps(10, 4 if options else 2), priority=0.5)
        assert (sampler.sample()["priority_weight"] == 0.125).all()


def test_mixed_lengths_leave_a_stored_mask_alone(store):
    store.add_episode(steps(0, 6) | {"mask": torch.full((6,), 5)})
    with pytest.raises(tdstore.SchemaError, match="mask_key="):
        tdstore.SliceSampler(store, 2, [2, 4]).sample()
    batch = tdstore.SliceSampler(store, 2, [2, 4], mask_key="real").sample()
    assert (batch["mask"] == 5).all() and batch["real"].sum(1).tolist() == [2, 4]


@pytest.mark.parametrize("shard", [0, 1])
def test_updates_skip_padding_and_evicted_rows(nodes, path, shard):
    with ShardedStore(path, nodes=nodes[:2], capacity=4) as store, store.writer(shard) as writer:
        evicted, live = writer.extend(rows(0, 2)), writer.extend(rows(2, 4))
        store.update_priority([evicted[0], live[0], -1], [1000, 2, math.nan])
        assert store.priorities(live).tolist() == [2, 1]
        with store.writer(1 - shard) as other:
            assert store.priorities(other.add(rows(4, 5)[0])) == store.max_priority == 2
