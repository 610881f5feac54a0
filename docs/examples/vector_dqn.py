"""A single-file DQN on a Gymnasium vector env, with 3-step returns and prioritized replay.

The env resets itself: the step after an episode's last only returns the next one's first
observation. `valid=` keeps those steps out of the store.
"""

import argparse
import copy
from pathlib import Path

import gymnasium
import numpy as np
import torch

import tdstore

ENVS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the buffer")
    parser.add_argument("--steps", type=int, default=6_000, help="of each env")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    envs = gymnasium.make_vec("CartPole-v1", ENVS, vectorization_mode="sync")
    layers = [torch.nn.Linear(4, 128), torch.nn.ReLU(), torch.nn.Linear(128, 128), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(128, 2))
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)

    store = tdstore.open(
        arguments.folder / "buffer", "a", capacity=100_000, dtypes={"reward": torch.float32}
    )
    sampler = tdstore.PrioritizedSampler(store, 128, n_step=3, gamma=0.99, seed=0)

    obs, _ = envs.reset(seed=0)
    resetting = np.zeros(ENVS, bool)
    for step in range(1, arguments.steps + 1):
        explore = torch.rand(ENVS) < max(0.05, 1 - step / 1000)
        greedy = network(torch.from_numpy(obs)).argmax(1)
        action = torch.where(explore, torch.randint(2, (ENVS,)), greedy).numpy()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        store.extend_streams(
            {"obs": obs, "action": action, "next_obs": next_obs, **outcome}, valid=~resetting
        )
        obs, resetting = next_obs, terminated | truncated
        if len(store) < 500:
            continue

        batch = sampler.sample()
        with torch.no_grad():
            best = network(batch["next_obs"]).argmax(1, keepdim=True)
            future = target(batch["next_obs"]).gather(1, best)[:, 0] * ~batch["terminated"]
        value = network(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
        error = value - (batch["reward"] + batch["gamma"] * future)
        optimizer.zero_grad()
        (batch["priority_weight"] * error**2).mean().backward()
        optimizer.step()
        store.update_priority(batch["index"], error.abs())

        if step % 100 == 0:
            target.load_state_dict(network.state_dict())
        if step % 1000 == 0 or step == arguments.steps:
            lengths = [episode.length for episode in store.episodes if episode.complete]
            print(f"rows {len(store)}  recent return {np.mean(lengths[-20:]):.1f}", flush=True)
    store.close()


if __name__ == "__main__":
    main()
