"""Reaching a store by its path."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from tdstore import _native, _reports
from tdstore._convert import DType, Key, PathLike, Progress, callback, path_text
from tdstore._errors import ArgumentError
from tdstore._native import Mode
from tdstore._options import Options, RateLimit, checked_options
from tdstore._output import OutputName
from tdstore._reports import RowReport, VerifyReport
from tdstore._store import Store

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
    dtypes: Mapping[Key, DType] | None = None,
    exclude: Iterable[Key] = (),
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    jpeg: Iterable[Key] | Mapping[Key, int] = (),
    timeout: float | None = 0,
    lock_timeout: float | None = 30,
    flush_interval: float | None = 5,
    seed: int | None = None,
    output: OutputName = "torch",
    scratch: Iterable[Key] = (),
    consumers: Iterable[str] = (),
    rate_limit: RateLimit | None = None,
    write_timeout: float | None = None,
) -> Store:
    """Attaches to the store at `path`. Reopening needs no options, and refuses contrary ones.

    Args:
        mode: "r" reads, also a stock memmap directory or a TorchRL checkpoint. "r+" reads and
            writes, "a" also creates, "x" only creates, and "w" replaces a store that is not in use.
        capacity: The rows in the ring. None grows without bound.
        example: One row that fixes the schema, as the first write otherwise does. It is not stored.
        dtypes: Torch or NumPy dtypes, for keys whose type in the first write would be wrong.
        exclude: Keys to drop from every write.
        end_keys: A row in which any of these is neither zero nor NaN ends its episode. The default
            is "done", or else "terminated" and "truncated", under "next" or else at the root.
        episode_key: A stream's rows with equal values here are one episode. The default is
            ("collector", "traj_ids") if there is one, and `()` means none.
        ragged: Keys or subtrees whose tensors differ in size from row to row. Text, bytes and JSON
            values need no declaration.
        dedup: Keys that share equal bytes with the same key under "next", or a mapping of pairs.
        frame_stack: For a key, how many frames lie along its rows' first dimension. Each distinct
            frame is stored once.
        compress: Keys to compress with zstd, frame by frame or row by row.
        jpeg: Keys of uint8 images to store as JPEG, which is lossy, at quality 90. A mapping gives
            each key a quality from 1 to 100. A write may give a frame as the bytes of a JPEG file.
        timeout: Seconds to wait for another process to create the store. None waits for good.
        lock_timeout: Seconds that a write waits for another writer before `LockTimeout`. None waits
            for good.
        flush_interval: Seconds between background flushes, which bound what a power loss can take.
            None leaves flushing to `flush` and `close`.
        seed: Makes this handle's samples reproducible. Other processes draw afresh.
        output: What this handle and its samplers return: "torch" for tensors in TensorDicts, or
            "numpy" for arrays in nested dicts, which needs neither torch nor tensordict.
        scratch: Keys for cached values that are rewritten all the time. Their updates wait for no
            sync. They are whole after a kill, but zeros after a power loss.
        consumers: Names of consumers that the store gets now, so that none misses its first rows.
        rate_limit: Makes appends and samples wait for each other.
        write_timeout: Seconds that an append waits for a consumer or the rate limit before
            `FullError`. None waits for good.
    """
    if not isinstance(mode, str) or mode not in _MODES:
        raise ArgumentError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    options = checked_options(
        capacity=capacity,
        example=example,
        exclude=exclude,
        dtypes=dtypes,
        end_keys=end_keys,
        episode_key=episode_key,
        ragged=ragged,
        dedup=dedup,
        frame_stack=frame_stack,
        compress=compress,
        jpeg=jpeg,
        timeout=timeout,
        lock_timeout=lock_timeout,
        flush_interval=flush_interval,
        seed=seed,
        output=output,
        scratch=scratch,
        consumers=consumers,
        rate_limit=rate_limit,
        write_timeout=write_timeout,
    )
    return _wrap(_native.open(path_text(path), _MODES[mode], options), options)


def temporary(
    capacity: int | None = None,
    *,
    example: Any = None,
    dtypes: Mapping[Key, DType] | None = None,
    exclude: Iterable[Key] = (),
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    jpeg: Iterable[Key] | Mapping[Key, int] = (),
    lock_timeout: float | None = 30,
    seed: int | None = None,
    dir: PathLike | None = None,
    output: OutputName = "torch",
    scratch: Iterable[Key] = (),
    consumers: Iterable[str] = (),
    rate_limit: RateLimit | None = None,
    write_timeout: float | None = None,
) -> Store:
    """A new store that processes can share, is never synced, and goes when this handle closes.

    It is made under `dir`, by default the system's temporary folder. The rest is as for `open`.
    """
    options = checked_options(
        capacity=capacity,
        example=example,
        exclude=exclude,
        dtypes=dtypes,
        end_keys=end_keys,
        episode_key=episode_key,
        ragged=ragged,
        dedup=dedup,
        frame_stack=frame_stack,
        compress=compress,
        jpeg=jpeg,
        lock_timeout=lock_timeout,
        seed=seed,
        output=output,
        scratch=scratch,
        consumers=consumers,
        rate_limit=rate_limit,
        write_timeout=write_timeout,
    )
    return _wrap(_native.temporary(None if dir is None else path_text(dir), options), options)


def verify(path: PathLike, *, progress: Progress | None = None) -> VerifyReport:
    """Like `Store.verify`, but also for a store too damaged to open."""
    return _reports.verify_report(_native.verify(path_text(path), callback(progress)))


def recover(
    path: PathLike, dest: PathLike, *, overwrite: bool = False, progress: Progress | None = None
) -> RowReport:
    """Copies the whole rows of a damaged store to a new one, with new ids. `path` is left alone."""
    return _reports.row_report(
        _native.recover(path_text(path), path_text(dest), bool(overwrite), callback(progress))
    )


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
        output=options.output,
        write_timeout=options.write_timeout,
    )
    return Store._of(native, reopen)
