"""The imports and the first calls of a new process."""

import compileall
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from measure import record_row, run, sized
from report import cells
from workloads import STATE_ROWS, fill, state_rows

import tdstore


def main(folder: Path) -> None:
    with tdstore.open(folder / "store", "x", capacity=STATE_ROWS) as store:
        fill(store.extend, state_rows(10_000), STATE_ROWS * 6 // 5)
    compileall.compile_dir(Path(tdstore.__file__).parent, quiet=1)  # as pip does
    script = Path(__file__).with_name("first_calls.py")
    processes = []
    for number in range(sized(5, 1)):
        os.sync()
        command = sys.executable, script, folder / "store", folder / f"new {number}"
        processes.append(json.loads(subprocess.check_output(command)))
    for name in processes[0]:
        calls = zip(*(process[name] for process in processes), strict=True)
        first, *second = (cells.duration(statistics.median(times)) for times in calls)
        record_row({"In this order": name, "First call": first, "Second": "".join(second)})


if __name__ == "__main__":
    run(main)
