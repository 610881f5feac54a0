"""Sampling with replacement, with requests in flight ahead of the learner."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._convert import RaggedAs
from tdstore._errors import ArgumentError, EmptyError, SchemaError
from tdstore._output import Batch
from tdstore.ray._calls import Call
from tdstore.ray._columns import Columns, merge
from tdstore.ray._layout import ID_BITS
from tdstore.ray._shard import Recipe
from tdstore.ray._shards import Shards
from tdstore.ray._split import Part, Sent, Split
from tdstore.ray._stand_in import StandIn
from tdstore.ray._updates import PriorityUpdates
from tdstore.ray._wire import Array

_REQUESTS_IN_FLIGHT = 2
_REQUEST_BYTES = 4 << 20  # past this, a call's fixed cost no longer matters


class Draws(StandIn):
    def __init__(
        self,
        shards: Shards,
        updates: PriorityUpdates,
        kind: str,
        size: int,
        options: dict[str, Any],
    ) -> None:
        super().__init__(shards, kind, size, options)
        self._updates = updates
        self._lengths: list[int] = options.get("length", [1])
        is_by_priority = kind == "prioritized" or options.get("by") == 2
        self._weight_key = options["weight_key"] if is_by_priority else None

        def split(positions: Array | None, **changes: Any) -> Split:
            changes |= {"seed": 0, "rank": 0, "world_size": 1}
            changes |= {"beta": 1} if is_by_priority else {}
            return Split(shards, Recipe(kind, options | changes, is_by_priority), positions)

        self._splits = [split(None)]
        if len(self._lengths) > 1:
            self._splits = [
                split(np.flatnonzero(np.equal(self._lengths, length)), length=[length])
                for length in sorted(set(self._lengths))
            ]
        self._sampled = self._iterated = 0
        # Iteration asks for this many batches at a time, and hands them out from `_chunk`.
        self._chunk_batches = 0
        self._chunk: Columns | None = None
        self._in_flight: deque[list[Sent]] = deque()

    def _sample(self, size: int, ragged_as: RaggedAs) -> Batch:
        if size != self._size and len(self._lengths) > 1:
            raise ArgumentError(f"length has {len(self._lengths)} values for {size} slices")
        with self._lock:
            key = (0, self._sampled)
            batch = self._with_episodes(lambda: self._finish(self._send(1, size, key), 1, size))
            self._sampled += 1
            return self._deliver(batch, ragged_as)

    def begin_epoch(self) -> None:
        with self._lock:
            self._restart()

    def next(self, ragged_as: RaggedAs) -> Batch:
        if self._shards.plan.ahead == 0:
            return self.sample(None, ragged_as)
        with self._lock:
            self._shards.check_open()
            if self._chunk is None:
                try:
                    self._chunk = self._with_episodes(self._next_chunk)
                except BaseException:
                    self._restart()
                    raise
            position = self._iterated % self._chunk_batches
            batch = self._chunk.cut(position * self._size, (position + 1) * self._size)
            self._iterated += 1
            if position + 1 == self._chunk_batches:
                self._chunk = None
            return self._deliver(batch, ragged_as)

    def state(self) -> tuple[Any, ...]:
        return self._seed, self._sampled, self._beta, 0, 0, 0, 0, self._iterated

    def set_state(self, state: tuple[Any, ...]) -> None:
        if state[-1] < 0:
            raise ArgumentError(f"the state's epoch_batches_done is {state[-1]}, which is negative")
        with self._lock:
            self.set_beta(state[2])
            self._seed, self._sampled, *_, self._iterated = state
            self._restart()

    def _restart(self) -> None:
        self._chunk = None
        self._in_flight.clear()

    def _with_episodes(self, draw: Callable[[], Columns]) -> Columns:
        """A shard refuses slices and n_step until it hears that another has episodes."""
        try:
            return draw()
        except SchemaError:
            if not self._shards.share_episodes():
                raise
        self._in_flight.clear()
        return draw()

    def _next_chunk(self) -> Columns:
        self._chunk_batches = self._chunk_batches or self._batches_per_request()
        first = self._iterated // self._chunk_batches
        # One large request keeps the way busy, and more would only crowd the cache.
        is_large = self._size * self._splits[-1].row_bytes > _REQUEST_BYTES
        while len(self._in_flight) <= min(
            1 if is_large else _REQUESTS_IN_FLIGHT, self._shards.plan.ahead
        ):
            key = (1, first + len(self._in_flight))
            self._in_flight.append(self._send(self._chunk_batches, self._size, key))
        return self._finish(self._in_flight.popleft(), self._chunk_batches, self._size)

    def _batches_per_request(self) -> int:
        """From the schema alone, so that a sampler that resumes cuts its requests alike."""
        for split in self._splits:
            split.refresh()
        schema = next(filter(None, self._shards.ask_all("schema").values()), None)
        if schema is None:
            raise EmptyError(f"{self._shards.plan.path!r} has no rows; write some, or wait()")
        if not self._lengths:
            return 1  # a batch of whole episodes has a width of its own
        keys = self._options["keys"] or [()]
        leaves = [leaf for leaf in schema if any(tuple(leaf[0][: len(key)]) == key for key in keys)]
        if any(not dtype or rank for _, dtype, _, rank in leaves):
            return 1  # rows may have any size
        row_bytes = sum(_native.dtype_size(leaf[1]) * math.prod(leaf[2]) for leaf in leaves)
        for split in self._splits:
            steps = split.recipe.options.get("length", [1])[0] + self._options.get("burn_in", 0)
            split.row_bytes = split.row_bytes or steps * row_bytes
        rows = self._size * (max(self._lengths) + self._options.get("burn_in", 0))
        most = self._shards.plan.ahead // (_REQUESTS_IN_FLIGHT + 1)
        return max(1, min(most, _REQUEST_BYTES // (1 + rows * row_bytes)))

    def _send(self, batches: int, size: int, key: tuple[int, int]) -> list[Sent]:
        seeds = np.random.SeedSequence(self._seed, spawn_key=(self._options["rank"], *key))
        random = np.random.default_rng(seeds)
        return [
            split.send(
                batches * (size if split.positions is None else len(split.positions)), random
            )
            for split in self._splits
        ]

    def _finish(self, request: list[Sent], batches: int, size: int) -> Columns:
        parts = []
        for split, sent in zip(self._splits, request, strict=True):
            found = split.finish(sent)
            if split.positions is not None:
                places = (np.arange(batches)[:, None] * size + split.positions).reshape(-1)
                found = [part._replace(positions=places[part.positions]) for part in found]
            parts += found
        if self._in_flight:  # so that the next transfer runs beside the copy and the caller's work
            Call.fetch([call for sent in self._in_flight[0] for call in sent.calls.values()], 0)
        if len(largest := self._splits[-1].largest) > 1:
            self._updates.raise_largest(max(largest))
        if len(self._lengths) != 1:
            parts = self._to_one_width(parts)
        merged = merge([(part.positions, part.columns) for part in parts], batches * size)
        smallest = min(split.smallest for split in self._splits)
        index, weight = merged.find(self._options["index_key"]), merged.find(self._weight_key)
        for part in parts:
            if index is not None and part.shard > 0:
                index[part.positions] |= part.shard << ID_BITS  # which leaves -1 as it is
            if weight is not None and part.smallest > smallest:
                weight[part.positions] *= smallest / part.smallest
        return merged

    def _to_one_width(self, parts: list[Part]) -> list[Part]:
        """Each shard pads to its own longest slice. This pads to the longest that is used."""
        index_key, mask_key = self._options["index_key"], self._options["mask_key"]
        widths = []
        for part in parts:
            used = part.columns.cut(0, len(part.positions))
            index = used.find(index_key)
            is_real = used.find(mask_key) if index is None else index >= 0
            if is_real is None or self._lengths:
                widths.append(used.arrays[0].shape[1])
            else:
                widths.append(np.nonzero(is_real)[1].max() + 1)
        # A shard draws one length at a time, so its sampler may have seen no need for a mask.
        lacks_mask = not _native.can_have_padding(self._splits[0].recipe.options)
        positions = np.arange(max(widths))
        padded = []
        for part in parts:
            columns = part.columns
            batch_size = columns.arrays[0].shape[:-1]
            if mask_key is not None and lacks_mask:
                columns = columns.with_key(mask_key, "mask_key", np.ones(batch_size, bool))
            is_padding = positions >= batch_size[1]
            steps = _native.repeat_nearest_step(np.where(is_padding, -1, positions))
            columns = Columns(columns.entries, [array[:, steps] for array in columns.arrays])
            for key, blank in ((index_key, -1), (mask_key, False)):
                if (array := columns.find(key)) is not None:
                    array[:, is_padding] = blank
            padded.append(part._replace(columns=columns))
        return padded

    def _deliver(self, batch: Columns, ragged_as: RaggedAs) -> Batch:
        """Beta comes last, so that setting it reaches the batches that are already drawn."""
        if self._weight_key is not None and (weight := batch.find(self._weight_key)) is not None:
            np.power(weight, self._beta, out=weight)
        return batch.batch(self._shards.plan.output, ragged_as)
