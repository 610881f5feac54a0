"""Some of the rows or keys of a source, where the rest of it says what the episodes are."""

import numpy as np
import pytest
from command import cli, cli_json, refusal

import tdstore

STEP = np.arange(10)


@pytest.fixture
def demos(tmp_path):
    """Episodes of 3, 3 and 4 steps, which only a list marks."""
    file = tmp_path / "demos.npz"
    np.savez(file, obs=np.arange(11), action=STEP, episode_lengths=[3, 3, 4], score=[7, 8, 9])
    return file


@pytest.mark.parametrize(
    ("rows", "episodes"),
    [
        ("3:8", [(3, True, "call"), (2, True, "writer")]),
        ("1:6", [(2, False, "call"), (3, True, "call")]),
        ("6:", [(4, True, "call")]),
    ],
)
def test_an_import_cuts_only_the_episodes_that_the_rows_cut(demos, path, rows, episodes):
    cli("import", demos, path, "--rows", rows)
    found = cli_json("episodes", path)["episodes"]
    assert [(one["length"], one["complete"], one["ended_by"]) for one in found] == episodes


def test_the_last_observation_is_in_no_episode(demos, tmp_path):
    out = tmp_path / "out.npz"
    cli("export", demos, out, "--by-episode", "--keys", "obs")
    with np.load(out) as arrays:
        assert arrays["obs"].tolist() == STEP.tolist()
        assert arrays["collector/traj_ids"].tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6, 6]


def test_an_export_by_episode_says_that_it_does_not_reverse_the_rows(demos, tmp_path):
    out = tmp_path / "out.npz"
    result = cli("export", demos, out, "--by-episode", "--keys", "action", "--rows", "::-1")
    assert "does not reverse them" in result.stderr
    with np.load(out) as arrays:
        assert arrays["action"].tolist() == STEP.tolist()


def test_an_array_of_another_length_never_passes_for_steps(demos, tmp_path):
    out = tmp_path / "out.npz"
    for words in [
        ["show", demos, "--episode", "6"],
        ["stats", demos, "--episode", "3"],
        ["export", demos, out, "--by-episode"],
    ]:
        assert "have 3 rows, but its episodes have 10 steps" in refusal(*words, "--keys", "score")
    three_rows = ["export", demos, out, "--where", "action in 1,5,9"]
    assert "'episode_lengths' cannot go into" in refusal(*three_rows)
    assert not out.exists()
    cli(*three_rows, "--by-episode", "--exclude", "episode_lengths", "score")
    with np.load(out) as arrays:
        assert arrays["collector/traj_ids"].tolist() == [0, 3, 6]


def test_an_export_warns_if_a_list_of_episodes_no_longer_fits(demos, tmp_path):
    out = tmp_path / "out.npz"
    assert cli("export", demos, out).stderr == ""
    warnings = cli("export", demos, out, "--force", "--rows", "1:8").stderr
    assert "may not fit the chosen rows: 'episode_lengths', 'score'" in warnings
    assert "--by-episode" in warnings
    assert "may not fit" in cli("export", demos, out, "--force", "--rows", "::-1").stderr


def test_an_import_of_only_hidden_rows_is_refused(path, tmp_path):
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend({"x": STEP})
        store.hide(STEP[:4])
    assert "is hidden" in refusal("import", path, tmp_path / "copy", "--rows", ":4")
    assert not (tmp_path / "copy").exists()


def test_a_key_that_is_late_in_only_one_source_is_named(path, tmp_path):
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend({"x": STEP})
        store.add_late_keys({"score": np.int64(0)})
    file, merged = tmp_path / "scored.npz", tmp_path / "merged"
    np.savez(file, x=STEP, score=STEP)
    for sources in [(path, file), (file, path)]:
        assert "'score' is a late key" in refusal("import", *sources, merged)
    assert cli_json("import", path, file, merged, "--exclude", "score")["rows"] == 20


def test_no_jpeg_says_that_a_store_keeps_its_encodings(path, tmp_path):
    with tdstore.open(path, "x", jpeg=["image"], output="numpy") as store:
        store.extend({"image": np.zeros((2, 8, 8, 3), np.uint8)})
    assert "stay JPEG" in cli("import", path, tmp_path / "copy", "--no-jpeg").stderr
