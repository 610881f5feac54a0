"""The uncommon forms of rows. The extension reads plain TensorDicts, dicts and tensors itself."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import NonTensorData, TensorDictBase, is_tensorclass
from tensordict.utils import is_non_tensor

from tdstore._convert import key_names
from tdstore._dense import dense_array, dense_tensor
from tdstore._errors import SchemaError
from tdstore._pieces import from_non_tensor, from_rows
from tdstore._tensordict_private import tensorclass_parts, unchecked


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


def for_store(value: Any, batch_rank: int, is_values: bool | None) -> Any:
    """A plain TensorDict, a dict, Dense or Pieces, None to leave it out, or else its description.

    `is_values` is None unless the store has the key as non-tensor values or as ragged.
    """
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
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "OSTU"
        if not isinstance(dense, str) or not (may_be_pieces or is_array):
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
