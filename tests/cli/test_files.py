"""Every import starts from a file that the format's own library wrote, which reads every export."""

import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import time
import zipfile

import h5py
import numpy as np
import pytest
import tensordict
import torch
from command import cli, cli_json, refusal
from helpers import (
    FIXTURES,
    FORK,
    HAS_OLD_TENSORDICT,
    contents,
    files_of,
    numbers,
    raw_bytes,
    rows,
    running,
    skip_archives_of_old_tensordict,
)
from safetensors.torch import load_file, save_file
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack

import tdstore

NUMPY_TYPES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64"
NUMPY_TYPES += " complex64 complex128"
SAFE_TYPES = NUMPY_TYPES.replace("complex128", "bfloat16 float8_e4m3fn float8_e5m2")
SAFE_TYPES += " float8_e4m3fnuz float8_e5m2fnuz"


def nested(flat):
    tensors = {tuple(name.split("/")): torch.as_tensor(value) for name, value in flat.items()}
    return TensorDict(tensors).auto_batch_size_(1)


def as_tensors(value):
    if isinstance(value, dict):
        return {key: as_tensors(item) for key, item in value.items()}
    return torch.tensor(value)


def read_json_lines(file):
    lines = [json.loads(line, parse_constant=pytest.fail) for line in file.read_text().splitlines()]
    return torch.stack([TensorDict(as_tensors(line)) for line in lines])


def save_archive(td, file, **options):
    skip_archives_of_old_tensordict()
    td.save(file, **options)


READERS = {
    "": TensorDict.load_memmap,
    ".tdz": TensorDict.load_memmap,
    ".npz": lambda file: nested(np.load(file)),
    ".safetensors": lambda file: nested(load_file(file)),
    ".jsonl": read_json_lines,
}
WRITERS = {
    "memmap": lambda td, file: td.memmap(file),
    "stored.tdz": save_archive,
    "deflated.tdz": lambda td, file: save_archive(td, file, compression="deflate"),
    "consolidated": lambda td, file: td.consolidate(file),
    "stored.npz": lambda td, file: np.savez(file, **td.flatten_keys("/").numpy()),
    "deflated.npz": lambda td, file: np.savez_compressed(file, **td.flatten_keys("/").numpy()),
    "safetensors": lambda td, file: save_file(td.flatten_keys("/").to_dict(), file),
}


def stored(path):
    with tdstore.open(path) as store:
        assert store.verify().ok
        return store[:]


@pytest.mark.parametrize("suffix", READERS)
def test_exports_are_read_by_their_libraries(ring, tmp_path, suffix):
    skip_archives_of_old_tensordict(suffix)
    out = tmp_path / f"out{suffix}"
    before = files_of(ring.path)
    assert cli_json("export", ring.path, out)["rows"] == 8
    assert contents(READERS[suffix](out)) == contents(rows(4, 12))
    assert "--force" in refusal("export", ring.path, out)
    cli(
        "export",
        ring.path,
        out,
        "--force",
        "--rows=-6::2",
        "-k",
        "number",
        "next",
        "-x",
        "next/obs",
    )
    wanted = rows(4, 12)[2::2].select("number", ("next", "done"))
    assert contents(READERS[suffix](out)) == contents(wanted)
    assert (files_of(ring.path), sorted(os.listdir(tmp_path))) == (before, ["buffer", out.name])


@pytest.mark.parametrize("name", WRITERS)
def test_imports_start_from_their_libraries_files(tmp_path, path, name):
    data = rows(0, 20_000)  # several chunks
    WRITERS[name](data, tmp_path / name)
    assert tdstore.import_data(tmp_path / name, path) == tdstore.ConvertReport(20_000, None)
    assert contents(stored(path)) == contents(data)
    assert cli_json("info", tmp_path / name)["rows"] == 20_000
    assert cli_json("show", tmp_path / name, "-r", "-1")["data"]["obs"] == [[19_999] * 17]
    assert "--force" in refusal("import", tmp_path / name, path)
    cli("import", tmp_path / name, path, "--force", "--rows", "5:9", "--capacity", "1e3")
    assert (numbers(stored(path)), tdstore.open(path).capacity) == ([5, 6, 7, 8], 1000)


@pytest.mark.parametrize(("suffix", "types"), [(".npz", NUMPY_TYPES), (".safetensors", SAFE_TYPES)])
def test_every_dtype_keeps_its_bits_both_ways(tmp_path, path, suffix, types):
    bits = torch.randint(0, 256, (3, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
    data = {name: bits.clone().view(getattr(torch, name)) for name in types.split()}
    data |= {"bool": bits[:, 0] > 127, "é 世": torch.ones(3, 0)}
    WRITERS["stored.npz" if suffix == ".npz" else "safetensors"](
        TensorDict(data, [3]), tmp_path / f"in{suffix}"
    )
    tdstore.import_data(tmp_path / f"in{suffix}", path, end_keys=[])
    tdstore.export_data(path, tmp_path / f"out{suffix}")
    assert contents(READERS[suffix](tmp_path / f"out{suffix}")) == contents(TensorDict(data, [3]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_as_numpy_really_holds_them(tmp_path, path, save):
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    arrays = {
        "transposed": cube.T,
        "big_endian": cube.T.astype(">i4", order="F"),
        "complex": (np.arange(4) + 2j).astype(">c8"),
    }
    odd = {
        "gamma": 0.99,
        "notes": np.array([{}] * 4),
        "short": np.ones(3),
        "at": np.zeros(4, "M8[s]"),
    }
    save(tmp_path / "in.npz", **arrays, **odd, words=np.array(["a", "é世😀", "", 'q"']))
    assert cli_json("show", tmp_path / "in.npz")["data"]["words"] == ["a", "é世😀", "", 'q"']
    for key in odd:
        assert f"'{key}'" in refusal("import", tmp_path / "in.npz", path, "-k", *arrays, key)
    cli("import", tmp_path / "in.npz", path, "--exclude", *odd, "words")
    for key, array in arrays.items():
        assert stored(path)[key].tolist() == array.tolist()


@pytest.mark.parametrize("suffix", ["", ".tdz"])
@pytest.mark.skipif(HAS_OLD_TENSORDICT, reason="it cannot save a key with a slash")
def test_tensordicts_own_formats_keep_every_kind_of_entry(tmp_path, suffix):
    parts = [torch.rand(n, 2) for n in (3, 0, 1, 2)]
    data = TensorDict(
        {
            "ragged": torch.nested.nested_tensor(parts),
            "words": NonTensorStack("a", "b\n", "é", "d"),
            "shared": "one",
            "a/b ..": TensorDict({"pos": torch.rand(4, 3, 2)}, [4, 3]),
            "stack": lazy_stack([TensorDict({"x": part}) for part in parts]),
        },
        [4],
    )
    data.memmap(tmp_path / "in")
    tdstore.export_data(tmp_path / "in", tmp_path / f"all{suffix}")
    assert contents(TensorDict.load_memmap(tmp_path / f"all{suffix}")) == contents(data)
    tdstore.export_data(tmp_path / "in", tmp_path / f"some{suffix}", rows=slice(1, None))
    some = TensorDict.load_memmap(tmp_path / f"some{suffix}")
    assert (some["words"], some["a/b .."].batch_size) == (["b\n", "é", "d"], (3, 3))
    assert (
        raw_bytes(some["ragged"])
        == raw_bytes(some["stack", "x"])
        == raw_bytes(torch.cat(parts[1:]))
    )
    cli("export", tmp_path / "in", tmp_path / "out.jsonl", "-r", "2")
    line = json.loads((tmp_path / "out.jsonl").read_text())
    assert (line["words"], line["shared"]) == ("é", "one")
    assert torch.tensor(line["stack"]["x"]).equal(parts[2])


def test_archives_are_sound_and_aligned_for_mapping(ring, tmp_path):
    cli("export", ring.path, tmp_path / "out.tdz")
    whole = (tmp_path / "out.tdz").read_bytes()
    with zipfile.ZipFile(tmp_path / "out.tdz") as archive:
        assert archive.testzip() is None
        for entry in archive.infolist():
            assert whole.index(archive.read(entry), entry.header_offset) % 64 == 0
    assert numbers(tdstore.load(tmp_path / "out.tdz")) == list(range(4, 12))


@pytest.mark.parametrize("name", ["stored.npz", "deflated.npz", "deflated.tdz"])
def test_archives_can_be_read_in_any_order(tmp_path, name):
    """Reading from the start for each row would take these minutes."""
    count = 200_000
    ids = torch.arange(count)
    source, out = tmp_path / name, tmp_path / "out.npz"
    WRITERS[name](TensorDict({"x": ids, ("collector", "traj_ids"): ids % 5000}, count), source)
    cli("export", source, out, "--rows", "::-1")
    assert np.array_equal(np.load(out)["x"], ids.flip(0))
    cli("export", source, out, "--by-episode", "--force")
    assert np.array_equal(np.load(out)["x"], ids.view(-1, 5000).T.flatten())


@pytest.mark.parametrize("widths", [(2, 2), (1, 3)])
def test_a_lazy_stack_of_trajectories_converts_whole(tmp_path, path, widths):
    members = [
        TensorDict(
            x=torch.arange(3.0 * width).view(3, width) + i,
            task=NonTensorData(f"task {i}", batch_size=[3]),
            said=NonTensorStack(*(f"{i}.{step}" for step in range(3))),
            batch_size=[3],
        )
        for i, width in enumerate(widths)
    ]
    source = tmp_path / "stack"
    lazy_stack(members).memmap(source)
    cli("import", source, path)
    cli("export", source, tmp_path / "out", "--rows", "0:2")
    TensorDict.load_memmap(tmp_path / "out")
    for converted in (path, tmp_path / "out"):
        assert cli_json("show", converted)["data"] == {
            "x": [member["x"].tolist() for member in members],
            "task": [["task 0"] * 3, ["task 1"] * 3],
            "said": [["0.0", "0.1", "0.2"], ["1.0", "1.1", "1.2"]],
        }


def test_other_zip_files_are_named_for_what_they_are(tmp_path, path):
    rows(0, 4).memmap(tmp_path / "saved")
    zipped = shutil.make_archive(tmp_path / "saved", "zip", tmp_path, "saved")
    assert "unzip it" in refusal("import", zipped, path)
    torch.save({"x": torch.ones(3)}, tmp_path / "rows.pt")
    assert "torch.save" in refusal("import", tmp_path / "rows.pt", path)


def test_sound_files_of_other_formats_are_not_called_damaged(tmp_path):
    (tmp_path / "rows.pkl").write_bytes(pickle.dumps({"x": np.ones(3)}))
    (tmp_path / "rows.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    for suffix, named in {"pkl": "pickle.load", "safetensors": "git lfs pull"}.items():
        file = tmp_path / f"rows.{suffix}"
        assert named in refusal("info", file)
        for read in (
            tdstore.open,
            tdstore.load,
            lambda file: tdstore.import_data(file, tmp_path / "out"),
        ):
            with pytest.raises(tdstore.UnsupportedError, match=named):
                read(file)


def test_formats_that_only_an_import_reads_say_so(ring, tmp_path):
    with h5py.File(tmp_path / "rows.hdf5", "w") as file:
        file["x"] = np.ones(3)
    np.save(tmp_path / "rows.npy", np.ones(3))
    cli("export", ring.path, tmp_path / "rows.jsonl")
    for suffix in ("hdf5", "npy", "jsonl"):
        for read in (tdstore.open, tdstore.load):
            with pytest.raises(tdstore.UnsupportedError, match="import_data"):
                read(tmp_path / f"rows.{suffix}")


@pytest.mark.skipif(not hasattr(tensordict, "to_safetensors"), reason="tensordict is too old")
def test_tensordicts_own_safetensors_keep_their_structure(tmp_path, path):
    data = TensorDict(
        {
            "a.b": torch.rand(8, 3),
            "agents": TensorDict(pos=torch.rand(8, 2, 5), batch_size=[8, 2]),
            "next": {"done": (torch.arange(8) % 4 == 3)[:, None]},
            "task": "pick",
        },
        [8],
    )
    file = tmp_path / "in.safetensors"
    tensordict.to_safetensors(data, file)
    tdstore.import_data(file, path)
    with tdstore.open(path) as store:
        assert contents(store[:].exclude("task")) == contents(data.exclude("task"))
        assert (store[:]["agents"].batch_size, store[7]["task"]) == ((8, 2), "pick")
        assert ([episode.length for episode in store.episodes], dict(store.attrs)) == ([4, 4], {})
    tdstore.export_data(file, tmp_path / "out")
    assert contents(TensorDict.load_memmap(tmp_path / "out")) == contents(data)


def test_other_metadata_named_tensordict_is_an_attribute_or_an_error(tmp_path, path):
    file, arrays = tmp_path / "in.safetensors", {"done": torch.ones(2)}
    save_file(arrays, file, {"tensordict": "0.14"})
    tdstore.import_data(file, path)
    assert dict(tdstore.open(path).attrs) == {"tensordict": "0.14"}
    for version, keys, named in [
        (2, {}, "version 2"),
        (1, {}, "does not list 'done'"),
        (1, {"x": {"tensor": "x"}}, "lists 'x'"),
        (1, {"done": {"tensor": "done"}}, "batch size [3]"),
    ]:
        document = {"version": version, "root": {"batch_size": [3], "keys": keys}}
        save_file(arrays, file, {"tensordict": json.dumps(document)})
        assert named in refusal("info", file)


def test_running_out_of_memory_says_what_to_do(tmp_path):
    # An array in Fortran order is inflated whole.
    np.savez_compressed(tmp_path / "in.npz", x=np.zeros((1000, 100_000), np.uint8, order="F"))

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (50 << 20, 50 << 20))

    message = cli("stats", tmp_path / "in.npz", status=2, preexec_fn=limit).stderr
    assert "out of memory" in message


def test_a_choice_that_leaves_no_key_replaces_nothing(ring, tmp_path):
    cli("export", ring.path, tmp_path / "out.npz")
    options = ["--force", "--keys", "next/obs", "--exclude", "next"]
    assert "is excluded" in refusal("export", ring.path, tmp_path / "out.npz", *options)
    cli("diff", ring.path, tmp_path / "out.npz")


def test_weights_have_no_rows_and_still_convert(tmp_path):
    weights = TensorDict.from_module(torch.nn.Linear(3, 5)).data.set("steps", torch.tensor(7))
    weights.set("table", torch.rand(400_000)).memmap(tmp_path / "in")
    assert tdstore.export_data(tmp_path / "in", tmp_path / "out", format="safetensors").rows is None
    assert contents(TensorDict(load_file(tmp_path / "out"))) == contents(weights)
    cli("diff", tmp_path / "in", tmp_path / "out")


def test_json_lines_are_strict_and_exact(tmp_path):
    values = torch.tensor([0.1, -0.0, 1e-45, 3.4e38, float("nan"), float("inf")])
    TensorDict({"x": values, 'a"\n': torch.full((6,), 2**63 - 1)}, [6]).memmap(tmp_path / "in")
    cli("export", tmp_path / "in", tmp_path / "out.jsonl")
    text = (tmp_path / "out.jsonl").read_text()
    lines = [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]
    assert raw_bytes(torch.tensor([float(line["x"]) for line in lines])) == raw_bytes(values)
    assert lines[0]['a"\n'] == 2**63 - 1


@pytest.mark.parametrize(
    ("fixture", "options", "named"),
    [
        ("dtypes", ["npz"], "'bfloat16'"),
        ("dtypes", ["safetensors"], "'complex32'"),
        ("ragged_strided", ["npz"], "ragged"),
        ("nontensor_stack", ["safetensors"], "'words'"),
        ("nontensor_stack", ["torchrl"], "'words'"),
        ("nontensor_pickle", ["memmap"], "'blob'"),
        ("unbatched", ["jsonl"], "'table'"),
        ("lazy_stack", ["tdz", "--rows", ":1"], "lazy stack"),
        ("keys_reserved", ["tdz"], "'shape'"),
    ],
)
def test_what_a_format_cannot_hold_is_named(tmp_path, fixture, options, named):
    assert named in refusal("export", FIXTURES / fixture, tmp_path / "out", "--format", *options)
    assert os.listdir(tmp_path) == []


def test_names_that_a_format_cannot_hold(tmp_path, path):
    tdstore.save({"..": {"x": torch.ones(1)}, "__metadata__": torch.ones(1)}, path)
    assert "'../x'" in refusal("export", path, tmp_path / "out.npz")
    assert "'__metadata__'" in refusal("export", path, tmp_path / "out.safetensors")
    np.savez(tmp_path / "in.npz", shape=np.ones(2))
    assert "'shape'" in refusal("import", tmp_path / "in.npz", tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["buffer", "in.npz"]


def test_force_replaces_only_the_same_kind_of_thing(ring, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    (tmp_path / "link.npz").symlink_to(tmp_path / "nowhere")
    before = files_of(tmp_path)
    source = FIXTURES / "nested"
    assert "link to nothing" in refusal("export", source, tmp_path / "link.npz")
    assert "is a store" in refusal("export", source, ring.path, "--force")
    assert "has it open" in refusal("import", source, ring.path, "--force")
    for verb, *options in (["import"], ["export"], ["export", "--format", "npz"]):
        assert "will not replace" in refusal(verb, source, tmp_path / "mine", "--force", *options)
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("name", ["../up.npy", "/root.npy", "a/../../up.npy", "..\\up.npy"])
@pytest.mark.parametrize("writer", ["stored.npz", "stored.tdz"])
def test_archives_that_name_paths_outside_are_refused(tmp_path, path, name, writer):
    WRITERS[writer](rows(0, 2), tmp_path / writer)
    with zipfile.ZipFile(tmp_path / writer, "a") as archive:
        archive.writestr(name, b"")
    assert "outside the archive" in refusal("import", tmp_path / writer, path)
    assert os.listdir(tmp_path) == [writer]


def test_an_archive_that_expands_hugely_is_refused(tmp_path, path):
    archive = zipfile.ZipFile(tmp_path / "in.npz", "w", zipfile.ZIP_BZIP2)
    with archive, archive.open("x.npy", "w") as entry:
        np.save(entry, np.zeros(70 << 20, np.uint8))
    assert "2000 times its size" in refusal("import", tmp_path / "in.npz", path)


@pytest.mark.parametrize("name", ["stored.npz", "deflated.npz", "deflated.tdz", "safetensors"])
def test_damaged_files_are_errors(tmp_path, path, name):
    WRITERS[name](TensorDict({"x": torch.rand(40_000)}, [40_000]), tmp_path / name)
    whole = bytearray((tmp_path / name).read_bytes())
    (tmp_path / name).write_bytes(whole[:-9])
    assert name in refusal("import", tmp_path / name, path)
    if name != "safetensors":  # which has no checksum
        whole[100_000] ^= 1
        (tmp_path / name).write_bytes(whole)
        assert "damaged" in refusal("import", tmp_path / name, path)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("suffix", READERS)
def test_a_failed_write_keeps_the_earlier_export(tmp_path, suffix):
    rows(0, 2000).memmap(tmp_path / "in")
    out = tmp_path / f"out{suffix}"
    cli("export", tmp_path / "in", out, "--rows", ":3")
    before = files_of(tmp_path)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert (
        "too large" in cli("export", tmp_path / "in", out, "-f", status=2, preexec_fn=limit).stderr
    )
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_export_leaves_no_destination(tmp_path, ending):
    with tdstore.open(tmp_path / "in", "x") as store:
        store.extend({"x": torch.rand(4000, 1000)})
    command = ["tdstore", "export", tmp_path / "in", tmp_path / "out.jsonl"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as child:
        while child.poll() is None and not os.path.exists(
            tmp_path / ".out.jsonl.tdstore-tmp/new/file"
        ):
            time.sleep(0.001)
        child.send_signal(ending)
    assert (child.returncode, (tmp_path / "out.jsonl").exists()) == (-ending, False)
    if ending == signal.SIGKILL:
        cli(*command[1:], "--rows", ":1", "--force")
    assert not [name for name in os.listdir(tmp_path) if name.startswith(".")]


def test_progress_is_reported_and_can_cancel(tmp_path, path):
    rows(0, 100).memmap(tmp_path / "in")
    seen = []
    tdstore.export_data(tmp_path / "in", tmp_path / "out.npz", progress=lambda *at: seen.append(at))
    assert (seen == sorted(seen), seen[-1]) == (True, (100, 100))
    with pytest.raises(ZeroDivisionError):
        tdstore.import_data(tmp_path / "in", path, progress=lambda *_: 1 / 0)
    with pytest.raises(FileExistsError):
        tdstore.export_data(tmp_path / "in", tmp_path / "out.npz")
    assert sorted(os.listdir(tmp_path)) == ["in", "out.npz"]


def test_an_export_that_writers_overtake_starts_again(ring, tmp_path):
    def lap_once(*_):
        if ring.write_count == 12:
            ring.extend(rows(12, 18))

    tdstore.export_data(ring, tmp_path / "out", progress=lap_once)
    assert numbers(TensorDict.load_memmap(tmp_path / "out")) == list(range(10, 18))
    assert ".tdstore" not in os.listdir(tmp_path / "out")


def _write_for_ever(path, started):
    store = tdstore.open(path, "r+")
    while True:
        store.extend(rows(store.write_count, store.write_count + 50))
        started.set()


def test_reading_beside_a_writer_at_full_speed(path, tmp_path):
    with tdstore.open(path, "x", capacity=20_000) as store:
        store.extend(rows(0, 20_000))
    started = FORK.Event()
    with running(_write_for_ever, (path, started), succeed=False):
        assert started.wait(30)
        cli("export", path, tmp_path / "out.npz")
        shown = cli_json("show", path)["data"]
        stats = cli_json("stats", path)
    exported = numbers(READERS[".npz"](tmp_path / "out.npz"))
    assert (len(exported) >= 19_950, set(np.diff(exported))) == (True, {1})
    assert [row[0] for row in shown["obs"]] == shown["number"]
    assert stats["keys"][0]["mean"] == pytest.approx(stats["keys"][1]["mean"])


@pytest.mark.parametrize("name", ["stored.npz", "safetensors"])
def test_what_cannot_be_opened_in_place_says_so(tmp_path, name):
    WRITERS[name](rows(0, 2), tmp_path / name)
    assert "tdstore import" in refusal("verify", tmp_path / name)
    with pytest.raises(tdstore.UnsupportedError, match="import_data"):
        tdstore.open(tmp_path / name)
