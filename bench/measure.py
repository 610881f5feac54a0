"""Timing contenders in turns, so that a noisy machine slows them all alike."""

import logging
import statistics
import time
from collections.abc import Callable, Mapping

import torch

import tdstore

Call = Callable[[], object]


def use_one_thread() -> None:
    """Also quiets TorchRL, whose log would break up the tables."""
    logging.getLogger("torchrl").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    tdstore.set_num_threads(1)


def compare(
    title: str,
    contenders: Mapping[str, Call],
    rounds: int,
    calls: int = 1,
    before: Mapping[str, Call] | None = None,
) -> dict[str, float]:
    """Prints each one's median and mean, and its median over that of "tdstore".

    `before` has untimed steps, which come before each of that contender's rounds. Returns the
    medians.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            if before and name in before:
                before[name]()
            for _ in range(calls):
                start = time.perf_counter_ns()
                call()
                times[name].append((time.perf_counter_ns() - start) / 1000)
    ours = statistics.median(times["tdstore"])
    print(f"\n{title:46} {'median us':>12} {'mean us':>12} {'ratio':>8}")
    for name, taken in times.items():
        median = statistics.median(taken)
        print(
            f"  {name:44} {median:12,.1f} {statistics.mean(taken):12,.1f} {median / ours:7.1f}x",
            flush=True,
        )
    return {name: statistics.median(taken) for name, taken in times.items()}
