"""Time and memory at ten times the usual rows, keys, episodes and batch."""

import os
import shutil
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from measure import Call, compare, peak_anonymous_bytes, record_row, run, sized
from report import cells
from workloads import BATCH, STATE_ROWS, fill, state_rows, wide_rows

import tdstore

# Halfway, on a log scale, to growing by another factor of ten. Less can be the caches' doing.
TOLERANCE = 10**0.5
# Below this, the allocator's own habits decide what a call seems to take.
NOISE_BYTES = 1e6


@dataclass(frozen=True)
class Size:
    rows: int = STATE_ROWS
    episode_length: int = 500
    more_keys: int = 0  # of 16 bytes, beside the seven of a state row
    batch: int = BATCH


USUAL, WIDE = Size(), Size(rows=sized(10_000, 5000), more_keys=sized(93, 1))
AXES = {
    "rows": (USUAL, Size(rows=10 * STATE_ROWS, episode_length=5000)),
    "keys": (WIDE, replace(WIDE, more_keys=sized(993, 3))),
    "episodes": (USUAL, Size(episode_length=50)),
    "batch": (USUAL, Size(batch=10 * BATCH)),
}


@dataclass
class Operation:
    call: Call
    work: str  # the axes that its work grows with
    rounds: int = 5
    calls: int = 1
    before: Call = field(default=lambda: None)


def full_store(path: Path, size: Size) -> tdstore.Store:
    chunk = state_rows(5000).update(wide_rows(size.more_keys, 5000))
    ends = (torch.arange(5000) + 1) % size.episode_length == 0
    chunk["next", "done"][:, 0] = chunk["next", "terminated"][:, 0] = ends
    # With no background flusher, which would do some of the timed flush's work.
    store = tdstore.open(path, "x", capacity=size.rows, flush_interval=None)
    fill(store.extend, chunk, size.rows + len(chunk))
    store.flush()
    return store


def operations(store: tdstore.Store, size: Size) -> dict[str, Operation]:
    """Those that read come first, so that they see the episodes as they were filled."""
    out, saved = store.path.with_suffix(".out"), store.path.with_suffix(".saved")
    row, batch = store[0], store[: size.batch]
    ids = torch.randperm(size.rows // 10)[: size.batch]
    errors = torch.rand(len(ids))

    def remove(path: Path) -> None:
        shutil.rmtree(path, ignore_errors=True)

    def create() -> None:
        tdstore.open(out, "x", capacity=size.rows, example=row).close()

    def first_batch(make: Call) -> object:
        with tdstore.open(store.path) as handle:
            return make(handle).sample()

    def save() -> None:
        tdstore.save(tdstore.load(store.path), saved, sync=False)

    def newest() -> torch.Tensor:
        return store.write_count - 1 - ids

    def warm(make: Call) -> tdstore.Sampler:
        sampler = make(store)
        sampler.sample()
        return sampler

    def steady(call: Call, work: str = "keys batch") -> Operation:
        return Operation(call, work, calls=20)

    slices = partial(tdstore.SliceSampler, num_slices=size.batch // 8, length=8)
    uniform = partial(tdstore.UniformSampler, batch_size=size.batch)
    # With what each must read before its first batch.
    samplers = {
        "uniform": (uniform, ""),
        "without replacement": (partial(uniform, replacement=False), ""),
        "3-step": (partial(uniform, n_step=3), ""),
        "prioritized": (partial(tdstore.PrioritizedSampler, batch_size=size.batch), "rows"),
        "slices": (slices, ""),
        "slices by episode": (partial(slices, by="episode"), "episodes"),
        "slices by priority": (partial(slices, by="priority"), "rows"),
    }
    clear = partial(remove, out)
    return {
        "create": Operation(create, "keys", 3, before=clear),
        "open": Operation(lambda: tdstore.open(store.path).close(), ""),
        **{
            f"open, and first batch: {name}": Operation(
                partial(first_batch, make), f"keys batch {reads}", 3
            )
            for name, (make, reads) in samplers.items()
        },
        **{f"sample: {name}": steady(warm(make).sample) for name, (make, _) in samplers.items()},
        "`episodes`": Operation(lambda: store.episodes, "episodes"),
        "`verify`": Operation(store.verify, "rows keys", 1),
        "`snapshot`": Operation(partial(store.snapshot, out), "rows keys", 1, before=clear),
        "`save`, unsynced": Operation(save, "rows keys", 1, before=partial(remove, saved)),
        "`load`": Operation(partial(tdstore.load, saved), "keys"),
        "`update_priority`": steady(lambda: store.update_priority(newest(), errors), "batch"),
        "`add`": steady(partial(store.add, row), "keys"),
        "`extend`": steady(partial(store.extend, batch)),
        "`update`": steady(lambda: store.update(newest(), batch[: len(ids)])),
        "`flush` of a batch": Operation(
            store.flush, "keys batch", before=lambda: (os.sync(), store.extend(batch))
        ),
    }


def peak_bytes(operation: Operation) -> int:
    operation.before()
    return peak_anonymous_bytes(operation.call)


def cell(usual: float, tenfold: float, unit: Call, work: int, noise: float = 0) -> str:
    text = f"{unit(usual)} → {unit(tenfold)}"
    too_much = tenfold > max(usual, noise) * work * TOLERANCE
    return f"{text} {cells.MISSED}" if too_much else text + " †" * (work > 1)


def main(folder: Path) -> None:
    times: dict[str, dict[str, str]] = {}
    peaks: dict[str, dict[str, str]] = {}
    for axis, sizes in AXES.items():
        (folder / axis).mkdir()
        stores = [full_store(folder / axis / str(i), size) for i, size in enumerate(sizes)]
        usual, tenfold = map(operations, stores, sizes)
        for name in usual:
            pair = {"usual": usual[name], "ten times": tenfold[name]}
            work = 10 if axis in usual[name].work.split() else 1
            peak = cell(*map(peak_bytes, pair.values()), cells.size, work, NOISE_BYTES)
            taken = compare(
                f"{axis}: {name}",
                {label: operation.call for label, operation in pair.items()},
                usual[name].rounds,
                usual[name].calls,
                {label: operation.before for label, operation in pair.items()},
            )
            time = cell(*taken.values(), cells.duration, work)
            times.setdefault(name, {"Time": name})[f"10x {axis}"] = time
            peaks.setdefault(name, {"Rise in anonymous memory": name})[f"10x {axis}"] = peak
        for store in stores:
            store.close()
        shutil.rmtree(folder / axis)
    for row in (*times.values(), *peaks.values()):
        record_row(row)


if __name__ == "__main__":
    run(main)
