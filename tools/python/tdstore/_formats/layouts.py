"""The ways in which people lay out episodes in a tree of HDF5 or Zarr arrays."""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tdstore._dtypes import NDArray
from tdstore._errors import CorruptError
from tdstore._formats.columns import (
    NOTE,
    Column,
    Names,
    Table,
    as_exported,
    in_natural_order,
    unreadable,
)
from tdstore._formats.failures import shown

_EPISODE_NAME = re.compile(
    r"(demo|demonstration|ep|episode|rollout|traj|trajectory)[_-]?[0-9]+", re.I
)
_EPISODE_ENDS = ("meta", "episode_ends")


class Tree(NamedTuple):
    columns: list[Column]
    attrs: dict[Names, dict[str, Any]]  # of each group
    is_export: bool = False  # whose names are a store's keys, and so follow no layout
    rows: int | None = None  # of an export


def _under(prefix: Names, columns: list[Column]) -> list[Column]:
    """Those in a group, by their names in it."""
    size = len(prefix)
    inner = (c for c in columns if c.key[:size] == prefix and len(c.key) > size)
    return [replace(column, key=column.key[size:]) for column in inner]


class Episode(NamedTuple):
    name: str
    columns: list[Column]
    attrs: dict[str, Any]


def episode_groups(tree: Tree) -> tuple[list[Episode], list[Column]]:
    """The groups such as data/demo_0 or traj_0, in order, and the columns that are in none."""
    groups: dict[Names, list[Column]] = {}
    others = []
    for column in tree.columns:
        depth = 2 if column.key[0] == "data" else 1
        is_in_group = len(column.key) > depth and not tree.is_export
        if is_in_group and _EPISODE_NAME.fullmatch(column.key[depth - 1]):
            inner = replace(column, key=column.key[depth:])
            groups.setdefault(column.key[:depth], []).append(inner)
        else:
            others.append(column)
    order = sorted(groups, key=lambda names: in_natural_order("/".join(names)))
    return [Episode("/".join(g), groups[g], tree.attrs.get(g, {})) for g in order], others


def own_attrs(tree: Tree) -> dict[str, Any]:
    """robomimic keeps its settings on the group "data"."""
    return tree.attrs.get(("data",), {}) | tree.attrs.get((), {})


def add_episodes(table: Table, episodes: list[Episode]) -> None:
    """An attribute that differs between episodes becomes a list, with an item for each."""
    table.episodes = [(ascii(episode.name)[1:-1], episode.columns) for episode in episodes]
    names = dict.fromkeys(name for episode in episodes for name in episode.attrs)
    for name in names:
        if name == "num_samples":  # robomimic's length of an episode
            continue
        values: list[Any] = [episode.attrs.get(name) for episode in episodes]
        is_shared = all(np.array_equal(value, values[0]) for value in values)
        if name not in table.attrs:
            table.attrs[name] = values[0] if is_shared else values
        elif not (is_shared and np.array_equal(table.attrs[name], values[0])):
            table.warnings.append(
                f"the episodes' attribute {name!r} is left out, because the file has one of that "
                "name"
            )


def arrange(table: Table, tree: Tree) -> Table:
    """Fills the table from one file or one Zarr group."""
    table.attrs, table.columns, table.rows = own_attrs(tree), tree.columns, tree.rows
    if (found := episode_groups(tree))[0]:
        add_episodes(table, found[0])
        table.columns = found[1]
        return table
    ends = next((column for column in table.columns if column.key == _EPISODE_ENDS), None)
    steps = _under(("data",), table.columns)
    if table.kind == "zarr" and table.rows is not None and ends is None:
        table.columns = steps
    elif ends is not None and steps and (table.rows is None or table.kind == "zarr"):
        others = [c for c in table.columns if c.key[0] != "data" and c is not ends]
        _divide(table, _whole(table, ends), steps)
        table.columns += others
    return table


def undo_export(tree: Tree) -> Tree:
    """If an export wrote the tree, its note gives back the store's own dtypes and attributes."""
    attrs = dict(tree.attrs.get((), {}))
    if NOTE not in attrs:
        return tree
    note = json.loads(attrs.pop(NOTE))
    notes = {tuple(names): of_key for names, of_key in note["keys"]}
    columns = [as_exported(column, notes.get(column.key, {})) for column in tree.columns]
    attrs |= {name: json.loads(attrs[name]) for name in note["json_attrs"] if name in attrs}
    # Another program may have added rows, or arrays of other lengths.
    lengths = {column.shape[:1] for column in columns if column.key in notes}
    rows = lengths.pop()[0] if len(lengths) == 1 else None
    return Tree(columns, tree.attrs | {(): attrs}, is_export=True, rows=rows)


def _whole(table: Table, column: Column) -> NDArray:
    if column.form != "dense" or len(column.shape) != 1 or "int" not in column.dtype:
        raise CorruptError(f"meta/episode_ends of {shown(table.path)} is not a list of integers")
    data = table.read(replace(column, dtype="int64"), np.arange(column.shape[0]).tobytes())[0]
    return np.frombuffer(data, np.int64)


def _divide(table: Table, ends: NDArray, steps: list[Column]) -> None:
    """By diffusion_policy's list, in which each end is the next episode's first row."""
    edges = np.concatenate([[0], ends])
    if (np.diff(edges) < 0).any():
        raise CorruptError(f"meta/episode_ends of {shown(table.path)} is not in rising order")
    table.rows = rows = int(edges[-1])
    table.starts = np.unique(edges)[:-1].tolist()
    table.columns = [
        column
        if column.shape[:1] == (rows,)
        else unreadable(
            column.key,
            (rows,),
            f"it has the shape {list(column.shape)}, but meta/episode_ends counts {rows} rows",
        )
        for column in steps
    ]
