"""Single tensors, to and from NumPy arrays. This needs no tensordict."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tdstore import _native
from tdstore._dtypes import NDArray, array_at, plain_dtype
from tdstore._errors import UnsupportedError
from tdstore._forms import no_memory

_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
        raise UnsupportedError(
            f"torch {torch.__version__} has no dtype {name}; upgrade torch, leave the key out "
            "with keys=, or pass output='numpy'"
        )
    return dtype


def to_tensor(bits: NDArray, dtype_name: str) -> torch.Tensor:
    """Without a copy. The array may have any dtype of the same size."""
    plain = plain_dtype(dtype_name)
    if not plain.names:
        return torch.from_numpy(bits if bits.dtype == plain else bits.view(plain))
    return torch.from_numpy(bits.view(plain[0])).view(dtype_named(dtype_name))


def to_array(tensor: torch.Tensor) -> NDArray:
    """Without a copy, of a plain tensor on the CPU."""
    plain = plain_dtype(dtype_name(tensor.dtype))
    return (
        tensor.view(_UNSIGNED[plain.itemsize]).numpy().view(plain)
        if plain.names
        else tensor.numpy()
    )


def means_its_bytes(tensor: torch.Tensor) -> bool:
    """A subclass may mean anything."""
    mapped = getattr(sys.modules.get("tensordict"), "MemoryMappedTensor", None)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter, mapped) or not is_strided(tensor):
        return False
    if not tensor.is_cpu or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return False
    try:
        return tensor.data_ptr() != 0 or tensor.numel() == 0  # lazy zeros have no memory
    except RuntimeError:  # nor has a tensor inside torch.func
        return False


def dense_tensor(tensor: torch.Tensor) -> NDArray | str:
    """The tensor's values in C order, or what keeps it from being stored."""
    if tensor.is_nested:
        return "a nested tensor"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
        return "a sparse, quantised or meta tensor"
    if not _native.dtype_size(dtype_name(tensor.dtype)):
        return f"a tensor of {tensor.dtype}"
    if means_its_bytes(tensor):
        return _borrowed(tensor)
    if not _native.fits_memory(size := tensor.numel() * tensor.itemsize):
        return no_memory(size)
    # A copy turns lazy negation, lazy zeros and wrapper classes into plain values.
    try:
        plain = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    except RuntimeError:
        return no_memory(size)
    try:
        plain.copy_(tensor.detach())
    except (RuntimeError, NotImplementedError) as error:
        if not tensor.is_cpu or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return f"a {type(tensor).__name__} that cannot be copied to the CPU ({error})"
        return np.array(to_array(tensor.detach()), order="C")  # torch has no copy for some dtypes
    return to_array(plain)


def _borrowed(tensor: torch.Tensor) -> NDArray:
    """Not by Tensor.numpy(), after which the caller could never resize the tensor again."""
    if tensor.numel() == 0:
        return np.empty(tensor.shape, plain_dtype(dtype_name(tensor.dtype)))
    dtype = plain_dtype(dtype_name(tensor.dtype))
    return array_at(tensor.data_ptr(), tensor.shape, dtype, tensor.detach())


def stacked(tensors: Sequence[torch.Tensor]) -> NDArray | str:
    whole = torch.stack(list(tensors))
    for i, given in enumerate(tensors):
        is_integer = given.dtype != whole.dtype and not (
            given.is_floating_point() or given.is_complex()
        )
        if is_integer and not torch.equal(whole[i].to(given.dtype), given):
            return f"a list of tensors whose common {whole.dtype} rounds its integers; cast them"
    return dense_tensor(whole)


def joined(tensors: Sequence[torch.Tensor]) -> NDArray | str:
    """All their elements in one dimension."""
    return dense_tensor(torch.cat([tensor.reshape(-1) for tensor in tensors]))


def is_plain_jagged(tensor: Any) -> bool:
    """Without gaps, and ragged in its rows' first dimension."""
    is_jagged = tensor.layout == torch.jagged
    return is_jagged and tensor.lengths() is None and isinstance(tensor.shape[1], torch.SymInt)


def is_strided(tensor: torch.Tensor) -> bool:
    return not tensor.is_nested and tensor.layout == torch.strided
