"""SB3's replay buffer for Dict observation spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize
from tensordict import TensorDict

from tdstore._convert import Key, key_names
from tdstore.sb3._arrays import Array, StepsByKey
from tdstore.sb3._buffer import ReplayBuffer, put

_RESERVED = ("shape", "device", "_type")  # by tensordict's format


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
            put(places[name], obs[key])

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
