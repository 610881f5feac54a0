"""Saving and loading whole TensorDicts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tdstore import _convert, _native
from tdstore._convert import Key, PathLike
from tdstore._dense import dense_array, from_other_library
from tdstore._dtypes import stored_name
from tdstore._errors import ArgumentError, SchemaError
from tdstore._forms import Part
from tdstore._imported import is_from_tensordict, is_named_tuple, is_tensor
from tdstore._input import nest
from tdstore._native import Kind
from tdstore._output import Batch, OutputName
from tdstore._parts import value_part

if TYPE_CHECKING:
    from tdstore._torch.staging import DeviceLike


def save(td: Any, path: PathLike, *, sync: bool = True, allow_pickle: bool = False) -> None:
    """Writes a TensorDict, a tensorclass or a nested dict as tensordict's memmap directory.

    An earlier save at `path` is replaced atomically, even if `td` was loaded from it. Any other
    folder that is not empty is refused.

    Args:
        sync: Without it the save is still atomic under a kill, but not after a power loss.
        allow_pickle: Pickle non-tensor values that JSON cannot hold, instead of refusing them.
    """
    if is_named_tuple(td):
        td = _with_dicts(td)
    if not isinstance(td, Mapping) and not is_from_tensordict(td):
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
    output: OutputName = "torch",
) -> Batch:
    """Maps a memmap directory, a store, a .tdz archive or a consolidated file, without a copy.

    Args:
        mode: With "r", edits stay in this process. With "r+" they reach the files.
        keys: Load only these, each with all that is under it.
        allow_pickle: Open pickled values, which can run any code. Otherwise they are an error.
        device: Copy the tensors there, unless it is the CPU.
        output: As for `open`. With "numpy", lazy stacks and nested tensors are lists.
    """
    if mode not in ("r", "r+"):
        raise ArgumentError(f"mode must be 'r' or 'r+', not {mode!r}")
    target = None if device is None else _other_device(device, mode, output)
    td = _native.load(
        _convert.path_text(path), _convert.selection(keys), mode == "r+", bool(allow_pickle), output
    )
    return td if target is None else td.to(target, non_blocking=False)


def _other_device(device: DeviceLike, mode: str, output: OutputName) -> Any:
    """None for the CPU."""
    if output == "numpy":
        raise ArgumentError("NumPy arrays have no device; leave out device=, or output='numpy'")
    from tdstore._torch.staging import present_device, with_index

    if (target := present_device(device)).type == "cpu":
        return None
    if mode == "r+":
        raise ArgumentError(f"edits on '{target}' cannot reach the files, so mode cannot be 'r+'")
    return with_index(target)


def _with_dicts(value: Any) -> Any:
    items = value._asdict() if is_named_tuple(value) else value
    return {key: _with_dicts(item) for key, item in items.items()} if type(items) is dict else items


def describe(value: Any, where: str, allow_pickle: bool) -> Part:
    """The extension calls this to save anything but a plain tensor or array.

    The usual values of a dict become what a TensorDict would make of them, but without torch.
    """
    if is_from_tensordict(value) or (is_tensor(value) and value.is_nested):
        from tdstore._torch import parts

        if not is_tensor(value := parts.as_tensor(value, where)) or value.is_nested:
            return parts.describe(value, where, allow_pickle)
    if isinstance(value, Mapping):
        return Part(Kind.dict, children=nest(value))
    if value is None or isinstance(value, str | bytes):
        return value_part(Kind.single, value, (), where, allow_pickle)
    if type(value) is list and value and all(isinstance(item, str) for item in value):
        return value_part(Kind.value_stack, value, [len(value)], where, allow_pickle)
    value = from_other_library(value)
    if not (is_tensor(value) or _is_numbers(value)):
        from tdstore._torch import parts

        return describe(parts.as_entry(value, where), where, allow_pickle)
    if isinstance(dense := dense_array(value), str):
        raise SchemaError(f"{where} cannot be saved, because it is {dense}")
    is_python_float = dense.is_literal and dense.array.dtype == np.float64
    return Part(Kind.tensor, array=dense.array.astype("f4") if is_python_float else dense.array)


def _is_numbers(value: Any, depth: int = 0) -> bool:
    if type(value) is list and depth < _native.max_rank:
        return all(_is_numbers(item, depth + 1) for item in value)
    if isinstance(value, np.ndarray | np.generic) and depth == 0:
        return stored_name(value.dtype) is not None
    return type(value) in (bool, int, float)
