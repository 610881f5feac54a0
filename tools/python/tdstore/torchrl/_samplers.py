"""TorchRL's standard samplers, drawing through the engine. Their indices are serials."""

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore import _native
from tdstore._convert import key_names, numbers
from tdstore._errors import ArgumentError, CorruptError, EmptyError
from tdstore._saved import VERSION, check_version
from tdstore.torchrl._forms import entries_of, has_stacks, is_tensordict, restore
from tdstore.torchrl._storage import Storage

_PRIORITY_OPTIONS = ("_alpha", "_beta", "_eps")

Info = dict[Any, Tensor]

_USUAL_OPTIONS = "flat", ("next", "truncated"), "is_init"
_SEEDS = 2**63 - 1
_MASK = "tdstore mask"  # no stored key is likely to clash with it


class InEngine(stock.Sampler):  # type: ignore[misc]
    """Each draw is seeded by the buffer's generator or else torch's, which is all of its state."""

    requires_shared_state = False
    _rng: torch.Generator | None
    # The engine's sampler, and the store and settings that it was made for.
    _made: tuple[Any, Any] = (None, None)
    # Seconds that a draw waits for the store's rate limit.
    _timeout: float | None = None
    # Whether batches say which generation each row is of.
    _adds_generations = False
    _seed_cell: Tensor | None = None
    _joins_slices = False

    def _settings(self, batch_size: int) -> dict[str, Any]:
        return {}

    def _make(self, store: tdstore.Store, batch_size: int, **settings: Any) -> Any:
        return tdstore.UniformSampler(store, batch_size, **settings)

    def _engine(self, storage: Storage, batch_size: int) -> Any:
        purpose = storage._backing.store, batch_size, self._settings(batch_size)
        if self._made[1] != purpose:
            self._made = (
                self._make(storage.store, batch_size, ragged_as="lazy", **purpose[2]),
                purpose,
            )
        return self._made[0]

    def _seed(self) -> int:
        if self._rng is not None and self._rng.device.type != "cpu":
            return int(torch.randint(_SEEDS, (), generator=self._rng, device=self._rng.device))
        if self._seed_cell is None:  # filling it takes a third of the time that randint does
            with torch.inference_mode(False):
                self._seed_cell = torch.zeros((), dtype=torch.int64, device="cpu")
        return self._seed_cell.random_(_SEEDS, generator=self._rng).item()  # type: ignore[return-value]

    def _draw(self, engine: Any, batch_size: int) -> TensorDict:
        batch: TensorDict = _native.draw(
            engine._native, self._seed(), self._beta_now(), self._timeout, self._joins_slices
        )
        return batch

    def _beta_now(self) -> float:
        return 0

    def _rows(self, storage: Storage, batch_size: int) -> tuple[TensorDict, Info]:
        """As the rows are stored, and with their ids under "index"."""
        return self._draw(self._engine(storage, batch_size), batch_size), {}

    def _batch(self, storage: Storage, batch_size: int) -> tuple[Any, Info]:
        """A batch with the keys that the engine adds, and what is set after the transforms."""
        first_id = storage._numbering.first_id()
        try:
            batch, info = self._rows(storage, batch_size)
        except EmptyError as error:
            raise self._nothing(storage, error) from None
        form = storage._contents.form
        if self._adds_generations:
            ids = batch.get("index").clone()
            info["index_generation"] = ids.reshape(*ids.shape[: self._index_dims], -1)[..., 0]
        if first_id:
            batch.set("index", batch.get("index") - first_id)
            info |= {"index": info["index"] - first_id} if "index" in info else {}
        if form is not None:
            info = info if is_tensordict(form) or has_stacks(form) else info_of(batch, info)
            batch = restore(batch, form)
        return self._set_sample_names(batch), info

    def _nothing(self, storage: Storage, error: EmptyError) -> "NothingToSampleError":
        is_used_up = isinstance(self, stock.ConsumingSampler) or not len(storage)
        lead = "Cannot sample from an empty storage: " if is_used_up else ""
        return NothingToSampleError(f"{lead}{error}")

    def _finished(self, storage: Storage, batch_size: int) -> TensorDict:
        """What a buffer with no transform gives, for rows that are plain TensorDicts."""
        if self._adds_generations or storage._numbering.first_id():
            return _with_info(*self._batch(storage, batch_size))
        try:
            return self._draw(self._engine(storage, batch_size), batch_size)
        except EmptyError as error:
            raise self._nothing(storage, error) from None

    def sample(self, storage: Any, batch_size: int) -> tuple[Tensor, Info]:
        """For a ReplayBufferEnsemble, which reads the rows itself."""
        if not (isinstance(storage, Storage) and storage._takes_serials):
            raise ArgumentError("this sampler belongs to a tdstore buffer; make a new one")
        batch, info = self._batch(storage, batch_size)
        info = info_of(batch, info)
        return info.pop("index").reshape(*batch.shape[: self._index_dims], -1)[..., 0], info

    @property
    def _index_dims(self) -> int:
        return 1

    def mark_update(self, index: Any, *, storage: Any = None) -> None:
        if isinstance(self, stock.PrioritizedSampler):
            self.update_priority(index, self.default_priority)

    def add(self, index: Any) -> None:
        pass

    def extend(self, index: Any) -> None:
        pass

    def _empty(self) -> None:
        self._made = None, None

    def _after_load(self) -> None:
        """The buffer calls this once the rows, the sampler and the writer are all loaded."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, "the sampler's state")

    def dumps(self, path: Path) -> None:
        if state := self.state_dict():
            Path(path).mkdir(exist_ok=True)
            (Path(path) / "sampler_metadata.json").write_text(json.dumps(state))

    def loads(self, path: Path) -> None:
        self.load_state_dict(saved_state(path))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None, "_made": (None, None), "_seed_cell": None}


class NothingToSampleError(EmptyError, RuntimeError):
    """TorchRL's users catch the latter."""


class Random(InEngine, stock.RandomSampler):  # type: ignore[misc]
    pass


class WithoutReplacement(InEngine, stock.SamplerWithoutReplacement):  # type: ignore[misc]
    requires_shared_state = True
    # The engine's state in the middle of an epoch, which outlasts any one engine sampler.
    _epoch: dict[str, Any] | None = None

    def _settings(self, batch_size: int) -> dict[str, Any]:
        return {"replacement": False, "drop_last": self.drop_last, "shuffle": self.shuffle}

    def _draw(self, engine: Any, batch_size: int) -> TensorDict:
        engine.load_state_dict(
            self._epoch or dict.fromkeys(engine.state_dict(), 0) | {"seed": self._seed()}
        )
        batch: TensorDict = engine.sample(timeout=self._timeout)
        state = engine.state_dict()
        left = state["epoch_stop"] - state["epoch_start"] - state["epoch_rows_done"]
        self._remaining_batches = left // batch_size if self.drop_last else -(-left // batch_size)
        self._epoch, self._ran_out = (state, False) if left else (None, True)
        return batch

    def _empty(self) -> None:
        self._epoch, self._ran_out = None, False

    def state_dict(self) -> dict[str, Any]:
        return {"version": VERSION, "epoch": self._epoch, "_ran_out": self._ran_out}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._epoch, self._ran_out = state_dict.get("epoch"), bool(state_dict.get("_ran_out"))

    def __repr__(self) -> str:
        return f"SamplerWithoutReplacement(drop_last={self.drop_last}, shuffle={self.shuffle})"


class Prioritized(InEngine, stock.PrioritizedSampler):  # type: ignore[misc]
    _alpha: float
    _beta: float
    _eps: float
    _storage: Storage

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

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        self._set_priorities(index, priority, or_slots=True)

    def _set_priorities(self, index: Any, priority: Any, *, or_slots: bool) -> None:
        """With `or_slots`, the rows are those that `buffer[index]` gives. Negatives are skipped."""
        index = torch.as_tensor(index, device="cpu").reshape(-1)
        priority = torch.as_tensor(priority).detach().reshape(-1)
        numbering = self._storage._numbering
        first_id = numbering.first_id()
        if or_slots and numbering.may_have_slots(index):
            given = numbers(index, "index", "int64")
            ids = numbering.ids_of(given, or_serials=True)
            index = torch.from_numpy(np.where(given < 0, given, ids))
        elif first_id:
            index = torch.where(index < 0, index, index + first_id)
        self._storage.store.update_priority(
            index, priority.expand(len(index)) if len(priority) == 1 else priority
        )

    @property
    def default_priority(self) -> float:
        return self._storage.store.max_priority

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def state_dict(self) -> dict[str, Any]:
        return {"version": VERSION} | {
            name: float(getattr(self, name)) for name in _PRIORITY_OPTIONS
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for name in _PRIORITY_OPTIONS:
            setattr(self, name, state_dict.get(name, getattr(self, name)))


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
            return _with_info(*self._batch(storage, batch_size))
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
        return _with_info(*self._as_stock(batch, batch_size))


class PrioritizedSlices(Slices, Prioritized, stock.PrioritizedSliceSampler):  # type: ignore[misc]
    def _settings(self, batch_size: int) -> dict[str, Any]:
        by_priority = Prioritized._settings(self, batch_size)
        return super()._settings(batch_size) | by_priority | {"by": "priority"}


def saved_state(folder: Path) -> dict[str, Any]:
    """What a sampler's `dumps` wrote, or a stock prioritized one's."""
    file = Path(folder) / "sampler_metadata.json"
    try:
        state = dict(json.loads(file.read_bytes())) if file.exists() else {}
        for name in state.keys() & {"_alpha", "_beta", "_eps"}:
            if type(state[name]) not in (int, float) or not 0 <= state[name] < math.inf:
                raise ValueError(f"{name} is {state[name]!r}, not a number of 0 or more")
    except (TypeError, ValueError) as error:
        raise CorruptError(f"{str(file)!r} is not a sampler's state: {error}") from None
    return state


def info_of(batch: TensorDict, info: Info) -> Info:
    """All that a stock sampler would report beside the batch."""
    added = {key: batch.get(key, None) for key in ("index", "priority_weight")}
    return {key: value for key, value in added.items() if value is not None} | info


def _with_info(batch: TensorDict, info: Info) -> TensorDict:
    for key, value in info.items():
        batch.set(key, value)
    return batch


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
