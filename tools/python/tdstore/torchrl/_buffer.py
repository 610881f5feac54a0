"""A TensorDictReplayBuffer that writes and samples through the engine."""

import inspect
import threading
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch
from tensordict import TensorDictBase
from torchrl.data import RandomSampler, TensorDictReplayBuffer
from torchrl.data.replay_buffers.samplers import ConsumingSampler
from torchrl.data.replay_buffers.utils import _reduce, pin_memory_output

import tdstore
from tdstore import _native
from tdstore._convert import Key, PathLike, integer, path_text
from tdstore._errors import ArgumentError
from tdstore._saved import check_version
from tdstore.torchrl import _adoption, _samplers
from tdstore.torchrl._budget import Budget
from tdstore.torchrl._editable import _Editable
from tdstore.torchrl._forms import set_index
from tdstore.torchrl._prioritized import Prioritized, set_priorities
from tdstore.torchrl._samplers import InEngine, NothingToSampleError
from tdstore.torchrl._storage import Storage
from tdstore.torchrl._writer import Writer

_REFUSED = {
    "storage": "pass path and capacity instead",
    "checkpointer": "dumps writes a snapshot of the store",
    "compilable": "sample outside the compiled function",
}
_STOCK_OPTIONS = inspect.signature(TensorDictReplayBuffer.__base__.__init__).parameters


class ReplayBuffer(TensorDictReplayBuffer, _Editable):  # type: ignore[misc]
    """A `TensorDictReplayBuffer` on `store`, which any process may write to and be killed in.

    A buffer on a path that has rows goes on after them. Pickles and copies share the store.

    Args:
        path: Opened or created. None uses a temporary store.
        capacity: In rows. None takes that of the store at the path, or else grows without bound.
        sampler: One of TorchRL's. The uniform, prioritized, slice and consuming samplers run in
            the engine, where `"index"` counts rows since the last `empty()` instead of wrapping.
            Any other runs as it is, on slots.
        ndim: 2 to write batches of `[envs, time]`, or more. Each step becomes one row.
        samples_per_insert: As for `RateLimitedReplayBuffer`, but over all processes.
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
        samples_per_insert: float | None = None,
        **options: Any,
    ) -> None:
        for name, advice in _REFUSED.items():
            if options.pop(name, None) not in (None, False):
                raise ArgumentError(f"tdstore.torchrl.ReplayBuffer takes no {name}; {advice}")
        if "seed" in options:
            raise ArgumentError("samples follow torch.manual_seed, or generator=, instead of seed=")
        if integer(ndim, "ndim") < 1:
            raise ArgumentError(f"ndim must be at least 1, not {ndim}")
        if samples_per_insert is not None and prefetch:
            raise ArgumentError("samples_per_insert does not support prefetching; leave one out")
        stock = {name: options.pop(name) for name in list(options) if name in _STOCK_OPTIONS}
        writer = stock["writer"] = Writer.instead_of(self._maybe_make_writer(stock.get("writer")))
        sampler = self._maybe_make_sampler(sampler)
        if (uses := stock.get("consume_after_n_samples")) and isinstance(sampler, RandomSampler):
            sampler = ConsumingSampler(uses)
        is_consuming = isinstance(sampler, ConsumingSampler)
        # With these, TorchRL's own code has to choose the rows.
        self._needs_slots = (
            stock.get("sample_unit") is not None
            or stock.get("dim_extend") not in (None, ndim - 1)
            or (is_consuming and options.get("mode") == "r")
        )
        is_grid = ndim > 1 and (
            self._needs_slots
            or is_consuming
            or writer.tracks_generations
            or not _adoption.runs_in_engine(sampler)
        )
        self._needs_slots |= is_grid
        # The dimensions of a batch that become rows, unless the storage has them itself.
        self._ndim = 1 if is_grid else int(ndim)
        if self._ndim > 1:
            stock.pop("dim_extend", None)
        self._has_collate = stock.get("collate_fn") is not None
        self._tracks_generations = writer.tracks_generations
        self._check(sampler)
        episodes = {} if self._needs_slots else _adoption.episode_options(sampler)
        if any(options.get(name, key) != key for name, key in episodes.items()):
            raise ArgumentError(f"the sampler's keys amount to {episodes}; give them only once")
        self._storage = Storage(path, capacity, ndim=ndim if is_grid else 1, **(options | episodes))
        self._storage._separates_envs = ndim > 1
        try:
            self._budget = Budget.of(self._storage, samples_per_insert)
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
        if self._ndim > 1 and not _adoption.runs_in_engine(sampler):
            raise ArgumentError(
                f"a buffer with ndim={self._ndim} cannot change from a sampler that runs in the "
                f"engine to {sampler!r}, which does not; make the buffer with that one"
            )

    def _adopt(self, sampler: Any) -> None:
        self._in_engine = not self._needs_slots and _adoption.runs_in_engine(sampler)
        if self._in_engine:
            _adoption.adopt(sampler, self._storage)
            sampler._timeout = None if self._budget is None else 0
            sampler._adds_generations = self._tracks_generations
        self._storage._numbering.takes_serials = self._in_engine
        self._takes_priorities = isinstance(sampler, Prioritized)
        self._follows_episode_column = self._in_engine and getattr(sampler, "_finds_its_key", False)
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
        if not self._initialized:
            self._init()
        if not self._in_engine:
            return super().add(data)
        if self._has_transform() and (data := self._transform.inv(data)) is None:
            return torch.zeros((0, 1), dtype=torch.long)
        storage = self._storage
        native = storage._backing.store._native
        stream = storage._streams.by_episode(data, 1) if self._follows_episode_column else None
        row_id = native.add(
            storage._contents.to_append(data, 0, drops_index=True),
            stream,
            self._priority_of(data, 1) if self._takes_priorities else None,
        )
        index = row_id - storage._numbering.first_id()
        set_index(data, _native.count_from(native, index, None))
        return index

    def extend(self, tensordicts: TensorDictBase, *, update_priority: bool | None = None) -> Any:
        if not self._initialized:
            self._init()
        if not (self._in_engine and isinstance(tensordicts, TensorDictBase)):
            return super().extend(tensordicts, update_priority=update_priority)
        data = self._transform.inv(tensordicts) if self._has_transform() else tensordicts
        if data is None:
            return torch.zeros((0, 1), dtype=torch.long)
        shape = data.batch_size[: self._ndim]
        if len(shape) < self._ndim:
            raise ArgumentError(f"ndim is {self._ndim}, but the batch size is {list(shape)}")
        contents, count = self._storage._contents, shape.numel()
        rows = contents.to_append(data, self._ndim, drops_index=True)
        takes_priorities = self._takes_priorities and update_priority is not False
        priority = self._priority_of(data, count) if takes_priorities else None
        follows_column = self._follows_episode_column and count
        stream = self._storage._streams.by_episode(data, count) if follows_column else None
        if self._ndim == 1:
            ids, places = contents.extend(rows, stream, priority), None
        else:
            ids, places = self._storage._streams.extend_envs(rows, shape, stream, priority)
        start = ids.start - self._storage._numbering.first_id()
        if places is None:
            index = _native.count_from(self.store._native, start, count)
        else:
            index = start + places
        set_index(data, index if self._ndim == 1 else index.reshape(shape))
        return index

    def _has_transform(self) -> bool:
        try:  # len() of a Compose takes half as long as the engine's add
            return bool(self._transform._modules["transforms"]._modules)
        except (AttributeError, KeyError, TypeError):
            return bool(len(self._transform))

    def _priority_of(self, rows: TensorDictBase, count: int) -> torch.Tensor | None:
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
        elif self._takes_priorities:
            index = data.get("index")
            # An index that repeats across a row's own batch size stands for one row.
            dims = data.ndim - self._storage._contents.row_dims
            if dims <= 0:  # it is one row, or else a batch that was flattened into its rows
                dims = int((index != index.flatten()[:1]).any())
            count = data.shape[:dims].numel()
            priority = self._priority_of(data, count)
            set_priorities(
                self._storage._numbering,
                index.reshape(count, -1)[:, 0],
                self.store.max_priority if priority is None else priority,
                or_slots=False,  # a batch's index is always a serial
            )

    def _initialize_prioritized_sampler(self) -> None:
        if not self._in_engine:
            super()._initialize_prioritized_sampler()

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
            and not (return_info or args or options or self._has_collate or self._has_transform())
            and not (self._prefetch or self._pin_memory or self._service_shutdown)
            and self._budget is None
            and self._sample_dependency is None
            and self._storage._contents.form is None
        )
        if not is_plain:
            return self._sample_in_turn(batch_size, return_info, *args, **options)
        # The base class's bookkeeping would take longer than the draw.
        with self._replay_lock:
            batch = self._sampler._finished(self._storage, size)
            self._sample_call_count_value += 1
            shape = batch.batch_size
            is_flat = len(shape) == 1 or self._sampler._index_dims == 1
            self._sampled_item_count_value += shape[0] if is_flat else shape[0] * shape[1]
        return batch

    def _sample_in_turn(self, *args: Any, **options: Any) -> Any:
        """Another process may take the rows, or the budget, that this one has waited for."""
        tries_again = options.get("wait") and (self._budget is not None or self._is_consuming())
        timeout, start = options.get("timeout"), time.monotonic()
        while True:
            try:
                return super().sample(*args, **options)
            except NothingToSampleError:
                if not tries_again:
                    raise
            if timeout is not None:
                options["timeout"] = max(timeout - (time.monotonic() - start), 0)

    def _sample(self, batch_size: int) -> Any:
        draw = partial(self._draw if self._in_engine else super()._sample, batch_size)
        if self._budget is None:
            return draw()

        def not_counted(drawn: Any) -> int:
            index = drawn[1]["index"]
            is_counted = self._in_engine and not self._is_consuming()
            return 0 if is_counted else len(index[0].flatten() if type(index) is tuple else index)

        return self._budget.spend(batch_size, draw, not_counted)

    @pin_memory_output  # type: ignore[untyped-decorator]
    def _draw(self, batch_size: int) -> tuple[Any, _samplers.Info]:
        with self._replay_lock:
            batch, info = self._sampler._batch(self._storage, batch_size)
        info = _samplers.info_of(batch, info)
        batch = self._collate_fn(batch)
        return self._transform(batch) if self._has_transform() else batch, info

    def _limit_allows(self, batch_size: int | None) -> bool:
        if self._budget is not None:
            return bool(self._budget.left() >= (batch_size or self._batch_size))
        return self.store.can_sample()

    def can_sample(self, batch_size: int | None = None) -> bool:
        """Also false while a rate limit would hold the sample back."""
        return bool(super().can_sample(batch_size)) and self._limit_allows(batch_size)

    def wait_until_sampleable(
        self, min_items: int | None = None, timeout: float | None = None, cancel_event: Any = None
    ) -> bool:
        """Also wakes for the writes of other processes, and waits for a rate limit."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            written = self.store.write_count
            has_rows = super().wait_until_sampleable(min_items, 0, cancel_event)
            if has_rows and self._limit_allows(min_items):
                return True
            left = deadline - time.monotonic()
            if left <= 0 or (cancel_event is not None and cancel_event.is_set()):
                return False
            self.store.wait(write_count=written + 1, timeout=min(left, 0.1))

    def stats(self) -> dict[str, Any]:
        """With `samples_per_insert`, also the "sample_budget" that all processes have left."""
        stats: dict[str, Any] = super().stats()
        if self._budget is not None:
            stats["target_samples_per_insert"] = self._budget.samples_per_insert
            stats["sample_budget"] = self._budget.left()
        return stats

    def set_sampler(self, sampler: Any) -> Any:
        self._check(sampler)
        if not self._needs_slots and (episodes := _adoption.episode_options(sampler)):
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
        self._after_load()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._in_engine:  # before the rows are replaced
            check_version(state_dict["_sampler"], "the sampler's state")
        super().load_state_dict(state_dict)
        self._after_load()

    def _after_load(self) -> None:
        ratio = None if self._budget is None else self._budget.samples_per_insert
        self._budget = Budget.of(self._storage, ratio)
        self._adopt(self._sampler)
        if self._in_engine:
            self._sampler._after_load()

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
