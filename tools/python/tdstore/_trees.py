"""Saving and loading whole TensorDicts."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from tensordict import TensorDict, TensorDictBase, is_tensorclass

from tdstore import _convert, _native
from tdstore._convert import Key, PathLike
from tdstore._errors import ArgumentError, SchemaError
from tdstore._staging import DeviceLike, present_device, with_index


def save(td: Any, path: PathLike, *, sync: bool = True, allow_pickle: bool = False) -> None:
    """Writes a TensorDict, a tensorclass or a nested dict as tensordict's memmap directory.

    An earlier save at `path` is replaced atomically, even if `td` was loaded from it. Any other
    folder that is not empty is refused.

    Args:
        sync: Without it the save is still atomic under a kill, but not after a power loss.
        allow_pickle: Pickle non-tensor values that JSON cannot hold, instead of refusing them.
    """
    if isinstance(td, Mapping) and not isinstance(td, TensorDictBase):
        try:
            with torch.device("cpu"):  # for the tensors that it makes of lists and arrays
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
