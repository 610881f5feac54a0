import os
import subprocess
import sys

from helpers import ROOT, python


def test_pip_installs_the_package_and_the_command(tmp_path):
    # Built like the main tree, so that the compiler cache serves it.
    choices = [f"build-dir={ROOT / '.build' / 'wheel'}", "cmake.define.TDSTORE_WERROR=ON"]
    settings = [f"--config-settings={choice}" for choice in choices]
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
    ]
    same_compiler = {"CXX": "c++"} | dict(os.environ)
    target = ["--target", tmp_path / "site"]
    subprocess.run([*install, *settings, *target, ROOT], env=same_compiler, check=True)
    script = "import tdstore; tdstore.open('buffer', 'a').add({'x': 1}); print(tdstore.__file__)"
    result = python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.stdout == f"{tmp_path}/site/tdstore/__init__.py\n", result.stderr
    assert (tmp_path / "site" / "tdstore" / "py.typed").exists()
    command = [tmp_path / "site" / "bin" / "tdstore", "verify", tmp_path / "buffer"]
    assert subprocess.check_output(command, text=True) == "ok: 1 row checked\n"
