"""Installs one wheel beside the oldest and the newest of all that it declares, and tests it there.

Usage: environments.py WHEEL FOLDER [oldest|newest]... The environments stay in FOLDER for reuse.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ["torchrl", "sb3", "ray", "minari", "test", "lint"]
# These build from the checkout, or run programs of its build tree.
NOT_OF_THE_WHEEL = "not (test_install or test_protocol_model or one_language)"


def pythons():
    """Those on the PATH that run, oldest first."""
    oldest = int(PROJECT["requires-python"].split(".")[-1])
    found = []
    for minor in range(oldest, oldest + 20):
        ask = f"python3.{minor} -c 'import sys, venv; print(sys.executable)'"
        answer = subprocess.run(ask, shell=True, capture_output=True, text=True, check=False)
        found += answer.stdout.splitlines()
    return found


def floors():
    extras = [line for name in EXTRAS for line in PROJECT["optional-dependencies"][name]]
    bounded = (re.match(r"([\w-]+)>=([\d.]+)", line) for line in PROJECT["dependencies"] + extras)
    return [f"{match[1]}=={match[2]}" for match in bounded if match]


def check(wheel, folder, python, choice):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.defpath}"

    def run(*command):
        subprocess.run(command, cwd=folder, env=variables, check=True)

    if not (folder / "bin" / "pip").exists():
        run(python, "-m", "venv", folder)
    install = ["pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    run(*install, "--force-reinstall", "--no-deps", wheel)
    run(*install, *choice, f"{wheel}[{','.join(EXTRAS)}]")
    suites = [ROOT / "tests" / name for name in ("python", "interop", "cli")]
    installed = ROOT / "tests" / "wheel" / "installed.py"
    run("pytest", "-q", "-p", "no:cacheprovider", "-k", NOT_OF_THE_WHEEL, installed, *suites)


def main(wheel, folder, *names):
    oldest, *_, newest = pythons() * 2
    choices = {
        "oldest": (oldest, floors()),
        "newest": (newest, ["--upgrade", "--upgrade-strategy=eager"]),
    }
    for name in names or choices:
        (Path(folder) / name).mkdir(parents=True, exist_ok=True)
        check(Path(wheel).resolve(), Path(folder).resolve() / name, *choices[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
