"""Many keys, and whole TensorDicts: reading, loading and saving."""

import os
import shutil
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from measure import Call, compare, run, sized
from tensordict import TensorDict
from workloads import wide_rows

import tdstore


def one_row(folder: Path) -> None:
    with tdstore.open(folder / "store", "x") as store:
        store.extend(wide_rows(30))
        mapped = wide_rows(30).memmap(folder / "stock")
        readers = {"tdstore": lambda: store[0], "memmap `td[0]`": lambda: mapped[0]}
        compare("one row of 30 keys", readers, 20, 50).record("memmap", must=5, aim=10)


def load(folder: Path) -> None:
    tdstore.save(wide_rows(sized(1000, 10)), folder / "save", sync=False)
    loaders = {"tdstore": tdstore.load, "`load_memmap`": TensorDict.load_memmap}
    calls = {name: partial(call, folder / "save") for name, call in loaders.items()}
    compare("load 1,000 keys", calls, 15, keep=True).record("`load", must=4, aim=10)


def open_wide(folder: Path) -> None:
    with tdstore.open(folder / "wide", "x") as store:
        store.extend(wide_rows(sized(10_000, 10)))
    readers = {
        "tdstore": lambda: tdstore.open(folder / "wide").take([0], keys=["key5"]),
        "`load_memmap`": lambda: TensorDict.load_memmap(folder / "wide")["key5"][0],
    }
    compare("open a store of 10,000 keys and read one", readers, 5).record("`load", must=100)


def save(folder: Path) -> None:
    model = torch.nn.Transformer(sized(512, 16), batch_first=True)
    flat, tree = model.state_dict(), TensorDict.from_module(model).detach()
    arrays = [tensor.numpy() for tensor in flat.values()]
    path = folder / "out" / "weights"

    def plain_write() -> None:
        with path.open("wb", buffering=0) as file:
            for array in arrays:
                file.write(array)

    def start_afresh() -> None:
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        os.sync()

    peers: dict[str, Call] = {
        "safetensors": partial(safetensors.torch.save_file, flat, path),
        "`torch.save`": partial(torch.save, flat, path),
        "`td.memmap`": partial(tree.memmap, path),
    }
    savers = {"tdstore": partial(tdstore.save, tree, path, sync=False), **peers}
    savers["plain `write`"] = plain_write
    title = "save an `nn.Transformer`, unsynced"
    times = compare(title, savers, 15, before=dict.fromkeys(savers, start_afresh))
    for peer in peers:
        times.record(peer, must=1, mean=True)
    times.record("plain", cost=True, mean=True)


if __name__ == "__main__":
    run(one_row, load, open_wide, save)
