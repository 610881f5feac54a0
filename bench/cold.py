"""Sampling rows that are on the disk: from a cold page cache, and past a cap on memory.

TorchRL's storage maps the store's own files, so both read the same blocks.
"""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import Call, compare, run, sized
from tensordict import TensorDict
from torchrl.data import ReplayBuffer, TensorStorage
from workloads import BATCH, PIXEL_ROWS, STATE_ROWS, drop_from_cache, fill, pixel_rows, state_rows

import tdstore

CAP_BYTES = sized(512, 8) << 20
FLOOR = "the disk"


def write(path: Path, chunk: TensorDict, rows: int) -> Path:
    with tdstore.open(path, "x") as store:
        fill(store.extend, chunk, rows)
    return path


def our_sampler(path: Path) -> Call:
    return partial(tdstore.open(path).sample, BATCH)


def torchrl_sampler(path: Path) -> Call:
    storage = TensorStorage(TensorDict.load_memmap(path))
    return ReplayBuffer(storage=storage, batch_size=BATCH).sample


def bare_reader(path: Path) -> Call:
    """Asks the kernel for the rows of every key together, and then reads them."""
    rows = len(tdstore.open(path))
    columns = [
        (
            (
                path.joinpath(*key if isinstance(key, tuple) else [key]).with_suffix(".memmap")
            ).open(),
            value[0].nbytes,
        )
        for key, value in tdstore.open(path).view().items(True, True)
    ]

    def read() -> None:
        chosen = random.choices(range(rows), k=BATCH)
        for file, width in columns:
            for row in chosen:
                os.posix_fadvise(file.fileno(), row * width, width, os.POSIX_FADV_WILLNEED)
        for file, width in columns:
            for row in chosen:
                os.pread(file.fileno(), width, row * width)

    return read


def in_turns(title: str, path: Path, rounds: int, calls: int, untimed: dict[str, int]) -> None:
    """Each turn starts from an empty cache, with new mappings and then its untimed calls."""
    makers = {"tdstore": our_sampler, "TorchRL memmap": torchrl_sampler, FLOOR: bare_reader}
    current: list[Call] = []

    def begin(name: str, make: Callable[[Path], Call]) -> None:
        current.clear()
        drop_from_cache(path)
        current.append(make(path))
        for _ in range(sized(untimed.get(name, 0), 0)):
            current[0]()

    before = {name: partial(begin, name, make) for name, make in makers.items()}
    times = compare(title, dict.fromkeys(makers, lambda: current[0]()), rounds, calls, before)
    times.record("TorchRL", must=3).record(FLOOR, cost=True)


def cold(folder: Path) -> None:
    state = write(folder / "state", state_rows(10_000), STATE_ROWS)
    in_turns("state: sample 256, cold cache", state, 7, 1, {})
    pixels = write(folder / "pixels", pixel_rows(200), PIXEL_ROWS)
    in_turns("pixels: sample 256, cold cache", pixels, 7, 1, {})


@contextlib.contextmanager
def memory_cap(limit: int) -> Iterator[None]:
    """Moves this process to a new control group, which is charged only for what it takes later."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    controller = "memory" if "memory" in groups else ""
    home = Path(f"/sys/fs/cgroup/{controller}{groups[controller]}")
    # In version 2, a group that has processes cannot limit the groups inside it.
    capped = (home if controller else home.parent) / f"tdstore-bench-{os.getpid()}"
    capped.mkdir()
    try:
        (capped / ("memory.limit_in_bytes" if controller else "memory.max")).write_text(str(limit))
        (capped / "cgroup.procs").write_text("0")
        yield
    finally:
        (home / "cgroup.procs").write_text("0")
        capped.rmdir()


def larger_than_memory(folder: Path) -> None:
    if os.geteuid() != 0:
        print(
            "Left out: the store at four times a memory cap, since the cap needs root.",
            file=sys.stderr,
        )
        return
    path = write(folder / "state", state_rows(10_000), 4 * CAP_BYTES // 174)
    # The cache is full after about 100 of our batches, and after one of TorchRL's.
    untimed = {"tdstore": 150, FLOOR: 150, "TorchRL memmap": 1}
    with memory_cap(sized(CAP_BYTES, 512 << 20)):
        in_turns("state: sample 256, at four times a memory cap", path, 2, 8, untimed)


if __name__ == "__main__":
    run(cold, larger_than_memory)
