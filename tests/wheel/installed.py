"""What must hold of an installed wheel. environments.py runs these, and pytest alone does not."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import tdstore

SITE = Path(tdstore.__file__).parents[1]
# What the manylinux tag takes from the system.
SYSTEM = r"(libc|libm|libz|libdl|librt|libpthread|libstdc\+\+|libgcc_s)\.so"


def test_the_wheel_is_what_runs(capsys):
    assert SITE.is_relative_to(sys.prefix)
    assert Path(shutil.which("tdstore")).is_relative_to(sys.prefix)
    assert tdstore._native.__file__.endswith(".abi3.so")
    with capsys.disabled():
        versions = (f"{name} {metadata.version(name)}" for name in ("torch", "tensordict", "numpy"))
        print(f"\nPython {sys.version.split()[0]}", *versions, sep=", ")


def test_its_programs_take_their_libraries_from_the_wheel():
    for program in (tdstore._native.__file__, SITE / "tdstore.scripts" / "tdstore"):
        found = re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", program], text=True))
        ours = [Path(path).resolve() for name, path in found if not re.match(SYSTEM, name)]
        assert {path.parent for path in ours} == {SITE / "tdstore.libs"}


def test_it_carries_the_licences_of_what_it_bundles():
    names = {file.name for file in metadata.files("tdstore") if "bundled" in file.parts}
    assert names >= {"liblmdb0", "libzip4", "libbz2-1.0", "libboost-dev", "nanobind"}


def test_a_type_checker_sees_its_types(tmp_path):
    script = "import tdstore\nreveal_type(tdstore.open('a').extend({}))\ntdstore.open('a', 'q')"
    command = [sys.executable, "-m", "mypy", "-c", script]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert re.search(r':2: note: Revealed type is "(builtins\.)?range"', report.stdout)
    assert ':3: error: Argument 2 to "open"' in report.stdout
