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


def _facts_of(jagged: Any) -> Sequence[Any]:
    """All that torch keeps of a jagged tensor. The tensors in it count by their identity."""
    members = {
        name: id(value) if isinstance(value, torch.Tensor) else value
        for name, value in vars(jagged).items()
        if name != "_metadata_cache"
    }
    lengths = jagged._get_min_seqlen(), jagged._get_max_seqlen()
    keys = repr(torch._C._dispatch_keys(jagged))
    return members, lengths, keys, jagged.shape, jagged.stride(), jagged.untyped_storage().size()


def _checked_quick_jagged() -> Callable[..., Any] | None:
    from torch.nested._internal.nested_tensor import NestedTensor, get_tensor_symint

    key: Any = torch._C.DispatchKey
    dispatch_keys = torch._C.DispatchKeySet(key.NestedTensor).add(key.AutogradNestedTensor)
    allocate: Any = torch.Tensor._make_wrapper_subclass
    ragged_size_of: Any = get_tensor_symint

    # This leaves out NestedTensor.__new__, whose checks take a quarter of a sample's time.
    def quick(values: torch.Tensor, offsets: torch.Tensor, least: int, most: int) -> Any:
        ragged, inner = ragged_size_of(offsets), values.stride()
        size = (offsets.shape[0] - 1, ragged, *values.shape[1:])
        strides = (ragged if inner[0] == 1 else ragged * inner[0], *inner)
        made = allocate(
            NestedTensor,
            size,
            strides,
            dtype=values.dtype,
            layout=torch.jagged,
            device=values.device,
            dispatch_sizes_strides_policy="sizes",
            dispatch_layout=True,
            _extra_dispatch_keys=dispatch_keys,
            storage_size=values.nbytes,
        )
        made._ragged_idx, made._size, made._strides = 1, size, strides
        lengths = {"min_seqlen": _length_holder(least), "max_seqlen": _length_holder(most)}
        made.__init__(values, offsets, _metadata_cache=lengths)
        return made

    def agrees_with_torch(*shape: int) -> bool:
        values, offsets = torch.zeros(shape, device="cpu"), torch.tensor([0, 1, 3], device="cpu")
        made = quick(values, offsets, 1, 2)
        return _facts_of(made) == _facts_of(NestedTensor(values, offsets))

    return quick if agrees_with_torch(3) and agrees_with_torch(3, 2) else None


@functools.cache
def jagged_maker() -> Callable[[torch.Tensor, torch.Tensor, int, int], Any]:
    """Takes values, offsets, and the least and most rows of a component.

    The public function takes longer than all the rest of a sample.
    """
    return fast_path(_checked_quick_jagged) or _public_jagged
