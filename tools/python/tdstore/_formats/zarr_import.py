"""Reading Zarr formats 2 and 3."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tdstore import _native
from tdstore._errors import UnsupportedError
from tdstore._formats import arrays, layouts
from tdstore._formats.arrays import PICKLE, Array
from tdstore._formats.columns import NOTE, Column, Names, Table, unreadable
from tdstore._formats.failures import reading, shown
from tdstore._formats.layouts import Tree
from tdstore._formats.zarr_library import store_at


def read(path: Path) -> Table:
    table, tree = Table("zarr", path), Tree([], {})
    seen = set()
    for key, folder, metadata in _walk(path, ()):
        if not metadata:
            table.warnings.append(
                f"{shown(folder)} is left out, because it has no .zarray, .zgroup or zarr.json; "
                "a copy may have missed those files"
            )
            continue
        if folder.resolve() in seen or len(key) > _native.max_depth:
            raise UnsupportedError(
                f"{shown(folder)} is linked to twice, or is over {_native.max_depth} levels deep"
            )
        seen.add(folder.resolve())
        attrs = metadata.get("attributes") or _json_in(folder / ".zattrs") or {}
        if "shape" not in metadata:
            tree.attrs[key] = {n: v for n, v in attrs.items() if n != "__tensordict__"}
            continue
        with reading(folder):
            finds_jpeg = NOTE not in tree.attrs.get((), {})
            name = key or (path.stem,)
            tree.columns.extend(_columns_of(name, folder, metadata, attrs, finds_jpeg))
    return layouts.arrange(table, layouts.undo_export(tree))


def _json_in(file: Path) -> Any:
    with reading(file):
        return json.loads(file.read_bytes()) if file.is_file() else None


def _walk(folder: Path, key: Names) -> Iterator[tuple[Names, Path, dict[str, Any]]]:
    """The library's own walk opens each array, and may then unpickle its fill value."""
    found = [_json_in(folder / name) for name in ("zarr.json", ".zarray", ".zgroup")]
    metadata: dict[str, Any] = next(filter(None, found), {})
    if metadata or not folder.name.startswith("."):
        yield key, folder, metadata
    if metadata and "shape" not in metadata:
        for inner in sorted(filter(Path.is_dir, folder.iterdir())):
            yield from _walk(inner, (*key, inner.name))


def _names_a_pickle(metadata: Any) -> bool:
    """A codec may be anywhere in it, as inside that of a shard."""
    if isinstance(metadata, dict):
        if any("pickle" in str(metadata.get(field, "")).lower() for field in ("id", "name")):
            return True
        metadata = [value for name, value in metadata.items() if name != "attributes"]
    return isinstance(metadata, list) and any(map(_names_a_pickle, metadata))


def _columns_of(
    key: Names, folder: Path, metadata: dict[str, Any], attrs: dict[str, Any], finds_jpeg: bool
) -> Iterator[Column]:
    "/".join(key).encode()  # which refuses a name that is not UTF-8
    shape = tuple(map(int, metadata["shape"]))
    if _names_a_pickle([metadata, _json_in(folder / ".zarray")]):
        yield unreadable(key, shape, PICKLE)
        return
    if "__tensordict_non_tensor__" in attrs:
        yield unreadable(key, (), "it is a non-tensor value of tensordict's, perhaps a pickle")
        return
    try:
        array: Any = zarr.open_array(store_at(folder), mode="r")
    except (ValueError, KeyError) as error:  # such as for a codec that is not installed
        yield unreadable(key, shape, f"zarr {zarr.__version__} cannot open it ({error!a:.200})")
        return
    plain = Array(shape, np.dtype(array.dtype), (array.chunks or (1,))[0], array.__getitem__)
    yield from arrays.columns_of(key, plain, finds_jpeg=finds_jpeg)
