"""What holds for each format that Python's libraries write."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import duckdb
import h5py
import ml_dtypes
import numpy as np
import pytest
from command import cli, cli_json, refusal
from samples import assert_same, contents, imported

import tdstore

FORMATS = ["hdf5", "zarr", "parquet"]
DTYPES = ["?", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]


@pytest.mark.parametrize("format", FORMATS)
def test_each_kind_of_key_comes_back(path, tmp_path, format):
    numbers = np.arange(24).reshape(4, 2, 3)
    rows = {np.dtype(dtype).name: numbers.astype(dtype) for dtype in DTYPES}
    rows |= {"zeros": np.full(4, -0.0), "none": np.zeros((4, 0)), "one": np.ones((4, 1, 1))}
    rows |= {"text": ["", "é\n", "null", "a"], "maybe": ["a", None, "null", ""]}
    rows |= {"json": [{"a": [1]}, "text", None, 2.5], "next": {"done": numbers[:, 0, :1] % 12 == 6}}
    ragged = {}
    if format != "zarr":
        ragged = {"tokens": [np.arange(i) for i in range(4)], "alike": [*np.ones((4, 2), "f2")]}
    if format == "parquet":
        ragged["boxes"] = [numbers[0, :i, : 4 - i] for i in (1, 2, 2, 1)]
        rows |= {"bytes": [b"\xff", b"", None, b"a"], "a/b\\": numbers}
    with tdstore.open(path, "x", ragged=ragged, output="numpy") as store:
        store.extend(rows | ragged)
        store.attrs.update(a="é", b=[1, {"c": None}], d=2**70, e=True)
    dest = tmp_path / f"out.{format}"
    assert tdstore.export_data(path, dest).rows == 4
    found, expected = imported(dest), contents(path)
    assert_same(found.rows, expected.rows)
    assert (found.lengths, found.attrs) == ([2, 2], expected.attrs)
    if format == "parquet":
        query = f"SELECT sum(one), max(len(tokens)) FROM '{dest}' WHERE \"next/done\""
        assert duckdb.sql(query).fetchall() == [(2, 3)]

    assert tdstore.export_data(path, dest, rows=slice(0), overwrite=True).rows == 0
    assert cli_json("info", dest)["rows"] == 0


@pytest.mark.parametrize("format", FORMATS)
def test_rows_that_fill_several_chunks_come_back(path, tmp_path, format):
    random = np.random.default_rng(0)
    rows = {"wide": random.integers(0, 256, (5000, 700), np.uint8), "x": random.random(5000)}
    rows["text"] = [f"row {i}" for i in range(5000)]
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(rows)
    tdstore.export_data(path, tmp_path / f"out.{format}")
    assert_same(imported(tmp_path / f"out.{format}", end_keys=[]).rows, rows)


@pytest.mark.parametrize(
    ("format", "rows", "why"),
    [
        ("hdf5", {"a/b": np.ones(2)}, "its name"),
        ("hdf5", {"x": ["a", "\0"]}, "NUL"),
        ("zarr", {"..": {"x": np.ones(2)}}, "its name"),
        ("zarr", {"x": [b"a", b"b"]}, "bytes"),
        ("parquet", {"x": np.ones(2, np.complex64)}, "complex"),
        ("parquet", {"x": [b"a", "b"]}, "mixes bytes"),
        ("lerobot", {"a.b": np.ones(2), "a": {"b": np.ones(2)}}, "another key"),
        ("lerobot", {"task": np.ones(2)}, "must be text"),
    ],
)
def test_a_key_that_the_format_cannot_hold_leaves_nothing_behind(path, format, rows, why):
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(rows | {"done": np.array([False, True])})
        store.attrs["fps"] = 1
    with pytest.raises(tdstore.SchemaError, match=f"cannot go into .*{why}.*exclude="):
        tdstore.export_data(path, path.with_name("out"), format=format)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("format", [*FORMATS, "lerobot"])
def test_a_failed_write_is_one_line_and_leaves_nothing_behind(path, format):
    with tdstore.open(path, "x", output="numpy") as store:
        store.add_episode({"x": np.random.default_rng(0).random(50_000), "task": "a"})
        store.attrs["fps"] = 1
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (50_000, 50_000))
    command = ("export", path.name, "out", "--format", format)
    result = cli(*command, status=2, cwd=path.parent, preexec_fn=limit)
    assert result.stderr.count("\n") == 1, result.stderr
    assert "File too large" in result.stderr
    assert os.listdir(path.parent) == [path.name]


def test_a_signal_that_a_library_swallows_still_ends_the_command(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["action"] = np.zeros((3, 2))
    script = """
import contextlib, signal, sys, time, h5py
from tdstore._command import main
def swallow(*_, **__):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    time.sleep(30)
h5py.File.__init__ = swallow
sys.exit(main())
"""
    command = [sys.executable, "-c", script, "export", "in.h5", "out.npz"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == -signal.SIGTERM
    assert os.listdir(tmp_path) == ["in.h5"]


def test_a_missing_library_gives_the_line_that_installs_it(robot, tmp_path):
    h5py.File(tmp_path / "in.h5", "w").close()
    script = """
import sys, tdstore
sys.modules.update(dict.fromkeys(["h5py", "zarr", "pyarrow", "av"]))
store = tdstore.open("robot", output="numpy")
calls = [store.to_arrow, lambda: tdstore.import_data("in.h5", "out")]
calls += [lambda f=f: tdstore.export_data(store, "out", format=f) for f in sys.argv[1:]]
for call in calls:
    try:
        call()
    except ImportError as error:
        assert isinstance(error, tdstore.UnsupportedError)
        print(str(error).partition("pip install ")[2])
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script, *FORMATS, "lerobot"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert lines == [f'"tdstore[{name}]"' for name in ("parquet", "hdf5", *FORMATS, "lerobot")]


def test_the_native_program_alone_names_the_extra(robot, tmp_path):
    program = shutil.which("tdstore")
    with open(program, "rb") as file:
        if file.read(2) == b"#!":
            pytest.skip("the wheel's command is a launcher")
    alone = shutil.copy(program, tmp_path)
    h5py.File(tmp_path / "in.h5", "w").close()
    for words, package in [
        (["info", "in.h5"], '"tdstore[hdf5]"'),
        (["export", "robot", "out.parquet"], '"tdstore[parquet]"'),
        (["show", "robot", "--video", "out.mp4"], '"tdstore[video]"'),
        (["view", "robot"], "tdstore"),
    ]:
        options = {"env": os.environ | {"PATH": ""}, "capture_output": True, "text": True}
        result = subprocess.run([alone, *words], cwd=tmp_path, check=False, **options)
        assert (result.returncode, result.stdout) == (2, "")
        assert result.stderr.endswith(f"pip install {package}\n")


def test_commands_keep_their_conventions_in_python(tmp_path):
    source = tmp_path / os.fsdecode(b"\xff in.h5")
    with h5py.File(source, "w") as file:
        file["reward"] = np.arange(4.0)
        file["\x1b[31m"] = np.arange(4)
    assert "\x1b" not in cli("ls", source).stdout
    assert cli_json("show", source, "--where", "reward > 2")["data"]["reward"] == [3]
    assert "did you mean 'reward'" in refusal("stats", source, "--keys", "rewards")
    source.write_bytes(source.read_bytes()[:200])
    assert refusal("info", source).count("\n") == 1  # and so no traceback


def test_a_signal_removes_what_was_half_written(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("action", (10**9, 100), "f4", chunks=(1000, 100))  # with no data
    with subprocess.Popen(["tdstore", "export", "in.h5", "out.parquet"], cwd=tmp_path) as export:
        try:
            while export.poll() is None and not list(tmp_path.glob(".out*/**/file")):
                time.sleep(0.01)
            export.terminate()
            assert export.wait(60) == -signal.SIGTERM
        finally:
            export.kill()
    assert os.listdir(tmp_path) == ["in.h5"]
