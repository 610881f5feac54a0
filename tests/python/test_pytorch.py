"""DataLoaders and notebooks. DDP is with the examples."""

from xml.etree import ElementTree

import pytest
import torch
from helpers import numbers, python, rows
from torch.utils.data import DataLoader, DistributedSampler, Subset

import tdstore


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_read_each_row_once_and_see_later_writes(path, method):
    with tdstore.open(path, "a", capacity=100) as store:
        store.extend(rows(0, 70))
        loader = DataLoader(
            store,
            batch_size=32,
            shuffle=True,
            num_workers=2,
            collate_fn=tdstore.collate,
            multiprocessing_context=method,
            persistent_workers=True,
        )
        batches = [numbers(batch) for batch in loader]
        assert [len(batch) for batch in batches] == [32, 32, 6]
        assert sorted(number for batch in batches for number in batch) == list(range(70))
        store.extend(rows(70, 130))
        assert sorted(number for batch in loader for number in numbers(batch)) == [*range(30, 130)]


def test_subsets_and_distributed_samplers_work_on_a_store(ring):
    def read(dataset, **options):
        loader = DataLoader(dataset, batch_size=3, collate_fn=tdstore.collate, **options)
        return [number for batch in loader for number in numbers(batch)]

    assert read(Subset(ring, [7, 0, 3, 4])) == [11, 4, 7, 8]
    shares = [read(ring, sampler=DistributedSampler(ring, 2, rank)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(4, 12))


def test_a_store_prints_a_summary(ring):
    ring.attrs["step"] = 3
    assert str(ring).splitlines() == [
        f"tdstore.Store {str(ring.path)!r}: 8 of 8 rows, ids 4 to 11, writable",
        "  key        dtype    row shape",
        "  number     int64    []",
        "  obs        float32  [17]",
        "  next/obs   float32  [17]",
        "  next/done  bool     [1]",
        "  attrs: {'step': 3}",
    ]
    cells = ElementTree.fromstring(ring._repr_html_()).iterfind("table/tr[5]/td")
    assert [cell.text for cell in cells] == ["next/done", "bool", "[1]"]
    ring.close()
    assert str(ring).endswith(": closed")


def test_a_summary_is_short_and_shows_keys_as_text():
    with tdstore.temporary() as store:
        assert "0 rows, growing" in str(store)
        assert "no keys until the first write" in store._repr_html_()
        odd = {"<b>&": 1, "two\nlines\x1b[2J": "text"}
        store.add(odd | {f"key{i}": torch.zeros(2) for i in range(100)})
        store.attrs["long"] = "<i>" * 1000
        page = ElementTree.fromstring(store._repr_html_())
        assert page.find("table/tr[2]/td").text == "<b>&"
        assert page.find("table/tr[3]/td[2]").text == "non-tensor"
        assert "\x1b" not in str(store)
        assert "and 62 more keys" in str(store)
        assert len(str(store).splitlines()) == 44
        assert len(str(store)) < 3000


def test_adapters_are_imported_on_first_use():
    script = """
import sys, tdstore
assert not {"torchrl", "stable_baselines3", "gymnasium"} & set(sys.modules)
assert tdstore.sb3.ReplayBuffer and "torchrl" not in sys.modules
assert not hasattr(tdstore, "absent")
"""
    result = python(script)
    assert (result.returncode, result.stderr) == (0, "")
