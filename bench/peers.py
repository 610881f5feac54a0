"""tdstore beside TorchRL, tensordict and NumPy, on one thread and with all safety on."""

import argparse
import itertools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import adapters
import numpy as np
import torch
from measure import Call, compare, use_one_thread
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer

import tdstore

BATCH = 256
STATE_ROWS = 1_000_000
PIXEL_ROWS = 20_000


def state_rows(count: int) -> TensorDict:
    last = (torch.arange(count) % 500 == 499)[:, None]
    after = {
        "observation": torch.randn(count, 17),
        "reward": torch.randn(count, 1),
        "done": last,
        "terminated": last.clone(),
    }
    rows = {
        "observation": torch.randn(count, 17),
        "action": torch.randn(count, 6),
        "episode": torch.arange(count) // 500,
        "next": after,
    }
    return TensorDict(rows, [count])


def pixel_rows(count: int) -> TensorDict:
    frames = torch.randint(256, (2, count, 4, 84, 84), dtype=torch.uint8)
    after = {
        "pixels": frames[1],
        "reward": torch.randn(count, 1),
        "done": torch.zeros(count, 1, dtype=torch.bool),
    }
    return TensorDict({"pixels": frames[0], "action": torch.arange(count), "next": after}, [count])


def memmap_buffer(rows: int, folder: Path, kind: type = ReplayBuffer) -> ReplayBuffer:
    return kind(
        storage=LazyMemmapStorage(rows, scratch_dir=tempfile.mkdtemp(dir=folder)), batch_size=BATCH
    )


def fill(extend: Callable[[TensorDict], object], piece: TensorDict, rows: int) -> None:
    for _ in range(rows // len(piece)):
        extend(piece)


def state(folder: Path) -> None:
    store = tdstore.open(folder / "store", "x", capacity=STATE_ROWS)
    buffers = {}
    for kind in (TensorDictReplayBuffer, ReplayBuffer):
        buffers[f"TorchRL {kind.__name__}, RAM"] = kind(
            storage=LazyTensorStorage(STATE_ROWS), batch_size=BATCH
        )
        buffers[f"TorchRL {kind.__name__}, memmap"] = memmap_buffer(STATE_ROWS, folder, kind)
    batch = state_rows(1000)
    for target in (store, *buffers.values()):
        fill(target.extend, batch.clone(), STATE_ROWS * 3 // 2)
    store.flush()
    os.sync()

    arrays = {key: value.numpy() for key, value in store[:].items(True, True)}
    generator = np.random.default_rng(0)

    def numpy_take() -> object:
        index = generator.integers(STATE_ROWS, size=BATCH)
        return {key: array.take(index, axis=0) for key, array in arrays.items()}

    samplers: dict[str, Call] = {
        "tdstore": partial(store.sample, BATCH),
        "NumPy take per key": numpy_take,
    }
    compare(
        "state: sample 256",
        samplers | {name: buffer.sample for name, buffer in buffers.items()},
        40,
        200,
    )
    targets = {"tdstore": store} | buffers
    # Each gets its own copy, because TensorDictReplayBuffer adds a key to what it is given.
    compare(
        "state: add one row",
        {name: partial(target.add, batch[0].clone()) for name, target in targets.items()},
        40,
        200,
    )
    compare(
        "state: extend by 1,000",
        {name: partial(target.extend, batch.clone()) for name, target in targets.items()},
        40,
        200,
    )
    store.close()


def pixels(folder: Path) -> None:
    piece = pixel_rows(PIXEL_ROWS // 100)
    stores: list[tdstore.Store] = []
    buffers: list[ReplayBuffer] = []

    def new_store() -> None:
        if stores:
            stores.pop().close()
        stores.append(tdstore.open(folder / "store", "w", capacity=PIXEL_ROWS))
        os.sync()

    def new_buffer() -> None:
        buffers.clear()
        shutil.rmtree(folder / "scratch", ignore_errors=True)
        (folder / "scratch").mkdir()
        buffers.append(memmap_buffer(PIXEL_ROWS, folder / "scratch"))
        os.sync()

    compare(
        "pixels: first fill",
        {
            "tdstore": lambda: fill(stores[0].extend, piece, PIXEL_ROWS),
            "TorchRL memmap": lambda: fill(buffers[0].extend, piece, PIXEL_ROWS),
        },
        rounds=3,
        before={"tdstore": new_store, "TorchRL memmap": new_buffer},
    )
    (store,), (buffer,) = stores, buffers
    for target in (store, buffer):
        fill(target.extend, piece, PIXEL_ROWS // 2)
    store.flush()
    os.sync()
    compare(
        "pixels: sample 256",
        {"tdstore": partial(store.sample, BATCH), "TorchRL memmap": buffer.sample},
        10,
        20,
    )

    def write_new_rows(target: tdstore.Store | ReplayBuffer) -> None:
        os.sync()
        target.extend(piece)

    # Reopened without the background flusher, which could otherwise do the timed work early.
    store.close()
    store = tdstore.open(folder / "store", "r+", flush_interval=None)
    compare(
        "pixels: make 1% new rows durable",
        {
            "tdstore": store.flush,
            "TorchRL dumps, with no fsync": partial(buffer.dumps, folder / "dump"),
        },
        rounds=7,
        before={
            "tdstore": partial(write_new_rows, store),
            "TorchRL dumps, with no fsync": partial(write_new_rows, buffer),
        },
    )
    store.close()

    def reopen() -> None:
        with tdstore.open(folder / "store", "r+") as reopened:
            reopened.sample(BATCH)

    def reload() -> None:
        loaded = ReplayBuffer(storage=LazyMemmapStorage(PIXEL_ROWS), batch_size=BATCH)
        loaded.loads(folder / "dump")
        loaded.sample()

    compare(
        "pixels: reopen and sample once",
        {"tdstore": reopen, "TorchRL loads": reload},
        5,
        before={"tdstore": os.sync},
    )


def keys(folder: Path) -> None:
    def wide(count: int) -> TensorDict:
        return TensorDict({f"key{i}": torch.randn(16, 4) for i in range(count)}, [16])

    with tdstore.open(folder / "thirty", "x") as store:
        store.extend(wide(30))
        mapped = wide(30).memmap(folder / "stock")
        compare(
            "one row of 30 keys",
            {"tdstore": lambda: store[0], "tensordict memmap": lambda: mapped[0]},
            20,
            100,
        )
    tdstore.save(wide(1000), folder / "save")
    loaders = {"tdstore": tdstore.load, "load_memmap": TensorDict.load_memmap}
    compare(
        "load 1,000 keys",
        {name: partial(load, folder / "save") for name, load in loaders.items()},
        15,
    )
    with tdstore.open(folder / "wide", "x") as store:
        store.extend(wide(10_000))
    compare(
        "open a store of 10,000 keys and read one",
        {
            "tdstore": lambda: tdstore.open(folder / "wide").take([0], keys=["key5000"]),
            "load_memmap": lambda: TensorDict.load_memmap(folder / "wide")["key5000"][0],
        },
        rounds=5,
    )


def peak_anonymous_megabytes(call: Call) -> float:
    """Above the level at the start, polled each millisecond."""

    def current() -> float:
        fields = Path("/proc/self/status").read_text().split()
        return int(fields[fields.index("RssAnon:") + 1]) / 1000

    levels, done = [current()], threading.Event()

    def poll() -> None:
        while not done.wait(0.001):
            levels.append(current())

    poller = threading.Thread(target=poll)
    poller.start()
    call()
    done.set()
    poller.join()
    return max(*levels, current()) - levels[0]


def memory(folder: Path) -> None:
    store = tdstore.open(folder / "store", "x", flush_interval=None)
    fill(store.extend, pixel_rows(200), 36_000)
    steps: dict[str, Call] = {
        "flush": store.flush,
        "verify": store.verify,
        "snapshot": partial(store.snapshot, folder / "snapshot"),
        "open and sample": lambda: tdstore.open(folder / "snapshot").sample(BATCH),
        "save": partial(tdstore.save, store.view(), folder / "save"),
        "load and read": lambda: tdstore.load(folder / "save")["pixels"].max(),
    }
    print("\nextra anonymous memory on 2 GB of pixels")
    for name, step in steps.items():
        print(f"  {name:44} {peak_anonymous_megabytes(step):9.1f} MB", flush=True)
    store.close()


def torchrl(folder: Path) -> None:
    adapters.against_torchrl(folder, state_rows)


def sb3(folder: Path) -> None:
    adapters.against_sb3(folder)


def main() -> None:
    groups = {group.__name__: group for group in (memory, state, pixels, keys, torchrl, sb3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(groups)}")
    chosen = parser.parse_args().groups or list(groups)
    for unknown in itertools.filterfalse(groups.__contains__, chosen):
        parser.error(f"no group {unknown!r}")
    use_one_thread()
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            groups[name](Path(folder))


if __name__ == "__main__":
    main()
