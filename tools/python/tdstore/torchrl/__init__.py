"""TorchRL's replay buffer and storage, on a store. It needs `tdstore[torchrl]`."""

from tdstore.torchrl import _requirement  # noqa: F401
from tdstore.torchrl._buffer import ReplayBuffer
from tdstore.torchrl._storage import Storage

__all__ = ["ReplayBuffer", "Storage"]
