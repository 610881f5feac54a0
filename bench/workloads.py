"""The rows that the groups share."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import torch
from measure import sized
from tensordict import TensorDict

BATCH = 256
STATE_ROWS = sized(1_000_000, 20_000)
PIXEL_ROWS = sized(20_000, 1000)


def state_rows(count: int) -> TensorDict:
    last = (torch.arange(count) % 500 == 499)[:, None]
    after = {
        "observation": torch.randn(count, 17),
        "reward": torch.randn(count, 1),
        "done": last,
        "terminated": last.clone(),
    }
    rows = {
        "observation": torch.randn(count, 17),
        "action": torch.randn(count, 6),
        "episode": torch.arange(count) // 500,
        "next": after,
    }
    return TensorDict(rows, [count])


def pixel_rows(count: int) -> TensorDict:
    frames = torch.randint(256, (2, count, 4, 84, 84), dtype=torch.uint8)
    after = {
        "pixels": frames[1],
        "reward": torch.randn(count, 1),
        "done": torch.zeros(count, 1, dtype=torch.bool),
    }
    return TensorDict({"pixels": frames[0], "action": torch.arange(count), "next": after}, [count])


def wide_rows(keys: int, count: int = 16) -> TensorDict:
    return TensorDict({f"key{i}": torch.randn(count, 4) for i in range(keys)}, [count])


def fill(extend: Callable[[TensorDict], object], chunk: TensorDict, rows: int) -> None:
    for _ in range(rows // len(chunk)):
        extend(chunk)


def bytes_on_disk(folder: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))


def read_into_cache(folder: Path) -> None:
    """Some virtual machines drop pages that lie idle, even with memory to spare."""
    with open(os.devnull, "wb") as nowhere:
        for file in filter(Path.is_file, folder.rglob("*")):
            with file.open("rb") as stream:
                shutil.copyfileobj(stream, nowhere)


def drop_from_cache(folder: Path) -> None:
    """Pages that are dirty or mapped stay, so close the store first."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open() as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
