"""Finding a place for the rows of a buffer that was pickled."""

from pathlib import Path

import numpy as np
import torch

import tdstore
from tdstore._backing import Backing, Files, unpacked
from tdstore._errors import warn

_SPARE = 2**32  # streams from here on are no env's
_ROWS_AT_ONCE = 1024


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
            if _is_unchanged(live.store, rows, files) or _refill(live.store, files):
                return live
            live.close()
            obstacle = f"{path!r} has changed since this buffer was saved, and is left alone"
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


def _refill(store: tdstore.Store, files: Files) -> bool:
    """Fills a store that loading the model has just made, and keeps from being replaced."""
    with store.lock():
        if store.write_count:
            return False
        with unpacked(files) as saved:
            ids, episodes = saved.ids, saved.episodes if len(saved) else []
            streams = np.empty(len(ids), np.int64)
            for episode in episodes:
                streams[saved.episode_ids(episode.id).numpy() - ids.start] = _SPARE + episode.id
            chunk = min(_ROWS_AT_ONCE, store.capacity or _ROWS_AT_ONCE)
            for start in range(0, len(ids), chunk):
                rows = slice(start, start + chunk)
                store.extend(saved[rows], stream=streams[rows])
        for episode in episodes:
            if not episode.complete:
                store.end_episode(_SPARE + episode.id)
    return True
