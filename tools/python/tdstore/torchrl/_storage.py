"""A store in the place of a TorchRL storage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import TensorStorage

import tdstore
from tdstore._backing import Backing, is_called_from, pack, unpacked
from tdstore._convert import Key, PathLike, integer, path_text
from tdstore._errors import (
    ArgumentError,
    EvictedError,
    MissingKeyError,
    UnsupportedError,
    warn,
)
from tdstore.torchrl import _checkpoints, _forms
from tdstore.torchrl._assignment import Appends, assign
from tdstore.torchrl._columns import as_copy
from tdstore.torchrl._contents import Contents
from tdstore.torchrl._deferred import Deferred
from tdstore.torchrl._editable import editable
from tdstore.torchrl._indexing import gives_view, ids_at, is_key
from tdstore.torchrl._numbering import Integers, Numbering
from tdstore.torchrl._streams import Streams
from tdstore.torchrl._writer import Writer


class Storage(TensorStorage):  # type: ignore[misc]
    """The `storage=` of a stock buffer, under any stock sampler.

    It holds TensorDicts, tensorclasses, tensors and pytrees. A buffer on a path that has rows goes
    on after them. Reads are copies, and pickles share the store. The buffer's round-robin writer is
    swapped for one that follows the store's cursor.

    Args:
        path: Opened or created. None uses a temporary store.
        max_size: In rows. None takes that of the store at the path, or else grows without bound.
        ndim: 2 for a storage of `[time, envs]`, or more. Each env's step is one row of the store.
        options: For `tdstore.open`.
    """

    supports_conditional_update = True
    # Collectors write a dummy row to a storage that is not, and then empty it.
    initialized = True
    device = torch.device("cpu")
    _compilable = False

    def __init__(
        self,
        path: PathLike | None = None,
        max_size: int | None = None,
        *,
        ndim: int = 1,
        **options: Any,
    ) -> None:
        # The base constructors are skipped, because they make a length and a cursor of their own.
        self.ndim = integer(ndim, "ndim")
        if self.ndim < 1:
            raise ArgumentError(f"ndim must be at least 1, not {ndim}")
        device = options.pop("device", "cpu")
        if device != "auto" and torch.device(device).type != "cpu":
            raise ArgumentError("a store is on the CPU; move its samples with a transform")
        if options.get("output", "torch") != "torch":
            raise ArgumentError("TorchRL works on TensorDicts, so this buffer takes no output=")
        path = None if path is None else path_text(path)
        if path is not None and options.get("mode") == "r":
            options = _checkpoints.with_stock_episodes(path, options)
        self._backing = Backing(path, max_size, **options)
        self._attached_entities_list: list[Any] = []
        self._adds_index = False
        self._separates_envs = self.ndim > 1
        self._start()

    def _start(self) -> None:
        self._numbering = Numbering(self.store, self.ndim)
        splits_stacks = not self._backing.layout.get("ragged")
        self._contents = Contents(self._numbering, splits_stacks=splits_stacks)
        self._streams = Streams(self._contents)
        self._columns: dict[tuple[Key, range | None], tuple[Any, Any]] = {}
        self._columns_revision = -1

    @property
    def store(self) -> tdstore.Store:
        """The store that holds the rows."""
        return self._backing.store

    def close(self) -> None:
        """Flushes and detaches. A temporary store is removed."""
        self._backing.close()

    def attach(self, buffer: Any) -> None:
        """A buffer calls this before it makes its writer."""
        if buffer not in self._attached_entities:
            if self._numbering.takes_serials and self._attached_entities:
                raise ArgumentError("this storage is a tdstore buffer's; open another on its path")
            buffer._init_writer = Writer.instead_of(buffer._maybe_make_writer(buffer._init_writer))
            buffer.__class__ = editable(buffer.__class__)
            self._adds_index = buffer._is_tensordict
        super().attach(buffer)

    # Reading

    def get(self, index: Any) -> Any:
        if is_key(index):
            return self[:][index]
        if isinstance(index, tuple) and len(index) > self.ndim:
            return self.get(slice(None))[index]
        return self._restore(*self._read(index))

    def __getitem__(self, index: Any) -> Any:
        if not gives_view(index):
            return self.get(index)
        if not (isinstance(index, slice) and _forms.is_tensordict(self._contents.form)):
            return as_copy(self.get(index))
        return self._deferred(
            lambda: as_copy(self.get(index)),
            range(self._len_along_dim0)[index],
            lambda key: as_copy(self._column(index, key)),
        )

    def _deferred(
        self, rows: Callable[[], Any], steps: range | None, column: Callable[[Key], Any]
    ) -> Deferred:
        def cached(key: Key) -> Any:
            return self._cached(key, steps, partial(column, key))

        return Deferred.of(rows, cached, partial(self.get, slice(0)))

    def _read(self, index: Any, keys: list[Key] | None = None) -> tuple[Integers, Any]:
        def attempt() -> tuple[Integers, Any]:
            ids = ids_at(self._numbering, index)
            return ids, self._contents.read(ids, keys)

        try:
            return attempt()
        except EvictedError:  # a writer took the slot meanwhile
            with self._numbering.exclusive():
                return attempt()

    def _restore(self, ids: Integers, stored: Any, key: Key | None = None) -> Any:
        """The rows in their form, or one key of them."""
        rows = self._contents.restore(stored)
        if self._adds_index and key in (None, "index"):
            _forms.set_index(rows, self._numbering.index_of(ids))
        return rows if key is None else rows[key]

    def _cached(self, key: Key, steps: range | None, read: Callable[[], Any]) -> Any:
        """Slice samplers ask for a whole column at every draw."""
        if self._columns_revision != (revision := self._mutation_revision):
            self._columns, self._columns_revision = {}, revision
        column, version = self._columns.get((key, steps), (None, None))
        if column is None or column._version != version:  # a caller may have edited it
            self._contents.read(np.empty(0, np.int64), self._keys_for(key))  # if it is missing
            column = read()
            is_small = torch.is_tensor(column) and column.shape[self.ndim :].numel() == 1
            if is_small and not column.is_inference():
                self._columns[key, steps] = column, column._version
        return column

    def _column(self, index: Any, key: Key) -> Any:
        ids, stored = self._read(index, self._keys_for(key))
        return self._restore(ids, stored, key)

    def _keys_for(self, key: Key | None) -> list[Key] | None:
        """No column holds "index", so any one will do for that."""
        if key == "index" and self._adds_index:
            return list(self.store.schema or ())[:1]
        return None if key is None else [key]

    def _live_rows(self, key: Key | None) -> tuple[Any, Callable[[Any], Any]]:
        """All rows, and a function that makes edits to a part of them reach the store."""
        ids, stored = self._read(slice(None), self._keys_for(key))
        link = self._contents.linker(ids, stored)
        return self._restore(ids, stored), link

    @property
    def _storage(self) -> Any:
        """What a stock storage holds. As there, a slot that is not written has any values."""

        def whole(key: Key | None = None) -> Any:
            ids, stored = self._read(slice(None), self._keys_for(key))
            if self.store.capacity and len(ids) < (steps := self._total_shape[0]):
                stored = _padded(stored, steps)
                ids = np.concatenate([ids, np.full((steps - len(ids), *ids.shape[1:]), -1)])
            rows = self._contents.linker(ids, stored)(self._restore(ids, stored, key))
            return rows.lock_() if is_tensor_collection(rows) else rows

        if not self._contents.has_schema():
            return None
        if not _forms.is_tensordict(self._contents.form):
            return whole()
        return self._deferred(whole, None, whole)

    def _rows_shape(self) -> torch.Size:
        """That of `self[:]`."""
        one_row = getattr(self.get(slice(0)), "batch_size", ())[self.ndim :]
        return torch.Size([*self.shape, *one_row])

    # Writing

    def _to_append(self, data: Any, batch_dims: int) -> Any:
        return self._contents.to_steps(data, batch_dims, drops_index=self._adds_index)

    def _add(self, data: Any) -> range:
        rows = self._to_append(data, self.ndim - 1)
        if self.ndim > 1:
            return self._contents.append_steps(rows.unsqueeze(0).flatten(0, self.ndim - 1))
        row_id = self.store.add(rows)
        self._numbering.appended(ids := range(row_id, row_id + 1))
        return ids

    def _extend(self, data: Any) -> range:
        rows = self._to_append(data, self.ndim)
        return self._contents.append_steps(
            rows.flatten(0, self.ndim - 1) if self.ndim > 1 else rows
        )

    def _init(self, data: Any) -> None:
        """Fixes the schema by one step of time, which is not stored."""
        rows = self._to_append(data, self.ndim - 1)
        self.store.extend(rows.unsqueeze(0).flatten(0, self.ndim - 1)[:0])

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Edits rows in place, but appends those that are written at the cursor or past the end."""
        self._set(cursor, data, appends="all if in turn" if set_cursor else "those past the end")

    def _set(self, index: Any, data: Any, *, appends: Appends) -> None:
        if isinstance(index, tuple) and len(index) > self.ndim:
            keys = list(data.keys(True, True)) if is_tensor_collection(data) else None
            self._edit(None, keys, lambda rows: rows.__setitem__(index, data))
        else:
            assign(self._contents, index, data, appends, drops_index=self._adds_index)

    def _edit(self, index: Any, keys: list[Key] | None, change: Callable[[Any], object]) -> None:
        """`change` edits a copy of the rows at `index`, or of all rows, in place."""
        keys = keys and [key for key in keys if key != "index" or not self._adds_index]
        with self.store.lock():
            ids = ids_at(self._numbering, slice(None) if index is None else index)
            self._contents.edit(ids, keys, change)

    def _conditional_patch_leaf(self, key: Key) -> "_Leaf":
        no_rows = self._column(slice(0), key)
        if not isinstance(no_rows, torch.Tensor):
            raise MissingKeyError(f"{key!r} is not a tensor of {str(self.store.path)!r}")
        return _Leaf(self, key, no_rows.shape, no_rows.dtype, no_rows.device)

    def _apply_conditional_patch(self, index: torch.Tensor, patch: dict[Key, Any]) -> None:
        place = tuple(index.unbind(-1)) if index.ndim > 1 else index
        self[place] = TensorDict(patch, [len(index), *self._contents.row_shape])

    def _empty(self) -> None:
        """The writer has done it, since only it is told what becomes of the write count."""

    # Checkpoints

    def dumps(self, path: PathLike) -> None:
        _checkpoints.dump(self.store, Path(path_text(path)))

    def loads(self, path: PathLike) -> None:
        folder, layout = Path(path_text(path)), self._backing.layout
        beside = self.store.path.parent
        with _checkpoints.opened(
            folder, layout, has_envs=self._separates_envs, beside=beside
        ) as saved:
            # TorchRL saves no form, and counts on that of the storage which it loads into.
            form = self._contents.form if saved.schema == self.store.schema else None
            is_stock = _checkpoints.is_stock(folder)
            envs = (
                _checkpoints.stock_envs(folder, self.ndim) if is_stock and self.ndim > 1 else None
            )
            self._replace(saved)
        if is_stock:
            self._numbering.save(form=form, envs=envs)

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(data) for name, data in pack(self.store).items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "_storage" in state_dict:
            raise UnsupportedError(
                "this is a stock storage's state_dict; move it by dumps and loads"
            )
        files = {name: data.cpu().numpy() for name, data in state_dict.items()}
        with unpacked(files, **self._backing.layout) as source:
            self._replace(source)

    def _replace(self, source: tdstore.Store) -> None:
        earlier = self._numbering
        try:
            self._backing.replace(source)
        finally:
            self._start()
            self._numbering.follow(earlier)

    @property
    def checkpointer(self) -> None:
        return None

    @checkpointer.setter
    def checkpointer(self, value: Any) -> None:
        if value is not None:
            self.register_save_hook(value)

    def register_save_hook(self, hook: Any) -> NoReturn:
        raise ArgumentError(
            "dumps writes a snapshot of the store, so it takes no checkpointer or hook; "
            "dedup= and compress= make it smaller"
        )

    register_load_hook = register_save_hook

    # What TorchRL's samplers and writers read

    def __len__(self) -> int:
        return len(self._numbering.live())

    @property
    def max_size(self) -> int:
        """The capacity in whole steps of every env, or 2**55 for a store that grows."""
        if self.ndim > 1:
            self._numbering.live()  # which learns the envs
        return self._numbering.capacity

    @property
    def _len(self) -> int:
        return len(self._numbering.live())

    @property
    def _len_along_dim0(self) -> int:
        return self._numbering.steps()

    @property
    def _total_shape(self) -> torch.Size:
        return torch.Size([self.max_size // self._numbering.width, *self._numbering.envs])

    def _max_size_along_dim0(self, *, single_data: Any = None, batched_data: Any = None) -> int:
        is_single = batched_data is None
        data = single_data if is_single else batched_data
        if self.ndim > 1 and data is not None and not self._contents.has_schema():
            self._to_append(data, self.ndim - is_single)
        return self._total_shape[0]

    @property
    def _last_cursor_index(self) -> int | None:
        if not len(self):
            return None
        return (self._numbering.next_slot() - 1) % self.max_size // self._numbering.width

    _last_cursor = _last_cursor_index

    @property
    def _mutation_revision(self) -> int:
        return self._numbering.revision()

    def _bump_mutation_revision(self) -> NoReturn:
        """TorchRL calls this after it edits `storage[:]` in place, which here is a copy."""
        raise UnsupportedError(
            "an edit of storage[:] changed nothing, because a store's rows are read as copies; "
            "assign storage[index] = rows, with only the keys that change"
        )

    def _content_leaves(self) -> list[torch.Tensor]:
        return []

    def __getstate__(self) -> dict[str, Any]:
        if is_called_from(torch.save):
            warn(
                f"torch.save keeps only the path of this buffer, {str(self.store.path)!r}, and not "
                "its rows; save buffer.state_dict(), or call buffer.dumps(folder)"
            )
        return vars(self) | {"_rng": None, "_columns": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return f"tdstore.torchrl.Storage({self.store!r})"


@dataclass
class _Leaf:
    """What `update_if_present` needs of a stock storage's column."""

    storage: Storage
    key: Key
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    def __getitem__(self, index: Any) -> Any:
        return self.storage._column(index, self.key)


def _padded(rows: Any, steps: int) -> Any:
    if len(rows):
        return rows[torch.arange(steps, device="cpu").clamp_(max=len(rows) - 1)]
    return rows.new_zeros((steps, *rows.shape[1:]))
