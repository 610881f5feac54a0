"""SB3's arrays, loading of models and buffers, and hindsight replay, each beside SB3's own."""

import copy
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from test_sb3 import (
    ACTION,
    BOX,
    ENVS,
    SPACES,
    assert_same_samples,
    by_number,
    fill,
    make_envs,
    pair,
)

import tdstore
from tdstore import sb3

ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def assert_same_arrays(ours, stock):
    for name in ARRAYS:
        got, wanted = getattr(ours, name), getattr(stock, name)
        for key in wanted if isinstance(wanted, dict) else [None]:
            pair = (got, wanted) if key is None else (got[key], wanted[key])
            np.testing.assert_array_equal(np.asarray(pair[0]), pair[1], strict=True)


@pytest.mark.parametrize("name", ["box", "discrete", "dict"])
def test_the_arrays_equal_sb3s_across_wraps_and_a_reset(name):
    ours, stock = pair(SPACES[name])
    assert_same_arrays(ours, stock)
    for steps in (7, 22, 0, 23):
        if not steps:
            ours.reset()
            stock = pair(SPACES[name])[1]
        fill(make_envs(SPACES[name]), steps, ours, stock)
        assert ours.pos == stock.pos
        assert_same_arrays(ours, stock)
    mask = np.arange(20) % 3 == 0
    for index in (3, -1, slice(2, 9, 3), ([5, 1, 5], [0, 2, 1]), mask, (..., 0), (4, 1, 0)):
        np.testing.assert_array_equal(ours.actions[index], stock.actions[index])
    assert ours.rewards.sum() == stock.rewards.sum()
    assert (ours.rewards > 0).tolist() == (stock.rewards > 0).tolist()
    with pytest.raises(IndexError):
        ours.rewards[20]


def test_edits_to_the_arrays_land_or_raise():
    ours, stock = pair(SPACES["dict"])
    fill(make_envs(SPACES["dict"]), 26, ours, stock)
    for buffer in (ours, stock):
        buffer.rewards *= 2
        buffer.rewards[3:6] += 1
        buffer.rewards[[1, 7], [0, 2]] = -4
        buffer.observations["a/b"][2][1] = 5
        buffer.next_observations["next"] = np.ones_like(stock.next_observations["next"])
        row = buffer.observations["next"][9]
        row *= 0
        buffer.dones[buffer.pos - 1] = True
        buffer.timeouts[buffer.pos - 1, 0] = True
    assert_same_arrays(ours, stock)
    assert_same_samples(ours, stock)
    assert all(episode.ended for episode in ours.store.episodes)
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(ours.rewards[:3], 0)


def test_a_data_set_is_loaded_by_filling_the_arrays():
    options = {"n_steps": 3, "gamma": 0.9}
    ours = sb3.ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    stock = buffers.NStepReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    fill(make_envs(BOX), 12, stock)
    for name in ARRAYS:
        getattr(ours, name)[:12] = getattr(stock, name)[:12]
    assert ours.size() == 0
    ours.pos = 12
    assert_same_samples(ours, stock, missing=2 * ENVS)
    ours.full = True
    assert (ours.size(), ours.pos) == (20, 0)
    assert_same_arrays(ours, stock)
    for name, value in (("pos", 3), ("full", False)):
        with pytest.raises(tdstore.ArgumentError, match="reset"):
            setattr(ours, name, value)


def test_a_wrapped_ring_is_copied_without_joining_its_newest_step_to_its_oldest():
    options = {"n_steps": 3, "gamma": 0.9}
    ours = sb3.ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    for name in ("actions", "rewards"):
        getattr(ours, name)[:] = np.arange(20).repeat(ENVS).reshape(getattr(ours, name).shape)
    ours.pos, ours.full = 7, True
    assert by_number(ours.sample(2000))[6]["rewards"] == 6


def test_an_edit_may_not_move_the_ends_that_n_step_returns_keep_to():
    ours = sb3.ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, n_steps=3, gamma=0.9)
    ours.dones[2] = 1
    ours.pos = 9
    for array, step, value in ((ours.dones, 4, 1), (ours.timeouts, 4, 1), (ours.dones, 2, 0)):
        with pytest.raises(tdstore.ArgumentError, match="before you set pos"):
            array[step] = value
    ours.timeouts[2] = ours.dones[8] = 1
    assert np.flatnonzero(ours.dones[:, 0]).tolist() == [2, 8]


def test_the_arrays_cover_a_data_set_that_has_no_capacity(path):
    ours, stock = sb3.ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, path=path), pair(BOX)[1]
    fill(make_envs(BOX), 20, ours, stock)
    ours.store.resize(None)
    ours.close()
    with pytest.warns(tdstore.StoreWarning, match="keeps its capacity"):
        ours = sb3.ReplayBuffer(9, BOX, ACTION, "cpu", ENVS, path=path, mode="r")
    assert_same_arrays(ours, stock)


@pytest.mark.parametrize("n_steps", [1, 4])
def test_samples_at_given_places_equal_sb3s(n_steps):
    options = {"n_steps": n_steps, "gamma": 0.9}
    ours = sb3.ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    stock = buffers.NStepReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    envs = make_envs(BOX, normalize=True)
    fill(envs, 5, ours, stock)
    with pytest.raises(IndexError, match="5 steps"):
        ours._get_samples(np.array([5]))
    fill(envs, 22, ours, stock, first=5)
    samples = []
    for buffer in (ours, stock):
        np.random.seed(0)
        samples.append(buffer._get_samples(np.arange(20), envs)[: 5 if n_steps == 1 else 6])
    torch.testing.assert_close(*samples)


def test_add_casts_and_broadcasts_as_sb3s_does():
    ours, stock = pair(BOX)
    action = np.arange(3)
    for buffer in (ours, stock):
        buffer.add([1, 2], 3, action, 0.5, False, [{}])
        buffer.add(0, 0, action, 0, True, [{"TimeLimit.truncated": np.float32(1)}])
        buffer.add(
            torch.ones(3, 2), np.zeros((1, 2), np.int8), action, [1, 2, 3], [0, 1.0, 1], [{}] * 3
        )
    assert_same_arrays(ours, stock)
    with pytest.raises(ValueError, match="broadcast"):
        ours.add(np.zeros(5), 0, action, 0, 0, [{}])
    assert ours.size() == 3


def test_an_image_whose_channels_are_on_the_wrong_side_is_refused():
    ours, image = pair(SPACES["pixels"])[0], np.zeros((ENVS, 4, 4, 2))
    with pytest.raises(tdstore.SchemaError, match="channels first"):
        ours.add(image, image, np.zeros(ENVS), 0, 0, [{}])


def test_an_observation_may_have_a_name_that_tensordict_reserves():
    space = spaces.Dict({name: spaces.Discrete(9) for name in ("shape", "shape_", "device")})
    ours, stock = pair(space)
    fill(make_envs(space), 5, ours, stock)
    assert_same_samples(pickle.loads(pickle.dumps(ours)), stock)


def test_optimize_memory_usage_stores_each_observation_once():
    space = spaces.Box(0, 255, (2, 32, 32), np.uint8)
    ours = sb3.ReplayBuffer(60, space, ACTION, "cpu", ENVS, optimize_memory_usage=True)
    stock = buffers.ReplayBuffer(60, space, ACTION, "cpu", ENVS)
    fill(make_envs(space), 31, ours, stock)
    assert_same_arrays(ours, stock)
    assert sum(key.stored_bytes for key in ours.store.usage().values()) < 70 * 2048


def dqn(path=None, envs=1, kind=sb3.ReplayBuffer, **options):
    ours = {"replay_buffer_class": kind, "replay_buffer_kwargs": {"path": path}} if kind else {}
    env = make_vec_env("CartPole-v1", envs, seed=0)
    return DQN("MlpPolicy", env, **{"buffer_size": 40, "learning_starts": 999} | ours | options)


def test_a_loaded_model_touches_no_disk_until_it_uses_its_buffer(tmp_path):
    model = dqn(tmp_path / "run" / "buffer").learn(24)
    model.save(tmp_path / "model")
    model.replay_buffer.close()
    DQN.load(tmp_path / "model", buffer_size=1).predict(np.zeros(4))
    assert tdstore.open(tmp_path / "run" / "buffer").capacity == 40

    larger = DQN.load(tmp_path / "model", make_vec_env("CartPole-v1", 2), buffer_size=100)
    store = larger.learn(16).replay_buffer.store
    assert (len(store), store.capacity) == (40, 100)
    larger.replay_buffer.close()
    smaller = DQN.load(tmp_path / "model", make_vec_env("CartPole-v1"), buffer_size=5)
    with pytest.warns(tdstore.StoreWarning, match="keeps its capacity of 100"):
        assert smaller.learn(4).replay_buffer.size() == 44
    smaller.replay_buffer.close()

    (tmp_path / "run").rename(tmp_path / "elsewhere")
    DQN.load(tmp_path / "model").predict(np.zeros(4))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("steps", [24, 56])
@pytest.mark.parametrize("shares", [False, True])
def test_a_stock_buffers_file_fills_the_store(tmp_path, steps, shares):
    options = {"optimize_memory_usage": shares}
    options["replay_buffer_kwargs"] = {"handle_timeout_termination": not shares}
    stock = dqn(envs=2, kind=None, **options).learn(steps)
    stock.save_replay_buffer(tmp_path / "old")
    stock.load_replay_buffer(tmp_path / "old")
    assert type(stock.replay_buffer) is buffers.ReplayBuffer

    def transitions(buffer):
        columns = [part.float() for part in buffer.sample(3000)[:5]]
        return set(map(tuple, torch.cat(columns, 1).tolist()))

    model = dqn(tmp_path / "buffer", envs=2, buffer_size=10)
    model.load_replay_buffer(tmp_path / "old")
    assert model.replay_buffer.store.path == tmp_path / "buffer"
    assert transitions(model.replay_buffer) == transitions(stock.replay_buffer)
    with pytest.warns(tdstore.StoreWarning, match="left alone"):
        model.load_replay_buffer(tmp_path / "old")
    assert transitions(model.replay_buffer) == transitions(stock.replay_buffer)
    assert len(tdstore.open(tmp_path / "buffer")) == len(model.replay_buffer.store)
    with pytest.raises(tdstore.SchemaError, match="number of envs"):
        dqn().load_replay_buffer(tmp_path / "old")


class Counting(BitFlippingEnv):
    """Its achieved goal counts steps for good, and an episode has four."""

    def __init__(self, first):
        super().__init__(n_bits=1)
        space = spaces.Box(-np.inf, np.inf, (1,))
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space, self.count = spaces.Dict(dict.fromkeys(names, space)), first

    def _get_obs(self):
        count = np.array([self.count], np.float32)
        return {"observation": count, "achieved_goal": count, "desired_goal": -np.ones(1)}

    def reset(self, **_):
        return self._get_obs(), {}

    def step(self, action):
        self.count += 1
        info = {"bonus": np.array([self.count], np.float32)}
        return self._get_obs(), 0.5, False, self.count % 4 == 0, info

    def compute_reward(self, achieved, desired, infos):
        bonus = np.array([info["bonus"] * 100 for info in infos])
        return (desired - achieved + bonus)[:, 0]


def her_pair(strategy, steps):
    firsts = iter((0, 400))
    env = make_vec_env(lambda: Counting(next(firsts)), 2)
    options = {"n_envs": 2, "goal_selection_strategy": strategy, "copy_info_dict": True}
    both = [
        kind(16, env.observation_space, env.action_space, env, "cpu", **options)
        for kind in (sb3.HerReplayBuffer, HerReplayBuffer)
    ]
    obs = env.reset()
    for _ in range(steps):
        after, reward, done, infos = env.step(np.zeros(2))
        for buffer in both:
            buffer.add(obs, after, np.zeros(2), reward, done, infos)
        obs = after
    return both


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_hindsight_draws_what_sb3s_does_and_as_often(strategy):
    def tally(buffer):
        batch = buffer.sample(20_000)
        goals = (part["desired_goal"] for part in (batch.observations, batch.next_observations))
        columns = [batch.observations["observation"], *goals, batch.rewards, batch.dones]
        return Counter(map(tuple, torch.cat(columns, 1).tolist()))

    np.random.seed(0)
    ours, stock = her_pair(strategy, 12)
    got, wanted = tally(ours), tally(stock)
    assert got.keys() == wanted.keys()
    assert all(abs(got[row] - count) < 5 * (2 * count) ** 0.5 for row, count in wanted.items())


def test_a_saved_hindsight_buffer_has_its_last_episodes_truncated():
    ours, stock = her_pair("future", 10)
    ours, env = copy.deepcopy(ours), ours.env
    with pytest.raises(tdstore.ArgumentError, match="set_env"):
        ours.sample(4)
    ours.set_env(env)
    for buffer in (ours, stock):
        with pytest.warns(UserWarning, match="will be truncated"):
            buffer.truncate_last_trajectory()
    assert_same_arrays(ours, stock)
    np.testing.assert_array_equal(ours.ep_length, stock.ep_length)
    np.testing.assert_array_equal(ours.ep_start, stock.ep_start)
    with pytest.raises(tdstore.SchemaError, match="it has a set"):
        ours.add(*[env.reset()] * 2, 0, 0, 0, [{"seen": set()}] * 2)


def test_a_subclass_whose_own_goals_would_be_ignored_is_refused():
    env = make_vec_env(lambda: Counting(0))
    kind = type("Own", (sb3.HerReplayBuffer,), {"_sample_goals": lambda *_: None})
    with pytest.raises(tdstore.ArgumentError, match=r"Own\._sample_goals would never"):
        kind(16, env.observation_space, env.action_space, env)


def test_a_model_trains_with_hindsight_and_takes_over_a_stock_file(tmp_path):
    def model(kind):
        env = make_vec_env(lambda: BitFlippingEnv(n_bits=4), 2, seed=0)
        options = {"replay_buffer_class": kind, "replay_buffer_kwargs": {"copy_info_dict": True}}
        return DQN("MultiInputPolicy", env, buffer_size=200, learning_starts=24, **options)

    model(HerReplayBuffer).learn(24).save_replay_buffer(tmp_path / "old")
    ours = model(sb3.HerReplayBuffer)
    ours.load_replay_buffer(tmp_path / "old", truncate_last_traj=False)
    assert len(ours.learn(40).replay_buffer.store) == 64
    assert ours._n_updates > 0
