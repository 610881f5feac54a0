"""Rows that are not copied until something needs more than one column of them."""

from collections.abc import Callable
from typing import Any

from tensordict import TensorDict

from tdstore._convert import Key
from tdstore.torchrl._indexing import is_key


class Deferred(TensorDict):
    """What `storage[:]` gives, since samplers take a single column from that at every draw.

    Any other use turns it into a plain TensorDict, or a lazy stack of ragged rows.
    """

    @classmethod
    def of(
        cls,
        rows: Callable[[], TensorDict],
        column: Callable[[Key], Any],
        no_rows: Callable[[], TensorDict],
    ) -> "Deferred":
        deferred = object.__new__(cls)
        deferred.__dict__["readers"] = rows, column, no_rows
        return deferred

    def read(self) -> TensorDict:
        rows = vars(self)["readers"][0]()
        self.__dict__.clear()
        self.__dict__.update(vars(rows))
        object.__setattr__(self, "__class__", type(rows))
        return self

    def __getattribute__(self, name: str) -> Any:
        if name not in ("__dict__", "__class__", "get", "keys", "read"):
            self.read()
        return object.__getattribute__(self, name)

    def __getitem__(self, index: Any) -> Any:
        if is_key(index):
            return vars(self)["readers"][1](index)
        return self.read()[index]

    def get(self, key: Any, default: Any = None, **options: Any) -> Any:
        if options:
            return self.read().get(key, default, **options)
        try:
            return self[key]
        except KeyError:
            return default

    def keys(self, *args: Any, **options: Any) -> Any:
        return vars(self)["readers"][2]().keys(*args, **options)
