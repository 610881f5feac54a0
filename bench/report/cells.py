"""Figures as the text of a table's cells, and back."""

import re
from collections.abc import Mapping
from typing import NamedTuple

AT_LEAST, AT_MOST = "≥", "≤"
MISSED, SLOWER, MET, AIM_MET = "**missed**", "**slower**", "met", "aim met"


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    value = float(f"{value:.3g}")
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _scaled(value: float, *units: str) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{number(value)} {unit}"
        value /= 1000
    return f"{number(value)} {units[-1]}"


def duration(microseconds: float) -> str:
    if microseconds < 1:
        return f"{number(microseconds * 1000)} ns"
    return _scaled(microseconds, "µs", "ms", "s")


def size(count: float) -> str:
    return f"{count:.0f} B" if count < 999.5 else _scaled(count / 1000, "kB", "MB", "GB")


def line(
    operation: str,
    ours: str,
    peer: str,
    ratio: float,
    must: float | None,
    aim: float | None,
    cost: bool,
) -> dict[str, str]:
    """The result is judged before the ratio is rounded."""

    def reaches(target: float) -> bool:
        return ratio <= target if cost else ratio >= target

    def bound(target: float | None) -> str:
        return "" if target is None else f"{AT_MOST if cost else AT_LEAST} {target:,g}x"

    if must is None:
        result = "" if cost or reaches(1) else SLOWER
    else:
        result = MISSED if not reaches(must) else AIM_MET if aim and reaches(aim) else MET
    return {
        "Operation": operation,
        "tdstore": ours,
        "Against": peer,
        "Ratio": f"{number(ratio)}x{' the cost' * cost}",
        "Must": bound(must),
        "Aim": bound(aim),
        "Result": result,
    }


class Target(NamedTuple):
    """A line that has a must. `margin` and `aim` are multiples of it, in which more is better."""

    operation: str
    peer: str
    margin: float
    aim: float | None
    missed: bool
    caption: str


def target(row: Mapping[str, str]) -> Target | None:
    if not row.get("Must"):
        return None

    def read(column: str) -> float:
        value = float(re.sub(r"[^\d.]", "", row[column]))
        return 1 / max(value, 0.005) if row["Must"].startswith(AT_MOST) else value

    return Target(
        row["Operation"],
        row["Against"].rpartition(": ")[0],
        read("Ratio") / read("Must"),
        read("Aim") / read("Must") if row.get("Aim") else None,
        row["Result"] == MISSED,
        f"{row['Ratio']} ({row['Must']})",
    )
