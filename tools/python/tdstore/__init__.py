"""A memory-mapped TensorDict store, in which the live buffer is its own checkpoint."""

import importlib as _importlib
import types as _types

# The extension calls `_input`. It is imported now, and not in a write or a read.
from tdstore import _input, _native  # noqa: F401
from tdstore._consumer import Consumer
from tdstore._errors import (
    ArgumentError,
    BusyError,
    ClosedError,
    CorruptError,
    EmptyError,
    Error,
    EvictedError,
    FinishedError,
    FullError,
    IoError,
    LockTimeout,
    MissingKeyError,
    NoSpaceError,
    NotFilledError,
    OutOfRangeError,
    ReadOnlyError,
    SchemaError,
    StoreWarning,
    UnsupportedError,
)
from tdstore._move import export_data, import_data
from tdstore._open import open, recover, temporary, verify
from tdstore._options import RateLimit
from tdstore._params import Params
from tdstore._prefetch import Prefetcher, prefetch
from tdstore._queue import Queue
from tdstore._reports import (
    ColumnSpec,
    ConsumerStatus,
    ConvertReport,
    Episode,
    Problem,
    RowReport,
    Usage,
    VerifyReport,
)
from tdstore._samplers import PrioritizedSampler, Sampler, SliceSampler, UniformSampler
from tdstore._store import Store, collate
from tdstore._subset import Subset
from tdstore._threads import get_num_threads, set_num_threads
from tdstore._trees import load, save

__version__: str = _native.version

__all__ = [
    "ArgumentError",
    "BusyError",
    "ClosedError",
    "ColumnSpec",
    "Consumer",
    "ConsumerStatus",
    "ConvertReport",
    "CorruptError",
    "EmptyError",
    "Episode",
    "Error",
    "EvictedError",
    "FinishedError",
    "FullError",
    "IoError",
    "LockTimeout",
    "MissingKeyError",
    "NoSpaceError",
    "NotFilledError",
    "OutOfRangeError",
    "Params",
    "Prefetcher",
    "PrioritizedSampler",
    "Problem",
    "Queue",
    "RateLimit",
    "ReadOnlyError",
    "RowReport",
    "Sampler",
    "SchemaError",
    "SliceSampler",
    "Store",
    "StoreWarning",
    "Subset",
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


# So that tracebacks show the names that users catch.
for _error in map(globals().get, __all__):
    if isinstance(_error, type) and issubclass(_error, Exception):
        _error.__module__ = __name__


def __getattr__(name: str) -> _types.ModuleType:
    """Imports an adapter, and with it the library that it adapts, on first use."""
    if name not in ("lerobot", "minari", "ray", "sb3", "torchrl"):
        raise AttributeError(f"module 'tdstore' has no attribute {name!r}")
    return _importlib.import_module(f"tdstore.{name}")
