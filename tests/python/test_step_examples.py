"""The examples of windows and goals learn their tasks."""

import re
import runpy

import pytest
import torch
from helpers import ROOT


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr("sys.argv", [name, str(tmp_path)])
        runpy.run_path(str(ROOT / "docs" / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


def test_action_chunks_are_cloned_and_reach_the_target(output_of):
    output = output_of("action_chunks.py")
    train, held_out = map(int, re.match(r"(\d+) episodes to train on, and (\d+)", output).groups())
    assert (train + held_out, 15 < held_out < 45) == (300, True)
    losses = [float(loss) for loss in re.findall(r"validation loss (\S+)", output)]
    distances = [float(distance) for distance in re.findall(r"distance (\S+)", output)]
    assert losses[-1] < min(0.05, losses[0] / 2)
    assert distances[-1] < 10 < 100 < distances[0]


def test_hindsight_replay_learns_what_plain_replay_does_not(output_of):
    reached = dict(re.findall(r"(\w+) replay reaches (\d+)%", output_of("hindsight.py")))
    assert int(reached["plain"]) < 10
    assert int(reached["hindsight"]) > 70
