"""TorchRL's limit on samples for each insert, counted by the store's rate limit."""

import math
from collections.abc import Callable
from typing import Any

from tdstore._errors import ArgumentError
from tdstore._options import RateLimit
from tdstore.torchrl._samplers import NothingToSampleError
from tdstore.torchrl._storage import Storage

# So wide that the engine only counts. TorchRL's limit holds back samplers, and never writers.
_NO_BOUNDS = 2.0**62


class Budget:
    """The rows that all processes together may still sample."""

    def __init__(self, storage: Storage, samples_per_insert: float) -> None:
        self._storage = storage  # not its store, which a load replaces
        self.samples_per_insert = samples_per_insert

    @classmethod
    def of(cls, storage: Storage, samples_per_insert: float | None) -> "Budget | None":
        """Gives the store this limit. With None, it is the one that the store has, if any."""
        store = storage.store
        limit = store.rate_limit
        is_ours = limit is not None and limit.error_buffer == _NO_BOUNDS
        if samples_per_insert is not None:
            if limit is not None and not is_ours:
                raise ArgumentError(
                    f"{str(store.path)!r} has {limit}; leave out samples_per_insert, or lift that "
                    "limit with store.rate_limit = None"
                )
            limit = store.rate_limit = RateLimit(samples_per_insert, 0, _NO_BOUNDS)
        elif limit is None or not (is_ours and store.writable):
            return None
        return cls(storage, limit.samples_per_insert)

    def left(self) -> int:
        return math.floor(self._storage.store._native.charge_samples(0))

    def spend(self, size: int, draw: Callable[[], Any], count: Callable[[Any], int]) -> Any:
        """Reserves `size` rows while it draws. `count` gives those that the engine has not seen."""
        store = self._storage.store
        charge = store._native.charge_samples
        with store.lock():
            if (left := self.left()) < size:
                raise NothingToSampleError(
                    f"the sample-to-insert ratio of {str(store.path)!r} allows {left} more "
                    f"rows, not {size}; write more first, or pass wait=True"
                )
            charge(size)
        used = 0
        try:
            drawn = draw()
            used = count(drawn)
        finally:
            charge(used - size)
        return drawn
