"""The uncommon forms of rows. The extension reads plain TensorDicts, dicts and tensors itself."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import NonTensorData, TensorDictBase, UnbatchedTensor, is_tensorclass
from tensordict.utils import is_non_tensor

from tdstore._convert import key_names
from tdstore._dense import copied_bytes, dense_array, dense_tensor, is_array
from tdstore._errors import SchemaError
from tdstore._native import max_encoded_row_bytes
from tdstore._pieces import from_non_tensor, from_rows, past_row_limit
from tdstore._tensordict_private import tensorclass_parts, unchecked

# Below this size, a batch is copied first and then judged by the engine.
_LARGE_BYTES = 256 << 20


def _nest(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Turns tuple keys into nesting."""
    groups: dict[str, list[tuple[tuple[str, ...], Any]]] = {}
    for key, value in mapping.items():
        first, *rest = key_names(key, SchemaError)
        groups.setdefault(first, []).append((tuple(rest), value))
    nested: dict[str, Any] = {}
    for name, parts in groups.items():
        if len(parts) == 1 and not parts[0][0]:
            nested[name] = parts[0][1]
        elif all(rest for rest, _ in parts):
            nested[name] = dict(parts)
        else:
            raise SchemaError(f"key {name!r} is given both whole and in parts; give it one way")
    return nested


class _Unset(NamedTuple):
    """A tensorclass's field that is None, which is written only to a key of non-tensor values."""

    batch_size: torch.Size


def member_rows(members: tuple[Any, ...]) -> int | None:
    """The rows in each member, if it has the form of a vector environment's Tuple observation."""
    lengths: set[int] = set()
    has_arrays = False
    left = list(members)
    while left:
        part = left.pop()
        if is_array(part):
            has_arrays = True
            lengths.add(part.size(0) if torch.is_tensor(part) else len(part))
        elif type(part) is tuple and all(isinstance(text, str) for text in part):
            lengths.add(len(part))  # of a Text space
        elif type(part) is tuple:
            left += part
        elif isinstance(part, dict) and all(map(is_array, part.values())):
            left += part.values()
        else:
            return None
    return lengths.pop() if has_arrays and len(lengths) == 1 else None


def _too_large(value: Any, batch_rank: int, is_ragged: bool, capacity: int | None) -> str | None:
    """Finds before the copy what the engine would refuse after it."""
    if (size := copied_bytes(value)) < _LARGE_BYTES:
        return None
    if capacity is not None and len(value) > capacity:
        return (
            f"a batch of {len(value)} rows, which is more than the store's capacity of {capacity}; "
            "write fewer at a time"
        )
    row_bytes = size // math.prod(value.shape[:batch_rank])
    return past_row_limit(row_bytes) if is_ragged and row_bytes > max_encoded_row_bytes else None


def for_store(
    value: Any, batch_rank: int, is_values: bool | None, capacity: int | None = None
) -> Any:
    """A plain TensorDict, a dict, Dense or Pieces, None to leave it out, or else its description.

    `is_values` is None unless the store has the key as non-tensor values or as ragged.
    `capacity` is the most rows that the batch may have.
    """
    if batch_rank > 0 and isinstance(value, UnbatchedTensor):
        return (
            "an UnbatchedTensor, which has no rows; expand it to the batch size, or put it in attrs"
        )
    if fault := _too_large(value, batch_rank, is_values is False, capacity):
        return fault
    if is_non_tensor(value):
        return from_non_tensor(value)
    if isinstance(value, torch.Tensor) and not is_values:
        return from_rows(value, batch_rank, False) if value.is_nested else dense_tensor(value)
    if isinstance(value, _Unset):
        return (
            from_non_tensor(NonTensorData(None, batch_size=value.batch_size)) if is_values else None
        )
    if is_tensorclass(value) or isinstance(value, TensorDictBase):
        try:
            return unchecked(_entries(value), value.batch_size, None)
        except KeyError:
            return "a lazy stack whose members differ in keys"
    if isinstance(value, Mapping) and not is_values:
        return _nest(value)
    if is_values is None:
        dense = dense_array(value)
        may_be_pieces = value is None or isinstance(value, str | bytes | list | tuple)
        is_object_array = isinstance(value, np.ndarray) and value.dtype.kind in "OSTU"
        # A description with advice in it is of a fault that no other reading would mend.
        if not isinstance(dense, str) or "; " in dense or not (may_be_pieces or is_object_array):
            return dense
    return from_rows(value, batch_rank, is_values)


def _entries(data: Any) -> dict[str, Any]:
    if not is_tensorclass(data):
        return {key: _entry(data, key) for key in _all_keys(data)}
    inner, outside = tensorclass_parts(data)
    members = getattr(inner, "tensordicts", ())
    entries: dict[str, Any] = {key: _entry(inner, key) for key in list(inner.keys())}
    # A field that is None in some members is missing from them.
    for key in {key: None for member in members for key in member.keys() if key not in entries}:  # noqa: SIM118
        if inner.ndim > 1:
            raise KeyError(key)
        entries[key] = [member[key] if key in member.keys() else None for member in members]  # noqa: SIM118
    unset = dict.fromkeys(field.name for field in dataclasses.fields(data))
    for key, value in (unset | outside).items():
        if key not in entries:
            entries[key] = (
                _Unset(data.batch_size)
                if value is None
                else NonTensorData(value, batch_size=data.batch_size)
            )
    return entries


def _entry(data: TensorDictBase, key: str) -> Any:
    """A lazy stack cannot give a key whose shapes differ, so that comes as a list of its rows'."""
    try:
        return data.get(key)
    except (RuntimeError, AttributeError):
        return [_entry(member, key) for member in data.unbind(0)]


def _all_keys(data: TensorDictBase) -> list[str]:
    """A lazy stack lists only the keys that all of its members have, and would lose the rest."""
    keys = list(data.keys())
    for member in getattr(data, "tensordicts", ()):
        if len(_all_keys(member)) != len(keys):
            raise KeyError(keys)
    return keys
