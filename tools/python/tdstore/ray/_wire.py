"""Values on their way through Ray: tensors as NumPy arrays, and large values in packets.

Ray carries a value of under 100 KiB in the call or its reply, up to 10 MiB of them in all. Any
other goes through the object stores of both nodes, which takes more messages and more copies. So a
call with many small packets is faster, until the packets are too many.
"""

import functools
import hashlib
import pickle
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tdstore._dense import dense_array, from_other_library
from tdstore._dtypes import NDArray, plain_dtype, stored_name
from tdstore._errors import SchemaError
from tdstore._forms import Dense, Group, Refused, Unset
from tdstore._imported import is_from_tensordict, is_named_tuple, is_tensor
from tdstore._input import for_store
from tdstore._output import OutputName

Array: TypeAlias = NDArray

PACKET_BYTES = 100_000
_MOST_ARGUMENT_PACKETS = 20
_ALIGNMENT = 16
_SMALL_BUFFER_BYTES = 4096  # below this, one is left inside the pickle


def freeze(value: Any, batch_rank: int = 0, reads_named_tuples: bool = False) -> Any:
    """What a caller writes, in forms that an actor reads without torch. Its engine judges them."""
    if is_tensor(value) or is_from_tensordict(value):
        value = for_store(value, batch_rank, None)
        if isinstance(value, Group):
            rank = max(batch_rank, len(value.batch_size))
            return value._replace(entries=freeze(value.entries, rank))
        if isinstance(value, str):
            return Refused(value)
        return value.array if isinstance(value, Dense) else value
    if is_named_tuple(value) and not isinstance(value, Unset):
        value = value._asdict() if reads_named_tuples else tuple(value)
    if isinstance(value, Mapping):
        return {key: freeze(item, batch_rank, reads_named_tuples) for key, item in value.items()}
    if type(value) in (list, tuple):
        # Torch finds another common dtype than NumPy would.
        is_mixed = all(map(is_tensor, value)) and len({item.dtype for item in value}) > 1
        if is_mixed and isinstance(stacked := dense_array(value), Dense):
            return type(value)(stacked.array)
        return type(value)(freeze(item, max(batch_rank - 1, 0)) for item in value)
    if isinstance(value := from_other_library(value), np.ndarray) and value.dtype.isbuiltin == 2:
        name = stored_name(value.dtype)  # NumPy would copy one of ml_dtypes' into the pickle
        return value if name is None else value.view(plain_dtype(name))
    return value


def freeze_rows(rows: Any, batch_rank: int, output: OutputName) -> Any:
    """Named tuples are read as by a `Store` with this output."""
    return freeze(rows, batch_rank, output == "numpy" or is_named_tuple(rows))


def some_rows(value: Any, rows: Array, count: int, key: Any = None) -> Any:
    """Cuts frozen data of `count` rows. One number serves any rows, and stays as it is."""
    if isinstance(value, Mapping):
        return {name: some_rows(item, rows, count, name) for name, item in value.items()}
    if isinstance(value, Group):
        size = value.batch_size and (len(rows), *value.batch_size[1:])
        return Group(some_rows(value.entries, rows, count), size)
    if type(value) not in (list, tuple) and not getattr(value, "ndim", 0):
        return value
    if len(value) != count:
        what = "its batch" if key is None else f"key {key!r}"
        raise SchemaError(f"the update has ids for {count} rows, but {what} has {len(value)}")
    return value[rows] if isinstance(value, np.ndarray) else [value[row] for row in rows]


def digest(value: Any) -> bytes:
    """Equal for equal frozen data. A pickle is not, since it tells equal objects apart."""
    hashed = hashlib.sha256(type(value).__name__.encode() + b":")
    parts: Iterable[Any]
    if isinstance(value, np.ndarray):
        hashed.update(repr((value.dtype, value.shape)).encode())
        parts = [value.tolist() if value.dtype.hasobject else value.tobytes()]
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, Mapping):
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
