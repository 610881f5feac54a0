"""LeRobot's side of cameras.py, which starts this in LeRobot's own environment.

It records the data set, and then runs each call that its input names.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def record(folder: Path, settings: dict) -> None:
    arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in settings["keys"]}
    features = {
        name: {"dtype": "video", "shape": array.shape[1:], "names": ["height", "width", "channels"]}
        if array.ndim == 4
        else {"dtype": "float32", "shape": array.shape[1:], "names": None}
        for name, array in arrays.items()
    }
    options = {"streaming_encoding": True, "encoder_drop_on_full": False}
    dataset = LeRobotDataset.create(
        "bench/x", settings["fps"], features, folder / "video", **options
    )
    for row in range(len(arrays["action"])):
        dataset.add_frame(
            {name: np.array(array[row]) for name, array in arrays.items()} | {"task": "pan"}
        )
        if (row + 1) % settings["steps"] == 0:
            dataset.save_episode()
    dataset.finalize()


def main() -> None:
    # The encoder prints, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    folder, settings = Path(sys.argv[1]), json.loads(sys.argv[2])
    record(folder, settings)
    torch.set_num_threads(1)
    datasets, loaders = {}, {}
    print("ready", file=answers)
    for line in sys.stdin:
        backend, as_uint8, workers, cores = json.loads(line)
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores)
        if (key := (backend, as_uint8, workers)) not in loaders:
            datasets[key] = LeRobotDataset(
                "bench/x",
                folder / "video",
                delta_timestamps=settings["deltas"],
                video_backend=backend,
                return_uint8=as_uint8,
            )
            items = settings["batch"] * (settings["batches"] if workers else 1)
            sampler = torch.utils.data.RandomSampler(datasets[key], True, items)
            loaders[key] = torch.utils.data.DataLoader(
                datasets[key],
                settings["batch"],
                sampler=sampler,
                num_workers=workers,
                persistent_workers=workers > 0,
                multiprocessing_context="spawn" if workers else None,
            )
        print(sum(len(batch["action"]) for batch in loaders[key]), file=answers)


if __name__ == "__main__":
    main()
