"""Samplers on the state workload, beside TorchRL's and cpprb's."""

import os
from functools import partial
from pathlib import Path

import cpprb
import torch
from measure import Call, compare, run
from peers import cpprb_columns, flat_arrays, torchrl_buffers
from tensordict import TensorDict
from torchrl.data import PrioritizedSampler, ReplayBuffer, SliceSampler
from workloads import BATCH, STATE_ROWS, fill, state_rows

import tdstore


def wrapped(extend: Call, chunk: TensorDict) -> None:
    fill(extend, chunk, STATE_ROWS * 6 // 5)


def wrapped_buffers(folder: Path, chunk: TensorDict, sampler: Call) -> dict[str, ReplayBuffer]:
    buffers = torchrl_buffers(STATE_ROWS, folder, sampler=sampler)
    for buffer in buffers.values():
        wrapped(buffer.extend, chunk)
    return buffers


def slices(folder: Path, store: tdstore.Store, chunk: TensorDict) -> None:
    cached = partial(SliceSampler, slice_len=8, end_key=("next", "done"), cache_values=True)
    buffers = wrapped_buffers(folder, chunk, cached)
    interleaved = tdstore.open(folder / "interleaved", "x", capacity=STATE_ROWS)
    by_time = state_rows(8000).reshape(16, 500).permute(1, 0).reshape(-1)
    wrapped(partial(interleaved.extend, stream=torch.arange(8000) % 16), by_time)
    interleaved.flush()
    os.sync()
    sampler = tdstore.SliceSampler(store, 32, 8)
    variants = {
        "32 slices of 7 or 8": tdstore.SliceSampler(store, 32, [7, 8] * 16),
        "32 slices of 8, by episode": tdstore.SliceSampler(store, 32, 8, by="episode"),
        "32 slices of 8, by priority": tdstore.SliceSampler(store, 32, 8, by="priority"),
        "32 slices of 8, from 16 interleaved envs": tdstore.SliceSampler(interleaved, 32, 8),
        "256 transitions of 3 steps": tdstore.UniformSampler(store, BATCH, n_step=3),
        "256 rows without replacement": tdstore.UniformSampler(store, BATCH, replacement=False),
    }
    uniform = "our uniform sample of 256"
    contenders = {"tdstore": sampler.sample, uniform: partial(store.sample, BATCH)}
    contenders |= {name: source.sample for name, source in (variants | buffers).items()}
    times = compare("32 slices of 8", contenders, 15, 100)
    times.record("TorchRL", must=12, aim=30).record(uniform, must=1.5, cost=True)
    for name in variants:
        times.record(uniform, ours=name, title=name, cost=True)
    interleaved.close()

    episode = chunk[:500].clone()

    def extend_then(extend: Call, sample: Call) -> Call:
        return lambda: (extend(episode), sample())

    compare(
        "extend by 500, then 32 slices of 8",
        {"tdstore": extend_then(store.extend, sampler.sample)}
        | {name: extend_then(buffer.extend, buffer.sample) for name, buffer in buffers.items()},
        10,
        20,
    ).record("TorchRL", must=50, aim=100, mean=True)


def priorities(folder: Path, store: tdstore.Store, chunk: TensorDict) -> None:
    buffers = wrapped_buffers(folder, chunk, partial(PrioritizedSampler, STATE_ROWS, 0.6, 0.4))
    arrays = flat_arrays(chunk)
    peer = cpprb.PrioritizedReplayBuffer(STATE_ROWS, cpprb_columns(arrays), alpha=0.6)
    wrapped(lambda _: peer.add(**arrays), chunk)
    sampler = tdstore.PrioritizedSampler(store, BATCH)
    errors = torch.rand(BATCH)

    def torchrl(buffer: ReplayBuffer) -> None:
        buffer.update_priority(buffer.sample(return_info=True)[1]["index"], errors)

    os.sync()
    compare(
        "prioritized sample and update, 256",
        {
            "tdstore": lambda: store.update_priority(sampler.sample()["index"], errors),
            "cpprb": lambda: peer.update_priorities(peer.sample(BATCH)["indexes"], errors.numpy()),
        }
        | {name: partial(torchrl, buffer) for name, buffer in buffers.items()},
        15,
        60,
    ).record("TorchRL", must=5, aim=10).record("cpprb", must=1)


def main(folder: Path) -> None:
    chunk = state_rows(10_000)
    with tdstore.open(folder / "store", "x", capacity=STATE_ROWS) as store:
        wrapped(store.extend, chunk)
        store.flush()
        slices(folder, store, chunk)
        priorities(folder, store, chunk)


if __name__ == "__main__":
    run(main)
