"""Trajectory files as people save them, and episodes on their way through an export."""

import math
import resource
import warnings

import numpy as np
import pytest
import torch
from command import cli, cli_json, refusal
from helpers import FIXTURES
from safetensors.numpy import save_file
from tensordict import TensorDict

import tdstore

STEP = np.arange(12)
SAVERS = {
    "stored.npz": lambda file, arrays: np.savez(file, **arrays),
    "deflated.npz": lambda file, arrays: np.savez_compressed(file, **arrays),
    "rows.safetensors": lambda file, arrays: save_file(arrays, file),
    "memmap": lambda file, arrays: TensorDict(arrays).memmap(file),
}


def heard(convert, *arguments, **options):
    """The warnings of a conversion, as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        convert(*arguments, overwrite=True, **options)
    return "\n".join(str(warning.message) for warning in caught)


@pytest.fixture
def load(tmp_path, path):
    def import_arrays(arrays, name="stored.npz", **options):
        SAVERS[name](tmp_path / name, arrays)
        return heard(tdstore.import_data, tmp_path / name, path, **options)

    return import_arrays


def stored(path):
    with tdstore.open(path) as store:
        return store[:], dict(store.attrs)


def lengths(path):
    with tdstore.open(path) as store:
        return [episode.length for episode in store.episodes]


def at(*steps):
    return np.isin(STEP, steps)


def test_arrays_that_are_not_per_step_become_attributes_or_are_left_out(load, path):
    arrays = {
        "fps": np.array([50.0]),
        "gamma": 0.99,
        "stats/returns": np.array([1.5, np.nan], np.float32),
        "joints": np.array(["hip", "knee"]),
        "seed": np.int64(2**62 + 1),
        "map": np.zeros((200, 200)),
        "config": {"lr": 1},
        "actions": STEP,
        "done": at(5, 11),
        "robot": "arm",
    }
    kept, dropped = load(arrays).splitlines()
    assert "attrs: 'fps' [1], 'gamma' [], 'stats/returns' [2], 'joints' [2], 'seed' []" in kept
    assert "left out" in dropped
    assert dropped.endswith("'map' [200, 200], 'config' []")
    rows, attrs = stored(path)
    assert (list(rows.keys()), rows["robot"]) == (["actions", "done", "robot"], ["arm"] * 12)
    first, second = attrs.pop("stats/returns")
    assert (first, math.isnan(second), type(attrs["fps"][0])) == (1.5, True, float)
    assert attrs == {"fps": [50], "gamma": 0.99, "joints": ["hip", "knee"], "seed": 2**62 + 1}


def test_without_usual_names_the_steps_are_where_most_data_is(load, path, tmp_path):
    arrays = {"fps": [50], "id": [7], "take": [1], "joint_pos": np.ones((12, 29))}
    assert "each of the 12 steps" in load(arrays)
    assert stored(path)[0]["joint_pos"].shape == (12, 29)
    file = tmp_path / "stored.npz"
    assert len(cli_json("show", file, "--rows", "3:5")["data"]["joint_pos"]) == 2
    assert "'fps'" in refusal("export", file, tmp_path / "out.jsonl")
    assert "'fps'" in refusal("import", file, tmp_path / "out", "--keys", "fps", "joint_pos")


@pytest.mark.parametrize(
    "odd",
    [{"obs": np.ones(15)}, {"obs": {"x": STEP}}, {"infos": np.array([{}] * 12)}],
)
def test_part_of_each_step_is_never_left_out_unasked(load, path, odd):
    arrays = {"acts": STEP, "done": at(11)} | odd
    with pytest.raises(tdstore.SchemaError, match=f"^key '{next(iter(odd))}'.*exclude"):
        load(arrays)
    assert load(arrays, exclude=list(odd)) == ""
    assert lengths(path) == [12]


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("rows", [slice(None), slice(7, None, 997), slice(None, None, -1)])
def test_one_more_observation_gives_next(load, path, tmp_path, name, rows):
    count = 30_000  # several chunks
    observations = np.arange(20.0 * (count + 1)).reshape(-1, 20)
    arrays = {"observations": observations, "actions": np.arange(count)}
    assert "marks episodes" in load(arrays, name, rows=rows)
    data = stored(path)[0]
    assert np.array_equal(data["actions"], arrays["actions"][rows])
    assert np.array_equal(data["observations"], observations[:-1][rows])
    assert np.array_equal(data["next", "observations"], observations[1:][rows])
    if rows == slice(None):
        assert cli_json("info", tmp_path / name)["rows"] == count
        cli("diff", tmp_path / name, path)
        cli("export", tmp_path / name, tmp_path / "same.npz")
        assert np.array_equal(np.load(tmp_path / "same.npz")["observations"], observations)


def test_next_is_not_held_in_memory(tmp_path, path):
    file = tmp_path / "in.npz"
    np.savez_compressed(file, obs=np.zeros((10_001, 10_000), np.uint8), act=np.zeros(10_000))

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (90 << 20, 90 << 20))

    cli("import", file, path, "--dedup", "obs", preexec_fn=limit)
    assert len(tdstore.open(path)) == 10_000


def test_other_arrays_with_one_more_item(load, path):
    words = np.array([f"room {step}" for step in range(13)])
    ends = np.isin(np.arange(13), [4, 12])
    said = load({"states": words, "t": np.arange(13), "dones": ends, "rewards": STEP})
    assert said.endswith("under 'next': 't', 'dones'")
    rows = stored(path)[0]
    assert (rows["states"], rows["next", "states"]) == (list(words[:-1]), list(words[1:]))
    assert lengths(path) == [4, 8]
    load({"states": np.arange(13), "controls": STEP})
    assert stored(path)[0]["next", "states"].tolist() == list(range(1, 13))


@pytest.mark.parametrize(
    "marks",
    [
        {"dones": at(2, 6, 11)},
        {"dones": at(2, 6, 11).astype(np.float32)[:, None]},
        {"terminals": at(2), "timeouts": at(6, 11)},
        {"terminals": at(2), "truncated": at(6, 11)},
        {"terminations": at(2, 11), "truncations": at(6)},
        {"terminals": at(0, 2, 4), "episode_terminals": at(2, 6, 11)},
        {"next.done": at(2, 6, 11)},
        {"done": at(2, 6, 11), "terminals": at(0)},
        {"episode_starts": at(0, 3, 7)},
        {"is_first": at(0, 3, 7)},
        {"episode_starts": at(0, 3), "terminals": at(6)},
        {"episode_starts": np.array([0, 3, 7])},
        {"meta/episode_ends": np.array([3, 7, 12])},
        {"episode_ends": np.array([2, 6, 11])},
        {"episode_lengths": np.array([3, 4, 5])},
    ],
    ids="+".join,
)
def test_the_usual_names_mark_episodes(load, path, marks):
    said = load({"actions": STEP} | marks)
    assert lengths(path) == [3, 4, 5]
    per_step = [name for name, array in marks.items() if len(array) == 12]
    assert list(stored(path)[0].keys()) == ["actions", *per_step]
    assert (said == "") == bool(per_step)


def test_starts_are_followed_across_chunks_and_can_be_overruled(load, path):
    count = 100_003
    arrays = {"obs": np.zeros((count, 16)), "episode_starts": np.arange(count) % 1000 == 0}
    load(arrays, rows=slice(500, None))
    assert lengths(path) == [500] + [1000] * 99 + [3]
    load(arrays, end_keys=[])
    assert lengths(path) == [count]


@pytest.mark.parametrize(
    ("marks", "hint"),
    [
        ({"finished": at(5)}, "one long episode"),
        ({"episode_lengths": np.array([3, 4])}, "one long episode"),
        ({"dones": np.zeros((12, 4), bool)}, "extend_streams()"),
    ],
)
def test_an_import_that_finds_no_episodes_says_so(load, marks, hint):
    assert load({"actions": STEP} | marks).endswith(hint)
    assert "marks episodes" in load({"actions": STEP} | marks, keys=["actions"])
    assert "marks episodes" not in load({"actions": STEP} | marks, end_keys=[])


def test_what_opens_in_place_is_imported_by_the_rule_of_open(tmp_path, path):
    source = tmp_path / "in"
    TensorDict(terminals=at(2), timeouts=at(6), batch_size=[12]).memmap(source)
    advice = "--end-keys terminals timeouts"
    assert advice in cli("import", source, path).stderr
    assert advice in refusal("episodes", source)
    assert cli("import", source, path, "--force", *advice.split()).stderr == ""
    assert lengths(path) == [3, 4, 5]


def steps(count, ends=(), **more):
    done = torch.zeros(count, dtype=torch.bool)
    done[list(ends)] = True
    return {"x": torch.arange(count), "done": done} | more


def unflagged(path):
    with tdstore.open(path, "x") as store:
        for count in (3, 4, 5):
            store.add_episode(steps(count))


def without_flags(path):
    with tdstore.open(path, "x") as store:
        for count in (3, 4, 5):
            store.add_episode({"x": torch.arange(count)})


def resumed(path):
    for batch in (steps(7, [2]), steps(5, [4])):
        with tdstore.open(path, "a") as store:
            store.extend(batch)


def own_flag(path):
    with tdstore.open(path, "x", end_keys=["over"]) as store:
        store.extend(steps(12, over=torch.tensor(at(2, 6))))


def labels_start_again(path):
    for labels in ([0] * 3 + [1] * 4, [0] * 5):
        with tdstore.open(path, "a") as store:
            store.extend(steps(len(labels), collector={"traj_ids": torch.tensor(labels)}))


@pytest.mark.parametrize("name", ["out.npz", "out"])
@pytest.mark.parametrize("write", [unflagged, without_flags, resumed, own_flag, labels_start_again])
def test_an_export_that_would_join_episodes_gives_advice_that_works(tmp_path, path, write, name):
    write(path)
    assert lengths(path) == [3, 4, 5]
    out = tmp_path / name
    said = heard(tdstore.export_data, path, out)
    assert "by_episode=True" in said
    exclude = [("collector", "traj_ids")] if "without collector/traj_ids" in said else []
    assert heard(tdstore.export_data, path, out, by_episode=True, exclude=exclude) == ""
    tdstore.import_data(out, tmp_path / "back")
    assert lengths(tmp_path / "back") == [3, 4, 5]
    assert heard(tdstore.export_data, path, out, rows=slice(4, 7)) == ""


def test_an_export_that_would_split_an_episode_gives_advice_that_works(tmp_path, path):
    with tdstore.open(path, "x") as store:
        store.add_episode(steps(5, [1, 4]))
        store.add_episode(steps(3, [2]))
    out = tmp_path / "out.npz"
    assert "by_episode=True" in heard(tdstore.export_data, path, out)
    assert "end_keys=[]" in heard(tdstore.export_data, path, out, by_episode=True)
    tdstore.import_data(out, tmp_path / "back", end_keys=[])
    assert lengths(tmp_path / "back") == [5, 3]


@pytest.mark.parametrize("rows", [slice(None), slice(3, 8)])
def test_an_export_whose_keys_mark_its_episodes_is_silent(load, tmp_path, path, rows):
    out = tmp_path / "out.npz"
    for marks in ({"done": at(2, 6)}, {"terminals": at(2, 6)}, {"episode_starts": at(0, 3, 7)}):
        load({"actions": STEP} | marks)
        assert heard(tdstore.export_data, path, out, rows=rows) == ""
    with tdstore.open(path, "w") as store:
        store.extend(steps(12, [4, 9], collector={"traj_ids": torch.arange(12) % 2}))
    assert heard(tdstore.export_data, path, out, rows=rows) == ""


def test_exports_of_skipped_steps_or_of_several_environments_say_so(tmp_path, path):
    resumed(path)
    out = tmp_path / "out.npz"
    assert "not consecutive" in heard(tdstore.export_data, path, out, rows=slice(None, None, 2))
    assert "several environments" in heard(tdstore.export_data, FIXTURES / "rb_ndim2", out)
