"""The uncommon nodes of a saved TensorDict, both ways. The extension calls these."""

import json
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorDictBase,
    UnbatchedTensor,
    is_tensorclass,
)
from tensordict.utils import is_non_tensor

from tdstore._dense import Dense, dense_tensor
from tdstore._errors import SchemaError, warn
from tdstore._json import json_text
from tdstore._native import Kind
from tdstore._tensordict_private import non_tensor_stack, tensorclass_parts, unchecked


class Part(NamedTuple):
    """One node of a tree, on its way to or from the extension."""

    kind: Kind
    shape: Sequence[int] = ()
    children: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    dim: int = 0
    dim_names: Sequence[Any] = ()  # each a string or None
    text: bytes = b""
    is_pickled: bool = False
    is_metadata: bool = False
    tensor: Dense | None = None


def describe(value: Any, where: str, allow_pickle: bool) -> Part:
    """What the extension needs to save anything but a plain tensor."""
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            return _describe_ragged(value)
        dense = dense_tensor(value)
        if isinstance(dense, str):
            raise SchemaError(f"{where} cannot be saved, because it is {dense}")
        if isinstance(value, UnbatchedTensor):
            warn(
                f"{where} is an UnbatchedTensor, which the format cannot mark, so it will load as "
                "an ordinary tensor; wrap it again after loading"
            )
        return Part(Kind.tensor, tensor=dense)
    if is_non_tensor(value):
        return _describe_non_tensor(value, where, allow_pickle)
    if is_tensorclass(value):
        inner, others = tensorclass_parts(value)
        fields = {
            name: NonTensorData(field, batch_size=value.batch_size)
            for name, field in others.items()
            if field is not None
        }
        part = describe(inner, where, allow_pickle)
        return part._replace(children=part.children | fields) if part.kind == Kind.dict else part
    if not isinstance(value, TensorDictBase):
        raise SchemaError(f"{where} is a {type(value).__name__}, which the format cannot hold")
    if isinstance(value, LazyStackedTensorDict):
        members = {str(i): member for i, member in enumerate(value.tensordicts)}
        name = value.names[value.stack_dim]
        return Part(Kind.stack, value.batch_size, members, value.stack_dim, [name] if name else [])
    names = value.names if any(name is not None for name in value.names) else []
    return Part(Kind.dict, value.batch_size, dict(value.items()), dim_names=names)


def _describe_ragged(tensor: torch.Tensor) -> Part:
    components = tensor.detach().unbind(0)
    flat = [component.reshape(-1) for component in components]
    values = torch.cat(flat) if flat else torch.empty(0, dtype=tensor.dtype, device="cpu")
    sizes = torch.tensor(
        [component.shape for component in components], dtype=torch.int64, device="cpu"
    )
    return Part(
        Kind.ragged,
        children={"values": values, "sizes": sizes.reshape(len(components), tensor.dim() - 1)},
    )


def _describe_non_tensor(entry: Any, where: str, allow_pickle: bool) -> Part:
    is_stack = isinstance(entry, NonTensorStack)
    value = entry.tolist() if is_stack else entry.data
    part = Part(
        Kind.value_stack if is_stack else Kind.single,
        entry.batch_size,
        is_metadata=isinstance(entry, MetaData),
    )
    if (text := json_text(value)) is not None:
        return part._replace(text=text)
    if not allow_pickle:
        raise SchemaError(
            f"{where} holds a value that JSON cannot; convert it, or pass allow_pickle=True"
        )
    return part._replace(text=pickle.dumps(value if is_stack else {"data": value}), is_pickled=True)


class _PickledFields(NamedTuple):
    values: dict[str, Any]


def build(part: Part) -> Any:
    """The stock object for anything but a plain tensor or TensorDict."""
    children = list(part.children.values())
    if part.kind == Kind.dict:
        entries: dict[Any, Any] = {
            name: child
            for name, child in part.children.items()
            if not isinstance(child, _PickledFields)
        }
        for fields in (child for child in children if isinstance(child, _PickledFields)):
            entries |= {
                name: NonTensorData(value, batch_size=part.shape)
                for name, value in fields.values.items()
            }
        return unchecked(entries, torch.Size(part.shape), names=list(part.dim_names) or None)
    if part.kind == Kind.stack:
        stack = NonTensorStack if is_non_tensor(children[0]) else LazyStackedTensorDict
        return stack(*children, stack_dim=part.dim, stack_dim_name=next(iter(part.dim_names), None))
    if part.kind == Kind.ragged:
        return _build_ragged(*children)
    if part.kind == Kind.jagged:
        return torch.nested.nested_tensor_from_jagged(*children, jagged_dim=part.dim)  # type: ignore[misc]
    value = pickle.loads(part.text) if part.is_pickled else json.loads(part.text)
    if part.kind == Kind.pickled_fields:
        return _PickledFields(value)
    if part.kind == Kind.value_stack:
        return non_tensor_stack(value, len(part.shape) or None)
    holder = MetaData if part.is_metadata else NonTensorData
    return holder(value["data"] if part.is_pickled else value, batch_size=part.shape, device="cpu")


def _build_ragged(values: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    # A copy, because torch trusts the sizes, and the file could change under a mapping.
    sizes = sizes.clone()
    counts = sizes.prod(1)
    inner = torch.cat([sizes[:, 1:].clamp(min=1), torch.ones_like(sizes[:, :1])], 1)
    strides = inner.flip(1).cumprod(1).flip(1).contiguous()
    return torch._nested_view_from_buffer(values, sizes, strides, counts.cumsum(0) - counts)
