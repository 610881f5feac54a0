"""Windows and future goals on the state workload, over plain samples of our own."""

import os
from functools import partial
from pathlib import Path

import torch
from measure import compare, run
from tensordict import TensorDict
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore

ENVS = 16
WINDOWS = {"observation": [-1, 0], "action": range(16)}


def bytes_of(batch: TensorDict) -> int:
    return sum(value.nbytes for value in batch.values(True, True))


class Envs:
    """Environments that step together, and whose episodes end at different times.

    With `autoreset`, each leaves out the step after an episode's end, as Gymnasium's do. Their rows
    are then unevenly spaced.
    """

    def __init__(self, path: Path, length: int, *, autoreset: bool = False) -> None:
        self.store = tdstore.open(path, "x", capacity=STATE_ROWS, flush_interval=None)
        period = length + autoreset
        self.rows = state_rows(period * ENVS).reshape(period, ENVS)
        phase = (torch.arange(period)[:, None] + torch.arange(ENVS) * period // ENVS) % period
        self.rows["next", "done"] = (phase == length - 1)[..., None]
        self.valid = phase < length
        streams = torch.arange(ENVS).expand(period, ENVS)[self.valid]
        extend = partial(self.store.extend, stream=streams)
        fill(extend, self.rows[self.valid], STATE_ROWS * 6 // 5)
        self.store.flush()
        os.sync()
        self.time = 0

    def step(self) -> None:
        self.store.extend_streams(self.rows[self.time], valid=self.valid[self.time])
        self.time = (self.time + 1) % len(self.valid)


def time_windows(title: str, store: tdstore.Store, ready_made: tdstore.Store) -> None:
    sampler = tdstore.UniformSampler(store, BATCH, windows=WINDOWS, keys=list(WINDOWS))
    rows = bytes_of(sampler.sample()) // bytes_of(store.sample(1))
    plain, floor = f"our sample of {rows} rows, as many bytes", "those items, stored ready-made"
    contenders = {
        "tdstore": sampler.sample,
        plain: partial(store.sample, rows),
        floor: partial(ready_made.sample, BATCH),
    }
    times = compare(title, contenders, 15, 100)
    times.record(plain, must=2, aim=1, cost=True).record(floor, cost=True)


def windows(folder: Path) -> None:
    title = "256 windows of 2 observations and 16 actions"
    with (
        tdstore.open(folder / "store", "x", capacity=STATE_ROWS) as store,
        tdstore.open(folder / "ready-made", "x", capacity=STATE_ROWS) as ready_made,
    ):
        fill(store.extend, state_rows(10_000), STATE_ROWS * 6 // 5)
        items = tdstore.UniformSampler(store, 10_000, windows=WINDOWS, keys=list(WINDOWS)).sample()
        fill(ready_made.extend, items.exclude("index"), STATE_ROWS)
        store.flush()
        ready_made.flush()
        os.sync()
        time_windows(title, store, ready_made)
        with Envs(folder / "interleaved", 500).store as interleaved:
            time_windows(f"{title}, from {ENVS} interleaved envs", interleaved, ready_made)


def goals(folder: Path) -> None:
    """The environments take a step before each sample, so the sampler has new rows to take in."""
    for length, autoreset in ((50, False), (1000, False), (50, True), (1000, True)):
        envs = Envs(folder / f"{length}-{autoreset}", length, autoreset=autoreset)
        sampler = tdstore.UniformSampler(envs.store, BATCH, future=["observation"])
        plain = "our uniform sample of 256"
        contenders = {"tdstore": sampler.sample, plain: partial(envs.store.sample, BATCH)}
        title = f"256 rows with future goals, {ENVS} live envs, episodes of {length:,}"
        title += ", without their autoreset steps" if autoreset else ""
        times = compare(title, contenders, 1500, before=dict.fromkeys(contenders, envs.step))
        times.record(plain, must=2.5, aim=1.5, cost=True)
        envs.store.close()


if __name__ == "__main__":
    run(windows, goals)
