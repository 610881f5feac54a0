"""A sharded store that the first release wrote, which every later one must open."""

import json
import shutil

import pytest
import torch
from helpers import ROOT, files_of

import tdstore
from tdstore.ray import ShardedStore

GOLDEN = ROOT / "tests" / "format" / "golden" / "1" / "sharded"


@pytest.fixture
def copy(path):
    return shutil.copytree(GOLDEN / "store", path, copy_function=shutil.copyfile)


def test_a_golden_sharded_store_is_read_and_written(nodes, copy):
    saved = json.loads((GOLDEN / "sampler.json").read_text())
    with ShardedStore(copy, "r+", nodes=nodes[:2]) as store:
        ids = [0, 1, 2, *range(2**52 + 2, 2**52 + 6)]
        assert (len(store), store.get(ids)["b"][:, 0].tolist()) == (7, [0, -1, -2, -5, -6, -7, -8])
        sampler = tdstore.UniformSampler(store, 3, replacement=False)
        sampler.load_state_dict(saved["state"])
        rest = [n for batch in sampler for n in batch["a"][:, 0].tolist()]
        assert sorted(saved["drawn"] + rest) == [0, 1, 2, 5, 6, 7, 8]
        with store.writer(1) as writer:
            added = writer.add({"a": [9, 9], "b": [-9, -9], "next": {"junk": 1}})
        assert added == 2**52 + 6 and store.get([added])["a"].dtype == torch.int16


def test_a_newer_shard_is_refused_by_name(nodes, copy):
    for shard in copy.glob("shard-*"):
        with tdstore.open(shard, "r+") as store:
            store.attrs["tdstore.ray"] = {"version": 2}
    before = [files_of(shard) for shard in sorted(copy.glob("shard-*"))]
    with pytest.raises(tdstore.UnsupportedError, match=r"shard-.-of-2.* version 2.*upgrade"):
        ShardedStore(copy, "r+", nodes=nodes[:2])
    assert [files_of(shard) for shard in sorted(copy.glob("shard-*"))] == before
