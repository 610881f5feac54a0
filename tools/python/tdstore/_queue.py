"""A queue between processes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tdstore import _convert, _native
from tdstore._convert import PathLike, real
from tdstore._imported import is_from_tensordict, is_named_tuple
from tdstore._output import OutputName

# A row is a group of keys, so an item that is none goes under one of these.
_BARE, _TUPLE = "_item", "_tuple"


class Queue:
    """Stands in for `torch.multiprocessing.Queue`, for items of one schema. It pickles and forks.

    An item is what `Store.add` takes, a tensor, a tuple of those, or None. The first item fixes
    the keys and shapes. An item outlives its producer, and `get` acknowledges it as it returns, so
    use a `Consumer` if the item must come again when its worker dies.

    Args:
        maxsize: How many items fit. The default is 64, or that of the queue which is at `path`.
        path: Where its items stay across restarts. A queue without one lasts until its last handle
            closes.
        output: As for `tdstore.open`.
    """

    __slots__ = ("__weakref__", "_native", "_output", "_unwrap")

    def __init__(
        self,
        maxsize: int | None = None,
        path: PathLike | None = None,
        *,
        output: OutputName = "torch",
    ) -> None:
        self._native = _native.Queue(
            _convert.optional_integer(maxsize, "maxsize"),
            None if path is None else _convert.path_text(path),
            output,
        )
        self._output = output
        self._unwrap: Callable[[Any], Any] | None = None

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        """Adds a copy of the item. Raises `queue.Full` if there is no room in time."""
        if type(item) is not dict:
            item = _as_row(item)
        self._native.put(item, _wait(block, timeout))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Removes and returns the oldest item. Raises `queue.Empty` if none comes in time."""
        row = self._native.get(_wait(block, timeout))
        if row is None:
            return None
        if self._unwrap is None:
            self._unwrap = _unwrapper(row)
        return self._unwrap(row)

    def put_nowait(self, item: Any) -> None:
        """The same as `put(item, block=False)`."""
        self.put(item, False)

    def get_nowait(self) -> Any:
        """The same as `get(block=False)`."""
        return self.get(False)

    def qsize(self) -> int:
        """How many items it has now."""
        return self._native.qsize()

    def empty(self) -> bool:
        """Whether it has no item now."""
        return self.qsize() == 0

    def full(self) -> bool:
        """Whether `put` would have to wait now."""
        return self._native.full()

    @property
    def maxsize(self) -> int:
        """How many items fit."""
        return self._native.maxsize()

    @property
    def path(self) -> Path:
        """The folder of its store, which `tdstore info` can read."""
        return self._native.path()

    def shutdown(self) -> None:
        """Makes `put` raise `FinishedError` in every process, and `get` too once it is empty."""
        self._native.shutdown()

    def close(self) -> None:
        """Closes this handle. The items stay for the others. Closing again does nothing."""
        self._native.close()

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Queue], tuple[()]]:
        return partial(Queue, None, self.path, output=self._output), ()

    def __repr__(self) -> str:
        return f"<tdstore.Queue {str(self.path)!r}>"


def _wait(block: bool, timeout: float | None) -> float | None:
    if not block:
        return 0.0
    return None if timeout is None else real(timeout, "timeout")


def _as_row(item: Any) -> Any:
    if item is None or (is_from_tensordict(item) and hasattr(item, "batch_size")):
        return item
    if isinstance(item, Mapping) or is_named_tuple(item):
        return item
    if isinstance(item, tuple):
        return {_TUPLE: {str(place): part for place, part in enumerate(item)}}
    return {_BARE: item}


def _unwrapper(row: Any) -> Callable[[Any], Any]:
    """Every row of a queue has the keys of this one."""
    keys = list(row.keys())
    if keys == [_BARE]:
        return lambda row: row[_BARE]
    if keys == [_TUPLE]:
        places = [str(place) for place in range(len(row[_TUPLE].keys()))]
        return lambda row: tuple(map(row[_TUPLE].__getitem__, places))
    return lambda row: row
