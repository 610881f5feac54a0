import json
import os
import threading
import zipfile

import numpy as np
import pytest
import torch
from helpers import (
    HAS_OLD_TENSORDICT,
    contents,
    files_of,
    numbers,
    rows,
    skip_archives_of_old_tensordict,
)
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack

import tdstore


def edit_meta(folder, change):
    meta = json.loads((folder / "meta.json").read_text())
    change(meta)
    (folder / "meta.json").write_text(json.dumps(meta))


def test_edits_stay_private_unless_asked(path):
    tdstore.save(rows(0, 3), path)
    before = files_of(path)
    tdstore.load(path)["obs"].zero_()
    assert files_of(path) == before
    tdstore.load(path, mode="r+")["number"].fill_(7)
    assert tdstore.load(path)["number"].tolist() == [7, 7, 7]


def test_keys_choose_entries_and_leave_the_rest_unread(path):
    tdstore.save(rows(0, 3), path)
    (path / "obs.memmap").unlink()
    assert set(tdstore.load(path, keys=["number", ("next", "done")]).keys(True, True)) == {
        "number",
        ("next", "done"),
    }
    with pytest.raises(KeyError, match="next/typo"):
        tdstore.load(path, keys=[("next", "typo")])


def test_a_nested_dict_saves(path):
    tdstore.save({"a": np.arange(3), ("b", "c"): 1.5, "d": "text"}, path)
    td = tdstore.load(path)
    assert (td["a"].tolist(), td["b", "c"].item(), td["d"]) == ([0, 1, 2], 1.5, "text")


def test_a_save_holds_exactly_what_was_saved(path):
    tdstore.save(lazy_stack(list(rows(0, 5))), path)
    tdstore.save(lazy_stack(list(rows(0, 2))), path)
    assert numbers(tdstore.load(path)) == [0, 1]
    tdstore.save(rows(0, 5), path)
    loaded = tdstore.load(path)
    tdstore.save(loaded[2:], path)
    assert numbers(tdstore.load(path)) == [2, 3, 4]
    assert numbers(loaded) == [0, 1, 2, 3, 4]
    assert os.listdir(path.parent) == [path.name]


def test_loads_beside_saves_see_one_save(path):
    tdstore.save(rows(0, 3), path)
    savers = [
        threading.Thread(
            target=lambda: [tdstore.save(rows(i, i + 3), path, sync=False) for i in range(150)]
        )
        for _ in range(2)
    ]
    for saver in savers:
        saver.start()
    while any(saver.is_alive() for saver in savers):
        assert len(numbers(tdstore.load(path))) == 3
    assert numbers(tdstore.load(path)) == [149, 150, 151]
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("kind", ["folder", "file", "store", "stray", "other meta"])
def test_only_an_earlier_save_is_replaced(path, kind):
    if kind == "file":
        path.write_text("mine")
    elif kind == "store":
        tdstore.open(path, "x").close()
    elif kind == "stray":
        tdstore.save(rows(0, 1), path)
        (path / "next" / "notes.txt").write_text("mine")
    else:
        path.mkdir()
        (path / ("notes.txt" if kind == "folder" else "meta.json")).write_text("{}")
    before = files_of(path.parent)
    with pytest.raises(FileExistsError, match="buffer"):
        tdstore.save(rows(0, 2), path)
    assert files_of(path.parent) == before


def test_the_working_directory_and_an_archives_name_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for destination, named in [(".", "working directory"), ("data.tdz", "archive")]:
        with pytest.raises(tdstore.Error, match=named):
            tdstore.save(rows(0, 1), destination)
    assert os.listdir() == []


def test_a_link_to_a_save_stays_a_link(tmp_path):
    tdstore.save(rows(0, 1), tmp_path / "real")
    (tmp_path / "link").symlink_to("real")
    tdstore.save(rows(0, 2), f"{tmp_path}/link/")
    assert (tmp_path / "link").is_symlink()
    assert numbers(tdstore.load(tmp_path / "real")) == [0, 1]


X = torch.ones(2)
RAGGED = torch.nested.nested_tensor([X, X[:1]])


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ({"shape": X}, "'shape'"),
        ({"a": {"device": X}}, "'a/device'"),
        ({"_type": {"x": X}}, "'_type'"),
        ({"k": RAGGED, "k.shape": X}, "'k.shape'"),
        ({"meta.json": {"x": X}}, "'meta.json'"),
        ({"k": X, "k.memmap": {"x": X}}, "'k.memmap'"),
        ({".tdstore": {"x": X}}, "'.tdstore'"),
        ({" " * 83: X}, "255 bytes"),
        ({"\ud800": X}, "ud800"),
        ({"blob": NonTensorData(b"x")}, "'blob'.*allow_pickle"),
        ({"numbered": NonTensorData({1: 2})}, "'numbered'"),
        ({"s": X.to_sparse()}, "'s'"),
        ({tuple("a" * 70): X}, "limit of 64"),
    ],
)
def test_what_stock_would_lose_is_refused_before_writing(path, entries, named):
    with pytest.raises(tdstore.SchemaError, match=named):
        tdstore.save(TensorDict(entries, []), path)
    assert not os.listdir(path.parent)


def test_awkward_values_come_back_exactly(path):
    value = {"z": [float("inf"), -float("inf"), 10**30, 0.1], "NaN": "NaN\\", "a": float("nan")}
    lists = NonTensorStack(NonTensorData([1, 2]), NonTensorData([3, 4]))
    td = TensorDict({"value": NonTensorData(value, batch_size=[2]), "lists": lists}, [2])
    tdstore.save(td, path)
    assert contents(tdstore.load(path)) == contents(td)


def test_pickles_are_written_only_on_request(path):
    tensors = NonTensorStack(NonTensorData(torch.ones(3)), NonTensorData(torch.ones(4)))
    tdstore.save(
        TensorDict({"t": tensors, "b": NonTensorData(b"x", batch_size=[2])}, [2]),
        path,
        allow_pickle=True,
    )
    for td in (
        tdstore.load(path, allow_pickle=True),
        TensorDict.load_memmap(path, **{} if HAS_OLD_TENSORDICT else {"allow_pickle": True}),
    ):
        assert [len(tensor) for tensor in td.get("t").tolist()] == [3, 4]
        assert td["b"] == b"x"


@pytest.mark.parametrize(
    "dtype",
    sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str),
    ids=str,
)
def test_every_dtype_is_kept_bit_for_bit_or_refused_by_key(path, dtype):
    raw = torch.arange(32, dtype=torch.uint8) % 2
    if "torch.q" in str(dtype) or (
        str(dtype).rstrip("1234567") in ("torch.int", "torch.uint")
        and dtype
        not in (torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64)
    ):
        with pytest.raises(tdstore.SchemaError, match="'x'"):
            tdstore.save({"x": torch.empty(2, dtype=dtype)}, path)
        return
    tdstore.save({"x": raw.view(dtype)}, path)
    with tdstore.temporary() as store:
        store.add(tdstore.load(path))
        assert store[0]["x"].dtype == dtype
        assert torch.equal(store[0]["x"].view(torch.uint8), raw)


def test_jagged_tensors_save_as_ragged(path):
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(0, 3)], layout=torch.jagged)
    tdstore.save(TensorDict({"j": jagged}, [2]), path)
    assert contents(tdstore.load(path)["j"]) == contents(jagged)


def test_raw_and_escaped_names_are_not_confused(path):
    td = TensorDict({"a b": X, "a%20b": X * 2, "a%2520b": X * 3}, [2])
    tdstore.save(td, path)
    assert contents(tdstore.load(path)) == contents(td)
    for escaped, raw in [("a%20b", "a b"), ("a%2520b", "a%20b"), ("a%252520b", "a%2520b")]:
        (path / f"{escaped}.memmap").rename(path / f"{raw}.memmap")
    assert contents(tdstore.load(path)) == contents(td)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda path: os.truncate(path / "obs.memmap", 9), "obs.memmap.* 9 bytes"),
        (lambda path: (path / "obs.memmap").unlink(), "obs.memmap.* missing"),
        (lambda path: (path / "next" / "meta.json").unlink(), "next/meta.json"),
        (lambda path: (path / "meta.json").write_text("{"), "meta.json"),
        (lambda path: (path / "meta.json").write_text("[" * 100_000), "limit of 200"),
        (lambda path: (path / "meta.json").write_text('{"a": 1, "a": 1}'), "twice"),
        (
            lambda path: edit_meta(path, lambda m: m["obs"].update(shape=[2**40, 2**40])),
            "'obs'.*limit",
        ),
        (lambda path: edit_meta(path, lambda m: m["obs"].update(shape=[-1])), "'obs'.*negative"),
        (lambda path: edit_meta(path, lambda m: m["obs"].update(shape=[2.5])), "'obs'.*integer"),
        (lambda path: edit_meta(path, lambda m: m["obs"].update(dtype="torch.x")), "'obs'.*dtype"),
        (
            lambda path: edit_meta(path / "next", lambda m: m.update(shape=[2])),
            "'next'.*batch size",
        ),
        (lambda path: edit_meta(path, lambda m: m.update({"../outside": m["obs"]})), "%2Foutside"),
        (lambda path: edit_meta(path, lambda m: m.update({"..": m["next"]})), "%2E%2E"),
        (
            lambda path: ((path / "obs.memmap").unlink(), os.mkfifo(path / "obs.memmap")),
            "regular file",
        ),
    ],
)
def test_damage_is_an_error_that_names_the_file(path, damage, named):
    tdstore.save(rows(0, 3), path)
    (path.parent / "outside.memmap").write_bytes(bytes(1000))
    damage(path)
    before = files_of(path)
    for mode in ("r", "r+"):
        with pytest.raises(tdstore.CorruptError, match=named):
            tdstore.load(path, mode=mode)
    assert files_of(path) == before


def test_a_folder_that_holds_itself_is_refused(path):
    tdstore.save(rows(0, 1), path)
    (path / "loop").symlink_to(".")
    edit_meta(path, lambda meta: meta.update(loop={"type": "TensorDict"}))
    with pytest.raises(tdstore.Error, match="loop"):
        tdstore.load(path)


def test_a_meta_json_that_an_editor_saved_reads_the_same(path):
    tdstore.save(rows(0, 3), path)
    text = json.dumps(json.loads((path / "meta.json").read_text()), indent="\t", sort_keys=True)
    (path / "meta.json").write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert numbers(tdstore.load(path)) == [0, 1, 2]


def test_a_newer_stock_format_is_refused_by_name(path):
    tdstore.save(rows(0, 1), path)
    edit_meta(path, lambda meta: meta.update(_format_version=9))
    with pytest.raises(tdstore.UnsupportedError, match="version 9"):
        tdstore.load(path)


def test_an_archive_that_expands_hugely_is_refused(path):
    meta = {"x": {"dtype": "torch.uint8", "shape": [2**27]}, "_type": str(TensorDict)}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("meta.json", json.dumps(meta))
        archive.writestr("x.memmap", bytes(2**27))
    with pytest.raises(tdstore.UnsupportedError, match="2000 times"):
        tdstore.load(path)


@pytest.mark.parametrize("write", [TensorDict.save, TensorDict.consolidate])
def test_single_files_that_are_cut_short_are_errors(tmp_path, write):
    file = tmp_path / "data.tdz"
    if write is TensorDict.save:
        skip_archives_of_old_tensordict()
    write(rows(0, 3), file)
    for size in range(file.stat().st_size - 1, -1, -37):
        os.truncate(file, size)
        with pytest.raises(tdstore.CorruptError, match=r"data\.tdz"):
            tdstore.load(file)


def test_a_missing_path_is_a_file_not_found_error(path):
    with pytest.raises(FileNotFoundError, match="buffer"):
        tdstore.load(path)
