"""What a handle asks of one shard, whether by its path or through its actor."""

import pickle
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from tdstore import _native
from tdstore._errors import OutOfRangeError
from tdstore._forms import Packed
from tdstore._store import Store
from tdstore._subset import _with_rule
from tdstore.ray._wire import Array

_MOST_SAMPLERS = 16


class Recipe(NamedTuple):
    """Makes a sampler."""

    kind: str
    options: bytes  # pickled
    rule: bytes  # of a subset, pickled; empty for the whole store


class Shard:
    """Thread-safe. Every method may be repeated."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._rows = lru_cache(_MOST_SAMPLERS)(partial(_rows, store))
        self._sampler = lru_cache(_MOST_SAMPLERS)(partial(_sampler, store))

    def __getattr__(self, name: str) -> Any:
        """Any other name is that of a method or property of the store, such as "_native.schema"."""
        return partial(self.of_rows, b"", name)

    def of_rows(self, rule: bytes, name: str, *arguments: Any) -> Any:
        found = attrgetter(name)(self._rows(rule))
        return found(*arguments) if callable(found) else found

    def members(self, rule: bytes, within: range | None) -> range | Array:
        if not rule and not len(self.store.hidden_ids):
            return self.store.ids if within is None else within
        ids: Array = self._rows(rule or pickle.dumps(())).ids
        return ids if within is None else ids[(ids >= within.start) & (ids < within.stop)]

    def draw(self, recipes: Sequence[Recipe], requests: Sequence[tuple[int, int]]) -> list[Any]:
        """A pool for each count and seed."""
        return [
            _native.draw_pool(self.store._native, self._sampler(recipe), *request)
            for recipe, request in zip(recipes, requests, strict=True)
        ]

    def read(self, recipe: Recipe, ids: Array, seed: int) -> tuple[Array, Packed]:
        return _native.read_for_epoch(self._sampler(recipe), ids, seed)

    def get(self, ids: Array, keys: Any, decodes: bool = True) -> Packed:
        return _native.get_packed(self.store._native, ids, keys, decodes)

    def episode(self, episode_id: int, keys: Any) -> Packed:
        return _native.episode_packed(self.store._native, episode_id, keys)

    def update_priority(self, ids: Array, priorities: Array, largest: float, pooled: bool) -> float:
        """Takes the largest priority of all shards. Returns its own, which skips evicted rows."""
        self.store._native.raise_max_priority(largest)
        try:
            self._set_priorities(ids, priorities)
        except OutOfRangeError:
            if pooled:  # one bad id must not cost the other updates that were held with it
                is_known = ids < self.store.write_count
                self._set_priorities(ids[is_known], priorities[is_known])
            raise
        return self.store.max_priority

    def _set_priorities(self, ids: Array, priorities: Array) -> None:
        self.store.update_priority(ids, priorities)


def _rows(store: Store, rule: bytes) -> Any:
    return _with_rule(store, pickle.loads(rule)) if rule else store


def _sampler(store: Store, recipe: Recipe) -> _native.Sampler:
    subset = [_rows(store, recipe.rule)._native] if recipe.rule else []
    return _native.Sampler(store._native, recipe.kind, 1, pickle.loads(recipe.options), *subset)
