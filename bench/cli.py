"""The command line beside `import torch`, NumPy and `cp`. Our times include starting it."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from measure import anonymous_bytes, compare, record_row, run, sized
from report import cells
from workloads import PIXEL_ROWS, STATE_ROWS, drop_from_cache, fill, pixel_rows, state_rows

import tdstore


def execute(*command: str | Path) -> None:
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def cost(*command: str | Path) -> tuple[float, int]:
    """Its microseconds, and its peak of anonymous memory."""
    peak, start = 0, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, anonymous_bytes(child.pid))
            time.sleep(0.001)
    if child.returncode != 0:
        sys.exit(f"{command} failed")
    return (time.perf_counter() - start) * 1e6, peak


def mapped_columns(path: Path) -> Iterator[np.ndarray]:
    with tdstore.open(path) as store:
        for key, (dtype, shape) in store.schema.items():
            file = path / f"{key if isinstance(key, str) else '/'.join(key)}.memmap"
            kind = str(dtype).removeprefix("torch.")
            yield np.asarray(np.memmap(file, kind, "r", shape=len(store) * shape.numel()))


def numpy_plain(path: Path) -> None:
    for values in mapped_columns(path):
        values.min(), values.max(), values.mean(), values.std()
        if values.dtype.kind == "f":
            np.isnan(values).sum(), np.isinf(values).sum()


def numpy_tuned(path: Path, with_histogram: bool) -> None:
    """Chunks that fit the cache, with sums in doubles, and NaNs found through the range."""
    wide = np.empty(1 << 16)
    for values in mapped_columns(path):
        for start in range(0, len(values), len(wide)):
            chunk = values[start : start + len(wide)]
            if with_histogram and chunk.itemsize == 1:
                np.bincount(chunk, minlength=256)  # from which all the rest follows
                continue
            low, high = chunk.min(), chunk.max()
            doubles = wide[: len(chunk)]
            doubles[:] = chunk
            doubles.sum(), doubles @ doubles
            if with_histogram:
                np.bincount(((doubles - low) * (31 / max(high - low, 1))).astype(np.intp))


def stats(name: str, path: Path, rounds: int) -> None:
    contenders = {
        "tdstore": partial(execute, "tdstore", "stats", path),
        "NumPy, the same figures": partial(numpy_tuned, path, True),
        "NumPy, only the range and two sums": partial(numpy_tuned, path, False),
    }
    runs = {f"{name}: `stats`": None}
    if name == "state":
        contenders["NumPy's own functions, no histogram"] = partial(numpy_plain, path)
        cold = dict.fromkeys(contenders, partial(drop_from_cache, path))
        runs[f"{name}: `stats`, cold cache"] = cold
    for title, before in runs.items():
        times = compare(title, contenders, rounds, before=before)
        for peer in list(contenders)[1:]:
            times.record(peer)


def convert(name: str, path: Path) -> None:
    """All of these sync what they write."""
    out = path.with_name("out")
    out.mkdir()
    floor, _ = cost("sh", "-c", 'cp -r "$0" "$1" && sync -f "$1"', path, out / "copy")
    for form in ("memmap", "npz", "safetensors"):
        shutil.rmtree(out)
        out.mkdir()
        os.sync()
        for verb, *words in (
            ("export", path, out / "rows", "--format", form),
            ("import", out / "rows", out / "store"),
        ):
            taken, peak = cost("tdstore", verb, *words)
            record_row(
                {
                    "Conversion": f"{name}: `{verb}`, {form}",
                    "Time": cells.duration(taken),
                    "Over `cp` and `sync`": f"{cells.number(taken / floor)}x",
                    "Peak anonymous memory": cells.size(peak),
                }
            )


def state(folder: Path) -> None:
    with tdstore.open(folder / "store", "x", capacity=STATE_ROWS) as store:
        fill(store.extend, state_rows(10_000), STATE_ROWS * 3 // 2)
    stats("state", folder / "store", 3)
    convert("state", folder / "store")


def pixels(folder: Path) -> None:
    with tdstore.open(folder / "store", "x", capacity=PIXEL_ROWS) as store:
        fill(store.extend, pixel_rows(200), PIXEL_ROWS * 6 // 5)
    stats("pixels", folder / "store", 2)
    convert("pixels", folder / "store")


def large(folder: Path) -> None:
    path = folder / "large"
    with tdstore.open(path, "x") as store:
        fill(store.extend, state_rows(20_000), sized(57_500_000, 20_000))
    contenders = {
        "tdstore": partial(execute, "tdstore", "info", path),
        "`import torch`": partial(execute, sys.executable, "-c", "import torch"),
    }
    compare("`info` on 10 GB of state rows", contenders, rounds=3).record("`import")
    readers = {
        "tdstore": partial(execute, "tdstore", "stats", path),
        "`cat` of its columns": partial(execute, "cat", *path.rglob("*.memmap")),
    }
    cold = dict.fromkeys(readers, partial(drop_from_cache, path))
    compare("`stats` on those, cold cache", readers, 1, before=cold).record("`cat", cost=True)


if __name__ == "__main__":
    run(state, pixels, large)
