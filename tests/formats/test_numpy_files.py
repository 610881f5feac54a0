"""Single .npy files, and folders of .npy or .npz files. None of them needs Python."""

import json
import subprocess

import numpy as np
import pytest
from command import cli_json
from samples import assert_same, flat, imported, joined, steps

import tdstore


def folder_of(tmp_path, episodes):
    folder = tmp_path / "episodes"
    folder.mkdir()
    for i, episode in enumerate(episodes):
        np.savez_compressed(folder / f"episode_{i}.npz", **flat(episode))
    return folder


def test_a_npy_file_is_one_key_and_a_folder_has_several(tmp_path):
    (folder := tmp_path / "arrays").mkdir()
    obs = np.arange(12, dtype=">f4").reshape(4, 3)
    np.save(folder / "obs.npy", np.asfortranarray(obs))
    obs = obs.astype(np.float32)
    assert_same(imported(folder / "obs.npy", end_keys=[]).rows, {"obs": obs})
    dones = np.array([True, False, True])
    np.save(folder / "dones.npy", dones)
    found = imported(folder)
    assert_same(found.rows, {"obs": obs[:-1], "dones": dones, "next/obs": obs[1:]})
    assert found.lengths == [1, 2]

    np.save(folder / "obs.npy", np.array([{}] * 3), allow_pickle=True)
    with pytest.raises(tdstore.SchemaError, match="pickle, which is never opened"):
        imported(folder)
    (folder / "dones.npy").write_bytes((folder / "dones.npy").read_bytes()[:-1])
    with pytest.raises(tdstore.CorruptError, match=r"dones\.npy.*cut short"):
        imported(folder / "dones.npy")


def test_each_npz_file_is_an_episode(tmp_path):
    lengths = [1 + i % 5 for i in range(12)]
    episodes = [
        {
            "obs": np.arange(100.0 * i, 100 * i + n + 1),
            "action": np.arange(n),
            "reward": np.ones(n, np.int32 if i < 3 else np.float32),
            "objects": np.full((n, i % 3, 2), i),
            "goal": np.zeros(3),  # as long as some episodes, by chance
            "success": i % 2 == 0,
            "task": f"task {i}",
        }
        for i, n in enumerate(lengths)
    ]
    folder = folder_of(tmp_path, episodes)
    with pytest.warns(tdstore.StoreWarning, match="left out.*'goal'"):
        found = imported(folder)
    expected = joined(
        {"obs": e["obs"][:-1], "next/obs": e["obs"][1:], "action": e["action"]} for e in episodes
    )
    expected["reward"] = np.ones(sum(lengths))
    expected["objects"] = [row for e in episodes for row in e["objects"]]
    expected["success"] = np.repeat([e["success"] for e in episodes], lengths)
    expected["task"] = np.repeat([e["task"] for e in episodes], lengths).tolist()
    assert_same(found.rows, expected)
    assert found.lengths == lengths
    shown = cli_json("show", folder, "--keys", "obs", "action", "--rows", "4::-2")
    assert shown["data"]["obs"] == [201, 101, 0]


def test_flags_end_episodes_in_a_file_only_if_they_are_named(tmp_path):
    episodes = [
        steps(0, 4) | {"done": np.arange(4) == 1},
        steps(4, 2) | {"done": np.zeros(2, bool)},
    ]
    folder = folder_of(tmp_path, episodes)
    with pytest.warns(tdstore.StoreWarning, match="'done' is set before the end"):
        assert imported(folder).lengths == [4, 2]
    assert imported(folder, end_keys=["done"]).lengths == [2, 2, 2]


def test_flags_that_agree_with_the_files_go_on_ending_episodes(tmp_path):
    episode = steps(0, 3) | {"dones": np.arange(3) == 2}
    imported(folder_of(tmp_path, [episode] * 2))
    with tdstore.open(tmp_path / "imported", "a", output="numpy") as store:
        store.extend(episode)
        assert [(e.length, e.ended_by) for e in store.episodes] == [(3, "flag")] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "'episode_1.npz' lacks it"),
        ({"x": np.ones(2)}, r"shape \[2\] in 'episode_1.npz', which has 4 steps"),
        ({"x": np.array(list("abcd"))}, "float64 .3. in 'episode_0.npz', but non-tensor"),
        ({"x": np.full(4, 2**53 + 1)}, "'episode_1.npz' an integer that float64 would round"),
    ],
)
def test_episodes_that_differ_in_a_key_are_refused_by_name(tmp_path, change, message):
    folder = folder_of(tmp_path, [steps(0, 3) | {"x": np.ones(3)}, steps(3, 4) | change])
    with pytest.raises(tdstore.SchemaError, match=f"'x'.*{message}"):
        imported(folder)
    assert_same(imported(folder, exclude=["x"]).rows, steps(0, 7))


def test_watch_sees_the_files_that_are_added(tmp_path):
    folder = folder_of(tmp_path, [steps(0, 3)])
    np.savez(tmp_path / "episode_1.npz", **flat(steps(3, 4)))
    command = ["tdstore", "watch", folder, "--json", "--interval", "0.05", "--count", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        rows = (json.loads(line)["rows"] for line in watch.stdout)
        assert next(rows) == 3
        (tmp_path / "episode_1.npz").rename(folder / "episode_1.npz")
        assert 7 in rows
        watch.terminate()


def test_a_folder_of_several_formats_is_refused(tmp_path):
    folder = folder_of(tmp_path, [steps(0, 3)])
    (folder / "more.hdf5").touch()
    with pytest.raises(tdstore.UnsupportedError, match="several formats"):
        imported(folder)
