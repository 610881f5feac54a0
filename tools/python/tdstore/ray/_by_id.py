"""The methods of a sharded store that take ids. Each asks only the shards that those name."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._convert import Indices, Key, RaggedAs, integer, numbers, selection
from tdstore._errors import ArgumentError
from tdstore._output import Array, Batch
from tdstore._subset import id_array
from tdstore.ray._layout import ID_BITS
from tdstore.ray._subset import ShardedRows
from tdstore.ray._wire import freeze_rows, some_rows


class RowsById(ShardedRows):
    def get(
        self,
        ids: Indices,
        keys: Iterable[Key] | None = None,
        *,
        ragged_as: RaggedAs = "jagged",
        keep_shape: bool = False,
        decode: bool = True,
    ) -> Batch:
        """Like `Store.get`. `EvictedError` or `ShardLostError` if a row is gone."""
        wanted, chosen = numbers(ids, "ids", "int64"), selection(keys)
        if not keep_shape:
            wanted = _native.one_id_per_row(wanted, self._batch_size_of_row)
        parts = self._shards.ask_owners("get", wanted, lambda own, _: (own, chosen, bool(decode)))
        joined = _native.join([(at, rows, 0) for at, rows in parts], {})
        return joined.in_shape(wanted.shape, ragged_as, self._shards.plan.output)

    def _batch_size_of_row(self) -> Any:
        _name, _parent, _is_group, _dtype, shape, *_ = self._shards.ask_first("get", [], None)[0][0]
        return shape

    def episode(
        self, episode_id: int, keys: Iterable[Key] | None = None, *, ragged_as: RaggedAs = "jagged"
    ) -> Batch:
        """A copy of the live rows of the episode whose first row had this id."""
        rows = self._ask_episode("episode", episode_id, selection(keys))
        joined = _native.join([(range(rows.rows), rows, 0)], {})
        return joined.take(0, rows.rows, 1, ragged_as, self._shards.plan.output)

    def episode_ids(self, episode_id: int) -> Array:
        """Like `Store.episode_ids`."""
        own = self._ask_episode("episode_ids", episode_id)
        return self._shards.array(own + (int(episode_id) >> ID_BITS << ID_BITS))

    def _ask_episode(self, method: str, episode_id: int, *arguments: Any) -> Any:
        ids = np.array([integer(episode_id, "episode_id")])
        return self._ask_owners(method, ids, lambda own, _: (int(own[0]), *arguments))[0][1]

    def _ask_owners(self, method: str, ids: Array, arguments: Callable[..., Any]) -> Sequence[Any]:
        return self._shards.with_episodes(lambda: self._shards.ask_owners(method, ids, arguments))

    def shift(self, ids: int | Indices, offsets: int | Indices) -> tuple[Array, Array]:
        """Like `Store.shift`."""
        given = numbers(ids, "ids", "int64"), numbers(offsets, "offsets", "int64")
        try:
            broadcast = np.broadcast_arrays(*given)
        except ValueError as error:
            raise ArgumentError(f"ids and offsets do not broadcast: {error}") from None
        return self._follow("shift", *broadcast)

    def locate(self, ids: int | Indices) -> tuple[Array, Array]:
        """Like `Store.locate`."""
        return self._follow("locate", numbers(ids, "ids", "int64"))

    def _follow(self, method: str, ids: Array, *beside: Array) -> tuple[Array, Array]:
        """The method gives an id of the same shard for each id, and one more value."""
        parts = self._ask_owners(method, ids, lambda own, at: (own, *(x.flat[at] for x in beside)))
        own, other = (_in_order([(at, pair[i]) for at, pair in parts], ids.shape) for i in (0, 1))
        return self._shards.array(own + (ids >> ID_BITS << ID_BITS)), self._shards.array(other)

    def priorities(self, ids: int | Indices) -> Array:
        """The raw priorities of these rows, after this handle's updates."""
        self._updates.settle()
        wanted = numbers(ids, "ids", "int64")
        while True:
            parts = self._shards.ask_owners("priorities", wanted, lambda own, _: (own,))
            if all(part is not None for _, part in parts):
                return self._shards.array(_in_order(parts, wanted.shape))
            time.sleep(0.02)  # updates are waiting for a snapshot

    def update(self, ids: Indices, batch: Any) -> Array:
        """Like `Store.update`. It is atomic in each shard, but not across them."""
        wanted = np.atleast_1d(numbers(ids, "ids", "int64"))
        data = freeze_rows(batch, 1, self._shards.plan.output)
        width = max(wanted[:1].size, 1)  # the ids of one slice, say

        def cut(own: Array, at: Array) -> tuple[Array, Any]:
            rows, places = np.unique(at // width, return_inverse=True)
            part = np.full((len(rows), *wanted.shape[1:]), -1)
            part.flat[places * width + at % width] = own
            return part, some_rows(data, rows, len(wanted))

        parts = self._shards.ask_owners("update", wanted, cut)
        is_live = np.zeros((len(wanted), *parts[0][1].shape[1:]), bool)
        for at, mask in parts:
            is_live[np.unique(at // width)] |= mask
        return self._shards.array(is_live)

    def hide(self, ids: Any = None, episodes: Any = None) -> int:
        """Like `Store.hide`. Batches that were drawn ahead may still have the rows."""
        return self._set_hidden("hide", ids, episodes)

    def unhide(self, ids: Any = None, episodes: Any = None) -> int:
        """Like `Store.unhide`."""
        return self._set_hidden("unhide", ids, episodes)

    def _set_hidden(self, method: str, ids: Any, episodes: Any) -> int:
        if ids is None and episodes is None:
            raise ArgumentError("choose the rows with ids= or episodes=")
        rows: Any = id_array(range(0) if ids is None else ids, "ids")
        firsts: Any = id_array(range(0) if episodes is None else episodes, "episodes")
        both = np.concatenate([rows, firsts])
        if len(firsts):
            # Not after a shard's refusal, since a second try would miss what the first had counted.
            self._shards.share_episodes()

        def cut(own: Array, at: Array) -> tuple[Array, Array]:
            return own[at < len(rows)], own[at >= len(rows)]

        return sum(count for _, count in self._shards.ask_owners(method, both, cut))

    @property
    def hidden_ids(self) -> Array:
        """Like `Store.hidden_ids`, shard by shard."""
        return self._ask_ids("hidden_ids")


def _in_order(parts: Sequence[tuple[Array, Array]], shape: tuple[int, ...]) -> Array:
    positions, values = map(np.concatenate, zip(*parts, strict=True))
    return values[positions.argsort()].reshape(shape)
