"""Deduplicated, compressed and ragged columns, on real Atari frames and on token rows."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import torch
from measure import compare, record_row, run, sized
from peers import memmap_buffer
from tensordict import TensorDict, lazy_stack
from torchrl.data import LazyStackStorage, ListStorage, ReplayBuffer
from workloads import BATCH, bytes_on_disk

import tdstore

ROWS = sized(10_000, 400)
TOKEN_ROWS = sized(20_000, 400)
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
    kinds = {"plain": {}, "deduplicated": SHARED, "compressed": SHARED | {"compress": ["pixels"]}}
    stores = {
        name: tdstore.open(folder / name, "x", capacity=ROWS, **kind)
        for name, kind in kinds.items()
    }
    buffer = memmap_buffer(ROWS, folder)
    for batch in atari(game, ROWS * 5 // 4):
        for target in (*stores.values(), buffer):
            target.extend(batch)
    for name, store in stores.items():
        store.flush()
        size = bytes_on_disk(store.path) / ROWS
        record_row({game: name, "Bytes a row": f"{size:,.0f}", "Frames": f"{size / 84**2:.2f}"})
    os.sync()
    contenders = {name: partial(store.sample, BATCH) for name, store in stores.items()}
    times = compare(f"{game}: sample 256", contenders | {"TorchRL memmap": buffer.sample}, 8, 10)
    for name, store in stores.items():
        line = partial(times.record, ours=name, title=f"{game}, {name}: sample 256")
        line("TorchRL", must=1 if name == "compressed" else None)
        if name == "deduplicated":
            line("plain", must=1.5, cost=True)
        store.close()


def tokens(folder: Path, longest: int) -> None:
    lengths = torch.randint(16, longest + 1, (TOKEN_ROWS,), generator=torch.manual_seed(0)).tolist()
    rows = [TensorDict({"tokens": torch.arange(length), "reward": 0.0}) for length in lengths]
    buffers = {
        "`LazyStackStorage`": ReplayBuffer(storage=LazyStackStorage(len(rows)), batch_size=BATCH),
        "`ListStorage`": ReplayBuffer(
            storage=ListStorage(len(rows)), batch_size=BATCH, collate_fn=lazy_stack
        ),
    }
    for buffer in buffers.values():
        buffer.extend(rows)
    with tdstore.open(folder / "tokens", "x", capacity=len(rows), ragged=["tokens"]) as store:
        for row in rows + rows[: TOKEN_ROWS // 4]:
            store.add(row)
        store.flush()

        def gathered(buffer: ReplayBuffer, **form: object) -> object:
            return buffer.sample().get("tokens", **form)

        forms = {
            "as a lazy stack": ReplayBuffer.sample,
            "jagged": partial(gathered, as_nested_tensor=True, layout=torch.jagged),
            "padded": partial(gathered, as_padded_tensor=True),
        }
        title = f"16 to {longest} tokens: sample 256"
        times = compare(
            f"{title}, jagged",
            {
                "tdstore": partial(store.sample, BATCH),
                "padded": partial(store.sample, BATCH, ragged_as="padded"),
            }
            | {
                f"TorchRL {form}, {name}": partial(sample, buffer)
                for form, sample in forms.items()
                for name, buffer in buffers.items()
            },
            15,
            30,
        )
        times.record("TorchRL jagged", must=5).record("TorchRL as a lazy stack", must=5)
        times.record("TorchRL padded", ours="padded", title=f"{title}, padded", must=5)


if __name__ == "__main__":
    run(partial(tokens, longest=128), partial(tokens, longest=512), partial(pixels, game="Pong"))
