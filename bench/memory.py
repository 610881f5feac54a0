"""The anonymous memory that whole-store operations take, on 2 GB of pixels or 5M episodes."""

import subprocess
import time
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from measure import Call, anonymous_bytes, peak_anonymous_bytes, record_row, run, sized
from report import cells
from workloads import BATCH, fill, pixel_rows

import tdstore

LIMIT_BYTES = 100e6


def record_peak(name: str, peak: int) -> None:
    record_row(
        {
            "Operation": name,
            "Rise in anonymous memory": cells.size(peak),
            "Limit": cells.size(LIMIT_BYTES),
            "Result": cells.MET if peak < LIMIT_BYTES else cells.MISSED,
        }
    )


def pixels(folder: Path) -> None:
    with tdstore.open(folder / "store", "x", flush_interval=None) as store:
        fill(store.extend, pixel_rows(200), sized(36_000, 400))
        steps: dict[str, Call] = {
            "flush": store.flush,
            "verify": store.verify,
            "snapshot": partial(store.snapshot, folder / "snapshot"),
            "open and sample 256": lambda: tdstore.open(folder / "snapshot").sample(BATCH),
            "save": lambda: tdstore.save(store.view(), folder / "save", sync=False),
            "load and read": lambda: tdstore.load(folder / "save")["pixels"].max(),
        }
        for name, step in steps.items():
            record_peak(name, peak_anonymous_bytes(step))


def command_peak(*arguments: object) -> int:
    with subprocess.Popen(["tdstore", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, anonymous_bytes(process.pid))
            time.sleep(0.001)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak


def many_episodes(folder: Path) -> None:
    count, path = sized(5_000_000, 5000), folder / "store"
    with tdstore.open(path, "x") as store:
        store.extend({"reward": np.ones(2 * count, "f"), "done": np.arange(2 * count) % 2 == 1})
    with tdstore.open(path) as store:
        peak = peak_anonymous_bytes(lambda: deque(store.iter_episodes(), maxlen=1))
    record_peak("5M episodes: `iter_episodes`", peak)
    for verb, *options in (["info"], ["watch", "--count=1"], ["export", folder / "rows.npz"]):
        record_peak(f"5M episodes: `tdstore {verb}`", command_peak(verb, path, *options))


if __name__ == "__main__":
    run(pixels, many_episodes)
