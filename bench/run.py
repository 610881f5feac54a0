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
HEADLINE = {
    "state: sample 256": "Sample 256 rows",
    "state: add one row": "Add one row",
    "state: extend by 1,000": "Extend by 1,000 rows",
    "32 slices of 8": "Sample 32 slices of 8",
    "prioritized sample and update, 256": "Sample 256 by priority, and update",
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
            "Operation": HEADLINE[row["Operation"]],
            "Time": row["tdstore"].partition(" (")[0],
            "Against TorchRL": row["Ratio"],
        }
        for row in rows
        if row.get("Operation") in HEADLINE and row.get("Against", "").startswith("TorchRL")
    ]


def summarise(figures: page.Page) -> None:
    """From the page, so that it also covers the groups which did not run this time."""
    from report import plot

    rows = [row for name in figures.names() for row in figures.read(name)]
    plot.draw(list(filter(None, map(cells.target, rows))), figures.path.with_suffix(".png"))
    page.Page(ROOT / "README.md").write("headline", headline(rows))


def main() -> None:
    figures = page.Page(ROOT / "docs" / "benchmarks.md")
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
