"""Installs one wheel beside the oldest and the newest of all that it declares, and tests it there.

Usage: environments.py WHEEL FOLDER [oldest|oldest-extras|newest]... The environments stay in
FOLDER for reuse.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
TESTED_EXTRAS = ["torchrl", "sb3", "minari"]

# Words in the names of tests. The first need the checkout's build tree, or a Ray cluster.
NOT_HERE = (
    "test_install or cpp_package or test_protocol_model or one_language or fake_device or test_ray"
)
OF_EXTRAS = (
    "test_torchrl or with_torchrl or test_sb3 or test_adoption or test_minari or test_manual"
    " or test_checkpoints"
)


def pythons():
    """Those on the PATH that run, oldest first."""
    oldest = int(PROJECT["requires-python"].split(".")[-1])
    found = []
    for minor in range(oldest, oldest + 20):
        ask = f"python3.{minor} -c 'import sys, venv; print(sys.executable)'"
        answer = subprocess.run(ask, shell=True, capture_output=True, text=True, check=False)
        found += answer.stdout.splitlines()
    return found


def floors(requirements):
    bounded = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", line) for line in requirements)
    return [f"{match[1]}=={match[2]}" for match in bounded if match]


def check(wheel, folder, python, extras, versions, tests):
    # pip compiles nothing here, so Python must keep the bytecode of the modules that are used.
    unwanted = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in unwanted}
    variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.defpath}"

    def run(*command):
        subprocess.run(command, cwd=folder, env=variables, check=True)

    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "bin" / "pip").exists():
        run(python, "-m", "venv", folder)
    install = ["pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    run(*install, "--force-reinstall", "--no-deps", wheel)
    run(*install, *versions, f"{wheel}[{','.join(['test', 'lint', *extras])}]")
    suites = [ROOT / "tests" / name for name in ("wheel/installed.py", "python", "interop", "cli")]
    chosen = f"installed.py or (({tests}) and not ({NOT_HERE}))"
    run(
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        f"--ignore-glob={ROOT}/*/ray_cluster",
        # Deselecting is not enough: these do not import beside a TorchRL that is too old.
        *([] if extras else [f"--ignore-glob={ROOT}/*/test_torchrl_*"]),
        "-k",
        chosen,
        *suites,
    )


def main(wheel, folder, *names):
    oldest, *_, newest = pythons() * 2
    extras = floors(line for name in TESTED_EXTRAS for line in EXTRAS[name])
    upgrade = ["--upgrade", "--upgrade-strategy=eager"]
    # The extras are not tried with the oldest torch, under which TorchRL's C++ part does not load.
    choices = {
        "oldest": ("oldest", oldest, [], floors(PROJECT["dependencies"]), f"not ({OF_EXTRAS})"),
        "oldest-extras": ("newest", newest, TESTED_EXTRAS, extras, OF_EXTRAS),
        "newest": ("newest", newest, TESTED_EXTRAS, upgrade, "test"),
    }
    for name in names or choices:
        environment, *choice = choices[name]
        check(Path(wheel).resolve(), Path(folder).resolve() / environment, *choice)


if __name__ == "__main__":
    main(*sys.argv[1:])
