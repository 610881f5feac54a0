"""The uncommon nodes of a saved TensorDict, both ways. The extension calls these."""

from typing import Any

import tensordict
import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    UnbatchedTensor,
    is_tensorclass,
)
from tensordict.utils import is_non_tensor

from tdstore._errors import SchemaError, warn
from tdstore._forms import Part
from tdstore._native import Kind
from tdstore._parts import entries_and_fields, value_of, value_part
from tdstore._torch.tensordict_private import non_tensor_stack, tensorclass_parts, unchecked
from tdstore._torch.tensordicts import unbatched_tensor
from tdstore._torch.torch_private import strided_nested

# Releases before 0.9 have no such class.
_MetaData: Any = getattr(tensordict, "MetaData", None)


def as_entry(value: Any, where: str) -> Any:
    """What a TensorDict makes of a value that is put into it."""
    try:
        with torch.device("cpu"):  # for the tensors that it makes of lists and arrays
            return TensorDict({"value": value}, batch_size=[]).get("value")
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise SchemaError(f"{where} cannot be a TensorDict's entry: {error}") from error


def as_tensor(value: Any, where: str) -> Any:
    if not isinstance(value, UnbatchedTensor):
        return value
    warn(
        f"{where} is an UnbatchedTensor, which the format cannot mark, so it will load as "
        "an ordinary tensor; wrap it again after loading"
    )
    return unbatched_tensor(value)


def describe(value: Any, where: str, allow_pickle: bool) -> Part:
    """What the extension needs to save a nested tensor, or one of tensordict's objects."""
    if isinstance(value, torch.Tensor):
        return _describe_ragged(value)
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
    kind, value = (Kind.value_stack, entry.tolist()) if is_stack else (Kind.single, entry.data)
    part = value_part(kind, value, entry.batch_size, where, allow_pickle)
    return part._replace(is_metadata=isinstance(entry, _MetaData or ()))


def build(part: Part) -> Any:
    """The stock object for anything but a plain tensor or TensorDict."""
    children = list(part.children.values())
    if part.kind == Kind.dict:
        entries, fields = entries_and_fields(part)
        entries |= {name: NonTensorData(v, batch_size=part.shape) for name, v in fields.items()}
        return unchecked(entries, torch.Size(part.shape), names=list(part.dim_names) or None)
    if part.kind == Kind.stack:
        stack = NonTensorStack if is_non_tensor(children[0]) else LazyStackedTensorDict
        return stack(*children, stack_dim=part.dim, stack_dim_name=next(iter(part.dim_names), None))
    if part.kind == Kind.ragged:
        # A copy, because torch trusts the sizes, and the file could change under a mapping.
        return strided_nested(children[0], children[1].clone())
    if part.kind == Kind.jagged:
        return torch.nested.nested_tensor_from_jagged(*children, jagged_dim=part.dim)  # type: ignore[misc]
    value = value_of(part)
    if part.kind == Kind.pickled_fields:
        return value
    if part.kind == Kind.value_stack:
        return non_tensor_stack(value, len(part.shape) or _box_rank(value))
    holder = _MetaData if part.is_metadata and _MetaData else NonTensorData
    return holder(value, batch_size=part.shape, device="cpu")


def _box_rank(values: list[Any]) -> int:
    """How many levels of the nested lists have equal lengths, for a file that does not say."""
    are_lists = bool(values) and all(isinstance(value, list) and value for value in values)
    if not are_lists or len(set(map(len, values))) > 1:
        return 1
    return 1 + _box_rank([item for value in values for item in value])
