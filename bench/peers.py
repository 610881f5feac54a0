"""Other libraries' buffers, at their best settings."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer
from workloads import BATCH


def memmap_storage(rows: int, folder: Path) -> LazyMemmapStorage:
    return LazyMemmapStorage(rows, scratch_dir=tempfile.mkdtemp(dir=folder))


def memmap_buffer(rows: int, folder: Path) -> ReplayBuffer:
    return ReplayBuffer(storage=memmap_storage(rows, folder), batch_size=BATCH)


def torchrl_buffers(
    rows: int, folder: Path, kind: Callable = ReplayBuffer, name: str = "TorchRL", **options: object
) -> dict[str, ReplayBuffer]:
    storages = {"RAM": LazyTensorStorage(rows), "memmap": memmap_storage(rows, folder)}
    return {
        f"{name}, {place}": kind(storage=storage, batch_size=BATCH, **options)
        for place, storage in storages.items()
    }


def flat_arrays(rows: TensorDict) -> dict[str, np.ndarray]:
    return {key: value.numpy() for key, value in rows.flatten_keys("_").items()}


def cpprb_columns(arrays: dict[str, np.ndarray]) -> dict[str, dict[str, object]]:
    return {key: {"shape": a.shape[1:] or 1, "dtype": a.dtype} for key, a in arrays.items()}
