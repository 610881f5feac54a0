"""Reaching a store by its path."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import torch

from tdstore import _convert, _native, _reports
from tdstore._convert import Key, PathLike, integer, path_text, seconds
from tdstore._errors import ArgumentError
from tdstore._native import Mode
from tdstore._reports import RowReport, VerifyReport
from tdstore._store import Progress, Store

_MODES = {
    "r": Mode.read,
    "r+": Mode.read_write,
    "a": Mode.append,
    "x": Mode.create,
    "w": Mode.replace,
}


def open(
    path: PathLike,
    mode: Literal["r", "r+", "a", "x", "w"] = "r",
    *,
    capacity: int | None = None,
    example: Any = None,
    dtypes: Mapping[Key, torch.dtype] | None = None,
    exclude: Iterable[Key] = (),
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    timeout: float | None = 0,
    lock_timeout: float = 30,
    flush_interval: float | None = 5,
    seed: int | None = None,
) -> Store:
    """Attaches to the store at `path`. Reopening needs no options, and refuses contrary ones.

    Args:
        mode: "r" reads, also a stock memmap directory or a TorchRL checkpoint. "r+" reads and
            writes, "a" also creates, "x" only creates, and "w" replaces a store that is not in use.
        capacity: The rows in the ring. None grows without bound.
        example: One row that fixes the schema, as the first write otherwise does. It is not stored.
        dtypes: Column types, where the first write's would be wrong.
        exclude: Keys to drop from every write.
        end_keys: A row in which any of these is not zero ends its episode. The default is "done",
            or else "terminated" and "truncated", under "next" or else at the root.
        episode_key: A stream's rows with equal values here are one episode. The default is
            ("collector", "traj_ids") if there is one, and `()` means none.
        ragged: Keys or subtrees whose tensors differ in size from row to row. Text, bytes and JSON
            values need no declaration.
        dedup: Keys that share equal bytes with the same key under "next", or a mapping of pairs.
        frame_stack: For a key, how many frames lie along its rows' first dimension. Each distinct
            frame is stored once.
        compress: Keys to compress with zstd, frame by frame or row by row.
        timeout: Seconds to wait for another process to create the store. None waits for good.
        lock_timeout: Seconds that a write waits for another writer before `LockTimeout`.
        flush_interval: Seconds between background flushes, which bound what a power loss can take.
            None leaves flushing to `flush` and `close`.
        seed: Makes this handle's samples reproducible. Other processes draw afresh.
    """
    if not isinstance(mode, str) or mode not in _MODES:
        raise ArgumentError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    encodings = _encodings(ragged, dedup, frame_stack, compress)
    options = _options(
        capacity, example, dtypes, exclude, end_keys, episode_key, encodings, lock_timeout, seed
    )._replace(
        timeout=seconds(timeout, "timeout"),
        flush_interval=None
        if flush_interval is None
        else seconds(flush_interval, "flush_interval"),
    )
    return _wrap(_native.open(path_text(path), _MODES[mode], options), options)


def temporary(
    capacity: int | None = None,
    *,
    example: Any = None,
    dtypes: Mapping[Key, torch.dtype] | None = None,
    exclude: Iterable[Key] = (),
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    lock_timeout: float = 30,
    seed: int | None = None,
    dir: PathLike | None = None,
) -> Store:
    """A new store that processes can share, is never synced, and goes when this handle closes.

    It is made under `dir`, by default the system's temporary folder. The rest is as for `open`.
    """
    encodings = _encodings(ragged, dedup, frame_stack, compress)
    options = _options(
        capacity, example, dtypes, exclude, end_keys, episode_key, encodings, lock_timeout, seed
    )
    return _wrap(_native.temporary(None if dir is None else path_text(dir), options), options)


def verify(path: PathLike, *, progress: Progress | None = None) -> VerifyReport:
    """Like `Store.verify`, but also for a store too damaged to open."""
    return _reports.verify_report(_native.verify(path_text(path), progress))


def recover(
    path: PathLike, dest: PathLike, *, overwrite: bool = False, progress: Progress | None = None
) -> RowReport:
    """Copies the whole rows of a damaged store to a new one, with new ids. `path` is left alone."""
    return _reports.row_report(
        _native.recover(path_text(path), path_text(dest), bool(overwrite), progress)
    )


class Encodings(NamedTuple):
    ragged: list[tuple[str, ...]]
    dedup: list[list[tuple[str, ...]]]  # each a key and perhaps its partner
    frame_stack: dict[tuple[str, ...], int]
    compress: list[tuple[str, ...]]


def _encodings(
    ragged: Iterable[Key],
    dedup: Iterable[Key] | Mapping[Key, Key],
    frame_stack: Mapping[Key, int] | None,
    compress: Iterable[Key],
) -> Encodings:
    if not isinstance(frame_stack or {}, Mapping):
        raise ArgumentError(
            f"frame_stack maps keys to counts, as {{'pixels': 4}} does, unlike {frame_stack!r}"
        )
    if isinstance(dedup, Mapping):
        pairs = [_convert.key_list(pair) for pair in dedup.items()]
    else:
        pairs = [[key] for key in _convert.key_list(dedup or ())]
    return Encodings(
        _convert.key_list(ragged or ()),
        pairs,
        {
            _convert.key_names(key): integer(n, "frame_stack")
            for key, n in (frame_stack or {}).items()
        },
        _convert.key_list(compress or ()),
    )


class Options(NamedTuple):
    """Checked, in the form that the extension reads."""

    capacity: int | None
    example: Any
    dtypes: dict[tuple[str, ...], str]
    exclude: list[tuple[str, ...]]
    end_keys: list[tuple[str, ...]] | None
    episode_key: tuple[str, ...] | None
    encodings: Encodings
    lock_timeout: float
    seed: int | None
    timeout: float = 0
    flush_interval: float | None = None


def _options(
    capacity: int | None,
    example: Any,
    dtypes: Mapping[Key, torch.dtype] | None,
    exclude: Iterable[Key],
    end_keys: Iterable[Key] | None,
    episode_key: Key | None,
    encodings: Encodings,
    lock_timeout: float,
    seed: int | None,
) -> Options:
    for key, dtype in (dtypes or {}).items():
        if not isinstance(dtype, torch.dtype):
            raise ArgumentError(f"dtypes[{key!r}] must be a torch dtype, not {dtype!r}")
    return Options(
        capacity=None if capacity is None else integer(capacity, "capacity"),
        example=example,
        dtypes={_convert.key_names(key): str(dtype) for key, dtype in (dtypes or {}).items()},
        exclude=_convert.key_list(exclude or ()),
        lock_timeout=seconds(lock_timeout, "lock_timeout"),
        seed=_convert.seed_bits(seed),
        end_keys=None if end_keys is None else _convert.key_list(end_keys),
        episode_key=_episode_key(episode_key),
        encodings=encodings,
    )


def _episode_key(key: Key | None) -> tuple[str, ...] | None:
    if key is None:
        return None
    return () if key == () else _convert.key_names(key)


def _wrap(native: _native.Store, options: Options) -> Store:
    mode: Literal["r", "r+"] = "r+" if native.writable() else "r"
    reopen = partial(
        open,
        native.path(),
        mode,
        lock_timeout=options.lock_timeout,
        flush_interval=options.flush_interval,
        end_keys=options.end_keys,  # which a stock directory cannot keep
        episode_key=options.episode_key,
    )
    return Store(native, reopen)
