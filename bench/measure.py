"""Timing contenders in turns, so that a noisy machine slows them all alike, and recording rows.

A group is a script in this folder that ends with `measure.run(main)`, and that has a pair of
markers in docs/figures.md. run.py puts the rows that it records between them.
"""

import ctypes
import json
import logging
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from report import cells

import tdstore

Call = Callable[[], object]
Size = TypeVar("Size")

QUICK = "TDSTORE_BENCH_QUICK" in os.environ


def sized(full: Size, quick: Size) -> Size:
    return quick if QUICK else full


def use_one_thread() -> None:
    """Also quiets TorchRL, whose log would break up the tables."""
    logging.getLogger("torchrl").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    tdstore.set_num_threads(1)


def run(*parts: Callable[[Path], object]) -> None:
    """Runs each on one thread, in a temporary folder of its own."""
    use_one_thread()
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


def record_row(row: Mapping[str, str]) -> None:
    """A row of text by column. A group's rows with the same columns make one table."""
    print("|", " | ".join(row.values()), flush=True)
    if path := os.environ.get("TDSTORE_BENCH_ROWS"):
        with open(path, "a") as rows:
            print(json.dumps(row), file=rows)


def record(
    operation: str,
    ours: float,
    peer: str,
    theirs: float,
    *,
    must: float | None = None,
    aim: float | None = None,
    cost: bool = False,
    mean: float | None = None,
    unit: Callable[[float], str] = cells.duration,
) -> None:
    """A line of figures in which less is better, by default in microseconds.

    Its ratio is `theirs / ours`, to be at least `must`. With `cost`, as against a floor, it is
    `ours / theirs`, to be at most `must`. The plot shows the lines that have a `must`.
    """
    ratio = ours / theirs if cost else theirs / ours
    figures = unit(ours) + (f" (mean {unit(mean)})" if mean else ""), f"{peer}: {unit(theirs)}"
    record_row(cells.line(operation, *figures, ratio, must, aim, cost))


class Times(dict[str, float]):
    """Each contender's median, in microseconds."""

    def __init__(self, title: str, taken: Mapping[str, list[float]]) -> None:
        super().__init__({name: statistics.median(times) for name, times in taken.items()})
        self.title = title
        self.taken = taken

    def record(
        self,
        peer: str,
        *,
        must: float | None = None,
        aim: float | None = None,
        cost: bool = False,
        mean: bool = False,
        ours: str = "tdstore",
        title: str | None = None,
        per: int = 1,
    ) -> "Times":
        """A line against the fastest contender whose name starts with `peer`.

        Writes give their `mean` too. Times are divided by `per`, for calls that repeat their work.
        """
        best = min((name for name in self if name != ours and name.startswith(peer)), key=self.get)
        average = statistics.mean(self.taken[ours]) / per if mean else None
        figures = self[ours] / per, best, self[best] / per
        record(title or self.title, *figures, must=must, aim=aim, cost=cost, mean=average)
        return self


def compare(
    title: str,
    contenders: Mapping[str, Call],
    rounds: int,
    calls: int = 1,
    before: Mapping[str, Call] | None = None,
    *,
    keep: bool = False,
) -> Times:
    """Times each call, and the freeing of its result unless `keep`.

    `before` has untimed steps, which precede each of that contender's rounds.
    """
    taken: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(sized(rounds, 1)):
        for name, call in contenders.items():
            if before and name in before:
                before[name]()
            for _ in range(sized(calls, min(calls, 3))):
                start = time.perf_counter_ns()
                result = call()
                if not keep:
                    result = None
                taken[name].append((time.perf_counter_ns() - start) / 1000)
                del result
    times = Times(title, taken)
    print(f"\n{title:54} {'median':>10} {'mean':>10}")
    for name, median in times.items():
        mean = statistics.mean(taken[name])
        print(f"  {name:52} {cells.duration(median):>10} {cells.duration(mean):>10}", flush=True)
    return times


def anonymous_bytes(process: int | str = "self") -> int:
    """Zero for a process that has exited and not yet been waited for."""
    status = Path(f"/proc/{process}/status").read_text().partition("RssAnon:")[2]
    return int(status.split()[0]) * 1024 if status else 0


def peak_anonymous_bytes(call: Call) -> int:
    """Above the level at the start, polled each millisecond."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what others freed, unseen
    levels, done = [anonymous_bytes()], threading.Event()

    def poll() -> None:
        while not done.wait(0.001):
            levels.append(anonymous_bytes())

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        result = call()
        levels.append(anonymous_bytes())
        del result
    finally:
        done.set()
        poller.join()
    return max(levels) - levels[0]
