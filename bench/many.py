"""Costs that grow with a count: of strings in a batch, of keys in a row, and of streams."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import compare, record, run, sized

import tdstore


def strings(folder: Path) -> None:
    rows, batch = sized(100_000, 5000), 4096
    latents = torch.randn(rows, 256).bfloat16()
    with tdstore.open(folder / "store", "x") as store:
        store.extend({"latent": latents, "text": [f"pick up block {n}" for n in range(rows)]})
        store.flush()
        contenders = {
            "tdstore": partial(store.sample, batch),
            "read": lambda: store.sample(batch)["text"],
            "without the string": partial(store.sample, batch, ["latent"]),
        }
        title = "sample 4,096 rows of bf16[256] with one short string"
        times = compare(title, contenders, 10, 20).record("without", must=5, aim=2, cost=True)
        times.record(
            "without",
            cost=True,
            ours="read",
            title="sample them with the string, and read `batch['text']`",
        )


def keys(folder: Path) -> None:
    """The first write, which makes the files, is not timed."""
    counts, writes = (sized(10_000, 300), 100), 50
    stores = {}
    batches = {n: {f"key{i}": np.zeros((8, 4), np.float32) for i in range(n)} for n in counts}

    def start(count: int) -> None:
        if count in stores:
            stores.pop(count).close()
        stores[count] = tdstore.open(folder / str(count), "w", flush_interval=None)
        stores[count].extend(batches[count])

    def write(count: int) -> None:
        for _ in range(writes):
            stores[count].extend(batches[count])

    title = "the next 50 extends of a new store, for each of 10,000 keys"
    contenders = {str(count): partial(write, count) for count in counts}
    times = compare(title, contenders, 3, before={str(n): partial(start, n) for n in counts})
    many, few = (times[str(count)] / count / writes for count in counts)
    record(title, many, "for each of 100", few, must=3, aim=1, cost=True)
    for store in stores.values():
        store.close()


def streams(folder: Path) -> None:
    """The ring has wrapped, and episodes of 40 steps end at different times."""
    count, steps = sized(16_384, 64), itertools.count()
    random = np.random.default_rng(0)
    phases = random.integers(40, size=count)
    obs = random.standard_normal((count, 17), np.float32)
    action = random.standard_normal((count, 6), np.float32)
    rows = [
        {"obs": obs, "action": action, "next": {"obs": obs, "done": (phases + step) % 40 == 0}}
        for step in range(40)
    ]
    with tdstore.open(folder / "store", "x", capacity=64 * count) as store:

        def write() -> None:
            store.extend_streams(rows[next(steps) % 40])

        for _ in range(100):
            write()
        store.flush()
        sampler = tdstore.SliceSampler(store, 32, 8, by="episode")
        sampler.sample()
        title = "32 slices by episode after a write to 16,384 streams"
        contenders = {"that write": write, "tdstore": sampler.sample}
        compare(title, contenders, 200).record("that write", must=3, aim=1, cost=True)


if __name__ == "__main__":
    run(strings, keys, streams)
