"""Model weights shared between processes."""

import weakref
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, is_tensorclass
from tensordict.nn import TensorDictParams

from tdstore import _convert, _native
from tdstore._convert import PathLike, integer, seconds
from tdstore._errors import ArgumentError, SchemaError
from tdstore._tensordict_private import ENTRIES, params_contents, tensorclass_parts

_Names = tuple[str, ...]


class Params:
    """A learner publishes versions of a model's weights, and any process fetches the newest.

    A model is a module, a TensorDictParams, a TensorDict or a dict such as a `state_dict()`.
    Versions count up from 1, and the first fixes the keys, dtypes and shapes: a model that differs
    is a `SchemaError` that names the key, with nothing changed. Nothing need be at `path` yet.

    It is a context manager, is thread-safe, survives fork, and pickles as its path.
    """

    def __init__(self, path: PathLike) -> None:
        self._native = _native.Params(_convert.path_text(path))
        weakref.finalize(self, self._native.close)  # also at exit

    def publish(self, model: Any) -> int:
        """Writes a version, whole or not at all even under a kill, and returns its number."""
        if isinstance(model, TensorDictParams):
            model = params_contents(model)
        if not isinstance(model, TensorDictBase) and not is_tensorclass(model):
            model = _nested(dict(_leaves(model)))
        return self._native.publish(model)

    def fetch(self, into: Any) -> int | None:
        """Overwrites the tensors of `into`, on any device, from one version, the newest.

        Returns that version, or None before the first.
        """
        tensors = {names: _checked(names, value) for names, value in _leaves(into)}
        is_direct = all(map(_means_its_bytes, tensors.values()))
        weights = [
            (names, str(tensor.dtype), tuple(tensor.shape), tensor.data_ptr() if is_direct else 0)
            for names, tensor in tensors.items()
        ]
        if is_direct:
            if (version := self._native.fetch(weights)) is not None:
                # So that autograd refuses a backward pass that needs the old values.
                torch.autograd.graph.increment_version(tensors.values())
            return version
        if (copy := self._native.load(weights)) is None:
            return None
        version, values = copy
        with torch.inference_mode():
            # One call, which Ctrl-C cannot split.
            torch._foreach_copy_(list(tensors.values()), [values.get(names) for names in tensors])
        return version

    def load(self) -> TensorDict | None:
        """A copy of the newest version, as `TensorDict.from_module` lays it out, or None."""
        copy = self._native.load([])
        return None if copy is None else copy[1]

    def wait(self, newer_than: int | None = None, timeout: float | None = None) -> bool:
        """Blocks until there is a later version, or with None any. Returns False on timeout."""
        version = 0 if newer_than is None else integer(newer_than, "newer_than")
        return self._native.wait(version, seconds(timeout, "timeout"))

    @property
    def version(self) -> int | None:
        """The number of the newest version, or None before the first."""
        return self._native.version()

    @property
    def path(self) -> Path:
        """The folder of the weights, as an absolute path."""
        return self._native.path()

    def flush(self) -> None:
        """Makes what this handle published safe from power loss. A kill needs no flush."""
        self._native.flush()

    def close(self) -> None:
        """Flushes and detaches. Closing again does nothing."""
        self._native.close()

    def __enter__(self) -> "Params":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Params"], tuple[Path]]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"tdstore.Params({str(self.path)!r})"


def _leaves(model: Any, prefix: _Names = ()) -> Iterator[tuple[_Names, Any]]:
    """The model's own tensors, never copies. A tied one comes under each of its keys."""
    if isinstance(model, TensorDictParams):
        yield from _leaves(params_contents(model), prefix)
    elif is_tensorclass(model):
        yield from _leaves(tensorclass_parts(model)[0], prefix)
    elif isinstance(model, TensorDict):
        for name, value in getattr(model, ENTRIES).items():
            yield from _leaves(value, (*prefix, name))
    elif isinstance(model, TensorDictBase):
        raise ArgumentError(
            f"{'/'.join(prefix) or 'the model'} is a {type(model).__name__}, which has no tensors "
            "of its own to overwrite; use a plain TensorDict"
        )
    elif isinstance(model, torch.nn.Module):
        # TorchRL's losses override these, with fewer options and some parameters left out.
        for name, tensor in chain(
            torch.nn.Module.named_parameters(model, remove_duplicate=False),
            torch.nn.Module.named_buffers(model, remove_duplicate=False),
        ):
            yield (*prefix, *name.split(".")), tensor
    elif isinstance(model, Mapping):
        for key, value in model.items():
            names = (part for name in _convert.key_names(key) for part in name.split("."))
            yield from _leaves(value, (*prefix, *names))
    elif prefix:
        yield prefix, model
    else:
        raise ArgumentError(
            f"a model is a module, a TensorDict or a dict, not a {type(model).__name__}"
        )


def _nested(leaves: Mapping[_Names, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for names, value in leaves.items():
        parent = root
        for name in names[:-1]:
            parent = parent.setdefault(name, {})
            if not isinstance(parent, dict):
                break
        if not isinstance(parent, dict) or parent.setdefault(names[-1], value) is not value:
            raise SchemaError(f"{'/'.join(names)!r} clashes with another key; rename one")
    return root


def _checked(names: _Names, value: Any) -> torch.Tensor:
    """Refuses beforehand whatever would make a copy fail part-way through the model."""
    if not isinstance(value, torch.Tensor):
        fault = f"is a {type(value).__name__}"
    elif torch.nn.parameter.is_lazy(value) or value.is_meta:
        fault = "has no memory yet"
    elif value.is_nested or value.is_quantized or value.layout != torch.strided:
        fault = "is nested, sparse or quantised"
    elif not value.is_contiguous() and any(
        stride == 0 and size > 1 for size, stride in zip(value.shape, value.stride(), strict=True)
    ):
        fault = "is expanded"
    else:
        return value
    raise SchemaError(f"{'/'.join(names)!r} {fault}; fetch needs dense tensors to overwrite")


def _means_its_bytes(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in _native.plain_tensor_types
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
    )
