"""The lines of engine_bench, whose benchmarks report the counters `median_us` and `floor_us`."""

import json
import subprocess
from pathlib import Path

from measure import record, run, sized

BARE, ALONE, SMALL = "a bare loop", "with no writer", "in 100,000 rows"

# By benchmark: the operation, what it is timed against, and the target.
LINES = {
    "gather<State>/50": ("state: gather 256", BARE, {"must": 1.3, "cost": True}),
    "gather<Pixels>/5": ("pixels: gather 256", BARE, {"must": 1.3, "cost": True}),
    "add": ("state: add one row", "a mutex and a copy", {"must": 10, "cost": True}),
    "sample_beside_writer/1": ("sample while a writer adds", ALONE, {"must": 0.7}),
    "sample_beside_writer/1000": ("sample while a writer extends", ALONE, {"must": 0.7}),
} | {
    f"choose_slices/by:{by}/append:{append}": (
        f"{'append, then ' * append}choose slices by {name} in 100,000,000 rows",
        SMALL,
        {"must": 3, "cost": True},
    )
    for by, name in enumerate(("step", "episode", "priority"))
    for append in (0, 1)
}


def main(folder: Path) -> None:
    results = folder / "results.json"
    chosen = f"--benchmark_filter={sized('.', 'gather<State>')}"
    subprocess.run(["engine_bench", chosen, f"--benchmark_out={results}"], check=True)
    for result in json.loads(results.read_text())["benchmarks"]:
        operation, peer, target = LINES[result["name"].partition("/iterations")[0]]
        record(f"C++, {operation}", result["median_us"], peer, result["floor_us"], **target)


if __name__ == "__main__":
    run(main)
