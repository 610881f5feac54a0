"""The compiler and the libraries for glibc 2.28 that the wheel is built with, from conda-forge."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

GLIBC = "2.28"
OLDEST_PYTHON = "3.10"
TRIPLE = "x86_64-conda-linux-gnu"
CONDA_PACKAGES = [
    f"sysroot_linux-64={GLIBC}",
    f"python={OLDEST_PYTHON}",
    "pip",
    # These are near Debian's releases, with which the code is developed and tested.
    "gxx_impl_linux-64=12",
    "fmt=9",
    "cli11=2.3",
    "lmdb=0.9",  # so that every build reads the same index files
    "libboost-headers",
    "libjpeg-turbo",
    "libpng",
    "libzip",
    "nlohmann_json",
    "xxhash",
    "zlib",
    "zstd",
]
PIP_PACKAGES = ["scikit-build-core>=0.11", "nanobind>=3"]
# conda-forge's LMDB has no file for pkg-config.
LMDB_PC = "Name: lmdb\nDescription:\nVersion: 0.9\nLibs: -L{0}/lib -llmdb\nCflags: -I{0}/include\n"


class Toolchain:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.prefix = folder / "env"
        self.python = self.prefix / "bin" / "python"
        self.compiler = self.prefix / "bin" / f"{TRIPLE}-g++"
        self.sysroot = self.prefix / TRIPLE / "sysroot"

    def install(self) -> None:
        record, wanted = self.folder / "installed", "\n".join(CONDA_PACKAGES + PIP_PACKAGES)
        if record.exists() and record.read_text() == wanted:
            return
        if shutil.which("micromamba") is None:
            sys.exit(
                "Building the wheel needs micromamba, which fetches conda-forge's compiler and "
                f"libraries for glibc {GLIBC}. Install it and put it on the PATH. To install "
                "tdstore on this machine only, run `pip install .`, which does not need it."
            )
        print(f"Installing conda-forge's compiler and libraries into {self.prefix}", flush=True)
        record.unlink(missing_ok=True)
        shutil.rmtree(self.prefix, ignore_errors=True)
        variables = {
            "CONDA_OVERRIDE_GLIBC": GLIBC,
            # The licences are only in the package cache, so it is one that nobody else cleans.
            "CONDA_PKGS_DIRS": str(self.folder / "packages"),
        }
        create = ["micromamba", "create", "--quiet", "--yes", f"--prefix={self.prefix}"]
        channel = ["--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, *channel, *CONDA_PACKAGES], env=os.environ | variables, check=True)
        subprocess.run([self.python, "-m", "pip", "install", "--quiet", *PIP_PACKAGES], check=True)
        (self.prefix / "lib" / "pkgconfig" / "lmdb.pc").write_text(LMDB_PC.format(self.prefix))
        record.write_text(wanted)

    def variables(self) -> dict[str, str]:
        """An environment in which CMake finds this compiler and these libraries."""
        # Flags that a user set for another compiler could tie the wheel to this machine.
        unwanted = ("CXXFLAGS", "CPPFLAGS", "LDFLAGS", "PKG_CONFIG_PATH", "PYTHONPATH")
        return {name: value for name, value in os.environ.items() if name not in unwanted} | {
            "CXX": str(self.compiler),
            "CMAKE_PREFIX_PATH": str(self.prefix),
            "PKG_CONFIG_LIBDIR": str(self.prefix / "lib" / "pkgconfig"),
        }

    def on_old_glibc(self, *command: str | Path) -> list[str | Path]:
        """A command that runs a program with the loader and the C library of glibc 2.28."""
        libraries = self.sysroot / "lib64"
        search = ["--library-path", f"{libraries}:{self.prefix / 'lib'}"]
        return [libraries / "ld-linux-x86-64.so.2", "--inhibit-cache", *search, *command]

    def owner_of(self, file: str) -> str:
        """The package that installed `file`, a path within the prefix."""
        for record in self.prefix.glob("conda-meta/*.json"):
            package = json.loads(record.read_text())
            if file in package["files"]:
                return str(package["name"])
        raise LookupError(f"no package in {self.prefix} installed {file}")

    def licences_of(self, name: str) -> Path:
        """A folder that holds the package's licence texts."""
        for record in self.prefix.glob(f"conda-meta/{name}-*.json"):
            if json.loads(record.read_text())["name"] == name:
                (folder,) = self.folder.glob(f"packages/**/{record.stem}/info/licenses")
                return folder
        raise LookupError(f"{name} is not installed in {self.prefix}")
