"""TorchRL's SAC on Pendulum, with two collector processes writing straight into the buffer.

Kill it at any moment and run it again: it goes on from the rows, priorities and weights on disk.
"""

import argparse
from pathlib import Path

import torch
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule
from torchrl.collectors import MultiSyncCollector
from torchrl.data import PrioritizedSampler, TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

import tdstore.torchrl

CAPACITY = 1_000_000
FRAMES_PER_BATCH = 200


def make_env() -> GymEnv:
    return GymEnv("Pendulum-v1")


def make_agent() -> tuple[ProbabilisticActor, SACLoss]:
    spec = make_env().action_spec
    layers = MLP(3, 2, num_cells=[64, 64], activation_class=torch.nn.ReLU)
    network = torch.nn.Sequential(layers, NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=spec,
        distribution_class=TanhNormal,
        distribution_kwargs={"low": spec.space.low, "high": spec.space.high},
        default_interaction_type=InteractionType.RANDOM,
    )
    critic = MLP(4, 1, num_cells=[64, 64], activation_class=torch.nn.ReLU)
    loss = SACLoss(actor, ValueOperator(critic, ["observation", "action"]), alpha_init=0.2)
    loss.make_value_estimator(gamma=0.98)
    _ = loss.target_entropy  # made on first use, and one of the weights that are saved
    return actor, loss


def learn(
    buffer: TensorDictReplayBuffer,
    loss: SACLoss,
    optimizer: torch.optim.Optimizer,
    targets: SoftUpdate,
) -> None:
    batch = buffer.sample()
    terms = loss(batch)
    optimizer.zero_grad()
    (terms["loss_actor"] + terms["loss_qvalue"] + terms["loss_alpha"]).backward()
    optimizer.step()
    targets.step()
    buffer.update_tensordict_priority(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the buffer and the weights")
    parser.add_argument("--frames", type=int, default=12_000, help="in all, over every run")
    parser.add_argument("--updates", type=int, default=100, help="after each batch of frames")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    buffer = tdstore.torchrl.ReplayBuffer(
        arguments.folder / "buffer",
        capacity=CAPACITY,
        batch_size=128,
        sampler=PrioritizedSampler(CAPACITY, alpha=0.6, beta=0.4),
    )
    actor, loss = make_agent()
    weights = tdstore.Params(arguments.folder / "weights")
    version = weights.fetch(into=loss)
    print(f"Starting from {len(buffer)} rows and weights version {version}", flush=True)
    if buffer.write_count >= arguments.frames:
        return

    optimizer = torch.optim.Adam(loss.parameters(), 2e-3)
    targets = SoftUpdate(loss, tau=0.01)
    collector = MultiSyncCollector(
        [make_env, make_env], actor, frames_per_batch=FRAMES_PER_BATCH, replay_buffer=buffer
    )
    for _ in collector:
        for _ in range(arguments.updates):
            learn(buffer, loss, optimizer, targets)
        collector.update_policy_weights_()
        weights.publish(loss)
        reward = buffer.store[-2 * FRAMES_PER_BATCH :]["next", "reward"].mean()
        print(f"frames {buffer.write_count}  recent reward per step {reward:.2f}", flush=True)
        if buffer.write_count >= arguments.frames:
            break
    collector.shutdown()
    buffer.close()


if __name__ == "__main__":
    main()
