"""Any tensor or array, as contiguous bytes on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from tdstore import _native

TOO_WIDE = "a list of integers that fit neither int64 nor uint64"

_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


class Dense(NamedTuple):
    """Contiguous bytes on the CPU, and the dtype that they stand for."""

    array: torch.Tensor | npt.NDArray[Any]
    dtype: str  # torch's name, without "torch."
    is_literal: bool = False

    def tensor(self) -> torch.Tensor:
        """Without a copy."""
        array, dtype = self.array, getattr(torch, self.dtype)
        tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
        return tensor if tensor.dtype == dtype else tensor.view(dtype)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def copied_bytes(value: object) -> int:
    """What a copy of a tensor or an array takes, which for an expanded one is more than it does."""
    if isinstance(value, torch.Tensor):
        return 0 if value.is_nested else value.numel() * value.itemsize
    return value.nbytes if isinstance(value, np.ndarray) else 0


def no_memory(size: int) -> str:
    return f"{size:,} bytes once copied, which do not fit in memory; write less at a time"


def dense_tensor(tensor: torch.Tensor) -> Dense | str:
    """The tensor's values, or what keeps it from being stored."""
    if tensor.is_nested:
        return "a nested tensor"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
        return "a sparse, quantised or meta tensor"
    dtype = dtype_name(tensor.dtype)
    if not _native.is_dtype(dtype):
        return f"a tensor of {tensor.dtype}"
    if not _native.fits_memory(size := copied_bytes(tensor)):
        return no_memory(size)
    # Always a copy, which turns lazy negation, lazy zeros and wrapper classes into plain values.
    try:
        plain = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    except RuntimeError:
        return no_memory(size)
    try:
        plain.copy_(tensor.detach())
    except (RuntimeError, NotImplementedError) as error:
        if not tensor.is_cpu or type(tensor) not in _native.plain_tensor_types:
            return f"a {type(tensor).__name__} that cannot be copied to the CPU ({error})"
        plain = tensor.detach()  # torch has no copy for some dtypes
    return Dense(plain.view(_UNSIGNED.get(plain.itemsize, plain.dtype)).contiguous(), dtype)


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0


def is_literal(value: object) -> bool:
    """Whether it is Python's own numbers, which have no width to keep."""
    while isinstance(value, Sequence) and not isinstance(value, str) and value:
        value = value[0]
    is_number = isinstance(value, int | float | complex) and not isinstance(value, np.generic)
    return is_number or isinstance(value, Sequence)


def _is_integral(value: Any) -> bool:
    if isinstance(value, int | float):
        return isinstance(value, int)
    if isinstance(value, Sequence) and not isinstance(value, memoryview):
        return all(map(_is_integral, value))
    return np.asarray(value).dtype.kind in "biu"


def _stacked(tensors: Sequence[torch.Tensor]) -> Dense | str:
    stacked = torch.stack(list(tensors))
    for i, given in enumerate(tensors):
        is_integer = given.dtype != stacked.dtype and not (
            given.is_floating_point() or given.is_complex()
        )
        if is_integer and not torch.equal(stacked[i].to(given.dtype), given):
            return f"a list of tensors whose common {stacked.dtype} rounds its integers; cast them"
    return dense_tensor(stacked)


def _rounds_integers(given: Any, array: npt.NDArray[Any]) -> bool:
    """NumPy makes float64 of a list that has both 64-bit integers and floats."""
    if array.dtype != np.float64 or not (np.abs(array) >= 2**53).any():
        return False
    pairs = zip(np.array(given, object).flat, array.ravel().tolist(), strict=True)
    return any(isinstance(exact, int | np.integer) and int(exact) != kept for exact, kept in pairs)


def dense_array(value: object) -> Dense | str:
    # Looking at each item of a long list of numbers would take longer than converting it.
    is_list_of_arrays = isinstance(value, list | tuple) and value and is_array(value[0])
    arrays: Any = value if is_list_of_arrays else [value]
    has_masks = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, arrays)))
    if has_masks and any(map(np.ma.is_masked, arrays)):
        return "a masked array with elements missing; fill them first"
    # Arrays of unequal shapes are refused below, before any copy.
    is_large = not _native.fits_memory(len(arrays) * copied_bytes(arrays[0]))
    if is_large and not _native.fits_memory(size := sum(map(copied_bytes, arrays))):
        return no_memory(size)
    try:
        if isinstance(value, list | tuple) and value and all(map(torch.is_tensor, value)):
            return _stacked(value)  # NumPy refuses many tensors
        array = np.asarray(value)
        # NumPy makes floats of int64 and uint64 together.
        if array.dtype.kind == "f" and array.size and _is_integral(value):
            exact = [int(number) for number in np.array(value, object).flat]
            if min(exact) < 0 and max(exact) >= 2**63:
                return TOO_WIDE
            dtype = "int64" if max(exact) < 2**63 else "uint64"
            array = np.array(exact, dtype).reshape(array.shape)
        elif (
            isinstance(value, list | tuple)
            and not is_literal(value)
            and _rounds_integers(value, array)
        ):
            return "a list whose common dtype, float64, rounds its integers; cast them"
    except (ValueError, TypeError, RuntimeError):
        return f"a {type(value).__name__} that is not one array"
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        return f"a value of type {type(value).__name__}, which is not numbers that torch can hold"
    # By name, for the native byte order. NumPy has two equal uint64s, and torch knows only one.
    name = array.dtype.name
    try:
        array = np.array(array, dtype=name, order="C").view(name)
    except MemoryError:
        return no_memory(array.nbytes)
    return Dense(
        torch.from_numpy(array) if array.dtype.kind == "c" else array,
        name,
        is_literal(value),
    )
