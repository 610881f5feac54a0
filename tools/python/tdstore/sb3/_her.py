"""Hindsight experience replay, on the engine's future goals."""

import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her import her_replay_buffer
from stable_baselines3.her.goal_selection_strategy import GoalSelectionStrategy
from tensordict import TensorDict

from tdstore._errors import ArgumentError, EvictedError
from tdstore.sb3._arrays import Array, Integers
from tdstore.sb3._dict_buffer import DictReplayBuffer
from tdstore.sb3._grid import DONE, REWARD
from tdstore.sb3._infos import from_json, to_json

_ACHIEVED = ("next", "observation", "achieved_goal")
# The steps of SB3's own `sample`, which this one does not call.
_STOCK_STEPS = ("_sample_goals", "_get_real_samples", "_get_virtual_samples")


class HerReplayBuffer(DictReplayBuffer, her_replay_buffer.HerReplayBuffer):
    """SB3's `HerReplayBuffer`, with its arguments, and those of `tdstore.sb3.ReplayBuffer`.

    It draws from every row. In an episode that is still open, a goal comes from the steps that are
    written so far.

    Args:
        copy_info_dict: Keeps each step's info, as JSON text under "info", for `compute_reward`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        env: VecEnv,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        **options: Any,
    ) -> None:
        strategies = {strategy.name.lower(): strategy for strategy in GoalSelectionStrategy}
        name = getattr(goal_selection_strategy, "name", goal_selection_strategy)
        if str(name).lower() not in strategies:
            raise ArgumentError(
                f"goal_selection_strategy must be one of {list(strategies)}, not {name!r}"
            )
        if options.get("n_steps", 1) != 1:
            raise ArgumentError("HerReplayBuffer relabels single steps, so it takes no n_steps")
        for step in _STOCK_STEPS:
            is_own = getattr(type(self), step) is not getattr(HerReplayBuffer, step)
            if is_own and type(self).sample is HerReplayBuffer.sample:
                raise ArgumentError(
                    f"{type(self).__name__}.{step} would never be called, because the engine draws "
                    "the goals; override sample too, or derive from SB3's own HerReplayBuffer"
                )
        self.env = env
        self.copy_info_dict = copy_info_dict
        self.goal_selection_strategy = strategies[str(name).lower()]
        self.n_sampled_goal = n_sampled_goal
        self.her_ratio = 1 - 1 / (n_sampled_goal + 1)
        super().__init__(
            buffer_size,
            observation_space,
            action_space,
            device,
            n_envs,
            optimize_memory_usage,
            handle_timeout_termination,
            **options,
        )

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        if self.copy_info_dict:
            self._step["info"] = [to_json(info) for info in infos]
        super().add(obs, next_obs, action, reward, done, infos)

    def _grid_options(self) -> dict[str, Any]:
        return {"keeps_infos": self.copy_info_dict, "samples_follow_episodes": True}

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        if self.env is None:
            raise ArgumentError("this buffer needs an env to compute rewards; call set_env first")
        # As in SB3, the real transitions come first.
        relabelled = slice(batch_size - int(self.her_ratio * batch_size), batch_size)
        is_future = self.goal_selection_strategy == GoalSelectionStrategy.FUTURE
        sampler = self._sampler(
            f"goals {is_future}", future=[_ACHIEVED], future_discount=None if is_future else 1
        )
        batch = sampler.sample(batch_size)
        if relabelled.start < batch_size:
            try:
                self._relabel(batch, relabelled, self._goals(batch, relabelled))
            except EvictedError:
                return self.sample(batch_size, env)
        return self._to_samples(batch, env)

    def _goals(self, batch: TensorDict, part: slice) -> Array:
        goals: Array = batch[("future", *_ACHIEVED)].numpy()[part]
        if self.goal_selection_strategy != GoalSelectionStrategy.EPISODE:
            return goals
        ids, ahead = (batch[key].numpy()[part] for key in ("index", "steps_to_future"))
        steps = self.store.locate(ids)[1].numpy()
        oldest = self.store.locate(self.store.shift(ids, -steps)[0])[1].numpy()
        chosen, _ = self.store.shift(ids, np.random.randint(oldest - steps, ahead + 1))
        return self.store.get(chosen, [_ACHIEVED])[_ACHIEVED].numpy()  # type: ignore[no-any-return]

    def _relabel(self, batch: TensorDict, part: slice, goals: Array) -> None:
        for group in (("observation",), ("next", "observation")):
            batch[(*group, "desired_goal")].numpy()[part] = goals
        if self.copy_info_dict:
            infos: Any = np.array([from_json(text) for text in batch["info"][part]])
        else:
            infos = [{} for _ in goals]
        achieved = batch[_ACHIEVED].numpy()[part]
        (rewards,) = self.env.env_method("compute_reward", achieved, goals, infos, indices=[0])  # type: ignore[union-attr]
        batch[REWARD].numpy()[part] = np.reshape(rewards, (-1, 1))

    def truncate_last_trajectory(self) -> None:
        """Marks each env's newest step as its episode's last, by a time limit."""
        last = (self.pos - 1) % self.buffer_size
        if not self.size() or not (is_open := self.dones[last] == 0).any():
            return
        warnings.warn(
            "The last trajectory in the replay buffer will be truncated, since the env starts "
            "a new episode",
            stacklevel=2,
        )
        (self.timeouts if self.handle_timeout_termination else self.dones)[last, is_open] = True

    # What SB3 keeps of each step's episode, worked out from the store's

    def _episode_figures(self) -> tuple[Integers, Integers]:
        starts, lengths = np.zeros((2, self.buffer_size, self.n_envs), np.int64)
        places = np.arange(self.size())
        if len(places):
            ids = self._grid.ids_at(places)
            steps = self.store.locate(ids)[1].numpy()
            last_ids, _ = self.store.shift(ids, self.buffer_size)
            has_start = self.store.shift(ids, -steps)[1].numpy()
            has_end = self.store.get(last_ids, [DONE], keep_shape=True)[DONE].numpy()[..., 0]
            starts[places] = (places[:, None] - steps) % self.buffer_size
            lengths[places] = (self.store.locate(last_ids)[1].numpy() + 1) * (has_start & has_end)
        starts.flags.writeable = lengths.flags.writeable = False
        return starts, lengths

    @property
    def ep_start(self) -> Integers:  # type: ignore[override]
        """For each step and env, where its episode starts."""
        return self._episode_figures()[0]

    @property
    def ep_length(self) -> Integers:  # type: ignore[override]
        """For each step and env, its episode's length, or 0 if that is open or partly evicted."""
        return self._episode_figures()[1]

    @property
    def _current_ep_start(self) -> Integers:  # type: ignore[override]
        last = (self.pos - 1) % self.buffer_size
        return np.where(self.dones[last] == 0, self.ep_start[last], self.pos)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"env": None}
