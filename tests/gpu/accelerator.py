"""The device under test: TDSTORE_DEVICE, which is "cuda" unless it is the path of the fake one."""

import ctypes
import os
import sys
import types
from contextlib import contextmanager

import torch

from tdstore._torch import staging

CHOICE = os.environ.get("TDSTORE_DEVICE", "cuda")
IS_FAKE = CHOICE.endswith(".so")


class Counts(ctypes.Structure):
    """As in fake_device.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            "pinned_allocations",
            "pinned_bytes_held",
            "pinned_on_first_device",
            "bytes_sent_from_pinned",
            "bytes_sent_from_pageable",
            "bytes_sent_on_default_stream",
            "streams",
        )
    ]


def _install_fake():
    library = ctypes.CDLL(CHOICE)
    library.install_fake_device()
    staging._CUDA_DRIVER = CHOICE
    library.fake_device_counts.restype = Counts
    module = types.ModuleType("torch.fake")
    module.is_available = module.is_initialized = lambda: True
    module.device_count = lambda: 2
    module.current_device = torch.accelerator.current_device_index
    module._is_in_bad_fork = lambda: False
    module.manual_seed_all = lambda seed: None
    torch.fake = sys.modules["torch.fake"] = module
    return library


_library = _install_fake() if IS_FAKE else None
TYPE = "fake" if IS_FAKE else CHOICE
DEVICE = torch.device(TYPE, 0)


def counts():
    now = _library.fake_device_counts()
    return {name: getattr(now, name) for name, _ in Counts._fields_}


def keep_busy():
    """Makes what the current stream is given next run late, as all does on the fake device."""
    if not IS_FAKE:
        square = torch.ones(4096, 4096, device=DEVICE)
        for _ in range(4):
            square @ square


@contextmanager
def capturing_a_graph():
    if IS_FAKE:
        _library.fake_device_capture(True)
        try:
            yield
        finally:
            _library.fake_device_capture(False)
    else:
        number = torch.ones(1, device=DEVICE)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            number += 1
            yield
