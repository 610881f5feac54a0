"""Saving and loading whole TensorDicts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tdstore import _convert, _native
from tdstore._convert import Key, PathLike
from tdstore._dense import dense_array, from_other_library
from tdstore._dtypes import stored_name
from tdstore._errors import ArgumentError, SchemaError
from tdstore._forms import Part, Pieces
from tdstore._imported import defaults_to_float32, is_from_tensordict, is_named_tuple, is_tensor
from tdstore._input import nest, with_dicts
from tdstore._native import Kind
from tdstore._output import Batch, OutputName
from tdstore._parts import value_part
from tdstore._pieces import from_items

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
        td = with_dicts(td)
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


def describe(value: Any, where: str, allow_pickle: bool) -> Part:
    """The extension calls this to save anything but a plain tensor or array."""
    if is_from_tensordict(value) or (is_tensor(value) and value.is_nested):
        from tdstore._torch import parts

        if not is_tensor(value := parts.as_tensor(value, where)) or value.is_nested:
            return parts.describe(value, where, allow_pickle)
    if (part := _usual_part(from_other_library(value), where, allow_pickle)) is not None:
        return part
    try:
        from tdstore._torch import parts
    except ModuleNotFoundError:
        raise SchemaError(
            f"{where} is a {type(value).__name__} that only tensordict can save; give arrays in "
            "nested dicts, or run: pip install torch tensordict"
        ) from None
    return describe(parts.as_entry(value, where), where, allow_pickle)


def _usual_part(value: Any, where: str, allow_pickle: bool) -> Part | None:
    """What a TensorDict would make of a dict's usual values, but without torch."""
    if isinstance(value, Mapping):
        with suppress(SchemaError):
            return Part(Kind.dict, children=nest(value))
    if value is None or isinstance(value, str | bytes):
        return value_part(Kind.single, value, (), where, allow_pickle)
    items = value if type(value) is list else ()
    if items and all(isinstance(item, str) for item in items):
        return value_part(Kind.value_stack, value, [len(items)], where, allow_pickle)
    # With pickles allowed, a list of arrays stays the non-tensor stack that tensordict makes of it.
    are_arrays = items and not allow_pickle and all(isinstance(item, np.ndarray) for item in items)
    pieces = from_items([len(items)], list(items)) if are_arrays else None
    if isinstance(pieces, Pieces) and not pieces.is_values:
        return Part(Kind.ragged, children={"values": pieces.data.array, "sizes": pieces.sizes})
    if not (is_tensor(value) or _is_numbers(value)):
        return None
    if isinstance(dense := dense_array(value), str):
        if items:
            return None
        raise SchemaError(f"{where} cannot be saved, because it is {dense}")
    if not dense.is_literal or dense.array.dtype != np.float64:
        return Part(Kind.tensor, array=dense.array)
    return Part(Kind.tensor, array=dense.array.astype("f4")) if defaults_to_float32() else None


def _is_numbers(value: Any, depth: int = 0) -> bool:
    if type(value) is list and depth < _native.max_rank:
        return all(_is_numbers(item, depth + 1) for item in value)
    if isinstance(value, np.ndarray | np.generic) and depth == 0:
        return stored_name(value.dtype) is not None
    return type(value) in (bool, int, float)
