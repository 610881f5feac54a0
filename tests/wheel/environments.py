"""Installs the wheel beside what people already run, and tests it there.

Usage: environments.py WHEEL CACHE [ENVIRONMENT]... [PYTEST_ARGUMENT]...

The environments stay in CACHE/envs for reuse. Arguments that start with tests/ take the place of
the usual tests. `tools/dev soak wheel` builds the wheel and runs this.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import lerobot_environment
import tomllib

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
WORKERS = min(len(os.sched_getaffinity(0)), 8)

README = "tests/wheel/installed.py::test_the_readmes_first_example_runs"
SUITES = ("tests/wheel/installed.py", "tests/python", "tests/interop", "tests/cli")
SUITES += ("tests/formats", "tests/view")
# These need the checkout's build tree.
NOT_HERE = (
    "tests/python/test_cpp_package.py",
    "tests/python/test_examples.py::test_one_language_",
    "tests/python/test_install.py",
    "tests/python/test_prefetch.py::test_the_gpu_tests_on_the_fake_device",
    "tests/python/test_protocol_model.py",
)
# Words in the names of the tests that use TorchRL, Stable-Baselines3 or Minari.
OF_ADAPTERS = (
    "installed.py or test_torchrl or with_torchrl or test_sb3 or test_adoption or test_minari"
    " or test_manual or test_checkpoints"
)


def floors(requirements):
    bounded = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", line) for line in requirements)
    return [f"{match[1]}=={match[2]}" for match in bounded if match]


def without(names, requirements):
    return [line for line in requirements if re.match(r"[\w-]+", line)[0] not in names]


@dataclass(frozen=True)
class Environment:
    packages: list[str]
    tests: tuple[str, ...] = SUITES
    options: tuple[str, ...] = ()
    has_oldest_python: bool = False
    # How tdstore gets there: "wheel", "wheel alone" for one without its dependencies, or "git".
    source: str = "wheel"
    # Upgraded last, past the upper bounds that other packages put on them.
    unbounded: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()


PYTEST = ["pytest", "pytest-xdist", "hypothesis"]
FOR_TESTS = [*PYTEST, "mypy", "ml_dtypes", *without({"torchrl", "jax"}, EXTRAS["test"])]
WITHOUT_TORCH = ["nanobind-backend", *without({"torch", "tensordict"}, PROJECT["dependencies"])]
ENVIRONMENTS = {
    "oldest": Environment(
        [*FOR_TESTS, *floors(PROJECT["dependencies"] + EXTRAS["ray"])],
        tests=("tests/wheel/old_glibc.py", *SUITES),
        has_oldest_python=True,
        absent=("torchrl",),
    ),
    "verl": Environment([*FOR_TESTS, "torch==2.11.*", "tensordict==0.10.*"], absent=("torchrl",)),
    "oldest-extras": Environment(
        [*FOR_TESTS, *floors(EXTRAS["torchrl"] + EXTRAS["sb3"] + EXTRAS["minari"])],
        options=("-k", OF_ADAPTERS),
    ),
    "newest": Environment([*FOR_TESTS, "torchrl", "jax"], unbounded=("torch", "tensordict")),
    "jax": Environment(
        [*PYTEST, *WITHOUT_TORCH, "jax", "ml_dtypes", "ray", "gymnasium"],
        tests=("tests/without_torch",),
        # pytest usually puts tests/ on the path, and then tests/torch would be imported as torch.
        options=(
            "--import-mode=importlib",
            "--override-ini=pythonpath=. tests/python docs/examples",
        ),
        source="wheel alone",
        absent=("torch", "tensordict"),
    ),
    "lerobot": Environment(
        [*PYTEST, *WITHOUT_TORCH, "pip", "lerobot[dataset]"],
        tests=("tests/wheel/with_lerobot.py",),
        options=("--numprocesses=0", "--dist=no"),
        source="wheel alone",
    ),
    "git": Environment([*PYTEST, *PROJECT["dependencies"]], tests=(README,), source="git"),
}


def newest_python():
    """Of those on the PATH that run."""
    for minor in range(30, sys.version_info.minor, -1):
        ask = f"python3.{minor} -c 'import sys; print(sys.executable)'"
        answer = subprocess.run(ask, shell=True, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            return answer.stdout.strip()
    return sys.executable


def uv(*arguments):
    """It installs torch much faster than pip does."""
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def install(environment, folder, wheel, cache):
    python = folder / "bin" / "python"
    if not python.exists():
        oldest = cache / "manylinux/env/bin/python"  # which the wheel was built with
        base = oldest if environment.has_oldest_python else newest_python()
        uv("venv", "--clear", "--seed", f"--python={base}", folder)
        if environment.has_oldest_python:
            # tensordict 0.8 links to libpython, which this Python does not load by itself.
            for library in (cache / "manylinux/env/lib").glob("libpython3.*.so.1.0"):
                (folder / "lib" / library.name).symlink_to(library)
    uv("pip", "uninstall", f"--python={python}", "tdstore", *environment.absent)
    upgrade = ["pip", "install", f"--python={python}", "--upgrade", "--refresh-package=tdstore"]
    uv(*upgrade, *environment.packages, *([wheel] if environment.source == "wheel" else []))
    if environment.unbounded:
        uv(*upgrade, *environment.unbounded)
    if environment.source != "wheel":
        # With pip, as the manual has it. git gives the last commit, without later edits.
        what = [f"git+{ROOT.as_uri()}"] if environment.source == "git" else ["--no-deps", wheel]
        subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", *what], check=True)
    for name in environment.absent:
        if any(folder.glob(f"lib/*/site-packages/{name}")):
            sys.exit(f"{folder} must not have {name}, but one of its packages brought it in")


def passes(environment, folder, cache, arguments):
    # Nothing was compiled when it was installed, so Python must keep the bytecode of what it uses.
    unwanted = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in unwanted}
    variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.defpath}"
    variables["LD_LIBRARY_PATH"] = str(folder / "lib")
    variables["TDSTORE_TOOLCHAIN"] = str(cache / "manylinux")
    options = ["-q", "-rfEs", "-p", "no:cacheprovider", f"--numprocesses={WORKERS}"]
    options += ["--dist=loadfile", *environment.options]
    options += [f"--deselect={name}" if "::" in name else f"--ignore={name}" for name in NOT_HERE]
    has_tests = any(word.startswith("tests/") for word in arguments)
    command = ["pytest", *options, *arguments, *(() if has_tests else environment.tests)]
    return subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode == 0


def describe(folder):
    shown = r"(torch|tensordict|torchrl|numpy|ray|jax)-(.*)\.dist-info"
    (site,) = folder.glob("lib/python*/site-packages")
    found = filter(None, (re.fullmatch(shown, name) for name in sorted(os.listdir(site))))
    return ", ".join([site.parent.name, *(f"{match[1]} {match[2]}" for match in found)])


def main(wheel, cache, *words):
    wheel, cache = Path(wheel).resolve(), Path(cache).resolve()
    names = list(takewhile(lambda word: not word.startswith(("-", "tests/")), words))
    if unknown := [name for name in names if name not in ENVIRONMENTS]:
        sys.exit(f"There is no environment {unknown[0]!r}; choose from {', '.join(ENVIRONMENTS)}")
    failed = []
    for name in names or ENVIRONMENTS:
        environment, folder = ENVIRONMENTS[name], cache / "envs" / name
        for release in lerobot_environment.RELEASES if name == "lerobot" else ():
            lerobot_environment.prepare(release)
        install(environment, folder, wheel, cache)
        print(f"Testing in {name}: {describe(folder)}", flush=True)
        if not passes(environment, folder, cache, words[len(names) :]):
            failed.append(name)
    if failed:
        sys.exit(f"The tests failed in: {', '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
