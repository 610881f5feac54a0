"""Tensors that notice edits.

A stock storage gives views of its rows, so `buffer["seen"][index] = True` edits the buffer. A store
gives copies, on which such an edit would be lost.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from tensordict import is_tensor_collection
from torch.utils._pytree import tree_map

from tdstore._errors import warn

# It is given the edit to run, and returns the edit's result.
Editor: TypeAlias = Callable[[Callable[[], Any]], Any]

_OPERATORS = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
_SPECIAL_EDITS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
_KEEP_VALUES = {"requires_grad_", "share_memory_", "detach_", "squeeze_", "unsqueeze_"}


class Column(torch.Tensor):
    """Its views are columns too. Every other result, and a pickle, is a plain tensor."""

    _editor: Editor

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            run: Callable[[], Any] = partial(function, *args, **kwargs)
            for editor in {target._editor for target in _edited(function, args, kwargs)}:
                run = partial(editor, run)
            result = run()
            is_base = getattr(getattr(function, "__self__", None), "__name__", "") == "_base"
            if is_base or not (args and isinstance(args[0], Column)):
                return result
            if type(result) is tuple:
                return tuple(args[0]._adopt(item) for item in result)
            return args[0]._adopt(result)

    def _adopt(self, result: Any) -> Any:
        if type(result) is not torch.Tensor:
            return result
        try:
            is_view = result.untyped_storage().data_ptr() == self.untyped_storage().data_ptr()
        except RuntimeError:  # it is sparse, or inside vmap
            return result
        return column(result, self._editor) if is_view else result

    def _plain(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(torch.Tensor)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, _: Any) -> torch.Tensor:
        return self._plain().clone()

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._plain())


def column(value: Any, editor: Editor) -> Any:
    if type(value) is not torch.Tensor or value.is_nested or value.requires_grad:
        return value
    made = value.as_subclass(Column)
    made._editor = editor
    return made


def as_copy(rows: Any) -> Any:
    """The same rows, which warn if they are edited in place."""
    wrap = partial(column, editor=_warn_of_copy)
    if is_tensor_collection(rows):
        return rows.apply(wrap, filter_empty=False)
    return tree_map(wrap, rows)


def _warn_of_copy(edit: Callable[[], Any]) -> Any:
    warn(
        "this edit changes only a copy of the buffer's rows; to change the buffer, assign "
        "buffer[index] = rows or edit buffer[key], and to avoid this warning, clone() them first"
    )
    return edit()


def _edited(function: Any, args: Any, kwargs: dict[str, Any]) -> list[Column]:
    name = getattr(function, "__name__", "")
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in _KEEP_VALUES
    if is_in_place or name in _SPECIAL_EDITS or kwargs.get("inplace"):
        targets = args[0] if args else kwargs.get("tensor")  # torch.nn.init passes it by name
    else:
        targets = kwargs.get("out")
    listed = targets if isinstance(targets, list | tuple) else [targets]
    return [target for target in listed if isinstance(target, Column)]
