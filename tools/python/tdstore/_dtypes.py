"""Each dtype that a store holds, as a NumPy dtype. A dtype's name is torch's, without "torch.".

bfloat16 and the float8s are ml_dtypes' types. A dtype that neither library has is a record with one
field, which has the dtype's name and holds its bits. Records also carry tensors into a store, which
then needs no ml_dtypes.
"""

import functools
import importlib
import math
from typing import Any, TypeAlias

import numpy as np

from tdstore._imported import fast_path, is_torch_dtype
from tdstore._native import dtype_size

NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_NUMPYS_OWN = {np.dtype(code).name: np.dtype(np.dtype(code).name) for code in "?bBhHiIqQefdFD"}


@functools.cache
def plain_dtype(name: str) -> np.dtype[Any]:
    """NumPy's own dtype, or else the record."""
    if name in _NUMPYS_OWN:
        return _NUMPYS_OWN[name]
    return np.dtype([(name, f"u{dtype_size(name)}")], align=True)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype that users get."""
    if name in _NUMPYS_OWN:
        return _NUMPYS_OWN[name]
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else plain_dtype(name)


@functools.lru_cache(maxsize=256, typed=True)
def stored_name(dtype: np.dtype[Any]) -> str | None:
    """None if a store cannot hold it. The byte order does not count, except in a record."""
    if not dtype.names:
        return dtype.name if dtype_size(dtype.name) else None
    name = dtype.names[0]
    is_stored = name.isidentifier() and dtype_size(name) > 0
    return name if is_stored and dtype == plain_dtype(name) else None


def name_of(given: Any) -> str | None:
    """From a dtype of torch, NumPy or JAX, or from a name. None for anything else."""
    if is_torch_dtype(given):
        return str(given).removeprefix("torch.")
    if isinstance(given, str):
        return given.removeprefix("torch.") if given.isascii() and given.isprintable() else None
    # NumPy would take None and Python's float for float64, and torch takes the latter for float32.
    is_scalar_type = isinstance(given, type) and hasattr(given, "dtype")
    if not (is_scalar_type or isinstance(given, np.dtype)):
        return None
    try:
        return stored_name(dtype := np.dtype(given)) or dtype.name
    except TypeError:
        return None


def array_api() -> object:
    """The capsule of NumPy's C API, with which the extension makes arrays."""
    package = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    return fast_path(lambda: importlib.import_module(f"{package}._multiarray_umath")._ARRAY_API)


class _Memory:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        layout = {"version": 3, "typestr": "|u1", "shape": (size,)}
        self.__array_interface__ = {**layout, "data": (address, False)}


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> NDArray:
    """The slower way to make an array, which keeps `owner` alive."""
    memory = _Memory(address, math.prod(shape) * dtype.itemsize, owner)
    return np.asarray(memory).view(dtype).reshape(shape)
