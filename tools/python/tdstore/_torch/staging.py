"""Moving batches to an accelerator through pinned memory, while it computes.

store/torch/staging/stager.cc has the same steps, and spec/protocols.md says why each is needed.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from tensordict import TensorDict, TensorDictBase, is_tensorclass
from tensordict.utils import is_non_tensor

from tdstore._errors import ArgumentError
from tdstore._torch.tensordict_private import unchecked

DeviceLike: TypeAlias = torch.device | str | int
# Given the address and size of memory that it may use, gives a batch and the bytes that it used.
Draw: TypeAlias = Callable[[int, int], tuple[Any, int]]

_ALIGNMENT = 64
_CUDA_DRIVER = "libcuda.so.1"
_RELAXED_CAPTURE_MODE = 2


def present_device(given: DeviceLike) -> torch.device:
    """Does not initialise the device, so the process can still fork."""
    try:
        device = torch.device(given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{given!r} is not a device: {error}") from None
    if is_accelerator(device):
        # Torch 2.6 raises if it is asked for an accelerator that it does not have.
        built_for = torch.accelerator.device_count() and torch.accelerator.current_accelerator()
        count = torch.accelerator.device_count() if built_for == torch.device(device.type) else 0
        if (device.index or 0) >= count:
            raise ArgumentError(
                f"device '{device}' is not available: torch {torch.__version__} finds {count} of "
                f"type '{device.type}'; choose another, such as 'cpu'"
            )
    return device


def is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


def with_index(device: torch.device) -> torch.device:
    """The calling thread's current device, if `device` names only a type."""
    if not is_accelerator(device) or device.index is not None:
        return device
    return torch.device(device.type, torch.accelerator.current_device_index())


def checked_batch(batch: Any) -> Any:
    if not isinstance(batch, TensorDictBase) and not is_tensorclass(batch):
        raise ArgumentError(
            f"prefetch moves TensorDicts to a device, but its source gave a {type(batch).__name__}"
        )
    return batch


def moved(batch: Any, device: torch.device) -> Any:
    """For a device that is no accelerator."""
    return batch if checked_batch(batch).device == device else batch.to(device, non_blocking=False)


@cache
def _side_stream(device: torch.device) -> torch.Stream:
    """One for good, because torch caches device memory for each stream."""
    return torch.Stream(device)


def _ignore_graph_captures() -> None:
    """Or CUDA would fail this thread's allocations and waits while another captures a graph."""
    try:
        driver = ctypes.CDLL(_CUDA_DRIVER, os.RTLD_NOLOAD)
    except OSError:  # the device is of another kind
        return
    driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE_MODE)))


class Staged(NamedTuple):
    """A batch whose copy may still be under way."""

    batch: Any
    tensors: list[torch.Tensor]
    copied: torch.Event
    device: torch.device

    def receive(self) -> Any:
        """5. The caller's stream waits for the copy, and the memory for the caller's stream."""
        stream = torch.accelerator.current_stream(self.device)
        stream.wait_event(self.copied)
        for tensor in self.tensors:
            tensor.record_stream(stream)
        return self.batch


class _PinnedBuffer:
    """Holds one batch, and grows to the largest."""

    def __init__(self) -> None:
        self.memory = torch.empty(0, dtype=torch.uint8, device="cpu")
        self.used = 0
        self.outgrown: list[torch.Tensor] = []  # kept until the batch has left them
        self.copied: torch.Event | None = None

    def reclaim(self) -> None:
        if self.copied is not None:
            self.copied.synchronize()
        self.outgrown.clear()

    def pinned(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor if it is here already, or else a copy that is."""
        drawn_into = self.outgrown[0] if self.outgrown else self.memory
        if 0 <= tensor.data_ptr() - drawn_into.data_ptr() < drawn_into.nbytes:
            return tensor
        start = -(-self.used // _ALIGNMENT) * _ALIGNMENT
        self.used = start + tensor.nbytes
        if self.used > self.memory.nbytes:
            self.outgrown.append(self.memory)
            size = 1 << (self.used - 1).bit_length()  # which torch would round it to anyway
            self.memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return self.memory[start : self.used].view(tensor.dtype).view(tensor.shape).copy_(tensor)


class Stager:
    """Belongs to the thread that makes it, which must close it."""

    def __init__(self, device: torch.device) -> None:
        # A new thread begins on the first device, which every rank of a job would then open.
        torch.accelerator.set_device_index(device)
        self._device = device
        self._source_stream = torch.accelerator.current_stream(device)
        self._stream = _side_stream(device)
        _ignore_graph_captures()
        self._buffers = [_PinnedBuffer(), _PinnedBuffer()]  # one fills while the other is copied

    def stage(self, draw: Draw) -> Staged:
        # 1. Wait until the copy out of the older buffer has ended.
        self._buffers.reverse()
        buffer = self._buffers[0]
        buffer.reclaim()
        # 2. Draw, into that buffer if the source can.
        batch, buffer.used = draw(buffer.memory.data_ptr(), buffer.memory.nbytes)
        # 3. Start each tensor's copy on the side stream, by way of the buffer.
        tensors: list[torch.Tensor] = []
        torch.accelerator.set_stream(self._stream)  # a stream is no context manager in torch 2.6
        try:
            moved = self._rebuild(checked_batch(batch), partial(self._upload, buffer, tensors))
        finally:
            torch.accelerator.set_stream(self._source_stream)
        # 4. Mark where the copies end.
        buffer.copied = self._stream.record_event()
        return Staged(moved, tensors, buffer.copied, self._device)

    def close(self) -> None:
        """6. The buffers outlive every copy, even one that an error cut off from its batch."""
        self._stream.synchronize()
        self._buffers.clear()

    def _upload(
        self, buffer: _PinnedBuffer, tensors: list[torch.Tensor], tensor: torch.Tensor
    ) -> torch.Tensor:
        if not tensor.is_cpu:
            self._stream.wait_stream(self._source_stream)
        if tensor.is_cpu and not tensor.is_nested and not tensor.requires_grad and tensor.numel():
            moved = buffer.pinned(tensor).to(self._device, non_blocking=True)
        else:
            moved = tensor.to(self._device)
        # A strided nested tensor has no record_stream of its own.
        is_strided_nested = moved.is_nested and moved.layout == torch.strided
        tensors.append(moved.values() if is_strided_nested else moved)
        return moved

    def _rebuild(self, value: Any, upload: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        if isinstance(value, torch.Tensor):
            return upload(value)
        if type(value) is TensorDict:  # several times faster than apply, which holds the GIL
            entries = {key: self._rebuild(entry, upload) for key, entry in value.items()}
            names = value.names
            return unchecked(entries, value.batch_size, self._device, names if any(names) else None)
        if is_non_tensor(value):
            return value.to(self._device, non_blocking=True)  # or it waits for the whole device
        return value.apply(upload, device=self._device, filter_empty=False)
