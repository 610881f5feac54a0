"""What a whole training loop gains: SB3's DQN on Pong, and TorchRL's SAC on Pendulum."""

import ctypes
import os
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ale_py
import gymnasium as gym
import torch
from measure import anonymous_bytes, compare, record_row, run, sized
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from torchrl.data import LazyTensorStorage, PrioritizedSampler, TensorDictReplayBuffer
from torchrl.objectives import SoftUpdate

import tdstore.sb3
import tdstore.torchrl

EXAMPLES = Path(__file__).resolve().parent.parent / "docs" / "examples"
STEPS = 40  # of the environment, in each turn
Turn = Callable[[], object]


def dqn(path: Path | None) -> tuple[Turn, Turn]:
    """Returns a call that fills the buffer, and one that trains."""
    gym.register_envs(ale_py)
    rows = sized(6000, 200)
    options = {"path": path, "dedup": ["observation"], "frame_stack": {"observation": 4}}
    ours = {"replay_buffer_class": tdstore.sb3.ReplayBuffer, "replay_buffer_kwargs": options}
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4)
    model = DQN("CnnPolicy", env, buffer_size=rows, learning_starts=rows, **(ours if path else {}))
    return partial(model.learn, rows), partial(model.learn, STEPS, reset_num_timesteps=False)


def sac(path: Path | None) -> tuple[Turn, Turn]:
    example = runpy.run_path(str(EXAMPLES / "torchrl_sac.py"))
    env, (actor, loss) = example["make_env"](), example["make_agent"]()
    rows = sized(1_000_000, 2000)
    options = {"batch_size": 256, "sampler": PrioritizedSampler(rows, alpha=0.6, beta=0.4)}
    buffer = (
        tdstore.torchrl.ReplayBuffer(path, capacity=rows, **options)
        if path
        else TensorDictReplayBuffer(storage=LazyTensorStorage(rows), **options)
    )
    optimizer, targets = torch.optim.Adam(loss.parameters()), SoftUpdate(loss, tau=0.01)
    collect = torch.no_grad()(partial(env.rollout, STEPS, actor))
    repeated = torch.cat([collect()] * 50)

    def fill() -> None:
        for _ in range(rows // len(repeated)):
            buffer.extend(repeated.clone())

    def train() -> None:
        buffer.extend(collect())
        for _ in range(STEPS):
            example["learn"](buffer, loss, optimizer, targets)

    return fill, train


def private_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)
    return anonymous_bytes()


def side_by_side(
    title: str, make: Callable[[Path | None], tuple[Turn, Turn]], folder: Path
) -> None:
    turns, private = {}, {}
    make(None)  # so that what it imports counts for neither
    for name, path in {"stock": None, "tdstore": folder / "buffer"}.items():
        before = private_bytes()
        fill, turns[name] = make(path)
        fill()
        private[name] = private_bytes() - before
    os.sync()
    times = compare(title, turns, rounds=9)
    cached = sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))
    for name in turns:
        record_row(
            {
                "Training": title,
                "Buffer": name,
                "Steps a second": f"{STEPS * 1e6 / times[name]:.0f}",
                "Private memory": f"{private[name] / 1e6:.0f} MB",
                "Page cache": f"{cached / 1e6 if name == 'tdstore' else 0:.0f} MB",
            }
        )


if __name__ == "__main__":
    run(partial(side_by_side, "DQN on Pong", dqn), partial(side_by_side, "SAC on Pendulum", sac))
