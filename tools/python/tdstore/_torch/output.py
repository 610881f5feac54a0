"""Results as tensors in TensorDicts."""

from collections.abc import Sequence
from typing import Any

import torch

from tdstore._dtypes import NDArray
from tdstore._torch.parts import build
from tdstore._torch.tensordict_private import TensorDict, unchecked
from tdstore._torch.tensors import dtype_named, to_tensor
from tdstore._torch.variable import jagged_column, ragged_column, stack_lazily, values_column

__all__ = ["array", "dtype", "group", "shape", "stack"]
# The extension calls these too.
__all__ += ["build", "jagged_column", "ragged_column", "stack_lazily", "values_column"]


def dtype(name: str) -> torch.dtype:
    return dtype_named(name)


def array(bits: NDArray, dtype_name: str) -> torch.Tensor:
    return to_tensor(bits, dtype_name)


def shape(sizes: Sequence[int]) -> torch.Size:
    return torch.Size(sizes)


def group(entries: dict[str, Any], batch_size: Sequence[int]) -> TensorDict:
    return unchecked(entries, torch.Size(batch_size))


def stack(rows: list[Any]) -> Any:
    return TensorDict.maybe_dense_stack(rows)
