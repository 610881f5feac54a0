import os
import re
import shutil
import subprocess
import sys

from helpers import ROOT, python

INSTALL = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]


def test_pip_installs_the_package_and_the_command(tmp_path):
    # Built like the main tree, so that the compiler cache serves it.
    choices = [f"build-dir={ROOT / '.build' / 'wheel'}", "cmake.define.TDSTORE_WERROR=ON"]
    settings = [f"--config-settings={choice}" for choice in choices]
    same_compiler = {"CXX": "c++"} | dict(os.environ)
    target = ["--target", tmp_path / "site"]
    subprocess.run([*INSTALL, *settings, *target, ROOT], env=same_compiler, check=True)
    script = "import tdstore; tdstore.open('buffer', 'a').add({'x': 1}); print(tdstore.__file__)"
    result = python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.stdout == f"{tmp_path}/site/tdstore/__init__.py\n", result.stderr
    assert (tmp_path / "site" / "tdstore" / "py.typed").exists()
    command = [tmp_path / "site" / "bin" / "tdstore", "verify", tmp_path / "buffer"]
    assert subprocess.check_output(command, text=True) == "ok: 1 row checked\n"


def advice_of_failed_install(folder, *hidden_from_cmake, **variables):
    """What the error says is missing, and the packages that it says to install."""
    choices = [f"build-dir={folder / 'build'}"]
    choices += [f"cmake.define.CMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in hidden_from_cmake]
    settings = [f"--config-settings={choice}" for choice in choices]
    command = [*INSTALL, *settings, "--target", folder / "site", ROOT]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode != 0
    assert result.stderr.count("CMake Error") == 1, result.stderr
    assert not (folder / "build" / "build.ninja").exists()
    names = re.search(r"lacks:\s+(.*)", result.stderr)[1]
    return names, re.search(r"sudo apt-get install (.*)", result.stderr)[1]


def test_an_install_without_some_libraries_stops_and_names_them_all(tmp_path):
    for name in ("libpng", "zlib", "libzstd", "libturbojpeg"):
        file = subprocess.check_output(["pkg-config", "--path", name], text=True).strip()
        shutil.copy(file, tmp_path)
    (tmp_path / "libxxhash.pc").write_text("Name: xxhash\nDescription: too old\nVersion: 0.7.3\n")
    found = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    assert advice_of_failed_install(tmp_path, "fmt", "Python", **found) == (
        "fmt, lmdb, libzip, libxxhash>=0.8, the headers of Python 3.10 or newer",
        "libfmt-dev liblmdb-dev libzip-dev libxxhash-dev python3-dev",
    )


def test_an_install_without_the_build_tools_names_only_them(tmp_path):
    assert advice_of_failed_install(tmp_path, "PkgConfig", CXX="no-such-compiler") == (
        "a C++20 compiler, pkg-config",
        "g++ pkg-config",
    )
