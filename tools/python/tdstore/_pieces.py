"""Ragged tensors and non-tensor values on their way into a store, as pieces laid back to back."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from tensordict import NonTensorStack

from tdstore._dense import (
    TOO_WIDE,
    Dense,
    copied_bytes,
    dense_array,
    dense_tensor,
    is_array,
    is_literal,
    no_memory,
)
from tdstore._json import is_json, to_plain
from tdstore._native import bytes_tag, fits_memory, json_tag, max_encoded_row_bytes, text_tag


class Pieces(NamedTuple):
    """One piece for each element of `shape`, with a line of `sizes` for each."""

    data: Dense
    shape: Sequence[int]
    sizes: npt.NDArray[np.int64]
    is_values: bool = False
    needs_no_declaration: bool = False


def _split(value: Any, rank: int) -> tuple[list[int], list[Any]] | None:
    """The first `rank` dimensions and what lies under them, or None if those are not a box."""
    shape, items = [], [value]
    for _ in range(rank):
        lists = [
            item.unbind(0) if is_array(item) and torch.is_tensor(item) else item for item in items
        ]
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


def _values(shape: Sequence[int], items: list[Any]) -> Pieces | str:
    try:
        encoded = list(map(_encode, items))
    except TypeError as error:
        return str(error)
    except (ValueError, RuntimeError) as error:
        return f"a value that JSON or UTF-8 cannot hold ({error})"
    sizes = np.array(list(map(len, encoded)), np.int64).reshape(-1, 1)
    return Pieces(Dense(np.frombuffer(b"".join(encoded), np.uint8), "uint8"), shape, sizes, True)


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
    tensors, are_literal = [], all(map(is_literal, items))
    for item in items:
        if not isinstance(item, torch.Tensor):
            if isinstance(dense := dense_array(item), str):
                return dense
            item = dense.tensor()
        if item.is_nested or item.layout != torch.strided:
            return "a nested or sparse tensor inside one row"
        tensors.append(item)
    if len({tensor.ndim for tensor in tensors}) > 1 or (tensors and tensors[0].ndim == 0):
        return "ragged rows that are scalars or differ in their number of dimensions"
    # An empty list has no dtype to speak of.
    filled = [tensor.reshape(-1) for tensor in tensors if tensor.numel()]
    if len(dtypes := {tensor.dtype for tensor in filled}) > 1:
        if not are_literal:
            return "ragged rows that differ in dtype"
        if torch.uint64 in dtypes:  # which torch does not promote
            if isinstance(dense := dense_array([n for row in filled for n in row.tolist()]), str):
                return dense
            filled = [dense.tensor()]
    flat = (
        torch.cat(filled) if filled else (tensors or [torch.empty(0, device="cpu")])[0].reshape(-1)
    )
    if isinstance(data := dense_tensor(flat), str):
        return data
    sizes = np.array([tensor.shape for tensor in tensors] or np.empty((0, 1)), np.int64)
    return Pieces(data._replace(is_literal=are_literal), shape, sizes)


def _is_plain_jagged(value: Any) -> bool:
    """Without gaps, and ragged in its rows' first dimension."""
    is_jagged = getattr(value, "layout", None) == torch.jagged
    return is_jagged and value.lengths() is None and isinstance(value.shape[1], torch.SymInt)


def _jagged(tensor: Any) -> Pieces | str:
    """Without a Python step for each row."""
    offsets = tensor.offsets().cpu().numpy()
    if isinstance(data := dense_tensor(tensor.values()[offsets[0] : offsets[-1]]), str):
        return data
    sizes = np.tile(np.array([0, *tensor.shape[2:]], np.int64), (len(offsets) - 1, 1))
    sizes[:, 0] = np.diff(offsets)
    return Pieces(data, [len(sizes)], sizes)


def from_non_tensor(value: Any) -> Pieces | str:
    shape = list(value.batch_size)
    if not isinstance(value, NonTensorStack):
        items = [value.data] * math.prod(shape)
    elif (split := _split(value.tolist(), len(shape))) is None:
        return "a stack of non-tensor data whose lists do not have its batch size"
    else:
        items = split[1]
    if not items or not all(map(is_array, items)):
        return _values(shape, items)
    pieces = _ragged(shape, items)
    return pieces if isinstance(pieces, str) else pieces._replace(needs_no_declaration=True)


def from_rows(value: Any, batch_rank: int, is_values: bool | None) -> Pieces | str:
    """`is_values` is None where the store does not say which the key holds."""
    if batch_rank == 1 and not is_values and _is_plain_jagged(value):
        return _jagged(value)
    if (split := _split(value, batch_rank)) is None:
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
