"""TorchRL's standard samplers, drawing through the engine. Their indices are serials."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from tensordict import TensorDict
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore._convert import key_names, numbers
from tdstore._errors import ArgumentError, CorruptError, EmptyError
from tdstore._saved import VERSION, check_version
from tdstore._torch.tensordict_private import unchecked
from tdstore.torchrl._forms import entries_of, has_stacks, is_tensordict, restore
from tdstore.torchrl._storage import Storage

_PRIORITY_OPTIONS = ("_alpha", "_beta", "_eps")

Info = dict[Any, torch.Tensor]
Marks = npt.NDArray[np.bool_]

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

    def _settings(self, batch_size: int) -> dict[str, Any]:
        return {}

    def _make(self, store: tdstore.Store, batch_size: int, **settings: Any) -> Any:
        return tdstore.UniformSampler(store, batch_size, **settings)

    def _engine(self, storage: Storage, batch_size: int) -> Any:
        purpose = storage.store, batch_size, self._settings(batch_size)
        if self._made[1] != purpose:
            self._made = (
                self._make(storage.store, batch_size, ragged_as="lazy", **purpose[2]),
                purpose,
            )
        return self._made[0]

    def _seed(self) -> int:
        return int(torch.randint(2**63 - 1, (), generator=self._rng, device=_device(self._rng)))

    def _draw(self, engine: Any, batch_size: int) -> TensorDict:
        # The checks of load_state_dict and sample would take as long as the draw.
        beta = float(getattr(self, "_beta", 0))
        engine._native.set_state((self._seed(), 0, beta, 0, 0, 0, 0, 0))
        batch: TensorDict = engine._native.sample(None, "lazy", self._timeout)
        return batch

    def _rows(self, storage: Storage, batch_size: int) -> tuple[TensorDict, Info]:
        """As the rows are stored, and with their ids under "index"."""
        return self._draw(self._engine(storage, batch_size), batch_size), {}

    def _batch(self, storage: Storage, batch_size: int) -> tuple[Any, Info]:
        """A batch with the keys that the engine adds, and what is set after the transforms."""
        first_id = storage._numbering.first_id()
        try:
            batch, info = self._rows(storage, batch_size)
        except EmptyError as error:
            is_used_up = isinstance(self, stock.ConsumingSampler) or not len(storage)
            lead = "Cannot sample from an empty storage: " if is_used_up else ""
            raise NothingToSampleError(f"{lead}{error}") from None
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

    def sample(self, storage: Any, batch_size: int) -> tuple[torch.Tensor, Info]:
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
        return vars(self) | {"_rng": None, "_made": (None, None)}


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
        batch, info = super()._rows(storage, batch_size)
        if self._traj_key_auto:
            self._resolve_traj_key(storage)
        shape = batch.shape[:2]
        first, last = np.zeros((2, *shape), np.bool_)
        first[:, 0] = True
        is_real = None
        if self.strict_length:
            last[:, -1] = True
        else:
            mask: Any = batch.pop(_MASK)
            is_real = mask.numpy().reshape(*shape, -1)[..., 0]
            last[np.arange(shape[0]), is_real.sum(1) - 1] = True
            # Padding has the index of the step that it repeats. To TorchRL, -1 is the last row.
            batch.set("index", batch.get("index").cummax(1).values)

        if self.output_layout == "batch_time":
            pass
        elif is_real is None or self.pad_output:
            batch, first, last = _flatten(batch), first.ravel(), last.ravel()
        else:
            batch = _flatten(batch)[torch.from_numpy(is_real.ravel())]
            first, last, is_real = first[is_real], last[is_real], None
            self._warn_if_short_batch(torch.from_numpy(first), batch_size)
        if is_real is not None:
            info["collector", "mask"] = torch.from_numpy(is_real.reshape(first.shape))
        if batch.ndim == first.ndim:
            info["index"] = batch.get("index").unsqueeze(-1)
        return batch, info | self._flags(batch, first, last)

    def _flags(self, batch: TensorDict, first: Marks, last: Marks) -> Info:
        """Shows where slices begin and end, as the stock sampler does."""
        flags: Info = {}
        if self.output_layout == "batch_time":
            flags[self.slice_end_key] = torch.from_numpy(last[..., None])
        elif self.truncated_key is not None:
            *group, _ = key_names(self.truncated_key)
            done, terminated = (*group, "done"), (*group, "terminated")
            flags[self.truncated_key] = torch.from_numpy(last[..., None])
            flags[done] = _marked(batch.get(done, None), last)
            if batch.get(terminated, None) is None:
                flags[terminated] = torch.zeros(len(last), 1, dtype=torch.bool)
        if self.init_key is not None and (is_init := batch.get(self.init_key, None)) is not None:
            flags[self.init_key] = _marked(is_init, first)
        return flags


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


def _marked(flag: torch.Tensor | None, marks: Marks) -> torch.Tensor:
    if flag is None:
        return torch.from_numpy(marks[..., None].copy())
    marked = flag.numpy().copy()
    marked[marks] = True
    return torch.from_numpy(marked)


def _flatten(slices: Any) -> Any:
    """Joins the first two dimensions, without the checks that take TensorDict.flatten so long."""
    if type(slices) is not TensorDict:
        return slices.flatten(0, 1)
    count, length, *rest = slices.batch_size
    entries = {key: _flatten(value) for key, value in slices.items()}
    return unchecked(entries, torch.Size([count * length, *rest]))


def _device(generator: torch.Generator | None) -> torch.device | str:
    return "cpu" if generator is None else generator.device
