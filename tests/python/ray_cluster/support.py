"""What the tests on a Ray cluster share."""

import itertools
import os

import ray
import torch
from helpers import rows
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from steps import fit


def on(node, function, *arguments):
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.get(ray.remote(function).options(scheduling_strategy=strategy).remote(*arguments))


def everything(store):
    return store.get([row for shard in store.shards for row in shard.ids])


def episode(start, length):
    batch = rows(start, start + length)
    batch["done"] = torch.arange(length) == length - 1
    batch["reward"] = torch.ones(length)
    return batch


def steps(start, length):
    """Rows with no key that ends an episode."""
    number = torch.arange(start, start + length)
    return {"number": number, "reward": torch.ones(length), "next": {"number": number + 1}}


def draw(sampler, batches):
    """Half are iterated, and half are asked for one by one."""
    iterated = list(itertools.islice(sampler, batches // 2))
    return torch.cat([*iterated, *(sampler.sample() for _ in iterated)])


def actor_pid(store, shard):
    actor = store._shards.plan.servers[shard].actor
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def fits(drawn, masses):
    """Whether the numbers drawn follow `masses`, which has one for each from 0 on."""
    return fit(drawn, dict(enumerate(map(float, masses)))) > 1e-6
