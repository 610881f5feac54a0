"""With pools, a learner's calls follow the rows that it consumes."""

import itertools
import time

import numpy as np
import pytest
import ray
import torch
from helpers import numbers, rows
from steps import assert_fits

import tdstore
from tdstore.ray import ShardedStore, _calls


@pytest.fixture
def calls(monkeypatch):
    """The methods of the calls that this process makes to actors."""
    made, send = [], _calls.Call.send

    def counted(call):
        made.append(call._message[1])
        send(call)

    monkeypatch.setattr(_calls.Call, "send", counted)
    return made


def filled(path, nodes, sizes, **options):
    store = ShardedStore(path, nodes=nodes, **options)
    for shard, stop in enumerate(np.cumsum(sizes).tolist()):
        with store.writer(shard) as writer:
            writer.extend(rows(stop - sizes[shard], stop))
    return store


@pytest.mark.parametrize("shards", [1, 2])
def test_calls_follow_the_batches_and_not_the_shards(nodes, path, calls, shards):
    # Older releases of Ray may attach this process to any node, whose shard then takes no calls.
    remote = [node for node in nodes if node != ray.get_runtime_context().get_node_id()]
    with filled(path, remote[:shards], [400] * shards, pool=8) as store:
        batches = iter(tdstore.PrioritizedSampler(store, 4, alpha=0))
        for step in range(2 * 160):
            if step == 160:
                calls.clear()
            store.update_priority(next(batches)["index"], 1)
        assert calls.count("draw") == 160 // 8
        # The timer adds some on a slow machine.
        assert 160 // 8 <= calls.count("update_priority") < 160 // 2
        calls.clear()
        epoch = list(tdstore.UniformSampler(store, 5, replacement=False))
        # The first batch is read by itself, from whichever shards have its rows.
        assert 1 <= calls.count("read") - len(epoch) // 8 <= shards
        assert sorted(numbers(torch.cat(epoch))) == list(range(400 * shards))


def test_pooled_batches_fit_one_stores_with_very_unequal_shards(nodes, path):
    """By rows the shards are 1 to 300 to 10, and their largest priorities 60 to 1 to 3."""
    with filled(path, nodes, [1, 300, 10], pool=4) as store:
        ids = np.concatenate([shard.ids for shard in store.shards])
        priorities = np.concatenate([[60], np.linspace(0.2, 1, 300), np.full(10, 3)])
        store.update_priority(ids, priorities)
        sampler = tdstore.PrioritizedSampler(store, 500, alpha=1, beta=1, eps=0, seed=0)
        batch = torch.stack(list(itertools.islice(sampler, 400)))
        assert_fits(batch["number"].reshape(-1), dict(enumerate(priorities)))
        weights = torch.tensor(0.2 / priorities).float()[batch["number"]]
        torch.testing.assert_close(batch["priority_weight"], weights)
        # Neighbours are independent, so a batch is not dealt shard by shard.
        masses = [60, priorities[1:301].sum(), 30]
        pairs = (store.shard_of(batch["index"]).reshape(-1, 2) * torch.tensor([3, 1])).sum(1)
        assert_fits(pairs, dict(enumerate(np.outer(masses, masses).flat)))


@pytest.mark.parametrize("options", [{"pool": 3}, {"ahead": 7}, {"ahead": 1}], ids=str)
def test_iteration_is_behind_by_at_most_ahead_batches(nodes, path, options):
    with filled(path, nodes[1:], [1, 1], **options) as store:
        assert store.ahead == options.get("ahead", 9)
        ids = [shard.ids[0] for shard in store.shards]
        batches = iter(tdstore.PrioritizedSampler(store, 8, eps=0))
        for turn in range(7):
            store.update_priority(ids, [turn % 2, 1 - turn % 2])
            # Each turn takes one more than a whole number of rounds, so it starts at a new point.
            later = list(itertools.islice(batches, 13 if store.ahead > 1 else 2))
            assert set(numbers(torch.cat(later[store.ahead :]))) == {1 - turn % 2}


def test_an_id_that_was_never_given_out_costs_no_other_held_update(nodes, path):
    ids = [0, 1 << 52, 2 << 52]
    with filled(path, [nodes[0], nodes[0], nodes[1]], [2, 2, 2], pool=50) as store:
        for shard in range(3):
            store.update_priority(ids, 2 + shard)
            store.update_priority([(shard << 52) + 9], 100)
            with pytest.raises(tdstore.OutOfRangeError, match=f"shard {shard}"):
                store.flush()
            assert store.priorities(ids).tolist() == [2 + shard] * 3
        assert store.max_priority == 4


def test_held_updates_arrive_in_order_without_another_call(nodes, path):
    with (
        filled(path, nodes[1:], [2, 2], pool=50) as store,
        tdstore.open(store.shards[1].path) as plain,
    ):
        ids, priority = torch.tensor([1 << 52, 0]), torch.ones(2)
        for value in (5, 7, 3):
            store.update_priority(ids, priority.fill_(value))
        ids.zero_(), priority.zero_()
        deadline = time.monotonic() + 60
        while plain.priorities().tolist() != [3, 1]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        with pytest.raises(tdstore.OutOfRangeError):
            store.update_priority([2 << 52], 1)
        store.update_priority([9], 1)
        with pytest.raises(tdstore.OutOfRangeError):
            store.flush()
        store.update_priority([1], 8)
        assert store.priorities(store.writer(1).add(rows(4, 5)[0])) in (7, 8)
        assert store.priorities(store.writer(1).add(rows(5, 6)[0])) == 8
        store.update_priority([(1 << 52) + 1], 2)
        store.close()
        assert plain.priorities([1]) == 2


@pytest.mark.parametrize(
    "options", [{}, {"replacement": False}, {"replacement": False, "world_size": 3}], ids=str
)
def test_a_pooled_sampler_resumes(nodes, path, options):
    def take(sampler, count):
        return [numbers(batch) for batch in itertools.islice(sampler, count)]

    with filled(path, nodes[:2], [90, 41], pool=2) as store:
        whole, stopped, resumed = (
            tdstore.UniformSampler(store, 4, seed=seed, **options) for seed in (1, 1, 2)
        )
        first = take(stopped, 3)
        resumed.load_state_dict(stopped.state_dict())
        assert first + take(resumed, 40) == take(whole, 43)
