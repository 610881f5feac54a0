"""SB3's replay buffer, on a store."""

import os
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize
from tensordict import TensorDict

import tdstore
from tdstore import _native
from tdstore._backing import Backing, is_called_from, pack
from tdstore._convert import Key, PathLike, integer, path_text
from tdstore._errors import ArgumentError, EmptyError, EvictedError, OutOfRangeError, SchemaError
from tdstore._saved import VERSION, check_version
from tdstore.sb3._arrays import Array, Integers
from tdstore.sb3._grid import DONE, REWARD, TERMINATED, Grid
from tdstore.sb3._n_step import n_step
from tdstore.sb3._stores import open_resized, restore

# What a pickle leaves out, and `_attach` or `_prepare` makes again.
_HANDLES: tuple[str, ...] = ("_backing", "_opening", "_samplers", "_attached_grid")
_HANDLES += ("_step", "_step_arrays", "_places", "_names")


def put(place: Array, values: Any) -> None:
    """Casts and broadcasts as SB3's assignments into its arrays do, or else reshapes."""
    try:
        place[...] = values
    except (ValueError, OverflowError):
        values = np.asarray(values)
        if values.ndim > 1 and _is_transposed(values, place):  # reshaping would scramble them
            raise SchemaError(
                f"values of shape {values.shape} have their axes in another order than the "
                f"buffer's {place.shape}; transpose them, as SB3 does to put channels first"
            ) from None
        place[...] = values.reshape(place.shape) if values.size == place.size else values


def _is_transposed(values: Array, place: Array) -> bool:
    given, wanted = values.squeeze().shape, place.squeeze().shape
    return given != wanted and sorted(given) == sorted(wanted)


def _new_seed() -> int:
    """The algorithm's seed= has gone to NumPy's generator by the time that it has a buffer."""
    return int(np.random.randint(2**63 - 1))


def _array_property(key: Key, getter: str = "_array") -> Any:
    def get(buffer: "ReplayBuffer") -> Any:
        return getattr(buffer, getter)(key)

    def assign(buffer: "ReplayBuffer", values: Any) -> None:
        arrays = get(buffer)
        for name, array in arrays.items() if isinstance(arrays, dict) else [(None, arrays)]:
            array[:] = values if name is None else values[name]

    return property(
        get, assign, doc="An array of [steps, envs, ...] that reads and edits the store."
    )


class ReplayBuffer(buffers.ReplayBuffer):
    """Keeps each env's step as one row of `store`, laid out as TorchRL's are.

    Pickling, and so `save_replay_buffer`, copies the rows. A buffer with a path needs neither, as
    a new one on that path goes on from its rows. A model that is loaded opens that path only when
    it first uses its buffer.

    Args:
        optimize_memory_usage: Stores each observation once, as `dedup=["observation"]` does.
        path: Opened or created. None uses a temporary store.
        n_steps: With `gamma`, as for `NStepReplayBuffer`. The algorithm does not pass its own on.
        options: For `tdstore.open`, such as `compress=["observation"]`.
    """

    obs_shape: Any
    _batch_type: Any = ReplayBufferSamples
    _backing: Backing | None = None
    _has_own_seed = True  # for a file of the first release, which does not say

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
        if isinstance(observation_space, spaces.Dict) != isinstance(self, buffers.DictReplayBuffer):
            raise ArgumentError(
                "tdstore.sb3.DictReplayBuffer is for Dict observation spaces and ReplayBuffer for "
                f"the rest, but {type(self).__name__} was given {observation_space}"
            )
        if options.get("mode") in ("w", "x"):
            raise ArgumentError(
                f"mode={options['mode']!r} would apply again whenever the model is loaded; "
                "to start afresh, call model.replay_buffer.reset()"
            )
        if options.get("output", "torch") != "torch":
            raise ArgumentError("SB3 trains on tensors, so this buffer takes no output=")
        if integer(n_steps, "n_steps") < 1:
            raise ArgumentError(f"n_steps must be at least 1, not {n_steps}")
        if n_steps > 1 and gamma is None:
            raise ArgumentError('n_steps needs "gamma" in replay_buffer_kwargs too')
        if optimize_memory_usage:
            options.setdefault("dedup", ["observation"])
        # The base constructors are skipped, because they allocate the arrays and set the cursor.
        capacity = max(integer(buffer_size, "buffer_size"), n_envs)
        self.buffer_size = capacity // n_envs
        self.observation_space = observation_space
        self.action_space = action_space
        self.obs_shape = get_obs_shape(observation_space)
        self.action_dim = get_action_dim(action_space)
        self.device = get_device(device)
        self.n_envs = n_envs
        self.optimize_memory_usage = bool(optimize_memory_usage)
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = int(n_steps)
        self.gamma = 0.99 if gamma is None else gamma
        self._action_dtype = self._maybe_cast_dtype(action_space.dtype)
        self._has_own_seed = "seed" in options
        self._seed = options.pop("seed", _new_seed())
        self._opening = (
            None if path is None else os.path.abspath(path_text(path)),
            capacity,
            options,
        )
        self._prepare()
        # A model is often loaded only to predict, and on a machine that has no room for a buffer.
        if not is_called_from(BaseAlgorithm.load):
            self._attach(open_resized(*self._opening))

    def _prepare(self) -> None:
        """Makes the arrays in which `add` casts and broadcasts a step, as SB3's own arrays do."""

        def blank(dtype: Any, *shape: int) -> Array:
            return np.zeros((self.n_envs, *shape), dtype)

        after = {
            "observation": self._blank_observation(),
            "reward": blank(np.float32, 1),
            "done": blank(np.bool_, 1),
            "terminated": blank(np.bool_, 1),
        }
        action = blank(self._action_dtype, self.action_dim)
        self._step: Any = {
            "observation": self._blank_observation(),
            "action": action,
            "next": after,
        }
        scalars = (after[name][:, 0] for name in ("reward", "done", "terminated"))
        self._places = self._step["observation"], after["observation"], action, *scalars

    def _attach(self, backing: Backing) -> None:
        self._backing = backing
        self._step_arrays = _native.StepArrays(backing.store._native, self._step)
        self._samplers: dict[str, tdstore.UniformSampler] = {}
        rows = backing.store.capacity or max(len(backing.store), self.buffer_size * self.n_envs)
        self.buffer_size = max(rows // self.n_envs, 1)
        self._attached_grid = Grid(
            backing, self.buffer_size, self.n_envs, self._columns(), **self._grid_options()
        )

    def _grid_options(self) -> dict[str, Any]:
        return {"keeps_infos": False, "samples_follow_episodes": self.n_steps > 1}

    @property
    def _grid(self) -> Grid:
        _ = self.store  # which attaches a loaded model's buffer
        return self._attached_grid

    @property
    def store(self) -> tdstore.Store:
        """The store that holds the rows."""
        if self._backing is None:
            self._attach(open_resized(*self._opening))
        return self._backing.store  # type: ignore[union-attr]

    @property
    def pos(self) -> int:
        """Where SB3's own buffer would write next. Raising it appends the steps assigned there."""
        return self._grid.pos()

    @pos.setter
    def pos(self, pos: int) -> None:
        if not self.full and self.size() <= pos <= self.buffer_size:
            self._grid.append_unwritten(pos)
        elif pos != self.pos:
            raise ArgumentError(f"pos cannot move from {self.pos} to {pos}; reset() drops all rows")

    @property
    def full(self) -> bool:
        """Whether the next step evicts one. Setting it appends the steps that are not written."""
        return self.size() == self.buffer_size

    @full.setter
    def full(self, full: bool) -> None:
        if full and not self.full:
            # In SB3's ring, the steps from pos on are the oldest, and do not follow those before.
            if self.size():
                self._grid.end_episodes()
            self._grid.append_unwritten(self.buffer_size)
        elif self.full and not full:
            raise ArgumentError("a full buffer stays full; reset() drops all rows")

    def size(self) -> int:
        """The steps held for each env."""
        return self._grid.size()

    def reset(self) -> None:
        """Drops all rows, for every process."""
        self._grid.reset()

    def close(self) -> None:
        """Flushes and detaches. A temporary store is removed."""
        if self._backing is not None:
            self._backing.close()

    # Writing

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        observations, after, actions, rewards, dones, terminated = self._places
        self._put_observation(observations, obs)
        self._put_observation(after, next_obs)
        put(actions, action)
        put(rewards, reward)
        put(dones, done)
        terminated[...] = dones
        if self.handle_timeout_termination:
            for info in infos:
                if info.get("TimeLimit.truncated"):
                    self._put_timeouts(infos)
                    break
        if self._backing is None or "info" in self._step:
            self.store.extend_streams(self._step)
        else:
            self._step_arrays.append_to(self._backing.store._native)

    def _put_timeouts(self, infos: list[dict[str, Any]]) -> None:
        *_, dones, terminated = self._places
        timeouts = np.empty_like(dones)
        put(timeouts, [bool(info.get("TimeLimit.truncated")) for info in infos])
        terminated &= ~timeouts
        dones |= timeouts

    # SB3's arrays

    def _columns(self) -> dict[Key, Array]:
        """One step of each key."""
        step, after = self._step, self._step["next"]
        columns: dict[Key, Array] = {}
        key: Any
        for key, value in (
            ("observation", step["observation"]),
            ("action", step["action"]),
            (("next", "observation"), after["observation"]),
            *((key, after[key[1]]) for key in (REWARD, DONE, TERMINATED)),
        ):
            names = key if isinstance(key, tuple) else (key,)
            is_group = isinstance(value, dict)
            columns |= {(*names, name): value[name] for name in value} if is_group else {key: value}
        return columns

    def _array(self, key: Key) -> Any:
        return self._grid.array(key)

    # Sampling

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        if type(self)._get_samples is not ReplayBuffer._get_samples:  # a subclass has its own
            return self._get_samples(np.random.randint(self.size(), size=batch_size), env)
        if self.n_steps == 1:
            return self._to_samples(self._sampler("rows").sample(batch_size), env)
        transitions = self._sampler("transitions", n_step=self.n_steps, gamma=self.gamma)
        try:
            batch = transitions.sample(batch_size)
        except EmptyError:
            # Training may begin before any row has that many steps after it.
            batch = self._sampler("rows").sample(batch_size)
        if "gamma" in batch and not (env and env.norm_reward):
            return self._to_samples(batch, env, batch["gamma"].reshape(-1, 1))
        try:  # VecNormalize clips each step's reward, so the engine's sum of them will not do
            return self._transitions(batch["index"].numpy(), env)
        except EvictedError:
            return self.sample(batch_size, env)

    def _sampler(self, name: str, **options: Any) -> tdstore.UniformSampler:
        store = self.store
        if name not in self._samplers:
            self._samplers[name] = tdstore.UniformSampler(store, 1, seed=self._seed, **options)
        return self._samplers[name]

    def _get_samples(self, batch_inds: Array, env: VecNormalize | None = None) -> Any:
        """The steps at these places of SB3's arrays, each of a random env."""
        ids = self._grid.ids_at(np.asarray(batch_inds))
        if (ids < 0).any():
            raise OutOfRangeError(f"the buffer has {self.size()} steps, so not all of {batch_inds}")
        ids = ids[np.arange(len(ids)), np.random.randint(self.n_envs, size=len(ids))]
        if self.n_steps > 1:
            return self._transitions(ids, env)
        return self._to_samples(self.store.get(ids), env)

    def _transitions(self, ids: Integers, env: VecNormalize | None) -> Any:
        normalize = partial(self._normalize_reward, env=env)
        batch, discounts, returns = n_step(self.store, ids, self.n_steps, self.gamma, normalize)
        return self._to_samples(batch, env, discounts, returns)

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
        return self._batch_type(
            self._from_rows(batch.get("observation"), env),
            self._to_device(batch.get("action")),
            self._from_rows(after.get("observation"), env),
            self._to_device(after.get("terminated").float()),
            self._to_device(rewards),
            None if discounts is None else self._to_device(discounts),
        )

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    # Observations, which DictReplayBuffer has several of

    def _blank_observation(self) -> Any:
        return np.zeros((self.n_envs, *self.obs_shape), self.observation_space.dtype)

    _put_observation: Any = staticmethod(put)

    def _keyed(self, key: Key, observations: Any) -> dict[Key, Any]:
        """By the store's keys."""
        return {key: observations}

    def _observations(self, key: Key) -> Any:
        return self._array(key)

    def _from_rows(self, rows: Any, env: VecNormalize | None) -> Any:
        if env is not None:
            rows = torch.from_numpy(env.normalize_obs(rows.numpy()))
        return self._to_device(rows)

    observations = _array_property("observation", "_observations")
    next_observations = _array_property(("next", "observation"), "_observations")
    actions = _array_property("action")
    rewards = _array_property(REWARD)
    dones = _array_property(DONE)
    timeouts = _array_property(TERMINATED)

    def __getstate__(self) -> dict[str, Any]:
        store = self.store
        return {name: value for name, value in vars(self).items() if name not in _HANDLES} | {
            "path": None if self._backing.is_temporary else str(store.path),  # type: ignore[union-attr]
            "version": VERSION,
            "rows": (store.generation, store.ids),
            "files": pack(store),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state, "the saved buffer")
        _, path, rows, files = (state.pop(name) for name in ("version", "path", "rows", "files"))
        self.__dict__.update(state)
        if not self._has_own_seed:  # or else every run on this file would draw the same batches
            self._seed = _new_seed()
        self._prepare()
        self._attach(restore(path, rows, files))
