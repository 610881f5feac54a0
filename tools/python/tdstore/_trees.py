"""Saving and loading whole TensorDicts."""

import json
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
    is_tensorclass,
)
from tensordict.utils import is_non_tensor

from tdstore import _convert, _native
from tdstore._convert import Key, PathLike
from tdstore._dense import Dense, dense_tensor
from tdstore._errors import ArgumentError, SchemaError
from tdstore._native import Kind
from tdstore._staging import DeviceLike, present_device, with_index
from tdstore._tensordict_private import non_tensor_stack, tensorclass_parts, unchecked


def save(td: Any, path: PathLike, sync: bool = True, *, allow_pickle: bool = False) -> None:
    """Writes a TensorDict, a tensorclass or a nested dict as tensordict's memmap directory.

    An earlier save at `path` is replaced atomically, even if `td` was loaded from it. Any other
    folder that is not empty is refused.

    Args:
        sync: Without it the save is still atomic under a kill, but not after a power loss.
        allow_pickle: Pickle non-tensor values that JSON cannot hold, instead of refusing them.
    """
    if isinstance(td, Mapping) and not isinstance(td, TensorDictBase):
        try:
            td = TensorDict(dict(td), batch_size=[])
        except (KeyError, ValueError, TypeError, RuntimeError) as error:
            raise SchemaError(f"the dict is not a valid TensorDict: {error}") from error
    if not isinstance(td, TensorDictBase) and not is_tensorclass(td):
        raise ArgumentError(
            f"save takes a TensorDict, a tensorclass or a dict, not {type(td).__name__}"
        )
    _native.save(td, _convert.path_text(path), bool(sync), bool(allow_pickle))


def load(
    path: PathLike,
    mode: Literal["r", "r+"] = "r",
    *,
    keys: Iterable[Key] | None = None,
    allow_pickle: bool = False,
    device: DeviceLike | None = None,
) -> TensorDictBase:
    """Maps a memmap directory, a store, a .tdz archive or a consolidated file, without a copy.

    Args:
        mode: With "r", edits stay in this process. With "r+" they reach the files.
        keys: Load only these, each with all that is under it.
        allow_pickle: Open pickled values, which can run any code. Otherwise they are an error.
        device: Copy the tensors there, unless it is the CPU.
    """
    if mode not in ("r", "r+"):
        raise ArgumentError(f"mode must be 'r' or 'r+', not {mode!r}")
    target = present_device("cpu" if device is None else device)
    if target.type != "cpu" and mode == "r+":
        raise ArgumentError(f"edits on '{target}' cannot reach the files, so mode cannot be 'r+'")
    td = _native.load(
        _convert.path_text(path), _convert.selection(keys), mode == "r+", bool(allow_pickle)
    )
    return td if target.type == "cpu" else td.to(with_index(target), non_blocking=False)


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
            raise SchemaError(f"{where} is {dense}, which the format cannot hold")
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
    values = torch.cat(flat) if flat else torch.empty(0, dtype=tensor.dtype)
    sizes = torch.tensor([component.shape for component in components], dtype=torch.int64)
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
    if (text := _convert.json_text(value)) is not None:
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
