"""add_key, drop_key and rename_key, and one value that serves every row."""

import time

import numpy as np
import pytest
import torch
from helpers import files_of, flip_bit, rows
from tensordict import TensorDict

import tdstore


def create(path, **options):
    return tdstore.open(path, "x", output="numpy", flush_interval=None, **options)


def inodes(path):
    return {file.stat().st_ino for file in path.rglob("*") if file.is_file()}


def frames(numbers):
    return np.stack([np.full((2, 100), [[n], [n + 1]], np.uint8) for n in numbers])


def pixels(start, stop):
    return {
        "number": np.arange(start, stop),
        "obs": frames(range(start, stop)),
        "next": {"obs": frames(range(start + 1, stop + 1))},
    }


def test_edits_keep_the_rows_their_ids_and_the_other_keys_files(ring):
    ring.update_priority([5], [3.0])
    ring.attrs["step"] = 7
    episodes, generation = ring.episodes, ring.generation
    files = {name: (ring.path / name).stat().st_ino for name in ("obs.memmap", "next/obs.memmap")}
    ring.add_key(("info", "value"), torch.tensor([1.0, 2.0]))
    ring.drop_key("number")
    ring.rename_key(("next", "obs"), ("later", "on", "obs"))
    ring.rename_key("info", "extra")
    assert set(files.values()) <= inodes(ring.path)
    wanted = rows(4, 12).exclude("number").rename_key_(("next", "obs"), ("later", "on", "obs"))
    wanted["extra", "value"] = torch.tensor([1.0, 2.0]).repeat(8, 1)
    assert set(ring.schema) == set(wanted.keys(True, True)) and (ring[:] == wanted).all()
    assert (ring.ids, ring.episodes, ring.generation) == (range(4, 12), episodes, generation)
    assert ring.priorities([5]).item() == 3 and ring.attrs["step"] == 7
    report = ring.verify()
    assert report.ok and report.rows_checked == 8
    assert [entry.name for entry in ring.path.parent.iterdir()] == [ring.path.name]

    stock = TensorDict.load_memmap(ring.path)  # in the order of the slots
    assert set(stock.keys(True, True)) == set(ring.schema)
    assert (stock[[4, 5, 6, 7, 0, 1, 2, 3]] == wanted).all()
    ring.extend(wanted[:3])
    assert ring.episodes[-3].length == 2  # the handle's open episode went on
    ring.close()
    assert tdstore.verify(ring.path).ok


def test_a_view_goes_on_following_its_slots_and_outlives_its_key(ring):
    view = ring.view(0, 2)
    ring.rename_key("obs", "state")
    ring.drop_key("number")
    ring.update([4], {"state": 9.0})
    assert view["obs"][:, 0].tolist() == [9, 5] and view["number"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("edit", "error", "words"),
    [
        (lambda s: s.drop_key("nothing"), tdstore.MissingKeyError, "'nothing'"),
        (lambda s: s.rename_key(("a", "b"), "c"), tdstore.MissingKeyError, "'a/b'"),
        (lambda s: s.rename_key("a", ("g", "x")), tdstore.SchemaError, "two keys"),
        (lambda s: s.rename_key("a", "g"), tdstore.SchemaError, "a key and a group"),
        (lambda s: s.rename_key("g", ("a", "g")), tdstore.SchemaError, "a key and a group"),
        (lambda s: s.rename_key("a", "junk"), tdstore.SchemaError, "excluded"),
        (lambda s: s.rename_key("a", "_tdstore"), tdstore.SchemaError, "reserved"),
        (lambda s: s.rename_key("a", ("n",) * 70), tdstore.SchemaError, "limit"),
        (lambda s: s.rename_key("a", "done"), tdstore.SchemaError, "episodes.*extend_from"),
        (lambda s: s.add_key(("a", "b"), 0), tdstore.SchemaError, "under a key"),
    ],
)
def test_a_refused_edit_changes_nothing(path, edit, error, words):
    with create(path, exclude=["junk"]) as store:
        store.add({"a": 1, "g": {"x": 2}})
        before = files_of(path.parent)
        with pytest.raises(error, match=words):
            edit(store)
        assert files_of(path.parent) == before
        store.add({"a": 1, "g": {"x": 2}})


def test_a_group_goes_with_its_last_key_and_the_stores_last_key_stays(path):
    with create(path, dtypes={("g", "x"): torch.int8}) as store:
        store.add({"a": 1, "g": {"x": 2}, "h": {"x": 3, "y": 4}})
        store.rename_key(("g", "x"), "g")
        store.drop_key("h")
        store.drop_key("a")
        assert store[0] == {"g": 2} and not (path / "h").exists()
        with pytest.raises(tdstore.SchemaError, match=r"no key.*clear\(schema=True\)"):
            store.drop_key("g")
        store.clear(schema=True)
        store.add({"g": 5})
        assert store[0]["g"].dtype == np.int8


def test_edits_need_the_only_handle(ring):
    with tdstore.open(ring.path) as reader:
        for edit in (lambda s: s.drop_key("obs"), lambda s: s.rename_key("obs", "state")):
            with pytest.raises(tdstore.BusyError, match="another handle"):
                edit(ring)
            with pytest.raises(tdstore.ReadOnlyError):
                edit(reader)


def test_an_edit_does_not_vouch_for_a_damaged_row(ring):
    ring.flush()
    flip_bit(ring.path / "obs.memmap", 0)
    ring.add_key("first", 1)
    ring.rename_key("obs", ("next", "state"))
    (problem,) = ring.verify().problems
    assert problem.key == ("next", "state") and problem.ids == range(8, 9)


@pytest.mark.parametrize("options", [{}, {"end_keys": ["done"], "episode_key": "run"}])
def test_keys_that_mark_episodes_go_on_doing_so_under_new_names(path, options):
    label = "run" if options else ("collector", "traj_ids")
    with create(path, **options) as store:
        store.extend({"done": [False, True], label: [0, 0]})
        store.rename_key("done", "over")
        store.rename_key(label, "trial")
    with tdstore.open(path, "r+", end_keys=["over"], episode_key="trial") as store:
        store.extend({"over": [False, False, True, False], "trial": [1, 2, 1, 1]})
        assert [store.episode_ids(one.id).tolist() for one in store.episodes] == [
            [0, 1],
            [2, 4],
            [3],
            [5],
        ]


def test_episodes_outlive_the_key_that_ended_them(path):
    with create(path) as store:
        store.extend({"x": [0, 1, 2], "done": [False, True, False], "terminated": [False] * 3})
        store.drop_key("done")
        store.add({"x": 3, "terminated": True})
        with pytest.warns(tdstore.StoreWarning, match="no key is left that ends"):
            store.drop_key("terminated")
    with tdstore.open(path) as store:
        assert [(one.length, one.complete) for one in store.episodes] == [(2, True), (2, True)]


def test_encoded_keys_keep_their_encodings_under_new_names(path):
    with create(
        path, capacity=64, dedup=["obs"], frame_stack={"obs": 2}, compress=["obs"]
    ) as store:
        store.extend(pixels(0, 50))
        segments = {file.stat().st_ino for file in path.glob(".tdstore/segment.*")}
        store.drop_key("number")
        store.rename_key("obs", "image")
        assert segments <= inodes(path) and (store[:]["image"] == frames(range(50))).all()
    tdstore.open(path, dedup={"image": ("next", "obs")}, frame_stack={"image": 2}).close()
    with tdstore.open(path, "r+", output="numpy") as store:
        store.drop_key("image")
        for first in range(50, 200, 10):
            store.extend({"next": pixels(first, first + 10)["next"]})
        assert (store[:]["next"]["obs"] == frames(range(137, 201))).all()
        store.add_key("number", 0)
    partner = ("next", "obs")
    with tdstore.open(path, "r+", compress=[partner], frame_stack={partner: 2}) as store:
        assert store.verify().ok
        store.drop_key("next")
        assert not list(path.glob(".tdstore/segment.*"))


@pytest.mark.parametrize("capacity", [None, 200])
def test_an_added_text_lasts_as_long_as_its_rows(path, capacity):
    with create(path, capacity=capacity, ragged=["data"]) as store:

        def write(first, **more):
            values = [np.full(500, number) for number in range(first, first + 10)]
            store.extend({"data": {"a": values, **more.pop("data", {})}, **more})

        for first in range(0, 250, 10):
            write(first)
        store.add_key("task", "old")
        store.add_key(("data", "b"), np.arange(3))
        for first in range(250, 500, 10):
            write(first, task=["new"] * 10, data={"b": [np.arange(1)] * 10})
            batch = store[:]
            assert list(batch["task"]) == ["old" if one < 250 else "new" for one in store.ids]
            assert [len(b) for b in batch["data"]["b"]] == [3 - 2 * (i >= 250) for i in store.ids]
            assert [values[-1] for values in batch["data"]["a"]] == list(store.ids)
            stored = sum(file.stat().st_size for file in path.glob(".tdstore/segment.*"))
            assert stored < 1.1 * len(store) * 4000
        assert store.verify().ok


def test_a_store_without_rows_can_be_edited(path):
    with create(path, example={"a": 0, "b": "text", "none": np.zeros(0)}) as store:
        store.add_key("c", "more")
        store.rename_key("a", "done")
        store.rename_key("none", "empty")
        store.drop_key("b")
        store.add({"done": 1, "c": "one", "empty": np.zeros(0)})
        assert store[0]["c"] == "one" and store.episodes[0].ended_by == "flag"


def test_one_number_serves_every_row_of_an_update(path):
    with create(path) as store:
        store.add_episode({"success": np.zeros(4, bool), "next": {"reward": np.zeros((4, 1))}})
        assert store.update([1, 2], {"success": True, "next": {"reward": np.float32(2)}}).all()
        store.update([[0, 1]], {"success": [[True, False]], "next": {"reward": torch.tensor(3)}})
        assert store[:]["success"].tolist() == [True, False, True, False]
        assert store[:]["next"]["reward"].tolist() == [[3], [3], [2], [0]]
        assert len(store.update([], {"success": True})) == 0
        store[1::2] = {"next": {"reward": 7}}
        assert store[:]["next"]["reward"].tolist() == [[3], [7], [2], [7]]
        with pytest.raises(tdstore.SchemaError, match="'success' is stored as bool"):
            store.update([1, 2], {"success": 0.5})


def test_one_number_or_string_serves_every_step_of_an_episode(path):
    with create(path) as store:
        store.add_episode({"task": "pick the cup", "x": np.arange(3), "info": {"score": 0.5}})
        store.add_episode({"task": "", "x": [3, 4], "info": {"score": [1, 2]}})
        batch = store[:]
        assert list(batch["task"]) == ["pick the cup"] * 3 + [""] * 2
        assert batch["info"]["score"].tolist() == [0.5, 0.5, 0.5, 1, 2]
        assert batch["info"]["score"].dtype == np.float32
        with pytest.raises(tdstore.SchemaError, match="no leading dimension"):
            store.add_episode({"task": "a", "x": 1, "info": {"score": 1}})
        with pytest.raises(tdstore.SchemaError, match="'task' has no leading dimension"):
            store.extend({"task": "ab", "x": [1, 2], "info": {"score": [1, 2]}})
        assert len(store) == 5


def test_rows_with_a_batch_size_of_their_own(path):
    with tdstore.open(path, "x") as store:
        store.add_episode(TensorDict({"x": torch.zeros(3, 2)}, [3, 2]))
        store.add_key(("info", "won"), torch.zeros(2, dtype=torch.bool))
        store.update([1], {"info": {"won": True}})
        store.rename_key("x", ("deep", "x"))
        assert store[:]["deep"].batch_size == store[:]["info"].batch_size == (3, 2)
        assert store[:]["info", "won"].sum(1).tolist() == [0, 2, 0]


def test_samplers_and_subsets_follow_an_edit(ring):
    sampler = tdstore.PrioritizedSampler(ring, 4)
    late = ring.subset(where=[("number", ">", 9)])
    assert "obs" in sampler.sample() and len(late) == 2
    ring.rename_key("obs", "state")
    assert "state" in sampler.sample() and late[:]["state"][:, 0].tolist() == [10, 11]
    ring.drop_key("number")
    with pytest.raises(tdstore.MissingKeyError, match="'number'"):
        len(late)


def test_a_renamed_file_has_a_new_time_for_backup_tools(path):
    with create(path) as store:
        store.extend({"reward": np.zeros(3), "fixed": np.ones(3)})
    before = (path / "reward.memmap").stat().st_mtime_ns
    time.sleep(0.05)  # file times are coarse
    with tdstore.open(path, "r+") as store:
        store.drop_key("reward")
        store.rename_key("fixed", "reward")
    assert (path / "reward.memmap").stat().st_mtime_ns > before
    assert tdstore.open(path)[:]["reward"].tolist() == [1, 1, 1]


def test_no_open_episode_goes_on_under_another_episode_key(path):
    with create(path) as store:
        store.extend({"x": np.arange(4), ("collector", "traj_ids"): [0, 0, 1, 1]})
        with pytest.warns(tdstore.StoreWarning, match="no key is left that ends new ones"):
            store.drop_key("collector")
        store.extend({"x": [4, 5]})
        store.add_key(("collector", "traj_ids"), 5)
        store.extend({"x": [6], ("collector", "traj_ids"): [0]})
        found = [store.episode(episode.id)["x"].tolist() for episode in store.episodes]
        assert found == [[0, 1], [2, 3], [4, 5], [6]]


def test_a_key_that_moves_into_a_declared_group_stays_dense_in_a_copy(path, tmp_path):
    with create(path, ragged=["g"]) as store:
        store.add_episode({"x": np.zeros((2, 3)), "g": {"t": [np.ones(1), np.ones(2)]}})
        store.rename_key("x", ("g", "x"))
        tdstore.import_data(store, tmp_path / "copy")
        assert tdstore.open(tmp_path / "copy", output="numpy").schema == store.schema
        with pytest.warns(tdstore.StoreWarning, match="keep the episodes that it recorded"):
            tdstore.import_data(store, tmp_path / "other", end_keys=[("g", "x")])
