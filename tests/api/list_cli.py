"""The command's verbs and flags, and the exit status and JSON keys of some runs of it."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

import tdstore

GOLDEN = Path(__file__).parents[1] / "format" / "golden" / "1"
RUNS = [
    "info live",
    "info save",
    "info pipeline",
    "info missing",
    "ls encoded",
    "info jpeg",
    "hide unbounded_copy --ids 4",
    "show live",
    "show live --rows ::2",
    "show encoded --keys pixels --png sheet.png",
    "show encoded --keys pixels --video episode.mp4",
    "stats live",
    "stats live --per-element --quantiles 0.5",
    "stats encoded",
    "episodes live",
    "episodes save",
    "watch live --count 2 --interval 0.01",
    "diff live live",
    "diff killed_updating unbounded",
    "diff live encoded",
    "diff live missing",
    "import live.npz imported --capacity 10",
    "import live.npz imported",
    "export live checkpoint --format torchrl",
    "snapshot killed_appending copy",
    "verify live",
    "verify damaged",
    "verify save",
    "recover damaged recovered",
    "nonsense live",
    "info live --nonsense",
]
TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


def run(words, folder=None):
    return subprocess.run(
        ["tdstore", *words], cwd=folder, capture_output=True, text=True, timeout=60, check=False
    )


def items(verb, section):
    """The first column of one section of the help."""
    body = run([*verb, "--help"]).stdout.partition(f"{section}:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)*)", body, re.MULTILINE)


def flag_lines(verb):
    command = " ".join(["tdstore", *verb])
    positionals = [item.split()[0] for item in items(verb, "Positionals")]
    yield " ".join([command, *positionals])
    for item in items(verb, "Options"):
        names, _, value = item.partition(" Excludes:")[0].partition(" ")
        takes = " VALUE..." if value.endswith("...") else " VALUE" if value else ""
        yield from (f"{command} {name}{takes}" for name in names.split(","))


def key_lines(path, value):
    if isinstance(value, list):
        for item in value:
            yield from key_lines(f"{path}[]", item)
    elif isinstance(value, dict) and path != ".data":  # whose members are the user's keys
        for name, member in value.items():
            yield f"{path}.{name}"
            yield from key_lines(f"{path}.{name}", member)
    elif type(value) in TYPES:
        yield f"{path} can be a {TYPES[type(value)]}"


def output_lines(folder):
    for name in ("save", "encoded", "jpeg", "unbounded", "killed_appending", "killed_updating"):
        shutil.copytree(GOLDEN / name, folder / name, copy_function=shutil.copyfile)
    shutil.copytree(
        GOLDEN.parent / "2/pipeline", folder / "pipeline", copy_function=shutil.copyfile
    )
    shutil.copytree(folder / "unbounded", folder / "damaged")
    shutil.copytree(folder / "unbounded", folder / "unbounded_copy")
    with open(folder / "damaged" / "a.memmap", "r+b") as column:
        column.write(b"?")
    with tdstore.open(folder / "live", "x", capacity=10) as store:
        bad = torch.tensor([0, 1, torch.nan, 3])
        store.extend({"number": bad, "reward": torch.ones(4), "done": bad == 1})
        tdstore.export_data(store.path, folder / "live.npz")
        for words in RUNS:
            result = run([*words.split(), "--json"], folder)
            yield f"`tdstore {words}` exits with {result.returncode}"
            for line in result.stdout.splitlines():
                verb = words.split()[0]
                yield from (
                    f"tdstore {verb} --json: {key}" for key in key_lines("", json.loads(line))
                )


def lines():
    found = [*flag_lines([])]
    for verb in items([], "Subcommands"):
        found += flag_lines([verb])
    with tempfile.TemporaryDirectory() as folder:
        return found + sorted(set(output_lines(Path(folder))))
