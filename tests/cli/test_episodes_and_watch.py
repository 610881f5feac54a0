import json
import signal
import subprocess

import numpy as np
import pytest
import torch
from command import cli, cli_json, refusal
from helpers import files_of

import tdstore


def steps(rewards, done_at=()):
    reward = torch.tensor(rewards, dtype=torch.float32)[:, None]
    done = torch.zeros_like(reward, dtype=torch.bool)
    done[list(done_at)] = True
    return {"next": {"reward": reward, "done": done}}


@pytest.fixture
def store(path):
    """Episode 0 has lost a row, 3 and 4 are interleaved, and 10 is open."""
    with tdstore.open(path, "x", capacity=11, flush_interval=None) as store:
        store.extend(steps([1, 2, 3], [2]))
        mixed = steps([10, -1, 20, -2, -3, -4, 30], [5, 6])
        store.extend(mixed, stream=[0, 1, 0, 1, 1, 1, 0], priority=torch.arange(2.0, 9))
        store.extend(steps([100, 200]))
        yield store


def listed(path, *options):
    found = cli_json("episodes", path, *options)["episodes"]
    return [(e["id"], e["length"], e["return"], e["complete"]) for e in found]


def test_lengths_returns_and_completeness(store):
    before = files_of(store.path)
    wanted = [(0, 2, 5, False), (3, 3, 60, True), (4, 4, -10, True), (10, 2, 300, False)]
    assert listed(store.path) == wanted
    info = cli_json("info", store.path)
    assert (info["episodes"], info["complete_episodes"]) == (4, 2)
    text = " ".join(cli("episodes", store.path).stdout.split())
    assert "0 2 5 0 flag start lost" in text
    assert text.endswith("open 4 episodes, 2 complete, with mean length 3.5 and mean return 25")
    assert files_of(store.path) == before


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        (["--sort", "return"], [4, 0, 3, 10]),
        (["--sort", "length", "--reverse", "--limit", "2"], [4, 3]),
        (["--reverse"], [10, 4, 3, 0]),
        (["--complete"], [3, 4]),
        (["--incomplete"], [0, 10]),
        (["--length", "3:"], [3, 4]),
        (["--return=-10:5"], [0, 4]),
        (["--reward-key", "next/done", "--return", "0"], [10]),
    ],
)
def test_sorting_and_filtering(store, options, ids):
    assert [episode[0] for episode in listed(store.path, *options)] == ids


def test_show_and_stats_follow_one_episode(store):
    shown = cli_json("show", store.path, "--episode", "3")
    assert (shown["positions"], shown["data"]["next/reward"]) == ([2, 4, 8], [[10], [20], [30]])
    assert cli_json("show", store.path, "-e", "-1")["data"]["next/reward"] == [[100], [200]]
    stats = cli_json("stats", store.path, "-e", "4")
    assert (stats["keys"][0]["mean"], stats["priority"]["min"], stats["priority"]["max"]) == (
        -2.5,
        3,
        7,
    )
    assert "no episode 5" in refusal("show", store.path, "-e", "5")
    assert "'next/reward'?" in refusal("episodes", store.path, "--reward-key", "next/rewrad")


def test_other_formats_have_episodes_too(tmp_path, path):
    file = tmp_path / "rows.npz"
    np.savez_compressed(file, rewards=np.arange(6.0), terminals=np.arange(6) % 4 == 3)
    assert cli_json("info", file)["episodes"] == 2
    np.savez(tmp_path / "unknown.npz", rewards=np.arange(6.0), over=np.arange(6) % 4 == 3)
    assert cli_json("info", tmp_path / "unknown.npz")["episodes"] is None
    assert "--end-keys" in refusal("episodes", tmp_path / "unknown.npz")
    assert "'terminals'?" in refusal("episodes", file, "--end-keys", "terminal")
    wanted = [(0, 4, 6), (4, 2, 9)]
    assert [episode[:3] for episode in listed(file, "--end-keys", "terminals")] == wanted
    tdstore.import_data(file, path, end_keys=["terminals"])
    assert [episode[:3] for episode in listed(path)] == wanted


@pytest.mark.parametrize(
    ("marks", "lengths"),
    [
        ({"terminals": np.arange(6) == 1, "timeouts": np.arange(6) == 5}, [2, 4]),
        ({"episode_starts": np.arange(6) % 4 == 0}, [4, 2]),
        ({"episode_ends": np.array([1, 6])}, [1, 5]),
        ({"is_first": np.arange(6) % 4 == 0, "done": np.arange(6) == 0}, [1, 3, 2]),
        ({"is_first": np.arange(6) % 4 == 0, "dones": np.arange(6) == 0}, [1, 3, 2]),
    ],
)
def test_the_inspecting_commands_find_the_episodes_that_an_import_does(tmp_path, marks, lengths):
    file = tmp_path / "rows.npz"
    np.savez(file, rewards=np.arange(6.0), actions=np.zeros(6), **marks)
    cli("import", file, tmp_path / "store")
    assert [episode[1] for episode in listed(file)] == lengths
    assert listed(file) == listed(tmp_path / "store")


def test_an_export_by_episode_comes_back_with_the_same_episodes(store, tmp_path):
    store.end_episode()
    store.extend(steps([7], [0]), stream=5)
    cli("export", store.path, tmp_path / "out.npz", "--by-episode")
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["next/reward"][:, 0].tolist() == [3, 10, 20, 30, -1, -2, -3, -4, 100, 200, 7]
        assert arrays["collector/traj_ids"].tolist() == [0, 3, 3, 3, 4, 4, 4, 4, 10, 10, 12]
    cli("import", tmp_path / "out.npz", tmp_path / "again")
    assert [e[1:3] for e in listed(tmp_path / "again")] == [e[1:3] for e in listed(store.path)]


@pytest.mark.parametrize("form", ["memmap", "tdz", "npz", "safetensors", "jsonl", "torchrl"])
def test_an_export_that_would_mix_episodes_up_says_so(store, tmp_path, form):
    command = ["export", store.path, tmp_path / "out", "--format", form, "--force"]
    assert "--by-episode" in cli(*command).stderr
    assert cli(*command, "--by-episode").stderr == ""
    assert bool(cli(*command, "--exclude", "next/done").stderr) == (form == "torchrl")


@pytest.mark.parametrize("chosen", ["::2", "::-1"])
def test_an_import_that_skips_steps_says_so(tmp_path, path, chosen):
    np.savez(tmp_path / "rows.npz", x=np.arange(6), done=np.arange(6) % 2 == 1)
    command = ["import", tmp_path / "rows.npz", path, "--force", "--rows", chosen]
    assert "not consecutive" in cli(*command).stderr
    assert cli(*command, "--keys", "x").stderr == ""


def test_watch_follows_a_writer_and_does_not_get_in_its_way(store):
    command = ["tdstore", "watch", store.path, "--json", "--interval", "0.3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            first = later = json.loads(watcher.stdout.readline())
            while cli_json("info", store.path)["processes"][1:]:
                pass  # it lets go between looks
            store.extend(steps([300, 5, 6], [0, 2]))
            while later["write_count"] < 15:
                previous, later = later, json.loads(watcher.stdout.readline())
        finally:
            watcher.terminate()
    assert watcher.returncode == -signal.SIGTERM
    assert (first["fill"], first["writers"], first["recent_returns"]) == (1, 1, [-10, 60])
    assert later["rows_per_second"] == pytest.approx(3 / (later["seconds"] - previous["seconds"]))
    assert later["recent_returns"][-2:] == [600, 11]
    assert len(cli("watch", store.path, "-n", "2", "-i", "0.01").stdout.splitlines()) == 3
