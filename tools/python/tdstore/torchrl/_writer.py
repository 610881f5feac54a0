"""A round-robin writer whose cursor is the store's, and so every process's."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrl.data import ImmutableDatasetWriter, RoundRobinWriter, TensorDictRoundRobinWriter

from tdstore._errors import ArgumentError, UnsupportedError

_STATE_FILE = "metadata.json"  # as TorchRL names it


class Writer(RoundRobinWriter):  # type: ignore[misc]
    @classmethod
    def instead_of(cls, stock: Any) -> Any:
        if type(stock) is ImmutableDatasetWriter:
            return stock
        if type(stock) not in (RoundRobinWriter, TensorDictRoundRobinWriter, cls):
            raise ArgumentError(
                f"a store overwrites its oldest rows, so it cannot work with {type(stock).__name__}"
            )
        return cls(track_generations=stock.tracks_generations)

    def add(self, data: Any) -> Any:
        index = self._announce(self._storage._add(data))
        return int(index) if self._storage.ndim == 1 else index

    def extend(self, data: Any) -> torch.Tensor:
        return self._announce(self._storage._extend(data))

    def _announce(self, ids: range) -> torch.Tensor:
        storage = self._storage
        index: torch.Tensor = storage._numbering.index_of(np.arange(ids.start, ids.stop))
        if storage.ndim > 1:
            index = self._replicate_index(index[:: storage._numbering.width])
        self._mark_update_entities(index)
        return index

    def write_at(self, index: Any, data: Any) -> Any:
        """A consuming buffer refills the slots that it has used up."""
        if self.tracks_generations:
            raise UnsupportedError(
                "write_at would leave a row its generation; leave out track_generations, or use "
                "tdstore.torchrl.ReplayBuffer(consume_after_n_samples=...), which refills no slot"
            )
        count = self._write_count + torch.as_tensor(index).numel()
        self._storage._set(index, data, appends="those in turn")
        self._write_count = count
        self._mark_update_entities(index)
        return index

    def generations_of(self, index: Any) -> torch.Tensor:
        """A row's generation is its id in the store, and an index without a row has -1."""
        if not self.tracks_generations:
            return super().generations_of(index)  # type: ignore[no-any-return]
        storage, numbering = self._storage, self._storage._numbering
        steps = torch.as_tensor(index[0] if isinstance(index, tuple) else index).cpu().numpy()
        if storage.ndim > 1 and steps.ndim > 1 and not isinstance(index, tuple):
            steps = steps[..., 0] if steps.shape[-1] == storage.ndim else steps
        with numbering.exclusive():
            live = numbering.live()
            numbers = steps.astype(np.int64) * numbering.width
            has_row = (numbers >= 0) & (numbering.takes_serials | (numbers < len(live)))
            ids = np.full(numbers.shape, -1)
            ids[has_row] = numbering.ids_of(numbers[has_row])
        return torch.from_numpy(np.where((ids >= live.start) & (ids < live.stop), ids, -1))

    def _empty(self, empty_write_count: bool = True) -> None:
        self._storage._numbering.empty(restart_count=empty_write_count)

    @property
    def _cursor(self) -> int:
        numbering = self._storage._numbering
        return int(numbering.next_slot() // numbering.width)

    @_cursor.setter
    def _cursor(self, slot: int) -> None:
        """The store's rows decide it."""

    @property
    def _write_count(self) -> int:
        return 0 if self._storage is None else int(self._storage._numbering.write_count())

    @_write_count.setter
    def _write_count(self, count: int) -> None:
        self._storage._numbering.other_writes += count - self._write_count

    def state_dict(self) -> dict[str, Any]:
        """Other processes may have written since the rows were saved, and "_head" shows how far."""
        numbering = self._storage._numbering
        with numbering.exclusive():
            head = numbering.store.write_count
            return {"_cursor": self._cursor, "_write_count": self._write_count, "_head": head}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        numbering = self._storage._numbering
        missed = max(state_dict.get("_head", 0) - numbering.live().stop, 0) // numbering.width
        numbering.set_next_step(state_dict["_cursor"] - missed)
        self._write_count = state_dict["_write_count"] - missed

    def dumps(self, path: Path) -> None:
        state = {name.removeprefix("_"): value for name, value in self.state_dict().items()}
        Path(path).mkdir(exist_ok=True)
        (Path(path) / _STATE_FILE).write_text(json.dumps(state))

    def loads(self, path: Path) -> None:
        saved = {"write_count": 0} | json.loads((Path(path) / _STATE_FILE).read_bytes())
        self.load_state_dict({f"_{name}": value for name, value in saved.items()})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
