"""Builds the first release's engine from the history of this repository."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
from helpers import ROOT

FIRST_RELEASE = "c4f1114d1dfa829e697bec814fadd48eb13ab9cd"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tdstore"
NEEDED = ["CMakeLists.txt", "format", "include", "store", "tests/support", "tools"]
NEEDED += [":!store/convert"]  # which the peer does not use


def first_sources():
    folder = CACHE / "first-release"
    if not folder.exists():
        command = ["git", "archive", FIRST_RELEASE, *NEEDED]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
        if archive.returncode != 0:
            pytest.skip(
                f"git cannot find the first release, {FIRST_RELEASE[:7]}; use a full clone, or run "
                "`git fetch --unshallow`"
            )
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=CACHE))
        subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
        draft.rename(folder)
    return folder


@cache
def first_peer():
    """peer.cc with the first release's engine, without optimisation."""
    project, folder = Path(__file__).parent / "first", ROOT / ".build" / "first-release"
    options = [f"-DRELEASE={first_sources()}", "-DCMAKE_BUILD_TYPE=None"]
    subprocess.run(["cmake", "-S", project, "-B", folder, "-G", "Ninja", *options], check=True)
    subprocess.run(["ninja", "-C", folder, f"-j{len(os.sched_getaffinity(0))}"], check=True)
    return folder / "release_peer"
