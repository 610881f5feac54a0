"""Ragged tensors and non-tensor values on their way into a store, as pieces laid back to back."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tdstore._dense import TOO_WIDE, copied_bytes, dense_array, is_array, is_literal
from tdstore._forms import Dense, Pieces, no_memory
from tdstore._imported import is_tensor
from tdstore._json import is_json, to_plain
from tdstore._native import bytes_tag, fits_memory, json_tag, max_encoded_row_bytes, text_tag

_MOST_STACK_DIMENSIONS = 8


def split_rows(value: Any, rank: int) -> tuple[list[int], list[Any]] | None:
    """The first `rank` dimensions and what lies under them, or None if those are not a box."""
    shape, items = [], [value]
    for _ in range(rank):
        lists = [item.unbind(0) if is_tensor(item) and item.ndim else item for item in items]
        if not all(isinstance(item, list | tuple) or is_array(item) for item in lists):
            return None
        lengths = set(map(len, lists)) or {0}
        if len(lengths) > 1:
            return None
        shape.append(lengths.pop())
        items = [element for item in lists for element in item]
    return shape, items


def _encode(value: Any) -> bytes:
    if isinstance(value, np.generic) and value.dtype.kind in "biuUS":
        value = value.item()
    if type(value) is str:
        return text_tag + value.encode()
    if type(value) is bytes:
        return bytes_tag + value
    if not is_json(value):
        value = to_plain(value)
    return b"" if value is None else json_tag + json.dumps(value, ensure_ascii=False).encode()


def _stack_of_jpegs(item: Any) -> list[int]:
    """The shape of nested lists that hold JPEG files, and an empty one for anything else."""
    shape: list[int] = []
    while type(item) is list and item and len(shape) < _MOST_STACK_DIMENSIONS:
        shape.append(len(item))
        item = item[0]
    return shape if type(item) is bytes and item.startswith(b"\xff\xd8") else []


def _values(shape: Sequence[int], items: list[Any]) -> Pieces | str:
    if items and (stack := _stack_of_jpegs(items[0])):
        if (split := split_rows(items, 1 + len(stack))) is None:
            return "lists of JPEG files that differ in length"
        shape, items = [*shape, *stack], split[1]
    try:
        encoded = list(map(_encode, items))
    except TypeError as error:
        return str(error)
    except (ValueError, RuntimeError) as error:
        return f"a value that JSON or UTF-8 cannot hold ({error})"
    sizes = np.array(list(map(len, encoded)), np.int64).reshape(-1, 1)
    return Pieces(Dense(np.frombuffer(b"".join(encoded), np.uint8)), shape, sizes, True)


def past_row_limit(size: int) -> str:
    return (
        f"a ragged row of {size:,} bytes, which is past the limit of {max_encoded_row_bytes} "
        "bytes; split it into several rows"
    )


def _ragged(shape: Sequence[int], items: list[Any]) -> Pieces | str:
    item_bytes = list(map(copied_bytes, items))
    if (largest := max(item_bytes, default=0)) > max_encoded_row_bytes:
        return past_row_limit(largest)
    if not fits_memory(sum(item_bytes)):
        return no_memory(sum(item_bytes))
    are_literal = all(map(is_literal, items))
    are_tensors = bool(items) and all(map(is_tensor, items))
    if are_tensors:
        from tdstore._torch import tensors

        if not all(map(tensors.is_strided, items)):
            return "a nested or sparse tensor inside one row"
    else:
        converted = [item if _is_plain(item) else dense_array(item) for item in items]
        if fault := next((item for item in converted if isinstance(item, str)), None):
            return fault
        items = [item.array if isinstance(item, Dense) else item for item in converted]
    shapes = [item.shape for item in items]
    if len(set(map(len, shapes))) > 1 or (shapes and not shapes[0]):
        return "ragged rows that are scalars or differ in their number of dimensions"
    # An empty list has no dtype to speak of.
    filled = [item for item, size in zip(items, item_bytes, strict=True) if size or all(item.shape)]
    filled = filled or items[:1] or [np.empty(0, np.float32)]
    dtypes = {item.dtype for item in filled}
    if len(dtypes) > 1 and not are_literal:
        return "ragged rows that differ in dtype"
    if len(dtypes) > 1:  # NumPy would make floats of int64 and uint64 together
        data = dense_array([number for row in filled for number in row.ravel().tolist()])
    elif are_tensors:
        flat = tensors.joined(filled)
        data = flat if isinstance(flat, str) else Dense(flat)
    else:
        data = Dense(np.concatenate(filled, axis=None))
    if isinstance(data, str):
        return data
    sizes = np.array(shapes or np.empty((0, 1)), np.int64)
    return Pieces(data._replace(is_literal=are_literal), shape, sizes)


def _is_plain(item: Any) -> bool:
    return (
        type(item) is np.ndarray and item.dtype.isbuiltin == 1 and item.dtype.char in "?bBhHiIlLfd"
    )


def _jagged(tensor: Any) -> Pieces | str | None:
    """Without a Python step for each row. None if the tensor's layout needs such steps."""
    from tdstore._torch import tensors

    if not tensors.is_plain_jagged(tensor):
        return None
    offsets = tensor.offsets().cpu().numpy()
    if isinstance(data := dense_array(tensor.values()[offsets[0] : offsets[-1]]), str):
        return data
    sizes = np.tile(np.array([0, *tensor.shape[2:]], np.int64), (len(offsets) - 1, 1))
    sizes[:, 0] = np.diff(offsets)
    return Pieces(data, [len(sizes)], sizes)


def from_items(shape: Sequence[int], items: list[Any]) -> Pieces | str:
    """Non-tensor data, in which arrays are ragged rows."""
    if not items or not all(map(is_array, items)):
        return _values(shape, items)
    pieces = _ragged(shape, items)
    return pieces if isinstance(pieces, str) else pieces._replace(needs_no_declaration=True)


def from_rows(value: Any, batch_rank: int, is_values: bool | None) -> Pieces | str:
    """`is_values` is None where the store does not say which the key holds."""
    if batch_rank == 1 and not is_values and is_tensor(value) and (pieces := _jagged(value)):
        return pieces
    if isinstance(value, str | bytes) and is_values is not False:
        return _values((), [value])  # one for all rows, in the calls that allow it
    if (split := split_rows(value, batch_rank)) is None:
        fault = f"a {type(value).__name__} that does not have an item for each row"
        if isinstance(value, dict):
            return f"{fault}; give a list of dicts, as Gymnasium's DictInfoToList wrapper does"
        return fault
    if is_values is None:
        if split[1] and all(type(item) in (int, float) for item in split[1]):
            return TOO_WIDE
        is_values = batch_rank == 0 or not all(
            is_array(item)
            or (isinstance(item, list | tuple) and not isinstance(dense_array(item), str))
            for item in split[1]
        )
    return _values(*split) if is_values else _ragged(*split)
