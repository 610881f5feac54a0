"""The base of the samplers that draw through the engine, and the two uniform ones.

Their indices are serials.
"""

import json
import math
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data.replay_buffers import samplers as stock

import tdstore
from tdstore import _native
from tdstore._errors import ArgumentError, CorruptError, EmptyError
from tdstore._saved import VERSION, check_version
from tdstore.torchrl._forms import has_stacks, is_tensordict, restore
from tdstore.torchrl._storage import Storage

Info = dict[Any, Tensor]

PRIORITY_OPTIONS = ("_alpha", "_beta", "_eps")
_STATE_FILE = "sampler_metadata.json"
_SEEDS = 2**63 - 1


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
            return with_info(*self._batch(storage, batch_size))
        try:
            return self._draw(self._engine(storage, batch_size), batch_size)
        except EmptyError as error:
            raise self._nothing(storage, error) from None

    def sample(self, storage: Any, batch_size: int) -> tuple[Tensor, Info]:
        """For a ReplayBufferEnsemble, which reads the rows itself."""
        if not (isinstance(storage, Storage) and storage._numbering.takes_serials):
            raise ArgumentError("this sampler belongs to a tdstore buffer; make a new one")
        batch, info = self._batch(storage, batch_size)
        info = info_of(batch, info)
        return info.pop("index").reshape(*batch.shape[: self._index_dims], -1)[..., 0], info

    @property
    def _index_dims(self) -> int:
        return 1

    def mark_update(self, index: Any, *, storage: Any = None) -> None:
        pass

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
            (Path(path) / _STATE_FILE).write_text(json.dumps(state))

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


def saved_state(folder: Path) -> dict[str, Any]:
    """What a sampler's `dumps` wrote, or a stock prioritized one's."""
    file = Path(folder) / _STATE_FILE
    try:
        state = dict(json.loads(file.read_bytes())) if file.exists() else {}
        for name in state.keys() & PRIORITY_OPTIONS:
            if type(state[name]) not in (int, float) or not 0 <= state[name] < math.inf:
                raise ValueError(f"{name} is {state[name]!r}, not a number of 0 or more")
    except (TypeError, ValueError) as error:
        raise CorruptError(f"{str(file)!r} is not a sampler's state: {error}") from None
    check_version(state, "the sampler's state")
    return state


def info_of(batch: TensorDict, info: Info) -> Info:
    """All that a stock sampler would report beside the batch."""
    added = {key: batch.get(key, None) for key in ("index", "priority_weight")}
    return {key: value for key, value in added.items() if value is not None} | info


def with_info(batch: TensorDict, info: Info) -> TensorDict:
    for key, value in info.items():
        batch.set(key, value)
    return batch
