"""One handle: modes, the ring, reads and attributes."""

import gc
import json
import os
import random
import shutil

import numpy as np
import pytest
import torch
from helpers import files_of, numbers, rows
from tensordict import TensorDict

import tdstore


def test_modes(path):
    for mode in ("r", "r+"):
        with pytest.raises(FileNotFoundError, match="buffer"):
            tdstore.open(path, mode)
    assert not path.exists()
    with tdstore.open(path, "x", capacity=5) as store:
        assert (len(store), store.schema) == (0, None)
        assert store.add(rows(0, 1)[0]) == 0
        generation = store.generation
    with pytest.raises(FileExistsError):
        tdstore.open(path, "x")
    for count, mode in enumerate(("a", "r+"), 1):
        with tdstore.open(path, mode) as store:
            assert store.extend(rows(count, count + 1)) == range(count, count + 1)
            assert (store.capacity, store.generation) == (5, generation)
    with tdstore.open(path) as store:
        assert numbers(store[:]) == [0, 1, 2]
        with pytest.raises(tdstore.ReadOnlyError, match=r"r\+"):
            store.add(store[0])
        with pytest.raises(tdstore.BusyError):
            tdstore.open(path, "w")
    with tdstore.open(path, "w") as store:
        assert (len(store), store.capacity, store.schema) == (0, None, None)
        assert store.generation != generation
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("mode", ["a", "x", "w"])
def test_a_folder_with_other_files_is_left_alone(path, mode):
    path.mkdir()
    (path / "thesis.tex").write_text("mine")
    with pytest.raises(FileExistsError):
        tdstore.open(path, mode)
    assert os.listdir(path) == ["thesis.tex"]


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 9},
        {"dtypes": {"obs": torch.float64}},
        {"exclude": ["obs"]},
        {"example": {"other": 1}},
    ],
)
def test_options_that_contradict_the_store_are_errors(ring, options):
    tdstore.open(ring.path, "a", capacity=8, dtypes={"obs": torch.float32}, example=ring[0]).close()
    with pytest.raises(tdstore.Error, match=r"capacity 8|'obs'|'other'"):
        tdstore.open(ring.path, "a", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 0},
        {"capacity": 2.5},
        {"capacity": 2**70},
        {"mode": "rw"},
        {"timeout": -1},
        {"flush_interval": 0},
        {"lock_timeout": float("nan")},
        {"dtypes": {"x": float}},
        {"dtypes": {"x": "float31"}},
        {"exclude": [3]},
        {"example": {"shape": 1}},
    ],
)
def test_bad_options_create_nothing(path, options):
    with pytest.raises(ValueError, match=next(iter(options)) + "|key"):
        tdstore.open(path, **{"mode": "a"} | options)
    assert not path.exists()


def test_positions_and_ids(ring):
    assert (len(ring), ring.ids, ring.write_count) == (8, range(4, 12), 12)
    assert (numbers(ring[0]), numbers(ring[-1]), numbers(ring[np.int64(1)])) == (4, 11, 5)
    assert numbers(ring.take(torch.tensor([7, 0, -2]))) == [11, 4, 10]
    assert numbers(ring.get(np.array([4, 11, 4]))) == [4, 11, 4]
    assert numbers(ring.take([])) == []
    assert [numbers(row) for row in ring] == list(ring.ids)
    assert list(ring.get([5], keys=[("next", "done")]).keys(True, True)) == [("next", "done")]
    with pytest.raises(tdstore.EvictedError, match="row 3"):
        ring.get([5, 3])
    for read in (
        lambda: ring[8],
        lambda: ring[-9],
        lambda: ring.get([12]),
        lambda: ring.take([0, 8]),
    ):
        with pytest.raises(tdstore.OutOfRangeError):
            read()
    for index in (torch.tensor([1]), torch.tensor(1), [1], "obs"):
        with pytest.raises(TypeError, match=r"take.*get"):
            ring[index]
    with pytest.raises(TypeError, match="integers"):
        ring.take(torch.tensor([True, False]))
    with pytest.raises(KeyError, match="'typo'"):
        ring.take([0], keys=["typo"])


def test_slices_behave_as_a_lists_do(ring):
    ends = [None, -(10**30), -9, -3, 0, 2, 8, 10**30]
    for chosen in (
        slice(start, stop, step) for start in ends for stop in ends for step in (None, 3, -1, -2)
    ):
        assert numbers(ring[chosen]) == list(ring.ids)[chosen]


@pytest.mark.parametrize("capacity", [None, 1, 7])
def test_random_writes_and_reopens_agree_with_a_list(path, capacity):
    generator, written = random.Random(capacity), 0
    for _ in range(8):
        with tdstore.open(path, "a", capacity=capacity, example=rows(0, 1)[0]) as store:
            for _ in range(10):
                count = generator.randint(0, capacity or 3000)
                assert store.extend(rows(written, written + count)) == range(
                    written, written + count
                )
                written += count
                assert numbers(store[:]) == list(range(written))[-(capacity or written) :]


def test_a_batch_larger_than_the_ring_writes_nothing(ring):
    with pytest.raises(ValueError, match=r"9 rows.*capacity is 8"):
        ring.extend(rows(0, 9))
    assert ring.ids == range(4, 12)


def test_every_row_width_is_gathered_exactly():
    widths = [*range(1, 260), 1024, 1025, 5000, 70_000]
    data = TensorDict(
        {str(width): torch.randint(256, (60, width), dtype=torch.uint8) for width in widths}, [60]
    )
    with tdstore.temporary(40) as store:
        store.extend(data[:30])
        store.extend(data[30:])
        batch = store.sample(100)
    assert (batch.exclude("index") == data[batch["index"]]).all()


def test_long_narrow_columns_are_exact_across_laps_and_flushes(path):
    """Past two megabytes, such columns switch between writing through the mapping and pwrite."""
    with tdstore.open(path, "a", capacity=100_003) as store:
        for start in range(0, 250_000, 1000):
            store.extend(rows(start, start + 1000))
            if start % 60_000 == 0:
                store.flush()
        assert numbers(store[:]) == list(range(149_997, 250_000))
    assert tdstore.verify(path).ok


def test_samples_are_uniform_over_the_live_rows(ring):
    with tdstore.open(ring.path, seed=0) as store:
        batch = store.sample(80_000)
    assert numbers(batch) == batch["index"].tolist()
    counts = torch.bincount(batch["index"] - 4)
    assert len(counts) == 8
    assert ((counts - 10_000) ** 2 / 10_000).sum() < 24.3  # chi-squared, 7 degrees, p = 0.001


def test_seeds_reproduce(ring):
    first, again, other = (
        tdstore.open(ring.path, seed=seed).sample(50)["index"].tolist() for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_held_sample_is_never_overwritten(ring):
    kept = ring.sample(64)["obs"][3:]
    copy = kept.clone()
    for _ in range(50):
        ring.sample(64)["obs"].zero_()
    assert torch.equal(kept, copy)


def test_a_sample_can_be_written_back_and_a_stored_index_clashes(ring):
    assert len(ring.extend(ring.sample(3))) == 3
    assert list(ring.sample(1, keys=["index", "number"]).keys()) == ["number", "index"]
    with tdstore.temporary() as store:
        store.add({"index": 7})
        with pytest.raises(tdstore.SchemaError, match="index_key"):
            store.sample(1)
        assert store.sample(1, index_key="row").to_dict() == {"index": 7, "row": 0}
        assert list(store.sample(1, index_key=None).keys()) == ["index"]


def test_sampling_needs_rows_and_a_sane_size(ring):
    for size in (-1, 2**50, 2**70, 1.5):
        with pytest.raises(tdstore.ArgumentError):
            ring.sample(size)
    for example in (None, ring[0]):
        with tdstore.temporary(example=example) as store, pytest.raises(tdstore.EmptyError):
            store.sample(1)


def test_views_follow_the_store_and_keep_their_edits(ring):
    assert [numbers(part) for part in ring.segments()] == [[4, 5, 6, 7], [8, 9, 10, 11]]
    with pytest.raises(ValueError, match="position 4"):
        ring.view(2, 6)
    ring.view(0, 4)["obs"].zero_()
    assert numbers(ring[:4]) == numbers(ring.view(0, 4)) == [4, 5, 6, 7]
    view = ring.view(0, 2)
    assert view["obs"].untyped_storage().nbytes() == 2 * 17 * 4
    ring.add(rows(12, 13)[0])
    assert numbers(view) == [12, 5]


def test_a_view_can_be_written_to_its_own_store(ring):
    ring.extend(ring.view(1, 4))
    assert numbers(ring[-3:]) == [5, 6, 7]
    ring[2:5] = ring.view(1, 4)
    assert numbers(ring[1:5]) == [8, 8, 9, 10]


def test_views_outlive_growth_closing_and_deletion(path):
    store = tdstore.open(path, "a")
    store.extend(rows(0, 3))
    view = store.view(0, 3)
    store.extend(rows(3, 50_000))
    store.close()
    shutil.rmtree(path)
    del store
    gc.collect()
    assert numbers(view) == [0, 1, 2]


def test_a_growing_store_outgrows_its_mappings(path):
    with tdstore.open(path, "a", flush_interval=None) as writer, tdstore.open(path) as reader:
        for i in range(5):
            writer.add({"x": torch.full((40 << 20,), i, dtype=torch.uint8)})
            assert reader[i]["x"][-1] == i
        assert reader.take([0, 4])["x"][:, 5].tolist() == [0, 4]
        writer.clear()


def test_disk_use_follows_the_data(path):
    with tdstore.open(path, "a", capacity=10**12) as store:
        store.extend(rows(0, 70))
    assert sum(file.stat().st_blocks * 512 for file in path.rglob("*")) < 300_000


def test_only_the_keys_in_use_are_touched(path):
    with tdstore.temporary(dir=path) as store:
        store.add({f"key{i}": float(i) for i in range(1500)})
        for name in ("key7.memmap", ".tdstore/schema.json"):
            (store.path / name).unlink()
        with tdstore.open(store.path) as reader:
            assert reader.take([0], keys=["key1234"])["key1234"] == 1234
            with open("/proc/self/maps") as maps:
                mapped = [line for line in maps if ".memmap" in line and " r--s " in line]
                assert sum(str(path) in line for line in mapped) == 1
            with pytest.raises(tdstore.CorruptError, match=r"key7\.memmap"):
                reader[0]


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 5000)])
def test_the_index_is_rebuilt(ring, damage):
    ring.close()
    index = ring.path / ".tdstore" / "index.mdb"
    size = index.stat().st_size
    damage(index)
    before = files_of(ring.path)
    assert numbers(tdstore.open(ring.path)[0]) == 4
    assert files_of(ring.path) == before
    tdstore.open(ring.path, "r+").close()
    assert index.stat().st_size == size


def test_attrs_are_shared_and_saved(ring):
    ring.attrs["config"] = {"gamma": 0.99, "big": 10**30, "name": "é\n"}
    ring.attrs.update(step=3, gone=None)
    del ring.attrs["gone"]
    for name, value in [("x", object()), ("x", {1: 2}), (3, 1)]:
        with pytest.raises(tdstore.ArgumentError):
            ring.attrs[name] = value
    with pytest.raises(KeyError):
        del ring.attrs["gone"]
    with tdstore.open(ring.path) as other:
        assert other.attrs == {"config": {"gamma": 0.99, "big": 10**30, "name": "é\n"}, "step": 3}
        with pytest.raises(tdstore.ReadOnlyError):
            other.attrs["step"] = 4


def test_store_files_that_an_editor_saved_read_the_same(ring):
    ring.attrs["gamma"] = 0.99
    ring.close()
    (ring.path / ".tdstore" / "index.mdb").unlink()
    for file in ring.path.rglob("*.json"):
        file.write_text(
            json.dumps(json.loads(file.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n"
        )
    with tdstore.open(ring.path) as store:
        assert (numbers(store[0]), store.attrs["gamma"], store.verify().ok) == (4, 0.99, True)


def test_a_temporary_store_goes_with_its_creator():
    with tdstore.temporary(4) as store:
        store.extend(rows(0, 2))
        tdstore.open(store.path, "r+").close()
        other = tdstore.open(store.path, "r+")
        assert numbers(other[:]) == [0, 1]
    assert not store.path.exists()
    other.close()


def test_a_closed_store_says_so(ring):
    ring.close()
    ring.close()
    assert ring.closed
    assert "closed" in repr(ring)
    for call in (len, lambda store: store.sample(1), lambda store: store.add(TensorDict())):
        with pytest.raises(tdstore.ClosedError):
            call(ring)


def test_a_relative_path_survives_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tdstore.open("deep/er/\udcff\n", "a") as store:
        monkeypatch.chdir("/")
        store.extend(rows(0, 2))
        assert numbers(tdstore.open(store.path)[:]) == [0, 1]
