"""Any tensor or array, as contiguous bytes on the CPU."""

import array as python_array
from collections.abc import Sequence
from typing import Any

import numpy as np

from tdstore import _native
from tdstore._dtypes import NDArray, stored_name
from tdstore._forms import Dense, no_memory
from tdstore._imported import is_tensor

TOO_WIDE = "a list of integers that fit neither int64 nor uint64"


def copied_bytes(value: Any) -> int:
    """What a copy of a tensor or an array takes, which for an expanded one is more than it does."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    return value.numel() * value.itemsize if is_tensor(value) and not value.is_nested else 0


def is_array(value: Any) -> bool:
    return (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim > 0


def from_other_library(value: Any) -> Any:
    """NumPy's view of an array that offers DLPack or a buffer, such as JAX's, or of a list of them.

    Anything else is returned as it is.
    """
    if isinstance(value, np.ndarray) or is_tensor(value):
        return value
    if isinstance(value, memoryview | python_array.array):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        # Only the first way gives bfloat16, or copies from an accelerator.
        return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    first = value
    for _ in range(_native.max_rank):  # a list may hold itself
        if type(first) not in (list, tuple) or not first:
            break
        first = first[0]
    if type(first) in (list, tuple) or first is value or from_other_library(first) is first:
        return value
    return type(value)(map(from_other_library, value))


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


def _rounds_integers(given: Any, array: NDArray) -> bool:
    """NumPy makes float64 of a list that has both 64-bit integers and floats."""
    if array.dtype != np.float64 or not (np.abs(array) >= 2**53).any():
        return False
    pairs = zip(np.array(given, object).flat, array.ravel().tolist(), strict=True)
    return any(isinstance(exact, int | np.integer) and int(exact) != kept for exact, kept in pairs)


def _from_torch(value: Any) -> Dense | str:
    from tdstore._torch import tensors

    array = tensors.dense_tensor(value) if is_tensor(value) else tensors.stacked(value)
    return array if isinstance(array, str) else Dense(np.require(array, requirements="A"))


def dense_array(value: Any) -> Dense | str:
    """A tensor, an array, a number or a list of those, or else what keeps it from being stored."""
    if is_tensor(value):
        return _from_torch(value)
    # Looking at each item of a long list of numbers would take longer than converting it.
    is_list_of_arrays = isinstance(value, list | tuple) and value and is_array(value[0])
    arrays: Any = value if is_list_of_arrays else [value]
    # By its attribute, since looking at numpy.ma would import it.
    has_masks = any(hasattr(kind, "mask") for kind in set(map(type, arrays)))
    if has_masks and any(map(np.ma.is_masked, arrays)):
        return "a masked array with elements missing; fill them first"
    # Arrays of unequal shapes are refused below, before any copy.
    is_large = not _native.fits_memory(len(arrays) * copied_bytes(arrays[0]))
    if is_large and not _native.fits_memory(size := sum(map(copied_bytes, arrays))):
        return no_memory(size)
    try:
        if isinstance(value, list | tuple) and value and all(map(is_tensor, value)):
            return _from_torch(value)  # NumPy refuses many tensors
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
    if stored_name(array.dtype) is None:
        return f"a value of type {type(value).__name__}, which is not numbers that a store can hold"
    try:
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        return Dense(np.require(array, native, ["C", "A"]), is_literal(value))
    except MemoryError:
        return no_memory(array.nbytes)
