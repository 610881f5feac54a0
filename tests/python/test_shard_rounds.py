"""The engine deals batches from many shards as one store would. Plain stores stand in for them."""

from contextlib import ExitStack

import numpy as np
import pytest
from steps import assert_fits

import tdstore
from tdstore import _native

SIZES = [0, 1, 600, 2, 0, *range(1, 27), 90]


class Shards:
    """Their rows are numbered throughout. `between` runs before each trip but the first."""

    def __init__(self, stack, sizes):
        self.stores = [stack.enter_context(tdstore.temporary(output="numpy")) for _ in sizes]
        for store, size, stop in zip(self.stores, sizes, np.cumsum(sizes), strict=True):
            store.extend({"number": np.arange(stop - size, stop)})
        self.samplers = [tdstore.PrioritizedSampler(s, 1, alpha=1, eps=0) for s in self.stores]
        self.dealer = _native.Dealer(b"buffer", len(sizes), self.samplers[0]._arguments[2])

    def draw(self, seed, rows, between=lambda: None):
        """The batch, and the trips that it took."""
        draws, trips = self.dealer.round(seed, 1, rows), 0
        while requests := draws.requests():
            if (trips := trips + 1) > 1:
                between()
            pools = {
                n: [_native.draw_pool(self.stores[n]._native, self.samplers[n]._native, *request)]
                for n, ((request,), _) in requests.items()
            }
            draws.receive(pools)
        return draws.join().take(0, rows, 1, "jagged", "numpy"), trips


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_rounds_fit_one_store_however_the_masses_jump_between_them(stack):
    shards, random = Shards(stack, SIZES), np.random.default_rng(0)
    # Every other round meets masses that are up to 16 times those that it expects.
    choices = [np.repeat(random.choice([0.5, 1, 8], len(SIZES)), SIZES) for _ in range(2)]
    ids = np.concatenate([np.arange(size) + (n << 52) for n, size in enumerate(SIZES)])
    drawn = [[], []]
    for seed in range(40):
        priorities = choices[seed // 2 % 2]
        for store, own in zip(shards.stores, np.split(priorities, np.cumsum(SIZES)), strict=False):
            if len(own):
                store.update_priority(store.ids, own)
        batch, trips = shards.draw(seed, 5000)
        assert trips == 2 - seed % 2
        assert (batch["index"] == ids[batch["number"]]).all()
        assert np.allclose(batch["priority_weight"], 0.5 / priorities[batch["number"]])
        drawn[seed // 2 % 2] += batch["number"].tolist()
    for numbers, priorities in zip(drawn, choices, strict=True):
        assert_fits(numbers, dict(enumerate(priorities)))


def test_a_round_is_not_empty_because_the_mass_moved_during_it(stack):
    def set_priorities(*priorities):
        for store, priority in zip(shards.stores, priorities, strict=True):
            store.update_priority([0], priority)

    shards = Shards(stack, [1, 1])
    set_priorities(1, 0)
    batch, _ = shards.draw(0, 5, between=lambda: set_priorities(0, 1))
    assert batch["number"].tolist() == [1] * 5
    set_priorities(0, 0)
    with pytest.raises(tdstore.EmptyError, match="no shard of 'buffer'"):
        shards.draw(1, 5)
