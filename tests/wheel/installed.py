"""What must hold of an installed wheel. environments.py runs these, and pytest alone does not."""

import ctypes
import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import tdstore
from tdstore import _native

SITE = Path(tdstore.__file__).parents[1]
EXTENSION = _native.__file__
PROGRAM = SITE / "tdstore.scripts" / "tdstore"
README = (Path(__file__).parents[2] / "README.md").read_text()
FIRST_EXAMPLE = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
# What the wheel takes from the system. The C++ library is not among them.
SYSTEM = r"(libc|libm|libz|libdl|librt|libpthread|libgcc_s)\.so"


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


def test_the_wheel_is_what_runs():
    assert SITE.is_relative_to(sys.prefix)
    assert EXTENSION.endswith(".abi3.so")
    tags = re.findall("Tag: (.*)", metadata.distribution("tdstore").read_text("WHEEL"))
    assert tags == ["cp310-abi3-manylinux_2_28_x86_64"]


def test_the_readmes_first_example_runs(tmp_path):
    script = f"{FIRST_EXAMPLE}\nprint(len(batch), tdstore.__file__)"
    prompts, last = output(sys.executable, "-I", "-c", script, cwd=tmp_path).splitlines()
    rows, file = last.split(maxsplit=1)
    assert "a dog" in prompts and rows == "64" and Path(file).is_relative_to(sys.prefix)
    assert Path(shutil.which("tdstore")).is_relative_to(sys.prefix)
    assert json.loads(output("tdstore", "info", "buffer", "--json", cwd=tmp_path))["rows"] == 500


@pytest.mark.parametrize("program", [EXTENSION, PROGRAM], ids=["extension", "command"])
def test_its_programs_take_their_libraries_from_the_wheel(program):
    found = re.findall(r"(\S+) => (\S+)", output("ldd", program))
    ours = [Path(path).resolve() for name, path in found if not re.match(SYSTEM, name)]
    assert {path.parent for path in ours} == {SITE / "tdstore.libs"}


def test_the_extension_hides_its_cpp_library():
    assert output("nm", "--dynamic", "--defined-only", "-j", EXTENSION) == "PyInit__native\n"


def test_its_exceptions_leave_none_in_flight_for_torchs_cpp_library(path):
    in_flight = ctypes.CDLL("libstdc++.so.6")._ZSt19uncaught_exceptionsv
    before = in_flight()
    with tdstore.open(path, "x") as store, pytest.raises(tdstore.EmptyError):
        store.sample(1)
    assert in_flight() == before


def test_it_carries_the_licences_of_what_it_bundles():
    files = (file.parts for file in metadata.files("tdstore") if "bundled" in file.parts)
    packages = {parts[parts.index("bundled") + 1] for parts in files}
    assert packages >= {"lmdb", "libzip", "bzip2", "fmt", "libboost-headers", "nanobind"}
    assert packages >= {"libstdcxx", "libpng", "zstd"}


def test_a_type_checker_sees_its_types(tmp_path):
    script = "import tdstore\nreveal_type(tdstore.open('a').extend({}))\ntdstore.open('a', 'q')"
    command = [sys.executable, "-m", "mypy", "-c", script]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert re.search(r':2: note: Revealed type is "(builtins\.)?range"', report.stdout)
    assert ':3: error: Argument 2 to "open"' in report.stdout
