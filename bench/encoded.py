"""Deduplicated, compressed and ragged columns, on real Atari frames and on token rows."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import torch
from measure import compare, use_one_thread
from peers import BATCH, memmap_buffer
from tensordict import TensorDict, lazy_stack
from torchrl.data import LazyStackStorage, ListStorage, ReplayBuffer

import tdstore

ROWS = 10_000
SHARED = {"dedup": ["pixels"], "frame_stack": {"pixels": 4}}


def atari(game: str, steps: int) -> Iterator[TensorDict]:
    """Random play with the usual preprocessing and a time limit, in batches of 100."""
    gym.register_envs(ale_py)
    env = gym.make(f"ALE/{game}-v5", frameskip=1, max_episode_steps=2000)
    env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
    env.action_space.seed(0)
    pixels, _ = env.reset(seed=0)
    for _ in range(steps // 100):
        rows = []
        for _ in range(100):
            action = env.action_space.sample()
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((pixels, action, after, np.float32(reward), terminated or truncated))
            pixels = env.reset()[0] if terminated or truncated else after
        before, actions, after, rewards, done = map(np.stack, zip(*rows, strict=True))
        outcome = {"pixels": after, "reward": rewards, "done": done}
        yield TensorDict({"pixels": before, "action": actions, "next": outcome}, [100])


def pixels(folder: Path, game: str) -> None:
    kinds = {"plain": {}, "dedup": SHARED, "compress": SHARED | {"compress": ["pixels"]}}
    stores = {
        name: tdstore.open(folder / name, "x", capacity=ROWS, **kind)
        for name, kind in kinds.items()
    }
    buffer = memmap_buffer(ROWS, folder)
    for batch in atari(game, ROWS * 5 // 4):
        for target in (*stores.values(), buffer):
            target.extend(batch)
    print(f"\n{game}: on disk for each transition")
    for name, store in stores.items():
        store.flush()
        size = sum(file.stat().st_blocks * 512 for file in store.path.rglob("*")) / ROWS
        print(f"  {name:44} {size:9,.0f} bytes {size / 84**2:6.2f} frames")
    os.sync()
    contenders = {
        name.replace("plain", "tdstore"): partial(store.sample, BATCH)
        for name, store in stores.items()
    }
    compare(f"{game}: sample 256", contenders | {"TorchRL memmap": buffer.sample}, 8, 10)
    for store in stores.values():
        store.close()


def tokens(folder: Path) -> None:
    lengths = torch.randint(16, 513, (20_000,), generator=torch.manual_seed(0)).tolist()
    rows = [TensorDict({"tokens": torch.arange(length), "reward": 0.0}) for length in lengths]
    buffers = {
        "TorchRL LazyStackStorage": ReplayBuffer(
            storage=LazyStackStorage(len(rows)), batch_size=BATCH
        ),
        "TorchRL ListStorage": ReplayBuffer(
            storage=ListStorage(len(rows)), batch_size=BATCH, collate_fn=lazy_stack
        ),
    }
    for buffer in buffers.values():
        buffer.extend(rows)
    with tdstore.open(folder / "tokens", "x", capacity=len(rows), ragged=["tokens"]) as store:
        for row in rows + rows[:5000]:
            store.add(row)
        store.flush()

        def nested(buffer: ReplayBuffer) -> object:
            return buffer.sample().get("tokens", as_nested_tensor=True, layout=torch.jagged)

        compare(
            "tokens: sample 256 rows of 16 to 512",
            {
                "tdstore": partial(store.sample, BATCH),
                "ours, padded": partial(store.sample, BATCH, ragged_as="padded"),
            }
            | {f"{name}, lazy": buffer.sample for name, buffer in buffers.items()}
            | {f"{name}, jagged": partial(nested, buffer) for name, buffer in buffers.items()},
            15,
            40,
        )


def main() -> None:
    use_one_thread()
    for part in (tokens, partial(pixels, game="Pong")):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
