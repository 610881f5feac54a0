"""Our ReplayBuffer beside TorchRL's own, and with its collectors, losses and transforms."""

import copy
import pickle
import threading

import pytest
import torch
from helpers import running
from tensordict import LazyStackedTensorDict, NonTensorStack, TensorDict, lazy_stack
from torch.utils.data import DataLoader
from torchrl import data as rl
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.data.replay_buffers.scheduler import LinearScheduler
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss, HardUpdate
from torchrl_data import assert_equal, assert_slices, held, steps, write

import tdstore
from tdstore.torchrl import ReplayBuffer, Storage

SIZE = 50
pytestmark = pytest.mark.filterwarnings("ignore:SliceSampler returned a short")


def prioritized():
    return rl.PrioritizedSampler(SIZE, alpha=0.7, beta=0.5)


SAMPLERS = {
    "random": rl.RandomSampler,
    "epochs": rl.SamplerWithoutReplacement,
    "prioritized": prioritized,
    "slices": lambda: rl.SliceSampler(slice_len=4),
    "by end key": lambda: rl.SliceSampler(num_slices=3, end_key=("next", "terminated")),
    "by traj key": lambda: rl.SliceSampler(num_slices=3, traj_key=("collector", "traj_ids")),
    "unmarked": lambda: rl.SliceSampler(slice_len=4, truncated_key=None, init_key=None),
    "short": lambda: rl.SliceSampler(slice_len=6, strict_length=False),
    "padded": lambda: rl.SliceSampler(slice_len=6, strict_length=False, pad_output=True),
    "batch-time": lambda: rl.SliceSampler(
        slice_len=6, strict_length=False, output_layout="batch_time"
    ),
    "prioritized slices": lambda: rl.PrioritizedSliceSampler(SIZE, 0.7, 0.5, slice_len=4),
}


def make(path=None, sampler=rl.RandomSampler, batch_size=12, **options):
    return ReplayBuffer(path, capacity=SIZE, batch_size=batch_size, sampler=sampler(), **options)


def make_stock(sampler=rl.RandomSampler, batch_size=12, **options):
    return rl.TensorDictReplayBuffer(
        storage=rl.LazyTensorStorage(SIZE), batch_size=batch_size, sampler=sampler(), **options
    )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def items(buffer, draws):
    """Each distinct row or slice of many batches, by the number of its first row."""
    found = {}
    for _ in range(draws):
        batch = buffer.sample()
        if batch.ndim == 2 or not isinstance(buffer.sampler, rl.SliceSampler):
            parts = batch.unbind(0)
        elif buffer.sampler.strict_length or buffer.sampler.pad_output:
            parts = batch.split(buffer.sampler._adjusted_batch_size(12)[0])
        else:
            parts = batch.tensor_split((batch["is_init"].nonzero()[1:, 0]).tolist())
        for part in parts:
            found.setdefault(int(part["number"].flatten()[0]), []).append(part)
    return found


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_engine_draws_what_torchrl_would(name):
    ours, stock = make(sampler=SAMPLERS[name]), make_stock(SAMPLERS[name])
    for buffer in (ours, stock):
        write(buffer, 0, 74)
        if isinstance(buffer.sampler, rl.PrioritizedSampler):
            buffer.update_priority(buffer[:]["index"], buffer["number"] / 20)
    assert ours._in_engine
    draws = 120 if isinstance(ours.sampler, rl.SliceSampler) else 50
    assert isinstance(ours.sampler, type(stock.sampler))
    got, wanted = items(ours, draws), items(stock, draws)
    assert sorted(got) == sorted(wanted)
    for number, (part, *_) in got.items():
        reference = wanted[number][0]
        real = part.get(("collector", "mask"), torch.ones(part.shape, dtype=torch.bool))
        real = real.reshape(part.shape)
        assert part.names == reference.names
        assert part["index"].shape == reference["index"].shape
        assert torch.equal(part["index"].reshape(part.shape), part["number"])
        if real.all():  # TorchRL leaves out the mask of a batch that needs none
            part, reference = (rows.exclude(("collector", "mask")) for rows in (part, reference))
        torch.testing.assert_close(*(rows.exclude("index").to_dict() for rows in (part, reference)))


@pytest.mark.parametrize("name", ["slices", "prioritized slices"])
def test_slices_are_the_same_with_and_without_the_shortcut(name):
    quick, general = (
        write(make(sampler=SAMPLERS[name], generator=torch.Generator().manual_seed(1)), 0, 74)
        for _ in range(2)
    )
    for step in range(6):
        assert_equal(quick.sample(), general.sample(return_info=True)[0])
        if step == 2:
            for buffer in (quick, general):
                buffer.store.drop_key(("next", "terminated"))


@pytest.mark.parametrize("name", ["random", "prioritized", "padded", "batch-time"])
def test_every_way_to_sample_gives_the_same_batch(name):
    def draw(call=lambda buffer: buffer.sample(), **options):
        generator = torch.Generator().manual_seed(1)
        with make(sampler=SAMPLERS[name], generator=generator, **options) as buffer:
            return call(write(buffer, 0, 74))

    plain = draw()
    assert_equal(draw(prefetch=2), plain)
    assert_equal(draw(transform=lambda rows: rows), plain)
    assert_equal(draw(lambda buffer: buffer.sample(12), batch_size=None), plain)
    assert_equal(draw(lambda buffer: next(iter(buffer))), plain)
    assert_equal(draw(collate_fn=lambda rows: rows.exclude("obs")), plain.exclude("obs"))
    batch, info = draw(lambda buffer: buffer.sample(return_info=True))
    assert_equal(batch, plain)
    assert torch.equal(info["index"], plain["index"])


def test_samples_follow_torchs_seed_and_are_counted():
    buffer = write(make(), 0, 74)
    draws = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(buffer.sample()["number"].tolist())
    assert draws[0] == draws[2] != draws[1]
    stats = buffer.stats()
    assert (stats["size"], stats["write_count"], stats["samples_returned"]) == (SIZE, 74, 36)


@pytest.mark.parametrize("prefetch", [None, 3])
@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [12] * 4 + [2]), (True, [12] * 4)])
def test_iteration_without_replacement_stops_at_each_epochs_end(drop_last, sizes, prefetch):
    buffer = make(sampler=lambda: rl.SamplerWithoutReplacement(drop_last), prefetch=prefetch)
    orders = set()
    for start in (0, 50, 100):
        write(buffer, start, start + 50)
        for _ in range(2):
            batches = [batch["number"] for batch in buffer]
            lengths = [len(batch) for batch in batches]
            # TorchRL's prefetching threads may draw in any order.
            assert (sorted(lengths, reverse=True) if prefetch else lengths) == sizes
            order = (torch.cat(batches) - start).tolist()
            assert len(set(order) & set(range(50))) == sum(sizes)
            orders.add(tuple(order))
    assert len(orders) == 6


def test_an_index_finds_its_row_across_wraps_and_emptying():
    buffer = make(sampler=prioritized)
    for count in (True, False):
        for stop in (20, 133):
            write(buffer, buffer.write_count if count else (stop > 20) * 20, stop)
            batch = buffer.sample()
            assert torch.equal(batch["index"], batch["number"])
            assert torch.equal(buffer[batch["index"]]["number"], batch["number"])
            assert buffer[torch.arange(len(buffer))]["number"].tolist() == held(buffer)
            assert [buffer[7]["number"], buffer[-1]["number"]] == [held(buffer)[i] for i in (7, -1)]
        with pytest.raises(tdstore.EvictedError):
            buffer[60]
        other = pickle.loads(pickle.dumps(buffer))
        buffer.empty(empty_write_count=count)
        assert (len(other), other.write_count) == (0, 0 if count else 133)
    with pytest.raises(RuntimeError, match="no rows"):
        buffer.sample()


def test_priorities_come_from_writes_and_updates_and_skip_evicted_rows():
    buffer = make(sampler=lambda: rl.PrioritizedSampler(SIZE, 1, 1, reduction="mean"))

    def priorities():
        return buffer.store.priorities(buffer.store.ids).tolist()

    def with_errors(start, errors):
        return steps(start, start + len(errors)).set("td_error", torch.tensor(errors))

    rows = with_errors(0, [[1.0, 3.0], [4.0, 4.0]])
    assert buffer.extend(rows).tolist() == rows["index"].tolist() == [0, 1]
    assert buffer.add(with_errors(2, [[0.0, 1.0]])[0]) == 2
    buffer.extend(with_errors(3, [[9.0, 9.0]]), update_priority=False)
    assert priorities() == [2, 4, 0.5, 4]
    buffer.update_tensordict_priority(rows.set("td_error", torch.tensor([5.0, 6.0])))
    buffer.update_priority(2, 7)
    buffer.sampler.update_priority(torch.tensor([[3]]), torch.tensor([[8.0]]))
    assert priorities() == [5, 6, 7, 8]
    assert buffer.sampler.default_priority == 8
    with pytest.raises(ValueError, match="nan"):
        buffer.update_priority(2, float("nan"))

    buffer.extend(with_errors(4, [[1.0, 1.0]] * SIZE))
    buffer.update_tensordict_priority(rows)
    assert set(priorities()) == {1}
    buffer.empty()
    buffer.extend(with_errors(0, [[1.0, 1.0]] * 2))
    buffer.update_priority(torch.tensor([-1, 1]), torch.tensor([9.0, 3.0]))
    assert priorities() == [1, 3]


@pytest.mark.parametrize("emptied", [False, True])
@pytest.mark.parametrize("written", [SIZE, SIZE + 3, 3 * SIZE + 3])
def test_an_index_below_the_length_is_a_slot_for_priorities_too(written, emptied):
    buffer = make(sampler=prioritized)
    if emptied:
        write(buffer, 0, 7).empty()
    write(buffer, 0, written)
    slots = torch.arange(SIZE)
    buffer.update_priority(slots, buffer[slots]["number"].float())
    buffer.update_priority(torch.tensor([-1]), torch.tensor([0.5]))
    assert buffer.store.priorities().tolist() == buffer.store[:]["number"].tolist()


def test_only_an_index_of_the_first_lap_outlives_its_row():
    buffer = write(make(sampler=prioritized), 0, SIZE)
    first = buffer[[1]]["index"]
    write(buffer, SIZE, 2 * SIZE)
    second = buffer[[1]]["index"]
    write(buffer, 2 * SIZE, 3 * SIZE)
    buffer.update_priority(second, 9.0)
    buffer[second] = TensorDict({"number": [-1]}, [1])
    assert (buffer[1]["number"], buffer.store.priorities().max()) == (2 * SIZE + 1, 1)
    buffer[first] = TensorDict({"number": [-1]}, [1])
    assert buffer[1]["number"] == -1


class OwnSlices(rl.SliceSampler):
    pass


@pytest.mark.parametrize("remedy", ["flag", "subclass"])
def test_episodes_whose_ids_are_used_again_can_be_kept_apart(remedy):
    kind = OwnSlices if remedy == "subclass" else rl.SliceSampler
    buffer = make(sampler=lambda: kind(slice_len=4, traj_key="episode"), batch_size=400)
    for start in (0, 100):
        step = torch.arange(10)
        done = (step % 5 == 4) & (remedy == "flag")
        rows = {"number": start + step, "episode": step // 5, "next": {"done": done[:, None]}}
        buffer.extend(TensorDict(rows, [10]))
    assert_slices(buffer.sample()["number"].view(-1, 4), 5)


def test_schedulers_reach_the_sampler_that_draws():
    sampler = prioritized()
    buffer = write(make(sampler=lambda: sampler), 0, 2)
    buffer.update_priority(torch.arange(2), torch.tensor([1.0, 4.0]))
    for name, owner, weight in (("beta", buffer, 4**-0.7), ("alpha", sampler, 0.25)):
        LinearScheduler(owner, name, final_value=1.0, num_steps=1).step()
        assert buffer.sample()["priority_weight"].min().item() == pytest.approx(weight)


def test_rows_with_a_batch_size_of_their_own_are_kept_whole():
    buffer = make(sampler=prioritized)
    buffer.extend(steps(0, 21).reshape(3, 7))
    batch = buffer.sample()
    assert batch.shape == batch["index"].shape == (12, 7)
    buffer.update_tensordict_priority(batch.set("td_error", batch["number"].float()))
    assert buffer.store.priorities(range(3)).tolist() == [6, 13, 20]
    flat = buffer[:].reshape(-1)
    buffer.update_tensordict_priority(flat.set("td_error", flat["number"] + 1.0))
    buffer.update_tensordict_priority(buffer[1].set("td_error", -torch.arange(-7.0, 0)))
    assert buffer.store.priorities().tolist() == [7, 7, 21]


def test_one_sampler_sets_the_priorities_of_the_buffer_that_asks():
    sampler = prioritized()
    first, second = (write(make(sampler=lambda: sampler), 0, 3) for _ in range(2))
    first.update_priority(0, 9.0)
    first.update_tensordict_priority(first[[1]].set("td_error", torch.tensor([5.0])))
    first.mark_update(2)
    assert first.store.priorities().tolist() == [9, 5, 9]
    assert second.store.priorities().tolist() == [1, 1, 1]


@pytest.mark.parametrize("sampler", [prioritized, type("Own", (rl.RandomSampler,), {})])
def test_every_row_keeps_an_index_after_the_store_is_enlarged(sampler):
    buffer = write(make(sampler=sampler), 0, 74)
    buffer.store.resize(2 * SIZE)
    index = buffer.extend(steps(74, 80))
    assert buffer[index]["number"].tolist() == list(range(74, 80))
    assert sorted(buffer[torch.arange(len(buffer))]["number"].tolist()) == list(range(24, 80))
    assert (buffer[-1]["number"], buffer.storage.max_size) == (79, 2 * SIZE)
    if buffer._in_engine:  # 56 is a row's index, though it is also the length
        buffer[56] = TensorDict({"number": -1})
        assert (len(buffer), buffer[56]["number"]) == (56, -1)


@pytest.mark.parametrize("layout", ["ndim", "traj_ids", "episode"])
def test_slices_never_join_two_envs(layout):
    buffer = make(sampler=SAMPLERS["slices"], ndim=2 if layout == "ndim" else 1)
    for start in range(0, 60, 3):
        rows = torch.stack([steps(env + start, env + start + 3) for env in (0, 700)])
        if layout == "episode":
            rows["episode"] = rows["collector", "traj_ids"]
        if layout != "traj_ids":
            del rows["collector"]
        if layout != "ndim":
            buffer.extend(rows.reshape(-1))
        elif start % 2:
            assert buffer[buffer.extend(rows)]["number"].equal(rows["number"].flatten())
        else:
            for step in rows.unbind(1):
                buffer.add(step)
    numbers = torch.cat([buffer.sample()["number"].view(3, 4) for _ in range(30)])
    assert_slices(numbers)
    assert numbers.min() < 700 < numbers.max()


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": lambda: rl.SliceSampler(slice_len=4, span=True, strict_length=False)},
        {"sampler": lambda: rl.SliceSamplerWithoutReplacement(slice_len=2)},
        {"sampler": lambda: rl.PrioritizedSampler(SIZE, 1, 1, max_priority_within_buffer=True)},
        {"sampler": type("Custom", (rl.RandomSampler,), {})},
        {"sampler": type("Custom", (rl.ConsumingSampler,), {})},
    ],
)
def test_other_samplers_run_as_they_are(options):
    ours, stock = (
        write(build(generator=torch.Generator().manual_seed(0), **options), 0, 74)
        for build in (make, make_stock)
    )
    for _ in range(3):
        assert_equal(ours.sample(), stock.sample())


@pytest.mark.parametrize("name", ["prioritized", "padded"])
def test_buffers_join_an_ensemble(name):
    members = [write(make(sampler=SAMPLERS[name]), start, start + 74) for start in (0, 700)]
    ensemble = rl.ReplayBufferEnsemble(*members, batch_size=24, sample_from_all=True)
    for _ in range(20):
        for start, rows in zip((0, 700), ensemble.sample().unbind(0), strict=True):
            assert start + 24 <= rows["number"].min() <= rows["number"].max() < start + 74
            if name == "padded":
                numbers = rows["number"].view(2, 6)
                assert set(numbers.diff().flatten().tolist()) <= {0, 1}
                assert (numbers[:, 0] // 7 == numbers[:, -1] // 7).all()


def test_a_stock_dataset_is_sampled_in_place(path):
    steps(0, 70).memmap(path)
    buffer = ReplayBuffer(path, mode="r", batch_size=12, sampler=SAMPLERS["slices"])
    assert_slices(buffer.sample()["number"].view(3, 4))
    with pytest.raises(tdstore.ReadOnlyError):
        write(buffer, 70, 72)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", ["prioritized", "slices", "short", "batch-time", "stock"])
def test_ragged_rows_come_back_as_lazy_stacks_and_text_as_text(name, ragged):
    def rows(start, stop):
        members = steps(start, stop).unbind(0)
        for number, row in enumerate(members, start):
            row["tokens"] = torch.full((number % 5 if ragged else 2,), number)
            row["text"] = f"row {number}"
        return lazy_stack(list(members))

    stock = {"stock": lambda: rl.SliceSamplerWithoutReplacement(slice_len=2)}
    buffer = make(sampler=(SAMPLERS | stock)[name], ragged=["tokens"] if ragged else [])
    buffer.extend(rows(0, 3))
    buffer.empty()
    for start in (0, 37):
        buffer.extend(rows(start, start + 37))
    batch = buffer.sample()
    for found in (batch, buffer[:], buffer[3:9], buffer[[6, 40]]):
        assert isinstance(found, LazyStackedTensorDict) == ragged
        for row in found.reshape(-1).unbind(0):
            number = row["number"].item()
            assert row["tokens"].tolist() == [number] * (number % 5 if ragged else 2)
            assert row["text"] == f"row {number}"
            assert row["index"].item() in (number % SIZE if name == "stock" else number, -1)
    if name == "prioritized":
        buffer.update_tensordict_priority(batch.set("td_error", batch["number"].float()))
        ids = batch["index"] + 3  # the rows before empty()
        assert buffer.store.priorities(ids).tolist() == batch["number"].tolist()


def test_batches_of_envs_carry_their_priorities():
    buffer = make(sampler=prioritized, ndim=3)
    rows = steps(0, 24).reshape(2, 3, 4)
    buffer.extend(rows.set("td_error", rows["number"].float()))
    assert torch.equal(rows["index"], rows["number"])
    assert buffer.store.priorities().tolist() == held(buffer) == list(range(24))


def test_the_sampler_can_be_changed():
    buffer = write(make(), 0, 74)
    buffer.set_sampler(rl.SliceSamplerWithoutReplacement(slice_len=4, strict_length=False))
    assert buffer.sample()["index"].max() < SIZE
    buffer.set_sampler(rl.SliceSampler(slice_len=4, end_key=("next", "done")))
    assert_slices(buffer.sample()["number"].view(3, 4))
    ends = torch.arange(SIZE) % 5 == 4
    buffer.set_sampler(rl.SliceSampler(slice_len=4, ends=ends, cache_values=True))
    assert_slices(buffer.sample()["index"].view(3, 4), length=5)
    with pytest.raises(tdstore.SchemaError, match="other keys"):
        buffer.set_sampler(rl.SliceSampler(slice_len=4, traj_key="policy_version"))


def test_transforms_apply_on_the_way_in_and_out():
    def transforms():
        return envs.Compose(
            envs.RewardScaling(loc=1, scale=2, in_keys=[("next", "reward")]),
            envs.Reward2GoTransform(gamma=0.5, out_keys=["to_go"]),
        )

    ours, stock = (
        write(build(transform=transforms()), 0, 70, chunk=7) for build in (make, make_stock)
    )
    batch = ours.sample()
    assert_equal(batch.exclude("index"), stock[batch["index"] % SIZE].exclude("index"))
    assert (batch["next", "reward"] == 3).all()
    assert len(ours["to_go"].unique()) == 7


def test_a_transform_may_hold_steps_back():
    ours, stock = (
        write(build(transform=envs.MultiStepTransform(3, 0.9)), 0, 30, chunk=2)
        for build in (make, make_stock)
    )
    assert_equal(ours[:], stock[:])
    assert len(ours) == 27


def test_rows_are_edited_in_place():
    buffer = write(make(), 0, 74)
    buffer["obs"] = buffer["obs"] * 2
    buffer.set_at_(("next", "reward"), torch.zeros(2, 1), torch.tensor([3, 70]))
    buffer.update_({"policy_version": -buffer["number"]})
    buffer[71] = TensorDict({"is_init": torch.tensor([True])})
    wanted = steps(24, 74)
    wanted["obs"] *= 2
    wanted["next", "reward"][[53 - 24, 70 - 24]] = 0
    wanted["policy_version"] = -wanted["number"]
    wanted["is_init"][71 - 24] = True
    assert_equal(buffer.store[:], wanted)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("by_state_dict", [False, True])
@pytest.mark.parametrize("name", ["epochs", "prioritized slices"])
def test_a_checkpoint_goes_on_with_the_same_batches(tmp_path, name, by_state_dict, on_disk):
    def build(path, seed):
        return make(path, SAMPLERS[name], generator=torch.Generator().manual_seed(seed))

    saved = write(build(None, 1), 0, 74)
    saved.store.update_priority(saved.store.ids, torch.rand(SIZE))
    saved.sampler._beta = 0.9
    saved.sample()
    loaded = write(build(tmp_path / "buffer" if on_disk else None, 2), 903, 910)
    loaded.sample()
    for _ in range(2):  # the second time replaces the first
        if by_state_dict:
            torch.save(saved.state_dict(), tmp_path / "dump")
            loaded.load_state_dict(torch.load(tmp_path / "dump", weights_only=True))
        else:
            saved.dumps(tmp_path / "dump")
            assert not list((tmp_path / "dump").rglob("*.pkl"))
            loaded.loads(tmp_path / "dump")
        assert loaded.write_count == 74
        for _ in range(6):
            assert_equal(loaded.sample(), saved.sample())
    assert held(write(loaded, 74, 80)) == held(write(saved, 74, 80))
    loaded.close()
    assert loaded.store.path.exists() == on_disk


def test_a_checkpoint_inside_the_buffers_own_folder_warns(path):
    with pytest.warns(tdstore.StoreWarning, match="another folder"):
        write(make(path), 0, 3).dumps(path)


def test_a_stock_checkpoint_loads_with_its_priorities(tmp_path):
    stock = write(make_stock(prioritized), 0, 74)
    stock.update_priority(torch.arange(SIZE), stock["number"].float())
    stock.dumps(tmp_path / "dump")
    ours = make(tmp_path / "buffer", prioritized)
    ours.loads(tmp_path / "dump")
    assert (held(ours), ours.write_count) == (held(stock), 74)
    assert ours.store.priorities(ours.store.ids).tolist() == pytest.approx(range(24, 74), rel=1e-4)
    assert torch.equal(ours.extend(steps(74, 76)), torch.tensor([74, 75]))
    ours.set_sampler(rl.SliceSampler(slice_len=4))
    assert_slices(ours.sample()["number"].view(3, 4))


@pytest.mark.parametrize("by_state_dict", [False, True])
def test_priorities_that_torchrls_own_sampler_saved_reach_the_store(tmp_path, by_state_dict):
    saved = rl.TensorDictReplayBuffer(storage=Storage(None, SIZE), sampler=prioritized())
    write(saved, 0, 74).update_priority(torch.arange(SIZE), saved["number"].float())
    ours = make(sampler=prioritized)
    if by_state_dict:
        ours.load_state_dict(saved.state_dict())
    else:
        saved.dumps(tmp_path)
        ours.loads(tmp_path)
    assert ours.store.priorities().tolist() == pytest.approx(range(24, 74), rel=1e-4)


@pytest.mark.parametrize("by_state_dict", [False, True])
def test_rows_that_are_written_during_a_checkpoint_do_not_shift_it(tmp_path, by_state_dict):
    class Slow(rl.PrioritizedSampler):
        """A buffer saves its sampler after its rows, and before its cursor."""

        def dumps(self, path):
            write(other, 74, 77)
            super().dumps(path)

        def state_dict(self):
            write(other, 74, 77)
            return super().state_dict()

    saved, loaded = (make(sampler=lambda: Slow(SIZE, 1, 1)) for _ in range(2))
    other = ReplayBuffer(saved.store.path)
    before = held(write(saved, 0, 74))
    if by_state_dict:
        loaded.load_state_dict(saved.state_dict())
    else:
        saved.dumps(tmp_path)
        loaded.loads(tmp_path)
    assert (held(loaded), loaded.write_count) == (before, 74)


def numbered_episodes(start, stop):
    """Only "episode" tells them apart."""
    rows = steps(start, stop, length=10**6).exclude("collector")
    return rows.set("episode", rows["number"] // 7)


@pytest.mark.parametrize("traj_key", [None, "episode"])
@pytest.mark.parametrize("source", ["on disk", "temporary", "in place", "two envs"])
def test_an_episode_column_separates_slices_wherever_the_rows_came_from(tmp_path, source, traj_key):
    def sampler():
        return rl.SliceSampler(slice_len=4, traj_key=traj_key)

    stock = make_stock()
    stock.extend(numbered_episodes(0, 42))
    stock.dumps(tmp_path / "dump")
    if source == "in place":
        buffer = make(tmp_path / "dump", sampler, mode="r")
    elif source == "two envs":
        buffer = make(None, sampler, ndim=2)
        rows = numbered_episodes(0, 42).reshape(2, 21)
        for part in rows.set("episode", rows["episode"] % 3).split(2, 1):
            buffer.extend(part)
    else:
        buffer = make(tmp_path / "buffer" if source == "on disk" else None, sampler)
        buffer.loads(tmp_path / "dump")
    assert [episode.length for episode in buffer.store.episodes] == [7] * 6
    assert_slices(torch.cat([buffer.sample()["number"] for _ in range(10)]).view(-1, 4))


def test_an_episode_column_counts_from_a_delayed_buffers_first_row():
    buffer = make(sampler=SAMPLERS["slices"], delayed_init=True)
    for row in numbered_episodes(7, 16).unbind(0):
        buffer.add(row)
    assert [episode.length for episode in buffer.store.episodes] == [7, 2]


@pytest.mark.parametrize("episode", [NonTensorStack(*"ab"), {"return": [1, 2]}, [0.1, 0.2]])
def test_an_episode_column_that_holds_no_ids_is_refused(episode):
    rows = numbered_episodes(0, 2).set("episode", episode)
    with pytest.raises(tdstore.SchemaError, match="traj_key or an end_key"):
        make(sampler=SAMPLERS["slices"]).extend(rows)
    assert make(sampler=SAMPLERS["by end key"]).extend(rows).tolist() == [0, 1]


def test_a_stock_checkpoint_takes_the_buffers_options(tmp_path):
    stock = make_stock(prioritized)
    pixels = torch.arange(31.0)[:, None].expand(31, 64)
    rows = steps(0, 30).update({"pixels": pixels[:-1], ("next", "pixels"): pixels[1:]})
    stock.update_priority(stock.extend(rows), torch.arange(1.0, 31))
    stock.dumps(tmp_path / "dump")
    options = {"dedup": ["pixels"], "exclude": ["step_count"], "dtypes": {"obs": torch.half}}
    with make(tmp_path / "buffer", prioritized, **options) as buffer:
        buffer.loads(tmp_path / "dump")
        buffer.extend(rows[:2])
    with make(tmp_path / "buffer", prioritized, **options) as buffer:
        got = buffer[:]
        assert got["number"].tolist() == [*range(30), 0, 1]
        assert torch.equal(got["next", "pixels"][:30], pixels[1:])
        assert got["obs"].dtype == torch.half
        assert "step_count" not in got
        assert buffer.store.priorities()[:30].tolist() == pytest.approx(range(1, 31), rel=1e-4)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["buffer", "dump"]


def test_a_stock_checkpoint_of_several_envs_loads_as_steps(tmp_path):
    stock = rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(SIZE, ndim=2))
    stock.extend(steps(0, 28).reshape(2, 14))
    stock.dumps(tmp_path / "dump")
    buffer = ReplayBuffer(capacity=SIZE, ndim=2, sampler=SAMPLERS["slices"]())
    buffer.loads(tmp_path / "dump")
    assert sorted(held(buffer)) == list(range(28))
    assert buffer.write_count == stock.write_count
    assert_slices(buffer.sample(40)["number"].view(-1, 4))


def test_a_snapshot_with_other_episodes_is_refused_before_it_replaces_anything(tmp_path):
    saved = write(make(), 0, 9)
    saved.dumps(tmp_path / "dump")
    buffer = write(make(tmp_path / "buffer", SAMPLERS["by end key"]), 100, 105)
    with pytest.raises(tdstore.SchemaError, match="other keys"):
        buffer.loads(tmp_path / "dump")
    with pytest.raises(tdstore.SchemaError, match="other keys"):
        buffer.load_state_dict(saved.state_dict())
    assert held(buffer) == list(range(100, 105))


@pytest.mark.parametrize("text", ["", '{"_beta": 1,}', '{"_beta": NaN}', '{"_beta": "1"}', "[1]"])
def test_a_bad_edit_of_the_samplers_file_is_named_before_any_row_changes(tmp_path, text):
    write(make(sampler=prioritized), 0, 9).dumps(tmp_path / "dump")
    file = tmp_path / "dump" / "sampler" / "sampler_metadata.json"
    buffer = write(make(sampler=prioritized), 100, 102)
    file.write_text(text)
    with pytest.raises(tdstore.CorruptError, match=file.name):
        buffer.loads(tmp_path / "dump")
    assert held(buffer) == [100, 101]
    file.write_text('{\r\n  "_beta": 1\r\n}\r\n', encoding="utf-8-sig")
    buffer.loads(tmp_path / "dump")
    assert (buffer.sampler.beta, len(buffer)) == (1, 9)


@pytest.mark.filterwarnings("ignore:(The last dimension|include_info)")
def test_catframes_stacks_frames_as_in_a_stock_buffer():
    def draw(maker):
        frames = envs.CatFrames(N=4, dim=-1, in_keys=["obs"], out_keys=["stack"])
        frames.reset_key = "_reset"
        transform, sampler = frames.make_rb_transform_and_sampler(12)
        buffer = maker(sampler=lambda: sampler, transform=transform)
        return write(buffer, 0, 28).sample(include_info=False)

    ours = draw(make)
    assert ours.shape == draw(make_stock).shape == (12,)
    assert torch.equal(ours["stack"], ours["number"][:, None] + torch.arange(-3.0, 1))


def test_padding_is_never_taken_for_the_newest_row():
    sampler = rl.SliceSampler(slice_len=9, strict_length=False, pad_output=True)
    buffer = write(make(sampler=lambda: sampler, batch_size=90), 0, 14)
    batch = buffer.sample()
    index = batch["index"].view(-1)
    assert torch.equal(buffer[index]["number"], batch["number"])
    buffer[index[batch["number"] < 7]] = batch[batch["number"] < 7].select("number")
    assert held(buffer) == list(range(14))


def test_mark_update_restores_the_default_priority():
    buffer = write(make(sampler=prioritized), 0, 3)
    buffer.update_priority(torch.arange(3), torch.tensor([1.0, 2, 3]))
    buffer.mark_update(torch.tensor([0]))
    assert buffer.store.priorities().tolist() == [3, 2, 3]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_refused_load_changes_nothing(tmp_path, on_disk):
    write(make(), 0, 9).dumps(tmp_path / "dump")
    write(ReplayBuffer(capacity=20), 0, 9).dumps(tmp_path / "smaller")
    buffer = write(make(tmp_path / "buffer" if on_disk else None), 100, 105)
    with pytest.raises(ValueError, match="capacity is 20"):
        buffer.loads(tmp_path / "smaller")
    with pytest.raises(FileNotFoundError, match="folder that dumps wrote"):
        buffer.loads(tmp_path / "absent")
    with pytest.raises(tdstore.UnsupportedError, match="upgrade"):
        buffer.load_state_dict(make().state_dict() | {"_sampler": {"version": 99}})
    with pytest.raises(ValueError, match="outside itself"):
        buffer.storage.load_state_dict({"../file": torch.zeros(1, dtype=torch.uint8)})
    worker = copy.deepcopy(buffer)
    with pytest.raises(tdstore.BusyError):
        buffer.loads(tmp_path / "dump")
    write(worker, 105, 107)
    assert held(buffer) == list(range(100, 107))


@pytest.mark.parametrize("name", ["prioritized slices", "span"])
def test_killed_writers_leave_no_lock_held_and_no_bad_slice(name):
    span = {"span": lambda: rl.SliceSampler(slice_len=4, span=(1, 0), output_layout="batch_time")}
    buffer = make(sampler=(SAMPLERS | span)[name]).share()

    def work(start):
        write(buffer, start, 10**9, chunk=7)

    for trial in range(5):
        with running(work, (trial * 700_000,), (trial * 700_000 + 350_000,), succeed=False):
            assert buffer.store.wait(write_count=buffer.write_count + 200, timeout=60)
            batches = [buffer.sample(wait=True, timeout=60) for _ in range(10)]
        for batch in [*batches, buffer.sample()]:
            numbers = batch["number"].view(3, 4)
            assert_slices(numbers[:, :3])


def test_a_waiting_sample_wakes_for_another_handles_write(path):
    buffer = make(path, SAMPLERS["slices"])
    with pytest.raises(TimeoutError):
        buffer.sample(wait=True, timeout=0.01)
    write(buffer, 0, 2)
    assert not buffer.can_sample()
    threading.Timer(0.05, write, [make(path), 7, 14]).start()
    assert buffer.sample(wait=True, timeout=60)["number"].min() >= 7


def test_dataloader_workers_draw_different_batches():
    dataset = write(make(sampler=prioritized), 0, 74).as_dataset(num_batches=4)
    loader = DataLoader(dataset, None, num_workers=2, collate_fn=rl.tensordict_collate)
    assert len({tuple(batch["number"].tolist()) for batch in loader}) == 4


@pytest.mark.parametrize("mode", ["rollout", "trajectory"])
def test_a_collector_writes_a_batched_env_and_a_loss_sets_priorities(mode):
    env = envs.SerialEnv(2, lambda: envs.GymEnv("CartPole-v1"))
    env.set_seed(0)
    policy = QValueActor(torch.nn.Linear(4, 2), spec=env.action_spec_unbatched)
    sampler = rl.PrioritizedSliceSampler(200, 1, 1, slice_len=4)
    buffer = ReplayBuffer(
        capacity=200, batch_size=32, sampler=sampler, ndim=2 if mode == "rollout" else 1
    )
    collector = Collector(
        env,
        policy,
        frames_per_batch=6,
        total_frames=120,
        replay_buffer=buffer,
        replay_write_mode=mode,
    )
    assert set(collector) == {None}
    collector.shutdown()
    assert buffer.write_count == 120 or mode == "trajectory"
    batch = buffer.sample()
    slices = batch.reshape(8, 4)
    assert torch.equal(slices["observation"][:, 1:], slices["next", "observation"][:, :-1])

    loss = DQNLoss(policy, action_space="one-hot")
    HardUpdate(loss, value_network_update_interval=1)
    loss(batch)["loss"].backward()
    buffer.update_tensordict_priority(batch)
    last = batch[-1]
    assert buffer.store.priorities(last["index"]).item() == pytest.approx(last["td_error"].item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"storage": rl.ListStorage(5)}, "no storage"),
        ({"writer": rl.TensorDictMaxValueWriter("obs")}, "MaxValueWriter"),
        ({"checkpointer": rl.FlatStorageCheckpointer()}, "no checkpointer"),
        ({"compilable": True}, "no compilable"),
        ({"seed": 1}, "generator="),
        ({"output": "numpy"}, "no output="),
        ({"capasity": 1}, "capasity"),
        ({"samples_per_insert": 1, "prefetch": 1}, "prefetching"),
        ({"sampler": lambda: rl.PrioritizedSampler(10, 1, 1)}, "max_capacity is 10"),
        ({"sampler": SAMPLERS["by end key"], "end_keys": ["is_init"]}, "only once"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(TypeError, match=message):
        make(**options)


def test_envs_are_written_to_the_store_that_the_storage_alone_has_loaded(path, tmp_path):
    batch = TensorDict({"number": torch.arange(6).view(2, 3)}, [2, 3])
    with ReplayBuffer(path, capacity=SIZE, ndim=2) as buffer:
        buffer.extend(batch.clone())
        buffer.storage.dumps(tmp_path / "saved")
        buffer.storage.loads(tmp_path / "saved")
        buffer.extend(batch + 6)
        assert sorted(buffer.store[:]["number"].tolist()) == list(range(12))
