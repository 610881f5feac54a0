"""A TensorDictReplayBuffer that writes and samples through the engine."""

import inspect
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import PrioritizedSampler, TensorDictReplayBuffer
from torchrl.data.replay_buffers.utils import _reduce, pin_memory_output

import tdstore
from tdstore._convert import Key, PathLike, integer, path_text
from tdstore._errors import ArgumentError
from tdstore._native import default_episode_key
from tdstore.torchrl import _samplers
from tdstore.torchrl._deferred import is_key
from tdstore.torchrl._samplers import InEngine
from tdstore.torchrl._storage import Storage
from tdstore.torchrl._writer import set_index

_REFUSED = {
    "storage": "pass path and capacity instead",
    "writer": "a store always overwrites its oldest rows",
    "checkpointer": "dumps writes a snapshot of the store",
    "dim_extend": "pass ndim=2 for batches of [envs, time]",
    "compilable": "sample outside the compiled function",
}
# With these, TorchRL's own code has to choose the rows.
_NEED_SLOTS = ("sample_unit", "consume_after_n_samples")
_STOCK_OPTIONS = inspect.signature(TensorDictReplayBuffer.__base__.__init__).parameters


class ReplayBuffer(TensorDictReplayBuffer):  # type: ignore[misc]
    """A `TensorDictReplayBuffer` on `store`, which any process may write to and be killed in.

    A buffer on a path that has rows goes on after them. Pickles and copies share the store.

    Args:
        path: Opened or created. None uses a temporary store.
        capacity: In rows. None takes that of the store at the path, or else grows without bound.
        sampler: One of TorchRL's. The uniform, prioritized and slice samplers run in the engine,
            where `"index"` counts rows since the last `empty()` instead of wrapping. Any other runs
            as it is, on slots.
        ndim: 2 to write batches of `[envs, time]`, or more. Each step becomes one row.
        options: Those of `TensorDictReplayBuffer`, and those of `tdstore.open`.
    """

    _sampler: Any
    _storage: Storage

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        capacity: int | None = None,
        batch_size: int | None = None,
        sampler: Any = None,
        transform: Any = None,
        prefetch: int | None = None,
        priority_key: Key = "td_error",
        ndim: int = 1,
        **options: Any,
    ) -> None:
        for name, advice in _REFUSED.items():
            if options.pop(name, None) not in (None, False):
                raise ArgumentError(f"tdstore.torchrl.ReplayBuffer takes no {name}; {advice}")
        if "seed" in options:
            raise ArgumentError("samples follow torch.manual_seed, or generator=, instead of seed=")
        if integer(ndim, "ndim") < 1:
            raise ArgumentError(f"ndim must be at least 1, not {ndim}")
        stock = {name: options.pop(name) for name in list(options) if name in _STOCK_OPTIONS}
        sampler = self._maybe_make_sampler(sampler)
        self._ndim = int(ndim)
        self._needs_slots = any(stock.get(name) is not None for name in _NEED_SLOTS)
        self._has_collate = stock.get("collate_fn") is not None
        self._check(sampler)
        episodes = {} if self._needs_slots else _samplers.episode_options(sampler)
        if any(options.get(name, key) != key for name, key in episodes.items()):
            raise ArgumentError(f"the sampler's keys amount to {episodes}; give them only once")
        self._storage = Storage(path, capacity, **(options | episodes))
        self._storage._separates_envs = self._ndim > 1
        try:
            self._adopt(sampler)
            super().__init__(
                storage=self._storage,
                sampler=sampler,
                batch_size=batch_size,
                transform=transform,
                prefetch=prefetch,
                priority_key=priority_key,
                **stock,
            )
        except BaseException:
            self._storage.close()
            raise

    def _check(self, sampler: Any) -> None:
        if self._needs_slots and isinstance(sampler, InEngine):
            raise ArgumentError("this sampler belongs to another buffer; make a new one")
        if self._ndim > 1 and (self._needs_slots or not _samplers.runs_in_engine(sampler)):
            raise ArgumentError(
                f"ndim={self._ndim} needs a sampler that runs in the engine, which "
                f"{sampler!r} with these options does not; write batch.reshape(-1) instead"
            )

    def _adopt(self, sampler: Any) -> None:
        self._in_engine = not self._needs_slots and _samplers.runs_in_engine(sampler)
        if self._in_engine:
            _samplers.adopt(sampler, self._storage)
        self._storage._takes_serials = self._in_engine
        # TorchRL's samplers read the rows in several steps, between which they must not move.
        self._write_lock = nullcontext() if self._in_engine else _Exclusive(self._storage)

    @property
    def store(self) -> tdstore.Store:
        """The store that holds the rows."""
        return self._storage.store

    def close(self) -> None:
        """Stops prefetching, flushes and detaches. A temporary store is removed."""
        try:
            self.shutdown()
        finally:
            self._storage.close()

    def __enter__(self) -> "ReplayBuffer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Writing

    def add(self, data: TensorDictBase) -> Any:
        if self._ndim > 1:
            return self.extend(data.unsqueeze(-1))
        if not (self._in_engine and self.initialized):
            return super().add(data)
        if len(self._transform) and (data := self._transform.inv(data)) is None:
            return torch.zeros((0, 1), dtype=torch.long)
        row_id = self.store.add(
            self._storage._storable(data),
            stream=self._stream_of(data, 1),
            priority=self._priority_of(data, 1),
        )
        index = row_id - self._storage._numbering.first_id()
        set_index(data, torch.from_numpy(np.array(index)))
        return index

    def extend(self, tensordicts: TensorDictBase, *, update_priority: bool | None = None) -> Any:
        if not self.initialized:
            self._init()
        if not (self._in_engine and isinstance(tensordicts, TensorDictBase)):
            return super().extend(tensordicts, update_priority=update_priority)
        data = self._transform.inv(tensordicts) if len(self._transform) else tensordicts
        if data is None:
            return torch.zeros((0, 1), dtype=torch.long)
        if data.ndim < self._ndim:
            raise ArgumentError(f"ndim is {self._ndim}, but the batch size is {list(data.shape)}")
        rows = self._storage._storable(data)
        shape = data.shape[: self._ndim]
        priority = None if update_priority is False else self._priority_of(data, shape.numel())
        stream = self._stream_of(data, shape.numel())
        if self._ndim == 1:
            ids = self.store.extend(rows, stream=stream, priority=priority)
        elif stream is not None:
            envs = shape[:-1].numel()  # each may count its episodes from 0
            stream = (
                stream.view(envs, -1) * envs + torch.arange(envs, device=stream.device)[:, None]
            )
            ids = self.store.extend(
                rows.flatten(0, self._ndim - 1), stream=stream.flatten(), priority=priority
            )
        else:
            ids = self.store.extend_streams(
                rows.flatten(0, self._ndim - 2) if self._ndim > 2 else rows,
                priority=None if priority is None else priority.reshape(-1, shape[-1]),
            )
        first_id = self._storage._numbering.first_id()
        index = torch.from_numpy(np.arange(ids.start - first_id, ids.stop - first_id))
        set_index(data, index if self._ndim == 1 else index.reshape(shape))
        return index

    def _stream_of(self, rows: TensorDictBase, count: int) -> Any:
        """Failing traj_ids, which the engine knows, a slice sampler tells episodes by this key."""
        if count and isinstance(self._sampler, _samplers.Slices) and self._sampler._traj_key_auto:
            episode = rows.get("episode", None)
            if episode is not None and default_episode_key not in rows.keys(True):
                return episode.reshape(count, -1)[:, 0].long().contiguous()
        return None

    def _priority_of(self, rows: TensorDictBase, count: int) -> torch.Tensor | None:
        if not isinstance(self._sampler, _samplers.Prioritized):
            return None
        priority: torch.Tensor | None = rows.get(self.priority_key, None)
        if priority is None:
            return None
        if priority.numel() == count:
            return priority.reshape(count)
        reduced: torch.Tensor = _reduce(priority.reshape(count, -1), self._sampler.reduction, dim=1)
        return reduced

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        if not (self._in_engine and self.initialized):
            super().update_tensordict_priority(data)
        elif isinstance(self._sampler, PrioritizedSampler):
            index = data.get("index")
            # An index that repeats across a row's own batch size stands for one row.
            count = data.shape[: max(data.ndim - self._storage._dims_of_a_row, 0)].numel()
            priority = self._priority_of(data, count)
            self._sampler._set_priorities(
                index.reshape(count, -1)[:, 0],
                self._sampler.default_priority if priority is None else priority,
                or_slots=False,  # a batch's index is always a serial
            )

    def _initialize_prioritized_sampler(self) -> None:
        if not self._in_engine:
            super()._initialize_prioritized_sampler()

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            self.set_(index, value)
        elif isinstance(index, tuple) and len(index) > 1:
            raise ArgumentError(f"rows are assigned whole, so use one index, not {index!r:.80}")
        else:
            super().__setitem__(index, value)

    def set_at_(self, key: Key, value: Any, index: Any) -> "ReplayBuffer":
        with self.store.lock():
            rows = self._storage.get(index).select(key)
            self._storage[index] = rows.set_(key, torch.as_tensor(value))
        return self

    def set_(self, key: Key, value: Any) -> "ReplayBuffer":
        self._storage[:] = TensorDict({key: value}, [len(self._storage)])
        return self

    def update_(
        self, input_dict_or_td: Any, clone: bool = False, *, keys_to_update: Any = None
    ) -> "ReplayBuffer":
        rows = TensorDict({}, [len(self._storage)]).update(input_dict_or_td)
        self._storage[:] = rows if keys_to_update is None else rows.select(*keys_to_update)
        return self

    # Sampling

    def sample(
        self, batch_size: int | None = None, return_info: bool = False, *args: Any, **options: Any
    ) -> Any:
        size = self._batch_size if batch_size is None else batch_size
        is_plain = (
            self._in_engine
            and self._initialized
            and size is not None
            and self._batch_size in (None, size)
            and not (return_info or args or options or self._has_collate or len(self._transform))
            and not (self._prefetch or self._pin_memory or self._service_shutdown)
        )
        if not is_plain:
            return super().sample(batch_size, return_info, *args, **options)
        # The base class's bookkeeping would take longer than the draw.
        with self._replay_lock:
            batch, info = self._sampler._batch(self._storage, size)
            self._sample_call_count_value += 1
            self._sampled_item_count_value += batch.shape[: self._sampler._index_dims].numel()
        for key, value in info.items():
            batch.set(key, value)
        return batch

    def _sample(self, batch_size: int) -> Any:
        return self._draw(batch_size) if self._in_engine else super()._sample(batch_size)

    @pin_memory_output  # type: ignore[untyped-decorator]
    def _draw(self, batch_size: int) -> tuple[Any, _samplers.Info]:
        with self._replay_lock:
            batch, info = self._sampler._batch(self._storage, batch_size)
        info = _samplers.info_of(batch, info)
        batch = self._collate_fn(batch)
        return self._transform(batch) if len(self._transform) else batch, info

    def wait_until_sampleable(
        self, min_items: int | None = None, timeout: float | None = None, cancel_event: Any = None
    ) -> bool:
        """Also wakes for the writes of other processes."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            written = self.store.write_count
            if super().wait_until_sampleable(min_items, 0, cancel_event):
                return True
            left = deadline - time.monotonic()
            if left <= 0 or (cancel_event is not None and cancel_event.is_set()):
                return False
            self.store.wait(write_count=written + 1, timeout=min(left, 0.1))

    def set_sampler(self, sampler: Any) -> Any:
        self._check(sampler)
        if not self._needs_slots and (episodes := _samplers.episode_options(sampler)):
            tdstore.open(self.store.path, **episodes).close()  # raises if they are not the store's
        self.synchronize()
        self._clear_prefetch_queue_locked()
        self._adopt(sampler)
        previous = super().set_sampler(sampler)
        self.set_rng(self._rng)
        self._initialize_prioritized_sampler()
        return previous

    def set_storage(self, *args: Any, **options: Any) -> NoReturn:
        raise ArgumentError("a tdstore buffer keeps its store and its writer; make a new buffer")

    set_writer = set_storage

    # Other processes, and checkpoints

    def share(self, shared: bool = True) -> "ReplayBuffer":
        """The rows always are. TorchRL's locks are left out, as a killed worker could keep one."""
        self.shared = shared
        self.__dict__.setdefault("_readiness_condition", threading.Condition())
        if shared and self.initialized:
            self._share_replay_buffer_transform()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        for name in ("_readiness_condition", "_readiness_condition_placeholder"):
            state.pop(name, None)
        return state | {"shared": False, "_was_shared": self.shared}

    def __setstate__(self, state: dict[str, Any]) -> None:
        shared = state.pop("_was_shared")
        super().__setstate__(state)
        self.shared = shared

    def dumps(self, path: PathLike) -> None:
        super().dumps(path_text(path))

    def loads(self, path: PathLike) -> None:
        path = path_text(path)
        if self._in_engine:
            _samplers.saved_state(Path(path) / "sampler")  # raises before the rows are replaced
        super().loads(path)

    def _dump_prefetch_state(self, path: Path, prefetch_state: Any) -> None:
        """Left out, so that a checkpoint has no pickle to run."""

    def _load_prefetch_state(self, path: Path) -> None:
        return None


class _Exclusive:
    """The store's own lock, which a killed holder gives up."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._held: list[Any] = []

    def __enter__(self) -> None:
        lock = self._storage._numbering.exclusive()
        lock.__enter__()
        self._held.append(lock)

    def __exit__(self, *exception: object) -> None:
        self._held.pop().__exit__(None, None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Exclusive, (self._storage,)
