"""What TorchRL's rows are beyond keys and tensors: dimension names, classes and containers.

A store keeps only the keys and tensors. The rest is the rows' *form*, which is JSON, and is None
for a plain TensorDict. Dimensions count from the last, so one form fits a batch of any size.
"""

import sys
import weakref
from typing import Any, TypeAlias

import torch
from tensordict import (
    LazyStackedTensorDict,
    TensorDict,
    TensorDictBase,
    is_tensor_collection,
    is_tensorclass,
)
from tensordict.utils import expand_as_right, is_non_tensor
from torch.utils._pytree import tree_leaves, tree_map

from tdstore._errors import SchemaError, warn
from tdstore._imported import is_named_tuple
from tdstore._torch.tensordict_private import ATTRIBUTES, tensorclass_parts, unchecked

Form: TypeAlias = dict[str, Any] | None

_ENTRIES = ATTRIBUTES.entries if ATTRIBUTES else ""
_CPU = torch.device("cpu")
BARE_KEY = "_-single-tensor-_"  # as in TorchRL's own checkpoints

# A class that is defined inside a function cannot be found by its name.
_classes_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class UnequalRowsError(SchemaError, RuntimeError):
    """TorchRL's users catch the latter."""


def stacked(data: Any) -> Any:
    """To TorchRL, a list is a batch with one row in each item."""
    if not (isinstance(data, list) and data):
        return data
    try:
        if is_tensor_collection(data[0]) or _is_plain_dict(data[0]):
            rows = [as_rows(row, 0, None) for row in data]
            return LazyStackedTensorDict.maybe_dense_stack(rows)
        return tree_map(lambda *leaves: torch.stack(leaves), *data)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UnequalRowsError(
            f"Stacking the elements of the list resulted in an error ({error}); each must be one "
            "row, with the same structure and shapes as the others"
        ) from None


def form_of(data: Any, batch_dims: int, *, splits_stacks: bool) -> Form:
    """With `splits_stacks`, a row's members that differ, such as agents, get their own keys."""

    def describe(value: Any, dims: int) -> Form:
        if is_tensor_collection(value):
            return None if is_non_tensor(value) else describe_group(value, dims)
        if isinstance(value, dict):
            items = [describe(item, dims) for item in value.values()]
            return {"kind": "dict", "keys": list(value), "items": items}
        if not isinstance(value, list | tuple):
            return None
        items = [describe(item, dims) for item in value]
        form = {"kind": "list" if isinstance(value, list) else "tuple", "items": items}
        return form | {"class": _name_of(type(value))} if is_named_tuple(value) else form

    def describe_group(group: Any, dims: int) -> Form:
        if is_tensorclass(group):
            inner = describe_group(tensorclass_parts(group)[0], dims)
            return {"kind": "tensorclass", "class": _name_of(type(group)), "inner": inner}
        own_names = group.names[dims:]
        form = {"names": own_names} if any(own_names) else {}
        if members := getattr(group, "tensordicts", None):
            if group.stack_dim < dims:
                return describe_group(members[0], dims - 1)
            if any(_outline(member) != _outline(members[0]) for member in members):
                items = [describe_group(member, dims) for member in members]
                stack = {"kind": "stack", "dim": group.stack_dim - group.ndim, "items": items}
                return form | stack if splits_stacks else None
        children = {
            name: found
            for name, value in group.items()
            if is_tensor_collection(value) and (found := describe(value, group.ndim))
        }
        return form | {"kind": "tensordict", "children": children} if form or children else None

    if _is_plain_dict(data):
        return None
    return {"kind": "tensor"} if isinstance(data, torch.Tensor) else describe(data, batch_dims)


def as_rows(data: Any, batch_dims: int, form: Form) -> Any:
    """A tensor collection with the store's keys, which shares the memory of `data`."""
    if is_tensor_collection(data):
        return _split(data, form) if has_stacks(form) else data
    if _is_plain_dict(data):
        return TensorDict.from_dict(data, auto_batch_size=True, batch_dims=batch_dims)
    entries = {BARE_KEY: data} if isinstance(data, torch.Tensor) else _nested(data)
    if not (isinstance(entries, dict) and entries):
        raise SchemaError(
            "rows must be a TensorDict, a tensorclass, a tensor, or dicts, lists and tuples of "
            f"tensors, not {data!r:.80}"
        )
    return TensorDict(entries, tree_leaves(data)[0].shape[:batch_dims])


def restore(rows: Any, form: Form) -> Any:
    """The reverse of `as_rows`. Keys that a sampler added stay if the result is a TensorDict."""
    if form is None:
        return rows
    kind = form["kind"]
    if kind == "tensor":
        return rows.get(BARE_KEY)
    if kind == "tensorclass":
        cls = _class_named(form["class"])
        if cls is None or not is_tensorclass(cls):
            return restore(rows, form["inner"])
        added = {"index", "priority_weight"} - cls.__dataclass_fields__.keys()
        return cls.from_tensordict(restore(rows.exclude(*added), form["inner"]))
    if kind == "tensordict":
        for name, child in form["children"].items():
            if (value := rows.get(name, None)) is not None:
                rows.set(name, restore(value, child))
        return _named(rows, form)
    names = [str(key) for key in form.get("keys", range(len(form["items"])))]
    items = [restore(rows.get(name), item) for name, item in zip(names, form["items"], strict=True)]
    if kind == "stack":
        dim = items[0].ndim + 1 + form["dim"]
        stack = LazyStackedTensorDict(*items, stack_dim=dim)
        for name, value in rows.exclude(*names).items():
            for member in items:
                member.set(name, value.clone())
        return _named(stack, form)
    if kind == "dict":
        return dict(zip(form["keys"], items, strict=True))
    if "class" in form and hasattr(cls := _class_named(form["class"]), "_make"):
        return cls._make(items)
    return items if kind == "list" else tuple(items)


def has_stacks(form: Form) -> bool:
    if form is None:
        return False
    below = (form.get("inner"), *form.get("children", {}).values())
    return form["kind"] == "stack" or any(map(has_stacks, below))


def is_tensordict(form: Form) -> bool:
    return form is None or form["kind"] == "tensordict"


def entries_of(rows: Any) -> dict[str, Any] | None:
    """A plain TensorDict's own dict, since its methods take longer than the engine does."""
    return getattr(rows, _ENTRIES) if _ENTRIES and type(rows) is TensorDict else None


def set_index(rows: Any, index: torch.Tensor) -> None:
    entries = entries_of(rows)
    if (entries is None and not isinstance(rows, TensorDictBase)) or rows.is_locked:
        return
    if entries is not None and index.shape == rows.batch_size and rows.device in (None, _CPU):
        entries["index"] = index
    else:
        rows.set("index", index if index.ndim >= rows.ndim else expand_as_right(index, rows))


def _is_plain_dict(value: Any) -> bool:
    """Whether a TensorDict can stand for it, as one that is keyed by strings throughout."""
    return isinstance(value, dict) and all(
        isinstance(key, str | tuple)
        and (_is_plain_dict(item) if isinstance(item, dict) else not _has_tensors(item))
        for key, item in value.items()
    )


def _has_tensors(item: Any) -> bool:
    return isinstance(item, list | tuple) and any(map(torch.is_tensor, tree_leaves(item)))


def _nested(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return {str(place): _nested(item) for place, item in enumerate(value)}
    if not isinstance(value, dict):
        return value
    entries = {str(key): _nested(item) for key, item in value.items()}
    if len(entries) < len(value) or not all(isinstance(key, str | int) for key in value):
        raise SchemaError(f"the keys {list(value)} must be strings or ints that are written apart")
    return entries


def _outline(value: Any) -> Any:
    if members := getattr(value, "tensordicts", None):
        return [_outline(member) for member in members]
    if isinstance(value, torch.Tensor):
        return value.dtype, None if value.is_nested else value.shape
    return None if is_non_tensor(value) else {name: _outline(item) for name, item in value.items()}


def _split(group: Any, form: Form) -> Any:
    if form is None or not has_stacks(form):
        return group
    if form["kind"] == "tensorclass":
        return _split(
            tensorclass_parts(group)[0] if is_tensorclass(group) else group, form["inner"]
        )
    if form["kind"] == "tensordict":
        children = form["children"]
        entries = {name: _split(value, children.get(name)) for name, value in group.items()}
        return unchecked(entries, group.batch_size, None)
    members = group.unbind(group.ndim + form["dim"])
    if len(members) != len(form["items"]):
        raise SchemaError(
            f"the store's rows are stacks of {len(form['items'])} members, but these have "
            f"{len(members)}, in a batch of size {list(group.batch_size)}"
        )
    entries = {
        str(place): _split(member, item)
        for place, (member, item) in enumerate(zip(members, form["items"], strict=True))
    }
    return unchecked(entries, members[0].batch_size, None)


def _named(group: Any, form: dict[str, Any]) -> Any:
    if names := form.get("names"):
        group.names = [None] * (group.ndim - len(names)) + names
    return group


def _name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    _classes_seen[name] = cls
    return name


def _class_named(name: str) -> Any:
    """It imports nothing, so that a store cannot choose what code runs."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type) and (found := _classes_seen.get(name)) is None:
        warn(f"the rows were written as {name!r}; import that class to get them back as it")
    return found
