"""The tensors of a model that receives a version of its weights."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch

from tdstore._dtypes import NDArray
from tdstore._torch.tensors import dtype_name, means_its_bytes, to_tensor
from tdstore._torch.torch_private import copy_all


def named_tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """TorchRL's losses override these methods, with fewer options and some parameters left out."""
    return chain(
        torch.nn.Module.named_parameters(module, remove_duplicate=False),
        torch.nn.Module.named_buffers(module, remove_duplicate=False),
    )


def fault_of(tensor: torch.Tensor) -> str | None:
    """Whatever would make a copy into it fail."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return "has no memory yet"
    if tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        return "is nested, sparse or quantised"
    is_expanded = not tensor.is_contiguous() and any(
        stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return "is expanded" if is_expanded else None


def address_of(tensor: torch.Tensor) -> int | None:
    """None unless the engine can write the tensor's bytes itself."""
    return tensor.data_ptr() if means_its_bytes(tensor) else None


def note_overwritten(tensors: Sequence[torch.Tensor]) -> None:
    """So that autograd refuses a backward pass that needs the old values."""
    torch.autograd.graph.increment_version(tensors)


def overwrite(tensors: list[torch.Tensor], values: Sequence[NDArray]) -> None:
    sources = [to_tensor(v, dtype_name(t.dtype)) for t, v in zip(tensors, values, strict=True)]
    with torch.inference_mode():
        copy_all(tensors, sources)
