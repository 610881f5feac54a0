"""The commands on a store with late keys and consumers."""

import pytest
import torch
from command import cli, cli_json

import tdstore


@pytest.fixture
def store(path):
    """Two episodes of three rows. Rows 0 to 3 have the rewards 1 to 4."""
    limit = tdstore.RateLimit(2, 1, 100)
    with tdstore.open(path, "x", consumers=["score\x1b[31m"], rate_limit=limit) as store:
        store.add_late_keys({"reward": 0.0})
        for _ in range(2):
            store.add_episode({"x": torch.arange(3)})
        store.fill(range(4), {"reward": torch.arange(1.0, 5)})
        store.finish()
        yield store


def test_info_and_watch_show_each_names_lag_and_what_it_waits_for(store):
    member = tdstore.Consumer(store, "train", 3, needs=["reward"])
    member.take()
    member.take(timeout=0)
    for verb in (["info"], ["watch", "--count=1"]):
        text = cli(*verb, store.path).stdout
        assert "1 member, 3 done, 1 held, 2 waiting" in text and "\x1b" not in text
    with pytest.raises(tdstore.EmptyError):
        member.take(timeout=0)
    assert "4 done, 0 held, 2 waiting; waits for reward" in cli("info", store.path).stdout
    info = cli_json("info", store.path)
    assert info["consumers"] == cli_json("watch", store.path, "--count=1")["consumers"]
    assert [(name["waiting"], name["waits_for"]) for name in info["consumers"]] == [
        (6, []),
        (2, ["reward"]),
    ]
    assert (info["finished"], info["rate_limit"]["samples_per_insert"]) == (True, 2)


def test_unfilled_rows_count_in_no_figure_and_meet_no_condition(store):
    figures = {key["key"]: key for key in cli_json("stats", store.path)["keys"]}
    assert (figures["reward"]["count"], figures["reward"]["mean"]) == (4, 2.5)
    assert cli_json("show", store.path, "--where", "reward < 3")["data"]["reward"] == [1, 2]
    assert [episode["return"] for episode in cli_json("episodes", store.path)["episodes"]] == [
        6,
        None,
    ]


def test_show_and_diff_tell_a_zero_from_no_fill(store, tmp_path):
    data = cli_json("show", store.path, "--rows=3:5")["data"]
    assert (data["reward"], data["filled/reward"]) == ([4, 0], [True, False])
    store.snapshot(tmp_path / "before")
    store.fill([4], {"reward": 0.0})
    (difference,) = cli_json("diff", store.path, tmp_path / "before", status=1)["differences"]
    assert difference["key"] == "filled/reward"
