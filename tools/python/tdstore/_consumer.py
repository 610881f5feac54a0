"""Giving each row of a store to one worker."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tdstore import _convert, _native
from tdstore._convert import Indices, Key, RaggedAs, key_list, optional_real
from tdstore._errors import ArgumentError, ClosedError, UnsupportedError
from tdstore._output import Batch
from tdstore._samplers import Sharded
from tdstore._store import Store


class Consumer:
    """One member of a name of consumers. Each row goes to one member of each name, at least once.

    A batch is acknowledged by asking for the next one, by `ack`, or by leaving a `with` block
    without an exception. If this member dies or closes first, the rows go to another member.
    Writers wait rather than evict a row that a name has not acknowledged.

    It is thread-safe. Pickled or forked, it is a new member of the same name.

    Args:
        store: A handle that can write.
        name: It keeps its position across restarts. A new name starts at the oldest live row.
        batch_size: The rows in a batch, or with `whole_episodes` the episodes.
        needs: Late keys. A row is delivered only once these are filled, and those in `keys` too.
        keys: The keys to read, which may be none. The default is the store's own and `needs`.
        whole_episodes: Each episode comes as consecutive rows. One that is partly hidden, partly
            evicted or cut short by its writer is skipped.
        auto_ack: Without it, rows stay held until `ack`.
        lease: Seconds after which rows that are not acknowledged go to another member.
        may_skip: Writers never wait for a name that is made with this. None takes a name as it is.
        ragged_as: As for `Store.sample`.
        index_key, deliveries_key: Other names for the keys that hold each row's id and how often
            it has been delivered, or None to leave one out.
    """

    __slots__ = ("__weakref__", "_arguments", "_native", "_ragged_as")

    def __init__(
        self,
        store: Store,
        name: str,
        batch_size: int,
        *,
        needs: Iterable[Key] = (),
        keys: Iterable[Key] | None = None,
        whole_episodes: bool = False,
        auto_ack: bool = True,
        lease: float | None = None,
        may_skip: bool | None = None,
        ragged_as: RaggedAs = "jagged",
        index_key: str | None = "index",
        deliveries_key: str | None = "deliveries",
    ) -> None:
        if isinstance(store, Sharded):
            raise UnsupportedError("a ShardedStore has no consumers; use one store on one node")
        if not isinstance(store, Store):
            raise ArgumentError(
                f"a consumer needs a tdstore.Store, not a {type(store).__name__}; "
                "to leave rows out, hide() them"
            )
        options = {
            "needs": key_list(needs or (), "needs"),
            "keys": None if keys is None else key_list(keys, "keys"),
            "whole_episodes": bool(whole_episodes),
            "auto_ack": bool(auto_ack),
            "lease": optional_real(lease, "lease"),
            "may_skip": None if may_skip is None else bool(may_skip),
            "ragged_as": ragged_as,
            **_convert.added_keys(index_key=index_key, deliveries_key=deliveries_key),
        }
        size = _convert.integer(batch_size, "batch_size")
        self.__setstate__((store, _convert.consumer_name(name), size, options))

    def __getstate__(self) -> tuple[Store, str, int, dict[str, Any]]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Store, str, int, dict[str, Any]]) -> None:
        store, name, size, options = self._arguments = arguments
        self._native = _native.Consumer(store._native, name, size, options)
        self._ragged_as: RaggedAs = options["ragged_as"]

    @property
    def store(self) -> Store:
        """The handle that it reads through."""
        return self._arguments[0]

    @property
    def name(self) -> str:
        """The name that it is a member of."""
        return self._arguments[1]

    @property
    def batch_size(self) -> int:
        """The rows or episodes in a full batch."""
        return self._arguments[2]

    @property
    def skipped(self) -> int:
        """The rows, or with `whole_episodes` the episodes, that no member of the name was given."""
        return self._native.skipped()

    def take(self, *, timeout: float | None = None) -> Batch | None:
        """Waits for a full batch, or gives a shorter one at the timeout or at the end.

        Gives None once the store is finished and no row is left but those that this member holds.
        Raises `EmptyError` if nothing came in time.
        """
        taken: list[list[int]] = []
        try:
            return self._native.take(optional_real(timeout, "timeout"), self._ragged_as, taken)
        except BaseException:
            # Even Ctrl-C. The caller never gets these rows, so no later call may acknowledge them.
            for ids in taken:
                self._native.put_back(ids)
            raise

    def __iter__(self) -> Iterator[Batch]:
        """Batches until the store is finished and every row has been taken."""
        while (batch := self.take()) is not None:
            yield batch

    def ack(self, ids: int | Indices | None = None) -> int:
        """Marks these rows as done, by default all that this member holds.

        Returns how many it still held. A row whose lease ran out may have gone to another member.
        """
        return self._native.ack(ids)

    def release(self, ids: int | Indices | None = None) -> int:
        """Gives these rows back to the name, by default all that it holds. Returns how many."""
        return self._native.release(ids)

    def close(self) -> None:
        """Releases the rows that it holds, and leaves the name. Closing again does nothing."""
        self._native.close()

    def _auto_ack(self) -> None:
        if self._arguments[3]["auto_ack"]:
            self.ack()

    def __enter__(self) -> Consumer:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        try:
            if exception_type is None:
                with suppress(ClosedError):
                    self._auto_ack()
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<tdstore.Consumer {self.name!r} of {self.batch_size} from {self.store!r}>"
