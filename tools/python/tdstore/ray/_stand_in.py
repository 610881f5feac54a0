"""What a `tdstore.Sampler` over shards holds in place of the engine's sampler."""

import os
import threading
from abc import ABC, abstractmethod
from typing import Any

from tdstore import _native
from tdstore._convert import RaggedAs
from tdstore._errors import ArgumentError
from tdstore._open import temporary
from tdstore._output import Batch
from tdstore.ray._shards import Shards


class StandIn(ABC):
    """With a subclass's `begin_epoch`, `next`, `state` and `set_state`, a `_native.Sampler`."""

    def __init__(self, shards: Shards, kind: str, size: int, options: dict[str, Any]) -> None:
        # It outlives its store, and is only there to check the options and each new beta.
        with temporary() as store:
            self._checker = _native.Sampler(store._native, kind, size, options)
        self._shards = shards
        self._size = size
        self._options = options
        self._seed: int = options["seed"]
        if self._seed is None:
            self._seed = int.from_bytes(os.urandom(8), "little")
        self._beta = self._checker.state()[2]
        self._lock = threading.RLock()

    def sample(
        self, batch_size: int | None, ragged_as: RaggedAs, _timeout: float | None = None
    ) -> Batch:
        size = self._size if batch_size is None else batch_size
        if size < 1:
            raise ArgumentError(f"batch_size must be at least 1, but is {size}")
        return self._sample(size, ragged_as)

    def batches_per_epoch(self) -> int | None:
        return None

    def set_beta(self, beta: float) -> None:
        self._checker.set_beta(beta)
        self._beta = beta

    @abstractmethod
    def _sample(self, size: int, ragged_as: RaggedAs) -> Batch: ...
