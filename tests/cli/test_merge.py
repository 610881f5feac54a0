"""Imports of stores, of subsets and of several sources, and exports of subsets."""

import resource
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from command import cli, cli_json, refusal
from helpers import FIXTURES
from tensordict import TensorDict

import tdstore


def opened(path, mode="r", **options):
    return tdstore.open(path, mode, output="numpy", **options)


def episodes_of(path, key="x"):
    with opened(path) as store:
        return [store.episode(episode.id)[key].tolist() for episode in store.episodes]


def steps(first, count, ends=(), name="x"):
    values = np.arange(first, first + count)
    return {name: values, "done": np.isin(values, ends)}


def make_store(path, rows, **options):
    with opened(path, "x", **options) as store:
        store.extend(rows)
    return path


def make_file(path, rows):
    np.savez(path, **rows)
    return path


def test_a_store_keeps_its_episodes_priorities_encodings_and_attributes(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (13, 32, 32), np.uint8)
    options = {"dedup": {"pixels": "after"}, "compress": ["pixels"], "ragged": ["tokens"]}
    with opened(tmp_path / "a", "x", capacity=12, end_keys=["over"], **options) as store:
        rows = {"x": np.arange(12), "over": np.arange(12) == 6, "task": list("abcdefghijkl")}
        rows |= {"pixels": frames[:-1], "after": frames[1:]}
        rows["tokens"] = [np.arange(count) for count in range(12)]
        store.extend(rows, stream=np.arange(12) % 2, priority=np.arange(12) + 1.0)
        store.resize(10)
        store.end_episode(1)
        store.attrs["robot"] = "arm"
    result = cli("import", tmp_path / "a", tmp_path / "b", "--json")
    assert result.stderr == ""
    cli("diff", tmp_path / "a", tmp_path / "b")
    assert episodes_of(tmp_path / "b") == [[2, 4, 6], [3, 5, 7, 9, 11], [8, 10]]
    with opened(tmp_path / "b", "r+", end_keys=["over"], **options) as copy:
        assert [episode.ended_by for episode in copy.episodes] == ["flag", "call", "writer"]
        assert copy.priorities().tolist() == list(range(3, 13))
        assert (copy.capacity, dict(copy.attrs)) == (10, {"robot": "arm"})
        assert copy.verify().ok

    cli("import", tmp_path / "a", tmp_path / "c", "--rename", "over=end", "--exclude", "after")
    with opened(tmp_path / "c", end_keys=["end"], compress=["pixels"], ragged=["tokens"]) as copy:
        assert np.array_equal(copy[:]["pixels"], frames[2:12])


@pytest.mark.parametrize("kinds", ["ss", "sf", "fs", "ff"])
@pytest.mark.parametrize("labelled", [False, True])
def test_an_open_episode_never_runs_into_the_next_source(tmp_path, kinds, labelled):
    sources = []
    for i, kind in enumerate(kinds):
        rows = steps(10 * i, 4, [1, 11])
        if kind == "s":
            label = {"collector": {"traj_ids": np.zeros(4, int)}} if labelled else {}
            sources.append(make_store(tmp_path / str(i), rows | label))
        else:
            label = {"collector/traj_ids": np.zeros(4, int)} if labelled else {}
            sources.append(make_file(tmp_path / f"{i}.npz", rows | label))
    report = cli_json("import", *sources, tmp_path / "out")
    assert (report["rows"], report["capacity"]) == (8, None)
    assert episodes_of(tmp_path / "out") == [[0, 1], [2, 3], [10, 11], [12, 13]]


def test_each_source_keeps_its_own_rule_for_episodes(tmp_path):
    first = make_store(tmp_path / "a", {"x": np.arange(3), "end": np.ones(3, bool)}, end_keys=[])
    flags = make_file(tmp_path / "b.npz", {"x": [3, 4, 5], "terminals": [True, False, True]})
    rows = {"x": [6, 7, 8], "end": np.zeros(3, bool), "episode_lengths": [2, 1]}
    lengths = make_file(tmp_path / "c.npz", rows)
    cli("import", first, flags, lengths, tmp_path / "out", "--rename", "terminals=end")
    assert episodes_of(tmp_path / "out") == [[0, 1, 2], [3], [4, 5], [6, 7], [8]]


def test_checkpoints_of_several_environments_merge(tmp_path):
    source = FIXTURES / "rb_ndim2"
    cli("import", source, tmp_path / "once")
    cli("import", source, source, tmp_path / "twice", "--rename", "next=after")
    with opened(tmp_path / "once") as once, opened(tmp_path / "twice") as twice:
        lengths = [episode.length for episode in once.episodes]
        assert [episode.length for episode in twice.episodes] == 2 * lengths
        assert np.array_equal(twice[len(once) :]["after"]["done"], once[:]["next"]["done"])


def test_a_rename_applies_to_the_sources_that_have_the_key(tmp_path):
    a = make_store(tmp_path / "a", steps(0, 3, name="obs") | {"notes": {"n": np.zeros(3)}})
    b = make_file(tmp_path / "b.npz", steps(3, 3, name="state"))
    c = make_store(tmp_path / "c", {"in": {"x": np.arange(6, 9)}, "done": np.zeros(3, bool)})
    out = tmp_path / "out"
    assert "--rename OLD=NEW" in refusal("import", a, b, c, out)
    renames = ["--rename", "obs=in/x", "--rename", "state=in/x"]
    assert "'notes/n'" in refusal("import", *renames, a, b, c, out)
    cli("import", *renames, a, b, c, out, "--exclude", "notes", "--where", "in/x not in 0,4,8")
    with opened(out) as store:
        assert store[:]["in"]["x"].tolist() == [1, 2, 3, 5, 6, 7]
        assert [episode.length for episode in store.episodes] == [2, 1, 1, 2]


def test_a_renamed_file_keeps_its_episodes_text_and_ragged_keys(tmp_path):
    rows = steps(0, 4, [1]) | {"y": -np.arange(4), "task": list("abcd")}
    rows["tokens"] = [np.arange(count + 1) for count in range(4)]
    cli("export", make_store(tmp_path / "a", rows, ragged=["tokens"]), tmp_path / "saved")
    rename = {"x": "y", "y": "x", "done": "over", "task": ("in", "task"), "tokens": ("in", "ids")}
    tdstore.import_data(tmp_path / "saved", tmp_path / "out", rename=rename)
    assert episodes_of(tmp_path / "out", "y") == [[0, 1], [2, 3]]
    with opened(tmp_path / "out") as store:
        assert store[:]["x"].tolist() == [0, -1, -2, -3]
        assert store[:]["in"]["task"] == list("abcd")
        assert store[2]["in"]["ids"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("source", ["nested", "store"])
def test_a_renamed_group_keeps_its_batch_size(tmp_path, source):
    agents = TensorDict({"obs": torch.arange(12).reshape(3, 2, 2)}, [3, 2])
    tdstore.save(TensorDict({"agents": agents}, [3]), tmp_path / "nested")
    cli("import", tmp_path / "nested", tmp_path / "store")
    cli("import", tmp_path / source, tmp_path / "out", "--rename", "agents=team/blue")
    with tdstore.open(tmp_path / "out") as store:
        assert store[:]["team", "blue"].batch_size == (3, 2)
        assert (store[:]["team", "blue"] == agents).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rename", "x"], "takes OLD=NEW"),
        (["--rename", "dome=end"], "did you mean 'done'?"),
        (["--rename", "x=done"], "two keys"),
        (["--rename", "x=a", "--rename", "x=b"], "two new names"),
        (["--exclude", "y"], "has no key 'y'"),
        (["--capacity", "5"], "6 rows do not fit"),
        (["--rows", "3"], "out of range"),
        (["--rows=::-1"], "keep their order"),
        (["--where", "x > 9"], "no chosen row of the sources"),
    ],
)
def test_a_merge_that_cannot_work_says_why_and_leaves_nothing(tmp_path, options, message):
    sources = [make_file(tmp_path / "a.npz", steps(0, 3)), make_store(tmp_path / "b", steps(3, 3))]
    assert message in refusal("import", *sources, tmp_path / "out", *options)
    assert sorted(tmp_path.iterdir()) == sources


@pytest.mark.parametrize(("make", "name"), [(make_file, "b.npz"), (make_store, "b")])
def test_a_source_of_other_shapes_is_named(tmp_path, make, name):
    a = make_store(tmp_path / "a", steps(0, 3))
    b = make(tmp_path / name, steps(0, 3) | {"x": np.zeros((3, 2), int)})
    assert f"cannot merge '{b}'" in refusal("import", a, b, tmp_path / "out")
    assert sorted(tmp_path.iterdir()) == [a, b]


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_forgotten_destination_destroys_no_source(tmp_path, force):
    a, b = (make_store(tmp_path / name, steps(first, 2)) for name, first in [("a", 0), ("b", 2)])
    c, d = (make_file(tmp_path / name, steps(4, 2)) for name in ["c.npz", "d.npz"])
    cli("export", a, tmp_path / "saved")
    for paths in [(a, b), (c, a, b), (c, d, b)]:
        assert "may be meant as a source" in refusal("import", *paths, *force)
    assert "to merge it, add a new path" in refusal("import", c, b)
    for paths in [(c, d), (a, c), (a, b, tmp_path / "saved"), (a, b, a), (a,)]:
        refusal("import", *paths, *force)
    assert [episodes_of(path) for path in (a, b, tmp_path / "saved")] == [
        [[0, 1]],
        [[2, 3]],
        [[0, 1]],
    ]
    assert np.load(c)["x"].tolist() == np.load(d)["x"].tolist() == [4, 5]
    tdstore.import_data([a, c], b, overwrite=True)  # in Python the destination cannot be forgotten
    assert episodes_of(b) == [[0, 1], [4, 5]]


def test_rows_attributes_and_progress_of_a_merge(tmp_path):
    a = make_file(tmp_path / "a.npz", steps(0, 3) | {"fps": 30})
    b = make_file(tmp_path / "b.npz", steps(3, 5) | {"fps": 50, "seed": 1})
    with opened(tmp_path / "empty", "x"):
        pass
    sources = [tmp_path / "empty", a, b]
    seen = []
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        tdstore.import_data(sources, tmp_path / "out", progress=lambda *now: seen.append(now))
    assert any("'fps' keeps its first value" in str(warning.message) for warning in heard)
    assert seen == sorted(seen)
    assert seen[-1] == (8, 8)
    with opened(tmp_path / "out") as store:
        assert dict(store.attrs) == {"fps": 30, "seed": 1}
    cli("import", a, b, tmp_path / "last", "--rows=-1")
    assert episodes_of(tmp_path / "last") == [[2], [7]]


def test_more_sources_than_may_be_open_at_once(tmp_path):
    files = [make_file(tmp_path / f"{i}.npz", steps(2 * i, 2)) for i in range(100)]

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    cli("import", *files, tmp_path / "out", preexec_fn=limit)
    assert episodes_of(tmp_path / "out") == [[2 * i, 2 * i + 1] for i in range(100)]


def test_python_imports_and_exports_subsets(tmp_path):
    with opened(tmp_path / "a", "x", capacity=10) as store:
        store.extend(steps(0, 2))
        store.extend(steps(2, 10, [4, 8]), priority=np.arange(2, 12) + 1.0)
        some = store.subset(where=[("x", "!=", 6)], newest=8)
        assert tdstore.import_data(some, tmp_path / "b", rows=slice(1, None)).rows == 6
        assert episodes_of(tmp_path / "b") == [[5], [7, 8], [9, 10, 11]]
        with opened(tmp_path / "b") as copy:
            assert copy.priorities().tolist() == [6, 8, 9, 10, 11, 12]

        whole = store.subset(episodes=[5])
        tdstore.import_data((whole, store, tmp_path / "b"), tmp_path / "c")
        assert [len(episode) for episode in episodes_of(tmp_path / "c")] == [4, 3, 4, 3, 1, 2, 3]

        with pytest.warns(UserWarning, match="added the key collector/traj_ids"):
            assert tdstore.export_data(some, tmp_path / "out.npz").rows == 7
        tdstore.import_data(tmp_path / "out.npz", tmp_path / "d")
        assert episodes_of(tmp_path / "d") == [[4], [5], [7, 8], [9, 10, 11]]

        for move in (tdstore.import_data, tdstore.export_data):
            with pytest.raises(tdstore.EmptyError, match="no row was chosen from the subset"):
                move(store.subset(ids=[0]), tmp_path / "none")
            with pytest.raises(tdstore.ArgumentError, match="overlaps"):
                move(some, tmp_path / "a", overwrite=True)
    with pytest.raises(tdstore.ClosedError):
        tdstore.export_data(some, tmp_path / "none")
    with pytest.raises(tdstore.ArgumentError, match="at least one source"):
        tdstore.import_data([], tmp_path / "none")
    with pytest.raises(tdstore.ArgumentError, match="rename maps"):
        tdstore.import_data(tmp_path / "a", tmp_path / "none", rename=["x"])


def test_a_stock_directory_keeps_the_episodes_that_it_was_opened_with(tmp_path):
    rows = {"x": np.arange(5), "over": np.arange(5) == 1}
    cli("export", make_store(tmp_path / "a", rows), tmp_path / "saved")
    with opened(tmp_path / "saved", end_keys=["over"]) as stock:
        tdstore.import_data(stock, tmp_path / "b")
        tdstore.export_data(stock.subset(newest=4), tmp_path / "out.npz", by_episode=True)
    assert episodes_of(tmp_path / "b") == [[0, 1], [2, 3, 4]]
    assert np.load(tmp_path / "out.npz")["collector/traj_ids"].tolist() == [0, 2, 2, 2]


def test_an_export_of_a_subset_starts_again_if_its_rows_are_evicted(tmp_path):
    with opened(tmp_path / "a", "x", capacity=10) as store:
        store.extend(steps(0, 10))

        def lap(done, total):
            if store.write_count == 10:
                store.extend(steps(10, 10))

        late = store.subset(where=[("x", "not in", [0, 10, 11])])
        tdstore.export_data(late, tmp_path / "out.npz", progress=lap)
    assert np.load(tmp_path / "out.npz")["x"].tolist() == list(range(12, 20))


LEAVER = """
import sys, threading, tdstore
store = tdstore.open(sys.argv[1], output="numpy")
reached = threading.Event()

def stay(done, total):
    reached.set()
    threading.Event().wait()

sources = [store.subset(newest=2), store]
options = {"args": (sources, sys.argv[2]), "kwargs": {"progress": stay}, "daemon": True}
threading.Thread(target=tdstore.import_data, **options).start()
reached.wait()
"""


def test_an_exit_does_not_wait_for_a_daemon_thread_that_imports_a_store(tmp_path):
    source = make_store(tmp_path / "a", steps(0, 3))
    subprocess.run([sys.executable, "-c", LEAVER, source, tmp_path / "b"], check=True, timeout=60)
    assert not (tmp_path / "b").exists()
