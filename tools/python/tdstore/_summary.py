"""A store described for people, as text and as HTML."""

import html
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from tdstore import _native

_MOST_LINES = 40
_MOST_CHARACTERS = 120
_HEADINGS = ("key", "dtype", "row shape")


class Summary(NamedTuple):
    title: str
    table: list[tuple[str, str, str]]
    notes: list[str]

    def as_text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table]
        return "\n  ".join([self.title, *lines, *self.notes])

    def as_html(self) -> str:
        tags = itertools.chain(["th"], itertools.repeat("td"))
        rows = (
            "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in row)
            for tag, row in zip(tags, self.table, strict=False)
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        after = "".join(f"<div>{html.escape(note)}</div>" for note in self.notes)
        # Without the class, Jupyter typesets whatever stands between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b>'
            f"<table>{body}</table>{after}</div>"
        )


def summarize(
    name: str,
    ids: range,
    capacity: int | None,
    writable: bool,
    schema: "_native.Leaves",
    attrs: Mapping[str, Any],
) -> Summary:
    facts = [
        f"{len(ids):,} rows, growing" if capacity is None else f"{len(ids):,} of {capacity:,} rows",
        *([f"ids {ids[0]:,} to {ids[-1]:,}"] if ids else []),
        "writable" if writable else "read-only",
    ]
    table = [
        (_shown("/".join(names)), dtype or "non-tensor", str(shape + [-1] * rank))
        for names, dtype, shape, rank in schema[:_MOST_LINES]
    ]
    notes = [] if schema else ["no keys until the first write"]
    if len(schema) > _MOST_LINES:
        notes.append(f"and {len(schema) - _MOST_LINES:,} more keys, in store.schema")
    if attrs:
        notes.append(f"attrs: {_shown(repr(attrs))}")
    return Summary(f"{name}: {', '.join(facts)}", [_HEADINGS, *table] if table else [], notes)


def _shown(text: str) -> str:
    short = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
    return short if short.isprintable() else repr(short)
