"""The store behind another library's buffer, which that library expects to save and load."""

import inspect
import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tdstore import _open
from tdstore._convert import PathLike, key_list
from tdstore._errors import ArgumentError
from tdstore._store import Store

Files = Mapping[str, npt.NDArray[np.uint8]]

# The options that a store keeps, and that whatever replaces it must therefore have too.
_LAYOUT = (
    *("dtypes", "exclude", "end_keys", "episode_key"),
    *("ragged", "dedup", "frame_stack", "compress", "jpeg"),
)


class Backing:
    """Holds a store, temporary if there is no path, that a checkpoint can replace."""

    def __init__(self, path: PathLike | None, capacity: int | None, **options: Any) -> None:
        self.is_temporary = path is None
        self.layout: dict[str, Any] = {
            name: value if isinstance(value, str | tuple | Mapping) else key_list(value, name)
            for name, value in options.items()
            if name in _LAYOUT and value is not None
        }
        options |= self.layout
        self._remove_folder: weakref.finalize[..., Backing] | None = None
        if path is None:
            self.store = _open.temporary(capacity, **options)
        else:
            self.store = _open.open(path, options.pop("mode", "a"), capacity=capacity, **options)

    def replace(self, source: Store) -> None:
        """Becomes a copy of `source`, whole or not at all. Needs the only handle."""
        old = self.store
        if old.path.samefile(source.path):
            return
        if not old.writable:
            raise ArgumentError(f"{str(old.path)!r} was opened with mode='r', so it cannot load")
        if old.capacity not in (None, source.capacity):
            raise ArgumentError(
                f"the checkpoint's capacity is {source.capacity}, but this buffer's is "
                f"{old.capacity}; make the buffer with the checkpoint's"
            )
        if self.is_temporary:
            self._replace_temporary(source)
            return
        handle = pickle.dumps(old)
        old.close()
        try:
            source.snapshot(old.path, overwrite=True)
        finally:
            self.store = pickle.loads(handle)

    def _replace_temporary(self, source: Store) -> None:
        # Closing a temporary store removes it, so its successor needs another place.
        folder = Path(tempfile.mkdtemp(prefix="tdstore-"))
        try:
            source.snapshot(folder / "buffer")
            # Raises if another handle is attached, which would go on writing to the old store.
            self.store.clear(schema=True)
        except BaseException:
            shutil.rmtree(folder)
            raise
        self.close()
        self.store = _open.open(folder / "buffer", "r+", flush_interval=None)
        self._remove_folder = weakref.finalize(self, _remove, self.store, folder, os.getpid())

    def close(self) -> None:
        self.store.close()
        if self._remove_folder is not None:
            self._remove_folder()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"is_temporary": False, "_remove_folder": None}


def _remove(store: Store, folder: Path, creator: int) -> None:
    if os.getpid() == creator:
        store.close()
        shutil.rmtree(folder)


def pack(store: Store) -> Files:
    """The files of a snapshot, so that episodes and priorities travel with the rows.

    They are mapped, not read, and their disk space is free once the arrays are gone.
    """
    with tempfile.TemporaryDirectory(prefix="tdstore-") as scratch:
        folder = Path(scratch) / "buffer"
        store.snapshot(folder)
        return {
            str(file.relative_to(folder)): np.asarray(np.memmap(file, np.uint8, "c"))
            if file.stat().st_size
            else np.empty(0, np.uint8)
            for file in folder.rglob("*")
            if file.is_file()
        }


@contextmanager
def unpacked(files: Files, **options: Any) -> Iterator[Store]:
    """What `pack` was given, for as long as the block lasts."""
    with tempfile.TemporaryDirectory(prefix="tdstore-") as scratch:
        for name, contents in files.items():
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ArgumentError(f"the saved buffer names a file outside itself: {name!r}")
            file = Path(scratch) / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(contents.data)
        with _open.open(scratch, **options) as store:
            yield store


def is_called_from(function: Callable[..., Any]) -> bool:
    """For a library that does not tell a buffer why it is being made or pickled."""
    code = inspect.unwrap(function).__code__
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None
