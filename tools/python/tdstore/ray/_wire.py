"""Values on their way through Ray: tensors as NumPy buffers, and large values in packets.

Ray carries a value of under 100 KiB in the call or its reply, up to 10 MiB of them in all. Any
other goes through the object stores of both nodes, which takes more messages and more copies. So a
call with many small packets is faster, until the packets are too many.
"""

import functools
import hashlib
import pickle
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from tensordict import TensorDict, TensorDictBase, UnbatchedTensor, is_tensorclass
from tensordict.utils import is_non_tensor

from tdstore import _native
from tdstore._dense import Dense, copied_bytes, dtype_name
from tdstore._input import for_store
from tdstore._tensordict_private import unchecked

Array: TypeAlias = npt.NDArray[Any]

PACKET_BYTES = 100_000
_MOST_ARGUMENT_PACKETS = 20
_ALIGNMENT = 16
_SMALL_BUFFER_BYTES = 4096  # below this, one is left inside the pickle

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NUMPY_HAS = {torch.bool, torch.float32, torch.float64, torch.complex128, *_INTEGERS.values()}


def to_array(tensor: torch.Tensor) -> Array:
    """Its bytes, as integers if NumPy lacks its dtype."""
    is_known = tensor.dtype in _NUMPY_HAS
    return (tensor if is_known else tensor.view(_INTEGERS[tensor.itemsize])).numpy()


class _Group(NamedTuple):
    entries: dict[str, Any]
    batch_size: tuple[int, ...]


def freeze(value: Any) -> Any:
    """What a caller writes, with its tensors as buffers. The shard's engine judges it."""
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            return value.detach().cpu()
        if value.layout != torch.strided or value.is_quantized or value.is_meta:
            return value
        if isinstance(value, UnbatchedTensor) or not _native.fits_memory(copied_bytes(value)):
            return value
        plain = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return Dense(to_array(plain), dtype_name(plain.dtype))
    if type(value) is TensorDict:
        return _Group(freeze(dict(value.items())), tuple(value.batch_size))
    if is_non_tensor(value):
        return value
    if is_tensorclass(value) or isinstance(value, TensorDictBase):
        plain = for_store(value, 0, None)
        return value if isinstance(plain, str) else freeze(plain)
    if isinstance(value, Mapping):
        return {key: freeze(item) for key, item in value.items()}
    return list(map(freeze, value)) if type(value) is list else value


def thaw(value: Any) -> Any:
    if isinstance(value, Dense):
        return value.tensor()
    if isinstance(value, _Group):
        return unchecked(thaw(value.entries), torch.Size(value.batch_size), None)
    if type(value) is dict:
        return {key: thaw(item) for key, item in value.items()}
    return list(map(thaw, value)) if type(value) is list else value


def digest(value: Any) -> bytes:
    """Equal for equal data. A pickle is not: it tells objects apart, and tensors by address."""
    if is_non_tensor(value):
        value = ["non-tensor", tuple(value.batch_size), value.tolist()]
    elif isinstance(value, torch.Tensor) and value.is_nested:
        value = ["nested", value.dtype, value.unbind()]
    elif isinstance(value, torch.Tensor) and value.layout != torch.strided:
        value = ["sparse", value.to_dense()]
    elif isinstance(value, torch.Tensor | TensorDictBase) or is_tensorclass(value):
        value = freeze(value)
    hashed = hashlib.sha256(type(value).__name__.encode() + b":")
    parts: Iterable[Any]
    if isinstance(value, np.ndarray):
        hashed.update(repr((value.dtype, value.shape)).encode())
        parts = [value.tolist() if value.dtype.hasobject else value.tobytes()]
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, Mapping) and not isinstance(value, TensorDictBase):
        parts = sorted(map(digest, value.items()))
    else:
        parts = ()
        hashed.update(value if isinstance(value, bytes) else pickle.dumps(value, 5))
    for part in parts:
        hashed.update(digest(part))
    return hashed.digest()


@functools.cache
def _keep_freed_memory() -> None:
    """Or glibc hands the memory of each batch's packets back, and faults it in for the next.

    It keeps twice the largest block that has been freed, if that is under 32 MiB: see
    M_MMAP_THRESHOLD in mallopt(3). This block is never touched, and a user's own setting holds.
    """
    np.empty((32 << 20) - (64 << 10), np.uint8)


def _to_parts(value: Any) -> list[memoryview]:
    """A table of sizes, the pickle, and its buffers, which are not copied. Each is aligned."""
    buffers: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := (raw := buffer.raw()).nbytes >= _SMALL_BUFFER_BYTES:
            buffers.append(raw)
        return not is_large

    buffers.insert(0, memoryview(pickle.dumps(value, 5, buffer_callback=stays_inside)))
    table = struct.pack(f"<{1 + len(buffers)}q", len(buffers), *map(len, buffers))
    return [
        part
        for buffer in (memoryview(table), *buffers)
        for part in (buffer, memoryview(bytes(-len(buffer) % _ALIGNMENT)))
    ]


def _cut(parts: list[memoryview], count: int) -> Iterator[bytes]:
    """One at a time, so that Ray copies each while it is in the cache."""
    parts = parts[::-1]
    for _ in range(count - 1):
        taken, room = [], PACKET_BYTES
        while parts and room:
            if len(part := parts.pop()) > room:
                parts.append(part[room:])
            taken.append(part[:room])
            room -= len(taken[-1])
        yield b"".join(taken)
    yield b"".join(parts[::-1])


def reply_packets(value: Any, count: int) -> Iterator[bytes]:
    """Any count will do: spare packets are empty, and the last takes whatever is left."""
    _keep_freed_memory()
    return _cut(_to_parts(value), count)


def argument_packets(value: Any) -> list[bytes]:
    parts = _to_parts(value)
    count = -(-sum(map(len, parts)) // PACKET_BYTES)
    return list(_cut(parts, count if count <= _MOST_ARGUMENT_PACKETS else 1))


def from_packets(packets: Iterable[bytes], count: int) -> Any:
    """Takes them one at a time, so that each can be dropped while it is in the cache."""
    _keep_freed_memory()
    data, filled = np.empty(count * PACKET_BYTES, np.uint8).data, 0
    for packet in packets:
        if filled + len(packet) > len(data):  # only the last can be that long
            data = memoryview(bytearray().join([data[:filled], packet]))
        else:
            data[filled : (filled := filled + len(packet))] = packet
    (count,) = struct.unpack_from("<q", data)
    parts, stop = [], 8 * (1 + count)
    for size in struct.unpack_from(f"<{count}q", data, 8):
        start = stop + -stop % _ALIGNMENT
        parts.append(data[start : (stop := start + size)])
    return pickle.loads(parts[0], buffers=parts[1:])
