"""Hidden rows in each way of reading, copying and repairing a store."""

import json
import os
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import FORK, files_of, flip_bit, running

import tdstore


def steps(start, stop, episode_length=5):
    ids = np.arange(start, stop)
    done = ids % episode_length == episode_length - 1
    return {"id": ids, "next": {"id": ids + 1, "reward": np.ones(len(ids)), "done": done}}


@pytest.fixture
def store(path):
    """Ids 5 to 24, in episodes of five steps."""
    with tdstore.open(path, "x", capacity=20, output="numpy", flush_interval=None) as made:
        made.extend(steps(0, 10))
        made.extend(steps(10, 25))
        yield made


def manifest_of(path):
    return json.loads((path / ".tdstore" / "manifest.json").read_text())


def hidden_in(path):
    with tdstore.open(path, output="numpy") as opened:
        return opened.hidden_ids.tolist()


def test_hidden_rows_stay_in_len_and_in_reads_by_id_or_position(store):
    assert store.hide([[6, 7], [7, -1]], episodes=store.episodes[2]) == 7
    assert store.hidden_ids.tolist() == [6, 7, 15, 16, 17, 18, 19]
    assert len(store) == 20 and store[:]["id"].tolist() == list(range(5, 25))
    assert store.get([6])["id"] == 6 and len(store.episode(15)["id"]) == 5
    assert [e.hidden_rows for e in store.iter_episodes(reverse=True)] == [0, 5, 0, 2]
    assert len(store.subset()) == len(tdstore.Subset(store)) == 13
    assert store.unhide(store.hidden_ids) == 7 and len(store.subset()) == 20


def test_a_subset_or_an_episode_in_place_of_ids_says_what_to_pass(store):
    with pytest.raises(tdstore.ArgumentError, match=r"pass ids=subset\.ids"):
        store.hide(store.subset(newest=2))
    with pytest.raises(tdstore.ArgumentError, match="pass an Episode as episodes="):
        store.hide(store.episodes[0])
    assert store.hidden_ids.tolist() == []


def test_a_store_stays_format_1_until_it_hides_a_row(store, path):
    assert store.hide([]) == store.hide([-1, 4]) == store.hide(episodes=0) == store.unhide(6) == 0
    assert manifest_of(path)["version"] == 1 and not {"features", "revision"} & {*manifest_of(path)}
    assert not (path / ".tdstore" / "hidden").exists()
    store.hide(6)
    store.hide(7)
    manifest = manifest_of(path)
    assert (manifest["version"], manifest["features"], manifest["revision"]) == (2, ["hiding"], 1)


def test_bad_input_changes_nothing(store, path):
    store.flush()
    before = files_of(path)
    for error, message, call in [
        (tdstore.ArgumentError, "ids= or episodes=", store.hide),
        (tdstore.ArgumentError, "hidden_ids", store.unhide),
        (tdstore.ArgumentError, "ids", lambda: store.hide([0.5])),
        (tdstore.ArgumentError, "ids", lambda: store.hide(np.ones(20, bool))),
        (tdstore.OutOfRangeError, "id 25", lambda: store.hide([6, 25])),
        (tdstore.OutOfRangeError, "id -2", lambda: store.unhide([-2])),
        (tdstore.OutOfRangeError, "no episode 11", lambda: store.hide([6], episodes=[10, 11])),
        (tdstore.ReadOnlyError, "read-only", lambda: tdstore.open(path).hide(6)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert files_of(path) == before


def test_an_error_says_when_hiding_leaves_nothing_to_draw(store, tmp_path):
    store.hide(range(7, 25, 5))
    for sampler, message in [
        (tdstore.SliceSampler(store, 2, 3), "slice of 3 steps.*free of hidden rows"),
        (tdstore.SliceSampler(store, 2, None, by="priority"), "episode.*free of hidden rows"),
    ]:
        with pytest.raises(tdstore.EmptyError, match=message):
            sampler.sample()
    store.hide(range(9, 25, 5))
    with pytest.raises(tdstore.EmptyError, match="a step that is hidden"):
        tdstore.UniformSampler(store, 2, windows={"id": [0, 9]}).sample()
    store.hide(store.ids)
    for call in (lambda: store.sample(1), tdstore.PrioritizedSampler(store, 1).sample):
        with pytest.raises(tdstore.EmptyError, match=r"all 20 rows of .* are hidden"):
            call()
    with pytest.raises(tdstore.EmptyError, match="hides every row"):
        store.stats()
    with pytest.raises(tdstore.EmptyError, match=r"every chosen row of .* is hidden"):
        tdstore.export_data(store.path, tmp_path / "rows.npz")


def test_an_epoch_goes_on_across_the_first_hide(store):
    sampler = tdstore.UniformSampler(store, 5, replacement=False, shuffle=False)
    batches = iter(sampler)
    assert next(batches)["id"].tolist() == [5, 6, 7, 8, 9]
    store.hide(range(8, 22))
    assert [batch["id"].tolist() for batch in batches] == [[22, 23, 24]]
    assert len(sampler) == 2
    ranks = [
        tdstore.UniformSampler(store, 3, replacement=False, rank=n, world_size=2) for n in (0, 1)
    ]
    dealt = [n for rank in ranks for batch in rank for n in batch["id"].tolist()]
    assert sorted(dealt) == [5, 6, 7, 22, 23, 24]


@pytest.mark.parametrize("keys", [["id"], ["late"]], ids=["hidden", "unfilled"])
def test_an_epoch_that_leaves_rows_out_is_resumed_from_its_state(store, keys):
    visible = [n for n in store.ids if n not in (7, 12)]
    if keys == ["id"]:
        store.hide([7, 12])
    else:
        store.add_late_keys({"late": 0})
        store.fill(visible, {"late": visible})
    first, second = (
        tdstore.UniformSampler(store, 5, replacement=False, keys=keys, seed=0) for _ in range(2)
    )
    drawn = first.sample()["index"].tolist()
    second.load_state_dict(first.state_dict())
    rest = [n for batch in second for n in batch["index"].tolist()]
    assert rest == [n for batch in first for n in batch["index"].tolist()]
    assert sorted(drawn + rest) == visible


def test_a_transition_needs_no_step_after_a_terminated_one(path):
    with tdstore.open(path, "x", end_keys=[], output="numpy") as store:
        batch = steps(0, 4)
        batch["next"]["terminated"] = np.arange(4) == 1
        store.extend(batch)
        store.hide([2, 3])
        assert set(tdstore.UniformSampler(store, 100, n_step=3).sample()["id"]) == {0, 1}


def test_slices_by_episode_keep_every_episode_as_likely(path):
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(steps(0, 200, episode_length=100))
        store.hide(range(102, 200))
        starts = tdstore.SliceSampler(store, 4000, 2, by="episode", seed=0).sample()["id"][:, 0]
    assert starts.max() == 100 and 1800 < Counter(starts.tolist())[100] < 2200


def sample_beside_a_hider(path, mode, ready, hidden_below):
    store = tdstore.open(path, mode, output="numpy")
    samplers = [
        tdstore.PrioritizedSampler(store, 64, n_step=2),
        tdstore.SliceSampler(store, 16, 3, by="episode", burn_in=1),
        tdstore.UniformSampler(store.subset(where=[("id", ">=", 0)]), 64, windows={"id": [-1, 0]}),
    ]
    calls = [lambda: store.sample(64), *(sampler.sample for sampler in samplers)]
    floor = 0
    while floor < 1500:
        for call in calls:
            floor = hidden_below.value
            assert call()["id"].min() >= floor
        ready.release()


def test_other_processes_obey_from_the_moment_that_hide_returns(path):
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(steps(0, 1600, episode_length=50))
        ready, hidden_below = FORK.Semaphore(0), FORK.Value("q", 0)
        with running(sample_beside_a_hider, *[(path, m, ready, hidden_below) for m in ("r", "r+")]):
            for stop in range(20, 1501, 20):
                assert ready.acquire(timeout=60)
                store.hide(range(stop - 20, stop))
                hidden_below.value = stop
                store.extend(steps(store.write_count, store.write_count + 1, episode_length=50))


def test_a_handle_from_before_the_first_hide_lengthens_the_stamps_as_it_appends(path):
    with tdstore.open(path, "x", output="numpy") as early:
        early.extend(steps(0, 5))
    with tdstore.open(path, output="numpy") as reader:
        reader.sample(1)
        with tdstore.open(path, "r+") as early, tdstore.open(path, "r+") as hider, hider.lock():
            hider.hide(range(4))
            early.extend(steps(5, 50_000))
        assert reader.sample(100_000)["id"].min() >= 4 and len(reader.subset()) == 49_996
    assert tdstore.verify(path).ok


def test_copies_keep_rows_hidden(store, path, tmp_path):
    store.hide([6, 22])
    store.snapshot(tmp_path / "snapshot")
    with tdstore.open(path) as reader:
        reader.snapshot(tmp_path / "unpinned")
    tdstore.recover(path, tmp_path / "recovered")
    assert hidden_in(tmp_path / "snapshot") == hidden_in(tmp_path / "unpinned") == [6, 22]
    assert hidden_in(tmp_path / "recovered") == [1, 17]
    store.rename_key("id", "number")
    store.resize(10)
    assert hidden_in(path) == [22]
    store.clear()
    store.extend({"number": np.arange(10), "next": steps(0, 10)["next"]})
    assert hidden_in(path) == [] and manifest_of(path)["version"] == 2
    store.resize(10)
    assert manifest_of(path)["version"] == 1


def test_merges_and_exports_leave_hidden_rows_out_and_join_no_steps(store, path, tmp_path):
    store.hide([7], episodes=[10, 15])
    runs = [[5, 6], [8, 9], [20, 21, 22, 23, 24]]

    def episodes_in(folder):
        with tdstore.open(folder, output="numpy") as found:
            assert manifest_of(folder)["version"] == 1
            return [found.episode(one.id)["id"].tolist() for one in found.episodes]

    with tdstore.open(tmp_path / "merged", "x") as merged:
        assert merged.extend_from(store) == range(9)
    assert tdstore.import_data(path, tmp_path / "imported").rows == 9
    with pytest.warns(UserWarning, match="labels each run"):
        assert tdstore.export_data(path, tmp_path / "rows.npz").rows == 9
    tdstore.import_data(tmp_path / "rows.npz", tmp_path / "back")
    assert [episodes_in(tmp_path / name) for name in ("merged", "imported", "back")] == [runs] * 3
    tdstore.export_data(store.subset(newest=7), tmp_path / "newest.npz")
    assert np.load(tmp_path / "newest.npz")["id"].tolist() == runs[2]


def test_a_damaged_stamp_hides_its_row_until_it_is_set_again(store, path):
    store.hide(6)
    store.flush()
    for row in (6, 8):
        flip_bit(path / ".tdstore" / "hidden", 8 * row + 1)
    assert hidden_in(path) == [6, 8]
    problems = store.verify().problems
    assert [problem.ids for problem in problems] == [range(6, 7), range(8, 9)]
    assert ".tdstore/hidden" in problems[0].message
    assert store.unhide([6, 8]) == 2 and store.verify().ok


@pytest.mark.parametrize("harm", [os.unlink, lambda file: os.truncate(file, 40)])
def test_stamps_that_are_missing_are_an_error_and_not_visible_rows(harm, store, path, tmp_path):
    store.hide(6)
    store.close()
    harm(path / ".tdstore" / "hidden")
    for call in (
        lambda: tdstore.open(path).sample(1),
        lambda: tdstore.open(path).snapshot(tmp_path / "snapshot"),
        lambda: tdstore.open(path, "r+").extend(steps(25, 26)),
    ):
        with pytest.raises(tdstore.CorruptError, match="hidden"):
            call()
    assert any("hidden" in problem.message for problem in tdstore.verify(path).problems)
    assert tdstore.recover(path, tmp_path / "saved").rows == 20


def test_recover_keeps_rows_hidden_without_the_manifest(store, path, tmp_path):
    store.hide(6)
    store.close()
    (path / ".tdstore" / "manifest.json").write_text("damaged")
    tdstore.recover(path, tmp_path / "saved")
    assert hidden_in(tmp_path / "saved") == [1]


@pytest.mark.filterwarnings("ignore:.*was not closed before a reboot or a copy")
def test_an_id_that_returns_after_a_recovery_is_not_hidden(path, tmp_path):
    with tdstore.open(path, "x", flush_interval=None) as store:
        store.extend(steps(0, 5))
        store.flush()
        store.extend(steps(5, 10))
        store.hide([4, 5, 9])
        shutil.copytree(path, tmp_path / "copy")
    with tdstore.open(tmp_path / "copy", "r+") as copy:
        assert copy.extend(steps(5, 10)) == range(5, 10)
        assert copy.hidden_ids.tolist() == [4]


def test_a_data_loader_over_a_subset_has_only_the_visible_rows(store, path):
    store.hide(range(5, 20))
    with tdstore.open(path) as reader:
        loader = torch.utils.data.DataLoader(reader.subset(), 8, collate_fn=tdstore.collate)
        assert [batch["id"].tolist() for batch in loader] == [[20, 21, 22, 23, 24]]


def test_the_torchrl_buffer_draws_no_hidden_row():
    data = pytest.importorskip("torchrl.data")
    from tensordict import TensorDict

    for sampler in (
        data.RandomSampler(),
        data.SamplerWithoutReplacement(),
        data.PrioritizedSampler(20, alpha=1, beta=1),
        data.SliceSampler(slice_len=2),
    ):
        with tdstore.torchrl.ReplayBuffer(capacity=20, batch_size=4, sampler=sampler) as buffer:
            batch = steps(0, 20)
            batch["next"]["done"] = batch["next"]["done"][:, None]
            buffer.extend(TensorDict(batch, [20]))
            buffer.sample()
            buffer.store.hide(range(12))
            assert min(buffer.sample()["id"].min() for _ in range(20)) >= 12


def test_the_sb3_buffer_draws_no_hidden_row():
    spaces = pytest.importorskip("gymnasium.spaces")
    pytest.importorskip("stable_baselines3")
    buffer = tdstore.sb3.ReplayBuffer(8, spaces.Box(0, 9, (2,)), spaces.Discrete(9), "cpu")
    for n in range(6):
        obs, one = np.full((1, 2), n, np.float32), np.array([n])
        buffer.add(obs, obs + 1, one, one / 2, one == 3, [{}])
    buffer.sample(1)
    buffer.store.hide([1, 4])
    assert set(buffer.sample(200).actions.flatten().tolist()) == {0, 2, 3, 5}
    buffer.close()
