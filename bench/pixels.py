"""The life of a ring of pixels, beside TorchRL's memmap storage."""

import os
import shutil
from functools import partial
from pathlib import Path

from measure import compare, run
from peers import memmap_buffer
from torchrl.data import LazyMemmapStorage, ReplayBuffer
from workloads import BATCH, PIXEL_ROWS, fill, pixel_rows, read_into_cache

import tdstore


def main(folder: Path) -> None:
    chunk = pixel_rows(PIXEL_ROWS // 100)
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

    def new_files() -> None:
        shutil.rmtree(folder / "plain", ignore_errors=True)
        (folder / "plain").mkdir()
        os.sync()

    def write_files() -> None:
        for number, column in enumerate(chunk.values(include_nested=True, leaves_only=True)):
            with (folder / "plain" / str(number)).open("wb", buffering=0) as file:
                for _ in range(PIXEL_ROWS // len(chunk)):
                    file.write(column.numpy())

    compare(
        "pixels: first fill",
        {
            "tdstore": lambda: fill(stores[0].extend, chunk, PIXEL_ROWS),
            "TorchRL memmap": lambda: fill(buffers[0].extend, chunk, PIXEL_ROWS),
            "plain `write`": write_files,
        },
        rounds=7,
        before={"tdstore": new_store, "TorchRL memmap": new_buffer, "plain `write`": new_files},
    ).record("TorchRL", must=3, aim=8, mean=True).record("plain", cost=True)
    new_files()
    (store,), (buffer,) = stores, buffers
    for target in (store, buffer):
        fill(target.extend, chunk, PIXEL_ROWS // 2)
    store.flush()
    os.sync()
    compare(
        "pixels: sample 256",
        {"tdstore": partial(store.sample, BATCH), "TorchRL memmap": buffer.sample},
        10,
        20,
    ).record("TorchRL", must=5, aim=10)

    def write_new_rows(target: tdstore.Store | ReplayBuffer) -> None:
        os.sync()
        target.extend(chunk)

    # Reopened without the background flusher, which could otherwise do the timed work early.
    store.close()
    store = tdstore.open(folder / "store", "r+", flush_interval=None)
    compare(
        "pixels: make 1% new rows durable",
        {
            "tdstore": store.flush,
            "TorchRL dumps, with no fsync": partial(buffer.dumps, folder / "dump"),
        },
        rounds=5,
        before={
            "tdstore": partial(write_new_rows, store),
            "TorchRL dumps, with no fsync": partial(write_new_rows, buffer),
        },
    ).record("TorchRL", must=20, aim=100, mean=True)
    columns = [column.numpy() for column in chunk.values(include_nested=True, leaves_only=True)]
    files = [
        os.open(folder / "plain" / str(i), os.O_RDWR | os.O_CREAT) for i in range(len(columns))
    ]

    def write_and_sync() -> None:
        for file, column in zip(files, columns, strict=True):
            os.pwrite(file, column, 0)
        for file in files:
            os.fdatasync(file)

    write_and_sync()
    compare(
        "pixels: write 1% new rows, and make them durable",
        {
            "tdstore": lambda: (store.extend(chunk), store.flush()),
            "`pwrite` and `fdatasync`": write_and_sync,
        },
        rounds=25,
    ).record("`pwrite`", must=1.3, aim=1.05, cost=True, mean=True)
    store.close()

    def reopen() -> tdstore.Store:
        reopened = tdstore.open(folder / "store", "r+")
        reopened.sample(BATCH)
        return reopened

    def reload() -> ReplayBuffer:
        loaded = ReplayBuffer(storage=LazyMemmapStorage(PIXEL_ROWS), batch_size=BATCH)
        loaded.loads(folder / "dump")
        loaded.sample()
        return loaded

    def settle(path: Path) -> None:
        os.sync()
        read_into_cache(path)

    compare(
        "pixels: reopen and sample once",
        {"tdstore": reopen, "TorchRL loads": reload},
        5,
        before={
            "tdstore": partial(settle, folder / "store"),
            "TorchRL loads": partial(settle, folder / "dump"),
        },
        keep=True,
    ).record("TorchRL", must=100, aim=1000)


if __name__ == "__main__":
    run(main)
