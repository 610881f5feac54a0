"""What HDF5 and Zarr share: a tree of named arrays, and the ways that people lay episodes in it."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tdstore._dtypes import NDArray, stored_name
from tdstore._errors import CorruptError
from tdstore._formats.columns import (
    BLOCK_BYTES,
    NOTE,
    Column,
    Names,
    Table,
    as_exported,
    as_jpeg,
    in_blocks,
    in_natural_order,
    is_jpeg,
    unreadable,
)
from tdstore._formats.failures import shown
from tdstore._formats.sinks import KeySpec, Plan

PICKLE = "it is a pickle or other opaque bytes, which are never opened"
_EPISODE_NAME = re.compile(
    r"(demo|demonstration|ep|episode|rollout|traj|trajectory)[_-]?[0-9]+", re.I
)
_EPISODE_ENDS = ("meta", "episode_ends")
_MOST_BLOCK_BYTES = 128 << 20
_GUESSED_TEXT_BYTES = 1 << 10
_GUESSED_PIECE_BYTES = 16 << 10
_SMALLEST_JPEG = 100


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_items: int  # along the first dimension
    read: Callable[[Any], Any]  # takes a slice, or () for a single value
    piece_dtype: np.dtype[Any] | None = None  # if each element is an array of its own length


class Tree(NamedTuple):
    columns: list[Column]
    attrs: dict[Names, dict[str, Any]]  # of each group


def columns_of(key: Names, array: Array, *, finds_jpeg: bool) -> Iterator[Column]:
    """One column, or one for each field of a record."""
    dtype, shape = array.dtype.base, array.shape + array.dtype.shape
    if dtype.names:
        for name in dtype.names:
            read = _field_reader(array, name)
            part = Array(shape, dtype[name], array.chunk_items, read)
            yield from columns_of((*key, name), part, finds_jpeg=False)
        return
    column = _plain_column(key, array._replace(shape=shape, dtype=dtype))
    has_files = len(shape) == 1 and (
        column.form == "values" or (column.form, column.dtype) == ("ragged", "uint8")
    )
    is_padded = len(shape) == 2 and dtype == np.uint8 and shape[1] >= _SMALLEST_JPEG
    if finds_jpeg and (has_files or is_padded) and shape[0] > 0:
        first = array.read(slice(0, 1))[0]
        if isinstance(first, bytes | np.ndarray) and is_jpeg(bytes(first[:3])):
            size = max(array.chunk_items if is_padded else 1, 16)
            files = replace(column, load=in_blocks(size, lambda *ends: array.read(slice(*ends))))
            if (frames := as_jpeg(files, bytes(first))).form == "jpeg":
                column = frames
    yield column


def _field_reader(array: Array, name: str) -> Callable[[Any], Any]:
    return lambda index: array.read(index)[name]


def _plain_column(key: Names, array: Array) -> Column:
    dtype, shape = array.dtype, array.shape

    def blocks(item_bytes: int) -> Column:
        width = max(item_bytes * math.prod(shape[1:]), 1)
        # Whole chunks, since a chunk is inflated whole for any part of it.
        size = -(-max(BLOCK_BYTES // width, 1) // array.chunk_items) * array.chunk_items
        size = min(size, max(_MOST_BLOCK_BYTES // width, 1))

        def read(start: int, stop: int) -> Any:
            return array.read(slice(start, stop)) if shape else np.asarray(array.read(()))[None]

        return Column(key, shape, in_blocks(size, read))

    if array.piece_dtype is not None:
        if len(shape) != 1 or not (name := stored_name(array.piece_dtype)):
            return unreadable(key, shape, "its elements are arrays of varying length")
        return blocks(_GUESSED_PIECE_BYTES).mapped(list, form="ragged", dtype=name, rank=1)
    if dtype.kind in "OSTU":
        item_bytes = dtype.itemsize if dtype.kind in "SU" else _GUESSED_TEXT_BYTES
        return blocks(item_bytes).mapped(lambda block: _as_text(block.tolist()), form="values")
    if name := stored_name(dtype):
        return replace(blocks(dtype.itemsize), dtype=name)
    why = PICKLE if dtype.kind == "V" else f"torch has no type like NumPy's {dtype}"
    return unreadable(key, shape, why)


def _as_text(value: Any) -> Any:
    """These formats give text as bytes. What is not UTF-8 stays bytes."""
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def under(prefix: Names, columns: list[Column]) -> list[Column]:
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
        if len(column.key) > depth and _EPISODE_NAME.fullmatch(column.key[depth - 1]):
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
        if name == "num_samples" or name in table.attrs:  # robomimic's length of an episode
            continue
        values: list[Any] = [episode.attrs.get(name) for episode in episodes]
        is_shared = all(np.array_equal(value, values[0]) for value in values)
        table.attrs[name] = values[0] if is_shared else values


def arrange(table: Table, tree: Tree) -> Table:
    """Fills the table from one file or one Zarr group."""
    table.attrs = own_attrs(tree)
    table.columns = tree.columns
    if NOTE in table.attrs:
        _undo_export(table, json.loads(table.attrs.pop(NOTE)))
    elif (found := episode_groups(tree))[0]:
        add_episodes(table, found[0])
        table.columns = found[1]
        return table
    ends = next((column for column in table.columns if column.key == _EPISODE_ENDS), None)
    steps = under(("data",), table.columns)
    if table.kind == "zarr" and table.rows is not None and ends is None:
        table.columns = steps
    elif ends is not None and steps and (table.rows is None or table.kind == "zarr"):
        others = [c for c in table.columns if c.key[0] != "data" and c is not ends]
        _divide(table, _whole(table, ends), steps)
        table.columns += others
    return table


def _undo_export(table: Table, note: dict[str, Any]) -> None:
    notes = {tuple(names): of_key for names, of_key in note["keys"]}
    table.columns = [as_exported(column, notes.get(column.key, {})) for column in table.columns]
    for name in note["json_attrs"]:
        table.attrs[name] = json.loads(table.attrs[name])
    # Another program may have added rows, or arrays of other lengths.
    lengths = {column.shape[:1] for column in table.columns if column.key in notes}
    table.rows = lengths.pop()[0] if len(lengths) == 1 else None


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


class Layout:
    """How an export's keys become arrays. Values that are not all text are written as JSON text."""

    def __init__(self, plan: Plan, target: str, prefix: Names = ()) -> None:
        self.paths = ["/".join((*prefix, *key.names)) for key in plan.keys]
        self.dtypes = [key.plain_dtype(target) if key.has_numbers else None for key in plan.keys]
        self._notes = []
        for key, dtype in zip(plan.keys, self.dtypes, strict=True):
            if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in key.names):
                raise key.refusal(target, "its name cannot be that of an array there")
            if key.form == "bytes":
                raise key.refusal(target, "it holds bytes, which Parquet can hold")
            self._notes.append(
                [(*prefix, *key.names), {} if key.form == "text" else key.note(dtype)]
            )

    def note(self, json_attrs: list[str]) -> str:
        return json.dumps({"keys": self._notes, "json_attrs": json_attrs})


def as_strings(key: KeySpec, values: list[Any]) -> NDArray:
    if key.form == "text_or_null":
        values = [json.dumps(value, ensure_ascii=False) for value in values]
    return np.array(values, object)
