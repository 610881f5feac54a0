"""Every use of a torch interface that is private or recent, each beside the public way."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tdstore._imported import fast_path

# DLPack's C functions, with which the extension reads and makes tensors.
EXCHANGE_API = fast_path(lambda: getattr(torch.Tensor, "__dlpack_c_exchange_api__"))  # noqa: B009

_copy_many = fast_path(lambda: torch._foreach_copy_)
_nested_view = fast_path(lambda: torch._nested_view_from_buffer)


def copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if _copy_many is not None:
        _copy_many(targets, sources)  # one call, which Ctrl-C cannot split
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def strided_nested(values: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """`values` has the components back to back, and `sizes` a line for each."""
    counts = sizes.prod(1)
    if _nested_view is None:
        parts = map(torch.Tensor.view, values.split(counts.tolist()), sizes.tolist())
        return torch.nested.nested_tensor(list(parts), dtype=values.dtype, device="cpu")
    inner = torch.cat([sizes[:, 1:].clamp(min=1), torch.ones_like(sizes[:, :1])], 1)
    strides = inner.flip(1).cumprod(1).flip(1).contiguous()
    view: torch.Tensor = _nested_view(values, sizes, strides, counts.cumsum(0) - counts)
    return view


@functools.lru_cache(maxsize=4096)
def _length_holder(length: int) -> torch.Tensor:
    return torch.zeros(length, 0, device="cpu")


def _public_jagged(values: torch.Tensor, offsets: torch.Tensor, least: int, most: int) -> Any:
    return torch.nested.nested_tensor_from_jagged(
        values, offsets, min_seqlen=least, max_seqlen=most
    )


def _checked_quick_jagged() -> Callable[..., Any] | None:
    from torch.nested._internal.nested_tensor import NestedTensor

    def quick(values: torch.Tensor, offsets: torch.Tensor, least: int, most: int) -> Any:
        lengths = {"min_seqlen": _length_holder(least), "max_seqlen": _length_holder(most)}
        return NestedTensor(values, offsets, _metadata_cache=lengths)

    made = quick(torch.arange(3, device="cpu"), torch.tensor([0, 1, 3], device="cpu"), 1, 2)
    found: Sequence[Any] = made.offsets().tolist(), made._get_min_seqlen(), made._get_max_seqlen()
    return quick if found == ([0, 1, 3], 1, 2) else None


@functools.cache
def jagged_maker() -> Callable[[torch.Tensor, torch.Tensor, int, int], Any]:
    """Takes values, offsets, and the least and most rows of a component.

    The public function takes longer than all the rest of a sample.
    """
    return fast_path(_checked_quick_jagged) or _public_jagged
