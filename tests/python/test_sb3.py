"""Stable-Baselines3's own buffers are the reference."""

import pickle
import shutil
from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import tdstore
from tdstore.sb3 import DictReplayBuffer, ReplayBuffer

ENVS = 3
BOX = spaces.Box(-9, 9, (2,), np.float32)
ACTION = spaces.Box(-1, 1, (1,), np.float64)
SPACES = {
    "box": BOX,
    "float64": spaces.Box(-9, 9, (2, 3), np.float64),
    "pixels": spaces.Box(0, 255, (2, 4, 4), np.uint8),
    "discrete": spaces.Discrete(7),
    "multi-discrete": spaces.MultiDiscrete([3, 4]),
    "binary": spaces.MultiBinary(3),
    "dict": spaces.Dict({"a/b": BOX, "next": spaces.Discrete(5)}),
}


class Random(gymnasium.Env):
    """Ends by termination and by time limit about equally often."""

    def __init__(self, space, action_space=ACTION):
        self.observation_space, self.action_space = space, action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = map(bool, self.np_random.random(2) < 0.12)
        return self.observation_space.sample(), self.np_random.normal(), terminated, truncated, {}


def make_envs(space, *more, normalize=False):
    envs = make_vec_env(lambda: Random(space, *more), ENVS, seed=0)
    if not normalize:
        return envs
    keys = ["a/b"] if isinstance(space, spaces.Dict) else None
    return VecNormalize(envs, clip_reward=0.4, clip_obs=1.0, norm_obs_keys=keys)


def fill(envs, steps, *targets, first=0):
    """Each action is its row's number, by which samples are matched."""
    envs.reset()
    raw = getattr(envs, "venv", envs)
    obs = raw.reset()
    for step in range(first, first + steps):
        action = np.arange(step * ENVS, (step + 1) * ENVS, dtype=np.float64)[:, None]
        after, reward, done, infos = envs.step(action)
        if envs is not raw:
            after, reward = envs.get_original_obs(), envs.get_original_reward()
        for target in targets:
            target.add(obs, after, action, reward, done, infos)
        obs = after


def by_number(samples):
    def flat(name, value):
        if isinstance(value, dict):
            return {(name, key): item for key, item in value.items()}
        return {} if value is None else {name: value}

    columns = {}
    for name, value in samples._asdict().items():
        columns |= flat(name, value)
    places = {int(number): row for row, number in enumerate(samples.actions[:, 0].tolist())}
    return {
        number: {name: column[row] for name, column in columns.items()}
        for number, row in places.items()
    }


def assert_same_samples(ours, stock, env=None, missing=0):
    samples, reference = ours.sample(2000, env), stock.sample(2000, env)
    assert type(samples) is type(reference)
    got, wanted = by_number(samples), by_number(reference)
    assert len(got) >= len(wanted) - missing
    exact = {} if missing else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(got, {number: wanted[number] for number in got}, **exact)


def pair(space, **options):
    is_dict = isinstance(space, spaces.Dict)
    kinds = (DictReplayBuffer, buffers.DictReplayBuffer) if is_dict else ()
    return [
        kind(60, space, ACTION, "cpu", ENVS, **options)
        for kind in kinds or (ReplayBuffer, buffers.ReplayBuffer)
    ]


@pytest.mark.parametrize("timeouts", [True, False])
@pytest.mark.parametrize("name", SPACES)
def test_samples_equal_sb3s_before_and_after_the_ring_wraps(name, timeouts):
    ours, stock = pair(SPACES[name], handle_timeout_termination=timeouts)
    envs = make_envs(SPACES[name])
    for first, steps in ((0, 12), (12, 31)):
        fill(envs, steps, ours, stock, first=first)
        assert (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, stock.full)
        assert_same_samples(ours, stock)
    assert stock.timeouts.any() == timeouts
    ours.reset()
    assert (ours.size(), ours.pos, ours.full) == (0, 0, False)


def test_dedup_halves_the_observations_and_changes_no_sample():
    space = spaces.Box(0, 255, (2, 32, 32), np.uint8)
    ours = ReplayBuffer(60, space, ACTION, "cpu", ENVS, dedup=["observation"])
    stock = buffers.ReplayBuffer(60, space, ACTION, "cpu", ENVS)
    fill(make_envs(space), 31, ours, stock)
    assert_same_samples(ours, stock)
    assert_same_samples(pickle.loads(pickle.dumps(ours)), stock)
    assert sum(key.stored_bytes for key in ours.store.usage().values()) < 70 * 2048


@pytest.mark.parametrize("name", ["box", "float64", "dict"])
def test_samples_equal_sb3s_under_vec_normalize(name):
    ours, stock = pair(SPACES[name])
    envs = make_envs(SPACES[name], normalize=True)
    fill(envs, 30, ours, stock)
    assert_same_samples(ours, stock, envs)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("steps", [15, 47])
def test_n_step_samples_equal_sb3s(steps, normalize):
    options = {"n_steps": 4, "gamma": 0.9}
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    stock = buffers.NStepReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    envs = make_envs(BOX, normalize=normalize)
    fill(envs, steps, ours, stock)
    # Rows whose future is unwritten are not drawn.
    assert_same_samples(ours, stock, envs if normalize else None, missing=3 * ENVS)
    assert len(ours.sample(2000).discounts.unique()) == 4


def test_n_step_has_samples_from_the_first_step_on():
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", 1, n_steps=3, gamma=0.5)
    with pytest.raises(tdstore.EmptyError):
        ours.sample(2)
    ours.add(np.zeros(2), np.ones(2), np.zeros(1), np.ones(1), np.zeros(1), [{}])
    samples = ours.sample(2)
    assert (samples.rewards.tolist(), samples.discounts.tolist()) == ([[1], [1]], [[0.5], [0.5]])


def test_n_step_under_vec_normalize_follows_interleaved_writers(path):
    one, two = (
        ReplayBuffer(600, BOX, ACTION, "cpu", ENVS, path=path, n_steps=3, gamma=0.9)
        for _ in range(2)
    )
    stock = buffers.NStepReplayBuffer(600, BOX, ACTION, "cpu", ENVS, n_steps=3, gamma=0.9)
    envs = make_envs(BOX, normalize=True)
    for step in range(10):
        fill(envs, 1, one, stock, first=step)
        fill(envs, 2, two, first=100)
    got, wanted = (by_number(buffer.sample(4000, envs)) for buffer in (one, stock))
    for number in range(8 * ENVS):
        torch.testing.assert_close(got[number], wanted[number])


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("name", ["box", "dict"])
@pytest.mark.parametrize("algorithm", [DQN, SAC])
def test_algorithms_train_reproducibly(algorithm, name, n_steps, tmp_path):
    def train(path):
        actions = spaces.Discrete(2) if algorithm is DQN else spaces.Box(-1, 1, (2,))
        model = algorithm(
            "MultiInputPolicy" if name == "dict" else "MlpPolicy",
            make_envs(SPACES[name], actions, normalize=True),
            buffer_size=50,
            learning_starts=30,
            batch_size=8,
            train_freq=4,
            replay_buffer_class=DictReplayBuffer if name == "dict" else ReplayBuffer,
            replay_buffer_kwargs={"path": path, "n_steps": n_steps, "gamma": 0.99},
            policy_kwargs={"net_arch": [8]},
            seed=0,
            device="cpu",
        )
        before = torch.nn.utils.parameters_to_vector(model.policy.parameters()).clone()
        model.learn(72)
        after = torch.nn.utils.parameters_to_vector(model.policy.parameters())
        assert model.replay_buffer.store.ids == range(22, 72)
        assert after.isfinite().all()
        assert not torch.equal(before, after)
        return after

    assert torch.equal(train(tmp_path / "buffer"), train(None))


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_model_and_its_buffer_are_saved_loaded_and_trained_on(tmp_path, on_disk):
    options = {"path": tmp_path / "buffer" if on_disk else None}
    envs = make_envs(BOX, spaces.Discrete(2))
    model = DQN(
        "MlpPolicy", envs, buffer_size=99, replay_buffer_class=ReplayBuffer, train_freq=1,
        replay_buffer_kwargs=options, learning_starts=50,
    )  # fmt: skip
    model.learn(60)
    saved = model.replay_buffer.store[:]
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "rows")
    model.replay_buffer.close()

    model = DQN.load(tmp_path / "model", envs)
    assert len(model.replay_buffer.store) == (60 if on_disk else 0)
    model.load_replay_buffer(tmp_path / "rows")
    assert (model.replay_buffer.store[:] == saved).all()
    model.learn(30, reset_num_timesteps=False)
    assert model.replay_buffer.size() == 30
    assert (model.replay_buffer.store.path == tmp_path / "buffer") == on_disk


def test_a_saved_buffer_is_not_mistaken_for_one_whose_rows_were_updated(tmp_path):
    key = "next", "reward"
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, path=tmp_path / "buffer")
    fill(make_envs(BOX), 27, ours)
    ours.store.add_key("note", "old")
    ours.store[0] = {"next": {"reward": [float("nan")]}}
    saved, before = pickle.dumps(ours), ours.store[-1][key]
    assert pickle.loads(saved).store.path == ours.store.path
    ours.store[-1] = {key: [77.0]}
    with pytest.warns(tdstore.StoreWarning, match="has changed"):
        loaded = pickle.loads(saved)
    assert loaded.store[-1][key] == before
    assert ours.store[-1][key] != before


def test_a_saved_buffer_keeps_its_rows_whatever_becomes_of_the_path(tmp_path):
    path = tmp_path / "run" / "buffer"
    options = {"n_steps": 3, "gamma": 0.9}
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, path=path, **options)
    stock = buffers.NStepReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    fill(make_envs(BOX), 27, ours, stock)
    saved = pickle.dumps(ours)

    fill(make_envs(BOX), 5, ours, first=27)
    with pytest.warns(tdstore.StoreWarning, match="has changed"):
        assert_same_samples(pickle.loads(saved), stock, missing=2 * ENVS)
    assert tdstore.open(path).write_count == 32 * ENVS
    ours.close()

    shutil.rmtree(path)
    loaded = pickle.loads(saved)
    assert loaded.store.path == path
    assert_same_samples(loaded, stock, missing=2 * ENVS)
    loaded.close()

    shutil.rmtree(path)
    of_the_model = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, path=path)
    loaded = pickle.loads(saved)
    assert of_the_model.full
    assert_same_samples(loaded, stock, missing=2 * ENVS)
    loaded.close()
    of_the_model.close()

    (path / ".tdstore" / "manifest.json").write_text("{")
    with pytest.warns(tdstore.StoreWarning, match="manifest"):
        assert_same_samples(pickle.loads(saved), stock, missing=2 * ENVS)

    shutil.rmtree(path.parent)
    with pytest.warns(tdstore.StoreWarning, match="is not here"):
        loaded = pickle.loads(saved)
    assert_same_samples(loaded, stock, missing=2 * ENVS)
    loaded.close()
    assert not loaded.store.path.parent.exists()


@pytest.mark.parametrize("saved_options", [{}, {"dedup": ["observation"]}])
@pytest.mark.parametrize("options", [{}, {"compress": ["observation"]}])
def test_a_saved_buffer_fills_a_new_store_only_with_all_its_rows(path, saved_options, options):
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, path=path, **saved_options)
    fill(make_envs(BOX), 27, ours)
    ours.store.hide([30, 31])
    saved, wanted = pickle.dumps(ours), (ours.pos, ours.actions[:].tolist())
    ours.close()
    for size in (60, 30):
        shutil.rmtree(path)
        of_the_model = ReplayBuffer(size, BOX, ACTION, "cpu", ENVS, path=path, **options)
        warns = pytest.warns(tdstore.StoreWarning, match="room for only 30 of 60")
        with warns if size == 30 else nullcontext():
            loaded = pickle.loads(saved)
        assert (loaded.pos, loaded.actions[:].tolist()) == wanted
        assert set(by_number(loaded.sample(2000))) == set(range(21, 81)) - {30, 31}
        assert of_the_model.full == (size == 60)
        loaded.close()
        of_the_model.close()


@pytest.mark.parametrize(("options", "distinct"), [({}, 2), ({"seed": 5}, 1)])
def test_a_loaded_buffer_follows_the_seed_of_the_run_that_loads_it(options, distinct):
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, **options)
    fill(make_envs(BOX), 20, ours)
    saved, batches = pickle.dumps(ours), set()
    for seed in (1, 2, 1):
        np.random.seed(seed)
        batches.add(tuple(pickle.loads(saved).sample(9).actions.flatten().tolist()))
    assert len(batches) == distinct


def test_a_buffer_that_the_first_release_saved_keeps_its_seed():
    ours = ReplayBuffer(60, BOX, ACTION, "cpu", ENVS, seed=5)
    fill(make_envs(BOX), 20, ours)
    del ours._has_own_seed  # which that release did not save
    first, second = (pickle.loads(pickle.dumps(ours)).sample(9) for _ in range(2))
    assert first.actions.tolist() == second.actions.tolist()


@pytest.mark.parametrize(
    ("kind", "space", "options", "message"),
    [
        (ReplayBuffer, SPACES["dict"], {}, "DictReplayBuffer is for"),
        (DictReplayBuffer, BOX, {}, "DictReplayBuffer is for"),
        (ReplayBuffer, BOX, {"n_steps": 3}, "gamma"),
        (ReplayBuffer, BOX, {"n_steps": 0}, "at least 1"),
        (ReplayBuffer, BOX, {"mode": "w"}, "whenever the model is loaded"),
        (ReplayBuffer, BOX, {"output": "numpy"}, "no output="),
        (ReplayBuffer, BOX, {"pth": "x"}, "pth"),
    ],
)
def test_what_cannot_be_honoured_is_refused(kind, space, options, message, path):
    with pytest.raises(TypeError, match=message):
        kind(60, space, ACTION, path=path, **options)
    assert not path.exists()
