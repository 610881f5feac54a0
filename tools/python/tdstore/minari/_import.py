"""Making a store from a Minari dataset."""

import errno
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import minari
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from tdstore import _native
from tdstore._convert import (
    PathLike,
    Progress,
    exclusions,
    optional_integer,
    path_text,
)
from tdstore._errors import ArgumentError, NotFoundError, SchemaError
from tdstore._open import open as open_store
from tdstore._reports import ConvertReport
from tdstore.minari._keys import FLAGS, Names, is_under, leaves


class _InfosMayVary(Exception):
    """An episode does not fit the columns of those before it."""


def import_dataset(
    dataset: "str | PathLike | minari.MinariDataset",
    dest: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> ConvertReport:
    """Makes a store from a dataset, the id of a local one, or its folder. It downloads nothing.

    `options` are those of `tdstore.open`, such as `exclude=["info", ("next", "info")]`. The
    dataset's metadata goes into `attrs["minari"]`. After an error or a kill, `dest` is as it was.

    Infos become columns if every episode has the same, for each step. Otherwise the import starts
    again, and stores each step's "info" and ("next", "info") as one dict.
    """
    found = _load(dataset)
    total = int(found.total_steps)
    capacity = optional_integer(options.get("capacity"), "capacity")
    if capacity is not None and capacity < total:
        raise ArgumentError(f"{total} steps do not fit a capacity of {capacity}; raise it")
    exclude = options["exclude"] = exclusions(options.get("exclude", ()))

    def fill(folder: Path, infos_as_values: bool) -> None:
        with open_store(folder, "x", **options) as store:
            store.attrs["minari"] = MinariStorage.read_raw_metadata(found.storage.data_path)
            has_infos = False
            for episode in found.iterate_episodes():
                has_infos |= bool(episode.infos)
                try:
                    if len(episode) > 0:
                        store.add_episode(_rows_of(episode, exclude, infos_as_values))
                except SchemaError as error:
                    if has_infos and not infos_as_values:
                        raise _InfosMayVary from error
                    raise
                if progress is not None:
                    progress(store.write_count, total)

    build = partial(_native.build_folder, path_text(dest), True, bool(overwrite))
    try:
        build(partial(fill, infos_as_values=False))
    except _InfosMayVary:
        build(partial(fill, infos_as_values=True))  # which meets any other fault again
    return ConvertReport(total, capacity)


def _load(dataset: "str | PathLike | minari.MinariDataset") -> "minari.MinariDataset":
    if isinstance(dataset, minari.MinariDataset):
        return dataset
    name = path_text(dataset)
    for folder in (Path(name) / "data", Path(name)):
        if (folder / "metadata.json").is_file():
            return minari.MinariDataset(folder)
    try:
        return minari.load_dataset(name)
    except FileNotFoundError:
        raise NotFoundError(
            errno.ENOENT,
            f"{name!r} is neither a Minari dataset's folder nor the id of a local "
            "one; minari.download_dataset fetches one",
        ) from None


def _column(values: Any) -> Any:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "OSU":
        return array
    return [v.decode() if isinstance(v, bytes) else v for v in array.tolist()]


def _decoded(value: Any) -> Any:
    """HDF5 gives text as bytes."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS":
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


def _info_values(episode: "minari.EpisodeData", exclude: list[Names]) -> dict[Names, Any]:
    """A dict for each step. What has no value for each step goes, whole, after the last one."""
    steps = len(episode)
    groups: list[Names] = [("info",), ("next", "info")]
    columns: list[list[dict[str, Any]]] = [[{} for _ in range(steps)] for _ in groups]
    before, after = columns

    def put(infos: list[dict[str, Any]], names: Names, values: Iterable[Any]) -> None:
        if is_under(names, exclude):
            return
        for info, value in zip(infos, values, strict=True):
            for name in names[names.index("info") + 1 : -1]:
                info = info.setdefault(name, {})
            info[names[-1]] = _decoded(value)

    for names, values in leaves(episode.infos or {}, ("info",)):
        length = len(values) if np.ndim(values) > 0 else None
        if length in (steps, steps + 1):
            put(before, names, values[:steps])
        if length == steps + 1:
            put(after, ("next", *names), values[1:])
        elif length != steps and not is_under(names, exclude):
            put(after[-1:], ("next", *names), [values])
    return dict(zip(groups, columns, strict=True))


def _rows_of(
    episode: "minari.EpisodeData", exclude: list[Names], infos_as_values: bool
) -> dict[Names, Any]:
    steps = len(episode)
    rewards = np.asarray(episode.rewards)
    terminated = np.asarray(episode.terminations, bool).reshape(steps, -1)
    truncated = np.asarray(episode.truncations, bool).reshape(steps, -1)
    rows: dict[Names, Any] = dict(leaves(episode.actions, ("action",)))
    # Whole rewards in one episode may be followed by fractions in the next.
    kind = rewards.dtype if rewards.dtype.kind == "f" else np.float64
    rows["next", "reward"] = rewards.astype(kind).reshape(steps, -1)
    for name, flag in zip(FLAGS, (terminated | truncated, terminated, truncated), strict=True):
        rows["next", name] = flag
    states = [
        *leaves(episode.observations, ("observation",)),
        *leaves({} if infos_as_values else episode.infos or {}, ("info",)),
    ]
    for names, values in states:
        length = len(values) if np.ndim(values) > 0 else None
        if length == steps + 1:
            rows[names], rows[("next", *names)] = values[:-1], values[1:]
        elif length == steps:
            rows[names] = values
        elif not is_under(names, exclude):
            raise SchemaError(
                f"key {'/'.join(names)!r} of episode {episode.id} does not have a value for each "
                f"of its {steps} steps; leave it out with exclude="
            )
    columns = {names: _column(rows[names]) for names in rows if not is_under(names, exclude)}
    return columns | _info_values(episode, exclude) if infos_as_values else columns
