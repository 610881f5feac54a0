"""HDF5, by h5py: D4RL, robomimic, ALOHA and TorchRL's checkpoints."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tdstore import _native
from tdstore._errors import CorruptError, UnsupportedError
from tdstore._formats import arrays
from tdstore._formats.arrays import Array, Episode, Tree
from tdstore._formats.columns import NOTE, Column, Names, Table, chained, files_in, unreadable
from tdstore._formats.failures import reading, refuse_outside, shown
from tdstore._formats.sinks import Plan

_TARGET = "HDF5"
_TORCHRL_FILE = "storage/checkpoint.h5"
_TORCHRL_SETTINGS = ("shift", "is_full", "_storage_shape")


class _OpenFile:
    """A folder may have more files than a process can keep open, so this keeps only the last."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: Any = None

    def at(self, path: Path) -> Any:
        if path != self._path:
            self._path = self._file = None
            self._file = h5py.File(path, "r")
            self._path = path
        return self._file


def read(path: Path) -> Table:
    files = _OpenFile()
    table = Table("hdf5", path)
    if path.is_dir() and not (path / _TORCHRL_FILE).exists():
        return _read_folder(table, files)
    file = path / _TORCHRL_FILE if path.is_dir() else path
    tree = _read_tree(file, files)
    keys = {column.key for column in tree.columns}
    if path.is_dir() or keys >= {(name,) for name in _TORCHRL_SETTINGS}:
        return _read_torchrl_storage(table, tree, files.at(file))
    if NOTE not in tree.attrs[()] and keys >= {("observations", "qpos"), ("action",)}:
        arrays.add_episodes(table, [_file_as_episode(table, path, tree)])
        table.episodes_are_files = True
        return table
    return arrays.arrange(table, tree)


def _read_folder(table: Table, files: _OpenFile) -> Table:
    episodes = []
    for file in files_in(table.path, ".hdf5", ".h5"):
        with reading(file):
            tree = _read_tree(file, files)
        groups, others = arrays.episode_groups(tree)
        if not groups:
            table.episodes_are_files = True
            episodes.append(_file_as_episode(table, file, tree))
            continue
        attrs = arrays.own_attrs(tree)
        episodes += [Episode(f"{file.name}/{g.name}", g.columns, attrs | g.attrs) for g in groups]
        if others:
            names = ", ".join(repr("/".join(column.key)) for column in others)
            table.warnings.append(
                f"these arrays of {shown(file)} are in no episode, and are left out: {names:.400}"
            )
    arrays.add_episodes(table, episodes)
    return table


def _file_as_episode(table: Table, file: Path, tree: Tree) -> Episode:
    """As ALOHA writes it."""
    columns = tree.columns
    if any(column.form == "jpeg" for column in columns):
        # It has the length of each frame's file, which ends where its padding starts.
        columns = [column for column in columns if column.key != ("compress_len",)]
    return Episode(file.name, columns, arrays.own_attrs(tree))


def _read_torchrl_storage(table: Table, tree: Tree, file: Any) -> Table:
    """The engine knows TorchRL's flat form, which is these groups one after another."""
    parts: dict[Names, list[Column]] = {}
    for episode in arrays.episode_groups(tree)[0]:
        for column in episode.columns:
            parts.setdefault(column.key, []).append(column)
    if not parts:
        raise UnsupportedError(f"{shown(table.path)} is the checkpoint of an empty buffer")
    for key, columns in parts.items():
        if len({(c.form, c.dtype, c.shape[1:], bool(c.shape)) for c in columns}) > 1:
            raise CorruptError(f"the episodes of {shown(table.path)} differ in {'/'.join(key)!r}")
        lengths = [column.shape[0] for column in columns]
        load = chained([column.load for column in columns], lengths)
        shape = (sum(lengths), *columns[0].shape[1:])
        table.columns.append(replace(columns[0], shape=shape, load=load))
    table.attrs = {name: file[name][()] for name in _TORCHRL_SETTINGS}
    table.is_torchrl_storage = True
    return table


def _read_tree(path: Path, files: _OpenFile) -> Tree:
    root = files.at(path)

    # This visits every link and follows none, so it comes before any soft link is followed.
    def find_external(name: bytes, link: Any) -> bytes | None:
        return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

    if name := root.id.links.visit(find_external, info=True):
        raise refuse_outside(path, f"{name.decode(errors='replace')!r} is a link to another file")
    tree = Tree([], {})
    finds_jpeg = NOTE not in root.attrs
    for count, (key, node) in enumerate(_walk(root, (), (root.id,))):
        if len(key) > _native.max_depth or count > _native.max_tree_entries:
            raise UnsupportedError(
                f"{shown(path)} is past the limits of {_native.max_tree_entries} entries and "
                f"{_native.max_depth} levels"
            )
        if isinstance(node, h5py.Group):
            if len(key) <= 2:  # no deeper group is an episode
                tree.attrs[key] = dict(_attrs_of(node))
        elif isinstance(node, h5py.Dataset):
            _check_inside(path, node)
            tree.columns.extend(_columns_of(key, node, path, files, finds_jpeg))
        elif node is None:
            tree.columns.append(unreadable(key, (), "it is a link to nothing"))
    return tree


def _attrs_of(group: Any) -> Iterator[tuple[str, Any]]:
    for name in group.attrs:
        if isinstance(name, str) and name != "__tensordict__":
            try:
                yield name, group.attrs[name]
            except (OSError, TypeError):  # h5py knows no such type
                yield name, NotImplemented  # which is no JSON value, and so gets a warning


def _walk(group: Any, key: Names, above: tuple[Any, ...]) -> Iterator[tuple[Names, Any]]:
    yield key, group
    for name, node in group.items():
        inner = (*key, name if isinstance(name, str) else name.decode())
        if not isinstance(node, h5py.Group):
            yield inner, node
        elif node.id not in above:  # a link back up has nothing new
            yield from _walk(node, inner, (*above, node.id))


def _check_inside(path: Path, dataset: Any) -> None:
    is_virtual = dataset.is_virtual and any(s.file_name != "." for s in dataset.virtual_sources())
    if is_virtual or dataset.external:
        raise refuse_outside(path, f"the values of {dataset.name!r} are in another file")


def _columns_of(
    key: Names, dataset: Any, path: Path, files: _OpenFile, finds_jpeg: bool
) -> Iterator[Column]:
    dtype, shape, name = dataset.dtype, dataset.shape, "/".join(key)
    if shape is None or h5py.check_ref_dtype(dtype):
        yield unreadable(key, shape or (), "it has no values, or only references")
        return
    piece = h5py.check_vlen_dtype(dtype)
    array = Array(
        shape,
        dtype,
        (dataset.chunks or (1,))[0],
        lambda index: files.at(path)[name][index],
        None if piece in (None, str, bytes) else np.dtype(piece),
    )
    yield from arrays.columns_of(key, array, finds_jpeg=finds_jpeg)


class _QuietFile(io.FileIO):
    """Keeps a failed write from HDF5, which then cannot close the file and crashes at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error.with_traceback(None)
            return 0

    def check(self) -> None:
        if self.error is not None:
            raise self.error


class Writer:
    """One array for each key, as in D4RL."""

    def __init__(self, plan: Plan) -> None:
        layout = arrays.Layout(plan, _TARGET)
        for key in plan.keys:
            if key.form == "ragged" and (key.shape or key.rank != 1):
                raise key.refusal(_TARGET, "it is ragged in several dimensions, as Parquet can be")
        self._keys, self._dtypes = plan.keys, layout.dtypes
        self._done = 0
        self._raw = _QuietFile(plan.path, "x+")
        self._file = h5py.File(self._raw, "w", track_order=True)
        self._datasets = []
        for key, path, dtype in zip(plan.keys, layout.paths, layout.dtypes, strict=True):
            if key.form != "dense":
                dtype = h5py.string_dtype() if dtype is None else h5py.vlen_dtype(dtype)
            shape = (plan.rows, *key.shape) if key.form == "dense" else (plan.rows,)
            self._datasets.append(self._file.create_dataset(path, shape, dtype))
        attrs = {n: v for n, v in plan.attrs.items() if n and n != NOTE and "\0" not in n}
        as_json = [name for name, value in attrs.items() if not _is_plain(value)]
        self._file.attrs.update(attrs | {name: json.dumps(attrs[name]) for name in as_json})
        self._file.attrs[NOTE] = layout.note(as_json)

    def __del__(self) -> None:
        self._close()

    def _close(self) -> None:
        """HDF5 writes as it closes, so it must go first."""
        for file in (getattr(self, "_file", None), getattr(self, "_raw", None)):
            if file is not None:
                file.close()

    def write(self, rows: int, columns: list[Any]) -> None:
        try:
            self._write(rows, columns)
            self._raw.check()
        except BaseException:
            self._close()
            self._raw.check()
            raise

    def _write(self, rows: int, columns: list[Any]) -> None:
        where = np.s_[self._done : self._done + rows]
        for key, dtype, dataset, items in zip(
            self._keys, self._dtypes, self._datasets, columns, strict=True
        ):
            if key.form == "dense":
                dataset[where] = items.astype(dtype, copy=False)
            elif key.form == "ragged":
                pieces = np.empty(rows, dataset.dtype)
                ends = items.shapes[:-1, 0].cumsum()
                for row, piece in enumerate(np.split(items.values.astype(dtype), ends)):
                    pieces[row] = piece
                dataset.write_direct(pieces, dest_sel=where)
            elif key.form == "text" and any("\0" in text for text in items):
                raise key.refusal(_TARGET, "its text has a NUL character, as Parquet's can")
            else:
                dataset[where] = arrays.as_strings(key, items)
        self._done += rows

    def finish(self) -> list[str]:
        self._close()
        self._raw.check()
        return []


def _is_plain(value: Any) -> bool:
    """Whether an attribute of HDF5's own gives it back."""
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, float) or (isinstance(value, str) and "\0" not in value)
