"""How shards are named and numbered, and the options that they were all created with."""

import ast
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tdstore._convert import key_list, key_names
from tdstore._errors import ArgumentError
from tdstore._open import temporary
from tdstore._store import Store
from tdstore.ray._wire import Columns, not_dense

# An id is the shard's number, followed by this many bits of the row's id in that shard.
ID_BITS = 52
MAX_SHARDS = 2 ** (63 - ID_BITS)

ATTRIBUTE = "tdstore.ray"


def shard_path(folder: str, number: int, count: int) -> str:
    return os.path.join(folder, f"shard-{number}-of-{count}")


def parse_shard_name(name: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"shard-(0|[1-9][0-9]*)-of-([1-9][0-9]*)", name)
    return (int(match[1]), int(match[2])) if match else None


class Label(NamedTuple):
    """Saved in each shard's attributes."""

    identity: str  # tells this store's shards from another's
    literal: str  # the options that shape a schema, as Python source, since JSON has no tuples

    @classmethod
    def new(cls, options: Mapping[str, Any]) -> "Label":
        for names in key_list(options.get("ragged") or ()):
            raise not_dense(names)
        dtypes = {key: str(dtype) for key, dtype in (options.get("dtypes") or {}).items()}
        literal = repr({**options, "dtypes": dtypes})
        try:
            ast.literal_eval(literal)
        except (SyntaxError, ValueError):
            raise ArgumentError(f"options must be plain lists, dicts and keys: {literal}") from None
        return cls(os.urandom(16).hex(), literal)

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = ast.literal_eval(self.literal)
        options["dtypes"] = {
            key: getattr(torch, name.removeprefix("torch."))
            for key, name in options["dtypes"].items()
        }
        return options

    def scratch(self, example: Any = None) -> Store:
        """A temporary store that treats a write as the shards do."""
        return temporary(example=example, **self.options)


def zero_row(store: Store) -> Columns | None:
    """An example that gives another store this one's schema, if it has one."""
    if (schema := store.schema) is None:
        return None
    for key, column in schema.items():
        if column.dtype is None or -1 in column.shape:
            raise not_dense(key_names(key))
    entries, arrays = Columns.of(store[0:0])
    return Columns(entries, [np.zeros(array.shape[1:], array.dtype) for array in arrays])
