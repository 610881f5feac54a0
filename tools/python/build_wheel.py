"""Builds the one wheel into FOLDER/dist. `tools/dev wheel` installs its tools and runs it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OLDEST_PYTHON = "cp310"
# An abi3 build imports it, and no other does, so pyproject.toml cannot list it.
BACKEND = "nanobind-backend>=1.0"
# The Debian packages whose code is compiled in, and so has no file for auditwheel to find.
HEADER_ONLY = ["libboost-dev", "libcli11-dev", "libxxhash-dev", "nlohmann-json3-dev"]


def module(*command: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *command], check=True)


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def compile_wheel(build: Path, destination: Path) -> Path:
    # The flags are those of the main build, so that the compiler cache serves the engine.
    os.environ.setdefault("CXX", "c++")
    choices = [
        f"build-dir={build}",
        f"wheel.py-api={OLDEST_PYTHON}",
        "cmake.define.TDSTORE_WERROR=ON",
    ]
    settings = [f"--config-settings={choice}" for choice in choices]
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    module("pip", "wheel", *options, *settings, "--wheel-dir", destination, ROOT)
    return only(destination, "*.whl")


def debian_package(library: Path) -> str:
    original = re.sub(r"-[0-9a-f]{8}\.", ".", library.name)  # auditwheel adds a hash
    owner = subprocess.check_output(["dpkg-query", "--search", f"*/{original}"], text=True)
    return owner.partition(":")[0]


def add_licences(info: Path) -> None:
    """Of all that the wheel redistributes."""
    bundled = map(debian_package, info.parent.glob("tdstore.libs/*"))
    folder = info / "licenses" / "bundled"
    folder.mkdir()
    for package in [*bundled, *HEADER_ONLY]:
        text = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / package).write_text(text)
        for name in set(re.findall(r"/usr/share/common-licenses/(Apache-2\.0|BSD)", text)):
            shutil.copyfile(Path("/usr/share/common-licenses", name), folder / name)
    (nanobind,) = Path(sys.prefix).glob("lib/*/site-packages/nanobind-*.dist-info/**/LICENSE")
    shutil.copyfile(nanobind, folder / "nanobind")


def require_backend(info: Path) -> None:
    metadata = info / "METADATA"
    field = "\nRequires-Dist: "
    metadata.write_text(metadata.read_text().replace(field, field + BACKEND + field, 1))


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        plain = compile_wheel(folder / "abi3", scratch / "plain")
        module("auditwheel", "repair", "--wheel-dir", scratch / "repaired", plain)
        module("wheel", "unpack", "--dest", scratch / "open", only(scratch, "repaired/*.whl"))
        info = only(scratch, "open/*/*.dist-info")
        add_licences(info)
        require_backend(info)
        shutil.rmtree(folder / "dist", ignore_errors=True)
        (folder / "dist").mkdir()
        module("wheel", "pack", "--dest-dir", folder / "dist", info.parent)
    wheel = only(folder, "dist/*.whl")
    module("auditwheel", "show", wheel)
    module("abi3audit", "--strict", "--summary", wheel)
    print(wheel)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
