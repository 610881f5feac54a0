"""Behaviour cloning that sees two observations and predicts the next 8 actions.

The demonstrations are split by episode, and are normalised with the training side's statistics.
"""

import argparse
from pathlib import Path

import torch
from tensordict import TensorDict

import tdstore

CHUNK = 8
STEPS = 40
WINDOWS = {"position": [-1, 0], "action": range(CHUNK)}


class Pucks:
    """Pucks slide on a table, in millimetres. Only their positions can be observed."""

    TARGET = torch.tensor([600.0, 400.0])

    def __init__(self, count: int) -> None:
        self.position = self.TARGET + 600 * (torch.rand(count, 2) - 0.5)
        self.velocity = torch.zeros(count, 2)

    def expert_action(self) -> torch.Tensor:
        return 0.04 * (self.TARGET - self.position) - 0.3 * self.velocity

    def step(self, action: torch.Tensor) -> None:
        self.velocity = self.velocity + action
        self.position = self.position + self.velocity


def record(store: tdstore.Store, episodes: int) -> None:
    """The pucks are disturbed a little, so that the demonstrations show how to recover."""
    pucks = Pucks(episodes)
    for step in range(STEPS):
        action = pucks.expert_action()
        done = torch.full((episodes,), step == STEPS - 1)
        store.extend_streams({"position": pucks.position, "action": action, "done": done})
        pucks.step(action + 0.5 * torch.randn(episodes, 2))


class Policy(torch.nn.Module):
    def __init__(self, stats: TensorDict) -> None:
        super().__init__()
        self.stats = stats.float()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(4, 64), torch.nn.GELU(), torch.nn.Linear(64, CHUNK * 2)
        )

    def normalised(self, key: str, value: torch.Tensor) -> torch.Tensor:
        return (value - self.stats[key]["mean"]) / self.stats[key]["std"]

    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        return self.net(self.normalised("position", positions).flatten(1)).view(-1, CHUNK, 2)

    def act(self, positions: torch.Tensor) -> torch.Tensor:
        return self(positions) * self.stats["action"]["std"] + self.stats["action"]["mean"]

    def errors(self, batch: TensorDict) -> torch.Tensor:
        """One for each action of each chunk, but for those past the end of the episode."""
        errors = (self(batch["position"]) - self.normalised("action", batch["action"])).square()
        return errors.mean(-1)[batch["window_mask", "action"]]


def distance_left(policy: Policy) -> float:
    """Runs the policy on new pucks. It plans again after half of each chunk."""
    pucks = Pucks(100)
    before = pucks.position
    for _ in range(STEPS // (CHUNK // 2)):
        chunk = policy.act(torch.stack([before, pucks.position], 1))
        for action in chunk[:, : CHUNK // 2].unbind(1):
            before = pucks.position
            pucks.step(action)
    return float((pucks.position - Pucks.TARGET).norm(dim=1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the demonstrations")
    parser.add_argument("--epochs", type=int, default=12)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tdstore.open(arguments.folder / "demonstrations", "w") as store:
        record(store, episodes=300)
        train, held_out = store.split([0.9, 0.1], seed=0)
        print(f"{len(train.episodes)} episodes to train on, and {len(held_out.episodes)} held out")
        policy = Policy(train.stats(keys=["position", "action"]))
        batches = tdstore.UniformSampler(train, 128, replacement=False, windows=WINDOWS, seed=0)
        validation = tdstore.UniformSampler(held_out, 512, replacement=False, windows=WINDOWS)
        optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.epochs)
        with torch.no_grad():
            print(f"untrained  distance {distance_left(policy):.1f} mm")
        for epoch in range(arguments.epochs):
            for batch in batches:
                optimizer.zero_grad()
                policy.errors(batch).mean().backward()
                optimizer.step()
            schedule.step()
            with torch.no_grad():
                loss = torch.cat([policy.errors(batch) for batch in validation]).mean()
                distance = distance_left(policy)
            print(f"epoch {epoch}  validation loss {loss:.4f}  distance {distance:.1f} mm")


if __name__ == "__main__":
    main()
