"""Which of the store's streams each appended row goes to, so that episodes and envs stay apart."""

from typing import Any

import torch
from tensordict import TensorDictBase

from tdstore._errors import SchemaError
from tdstore._native import default_episode_key
from tdstore.torchrl._contents import Contents
from tdstore.torchrl._forms import entries_of

_UNUSED_STREAM = -(2**63)


class Streams:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._store = contents.numbering.store
        self._has_episodes = self._store._native.has_episodes()
        self._shares_a_grid = bool(contents.numbering.saved().get("envs"))

    def by_episode(self, rows: TensorDictBase, count: int) -> Any:
        """Failing traj_ids, which the engine knows, a slice sampler tells episodes by this key."""
        entries = entries_of(rows)
        episode = rows.get("episode", None) if entries is None else entries.get("episode")
        may_have_ids = entries is None or default_episode_key[0] in entries
        if episode is None or (may_have_ids and default_episode_key in rows.keys(True)):
            return None
        is_int64 = type(episode) is torch.Tensor and episode.dtype is torch.int64
        if not (is_int64 and episode.ndim <= 1 and episode.numel() == count):
            episode = _whole_numbers(episode, count)
        if not self._has_episodes:
            # Ending any stream tells a store without end flags that its streams are episodes.
            self._store.end_episode(_UNUSED_STREAM)
            self._has_episodes = True
        return episode if episode.ndim else episode.item()

    def extend_envs(
        self, rows: Any, shape: torch.Size, stream: Any, priority: Any
    ) -> tuple[range, Any]:
        """The rows' ids and, unless they were written env by env, the place of each among those."""
        envs, steps = shape[:-1].numel(), shape[-1]
        capacity = self._store.capacity
        is_by_env = (capacity is None or envs * steps <= capacity) and not self._shares_a_grid
        if is_by_env and stream is None:
            rows = rows.flatten(0, len(shape) - 2) if len(shape) > 2 else rows
            priority = None if priority is None else priority.reshape(envs, steps)
            return self._store.extend_streams(rows, priority=priority), None
        env = torch.arange(envs, device="cpu").repeat_interleave(steps)
        stream = env if stream is None else stream.cpu() * envs + env  # each may count from 0
        rows = rows.flatten(0, len(shape) - 1)
        if is_by_env:
            return self._store.extend(rows, stream=stream, priority=priority), None
        # Step by step, so that every env keeps its newest, and a grid stays one.
        order = torch.arange(envs * steps, device="cpu").view(envs, steps).T.flatten()
        priority = None if priority is None else priority[order]
        return self._contents.extend(rows[order], stream[order], priority), order.argsort()


def _whole_numbers(episode: Any, count: int) -> torch.Tensor:
    if not isinstance(episode, torch.Tensor) or (
        episode.is_floating_point() and episode.frac().any()
    ):
        raise SchemaError(
            'a slice sampler takes the key "episode" for the ids of episodes, but it does not hold '
            "whole numbers; give the sampler a traj_key or an end_key"
        )
    return episode.reshape(count, -1)[:, 0].long().contiguous()
