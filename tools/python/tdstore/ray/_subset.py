"""What a sharded store and its subsets share. Each shard applies a subset's rule to its rows."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tdstore._convert import Indices, Key, RaggedAs, selection
from tdstore._errors import ArgumentError, warn
from tdstore._open import temporary
from tdstore._output import Array, Batch
from tdstore._reports import Episode
from tdstore._samplers import UniformSampler
from tdstore._subset import Conditions, subset_options
from tdstore.ray._draws import Draws
from tdstore.ray._epochs import Epochs, all_ids
from tdstore.ray._layout import ID_BITS, own_rule
from tdstore.ray._shards import Shards
from tdstore.ray._updates import PriorityUpdates


class ShardedRows:
    # For `sample`. A store's subsets take from its seeds, or each new one would repeat the last.
    _seeds: Iterator[int | None] = itertools.repeat(None)

    def _start(self, shards: Shards, updates: PriorityUpdates, rule: tuple[Any, ...]) -> None:
        self._shards, self._updates, self._rule = shards, updates, rule
        count = len(shards.plan.servers)
        self._rules = [
            pickle.dumps(own_rule(rule, n, count)) if rule else b"" for n in range(count)
        ]
        self._samplers: dict[str, UniformSampler] = {}

    def _ask(self, name: str) -> dict[int, Any]:
        asked = [(rule, name) for rule in self._rules]
        return self._shards.with_episodes(lambda: self._shards.ask_each("of_rows", asked))

    def _ask_ids(self, name: str) -> Array:
        return self._shards.array(all_ids(self._ask(name)))

    def __len__(self) -> int:
        """The live rows, in the shards that are not lost."""
        return sum(self._ask("__len__").values())

    @property
    def episodes(self) -> list[Episode]:
        """The episodes that have live rows here, shard by shard and oldest first."""
        return [
            replace(e, id=e.id + offset, first_id=e.first_id + offset, last_id=e.last_id + offset)
            for n, found in self._ask("episodes").items()
            for offset in [n << ID_BITS]
            for e in found
        ]

    def sample(
        self,
        batch_size: int,
        keys: Iterable[Key] | None = None,
        *,
        index_key: str | None = "index",
        ragged_as: RaggedAs = "jagged",
    ) -> Batch:
        """Draws rows uniformly, with replacement, from all shards as they are now."""
        options: Any = {"keys": selection(keys), "index_key": index_key, "ragged_as": ragged_as}
        if (name := repr(options)) not in self._samplers:
            self._samplers[name] = UniformSampler(self, 1, seed=next(self._seeds), **options)
        return self._samplers[name].sample(batch_size)

    def _stand_in_sampler(self, kind: str, size: int, options: dict[str, Any]) -> Draws | Epochs:
        if options.get("replacement", True):
            return Draws(self._shards, self._rules, self._updates, kind, size, options)
        return Epochs(self._shards, self._rules, size, options)

    def subset(
        self,
        *,
        where: Conditions | None = None,
        last_step: Conditions | None = None,
        episodes: int | Indices | Iterable[int | Episode] | None = None,
        ids: int | Indices | Iterable[int] | None = None,
        newest: int | None = None,
    ) -> ShardedSubset:
        """Like `Subset.subset`. Shards have no common order, so `newest` is split evenly."""
        subset = self._narrowed(subset_options(where, last_step, episodes, ids, newest))
        len(subset)  # so that a bad rule is an error now
        return subset

    def split(self, fractions: Sequence[float], seed: int = 0) -> list[ShardedSubset]:
        """Like `Subset.split`."""
        with temporary(example={"done": False}, output="numpy") as store:
            options: list[Any] = [side._rule[0] for side in store.split(fractions, seed)]
        sides = list(map(self._narrowed, options))
        sizes = list(map(len, sides))
        for number, one in enumerate(options):
            if any(sizes) and not sizes[number] and one.side[1] < one.side[2]:
                warn(f"side {number} of the split has no episode yet; try another seed")
        return sides

    def _narrowed(self, options: Any) -> ShardedSubset:
        subset = object.__new__(ShardedSubset)
        subset.__setstate__((getattr(self, "store", self), (*self._rule, options)))
        subset._seeds = self._seeds
        return subset


class ShardedSubset(ShardedRows):
    """A live `tdstore.Subset` of a `ShardedStore`, without positions or `stats`. It pickles."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ArgumentError("call subset() or split() of a ShardedStore to get a ShardedSubset")

    def __getstate__(self) -> tuple[Any, ...]:
        return self.store, self._rule

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.store, rule = state
        self._start(self.store._shards, self.store._updates, rule)

    def __repr__(self) -> str:
        return f"<tdstore.ray.ShardedSubset of {self._shards.plan.path!r}>"

    @property
    def ids(self) -> Array:
        """The ids of the rows, shard by shard and oldest first."""
        return self._ask_ids("ids")
