"""Gathers all that run.py needs on a machine with a GPU, torch and no network, into FOLDER/kit.

Usage: make_kit.py FOLDER PYTHON_VERSION TORCH_VERSION, with that machine's versions. `tools/dev
kit` builds the wheel and runs this.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WITH_THEIR_NEEDS = ["nanobind-backend", "pytest", "hypothesis", "cloudpickle", "pyvers<0.3"]
WITH_THEIR_NEEDS += ["ml_dtypes"]
NEED_TORCH = ["tensordict<0.16", "torchrl<0.16", "hoptorch"]
ON_ANY_MACHINE = r"(libc|libm|libdl|librt|libpthread|libstdc\+\+|libgcc_s)\.so"


def run(*command):
    subprocess.run(command, check=True)


def build_tests(build, torch):
    # LibTorch has no stable ABI for streams, so these are built for that machine's very release.
    options = [f"-DCMAKE_PREFIX_PATH={torch}", "-DTDSTORE_TESTS=ON", "-DTDSTORE_WERROR=ON"]
    without_nvidia = "-DCMAKE_EXE_LINKER_FLAGS=-s -Wl,--allow-shlib-undefined"
    run(
        "cmake",
        "-S",
        ROOT,
        "-B",
        build,
        "-G",
        "Ninja",
        "--log-level=WARNING",
        *options,
        without_nvidia,
    )
    run("ninja", "-C", build, f"-j{len(os.sched_getaffinity(0))}", "gpu_tests")
    return build / "bin" / "gpu_tests"


def main(folder, python_version, torch_version):
    kit = folder / "kit"
    shutil.rmtree(kit, ignore_errors=True)
    kit.mkdir()
    shutil.copy(*folder.glob("dist/*.whl"), kit)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    there = ["--only-binary=:all:", f"--python-version={python_version}"]
    run(*pip, "download", *there, "--dest", kit, *WITH_THEIR_NEEDS)
    run(*pip, "download", *there, "--dest", kit, "--no-deps", *NEED_TORCH)

    work = folder / f"torch-{torch_version}"
    if not (work / "torch").exists():
        run(
            *pip,
            "install",
            *there,
            "--no-deps",
            "--no-compile",
            "--target",
            work,
            f"torch=={torch_version}",
        )
    program = build_tests(work / "build", work / "torch")
    shutil.copy(program, kit)
    listing = subprocess.check_output(["ldd", program], text=True)
    for name, path in re.findall(r"(\S+) => (/\S+)", listing):
        is_torchs = Path(path).is_relative_to(work / "torch") or "/cuda" in path
        if not is_torchs and not re.match(ON_ANY_MACHINE, name):
            shutil.copy(path, kit / name)
    print(f"Copy the checkout, and there run: python3 tests/gpu/run.py {kit.relative_to(ROOT)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
