"""The rate limit, and scratch keys."""

import itertools
import os
import shutil
import signal

import pytest
import torch
from helpers import rows, running

import tdstore
from tdstore import RateLimit


def test_appends_and_samples_wait_for_each_other(path):
    limit = RateLimit(samples_per_insert=2, min_size=4, error_buffer=4)
    with tdstore.open(path, "x", capacity=100, rate_limit=limit, write_timeout=0) as store:
        store.extend(rows(0, 3))
        sampler = tdstore.UniformSampler(store, 1)
        with pytest.raises(tdstore.EmptyError, match="waits for 4"):
            sampler.sample(timeout=0.01)
        while store.can_append():
            store.extend(rows(0, 1))
        with pytest.raises(tdstore.FullError, match="2 more rows have been sampled"):
            store.extend(rows(0, 1))
        # The balance is 2 * 7, and a sampler goes on until that is more than 4 below 2 * 4.
        assert len(store) == 7
        store.get(store.ids)
        tdstore.open(path).sample(50)
        for _ in range(11):
            sampler.sample(timeout=0)
        assert not store.can_sample()
        with pytest.raises(tdstore.EmptyError, match="1 more rows have been appended"):
            store.sample(1, timeout=0)
        store.snapshot(path.parent / "copy")
        store.finish()
        assert list(sampler) == []
        store.rate_limit = None
        assert len(sampler.sample(timeout=0)) == 1
    with tdstore.open(path.parent / "copy", "r+") as copy:
        assert (copy.rate_limit, copy.can_sample()) == (limit, False)


def test_asking_whether_an_append_would_wait_does_not_lift_the_limit(path):
    with tdstore.open(path, "x", capacity=2, rate_limit=RateLimit(1), consumers=["idle"]) as store:
        store.extend(rows(0, 2))
        store.sample(5)
        assert not store.can_append() and not store.can_sample()


def test_a_prefetch_that_waits_for_the_limit_can_be_closed(path):
    with tdstore.open(path, "x", rate_limit=RateLimit(1)) as store:
        store.extend(rows(0, 1))
        with tdstore.prefetch(tdstore.UniformSampler(store, 4)) as ahead:
            next(ahead)
        assert not ahead._worker._thread.is_alive()


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        (RateLimit(0), "samples_per_insert"),
        (RateLimit(1, 9), "capacity of 8"),
        (RateLimit(1, 1, -1), "error_buffer"),
        (8, "RateLimit"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(ring, limit, words):
    with pytest.raises(tdstore.ArgumentError, match=words):
        ring.rate_limit = limit
    assert ring.rate_limit is None


@pytest.mark.parametrize("error_buffer", [0, 200])
def test_actors_and_a_learner_with_slices_and_scratch_latents_never_deadlock(path, error_buffer):
    """The first slice needs more rows than the limit would let the actors write."""
    steps, length = 600, 16

    def act():
        for step in range(steps):
            store.add({"step": step, "done": step % 40 == 39, "latent": torch.zeros(32)})

    def learn():
        sampled = 0
        for turn, batch in enumerate(tdstore.SliceSampler(store, 4, length)):
            assert (batch["step"].diff() == 1).all()
            assert (batch["latent"] == batch["latent"][..., :1]).all()
            store.update(batch["index"], {"latent": torch.full((4, length, 32), float(turn))})
            sampled += 4 * length
        assert abs(sampled - 8 * (3 * steps - 2)) <= error_buffer + 4 * length

    limit = RateLimit(samples_per_insert=8, min_size=2, error_buffer=error_buffer)
    with (
        tdstore.open(path, "x", capacity=256, rate_limit=limit, scratch=["latent"]) as store,
        running(learn, []),
    ):
        with running(act, [], [], []):
            pass
        store.finish()
    assert tdstore.verify(path).ok


def test_scratch_keys_are_whole_after_kills_and_zeros_in_a_copy_in_use(path):
    def write_back():
        for turn in itertools.count(2):
            store.update(store.ids, {"latent": torch.full((64, 4096), float(turn))})

    with tdstore.open(path, "x", capacity=64, scratch=["latent"]) as store:
        store.extend({"obs": torch.arange(64), "latent": torch.ones(64, 4096)})
        store.flush()
        for _ in range(10):
            before = store[0]["latent"][0]
            with running(write_back, [], succeed=False) as (learner,):
                while store[0]["latent"][0] == before:
                    assert len(store[:]["latent"].unique()) == 1
                os.kill(learner.pid, signal.SIGKILL)
            assert len(store[:]["latent"].unique()) == 1
            store.update(store.ids, {"latent": 1.0})
        copy = shutil.copytree(path, path.parent / "copy")
    with pytest.warns(tdstore.StoreWarning, match="scratch keys"), tdstore.open(copy) as found:
        assert (found[:]["obs"].tolist(), found[:]["latent"].any()) == (list(range(64)), False)
    assert tdstore.open(path)[:]["latent"].all()
