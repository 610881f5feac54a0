"""Replay buffers for Stable-Baselines3's `replay_buffer_class=`. It needs `tdstore[sb3]`."""

from tdstore.sb3 import _stock_files
from tdstore.sb3._buffer import ReplayBuffer
from tdstore.sb3._dict_buffer import DictReplayBuffer
from tdstore.sb3._her import HerReplayBuffer

__all__ = ["DictReplayBuffer", "HerReplayBuffer", "ReplayBuffer"]

# Saved models and buffers name their class, and must not depend on the files behind this one.
for _name in __all__:
    globals()[_name].__module__ = __name__

_stock_files.install()
