"""A separate CMake project builds against an install, and works with a Python learner."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

import tdstore

EXAMPLE = ROOT / "docs" / "examples" / "actor"
# `tools/dev soak conda` names another.
BUILD = Path(os.environ.get("TDSTORE_BUILD", ROOT / ".build" / "main"))


def run(*command):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=900
    ).stdout


def test_a_cpp_actor_improves_with_a_python_learners_weights(tmp_path):
    # At a fixed path, so that the compiler cache serves it.
    folder = BUILD / "package-test"
    shutil.rmtree(folder, ignore_errors=True)
    run("cmake", "--install", BUILD, "--prefix", folder / "staged", "--component", "cpp")
    (folder / "staged").rename(folder / "moved")
    no_toolkit = ["-DCMAKE_CUDA_COMPILER=/bin/false", "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"]
    run(
        "cmake",
        "-S",
        EXAMPLE,
        "-B",
        folder,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={folder}/moved",
        "--no-warn-unused-cli",
        *no_toolkit,
    )
    run("cmake", "--build", folder)

    command = [folder / "actor", tmp_path, "8"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as actor:
        try:
            run(sys.executable, EXAMPLE / "learner.py", tmp_path, "8")
            lines = [line.split() for line in actor.communicate(timeout=120)[0].splitlines()]
        finally:
            actor.kill()
    assert actor.returncode == 0
    assert [int(version) for _, version, _, _ in lines] == list(range(1, 9))
    first, last = float(lines[0][3]), float(lines[-1][3])
    assert first / 3 < last <= 0
    assert tdstore.verify(tmp_path / "buffer").rows_checked == 8 * 512
