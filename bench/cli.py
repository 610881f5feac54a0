"""The command line beside `import torch` and NumPy. It needs 15 GB of temporary disk."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from measure import compare
from peers import PIXEL_ROWS, STATE_ROWS, fill, pixel_rows, state_rows

import tdstore


def run(*command: str | Path) -> None:
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def peak_anonymous_megabytes(*command: str | Path) -> float:
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text().partition("RssAnon:")[2]
            peak = max(peak, int(status.split()[0]) if status else 0)
            time.sleep(0.001)
    if child.returncode != 0:
        sys.exit(f"{command} failed")
    return peak * 1024 / 1e6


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
    """Pieces that fit the cache, with sums in doubles, and NaNs found through the range."""
    wide = np.empty(1 << 16)
    for values in mapped_columns(path):
        for start in range(0, len(values), len(wide)):
            piece = values[start : start + len(wide)]
            if with_histogram and piece.itemsize == 1:
                np.bincount(piece, minlength=256)  # from which all the rest follows
                continue
            low, high = piece.min(), piece.max()
            doubles = wide[: len(piece)]
            doubles[:] = piece
            doubles.sum(), doubles @ doubles
            if with_histogram:
                np.bincount(((doubles - low) * (31 / max(high - low, 1))).astype(np.intp))


def workloads(folder: Path) -> Iterator[tuple[str, Path]]:
    for name, piece, rows in (
        ("state", state_rows(10_000), STATE_ROWS),
        ("pixels", pixel_rows(200), PIXEL_ROWS),
    ):
        with tdstore.open(folder / name, "x", capacity=rows) as store:
            fill(store.extend, piece, rows * 3 // 2)
        yield name, folder / name


def drop_from_cache(path: Path) -> None:
    for file in path.rglob("*.memmap"):
        with file.open() as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def stats(folder: Path) -> None:
    for name, path in workloads(folder):
        contenders = {
            "tdstore": partial(run, "tdstore", "stats", path),
            "NumPy in pieces, with a histogram": partial(numpy_tuned, path, True),
            "NumPy in pieces, without one": partial(numpy_tuned, path, False),
            "NumPy's own functions, without one": partial(numpy_plain, path),
        }
        compare(f"{name}: stats", contenders, rounds=7 if name == "state" else 2)
        if name == "state":
            cold = dict.fromkeys(contenders, partial(drop_from_cache, path))
            compare("state: stats from a cold page cache", contenders, rounds=3, before=cold)


def info(folder: Path) -> None:
    path = folder / "large"
    with tdstore.open(path, "x") as store:
        fill(store.extend, state_rows(100_000), 57_500_000)
    contenders = {
        "tdstore": partial(run, "tdstore", "info", path),
        "python -c 'import torch'": partial(run, sys.executable, "-c", "import torch"),
    }
    compare("info on 10 GB", contenders, rounds=5)
    print(f"  stats there peaks at {peak_anonymous_megabytes('tdstore', 'stats', path):.1f} MB")


def convert(folder: Path) -> None:
    for name, path in workloads(folder):
        print(f"\n{name + ': synced conversions':46} {'seconds':>12} {'peak MB':>12}")
        for form in ("memmap", "npz", "safetensors"):
            out = folder / "out"
            out.mkdir()
            for verb, *words in (
                ("export", path, out / "rows", "--format", form),
                ("import", out / "rows", out / "store"),
            ):
                start = time.perf_counter()
                peak = peak_anonymous_megabytes("tdstore", verb, *words)
                print(f"  {verb + ' ' + form:44} {time.perf_counter() - start:12.2f} {peak:12.1f}")
            shutil.rmtree(out)


def main() -> None:
    groups = {group.__name__: group for group in (stats, info, convert)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=groups)
    chosen = parser.parse_args().group
    for name in [chosen] if chosen else groups:
        with tempfile.TemporaryDirectory() as folder:
            groups[name](Path(folder))


if __name__ == "__main__":
    main()
