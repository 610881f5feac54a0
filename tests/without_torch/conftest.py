"""These tests need a process that cannot import torch.

Where torch is installed, tests/python/test_numpy_output.py hides it and runs them.
"""

import importlib.util
import os

# The folder tests/torch has no origin.
has_torch = getattr(importlib.util.find_spec("torch"), "origin", None) is not None
if has_torch and "TDSTORE_TORCH_IS_HIDDEN" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
