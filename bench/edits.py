"""Editing the keys of a large store, and extending one store from another."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measure import Call, compare, record, run, sized
from report import cells
from workloads import STATE_ROWS, fill, state_rows

import tdstore

REWRITING = "resize, which rewrites it"


def bytes_written(call: Call) -> int:
    """Through mappings or system calls. A filesystem in memory counts only the second kind."""

    def counters() -> list[int]:
        lines = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return [int(lines["write_bytes"]), int(lines["wchar"])]

    os.sync()  # a page that is dirty already would not count again
    before = counters()
    call()
    return max(after - earlier for after, earlier in zip(counters(), before, strict=True))


def keys(folder: Path) -> None:
    """A million rows of 549 bytes in five keys, which take about 600 MB with their marks."""
    rows = 10_000
    chunk = {
        "observation": torch.randn(rows, 64),
        "action": torch.randn(rows, 8),
        "next": {
            "observation": torch.randn(rows, 64),
            "reward": torch.randn(rows),
            "done": torch.rand(rows) < 0.01,
        },
    }
    with tdstore.open(folder / "store", "x", flush_interval=None) as store:
        for _ in range(sized(100, 1)):
            store.extend(chunk)
        store.flush()
        edits = {
            "add_key of 4 MB": partial(store.add_key, "value", 1.0),
            "rename_key": partial(store.rename_key, "value", "return"),
            "drop_key": partial(store.drop_key, "return"),
        }
        written = {name: bytes_written(edit) for name, edit in edits.items()}
        rewriting = {REWRITING: partial(store.resize, None)}
        times = compare("editing the keys of a 600 MB store", edits | rewriting, 3)
        column = 4 * len(store)
    for name, count in written.items():
        # The targets are 60 MB and 20 MB.
        targets = {"must": 15, "aim": 5} if name.startswith("add_key") else {}
        title = f"{name} on a 600 MB store"
        record(
            f"bytes written by {title}",
            count,
            "the key",
            column,
            cost=True,
            unit=cells.size,
            **targets,
        )
    for name in edits:
        record(f"{name} on a 600 MB store", times[name], REWRITING, times[REWRITING])


def against_a_loop(
    title: str, source: tdstore.Store, batch_rows: int, *, cost: bool = False, **options: Any
) -> None:
    """The loop checks no checksums, and loses the priorities and any interleaved episodes."""
    with tdstore.temporary(len(source), dir=source.path.parent, **options) as dest:

        def loop() -> None:
            for first in range(0, len(source), batch_rows):
                dest.extend(source[first : first + batch_rows])

        loop()
        contenders = {"tdstore": partial(dest.extend_from, source), "a loop of extend": loop}
        compare(title, contenders, 5).record("a loop", cost=cost)


def copies(folder: Path) -> None:
    with tdstore.open(folder / "state", "x", flush_interval=None) as source:
        fill(source.extend, state_rows(10_000), STATE_ROWS)
        source.flush()
        against_a_loop("extend_from, a million state rows", source, 10_000, cost=True)

    encodings = {"dedup": ["pixels"], "frame_stack": {"pixels": 4}, "compress": ["pixels"]}
    steps = sized(10_000, 100)
    # Blocks of one colour, so that the frames compress about as well as a game's do.
    frames = torch.randint(4, (steps + 4, 14, 14), dtype=torch.uint8)
    stacks = frames.repeat_interleave(6, 1).repeat_interleave(6, 2).unfold(0, 4, 1).movedim(-1, 1)
    with tdstore.open(folder / "pixels", "x", flush_interval=None, **encodings) as source:
        for first in range(0, steps, 100):
            some = stacks[first : first + 101]
            source.extend({"pixels": some[:-1], "next": {"pixels": some[1:]}})
        source.flush()
        against_a_loop("extend_from, 10,000 compressed frame stacks", source, 100, **encodings)


if __name__ == "__main__":
    run(keys, copies)
