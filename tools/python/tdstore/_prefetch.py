"""Drawing batches in the background."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from tdstore import _native
from tdstore._convert import integer
from tdstore._errors import ArgumentError, ClosedError
from tdstore._samplers import Sampler

if TYPE_CHECKING:
    import torch

    from tdstore._torch.staging import DeviceLike, Draw

Batch = TypeVar("Batch")

_MAX_DEPTH = _native.max_prefetch_depth
# How long stopping waits for a draw that is under way, since a source may block for good.
_PATIENCE_SECONDS = 1.0


def prefetch(
    sampler: Iterable[Batch], device: DeviceLike | None = None, *, depth: int = 2
) -> Prefetcher[Batch]:
    """Iterates once over a sampler, or anything that gives batches, drawing in a thread.

    The batches are those that iterating directly would give, and so is any error, in its turn.
    Nothing is drawn until the first is asked for.

    Args:
        device: Where TensorDicts go, with their dtypes unchanged. Each is ready for the stream that
            is current when it is asked for. None leaves them where they are.
        depth: How many batches are drawn ahead.
    """
    if not isinstance(sampler, Iterable):
        raise ArgumentError(
            f"prefetch takes a sampler or another iterable, not a {type(sampler).__name__}"
        )
    if not 1 <= (depth := integer(depth, "depth")) <= _MAX_DEPTH:
        raise ArgumentError(f"depth must be from 1 to {_MAX_DEPTH}, not {depth}")
    if device is not None:
        from tdstore._torch import staging

        device = staging.present_device(device)
    return Prefetcher._of(_Worker(sampler, device, depth))


class Prefetcher(Generic[Batch]):
    """What `prefetch` returns: an iterator and a context manager.

    Its thread stops when it is closed, dropped or exhausted.
    """

    _worker: _Worker
    _stop: Callable[[], object]

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ArgumentError("call tdstore.prefetch(sampler) to get a Prefetcher")

    @classmethod
    def _of(cls, worker: _Worker) -> Prefetcher[Any]:
        prefetcher = object.__new__(cls)
        prefetcher._worker = worker
        prefetcher._stop = weakref.finalize(prefetcher, worker.stop)  # also at exit
        return prefetcher

    def __iter__(self) -> Prefetcher[Batch]:
        return self

    def __next__(self) -> Batch:
        batch: Batch = self._worker.take()
        return batch

    def state_dict(self) -> dict[str, int | float]:
        """The sampler's state just after the last batch that was handed out.

        Save this one: the sampler's own is ahead, and resuming from it would skip batches.
        """
        return self._worker.state_dict()

    def close(self) -> None:
        """Ends the iteration, and drops the batches that were drawn ahead."""
        self._stop()

    def __enter__(self) -> Prefetcher[Batch]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Drawn(NamedTuple):
    batch: Any
    is_staged: bool
    state: dict[str, int | float] | None


class _Worker:
    """Does not refer to its Prefetcher, which can therefore be collected while the thread runs."""

    def __init__(self, source: Iterable[Any], device: torch.device | None, depth: int) -> None:
        self._source = source
        self._device = device
        self._depth = depth
        self._state: dict[str, int | float] | None = None
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._pid = 0
        self._stopped = False
        # SimpleQueue is the one channel that the garbage collector may safely use in mid-call.
        self._permits: SimpleQueue[None] = SimpleQueue()  # one for each batch to draw
        self._ready: SimpleQueue[_Drawn | BaseException] = SimpleQueue()

    def take(self) -> Any:
        if self._stopped:
            raise StopIteration
        if self._pid != os.getpid():
            self._start()
        self._permits.put(None)
        drawn = self._ready.get()
        if isinstance(drawn, BaseException):
            self.stop()
            try:
                raise drawn
            finally:
                del drawn  # or its traceback and this frame would keep each other alive
        self._state = drawn.state
        return drawn.batch.receive() if drawn.is_staged else drawn.batch

    def state_dict(self) -> dict[str, int | float]:
        if not isinstance(self._source, Sampler):
            raise ArgumentError(
                f"only a tdstore sampler's state is kept, not a {type(self._source).__name__}'s"
            )
        return self._source.state_dict() if self._state is None else dict(self._state)

    def stop(self) -> None:
        self._stopped = True
        self._permits.put(None)
        if self._pid == os.getpid() and self._thread not in (None, threading.current_thread()):
            self._thread.join(_PATIENCE_SECONDS)
        with suppress(Empty):
            while True:
                self._ready.get_nowait()
        self._ready.put(StopIteration())  # for another thread that is waiting in take

    def _start(self) -> None:
        with self._starting:
            if self._pid == os.getpid():
                return
            if self._pid:
                raise ClosedError(
                    f"this prefetch runs in process {self._pid}, and its thread did not survive "
                    "the fork; call prefetch again here"
                )
            if self._device is not None:
                from tdstore._torch import staging

                self._device = staging.with_index(self._device)
            self._state = self._source_state()
            for _ in range(self._depth):
                self._permits.put(None)
            self._thread = threading.Thread(target=self._run, name="tdstore.prefetch", daemon=True)
            self._thread.start()
            self._pid = os.getpid()

    def _source_state(self) -> dict[str, int | float] | None:
        return self._source.state_dict() if isinstance(self._source, Sampler) else None

    def _run(self) -> None:
        try:
            if self._device is None:
                self._serve(iter(self._source))
            else:
                self._run_for(self._device)
        except BaseException as error:
            self._ready.put(error)

    def _run_for(self, device: torch.device) -> None:
        from tdstore._torch import staging

        if not staging.is_accelerator(device):
            self._serve(staging.moved(batch, device) for batch in self._source)
            return
        stager = staging.Stager(device)
        try:
            draw = _drawer(self._source)
            self._serve(iter(lambda: stager.stage(draw), None), are_staged=True)
        finally:
            stager.close()

    def _serve(self, batches: Iterator[Any], are_staged: bool = False) -> None:
        """Ends with the source's StopIteration, unless it is stopped first."""
        while True:
            self._permits.get()
            if self._stopped:
                return
            self._ready.put(_Drawn(next(batches), are_staged, self._source_state()))


def _drawer(source: Iterable[Any]) -> Draw:
    if (
        not isinstance(source, Sampler)
        or type(source).__iter__ is not Sampler.__iter__
        or not isinstance(source._native, _native.Sampler)  # it draws from shards
    ):
        batches = iter(source)
        return lambda _address, _size: (next(batches), 0)
    source._native.begin_epoch()

    def gather(address: int, size: int) -> tuple[Any, int]:
        if (drawn := _native.next_into(source._native, address, size, source._ragged_as)) is None:
            raise StopIteration
        return drawn

    return gather
