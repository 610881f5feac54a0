"""The adapters beside the buffers that they replace. peers.py runs these."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces
from measure import compare
from stable_baselines3.common import buffers
from tensordict import TensorDict
from torchrl import data as rl

import tdstore.sb3
import tdstore.torchrl

BATCH = 256
ROWS = 1_000_000


def against_torchrl(folder: Path, make_rows: Callable[[int], TensorDict]) -> None:
    samplers = {
        "uniform": rl.RandomSampler,
        "prioritized": partial(rl.PrioritizedSampler, ROWS, 0.6, 0.4),
        "32 slices of 8": partial(rl.SliceSampler, slice_len=8, cache_values=True),
    }
    for name, sampler in samplers.items():
        options = {"batch_size": BATCH}
        ours = tdstore.torchrl.ReplayBuffer(
            folder / name, capacity=ROWS, sampler=sampler, **options
        )
        storages = {
            "TorchRL, RAM": rl.LazyTensorStorage(ROWS),
            "TorchRL, memmap": rl.LazyMemmapStorage(ROWS, scratch_dir=folder / f"stock {name}"),
            "TorchRL on tdstore's Storage": tdstore.torchrl.Storage(folder / f"{name} slots", ROWS),
        }
        targets = {"tdstore": ours} | {
            label: rl.TensorDictReplayBuffer(storage=storage, sampler=sampler, **options)
            for label, storage in storages.items()
        }
        targets["TorchRL's plain ReplayBuffer, RAM"] = rl.ReplayBuffer(
            storage=rl.LazyTensorStorage(ROWS), sampler=sampler, **options
        )
        piece = make_rows(100_000)
        for target in targets.values():
            for _ in range(15):
                target.extend(piece.clone())
        ours.store.flush()
        os.sync()
        calls = {
            "sample 256": lambda target: target.sample,
            "extend by 1,000": lambda target: partial(target.extend, make_rows(1000)),
            "add one row": lambda target: partial(target.add, make_rows(1)[0].clone()),
        }
        for title, call in calls.items():
            contenders = {label: call(target) for label, target in targets.items()}
            compare(f"TorchRL adapter, {name}: {title}", contenders, 20, 30)
        ours.close()


def against_sb3(folder: Path) -> None:
    observations, actions = spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,))
    for envs in (1, 8):
        arguments = ROWS, observations, actions, "cpu", envs
        ours = tdstore.sb3.ReplayBuffer(*arguments, path=folder / f"{envs} envs")
        stock = buffers.ReplayBuffer(*arguments)
        obs, action = (np.ones((envs, width), np.float32) for width in (17, 6))
        step = obs, obs, action, np.ones(envs, np.float32), np.zeros(envs, bool), [{}] * envs
        targets = {"tdstore": ours, "SB3": stock}
        for target in targets.values():
            for _ in range(100_000 // envs):
                target.add(*step)
        # The rest is filled in bulk, since a million calls would take most of the run.
        for _ in range(14):
            ours.store.extend(ours.store[:100_000], stream=envs)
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
            compare(f"SB3 adapter, {envs} envs: {title}", calls, 40, 200)
        ours.close()
