"""Prints what a new process pays, in microseconds, as JSON. startup.py runs it on a state store."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial

taken: dict[str, list[float]] = {}


def timed(name: str, call: Callable[[], object], times: int = 2) -> object:
    results = []
    for _ in range(times):
        start = time.perf_counter()
        results.append(call())
        taken.setdefault(name, []).append((time.perf_counter() - start) * 1e6)
    return results[0]


def first_sample(make: Callable) -> Callable[[], object]:
    made = []

    def sample() -> object:
        if not made:
            made.append(make())
        return made[0].sample()

    return sample


torch, _, tdstore = (
    timed(f"`import {name}`", partial(importlib.import_module, name), 1)
    for name in ("torch", "tensordict", "tdstore")
)
torch.set_num_threads(1)
tdstore.set_num_threads(1)

store = timed("`open`", partial(tdstore.open, sys.argv[1], "r+"))
timed("`sample`", partial(store.sample, 256))
timed("`add`", partial(store.add, store[0]))
uniform, slices = partial(tdstore.UniformSampler, store, 256), partial(tdstore.SliceSampler, store)
for name, make in {
    "without replacement": partial(uniform, replacement=False),
    "3-step": partial(uniform, n_step=3),
    "prioritized": partial(tdstore.PrioritizedSampler, store, 256),
    "slices": partial(slices, 32, 8),
    "slices by episode": partial(slices, 32, 8, by="episode"),
    "slices by priority": partial(slices, 32, 8, by="priority"),
}.items():
    timed(f"a sampler and its batch: {name}", first_sample(make))

row = store[0]
with timed(
    "`open` of a new store", partial(tdstore.open, sys.argv[2], "w", capacity=10**6), 1
) as new:
    timed("`add` to a new store", partial(new.add, row))
print(json.dumps(taken))
