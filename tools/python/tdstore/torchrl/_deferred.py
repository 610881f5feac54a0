"""Rows that are not copied until something needs more than one column of them."""

from collections.abc import Callable
from typing import Any

from tensordict import TensorDict

from tdstore._convert import Key


class Deferred(TensorDict):
    """What `storage[:]` gives, since samplers take a single column from that at every draw.

    Any other use turns it into a plain TensorDict.
    """

    @classmethod
    def of(cls, rows: Callable[[], TensorDict], column: Callable[[Key], Any]) -> "Deferred":
        deferred = object.__new__(cls)
        deferred.__dict__["readers"] = rows, column
        return deferred

    def read(self) -> TensorDict:
        rows, _ = vars(self)["readers"]
        state = vars(rows())
        self.__dict__.clear()
        self.__dict__.update(state)
        object.__setattr__(self, "__class__", TensorDict)
        return self

    def __getattribute__(self, name: str) -> Any:
        if name not in ("__dict__", "__class__", "get", "read"):
            self.read()
        return object.__getattribute__(self, name)

    def __getitem__(self, index: Any) -> Any:
        if is_key(index):
            _, column = vars(self)["readers"]
            return column(index)
        return self.read()[index]

    def get(self, key: Any, default: Any = None, **options: Any) -> Any:
        if options:
            return self.read().get(key, default, **options)
        try:
            return self[key]
        except KeyError:
            return default


def is_key(index: Any) -> bool:
    return isinstance(index, str) or (
        isinstance(index, tuple) and bool(index) and all(map(is_key, index))
    )


def whole(rows: Any, then: Callable[[Any], Any] | None) -> Any:
    """A buffer's collate function, so that `buffer[:]` is one moment's rows."""
    if isinstance(rows, Deferred):
        rows.read()
    return rows if then is None else then(rows)
