"""Rows of every form, edits, grids and generations, each beside a stock buffer."""

import copy
import pickle
from typing import NamedTuple

import pytest
import torch
from tensordict import LazyStackedTensorDict, NonTensorStack, TensorDict, tensorclass
from torch.utils._pytree import tree_flatten, tree_map
from torchrl import data as rl
from torchrl.data.replay_buffers.sample_units import Sequence
from torchrl_data import assert_equal, assert_slices, held, steps, write

import tdstore
from tdstore.torchrl import ReplayBuffer, Storage

SIZE = 20


def stock(kind=rl.TensorDictReplayBuffer, ndim=1, **options):
    return kind(storage=rl.LazyTensorStorage(SIZE, ndim=ndim), **options)


def on_storage(kind=rl.TensorDictReplayBuffer, ndim=1, path=None, **options):
    return kind(storage=Storage(path, SIZE, ndim=ndim), **options)


def ours(**options):
    return ReplayBuffer(capacity=SIZE, **options)


both_classes = pytest.mark.parametrize("make", [on_storage, ours])


def seeded():
    return torch.Generator().manual_seed(0)


# Forms


@tensorclass
class Inner:
    x: torch.Tensor


@tensorclass
class Outer:
    n: torch.Tensor
    inner: Inner
    unset: torch.Tensor | None = None


class Pair(NamedTuple):
    left: torch.Tensor
    right: torch.Tensor


FORMS = {
    "tensor": lambda n: n * 1.5,
    "tuple": lambda n: (n, n[..., None] + 0.5),
    "named tuple": lambda n: Pair(n, -n),
    "pytree": lambda n: {"a": n, 30: [n + 1, (n + 2, {"b": n > 3})]},
    "tensorclass": lambda n: Outer(n, Inner(-n, batch_size=n.shape), batch_size=n.shape),
}


def assert_same_tree(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, Outer):
        assert (type(got.inner), got.unset) == (Inner, None)
        assert_equal(got.to_tensordict(retain_none=False), wanted.to_tensordict(retain_none=False))
    else:
        assert tree_flatten(got)[1] == tree_flatten(wanted)[1]
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("name", FORMS)
def test_rows_come_back_in_their_form_from_any_handle(path, name, ndim):
    def rows(start, stop):
        numbers = torch.arange(start, stop)
        return FORMS[name](numbers if ndim == 1 else numbers.view(2, -1))

    options = {"kind": rl.ReplayBuffer, "ndim": ndim, "batch_size": 5}
    writer, reference = on_storage(path=path, **options), stock(generator=seeded(), **options)
    reader = on_storage(path=path, generator=seeded(), **options)
    for buffer in (writer, reference):
        buffer.extend(rows(0, 14))
        buffer.extend(rows(14, 24))
        buffer.add(FORMS[name](torch.tensor(77) if ndim == 1 else torch.tensor([77, 78])))
        buffer[torch.tensor([1, 0])] = rows(100, 102) if ndim == 1 else rows(100, 120)
    assert_same_tree(reader.sample(), reference.sample())
    everything = torch.arange(SIZE if ndim == 1 else 2)
    assert_same_tree(reader[everything], reference[everything])
    restored = on_storage(**options)
    restored.load_state_dict(writer.state_dict())
    assert_same_tree(restored[everything], reference[everything])


def test_a_tensorclass_is_edited_by_its_fields():
    buffer = on_storage(rl.ReplayBuffer)
    buffer.extend(FORMS["tensorclass"](torch.arange(3)))
    buffer.set_("n", buffer[:].n * 2)
    buffer.set_at_(("inner", "x"), 9, 1)
    assert (buffer[:].n.tolist(), buffer[:].inner.x.tolist()) == ([0, 2, 4], [0, 9, -2])


def test_a_list_is_a_batch_of_rows():
    buffer = on_storage(rl.ReplayBuffer)
    buffer.extend([(torch.tensor(n), [torch.full((2,), n)]) for n in range(3)])
    assert_same_tree(buffer[[2]], (torch.tensor([2]), [torch.tensor([[2, 2]])]))
    with pytest.raises(RuntimeError, match="each must be one row"):
        buffer.extend([torch.ones(2), torch.ones(3)])
    with pytest.raises(tdstore.SchemaError, match="written apart"):
        on_storage(rl.ReplayBuffer).add({1: torch.ones(1), "1": torch.ones(1)})


@pytest.mark.parametrize("name", ["tensor", "pytree", "tensorclass"])
def test_a_stock_checkpoint_takes_the_form_of_the_storage(tmp_path, name):
    saved, loaded = stock(rl.ReplayBuffer), on_storage(rl.ReplayBuffer)
    saved.extend(FORMS[name](torch.arange(7)))
    saved.dumps(tmp_path)
    loaded.extend(FORMS[name](torch.arange(2)))
    loaded.loads(tmp_path)
    assert_same_tree(loaded[torch.arange(7)], saved[torch.arange(7)])


def test_a_class_that_is_not_imported_gives_tensordicts_and_a_warning(path):
    on_storage(rl.ReplayBuffer, path=path).extend(Inner(torch.arange(3), batch_size=[3]))
    with tdstore.open(path, "r+") as store:
        saved = store.attrs["torchrl"]
        saved["form"]["class"] = "absent_module:Inner"
        store.attrs["torchrl"] = saved
    with pytest.warns(tdstore.StoreWarning, match="import that class"):
        assert on_storage(rl.ReplayBuffer, path=path)[[2]]["x"] == 2


@both_classes
def test_dimension_names_survive(make):
    agents = TensorDict({"x": torch.zeros(4, 6, 3)}, [4, 6, 3], names=["env", "time", "agent"])
    rows = TensorDict({"agents": agents}, [4, 6], names=["env", "time"])
    buffer, reference = make(batch_size=2), stock(batch_size=2)
    for target in (buffer, reference):
        target.extend(rows.clone())
    for read in (lambda b: b.sample(), lambda b: b[:], lambda b: b[1], lambda b: b[[0, 2]]):
        got, wanted = read(buffer), read(reference)
        assert (got.names, got["agents"].names) == (wanted.names, wanted["agents"].names)
        assert got["agents"].names[-2:] == ["time", "agent"]


@both_classes
@pytest.mark.parametrize("at_root", [False, True])
def test_agents_may_differ_in_keys_and_shapes(make, at_root):
    n = torch.arange(6)
    small = TensorDict({"n": n, "obs": n[:, None] * torch.ones(2)}, [6])
    large = TensorDict({"n": n, "obs": n[:, None] * torch.ones(5), "lidar": -n}, [6])
    agents = LazyStackedTensorDict(small.clone(), large.clone(), stack_dim=1)
    rows = agents if at_root else TensorDict({"agents": agents}, [6])
    buffer = make()
    for _ in range(2):  # the second time, the rows have an "index"
        buffer.extend(rows)
    buffer.add(rows[3])
    for batch in (buffer.sample(9), buffer[:]):
        found = batch if at_root else batch["agents"]
        for got, member in zip(found.unbind(1), (small, large), strict=True):
            assert_equal(got.exclude("index"), member[got["n"]])
        assert batch["index"].shape == batch.shape


# Batches larger than the ring


@both_classes
@pytest.mark.parametrize("count", [SIZE + 1, 3 * SIZE, 3 * SIZE + 4])
def test_of_a_batch_larger_than_the_ring_the_newest_rows_stay(make, count):
    buffer, reference = (
        write(build(sampler=rl.SliceSampler(slice_len=3)), 0, 3) for build in (make, stock)
    )
    index = buffer.extend(steps(3, 3 + count))
    assert torch.equal(index % SIZE, reference.extend(steps(3, 3 + count)))
    assert sorted(held(buffer)) == list(range(3 + count - SIZE, 3 + count))
    assert (buffer.write_count, buffer.writer._cursor) == (3 + count, reference.writer._cursor)
    assert_slices(buffer.sample(60)["number"].view(-1, 3))


def test_every_env_keeps_its_newest_steps_and_their_priorities():
    buffer = ours(ndim=2, sampler=rl.PrioritizedSliceSampler(SIZE, 1, 1, slice_len=3))
    rows = torch.stack([steps(0, 25), steps(700, 725)]).exclude("collector")
    index = buffer.extend(rows.set("td_error", rows["number"].float()))
    assert sorted(held(buffer)) == [*range(15, 25), *range(715, 725)]
    assert torch.equal(buffer[index.view(2, 25)[:, 15:]]["number"], rows["number"][:, 15:])
    assert buffer.store.priorities().tolist() == buffer.store[:]["number"].tolist()
    assert_slices(buffer.sample(60)["number"].view(-1, 3))


# Grids of [time, envs]


def two_envs(start, stop):
    return torch.stack([steps(start, stop), steps(700 + start, 700 + stop)])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (on_storage, dict),
        (on_storage, lambda: {"sampler": rl.SamplerWithoutReplacement()}),
        (on_storage, lambda: {"sampler": rl.PrioritizedSampler(SIZE, 1, 1)}),
        (on_storage, lambda: {"sampler": rl.SliceSampler(slice_len=3)}),
        (ours, lambda: {"sampler": rl.SliceSampler(slice_len=3, span=(0, 1))}),
        (ours, lambda: {"sample_unit": Sequence(length=2)}),
    ],
)
@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
def test_a_grid_gives_the_batches_of_a_stock_one(tmp_path, make, options):
    def build(maker):
        return maker(ndim=2, batch_size=6, generator=seeded(), **options())

    buffer, reference = build(make), build(stock)
    for start, stop in ((0, 6), (6, 13), (13, 27)):
        indices = [target.extend(two_envs(start, stop)) for target in (buffer, reference)]
        assert torch.equal(*indices)
        assert (len(buffer), buffer.write_count) == (len(reference), reference.write_count)
        assert_equal(buffer.sample(), reference.sample())
        for index in (slice(None), (0, slice(1, 3)), torch.tensor([1]), (1, -1)):
            assert_equal(buffer[index], reference[index])
    assert_slices(
        buffer.storage.store.episode(buffer.storage.store.episodes[-1].id)["number"][None]
    )
    for name, saved in (("ours", buffer), ("stock", reference)):
        saved.dumps(tmp_path / name)
        loaded = build(make)
        loaded.loads(tmp_path / name)
        assert_equal(loaded[:], reference[:])


def test_a_grid_holds_whole_steps_and_refuses_rows_that_are_not(path):
    buffer = on_storage(ndim=2, path=path)
    rows = torch.stack([steps(start, start + 9) for start in (0, 100, 200)])
    for part in rows.split(5, 1):
        buffer.extend(part)
    assert (len(buffer), buffer.storage.max_size) == (18, 18)
    assert torch.equal(buffer[:]["number"].sort().values, rows["number"][:, 3:])
    ReplayBuffer(path, ndim=2).extend(torch.stack([steps(n, n + 2) for n in (9, 109, 209)]))
    assert (buffer[:]["number"] // 100 == torch.arange(3)[:, None]).all()
    with pytest.raises(tdstore.SchemaError, match="do not fit"):
        buffer.extend(two_envs(0, 3))
    buffer.storage.store.extend(steps(0, 1))
    with pytest.raises(tdstore.SchemaError, match="ndim=1"):
        buffer.sample(1)


# Edits

INDEX = torch.tensor([9, 8, 10, 3])  # about the write cursor of a ring that has had 29 rows


def by_rows(buffer):
    buffer[INDEX] = buffer[INDEX].set("obs", -torch.ones(4, 1))


def through_a_view(buffer):
    column = buffer["next", "obs"][2:9]
    column.mul_(2)
    column[1][0] = -1


def augmented(buffer):
    buffer["obs"][INDEX] += 0.5


EDITS = {
    "rows": by_rows,
    "slice": lambda buffer: buffer.__setitem__(slice(2, 5), buffer[[7, 8, 9]]),
    "storage.set": lambda buffer: buffer.storage.set(INDEX, buffer[INDEX].apply(torch.zeros_like)),
    "key": lambda buffer: buffer.__setitem__(("next", "obs"), torch.zeros(SIZE, 1)),
    "column": lambda buffer: buffer["obs"].__setitem__(INDEX, 7),
    "group": lambda buffer: buffer["next"].set_("obs", torch.zeros(SIZE, 1)),
    "view of a column": through_a_view,
    "augmented": augmented,
    "out=": lambda buffer: torch.neg(torch.ones(SIZE, 1), out=buffer["obs"]),
    "_storage": lambda buffer: buffer.storage._storage["obs"][4:6].zero_(),
    "set_": lambda buffer: buffer.set_("obs", torch.ones(SIZE, 1)),
    "set_at_": lambda buffer: buffer.set_at_("obs", torch.ones(4, 1), INDEX),
    "update_": lambda buffer: buffer.update_({"obs": torch.ones(SIZE, 1)}),
    "write_all": lambda buffer: buffer.write_all(buffer[:].clone().set("obs", torch.ones(SIZE, 1))),
}


@both_classes
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_lands_in_place_and_leaves_the_episodes(make, name):
    buffer, reference = (write(build(), 0, 29) for build in (make, stock))
    store = buffer.storage.store
    before = store[:], [(episode.id, episode.length) for episode in store.episodes]
    for target in (buffer, reference):
        EDITS[name](target)
    assert_equal(buffer[:].exclude("index"), reference[:].exclude("index"))
    assert (store[:] != before[0]).any()
    assert [(episode.id, episode.length) for episode in store.episodes] == before[1]
    assert store.ids == range(9, 29)


def test_edits_reach_into_a_grid_and_into_rows():
    for ndim, rows in ((2, two_envs(0, 7)), (1, steps(0, 14).reshape(2, 7))):
        buffer, reference = on_storage(ndim=ndim), stock(ndim=ndim)
        for target in (buffer, reference):
            target.extend(rows.clone())
            target[1, 2:4] = TensorDict({"number": [-1, -2]}, [2])
            target[:, 5] = TensorDict({"number": [-3, -4]}, [2])
            target["obs"][0, 1] = 9
            target.set_at_("policy_version", 8, (1, 0))
            target.update_({"is_init": ~target.storage[:]["is_init"]})
        assert_equal(buffer[:].exclude("index"), reference[:].exclude("index"))


def test_an_old_column_changes_only_what_is_edited(path):
    buffer = write(on_storage(path=path), 0, SIZE)
    column = buffer["number"]
    write(buffer, SIZE, SIZE + 2)
    buffer.storage.store.update([5, 6], {"number": [-5, -6]})
    column[[0, 6]] = 6  # row 0 has gone
    assert held(buffer)[:7] == [20, 21, 2, 3, 4, -5, 6]
    assert f"{column[2]:02d}" == "02"
    for plain in (
        column + 1,
        column.clone(),
        copy.deepcopy(column),
        pickle.loads(pickle.dumps(column)),
    ):
        assert type(plain) is torch.Tensor


@both_classes
def test_an_edit_of_what_would_be_a_view_warns_that_it_is_a_copy(make):
    buffer = write(make(), 0, 9)
    for rows in (buffer[:], buffer[3], buffer.storage[2:4]):
        with pytest.warns(tdstore.StoreWarning, match="only a copy"):
            rows["obs"].fill_(-1)
    buffer[:].clone()["obs"].fill_(-1)
    buffer.append_transform(lambda rows: rows.set("obs", rows["obs"] * 2))
    with pytest.warns(tdstore.StoreWarning, match="only a copy"):
        buffer["obs"][0] = -1
    buffer["number"][0] = -1
    assert (buffer["obs"].min(), held(buffer)[0]) == (0, -1)


@both_classes
def test_a_key_that_is_written_back_is_zeros_where_rows_lack_it(make, tmp_path):
    buffer = write(make(), 0, 4)
    buffer[1:3] = TensorDict({("next", "advantage"): [[1.0], [2.0]]}, [2])
    buffer["seen"] = torch.ones(4, dtype=torch.bool)
    buffer.dumps(tmp_path)
    buffer = make()
    buffer.loads(tmp_path)
    write(buffer, 4, 5).add(steps(5, 6)[0])
    assert buffer["next", "advantage"].flatten().tolist() == [0, 1, 2, 0, 0, 0]
    assert buffer["seen"].tolist() == [True] * 4 + [False] * 2
    with tdstore.open(buffer.storage.store.path), pytest.raises(tdstore.BusyError):
        buffer["other"] = torch.ones(6)


def test_slices_are_written_back_by_their_index():
    buffer = write(ours(sampler=rl.SliceSampler(slice_len=3)), 0, 29)
    batch = buffer.sample(6)
    buffer[batch["index"]] = TensorDict({"obs": -batch["obs"]}, [6])
    assert set((-buffer["obs"][buffer["obs"] < 0]).tolist()) == set(batch["number"].tolist())


def test_a_dense_key_beside_a_ragged_one_is_edited():
    buffer = ours(ragged=["tokens"])
    rows = [TensorDict({"tokens": torch.ones(n), "score": torch.zeros(())}) for n in (1, 2)]
    buffer.extend(LazyStackedTensorDict(*rows))
    buffer["score"][1] = 5
    buffer.set_at_("score", 3.0, 0)
    assert buffer["score"].tolist() == [3, 5]


def test_an_edit_of_an_encoded_key_is_refused():
    buffer = ours(compress=["pixels"])
    buffer.extend(TensorDict({"pixels": torch.ones(3, 64)}, [3]))
    with pytest.raises(tdstore.Error, match="pixels"):
        buffer["pixels"][1] = 0


class OwnBuffer(rl.TensorDictReplayBuffer):
    def set_(self, key, value):
        return super().set_(key, -value)


def test_a_subclass_keeps_its_methods_also_once_pickled():
    buffer = pickle.loads(pickle.dumps(first := write(on_storage(OwnBuffer), 0, 2)))
    assert isinstance(buffer, OwnBuffer)
    buffer.set_("number", torch.tensor([5, 6]))
    assert held(first) == [-5, -6]


def test_the_stock_storages_contents_can_be_read():
    buffer = on_storage()
    assert buffer.storage._storage is None
    buffer.extend(steps(0, 5).set("text", NonTensorStack(*"abcde")))
    contents = buffer.storage._storage
    assert contents.shape == (SIZE,)
    assert (contents["number"][:5].tolist(), contents[1]["text"]) == ([*range(5)], "b")
    with pytest.raises(RuntimeError, match="locked"):
        contents["number"] = torch.ones(SIZE)


@both_classes
def test_torch_save_warns_that_it_keeps_no_rows(make, tmp_path):
    with pytest.warns(tdstore.StoreWarning, match="state_dict"):
        torch.save({"buffer": write(make(), 0, 3)}, tmp_path / "checkpoint.pt")


# Generations


@both_classes
@pytest.mark.parametrize("ndim", [1, 2])
def test_a_conditional_update_skips_rows_that_were_replaced(make, ndim):
    def run(buffer):
        def extend(start, stop):
            buffer.extend(steps(start, stop) if ndim == 1 else two_envs(start // 2, stop // 2))

        results = []
        for emptied in (False, True, False):
            extend(0, SIZE)
            batch = buffer.sample(SIZE)
            batch = batch[batch["number"].argsort()]
            buffer.empty() if emptied else extend(SIZE, SIZE + 6)
            result = buffer.update_if_present(
                index=batch["index"],
                generation=batch["index_generation"],
                patch={"obs": -torch.ones(SIZE, 1)},
                version_key="policy_version",
                version=1,
                require_newer=True,
            )
            rows = buffer[:].reshape(-1) if not emptied else batch[:0]
            edited = rows["number"][rows["obs"][:, 0] < 0].sort().values
            results.append([result.updated, result.version_rejected, edited])
        return results

    def options():
        writer = rl.TensorDictRoundRobinWriter(track_generations=True)
        return {"ndim": ndim, "writer": writer, "sampler": rl.SamplerWithoutReplacement()}

    got = run(make(**options()))
    assert got[0][0].any() and not got[1][0].any()
    tree_map(torch.testing.assert_close, got, run(stock(**options())))


# Episodes


def test_an_ensemble_ends_the_streams_of_its_members():
    sampler = rl.SliceSampler(slice_len=3, end_key=("next", "done"))
    member = write(ours(sampler=sampler, writer=rl.RoundRobinWriter(track_generations=True)), 0, 24)
    rl.ReplayBufferEnsemble(member, batch_size=3).end_streams()
    write(member, 24, 27)
    assert [episode.length for episode in member.store.episodes] == [7, 7, 3, 3]
    assert member.store[-4]["next", "done"]


def test_an_episode_column_alone_separates_slices():
    buffer = ours(sampler=rl.SliceSampler(slice_len=3))
    rows = TensorDict({"episode": torch.arange(SIZE) // 5, "number": torch.arange(SIZE)}, [SIZE])
    buffer.extend(rows[:12])
    for row in rows[12:].unbind(0):
        buffer.add(row)
    assert_slices(buffer.sample(90)["number"].view(-1, 3), 5)
    assert buffer.sampler.traj_key == "episode"


@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
def test_prioritized_slices_reach_an_episode_as_eviction_makes_it_short():
    sampler = rl.PrioritizedSliceSampler(SIZE, 1, 1, slice_len=5, strict_length=False)
    buffer = write(ours(sampler=sampler, generator=seeded()), 0, SIZE)
    for stop in range(SIZE + 1, SIZE + 9):
        drawn = write(buffer, stop - 1, stop).sample(2000)["number"]
        assert set(drawn.tolist()) == set(range(stop - SIZE, stop))
