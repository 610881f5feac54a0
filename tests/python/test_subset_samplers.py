"""Samplers on subsets: how their draws are spread, their epochs, and their saved states."""

import pickle

import numpy as np
import pytest
import torch
from helpers import contents
from steps import assert_consecutive, assert_fits, steps, write_episodes

import tdstore
from tdstore import PrioritizedSampler, SliceSampler, UniformSampler


@pytest.fixture
def store(path):
    """A ring of 40 that has wrapped. It has ids 10 to 49, in episodes of 10 steps."""
    with tdstore.open(path, "x", capacity=40) as store:
        write_episodes(store, [10] * 5)
        yield store


@pytest.fixture
def early(store):
    """The first three steps of each episode."""
    return store.subset(where=[("step", "<", 3)])


EARLY = [row for row in range(10, 50) if row % 10 < 3]


def ids_of(batches):
    return [row for batch in batches for row in batch["index"].tolist()]


def test_uniform_draws_follow_updates_and_evictions(store, early):
    sampler = UniformSampler(early, 30_000, seed=0)
    assert sampler.store is early
    assert_fits(sampler.sample()["index"], dict.fromkeys(EARLY, 1))
    store.update([21, 29], {"step": torch.tensor([5, 0])})
    store.extend(steps(5, 0, 2))
    assert_fits(sampler.sample()["index"], dict.fromkeys({*EARLY, 29, 50, 51} - {10, 11, 21}, 1))


def test_draws_by_priority_follow_priorities_and_members(store, early):
    store.update_priority(torch.arange(10, 50), torch.arange(10.0, 50))
    sampler = PrioritizedSampler(early, 30_000, alpha=1, seed=0)
    assert_fits(sampler.sample()["index"], {row: row for row in EARLY})
    store.update([10, 29], {"step": torch.tensor([5, 0])})
    store.update_priority([11, 15], [70, 1e9])
    assert_fits(sampler.sample()["index"], {row: row for row in [*EARLY[1:], 29]} | {11: 70})


@pytest.mark.parametrize("by", ["step", "episode", "priority"])
@pytest.mark.parametrize("complete_only", [False, True])
@pytest.mark.parametrize("useless_episodes", [0, 300])
def test_slices_are_spread_over_the_members_that_can_start_one(
    path, by, complete_only, useless_episodes
):
    store = tdstore.open(path, "x")
    write_episodes(store, [10, 6, 10, 4] + [2] * useless_episodes)
    store.update_priority(torch.arange(30), torch.arange(1.0, 31))
    ids = [0, 2, 3, 6, 9, 11, 15, 16, 17, 28, *range(30, len(store))]
    options = {"by": by, "complete_only": complete_only, "alpha": 1, "seed": 0}
    sampler = SliceSampler(store.subset(ids=ids), 200, 4, **options)
    batch = torch.cat([sampler.sample() for _ in range(100)])
    assert_consecutive(batch)
    in_episode = {0: 4, 2: 4, 3: 4, 6: 4, 11: 1, 16: 2, 17: 2}
    masses = {
        row: {"step": 1, "episode": 1 / count, "priority": row + 1}[by]
        for row, count in in_episode.items()
    }
    assert_fits(batch["index"][:, 0], masses)


def test_an_empty_subset_or_one_without_starts_says_so(store):
    empty = store.subset(where=[("step", ">", 99)])
    for sampler in (
        UniformSampler(empty, 4),
        UniformSampler(empty, 4, replacement=False),
        PrioritizedSampler(empty, 4),
        SliceSampler(empty, 4, 2),
        SliceSampler(empty, 4, None),
    ):
        with pytest.raises(tdstore.EmptyError, match="subset"):
            sampler.sample()
    assert len(UniformSampler(empty, 4, replacement=False)) == 0
    late = store.subset(where=[("step", "==", 9)])
    for by in ("step", "episode", "priority"):
        with pytest.raises(tdstore.EmptyError, match="none of the 4 rows in this subset"):
            SliceSampler(late, 4, 2, by=by).sample()


def test_an_epoch_covers_the_members_at_its_start_that_are_members_still(store, early):
    sampler = UniformSampler(early, 5, replacement=False, seed=0)
    assert len(sampler) == 3
    first = ids_of([sampler.sample()])
    leaver = next(row for row in reversed(EARLY) if row not in first)
    store.update([leaver, 29], {"step": torch.tensor([5, 0])})
    store.extend(steps(5, 0, 1))
    assert sorted(first + ids_of(sampler)) == sorted({*first, *EARLY[1:]} - {leaver})
    assert sorted(ids_of(sampler)) == early.ids.tolist()


def test_every_order_of_an_epoch_is_as_likely(store):
    sampler = UniformSampler(store.subset(ids=[11, 30, 47]), 3, replacement=False, seed=0)
    orders = [tuple(sampler.sample()["index"].tolist()) for _ in range(6000)]
    assert len(set(orders)) == 6
    assert_fits(orders, dict.fromkeys(sorted(set(orders)), 1))


def test_ranks_share_out_the_members(early):
    samplers = [
        UniformSampler(early, 2, replacement=False, rank=rank, world_size=5) for rank in range(5)
    ]
    epochs = [list(sampler) for sampler in samplers]
    assert [len(epoch) for epoch in epochs] == [len(sampler) for sampler in samplers] == [2] * 5
    assert sorted(row for epoch in epochs for row in ids_of(epoch)) == EARLY


def test_an_epoch_resumes_on_the_same_members_and_starts_anew_on_others(path):
    store = tdstore.open(path, "x")
    write_episodes(store, [10] * 4)
    early = store.subset(where=[("step", "<", 3)])
    sampler = UniformSampler(early, 5, replacement=False, seed=0)
    sampler.sample()
    state = sampler.state_dict()
    rest = ids_of(sampler)

    def resumed(source):
        other = UniformSampler(source, 5, replacement=False)
        other.load_state_dict(state)
        return ids_of(other)

    write_episodes(store, [10])
    assert resumed(early) == rest
    store.update([1, 5], {"step": torch.tensor([5, 1])})
    with pytest.warns(UserWarning, match="begins a new epoch"):
        assert sorted(resumed(early)) == early.ids.tolist()
    with pytest.warns(UserWarning, match="begins a new epoch"):
        assert sorted(resumed(store)) == list(range(50))


def test_the_state_of_a_sampler_on_a_store_has_no_digest_and_loads_on_a_subset(store, early):
    on_store = UniformSampler(store, 5, replacement=False, seed=0)
    on_store.sample()
    assert "epoch_digest" not in on_store.state_dict()
    sampler = UniformSampler(early, 5, replacement=False)
    sampler.load_state_dict(on_store.state_dict())
    with pytest.warns(UserWarning, match="begins a new epoch"):
        assert sorted(ids_of(sampler)) == EARLY


@pytest.mark.parametrize(
    "make",
    [
        lambda source: UniformSampler(source, 64, windows={"obs": [1]}, future=["obs"], seed=0),
        lambda source: UniformSampler(source, 64, replacement=False, world_size=2),
        lambda source: PrioritizedSampler(source, 64, n_step=2, seed=0),
        lambda source: SliceSampler(source, 64, 1, by="episode", seed=0),
    ],
)
def test_a_sampler_on_a_subset_pickles_and_goes_on_from_its_state(early, make):
    sampler = make(early)
    sampler.sample()
    copy = pickle.loads(pickle.dumps(sampler))
    assert set(copy.sample()["index"].flatten().tolist()) <= set(EARLY)
    copy.load_state_dict(sampler.state_dict())
    assert contents(copy.sample()) == contents(sampler.sample())


def test_a_sampler_on_a_subset_outlives_a_resize(store, early):
    samplers = [kind(early, 200) for kind in (UniformSampler, PrioritizedSampler)]
    samplers.append(SliceSampler(early, 200, 1, by="episode"))
    for sampler in samplers:
        sampler.sample()
    store.resize(20)
    for sampler in samplers:
        assert set(sampler.sample()["index"].flatten().tolist()) == set(EARLY[6:])


@pytest.mark.parametrize(
    "options",
    [
        {"length": 3, "by": "episode"},
        {"length": [2, 5, 7] * 10, "by": "episode", "pad": True},
        {"length": 6, "complete_only": True},
        {"length": None, "complete_only": True},
    ],
)
def test_a_slice_sampler_that_has_followed_a_subset_draws_as_a_new_one_does(path, options):
    random = np.random.default_rng(0)

    def draw(sampler):
        try:
            return sampler.sample()["index"].tolist()
        except tdstore.EmptyError:
            return None

    with tdstore.open(path, "x", capacity=150, output="numpy") as store:
        store.add({"in": True, "done": False})
        subset = store.subset(where=[("in", "==", True)])
        old, batches = SliceSampler(subset, 30, seed=0, **options), 0
        for _ in range(300):
            rows = {"in": random.random(4) < 0.3, "done": random.random(4) < 0.08}
            store.extend(rows, stream=random.integers(3, size=4))
            store.update([random.choice(store.ids)], {"in": bool(random.integers(2))})
            if random.random() < 0.1:
                store.end_episode(random.integers(3))
            new = SliceSampler(subset, 30, **options)
            new.load_state_dict(old.state_dict())
            found = draw(old)
            assert found == draw(new)
            batches += found is not None
        assert batches > 200
