"""The folder `storage` of a checkpoint, whether a store or TorchRL wrote it."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tdstore
from tdstore._convert import PathLike
from tdstore._errors import NotFoundError, warn
from tdstore._move import import_as_store
from tdstore._native import default_episode_key

_EPISODE_OPTIONS = ("end_keys", "episode_key")


def dump(store: tdstore.Store, storage_folder: Path) -> None:
    if storage_folder.exists() and store.path.samefile(storage_folder):
        store.flush()
        return
    if store.path in storage_folder.resolve().parents:
        warn(
            f"this checkpoint is inside the buffer's own folder, {str(store.path)!r}, so loads "
            "cannot replace the buffer with it; give dumps another folder"
        )
    store.snapshot(storage_folder, overwrite=True)


def is_stock(storage_folder: Path) -> bool:
    return (storage_folder / "storage_metadata.json").exists()


def stock_envs(storage_folder: Path, ndim: int) -> list[int]:
    """The dimensions of a stock storage that come after time."""
    return list(json.loads((storage_folder / "meta.json").read_bytes())["shape"][1:ndim])


@contextmanager
def opened(
    storage_folder: Path, options: dict[str, Any], *, has_envs: bool, beside: Path
) -> Iterator[tdstore.Store]:
    """The saved rows as a store with these options. A conversion is made in the folder `beside`."""
    if not storage_folder.exists():
        raise NotFoundError(
            f"{str(storage_folder)!r} does not exist, and loads needs a folder that dumps wrote; "
            "to go on from a store, make the buffer with that store's path"
        )
    source = storage_folder
    # A stock checkpoint keeps its cursor and priorities beside the storage.
    if is_stock(storage_folder) and (source.parent / "buffer_metadata.json").exists():
        source = source.parent
    episodes = {name: options[name] for name in _EPISODE_OPTIONS if name in options}
    needs_conversion = has_envs or episodes != options
    options = options | with_stock_episodes(source, episodes)
    if not (is_stock(storage_folder) and needs_conversion):
        with tdstore.open(source, **options) as saved:
            yield saved
        return
    with tempfile.TemporaryDirectory(prefix=".tdstore-", dir=beside) as scratch:
        import_as_store(source, Path(scratch) / "buffer", options)
        with tdstore.open(Path(scratch) / "buffer") as saved:
            yield saved


def with_stock_episodes(path: PathLike, options: dict[str, Any]) -> dict[str, Any]:
    """Failing traj_ids, TorchRL tells episodes by "episode", which a store must be told to do."""
    is_told = any(options.get(name) is not None for name in _EPISODE_OPTIONS)
    if is_told or (Path(path) / ".tdstore").exists():
        return options
    with tdstore.open(path, **options) as stock:
        keys = stock.schema or {}
    is_tensor = "episode" in keys and keys["episode"].dtype is not None
    if is_tensor and default_episode_key not in keys:
        return options | {"episode_key": "episode"}
    return options
