"""A Markdown file with generated tables between markers. It is the only record of the figures."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

Row = Mapping[str, str]

SECTION = re.compile(r"(?<=^<!-- bench: )(\w+) -->\n(.*?)(?=^<!-- end -->)", re.M | re.S)


def _text(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |\n"


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path

    def _sections(self) -> dict[str, str]:
        return dict(SECTION.findall(self.path.read_text("utf-8")))

    def names(self) -> list[str]:
        return list(self._sections())

    def read(self, name: str) -> list[Row]:
        rows: list[Row] = []
        for table in re.findall(r"(?:^\|.*\n)+", self._sections()[name], re.M):
            header, _, *lines = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
            )
            rows += (dict(zip(header, line, strict=True)) for line in lines)
        return rows

    def write(self, name: str, rows: Iterable[Row]) -> None:
        """Rows with the same columns make one table, less the columns that none of them fills."""
        tables: dict[tuple[str, ...], list[Row]] = {}
        for row in rows:
            tables.setdefault(tuple(row), []).append(row)
        body = "\n"
        for columns, members in tables.items():
            used = [column for column in columns if any(row[column] for row in members)]
            body += _text(used) + "|---" * len(used) + "|\n"
            body += "".join(_text(row[column] for column in used) for row in members) + "\n"
        text = SECTION.sub(
            lambda found: f"{name} -->\n{body}" if found[1] == name else found[0],
            self.path.read_text("utf-8"),
        )
        self.path.write_text(text, "utf-8")
