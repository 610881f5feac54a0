"""Checks the models in spec/ with Spin: each protocol holds, and fails without any safeguard."""

import shutil
import subprocess
from pathlib import Path

import pytest

SPEC = Path(__file__).parents[2] / "spec"


def search(folder, *switches, model="ring.pml", optimize=False):
    """Returns the report of an exhaustive search, which stops at the first error."""
    shutil.copy(SPEC / model, folder)
    for command in (
        ["spin", *(f"-D{switch}" for switch in switches), "-a", model],
        ["cc", "-O1" if optimize else "-O0", "-w", "-DSAFETY", "-o", "pan", "pan.c"],
        ["./pan", "-w24"],
    ):
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def complete_search(folder, *switches, model="ring.pml"):
    report = search(folder, *switches, model=model, optimize=True)
    assert "errors: 0" in report, report
    for sign_of_a_partial_search in ("Search not completed", "depth too small", "out of memory"):
        assert sign_of_a_partial_search not in report, report
    return report


def test_no_interleaving_or_kill_breaks_the_protocol(tmp_path):
    report = complete_search(tmp_path)
    # A reader that never reached its assertions would pass too.
    assert "unreached in proctype reader\n\t(0 of" in report, report


def test_an_updater_may_let_go_of_the_flush_mutex(tmp_path):
    complete_search(tmp_path, "LETTING_GO")


@pytest.mark.parametrize(
    "switches",
    [
        "NO_TAIL_CHECK",
        "NO_UNDO",
        "NO_ORIGIN_CHECK",
        "NO_ROLLBACK",
        "NO_TORN_CHECK",
        "NO_PLACE_CHECK LETTING_GO",
    ],
)
def test_each_safeguard_is_needed(tmp_path, switches):
    report = search(tmp_path, *switches.split())
    assert "assertion violated" in report, report
    assert "invalid array index" not in report, report


def test_no_interleaving_or_kill_loses_a_row_of_a_pipeline_or_hangs_it(tmp_path):
    report = complete_search(tmp_path, model="pipeline.pml")
    assert '"-end-"' not in report, report  # every process can come to its end


@pytest.mark.parametrize(
    ("switch", "fault"),
    [
        ("NO_GATE", "assertion violated"),
        ("NO_FIRST_WINS", "assertion violated"),
        ("STAMP_FIRST", "assertion violated"),
        ("NO_STAMP_ID", "assertion violated"),
        ("NO_RELEASE", "invalid end state ("),
        ("NO_END_CHECK", "assertion violated"),
    ],
)
def test_each_safeguard_of_a_pipeline_is_needed(tmp_path, switch, fault):
    report = search(tmp_path, switch, model="pipeline.pml")
    assert fault in report, report
    assert "invalid array index" not in report, report
