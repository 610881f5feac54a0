"""The installed wheel on glibc 2.28 itself, whose loader and libraries are in the build's sysroot.

environments.py runs these with the oldest Python.
"""

import os
import runpy
from pathlib import Path

from installed import FIRST_EXAMPLE, PROGRAM, SITE, output

ROOT = Path(__file__).parents[2]
MANYLINUX = runpy.run_path(str(ROOT / "tools/python/manylinux.py"))
TOOLCHAIN = MANYLINUX["Toolchain"](Path(os.environ["TDSTORE_TOOLCHAIN"]))


def old_python(*arguments, cwd):
    command = TOOLCHAIN.on_old_glibc(TOOLCHAIN.python, *arguments)
    return output(*command, cwd=cwd, env=os.environ | {"PYTHONPATH": str(SITE)})


def test_the_readmes_first_example_and_the_command_run(tmp_path):
    script = f"{FIRST_EXAMPLE}\nimport os; print(len(batch), os.confstr('CS_GNU_LIBC_VERSION'))"
    assert old_python("-c", script, cwd=tmp_path).endswith("\n64 glibc 2.28\n")
    verify = TOOLCHAIN.on_old_glibc(PROGRAM, "verify", tmp_path / "buffer")
    assert output(*verify) == "ok: 500 rows checked\n"


def test_threads_and_processes_share_a_store():
    """Children that are forked stay on that glibc, and those that are started anew do not."""
    tests = ["tests/python/test_sharing.py", "-k", "not spawn and not test_exit_"]
    assert " passed" in old_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=ROOT)
