"""Stores and weights that span the nodes of a Ray cluster. It needs `tdstore[ray]`."""

try:
    import ray as _ray  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"tdstore.ray needs Ray ({error}); run: pip install 'tdstore[ray]'", name=error.name
    ) from None

from tdstore.ray._calls import ShardLostError, ShardTimeout
from tdstore.ray._params import Params
from tdstore.ray._store import ShardedStore, ShardInfo
from tdstore.ray._subset import ShardedSubset

__all__ = ["Params", "ShardInfo", "ShardLostError", "ShardTimeout", "ShardedStore", "ShardedSubset"]
