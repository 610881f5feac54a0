"""Writes tests/formats/lerobot/NAME with the real LeRobot package, and what it reads back.

Run it with the Python of an environment that has LeRobot: release 0.3.3 writes format 2.1, and
later ones write format 3. Usage: write_lerobot_fixtures.py NAME
"""

import inspect
import shutil
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

TASKS = ["pick the cup", "wipe the “table”", "pick the cup"]
LENGTHS = [5, 3, 7]
CAMERA = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    "observation.images.top": {"dtype": "video", **CAMERA},
    "observation.images.wrist": {"dtype": "image", **CAMERA, "shape": (6, 8, 3)},
    "observation.state": {"dtype": "float32", "shape": (3,), "names": ["x", "y", "grip"]},
    "observation.touch": {"dtype": "int32", "shape": (2, 2), "names": None},
    "action": {"dtype": "float32", "shape": (2,), "names": {"motors": ["left", "right"]}},
    "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    "next.done": {"dtype": "bool", "shape": (1,), "names": None},
}


def frame(row, is_last, random):
    """A red square moves over a green that gets brighter, so no two frames are alike."""
    top = np.zeros(CAMERA["shape"], np.uint8)
    top[..., 1] = 16 * row
    top[16:48, 4 * row : 4 * row + 32, 0] = 255
    return {
        "observation.images.top": top,
        "observation.images.wrist": random.integers(0, 256, (6, 8, 3), np.uint8),
        "observation.state": random.normal(size=3).astype(np.float32),
        "observation.touch": random.integers(0, 9, (2, 2), np.int32),
        "action": random.normal(size=2).astype(np.float32),
        "next.reward": np.array([row / 2], np.float32),
        "next.done": np.array([is_last]),
    }


def main(root):
    shutil.rmtree(root, ignore_errors=True)
    dataset = LeRobotDataset.create("tests/cups", 10, FEATURES, root=root, robot_type="toy")
    random, row = np.random.default_rng(0), 0
    is_old = "task" in inspect.signature(dataset.add_frame).parameters
    for task, length in zip(TASKS, LENGTHS, strict=True):
        for step in range(length):
            values = frame(row + step, step == length - 1, random)
            if is_old:
                dataset.add_frame(values, task)
                for name in ("next.reward", "next.done"):  # NumPy 2.4 makes no float of a [1] array
                    dataset.episode_buffer[name][-1] = values[name][0]
            else:
                dataset.add_frame(values | {"task": task})
        dataset.save_episode()
        row += length
    getattr(dataset, "finalize", lambda: None)()
    shutil.rmtree(root / "images", ignore_errors=True)

    dataset = LeRobotDataset("tests/cups", root=root, video_backend="pyav")
    items = [dataset[i] for i in range(len(dataset))]
    read = {name: np.stack([np.asarray(item[name]) for item in items]) for name in items[0]}
    for name in dataset.meta.camera_keys:
        read[name] = (255 * read[name]).round().astype(np.uint8).transpose(0, 2, 3, 1)
    np.savez_compressed(root.with_name(f"{root.name}.expected.npz"), **read)


if __name__ == "__main__":
    main(Path(__file__).parent / "lerobot" / sys.argv[1])
