"""A handle on a store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from tdstore import _convert, _native, _reports
from tdstore._attrs import Attrs
from tdstore._convert import (
    Indices,
    Key,
    Numbers,
    PathLike,
    Progress,
    RaggedAs,
    bounds,
    integer,
    seconds,
    selection,
)
from tdstore._errors import ArgumentError
from tdstore._imported import is_tensor
from tdstore._options import RateLimit, checked_rate_limit
from tdstore._output import Array, Batch, OutputName, output_of
from tdstore._reports import ColumnSpec, ConsumerStatus, Episode, RowReport, Usage, VerifyReport
from tdstore._subset import Subset, id_array
from tdstore._summary import Summary, summarize


class Store:
    """Rows on disk, shared by every process that opens the same path.

    Made by `tdstore.open` or `tdstore.temporary`. It is a context manager, is thread-safe, survives
    fork, and pickles as its path. Reads take no lock and return whole rows. A write is whole or
    absent, even if its process is killed.

    Rows have ids, which only count up, and positions, which count from the oldest live row. They
    are written as a TensorDict, a tensorclass, a named tuple, or a nested dict of tensors, arrays
    and scalars. Reads take `keys`, each with all that is under it, and by default give all but
    the late keys.
    """

    _native: _native.Store
    _reopen: Callable[..., Store]

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ArgumentError("call tdstore.open(path) or tdstore.temporary() to get a Store")

    @classmethod
    def _of(cls, native: Any, reopen: Callable[[], Store]) -> Store:
        store = object.__new__(cls)
        store._native, store._reopen = native, reopen
        return store

    def add(self, row: Any, *, stream: int | None = None, priority: Numbers | None = None) -> int:
        """Appends one row, and returns its id. The first write fixes the schema."""
        return self._native.add(row, stream, priority)

    def extend(
        self, batch: Any, *, stream: int | Indices | None = None, priority: Numbers | None = None
    ) -> range:
        """Appends the rows along the batch's first dimension, all or none. Returns their ids.

        Args:
            stream: One int, or one for each row; by default 0. A stream's rows are consecutive
                steps, and each handle has its own streams.
            priority: One number, or one for each row; by default `max_priority`.
        """
        return range(*self._native.extend(batch, stream, priority))

    def extend_streams(
        self,
        batch: Any,
        valid: Any = None,
        *,
        stream: Indices | None = None,
        priority: Numbers | None = None,
    ) -> range:
        """Appends a batch of size [envs] or [envs, steps], with a stream for each environment.

        Args:
            valid: Bools of the batch's size. Steps are left out where it is false, as for
                Gymnasium's autoreset steps.
            stream: Each environment's stream; by default its position.
            priority: One number, or numbers of the batch's size.
        """
        return range(*self._native.extend_streams(batch, valid, stream, priority))

    def add_episode(
        self, batch: Any, *, priority: Numbers | None = None, complete: bool = True
    ) -> int:
        """Appends the rows as one episode, apart from every stream, and returns its id.

        One number or one string serves every row, as in `{"image": frames, "task": "pick"}`.

        Args:
            complete: False if the episode's first steps are missing.
        """
        return self._native.add_episode(batch, priority, bool(complete))

    def extend_from(self, source: Store | Subset, rename: Mapping[Key, Key] | None = None) -> range:
        """Appends the rows of another store or of a subset, and returns their new ids.

        They keep their episodes, their priorities and the stored bytes of encoded keys. Hidden rows
        are left out.

        Args:
            rename: New names for some of the source's keys.
        """
        if not isinstance(source, Store | Subset):
            raise ArgumentError(
                f"extend_from takes a Store or a Subset, not a {type(source).__name__}; "
                "open a path with tdstore.open first, and give rows to extend"
            )
        return range(*self._native.extend_from(source._native, _convert.renames(rename)))

    def end_episode(self, stream: int = 0) -> None:
        """Ends the stream's episode at its last row, so that its next row starts another."""
        self._native.end_episode(integer(stream, "stream"))

    @property
    def episodes(self) -> list[Episode]:
        """The episodes that have live rows, oldest first."""
        return self._native.episodes(Episode)

    def iter_episodes(self, reverse: bool = False) -> Iterator[Episode]:
        """The same as `episodes` without a list, for a store that has millions.

        Episodes that begin after the iteration has started are left out.

        Args:
            reverse: Newest first.
        """
        start, stop = 0, self.write_count
        while True:
            page, start, stop = self._native.take_episodes(start, stop, bool(reverse), Episode)
            if not page:
                return
            yield from page

    @property
    def episode_count(self) -> int:
        """The length of `episodes`, found without making that list."""
        return self._native.episode_count()

    def episode(
        self, episode_id: int, keys: Iterable[Key] | None = None, *, ragged_as: RaggedAs = "jagged"
    ) -> Batch:
        """A copy of the episode's live rows, in order."""
        return self._native.episode(integer(episode_id, "episode_id"), selection(keys), ragged_as)

    def episode_ids(self, episode_id: int) -> Array:
        """The ids of the episode's live rows, in order."""
        return self._native.episode_ids(integer(episode_id, "episode_id"))

    def shift(self, ids: int | Indices, offsets: int | Indices) -> tuple[Array, Array]:
        """The ids that are `offsets` steps away in the same episode, and a mask. Shapes broadcast.

        Where the episode has no such live step, the id is the nearest step's and the mask is false.
        """
        return self._native.shift(ids, offsets)

    def locate(self, ids: int | Indices) -> tuple[Array, Array]:
        """The id of each row's episode, and the row's step in it."""
        return self._native.locate(ids)

    def subset(
        self,
        *,
        where: Iterable[Any] | None = None,
        last_step: Iterable[Any] | None = None,
        episodes: int | Indices | None = None,
        ids: int | Indices | None = None,
        newest: int | None = None,
    ) -> Subset:
        """The rows that meet all of these options, as `Subset.subset` describes them."""
        return Subset(self).subset(
            where=where, last_step=last_step, episodes=episodes, ids=ids, newest=newest
        )

    def split(self, fractions: Sequence[float], seed: int = 0) -> list[Subset]:
        """Deals whole episodes into subsets of about these fractions. See `Subset.split`."""
        return Subset(self).split(fractions, seed)

    def stats(
        self,
        keys: Iterable[Key] | None = None,
        quantiles: Sequence[float] = (0.01, 0.99),
        channel_axis: Mapping[Key, int] | None = None,
    ) -> Batch:
        """Figures for each element of each key, over the visible rows. See `Subset.stats`."""
        return Subset(self).stats(keys, quantiles, channel_axis)

    def to_arrow(self, keys: Iterable[Key] | None = None) -> Any:
        """The visible rows, as a stream that DuckDB and Polars query. See `Subset.to_arrow`."""
        return Subset(self).to_arrow(keys)

    def update_priority(self, ids: int | Indices, priority: Numbers) -> None:
        """Sets the priorities of these rows, for every process. Evicted rows and -1 are skipped.

        `priority` has the shape of `ids`, or its leading dimensions, and may end in ones. Of
        repeated ids the last wins. NaN, infinite and negative values are refused.
        """
        self._native.update_priority(ids, priority)

    def priorities(self, ids: int | Indices | None = None) -> Array:
        """The raw priorities of these rows, by default all. `EvictedError` if one is gone."""
        return self._native.priorities(ids)

    @property
    def max_priority(self) -> float:
        """What a new row gets by default: the largest priority seen, or else 1."""
        return self._native.max_priority()

    def allocate(self, n: int) -> range:
        """Appends `n` rows of zeros, for workers to fill by position. Returns their ids."""
        return range(*self._native.allocate(integer(n, "n")))

    def update(self, ids: Indices, batch: Any) -> Array:
        """Overwrites some or all keys of these rows, atomically.

        Returns a mask that is false where a row had been evicted, or its id is -1. Of repeated ids
        the last wins. `ids` may be the "index" of any sampler's batch, slices included. One
        number serves every row, as in `{"success": True}`.
        """
        return self._native.update(ids, batch)

    def __setitem__(self, position: SupportsIndex | slice, data: Any) -> None:
        """Like `update`, by position."""
        if isinstance(position, slice):
            self._native.assign(bounds(position), data)
        else:
            self._native.assign_row(_position(position), data)

    def hide(
        self,
        ids: int | Indices | None = None,
        episodes: int | Indices | Episode | Iterable[int | Episode] | None = None,
    ) -> int:
        """Keeps rows out of every sample, subset and export, in every process, from now on.

        Hidden rows stay on disk, in `len`, and in reads by id or position. Returns how many rows
        were not hidden before. Hiding the first row makes the store format 2.

        Args:
            ids: Of rows, in any shape. Evicted rows and -1 are skipped.
            episodes: Episodes or their ids. Steps that are written later are not hidden.
        """
        return self._set_hidden(ids, episodes, True)

    def unhide(
        self,
        ids: int | Indices | None = None,
        episodes: int | Indices | Episode | Iterable[int | Episode] | None = None,
    ) -> int:
        """Undoes `hide` for these rows, and returns how many of them were hidden."""
        return self._set_hidden(ids, episodes, False)

    def _set_hidden(self, ids: Any, episodes: Any, is_hidden: bool) -> int:
        if ids is None and episodes is None:
            advice = "" if is_hidden else "; unhide(store.hidden_ids) brings every row back"
            raise ArgumentError(f"choose the rows with ids= or episodes={advice}")
        return self._native.set_hidden(
            id_array(range(0) if ids is None else ids, "ids"),
            id_array(range(0) if episodes is None else episodes, "episodes"),
            is_hidden,
        )

    @property
    def hidden_ids(self) -> Array:
        """The ids of the live rows that are hidden, oldest first."""
        return self._native.hidden_ids()

    def add_late_keys(self, example: Any, *, ragged: Iterable[Key] = ()) -> None:
        """Adds keys that `fill` gives to each row after it was appended.

        The store may be in use, and any process may repeat the call. Reads return a late key only
        when it is named.

        Args:
            example: One row of the new keys.
            ragged: Those of them whose tensors differ in size from row to row.
        """
        self._native.add_late_keys(example, _convert.key_list(ragged or (), "ragged"))

    def fill(self, ids: Indices, batch: Any) -> Array:
        """Gives these rows all the keys of one `add_late_keys` call. The first fill of a row wins.

        Returns a mask that is false where a row was filled already, or has been evicted.
        """
        return self._native.fill(ids, batch)

    def filled(self, ids: int | Indices, key: Key) -> Array:
        """A mask of the rows that have this key. It is false for a row that has been evicted."""
        return self._native.filled(ids, [_convert.key_names(key)])

    @property
    def late_keys(self) -> list[Key]:
        """The keys that `add_late_keys` has added. `schema` leaves them out."""
        return [_convert.public_key(names) for names in self._native.late_keys()]

    def finish(self) -> None:
        """Says that no more rows will come. Call it after all writers have stopped.

        It ends the open episodes, flushes, and lets consumers run to their end. Appends then raise
        `FinishedError`, while fills go on.
        """
        self._native.finish()

    def resume(self) -> None:
        """Lets a finished store take rows again."""
        self._native.resume()

    @property
    def finished(self) -> bool:
        """Whether `finish` has been called since the last `resume`."""
        return self._native.finished()

    @property
    def consumers(self) -> dict[str, ConsumerStatus]:
        """How far each name of consumers has got."""
        return {
            name: ConsumerStatus(*figures, [_convert.public_key(key) for key in waits_for])
            for name, figures, waits_for in self._native.consumers()
        }

    def drop_consumer(self, name: str) -> None:
        """Forgets a name and what it has acknowledged, so that writers no longer wait for it."""
        self._native.drop_consumer(_convert.consumer_name(name))

    @property
    def rate_limit(self) -> RateLimit | None:
        """The limit that all handles share. Assign another one, or None to lift it."""
        limit = self._native.rate_limit()
        return None if limit is None else RateLimit(*limit)

    @rate_limit.setter
    def rate_limit(self, limit: RateLimit | None) -> None:
        self._native.set_rate_limit(checked_rate_limit(limit))

    def can_append(self, rows: int = 1) -> bool:
        """Whether an append would go on now, with no wait for a consumer or the rate limit."""
        return self._native.can_append(integer(rows, "rows"))

    def can_sample(self) -> bool:
        """Whether the store has rows, and the rate limit would let a sample go on now."""
        return self._native.can_sample()

    @contextmanager
    def lock(self, timeout: float | None = None) -> Iterator[None]:
        """A context manager that keeps other threads' and processes' writes out. It is re-entrant.

        Raises `LockTimeout`, naming the holder, after `timeout` or else `lock_timeout`.
        """
        held = self._native.lock(None if timeout is None else seconds(timeout, "timeout"))
        try:
            yield
        finally:
            held.release()

    def sample(
        self,
        batch_size: int,
        keys: Iterable[Key] | None = None,
        *,
        index_key: str | None = "index",
        ragged_as: RaggedAs = "jagged",
        timeout: float | None = None,
    ) -> Batch:
        """Draws rows uniformly, with replacement. Their ids are under `index_key`, unless None.

        Args:
            ragged_as: Ragged keys come as "jagged" nested tensors; "padded" with zeros, with masks
                under "masks"; or "lazy", in a lazy stack of rows. With NumPy output they are lists
                of arrays, unless "padded".
            timeout: Seconds to wait for the rate limit before `EmptyError`. None waits for good.
        """
        if type(batch_size) is not int or batch_size >> 63:
            batch_size = integer(batch_size, "batch_size")
        if not (index_key is None or isinstance(index_key, str)):
            raise ArgumentError(f"index_key must be a string or None, not {index_key!r}")
        if timeout is not None:
            timeout = _convert.real(timeout, "timeout")
        return self._native.sample(batch_size, index_key, timeout, selection(keys), ragged_as)

    def __getitem__(self, position: SupportsIndex | slice) -> Batch:
        """A copy of the row or rows at these positions, oldest first."""
        if isinstance(position, slice):
            return self._native.slice(bounds(position), None, "jagged")
        return self._native.row(_position(position), None, "jagged")

    def __getitems__(self, positions: Sequence[int]) -> Batch:
        """Gives a DataLoader each batch in one gather. Pass it `collate_fn=tdstore.collate`."""
        return self.take(positions)

    def __iter__(self) -> Iterator[Batch]:
        """The rows that are live now, oldest first. `EvictedError` if a writer overtakes it."""
        return (self._native.row_by_id(row_id, None, "jagged") for row_id in self.ids)

    def __contains__(self, _: object) -> NoReturn:
        raise ArgumentError("ask whether a key is in store.schema, or an id is in store.ids")

    def take(
        self,
        positions: Indices,
        keys: Iterable[Key] | None = None,
        *,
        ragged_as: RaggedAs = "jagged",
    ) -> Batch:
        """A copy of the rows at these positions."""
        return self._native.take(positions, selection(keys), ragged_as)

    def get(
        self,
        ids: Indices,
        keys: Iterable[Key] | None = None,
        *,
        ragged_as: RaggedAs = "jagged",
        keep_shape: bool = False,
        decode: bool = True,
    ) -> Batch:
        """A copy of the rows with these ids. `EvictedError` if one is gone.

        Args:
            keep_shape: The batch size is the shape of `ids`, such as [batch, steps] after `shift`.
            decode: False gives each frame of a JPEG key as the bytes of its file.
        """
        return self._native.get(ids, selection(keys), ragged_as, bool(keep_shape), bool(decode))

    def view(
        self, start: int | None = None, stop: int | None = None, keys: Iterable[Key] | None = None
    ) -> Batch:
        """The rows at these positions without a copy, unless they cross the ring's end.

        Later writes to their slots show through, unless `lock()` keeps them out. Edits stay private
        to the view, and it outlives the store.
        """
        return self._native.view(bounds(slice(start, stop)), selection(keys), "jagged")

    def segments(self, keys: Iterable[Key] | None = None) -> list[Batch]:
        """All live rows, oldest first, as up to two views."""
        return self._native.segments(selection(keys))

    def wait(self, min_len: int = 0, timeout: float | None = None, *, write_count: int = 0) -> bool:
        """Blocks until `len` and `write_count` are at least these. Returns False on timeout."""
        return self._native.wait(
            integer(min_len, "min_len"),
            integer(write_count, "write_count"),
            seconds(timeout, "timeout"),
        )

    def __len__(self) -> int:
        """The number of live rows."""
        return len(self.ids)

    @property
    def ids(self) -> range:
        """The ids of the live rows."""
        return range(*self._native.ids())

    @property
    def write_count(self) -> int:
        """The rows ever written, which is also the next id."""
        return self.ids.stop

    @property
    def capacity(self) -> int | None:
        """The rows in the ring, or None for a store that grows."""
        return self._native.capacity()

    @property
    def generation(self) -> int:
        """Ids are unique while this stays the same. Mode "w" and a recovery change it."""
        return self._native.generation()

    @property
    def schema(self) -> dict[Key, ColumnSpec] | None:
        """The dtype and shape of each key, or None until the first write."""
        return _reports.schema(self._native.schema(), self.output)

    def usage(self) -> dict[Key, Usage]:
        """For each key, the bytes that its live rows take and those that they stand for."""
        return {
            _convert.public_key(names): Usage(stored, logical, is_estimate)
            for names, stored, logical, is_estimate in self._native.usage()
        }

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """JSON values that all handles share. Each assignment is atomic and durable.

        Reading gives a copy, so assign a changed list or dict back.
        """
        return Attrs(self._native)

    @property
    def path(self) -> Path:
        """The store's folder, as an absolute path."""
        return self._native.path()

    @property
    def output(self) -> OutputName:
        """Whether reads give TensorDicts ("torch") or nested dicts of arrays ("numpy")."""
        return self._native.output()

    @property
    def writable(self) -> bool:
        """Whether this handle can write."""
        return self._native.writable()

    @property
    def closed(self) -> bool:
        """Whether this handle has been closed."""
        return self._native.closed()

    @property
    def recovery(self) -> RowReport | None:
        """Set if opening had to check the rows: after a power loss, or in a live store's copy."""
        result = self._native.recovery()
        return None if result is None else _reports.row_report(result)

    def flush(self) -> None:
        """Makes every handle's writes so far safe from power loss. A kill needs no flush."""
        self._native.flush()

    def close(self) -> None:
        """Flushes and detaches. Samples and views stay valid. Closing again does nothing."""
        self._native.close()

    def clear(self, *, schema: bool = False) -> None:
        """Drops all rows; ids go on counting. Dropping the `schema` too needs the only handle."""
        self._native.clear(bool(schema))

    def resize(self, capacity: int | None) -> None:
        """Rewrites the store, keeping the newest rows that fit. Needs the only handle."""
        self._native.resize(_convert.optional_integer(capacity, "capacity"))

    def add_key(self, key: Key, example: Any) -> None:
        """Adds a key, with `example` in every row. Needs the only handle.

        Like `drop_key` and `rename_key`, it copies no other key's bytes, and a kill leaves the old
        store or the new one.
        """
        self._native.add_keys({_convert.key_names(key): example})

    def drop_key(self, key: Key) -> None:
        """Removes a key, or a group with all that is under it. Needs the only handle."""
        self._native.drop_key(_convert.key_names(key))

    def rename_key(self, old: Key, new: Key) -> None:
        """Renames a key or a group, and may move it to another group. Needs the only handle."""
        self._native.rename_key(_convert.key_names(old), _convert.key_names(new))

    def snapshot(
        self, dest: PathLike, *, overwrite: bool = False, progress: Progress | None = None
    ) -> RowReport:
        """Copies one point in time to a store of its own, oldest first and with the same ids.

        Writers wait rather than overtake the copy. A read-only handle cannot make them, and reports
        the rows that they lapped.

        Args:
            overwrite: Atomically replace a store that is at `dest` and not in use.
            progress: Called with the rows done and their total. It may raise to cancel.
        """
        return _reports.row_report(
            self._native.snapshot(
                _convert.path_text(dest), bool(overwrite), _convert.callback(progress)
            )
        )

    def verify(self, *, progress: Progress | None = None) -> VerifyReport:
        """Checks every file, and every flushed row against its checksum."""
        return _reports.verify_report(self._native.verify(_convert.callback(progress)))

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Store], tuple[()]]:
        return self._reopen, ()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"rows={len(self)}, capacity={self.capacity}"
        return f"<tdstore.Store {str(self.path)!r}, {state}>"

    def _summary(self) -> Summary:
        """Reads no rows, so it is as quick for any size."""
        name = f"tdstore.Store {str(self.path)!r}"
        if self.closed:
            return Summary(f"{name}: closed", [], [])
        schema = self._native.schema() or []
        return summarize(name, self.ids, self.capacity, self.writable, schema, self.attrs)

    def __str__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def collate(batch: Batch | list[Batch]) -> Batch:
    """The `collate_fn` for a DataLoader over a store, or over a `ConcatDataset` of stores."""
    if not isinstance(batch, list):
        return batch
    return output_of("numpy" if batch and type(batch[0]) is dict else "torch").stack(batch)


def _position(position: Any) -> int:
    if (
        isinstance(position, bool | np.ndarray)
        or is_tensor(position)
        or not hasattr(position, "__index__")
    ):
        raise ArgumentError(
            f"a store is indexed by an int or a slice, not a {type(position).__name__}: "
            "use take(positions) or get(ids), since ids stop being positions at the first "
            "eviction; both accept keys="
        )
    return integer(position, "the position")
