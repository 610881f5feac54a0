"""TorchRL's slice samplers, drawing through the engine."""

from functools import lru_cache
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore import _native
from tdstore._convert import key_names
from tdstore._errors import EmptyError
from tdstore.torchrl._forms import entries_of
from tdstore.torchrl._prioritized import Prioritized
from tdstore.torchrl._samplers import InEngine, Info, with_info
from tdstore.torchrl._storage import Storage

_USUAL_OPTIONS = "flat", ("next", "truncated"), "is_init"
_MASK = "tdstore mask"  # no stored key is likely to clash with it


class Slices(InEngine, stock.SliceSampler):  # type: ignore[misc]
    # Whether it was given no key, which `traj_key` no longer shows after the first draw.
    _finds_its_key = False

    def _settings(self, batch_size: int) -> dict[str, Any]:
        # CatFrames sets the multiplier, and makes one row of each slice.
        length, count = self._adjusted_batch_size(batch_size * (self._batch_size_multiplier or 1))
        pad = not self.strict_length
        return {"num_slices": count, "length": length, "pad": pad, "by": "episode"}

    def _make(self, store: tdstore.Store, batch_size: int, **settings: Any) -> Any:
        return tdstore.SliceSampler(store, mask_key=_MASK, **settings)

    @property
    def _joins_slices(self) -> bool:  # type: ignore[override]
        return bool(self.output_layout == "flat")

    @property
    def _index_dims(self) -> int:
        return 1 if self.output_layout == "flat" else 2

    def can_sample(self, storage: Storage, batch_size: int) -> bool:
        engine = self._engine(storage, batch_size)
        if len(storage) and engine._native.mass()[0] > 0:
            return True
        try:  # a draw that finds nothing tells a rate limit to let the writers go on
            engine.sample(1, timeout=0)
        except EmptyError:
            return False
        return True

    def _end_stream(self, index: Any, *, storage: Storage) -> None:
        storage.store.end_episode()

    def _rows(self, storage: Storage, batch_size: int) -> tuple[TensorDict, Info]:
        batch, _ = super()._rows(storage, batch_size)
        if self._traj_key_auto:
            self._resolve_traj_key(storage)
        return self._as_stock(batch, batch_size)

    def _as_stock(self, batch: TensorDict, batch_size: int) -> tuple[TensorDict, Info]:
        """The engine's slices with the stock sampler's padding, index and flags."""
        info: Info = {}
        settings = self._made[1][2]
        count, length = settings["num_slices"], settings["length"]
        first, last = _ends(count, length, self._joins_slices)
        if not self.strict_length:
            mask: Any = batch.pop(_MASK)
            is_real = mask.reshape(count, length, -1)[..., 0]
            steps = torch.arange(length, device="cpu")
            last = (steps == is_real.sum(1, keepdim=True) - 1).reshape(first.shape)
            is_real = is_real.reshape(first.shape[:-1])
            # Padding has the index of the step that it repeats. To TorchRL, -1 is the last row.
            index = batch.get("index")
            repeated = index.reshape(count, length, -1).cummax(1).values
            batch.set("index", repeated.reshape(index.shape))
            if self.pad_output or not self._joins_slices:
                info["collector", "mask"] = is_real
            else:
                batch, first, last = batch[is_real], first[is_real], last[is_real]
                self._warn_if_short_batch(first, batch_size)
        if batch.ndim == self._index_dims:
            info["index"] = batch.get("index").unsqueeze(-1)
        self._add_flags(info, batch, first, last)
        return batch, info

    def _add_flags(self, info: Info, batch: TensorDict, first: Tensor, last: Tensor) -> None:
        """Shows where slices begin and end, as the stock sampler does."""
        if self.output_layout == "batch_time":
            info[self.slice_end_key] = last.clone()
        elif self.truncated_key is not None:
            *group, _ = key_names(self.truncated_key)
            done, terminated = (*group, "done"), (*group, "terminated")
            info[self.truncated_key] = last.clone()
            info[done] = _marked(batch.get(done, None), last)
            if batch.get(terminated, None) is None:
                info[terminated] = torch.zeros_like(last)
        if self.init_key is not None and (is_init := batch.get(self.init_key, None)) is not None:
            info[self.init_key] = _marked(is_init, first)

    def _finished(self, storage: Storage, batch_size: int) -> TensorDict:
        """Whole flat slices have their flags marked natively, since torch would double the time."""
        is_usual = (
            self.strict_length
            and (self.output_layout, self.truncated_key, self.init_key) == _USUAL_OPTIONS
            and not (self._traj_key_auto or self._adds_generations or storage._numbering.first_id())
        )
        if not is_usual:
            return with_info(*self._batch(storage, batch_size))
        engine = self._engine(storage, batch_size)._native
        try:
            batch: TensorDict = _native.draw(
                engine, self._seed(), self._beta_now(), self._timeout, True
            )
        except EmptyError as error:
            raise self._nothing(storage, error) from None
        store, _, settings = self._made[1]
        native, count, length = store._native, settings["num_slices"], settings["length"]
        root = entries_of(batch) or {}
        after = entries_of(root.get("next")) or {}
        if "terminated" in after and len(root["next"].batch_size) == 1:
            # These give None for a flag that is not one bool for each row.
            done = _native.mark_step(native, after.get("done"), count, length, length - 1)
            is_init = root.get("is_init")
            marked = (
                None if is_init is None else _native.mark_step(native, is_init, count, length, 0)
            )
            is_column = is_init is None or (marked is not None and is_init.ndim == 2)
            if done is not None and is_column and after.get("done", done).ndim == 2:
                root["index"] = _native.index_column(native, root["index"], count * length)
                after["truncated"] = _native.mark_step(native, None, count, length, length - 1)
                after["done"] = done
                if marked is not None:
                    root["is_init"] = marked
                return batch
        return with_info(*self._as_stock(batch, batch_size))


class PrioritizedSlices(Slices, Prioritized, stock.PrioritizedSliceSampler):  # type: ignore[misc]
    def _settings(self, batch_size: int) -> dict[str, Any]:
        by_priority = Prioritized._settings(self, batch_size)
        return super()._settings(batch_size) | by_priority | {"by": "priority"}


def _marked(flag: Tensor | None, marks: Tensor) -> Tensor:
    if flag is None:
        return marks.clone()
    marked = flag.clone()
    marked[marks[..., 0]] = True
    return marked


@lru_cache(maxsize=8)
def _ends(count: int, length: int, is_flat: bool) -> tuple[Tensor, Tensor]:
    """Flags of each slice's first step, and of its last."""
    steps = torch.arange(length, device="cpu").repeat(count)
    steps = steps.reshape((-1, 1) if is_flat else (count, length, 1))
    return steps == 0, steps == length - 1
