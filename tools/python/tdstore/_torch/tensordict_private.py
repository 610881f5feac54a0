"""Every use of a name that tensordict keeps private, each beside the public way.

Any release may change such a name, so each is tried on a small case before it is trusted.
tests/python/test_private_interfaces.py holds both ways to the same results.
"""

import dataclasses
from typing import Any, NamedTuple

import torch

from tdstore._imported import fast_path, require

require("tensordict")

from tensordict import (  # noqa: E402
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    UnbatchedTensor,
)

_CPU = torch.device("cpu")


def _checked_new_unsafe() -> Any:
    size = torch.Size([1])
    entries: Any = {"a": torch.zeros(1, device="cpu")}
    made = TensorDict._new_unsafe(entries, size, _CPU, ["n"], nested=False)
    holds = made["a"] is entries["a"] and (made.batch_size, made.device) == (size, _CPU)
    # So that an attribute which a later release adds is noticed. Some come with the first write.
    made["b"] = entries["a"]
    lacks_none = all(hasattr(made, name) for name in vars(TensorDict(entries, size, _CPU)))
    return TensorDict._new_unsafe if holds and lacks_none and made.names == ["n"] else None


_new_unsafe = fast_path(_checked_new_unsafe)


def _fitted(value: Any, batch_size: torch.Size) -> Any:
    """A saved UnbatchedTensor comes back as a plain tensor, which the constructor would refuse."""
    is_dense = isinstance(value, torch.Tensor) and not value.is_nested
    is_unbatched = is_dense and value.shape[: len(batch_size)] != batch_size
    return UnbatchedTensor(value) if is_unbatched else value


def unchecked(
    entries: dict[Any, Any],
    batch_size: torch.Size,
    device: torch.device | None = _CPU,
    names: list[Any] | None = None,
) -> TensorDict:
    """Takes on trust that the entries are tensors or TensorDicts of this batch size and device."""
    if _new_unsafe is None:
        entries = {name: _fitted(value, batch_size) for name, value in entries.items()}
        return TensorDict(entries, batch_size, device, names, non_blocking=True)
    made: TensorDict = _new_unsafe(entries, batch_size, device, names, nested=False)
    return made


class Attributes(NamedTuple):
    """The extension reads and sets a plain TensorDict's attributes, which is quicker than calls."""

    entries: str  # the name of a dict
    batch_size: str  # the name of a torch.Size
    others: dict[str, Any]  # those of a new one, which all can share


def _checked_attributes() -> Attributes | None:
    size, tensor = torch.Size([1]), torch.zeros(1, device="cpu")
    others = dict(vars(_new_unsafe({"a": tensor}, size, _CPU, None, nested=False)))
    entries, batch_size = others.pop("_tensordict"), others.pop("_batch_size")
    holds = type(entries) is dict and entries["a"] is tensor and batch_size == size
    are_constant = all(v is None or isinstance(v, bool | torch.device) for v in others.values())
    return Attributes("_tensordict", "_batch_size", others) if holds and are_constant else None


ATTRIBUTES: Attributes | None = fast_path(_checked_attributes)


def _checked_from_list() -> Any:
    made = NonTensorStack._from_list([[["a"], ["b"]]], device=_CPU, ndim=2)
    holds = made.batch_size == (1, 2) and made.tolist() == [[["a"], ["b"]]]
    return NonTensorStack._from_list if holds else None


_from_list = fast_path(_checked_from_list)


def non_tensor_stack(values: list[Any], ndim: int) -> Any:
    """Stacks the outer `ndim` levels of nested lists. Deeper lists are values."""
    if _from_list is not None:
        return _from_list(values, device=_CPU, ndim=ndim)
    if ndim > 1:
        return NonTensorStack(*(non_tensor_stack(inner, ndim - 1) for inner in values))
    return NonTensorStack(*(NonTensorData(value, batch_size=[], device=_CPU) for value in values))


def _checked_linked_list() -> Any:
    from tensordict.utils import LinkedList

    stack = non_tensor_stack(["a", "b"], 1)
    is_its_type = type(stack.tolist(as_linked_list=True)) is LinkedList
    LinkedList(["a", "b"], td=stack)[0] = "c"
    return LinkedList if is_its_type and stack.tolist() == ["c", "b"] else None


# What `tensordict[key]` gives for a stack: a list that writes back to it.
linked_list = fast_path(_checked_linked_list)


def params_contents(params: Any) -> Any:
    """A TensorDict that holds the very parameters of a TensorDictParams."""
    found = fast_path(lambda: params._param_td)
    if found is not None:
        return found
    entries = {
        name: params_contents(value) if isinstance(value, type(params)) else value
        for name, value in params.items()
    }
    return unchecked(entries, params.batch_size, None)


def tensorclass_parts(instance: Any) -> tuple[Any, dict[str, Any]]:
    """The TensorDict inside a tensorclass, and the fields that are kept outside of it."""
    found = fast_path(lambda: (instance._tensordict, instance._non_tensordict))
    if found is not None:
        return found[0], found[1]
    if (members := getattr(instance, "tensordicts", None)) is not None:
        return LazyStackedTensorDict(*members, stack_dim=instance.stack_dim), {}
    inner = unchecked(dict(instance.items()), instance.batch_size, None)
    names = (field.name for field in dataclasses.fields(instance))
    return inner, {name: getattr(instance, name) for name in names if name not in inner.keys()}  # noqa: SIM118
