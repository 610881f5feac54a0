"""Files that stock tensordict 0.2 to 0.14 and TorchRL wrote."""

import hashlib
import shutil

import pytest
import tensordict
import torch
from helpers import FIXTURES, expected, files_of, raw_bytes
from tensordict import LazyStackedTensorDict

import tdstore

CASES = sorted(file.name.removesuffix(".expected.json") for file in FIXTURES.glob("*.json"))
LOADABLE = [
    name for name in CASES if expected(name)["format"] in ("memmap", "archive", "consolidated")
]
CHECKPOINTS = [name for name in CASES if expected(name)["format"].startswith("rb_")]


def entry_at(td, key):
    for name in key:
        td = td.tensordicts[name] if isinstance(name, int) else td.get(name)
    return td


def count_leaves(td):
    if type(td) is LazyStackedTensorDict:
        return sum(map(count_leaves, td.tensordicts))
    return sum(map(count_leaves, td.values())) if type(td).__name__ == "TensorDict" else 1


def check_leaf(value, leaf):
    if leaf["kind"] in ("tensor", "ragged"):
        if not isinstance(value, torch.Tensor):  # an old tensordict's UnbatchedTensor
            value = value.data
        assert str(value.dtype) == leaf["dtype"]
        if leaf["kind"] == "ragged":
            assert [list(part.shape) for part in value.unbind()] == leaf["shapes"]
        else:
            assert list(value.shape) == leaf["shape"]
        assert hashlib.sha256(raw_bytes(value)).hexdigest() == leaf["sha256"]
        return
    data = value.tolist() if leaf["kind"] == "non_tensor_stack" else value.data
    if leaf.get("pickled"):
        assert repr(data) == leaf["repr"]
    else:
        assert data == leaf["value"]
    assert list(value.batch_size) == leaf.get("batch_size", list(value.batch_size))


@pytest.mark.parametrize("name", LOADABLE)
def test_loads_with_the_expected_bytes(name):
    case = expected(name)
    source = FIXTURES / name / case.get("file", "")
    before = files_of(FIXTURES / name)
    leaves = [leaf for leaf in case["leaves"] if leaf["key"][0] not in ("shape", "device", "_type")]
    keys = [leaf["key"][0] for leaf in leaves] if name == "keys_reserved" else None
    td = tdstore.load(source, keys=keys, allow_pickle=bool(case["pickle_files"]))
    for node in case["nodes"]:
        assert list(entry_at(td, node["key"]).batch_size) == node["batch_size"]
    for leaf in leaves:
        check_leaf(entry_at(td, leaf["key"]), leaf)
    assert count_leaves(td) == len(leaves)
    assert files_of(FIXTURES / name) == before


@pytest.mark.parametrize(
    ("name", "key"), [("nontensor_pickle", "blob"), ("nontensor_stack_pickle", "blobs")]
)
def test_pickles_are_reported_by_key_and_never_opened(name, key):
    with pytest.raises(tdstore.UnsupportedError, match=f"'{key}'.*allow_pickle"):
        tdstore.load(FIXTURES / name)
    assert list(tdstore.load(FIXTURES / name, keys=["x"]).keys()) == ["x"]


def test_keys_that_their_writer_lost_are_reported():
    with pytest.raises(tdstore.UnsupportedError, match=r"'shape'.*'device'.*'_type'"):
        tdstore.load(FIXTURES / "keys_reserved")


@pytest.mark.parametrize("read", [tdstore.load, tdstore.open])
def test_the_pickled_layout_is_named(read):
    with pytest.raises(tdstore.UnsupportedError, match=r"0\.1 or 0\.2"):
        read(FIXTURES / "legacy_0_2_1")


def test_dimension_names_and_metadata_survive():
    assert tdstore.load(FIXTURES / "consolidated" / "data.bin").names == ["time"]
    assert isinstance(
        tdstore.load(FIXTURES / "metadata").get("info"),
        getattr(tensordict, "MetaData", tensordict.NonTensorData),
    )


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoints_open_in_place_oldest_first(name):
    case = expected(name)
    writer = case["json"]["writer/metadata.json"]
    store = tdstore.open(FIXTURES / name)
    count = case["len"] // (case["batch_size"] or [0, 1])[-1] if name == "rb_ndim2" else case["len"]
    assert (len(store), store.write_count) == (count, writer["write_count"])
    for leaf in case["leaves"]:
        if leaf["key"] == ["index"]:
            assert "index" not in store.schema
            continue
        file = FIXTURES.joinpath(name, "storage", *leaf["key"][:-1], leaf["key"][-1] + ".memmap")
        dtype = getattr(torch, leaf["dtype"].removeprefix("torch."))
        slots = torch.frombuffer(bytearray(file.read_bytes()), dtype=dtype).view(leaf["shape"])
        oldest_first = slots.roll(-writer["cursor"], 0)[-count:]
        assert torch.equal(store[:].get(tuple(leaf["key"])), oldest_first)
    assert store.sample(5)["index"].max() < store.write_count


def test_a_stock_directory_opens_as_a_read_only_store(tmp_path):
    folder = shutil.copytree(FIXTURES / "nested", tmp_path / "nested")
    before = files_of(folder)
    td, store = tdstore.load(folder), tdstore.open(folder)
    batch = store.sample(9)
    assert (batch.exclude("index") == td[batch["index"]]).all()
    assert batch["agents"].batch_size == (9, 2)
    store.view(0, 4)["obs"].zero_()
    assert (store[:] == td).all()
    for mode in ("r+", "a", "x", "w"):
        with pytest.raises(tdstore.Error, match='only with mode "r"'):
            tdstore.open(folder, mode)
    assert files_of(folder) == before
    store.snapshot(tmp_path / "store")
    with tdstore.open(tmp_path / "store", "r+") as copy:
        assert copy.add(td[0]) == 4


def test_entries_that_are_no_columns_are_named_when_opened_as_a_store():
    with pytest.warns(tdstore.StoreWarning, match="'(words|grid)'"):
        assert list(tdstore.open(FIXTURES / "nontensor_stack").schema) == ["x"]
