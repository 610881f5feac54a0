"""Cross-builds for aarch64, and runs the engine's and the format's tests under QEMU's user mode.

Usage: emulate.py BUILD FOLDER DEBIAN_PACKAGE... The arm64 libraries and Python packages stay in
FOLDER for reuse. `tools/dev soak aarch64` installs the compiler and QEMU, and runs this.
"""

import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import sysroot

ROOT = Path(__file__).resolve().parents[2]
CORES = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
# This is the last torch whose aarch64 build does not bring gigabytes of CUDA.
PIP_PACKAGES = ["torch==2.10.0", "tensordict==0.11.0", "numpy", "nanobind", "ml-dtypes"]
PIP_PACKAGES += ["pytest", "hypothesis", "lmdb", "xxhash", "zstandard", "pillow"]


def run(*command, **variables):
    status = subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=False).returncode
    if status != 0:
        sys.exit(f"{Path(command[0]).name} failed for aarch64, with status {status}")


def write_launcher(launcher, root, program, **variables):
    """A script that runs an aarch64 program, since the kernel may not know how to start one."""
    settings = [word for name, value in variables.items() for word in ("-E", f"{name}={value}")]
    # Python takes the script for its own name, and so can start another Python.
    command = ["qemu-aarch64", "-L", root, "-0", launcher, *settings, program]
    launcher.parent.mkdir(parents=True, exist_ok=True)
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def install_python_packages(version, site):
    there = [f"--python-version={version}", "--python-platform=aarch64-manylinux_2_28"]
    options = ["--quiet", "--only-binary=:all:", f"--python={sys.executable}", f"--target={site}"]
    run(sys.executable, "-m", "uv", "pip", "install", *there, *options, *PIP_PACKAGES)


def compile_programs(build, root, python, version):
    settings = {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "tools/cmake/aarch64.cmake",
        "CMAKE_SYSROOT": root,
        "Python_EXECUTABLE": python,
        "Python_INCLUDE_DIR": root / f"usr/include/python{version}",
        "TDSTORE_TORCH": "OFF",
        **dict.fromkeys(["TDSTORE_PYTHON", "TDSTORE_TESTS", "TDSTORE_WERROR"], "ON"),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", "--log-level=WARNING", *options)
    run("ninja", "-C", build, f"-j{CORES}", "engine_tests", "tdstore_cli", "_native")


def skipped():
    """The names of the C++ tests and of the Python tests in skipped.txt."""
    lines = Path(__file__).with_name("skipped.txt").read_text().splitlines()
    names = [name for line in lines if (name := line.partition("#")[0].strip())]
    return [name for name in names if "::" not in name], [name for name in names if "::" in name]


def run_tests(launchers, page_bytes, python_tests, also_skipped=()):
    print(f"Testing with pages of {page_bytes} bytes", flush=True)
    # A CPU without SVE. With larger pages, QEMU's SVE loads fault on thread-local memory.
    machine = {"QEMU_CPU": "neoverse-n1", "QEMU_PAGESIZE": str(page_bytes)}
    there = partial(run, **machine, PATH=f"{launchers}:{os.defpath}")
    has_them = f"import mmap; assert mmap.PAGESIZE == {page_bytes}, 'QEMU kept its own page size'"
    there("python", "-c", has_them)
    of_cpp, of_python = skipped()
    cpp_filter = ":".join([*of_cpp, *also_skipped])
    there("engine_tests", "--gtest_brief=1", f"--gtest_filter=-{cpp_filter}")
    left_out = [f"--deselect={name}" for name in of_python]
    there("python", "-m", "pytest", "-q", "-rfEs", *left_out, python_tests)


def main(build, folder, *debian_packages):
    build, root, site = Path(build), Path(folder, "root"), Path(folder, "site")
    sysroot.unpack(debian_packages, root)
    interpreter = (root / "usr/bin/python3").resolve()
    version = interpreter.name.removeprefix("python")
    install_python_packages(version, site)

    launchers = build / "emulated"
    paths = {"PYTHONHOME": root / "usr", "PYTHONPATH": f"{build / 'python'}:{site}"}
    # Compiling torch's modules anew in each run would take minutes under emulation.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": Path(folder, "bytecode")}
    python = write_launcher(launchers / "python", root, interpreter, **paths, **caching)
    for name in ("tdstore", "engine_tests"):
        write_launcher(launchers / name, root, build / "bin" / name)
    compile_programs(build, root, python, version)

    run_tests(launchers, 4 << 10, "tests/format")
    # GH200 machines often have these larger pages. When QEMU imitates them, it cuts each mapping
    # off at the end of its file, so it cannot run the tests in which a mapped file grows.
    reads = "tests/format/test_golden.py::test_a_golden_store_is_read_whole_and_left_alone"
    run_tests(launchers, 64 << 10, reads, ["Sharing.*"])


if __name__ == "__main__":
    main(*sys.argv[1:])
