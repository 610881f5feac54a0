"""Windows, goals, shift and locate: their forms, their errors, and how their draws are spread."""

import os
import pickle
import signal
import time
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import FIXTURES, FORK, contents, flip_bit, running
from steps import assert_fits, steps, write_episodes
from tensordict import TensorDict

import tdstore
from tdstore import PrioritizedSampler, UniformSampler

KINDS = [UniformSampler, PrioritizedSampler]


def everything(store, **options):
    return UniformSampler(store, 10_000, replacement=False, shuffle=False, **options).sample()


@pytest.fixture
def store(path):
    """Episodes of 3 and 4 steps, which have ended."""
    with tdstore.open(path, "x") as store:
        write_episodes(store, [3, 4])
        yield store


def test_edges_repeat_the_nearest_step_and_other_keys_are_the_rows_own(store):
    batch = everything(store, windows={"step": [-1, 0], ("next", "reward"): range(3)})
    assert batch.batch_size == batch["next"].batch_size == batch["window_mask"].batch_size == (7,)
    assert batch["step"][:4].tolist() == [[0, 0], [0, 1], [1, 2], [0, 0]]
    assert batch["window_mask", "step"][:4, 0].tolist() == [False, True, True, False]
    assert batch["next", "reward"][:3, :, 0].tolist() == [[1, 2, 3], [2, 3, 3], [3, 3, 3]]
    assert batch["window_mask", "next", "reward"][:3].sum(1).tolist() == [3, 2, 1]
    assert batch["obs"][:, 0].tolist() == [0, 1, 2, 0, 1, 2, 3]


def test_a_group_takes_one_window_and_has_one_mask(store):
    batch = everything(store, windows={"next": torch.tensor([1, 0])}, keys=["name"])
    assert set(batch.keys()) == {"name", "next", "index", "window_mask"}
    assert batch["next"].batch_size == batch["window_mask", "next"].shape == (7, 2)
    assert batch["next"][0]["obs"].tolist() == [[2], [1]]


def test_added_keys_can_be_renamed_or_left_out_and_a_clash_names_the_option(path, store):
    options = {"windows": {"obs": [0]}, "future": [("next", "obs")], "keys": ["name"]}
    names = {"window_mask_key": "valid", "future_key": "goal", "future_steps_key": "distance"}
    assert set(everything(store, **options, **names).keys(True, True)) == {
        *("name", "obs", "index", "distance", ("valid", "obs"), ("goal", "next", "obs"))
    }
    bare = everything(store, **options, window_mask_key=None, future_steps_key=None)
    assert set(bare.keys()) == {"name", "obs", "index", "future"}
    for option in names:
        with pytest.raises(tdstore.SchemaError, match=f"pass {option}="):
            UniformSampler(store, 1, **options, **{option: "name"})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"windows": {"obs": [0]}, "n_step": 2}, tdstore.ArgumentError, "n_step .* windows"),
        ({"future": ["obs"], "n_step": 1}, tdstore.ArgumentError, "n_step .* future"),
        ({"windows": ["obs"]}, tdstore.ArgumentError, "maps keys to offsets"),
        ({"windows": {"obs": 16}}, tdstore.ArgumentError, "list of offsets"),
        ({"windows": {"obs": []}}, tdstore.ArgumentError, "number of offsets .*obs"),
        ({"windows": {"obs": [0.5]}}, tdstore.ArgumentError, "window of 'obs' must be .*integers"),
        ({"windows": {"obs": range(10**30)}}, tdstore.ArgumentError, "limit"),
        ({"windows": {"obs": [2**62]}}, tdstore.ArgumentError, "offset of a window"),
        ({"windows": {"obs": [0], ("obs",): [1]}}, tdstore.ArgumentError, "twice"),
        ({"windows": {"next": [0], ("next", "obs"): [1]}}, tdstore.ArgumentError, "overlap"),
        ({"windows": {"image": [0]}}, tdstore.MissingKeyError, "image"),
        ({"windows": {"index": [0]}}, tdstore.MissingKeyError, "index"),
        ({"future": ["image"]}, tdstore.MissingKeyError, "image"),
        ({"future": []}, tdstore.ArgumentError, "future is empty"),
        ({"future_discount": 0.5}, tdstore.ArgumentError, "needs future"),
        ({"future": "obs", "future_discount": 1.5}, tdstore.ArgumentError, "from 0 to 1"),
        ({"future": "obs", "future_discount": np.nan}, tdstore.ArgumentError, "from 0 to 1"),
        ({"future": "obs", "future_key": None}, tdstore.ArgumentError, "future_key"),
    ],
)
def test_bad_options_are_refused(store, kind, options, error, words):
    with pytest.raises(error, match=words):
        kind(store, 4, **options)


def test_a_batch_that_cannot_fit_in_memory_is_refused(store):
    with pytest.raises(tdstore.ArgumentError, match="memory"):
        UniformSampler(store, 10**7, windows={"obs": range(10**5)}).sample()
    with pytest.raises(tdstore.ArgumentError, match="memory"):
        store.shift(np.zeros((10**6, 1), int), np.zeros(10**6, int))


def test_a_store_without_episodes_says_what_to_pass(path):
    store = tdstore.open(path, "x")
    store.extend({"obs": torch.zeros(3)})
    for call in (
        lambda: UniformSampler(store, 1, windows={"obs": [1]}),
        lambda: PrioritizedSampler(store, 1, future=["obs"]),
        lambda: store.shift([0], 1),
        lambda: store.locate([0]),
    ):
        with pytest.raises(tdstore.SchemaError, match="end_keys="):
            call()


@pytest.mark.parametrize("kind", KINDS)
def test_a_sampler_waits_for_the_steps_that_its_windows_need(path, kind):
    store = tdstore.open(path, "x")
    sampler = kind(store, 8, windows={"step": range(4)})
    store.extend(steps(0, 0, 3))
    with pytest.raises(tdstore.EmptyError, match="not yet written, for windows from offset 0 to 3"):
        sampler.sample()
    store.add(steps(0, 3, 4)[0])
    assert sampler.sample()["step"].tolist() == [[0, 1, 2, 3]] * 8


def test_shift_broadcasts_and_get_keeps_any_shape(store):
    later, mask = store.shift(torch.tensor([[1], [4]]), torch.tensor([[[-1]], [[2]]]))
    assert (later.tolist(), mask.dtype) == ([[[0], [3]], [[2], [6]]], torch.bool)
    assert mask.flatten().tolist() == [True, True, False, True]
    assert store.get(later, keep_shape=True)["next"].batch_size == (2, 2, 1)
    assert [value.shape for value in (*store.shift(3, 1), *store.locate(5))] == [()] * 4
    assert [value.item() for value in store.locate(5)] == [3, 2]
    assert store.get(5, keep_shape=True).batch_size == ()
    nothing, _ = store.shift(torch.zeros(2, 0, dtype=torch.int32), 1)
    assert store.get(nothing, keep_shape=True)["obs"].shape == (2, 0, 1)
    with pytest.raises(tdstore.ArgumentError, match=r"\[2\] and offsets of shape \[3\]"):
        store.shift([0, 1], [0, 1, 2])


def test_shift_and_locate_refuse_rows_that_are_not_live(ring):
    for call in (ring.locate, lambda ids: ring.shift(ids, 0)):
        with pytest.raises(tdstore.EvictedError, match="row 3 "):
            call([4, 3])
        for absent in (12, -1):
            with pytest.raises(tdstore.OutOfRangeError):
                call([absent])


def test_steps_come_before_a_rows_own_batch_size(path):
    store = tdstore.open(path, "x")
    obs = torch.arange(8.0).reshape(4, 2, 1)
    store.add_episode(TensorDict({"obs": obs, "team": {"obs": obs, "action": -obs}}, [4, 2]))
    batch = everything(store, windows={("team", "action"): range(3)}, future=["obs"])
    assert batch.batch_size == batch["team"].batch_size == (4,)
    assert torch.equal(batch["team", "action"][0], -obs[:3])
    assert batch["window_mask", "team", "action"].shape == (4, 3)
    assert batch["index"].shape == batch["steps_to_future"].shape == (4, 2)
    assert everything(store, future=["obs"]).batch_size == (4, 2)


@pytest.mark.parametrize("ragged_as", ["jagged", "padded", "lazy"])
def test_ragged_and_text_windows_in_a_tensordict(path, ragged_as):
    store = tdstore.open(path, "x", ragged=["tokens"])
    tokens = [torch.full((length,), length) for length in (1, 3, 2)]
    store.add_episode({"tokens": tokens, "text": list("abc"), "step": torch.arange(3)})
    windows = {"tokens": [0, 1], "text": [-1, 0]}
    batch = everything(store, windows=windows, future=["tokens", "text"], ragged_as=ragged_as)
    assert batch.batch_size == (3,)
    assert [list(batch[i]["text"]) for i in range(3)] == [["a", "a"], ["a", "b"], ["b", "c"]]
    assert (batch[2]["future", "text"], batch[2]["future", "tokens"][:2].tolist()) == ("c", [2, 2])
    if ragged_as == "padded":
        assert batch["tokens"][0].tolist() == [[1, 0, 0], [3, 3, 3]]
        assert batch["masks", "tokens"].sum(-1).tolist() == [[1, 3], [3, 2], [2, 2]]
    else:
        assert [part.tolist() for part in batch[0]["tokens"].unbind()] == [[1], [3, 3, 3]]


def test_a_damaged_frame_is_reported_wherever_windows_repeat_it(path):
    with tdstore.open(path, "x", compress=["image"]) as store:
        store.add_episode({"image": torch.ones(1, 4096, dtype=torch.uint8)})
    (segment,) = (file for file in path.rglob("*") if b"\x28\xb5\x2f\xfd" in read_start(file))
    segment.write_bytes(segment.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"junk"))
    with pytest.raises(tdstore.CorruptError, match="image"):
        UniformSampler(tdstore.open(path), 50, windows={"image": [0, 1]}, future="image").sample()


def test_a_damaged_link_is_reported_when_a_goal_needs_it(path, store):
    everything(store, future=["obs"])  # the handle now has its list of episodes
    flip_bit(next((path / ".tdstore").glob("links*")), 4 * 24 + 2)
    with pytest.raises(tdstore.CorruptError, match="episode of row 4 "):
        everything(store, future=["obs"])


def read_start(file):
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        return stream.read(256)


def test_a_stock_directory_with_interleaved_environments(tmp_path):
    rows = torch.stack([steps(name, 0, 4, done=True) for name in (7, 8)], 1).reshape(-1)
    rows.memmap(tmp_path / "stock")
    store = tdstore.open(tmp_path / "stock", episode_key="name")
    batch = everything(store, windows={"step": [-1, 2]}, future=["name", "step"])
    assert batch["step"][::2].tolist() == [[0, 2], [0, 3], [1, 3], [2, 3]]
    assert torch.equal(batch["future", "name"], batch["name"])
    assert torch.equal(batch["future", "step"], rows["step"] + batch["steps_to_future"])
    assert store.shift([0, 1], 2)[0].tolist() == [4, 5]


def test_the_oldest_row_of_a_wrapped_checkpoint_is_no_edge():
    store = tdstore.open(FIXTURES / "rb_wrapped")
    oldest = store.episodes[0].first_id
    assert everything(store, windows={"obs": [0]})["index"][0] == oldest
    assert oldest not in everything(store, windows={"obs": [-1, 0]})["index"]


def test_ranks_share_an_epoch_and_prefetching_and_resuming_change_nothing(path):
    store = tdstore.open(path, "x")
    write_episodes(store, [5, 9, 2, 14])
    options = {"windows": {"step": [-1, 3]}, "future": ["step"], "seed": 1, "world_size": 3}

    def sampler(rank):
        return UniformSampler(store, 4, replacement=False, rank=rank, **options)

    epochs = [list(sampler(rank)) for rank in range(3)]
    assert sorted(torch.cat([batch["index"] for e in epochs for batch in e])) == list(range(30))
    assert list(map(contents, tdstore.prefetch(sampler(1)))) == list(map(contents, epochs[1]))
    first = sampler(2)
    first.sample()
    rest = list(pickle.loads(pickle.dumps(first)))
    assert list(map(contents, rest)) == list(map(contents, epochs[2][1:]))


@pytest.fixture
def interleaved(path):
    """A wrapped ring of ids 3 to 22. Two streams take turns, and the second is still open."""
    with tdstore.open(path, "x", capacity=20) as store:
        for step in range(10):
            store.extend_streams(torch.cat([steps(0, step, step + 1, step == 9), steps(1, 0, 1)]))
        store.extend(steps(2, 0, 3, done=True))
        yield store


@pytest.mark.parametrize("kind", KINDS)
def test_anchors_are_spread_over_the_rows_that_have_their_windows(interleaved, kind):
    interleaved.update_priority(torch.arange(3, 23), torch.arange(3.0, 23))
    sampler = kind(interleaved, 40_000, windows={"step": [-1, 2]}, seed=0)
    usable = sorted(set(range(5, 23)) - {17, 19})
    exponent = 0.6 if kind is PrioritizedSampler else 0
    assert_fits(sampler.sample()["index"], {row: row**exponent for row in usable})


@pytest.mark.parametrize("discount", [None, 0.7])
@pytest.mark.parametrize("replacement", [True, False])
def test_goals_are_uniform_or_geometric_over_the_steps_written(interleaved, discount, replacement):
    options = {"future": ["step"], "future_discount": discount, "replacement": replacement}
    sampler = UniformSampler(interleaved, 20, seed=0, keys=["name"], **options)
    drawn = []
    for _ in range(2000):
        batch = sampler.sample()
        drawn += zip(batch["index"].tolist(), batch["steps_to_future"].tolist(), strict=True)
    masses = {}
    for row in range(3, 23):
        left = (19 - row) // 2 if row < 20 else 22 - row
        for d in range(left + 1):
            geometric = discount and discount**d * (1 - discount * (d < left))
            masses[row, d] = geometric or 1 / (left + 1)
    assert_fits(drawn, masses)


def test_the_extreme_discounts_give_the_row_itself_and_the_last_step(store):
    for discount, distances in ((0, [0] * 7), (1, [2, 1, 0, 3, 2, 1, 0])):
        batch = everything(store, future=["obs"], future_discount=discount)
        assert batch["steps_to_future"].tolist() == distances


def race_rows(names, step):
    """Each episode has 5 + name % 90 steps, and each key says which episode and step it is from."""
    label = np.stack([names, step], 1)
    return {
        "label": label.repeat(16, 1),
        "image": label.repeat(256, 1),
        "done": step == 4 + names % 90,
    }


def lap_the_ring(path, first_name, rounds):
    store = tdstore.open(path, "r+", output="numpy")
    random = np.random.default_rng(first_name)
    names, step = first_name + np.arange(4), np.zeros(4, int)
    while True:
        rows = race_rows(names, step)
        valid = random.random(4) < 0.95
        store.extend_streams(rows, valid=valid)
        step = np.where(valid & rows["done"], 0, step + valid)
        names = names + 4 * (valid & rows["done"])
        rounds.value += 1


def assert_one_episode(value, name, step):
    half = value.shape[-1] // 2
    assert (value[..., :half] == name[..., None]).all()
    assert (value[..., half:] == step[..., None]).all()


def check_race_batch(batch, offsets):
    name, step = batch["image"][:, 0], batch["image"][:, -1]
    assert_one_episode(batch["image"], name, step)
    wanted, mask = step[:, None] + offsets, batch["window_mask"]["label"]
    # A killed writer's episode ends early, so the last step is known only from the batch.
    last = batch["label"][:, -1:, -1]
    assert (last[:, 0] >= step).all()
    assert (last[:, 0] <= 4 + name % 90).all()
    assert (mask == ((wanted >= 0) & (wanted <= last))).all()
    assert_one_episode(batch["label"], name[:, None], wanted.clip(0, last))
    goal_step = step + batch["steps_to_future"]
    assert (mask[:, -1] | (goal_step <= last[:, 0])).all()
    for value in batch["future"].values():
        assert_one_episode(value, name, goal_step)
    return name[~mask[:, -1] & (last[:, 0] < 4 + name % 90)]


def test_items_stay_whole_beside_writers_that_lap_the_ring_and_are_killed(path):
    example = {key: value[0] for key, value in race_rows(np.arange(1), np.arange(1)).items()}
    tdstore.open(path, "x", capacity=600, example=example, compress=["image"]).close()
    store = tdstore.open(path, output="numpy")
    offsets = np.array([-70, -2, -1, 0, 1, 2, 3, 70])
    options = {"windows": {"label": offsets}, "future": ["label", "image"]}
    samplers = [
        UniformSampler(store, 64, **options),
        UniformSampler(store, 64, replacement=False, **options),
        PrioritizedSampler(store, 64, **options),
        UniformSampler(store.subset(where=[("done", "==", False)]), 64, **options),
    ]
    seen = Counter()
    for trial in range(4):
        counts = [FORK.RawValue("q") for _ in range(2)]
        writers = [(path, (2 * trial + i) * 10**6, count) for i, count in enumerate(counts)]
        with running(lap_the_ring, *writers, succeed=False) as processes:
            deadline = time.monotonic() + 60
            while min(count.value for count in counts) < 1500 or seen[trial] < 40:
                assert time.monotonic() < deadline
                for sampler in samplers:
                    try:
                        cut_short = check_race_batch(sampler.sample(), offsets)
                    except tdstore.EmptyError:
                        continue
                    assert (cut_short < 2 * trial * 10**6).all()  # only a dead writer's
                    seen[trial] += 1
                check_race_shift(store, offsets)
            for process in processes:
                os.kill(process.pid, signal.SIGKILL)
        seen["cut short"] += len(check_race_batch(samplers[0].sample(4000), offsets))
    assert seen["cut short"] > 0


def check_race_shift(store, offsets):
    try:
        row = store.sample(1, keys=["label"])
        ids, mask = store.shift(row["index"], offsets)
        found = store.get(ids, keys=["label"])["label"]
    except (tdstore.EmptyError, tdstore.EvictedError):
        return
    name, step = row["label"][0, [0, -1]]
    assert (found[:, 0] == name).all()
    assert (mask == (found[:, -1] == step + offsets)).all()
