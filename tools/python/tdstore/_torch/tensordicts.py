"""tensordict's objects on their way into a store."""

import dataclasses
import math
from typing import Any

import torch
from tensordict import (
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
    UnbatchedTensor,
    is_tensorclass,
)
from tensordict.nn import TensorDictParams
from tensordict.utils import is_non_tensor

from tdstore._errors import ArgumentError
from tdstore._forms import Dense, Group, Pieces, Unset
from tdstore._pieces import from_items, split_rows
from tdstore._torch.tensordict_private import params_contents, tensorclass_parts
from tdstore._torch.tensors import dense_tensor


def for_store(value: Any, batch_rank: int) -> Group | Dense | Pieces | str:
    """A string describes what cannot be stored."""
    if isinstance(value, UnbatchedTensor):
        if batch_rank > 0:
            return (
                "an UnbatchedTensor, which has no rows; expand it to the batch size, or leave "
                "it out"
            )
        array = dense_tensor(unbatched_tensor(value))
        return array if isinstance(array, str) else Dense(array)
    if is_non_tensor(value):
        return _from_non_tensor(value)
    try:
        return Group(_entries(value), tuple(value.batch_size))
    except KeyError:
        return "a lazy stack whose members differ in keys"


def unbatched_tensor(value: Any) -> torch.Tensor:
    """Older releases wrap the tensor in a tensorclass."""
    tensor: torch.Tensor = value if isinstance(value, torch.Tensor) else value.data
    return tensor


def own_entries(model: Any, where: str) -> dict[str, Any]:
    """Those of a model's weights, never copies."""
    if isinstance(model, TensorDictParams):
        model = params_contents(model)
    if is_tensorclass(model):
        model = tensorclass_parts(model)[0]
    if not isinstance(model, TensorDict):
        raise ArgumentError(
            f"{where} is a {type(model).__name__}, which has no tensors of its own to overwrite; "
            "use a plain TensorDict"
        )
    return dict(model.items())


def for_publishing(model: Any) -> Any:
    return params_contents(model) if isinstance(model, TensorDictParams) else model


def _from_non_tensor(value: Any) -> Pieces | str:
    shape = list(value.batch_size)
    if not isinstance(value, NonTensorStack):
        return from_items(shape, [value.data] * math.prod(shape))
    if (split := split_rows(value.tolist(), len(shape))) is None:
        return "a stack of non-tensor data whose lists do not have its batch size"
    return from_items(shape, split[1])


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
                Unset(tuple(data.batch_size))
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
