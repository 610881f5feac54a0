"""Replay buffers for Stable-Baselines3's `replay_buffer_class=`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize
from tensordict import TensorDict

import tdstore
from tdstore._backing import Backing, Files, pack, unpacked
from tdstore._convert import PathLike, integer
from tdstore._errors import ArgumentError, EmptyError, UnsupportedError, warn
from tdstore._saved import VERSION, check_version

__all__ = ["DictReplayBuffer", "ReplayBuffer"]

_REWARD = ("next", "reward")
_SPARE = 2**32  # streams from here on are no env's
_ROWS_AT_ONCE = 1024


class ReplayBuffer(buffers.ReplayBuffer):
    """Keeps each env's step as one row of `store`, laid out as TorchRL's are.

    Pickling, and so `save_replay_buffer`, copies the rows. A buffer with a path needs neither, as
    a new one on that path goes on from its rows.

    Args:
        path: Opened or created. None uses a temporary store.
        n_steps: With `gamma`, as for `NStepReplayBuffer`. The algorithm does not pass its own on.
        options: For `tdstore.open`, such as `dedup=["observation"]`.
    """

    obs_shape: Any
    _samples: Any = ReplayBufferSamples

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        path: PathLike | None = None,
        n_steps: int = 1,
        gamma: float | None = None,
        **options: Any,
    ) -> None:
        if optimize_memory_usage:
            raise ArgumentError(
                "optimize_memory_usage is not supported; for the same saving, with time limits "
                'handled, add "dedup": ["observation"] to replay_buffer_kwargs'
            )
        if isinstance(observation_space, spaces.Dict) != isinstance(self, DictReplayBuffer):
            raise ArgumentError(
                "tdstore.sb3.DictReplayBuffer is for Dict observation spaces and ReplayBuffer for "
                f"the rest, but {type(self).__name__} was given {observation_space}"
            )
        if options.get("mode") in ("w", "x"):
            raise ArgumentError(
                f"mode={options['mode']!r} would apply again whenever the model is loaded; "
                "to start afresh, call model.replay_buffer.reset()"
            )
        if integer(n_steps, "n_steps") < 1:
            raise ArgumentError(f"n_steps must be at least 1, not {n_steps}")
        if n_steps > 1 and gamma is None:
            raise ArgumentError('n_steps needs "gamma" in replay_buffer_kwargs too')
        # The base constructors are skipped, because they allocate the arrays and set the cursor.
        capacity = max(integer(buffer_size, "buffer_size"), n_envs)
        self.buffer_size = capacity // n_envs
        self.observation_space = observation_space
        self.action_space = action_space
        self.obs_shape = get_obs_shape(observation_space)
        self.action_dim = get_action_dim(action_space)
        self.device = get_device(device)
        self.n_envs = n_envs
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = int(n_steps)
        self.gamma = 0.99 if gamma is None else gamma
        self._action_dtype = self._maybe_cast_dtype(action_space.dtype)
        # The algorithm's seed= has gone to NumPy's generator by now.
        self._seed = options.pop("seed", int(np.random.randint(2**63 - 1)))
        self._attach(Backing(path, capacity, **options))

    def _attach(self, backing: Backing) -> None:
        self._backing = backing
        self._one_step = tdstore.UniformSampler(self.store, 1, seed=self._seed)
        self._several_steps: tdstore.UniformSampler | None = None

    @property
    def store(self) -> tdstore.Store:
        """The store that holds the rows."""
        return self._backing.store

    @property
    def pos(self) -> int:  # type: ignore[override]
        """Where SB3's own buffer would write next."""
        steps = self.store.write_count if self.full else len(self.store)
        return steps // self.n_envs % self.buffer_size

    @property
    def full(self) -> bool:  # type: ignore[override]
        """Whether the next step evicts one."""
        return self.size() == self.buffer_size

    def size(self) -> int:
        """The steps held for each env."""
        return len(self.store) // self.n_envs

    def reset(self) -> None:
        """Drops all rows, for every process."""
        self.store.clear()

    def close(self) -> None:
        """Flushes and detaches. A temporary store is removed."""
        self._backing.close()

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: npt.NDArray[Any],
        reward: npt.NDArray[Any],
        done: npt.NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        column = (self.n_envs, 1)
        terminated = done = _fit(done, np.bool_, column)
        if self.handle_timeout_termination:
            timeouts = [info.get("TimeLimit.truncated", False) for info in infos]
            if any(timeouts):
                terminated = done & ~_fit(timeouts, np.bool_, column)
        self._backing.store.extend_streams(
            {
                "observation": self._to_rows(obs),
                "action": _fit(action, self._action_dtype, (self.n_envs, self.action_dim)),
                "next": {
                    "observation": self._to_rows(next_obs),
                    "reward": _fit(reward, np.float32, column),
                    "done": done,
                    "terminated": terminated,
                },
            }
        )

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        if self.n_steps == 1:
            return self._to_samples(self._one_step.sample(batch_size), env)
        if self._several_steps is None:
            self._several_steps = tdstore.UniformSampler(
                self.store, batch_size, n_step=self.n_steps, gamma=self.gamma, seed=self._seed
            )
        try:
            batch = self._several_steps.sample(batch_size)
        except EmptyError:
            # Training may begin before any row has that many steps after it.
            batch = self._one_step.sample(batch_size)
            discounts = torch.full((batch_size, 1), self.gamma, device="cpu")
            return self._to_samples(batch, env, discounts)
        rewards = self._normalized_returns(batch, env) if env and env.norm_reward else None
        return self._to_samples(batch, env, batch["gamma"].reshape(-1, 1), rewards)

    def _get_samples(self, batch_inds: npt.NDArray[Any], env: VecNormalize | None = None) -> Any:
        raise UnsupportedError("this buffer has no slots to index; read buffer.store instead")

    def _to_samples(
        self,
        batch: TensorDict,
        env: VecNormalize | None,
        discounts: torch.Tensor | None = None,
        rewards: torch.Tensor | None = None,
    ) -> Any:
        after = batch.get("next")
        if rewards is None:
            rewards = after.get("reward")
            if env is not None:
                rewards = torch.from_numpy(self._normalize_reward(rewards.numpy(), env))
        return self._samples(
            self._from_rows(batch.get("observation"), env),
            self._to_device(batch.get("action")),
            self._from_rows(after.get("observation"), env),
            self._to_device(after.get("terminated").float()),
            self._to_device(rewards),
            None if discounts is None else self._to_device(discounts),
        )

    def _normalized_returns(self, batch: TensorDict, env: VecNormalize) -> torch.Tensor:
        """VecNormalize clips each step's reward, so the engine's sum of them will not do."""
        steps = np.arange(self.n_steps)
        is_used = steps < batch["steps_to_next_obs"].numpy().reshape(-1, 1)
        ids = batch["index"].numpy()[:, None] + steps * is_used * self.n_envs
        rewards = self.store.get(ids.ravel(), [_REWARD])[_REWARD].numpy().reshape(ids.shape)
        discounts = np.power(self.gamma, steps, dtype=np.float32) * is_used
        error = np.abs((rewards * discounts).sum(1) - batch[_REWARD].numpy()[:, 0])
        if (error > 1e-4 * np.abs(rewards * discounts).sum(1)).any():
            raise UnsupportedError(
                f"the rows of {str(self.store.path)!r} are not one writer's with {self.n_envs} "
                "envs, as n_steps needs when VecNormalize scales rewards; pass norm_reward=False"
            )
        return torch.from_numpy((self._normalize_reward(rewards, env) * discounts).sum(1)[:, None])

    def _to_rows(self, obs: Any) -> Any:
        return _fit(obs, self.observation_space.dtype, (self.n_envs, *self.obs_shape))

    def _from_rows(self, rows: Any, env: VecNormalize | None) -> Any:
        if env is not None:
            rows = torch.from_numpy(env.normalize_obs(rows.numpy()))
        return self._to_device(rows)

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    def __getstate__(self) -> dict[str, Any]:
        handles = ("_backing", "_one_step", "_several_steps")
        store = self.store
        return {name: value for name, value in vars(self).items() if name not in handles} | {
            "path": None if self._backing.is_temporary else str(store.path),
            "version": VERSION,
            "rows": (store.generation, store.ids),
            "files": pack(store),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state, "the saved buffer")
        _, path, rows, files = (state.pop(name) for name in ("version", "path", "rows", "files"))
        self.__dict__.update(state)
        self._attach(_restore(path, rows, files))


class DictReplayBuffer(ReplayBuffer, buffers.DictReplayBuffer):
    """The same for `Dict` observation spaces, n-step included."""

    _samples = DictReplayBufferSamples

    def _to_rows(self, obs: Mapping[str, Any]) -> Any:
        space: Any = self.observation_space
        return {
            key: _fit(obs[key], space[key].dtype, (self.n_envs, *shape))
            for key, shape in self.obs_shape.items()
        }

    def _from_rows(self, rows: TensorDict, env: VecNormalize | None) -> Any:
        tensors = {key: rows.get(key) for key in self.obs_shape}
        if env is not None:
            arrays: Any = env.normalize_obs(
                {key: tensor.numpy() for key, tensor in tensors.items()}
            )
            tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return {key: self._to_device(tensor) for key, tensor in tensors.items()}


def _fit(values: Any, dtype: Any, shape: tuple[int, ...]) -> npt.NDArray[Any]:
    """Casts as freely as SB3's assignments into its arrays do."""
    array = np.asarray(values, dtype)
    return array if array.shape == shape else array.reshape(shape)


def _restore(path: str | None, rows: tuple[int, range], files: Files) -> Backing:
    """Gives the saved rows, at their old path if that overwrites nothing."""
    if path is None:
        return _copy(None, files)
    if not Path(path).parent.is_dir():
        obstacle = f"the folder of {path!r} is not here"
    elif not Path(path).exists():
        return _copy(path, files)
    else:
        try:
            live = Backing(path, None, mode="r+")
        except tdstore.Error as error:
            obstacle = str(error)
        else:
            if _is_unchanged(live.store, rows, files) or _refill(live.store, files):
                return live
            live.close()
            obstacle = f"{path!r} has changed since this buffer was saved, and is left alone"
    warn(f"{obstacle}; the saved rows go to a temporary store, so new ones will not be kept")
    return _copy(None, files)


def _is_unchanged(store: tdstore.Store, rows: tuple[int, range], files: Files) -> bool:
    """Compares the values too, since an update leaves the ids as they were."""
    if (store.generation, store.ids) != rows:
        return False
    with unpacked(files) as saved:
        if store.schema != saved.schema or store.ids != saved.ids:
            return False
        # Text and ragged keys cannot be updated.
        columns = (saved.schema or {}).items()
        keys = [key for key, (dtype, shape) in columns if dtype is not None and -1 not in shape]
        for start in range(0, len(saved), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            ours, theirs = store[part], saved[part]
            if not all(torch.equal(_bits(ours[key]), _bits(theirs[key])) for key in keys):
                return False
        return store.ids == saved.ids


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """So that a NaN equals itself."""
    return tensor.reshape(-1).view(torch.uint8)


def _copy(path: str | None, files: Files) -> Backing:
    backing = Backing(path, None)
    with unpacked(files) as saved:
        backing.replace(saved)
    return backing


def _refill(store: tdstore.Store, files: Files) -> bool:
    """Fills a store that loading the model has just made, and keeps from being replaced."""
    with store.lock():
        if store.write_count:
            return False
        with unpacked(files) as saved:
            ids, episodes = saved.ids, saved.episodes if len(saved) else []
            streams = np.empty(len(ids), np.int64)
            for episode in episodes:
                streams[saved.episode_ids(episode.id).numpy() - ids.start] = _SPARE + episode.id
            chunk = min(_ROWS_AT_ONCE, store.capacity or _ROWS_AT_ONCE)
            for start in range(0, len(ids), chunk):
                rows = slice(start, start + chunk)
                store.extend(saved[rows], stream=streams[rows])
        for episode in episodes:
            if not episode.complete:
                store.end_episode(_SPARE + episode.id)
    return True
