"""Lets `load_replay_buffer` fill one of our buffers from the file of one of SB3's own.

SB3 unpickles that file and puts the result in the place of the model's buffer, with no hook. So the
method is wrapped, and behaves as before for every model that does not use one of our buffers.
"""

import functools
from typing import Any

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from tdstore._backing import Backing
from tdstore._convert import Key
from tdstore._errors import SchemaError, warn
from tdstore.sb3._buffer import ReplayBuffer
from tdstore.sb3._grid import DONE, REWARD, TERMINATED, in_parts


def install() -> None:
    stock = OffPolicyAlgorithm.load_replay_buffer

    @functools.wraps(stock)
    def load_replay_buffer(model: OffPolicyAlgorithm, *args: Any, **options: Any) -> None:
        ours = getattr(model, "replay_buffer", None)
        stock(model, *args, **options)
        if isinstance(ours, ReplayBuffer) and not isinstance(model.replay_buffer, ReplayBuffer):
            loaded, model.replay_buffer = model.replay_buffer, ours
            _take_over(ours, loaded)

    OffPolicyAlgorithm.load_replay_buffer = load_replay_buffer  # type: ignore[assignment]


def _take_over(ours: ReplayBuffer, stock: Any) -> None:
    """Gives our buffer the steps of SB3's, oldest first."""
    fits = (stock.observation_space, stock.action_space, stock.n_envs)
    if fits != (ours.observation_space, ours.action_space, ours.n_envs):
        raise SchemaError(
            f"the saved buffer has the spaces and number of envs {fits}, unlike the model; "
            "load it into a model that has those"
        )
    _make_room(ours, stock)
    arrays: dict[Key, Any] = {"action": stock.actions, REWARD: stock.rewards, DONE: stock.dones}
    arrays[TERMINATED] = stock.timeouts
    arrays |= ours._keyed("observation", stock.observations)
    # With optimize_memory_usage, each next observation is that of the following step. So in a full
    # buffer the oldest step has lost its own.
    shares = stock.optimize_memory_usage
    after = stock.observations if shares else stock.next_observations
    count = stock.size() - (stock.full and shares)
    for part in in_parts(stock.pos - count, stock.pos):
        steps = np.arange(part.start, part.stop) % stock.buffer_size
        taken = {key: values[steps] for key, values in arrays.items()}
        for key, values in ours._keyed(("next", "observation"), after).items():
            taken[key] = values[(steps + shares) % stock.buffer_size]
        ours._grid.append(taken, stock.infos[steps] if hasattr(stock, "infos") else None)
    ours._grid.end_episodes()


def _make_room(ours: ReplayBuffer, stock: Any) -> None:
    store = ours.store
    backing: Any = ours._backing
    if len(store):
        if not backing.is_temporary:
            warn(
                f"{str(store.path)!r} has rows already, and is left alone; the saved rows go to a "
                "temporary store, so new ones will not be kept"
            )
        backing = Backing(None, store.capacity, **backing.layout)
        ours.close()
    if stock.size() > ours.buffer_size:
        backing.store.resize(stock.buffer_size * ours.n_envs)
    ours._attach(backing)
