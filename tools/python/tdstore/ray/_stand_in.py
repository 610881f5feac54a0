"""What a `tdstore.Sampler` over shards holds in place of the engine's sampler."""

import os
import pickle
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._convert import RaggedAs
from tdstore._errors import ArgumentError
from tdstore._open import temporary
from tdstore._output import Batch
from tdstore.ray._shard import Recipe
from tdstore.ray._shards import Shards

_POOL_BYTES = 2 << 20  # past this much from a shard, a call's fixed cost no longer matters


class StandIn(ABC):
    """With a subclass's `begin_epoch`, `next` and `set_state`, a `_native.Sampler`."""

    _digest = 0  # of an epoch's rows, unless those are all the rows

    def __init__(
        self, shards: Shards, rules: list[bytes], kind: str, size: int, options: dict[str, Any]
    ) -> None:
        # It outlives its store, and is only there to check options, states and each new beta.
        with temporary() as store:
            self._checker = _native.Sampler(store._native, kind, size, options)
        self._shards, self._rules = shards, rules
        self._kind, self._size, self._options = kind, size, options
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

    def state_and_digest(self) -> tuple[tuple[Any, ...], int]:
        with self._lock:
            return self.state(), self._digest

    def _recipes(self, **changes: Any) -> list[Recipe]:
        """Of each shard's sampler."""
        options = pickle.dumps(self._options | {"seed": 0, "rank": 0} | changes)
        return [Recipe(self._kind, options, rule) for rule in self._rules]

    def _seed_for(self, *key: int) -> int:
        seeds = np.random.SeedSequence(self._seed, spawn_key=(self._options["rank"], *key))
        return int(seeds.generate_state(1, np.uint64)[0])

    def _batches_that_fit(self, batch_bytes: int) -> int:
        return _POOL_BYTES * max(len(self._rules), 2) // (1 + batch_bytes)

    @abstractmethod
    def state(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def _sample(self, size: int, ragged_as: RaggedAs) -> Batch: ...
