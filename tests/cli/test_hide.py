"""`tdstore hide` and `unhide`, and hidden rows in the other commands."""

import numpy as np
import pytest
from command import cli, cli_json, refusal

import tdstore


@pytest.fixture
def buffer(path):
    """Ids 5 to 24, in episodes of five steps."""
    with tdstore.open(path, "x", capacity=20, output="numpy") as store:
        for ids in (np.arange(10), np.arange(10, 25)):
            store.extend({"id": ids, "reward": np.ones(len(ids)), "done": ids % 5 == 4})
    return path


@pytest.mark.parametrize(
    ("words", "hidden"),
    [
        (["--ids", "7", "0:6", "23:"], [5, 7, 23, 24]),
        (["--episodes", "0", "10", "--ids", "9"], [9, 10, 11, 12, 13, 14]),
        (["--rows", "1:3"], [6, 7]),
        (["--where", "done == true", "--rows=-10:"], [19, 24]),
    ],
)
def test_each_way_to_choose_rows(words, hidden, buffer):
    count = len(hidden)
    with tdstore.open(buffer, output="numpy") as reader:
        assert cli_json("hide", buffer, *words) == {"changed_rows": count, "hidden_rows": count}
        assert reader.hidden_ids.tolist() == hidden
        assert cli("hide", buffer, *words).stdout == f"hid 0 rows; {count} of 20 now hidden\n"
        assert cli_json("unhide", buffer, *words) == {"changed_rows": count, "hidden_rows": 0}


def test_a_bad_choice_is_refused_and_changes_nothing(buffer, tmp_path):
    for words, message in [
        ([], "choose the rows with"),
        (["--ids", "6", "25"], "no row has had the id 25"),
        (["--ids", "6:1e18"], "the next is 25"),
        (["--ids", "six"], "--ids takes a whole number"),
        (["--episodes", "11"], "no episode 11"),
        (["--ids", "6", "--rows", "1"], "excludes"),
        (["--where", "id > 99"], "no chosen row"),
    ]:
        assert message in refusal("hide", buffer, *words)
    assert cli_json("info", buffer)["format_version"] == 1
    assert "no store at" in refusal("hide", tmp_path / "missing", "--ids", "1")


def test_the_other_commands_know_of_hidden_rows(buffer):
    info = cli_json("info", buffer)
    assert (info["features"], info["hidden_rows"]) == ([], 0)
    cli("hide", buffer, "--ids", "5:10", "12")
    info = cli_json("info", buffer)
    assert (info["format_version"], info["features"]) == (2, ["hiding"])
    assert (info["rows"], info["hidden_rows"]) == (20, 6)
    assert ["hidden", "6", "rows"] in map(str.split, cli("info", buffer).stdout.splitlines())

    episodes = cli_json("episodes", buffer)["episodes"]
    assert [episode["hidden_rows"] for episode in episodes] == [5, 1, 0, 0]
    lines = cli("episodes", buffer).stdout.splitlines()
    assert lines[1].endswith("complete, hidden") and lines[2].endswith("complete, 1 row hidden")

    stats = cli_json("stats", buffer, "--keys", "id")
    assert (stats["rows"], stats["hidden_rows"], stats["keys"][0]["min"]) == (14, 6, 10)
    assert "left out 6 hidden rows" in cli("stats", buffer).stderr
    assert cli_json("verify", buffer)["ok"]
