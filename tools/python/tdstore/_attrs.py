"""A store's saved attributes."""

import json
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._errors import ArgumentError, MissingKeyError
from tdstore._json import json_text


class Attrs(MutableMapping[str, Any]):
    """What `Store.attrs` gives."""

    def __init__(self, store: _native.Store) -> None:
        self._store = store

    def __getitem__(self, name: str) -> Any:
        text = self._store.attrs().get(name)
        if text is None:
            raise MissingKeyError(f"{str(self._store.path())!r} has no attribute {name!r}")
        return json.loads(text)

    def __setitem__(self, name: str, value: Any) -> None:
        if (isinstance(value, np.generic) or hasattr(value, "__dlpack__")) and getattr(
            value, "ndim", None
        ) == 0:
            value = value.item()
        text = json_text(value)
        if not isinstance(name, str) or json_text(name) is None:
            raise ArgumentError(
                f"an attribute's name must be a string of valid Unicode, not {name!r}"
            )
        if text is None:
            raise ArgumentError(
                f"attribute {name!r} must be JSON: None, bools, numbers and strings, "
                "in lists and string-keyed dicts"
            )
        self._store.set_attr(name, text.decode())

    def __delitem__(self, name: str) -> None:
        self[name]  # raises for any name that is not there, whatever its type
        self._store.set_attr(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.attrs())

    def __len__(self) -> int:
        return len(self._store.attrs())

    def __repr__(self) -> str:
        return repr({name: json.loads(text) for name, text in self._store.attrs().items()})
