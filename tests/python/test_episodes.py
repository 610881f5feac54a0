import os
import pickle
import shutil
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import FORK, flip_bit, running
from steps import assert_consecutive, steps, write_episodes

import tdstore


@pytest.fixture
def store(path):
    with tdstore.open(path, "x", capacity=100) as store:
        yield store


def summary(store):
    return [(episode.id, episode.length, episode.complete) for episode in store.episodes]


def slices(store, length, count=200, **options):
    batch = tdstore.SliceSampler(store, count, length, seed=0, **options).sample()
    assert_consecutive(batch)
    return batch


def test_episodes_are_listed_and_read(store):
    assert store.episodes == []
    write_episodes(store, [3, 5])
    store.extend(steps(2, 0, 2))
    assert store.episodes == [
        tdstore.Episode(0, 3, True, True, 0, 0, 2),
        tdstore.Episode(3, 5, True, True, 0, 3, 7),
        tdstore.Episode(8, 2, False, False, 0, 8, 9),
    ]
    assert store.episode(3)["step"].tolist() == [0, 1, 2, 3, 4]
    assert list(store.episode(3, keys=["obs"]).keys()) == ["obs"]
    assert store.episode_ids(8).tolist() == [8, 9]
    with pytest.raises(tdstore.OutOfRangeError, match="no episode 4"):
        store.episode(4)


def test_records_that_may_gain_fields_cannot_be_unpacked(store):
    write_episodes(store, [3])
    for record in (store.episodes[0], store.usage()["obs"]):
        assert pickle.loads(pickle.dumps(record)) == record
        with pytest.raises(TypeError):
            tuple(record)


def test_eviction_shortens_and_then_removes(store):
    write_episodes(store, [10, 40, 40, 25])
    assert store.episodes[0] == tdstore.Episode(10, 35, False, True, 5, 15, 49)
    assert store.episode(10)["step"].tolist() == list(range(5, 40))
    with pytest.raises(tdstore.EvictedError, match="episode 0"):
        store.episode(0)
    store.clear()
    assert store.episodes == []


def test_sixteen_envs_in_any_order(path):
    store = tdstore.open(path, "x", capacity=500)
    generator = np.random.default_rng(0)
    at = [[env, 0] for env in range(16)]
    for env in generator.integers(16, size=1500):
        name, step = at[env]
        done = generator.random() < 0.05
        store.add(steps(name, step, step + 1, done)[0], stream=env)
        at[env] = [name + 16, 0] if done else [name, step + 1]
    for by in ("step", "episode", "priority"):
        slices(store, 6, by=by)
    assert sum(episode.length for episode in store.episodes) == 500


def test_a_flattened_collector_batch_never_joins_its_envs(store):
    for start in (0, 5, 10):
        batch = torch.stack([steps(7, start, start + 5), steps(8, start, start + 5)])
        batch["collector", "traj_ids"] = batch["name"]
        store.extend(batch.reshape(-1))
    assert summary(store) == [(0, 15, False), (5, 15, False)]
    assert set(slices(store, 15)["name"][:, 0].tolist()) == {7, 8}


def test_reopening_starts_another_episode(path):
    with tdstore.open(path, "x") as store:
        store.extend(steps(0, 0, 3))
        assert not tdstore.open(path).episodes[0].ended
    with tdstore.open(path, "r+") as store:
        store.extend(steps(0, 3, 10))
        assert summary(store) == [(0, 3, True), (3, 7, False)]
        assert set(slices(store, 3)["index"][:, 0].tolist()) == {0, 3, 4, 5, 6, 7}


def test_handles_and_forks_have_their_own_streams_and_a_kill_ends_them(store):
    store.extend(steps(0, 0, 2))
    written = FORK.Event()

    def write():
        store.extend(steps(1, 0, 4))
        written.set()
        signal.pause()

    with running(write, (), succeed=False) as (child,):
        assert written.wait(60)
        store.extend(steps(0, 2, 3))
        assert summary(store) == [(0, 3, False), (2, 4, False)]
        os.kill(child.pid, signal.SIGKILL)
        child.join()
    assert summary(store) == [(0, 3, False), (2, 4, True)]


def test_one_stream_for_each_row(store):
    rows = torch.stack([steps(0, 0, 4), steps(1, 0, 4, done=True)], 1).reshape(-1)
    store.extend(rows, stream=torch.tensor([5, -9] * 4))
    assert summary(store) == [(0, 4, False), (1, 4, True)]
    with pytest.raises(tdstore.ArgumentError, match="stream has 3 values for 8 rows"):
        store.extend(rows, stream=[1, 2, 3])
    with pytest.raises(tdstore.ArgumentError, match="stream must be 64-bit integers"):
        store.extend(rows, stream=0.5)
    assert len(store) == 8


@pytest.mark.parametrize("as_dict", [False, True])
def test_extend_streams(store, as_dict):
    def form(batch):
        return batch.to_dict() if as_dict else batch

    batch = torch.stack([steps(env, 0, 6) for env in range(3)])
    assert store.extend_streams(form(batch[:, 0])) == range(3)
    assert store.extend_streams(form(batch[:, 1:4])) == range(3, 12)
    valid = np.array([[True, True], [True, False], [False, False]])
    store.extend_streams(form(batch[:, 4:]), valid, priority=[[1, 2], [3, 4], [5, 6]])
    assert [episode.length for episode in store.episodes] == [6, 5, 4]
    assert store.priorities()[12:].tolist() == [1, 2, 3]
    store.extend_streams(form(batch[2:, 4]), stream=[2])
    for episode in store.episodes:
        assert store.episode(episode.id)["step"].tolist() == list(range(episode.length))
    with pytest.raises(tdstore.ArgumentError, match=r"valid must be bool of shape \[3, 2\]"):
        store.extend_streams(form(batch[:, 4:]), valid.T)


def test_gymnasium_autoreset_steps_are_skipped(path):
    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    envs.action_space.seed(0)
    obs, _ = envs.reset(seed=0)
    valid = np.ones(4, bool)
    with tdstore.open(path, "x", capacity=300) as store:
        for _ in range(150):
            after, reward, terminated, truncated, _ = envs.step(envs.action_space.sample())
            step = {
                "obs": after,
                "reward": reward,
                "terminated": terminated,
                "truncated": truncated,
            }
            store.extend_streams({"obs": obs, "next": step}, valid)
            obs, valid = after, ~(terminated | truncated)
        batch = tdstore.SliceSampler(store, 100, 5).sample()
        assert torch.equal(batch["obs"][:, 1:], batch["next", "obs"][:, :-1])
        assert (store[:]["next", "reward"] == 1).all()


def test_add_episode_and_end_episode(store):
    store.extend(steps(0, 0, 2))
    assert store.add_episode(steps(1, 0, 3)) == 2
    store.extend(steps(0, 2, 3))
    store.end_episode()
    store.end_episode(stream=4)
    store.extend(steps(2, 0, 1))
    store.add_episode(steps(3, 5, 7), complete=False)
    assert summary(tdstore.open(store.path)) == [
        (0, 3, True),
        (2, 3, True),
        (6, 1, False),
        (7, 2, False),
    ]
    with pytest.raises(tdstore.ArgumentError, match="at least one row"):
        store.add_episode(steps(4, 0, 0))


def test_allocated_rows_are_never_joined(store):
    store.extend(steps(0, 0, 2))
    store.allocate(2)
    assert [episode.length for episode in store.episodes] == [2, 1, 1]


@pytest.mark.parametrize(
    ("flags", "options", "lengths"),
    [
        ({"done": [0, 1, 0, 0], "terminated": [1, 0, 0, 0]}, {}, [2, 2]),
        ({"terminated": [1, 0, 0, 0], "truncated": [0, 0, 1, 0]}, {}, [1, 2, 1]),
        ({"done": [1, 0, 0, 0], ("next", "truncated"): [0, 1, 0, 0]}, {}, [2, 2]),
        ({"done": [-0.0, 0.5, 0.0, 0.0]}, {}, [2, 2]),
        ({"done": [[0, 0], [0, 0], [0, 1], [0, 0]]}, {}, [3, 1]),
        ({"a": [1, 0, 0, 0], "b": [0, 1, 0, 0]}, {"end_keys": ["a", "b"]}, [1, 1, 2]),
        ({"done": [1, 1, 1, 1]}, {"end_keys": []}, [4]),
        ({"run": [7, 9, 7, 7]}, {"episode_key": "run"}, [3, 1]),
        ({"run": [[7, 1], [7, 2], [7, 1], [7, 2]]}, {"episode_key": "run"}, [2, 2]),
        ({("collector", "traj_ids"): [1, 2, 3, 4], "done": [0] * 4}, {"episode_key": ()}, [4]),
    ],
)
def test_which_keys_end_episodes(path, flags, options, lengths):
    with tdstore.open(path, "x", **options) as store:
        store.extend({key: torch.tensor(values) for key, values in flags.items()})
    assert [episode.length for episode in tdstore.open(path).episodes] == lengths
    assert len(tdstore.open(path, **options).episodes) == len(lengths)


def test_a_store_without_episodes_says_what_to_pass(path):
    with tdstore.open(path, "x") as store:
        store.extend({"obs": torch.zeros(5)})
        assert len(store.sample(3)) == 3
        for feature in (lambda: store.episodes, tdstore.SliceSampler(store, 1, 2).sample):
            with pytest.raises(tdstore.SchemaError, match="end_keys= or episode_key="):
                feature()
        store.add_episode({"obs": torch.ones(2)})
    assert summary(tdstore.open(path)) == [(0, 5, True), (5, 2, True)]


def test_episode_options_are_checked(path):
    with tdstore.open(path, "x", end_keys=["over"]) as store:
        with pytest.raises(tdstore.SchemaError, match=r"end_keys= names .*over"):
            store.extend(steps(0, 0, 2))
        assert store.schema is None
    with tdstore.open(path, "w") as store:
        store.extend(steps(0, 0, 2))
    tdstore.open(path, end_keys=[("next", "done")])
    with pytest.raises(tdstore.SchemaError, match="other keys"):
        tdstore.open(path, episode_key="name")


def test_snapshots_and_rebuilds_keep_episodes(store, tmp_path):
    for start in range(0, 60, 3):
        store.extend_streams(torch.stack([steps(env, start, start + 3) for env in range(2)]))
    store.snapshot(tmp_path / "copy")
    copy = tdstore.open(tmp_path / "copy")
    assert summary(copy) == summary(store)
    assert (slices(copy, 8) == slices(store, 8)).all()
    store.resize(200)
    store.add_key("extra", 0)
    store.extend(steps(1, 60, 70).set("extra", torch.zeros(10, dtype=torch.int64)), stream=1)
    assert [episode.length for episode in store.episodes] == [49, 61]
    assert not tdstore.open(store.path).episodes[1].ended
    slices(store, 55)


def test_recover_breaks_an_episode_where_a_row_was_lost(path, tmp_path):
    with tdstore.open(path, "x") as store:
        write_episodes(store, [6, 3])
        store.update_priority([7], [9.0])
    flip_bit(path / "step.memmap", 2 * 8)
    tdstore.recover(path, tmp_path / "saved")
    saved = tdstore.open(tmp_path / "saved")
    assert [(episode.length, episode.complete) for episode in saved.episodes[1:]] == [
        (3, False),
        (3, True),
    ]
    assert saved.priorities().tolist() == [1] * 6 + [9, 1]
    slices(saved, 2)


@pytest.mark.parametrize(
    ("name", "offset"), [("links", 24 * 2), ("priorities", 8 * 2), ("successors", 0)]
)
def test_verify_finds_a_flipped_bit_in_a_mark(path, name, offset):
    with tdstore.open(path, "x") as store:
        store.extend(
            torch.stack([steps(0, 0, 3), steps(1, 0, 3)], 1).reshape(-1), stream=[0, 1] * 3
        )
    flip_bit(path / ".tdstore" / name, offset)
    problem = tdstore.verify(path).problems[0]
    assert name in problem.message
    assert problem.ids == range(2, 3)


def test_the_catalogue_file_agrees_with_a_scan_and_may_be_lost(path):
    with tdstore.open(path, "x", capacity=100_000, flush_interval=None) as store:
        for start in range(0, 50_000, 1000):
            chunks = [steps(env, start, start + 1000, done=start % 7000 == env) for env in range(3)]
            store.extend(torch.stack(chunks, 1).reshape(-1), stream=[0, 1, 2] * 1000)
            if start == 40_000:
                store.flush()
    catalogue = path / ".tdstore" / "episodes.mdb"
    assert catalogue.exists()

    def look():
        store = tdstore.open(path)
        return store.episodes, slices(store, 9, by="episode")["index"].tolist()

    from_file = look()
    flip_bit(catalogue, 9000)
    assert look() == from_file
    catalogue.unlink()
    assert look() == from_file


def test_a_stock_directory_gets_episodes(path):
    torch.cat([steps(0, 0, 4, done=True), steps(1, 0, 6)]).memmap(path)
    assert summary(tdstore.open(path)) == [(0, 4, True), (4, 6, True)]
    store = pickle.loads(pickle.dumps(tdstore.open(path, episode_key="step", end_keys=[])))
    assert [episode.length for episode in store.episodes] == [2, 2, 2, 2, 1, 1]


def test_a_wrapped_checkpoint_never_joins_its_newest_and_oldest_rows(path, tmp_path):
    rl = pytest.importorskip("torchrl.data")
    buffer = rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(12))
    for chunk in (steps(0, 0, 8, done=True), steps(1, 0, 4, done=True), steps(2, 0, 3)):
        buffer.extend(chunk)
    buffer.dumps(path)
    store = tdstore.open(path)
    assert summary(store) == [(3, 5, False), (8, 4, True), (12, 3, True)]
    assert set(slices(store, 3)["index"][:, 0].tolist()) == {3, 4, 5, 8, 9, 12}
    store.snapshot(tmp_path / "copy")
    assert summary(tdstore.open(tmp_path / "copy")) == summary(store)


def test_a_rebuild_keeps_the_ends_that_were_marked(store):
    store.extend(steps(0, 0, 3))
    store.end_episode()
    store.resize(50)
    assert summary(store) == [(0, 3, True)]


def test_a_recovery_forgets_the_end_of_a_dropped_row(path, tmp_path):
    with tdstore.open(path, "x", flush_interval=None) as store:
        store.extend(steps(0, 0, 3))
        store.end_episode()
        shutil.copytree(path, tmp_path / "copy")
    with pytest.warns(tdstore.StoreWarning), tdstore.open(tmp_path / "copy", "r+") as copy:
        copy.extend(steps(1, 0, 3))
        assert summary(copy) == [(0, 3, False)]


def test_recover_keeps_rows_whose_links_are_lost_and_joins_none(path, tmp_path):
    with tdstore.open(path, "x") as store:
        write_episodes(store, [3])
    (path / ".tdstore" / "links").unlink()
    assert tdstore.recover(path, tmp_path / "saved").rows == 3
    assert summary(tdstore.open(tmp_path / "saved")) == [
        (0, 1, False),
        (1, 1, False),
        (2, 1, False),
    ]


def test_every_env_of_a_wrapped_checkpoint_has_lost_a_start(path):
    rl = pytest.importorskip("torchrl.data")
    buffer = rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(15))
    chunks = [
        (0, 0, False),
        (1, 0, False),
        (0, 3, False),
        (1, 3, False),
        (0, 6, True),
        (1, 6, True),
    ]
    for name, start, done in [*chunks, (2, 0, True)]:
        chunk = steps(name, start, start + 3, done)
        buffer.extend(chunk.set(("collector", "traj_ids"), chunk["name"]))
    buffer.dumps(path)
    assert summary(tdstore.open(path)) == [(6, 6, False), (9, 6, False), (18, 3, True)]


def test_ended_by_says_how_each_episode_ended(path):
    def steps(count, done=False):
        return {"done": (torch.arange(count) == count - 1) & done}

    with tdstore.open(path, "x") as store:
        store.extend(steps(3, done=True))
        store.add_episode(steps(2))
        store.extend(steps(2))
        store.end_episode()
        store.extend(steps(4))
        assert [e.ended_by for e in store.episodes] == ["flag", "call", "call", None]
        store.snapshot(path.with_name("copy"))
    for place in (path, path.with_name("copy")):
        with tdstore.open(place) as store:
            assert [e.ended_by for e in store.episodes] == ["flag", "call", "call", "writer"]
            assert store.episodes[-1] == tdstore.Episode(7, 4, True, True, 0, 7, 10)


# Past about 200,000 episodes the engine keeps no catalogue for an iteration.
@pytest.mark.parametrize("rounds", [6, 150])
@pytest.mark.parametrize("wraps", [False, True])
def test_iter_episodes_gives_what_the_list_has(path, rounds, wraps):
    random, envs = torch.Generator().manual_seed(rounds), 4096
    with tdstore.open(path, "x", capacity=rounds * envs * 7 // 8 if wraps else None) as writer:
        for step in range(rounds):
            done = torch.rand(envs, generator=random) < 0.6
            done[:3] = False  # these run through every page, and one of them pauses
            valid = torch.arange(envs) != (0 if 1 < step < rounds - 1 else -1)
            writer.extend_streams({"done": done}, valid=valid)
            writer.end_episode(5)
            if step % 50 == 3:
                with tdstore.open(path, "r+") as other:
                    other.extend({"done": torch.zeros(2, dtype=torch.bool)})
        expected = [(episode, episode.ended_by) for episode in writer.episodes]
        assert {cause for _, cause in expected} == {"flag", "call", "writer", None}
        with tdstore.open(path) as store:
            assert store.episode_count == len(expected)
            assert [(e, e.ended_by) for e in store.iter_episodes()] == expected
            assert [(e, e.ended_by) for e in store.iter_episodes(reverse=True)] == expected[::-1]


@pytest.mark.parametrize("capacity", [20_000, 300_000])
def test_iter_episodes_goes_on_past_evicted_episodes_and_leaves_out_new_ones(path, capacity):
    with tdstore.open(path, "x", capacity=capacity) as store:
        assert (store.episode_count, list(store.iter_episodes())) == (0, [])
        store.extend({"done": torch.ones(capacity, dtype=torch.bool)})
        episodes = store.iter_episodes()
        assert next(episodes).id == 0
        store.extend({"done": torch.ones(capacity // 2, dtype=torch.bool)})
        later = [episode.id for episode in episodes]
    assert later == sorted(set(later)) and len(later) < capacity - 1
    assert later[-capacity // 2 :] == list(range(capacity // 2, capacity))


def test_end_episode_ends_every_label_of_its_stream_and_no_other(path):
    with tdstore.open(path, "x", episode_key="run") as store:
        store.extend({"run": torch.tensor([0, 7, -1, 7, 0, 9])}, stream=[1, 1, 1, 2, 2, 0])
        store.end_episode(1)
        assert [e.ended for e in store.episodes] == [True] * 3 + [False] * 3
        store.extend({"run": torch.tensor([7, 7])}, stream=[1, 2])
        assert [e.length for e in store.episodes] == [1, 1, 1, 2, 1, 1, 1]
