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
    return library is not None and (
        isinstance(value, (library.TensorDictBase, library.UnbatchedTensor))
        or (library.is_tensorclass(value) and not isinstance(value, type))
    )


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_asdict")


def require(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(
            f"this call needs {name}, which is not installed; to read NumPy arrays instead, pass "
            "output='numpy', or else run: pip install torch tensordict",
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
