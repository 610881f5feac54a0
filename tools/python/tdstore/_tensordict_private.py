"""Every use of a name that tensordict keeps private, since any release may change one.

tests/python/test_tensordict_private.py holds each against the public API, and finds uses elsewhere.
"""

from typing import Any

import torch
from tensordict import NonTensorStack, TensorDict
from tensordict.nn import TensorDictParams

# The attributes of a plain TensorDict that the extension reads: a dict, and a torch.Size.
ENTRIES = "_tensordict"
BATCH_SIZE = "_batch_size"

_CPU = torch.device("cpu")
_new_unsafe = TensorDict._new_unsafe


def unchecked(
    entries: dict[Any, Any],
    batch_size: torch.Size,
    device: torch.device | None = _CPU,
    names: list[Any] | None = None,
) -> TensorDict:
    """Takes on trust that the entries are tensors or TensorDicts of this batch size and device."""
    return _new_unsafe(entries, batch_size, device, names, nested=False)


# The extension makes a TensorDict by setting attributes, which is quicker than the call above.
OTHER_ATTRIBUTES = {
    name: value
    for name, value in vars(unchecked({}, torch.Size())).items()
    if name not in (ENTRIES, BATCH_SIZE)
}


def non_tensor_stack(values: list[Any], ndim: int | None) -> NonTensorStack:
    """Stacks the outer `ndim` levels of nested lists. Deeper lists are values."""
    stack: NonTensorStack = NonTensorStack._from_list(values, device=_CPU, ndim=ndim)
    return stack


def params_contents(params: TensorDictParams) -> Any:
    """The TensorDict that holds its parameters themselves."""
    return params._param_td


def tensorclass_parts(instance: Any) -> tuple[Any, dict[str, Any]]:
    """The TensorDict inside a tensorclass, and the fields that are kept outside of it."""
    return instance._tensordict, instance._non_tensordict
