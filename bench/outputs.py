"""What a process without torch pays to start, and reads as NumPy arrays beside reads as tensors."""

import compileall
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from measure import compare, record, run
from report import cells
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore

WORKER = """
import numpy, tdstore
with tdstore.open({path!r}, "r+", output="numpy") as store:
    store.add({{"obs": numpy.zeros(17, "f4"), "reward": 1.0}})
"""
# A child's own count, since the kernel's includes the parent that it was forked from.
PRINT_PEAK = "\nprint(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"


def starting(folder: Path) -> None:
    path = str(folder / "store")
    example = {"obs": np.zeros(17, "f4"), "reward": 1.0}
    tdstore.open(path, "x", capacity=STATE_ROWS, example=example).close()
    compileall.compile_dir(Path(tdstore.__file__).parent, quiet=1)  # as pip does
    scripts = {"tdstore": WORKER.format(path=path), "`import numpy`": "import numpy"}
    peaks: dict[str, list[int]] = {name: [] for name in scripts}

    def start(name: str) -> None:
        printed = subprocess.check_output([sys.executable, "-c", scripts[name] + PRINT_PEAK])
        peaks[name].append(int(printed) * 1024)

    title = "start a process, open, add one row and close"
    times = compare(title, {name: partial(start, name) for name in scripts}, 40)
    times.record("`import numpy`", must=2, aim=1.3, cost=True)
    peak = statistics.median(peaks["tdstore"])
    record("its peak memory", peak, "the limit", 60e6, must=1, cost=True, unit=cells.size)


def sampling(folder: Path) -> None:
    with tdstore.open(folder / "state", "x", capacity=STATE_ROWS) as store:
        fill(store.extend, state_rows(10_000), STATE_ROWS * 6 // 5)
    with tdstore.open(folder / "text", "x", ragged=["tokens"]) as store:
        lengths = np.random.default_rng(0).integers(1, 500, 20_000)
        store.extend({"tokens": [np.arange(length) for length in lengths]})
    for title, name, make in (
        ("sample 256", "state", lambda store: partial(store.sample, BATCH)),
        ("256 by priority", "state", lambda store: tdstore.PrioritizedSampler(store, BATCH).sample),
        ("32 slices of 8", "state", lambda store: tdstore.SliceSampler(store, 32, 8).sample),
        ("64 ragged rows", "text", lambda store: partial(store.sample, 64)),
    ):
        with (
            tdstore.open(folder / name, output="numpy") as arrays,
            tdstore.open(folder / name) as tensors,
        ):
            contenders = {"tdstore": make(arrays), "torch output": make(tensors)}
            compare(f"NumPy output: {title}", contenders, 50, 200).record("torch", must=1)


if __name__ == "__main__":
    run(starting, sampling)
