"""Subsets: comparisons, splits, errors, and life beside other processes."""

import math
import multiprocessing
import os
import pickle
import random
import time
from fractions import Fraction

import numpy as np
import pytest
from test_subset_model import COMPARISONS

import tdstore

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def store(path):
    with tdstore.open(path, "x", output="numpy", seed=0) as opened:
        yield opened


def ids_where(store, *condition):
    return store.subset(where=[condition]).ids.tolist()


def episodes_of_five(store, count):
    step = np.arange(5 * count)
    store.extend({"step": step, "done": step % 5 == 4})


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
)
def test_integers_compare_exactly_with_any_number(store, dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    near = {edge + step for edge in (low, high, 0, 2**53, 2**63) for step in (-1, 0, 1)}
    values = sorted(value for value in near if low <= value <= high)
    store.extend({"x": np.array(values, dtype)})
    operands = [*near, *map(float, near), 0.5, -0.5, 2**70, -(2**63) - 1, math.inf, -math.inf, True]
    for how, compare in COMPARISONS.items():
        for operand in operands:
            given = [operand, 1] if "in" in how else operand
            wanted = [i for i, value in enumerate(values) if compare(value, given)]
            assert ids_where(store, "x", how, given) == wanted, (how, operand)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e5m2"])
def test_a_float_equals_the_number_that_it_was_written_as(path, dtype):
    if dtype not in np.sctypeDict:
        dtype = getattr(pytest.importorskip("ml_dtypes"), dtype)
    with tdstore.open(path, "x", dtypes={"x": dtype}, output="numpy") as store:
        store.extend({"x": np.array([0.1, 0.7, -0.0, math.nan, math.inf, -math.inf])})
        assert ids_where(store, "x", "==", 0.1) == [0]
        assert ids_where(store, "x", "in", [0.7, 0.1, 5]) == [0, 1]
        assert ids_where(store, "x", ">", 0.1) == [1, 4]
        assert ids_where(store, "x", "<=", 0.7) == [0, 1, 2, 5]
        assert ids_where(store, "x", "!=", 0.1) == [1, 2, 3, 4, 5]
        assert ids_where(store, "x", "==", 0) == [2]
        assert ids_where(store, "x", "<", 0) == [5]
        assert ids_where(store, "x", "==", math.nan) == [3]
        assert ids_where(store, "x", "not in", [math.nan, math.inf]) == [0, 1, 2, 5]
        assert ids_where(store, "x", "<", math.inf) == [0, 1, 2, 5]
        assert ids_where(store, "x", ">", math.inf) == []
        # Neither rounds to a value that the dtype has.
        assert ids_where(store, "x", "in", [1e300, 1e-300]) == []


def test_a_float_key_compares_exactly_with_an_integer(store):
    store.extend({"x": np.array([2**24], np.float32), "y": np.array([2.0**63])})
    assert ids_where(store, "x", "<", 2**24 + 1) == ids_where(store, "y", ">", 2**63 - 1) == [0]


def test_text_matches_only_the_same_text(store):
    for value in ["pick", "pick up", "", b"pick", None, "é世\0"]:
        store.add({"task": value if value is not None else "None", "x": 0})
    assert ids_where(store, "task", "==", "pick") == [0]
    assert ids_where(store, "task", "in", {"", "é世\0"}) == [2, 5]
    assert ids_where(store, "task", "not in", np.array(["pick", "None"])) == [1, 2, 3, 5]


def test_conditions_come_in_the_forms_that_users_have(store):
    store.extend({"next": {"reward": np.arange(4.0)[:, None]}})
    key = ("next", "reward")
    for where in [(key, ">", 1), [[key, ">=", np.float32(2)]], iter([(key, "in", range(2, 9))])]:
        assert store.subset(where=where).ids.tolist() == [2, 3]
    for ids in [{1, 3}, (i for i in (3, 1, 3)), range(1, 9, 2), np.array([[1], [3]], np.uint8)]:
        assert store.subset(ids=ids).ids.tolist() == [1, 3]
    assert store.subset(ids=2).ids.tolist() == store.subset(ids=range(2, 3)).ids.tolist() == [2]
    assert len(store.subset(ids=[])) == 0
    assert len(store.subset()) == 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"where": [("rewrd", ">", 0)]}, tdstore.MissingKeyError, "rewrd"),
        ({"last_step": [("rewrd", ">", 0)]}, tdstore.MissingKeyError, "rewrd"),
        ({"where": [("obs", ">", 0)]}, tdstore.SchemaError, r"one value.*obs.*\[3\]"),
        ({"where": [("next", ">", 0)]}, tdstore.SchemaError, "one value.*group"),
        ({"where": [("tokens", "==", 0)]}, tdstore.SchemaError, "one value.*ragged"),
        ({"where": [("wave", "==", 0)]}, tdstore.SchemaError, "complex"),
        ({"where": [("task", "<", "a")]}, tdstore.SchemaError, "no order"),
        ({"where": [("task", "==", 1)]}, tdstore.SchemaError, "holds text"),
        ({"where": [("x", "==", "1")]}, tdstore.SchemaError, "give a number"),
        ({"where": [("x", "=", 1)]}, tdstore.ArgumentError, "use =="),
        ({"where": [("x", "<", math.nan)]}, tdstore.ArgumentError, "NaN"),
        ({"where": [("x", "==", [1, 2])]}, tdstore.ArgumentError, "'in'"),
        ({"where": [("x", "==", Fraction(1, 3))]}, tdstore.ArgumentError, "give a number"),
        ({"where": [("task", "in", "pick")]}, tdstore.ArgumentError, "takes a list"),
        ({"where": [("x", 1)]}, tdstore.ArgumentError, "a key, a comparison and a value"),
        ({"where": "x > 0"}, tdstore.ArgumentError, "must be a list"),
        ({"where": {"x": 1}}, tdstore.ArgumentError, "must be a list"),
        ({"ids": [-1]}, tdstore.ArgumentError, "never negative"),
        ({"ids": np.array([True])}, tdstore.ArgumentError, "integers"),
        ({"newest": -1}, tdstore.ArgumentError, "negative"),
        ({"episodes": [0]}, tdstore.SchemaError, "no episodes"),
    ],
)
def test_a_bad_rule_is_refused_at_once(path, options, error, message):
    with tdstore.open(path, "x", ragged=["tokens"], output="numpy") as store:
        row = {"x": 1, "obs": np.zeros(3), "next": {"x": 1}, "task": "a", "tokens": np.arange(1)}
        store.add(row | {"wave": np.complex64(1)})
        with pytest.raises(error, match=message):
            store.subset(**options)


def test_a_subset_may_come_before_the_schema_and_says_when_it_is_empty(store):
    good, mistyped = store.subset(where=[("x", ">", 1)]), store.subset(where=[("y", ">", 1)])
    assert len(good) == len(mistyped) == 0
    store.add({"x": 0})
    with pytest.raises(tdstore.MissingKeyError, match="y"):
        len(mistyped)
    with pytest.raises(tdstore.EmptyError, match="subset is empty"):
        good.sample(1)
    with pytest.raises(tdstore.EmptyError, match=r"subset.*empty"):
        good.stats()
    with pytest.raises(IndexError):
        good[0]
    store.add({"x": 2})
    assert [row["x"] for row in good] == [good[-1]["x"]] == [2]
    assert repr(good).endswith(": 'x' > 1>")
    store.close()
    with pytest.raises(tdstore.ClosedError):
        len(good)


def test_subsets_of_subsets_have_a_limit(store):
    store.extend({"x": np.arange(100)})
    subset = store
    for newest in range(100, 36, -1):
        subset = subset.subset(newest=newest)
    assert subset.ids.tolist() == list(range(63, 100))
    with pytest.raises(tdstore.ArgumentError, match="64 deep"):
        subset.subset(newest=1)


def test_a_split_deals_whole_episodes_and_keeps_them_on_their_sides(store):
    episodes_of_five(store, 2000)
    sides = store.split([0.7, 0.2, 0.1], seed=3)
    before = [set(side.ids.tolist()) for side in sides]
    assert sorted(row_id for ids in before for row_id in ids) == list(store.ids)
    for side, ids, fraction in zip(sides, before, [0.7, 0.2, 0.1], strict=True):
        assert len(ids) == 5 * len(side.episodes)
        assert len(ids) / len(store) == pytest.approx(fraction, abs=0.04)
    episodes_of_five(store, 100)
    again = [*store.split([0.7, 0.2, 0.1], seed=3), *pickle.loads(pickle.dumps(sides))]
    for side, other, ids in zip(sides * 2, again, before * 2, strict=True):
        assert side.ids.tolist() == other.ids.tolist()
        assert {row_id for row_id in side.ids.tolist() if row_id < 10_000} == ids
    assert len(store.split([0.7, 0.3], seed=4)[0].subset(ids=sides[0].ids)) < 0.6 * len(store)
    halves = sides[2].split([0.5, 0.5], seed=3)
    assert len(halves[0]) / len(sides[2]) == pytest.approx(0.5, abs=0.15)
    assert len(store.subset(episodes=halves[1].episodes)) == len(halves[1])


def test_the_sides_of_a_split_are_those_of_the_specification(store):
    def mix(bits):
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    def number(episode):
        return (mix((mix(mix(7) + 1) + episode * 0x9E3779B97F4A7C15) % 2**64) >> 11) / 2**53

    episodes_of_five(store, 100)
    found = [episode.id for episode in store.split([0.25, 0.75], seed=7)[0].episodes]
    assert found == [episode for episode in range(0, 500, 5) if number(episode) < 0.25]


def test_a_split_warns_of_an_empty_side_and_refuses_bad_fractions(store):
    episodes_of_five(store, 1)
    with pytest.warns(tdstore.StoreWarning, match="has no episode yet"):
        store.split([0.5, 0.5])
    for fractions in [[], [0.5, 0.4], [8, 2], [math.nan, 1], [1.5, -0.5], 0.9]:
        with pytest.raises(tdstore.ArgumentError, match="fractions"):
            store.split(fractions)


@pytest.mark.parametrize("bound", [1e-8, 0.1])  # sparse and dense subsets draw in different ways
def test_draws_are_uniform_over_a_wrapped_ring(path, bound):
    with tdstore.open(path, "x", capacity=3000, output="numpy", seed=0) as store:
        subset = store.subset(where=[("x", "<", bound)])
        for part in np.random.default_rng(0).random((7, 1000)) ** np.arange(1, 8)[:, None]:
            store.extend({"x": part})
            len(subset)
        ids = subset.ids
        counts = np.bincount(subset.sample(100 * len(ids))["index"], minlength=7000)
        assert counts[ids].sum() == counts.sum()
        chi_square = ((counts[ids] - 100) ** 2 / 100).sum()
        assert abs(chi_square - len(ids)) < 4 * math.sqrt(2 * len(ids))


def test_a_data_loader_reads_a_subset_of_a_stock_directory(path):
    torch = pytest.importorskip("torch")
    step = torch.arange(40)
    rows = {"step": step, "done": step % 5 == 4, "won": step % 10 == 9}
    pytest.importorskip("tensordict").TensorDict(rows, [40]).memmap(path)
    with tdstore.open(path) as store:
        won = store.subset(last_step=[("won", "==", torch.tensor(True))])
        loader = torch.utils.data.DataLoader(won, 8, num_workers=1, collate_fn=tdstore.collate)
        assert torch.cat([batch["step"] for batch in loader]).equal(step[step % 10 >= 5])
        assert won.ids.equal(step[step % 10 >= 5])
        assert won.stats(["step"])["step", "mean"] == 22


def flags_and_copies(values):
    return {"flag": values, "copy": np.repeat(values[:, None], 200, axis=1)}


def write_for_good(path, seed):
    chance = np.random.default_rng(seed)
    store = tdstore.open(path, "r+", output="numpy", flush_interval=0.02)
    while True:
        if seed % 2:
            store.extend(flags_and_copies(chance.integers(10, size=chance.integers(1, 50))))
            time.sleep(0.0002)
        else:
            ids = store.ids.stop - 1 - chance.integers(2000, size=chance.choice([3, 300, 3000]))
            store.update(ids, flags_and_copies(chance.integers(10, size=len(ids))))


def test_every_row_meets_the_condition_while_writers_work_and_die(path):
    chance = random.Random(0)
    with tdstore.open(path, "x", capacity=2000, output="numpy") as store:
        store.extend(flags_and_copies(np.arange(2000) % 10))
    with tdstore.open(path, output="numpy") as store:
        subset = store.subset(where=[("flag", "==", 3)])
        for turn in range(8):
            writers = [
                FORK.Process(target=write_for_good, args=(path, 3 * turn + i)) for i in range(3)
            ]
            goal = store.write_count + chance.randrange(500, 3000)
            try:
                for writer in writers:
                    writer.start()
                while store.write_count < goal:
                    assert all(writer.is_alive() for writer in writers)
                    for batch in subset.sample(64), subset[:], subset[0]:
                        assert (batch["flag"] == 3).all()
                        assert (batch["copy"] == 3).all()
                    assert subset.stats(["flag"])["flag"]["std"] == 0
            finally:
                for writer in writers:
                    writer.kill()
                    writer.join()
            flagged = np.flatnonzero(store[:]["flag"] == 3) + store.ids.start
            assert subset.ids.tolist() == flagged.tolist()


def test_a_forked_child_has_members_of_its_own(store):
    store.extend({"x": np.arange(10)})
    subset = store.subset(where=[("x", "<", 2)])
    assert len(subset) == 2

    def child():
        store.update([5], {"x": np.array([0])})
        os._exit(0 if subset.ids.tolist() == [0, 1, 5] else 1)

    process = FORK.Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert subset.ids.tolist() == [0, 1, 5]


def test_a_batch_tests_only_the_rows_that_were_written(path):
    """An edit of the file itself is in no log, so it shows only if its row is tested again."""
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend({"x": np.zeros(10_000, np.int64)})
        subset = store.subset(where=[("x", "==", 1)])
        assert len(subset) == 0
        np.memmap(path / "x.memmap", np.int64, "r+")[7] = 1
        store.add({"x": 1})
        store.update([5], {"x": np.array([1])})
        store.flush()
        store.update([6], {"x": np.array([1])})
        store.flush()
        assert set(subset.sample(200)["index"].tolist()) == {5, 6, 10_000}
        assert ids_where(store, "x", "==", 1) == [5, 6, 7, 10_000]


def test_a_subset_outlasts_edits_of_the_keys(store):
    store.extend({"x": np.arange(5), "y": np.arange(5)})
    subset = store.subset(where=[("x", ">", 2)])
    assert len(subset) == 2
    store.add_key("z", 7)
    assert subset[:]["z"].tolist() == [7, 7]
    store.drop_key("x")
    with pytest.raises(tdstore.MissingKeyError, match="x"):
        len(subset)
    store.rename_key("y", "x")
    assert subset.ids.tolist() == [3, 4]


def test_iteration_leaves_out_a_row_that_an_update_has_taken_out(store):
    store.extend({"x": np.ones(4, int), "n": np.arange(4)})
    rows = iter(store.subset(where=[("x", "==", 1)]))
    next(rows)
    store.update([2], {"x": 0})
    assert [row["n"] for row in rows] == [1, 3]


@pytest.mark.parametrize("verb", ["import", "export"])
def test_a_copy_of_a_subset_has_no_row_that_was_updated_to_fail(store, tmp_path, verb):
    count = 3000  # of 8 kB each, so that they take several chunks
    store.extend(
        {"x": np.ones(count, int), "wide": np.zeros((count, 1000)), "done": [True] * count}
    )

    def update_the_last_row(done, total):
        if done < total and store[-1]["x"] == 1:
            store.update([count - 1], {"x": 0})

    copy = getattr(tdstore, f"{verb}_data")
    copy(store.subset(where=[("x", "==", 1)]), tmp_path / "copy", progress=update_the_last_row)
    assert tdstore.load(tmp_path / "copy", output="numpy")["x"].tolist() == [1] * (count - 1)


def append_for_good(path):
    with tdstore.open(path, "r+", flush_interval=None) as store:
        while True:
            store.extend({"x": np.ones(50)})


def test_the_statistics_of_the_newest_rows_cover_them_all_beside_a_writer(store):
    store.extend({"x": np.ones(2000)})
    writer = multiprocessing.get_context("fork").Process(target=append_for_good, args=[store.path])
    writer.start()
    try:
        store.wait(write_count=2001, timeout=60)
        counts = {int(store.subset(newest=2000).stats()["x"]["count"]) for _ in range(20)}
    finally:
        writer.kill()
        writer.join()
    assert counts == {2000}


def test_a_split_made_before_the_first_write_needs_episodes_too(store):
    train, _ = store.split([0.5, 0.5])
    store.extend({"x": np.arange(10)})
    with pytest.raises(tdstore.SchemaError, match="episodes"):
        len(train)
