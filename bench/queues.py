"""Items through a queue, and batches through a pipeline. Each stage is a process of its own."""

import pickle
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import faster_fifo
import numpy as np
import torch
import torch.multiprocessing
from measure import Call, record, run, sized

import tdstore

FORK = torch.multiprocessing.get_context("fork")
TORCH = "`torch.multiprocessing.Queue`"
SECONDS = sized(0.5, 0.02)
GROUP = 8


def time_per_item(receive: Call, *stages: Call) -> float:
    """In microseconds, while the stages run in processes that are killed afterwards."""
    processes = [FORK.Process(target=stage, daemon=True) for stage in stages]
    for process in processes:
        process.start()
    try:
        # The first stretch warms up, and empties whatever had piled up.
        for _ in range(2):
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < SECONDS:
                for _ in range(8):
                    receive()
                count += 8
    finally:
        for process in reversed(processes):
            process.kill()
            process.join()
    return elapsed / count * 1e6


def medians(contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(sized(5, 1))]
    return {name: statistics.median(taken[name] for taken in rounds) for name in contenders}


def through(queue: Any, make_item: Call, **waiting: float) -> float:
    def produce() -> None:
        while True:
            queue.put(make_item(), **waiting)

    return time_per_item(partial(queue.get, **waiting), produce)


def through_ours(slots: int, item: Any, output: Any) -> float:
    with tdstore.Queue(slots, output=output) as queue:
        return through(queue, lambda: item)


def through_fifo(slots: int, array: np.ndarray) -> float:
    dumps = partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL)
    queue = faster_fifo.Queue(slots * (array.nbytes + 200), loads=pickle.loads, dumps=dumps)
    return through(queue, lambda: array, timeout=60.0)


def one_size(name: str, size: int, slots: int) -> None:
    tensor, array = torch.ones(size, dtype=torch.uint8), np.ones(size, np.uint8)
    contenders = {
        "torch": partial(through_ours, slots, tensor, "torch"),
        # That queue shares the tensor itself, so each item must be a new one.
        TORCH: lambda: through(FORK.Queue(slots), partial(torch.empty_like, tensor)),
    }
    if size < 1_000_000:
        contenders["numpy"] = partial(through_ours, slots, array, "numpy")
        contenders["fifo"] = partial(through_fifo, slots, array)
        contenders["large fifo"] = partial(through_fifo, 16 * slots, array)
    times = medians(contenders)
    targets = {"must": 30, "aim": 60} if "fifo" in times else {"must": 5, "aim": 15}
    record(f"queue: a tensor of {name}", times["torch"], TORCH, times[TORCH], **targets)
    if "fifo" in times:
        record(
            f"queue: an array of {name}",
            times["numpy"],
            "faster-fifo",
            min(times["fifo"], times["large fifo"]),
            must=1.5,
            aim=2.3,
        )


def queues(_: Path) -> None:
    one_size("1 kB", 1000, 64)
    one_size("100 kB", 100_000, 64)
    one_size("10 MB", 10_000_000, 4)


def responses() -> list[torch.Tensor]:
    return [torch.arange(length) for length in range(64, 64 * (GROUP + 1), 64)]


def on_a_store(folder: Path) -> float:
    def generate() -> None:
        group = {"tokens": responses()}
        while True:
            store.add_episode(group)

    def add_key(key: str, needs: list[str]) -> None:
        results = {key: [tokens.float() for tokens in responses()]}
        for batch in tdstore.Consumer(store, key, GROUP, needs=needs):
            store.fill(batch["index"], results)

    names = ["reward", "reference", "train"]
    example = {"tokens": torch.arange(1)}
    with tdstore.open(
        folder / "store",
        "w",
        capacity=64 * GROUP,
        example=example,
        ragged=["tokens"],
        consumers=names,
    ) as store:
        for key in names[:2]:
            store.add_late_keys({key: torch.zeros(1)}, ragged=[key])
        trainer = tdstore.Consumer(store, "train", 1, needs=names[:2], whole_episodes=True)
        return time_per_item(
            trainer.take,
            generate,
            partial(add_key, "reward", []),
            partial(add_key, "reference", ["reward"]),
        )


def on_queues() -> float:
    """Each key of a group is one tensor, which is that queue's fastest form."""
    links = [FORK.Queue(64) for _ in range(3)]
    tokens, lengths = torch.cat(responses()), torch.tensor([len(one) for one in responses()])

    def generate() -> None:
        while True:
            links[0].put({"tokens": tokens.clone(), "lengths": lengths.clone()})

    def add_key(key: str, place: int) -> None:
        while True:
            links[place + 1].put(links[place].get() | {key: torch.empty(len(tokens))})

    return time_per_item(
        links[2].get, generate, partial(add_key, "reward", 0), partial(add_key, "reference", 1)
    )


def pipeline(folder: Path) -> None:
    times = medians({"tdstore": partial(on_a_store, folder), TORCH: on_queues})
    record(
        "four stages: a group of 8 responses", times["tdstore"], TORCH, times[TORCH], must=5, aim=20
    )


if __name__ == "__main__":
    run(queues, pipeline)
