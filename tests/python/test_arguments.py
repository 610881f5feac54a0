"""Arguments as people pass them: each does what was meant, or is refused by name."""

import collections
import pickle

import numpy as np
import pytest
import torch
from helpers import numbers, rows
from tensordict import TensorDict
from torch.utils.data import ConcatDataset, DataLoader

import tdstore

BY_ENV = rows(0, 6).reshape(2, 3)
REFUSED = {
    "no stream": ("stream has shape", lambda store: store.extend(rows(0, 3), stream=[])),
    "no stream for a row": ("stream has", lambda store: store.add(rows(0, 1)[0], stream=[])),
    "no stream for envs": ("stream has", lambda store: store.extend_streams(BY_ENV, stream=[])),
    "no priority": ("priority has shape", lambda store: store.extend(rows(0, 3), priority=[])),
    "none for an episode": ("priority", lambda store: store.add_episode(rows(0, 3), priority=[])),
    "transposed priority": (
        r"priority has shape \[3, 2\]",
        lambda store: store.extend_streams(BY_ENV, priority=torch.ones(3, 2)),
    ),
    "a grid of streams": (
        r"stream has shape \[2, 3\]",
        lambda store: store.extend(rows(0, 6), stream=np.zeros((2, 3), int)),
    ),
    "a slice to take": ("not a slice; pass a range", lambda store: store.take(slice(2))),
    "a set of ids": ("ids must be .* not the set", lambda store: store.get({4, 5})),
    "no ids": ("ids must be .* not None", lambda store: store.update_priority(None, 1)),
    "a list of rows": ("not list", lambda store: store.extend(list(rows(0, 2)))),
    "missing elements": (
        "'number' is a masked array",
        lambda store: store.update([4], {"number": np.ma.array([1], mask=[True])}),
    ),
    "one dtype": ("dtypes maps", lambda store: tdstore.temporary(dtypes=torch.float32)),
    "membership": ("store.schema", lambda store: "obs" in store),
    "a list as a key": ("not a key", lambda store: store.add_key(["a", "b"], 0)),
    "progress": ("progress must be", lambda store: store.verify(progress=True)),
    "threads": ("count must be", lambda store: tdstore.set_num_threads("2")),
    "no such attribute": ("no attribute 1", lambda store: store.attrs.__delitem__(1)),
    "Store": ("tdstore.open", lambda store: tdstore.Store(store.path)),
    "Sampler": ("UniformSampler", lambda store: tdstore.Sampler(store, 4)),
    "Prefetcher": ("tdstore.prefetch", lambda store: tdstore.Prefetcher(store)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_meant_is_refused_and_changes_nothing(ring, name):
    message, call = REFUSED[name]
    with pytest.raises(tdstore.Error, match=message):
        call(ring)
    assert numbers(ring[:]) == list(range(4, 12))


@pytest.mark.parametrize("shape", [(6,), (2, 3), (2, 3, 1), (6, 1)])
def test_priorities_follow_their_steps(ring, shape):
    ids = ring.extend_streams(BY_ENV, priority=torch.arange(6.0).view(shape))
    assert ring.priorities(ids).tolist() == numbers(ring.get(ids))
    assert not ring.extend(rows(0, 0), stream=[], priority=[])


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("agents", [(), (2,)])
def test_a_batch_of_slices_is_written_back_without_its_padding(length, agents):
    store = tdstore.temporary()
    store.add_episode(TensorDict({"state": torch.zeros(3, *agents, 5)}, [3, *agents]))
    batch = tdstore.SliceSampler(store, 40, length, pad=True, seed=0).sample()
    batch["state"] += batch["index"][..., None] + 1
    written = store.update(batch["index"], batch)
    assert written.tolist() == [[step < 3 for step in range(length)]] * 40
    assert store[:]["state"].flatten(1).unique(dim=1).tolist() == [[1], [2], [3]]
    if length > 1:
        store.update(batch["index"], {"state": batch["state"] * 2})
        assert store[:]["state"].flatten(1).unique(dim=1).tolist() == [[2], [4], [6]]
        with pytest.raises(tdstore.SchemaError, match=r"ids' shape, \[40, 4\]"):
            store.update(batch["index"], {"state": batch["state"].transpose(0, 1)})


TAKE_KEYS = {
    "exclude": lambda store, keys: tdstore.temporary(exclude=keys),
    "end_keys": lambda store, keys: tdstore.temporary(end_keys=keys),
    "ragged": lambda store, keys: tdstore.temporary(ragged=keys),
    "dedup": lambda store, keys: tdstore.temporary(dedup=keys),
    "compress": lambda store, keys: tdstore.temporary(compress=keys),
    "keys": lambda store, keys: store.take([0], keys),
    "next_keys": lambda store, keys: tdstore.UniformSampler(store, 1, n_step=2, next_keys=keys),
}


@pytest.mark.parametrize("name", TAKE_KEYS)
@pytest.mark.parametrize("keys", [("next", "obs"), ("next", ("agents", "obs"))])
def test_a_tuple_is_not_guessed_to_be_one_key_or_several(ring, name, keys):
    with pytest.raises(tdstore.ArgumentError) as error:
        TAKE_KEYS[name](ring, keys)
    assert str(error.value).startswith(f"{name}=")
    assert str(error.value).endswith(f"write {[keys]} or {list(keys)}")


@pytest.mark.parametrize("agents", [(), (2,)])
def test_the_shape_of_a_read_does_not_depend_on_its_ids(agents):
    store = tdstore.temporary()
    store.extend(TensorDict({"x": torch.zeros(3, *agents)}, [3, *agents]))
    for read in (store.take, store.get):
        assert read([[1], [2]]).shape == (2, *agents)
        assert read(store.sample(5)["index"]).shape == (5, *agents)
        for ids in ([[1, 1, 1]], [[1, 2]], [[[1, 1], [1, 1]]], [[]], *[[[1, 1]]] * (not agents)):
            with pytest.raises(tdstore.ArgumentError, match="one dimension"):
                read(ids)


BIG = 2**63 + 5


@pytest.mark.parametrize("options", [{}, {"dtypes": {"x": torch.uint64}}])
def test_lists_of_large_integers_are_exact(options):
    dense, ragged = tdstore.temporary(**options), tdstore.temporary(ragged=["x"], **options)
    dense.extend({"x": [BIG, 7]})
    dense.extend({"x": [np.uint64(2**60 + 1), 0]})
    assert dense[:]["x"].tolist() == [BIG, 7, 2**60 + 1, 0]
    lists = [[BIG, 7], [1], [], [BIG]]
    ragged.extend({"x": lists})
    assert [row["x"].tolist() for row in ragged] == lists


@pytest.mark.parametrize(
    ("values", "ragged"),
    [
        ([BIG, -7], []),
        ([[BIG], [-7]], ["x"]),
        ([[BIG, -7]], ["x"]),
        ([torch.tensor(2**24 + 1), torch.tensor(0.5)], []),
    ],
)
def test_integers_that_no_dtype_holds_together_are_refused(values, ragged):
    with pytest.raises(tdstore.SchemaError, match="'x'"):
        tdstore.temporary(ragged=ragged).extend({"x": values})


def test_lists_written_to_slices_keep_their_width():
    store = tdstore.temporary(dtypes={"time": torch.float64, "hash": torch.uint64})
    store.extend({"time": [0.0, 0.0], "hash": [0, 0]})
    values = {"time": [1700000000.123, 0.1], "hash": [BIG, 7]}
    store.update(torch.tensor([[0, 1]]), {key: [row] for key, row in values.items()})
    assert {key: store[:][key].tolist() for key in values} == values


class ArrayLike:
    """As a pandas Series is."""

    def __array__(self, dtype=None, copy=None):
        return np.array([0.1])


def test_only_pythons_own_floats_are_narrowed():
    store = tdstore.temporary()
    learned = [torch.ones(1, dtype=torch.bfloat16, requires_grad=True)] * 2
    frames = collections.deque([np.array([0.1])])
    store.add({"series": ArrayLike(), "frames": frames, "learned": learned, "plain": [0.1]})
    dtypes = [column.dtype for column in store.schema.values()]
    assert dtypes == [torch.float64, torch.float64, torch.bfloat16, torch.float32]
    assert store[0]["series"].item() == store[0]["frames"].item() == 0.1


def test_numpy_and_torch_scalars_serve_as_attributes_and_seeds(ring):
    ring.attrs.update(step=np.int64(3), loss=torch.tensor(0.5))
    assert dict(ring.attrs) == {"step": 3, "loss": 0.5}
    seed = 2**63 + 1
    first, second = (tdstore.UniformSampler(ring, 20, seed=s) for s in (seed, np.uint64(seed)))
    assert numbers(first.sample()) == numbers(second.sample())


@pytest.mark.parametrize("option", ["gamma", "eps", "alpha", "batch_size", "store"])
def test_setting_a_samplers_fixed_option_is_not_ignored(ring, option):
    with pytest.raises(AttributeError):
        setattr(tdstore.PrioritizedSampler(ring, 4), option, 1)


def test_a_dataloader_joins_stores(ring):
    loader = DataLoader(ConcatDataset([ring, ring]), batch_size=10, collate_fn=tdstore.collate)
    assert numbers(next(iter(loader))) == [*range(4, 12), 4, 5]


def test_errors_have_their_public_names():
    assert str(tdstore.SchemaError) == "<class 'tdstore.SchemaError'>"
    assert type(pickle.loads(pickle.dumps(tdstore.BusyError("held")))) is tdstore.BusyError
