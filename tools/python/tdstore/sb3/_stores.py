"""Which store a buffer gets: when it is made, and when it is unpickled."""

import os
from pathlib import Path
from typing import Any

import torch

import tdstore
from tdstore._backing import Backing, Files, unpacked
from tdstore._errors import ArgumentError, BusyError, SchemaError, warn
from tdstore.sb3._grid import first_id, set_first_id

_ROWS_AT_ONCE = 1024


def open_resized(path: str | None, capacity: int, options: dict[str, Any]) -> Backing:
    """A store that is there already takes on `capacity`, unless it would lose rows by that."""
    try:
        return Backing(path, capacity, **options)
    except (ArgumentError, SchemaError):
        if path is None or not os.path.exists(os.path.join(path, ".tdstore")):
            raise
    backing = Backing(path, None, **options)  # which raises again unless the capacity was at fault
    store, obstacle = backing.store, "it is read-only, or has more rows than that"
    if store.writable and len(store) <= capacity:
        try:
            store.resize(capacity)
        except BusyError as error:
            obstacle = str(error)
        else:
            return backing
    warn(f"{path!r} keeps its capacity of {store.capacity}, not {capacity}: {obstacle}")
    return backing


def restore(path: str | None, rows: tuple[int, range], files: Files) -> Backing:
    """Gives the saved rows, at their old path if that overwrites nothing."""
    if path is None:
        return _copy(None, files)
    if not Path(path).parent.is_dir():
        obstacle = f"the folder of {path!r} is not here"
    elif not Path(path).exists():
        return _copy(path, files)
    else:
        try:
            live = Backing(path, None, mode="r+")
        except tdstore.Error as error:
            obstacle = str(error)
        else:
            if _is_unchanged(live.store, rows, files) or _refill(live.store, len(rows[1]), files):
                return live
            obstacle = (
                f"{path!r} has changed since this buffer was saved, and is left alone"
                if live.store.write_count
                else f"{path!r} has room for only {live.store.capacity} of {len(rows[1])} rows"
            )
            live.close()
    warn(f"{obstacle}; the saved rows go to a temporary store, so new ones will not be kept")
    return _copy(None, files)


def _is_unchanged(store: tdstore.Store, rows: tuple[int, range], files: Files) -> bool:
    """Compares the values too, since an update leaves the ids as they were."""
    if (store.generation, store.ids) != rows:
        return False
    with unpacked(files) as saved:
        if store.schema != saved.schema or store.ids != saved.ids:
            return False
        # Text and ragged keys cannot be updated.
        columns = (saved.schema or {}).items()
        keys = [key for key, (dtype, shape) in columns if dtype is not None and -1 not in shape]
        for start in range(0, len(saved), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            ours, theirs = store[part], saved[part]
            if not all(torch.equal(_bits(ours[key]), _bits(theirs[key])) for key in keys):
                return False
        return store.ids == saved.ids


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """So that a NaN equals itself."""
    return tensor.reshape(-1).view(torch.uint8)


def _copy(path: str | None, files: Files) -> Backing:
    backing = Backing(path, None)
    with unpacked(files) as saved:
        backing.replace(saved)
    return backing


def _refill(store: tdstore.Store, count: int, files: Files) -> bool:
    """Fills a store that the model has just made, and keeps from being replaced."""
    with store.lock():
        if store.write_count or count > (store.capacity or count):
            return False
        with unpacked(files, mode="r+") as saved:
            if count:
                # Hidden rows come along, so that every step still has a row for each env.
                saved.unhide(hidden := saved.hidden_ids)
                store.extend_from(saved)
                store.hide(hidden - saved.ids.start)
                set_first_id(store, first_id(saved) - saved.ids.start)
    return True
