"""A path that begins with "~" is under the home folder, wherever a path is taken."""

import os
from pathlib import Path

import pytest
import torch
from helpers import numbers, rows

import tdstore


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home"


def test_stores_saves_and_weights(home):
    with tdstore.open("~/store", "x") as store:
        store.extend(rows(0, 3))
        store.snapshot(Path("~/copy"))
    assert tdstore.verify("~/copy").ok
    tdstore.recover("~/copy", "~/recovered")
    tdstore.export_data("~/recovered", "~/rows.npz")
    tdstore.import_data("~/rows.npz", "~/imported")
    tdstore.save(tdstore.load("~/imported"), "~/saved")
    assert numbers(tdstore.load(home / "saved")) == [0, 1, 2]
    with tdstore.Params("~/weights") as params, tdstore.temporary(dir="~") as scratch:
        params.publish({"bias": torch.ones(1)})
        assert params.path.parent == scratch.path.parent == home
    assert os.listdir() == []


def test_a_torchrl_buffer(home):
    pytest.importorskip("torchrl", "0.15")
    with tdstore.torchrl.ReplayBuffer("~/buffer", capacity=5) as buffer:
        buffer.extend(rows(0, 3))
        buffer.dumps("~/checkpoint")
        buffer.extend(rows(3, 4))
        buffer.loads("~/checkpoint")
        assert numbers(buffer.store[:]) == [0, 1, 2]
    assert (sorted(os.listdir(home)), os.listdir()) == (["buffer", "checkpoint"], [])


def test_a_store_in_a_folder_named_like_home_is_still_found(home):
    with tdstore.open(Path.cwd() / "~" / "store", "x") as store:
        store.extend(rows(0, 3))
    with pytest.warns(tdstore.StoreWarning, match="move it"), tdstore.open("~/store", "a") as store:
        assert numbers(store[:]) == [0, 1, 2]
    assert os.listdir(home) == []
