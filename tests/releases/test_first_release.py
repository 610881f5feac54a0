"""This release and the real first one take turns on one store, and their writers are killed."""

import json
import os
import signal
import subprocess
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from first_release import first_peer
from helpers import files_of

import tdstore

# Rows that are written through a mapping, with pwrite, and with keys of every encoded kind.
WIDTHS = {"mapped": 300, "pwrite": 4200, "encoded": 41}
CREATE = {"ring": "x 8", "growing": "x", "temporary": "temporary 8"}
STORES = [("ring", width) for width in WIDTHS] + [("growing", "encoded"), ("temporary", "encoded")]
# A death at every step is tried in one of them, and by the soak in all.
in_some_stores = pytest.mark.parametrize(
    "variant", STORES if "TDSTORE_TRIALS" in os.environ else [("ring", "encoded")], ids="-".join
)

# Commands of peer.cc. Six rows are flushed. Everything after that is known only to the run-time
# file, and the last update changes flushed rows and unflushed ones.
LIFE = [
    *("append 0 8 9 10 11", "append 1 21 22", "priority 3 2", "flush"),
    *("append 0 12 13", "append 1 23 24 25", "end 1", "append 1 31"),
    *("priority 4 5", "priority 9 3", "attr 7", "update 41 5", "update 51 4 5 10"),
]
VALUES = [8, 9, 10, 11, 51, 52, 12, 13, 23, 24, 53, 31]
PRIORITIES = [1, 1, 1, 2, 5, 1, 2, 2, 2, 3, 2, 2]
EPISODES = [[0, 1, 2], [3, 6, 7], [4, 5, 8, 9, 10], [11]]


@dataclass
class Release:
    program: str | Path
    width: int

    def command(self, path):
        return [self.program, path, str(self.width)]

    def attempt(self, path, *commands):
        script = "\n".join(commands)
        return subprocess.run(
            self.command(path), input=script, capture_output=True, text=True, timeout=60
        )

    def run(self, path, *commands):
        """What the commands printed."""
        result = self.attempt(path, *commands)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def is_killed(self, path, *commands):
        result = self.attempt(path, *commands)
        assert result.returncode in (0, -signal.SIGKILL), result.stderr
        return result.returncode != 0

    def read(self, path):
        before = files_of(path)
        (contents,) = self.run(path, "r", "show")
        assert files_of(path) == before
        assert contents["verified"] and not contents["recovered"]
        return contents


@pytest.fixture(params=STORES, ids="-".join)
def variant(request):
    return request.param


@pytest.fixture
def kind(variant):
    return variant[0]


@pytest.fixture
def first(variant):
    return Release(first_peer(), WIDTHS[variant[1]])


@pytest.fixture
def current(variant):
    return Release("release_peer", WIDTHS[variant[1]])


def killed_store(writer, kind, path, step=None):
    """Its writer died after LIFE, or at a step of it. None if LIFE has fewer steps."""
    commands = [*LIFE, "die"] if step is None else [f"die-at-step {step}", *LIFE]
    if not writer.is_killed(path, CREATE[kind], *commands):
        return None
    return next(path.glob("tdstore-*")) if kind == "temporary" else path


def killed_at_each_step(writer, kind, folder):
    """Each store, with what its writer's own release finds in it."""
    for step in count(1):
        store = killed_store(writer, kind, folder / str(step), step)
        if store is None:
            break
        yield store, writer.read(store)
    assert step > len(LIFE)


def after_life(kind):
    tail = 0 if kind == "growing" else 4
    episodes = [[row for row in episode if row >= tail] for episode in EPISODES]
    return {
        "ids": [tail, 12],
        "values": VALUES[tail:],
        "priorities": PRIORITIES[tail:],
        "max_priority": 5,
        "episodes": [rows for rows in episodes if rows],
        "ended": [whole[0] for whole, rows in zip(EPISODES, episodes, strict=True) if rows],
        "attrs": {"step": "7"},
        "recovered": False,
        "verified": True,
    }


def assert_carries_on(release, store, contents):
    """A reader and then a writer find the contents, and the writer adds a row and closes."""
    assert release.read(store) == contents
    *opened, reader, writer = release.run(store, "r", "r+", "show", "append 0 61", "show", "close")
    assert opened == [contents, contents]
    start, stop = writer["ids"]
    assert stop == contents["ids"][1] + 1 and start in (contents["ids"][0], stop - 8)
    assert writer["values"] == [*contents["values"], 61][start - stop :]
    assert reader == writer
    closed = release.read(store)
    assert closed == writer | {"ended": [*writer["ended"], stop - 1]}
    return closed


def assert_refuses_or_finds(release, store, contents):
    """A store that is marked clean has nothing to refuse."""
    for mode in ("r", "r+"):
        before = files_of(store)
        result = release.attempt(store, mode, "show", "die")
        if result.returncode == -signal.SIGKILL:
            assert json.loads(result.stdout) == contents
        else:
            assert "another release of tdstore did not close" in result.stderr
            assert files_of(store) == before


def test_a_killed_writer_of_the_first_release_loses_nothing(first, current, kind, path):
    store = killed_store(first, kind, path)
    closed = assert_carries_on(current, store, after_life(kind))
    assert_carries_on(first, store, closed)


def test_the_first_release_opens_an_edited_store_and_a_merged_one(first, kind, variant, tmp_path):
    path = killed_store(first, kind, tmp_path / "edited")
    with tdstore.open(path, "r+") as store:
        store.add_key(("next", "note"), "text" if variant[1] == "encoded" else 1.0)
        store.rename_key("wide", ("next", "wide"))
    assert first.read(path) == after_life(kind)
    # The peer names these whenever it opens a store of that width.
    encodings = {"ragged": ["tokens"], "frame_stack": {"frames": 2}, "compress": ["frames"]}
    options = encodings if variant[1] == "encoded" else {}
    with (
        tdstore.open(path, "r+") as store,
        tdstore.open(tmp_path / "merged", "x", **options) as merged,
    ):
        store.drop_key(("next", "note"))
        store.rename_key(("next", "wide"), "wide")
        merged.extend_from(store)
    assert_carries_on(first, path, after_life(kind))
    copy, original = first.read(tmp_path / "merged"), after_life(kind)
    tail = original["ids"][0]
    assert (copy["values"], copy["priorities"]) == (original["values"], original["priorities"])
    assert copy["episodes"] == sorted([row - tail for row in rows] for rows in original["episodes"])


def test_the_first_release_refuses_a_store_by_name_once_it_hides_a_row(first, kind, tmp_path):
    path = killed_store(first, kind, tmp_path / "hiding")
    with tdstore.open(path, "r+") as store:
        assert store.hide([]) == store.hide(-1) == store.unhide(5) == 0
    assert first.read(path) == after_life(kind)
    with tdstore.open(path, "r+") as store:
        store.hide(5)
    before = files_of(path)
    for command in ("r", "r+", "a", "verify"):
        result = first.attempt(path, command)
        assert "format version 2, and this release reads up to 1; upgrade" in result.stderr
        assert (result.returncode, files_of(path)) == (1, before)
    with tdstore.open(path, "r+") as store:
        store.unhide(5)
        store.snapshot(tmp_path / "back")
    assert first.read(tmp_path / "back") == after_life(kind)


@pytest.mark.parametrize("variant", [("ring", "mapped")], ids="-".join)
@pytest.mark.parametrize(
    "declare",
    [
        lambda store: store.add_late_keys({"late": 0.0}),
        lambda store: tdstore.Consumer(store, "work", 1),
        lambda store: setattr(store, "rate_limit", tdstore.RateLimit(1)),
        lambda store: store.finish(),
    ],
)
def test_the_first_release_refuses_a_pipeline_by_name(first, path, declare):
    with tdstore.open(killed_store(first, "ring", path), "r+") as store:
        declare(store)
    for mode in ("r", "r+"):
        assert (
            "format version 2, and this release reads up to 1" in first.attempt(path, mode).stderr
        )


@pytest.mark.parametrize("variant", [("ring", "mapped")], ids="-".join)
def test_the_first_release_refuses_a_jpeg_key_by_name(first, path):
    with tdstore.open(path, "x", jpeg=["image"]) as store:
        store.add({"image": np.zeros((16, 16, 3), np.uint8)})
    before = files_of(path)
    message = first.attempt(path, "r", "show").stderr
    assert "'image' has the setting 'jpeg', which this release does not know" in message
    assert files_of(path) == before


@pytest.mark.parametrize("variant", [("ring", "mapped")], ids="-".join)
def test_the_first_release_cannot_use_a_store_whose_new_manifest_it_has_missed(first, path):
    manifest = killed_store(first, "ring", path) / ".tdstore" / "manifest.json"
    old = manifest.read_bytes()
    with tdstore.open(path, "r+") as store:
        store.hide(5)
    manifest.write_bytes(old)
    for mode in ("r", "r+"):
        assert "commit' is damaged in both" in first.attempt(path, mode).stderr


@in_some_stores
def test_the_first_release_may_be_killed_at_any_step(first, current, kind, tmp_path):
    for store, contents in killed_at_each_step(first, kind, tmp_path):
        assert_carries_on(current, store, contents)


@in_some_stores
def test_this_release_may_be_killed_while_it_takes_a_store_over(first, current, kind, tmp_path):
    # The last steps of LIFE come after each of an update's three columns, and before it unlocks.
    end = next(n for n in count(1) if not killed_store(first, kind, tmp_path / f"step{n}", n))
    step = end - 3
    half_updated = killed_store(first, kind, tmp_path / "half", step)
    contents = first.read(half_updated)
    assert 51 in np.fromfile(half_updated / "value.memmap", np.int64)
    assert contents["values"][-8:] == [21, 41, 12, 13, 23, 24, 25, 31]
    for call in count(1):
        store = killed_store(first, kind, tmp_path / str(call), step)
        if not current.is_killed(store, f"die-at-call {call}", "r+"):
            break
        assert current.read(store) == contents
        # Either release may come next.
        if call % 2 == 0:
            assert_refuses_or_finds(first, store, contents)
        assert current.run(store, "r+", "show") == [contents]
    assert call > 10


def test_the_first_release_refuses_a_killed_writers_store_unchanged(first, current, kind, path):
    store = killed_store(current, kind, path)
    before = files_of(path)
    for mode in ("r", "r+", "a"):  # "w" asks for a new store, whatever was there
        result = first.attempt(store, mode)
        assert result.returncode == 1, mode
        assert "another release of tdstore did not close" in result.stderr
        assert files_of(path) == before
    first.run(store, "verify")
    assert files_of(path) == before
    closed = assert_carries_on(current, store, after_life(kind))
    assert_carries_on(first, store, closed)


@in_some_stores
def test_the_first_release_drops_no_row_after_a_kill_at_any_step(first, current, kind, tmp_path):
    for store, contents in killed_at_each_step(current, kind, tmp_path):
        assert_refuses_or_finds(first, store, contents)
        assert_carries_on(current, store, contents)


@pytest.mark.parametrize("variant", [("ring", "mapped")], ids="-".join)
def test_neither_release_opens_a_store_that_the_other_is_writing(first, current, path):
    for writer, other in ((first, current), (current, first)):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(writer.command(path), **pipes) as process:
            print("a 8", "append 0 10", "show", sep="\n", file=process.stdin, flush=True)
            contents = json.loads(process.stdout.readline())
            for mode in ("r", "r+"):
                assert "is open in another release" in other.attempt(path, mode).stderr
        assert process.returncode == 0
        assert other.read(path) == contents
