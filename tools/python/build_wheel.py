"""Builds the one wheel into FOLDER/dist. `tools/dev wheel` installs its tools and runs it.

Usage: build_wheel.py FOLDER TOOLCHAIN. The compiler and the libraries stay in TOOLCHAIN for reuse.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from manylinux import GLIBC, OLDEST_PYTHON, Toolchain

ROOT = Path(__file__).resolve().parents[2]
PLATFORM = f"manylinux_{GLIBC.replace('.', '_')}_x86_64"
# An abi3 build imports it, and no other does, so pyproject.toml cannot list it.
BACKEND = "nanobind-backend>=1.0"
# The packages whose code is compiled in, and so has no file for auditwheel to find.
COMPILED_IN = ["cli11", "fmt", "libboost-headers", "nlohmann_json", "xxhash"]


def module(*command: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *command], check=True)


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def compile_wheel(toolchain: Toolchain, build: Path, destination: Path) -> Path:
    # Warnings are left to the main build, since this release of GCC gives false ones about bounds.
    choices = [
        f"build-dir={build}",
        f"wheel.py-api=cp{OLDEST_PYTHON.replace('.', '')}",
        "cmake.define.TDSTORE_MANYLINUX=ON",
    ]
    settings = [f"--config-settings={choice}" for choice in choices]
    options = ["--quiet", "--no-deps", "--no-build-isolation", f"--wheel-dir={destination}"]
    command: list[str | Path] = [toolchain.python, "-m", "pip", "wheel", *options, *settings, ROOT]
    subprocess.run(command, env=toolchain.variables(), check=True)
    return only(destination, "*.whl")


def bundle_libraries(toolchain: Toolchain, wheel: Path, destination: Path) -> Path:
    """Fails if anything needs a newer glibc than PLATFORM has."""
    options = [f"--plat={PLATFORM}", "--only-plat", f"--ldpaths={toolchain.prefix / 'lib'}"]
    module("auditwheel", "repair", *options, "--wheel-dir", destination, wheel)
    return only(destination, "*.whl")


def add_licences(toolchain: Toolchain, info: Path) -> None:
    """Of all that the wheel redistributes."""
    # auditwheel adds a hash to each name.
    files = (re.sub(r"-[0-9a-f]{8}\.", ".", f.name) for f in info.parent.glob("tdstore.libs/*"))
    folder = info / "licenses" / "bundled"
    for package in {*(toolchain.owner_of(f"lib/{file}") for file in files), *COMPILED_IN}:
        shutil.copytree(toolchain.licences_of(package), folder / package)
    others = {
        "libstdcxx": "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION",
        "nanobind": f"lib/python{OLDEST_PYTHON}/site-packages/nanobind-*.dist-info/**/LICENSE",
    }
    for name, pattern in others.items():
        (folder / name).mkdir()
        shutil.copy(only(toolchain.prefix, pattern), folder / name)


def require_backend(info: Path) -> None:
    metadata = info / "METADATA"
    field = "\nRequires-Dist: "
    metadata.write_text(metadata.read_text().replace(field, field + BACKEND + field, 1))


def main(folder: Path, toolchain: Toolchain) -> None:
    toolchain.install()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        plain = compile_wheel(toolchain, folder / "manylinux", scratch / "plain")
        repaired = bundle_libraries(toolchain, plain, scratch / "repaired")
        module("wheel", "unpack", "--dest", scratch / "open", repaired)
        info = only(scratch, "open/*/*.dist-info")
        add_licences(toolchain, info)
        require_backend(info)
        shutil.rmtree(folder / "dist", ignore_errors=True)
        (folder / "dist").mkdir()
        module("wheel", "pack", "--dest-dir", folder / "dist", info.parent)
    wheel = only(folder, "dist/*.whl")
    module("auditwheel", "show", wheel)
    module("abi3audit", "--strict", "--summary", wheel)
    print(wheel)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Toolchain(Path(sys.argv[2])))
