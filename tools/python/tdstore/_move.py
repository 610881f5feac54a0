"""Moving rows between stores and other formats, as `tdstore import` and `tdstore export` do."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import torch

from tdstore import _native
from tdstore._convert import Key, PathLike, integer, key_list, path_text, selection
from tdstore._errors import ArgumentError, StoreWarning
from tdstore._open import _encodings, _options
from tdstore._store import Store

Format: TypeAlias = Literal["memmap", "tdz", "npz", "safetensors", "jsonl", "torchrl"]
Progress: TypeAlias = Callable[[int, int], object]


@dataclass(frozen=True)
class ConvertReport:
    """`rows` is None for tensors without a batch dimension. `capacity` is that of the new store or
    checkpoint, if it has one."""

    rows: int | None
    capacity: int | None


class Request(NamedTuple):
    """Checked, in the form that the extension reads."""

    keys: list[tuple[str, ...]] | None
    exclude: list[tuple[str, ...]]
    rows: tuple[int | None, int | None, int]
    capacity: int | None
    overwrite: bool
    progress: Progress | None
    format: str | None = None
    by_episode: bool = False
    batch_size: int | None = None
    alpha: float | None = None
    beta: float | None = None


def import_data(
    source: PathLike,
    dest: PathLike,
    *,
    keys: Iterable[Key] | None = None,
    exclude: Iterable[Key] = (),
    rows: slice | None = None,
    capacity: int | None = None,
    dtypes: Mapping[Key, torch.dtype] | None = None,
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ConvertReport:
    """Makes a store at `dest` from a TorchRL checkpoint, a memmap directory, a .tdz archive, a
    consolidated file, a .npz archive or a safetensors file.

    The capacity is by default a checkpoint's own, and otherwise unbounded. The options that follow
    it are open()'s. `overwrite` replaces a store that is not in use. `progress(done, total)` may
    raise to cancel. After an error or a kill, `dest` is as it was.
    """
    request = _request(keys, exclude, rows, capacity, overwrite, progress)
    options = _options(
        capacity=capacity,
        example=None,
        dtypes=dtypes,
        exclude=(),
        end_keys=end_keys,
        episode_key=episode_key,
        encodings=_encodings(ragged, dedup, frame_stack, compress),
        lock_timeout=30,
        seed=None,
    )
    return _report(_native.import_data(path_text(source), path_text(dest), request, options))


def export_data(
    source: Store | PathLike,
    dest: PathLike,
    *,
    format: Format | None = None,
    keys: Iterable[Key] | None = None,
    exclude: Iterable[Key] = (),
    rows: slice | None = None,
    by_episode: bool = False,
    capacity: int | None = None,
    batch_size: int | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ConvertReport:
    """Writes a store, which may be in use, or anything that import_data() reads.

    The format is by default the one that the extension of `dest` names, and "memmap" if it has
    none. Rows come oldest first, or episode after episode with `by_episode`. `capacity`,
    `batch_size`, `alpha` and `beta` go into a "torchrl" checkpoint. `overwrite` replaces a file, or
    a folder of the same format. A key that the format cannot hold raises SchemaError.
    """
    request = _request(keys, exclude, rows, capacity, overwrite, progress)._replace(
        format=None if format is None else str(format),
        by_episode=bool(by_episode),
        batch_size=_optional_integer(batch_size, "batch_size"),
        alpha=None if alpha is None else float(alpha),
        beta=None if beta is None else float(beta),
    )
    path = source.path if isinstance(source, Store) else source
    return _report(_native.export_data(path_text(path), path_text(dest), request))


def _optional_integer(value: int | None, name: str) -> int | None:
    return None if value is None else integer(value, name)


def _request(
    keys: Iterable[Key] | None,
    exclude: Iterable[Key],
    rows: slice | None,
    capacity: int | None,
    overwrite: bool,
    progress: Progress | None,
) -> Request:
    rows = slice(None) if rows is None else rows
    if not isinstance(rows, slice):
        raise ArgumentError(f"rows must be a slice of positions, not {rows!r:.80}")
    start, stop, step = (
        _optional_integer(end, "rows") for end in (rows.start, rows.stop, rows.step)
    )
    return Request(
        selection(keys),
        key_list(exclude),
        (start, stop, 1 if step is None else step),
        _optional_integer(capacity, "capacity"),
        bool(overwrite),
        progress,
    )


def _report(result: "_native.ConvertResult") -> ConvertReport:
    rows, capacity, messages = result
    for message in messages:
        warnings.warn(message, StoreWarning, stacklevel=3)
    return ConvertReport(rows, capacity)
