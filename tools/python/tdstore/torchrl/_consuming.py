"""TorchRL's consuming sampler, as a member of one of the store's consumers."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore._errors import EmptyError
from tdstore._saved import VERSION
from tdstore.torchrl._indexing import ids_at
from tdstore.torchrl._samplers import InEngine
from tdstore.torchrl._storage import Storage

NAME = "torchrl"
_DELIVERIES = "tdstore deliveries"  # no stored key is likely to clash with it


class Consuming(InEngine, stock.ConsumingSampler):  # type: ignore[misc]
    """It gives the oldest rows first, so that a write evicts the rows that are used up."""

    max_sample_count: int
    _storage: Storage
    _loaded: dict[str, Any] | None = None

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
        ids, deliveries = _deliveries(batch)
        engine.ack(ids[deliveries >= self.max_sample_count])
        engine.release()
        del batch[_DELIVERIES]
        return batch

    def _num_sampleable(self, storage: Any = None) -> int:
        store = (storage if isinstance(storage, Storage) else self._storage).store
        status = store.consumers.get(NAME)
        return len(store) if status is None else status.waiting

    @property
    def ran_out(self) -> bool:
        return self._num_sampleable() == 0

    @ran_out.setter
    def ran_out(self, value: bool) -> None:
        """The store's rows decide it."""

    # A snapshot keeps which rows are used up, but not how often the others have been drawn.

    def state_dict(self) -> dict[str, Any]:
        drawn: list[list[int]] = []
        if self.max_sample_count > 1 and (waiting := self._num_sampleable()):
            store = self._storage.store
            with self._make(store, waiting, keys=[]) as member, store.lock(), suppress(EmptyError):
                if (batch := member.take(timeout=0)) is not None:
                    ids, deliveries = _deliveries(batch)
                    member._native.put_back(ids.tolist())
                    drawn = torch.stack([ids, deliveries - 1], 1)[deliveries > 1].tolist()
        return {"version": VERSION, "drawn": drawn}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._loaded = state_dict

    def loads(self, path: Path) -> None:
        stock_file = Path(path) / "consuming_sampler.pt"
        if stock_file.exists() and not (Path(path) / "sampler_metadata.json").exists():
            self.load_state_dict(torch.load(stock_file, weights_only=True))
        else:
            super().loads(path)

    def _after_load(self) -> None:
        state, self._loaded = self._loaded or {}, None
        ids, drawn = np.array(state.get("drawn", ()), np.int64).reshape(-1, 2).T
        if (by_slot := state.get("_sample_count")) is not None:  # from TorchRL's own sampler
            drawn = by_slot[: len(self._storage)].numpy()
            ids = ids_at(self._storage._numbering, slice(len(drawn)))
        if not drawn.any():
            return
        store = self._storage.store
        with self._make(store, len(store), keys=[]) as member, suppress(EmptyError):
            for times in range(1, min(drawn.max(), self.max_sample_count) + 1):
                taken = _deliveries(member.take(timeout=0))[0].numpy()
                member.ack(ids[drawn >= self.max_sample_count])
                member._native.put_back(np.setdiff1d(taken, ids[drawn >= times]).tolist())
                member.release()


def _deliveries(batch: TensorDict) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's id, and how often it has been given out."""
    ids, counts = (batch.get(key).reshape(len(batch), -1)[:, 0] for key in ("index", _DELIVERIES))
    return ids, counts
