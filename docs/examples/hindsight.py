"""Hindsight replay learns to flip bits until they match a goal, where plain replay does not.

Random flips almost never reach the goal, so plain replay has no reward to learn from. Hindsight
replay pretends that the goal was a state which the episode did reach later on.
"""

import argparse
from pathlib import Path

import torch

import tdstore

BITS = 12
ENVS = 16
BATCH = 128
GAMMA = 0.9


def random_bits(count: int) -> torch.Tensor:
    return torch.rand(count, BITS) < 0.5


def flipped(bits: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
    return bits ^ (torch.arange(BITS) == action[:, None])


class Values(torch.nn.Module):
    """The value of flipping each bit."""

    def __init__(self) -> None:
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(2 * BITS, 128), torch.nn.ReLU(), torch.nn.Linear(128, BITS)
        )

    def forward(self, bits: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
        return self.net(torch.cat([bits, goal], 1) * 2.0 - 1)


@torch.no_grad()
def success_rate(values: Values) -> float:
    bits, goal = random_bits(500), random_bits(500)
    reached = torch.zeros(500, dtype=torch.bool)
    for _ in range(BITS):
        bits = flipped(bits, values(bits, goal).argmax(1))
        reached |= (bits == goal).all(1)
    return float(reached.float().mean())


def train(store: tdstore.Store, steps: int, *, hindsight: bool) -> Values:
    values = Values()
    optimizer = torch.optim.Adam(values.parameters(), 3e-3)
    sampler = tdstore.UniformSampler(store, BATCH, future=[("next", "bits")], seed=0)
    bits, goal, age = random_bits(ENVS), random_bits(ENVS), torch.zeros(ENVS)
    for _ in range(steps):
        with torch.no_grad():
            best = values(bits, goal).argmax(1)
        action = torch.where(torch.rand(ENVS) < 0.2, torch.randint(BITS, (ENVS,)), best)
        after, age = flipped(bits, action), age + 1
        done = (after == goal).all(1) | (age == BITS)
        store.extend_streams(
            {"bits": bits, "goal": goal, "action": action, "next": {"bits": after, "done": done}}
        )
        bits = torch.where(done[:, None], random_bits(ENVS), after)
        goal = torch.where(done[:, None], random_bits(ENVS), goal)
        age = age * ~done

        batch = sampler.sample()
        wanted, outcome = batch["goal"], batch["next", "bits"]
        if hindsight:  # for four rows in five
            relabelled = torch.rand(BATCH, 1) < 0.8
            wanted = torch.where(relabelled, batch["future", "next", "bits"], wanted)
        with torch.no_grad():
            later = GAMMA * values(outcome, wanted).amax(1).clamp(0, 1)
            target = torch.where((outcome == wanted).all(1), 1, later)
        chosen = values(batch["bits"], wanted).gather(1, batch["action"][:, None])[:, 0]
        optimizer.zero_grad()
        (chosen - target).square().mean().backward()
        optimizer.step()
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the replay buffers")
    parser.add_argument("--steps", type=int, default=1400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in ("plain", "hindsight"):
        torch.manual_seed(arguments.seed)
        with tdstore.open(arguments.folder / name, "w", capacity=20_000) as store:
            values = train(store, arguments.steps, hindsight=name == "hindsight")
        print(f"{name} replay reaches {success_rate(values):.0%} of its goals")


if __name__ == "__main__":
    main()
