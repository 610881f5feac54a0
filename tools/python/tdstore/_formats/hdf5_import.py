"""Reading HDF5 with h5py: D4RL, robomimic, ALOHA and TorchRL's checkpoints."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tdstore import _native
from tdstore._errors import CorruptError, UnsupportedError
from tdstore._formats import arrays, layouts
from tdstore._formats.arrays import Array
from tdstore._formats.columns import NOTE, Column, Names, Table, chained, files_in, unreadable
from tdstore._formats.failures import reading, refuse_outside, shown
from tdstore._formats.layouts import Episode, Tree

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
    if not tree.is_export and keys >= {("observations", "qpos"), ("action",)}:
        layouts.add_episodes(table, [_file_as_episode(table, path, tree)])
        table.episodes_are_files = True
        return table
    return layouts.arrange(table, tree)


def _read_folder(table: Table, files: _OpenFile) -> Table:
    episodes = []
    for file in files_in(table.path, ".hdf5", ".h5"):
        with reading(file):
            tree = _read_tree(file, files)
        groups, others = layouts.episode_groups(tree)
        if not groups:
            table.episodes_are_files = True
            episodes.append(_file_as_episode(table, file, tree))
            continue
        attrs = layouts.own_attrs(tree)
        episodes += [Episode(f"{file.name}/{g.name}", g.columns, attrs | g.attrs) for g in groups]
        if others:
            names = ", ".join(repr("/".join(column.key)) for column in others)
            table.warnings.append(
                f"these arrays of {shown(file)} are in no episode, and are left out: {names:.400}"
            )
    layouts.add_episodes(table, episodes)
    return table


def _file_as_episode(table: Table, file: Path, tree: Tree) -> Episode:
    """As ALOHA writes it."""
    columns = tree.columns
    if any(column.form == "jpeg" for column in columns):
        # It has the length of each frame's file, which ends where its padding starts.
        columns = [column for column in columns if column.key != ("compress_len",)]
    return Episode(file.name, columns, layouts.own_attrs(tree))


def _read_torchrl_storage(table: Table, tree: Tree, file: Any) -> Table:
    """The engine knows TorchRL's flat form, which is these groups one after another."""
    parts: dict[Names, list[Column]] = {}
    for episode in layouts.episode_groups(tree)[0]:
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
    return layouts.undo_export(tree)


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
