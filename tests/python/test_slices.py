import numpy as np
import pytest
import torch
from steps import assert_consecutive, assert_fits, steps, write_episodes

import tdstore
from tdstore import SliceSampler


@pytest.fixture(params=["one after another", "interleaved"])
def store(path, request):
    """A partly evicted episode, five whole ones and an open one."""
    lengths = [12, 3, 8, 1, 20, 6, 7]
    chunks = [steps(name, 0, length, done=name < 6) for name, length in enumerate(lengths)]
    order = np.repeat(np.arange(7), lengths)
    if request.param == "interleaved":
        np.random.default_rng(0).shuffle(order[4:])
    with tdstore.open(path, "x", capacity=sum(lengths) - 4) as store:
        rows = [iter(chunk) for chunk in chunks]
        for name in order:
            store.add(next(rows[name]), stream=name, priority=len(store) % 3 + 2)
        yield store


def live_episodes(store):
    """From the rows' own contents."""
    episodes = {}
    for row_id, name in zip(store.ids, store[:]["name"].tolist(), strict=True):
        episodes.setdefault(name, []).append(row_id)
    return episodes


def start_weights(store, by, span, pad=False, complete_only=False):
    weights = {}
    for name, ids in live_episodes(store).items():
        if complete_only and name in (0, 6):
            continue
        # By priority, a whole episode needs its first step, which the first one has lost.
        padded = pad and not (span >= 100 and by == "priority" and name == 0)
        starts = ids[: max(len(ids) - span + 1, int(padded))]
        for start in starts:
            by_priority = store.priorities(start).item() ** 0.6
            weights[start] = {"step": 1, "episode": 1 / len(starts), "priority": by_priority}[by]
    return weights


every_way = pytest.mark.parametrize("by", ["step", "episode", "priority"])


@every_way
@pytest.mark.parametrize(
    ("length", "stride", "options"),
    [
        (1, 1, {}),
        (5, 1, {}),
        (18, 1, {}),
        (3, 3, {}),
        (7, 1, {"pad": True}),
        (4, 4, {"pad": True}),
        (3, 1, {"complete_only": True}),
        (9, 1, {"complete_only": True, "pad": True}),
    ],
)
def test_starts_fit(store, by, length, stride, options):
    batch = SliceSampler(
        store, 40_000, length, by=by, stride=stride, seed=0, keys=["name", "step"], **options
    ).sample()
    assert batch.shape == (40_000, length)
    assert_consecutive(batch, stride)
    assert_fits(
        batch["index"][:, 0], start_weights(store, by, (length - 1) * stride + 1, **options)
    )


@every_way
def test_a_length_for_each_slice(store, by):
    lengths = torch.tensor([19, 2, 7] * 25_000)
    batch = SliceSampler(
        store, len(lengths), lengths, by=by, seed=0, keys=["name", "step"]
    ).sample()
    assert_consecutive(batch)
    assert torch.equal(batch["mask"], torch.arange(19) < lengths[:, None])
    for length in (2, 7, 19):
        assert_fits(batch["index"][lengths == length, 0], start_weights(store, by, length))


@every_way
@pytest.mark.parametrize("complete_only", [False, True])
def test_whole_episodes(store, by, complete_only):
    batch = SliceSampler(
        store, 20_000, None, by=by, complete_only=complete_only, seed=0, keys=["name"]
    ).sample()
    assert_fits(batch["index"][:, 0], start_weights(store, by, 100, True, complete_only))
    episodes = live_episodes(store)
    for name, ids in zip(batch["name"][:50, 0].tolist(), batch["index"].tolist(), strict=False):
        assert ids == episodes[name] + [-1] * (20 - len(episodes[name]))


@every_way
@pytest.mark.parametrize("stride", [1, 2])
def test_burn_in_is_masked_before_the_first_live_step(store, by, stride):
    batch = SliceSampler(store, 300, 2, by=by, burn_in=3, stride=stride, seed=0).sample()
    assert batch.shape == (300, 5)
    assert_consecutive(batch, stride)
    first_live = torch.where(batch["name"] == 0, 4, 0)
    wanted = batch["step"][:, 3:4] + (torch.arange(5) - 3) * stride
    assert torch.equal(batch["mask"], wanted >= first_live)
    assert not batch["mask"].all()


def test_padding_repeats_the_nearest_step_and_flags_are_as_stored(path):
    store = tdstore.open(path, "x")
    write_episodes(store, [2])
    batch = SliceSampler(store, 1, 4, pad=True, burn_in=1).sample()[0]
    assert batch["step"].tolist() == [0, 0, 1, 1, 1]
    assert batch["index"].tolist() == [-1, 0, 1, -1, -1]
    store.extend(steps(1, 0, 9))
    assert not SliceSampler(store, 20, 4).sample()["next", "done"].any()


def test_a_slice_has_the_weight_of_its_first_row_after_the_burn_in(store):
    store.update_priority(store.ids[-1], 0.5)  # starts no slice, yet counts toward the minimum
    batch = SliceSampler(store, 50, 4, by="priority", burn_in=2, alpha=0.5, beta=0.7).sample()
    weights = (store.priorities(batch["index"][:, 2]) / 0.5) ** (0.5 * -0.7)
    torch.testing.assert_close(batch["priority_weight"], weights[:, None].expand(50, 6))
    store.update_priority(batch["index"], torch.ones(50, 6))


@every_way
def test_five_wraps_never_cross_the_head_and_reach_every_start(path, by):
    store = tdstore.open(path, "x", capacity=100)
    sampler = SliceSampler(store, 4000, 8, by=by, seed=0, keys=["name", "step"])
    generator = np.random.default_rng(0)
    write_episodes(store, [10])
    while store.write_count < 600:
        episode = steps(store.write_count, 0, int(generator.integers(3, 41)), done=True)
        for chunk in episode.split(9):
            store.extend(chunk)
            batch = sampler.sample()
            assert_consecutive(batch)
            starts = {i for ids in live_episodes(store).values() for i in ids[:-7]}
            assert set(batch["index"][:, 0].tolist()) == starts


@every_way
def test_rare_starts_are_found_and_followed(path, by):
    store = tdstore.open(path, "x", capacity=60_000)
    short = steps(0, 0, 3, done=True).repeat(6000)
    sampler = SliceSampler(store, 3000, 8, by=by, seed=0)
    for name in range(1, 6):
        store.extend(short, priority=1e6)
        store.extend(steps(name, 0, 7 + name, done=True), priority=1e-6)
        batch = sampler.sample()
        assert_consecutive(batch)
        found = set(zip(batch["name"][:, 0].tolist(), batch["step"][:, 0].tolist(), strict=True))
        assert found == {(n, s) for n in range(max(name - 3, 1), name + 1) for s in range(n)}


@every_way
def test_no_start_says_why(path, by):
    store = tdstore.open(path, "x")
    store.extend(steps(0, 0, 5))
    with pytest.raises(tdstore.EmptyError, match=r"needs 7 steps.* has 5.*pad=True"):
        SliceSampler(store, 4, 4, by=by, stride=2).sample()
    complete = SliceSampler(store, 4, 2, by=by, complete_only=True)
    with pytest.raises(tdstore.EmptyError, match=r"none of the 1 episodes .* is complete"):
        complete.sample()
    store.end_episode()
    assert_consecutive(complete.sample())


def test_mass_counts_what_there_is_to_draw(store):
    assert SliceSampler(store, 1, 7)._native.mass()[0] == len(start_weights(store, "step", 7))
    assert SliceSampler(store, 1, 7, by="episode")._native.mass()[0] == 4
    total = sum(start_weights(store, "priority", 7).values())
    assert SliceSampler(store, 1, 7, by="priority")._native.mass()[0] == pytest.approx(total)


@pytest.mark.parametrize("complete_only", [False, True])
def test_a_handle_that_follows_a_thousand_streams_draws_as_a_new_one_does(path, complete_only):
    random, envs = torch.Generator().manual_seed(0), 1000
    options = {"by": "episode", "complete_only": complete_only, "seed": 0}
    with tdstore.open(path, "x", capacity=20_500, flush_interval=None) as store:
        follower = tdstore.SliceSampler(store, 200, 3, **options)
        for step in range(60):
            done, valid = torch.rand(2, envs, generator=random) < torch.tensor([[0.06], [0.9]])
            store.extend_streams({"done": done}, valid=valid)
            if step < 6 or step % 7 == 0:
                continue
            with tdstore.open(path) as other:
                newcomer = tdstore.SliceSampler(other, 200, 3, **options)
                newcomer.load_state_dict(follower.state_dict())
                assert torch.equal(follower.sample()["index"], newcomer.sample()["index"])
                assert step < 59 or store.episodes == other.episodes
