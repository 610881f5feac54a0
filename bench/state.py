"""Sampling and writing small rows, beside TorchRL, NumPy, cpprb and Stable-Baselines3."""

import os
from functools import partial
from pathlib import Path

import cpprb
import numpy as np
from gymnasium import spaces
from measure import Call, compare, run
from peers import cpprb_columns, flat_arrays, torchrl_buffers
from stable_baselines3.common.buffers import ReplayBuffer as Sb3Buffer
from torchrl.data import TensorDictReplayBuffer
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore


def full_sb3_buffer() -> Sb3Buffer:
    """It has no column for the episode, and is spared the one for timeouts."""
    shapes = spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,))
    buffer = Sb3Buffer(STATE_ROWS, *shapes, "cpu", handle_timeout_termination=False)
    for array in vars(buffer).values():
        if isinstance(array, np.ndarray):
            array.fill(0)  # so that its pages exist, since it cannot extend
    buffer.full = True
    return buffer


def main(folder: Path) -> None:
    store = tdstore.open(folder / "store", "x", capacity=STATE_ROWS)
    buffers = torchrl_buffers(STATE_ROWS, folder)
    buffers |= torchrl_buffers(
        STATE_ROWS, folder, TensorDictReplayBuffer, "TorchRL `TensorDictReplayBuffer`"
    )
    targets = {"tdstore": store} | buffers
    batch = state_rows(1000)
    arrays = flat_arrays(batch)
    sb3, cpp = full_sb3_buffer(), cpprb.ReplayBuffer(STATE_ROWS, cpprb_columns(arrays))
    for extend in (lambda _: cpp.add(**arrays), *(target.extend for target in targets.values())):
        fill(extend, batch.clone(), STATE_ROWS * 3 // 2)
    store.flush()
    os.sync()

    # Copied by NumPy, which asks for huge pages.
    columns = {key: array.copy() for key, array in flat_arrays(store[:]).items()}
    generator = np.random.default_rng(0)

    def numpy_take() -> object:
        index = generator.integers(STATE_ROWS, size=BATCH)
        return {key: array.take(index, axis=0) for key, array in columns.items()}

    samplers: dict[str, Call] = {
        "tdstore": partial(store.sample, BATCH),
        "NumPy `take` per key": numpy_take,
        "cpprb": partial(cpp.sample, BATCH),
        "SB3": partial(sb3.sample, BATCH),
    }
    samplers |= {name: buffer.sample for name, buffer in buffers.items()}
    times = compare("state: sample 256", samplers, 25, 200).record("TorchRL", must=6, aim=12)
    for peer in ("NumPy", "cpprb", "SB3"):
        times.record(peer, must=1)

    row = {key: array[:1] for key, array in arrays.items()}
    step = [row[key] for key in ("observation", "next_observation", "action")]
    # Each gets its own copy, because TensorDictReplayBuffer adds a key to what it is given.
    adders = {name: partial(target.add, batch[0].clone()) for name, target in targets.items()}
    adders["cpprb"] = partial(cpp.add, **row)
    adders["SB3"] = partial(sb3.add, *step, row["next_reward"][0], row["next_done"][0], [{}])
    times = compare("state: add one row", adders, 25, 200)
    times.record("TorchRL", must=15, aim=40, mean=True)
    for peer in ("cpprb", "SB3"):
        times.record(peer, must=1, mean=True)

    writers = {name: partial(target.extend, batch.clone()) for name, target in targets.items()}
    times = compare(
        "state: extend by 1,000", writers | {"cpprb": partial(cpp.add, **arrays)}, 20, 200
    )
    times.record("TorchRL", must=6, aim=12, mean=True).record("cpprb", mean=True)
    store.close()


if __name__ == "__main__":
    run(main)
