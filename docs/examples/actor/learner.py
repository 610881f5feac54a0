"""Trains on what actor.cc writes, and publishes the policy to it: learner.py FOLDER ROUNDS"""

import sys
from pathlib import Path

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential

import tdstore

torch.set_num_threads(1)  # the network is tiny, and the actor needs a core
folder, rounds = Path(sys.argv[1]), int(sys.argv[2])
policy = TensorDictSequential(
    TensorDictModule(torch.nn.Linear(4, 32), ["obs"], ["hidden"]),
    TensorDictModule(torch.tanh, ["hidden"], ["hidden"]),
    TensorDictModule(torch.nn.Linear(32, 1), ["hidden"], ["action"]),
)

with (
    tdstore.open(folder / "buffer", "a", capacity=100_000) as buffer,
    tdstore.Params(folder / "weights") as weights,
):
    weights.fetch(into=policy)  # resumes an earlier run
    for _ in range(rounds):
        seen = buffer.write_count
        weights.publish(policy)
        if not buffer.wait(write_count=seen + 1, timeout=120):
            sys.exit("the actor has stopped")
        for _ in range(20):
            # Imitates the actions that were taken, the better ones more.
            batch = buffer.sample(256)
            error = (policy(batch.select("obs"))["action"] - batch["action"]).square().squeeze(1)
            policy.zero_grad()
            (batch["next", "reward"].softmax(0) * error).sum().backward()
            with torch.no_grad():
                for parameter in policy.parameters():
                    parameter -= 0.05 * parameter.grad
