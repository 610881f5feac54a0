"""Several workers fill a dataset, each its own positions, and a DataLoader trains a model on it."""

import argparse
import multiprocessing
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import tdstore

CHUNK = 256
SIDE = 16


def preprocess(store: tdstore.Store, start: int) -> None:
    """Stands in for decoding: each image is noise, with one bright row that the label names."""
    count = min(CHUNK, len(store) - start)
    generator = torch.Generator().manual_seed(start)
    label = torch.randint(SIDE, (count,), generator=generator)
    image = torch.randint(160, (count, SIDE, SIDE), dtype=torch.uint8, generator=generator)
    image[torch.arange(count), label] += 90
    store[start : start + count] = {"image": image, "label": label}


def build(path: Path, rows: int) -> None:
    example = {"image": torch.zeros(SIDE, SIDE, dtype=torch.uint8), "label": 0}
    with tdstore.open(path, "w", example=example) as store:
        store.allocate(rows)
        with multiprocessing.Pool(3) as pool:
            pool.map(partial(preprocess, store), range(0, rows, CHUNK))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the dataset")
    parser.add_argument("--rows", type=int, default=50_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    build(arguments.folder / "dataset", arguments.rows)

    store = tdstore.open(arguments.folder / "dataset")
    print(store)
    loader = DataLoader(
        store, batch_size=64, shuffle=True, num_workers=2, collate_fn=tdstore.collate
    )
    model = torch.nn.Linear(SIDE * SIDE, SIDE)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for epoch in range(2):
        correct = 0
        for batch in loader:
            scores = model(batch["image"].flatten(1) / 255 - 0.5)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, batch["label"]).backward()
            optimizer.step()
            correct += int((scores.argmax(1) == batch["label"]).sum())
        print(f"epoch {epoch}  accuracy {correct / len(store):.3f}")


if __name__ == "__main__":
    main()
