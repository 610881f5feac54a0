"""TorchRL's prioritized sampler, on the store's priorities."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore._convert import numbers
from tdstore._errors import warn
from tdstore._saved import VERSION
from tdstore.torchrl._checkpoints import is_stock
from tdstore.torchrl._indexing import ids_at
from tdstore.torchrl._numbering import Numbering
from tdstore.torchrl._samplers import PRIORITY_OPTIONS, InEngine, saved_state
from tdstore.torchrl._storage import Storage


class Prioritized(InEngine, stock.PrioritizedSampler):  # type: ignore[misc]
    _alpha: float
    _beta: float
    _eps: float
    _storage: Storage
    # From a checkpoint in which TorchRL's own sampler kept the priorities, by slot.
    _loaded_tree: Any = None

    def _settings(self, batch_size: int) -> dict[str, Any]:
        return {"alpha": float(self._alpha), "eps": float(self._eps)}

    def _make(self, store: tdstore.Store, batch_size: int, **settings: Any) -> Any:
        return tdstore.PrioritizedSampler(store, batch_size, **settings)

    def _draw(self, engine: Any, batch_size: int) -> TensorDict:
        batch = super()._draw(engine, batch_size)
        if self.dtype != torch.float32:
            batch.set("priority_weight", batch.get("priority_weight").to(self.dtype))
        return batch

    def _beta_now(self) -> float:
        return float(self._beta)

    def _retransform_priority_trees(self, old_alpha: float, new_alpha: float) -> None:
        """The store keeps raw priorities."""

    def _numbering_of(self, storage: Any) -> Numbering:
        """One sampler may serve several buffers, each of which passes its storage."""
        return (storage if isinstance(storage, Storage) else self._storage)._numbering

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        set_priorities(self._numbering_of(storage), index, priority, or_slots=True)

    def mark_update(self, index: Any, *, storage: Any = None) -> None:
        numbering = self._numbering_of(storage)
        set_priorities(numbering, index, numbering.store.max_priority, or_slots=True)

    @property
    def default_priority(self) -> float:
        return self._storage.store.max_priority

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def state_dict(self) -> dict[str, Any]:
        return {"version": VERSION} | {
            name: float(getattr(self, name)) for name in PRIORITY_OPTIONS
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for name in PRIORITY_OPTIONS:
            setattr(self, name, state_dict.get(name, getattr(self, name)))
        self._loaded_tree = state_dict.get("_sum_tree")

    def loads(self, path: Path) -> None:
        state = saved_state(path)
        # Opening a stock storage's checkpoint brings its priorities along.
        if "_max_capacity" in state and not is_stock(Path(path).parent / "storage"):
            own = stock.PrioritizedSampler(int(state["_max_capacity"]), 1, 1, dtype=torch.double)
            own.loads(path)
            state["_sum_tree"] = own._sum_tree
        self.load_state_dict(state)

    def _after_load(self) -> None:
        tree, self._loaded_tree = self._loaded_tree, None
        numbering = self._storage._numbering
        if tree is None or not self._alpha or not numbering.steps():
            return
        if numbering.saved().get("envs"):
            warn(
                "TorchRL's own sampler kept this checkpoint's priorities for a grid of envs, so "
                "every row gets the default priority; to keep them, load it into the kind of "
                "buffer that saved it"
            )
            return
        ids = ids_at(numbering, slice(None))
        leaves = torch.as_tensor(tree[torch.arange(len(ids), device="cpu")]).double()
        priorities = (leaves ** (1 / self._alpha) - self._eps).clamp_min(0)
        is_known = leaves > 0  # a row that another process wrote has no leaf
        numbering.store.update_priority(ids[is_known.numpy()], priorities[is_known])


def set_priorities(numbering: Numbering, index: Any, priority: Any, *, or_slots: bool) -> None:
    """With `or_slots`, the rows are those that `buffer[index]` gives. Negatives are skipped."""
    index = torch.as_tensor(index, device="cpu").reshape(-1)
    priority = torch.as_tensor(priority).detach().reshape(-1)
    first_id = numbering.first_id()
    if or_slots and numbering.may_have_slots(index):
        given = numbers(index, "index", "int64")
        index = torch.from_numpy(np.where(given < 0, given, numbering.ids_of(given)))
    elif first_id:
        index = torch.where(index < 0, index, index + first_id)
    numbering.store.update_priority(
        index, priority.expand(len(index)) if len(priority) == 1 else priority
    )
