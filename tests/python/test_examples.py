"""The examples run as they stand."""

import os
import re
import signal
import subprocess
import sys

import pytest
from helpers import ROOT

import tdstore

EXAMPLES = ROOT / "docs" / "examples"
PROGRAMS = {"c++": ["cpp_example"], "python": [sys.executable, EXAMPLES / "python_store.py"]}


def output_of(*command):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout


@pytest.mark.parametrize(("writer", "reader"), [("c++", "python"), ("python", "c++")])
def test_one_language_samples_what_the_other_wrote(path, writer, reader):
    assert output_of(*PROGRAMS[writer], "write", path) == "wrote ids 0 to 99\n"
    lines = [line.split() for line in output_of(*PROGRAMS[reader], "sample", path).splitlines()]
    assert len(lines) == 8
    for _, row_id, _, step, _, reward in lines:
        assert int(row_id) == int(step) == float(reward) * 2


def test_the_demo_trains_and_resumes(tmp_path):
    first, second = (
        output_of(sys.executable, EXAMPLES / "dqn.py", tmp_path, "--steps=3000") for _ in range(2)
    )
    assert "Starting a new buffer" in first
    assert "Resuming from 6,000 rows" in second
    assert "updates" in second
    assert re.search(r"^rows +12000$", second, re.MULTILINE)
    assert tdstore.verify(tmp_path / "buffer").rows_checked == 12_000


def test_the_grpo_pipeline_outlives_a_worker_and_resumes_when_all_are_killed(tmp_path):
    command = [sys.executable, EXAMPLES / "grpo.py", tmp_path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as first:
        try:
            lines = iter(first.stdout)
            scorer = int(next(line for line in lines if "give_rewards" in line).split()[-1])
            with tdstore.open(tmp_path / "rollouts", timeout=120) as store:
                assert store.wait(write_count=800, timeout=120)
                os.kill(scorer, signal.SIGKILL)
                # The ring is much smaller, so these rows need the new worker.
                assert store.wait(write_count=store.write_count + 800, timeout=120)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    with tdstore.open(tmp_path / "rollouts") as store:
        assert not store.finished
    second = output_of(*command)
    assert int(re.search(r"training from version (\d+)", second)[1]) > 0
    groups, reward = re.search(r"(\d+) groups done, mean reward (\S+)", second).groups()
    assert (int(groups), float(reward) > 0.8) == (1500, True)
    assert "stale groups" in second
    assert tdstore.verify(tmp_path / "rollouts").ok
