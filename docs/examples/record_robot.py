"""Records demonstrations from two cameras, and trains a policy on them.

The recorder may be killed at any moment. Run it again, and it hides the episode that was cut
short, and records the rest.

    python record_robot.py record FOLDER
    python record_robot.py train FOLDER
"""

import argparse
import time
from pathlib import Path

import numpy as np

import tdstore

FPS = 30
STEPS = 20
CHUNK = 4
CAMERAS = ["observation.images.top", "observation.images.side"]


class Robot:
    """A gripper moves towards a cup. One camera sees x and y, and the other x and z."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.gripper, self.cup = self.random.uniform(-0.8, 0.8, (2, 3)).astype(np.float32)

    def photograph(self, axes: list[int]) -> np.ndarray:
        grid = np.stack(np.meshgrid(*2 * [np.linspace(-1, 1, 48)]), -1)
        spots = [np.exp(-40 * ((grid - at[axes]) ** 2).sum(-1)) for at in (self.cup, self.gripper)]
        image = 30 + 200 * np.stack([spots[0], spots[1], 0 * spots[0]], -1)
        return (image + self.random.normal(0, 2, image.shape)).astype(np.uint8)

    def step(self) -> dict:
        """What the robot saw, and what its operator did then."""
        action = 0.1 * (self.cup - self.gripper)
        row = dict(zip(CAMERAS, map(self.photograph, ([0, 1], [0, 2])), strict=True))
        row |= {"observation.state": self.gripper, "action": action, "task": "reach the cup"}
        self.gripper = self.gripper + action
        return row


def record(path: Path, episodes: int, pause: float) -> None:
    with tdstore.open(path, "a", jpeg=CAMERAS, end_keys=["next.done"], output="numpy") as store:
        store.attrs["fps"] = FPS
        recorded = store.episodes if len(store) else []
        cut = [episode.id for episode in recorded if episode.ended_by == "writer"]
        if hidden := store.hide(episodes=cut) if cut else 0:
            print(f"hid {hidden} steps that were cut short", flush=True)
        for number in range(len(recorded) - len(cut), episodes):
            robot = Robot(seed=number)
            for step in range(STEPS):
                store.add(robot.step() | {"next.done": step == STEPS - 1})
                time.sleep(pause)
        print(f"{episodes} episodes are recorded")


def train(path: Path, epochs: int) -> None:
    import torch  # which the recorder does not need

    torch.set_num_threads(1)
    torch.manual_seed(0)
    chunk = {"action": [step / FPS for step in range(CHUNK)]}
    dataset = tdstore.lerobot.Dataset(path, delta_timestamps=chunk)
    print(f"training on {dataset.num_episodes} episodes and {dataset.num_frames} frames")
    scale = torch.tensor(dataset.meta.stats["action"]["std"], dtype=torch.float32)
    policy = torch.nn.Sequential(
        torch.nn.AvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(6 * 12 * 12, CHUNK * 3)
    )
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
    for epoch in range(epochs):
        losses = []
        for batch in torch.utils.data.DataLoader(dataset, batch_size=32, shuffle=True):
            images = torch.cat([batch[camera] for camera in CAMERAS], 1) - 30 / 255
            errors = (policy(images).view(-1, CHUNK, 3) - batch["action"] / scale).square()
            loss = errors[~batch["action_is_pad"]].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}  loss {np.mean(losses):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "train"])
    parser.add_argument("folder", type=Path, help="holds the demonstrations")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--pause", type=float, default=1 / FPS, help="seconds between two steps")
    arguments = parser.parse_args()
    if arguments.command == "record":
        record(arguments.folder / "demonstrations", arguments.episodes, arguments.pause)
    else:
        train(arguments.folder / "demonstrations", arguments.epochs)


if __name__ == "__main__":
    main()
