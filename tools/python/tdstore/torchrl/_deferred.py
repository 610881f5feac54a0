"""Rows that are not copied until something needs more than one column of them."""

from collections.abc import Callable
from typing import Any

from tensordict import TensorDict

from tdstore._convert import Key


class Deferred(TensorDict):
    """What `storage[:]` gives, since samplers take a single column from that at every draw.

    Any other use turns it into a plain TensorDict, or a lazy stack of ragged rows.
    """

    @classmethod
    def of(cls, rows: Callable[[], TensorDict], column: Callable[[Key], Any]) -> "Deferred":
        deferred = object.__new__(cls)
        deferred.__dict__["readers"] = rows, column
        return deferred

    def read(self) -> TensorDict:
        read_rows, _ = vars(self)["readers"]
        rows = read_rows()
        self.__dict__.clear()
        self.__dict__.update(vars(rows))
        object.__setattr__(self, "__class__", type(rows))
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
