"""The anonymous memory that whole-store operations take, on 2 GB of pixels."""

from functools import partial
from pathlib import Path

from measure import Call, peak_anonymous_bytes, record_row, run, sized
from report import cells
from workloads import BATCH, fill, pixel_rows

import tdstore

LIMIT_BYTES = 100e6


def main(folder: Path) -> None:
    with tdstore.open(folder / "store", "x", flush_interval=None) as store:
        fill(store.extend, pixel_rows(200), sized(36_000, 400))
        steps: dict[str, Call] = {
            "flush": store.flush,
            "verify": store.verify,
            "snapshot": partial(store.snapshot, folder / "snapshot"),
            "open and sample 256": lambda: tdstore.open(folder / "snapshot").sample(BATCH),
            "save": lambda: tdstore.save(store.view(), folder / "save", sync=False),
            "load and read": lambda: tdstore.load(folder / "save")["pixels"].max(),
        }
        for name, step in steps.items():
            peak = peak_anonymous_bytes(step)
            record_row(
                {
                    "Operation": name,
                    "Rise in anonymous memory": cells.size(peak),
                    "Limit": cells.size(LIMIT_BYTES),
                    "Result": cells.MET if peak < LIMIT_BYTES else cells.MISSED,
                }
            )


if __name__ == "__main__":
    run(main)
