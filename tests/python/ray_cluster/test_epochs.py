"""Sampling without replacement from shards."""

import itertools

import pytest
import torch
from helpers import numbers, rows

import tdstore
from tdstore.ray import ShardedStore


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"world_size": 4}], ids=str)
def test_an_epoch_covers_every_row_once(uneven, options):
    store, one = uneven
    seen = []
    for rank in range(options.get("world_size", 1)):
        sampler, plain = (
            tdstore.UniformSampler(target, 11, replacement=False, rank=rank, **options)
            for target in uneven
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
        batches = iter(tdstore.UniformSampler(store, 8, replacement=False, seed=0))
        first = numbers(next(batches))
        remote.extend(rows(100, 110))
        rest = [numbers(batch) for batch in batches]
        assert {len(batch) for batch in rest[:-1]} == {8}
        assert sorted(itertools.chain(*rest)) == sorted({*range(20), *range(30, 40)} - {*first})


def test_a_bad_state_is_refused_and_changes_nothing(uneven):
    sampler = tdstore.UniformSampler(uneven[0], 4, replacement=False)
    sampler.sample()
    state = sampler.state_dict()
    for name, value, words in [
        ("epoch", -1, "epoch"),
        ("epoch_rows_done", -4, "epoch_rows_done"),
        ("epoch_rows_done", 91, "epoch_rows_done"),
        ("epoch_batches_done", -1, "epoch_batches_done"),
        ("epoch_start", [0, "a", 0], "epoch_start"),
        ("epoch_start", [0, -3, 0], "first id"),
        ("epoch_start", [0, 61, 0], "end id"),
    ]:
        with pytest.raises(tdstore.ArgumentError, match=words):
            sampler.load_state_dict(state | {name: value})
        assert sampler.state_dict() == state
