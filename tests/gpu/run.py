"""Runs the Python and C++ tests and the benchmark on a GPU. It needs no network.

With no argument it uses the tdstore and the gpu_tests that are on the paths, as `tools/dev gpu`
does. With a kit from `tools/dev kit`, it needs only a Python that has torch, NumPy and pip.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]


def unpack(kit, site):
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, *kit.glob("*.whl")], check=True)
    return {
        "PYTHONPATH": site,
        "PATH": f"{kit}{os.pathsep}{os.environ['PATH']}",
    }, f"{Path(torch.__file__).parent / 'lib'}{os.pathsep}{kit}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", nargs="?", type=lambda text: Path(text).resolve())
    parser.add_argument("--fake", action="store_true", help="try the kit's tests without a GPU")
    arguments = parser.parse_args()
    if arguments.fake and not arguments.kit:
        parser.error("--fake needs a kit; `tools/dev test` does the same for this checkout")
    if not arguments.fake:
        if not torch.cuda.is_available():
            sys.exit(f"torch {torch.__version__} finds no CUDA device, so nothing was run")
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)

    with tempfile.TemporaryDirectory() as site:
        variables, libraries = unpack(arguments.kit, site) if arguments.kit else ({}, None)
        device = arguments.kit / "libfake_device.so" if arguments.fake else "cuda"
        python = ["env", f"TDSTORE_DEVICE={device}", sys.executable]
        native = ["env", *([f"LD_LIBRARY_PATH={libraries}"] if libraries else [])]
        steps = {"Python tests": [*python, "-m", "pytest", "-q", "tests/gpu/on_device.py"]}
        if arguments.fake:
            steps["C++ tests"] = [*native, "gpu_tests", "--gtest_brief=1"]
        else:
            steps["C++ tests"] = [*native, "TDSTORE_DEVICE=cuda", "gpu_tests", "--gtest_brief=1"]
            steps["benchmark"] = [*python, "bench/staging.py", "cuda"]
        failed = [
            name
            for name, command in steps.items()
            if subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=False).returncode
        ]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
