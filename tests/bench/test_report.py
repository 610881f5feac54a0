"""How benchmark figures reach the manual. Nothing here is timed."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "bench"))
from report import cells, machine  # noqa: E402
from report.page import Page  # noqa: E402


def line(ratio, must=None, aim=None, cost=False):
    return cells.line("sample", "1 µs", "peer: 2 µs", ratio, must, aim, cost)


@pytest.mark.parametrize(
    ("row", "result"),
    [
        (line(5.999, 6, 12), "**missed**"),
        (line(6, 6, 12), "met"),
        (line(12, 6, 12), "aim met"),
        (line(1.301, 1.3, cost=True), "**missed**"),
        (line(0.9, 1.3, cost=True), "met"),
        (line(0.99), "**slower**"),
        (line(2), ""),
    ],
)
def test_a_line_is_judged_before_rounding(row, result):
    assert row["Result"] == result


def test_writing_one_group_keeps_the_prose_and_the_others(tmp_path):
    page = Page(tmp_path / "page.md")
    markers = "<!-- bench: {} -->\n<!-- end -->\n"
    page.path.write_text(f"Before\n{markers.format('a')}Between\n{markers.format('b')}After\n")
    page.write("b", [line(1250, 100, 1000)])
    page.write("a", [line(3)])
    page.write("a", [line(20, 10, cost=True), {"Key": r"\1", "Bytes": "8"}, line(0.5)])

    text = page.path.read_text()
    assert [one for one in text.split() if one in ("Before", "Between", "After", "3.00x")] == [
        "Before",
        "Between",
        "After",
    ]
    assert page.read("a")[2] == {"Key": r"\1", "Bytes": "8"}
    targets = [cells.target(row) for name in page.names() for row in page.read(name)]
    assert [(one.margin, one.aim, one.missed) for one in targets if one] == [
        (0.5, None, True),
        (12.5, 10, False),
    ]


def test_each_group_keeps_the_machine_that_measured_it():
    old, new = ({"Machine": name, "Versions": "1"} for name in ("old", "new"))
    rows = machine.credit([old | {"Groups": "a, b"}], "a", new, "ab")
    assert rows == [new | {"Groups": "a"}, old | {"Groups": "b"}]
    assert machine.credit(rows, "b", new, "ab") == [new | {"Groups": "a, b"}]


def test_every_script_is_a_group_in_the_manual():
    scripts = [path for path in (ROOT / "bench").glob("*.py") if "__main__" in path.read_text()]
    assert {path.stem for path in scripts} - {"run"} <= set(Page(ROOT / "docs/figures.md").names())
