"""A memory-mapped TensorDict store, in which the live buffer is its own checkpoint."""

import importlib
from types import ModuleType

from tdstore import _native
from tdstore._errors import (
    ArgumentError,
    BusyError,
    ClosedError,
    CorruptError,
    EmptyError,
    Error,
    EvictedError,
    IoError,
    LockTimeout,
    MissingKeyError,
    NoSpaceError,
    OutOfRangeError,
    ReadOnlyError,
    SchemaError,
    StoreWarning,
    UnsupportedError,
)
from tdstore._move import ConvertReport, export_data, import_data
from tdstore._open import open, recover, temporary, verify
from tdstore._params import Params
from tdstore._prefetch import Prefetcher, prefetch
from tdstore._reports import ColumnSpec, Episode, Problem, RowReport, Usage, VerifyReport
from tdstore._samplers import PrioritizedSampler, Sampler, SliceSampler, UniformSampler
from tdstore._store import Store, collate
from tdstore._trees import load, save

__version__: str = _native.version

__all__ = [
    "ArgumentError",
    "BusyError",
    "ClosedError",
    "ColumnSpec",
    "ConvertReport",
    "CorruptError",
    "EmptyError",
    "Episode",
    "Error",
    "EvictedError",
    "IoError",
    "LockTimeout",
    "MissingKeyError",
    "NoSpaceError",
    "OutOfRangeError",
    "Params",
    "Prefetcher",
    "PrioritizedSampler",
    "Problem",
    "ReadOnlyError",
    "RowReport",
    "Sampler",
    "SchemaError",
    "SliceSampler",
    "Store",
    "StoreWarning",
    "UniformSampler",
    "UnsupportedError",
    "Usage",
    "VerifyReport",
    "collate",
    "export_data",
    "get_num_threads",
    "import_data",
    "load",
    "open",
    "prefetch",
    "recover",
    "save",
    "set_num_threads",
    "temporary",
    "verify",
]


def set_num_threads(count: int) -> None:
    """Sets the most threads, the caller's included, that share one large copy."""
    _native.set_num_threads(count)


def get_num_threads() -> int:
    """By default, the number of usable cores, up to 8."""
    return _native.get_num_threads()


def __getattr__(name: str) -> ModuleType:
    """Imports an adapter, and with it the library that it adapts, on first use."""
    if name not in ("minari", "ray", "sb3", "torchrl"):
        raise AttributeError(f"module 'tdstore' has no attribute {name!r}")
    return importlib.import_module(f"tdstore.{name}")
