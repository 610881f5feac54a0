"""Writing a store as a Minari dataset."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces
from minari.serialization import deserialize_space
from minari.storage.datasets_root_dir import get_dataset_path

from tdstore import _native
from tdstore._convert import (
    Key,
    PathLike,
    Progress,
    exclusions,
    key_names,
    path_text,
)
from tdstore._errors import ArgumentError, MissingKeyError, SchemaError
from tdstore._open import open as open_store
from tdstore._store import Store
from tdstore.minari._keys import FLAGS, Names, is_under, leaves

_Rows = dict[str, Any]
# What Minari works out itself, and so is not carried over from an earlier dataset.
_DERIVED = ("total_episodes", "total_steps", "dataset_size", "data_format", "jpeg_encoding")


def export_dataset(
    source: Store | PathLike,
    dataset_id: str,
    *,
    observation_key: Key = "observation",
    action_key: Key = "action",
    exclude: Iterable[Key] = (),
    observation_space: "spaces.Space[Any] | None" = None,
    action_space: "spaces.Space[Any] | None" = None,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> "minari.MinariDataset":
    """Writes every episode to a local dataset, which `minari.load_dataset` then finds.

    An episode that has a hidden row is left out, and one that has no final flag is marked as
    truncated. Other keys go into each episode's `infos`. The spaces are by default those of the
    dataset that the store was imported from, or else unbounded boxes. `metadata` adds fields such
    as "author" and "description".
    """
    try:
        namespace = parse_dataset_id(dataset_id)[0]
    except (ValueError, TypeError):
        raise ArgumentError(
            f"{dataset_id!r} is not a Minari id, such as 'walk/expert-v0'"
        ) from None
    keys = _ExportKeys(key_names(observation_key), key_names(action_key), exclusions(exclude))

    def fill(folder: Path) -> None:
        with _reopened(source) as store:
            earlier = store.attrs.get("minari", {})
            if len(store) == 0:
                raise SchemaError(f"{store.path} has no rows, from which to tell the spaces")
            if len(store.hidden_ids) and all(one.hidden_rows for one in store.iter_episodes()):
                raise SchemaError(f"every episode of {store.path} has a hidden row; unhide() some")
            first = store[:1]
            chosen = [
                _choose_space(given, earlier.get(name), keys.take(first, key))
                for given, name, key in (
                    (observation_space, "observation_space", keys.observation),
                    (action_space, "action_space", keys.action),
                )
            ]
            storage = MinariStorage.new(folder / "data", *chosen, jpeg_encoding=False)
            fields = {
                name: value
                for name, value in {**earlier, **(metadata or {})}.items()
                if name not in (*_DERIVED, "observation_space", "action_space")
            }
            for name in fields.keys() & {"author", "author_email"}:
                fields[name] = (
                    {fields[name]} if isinstance(fields[name], str) else set(fields[name])
                )
            identity = {"dataset_id": dataset_id, "minari_version": minari.__version__}
            storage.update_metadata(fields | identity)
            storage.update_episodes(_buffers(store, keys, chosen, progress))

    path = get_dataset_path(dataset_id).absolute()  # since Minari does not expand "~"
    _native.build_folder(path_text(path), False, bool(overwrite), fill)
    if namespace is not None and namespace not in list_local_namespaces():
        create_namespace(namespace)
    return minari.MinariDataset(path / "data")


def _reopened(source: Store | PathLike) -> Store:
    """With NumPy output, which is what Minari takes."""
    if not isinstance(source, Store):
        return open_store(source, output="numpy")
    return source._reopen(output="numpy")


def _find(rows: _Rows, names: Names) -> Any:
    found: Any = rows
    for name in names:
        found = found.get(name) if isinstance(found, dict) else None
    return found


class _ExportKeys:
    def __init__(self, observation: Names, action: Names, exclude: list[Names]) -> None:
        self.observation = observation
        self.action = action
        usual = [(*group, name) for group in _native.usual_groups for name in (*FLAGS, "reward")]
        self._not_infos = [observation, ("next", *observation), action, *usual, *exclude]

    def take(self, rows: _Rows, names: Names) -> Any:
        """As arrays, lists of strings and dicts of those."""
        value = _find(rows, names)
        if value is None:
            raise MissingKeyError(
                f"a Minari dataset needs the key {'/'.join(names)!r}, which the store lacks"
            )
        if isinstance(value, dict):
            return {name: self.take(rows, (*names, name)) for name in value}
        if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 1:
            return value
        if isinstance(value, list) and all(isinstance(text, str) for text in value):
            return value
        raise SchemaError(
            f"key {'/'.join(names)!r} cannot go into a Minari dataset, which holds strings and "
            "dense arrays of NumPy's types; leave it out with exclude="
        )

    def usual(self, rows: _Rows, name: str, steps: int) -> Any:
        """Under "next" or else at the root, with one value for each step."""
        for names in ((*group, name) for group in _native.usual_groups):
            if _find(rows, names) is not None:
                values = self.take(rows, names)
                if np.size(values) != steps:
                    raise SchemaError(f"key {'/'.join(names)!r} must have one number for each step")
                return np.reshape(values, -1)
        return None

    def states(self, rows: _Rows, names: Names) -> Any:
        """The value before each step, and the one after the last."""
        return _chain(self.take(rows, names), self.take(rows, ("next", *names)), names)

    def infos(self, rows: _Rows) -> dict[str, Any]:
        others = [names for names, _ in leaves(rows, ()) if not is_under(names, self._not_infos)]
        infos: dict[str, Any] = {}
        for names in others:
            if names[:2] == ("next", "info") and names[1:] in others:
                continue
            is_info = names[0] == "info" and len(names) > 1
            has_next = is_info and ("next", *names) in others
            group = infos
            for name in names[is_info:-1]:
                group = group.setdefault(name, {})
            if names[-1] in group or any("/" in name or name in ("", ".") for name in names):
                raise SchemaError(
                    f"key {'/'.join(names)!r} cannot go into a Minari dataset under that name; "
                    "leave it out with exclude="
                )
            group[names[-1]] = self.states(rows, names) if has_next else self.take(rows, names)
        return infos


def _chain(before: Any, after: Any, names: Names) -> Any:
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return {name: _chain(before[name], after[name], (*names, name)) for name in before}
    if isinstance(before, list) and before[1:] == after[:-1]:
        return before + after[-1:]
    if isinstance(before, np.ndarray) and before[1:].tobytes() == after[:-1].tobytes():
        return np.concatenate([before, after[-1:]])
    raise SchemaError(
        f"key {'/'.join(('next', *names))!r} differs from the following step's "
        f"{'/'.join(names)!r}, and a Minari dataset keeps only one of them"
    )


def _choose_space(given: Any, saved: str | None, values: Any) -> Any:
    if given is not None:
        return given
    return _space_of(values) if saved is None else deserialize_space(saved)


def _space_of(values: Any) -> Any:
    if isinstance(values, dict):
        return spaces.Dict({name: _space_of(member) for name, member in values.items()})
    if isinstance(values, list):
        return spaces.Text(2**31 - 1, min_length=0)
    if values.dtype.kind in "iu":
        limits = np.iinfo(values.dtype)
        return spaces.Box(limits.min, limits.max, values.shape[1:], values.dtype)
    low, high = (0, 1) if values.dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, values.shape[1:], values.dtype)


def _in_form_of(space: Any, values: Any, names: Names) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_tuple = isinstance(space, spaces.Tuple)
        members = space.spaces
        if not isinstance(members, Mapping):
            members = {str(index): part for index, part in enumerate(members)}
        if isinstance(values, dict) and values.keys() == members.keys():
            parts = {n: _in_form_of(members[n], values[n], (*names, n)) for n in members}
            return tuple(parts.values()) if is_tuple else parts
    elif isinstance(values, list) == isinstance(space, spaces.Text) and (
        isinstance(values, list) or np.shape(values)[1:] == space.shape
    ):
        return values
    raise SchemaError(f"key {'/'.join(names)!r} does not fit the space {space}; pass another")


def _is_set(flags: Any, steps: int) -> Any:
    """As in the engine, NaN ends no episode."""
    return np.zeros(steps, bool) if flags is None else (flags != 0) & ~np.isnan(flags)


def _buffers(
    store: Store, keys: _ExportKeys, chosen: list[Any], progress: Progress | None
) -> Iterator[EpisodeBuffer]:
    episodes = [episode for episode in store.episodes if not episode.hidden_rows]
    done, total = 0, sum(episode.length for episode in episodes)
    for episode in episodes:
        rows = store.episode(episode.id)
        steps = len(next(leaves(rows, ()))[1])
        ended, terminated, truncated = (keys.usual(rows, name, steps) for name in FLAGS)
        truncations = _is_set(truncated, steps)
        if terminated is None:  # as TorchRL takes a lone "done"
            terminations = _is_set(ended, steps) & ~truncations
        else:
            terminations = _is_set(terminated, steps)
        truncations[-1] |= not terminations[-1]
        rewards = keys.usual(rows, "reward", steps)
        yield EpisodeBuffer(
            observations=_in_form_of(
                chosen[0], keys.states(rows, keys.observation), keys.observation
            ),
            actions=_in_form_of(chosen[1], keys.take(rows, keys.action), keys.action),
            rewards=keys.take(rows, ("next", "reward")) if rewards is None else rewards,
            terminations=terminations,
            truncations=truncations,
            infos=keys.infos(rows),
        )
        done += steps
        if progress is not None:
            progress(done, max(done, total))
