"""TorchRL's consuming sampler, as a member of one of the store's consumers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore._errors import EmptyError
from tdstore.torchrl._samplers import InEngine
from tdstore.torchrl._storage import Storage

NAME = "torchrl"
_DELIVERIES = "tdstore deliveries"  # no stored key is likely to clash with it


class Consuming(InEngine, stock.ConsumingSampler):  # type: ignore[misc]
    """It gives the oldest rows first, so the rows that are used up are those that a write evicts."""

    max_sample_count: int
    _storage: Storage
    # From a checkpoint of TorchRL's own sampler: how often each slot has been drawn.
    _loaded_counts: torch.Tensor | None = None

    def _make(self, store: tdstore.Store, batch_size: int, **settings: Any) -> Any:
        size = min(batch_size, store.capacity or batch_size)
        # Writers do not wait, since TorchRL's overwrite the rows that nobody has drawn.
        return tdstore.Consumer(
            store, NAME, size, auto_ack=False, may_skip=True, deliveries_key=_DELIVERIES, **settings
        )

    def _draw(self, engine: Any, batch_size: int) -> TensorDict:
        batch: TensorDict | None = engine.take(timeout=0)
        if batch is None:
            raise EmptyError("the store is finished, and every row has been used up")
        ids, deliveries = (
            batch.get(key).reshape(len(batch), -1)[:, 0] for key in ("index", _DELIVERIES)
        )
        engine.ack(ids[deliveries >= self.max_sample_count])
        engine.release()
        return batch.del_(_DELIVERIES)

    def _num_sampleable(self, storage: Any = None) -> int:
        store = self._storage.store
        status = store.consumers.get(NAME)
        return len(store) if status is None else status.waiting

    @property
    def ran_out(self) -> bool:
        return self._num_sampleable() == 0

    @ran_out.setter
    def ran_out(self, value: bool) -> None:
        """The store's rows decide it."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._loaded_counts = state_dict.get("_sample_count")

    def loads(self, path: Path) -> None:
        file = Path(path) / "consuming_sampler.pt"
        self.load_state_dict(torch.load(file, weights_only=True) if file.exists() else {})

    def _after_load(self) -> None:
        counts, self._loaded_counts = self._loaded_counts, None
        if counts is None or not (rows := len(self._storage)):
            return
        drawn = np.zeros(rows, np.int64)
        drawn[: len(counts)] = counts[:rows].numpy()
        ids = self._storage._ids_at(slice(None))
        with self._make(self._storage.store, rows, keys=[]) as member:
            for times in range(1, min(drawn.max(), self.max_sample_count) + 1):
                member.take(timeout=0)
                member.ack(ids[drawn >= self.max_sample_count])
                member._native.put_back(ids[drawn < times].tolist())
                member.release()
                if (drawn >= self.max_sample_count).all():
                    break
