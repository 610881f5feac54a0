"""The hardware and the versions that figures were measured with."""

import importlib.metadata
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from report.page import Row

PACKAGES = "torch tensordict torchrl numpy cpprb stable-baselines3 safetensors ray"


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def describe() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    filesystem = _output("df", "--output=fstype", tempfile.gettempdir()).split()[-1]
    hardware = [
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}",
        f"{memory / 2**30:.0f} GiB",
        filesystem,
        f"Linux {platform.release().partition('-')[0]}",
    ]
    versions = [_output("tdstore", "--version"), f"Python {platform.python_version()}"]
    versions += (f"{name} {importlib.metadata.version(name)}" for name in PACKAGES.split())
    return {"Machine": ", ".join(hardware), "Versions": ", ".join(versions)}


def credit(rows: Sequence[Row], group: str, setup: Row, order: Sequence[str]) -> list[Row]:
    """The table of set-ups, after `group` has been measured on `setup`."""
    measured_on = {name: row for row in rows for name in row["Groups"].split(", ")} | {group: setup}
    groups: dict[tuple[str, str], list[str]] = {}
    for name in filter(measured_on.__contains__, order):
        row = measured_on[name]
        groups.setdefault((row["Machine"], row["Versions"]), []).append(name)
    return [
        {"Machine": machine, "Versions": versions, "Groups": ", ".join(names)}
        for (machine, versions), names in groups.items()
    ]
