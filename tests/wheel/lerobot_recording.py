"""Records a small data set with whichever release of LeRobot is installed."""

import inspect
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

FPS = 10
LENGTHS = [9, 4, 12]
CAMERAS = ["observation.images.top", "observation.images.side"]
IMAGE = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    **{camera: dict(IMAGE) for camera in CAMERAS},
    "observation.state": {"dtype": "float32", "shape": (2,), "names": ["shoulder", "elbow"]},
    "action": {"dtype": "float32", "shape": (2,), "names": ["shoulder", "elbow"]},
    "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
}


def picture(number):
    y, x = np.mgrid[:64, :96]
    waves = [np.sin(x / 25 + number), np.cos(y / 25 + number), np.sin((x + y) / 40 + number)]
    return (np.stack(waves, -1) * 50 + 128).astype(np.uint8)


def record(root):
    dataset = LeRobotDataset.create("test/data", FPS, FEATURES, root, robot_type="arm")
    for episode, length in enumerate(LENGTHS):
        for step in range(length):
            state = np.array([np.sin(step / 3), episode], np.float32)
            frame = {camera: picture(step + episode + at) for at, camera in enumerate(CAMERAS)}
            frame |= {"observation.state": state, "action": 2 * state, "next.reward": state[:1]}
            task = {"task": "pour the tea" if episode == 1 else "pick the cup"}
            if "task" in inspect.signature(dataset.add_frame).parameters:  # in format 2.1
                dataset.add_frame(frame, **task)
            else:
                dataset.add_frame(frame | task)
        dataset.save_episode()
    if hasattr(dataset, "finalize"):
        dataset.finalize()
    return root


if __name__ == "__main__":
    record(Path(sys.argv[1]))
