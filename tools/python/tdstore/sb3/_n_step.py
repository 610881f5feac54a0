"""n-step transitions from given rows, for the cases that the engine's sampler does not cover."""

from collections.abc import Callable

import numpy as np
import torch
from tensordict import TensorDict

from tdstore._store import Store
from tdstore.sb3._arrays import Array, Integers
from tdstore.sb3._grid import DONE, REWARD


def n_step(
    store: Store, ids: Integers, n_steps: int, gamma: float, normalize: Callable[[Array], Array]
) -> tuple[TensorDict, torch.Tensor, torch.Tensor]:
    """The transitions, their discounts, and the sums of their normalized rewards.

    Each is over `n_steps`, or up to its episode's end or the newest step.
    """
    steps = np.arange(n_steps)
    later, is_used = (part.numpy() for part in store.shift(ids[:, None], steps))
    flags = store.get(later, [REWARD, DONE], keep_shape=True)
    rewards, dones = (flags[key].numpy()[..., 0] for key in (REWARD, DONE))
    is_used &= dones.cumsum(1) - dones == 0
    count = is_used.sum(1, keepdims=True)
    weights = np.power(gamma, steps, dtype=np.float32) * is_used
    returns = (normalize(rewards) * weights).sum(1, keepdims=True)
    batch = store.get(ids, ["observation", "action"])
    batch.update(store.get(np.take_along_axis(later, count - 1, 1)[:, 0], ["next"]))
    discounts = np.power(gamma, count, dtype=np.float32)
    return batch, torch.from_numpy(discounts), torch.from_numpy(returns)
