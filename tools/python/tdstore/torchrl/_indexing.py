"""The kinds of index that a storage takes, and the slots or serials that each one names."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from tdstore._errors import ArgumentError
from tdstore.torchrl._numbering import Integers, Numbering


def is_key(index: Any) -> bool:
    return isinstance(index, str) or (
        isinstance(index, tuple) and bool(index) and all(map(is_key, index))
    )


def gives_view(index: Any) -> bool:
    """Whether this index gives a view of a tensor."""
    if isinstance(index, tuple):
        return all(map(gives_view, index))
    return index is None or index is Ellipsis or isinstance(index, Integral | slice)


def time_part(index: Any) -> Any:
    return index[0] if isinstance(index, tuple) else index


def numbers_at(numbering: Numbering, index: Any, steps: int) -> Integers:
    """Slots or serials, in the shape that the index gives on `steps` steps of time."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(part.cpu().numpy() if torch.is_tensor(part) else part for part in parts)
    if numbering.ndim > 1:
        envs, width = numbering.envs or (1,) * (numbering.ndim - 1), numbering.width
        time = np.arange(0, steps * width, width).reshape(-1, *[1] * len(envs))
        grids = np.broadcast_arrays(time, np.arange(width).reshape(envs))
        return np.asarray(grids[0][parts] + grids[1][parts])
    if parts[0] is Ellipsis or isinstance(parts[0], slice):
        return np.arange(*(slice(None) if parts[0] is Ellipsis else parts[0]).indices(steps))
    array = np.asarray(parts[0])
    if array.dtype == np.bool_ and array.shape == (steps,):
        return np.flatnonzero(array)
    if len(parts) > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ArgumentError(f"{index!r:.80} is not an index into {steps} rows")
    return array.astype(np.int64, copy=False)


def ids_at(numbering: Numbering, index: Any) -> Integers:
    numbers = numbers_at(numbering, index, numbering.steps())
    return numbering.ids_of(numbers, only_slots=isinstance(time_part(index), slice))
