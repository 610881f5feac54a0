"""Group-relative policy training as a pipeline of processes on one store.

A tiny model learns to count on from a digit. One process writes groups of responses, a second gives
them rewards, a third adds a reference model's log-probabilities, and two ranks train on them. Kill
the rollout, reward or reference worker, and it is started again. Kill them all, and the same
command goes on from where they were.

python grpo.py FOLDER
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

import tdstore

DIGITS, STOP = 6, 6  # the tokens are the digits, and one that ends a response
LENGTH = 4
GROUP = 8  # responses to one prompt
GROUPS_IN_BATCH = 4
MOST_VERSIONS_BEHIND = 2
RANKS = 2


def make_model() -> torch.nn.Module:
    """From one token to the logits of the next."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Embedding(DIGITS + 1, 16), torch.nn.Linear(16, DIGITS + 1))


def log_probs(model: torch.nn.Module, tokens: Tensor) -> Tensor:
    """Of each token after the first, which is the prompt."""
    return model(tokens[..., :-1]).log_softmax(-1).gather(-1, tokens[..., 1:, None])[..., 0]


def open_store(folder: Path) -> tdstore.Store:
    """Every process makes the same calls, so they may start in any order."""
    store = tdstore.open(
        folder / "rollouts",
        "a",
        capacity=4 * GROUPS_IN_BATCH * GROUP,
        example={"tokens": torch.zeros(1, dtype=torch.int64), "version": 0},
        ragged=["tokens"],
        consumers=["reward", "reference", "train"],
    )
    store.add_late_keys({"reward": torch.zeros(())})
    store.add_late_keys({"ref_logp": torch.zeros(1)}, ragged=["ref_logp"])
    return store


@torch.no_grad()
def roll_out(folder: Path, groups: int) -> None:
    model = make_model()
    torch.seed()
    with open_store(folder) as store, tdstore.Params(folder / "weights") as params:
        while store.write_count < groups * GROUP:
            version = params.fetch(into=model) or 0
            tokens = torch.randint(DIGITS, (1, 1)).expand(GROUP, 1)
            for _ in range(LENGTH):
                chances = model(tokens[:, -1]).softmax(-1)
                tokens = torch.cat([tokens, chances.multinomial(1)], 1)
            lengths = 1 + (tokens[:, :-1] != STOP).cumprod(1).sum(1)
            responses = [row[:length] for row, length in zip(tokens, lengths, strict=True)]
            # This waits while the ring is full of groups that some stage still needs.
            store.add_episode({"tokens": responses, "version": version})
        store.finish()


def give_rewards(folder: Path, _: int) -> None:
    with open_store(folder) as store:
        for batch in tdstore.Consumer(store, "reward", GROUP, ragged_as="padded"):
            tokens, is_token = batch["tokens"], batch["masks", "tokens"]
            is_right = (tokens[:, 1:] == (tokens[:, :-1] + 1) % DIGITS) & is_token[:, 1:]
            store.fill(batch["index"], {"reward": is_right.sum(1) / LENGTH})


@torch.no_grad()
def add_reference(folder: Path, _: int) -> None:
    model = make_model()
    with open_store(folder) as store:
        for batch in tdstore.Consumer(store, "reference", GROUP):
            pieces = [log_probs(model, tokens) for tokens in batch["tokens"].unbind()]
            store.fill(batch["index"], {"ref_logp": pieces})


def next_groups(consumer: tdstore.Consumer, version: int) -> Tensor | None:
    """The ids of fresh groups, as [groups, GROUP], or None at the end."""
    for batch in consumer:
        ids = batch["index"].view(-1, GROUP)
        is_fresh = batch["version"][::GROUP] >= version - MOST_VERSIONS_BEHIND
        if is_fresh.sum() < RANKS:
            is_fresh[:] = False  # each rank needs one
        if not is_fresh.all():
            print(f"skipped {(~is_fresh).sum()} stale groups", flush=True)
            consumer.ack(ids[~is_fresh])
        if is_fresh.any():
            return ids[is_fresh]
    return None


def loss_of(model: torch.nn.Module, store: tdstore.Store, groups: Tensor) -> Tensor:
    batch = store.get(groups.flatten(), ["tokens", "reward", "ref_logp"], ragged_as="padded")
    reward = batch["reward"].view(-1, GROUP)
    advantage = (reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4)
    logp = log_probs(model, batch["tokens"])
    gap = batch["ref_logp"] - logp
    per_token = -advantage.view(-1, 1) * logp + 0.002 * (gap.exp() - gap - 1)
    return per_token[batch["masks", "ref_logp"]].mean()


def train(folder: Path, rank: int, meeting_place: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=RANKS)
    model = make_model()
    with open_store(folder) as store, tdstore.Params(folder / "weights") as params:
        version = params.fetch(into=model) or 0
        shared = DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        # Only rank 0 is a member, so that both ranks come to the end together.
        if rank == 0:
            print(f"training from version {version}", flush=True)
            consumer = tdstore.Consumer(
                store,
                "train",
                GROUPS_IN_BATCH,
                needs=["reward", "ref_logp"],
                keys=["version"],
                whole_episodes=True,
                auto_ack=False,
            )
        while True:
            message = [next_groups(consumer, version) if rank == 0 else None]
            dist.broadcast_object_list(message)
            if (groups := message[0]) is None:
                break
            optimizer.zero_grad()
            loss_of(shared, store, groups[rank::RANKS]).backward()
            optimizer.step()
            if rank == 0:
                version = params.publish(model)
                consumer.ack()  # only now, so that a kill before this repeats the batch
    dist.destroy_process_group()


def start(work: Callable[..., None], *arguments: object) -> multiprocessing.process.BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True)
    process.start()
    print(f"{work.__name__} has pid {process.pid}", flush=True)
    return process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the store and the weights")
    parser.add_argument("--groups", type=int, default=1500, help="in all runs together")
    options = parser.parse_args()
    folder = options.folder
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        running = {start(train, folder, rank, f"{scratch}/ranks"): train for rank in range(RANKS)}
        for work in (roll_out, give_rewards, add_reference):
            running[start(work, folder, options.groups)] = work
        while running:
            wait([process.sentinel for process in running])
            for process in [process for process in running if not process.is_alive()]:
                work = running.pop(process)
                if process.exitcode < 0 and work is not train:
                    running[start(work, folder, options.groups)] = work
                elif process.exitcode != 0:
                    raise SystemExit(f"{work.__name__} has failed; run this again to resume")
    with open_store(folder) as store:
        reward = store.get(store.ids, ["reward"])["reward"].mean()
        print(f"{store.consumers['train'].done // GROUP} groups done, mean reward {reward:.2f}")


if __name__ == "__main__":
    main()
