"""A round-robin writer whose cursor is the store's, and so every process's."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase, is_tensor_collection
from tensordict.utils import expand_as_right
from torchrl.data import ImmutableDatasetWriter, RoundRobinWriter, TensorDictRoundRobinWriter

from tdstore._errors import ArgumentError, SchemaError


class Writer(RoundRobinWriter):  # type: ignore[misc]
    @classmethod
    def instead_of(cls, stock: Any) -> Any:
        if type(stock) is ImmutableDatasetWriter:
            return stock
        if type(stock) not in (RoundRobinWriter, TensorDictRoundRobinWriter, cls):
            raise ArgumentError(
                f"a store overwrites its oldest rows, so it cannot work with {type(stock).__name__}"
            )
        if stock.tracks_generations:
            raise ArgumentError(
                "track_generations is not supported; store.update already skips evicted rows"
            )
        return cls()

    def add(self, data: Any) -> int:
        storage = self._storage
        row_id = storage.store.add(storage._storable(data))
        return int(self._announce(range(row_id, row_id + 1)))

    def extend(self, data: Any) -> torch.Tensor:
        storage = self._storage
        return self._announce(storage.store.extend(storage._storable(as_rows(data))))

    def _announce(self, ids: range) -> torch.Tensor:
        self._storage._numbering.appended(ids)
        index: torch.Tensor = self._storage._index_of(np.arange(ids.start, ids.stop))
        self._mark_update_entities(index)
        return index

    def write_at(self, index: Any, data: Any) -> Any:
        """A consuming buffer refills the slots that it has used up."""
        count = self._write_count + torch.as_tensor(index).numel()
        self._storage.set(index, data)
        self._write_count = count
        self._mark_update_entities(index)
        return index

    def _empty(self, empty_write_count: bool = True) -> None:
        self._storage._numbering.empty(restart_count=empty_write_count)

    @property
    def _cursor(self) -> int:
        return int(self._storage._numbering.next_slot())

    @_cursor.setter
    def _cursor(self, slot: int) -> None:
        """The store's rows decide it."""

    @property
    def _write_count(self) -> int:
        return 0 if self._storage is None else int(self._storage._numbering.write_count())

    @_write_count.setter
    def _write_count(self, count: int) -> None:
        self._storage._numbering.other_writes += count - self._write_count

    def loads(self, path: Path) -> None:
        stock = RoundRobinWriter()
        stock.loads(path)
        self.load_state_dict(stock.state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._storage._numbering.set_next_slot(state_dict["_cursor"])
        self._write_count = state_dict["_write_count"]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)


def as_rows(data: Any, batch_dims: int = 1) -> Any:
    if is_tensor_collection(data):
        return data
    if isinstance(data, dict):
        return TensorDict.from_dict(data, auto_batch_size=True, batch_dims=batch_dims)
    if isinstance(data, list) and data:
        return LazyStackedTensorDict.maybe_dense_stack([as_rows(row, 0) for row in data])
    raise SchemaError(f"a store holds TensorDicts, not {type(data).__name__}; give it a key")


def set_index(rows: Any, index: torch.Tensor) -> None:
    if isinstance(rows, TensorDictBase) and not rows.is_locked:
        rows.set("index", index if index.ndim == rows.ndim else expand_as_right(index, rows))
