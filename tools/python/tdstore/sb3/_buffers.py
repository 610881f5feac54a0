"""SB3's plain and Dict replay buffers."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize
from tensordict import TensorDict

import tdstore
from tdstore import _native
from tdstore._backing import Backing, is_called_from, pack
from tdstore._convert import Key, PathLike, integer, key_names, path_text
from tdstore._errors import (
    ArgumentError,
    BusyError,
    EmptyError,
    EvictedError,
    OutOfRangeError,
    SchemaError,
    warn,
)
from tdstore._saved import VERSION, check_version
from tdstore.sb3._arrays import Array, Integers, Steps, StepsByKey
from tdstore.sb3._saved import restore

REWARD, DONE, TERMINATED = (("next", name) for name in ("reward", "done", "terminated"))
_ATTRIBUTE = "sb3"
_RESERVED = ("shape", "device", "_type")  # by tensordict's format
# What a pickle leaves out, and `_attach` or `_prepare` makes again.
_HANDLES: tuple[str, ...] = ("_backing", "_opening", "_samplers", "_unwritten")
_HANDLES += ("_step", "_step_arrays", "_places", "_names")


def _put(place: Array, values: Any) -> None:
    """Casts and broadcasts as SB3's assignments into its arrays do, or else reshapes."""
    try:
        place[...] = values
    except (ValueError, OverflowError):
        values = np.asarray(values)
        place[...] = values.reshape(place.shape) if values.size == place.size else values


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
        # The algorithm's seed= has gone to NumPy's generator by now.
        self._seed = options.pop("seed", int(np.random.randint(2**63 - 1)))
        self._opening = (
            None if path is None else os.path.abspath(path_text(path)),
            capacity,
            options,
        )
        self._prepare()
        # A model is often loaded only to predict, and on a machine that has no room for a buffer.
        if not is_called_from(BaseAlgorithm.load):
            self._attach(_open(*self._opening))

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
        self._unwritten: dict[Key, Array] = {}

    def _attach(self, backing: Backing) -> None:
        self._backing = backing
        self._step_arrays = _native.StepArrays(backing.store._native, self._step)
        self._samplers: dict[str, tdstore.UniformSampler] = {}
        self.buffer_size = max((backing.store.capacity or 0) // self.n_envs, 1)

    @property
    def store(self) -> tdstore.Store:
        """The store that holds the rows."""
        if self._backing is None:
            self._attach(_open(*self._opening))
        return self._backing.store  # type: ignore[union-attr]

    @property
    def pos(self) -> int:
        """Where SB3's own buffer would write next. Raising it appends the steps assigned there."""
        ids = self.store.ids
        if len(ids) // self.n_envs < self.buffer_size:
            return len(ids) // self.n_envs
        first_id = self.store.attrs.get(_ATTRIBUTE, {}).get("first_id", 0)
        return int((ids.stop - first_id) // self.n_envs % self.buffer_size)

    @pos.setter
    def pos(self, pos: int) -> None:
        if not self.full and self.size() <= pos <= self.buffer_size:
            self._append_unwritten(pos)
        elif pos != self.pos:
            raise ArgumentError(f"pos cannot move from {self.pos} to {pos}; reset() drops all rows")

    @property
    def full(self) -> bool:
        """Whether the next step evicts one. Setting it appends the steps that are not written."""
        return self.size() == self.buffer_size

    @full.setter
    def full(self, full: bool) -> None:
        if full:
            self._append_unwritten(self.buffer_size)
        elif self.full:
            raise ArgumentError("a full buffer stays full; reset() drops all rows")

    def size(self) -> int:
        """The steps held for each env."""
        return len(self.store) // self.n_envs

    def reset(self) -> None:
        """Drops all rows, for every process."""
        with self.store.lock():
            self.store.clear()
            self.store.attrs[_ATTRIBUTE] = {"version": VERSION, "first_id": self.store.write_count}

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
        _put(actions, action)
        _put(rewards, reward)
        _put(dones, done)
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
        _put(timeouts, [bool(info.get("TimeLimit.truncated")) for info in infos])
        terminated &= ~timeouts
        dones |= timeouts

    def _append_steps(self, arrays: Mapping[Key, Array], infos: Any = None) -> None:
        """Each array is [steps, envs, ...], and a key without one gets zeros."""
        count = len(arrays[DONE])
        rows = TensorDict({}, [count * self.n_envs], device="cpu")
        for key, like in self._columns().items():
            values = arrays.get(key, np.zeros((count, *like.shape), like.dtype))
            rows[key] = np.ascontiguousarray(values, like.dtype).reshape(-1, *like.shape[1:])
        timeouts = rows[TERMINATED]  # which is what SB3's arrays have in its place
        rows[DONE], rows[TERMINATED] = rows[DONE] | timeouts, rows[DONE] & ~timeouts
        self.store.extend(self._with_infos(rows, infos), stream=np.arange(len(rows)) % self.n_envs)

    def _with_infos(self, rows: TensorDict, infos: Any) -> Any:
        return rows

    def _append_unwritten(self, stop: int) -> None:
        self._unwritten.setdefault(DONE, np.zeros((self.buffer_size, self.n_envs), np.float32))
        for part in in_parts(self.size(), stop):
            self._append_steps({key: values[part] for key, values in self._unwritten.items()})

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

    def _ids_at(self, steps: Integers) -> Integers:
        """[steps, envs], with -1 for a step that is not written."""
        with self.store.lock() if self.store.writable else nullcontext():
            head, size, pos = self.store.write_count, self.size(), self.pos
        age = (pos - 1 - steps[:, None]) % self.buffer_size + 1
        return np.where(age <= size, head - age * self.n_envs + np.arange(self.n_envs), -1)

    def _array(self, key: Key) -> Any:
        """The key TERMINATED stands for SB3's `timeouts`."""
        like = self._columns()[key]
        is_scalar = key in (REWARD, DONE, TERMINATED)
        shape = (self.buffer_size, *like.shape[: 1 if is_scalar else None])
        dtype = np.dtype(np.float32) if is_scalar else like.dtype

        def unwritten() -> Array:
            if key not in self._unwritten:  # the system gives memory only to the pages in use
                self._unwritten[key] = np.zeros(shape, dtype)
            return self._unwritten[key]

        read, write = partial(self._read, key), partial(self._write, key)
        return Steps(shape, dtype, self._ids_at, read, write, unwritten)

    def _read(self, key: Key, ids: Integers) -> Array:
        rows = self.store.get(ids, [key, DONE])
        values: Array = (rows[DONE] & ~rows[key] if key == TERMINATED else rows[key]).numpy()
        return values

    def _write(self, key: Key, ids: Integers, values: Array) -> None:
        if key not in (DONE, TERMINATED):
            self.store.update(ids, {key: values[:, None] if key == REWARD else values})
            return
        flags = {name: self._read(name, ids) for name in (DONE, TERMINATED)}
        flags[key] = values[:, None] != 0
        done = flags[DONE] | (flags[key] & (key == TERMINATED))
        self.store.update(ids, {DONE: done, TERMINATED: done & ~flags[TERMINATED]})
        for env in ids[done[:, 0]] - (self.store.write_count - self.n_envs):
            if env >= 0:
                self.store.end_episode(env)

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
        ids = self._ids_at(np.asarray(batch_inds))
        if (ids < 0).any():
            raise OutOfRangeError(f"the buffer has {self.size()} steps, so not all of {batch_inds}")
        ids = ids[np.arange(len(ids)), np.random.randint(self.n_envs, size=len(ids))]
        if self.n_steps > 1:
            return self._transitions(ids, env)
        return self._to_samples(self.store.get(ids), env)

    def _transitions(self, ids: Integers, env: VecNormalize | None) -> Any:
        """Over `n_steps`, or up to an episode's end or the newest step."""
        steps = np.arange(self.n_steps)
        later, is_used = (part.numpy() for part in self.store.shift(ids[:, None], steps))
        flags = self.store.get(later, [REWARD, DONE], keep_shape=True)
        rewards, dones = (flags[key].numpy()[..., 0] for key in (REWARD, DONE))
        is_used &= dones.cumsum(1) - dones == 0
        count = is_used.sum(1, keepdims=True)
        weights = np.power(self.gamma, steps, dtype=np.float32) * is_used
        returns = (self._normalize_reward(rewards, env) * weights).sum(1, keepdims=True)
        batch = self.store.get(ids, ["observation", "action"])
        batch.update(self.store.get(np.take_along_axis(later, count - 1, 1)[:, 0], ["next"]))
        discounts = np.power(self.gamma, count, dtype=np.float32)
        return self._to_samples(batch, env, torch.from_numpy(discounts), torch.from_numpy(returns))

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

    _put_observation: Any = staticmethod(_put)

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
        self._prepare()
        self._attach(restore(path, rows, files))


class DictReplayBuffer(ReplayBuffer, buffers.DictReplayBuffer):
    """The same for `Dict` observation spaces, n-step included.

    In the store, an entry named "shape", "device" or "_type" has an underscore after its name.
    """

    _batch_type = DictReplayBufferSamples

    def _prepare(self) -> None:
        self._names: dict[str, str] = {}
        for key in self.obs_shape:
            name = key
            while key in _RESERVED and name in self.obs_shape:
                name += "_"
            self._names[key] = name
        super()._prepare()

    def _blank_observation(self) -> Any:
        space: Any = self.observation_space
        return {
            name: np.zeros((self.n_envs, *self.obs_shape[key]), space[key].dtype)
            for key, name in self._names.items()
        }

    def _put_observation(self, places: dict[str, Array], obs: Mapping[str, Any]) -> None:
        for key, name in self._names.items():
            _put(places[name], obs[key])

    def _keyed(self, key: Key, observations: Any) -> dict[Key, Any]:
        return {(*key_names(key), name): observations[own] for own, name in self._names.items()}

    def _observations(self, key: Key) -> Any:
        return StepsByKey(
            {own: self._array((*key_names(key), name)) for own, name in self._names.items()}
        )

    def _from_rows(self, rows: TensorDict, env: VecNormalize | None) -> Any:
        tensors = {key: rows.get(name) for key, name in self._names.items()}
        if env is not None:
            arrays: Any = env.normalize_obs(
                {key: tensor.numpy() for key, tensor in tensors.items()}
            )
            tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return {key: self._to_device(tensor) for key, tensor in tensors.items()}


def in_parts(start: int, stop: int) -> list[slice]:
    steps_at_once = 256
    return [slice(at, min(at + steps_at_once, stop)) for at in range(start, stop, steps_at_once)]


def _open(path: str | None, capacity: int, options: dict[str, Any]) -> Backing:
    """A store that is there already takes on `capacity`, unless it would lose rows by that."""
    try:
        return Backing(path, capacity, **options)
    except (ArgumentError, SchemaError):
        if path is None or not os.path.exists(os.path.join(path, ".tdstore")):
            raise
    backing = Backing(path, None, **options)  # which raises again unless the capacity was at fault
    store, obstacle = backing.store, "it is read-only, or has more rows than that"
    if store.writable and len(store) <= capacity:
        try:
            store.resize(capacity)
        except BusyError as error:
            obstacle = str(error)
        else:
            return backing
    warn(f"{path!r} keeps its capacity of {store.capacity}, not {capacity}: {obstacle}")
    return backing
