"""Two actors play CartPole on two Ray nodes, while a prioritized DQN learns from both shards.

It starts a cluster on this machine. On a real one, call `ray.init()` and then `train`.
"""

import argparse
import copy
import tempfile
from pathlib import Path

import gymnasium
import ray
import torch
from local_cluster import local_cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch import nn

import tdstore
from tdstore.ray import Params, ShardedStore


def q_network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )


@ray.remote
class Player:
    """Writes to its own node's shard and reads its own node's weights, both without the network."""

    def __init__(self, store: ShardedStore, params: Params) -> None:
        self.store, self.params = store, params
        self.env, self.network = gymnasium.make("CartPole-v1"), q_network()
        self.observation, _ = self.env.reset()

    @torch.no_grad()
    def play(self, steps: int, epsilon: float) -> None:
        self.params.fetch(into=self.network)
        for _ in range(steps):
            action = int(self.network(torch.from_numpy(self.observation)).argmax())
            if torch.rand(()) < epsilon:
                action = int(self.env.action_space.sample())
            after, reward, terminated, truncated, _ = self.env.step(action)
            ends = {"terminated": terminated, "truncated": truncated}
            outcome = {"observation": after, "reward": reward, **ends}
            self.store.add({"observation": self.observation, "action": action, "next": outcome})
            self.observation = self.env.reset()[0] if terminated or truncated else after


def train(folder: Path, rounds: int) -> None:
    network = q_network()
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-2)
    store = ShardedStore(folder / "buffer", capacity=100_000, pool=16)
    with store, Params(folder / "q") as params:
        params.publish(network)
        players = [
            Player.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(shard.node, soft=False)
            ).remote(store, params)
            for shard in store.shards
        ]
        ray.get([player.play.remote(500, 1) for player in players])
        sampler = tdstore.PrioritizedSampler(store, 128, n_step=3)
        batches = iter(sampler)  # keeps requests in flight
        for done in range(1, rounds + 1):
            playing = [player.play.remote(250, max(0.05, 1 - done / 5)) for player in players]
            sampler.beta = 0.4 + 0.6 * done / rounds
            for _ in range(50):
                batch = next(batches)
                after = batch["next"]
                with torch.no_grad():
                    future = target(after["observation"]).amax(1) * ~after["terminated"]
                value = network(batch["observation"]).gather(1, batch["action"][:, None])[:, 0]
                error = after["reward"] + batch["gamma"] * future - value
                optimizer.zero_grad()
                (batch["priority_weight"] * error**2).mean().backward()
                optimizer.step()
                store.update_priority(batch["index"], error.abs())
            target.load_state_dict(network.state_dict())
            version = params.publish(network)
            ray.get(playing)
            if done % 5 == 0 or done == rounds:
                newest = [row for shard in store.shards for row in shard.ids[-500:]]
                falls = store.get(newest)["next", "terminated"].sum()
                steps = len(newest) / max(falls, 1)
                print(f"weights {version}: {len(store):,} rows, {steps:.0f} steps to a fall")
        for shard in store.shards:
            print(f"{shard.path.name}: {len(shard.ids):,} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary, local_cluster(2):
        train(Path(temporary), arguments.rounds)
