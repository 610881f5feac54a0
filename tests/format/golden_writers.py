"""Writes the golden files with the installed tdstore.

As `tools/dev golden`, it adds those that the committed set lacks. It never replaces one: they
stand for what users have on their disks.
"""

import ctypes
import hashlib
import json
import mmap
import os
import pickle
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from golden_contents import (
    ATTRS,
    STORES,
    dense_row,
    encoded_row,
    golden_path,
    pair_row,
    remarks,
    scores,
    step_row,
    weights,
)
from spec_reader import Tensor
from tensordict import NonTensorData, NonTensorStack, TensorDict

import tdstore

SUMS = "SHA256SUMS"  # in the folder of each format version
ENCODINGS = {
    "ragged": ["tokens", "grid", ("agents", "seen")],
    "dedup": {"obs": "next_obs", "pixels": ("next", "pixels")},
    "frame_stack": {"stack": 2, "pixels": 4},
    "compress": ["packed", "pixels"],
}


def to_torch(value):
    dtype = getattr(torch, value.dtype.removeprefix("torch."))
    if not value.data:
        return torch.empty(value.shape, dtype=dtype)
    return torch.frombuffer(bytearray(value.data), dtype=dtype).reshape(value.shape)


def to_tensordict(row):
    result = TensorDict()
    for key, value in row.items():
        if key[0] == "agents" and "agents" not in result:
            result["agents"] = TensorDict({}, [2])
        if isinstance(value, Tensor):
            result[key] = to_torch(value)
        elif key[0] != "agents":
            result[key] = NonTensorData(value)
        elif isinstance(value[0], Tensor):
            result[key] = torch.nested.nested_tensor([to_torch(item) for item in value])
        else:
            result[key] = NonTensorStack(*map(NonTensorData, value))
    return result


def batch_of(row, numbers):
    return torch.stack([to_tensordict(row(n)) for n in numbers])


def create(path, capacity, row, numbers, **options):
    store = tdstore.open(path, "x", capacity=capacity, flush_interval=None, **options)
    for n in numbers:
        store.add(to_tensordict(row(n)))
    return store


def deadly(like):
    """A tensor whose first read sends this process SIGKILL, since its file is cut short."""
    with tempfile.TemporaryFile() as file:
        file.truncate(mmap.PAGESIZE)
        memory = mmap.mmap(file.fileno(), mmap.PAGESIZE)
        file.truncate(0)
    deadly.handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(
        lambda _: os.kill(os.getpid(), signal.SIGKILL)
    )
    ctypes.CDLL(None).signal(signal.SIGBUS, deadly.handler)
    return torch.frombuffer(memory, dtype=like.dtype, count=like.numel()).view(like.shape)


def until_killed(write):
    def run(path):
        if (child := os.fork()) == 0:
            try:
                torch.set_num_threads(1)
                write(path)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

    return run


def no_schema(path):
    create(path, 4, None, []).close()


def dense(path):
    create(path, 4, dense_row, range(6)).close()


def new_dtypes(path):
    create(path, 4, STORES["new_dtypes"].row, range(2)).close()


def encoded(path):
    with create(path, 10, encoded_row, range(20), **ENCODINGS) as store:
        store.allocate(1)


def jpeg(path):
    options = {"jpeg": dict.fromkeys(["gray", "first", "last"], 100), "frame_stack": {"gray": 2}}
    create(path, 4, STORES["jpeg"].row, range(6), **options).close()


def episodes(path):
    options = {"end_keys": ["over"], "episode_key": "env", "exclude": ["index"]}
    with create(path, 12, None, [], dtypes={"reward": torch.float16}, **options) as store:
        store.extend(batch_of(step_row, range(10)), priority=torch.arange(10) + 0.5)
        store.update_priority([0, 4, 7], [64.0, 0.0, 2.0**-140])
        store.end_episode()
        store.add_episode(batch_of(step_row, [10, 11]), complete=False)
        store.extend(batch_of(step_row, [12, 13, 14]), priority=0.25)
        store.attrs.update(ATTRS)


def snapshot(path):
    with tempfile.TemporaryDirectory() as scratch:
        episodes(Path(scratch) / "source")
        with tdstore.open(Path(scratch) / "source") as source:
            source.snapshot(path)


def unbounded(path):
    with create(path, None, pair_row, range(3)) as store:
        store.clear()
        store.extend(batch_of(pair_row, range(3, 8)))
        store.flush()
        store.update([4], batch_of(pair_row, [40]))


@until_killed
def killed_appending(path):
    store = create(path, 6, encoded_row, range(6), **ENCODINGS)
    store.flush()
    store.add(to_tensordict(encoded_row(6)))
    row = to_tensordict(encoded_row(7))
    store.add(row.set(("next", "done"), deadly(row["next", "done"])))


@until_killed
def killed_updating(path):
    store = create(path, 6, pair_row, range(8))
    store.update([2], batch_of(pair_row, [20]))
    store.flush()
    store.update([3, 6], batch_of(pair_row, [30, 60]))
    store.update([6], batch_of(pair_row, [61]).select("b"))
    batch = batch_of(pair_row, [50, 62, 70])
    store.update([5, 6, 7], batch.set("b", deadly(batch["b"])))


def hidden(path):
    with create(path, 6, pair_row, range(6)) as store:
        store.hide([1, 4, 5])
        store.extend(batch_of(pair_row, range(6, 9)))
        store.hide(8)
        store.unhide(5)


@until_killed
def killed_hiding(path):
    store = create(path, 6, pair_row, range(6))
    store.hide([0, 3])
    store.flush()
    store.add(to_tensordict(pair_row(6)))
    store.hide([4, 6])
    os.kill(os.getpid(), signal.SIGKILL)


def create_pipeline(path, rows_done):
    """Rows 0 to 5, of which the first have every fill and are acknowledged by "train"."""
    store = create(path, 6, pair_row, range(6), scratch=["b"], consumers=["train"])
    store.add_late_keys(to_tensordict(scores(0)))
    store.add_late_keys(to_tensordict(remarks(1)), ragged=["pieces"])
    for row in (scores, remarks):
        fill(store, row, range(rows_done))
    with tdstore.Consumer(store, "train", rows_done) as member:
        member.take()
    return store


def fill(store, row, ids):
    for n in ids:
        store.fill([n], to_tensordict(row(n)).unsqueeze(0))


def pipeline(path):
    with create_pipeline(path, 5) as store:
        store.extend(batch_of(pair_row, range(6, 9)))
        fill(store, scores, [7, 5])
        fill(store, remarks, [8, 5])
        for name in ("dropped", "é watch"):
            tdstore.Consumer(store, name, 1, may_skip=True).take()
        store.drop_consumer("dropped")
        with tdstore.Consumer(store, "train", 3, auto_ack=False) as member:
            member.take()
            member.ack(7)
        store.rate_limit = tdstore.RateLimit(0.5, 2, 100)
        store.sample(3)
        store.finish()


@until_killed
def killed_pipeline(path):
    store = create_pipeline(path, 4)
    store.flush()
    store.add(to_tensordict(pair_row(6)))
    fill(store, scores, [4, 6])
    member = tdstore.Consumer(store, "train", 1)
    member.take()
    os.kill(os.getpid(), signal.SIGKILL)


def save(path):
    tdstore.save(to_tensordict(dense_row(0)), path)


def params(path):
    with tdstore.Params(path) as published:
        for version in range(1, 6):
            published.publish(to_tensordict(weights(version)))


def samplers_of(store):
    return {
        "epoch": tdstore.UniformSampler(store, 2, replacement=False, seed=1),
        "rank": tdstore.UniformSampler(store, 1, replacement=False, seed=2, rank=1, world_size=2),
        "prioritized": tdstore.PrioritizedSampler(store, 2, seed=3),
        "slices": tdstore.SliceSampler(store, 2, 2, seed=4),
    }


def sampler_states(path):
    """Each over the store "episodes", after two batches, with what they and the next two drew."""
    with tdstore.open(path.parent / "episodes") as store:
        samplers, saved = samplers_of(store), {}
        samplers["prioritized"].beta = 0.75
        for name, sampler in samplers.items():
            drawn = [sampler.sample()["index"].tolist() for _ in range(2)]
            saved[name] = {"drawn": drawn, "state": sampler.state_dict()}
            saved[name]["next"] = [sampler.sample()["index"].tolist() for _ in range(2)]
    path.mkdir()
    (path / "states.json").write_text(json.dumps(saved) + "\n")


def torchrl_buffer(sampler):
    return tdstore.torchrl.ReplayBuffer(capacity=6, batch_size=2, sampler=sampler)


def torchrl_dumps(path):
    """Emptied after 3 rows, and then given rows 0 to 7."""
    from torchrl.data import PrioritizedSampler

    with torchrl_buffer(PrioritizedSampler(6, alpha=0.5, beta=0.25)) as buffer:
        buffer.extend(batch_of(pair_row, range(100, 103)))
        buffer.empty()
        for numbers in (range(4), range(4, 8)):
            buffer.extend(batch_of(pair_row, numbers))
        buffer.update_priority(torch.tensor([3, 7]), torch.tensor([3.0, 7.0]))
        buffer.dumps(path)


def torchrl_state_dict(path):
    """One batch into an epoch over rows 0 to 5."""
    from torchrl.data import SamplerWithoutReplacement

    with torchrl_buffer(SamplerWithoutReplacement()) as buffer:
        buffer.extend(batch_of(pair_row, range(6)))
        drawn = buffer.sample()["a"][:, 0].tolist()
        path.mkdir()
        torch.save({"drawn": drawn, "state": buffer.state_dict()}, path / "saved.pt")


def sb3_pickle(path):
    """What `save_replay_buffer` writes, after steps 0 to 5 in a ring of 4."""
    from gymnasium import spaces

    buffer = tdstore.sb3.ReplayBuffer(4, spaces.Box(0, 9, (2,)), spaces.Discrete(9), "cpu")
    for n in range(6):
        obs, one = np.full((1, 2), n, np.float32), np.array([n])
        buffer.add(obs, obs + 1, one, one / 2, one == 3, [{}])
    path.mkdir()
    (path / "buffer.pkl").write_bytes(pickle.dumps(buffer, protocol=5))
    buffer.close()


def sharded(path):
    """Rows 0 to 2 in shard 0, and 3 to 8 in shard 1, which holds 4. With a sampler in mid-epoch."""
    from local_cluster import local_cluster

    options = {"dtypes": {"a": torch.int16}, "exclude": [("next", "junk")], "end_keys": ["b"]}
    with local_cluster(1) as cluster:
        nodes = [cluster.head_node.node_id] * 2
        with tdstore.ray.ShardedStore(path / "store", capacity=8, nodes=nodes, **options) as store:
            for shard, first in [(0, 0), (1, 3), (1, 6)]:
                with store.writer(shard) as writer:
                    writer.extend(batch_of(pair_row, range(first, first + 3)))
            sampler = tdstore.UniformSampler(store, 3, replacement=False, seed=1)
            drawn = sampler.sample()["a"][:, 0].tolist()
            saved = {"drawn": drawn, "state": sampler.state_dict()}
    (path / "sampler.json").write_text(json.dumps(saved) + "\n")


OTHERS = [save, params, sampler_states, torchrl_dumps, torchrl_state_dict, sb3_pickle, sharded]
WRITERS = {name: globals()[name] for name in STORES} | {write.__name__: write for write in OTHERS}


def sums_of(folder, root):
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file != root / SUMS)
    return [f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.relative_to(root)}" for f in files]


def main():
    sys.path.append(str(Path(__file__).parents[2] / "docs" / "examples"))
    for name, write in WRITERS.items():
        path = golden_path(name)
        root = path.parent
        root.mkdir(parents=True, exist_ok=True)
        (root / SUMS).touch()
        released = {line[66:].split("/")[0] for line in (root / SUMS).read_text().splitlines()}
        if name in released or path.exists():
            print(f"kept {name}")
            continue
        write(path)
        with (root / SUMS).open("a") as sums:
            print(*sums_of(path, root), sep="\n", file=sums)
        print(f"wrote {name}")


if __name__ == "__main__":
    main()
