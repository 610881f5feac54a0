"""TorchRL's replay buffer and storage, on a store."""

from tdstore.torchrl._buffer import ReplayBuffer
from tdstore.torchrl._storage import Storage

__all__ = ["ReplayBuffer", "Storage"]
