"""prefetch on pixels, beside its floors and TorchRL. With no GPU it measures the overlap alone."""

import argparse
import logging
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from measure import Call, compare, sized
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer
from workloads import BATCH, PIXEL_ROWS, fill, pixel_rows

import tdstore

# So many to a timed call that what was drawn ahead between calls counts for little.
BATCHES = sized(100, 3)


def repeated(step: Call, device: torch.device) -> Call:
    def call() -> None:
        for _ in range(BATCHES):
            step()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    return call


def settled(calls: dict[str, Call]) -> dict[str, Call]:
    """Lets the threads of the contender before finish what they were drawing ahead."""
    return dict.fromkeys(calls, partial(time.sleep, sized(0.3, 0)))


def torchrl_buffers(chunk: TensorDict, folder: Path, *, pin: bool) -> dict[str, ReplayBuffer]:
    buffers = {}
    for name, storage in (
        ("RAM", LazyTensorStorage(PIXEL_ROWS)),
        ("memmap", LazyMemmapStorage(PIXEL_ROWS, scratch_dir=folder / "torchrl")),
    ):
        for depth in (2, 8):
            buffer = ReplayBuffer(storage=storage, batch_size=BATCH, pin_memory=pin, prefetch=depth)
            buffers[f"TorchRL {name}, prefetch={depth}{', pin_memory' * pin}"] = buffer
        fill(buffer.extend, chunk, PIXEL_ROWS)
    return buffers


def to_device(store: tdstore.Store, buffers: dict[str, ReplayBuffer], device: torch.device) -> None:
    sampler = tdstore.UniformSampler(store, BATCH)
    size = sampler.sample().bytes()
    pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    target = torch.empty(size, dtype=torch.uint8, device=device)
    floors: dict[str, Call] = {
        "floor: the gather alone": sampler.sample,
        "floor: a pinned copy alone": partial(target.copy_, pinned, non_blocking=True),
    }
    # Of the tensors, since TensorDict.to would wait for its copy.
    peers: dict[str, Call] = {
        name: lambda buffer=buffer: [
            tensor.to(device, non_blocking=True) for tensor in buffer.sample().values(True, True)
        ]
        for name, buffer in buffers.items()
    }
    with tdstore.prefetch(sampler, device) as batches:
        steps = {"tdstore": batches.__next__} | floors | peers
        calls = {name: repeated(step, device) for name, step in steps.items()}
        medians = compare(f"pixels: {BATCHES} batches to {device}", calls, 5, before=settled(calls))
    ours = medians["tdstore"]
    print(
        f"{size * BATCHES / ours / 1000:.1f} GB/s, which is "
        f"{max(map(medians.get, floors)) / ours:.0%} of the lower floor (the target is 85%) and "
        f"{min(map(medians.get, peers)) / ours:.1f}x the best of TorchRL (the target is 3x)"
    )


def overlap(store: tdstore.Store, buffers: dict[str, ReplayBuffer]) -> None:
    """A training step on one core, made about as long as a draw, so that 2x is the most to gain."""
    sampler = tdstore.UniformSampler(store, BATCH)
    square = torch.rand(256, 256)

    def seconds(step: Call) -> float:
        step()
        start = time.perf_counter()
        repeated(step, square.device)()
        return time.perf_counter() - start

    products = max(1, round(seconds(sampler.sample) / seconds(partial(square.mm, square))))

    def train(draw: Call) -> None:
        draw()
        for _ in range(products):
            square.mm(square)

    with tdstore.prefetch(sampler) as batches:
        sources = {
            "tdstore": batches.__next__,
            "our sampler by itself": sampler.sample,
            "the training alone": lambda: None,
            **{name: buffer.sample for name, buffer in buffers.items()},
        }
        calls = {
            name: repeated(partial(train, one), square.device) for name, one in sources.items()
        }
        times = compare(f"pixels: {BATCHES} steps of training", calls, 3, before=settled(calls))
    line = partial(times.record, title="A step with `prefetch`", per=BATCHES)
    line("TorchRL")
    line("our sampler")
    line("the training", cost=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cpu", type=torch.device)
    device = parser.parse_args().device
    logging.getLogger("torchrl").setLevel(logging.ERROR)
    chunk = pixel_rows(PIXEL_ROWS // 100)
    with tempfile.TemporaryDirectory() as folder:
        store = tdstore.open(Path(folder, "store"), "x", capacity=PIXEL_ROWS)
        fill(store.extend, chunk, PIXEL_ROWS * 3 // 2)
        store.flush()
        buffers = torchrl_buffers(chunk, Path(folder), pin=device.type != "cpu")
        os.sync()
        for threads in [1] if device.type == "cpu" else sorted({1, tdstore.get_num_threads()}):
            print(f"\nWith {threads} thread(s) to a copy")
            torch.set_num_threads(threads)
            tdstore.set_num_threads(threads)
            if device.type == "cpu":
                overlap(store, buffers)
            else:
                to_device(store, buffers, device)
        store.close()


if __name__ == "__main__":
    main()
