"""Stable-Baselines3's DQN on four CartPoles, with 3-step returns and its buffer on disk."""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

import tdstore.sb3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the buffer")
    parser.add_argument("--steps", type=int, default=40_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    model = DQN(
        "MlpPolicy",
        make_vec_env("CartPole-v1", n_envs=4, seed=0),
        buffer_size=100_000,
        replay_buffer_class=tdstore.sb3.ReplayBuffer,
        replay_buffer_kwargs={"path": arguments.folder / "buffer", "n_steps": 3, "gamma": 0.99},
        learning_rate=1e-3,
        batch_size=128,
        train_freq=1,
        target_update_interval=500,
        seed=0,
    )
    store = model.replay_buffer.store
    print(f"Starting from {len(store)} rows")
    model.learn(arguments.steps)
    returns = torch.tensor([episode["r"] for episode in model.ep_info_buffer])
    print(f"rows {len(store)}  recent return {returns.mean():.1f}")


if __name__ == "__main__":
    main()
