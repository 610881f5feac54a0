"""Runs groups of benchmarks, and writes their tables, the plot and the README's headline."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from report import cells, machine, page

ROOT = Path(__file__).resolve().parent.parent
MACHINE = "machine"
# For each line of the headline table: its plain name, and how its peer's name begins.
HEADLINE = {
    "state: sample 256": ("Sample 256 rows", "TorchRL"),
    "state: add one row": ("Add one row", "TorchRL"),
    "state: extend by 1,000": ("Extend by 1,000 rows", "TorchRL"),
    "32 slices of 8": ("Sample 32 slices of 8", "TorchRL"),
    "prioritized sample and update, 256": ("Sample 256 by priority, and update", "TorchRL"),
    "queue: a tensor of 100 kB": (
        "Pass 100 kB to another process",
        "`torch.multiprocessing.Queue`",
    ),
    "an item of 2 cameras x 2 frames and 16 actions, one core": (
        "Load 4 frames of 480 x 640 and 16 actions, as uint8",
        "LeRobot",
    ),
}


def measure(group: str, *, quick: bool) -> list[page.Row]:
    """In a process and a folder of its own, so that a failure leaves nothing but no rows."""
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        rows.touch()
        settings = {"TMPDIR": folder, "TDSTORE_BENCH_ROWS": str(rows)}
        settings |= {"TDSTORE_BENCH_QUICK": "1"} if quick else {}
        script = ROOT / "bench" / f"{group}.py"
        if subprocess.run([sys.executable, script], env=os.environ | settings).returncode != 0:
            return []
        return [json.loads(line) for line in rows.read_text().splitlines()]


def headline(rows: Sequence[page.Row]) -> list[page.Row]:
    return [
        {
            "Operation": name,
            "Time": row["tdstore"].partition(" (")[0],
            "Against": peer,
            "Faster by": row["Ratio"],
        }
        for operation, (name, peer) in HEADLINE.items()
        for row in rows
        if row.get("Operation") == operation and row.get("Against", "").startswith(peer)
    ]


def summarise(figures: page.Page) -> None:
    """From the page, so that it also covers the groups which did not run this time."""
    from report import plot

    rows = [row for name in figures.names() for row in figures.read(name)]
    plot.draw(list(filter(None, map(cells.target, rows))), ROOT / "docs" / "benchmarks.png")
    for name in ("README.md", "docs/benchmarks.md"):
        page.Page(ROOT / name).write("headline", headline(rows))


def main() -> None:
    figures = page.Page(ROOT / "docs" / "figures.md")
    known = [name for name in figures.names() if name != MACHINE]
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="use tiny sizes, and write nothing")
    parser.add_argument("--print-only", action="store_true", help="write nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in known]:
        parser.error(f"no group {unknown[0]!r}; choose from {', '.join(known)}")

    setup, outcomes, failed = machine.describe(), [], []
    for group in options.groups or known:
        print(f"\n=== {group}", flush=True)
        start = time.monotonic()
        rows = measure(group, quick=options.quick)
        outcomes.append(f"{group}: {len(rows)} rows in {time.monotonic() - start:.0f} s")
        if not rows:
            failed.append(group)
        if options.quick or not rows:
            continue
        misses = (row for row in rows if cells.MISSED in row.values())
        outcomes += (f"  {' | '.join(row.values())}" for row in misses)
        if not options.print_only:
            figures.write(group, rows)
            figures.write(MACHINE, machine.credit(figures.read(MACHINE), group, setup, known))
            summarise(figures)
    print("", *outcomes, sep="\n")
    if failed:
        sys.exit(f"These failed, and keep their earlier tables: {', '.join(failed)}")


if __name__ == "__main__":
    main()
