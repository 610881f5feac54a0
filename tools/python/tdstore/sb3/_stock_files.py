"""Lets `load_replay_buffer` fill one of our buffers from the file of one of SB3's own.

SB3 unpickles that file and puts the result in the place of the model's buffer, with no hook. So the
method is wrapped, and behaves as before for every model that does not use one of our buffers.
"""

import functools
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from tdstore.sb3._buffers import ReplayBuffer


def install() -> None:
    stock = OffPolicyAlgorithm.load_replay_buffer

    @functools.wraps(stock)
    def load_replay_buffer(model: OffPolicyAlgorithm, *args: Any, **options: Any) -> None:
        ours = getattr(model, "replay_buffer", None)
        stock(model, *args, **options)
        if isinstance(ours, ReplayBuffer) and not isinstance(model.replay_buffer, ReplayBuffer):
            loaded, model.replay_buffer = model.replay_buffer, ours
            ours._take_over(loaded)

    OffPolicyAlgorithm.load_replay_buffer = load_replay_buffer  # type: ignore[method-assign]
