"""Drawing batches in the background."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from tdstore import _native
from tdstore._consumer import Consumer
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
    """Iterates once over a sampler, a consumer or anything that gives batches, in a thread.

    The batches are those that iterating directly would give, and so is any error, in its turn.
    Nothing is drawn until the first is asked for. A consumer acknowledges only the batches that the
    caller has moved past, and those that were drawn ahead go back to its name at the end.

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
        self._consumer = source if isinstance(source, Consumer) else None
        self._device = device
        self._depth = depth
        self._state: dict[str, int | float] | None = None
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._pid = 0
        self._stopped = False
        self._stop_waiting = _native.Stop()
        self._taken: list[list[int]] = []  # the ids in each of a consumer's batches that are ahead
        # SimpleQueue is the one channel that the garbage collector may safely use in mid-call.
        self._permits: SimpleQueue[None] = SimpleQueue()  # one for each batch to draw
        self._ready: SimpleQueue[_Drawn | BaseException] = SimpleQueue()

    def take(self) -> Any:
        if self._stopped:
            raise StopIteration
        if self._pid != os.getpid():
            self._start()
        if self._consumer is None:
            return self._receive()
        try:
            self._consumer._auto_ack()
            batch = self._receive()
            self._consumer._native.hand_over(next(iter(self._taken), []))
            del self._taken[:1]
        except BaseException:
            self.stop()  # since Ctrl-C may have taken a batch out of the line
            raise
        return batch

    def _receive(self) -> Any:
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

    def _put_back(self) -> None:
        with suppress(IndexError):  # both threads may be at it
            while self._consumer is not None:
                self._consumer._native.put_back(self._taken.pop())

    def state_dict(self) -> dict[str, int | float]:
        if not isinstance(self._source, Sampler):
            raise ArgumentError(
                f"only a tdstore sampler's state is kept, not a {type(self._source).__name__}'s"
            )
        return self._source.state_dict() if self._state is None else dict(self._state)

    def stop(self) -> None:
        self._stopped = True
        self._stop_waiting.set()
        self._permits.put(None)
        if self._pid == os.getpid() and self._thread not in (None, threading.current_thread()):
            self._thread.join(_PATIENCE_SECONDS)
        with suppress(Empty):
            while True:
                self._ready.get_nowait()
        self._ready.put(StopIteration())  # for another thread that is waiting in take
        if self._pid == os.getpid():
            self._put_back()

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
            draw = self._drawer()
            if self._device is None:
                self._serve(lambda: draw(0, 0)[0])
            else:
                self._run_for(self._device, draw)
        except BaseException as error:
            self._ready.put(error)
        if self._stopped:
            self._put_back()

    def _run_for(self, device: torch.device, draw: Draw) -> None:
        from tdstore._torch import staging

        if not staging.is_accelerator(device):
            self._serve(lambda: staging.moved(draw(0, 0)[0], device))
            return
        stager = staging.Stager(device)
        try:
            self._serve(lambda: stager.stage(draw), are_staged=True)
        finally:
            stager.close()

    def _serve(self, draw: Callable[[], Any], are_staged: bool = False) -> None:
        """Ends with the source's StopIteration, unless it is stopped first."""
        while True:
            self._permits.get()
            if self._stopped:
                return
            self._ready.put(_Drawn(draw(), are_staged, self._source_state()))

    def _drawer(self) -> Draw:
        """The engine's own sources gather into given memory, and can be stopped in a wait."""
        source, stop = self._source, self._stop_waiting
        if isinstance(source, Consumer):
            member, form, taken = source._native, source._ragged_as, self._taken
            return lambda at, size: _or_end(_native.take_into(member, at, size, form, stop, taken))
        if (
            isinstance(source, Sampler)
            and type(source).__iter__ is Sampler.__iter__
            and isinstance(source._native, _native.Sampler)  # or else it draws from shards
        ):
            sampler, form = source._native, source._ragged_as
            _native.begin_epoch(sampler, stop)
            return lambda at, size: _or_end(_native.next_into(sampler, at, size, form, stop))
        batches = iter(source)
        return lambda *_: (next(batches), 0)


def _or_end(drawn: tuple[Any, int] | None) -> tuple[Any, int]:
    if drawn is None:
        raise StopIteration
    return drawn
