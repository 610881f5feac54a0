"""--where, on every command and format that takes it."""

import json
import math
import operator
import random
import subprocess
import sys

import numpy as np
import pytest
from command import cli, cli_json, refusal
from helpers import FIXTURES

import tdstore

ROWS = 20
STEP = np.arange(ROWS)
TASKS = ["pick", "place the cup", "007", "a,b", "true"]
COLUMNS = {
    "step": STEP,
    "big": np.uint64(2**63) + STEP.astype(np.uint64),
    "odd key": STEP % 3,
    "obs": np.stack([STEP, STEP], 1).astype(np.float32),
    "next": {
        "reward": np.where(STEP == 13, np.nan, STEP / 10 - 1).astype(np.float32)[:, None],
        "done": (STEP % 5 == 4)[:, None],
    },
}


@pytest.fixture(scope="module")
def buffer(tmp_path_factory):
    path = tmp_path_factory.mktemp("where") / "buffer"
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(COLUMNS | {"task": [TASKS[step // 4] for step in STEP]})
    return path


def where(*conditions):
    return [word for condition in conditions for word in ("--where", condition)]


def shown(path, *conditions, rows=":", key="step"):
    return cli_json("show", path, "--keys", key, f"--rows={rows}", *where(*conditions))["data"][key]


def episodes_of(path, key="step"):
    with tdstore.open(path, output="numpy") as store:
        return [store.episode(episode.id)[key].tolist() for episode in store.episodes]


@pytest.mark.parametrize(
    ("condition", "steps"),
    [
        ("step == 3", [3]),
        ("step=3", [3]),
        ("  step<2 ", [0, 1]),
        ("step <= +1", [0, 1]),
        ("step > 1_8", [19]),
        ("step >= 1.85e1", [19]),
        ("step != 0", range(1, ROWS)),
        ("step in [1, 3]", [1, 3]),
        ("step in(1,)", [1]),
        ("step in {1, 2.5}", [1]),
        ("step in 1,3", [1, 3]),
        ("step not  in [0, 1]", range(2, ROWS)),
        ("step not in []", range(ROWS)),
        (f"big == {2**63 + 1}", [1]),
        ("next/reward == 0.1", [11]),
        ("next/reward < -0.85", [0, 1]),
        ("next/reward == NaN", [13]),
        ("next/reward > -inf", set(range(ROWS)) - {13}),
        ("next/done == true", [4, 9, 14, 19]),
        ("next/done != False", [4, 9, 14, 19]),
        ("odd key == 2", range(2, ROWS, 3)),
        ("'odd key' in [2]", range(2, ROWS, 3)),
        ("task == pick", range(4)),
        ("task == place the cup", range(4, 8)),
        ('task == "place the cup"', range(4, 8)),
        ("task == 007", range(8, 12)),
        ("task == true", range(16, 20)),
        ("task in [pick, 'a,b']", [0, 1, 2, 3, 12, 13, 14, 15]),
        ("task not in pick,place the cup,007", range(12, 20)),
    ],
)
def test_conditions_as_people_type_them(buffer, condition, steps):
    assert shown(buffer, condition) == sorted(steps)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("next/reward", "in quotes, so that the shell"),
        ("> 0", "must begin with a key"),
        ("step >", "a value is missing"),
        ("step => 1", "use ==, !=, <"),
        ("step == [1, 2]", "only `in` and `not in` take a list"),
        ("step in [1, 2", "a ] at the end"),
        ("step in [1,,2]", "a value is missing"),
        ("step in", "its list is missing"),
        ("task == 'pick", "not closed"),
        ("task != pick and step < 5", "a --where of its own"),
        ("step > nan", "use == or != to test for NaN"),
        ("step == three", "give a number"),
        ("step == '3'", "give a number"),
        ("task < pick", "has no order"),
        ("next/rewrad > 0", "did you mean 'next/reward'?"),
        ("obs > 0", "one value in each row"),
        ("next > 0", "is a group of keys"),
        ("step > 100", "has step > 100"),
        ("task in [drop, 8]", "has task in ['drop', '8']"),
    ],
)
def test_a_condition_that_cannot_work_says_why(buffer, condition, message):
    assert message in refusal("show", buffer, "--where", condition)


@pytest.mark.parametrize("verb", ["show", "stats", "episodes", "import", "export"])
def test_every_command_refuses_alike_and_writes_nothing(buffer, tmp_path, verb):
    command = [verb, buffer, *([tmp_path / "out"] if verb.endswith("port") else [])]
    assert "step > 5 and step < 3" in refusal(*command, *where("step > 5", "step < 3"))
    assert "has no key 'missing'" in refusal(*command, *where("missing > 0"))
    assert "has the shape [2]" in refusal(*command, *where("obs > 0"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("form", ["memmap", "tdz", "npz", "safetensors", "torchrl"])
def test_every_format_gives_the_same_rows(buffer, tmp_path, form):
    has_text = form in ("memmap", "tdz")
    data = tmp_path / "data"
    cli("export", buffer, data, "--format", form, *([] if has_text else ["--exclude", "task"]))
    conditions = ["next/reward > 0", "task != true" if has_text else "step < 16"]
    steps = [11, 12, 14, 15]
    assert shown(data, *conditions) == steps
    stats = cli_json("stats", data, *where(*conditions), "--keys", "step")
    assert (stats["rows"], stats["keys"][0]["mean"]) == (4, np.mean(steps))
    listed = cli_json("episodes", data, *where(*conditions))["episodes"]
    assert [(episode["id"], episode["length"]) for episode in listed] == [(10, 5), (15, 5)]
    cli("import", *where(*conditions), data, tmp_path / "store")
    assert episodes_of(tmp_path / "store") == [[11, 12], [14], [15]]
    cli("export", data, tmp_path / "out.npz", *where(*conditions), "--keys", "step")
    assert {name: rows.tolist() for name, rows in np.load(tmp_path / "out.npz").items()} == {
        "step": steps
    }


def test_rows_and_episode_keep_their_meaning_beside_where(buffer):
    assert shown(buffer, "odd key == 0", rows="-8:") == [12, 15, 18]
    assert shown(buffer, "odd key == 0", rows="::-2") == [15, 9, 3]
    command = ["show", buffer, "--keys", "step", "--where", "odd key == 0"]
    assert cli_json(*command, "--episode", "5")["positions"] == [6, 9]
    assert cli_json(*command)["positions"] == [0, 3, 6, 9, 12]
    assert "5 of the 7 rows that match" in cli(*command).stderr


def test_loose_arrays_are_tested_as_steps(tmp_path):
    file = tmp_path / "demos.npz"
    arrays = {"observations": np.arange(7), "actions": np.arange(6), "task": "pick"}
    np.savez(file, **arrays, episode_lengths=[2, 4], fps=30)
    assert shown(file, "next/observations > 4", key="actions") == [4, 5]
    assert shown(file, "actions > 3", "task == pick", key="observations") == [4, 5]
    assert "no readable value for each of the 6 rows" in refusal("show", file, *where("fps > 0"))
    cli("import", file, tmp_path / "store", *where("actions != 3"))
    assert episodes_of(tmp_path / "store", "actions") == [[0, 1], [2], [4, 5]]


def test_rows_of_several_environments_must_be_imported_first():
    assert "import it first" in refusal("show", FIXTURES / "rb_ndim2", *where("next/done == 1"))


COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, values: value in values,
    "not in": lambda value, values: value not in values,
}


def write_streams(path, rng, marks):
    """Interleaves three streams in a ring that wraps. Returns each live row, by its id."""
    rows, steps = {}, {}
    with tdstore.open(path, "x", capacity=60, output="numpy") as store:
        for row in range(80):
            stream = rng.randrange(3)
            episode, step = steps.pop(stream, (row, 0))
            ends = rng.random() < 0.2
            rows[row] = {"id": row, "episode": episode, "step": step, "x": rng.randrange(4)}
            flag = {} if marks == "calls" else {"done": ends}
            label = {"collector": {"traj_ids": episode}} if marks == "labels" else {}
            store.add(rows[row] | flag | label, stream=stream)
            if not ends:
                steps[stream] = (episode, step + 1)
            elif marks == "calls":
                store.end_episode(stream)
    return {row: rows[row] for row in range(20, 80)}


def runs_of(rows, chosen):
    runs, newest = [], {}
    for row in chosen:
        run = newest.get(rows[row]["episode"])
        if run is None or rows[run[-1]]["step"] + 1 != rows[row]["step"]:
            runs.append(run := [])
        run.append(row)
        newest[rows[row]["episode"]] = run
    return runs


@pytest.mark.parametrize("marks", ["flags", "labels", "calls"])
@pytest.mark.parametrize("comparison", COMPARISONS)
def test_steps_stay_consecutive_exactly_where_they_were(tmp_path, marks, comparison):
    rng = random.Random(f"{marks} {comparison}")
    source = tmp_path / "source"
    rows = write_streams(source, rng, marks)
    operand = [0, 2] if comparison.endswith("in") else rng.choice([1, 2])
    condition = where(f"x {comparison} {operand}")
    chosen = [row for row in rows if COMPARISONS[comparison](rows[row]["x"], operand)]
    runs = runs_of(rows, chosen)

    listed = cli_json("episodes", source, *condition)["episodes"]
    assert [episode["id"] for episode in listed] == sorted({rows[row]["episode"] for row in chosen})

    cli("import", source, tmp_path / "direct", *condition)
    assert episodes_of(tmp_path / "direct", "id") == runs
    for name, options in [("plain.npz", []), ("grouped.npz", ["--by-episode"])]:
        cli("export", source, tmp_path / name, *condition, *options)
        assert options or np.load(tmp_path / name)["id"].tolist() == chosen
        cli("import", tmp_path / name, tmp_path / "again", "--force")
        assert sorted(episodes_of(tmp_path / "again", "id")) == runs

    # The same choice from a file, whose episodes only its labels tell apart.
    cli("export", source, tmp_path / "whole.npz", *([] if marks == "labels" else ["--by-episode"]))
    cli("import", tmp_path / "whole.npz", tmp_path / "again", "--force", *condition)
    assert sorted(episodes_of(tmp_path / "again", "id")) == runs

    cli("export", source, tmp_path / "reversed.npz", *condition, "--rows=::-1")
    cli("import", tmp_path / "reversed.npz", tmp_path / "again", "--force")
    assert episodes_of(tmp_path / "again", "id") == [[row] for row in reversed(chosen)]


@pytest.mark.parametrize("form", ["store", "memmap"])
def test_an_episode_that_lost_steps_does_not_pass_for_a_whole_one(buffer, tmp_path, form):
    source = buffer if form == "store" else tmp_path / "saved"
    if form == "memmap":
        cli("export", buffer, source)
    cli("import", source, tmp_path / "out", *where("step not in [2, 10, 19]"))
    listed = cli_json("episodes", tmp_path / "out")["episodes"]
    assert [(e["length"], e["complete"], e["ended_by"]) for e in listed] == [
        (2, True, "writer"),
        (2, False, "flag"),
        (5, True, "flag"),
        (4, False, "flag"),
        (4, True, "writer"),
    ]


def test_an_export_gets_labels_only_if_it_needs_them(buffer, tmp_path):
    out = tmp_path / "out.npz"
    command = ["export", buffer, out, "--force", "--exclude", "task"]
    assert cli(*command, *where("step >= 7")).stderr == ""
    assert "collector/traj_ids" not in np.load(out)
    assert "added the key collector/traj_ids" in cli(*command, *where("step in 5,6,8,9,10")).stderr
    assert np.load(out)["collector/traj_ids"].tolist() == [5, 5, 8, 8, 10]
    again = ["export", out, tmp_path / "again.npz", "--force"]
    assert cli(*again, *where("step != 6")).stderr == ""
    cli(*command, "--by-episode")
    assert "replaced the values" in cli(*again, *where("step in 0,2")).stderr
    assert np.load(tmp_path / "again.npz")["collector/traj_ids"].tolist() == [0, 2]


def test_flags_that_only_a_flat_file_knows_join_no_steps(tmp_path):
    with tdstore.open(tmp_path / "a", "x", output="numpy") as store:
        store.extend({"step": np.arange(6), "terminals": np.arange(6) == 3})
    cli("export", tmp_path / "a", tmp_path / "out.npz", *where("step != 1"))
    cli("import", tmp_path / "out.npz", tmp_path / "b")
    assert episodes_of(tmp_path / "b") == [[0], [2, 3], [4, 5]]


def test_skipped_positions_are_no_steps_either(buffer, tmp_path):
    cli("export", buffer, tmp_path / "saved")
    for name, source in [("a", buffer), ("b", tmp_path / "saved")]:
        assert "not consecutive" in cli("import", source, tmp_path / name, "--rows", ":6:2").stderr
        assert episodes_of(tmp_path / name) == [[0], [2], [4]]
    cli("export", buffer, tmp_path / "out", "--rows", ":6:2", "--by-episode")
    cli("import", tmp_path / "out", tmp_path / "c")
    assert episodes_of(tmp_path / "c") == [[0], [2], [4]]


WRITER = """
import sys, numpy as np, tdstore
with tdstore.open(sys.argv[1], "x", capacity=20_000, output="numpy") as store:
    while True:
        ids = np.arange(store.write_count, store.write_count + 50)
        store.extend({"id": ids, "x": ids % 3, "done": ids % 10 == 9})
        if store.write_count == 20_000:
            print(flush=True)
"""


def test_a_ring_that_is_being_lapped_gives_only_rows_that_match(tmp_path):
    path = tmp_path / "live"
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            cli("export", path, tmp_path / "out.jsonl", *where("x != 0"))
        finally:
            writer.kill()
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len(rows) >= math.floor(19_950 * 2 / 3)
    runs = {}
    for row in rows:
        runs.setdefault(row["collector"]["traj_ids"], []).append(row["id"])
    assert all(row["id"] % 3 == row["x"] != 0 for row in rows)
    assert all(run == list(range(run[0], run[0] + len(run))) for run in runs.values())


def test_stats_gives_elements_and_quantiles_of_the_chosen_rows(buffer):
    options = ["--per-element", "--quantiles", "0,1", "--where", "step >= 10"]
    (key,) = cli_json("stats", *options, buffer, "--keys", "obs")["keys"]
    assert list(key["quantiles"].values()) == [10, 19]
    assert (key["elements"]["shape"], key["elements"]["mean"]) == ([2], [14.5, 14.5])
    (key,) = cli_json("stats", "--channel-axis", "obs=0", buffer, "--keys", "obs")["keys"]
    assert key["elements"]["max"] == [19, 19]
