"""Samplers on the state workload, beside TorchRL's and cpprb's."""

import os
import tempfile
from functools import partial
from pathlib import Path

import cpprb
import torch
from measure import Call, compare, use_one_thread
from peers import BATCH, STATE_ROWS, fill, state_rows
from tensordict import TensorDict
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    PrioritizedSampler,
    ReplayBuffer,
    SliceSampler,
)

import tdstore


def wrapped(extend: Call, piece: TensorDict) -> None:
    fill(extend, piece, STATE_ROWS * 6 // 5)


def torchrl_buffers(folder: Path, piece: TensorDict, sampler: Call) -> dict[str, ReplayBuffer]:
    storages = {
        "RAM": LazyTensorStorage(STATE_ROWS),
        "memmap": LazyMemmapStorage(STATE_ROWS, scratch_dir=tempfile.mkdtemp(dir=folder)),
    }
    buffers = {
        f"TorchRL, {name}": ReplayBuffer(storage=storage, sampler=sampler(), batch_size=BATCH)
        for name, storage in storages.items()
    }
    for buffer in buffers.values():
        wrapped(buffer.extend, piece)
    return buffers


def slices(folder: Path, store: tdstore.Store, piece: TensorDict) -> None:
    cached = partial(SliceSampler, slice_len=8, end_key=("next", "done"), cache_values=True)
    buffers = torchrl_buffers(folder, piece, cached)
    interleaved = tdstore.open(folder / "interleaved", "x", capacity=STATE_ROWS)
    by_time = state_rows(8000).reshape(16, 500).permute(1, 0).reshape(-1)
    wrapped(partial(interleaved.extend, stream=torch.arange(8000) % 16), by_time)
    interleaved.flush()
    os.sync()
    sampler = tdstore.SliceSampler(store, 32, 8)
    ours = {
        "tdstore": sampler.sample,
        "our uniform sample of 256": partial(store.sample, BATCH),
        "ours, a length of 7 or 8 for each": tdstore.SliceSampler(store, 32, [7, 8] * 16).sample,
        "ours, by episode": tdstore.SliceSampler(store, 32, 8, "episode").sample,
        "ours, by priority": tdstore.SliceSampler(store, 32, 8, "priority").sample,
        "ours, 16 interleaved envs": tdstore.SliceSampler(interleaved, 32, 8).sample,
        "ours, 256 transitions of 3 steps": tdstore.UniformSampler(store, BATCH, n_step=3).sample,
        "ours, 256 without replacement": tdstore.UniformSampler(store, BATCH, False).sample,
    }
    compare("32 slices of 8", ours | {name: b.sample for name, b in buffers.items()}, 15, 100)
    interleaved.close()

    episode = piece[:500].clone()

    def extend_then(extend: Call, sample: Call) -> Call:
        return lambda: (extend(episode), sample())

    compare(
        "extend by 500, then 32 slices of 8",
        {"tdstore": extend_then(store.extend, sampler.sample)}
        | {name: extend_then(buffer.extend, buffer.sample) for name, buffer in buffers.items()},
        10,
        40,
    )


def priorities(folder: Path, store: tdstore.Store, piece: TensorDict) -> None:
    buffers = torchrl_buffers(folder, piece, partial(PrioritizedSampler, STATE_ROWS, 0.6, 0.4))
    arrays = {key: value.numpy() for key, value in piece.flatten_keys("_").items()}
    columns = {key: {"shape": a.shape[1:] or 1, "dtype": a.dtype} for key, a in arrays.items()}
    peer = cpprb.PrioritizedReplayBuffer(STATE_ROWS, columns, alpha=0.6)
    wrapped(lambda _: peer.add(**arrays), piece)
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
        20,
        100,
    )


def main() -> None:
    use_one_thread()
    piece = state_rows(10_000)
    with (
        tempfile.TemporaryDirectory() as folder,
        tdstore.open(Path(folder) / "store", "x", capacity=STATE_ROWS) as store,
    ):
        wrapped(store.extend, piece)
        store.flush()
        slices(Path(folder), store, piece)
        priorities(Path(folder), store, piece)


if __name__ == "__main__":
    main()
