"""Uniform sampling, epochs, and what all samplers share."""

import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import FORK, numbers, rows, running
from steps import assert_fits, write_episodes
from tensordict import TensorDict

import tdstore
from tdstore import PrioritizedSampler, SliceSampler, UniformSampler

KINDS = {
    "uniform": lambda store, **options: UniformSampler(store, 16, **options),
    "epochs": lambda store, **options: UniformSampler(store, 16, replacement=False, **options),
    "n_step": lambda store, **options: UniformSampler(store, 16, n_step=3, **options),
    "prioritized": lambda store, **options: PrioritizedSampler(store, 16, **options),
    "by_step": lambda store, **options: SliceSampler(store, 16, 3, **options),
    "by_episode": lambda store, **options: SliceSampler(store, 16, 3, by="episode", **options),
    "by_priority": lambda store, **options: SliceSampler(store, 16, 3, by="priority", **options),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pytest.fixture
def store(path):
    with tdstore.open(path, "x", capacity=100) as store:
        write_episodes(store, [30, 7, 50, 20, 2, 40])
        store.update_priority(list(store.ids), torch.rand(100, generator=torch.manual_seed(0)))
        yield store


def draws(sampler, count=9):
    return [sampler.sample()["index"].tolist() for _ in range(count)]


def filled(path, count, **options):
    store = tdstore.open(path, "x", **options)
    store.extend(rows(0, count))
    return store


@every_kind
def test_a_seed_reproduces_also_after_reopening_and_from_a_snapshot(store, make, tmp_path):
    first = draws(make(store, seed=1))
    assert first != draws(make(store, seed=2))
    assert draws(make(store)) != draws(make(store))
    store.close()
    reopened = tdstore.open(store.path)
    reopened.snapshot(tmp_path / "copy")
    for other in (reopened, tdstore.open(tmp_path / "copy")):
        assert draws(make(other, seed=1)) == first


@every_kind
def test_saved_state_goes_on_as_the_sampler_would_have(store, make):
    sampler = make(store)
    draws(sampler)
    write_episodes(store, [11, 4], 10)
    store.update_priority([100, 120], [5.0, 0.0])
    resumed = make(tdstore.open(store.path))
    resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    assert draws(resumed) == draws(sampler)
    with pytest.raises(tdstore.ArgumentError, match="has the keys"):
        resumed.load_state_dict({"seed": 1})


@every_kind
def test_ranks_forks_and_pickles_draw_differently(store, make):
    sampler = make(store, seed=1)
    draws(sampler)
    results = FORK.SimpleQueue()
    with running(lambda: results.put(draws(sampler, 2)), (), ()):
        seen = [results.get(), results.get()]
    seen += [draws(pickle.loads(pickle.dumps(sampler)), 2) for _ in range(2)]
    seen += [draws(make(store, seed=1, rank=rank, world_size=3), 2) for rank in range(3)]
    seen.append(draws(sampler, 2))
    assert len(set(map(str, seen))) == len(seen)


@every_kind
def test_keys_and_names(store, make):
    batch = make(store, keys=["step"], index_key="id").sample(4)
    assert len(batch) == 4
    assert set(batch.keys()) - {"priority_weight", "gamma", "steps_to_next_obs"} == {"step", "id"}
    assert torch.equal(store.get(batch["id"].flatten())["step"], batch["step"].flatten())
    with pytest.raises(tdstore.SchemaError, match=r"step.*index_key="):
        make(store, index_key="step").sample()
    store.extend(make(store).sample().reshape(-1))


@every_kind
def test_before_the_first_write_after_a_rebuild_and_after_close(path, make):
    store = tdstore.open(path, "x", capacity=50)
    sampler = make(store)
    with pytest.raises(tdstore.EmptyError):
        sampler.sample()
    write_episodes(store, [20])
    assert max(sampler.sample()["index"].flatten()) < 20
    store.clear()
    with pytest.raises(tdstore.EmptyError, match="no rows"):
        sampler.sample()
    store.resize(70)
    write_episodes(store, [20])
    assert min(sampler.sample()["index"].flatten()) >= 20
    store.close()
    with pytest.raises(tdstore.ClosedError):
        sampler.sample()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda store: UniformSampler(store, 0), "batch_size"),
        (lambda store: UniformSampler(store, 2**50).sample(), "memory"),
        (lambda store: UniformSampler(store, 4, drop_last=True), "replacement=False"),
        (lambda store: UniformSampler(store, 4, rank=2, world_size=2), "rank"),
        (lambda store: UniformSampler(store, 4, n_step=0), "n_step"),
        (lambda store: UniformSampler(store, 4, n_step=2, gamma=1.5), "gamma"),
        (lambda store: UniformSampler(store, 4, reward_key="obs"), "need n_step"),
        (lambda store: UniformSampler(store.path, 4), "tdstore.Store"),
        (lambda store: PrioritizedSampler(store, 4, alpha=float("nan")), "alpha"),
        (lambda store: PrioritizedSampler(store, 4, eps=-1), "eps"),
        (lambda store: setattr(PrioritizedSampler(store, 4), "beta", -1), "beta"),
        (lambda store: SliceSampler(store, 4, 0), "length"),
        (lambda store: SliceSampler(store, 4, 2.5), "length"),
        (lambda store: SliceSampler(store, 4, [2, 3]), "each of the 4 slices"),
        (lambda store: SliceSampler(store, 2, [2, 3]).sample(3), "2 values for 3 slices"),
        (lambda store: SliceSampler(store, 4, 2, by="time"), "by must be"),
        (lambda store: SliceSampler(store, 4, 2, stride=0), "stride"),
        (lambda store: SliceSampler(store, 2**20, 2**26, pad=True).sample(), "memory"),
    ],
)
def test_bad_options_are_named(store, make, message):
    with pytest.raises(tdstore.ArgumentError, match=message):
        make(store)


def test_uniform_draws_fit(store):
    batches = itertools.islice(UniformSampler(store, 5000, seed=0), 10)
    assert_fits(torch.cat([batch["index"] for batch in batches]), dict.fromkeys(store.ids, 1))
    with pytest.raises(TypeError, match="never ends"):
        len(UniformSampler(store, 1))


def test_rows_with_a_batch_size_of_their_own(path):
    store = tdstore.open(path, "x")
    store.extend(TensorDict({"done": torch.zeros(6, 3, 1, dtype=torch.bool)}, [6, 3]))
    batch = SliceSampler(store, 4, 2, by="priority", pad=True).sample()
    assert batch.shape == batch["mask"].shape == batch["priority_weight"].shape == (4, 2, 3)
    store.update_priority(batch["index"], torch.ones(4, 2))
    store.update_priority([[2, 2, 2]], [[5, 9, 0.1]])
    assert store.priorities(2).item() == 9


def test_an_epoch_covers_each_row_once(path):
    sampler = UniformSampler(filled(path, 1000), 64, replacement=False, seed=0)
    assert len(sampler) == 16
    first, second = ([numbers(batch) for batch in sampler] for _ in range(2))
    assert list(map(len, first)) == [64] * 15 + [40]
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(1000))
    assert first != second


def test_drop_last_no_shuffle_and_rolling_over(path):
    store = filled(path, 10)
    sampler = UniformSampler(store, 4, replacement=False, drop_last=True, shuffle=False)
    assert len(sampler) == 2
    assert draws(sampler, 3) == [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 2, 3]]
    assert [numbers(batch) for batch in sampler] == [[4, 5, 6, 7]]
    with pytest.raises(tdstore.EmptyError, match="10 rows, too few for a batch of 11"):
        sampler.sample(11)


def test_an_epoch_skips_evicted_rows_and_leaves_new_ones_to_the_next(path):
    store = filled(path, 20, capacity=20)
    batches = iter(UniformSampler(store, 4, replacement=False, seed=0))
    first = numbers(next(batches))
    store.extend(rows(20, 30))
    rest = [number for batch in batches for number in numbers(batch)]
    assert sorted(rest) == sorted(set(range(10, 20)) - set(first))


def test_every_order_of_an_epoch_is_as_likely(path):
    sampler = UniformSampler(filled(path, 4), 4, replacement=False, seed=0, keys=["index"])
    orders = list(map(tuple, draws(sampler, 12_000)))
    assert_fits(orders, dict.fromkeys(itertools.permutations(range(4)), 1))


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize(("count", "size"), [(96, 8), (97, 8), (101, 8), (7, 4), (7, 1)])
def test_ranks_get_disjoint_epochs_with_equal_batch_counts(path, count, size, seed):
    store = filled(path, 5, capacity=count)
    store.extend(rows(5, 5 + count))
    ranks = [
        pickle.loads(
            pickle.dumps(
                UniformSampler(store, size, replacement=False, seed=seed, rank=rank, world_size=3)
            )
        )
        for rank in range(3)
    ]
    shares = set()
    for _ in range(4):
        lengths = list(map(len, ranks))
        epochs = [[numbers(batch) for batch in sampler] for sampler in ranks]
        assert lengths == list(map(len, epochs)) == [lengths[0]] * 3
        assert all(0 < len(batch) <= size for epoch in epochs for batch in epoch)
        seen = [number for epoch in epochs for batch in epoch for number in batch]
        assert len(set(seen)) == len(seen)
        assert sorted(seen) == list(store.ids) or (size == 1 and len(seen) == 3 * lengths[0])
        shares.add(frozenset(itertools.chain(*epochs[0])))
    assert len(shares) > 1 or count < 10


def test_ranks_stay_disjoint_and_in_step_under_eviction(path):
    store = filled(path, 40, capacity=40)
    ranks = [
        iter(UniformSampler(store, 5, replacement=False, rank=rank, world_size=2))
        for rank in range(2)
    ]
    seen = [numbers(next(rank)) for rank in ranks]
    store.extend(rows(40, 70))
    seen += [numbers(batch) for rank in ranks for batch in rank]
    assert list(map(len, seen)) == [5] * 8
    assert len(set(itertools.chain(*seen))) == 40


def test_threads_share_an_epoch(path):
    sampler = UniformSampler(filled(path, 40_000), 2000, replacement=False)
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda _: numbers(sampler.sample()), range(20)))
    assert sorted(itertools.chain(*batches)) == list(range(40_000))
