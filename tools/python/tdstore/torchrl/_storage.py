"""A store in the place of a TorchRL storage."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import TensorStorage

import tdstore
from tdstore._backing import Backing, pack, unpacked
from tdstore._convert import Key, PathLike, path_text
from tdstore._errors import ArgumentError, EvictedError, UnsupportedError
from tdstore._move import import_as_store
from tdstore._native import default_episode_key
from tdstore.torchrl._deferred import Deferred, is_key, whole
from tdstore.torchrl._numbering import Integers, Numbering
from tdstore.torchrl._writer import Writer, as_rows, set_index

_ADDED_BY_SAMPLERS = ("index", "priority_weight")
_EPISODE_OPTIONS = ("end_keys", "episode_key")


class Storage(TensorStorage):  # type: ignore[misc]
    """The `storage=` of a stock buffer, under any stock sampler. It holds TensorDicts.

    A buffer on a path that has rows goes on after them. Reads are copies, and pickles share the
    store. The buffer's round-robin writer is swapped for one that follows the store's cursor.

    Args:
        path: Opened or created. None uses a temporary store.
        max_size: In rows. None takes that of the store at the path, or else grows without bound.
        options: For `tdstore.open`.
    """

    supports_conditional_update = False
    # Collectors write a dummy row to a storage that is not, and then empty it.
    initialized = True
    device = torch.device("cpu")
    _compilable = False

    def __init__(
        self, path: PathLike | None = None, max_size: int | None = None, **options: Any
    ) -> None:
        # The base constructors are skipped, because they make a length and a cursor of their own.
        if options.pop("ndim", 1) != 1:
            raise ArgumentError(
                "Storage has one dimension; tdstore.torchrl.ReplayBuffer takes ndim="
            )
        if torch.device(options.pop("device", "cpu")) != self.device:
            raise ArgumentError("a store is on the CPU; move its samples with a transform")
        path = None if path is None else path_text(path)
        if path is not None and options.get("mode") == "r":
            options = _with_stock_episodes(path, options)
        self._backing = Backing(path, max_size, **options)
        self._attached_entities_list: list[Any] = []
        self._adds_index = False
        self._takes_serials = False
        self._separates_envs = False
        self._start()

    def _start(self) -> None:
        self._numbering = Numbering(self.store)
        self._columns: dict[tuple[Key, range], tuple[Any, Any]] = {}
        self._columns_revision = -1
        self._has_schema = False
        self._dims: int | None = None

    @property
    def store(self) -> tdstore.Store:
        """The store that holds the rows."""
        return self._backing.store

    @property
    def _dims_of_a_row(self) -> int:
        if self._dims is None:
            self._dims = self.store[:0].ndim - 1
        return self._dims

    def close(self) -> None:
        """Flushes and detaches. A temporary store is removed."""
        self._backing.close()

    def attach(self, buffer: Any) -> None:
        """A buffer calls this before it makes its writer and its collate function."""
        if buffer not in self._attached_entities:
            if self._takes_serials and self._attached_entities:
                raise ArgumentError("this storage is a tdstore buffer's; open another on its path")
            buffer._init_writer = Writer.instead_of(buffer._maybe_make_writer(buffer._init_writer))
            buffer._init_collate_fn = partial(whole, then=buffer._init_collate_fn)
            self._adds_index = buffer._is_tensordict
        super().attach(buffer)

    # Reading

    def get(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 1:
            (index,) = index
        if is_key(index):
            return self[:][index]
        numbers = self._numbers(index)
        rows = self._read(numbers.ravel(), or_serials=not isinstance(index, slice))
        if numbers.ndim == 1:
            return rows
        return rows.unflatten(0, numbers.shape) if numbers.ndim else rows[0]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.get(index)
        slots = range(len(self))[index]
        return Deferred.of(partial(self.get, index), partial(self._column, slots))

    def _numbers(self, index: Any) -> Integers:
        if index is Ellipsis or isinstance(index, slice):
            return np.arange(*(slice(None) if index is Ellipsis else index).indices(len(self)))
        array = np.asarray(index.cpu() if isinstance(index, torch.Tensor) else index)
        if array.dtype == np.bool_ and array.shape == (len(self),):
            return np.flatnonzero(array)
        if isinstance(index, tuple) or (array.size and array.dtype.kind not in "iu"):
            raise ArgumentError(f"{index!r:.80} is not an index into {len(self)} rows")
        return array.astype(np.int64, copy=False)

    def _ids(self, numbers: Integers, or_serials: bool) -> Integers:
        return self._numbering.ids_of(numbers, or_serials=or_serials and self._takes_serials)

    def _read(self, numbers: Integers, keys: Any = None, *, or_serials: bool) -> TensorDict:
        def attempt() -> TensorDict:
            ids = self._ids(numbers, or_serials)
            rows: TensorDict = self.store.get(ids, keys, ragged_as="lazy")
            if self._adds_index and keys is None:
                set_index(rows, self._index_of(ids))
            return rows

        try:
            return attempt()
        except EvictedError:  # a writer took the slot meanwhile
            with self._numbering.exclusive():
                return attempt()

    def _index_of(self, ids: Integers) -> torch.Tensor:
        if self._takes_serials:
            return torch.from_numpy(ids - self._numbering.first_id())
        return torch.from_numpy(self._numbering.slots_of(ids))

    def _column(self, slots: range, key: Key) -> Any:
        """Slice samplers ask for a whole column at every draw."""
        numbers = partial(np.arange, slots.start, slots.stop, slots.step)
        if key == "index" and self._adds_index:
            return self._index_of(self._ids(numbers(), or_serials=False))
        if self._columns_revision != (revision := self._mutation_revision):
            self._columns, self._columns_revision = {}, revision
        column, version = self._columns.get((key, slots), (None, None))
        if column is None or column._version != version:  # a caller may have edited it
            column = self._read(numbers(), [key], or_serials=False)[key]
            is_small = isinstance(column, torch.Tensor) and column.numel() == len(slots)
            if is_small and not column.is_inference():
                self._columns[key, slots] = column, column._version
        return column

    # Writing

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Writes to slots. Those that come next in turn are appended, and the rest updated."""
        if isinstance(cursor, tuple) and len(cursor) == 1:
            (cursor,) = cursor
        with self.store.lock():
            if isinstance(cursor, slice) and cursor.stop is not None and cursor.stop > len(self):
                cursor = range(self.max_size)[cursor]
            numbers = self._numbers(cursor)
            rows = as_rows(data) if numbers.ndim else as_rows(data, batch_dims=0).unsqueeze(0)
            if rows.shape[: max(numbers.ndim, 1)].numel() != numbers.size:
                raise ArgumentError(f"{numbers.size} rows are needed, not {list(rows.shape)}")
            rows = rows.flatten(0, numbers.ndim - 1) if numbers.ndim > 1 else rows
            numbers = numbers.ravel()
            new = self._next_in_turn(numbers, overwriting=set_cursor)
            old = np.delete(np.arange(len(numbers)), new)
            ids = self._ids(numbers[old], or_serials=not isinstance(cursor, slice))
            if len(old):
                self._numbering.update(ids, rows[old] if len(new) else rows)
            if len(new):
                self._numbering.appended(self.store.extend(self._storable(rows[new])))

    def _next_in_turn(self, numbers: Integers, *, overwriting: bool) -> Integers:
        """Where in `numbers` the write cursor's slot and those after it are, in that order."""
        steps = (numbers - self._numbering.next_slot()) % self.max_size
        is_slot = (numbers >= (0 if overwriting else len(self))) & (numbers < self.max_size)
        order = np.flatnonzero(is_slot)[np.argsort(steps[is_slot], kind="stable")]
        return order[np.logical_and.accumulate(steps[order] == np.arange(len(order)))]

    def _storable(self, rows: Any) -> Any:
        """The engine ignores what samplers added, but not in the write that fixes the schema."""
        if self._adds_index and not self._has_schema:
            self._has_schema = self.store.schema is not None
            if not self._has_schema and is_tensor_collection(rows):
                return rows.exclude(*_ADDED_BY_SAMPLERS)
        return rows

    def _empty(self) -> None:
        """The writer has done it, since only it is told what becomes of the write count."""

    # Checkpoints

    def dumps(self, path: PathLike) -> None:
        path = path_text(path)
        if Path(path).exists() and self.store.path.samefile(path):
            self.store.flush()
        else:
            self.store.snapshot(path, overwrite=True)

    def loads(self, path: PathLike) -> None:
        source, options = Path(path_text(path)), self._backing.layout
        # A stock checkpoint keeps its cursor and priorities beside the storage.
        is_stock = (source / "storage_metadata.json").exists()
        if is_stock and (source.parent / "buffer_metadata.json").exists():
            source = source.parent
        episodes = {name: options[name] for name in _EPISODE_OPTIONS if name in options}
        needs_conversion = self._separates_envs or episodes != options
        options = options | _with_stock_episodes(source, episodes)
        if not (is_stock and needs_conversion):
            with tdstore.open(source, **options) as saved:
                self._replace(saved)
            return
        with tempfile.TemporaryDirectory(prefix=".tdstore-", dir=self.store.path.parent) as scratch:
            import_as_store(source, Path(scratch) / "buffer", options)
            with tdstore.open(Path(scratch) / "buffer") as saved:
                self._replace(saved)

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
        revision = self._mutation_revision
        try:
            self._backing.replace(source)
        finally:
            self._start()
            self._numbering._revision = revision + 2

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
        """The capacity, or 2**55 for a store that grows."""
        return self._numbering.capacity

    @property
    def _len(self) -> int:
        return len(self)

    @property
    def _total_shape(self) -> torch.Size:
        return torch.Size([self.max_size])

    @property
    def _last_cursor_index(self) -> int | None:
        return (self._numbering.next_slot() - 1) % self.max_size if len(self) else None

    _last_cursor = _last_cursor_index

    @property
    def _mutation_revision(self) -> int:
        return self._numbering.revision()

    def _bump_mutation_revision(self) -> NoReturn:
        """A stock buffer calls this after it edits `storage[:]` in place, which here is a copy."""
        raise UnsupportedError(
            "set_, set_at_ and update_ changed nothing, because a store's rows are read as copies; "
            "assign buffer[index] = rows, with only the keys that change"
        )

    def _content_leaves(self) -> list[torch.Tensor]:
        return []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None, "_columns": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return f"tdstore.torchrl.Storage({self.store!r})"


def _with_stock_episodes(path: PathLike, options: dict[str, Any]) -> dict[str, Any]:
    """Failing traj_ids, TorchRL tells episodes by "episode", which a store must be told to do."""
    is_told = any(options.get(name) is not None for name in _EPISODE_OPTIONS)
    if is_told or (Path(path) / ".tdstore").exists():
        return options
    with tdstore.open(path, **options) as stock:
        keys = stock.schema or {}
    is_tensor = "episode" in keys and keys["episode"].dtype is not None
    if is_tensor and default_episode_key not in keys:
        return options | {"episode_key": "episode"}
    return options
