"""Ragged and non-tensor columns on their way out of a store. The extension calls these."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from tensordict import LazyStackedTensorDict, NonTensorData, TensorDictBase

from tdstore import _numpy_output
from tdstore._errors import UnsupportedError
from tdstore._forms import Group
from tdstore._torch.tensordict_private import unchecked
from tdstore._torch.torch_private import jagged_maker
from tdstore._torch.unbuilt_stack import stack_of

# The offsets of a batch's jagged tensors, by their bytes, so that keys of equal lengths share them.
_KnownOffsets = dict[bytes, torch.Tensor]


class _Parts(NamedTuple):
    """A ragged column that no one tensor can hold, until its TensorDict is made a lazy stack."""

    tensors: list[torch.Tensor]
    shape: Sequence[int]
    is_lazy: bool
    known_offsets: _KnownOffsets


def values_column(values: list[Any], shape: Sequence[int]) -> Any:
    if not shape or not values:
        return NonTensorData(values[0] if values else None, batch_size=list(shape), device="cpu")
    return stack_of(_numpy_output.values_column(values, shape), shape)


def _shared(offsets: torch.Tensor, known: _KnownOffsets) -> torch.Tensor:
    # Most batches have one ragged key, so the first offsets are looked at only when more come.
    first = known.setdefault(b"", offsets)
    if first is offsets:
        return offsets
    if len(known) == 1:
        known[first.numpy().tobytes()] = first
    return known.setdefault(offsets.numpy().tobytes(), offsets)


def jagged_column(
    values: torch.Tensor, offsets: torch.Tensor, least: int, most: int, known: _KnownOffsets
) -> Any:
    """For rows that differ in their first dimension at most."""
    return jagged_maker()(values, _shared(offsets, known), least, most)


def ragged_column(
    values: torch.Tensor,
    sizes: torch.Tensor,
    shape: Sequence[int],
    is_lazy: bool,
    known: _KnownOffsets,
) -> Any:
    shapes = sizes.tolist()
    if not shapes:
        return values.view(*shape, *[0] * sizes.shape[1])
    pieces = values.split(list(map(math.prod, shapes)))
    return _column(_Parts(list(map(torch.Tensor.view, pieces, shapes)), shape, is_lazy, known))


def _column(parts: _Parts) -> Any:
    tensors = parts.tensors
    if not parts.shape:
        return tensors[0]
    if parts.is_lazy or len(parts.shape) > 1:
        return parts
    dims = [dim for dim in range(tensors[0].ndim) if len({t.shape[dim] for t in tensors}) > 1]
    if len(dims) > 1:  # the jagged layout has one ragged dimension
        return torch.nested.nested_tensor(tensors, layout=torch.strided, device="cpu")
    dim = dims[0] if dims else 0
    lengths = torch.tensor([0, *(tensor.shape[dim] for tensor in tensors)], device="cpu")
    offsets = _shared(lengths.cumsum(0), parts.known_offsets)
    return torch.nested.nested_tensor_from_jagged(
        torch.cat(tensors, dim), offsets, jagged_dim=dim + 1
    )


def _has_parts(value: Any) -> bool:
    return isinstance(value, _Parts) or (
        isinstance(value, Group) and any(map(_has_parts, value.entries.values()))
    )


def _members(value: Any) -> Sequence[Any]:
    if isinstance(value, _Parts):
        size = math.prod(value.shape[1:])
        return [
            _column(
                value._replace(tensors=value.tensors[start : start + size], shape=value.shape[1:])
            )
            for start in range(0, len(value.tensors), size)
        ]
    if not isinstance(value, Group):
        members: Sequence[Any] = value.unbind(0)
        return members
    columns = {name: _members(entry) for name, entry in value.entries.items()}
    return [
        Group({name: column[i] for name, column in columns.items()}, value.batch_size[1:])
        for i in range(value.batch_size[0])
    ]


def stack_lazily(data: Any) -> Any:
    """Splits the batch along as many of its dimensions as its ragged columns need."""
    if isinstance(data, _Parts):  # of a window, whose steps are no dimension of the TensorDict
        if len(data.shape) > 1:
            raise UnsupportedError(
                "a window of a ragged key whose rows have a batch size needs ragged_as='padded'"
            )
        return _column(data._replace(is_lazy=False))
    if not isinstance(data, Group):
        return data
    if data.batch_size and _has_parts(data):
        stack: TensorDictBase = LazyStackedTensorDict(
            *map(stack_lazily, _members(data)), stack_dim=0
        )
        return stack
    entries = {name: stack_lazily(entry) for name, entry in data.entries.items()}
    return unchecked(entries, torch.Size(data.batch_size))
