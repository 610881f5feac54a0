"""Recognising torch's and tensordict's objects without importing those libraries.

A value can be one of theirs only if the program has imported the library already.
"""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_torch_dtype(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "dtype", ()))


def is_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_from_tensordict(value: object) -> bool:
    """A TensorDict of any kind, a tensorclass, non-tensor data or an UnbatchedTensor."""
    library: Any = sys.modules.get("tensordict")
    try:
        classes, is_tensorclass = (
            (library.TensorDictBase, library.UnbatchedTensor),
            library.is_tensorclass,
        )
    except AttributeError:  # it is absent, or another thread is still importing it
        return False
    return isinstance(value, classes) or (is_tensorclass(value) and not isinstance(value, type))


def defaults_to_float32() -> bool:
    """Whether torch would make float32 of a Python float, as it does unless told otherwise."""
    get_default = getattr(sys.modules.get("torch"), "get_default_dtype", None)
    return get_default is None or str(get_default()) == "torch.float32"


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_asdict")


def require(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(
            f"this call needs {name}, which is not installed; run: pip install torch tensordict. "
            "Reads need neither if the store is opened with output='numpy'",
            name=name,
        ) from None


def fast_path(probe: Callable[[], Any]) -> Any:
    """What `probe` finds of a private or recent interface, or None if that is absent or changed.

    Every caller has a slower way, through a public interface. TDSTORE_FAST_PATHS=0 chooses that.
    """
    if os.environ.get("TDSTORE_FAST_PATHS") == "0":
        return None
    try:
        return probe()
    except Exception:
        return None
