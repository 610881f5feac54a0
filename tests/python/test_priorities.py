import shutil

import numpy as np
import pytest
import torch
from helpers import files_of, rows, running
from steps import assert_fits, fit

import tdstore
from tdstore import PrioritizedSampler


@pytest.fixture
def store(path):
    """Ids 13 to 32 in a ring of 20."""
    with tdstore.open(path, "x", capacity=20) as store:
        store.extend(rows(0, 13))
        store.extend(rows(13, 33))
        yield store


def expected_weights(store, alpha, eps=1e-8):
    return dict(
        zip(store.ids, ((store.priorities().double() + eps) ** alpha).tolist(), strict=True)
    )


@pytest.mark.parametrize("alpha", [0, 0.6, 1, 2])
def test_draws_fit_as_priorities_and_rows_change(store, alpha):
    sampler = PrioritizedSampler(store, 60_000, alpha, seed=0, keys=["index"])
    for start in (33, 40, 47):
        sampler.sample(1)
        store.extend(rows(start, start + 7), priority=torch.arange(7) + 3)
        store.update_priority(list(store.ids)[::2], np.linspace(2, 9, 10))
        drawn = sampler.sample()["index"]
        assert_fits(drawn, expected_weights(store, alpha))
        assert fit(drawn, expected_weights(store, alpha + 0.2)) < 1e-4


def test_weights_agree_with_torchrl_and_its_checkpoint_opens_with_its_priorities(path, tmp_path):
    priorities = torch.rand(50, generator=torch.manual_seed(0)) * 10
    rl = pytest.importorskip("torchrl.data")
    theirs = rl.TensorDictPrioritizedReplayBuffer(
        alpha=0.7, beta=0.5, storage=rl.LazyTensorStorage(64)
    )
    store = tdstore.open(path, "x", capacity=64)
    for buffer in (theirs, store):
        buffer.extend(rows(0, 50))
        buffer.update_priority(torch.arange(50), priorities)
    sampled = theirs.sample(2000)
    weights = torch.zeros(50).index_put((sampled["index"],), sampled["priority_weight"])
    theirs.dumps(tmp_path / "checkpoint")
    opened = tdstore.open(tmp_path / "checkpoint")
    opened.snapshot(tmp_path / "copy")
    for source in (store, opened, tdstore.open(tmp_path / "copy")):
        torch.testing.assert_close(source.priorities(), priorities)
        assert source.max_priority == pytest.approx(priorities.max().item())
        sampler = PrioritizedSampler(source, 200, 0.7, 0.1)
        sampler.beta = 0.5
        batch = sampler.sample()
        known = weights[batch["index"]] > 0
        assert known.sum() > 150
        torch.testing.assert_close(batch["priority_weight"][known], weights[batch["index"]][known])


def test_new_rows_get_the_largest_priority_seen(store):
    assert store.priorities().tolist() == [1] * 20
    store.update_priority([20], [7.0])
    store.update_priority([20], [2.0])
    store.close()
    with tdstore.open(store.path, "r+") as reopened:
        assert reopened.priorities(reopened.add(rows(0, 1)[0])).item() == 7
        reopened.add(rows(0, 1)[0], priority=9)
        assert reopened.max_priority == 9
        reopened.clear()
        assert reopened.max_priority == 1


def test_another_process_sees_an_update(store):
    sampler = PrioritizedSampler(tdstore.open(store.path), 20_000, alpha=1, seed=0)
    sampler.sample()
    with running(lambda: store.update_priority([30], [171.0]), ()):
        pass
    assert (sampler.sample()["index"] == 30).float().mean() == pytest.approx(0.9, abs=0.01)


def test_stale_ids_and_padding_are_ignored(store):
    store.update_priority([12, 0, -1, -1], [1e6, 1e6, 1e6, float("nan")])
    assert store.priorities().tolist() == [1] * 20
    assert store.max_priority == 1
    with pytest.raises(tdstore.OutOfRangeError, match="id 33"):
        store.update_priority([20, 33], [5.0, 5.0])
    with pytest.raises(tdstore.EvictedError):
        store.priorities([12])
    assert store.priorities([20]).item() == 1


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -1e-9, 1e300])
def test_a_bad_priority_names_its_row_and_changes_nothing(store, bad):
    with pytest.raises(tdstore.ArgumentError, match="row 21 is"):
        store.update_priority([20, 21], [5.0, bad])
    with pytest.raises(tdstore.ArgumentError, match="row 1 of the batch"):
        store.extend(rows(0, 2), priority=[5.0, bad])
    assert (store.priorities().tolist(), store.ids, store.max_priority) == (
        [1] * 20,
        range(13, 33),
        1,
    )


def test_the_forms_that_priorities_come_in(store):
    ids = torch.tensor([20, 21, 20])
    for values in (
        torch.tensor([[9.0], [3.0], [2.0]], requires_grad=True) * 1,
        torch.tensor([9, 3, 2], dtype=torch.bfloat16),
        torch.tensor([[9.0, 0], [3, 0], [2, 0]])[:, 0],
        np.array([9, 3, 2]),
    ):
        store.update_priority(ids, 0)
        store.update_priority(ids.int(), values)
        assert store.priorities([20, 21]).tolist() == [2, 3]
    store.update_priority([[14, 15], [16, 17]], [4.0, 5.0])
    assert store.priorities([[14, 15], [16, 17]]).tolist() == [[4, 4], [5, 5]]
    with pytest.raises(tdstore.ArgumentError, match=r"shape \[3, 2\], and the ids \[3\]"):
        store.update_priority(ids, torch.ones(3, 2))
    with pytest.raises(tdstore.ReadOnlyError):
        tdstore.open(store.path).update_priority(ids, 1.0)


def test_the_tree_never_drifts(store):
    sampler = PrioritizedSampler(store, 64, alpha=1, eps=0)
    generator = np.random.default_rng(0)
    for _ in range(500):
        store.update_priority(sampler.sample()["index"], 10 ** generator.uniform(-30, 30, 64))
    store.update_priority(list(store.ids), 0)
    with pytest.raises(tdstore.EmptyError, match="every priority"):
        sampler.sample()
    store.update_priority([15], [2**-100])
    assert sampler._native.mass() == (2**-100, 2**-100)
    assert set(sampler.sample()["index"].tolist()) == {15}


def test_a_sampler_far_behind_and_a_store_that_outgrows_its_tree(path):
    for capacity in (None, 3000):
        with tdstore.open(path, "w", capacity=capacity) as store:
            store.extend(rows(0, 10))
            sampler = PrioritizedSampler(store, 50, alpha=1, eps=0)
            sampler.sample()
            store.extend(rows(10, 3000))
            assert sampler._native.mass()[0] == 3000
            store.update_priority([7], [5.0])
            store.update_priority(np.tile(np.arange(8, 3000), 400), 0)
            assert sampler._native.mass() == (12, 1)


def test_several_learners_agree_with_the_store_afterwards(path):
    store = tdstore.open(path, "x", capacity=500)
    store.extend(rows(0, 500))
    watcher = PrioritizedSampler(store, 8, alpha=1, eps=0)

    def learn():
        sampler = PrioritizedSampler(store, 64, alpha=0.5)
        for step in range(300):
            batch = sampler.sample()
            store.update_priority(batch["index"], (batch["number"] + step) % 16 + 1)
            store.add(batch[0])

    with running(learn, (), (), ()) as learners:
        while any(learner.is_alive() for learner in learners):
            watcher.sample()
    assert watcher._native.mass() == (
        store.priorities().sum().item(),
        store.priorities().min().item(),
    )


def test_a_reader_writes_nothing_and_a_copy_in_use_keeps_flushed_priorities(store, tmp_path):
    store.update_priority([20], [4.0])
    store.flush()
    shutil.copytree(store.path, tmp_path / "copy")
    before = files_of(tmp_path / "copy")
    copy = tdstore.open(tmp_path / "copy")
    assert PrioritizedSampler(copy, 4, alpha=1, eps=0)._native.mass()[0] == 23
    assert copy.max_priority == 4
    assert files_of(tmp_path / "copy") == before
