"""The adapters beside the buffers that they replace."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces
from measure import compare, run
from stable_baselines3.common import buffers
from torchrl import data as rl
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore.sb3
import tdstore.torchrl

ON_STORAGE = "on `Storage`"
CHUNK = STATE_ROWS // 10
# The ratios that must be reached, and those aimed at.
TARGETS = {"sample 256": (6, 10), "extend by 1,000": (4, 8), "add one row": (8, 20)}
SLICES = 10, 25


def against_torchrl(folder: Path) -> None:
    samplers = {
        "uniform": rl.RandomSampler,
        "prioritized": partial(rl.PrioritizedSampler, STATE_ROWS, 0.6, 0.4),
        "32 slices of 8": partial(rl.SliceSampler, slice_len=8, cache_values=True),
    }
    for name, sampler in samplers.items():
        options = {"batch_size": BATCH}
        ours = tdstore.torchrl.ReplayBuffer(
            folder / name, capacity=STATE_ROWS, sampler=sampler, **options
        )
        storages = {
            "TorchRL, RAM": rl.LazyTensorStorage(STATE_ROWS),
            "TorchRL, memmap": rl.LazyMemmapStorage(
                STATE_ROWS, scratch_dir=folder / f"stock {name}"
            ),
            ON_STORAGE: tdstore.torchrl.Storage(folder / f"{name} slots", STATE_ROWS),
        }
        targets = {"tdstore": ours} | {
            label: rl.TensorDictReplayBuffer(storage=storage, sampler=sampler, **options)
            for label, storage in storages.items()
        }
        targets["TorchRL `ReplayBuffer`, RAM"] = rl.ReplayBuffer(
            storage=rl.LazyTensorStorage(STATE_ROWS), sampler=sampler, **options
        )
        chunk = state_rows(CHUNK)
        for target in targets.values():
            fill(target.extend, chunk.clone(), STATE_ROWS * 6 // 5)
        ours.store.flush()
        os.sync()
        calls = {
            "sample 256": lambda target: target.sample,
            "extend by 1,000": lambda target: partial(target.extend, state_rows(1000)),
            "add one row": lambda target: partial(target.add, state_rows(1)[0].clone()),
        }
        for title, call in calls.items():
            contenders = {label: call(target) for label, target in targets.items()}
            times = compare(f"TorchRL adapter, {name}: {title}", contenders, 12, 20)
            must, aim = SLICES if "slices" in name and title == "sample 256" else TARGETS[title]
            times.record("TorchRL", must=must, aim=aim, mean=title != "sample 256")
            on_storage = f"Stock buffer on `Storage`, {name}: {title}"
            times.record("TorchRL, RAM", ours=ON_STORAGE, title=on_storage)
        ours.close()


def against_sb3(folder: Path) -> None:
    observations, actions = spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,))
    for envs in (1, 8):
        arguments = STATE_ROWS, observations, actions, "cpu", envs
        ours = tdstore.sb3.ReplayBuffer(*arguments, path=folder / f"{envs} envs")
        stock = buffers.ReplayBuffer(*arguments)
        obs, action = (np.ones((envs, width), np.float32) for width in (17, 6))
        step = obs, obs, action, np.ones(envs, np.float32), np.zeros(envs, bool), [{}] * envs
        targets = {"tdstore": ours, "SB3": stock}
        for target in targets.values():
            for _ in range(CHUNK // 8):
                target.add(*step)
        # The rest is filled in bulk, since a million calls would take most of the run.
        for _ in range(14 * 8 // envs):
            ours.store.extend(ours.store[: CHUNK // 8 * envs], stream=envs)
        for array in vars(stock).values():
            if isinstance(array, np.ndarray):
                array.fill(0)
        stock.full = True
        ours.store.flush()
        os.sync()
        for title, calls in {
            "sample 256": {name: partial(target.sample, BATCH) for name, target in targets.items()},
            "add one step": {name: partial(target.add, *step) for name, target in targets.items()},
        }.items():
            times = compare(f"SB3 adapter, n_envs={envs}: {title}", calls, 30, 200)
            adding = {"must": 1.2, "aim": 2, "mean": True} if title == "add one step" else {}
            times.record("SB3", **adding)
        ours.close()


if __name__ == "__main__":
    run(against_torchrl, against_sb3)
