"""Subsets of the state workload while a writer works, beside plain samples and NumPy."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import Call, compare, run
from tensordict import TensorDict
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore

PLAIN = "our uniform sample of 256"
# Rewards are standard normal, so one row in a hundred has more than this.
RARE = [(("next", "reward"), ">", 2.326)]


def beside_a_writer(title: str, ours: Call, plain: Call, write: Call, **targets: float) -> None:
    """The write comes before every sample and is not timed. Catching up with it is."""
    contenders = {"tdstore": ours, PLAIN: plain}
    times = compare(title, contenders, 3000, before=dict.fromkeys(contenders, write))
    times.record(PLAIN, cost=True, **targets)


def samples(store: tdstore.Store, chunk: TensorDict) -> None:
    steps = [chunk[first : first + 16].clone() for first in range(0, 8000, 16)]
    rewards = {"next": {"reward": torch.randn(BATCH, 1)}}
    chance = np.random.default_rng(0)

    def append() -> None:
        store.extend(steps[store.write_count // 16 % len(steps)])

    def update() -> None:
        store.update(store.ids.start + chance.integers(STATE_ROWS, size=BATCH), rewards)

    plain = partial(store.sample, BATCH)
    rare = partial(store.subset(where=RARE).sample, BATCH)
    beside_a_writer("sample 256 from a live 1% subset", rare, plain, append, must=1.5, aim=1)
    for title, subset in {
        "sample 256 from the 90% side of a live split": store.split([0.9, 0.1])[0],
        "sample 256 from the episodes that ended well": store.subset(
            last_step=[(("next", "reward"), ">", 0)]
        ),
    }.items():
        beside_a_writer(title, partial(subset.sample, BATCH), plain, append)
    beside_a_writer("sample 256 from a 1% subset, after an update of 256", rare, plain, update)


def scans(store: tdstore.Store) -> None:
    rows = store[:]
    reward, observation = rows["next", "reward"].numpy(), rows["observation"].numpy()

    def numpy_stats() -> object:
        figures = observation.mean(0), observation.std(0), observation.min(0), observation.max(0)
        return figures, np.quantile(observation, [0.01, 0.99], axis=0)

    compare(
        "find a new 1% subset's rows",
        {
            "tdstore": lambda: len(store.subset(where=RARE)),
            "NumPy, in memory": lambda: np.flatnonzero(reward > 2.326),
        },
        10,
    ).record("NumPy", cost=True)
    compare(
        "stats of 17 floats a row, with two quantiles",
        {"tdstore": partial(store.stats, ["observation"]), "NumPy, in memory": numpy_stats},
        3,
    ).record("NumPy")


def main(folder: Path) -> None:
    chunk = state_rows(10_000)
    # A flush would add a sync to each update, which is not timed but would take minutes in all.
    with tdstore.open(folder / "store", "x", capacity=STATE_ROWS, flush_interval=None) as store:
        fill(store.extend, chunk, STATE_ROWS * 6 // 5)
        os.sync()
        samples(store, chunk)
        scans(store)


if __name__ == "__main__":
    run(main)
