"""Keys that are added to a live store, and filled after their rows."""

import shutil

import numpy as np
import pytest
import torch
from helpers import flip_bit, numbers, rows, running
from tensordict import TensorDict

import tdstore

LATE = ["reward", ("next", "value"), "pieces", "note"]


def fill(store, ids):
    ids = torch.tensor(ids)
    store.fill(ids, {"reward": ids * 0.5, ("next", "value"): ids[:, None].expand(-1, 2)})
    pieces = [torch.arange(n % 3) for n in ids]
    return store.fill(ids, {"pieces": pieces, "note": [f"row {n}" for n in ids]})


def assert_filled(store, ids, were=None):
    were = were or ids
    for key in LATE:
        assert [n for n in store.ids if store.filled(n, key)] == ids
    batch = store.get(ids, ["number", *LATE])
    assert batch["number"].tolist() == were
    assert batch["reward"].tolist() == [n / 2 for n in were]
    assert batch["next", "value"].tolist() == [[n, n] for n in were]
    assert [piece.tolist() for piece in batch["pieces"].unbind()] == [[*range(n % 3)] for n in were]
    assert list(batch["note"]) == [f"row {n}" for n in were]


@pytest.fixture
def store(ring):
    """Ids 4 to 11, of which 5, 6, 9 and 11 are filled."""
    ring.add_late_keys({"reward": 0.0, "next": {"value": torch.zeros(2, dtype=torch.int64)}})
    ring.add_late_keys({"pieces": torch.arange(1), "note": ""}, ragged=["pieces"])
    fill(ring, [11, 5, 9, 6])
    return ring


def test_the_first_fill_wins_and_other_handles_see_it(store):
    with tdstore.open(store.path, "r+") as other:
        other.add_late_keys({"note": "", "pieces": torch.arange(4)}, ragged=["pieces"])
        batch = {
            "pieces": [torch.arange(n) for n in (9, 9, 1, 9, 9)],
            "note": ["a", "b", "row 7", "c", "d"],
        }
        assert other.fill([5, 2, 7, 7, -1], batch).tolist() == [False, False, True, False, False]
    assert fill(store, [7]).tolist() == [False]
    assert_filled(store, [5, 6, 7, 9, 11])
    assert store.late_keys == LATE
    assert not set(LATE) & set(store.schema)


def test_reads_give_late_keys_only_by_name(store):
    assert numbers(store[:]) == list(range(4, 12))
    assert "reward" not in store.sample(4) and "value" not in store.get([4], ["next"])["next"]
    with pytest.raises(tdstore.NotFilledError, match=r"row 4 .* no 'reward'"):
        store.get([5, 4], ["reward"])


def test_a_new_row_does_not_inherit_the_fill_of_its_slot(store):
    store.extend(rows(12, 15))
    fill(store, [14])
    assert_filled(store, [9, 11, 14])
    store.flush()
    assert TensorDict.load_memmap(store.path)["reward"].tolist() == [0, 4.5, 0, 5.5, 0, 0, 7, 0]


@pytest.mark.parametrize(
    "make",
    [
        lambda store: tdstore.UniformSampler(store, 200, keys=["reward"]),
        lambda store: tdstore.UniformSampler(store, 200, keys=["reward"], replacement=False),
        lambda store: tdstore.PrioritizedSampler(store, 200, keys=["reward"]),
        lambda store: tdstore.SliceSampler(store, 200, 1, keys=["reward"]),
        lambda store: tdstore.UniformSampler(store, 200, windows={"reward": [0]}),
        lambda store: tdstore.UniformSampler(
            store.subset(where=[("reward", "<", 9)]), 200, keys=["reward"]
        ),
    ],
)
def test_a_sampler_that_names_a_late_key_draws_only_filled_rows(store, make):
    sampler = make(store)
    for expected in ({5, 6, 9, 11}, {4, 5, 6, 9, 11}):
        batch = sampler.sample()
        assert set(batch["index"].flatten().tolist()) == expected
        assert torch.equal(batch["reward"].flatten(), batch["index"].flatten() / 2)
        fill(store, [4])


def test_n_step_refuses_a_late_reward_and_reads_a_late_next_key(path):
    with tdstore.open(path, "x") as store:
        store.add_episode({"reward": torch.ones(4), "next": {"obs": torch.arange(4)}})
        store.add_late_keys({"next": {"reward": 0.0, "value": 0}})
        store.fill(range(4), {"next": {"reward": 5.0, "value": torch.arange(4)}})
        with pytest.raises(tdstore.UnsupportedError, match="'next/reward', which is late"):
            tdstore.UniformSampler(store, 4, n_step=2).sample()
        options = {"reward_key": "reward", "next_keys": [("next", "value")]}
        batch = tdstore.UniformSampler(store, 50, n_step=2, **options).sample()
        assert torch.equal(batch["next", "value"], (batch["index"] + 1).clamp(max=3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda s: s.add_late_keys({"obs": 0.0}), tdstore.SchemaError, "'obs'"),
        (lambda s: s.add_late_keys({"reward": 0.0}), tdstore.SchemaError, "'reward' is a late key"),
        (lambda s: s.fill([4], {"reward": 1.0}), tdstore.SchemaError, "next/value"),
        (lambda s: s.fill([4], {"number": 1}), tdstore.SchemaError, "none of the late keys"),
        (lambda s: fill(s, [4, 12]), tdstore.OutOfRangeError, "12"),
        (lambda s: s.update([5], {"reward": 1.0}), tdstore.Error, "'reward'"),
        (lambda s: s.add(rows(0, 1)[0].set("reward", 1.0)), tdstore.SchemaError, "'reward'"),
        (lambda s: s.drop_key("reward"), tdstore.Error, "'reward'"),
        (lambda s: s.filled([4], "rewrd"), tdstore.MissingKeyError, "rewrd"),
        (lambda s: fill(tdstore.open(s.path), [4]), tdstore.ReadOnlyError, "buffer"),
    ],
)
def test_bad_calls_are_refused_by_name_and_change_nothing(store, call, error, words):
    with pytest.raises(error, match=words):
        call(store)
    assert_filled(store, [5, 6, 9, 11])


def test_copies_keep_the_fills(store, tmp_path):
    store.snapshot(tmp_path / "snapshot")
    assert_filled(tdstore.open(tmp_path / "snapshot"), [5, 6, 9, 11])
    tdstore.import_data(store.path, tmp_path / "imported")
    store.flush()
    tdstore.recover(store.path, tmp_path / "recovered")
    with tdstore.open(tmp_path / "extended", "x") as extended:
        extended.extend_from(store)
    for name in ("imported", "recovered", "extended"):
        assert_filled(tdstore.open(tmp_path / name), [1, 2, 5, 7], were=[5, 6, 9, 11])
    store.add_key("extra", 1)
    assert_filled(store, [5, 6, 9, 11])
    store.resize(6)
    assert_filled(store, [6, 9, 11])
    assert store.verify().ok


@pytest.mark.parametrize("name", ["folder", "file.npz"])
def test_an_export_says_which_rows_are_filled(store, tmp_path, name):
    tdstore.export_data(store, tmp_path / name, keys=["number", "reward"])
    data = tdstore.load(tmp_path / name) if name == "folder" else np.load(tmp_path / name)
    mask = data["filled", "reward"] if name == "folder" else data["filled/reward"]
    assert data["number"][mask].tolist() == [5, 6, 9, 11]
    assert data["reward"].tolist() == [0, 2.5, 3, 0, 0, 4.5, 0, 5.5]


def test_an_export_has_empty_pieces_and_no_text_in_unfilled_rows(store, tmp_path):
    tdstore.export_data(store, tmp_path / "out", keys=["pieces", "note"])
    data = tdstore.load(tmp_path / "out")
    assert [len(piece) for piece in data["pieces"].unbind()] == [0, 2, 0, 0, 0, 0, 0, 2]
    assert list(data["note"][:3]) == [None, "row 5", "row 6"]


def test_a_damaged_fill_is_named_and_a_recovery_says_that_it_is_lost(store, tmp_path):
    store.flush()
    copy = shutil.copytree(store.path, tmp_path / "copy")
    flip_bit(copy / "reward.memmap", 4 * 5)
    with (
        pytest.warns(tdstore.StoreWarning, match="lost 1 fills"),
        tdstore.open(copy, "r+") as found,
    ):
        assert found.recovery.lost_fills == 1
        assert found.filled([5, 6], "reward").tolist() == [False, True]
    assert TensorDict.load_memmap(copy)["reward"][5] == 0
    store.close()
    flip_bit(store.path / "reward.memmap", 4 * 5)
    (problem,) = tdstore.verify(store.path).problems
    assert (problem.ids, "reward" in problem.message) == (range(5, 6), True)
    assert tdstore.recover(store.path, tmp_path / "saved") == tdstore.RowReport(8, [], 1)


def test_no_worker_fills_a_copied_row_before_the_copy_does(tmp_path):
    def score(path):
        with tdstore.open(path, "r+") as store:
            for batch in tdstore.Consumer(store, "score", 64):
                assert not store.fill(batch["index"], {"reward": -1.0}).any()

    with (
        tdstore.open(tmp_path / "source", "x") as source,
        tdstore.open(tmp_path / "target", "x") as target,
    ):
        source.extend(rows(0, 5000))
        for store in (source, target):
            store.add_late_keys({"reward": 0.0})
        source.fill(source.ids, {"reward": 1.0})
        with running(score, [target.path]):
            for _ in range(20):
                target.extend_from(source)
            target.finish()
