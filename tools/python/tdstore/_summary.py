"""A store described for people, as text and as HTML."""

import html
import itertools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tdstore._store import Store

_MOST_LINES = 40
_MOST_CHARACTERS = 120
_HEADINGS = ("key", "dtype", "row shape")


def as_text(store: "Store") -> str:
    title, table, notes = _describe(store)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n  ".join([title, *lines, *notes])


def as_html(store: "Store") -> str:
    title, table, notes = _describe(store)
    rows = (
        "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in row)
        for tag, row in zip(itertools.chain(["th"], itertools.repeat("td")), table, strict=False)
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    after = "".join(f"<div>{html.escape(note)}</div>" for note in notes)
    # Without the class, Jupyter typesets whatever stands between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(title)}</b>'
        f"<table>{body}</table>{after}</div>"
    )


def _describe(store: "Store") -> tuple[str, list[tuple[str, str, str]], list[str]]:
    """Reads no rows, so it is as quick for any size."""
    name = f"tdstore.Store {str(store.path)!r}"
    if store.closed:
        return f"{name}: closed", [], []
    ids, capacity, schema, attrs = store.ids, store.capacity, store.schema or {}, store.attrs
    facts = [
        f"{len(ids):,} rows, growing" if capacity is None else f"{len(ids):,} of {capacity:,} rows",
        *([f"ids {ids[0]:,} to {ids[-1]:,}"] if ids else []),
        "writable" if store.writable else "read-only",
    ]
    table = [
        (
            _shown(key if isinstance(key, str) else "/".join(key)),
            str(column.dtype or "non-tensor").removeprefix("torch."),
            str(list(column.shape)),
        )
        for key, column in itertools.islice(schema.items(), _MOST_LINES)
    ]
    notes = [] if schema else ["no keys until the first write"]
    if len(schema) > _MOST_LINES:
        notes.append(f"and {len(schema) - _MOST_LINES:,} more keys, in store.schema")
    if attrs:
        notes.append(f"attrs: {_shown(repr(attrs))}")
    return f"{name}: {', '.join(facts)}", [_HEADINGS, *table] if table else [], notes


def _shown(text: str) -> str:
    short = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
    return short if short.isprintable() else repr(short)
