"""The slow calls: add and sample beside other writers, during flushes and between them, and
add during a flush or a snapshot while another process updates rows.

Each writer is a process that adds 2,000 rows a second, which is a fast environment's pace. A
process that never paused would measure the scheduler, once there are more of them than cores.
"""

import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import numpy as np
from measure import Call, record, record_row, run, sized
from report import cells
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore

SECONDS = sized(4.0, 0.2)
PAUSE = 0.0005
Spans = np.ndarray  # the start and the end of each call, in seconds


def paced(call: Call, pause: float, start: float) -> Spans:
    """Calls before `start` warm up, and are left out. A process that begins late makes one call."""
    spans = []
    while (before := time.monotonic()) < start + SECONDS or not spans:
        call()
        spans.append((before, time.monotonic()))
        time.sleep(pause)
    return np.array([span for span in spans if span[0] >= start] or spans)


def update_rewards(store: tdstore.Store) -> None:
    ids = np.random.randint(store.ids.start, store.ids.stop, BATCH)
    store.update(ids, {"next": {"reward": np.zeros((BATCH, 1), np.float32)}})


def work(path: Path, role: str, start: float, results: SimpleQueue) -> None:
    with tdstore.open(path, "r+", flush_interval=None) as store:
        calls: dict[str, tuple[Callable[[], object], float]] = {
            "add": (partial(store.add, store[0]), PAUSE),
            "sample": (partial(store.sample, BATCH), PAUSE),
            "flush": (store.flush, 0.05),
            "snapshot": (partial(store.snapshot, path.with_name("copy"), overwrite=True), 0.05),
            "update": (partial(update_rewards, store), 0.005),
        }
        results.put((role, paced(*calls[role], start)))


def measure_roles(path: Path, roles: list[str]) -> dict[str, Spans]:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    start = time.monotonic() + sized(1.0, 0.2)
    workers = [context.Process(target=work, args=(path, role, start, results)) for role in roles]
    for worker in workers:
        worker.start()
    found = [results.get() for _ in workers]
    for worker in workers:
        worker.join()
    return {role: np.concatenate([s for name, s in found if name == role]) for role in set(roles)}


def overlaps(calls: Spans, flushes: Spans) -> np.ndarray:
    return np.searchsorted(flushes[:, 0], calls[:, 1]) > np.searchsorted(flushes[:, 1], calls[:, 0])


def percentiles(calls: Spans) -> str:
    if len(calls) == 0:
        return "no calls"
    times = np.percentile(np.diff(calls) * 1e6, [50, 99])
    return " / ".join(map(cells.duration, times))


def latency(folder: Path) -> None:
    with tdstore.open(folder / "store", "x", capacity=STATE_ROWS) as store:
        fill(store.extend, state_rows(1000), STATE_ROWS * 3 // 2)
    for writers in (1, 4, 16):
        spans = measure_roles(folder / "store", ["flush", "sample", *["add"] * writers])
        row = {"Writers": str(writers)}
        for role in ("add", "sample"):
            during = overlaps(spans[role], spans["flush"])
            row[f"`{role}` between flushes"] = percentiles(spans[role][~during])
            row[f"`{role}` during one"] = percentiles(spans[role][during])
        record_row(row | {"`flush`": percentiles(spans["flush"])})


def beside_updates(folder: Path) -> None:
    """The ring has room to spare, so that no append has to wait for the snapshot's own copying."""
    with tdstore.open(folder / "store", "x", capacity=2 * STATE_ROWS) as store:
        fill(store.extend, state_rows(1000), STATE_ROWS)
    for chore in ("flush", "snapshot"):
        times: dict[bool, list[float]] = {False: [], True: []}
        for with_updates in (False, True) * sized(4, 1):
            spans = measure_roles(folder / "store", [chore, "add", *["update"] * with_updates])
            during = spans["add"][overlaps(spans["add"], spans[chore])]
            times[with_updates].extend(np.diff(during if len(during) else spans["add"])[:, 0] * 1e6)
        with_updates, without = (float(np.percentile(times[key], 99.9)) for key in (True, False))
        operation = f"slowest `add` in 1,000 during a {chore}, with updates running"
        record(operation, with_updates, "without them", without, must=10, aim=2, cost=True)


if __name__ == "__main__":
    run(latency, beside_updates)
