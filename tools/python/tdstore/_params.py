"""Model weights shared between processes."""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tdstore import _convert, _native
from tdstore._convert import PathLike, integer, seconds
from tdstore._dtypes import name_of
from tdstore._errors import ArgumentError, SchemaError
from tdstore._imported import is_from_tensordict, is_module, is_named_tuple, is_tensor
from tdstore._output import Batch, OutputName

_Names = tuple[str, ...]

_FETCH_NEEDS = "fetch needs dense tensors or NumPy arrays to overwrite, while load returns new ones"


class Params:
    """A learner publishes versions of a model's weights, and any process fetches the newest.

    A model is a module, a TensorDictParams, a TensorDict, or a nested dict of tensors or arrays.
    Versions count up from 1, and the first fixes the keys, dtypes and shapes: a model that differs
    is a `SchemaError` that names the key, with nothing changed. Nothing need be at `path` yet.

    It is a context manager, is thread-safe, survives fork, and pickles as its path.

    Args:
        output: What `load` returns, as for `tdstore.open`.
    """

    def __init__(self, path: PathLike, *, output: OutputName = "torch") -> None:
        self._output = _native.check_output(output)
        self._native = _native.Params(_convert.path_text(path))
        weakref.finalize(self, self._native.close)  # also at exit

    def publish(self, model: Any) -> int:
        """Writes a version, whole or not at all even under a kill, and returns its number."""
        if not is_from_tensordict(model):
            return self._native.publish(nested_leaves(model), self._output)
        from tdstore._torch import tensordicts

        return self._native.publish(tensordicts.for_publishing(model), self._output)

    def fetch(self, into: Any) -> int | None:
        """Overwrites the tensors of `into`, on any device, or its NumPy arrays, from one version.

        Returns that version, which is the newest, or None before the first.
        """
        targets = dict(_leaves(into))
        tensors = {names: value for names, value in targets.items() if is_tensor(value)}
        if tensors:
            from tdstore._torch import weights
        described, is_direct = [], True
        for names, value in targets.items():
            fault = weights.fault_of(value) if names in tensors else _fault_of(value)
            if fault is not None:  # before any copy, so that the model is never half overwritten
                raise SchemaError(f"{'/'.join(names)!r} {fault}; {_FETCH_NEEDS}")
            address = weights.address_of(value) if names in tensors else _address_of(value)
            is_direct &= address is not None
            described.append((names, name_of(value.dtype) or "", tuple(value.shape), address or 0))
        if is_direct:
            if (version := self._native.fetch(described)) is not None and tensors:
                weights.note_overwritten(list(tensors.values()))
            return version
        if (copy := self._native.load(described, "numpy")) is None:
            return None
        values = {names: functools.reduce(operator.getitem, names, copy[1]) for names in targets}
        if tensors:
            weights.overwrite(list(tensors.values()), [values[names] for names in tensors])
        for names in targets.keys() - tensors.keys():
            np.copyto(targets[names], values[names])
        return copy[0]

    def load(self) -> Batch | None:
        """A copy of the newest version, as `TensorDict.from_module` lays it out, or None."""
        copy = self._native.load([], self._output)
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

    def __reduce__(self) -> tuple[Callable[[Path], "Params"], tuple[Path]]:
        return functools.partial(type(self), output=self._output), (self.path,)

    def __repr__(self) -> str:
        return f"tdstore.Params({str(self.path)!r})"


def _leaves(model: Any, prefix: _Names = ()) -> Iterator[tuple[_Names, Any]]:
    """The model's own tensors, never copies. A tied one comes under each of its keys."""
    if is_tensor(model) and prefix:
        yield prefix, model
    elif is_from_tensordict(model):
        from tdstore._torch import tensordicts

        for name, value in tensordicts.own_entries(model, "/".join(prefix) or "the model").items():
            yield from _leaves(value, (*prefix, name))
    elif is_module(model):
        from tdstore._torch import weights

        for name, tensor in weights.named_tensors(model):
            yield (*prefix, *name.split(".")), tensor
    elif is_named_tuple(model) and not prefix:
        yield from _leaves(model._asdict(), prefix)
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


def nested_leaves(model: Any) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for names, value in dict(_leaves(model)).items():
        parent = root
        for name in names[:-1]:
            parent = parent.setdefault(name, {})
            if not isinstance(parent, dict):
                break
        if not isinstance(parent, dict) or parent.setdefault(names[-1], value) is not value:
            raise SchemaError(f"{'/'.join(names)!r} clashes with another key; rename one")
    return root


def _fault_of(array: Any) -> str | None:
    if not isinstance(array, np.ndarray):
        return f"is a {type(array).__name__}"
    return None if array.flags.writeable else "is read-only"


def _address_of(array: Any) -> int | None:
    """None unless the engine can write the array's bytes itself."""
    return array.ctypes.data if array.flags.c_contiguous and array.dtype.isnative else None
