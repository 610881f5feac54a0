"""A NonTensorStack that makes its members only when they are needed.

A member is several Python objects, which cost far more than reading its string. Most batches only
carry their text along, or read it as a list.
"""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NonTensorStack

from tdstore._imported import fast_path
from tdstore._torch.tensordict_private import linked_list, non_tensor_stack

_CPU = torch.device("cpu")
_own = object.__getattribute__


class _Unbuilt(NonTensorStack):
    """It turns into a plain NonTensorStack when any attribute but a few is asked for."""

    def __new__(cls, *members: Any, **options: Any) -> Any:
        return NonTensorStack(*members, **options)  # for code that calls type(stack)(...)

    def __getattribute__(self, name: str) -> Any:
        known = _own(self, "__dict__").get("known", {})
        if name in known:
            return known[name]
        return _own(self, name) if name == "tolist" else getattr(_build(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_build(self), name, value)

    def tolist(self, **options: Any) -> Any:
        values, ndim = _own(self, "__dict__").get("contents", (None, 0))
        if ndim == 1 and not options:
            return list(values)
        if ndim == 1 and options == {"as_linked_list": True} and linked_list is not None:
            return linked_list(values, td=self)
        return NonTensorStack.tolist(_build(self), **options)


_Unbuilt.__name__ = "NonTensorStack"  # which printing a batch shows


def _build(stack: Any) -> Any:
    state = _own(stack, "__dict__")
    if (contents := state.get("contents")) is not None:
        built = vars(non_tensor_stack(*contents))
        # Of two threads, only one may give the stack its members.
        with state.get("lock", threading.Lock()):
            if "contents" in state:
                state.update(built)
                object.__setattr__(stack, "__class__", NonTensorStack)
                del state["contents"], state["known"], state["lock"]
    return stack


def _unbuilt(values: list[Any], shape: Sequence[int]) -> Any:
    stack = object.__new__(_Unbuilt)
    size = torch.Size(shape)
    known = {"__class__": NonTensorStack, "batch_size": size, "shape": size, "device": _CPU}
    _own(stack, "__dict__").update(
        contents=(values, len(shape)), known=known, lock=threading.Lock()
    )
    return stack


def _checked_unbuilt() -> Any:
    stack, built = _unbuilt(["a", "b"], [2]), non_tensor_stack(["a", "b"], 1)
    holds = stack[1].data == "b" and type(stack) is NonTensorStack and stack.device == _CPU
    return _unbuilt if holds and vars(stack).keys() >= vars(built).keys() else None


_make = fast_path(_checked_unbuilt)


def stack_of(values: list[Any], shape: Sequence[int]) -> Any:
    """`values` are nested lists of that shape, which the stack takes over."""
    return non_tensor_stack(values, len(shape)) if _make is None else _make(values, shape)
