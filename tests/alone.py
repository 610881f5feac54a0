"""Compiles each C++ file by itself. In its folder's unit, a file can borrow another's includes."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def commands_of_sources(build):
    """The command that compiles each source's unit, without its input and its output."""
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        unit = Path(entry["file"])
        members = re.findall(r'^#include "(/.*\.cc)"', unit.read_text(), re.MULTILINE)
        for source in map(Path, members or [unit]):
            found.setdefault(source, words[: words.index("-o")])
    return found


def command_for(file, commands):
    """A header borrows that of a source beside it, or else that of the LibTorch API."""
    by_folder = {source.parent: command for source, command in commands.items()}
    return commands.get(file) or by_folder.get(file.parent) or by_folder[ROOT / "store" / "torch"]


def leading_header(source):
    """The header that `source` includes before any other, if it is one of ours."""
    first = re.search(r"^#include (.)(.*).$", source.read_text(), re.MULTILINE)
    if first is None or first[1] != '"':
        return None
    return ROOT / ("include" if first[2].startswith("tdstore/") else "") / first[2]


def main(build, *names):
    commands = commands_of_sources(Path(build))
    files = [Path(name).resolve() for name in names]
    proven = {leading_header(file) for file in files if file.suffix == ".cc"}

    def compiles(file):
        # As the main file, a header would draw a warning for its `#pragma once`.
        inputs = [file] if file.suffix == ".cc" else ["-include", file, "-x", "c++", os.devnull]
        command = [*command_for(file, commands), "-fsyntax-only", *inputs]
        result = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stderr, flush=True)
        return result.returncode == 0

    left = [file for file in files if file not in proven]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = zip(left, pool.map(compiles, left), strict=True)
        failed = [os.path.relpath(file, ROOT) for file, passed in results if not passed]
    if failed:
        sys.exit(f"These files do not compile by themselves: {' '.join(failed)}")
    print(f"{len(files)} files compile by themselves")


if __name__ == "__main__":
    main(*sys.argv[1:])
