import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time
from datetime import datetime, timezone

import pytest
import torch
from command import cli, cli_json, refusal
from helpers import FIXTURES, FORK, expected, files_of, flip_bit, numbers, rows, running
from tensordict import NonTensorData, TensorDict

import tdstore

VERBS = [
    "info",
    "ls",
    "show",
    "stats",
    "episodes",
    "watch",
    "diff",
    "import",
    "export",
    "snapshot",
    "verify",
    "recover",
]
READABLE = sorted(
    folder.name
    for folder in FIXTURES.iterdir()
    if folder.is_dir() and folder.name != "legacy_0_2_1"
)


def test_info_and_ls_on_a_live_store_change_nothing(ring):
    before = files_of(ring.path)
    info = cli_json("info", ring.path)
    assert (info["rows"], info["capacity"], info["ids"]) == (8, 8, {"start": 4, "stop": 12})
    assert (info["has_writers"], info["clean"], info["unflushed_rows"]) == (True, False, 8)
    assert info["keys"] == cli_json("ls", ring.path)["keys"]
    assert info["keys"][2] == {
        "key": "next/obs",
        "kind": "tensor",
        "dtype": "float32",
        "shape": [8, 17],
        "bytes": 544,
        "stored_bytes": 544,
        "is_estimate": False,
    }
    assert "next/ [8] ├─ obs float32 [8, 17] 544 B └─ done bool [8, 1] 8 B" in " ".join(
        cli("ls", ring.path).stdout.split()
    )
    assert "open for writing" in cli("info", ring.path).stdout
    assert files_of(ring.path) == before
    ring.close()
    assert cli_json("info", ring.path)["clean"]


@pytest.mark.parametrize(
    ("chosen", "values"),
    [
        ([], [4, 5, 6, 7, 8]),
        (["--rows", "-1"], [11]),
        (["--rows=-2:"], [10, 11]),
        (["-r", "3:5"], [7, 8]),
        (["-r", "::-3"], [11, 8, 5]),
    ],
)
def test_show_chooses_rows_oldest_first(ring, chosen, values):
    assert cli_json("show", ring.path, *chosen, "--keys", "number")["data"] == {"number": values}


def test_show_is_bounded_unless_asked(ring):
    assert "[5, 5, 5, 5, 5, 5, 5, 5, ...]" in cli("show", ring.path, "-k", "next/obs").stdout
    assert "..." not in cli("show", ring.path, "--full").stdout


def test_values_are_exact_and_json_is_strict(path):
    td = {
        "floats": torch.tensor([0.1, float("nan"), -float("inf")]),
        "half": torch.tensor(1.5, dtype=torch.bfloat16),
        "big": torch.tensor(2**64 - 1, dtype=torch.uint64),
        "complex": torch.tensor(1 - 2j),
        "a/b": NonTensorData([float("inf")]),
    }
    tdstore.save(td, path)
    shown = {
        "floats": [0.1, "NaN", "-Infinity"],
        "half": 1.5,
        "big": 2**64 - 1,
        "complex": [1, -2],
        "a\\/b": ["Infinity"],
    }
    assert cli_json("show", path)["data"] == shown
    assert list(cli_json("show", path, "-k", "a\\/b")["data"]) == ["a\\/b"]


@pytest.mark.parametrize("name", READABLE)
def test_every_fixture_can_be_inspected(name):
    case = expected(name)
    source = FIXTURES / name / case.get("file", "")
    listed = {entry["key"] for entry in cli_json("info", source)["keys"]}
    plain = [leaf["key"] for leaf in case["leaves"] if leaf["kind"] == "tensor"]
    assert {
        "/".join(str(part).replace("\\", "\\\\").replace("/", "\\/") for part in key)
        for key in plain
    } <= listed
    assert set(cli_json("show", source)["data"]) - {"index"} == listed - {"index"}
    stats = cli_json("stats", source)
    assert {entry["key"] for entry in stats["keys"]} | set(stats["skipped"]) <= listed


@pytest.mark.parametrize("verb", ["info", "ls", "show", "stats"])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_text_cannot_drive_the_terminal(tmp_path, verb, form):
    hostile = "\x1b[2J\x9b\x7f\r\u2028\u202e\u2066"
    folder = tmp_path / (hostile + os.fsdecode(b"\x9b"))
    tdstore.save(TensorDict({hostile: NonTensorData(hostile), hostile * 2: torch.ones(1)}), folder)
    for result in (cli(verb, folder, *form), cli(verb, folder / "missing", *form, status=2)):
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_verify_recover_and_snapshot(ring, tmp_path):
    assert cli_json("snapshot", ring.path, tmp_path / "copy") == {"rows": 8, "dropped": []}
    assert "--force" in cli("snapshot", ring.path, tmp_path / "copy", status=2).stderr
    cli("snapshot", ring.path, tmp_path / "copy", "--force")
    assert cli("verify", tmp_path / "copy").stdout == "ok: 8 rows checked\n"
    flip_bit(tmp_path / "copy" / "number.memmap", 8)
    (problem,) = cli_json("verify", tmp_path / "copy", status=1)["problems"]
    assert (problem["key"], problem["ids"]) == ("number", {"start": 5, "stop": 6})
    flip_bit(tmp_path / "copy" / ".tdstore" / "manifest.json", 5)
    assert "manifest.json" in cli("verify", tmp_path / "copy", status=1).stdout
    assert "dropped: ids 5" in cli("recover", tmp_path / "copy", tmp_path / "saved").stdout
    assert numbers(tdstore.open(tmp_path / "saved")[:]) == [4, 6, 7, 8, 9, 10, 11]


def test_mistakes_exit_with_2_and_say_what_is_wrong(ring, tmp_path):
    for arguments, named in [
        ([], "subcommand"),
        (["inf", ring.path], "'inf' is not a command; did you mean 'info'?"),
        (["info"], "PATH"),
        (["info", tmp_path / "nowhere"], "nowhere"),
        (["show", ring.path, "-k", "next/typo"], "next/typo"),
        (["stats", ring.path, "-k", "nubmer"], "did you mean 'number'?"),
        (["show", ring.path, "-k", "done"], "did you mean 'next/done'?"),
        (["export", ring.path, tmp_path / "out", "-x", "next.obs"], "did you mean 'next/obs'?"),
        (["export", ring.path, tmp_path / "out.csv"], "--format"),
        (["export", ring.path, tmp_path / "out", "--format", "csv"], "safetensors"),
        (["export", ring.path, tmp_path / "out", "--capacity", "9"], "only for the torchrl"),
        (["export", ring.path, ring.path / "out"], "overlaps"),
        (["import", ring.path, ring.path / "out"], "overlaps"),
        (["import", FIXTURES / "nested", tmp_path / "out", "--capacity", "1.000"], "'1.000'"),
        (["diff", ring.path, ring.path, "-k", "ob"], "did you mean 'obs'?"),
        (["show", ring.path, "--rows", ""], "empty"),
        (["show", ring.path, "--rows", "a:b"], "a:b"),
        (["show", ring.path, "--rows", "8"], "position 8"),
        (["ls", FIXTURES / "legacy_0_2_1"], "0.1 or 0.2"),
    ]:
        assert named in refusal(*arguments)
    assert os.listdir(tmp_path) == ["buffer"]


def test_help_version_and_an_empty_store(path):
    assert cli("--version").stdout == f"tdstore {tdstore.__version__}\n"
    for verb in VERBS:
        assert f" {verb} " in cli("--help").stdout
        assert f" tdstore {verb} " in cli(verb, "--help").stdout.partition("Example")[2]
    with tdstore.open(path, "x") as store:
        assert (cli_json("info", path)["capacity"], cli_json("show", path)["data"]) == (None, {})
        assert cli_json("stats", path)["keys"] == []
        store.extend(rows(0, 0))
        assert cli_json("show", path)["data"]["obs"] == []


def _attach(path, mode, ready):
    store = tdstore.open(path, mode, flush_interval=None)
    if mode != "r":
        store.extend(rows(12, 13))
    ready.release()
    time.sleep(60)


def test_info_lists_attached_processes_and_notices_a_kill(ring):
    ring.close()
    ready = FORK.Semaphore(0)
    modes = ["r", "r+", "r"]
    with running(_attach, *((ring.path, mode, ready) for mode in modes), succeed=False) as attached:
        assert all(ready.acquire(timeout=30) for _ in modes)
        listed = {(p["pid"], p["writable"]) for p in cli_json("info", ring.path)["processes"]}
        assert listed == {(p.pid, mode == "r+") for p, mode in zip(attached, modes, strict=True)}
    before = files_of(ring.path)
    info = cli_json("info", ring.path)
    assert (info["processes"], info["clean"], info["unflushed_rows"]) == ([], False, 1)
    flushed = datetime.strptime(info["last_flush"], "%Y-%m-%dT%H:%M:%S%z")
    assert 0 <= (datetime.now(timezone.utc) - flushed).total_seconds() < 600
    assert "not closed by its last writer" in cli("info", ring.path).stdout
    assert cli_json("show", ring.path, "-r", "-1")["data"]["number"] == [12]
    assert cli_json("stats", ring.path)["rows"] == 8
    cli("diff", ring.path, ring.path)
    assert files_of(ring.path) == before


@pytest.mark.parametrize("name", ["nested", "nontensor_stack", "rb_prioritized"])
def test_json_saved_again_by_an_editor_reads_the_same(tmp_path, name):
    edited = shutil.copytree(FIXTURES / name, tmp_path / "edited")
    for file in edited.rglob("*.json"):
        text = json.dumps(json.loads(file.read_text()), indent="\t", separators=(" ,", " : "))
        file.write_bytes(("\ufeff" + text + "\n\n").replace("\n", "\r\n").encode())
    for verb in ("ls", "show", "stats"):
        assert cli_json(verb, edited) == cli_json(verb, FIXTURES / name)


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    settings = {"PATH": os.environ["PATH"], "TERM": "xterm", **environment}
    subprocess.run(["tdstore", *arguments], stdout=theirs, env=settings, timeout=60, check=True)
    text = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    return text


def test_colour_is_only_for_terminals_that_want_it(ring):
    assert "\x1b[1mKEY" in on_a_terminal("ls", ring.path)
    plain = on_a_terminal("ls", ring.path, NO_COLOR="1").replace("\r", "")
    assert plain == cli("ls", ring.path).stdout


def test_progress_keeps_to_one_line_and_is_gone_after_ctrl_c(tmp_path):
    tdstore.save(
        TensorDict(x=torch.zeros(30_000_000, dtype=torch.uint8)), tmp_path / "rows", sync=False
    )
    ours, theirs = pty.openpty()
    command = ["tdstore", "export", tmp_path / "rows", tmp_path / "out.jsonl"]
    settings = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=settings) as exporter:
        os.close(theirs)
        shown = os.read(ours, 4096)
        exporter.terminate()  # which unwinds as Ctrl-C does, and is never ignored
    shown += os.read(ours, 4096)
    os.close(ours)
    line = rb"\r\x1b\[\?7lexporting: \d+ of 30000000 rows \(\d+%\)\x1b\[K\x1b\[\?7h"
    assert re.fullmatch(rb"(%s)+\r\x1b\[K" % line, shown)


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(ring):
    unread, pipe = os.pipe()
    os.close(unread)
    command = ["tdstore", "show", ring.path, "--json"]
    options = {"stderr": subprocess.PIPE, "text": True, "restore_signals": False, "timeout": 60}
    result = subprocess.run(command, stdout=pipe, **options)
    os.close(pipe)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, "")
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, **options)
    assert (result.returncode, "No space" in result.stderr) == (2, True)
