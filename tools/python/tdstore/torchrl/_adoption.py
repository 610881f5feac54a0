"""Which of TorchRL's samplers run in the engine.

`adopt` changes the class of the caller's own object, so that schedulers and any other holders of
it go on reaching the sampler that draws.
"""

from typing import Any

from torchrl.data.replay_buffers import samplers as stock

from tdstore._errors import ArgumentError
from tdstore.torchrl._consuming import Consuming
from tdstore.torchrl._prioritized import Prioritized
from tdstore.torchrl._samplers import InEngine, Random, WithoutReplacement
from tdstore.torchrl._slices import PrioritizedSlices, Slices
from tdstore.torchrl._storage import Storage

_IN_ENGINE = {
    stock.RandomSampler: Random,
    stock.SamplerWithoutReplacement: WithoutReplacement,
    stock.PrioritizedSampler: Prioritized,
    stock.SliceSampler: Slices,
    stock.PrioritizedSliceSampler: PrioritizedSlices,
    stock.ConsumingSampler: Consuming,
}


def runs_in_engine(sampler: Any) -> bool:
    """False for a subclass, or for an option that only TorchRL's own code honours."""
    if isinstance(sampler, InEngine):
        return True
    if type(sampler) not in _IN_ENGINE:
        return False
    if isinstance(sampler, stock.SliceSampler) and (
        any(sampler.span)
        or sampler.fragmented
        or sampler.compile
        or sampler.use_gpu
        or not hasattr(sampler, "_traj_key_auto")  # it was given ends or trajectories
    ):
        return False
    return not isinstance(sampler, stock.PrioritizedSampler) or (
        not sampler._max_priority_within_buffer and sampler.device.type == "cpu"
    )


def episode_options(sampler: Any) -> dict[str, Any]:
    """A slice sampler's keys, which are the store's options here."""
    if not (isinstance(sampler, stock.SliceSampler) and runs_in_engine(sampler)):
        return {}
    if sampler._traj_key_auto or getattr(sampler, "_finds_its_key", False):
        return {}
    if sampler.traj_key is not None:
        return {"episode_key": sampler.traj_key}
    return {"end_keys": list(sampler.end_keys or [sampler.end_key])}


def adopt(sampler: Any, storage: Storage) -> None:
    if isinstance(sampler, stock.PrioritizedSampler):
        if sampler.max_size < (storage.store.capacity or 0):
            raise ArgumentError(
                f"the sampler's max_capacity is {sampler.max_size}, "
                f"but the buffer holds {storage.store.capacity} rows"
            )
        sampler._sum_tree = sampler._min_tree = None
    if isinstance(sampler, stock.PrioritizedSampler | stock.ConsumingSampler):
        sampler._storage = storage
    if getattr(sampler, "_traj_key_auto", False):
        sampler._finds_its_key = True
    sampler.__class__ = _IN_ENGINE.get(type(sampler), type(sampler))
