"""These tests need a process that cannot import torch.

Where torch is installed, tests/python/test_numpy_output.py hides it and runs them.
"""

import importlib.util
import os

if importlib.util.find_spec("torch") and "TDSTORE_TORCH_IS_HIDDEN" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
