"""Windows, goals, shift, locate and samplers on subsets agree with a plain Python model."""

import numpy as np
import pytest
from episode_model import Model
from hypothesis import given, settings
from hypothesis import strategies as st

import tdstore
from tdstore import PrioritizedSampler, SliceSampler, UniformSampler

SEEDS = st.integers(0, 2**32)
OFFSETS = st.lists(st.integers(-5, 8), min_size=1, max_size=4) | st.sampled_from(
    [[-1, 0], list(range(6)), [0, 90], [-150, 3]]
)
STORES = st.fixed_dictionaries(
    {
        "capacity": st.sampled_from([None, 1, 7, 60, 700]),
        "streams": st.sampled_from([1, 3, 8]),
        "longest": st.sampled_from([3, 12, 200]),
    }
)
# For each subset, its options and the ids that it should have.
SUBSETS = {
    "all": (None, lambda model: list(model.live)),
    "where": (
        {"where": [("score", ">=", 2)]},
        lambda model: [row for row in model.live if model.scores[row] >= 2],
    ),
    "newest": ({"newest": 25}, lambda model: list(model.live)[-25:]),
    "last_step": (
        {"last_step": [("score", ">", 0)]},
        lambda model: [row for row in model.live if model.final_score(row)],
    ),
}
PROPER_SUBSETS = st.sampled_from(["where", "newest", "last_step"])


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    return tmp_path_factory.mktemp("model") / "buffer"


def source_of(model, subset):
    options, members = SUBSETS[subset]
    return model.store.subset(**options) if options else model.store, members


def assert_item_keys(model, batch, windows, future):
    """Takes apart a batch of a sampler with these options, and checks each of its keys."""
    batch = dict(batch)
    anchors = batch.pop("index").tolist()
    batch.pop("priority_weight", None)
    masks = batch.pop("window_mask")
    assert set(masks) == set(windows)
    for key, offsets in windows.items():
        shifted = np.array([[model.shift(row, offset) for offset in offsets] for row in anchors])
        model.assert_holds({key: batch.pop(key)}, shifted[..., 0])
        np.testing.assert_array_equal(masks[key], shifted[..., 1].astype(bool), strict=True)
    if future:
        distances, goal = batch.pop("steps_to_future"), batch.pop("future")
        assert set(goal) == set(future)
        assert (distances >= 0).all()
        ids = [model.later_steps(row)[d] for row, d in zip(anchors, distances, strict=True)]
        model.assert_holds(goal, ids)
    model.assert_holds(batch, anchors)


@settings(max_examples=50)
@given(SEEDS, STORES, st.booleans(), OFFSETS, OFFSETS, st.sampled_from(list(SUBSETS)), st.data())
def test_windows_and_goals(place, seed, shape, encoded, some, others, subset, data):
    windows = {"id": some, "next": others}
    future = data.draw(st.sampled_from([None, ["id", "score"]]))
    if encoded:
        windows |= {"frames": some, "text": others, "tokens": others}
        future = future and [*future, "frames", "text", "tokens"]
    discount = future and data.draw(st.sampled_from([None, 0.9]))
    options = {"windows": windows, "future": future, "future_discount": discount, "seed": seed}
    with Model(place, seed, encoded=encoded, **shape) as model:
        source, members = source_of(model, subset)
        in_order = UniformSampler(source, 1000, replacement=False, shuffle=False, **options)
        samplers = [
            UniformSampler(source, 16, **options),
            PrioritizedSampler(source, 16, **options),
        ]
        for _ in range(8):
            for _ in range(model.random.randint(1, 3)):
                model.change()
            usable = [row for row in members(model) if model.can_anchor(row, some + others)]
            if not usable:
                for sampler in (in_order, *samplers):
                    with pytest.raises(tdstore.EmptyError):
                        sampler.sample()
                continue
            epoch = list(in_order)
            assert [row for batch in epoch for row in batch["index"]] == usable
            for batch in [sampler.sample() for sampler in samplers] + epoch[-1:] * (
                len(usable) < 99
            ):
                assert set(batch["index"]) <= set(usable)
                assert_item_keys(model, batch, windows, future)


@settings(max_examples=40)
@given(SEEDS, STORES, st.booleans(), OFFSETS)
def test_shift_locate_and_get_in_shape(place, seed, shape, encoded, offsets):
    offsets = [*offsets, 70, -70, 2**63 - 1, -(2**63)]
    with Model(place, seed, encoded=encoded, **shape) as model:
        for _ in range(8):
            for _ in range(model.random.randint(1, 3)):
                model.change()
            rows = np.array(model.random.choices(model.live, k=12))
            ids, mask = model.store.shift(rows[:, None], offsets)
            expected = np.array([[model.shift(row, offset) for offset in offsets] for row in rows])
            np.testing.assert_array_equal(ids, expected[..., 0], strict=True)
            np.testing.assert_array_equal(mask, expected[..., 1].astype(bool), strict=True)
            model.assert_holds(model.store.get(ids, keep_shape=True), ids)
            episodes, steps = model.store.locate(ids)
            assert episodes.shape == steps.shape == ids.shape
            assert episodes.ravel().tolist() == [model.episode_of[i].ids[0] for i in ids.ravel()]
            assert steps.ravel().tolist() == [model.step_of[i] for i in ids.ravel()]


def can_start(model, row, length, pad, complete_only, by):
    episode = model.episode_of[row]
    is_complete = episode.has_ended and episode.ids[0] in model.live and not episode.lacks_start
    if complete_only and not is_complete:
        return False
    if length is not None and len(model.later_steps(row)) >= length:
        return True
    needs_true_start = by == "priority" and length is None
    is_first = model.step_of[row] == 0 if needs_true_start else not model.shift(row, -1)[1]
    return is_first and (pad or length is None)


@settings(max_examples=120)
@given(
    SEEDS,
    st.sampled_from([None, 7, 60]),
    PROPER_SUBSETS,
    st.sampled_from([None, 1, 3, 7]),
    st.fixed_dictionaries(
        {
            "by": st.sampled_from(["step", "episode", "priority"]),
            "pad": st.booleans(),
            "complete_only": st.booleans(),
        }
    ),
)
def test_slices_start_at_every_member_that_can_start_one_and_at_no_other_row(
    place, seed, capacity, subset, length, options
):
    with Model(place, seed, capacity, longest=8) as model:
        source, members = source_of(model, subset)
        sampler = SliceSampler(source, 64, length, seed=seed, keys=["id"], **options)
        for _ in range(10):
            model.change()
            starts = {row for row in members(model) if can_start(model, row, length, **options)}
            if not starts:
                with pytest.raises(tdstore.EmptyError):
                    sampler.sample()
                continue
            drawn = sampler.sample(200 * len(starts))["index"]
            assert set(drawn[:, 0].tolist()) == starts
            for line in drawn[:20]:
                assert line[line >= 0].tolist() == model.later_steps(line[0])[:length]


@settings(max_examples=30)
@given(SEEDS, st.sampled_from([None, 7, 60]), PROPER_SUBSETS)
def test_transitions_start_at_members_and_weights_count_members_alone(
    place, seed, capacity, subset
):
    with Model(place, seed, capacity) as model:
        source, members = source_of(model, subset)
        options = {"n_step": 3, "reward_key": "score", "gamma": 1, "seed": seed}
        uniform = UniformSampler(source, 64, **options)
        by_priority = PrioritizedSampler(source, 64, alpha=1, beta=1, eps=0, **options)
        for _ in range(10):
            model.change()
            model.writer.update_priority(
                model.random.choice(model.live), model.random.randint(1, 3)
            )
            usable = {row for row in members(model) if model.can_anchor(row, [2])}
            for sampler in (uniform, by_priority):
                if not usable:
                    with pytest.raises(tdstore.EmptyError):
                        sampler.sample()
                    continue
                batch = sampler.sample(200 * len(usable))
                assert set(batch["index"].tolist()) == usable
                for row, reward in zip(batch["index"][:20], batch["score"], strict=False):
                    assert reward == sum(model.scores[i] for i in model.later_steps(row)[:3])
            if usable:
                least = model.store.priorities(members(model)).min()
                expected = least / model.store.priorities(batch["index"])
                np.testing.assert_allclose(batch["priority_weight"], expected, rtol=1e-5)
