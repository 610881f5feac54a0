"""How shards are named and numbered, and the options that they were all created with."""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tdstore import _dtypes, _native, _saved
from tdstore._errors import ArgumentError, CorruptError
from tdstore._forms import PACKED, Packed
from tdstore._open import temporary
from tdstore._store import Store

# An id is the shard's number, followed by this many bits of the row's id in that shard.
ID_BITS = _native.shard_id_bits
MAX_SHARDS = 2 ** (63 - ID_BITS)

ATTRIBUTE = "tdstore.ray"


def with_shard(ids: range, number: int) -> range:
    return range(ids.start + (number << ID_BITS), ids.stop + (number << ID_BITS))


def own_rule(rule: tuple[Any, ...], number: int, count: int) -> tuple[Any, ...]:
    """A subset's rule for one shard. A negative number stays so, for the engine to refuse."""

    def own(one: Any) -> Any:
        for name in ("ids", "episodes"):
            if (ids := getattr(one, name)) is not None:
                ids = np.append(ids[ids >> ID_BITS == number] - (number << ID_BITS), ids[ids < 0])
                one = one._replace(**{name: ids})
        if (one.newest or 0) > 0:
            one = one._replace(newest=(one.newest + count - 1 - number) // count)
        # Every shard has an episode 0, and those must not all fall on one side of a split.
        return one._replace(side=one.side and (one.side[0] ^ number << ID_BITS, *one.side[1:]))

    return tuple(map(own, rule))


def shard_path(folder: str, number: int, count: int) -> str:
    return os.path.join(folder, f"shard-{number}-of-{count}")


def parse_shard_name(name: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"shard-(0|[1-9][0-9]*)-of-([1-9][0-9]*)", name)
    return (int(match[1]), int(match[2])) if match else None


class Label(NamedTuple):
    """Saved in each shard's attributes."""

    identity: str  # tells this store's shards from another's
    saved_options: dict[str, Any]  # those that shape a schema, as JSON

    @classmethod
    def new(cls, options: Mapping[str, Any]) -> "Label":
        saved = {name: _to_json(value, name == "dtypes") for name, value in options.items()}
        return cls(os.urandom(16).hex(), saved)

    @classmethod
    def of(cls, store: Store) -> "Label":
        saved: Any = store.attrs.get(ATTRIBUTE)
        if isinstance(saved, dict):
            _saved.check_version(saved, f"the shard {str(store.path)!r}")
        if not isinstance(saved, dict) or not {"identity", "options"} <= saved.keys():
            raise CorruptError(f"{str(store.path)!r} is a store, but was not made as a shard")
        return cls(saved["identity"], saved["options"])

    def save_in(self, store: Store) -> None:
        saved = {"identity": self.identity, "options": self.saved_options}
        store.attrs[ATTRIBUTE] = {"version": _saved.VERSION, **saved}

    @property
    def options(self) -> dict[str, Any]:
        return {name: _from_json(value) for name, value in self.saved_options.items()}

    def scratch(self, example: Any = None) -> Store:
        """A temporary store that treats a write as the shards do."""
        return temporary(example=example, output="numpy", **self.options)


def _to_json(value: Any, are_dtypes: bool = False) -> Any:
    """What JSON lacks becomes an object with one member, which names its type."""
    if are_dtypes and (name := _dtypes.name_of(value)) is not None:
        return {"dtype": name}
    if value is None or isinstance(value, str | float):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[_to_json(key), _to_json(v, are_dtypes)] for key, v in value.items()]}
    if isinstance(value, Iterable):
        items = list(map(_to_json, value))
        return {"tuple": items} if isinstance(value, tuple) else items
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"options hold keys, dtypes and numbers, not {value!r:.80}") from None


def _from_json(value: Any) -> Any:
    match value:
        case {"dtype": name}:
            return name
        case {"dict": items}:
            return dict(_from_json(items))
        case {"tuple": items}:
            return tuple(_from_json(items))
        case list():
            return list(map(_from_json, value))
    return value


def no_rows(store: Store) -> Packed | None:
    """The store's schema, if it has one, in a form that gives an example."""
    return None if store._native.schema() is None else store.get([], ragged_as=PACKED)
