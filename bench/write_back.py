"""A world model's learner writes latents back to the rows of its slices, while an actor appends."""

import multiprocessing
import time
from functools import partial
from pathlib import Path

import numpy as np
from measure import compare, record, run, sized

import tdstore

SLICES, STEPS, WIDTH = 16, 65, 2560
ROWS = sized(20_000, 2000)
SECONDS = sized(3.0, 0.1)
TITLE = "write back 16 x 65 latents (10.6 MB)"
RANDOM = np.random.default_rng(0)
LATENTS = np.ones((SLICES, STEPS, WIDTH), np.float32)


def filled_store(path: Path, scratch: list[str]) -> tdstore.Store:
    store = tdstore.open(path, "x", capacity=ROWS, scratch=scratch, output="numpy")
    for _ in range(ROWS // 1000):
        store.extend(
            {"obs": np.ones((1000, 64), np.float32), "latent": np.ones((1000, WIDTH), np.float32)}
        )
    store.flush()
    return store


def slices(ids: range) -> np.ndarray:
    return RANDOM.integers(ids.start, ids.stop - STEPS, (SLICES, 1)) + np.arange(STEPS)


def write_back(store: tdstore.Store) -> None:
    store.update(slices(store.ids), {"latent": LATENTS})


def time_in_add(store: tdstore.Store) -> float:
    """The microseconds of each second that an actor spends in `add`, with short pauses."""
    row, spent, start = store[0], 0.0, time.perf_counter()
    while (before := time.perf_counter()) < start + SECONDS:
        store.add(row)
        spent += time.perf_counter() - before
        time.sleep(0.0005)
    return spent / (before - start) * 1e6


def learn(store: tdstore.Store) -> None:
    while True:
        write_back(store)


def latents(folder: Path) -> None:
    array = np.ones((ROWS, WIDTH), np.float32)
    with (
        filled_store(folder / "scratch", ["latent"]) as store,
        filled_store(folder / "plain", []) as plain,
    ):
        numpy = {"NumPy's assignment": lambda: array.__setitem__(slices(range(ROWS)), LATENTS)}
        times = compare(
            f"{TITLE}, as scratch keys", {"tdstore": partial(write_back, store)} | numpy, 20, 10
        )
        times.record("NumPy", must=5, aim=2, cost=True, mean=True)
        learner = multiprocessing.get_context("fork").Process(
            target=learn, args=(store,), daemon=True
        )
        alone = time_in_add(store)
        learner.start()
        beside = time_in_add(store)
        learner.kill()
        learner.join()
        record("an actor's time in `add` meanwhile", beside, "with no learner", alone, cost=True)
        record(
            "an actor's wait for that learner, which is the difference",
            abs(beside - alone),
            "its whole time",
            1e6,
            must=0.05,
            aim=0.01,
            cost=True,
        )
        times = compare(
            f"{TITLE}, as plain keys", {"tdstore": partial(write_back, plain)} | numpy, 5, 10
        )
        times.record("NumPy", cost=True, mean=True)


if __name__ == "__main__":
    run(latents)
