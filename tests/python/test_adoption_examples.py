"""Short forms of the examples that the migration page points to."""

import os
import re
import runpy
import signal
import socket
import subprocess
import sys

import pytest
import torch
from helpers import ROOT

import tdstore

EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture
def run_here(monkeypatch, capsys, tmp_path):
    """Saves the seconds that a new interpreter would spend on importing torch."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path), *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def start():
    """Each program gets its own process group, which ends with the test."""
    started = []

    def launch(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        started.append(
            subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options
            )
        )
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def output_of(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output


def test_torchrl_sac_is_killed_and_resumes_with_its_buffer(start, tmp_path):
    pytest.importorskip("torchrl")
    command = (EXAMPLES / "torchrl_sac.py", tmp_path, "--updates=5")
    first = start(*command, "--frames=1000000")
    with tdstore.open(tmp_path / "buffer", timeout=300) as live:
        while not live.wait(write_count=700, timeout=1):  # in the middle of a batch
            assert first.poll() is None
        os.killpg(first.pid, signal.SIGKILL)
        assert "Starting from 0 rows and weights version None" in first.communicate()[0]
    assert first.returncode == -signal.SIGKILL
    with tdstore.open(tmp_path / "buffer") as killed:
        kept = killed[:]
        assert len(killed.priorities(killed.ids).unique()) > 100

    output = output_of(start(*command, f"--frames={len(kept) + 400}"))
    assert re.search(rf"Starting from {len(kept)} rows and weights version \d", output)
    with tdstore.open(tmp_path / "buffer") as store:
        assert len(store) == len(kept) + 400
        assert (store[: len(kept)] == kept).all()
        assert store.verify().ok
        # The second run's traj_ids start again from 0, and the two workers' writes interleave.
        assert len(store.episodes) >= 6
        for episode in store.episodes:
            steps = store.episode(episode.id)
            assert torch.equal(steps["observation"][1:], steps["next", "observation"][:-1])


def test_sb3_dqn_fills_its_buffer_and_goes_on_from_it(run_here, tmp_path):
    assert "Starting from 0 rows\nrows 400 " in run_here("sb3_dqn.py", "--steps=400")
    assert "Starting from 400 rows\nrows 800 " in run_here("sb3_dqn.py", "--steps=400")


def test_vector_dqn_stores_no_autoreset_step(run_here, tmp_path):
    assert "recent return" in run_here("vector_dqn.py", "--steps=150")
    with tdstore.open(tmp_path / "buffer") as store:
        assert (store[:]["reward"] == 1).all()  # an autoreset step's is 0
        assert len(store.priorities(store.ids).unique()) > 100
        episodes = [store.episode(episode.id) for episode in store.episodes]
        resets = sum(bool(steps["terminated"][-1]) for steps in episodes)
        assert resets > 20
        assert 8 * 150 - resets <= len(store) <= 8 * 150 - resets + 8
        for steps in episodes:
            assert torch.equal(steps["obs"][1:], steps["next_obs"][:-1])


def test_workers_fill_a_dataset_that_a_dataloader_trains_on(run_here, tmp_path):
    output = run_here("dataset.py", "--rows=3000")
    assert float(re.search(r"epoch 1  accuracy (\S+)", output)[1]) > 0.9
    assert tdstore.load(tmp_path / "dataset")["image"].flatten(1).amax(1).min() > 0


def test_ddp_ranks_under_torchrun_share_one_store(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = start(
        *("-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", f"--master-port={port}", EXAMPLES / "ddp.py", tmp_path),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
    )
    output = output_of(torchrun)
    assert output.count("1001 of 1001 rows once") == 4
    assert output.endswith("weights 1.0 2.0 3.0\n")
