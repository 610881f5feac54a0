"""Moving rows between stores and other formats, as `tdstore import` and `tdstore export` do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tdstore import _convert, _native
from tdstore._convert import DType, Key, PathLike, Progress, optional_integer, path_text, real
from tdstore._errors import ArgumentError, warn
from tdstore._options import checked_options
from tdstore._reports import ConvertReport
from tdstore._store import Store
from tdstore._subset import Subset

Format: TypeAlias = Literal[
    "memmap", "tdz", "npz", "safetensors", "jsonl", "torchrl", "hdf5", "zarr", "parquet", "lerobot"
]
Source: TypeAlias = PathLike | Store | Subset


class Request(NamedTuple):
    """Checked, in the form that the extension reads."""

    keys: list[tuple[str, ...]] | None
    exclude: list[tuple[str, ...]]
    rows: _convert.Bounds
    capacity: int | None
    overwrite: bool
    progress: Progress | None
    format: str | None = None
    by_episode: bool = False
    batch_size: int | None = None
    alpha: float | None = None
    beta: float | None = None
    rename: Sequence[tuple[tuple[str, ...], tuple[str, ...]]] = ()
    frames_as_jpeg: bool = True
    fps: float | None = None


def import_data(
    source: Source | Sequence[Source],
    dest: PathLike,
    *,
    keys: Iterable[Key] | None = None,
    exclude: Iterable[Key] = (),
    rows: slice | None = None,
    rename: Mapping[Key, Key] | None = None,
    capacity: int | None = None,
    dtypes: Mapping[Key, DType] | None = None,
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    jpeg: Iterable[Key] | Mapping[Key, int] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ConvertReport:
    """Makes a store at `dest` from other data. After an error or a kill, `dest` is as it was.

    The rows of a store or a subset keep their episodes, priorities and encodings. An episode is
    split wherever one of its steps is left out, and never runs from one source into the next.

    In a file of named arrays, those that are not per step go to `attrs` if they are small, and one
    more observation than actions gives `("next", key)`. Episodes come from a file or a group for
    each, or from the usual flags of D4RL and its like. It warns if it finds no episodes.

    Args:
        source: A store, a subset, a TorchRL checkpoint, one of tensordict's formats, a LeRobot
            dataset, or data in HDF5, Zarr, Parquet, JSON Lines, NumPy or safetensors files. A list
            of these is merged.
        keys, exclude: The keys to read, by default all, and those to leave out.
        rows: The positions to read from each source; by default all.
        rename: New names for keys or subtrees, in each source that has the old name.
        capacity: By default that of a single source that has one, and otherwise unbounded.
        dtypes, end_keys, episode_key, ragged, dedup, frame_stack, compress: As for `open`. They
            take the new names.
        jpeg: As for `open`. Frames that the source holds as JPEG files or as video become JPEG keys
            too, unless this is an empty list. For video that loses bits, so it warns.
        overwrite: Replace a store that is at `dest` and not in use.
        progress: Called with the rows done and their total. It may raise to cancel.
    """
    given = source if isinstance(source, list | tuple) else [source]
    sources = [_native_source(each) for each in given]
    options = checked_options(
        capacity=capacity,
        dtypes=dtypes,
        end_keys=end_keys,
        episode_key=episode_key,
        ragged=ragged,
        dedup=dedup,
        frame_stack=frame_stack,
        compress=compress,
        jpeg=() if jpeg is None else jpeg,
    )
    request = _request(keys, exclude, rows, capacity, overwrite, progress)._replace(
        rename=_convert.renames(rename),
        frames_as_jpeg=jpeg is None or bool(options.encodings.jpeg),
    )
    return _report(_native.import_data(sources, path_text(dest), request, options))


def import_as_store(source: PathLike, dest: PathLike, layout: Mapping[str, Any]) -> None:
    """Gives the store that `open` would with these options, which goes on dropping `exclude`."""
    request = _request(None, (), None, None, False, None)
    options = checked_options(**layout)
    # Its warnings are dropped, since `open` says nothing of a checkpoint without episodes.
    _native.import_data([path_text(source)], path_text(dest), request, options)


def export_data(
    source: Source,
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
    fps: float | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ConvertReport:
    """Writes a store, which may be in use, or anything that `import_data` reads, in another format.

    A key that the format cannot hold raises `SchemaError`. It warns if the exported keys do not
    mark the source's episodes. If a subset's rows would join steps that were not consecutive, it
    labels each run of consecutive steps in `("collector", "traj_ids")`, and warns of that.

    Args:
        format: By default the one that the extension of `dest` names, and "memmap" if it has none.
        keys, exclude, rows, progress: As for `import_data`.
        by_episode: Write episode after episode, instead of oldest first. A stock directory's are
            found by the default keys, whatever it was opened with; for others, export a snapshot.
        capacity, batch_size, alpha, beta: What a "torchrl" checkpoint records.
        fps: The frame rate of a "lerobot" dataset; by default the attribute "fps".
        overwrite: Replace a file, or a folder of the same format.
    """
    request = _request(keys, exclude, rows, capacity, overwrite, progress)._replace(
        format=None if format is None else str(format),
        by_episode=bool(by_episode),
        batch_size=optional_integer(batch_size, "batch_size"),
        alpha=None if alpha is None else real(alpha, "alpha"),
        beta=None if beta is None else real(beta, "beta"),
        fps=None if fps is None else real(fps, "fps"),
    )
    # A handle on a stock directory lacks the keys that are not dense, but its path has them.
    whole = source.path if isinstance(source, Store) else source
    return _report(_native.export_data(_native_source(whole), path_text(dest), request))


def _native_source(source: Any) -> Any:
    return source._native if isinstance(source, Store | Subset) else path_text(source)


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
    return Request(
        _convert.selection(keys),
        _convert.exclusions(exclude),
        _convert.bounds(rows),
        optional_integer(capacity, "capacity"),
        bool(overwrite),
        _convert.callback(progress),
    )


def _report(result: "_native.ConvertResult") -> ConvertReport:
    rows, capacity, messages = result
    for message in messages:
        warn(message)
    return ConvertReport(rows, capacity)
