"""A stock buffer gives the same batches from our storage as from TorchRL's own."""

import os
import pickle
import signal

import pytest
import torch
from helpers import running
from tensordict import TensorDict
from torch.utils.data import DataLoader
from torchrl import data as rl
from torchrl.data.replay_buffers import sample_units, samplers
from torchrl_data import assert_equal, assert_slices, held, steps, write

import tdstore
from tdstore.torchrl import Storage

SIZE = 50
pytestmark = pytest.mark.filterwarnings("ignore:SliceSampler returned a short")

SAMPLERS = {
    "random": samplers.RandomSampler,
    "epochs": samplers.SamplerWithoutReplacement,
    "consuming": lambda: samplers.ConsumingSampler(max_sample_count=1),
    "prioritized": lambda: samplers.PrioritizedSampler(SIZE, 0.7, 0.5),
    "slices": lambda: samplers.SliceSampler(slice_len=4),
    "cached": lambda: samplers.SliceSampler(
        num_slices=2, end_key=("next", "done"), cache_values=True
    ),
    "span": lambda: samplers.SliceSampler(slice_len=4, span=(1, 1)),
    "batch-time": lambda: samplers.SliceSampler(slice_len=4, output_layout="batch_time"),
    "fragmented": lambda: samplers.SliceSampler(slice_len=4, fragmented=True),
    "slice epochs": lambda: samplers.SliceSamplerWithoutReplacement(
        slice_len=4, strict_length=False
    ),
    "prioritized slices": lambda: samplers.PrioritizedSliceSampler(SIZE, 0.7, 0.5, slice_len=4),
    "streaming": lambda: samplers.StreamingSliceSampler(slice_len=4),
    "staleness": lambda: samplers.StalenessAwareSampler(staleness_weight_fn=lambda s: 1 - s),
    "prompts": lambda: samplers.PromptGroupSampler(num_groups=2, group_key="policy_version"),
}


def make(storage, sampler=samplers.RandomSampler, kind=rl.TensorDictReplayBuffer, **options):
    generator = torch.Generator().manual_seed(0)
    return kind(storage=storage, sampler=sampler(), batch_size=8, generator=generator, **options)


def assert_same_batches(ours, stock):
    for seed in range(3):
        batches = []
        for buffer in (ours, stock):
            torch.manual_seed(seed)
            batches.append(buffer.sample())
            if isinstance(buffer.sampler, samplers.PrioritizedSampler):
                buffer.update_priority(batches[-1]["index"], batches[-1]["number"] + 1.0)
        assert_equal(*batches)


def test_every_stock_sampler_is_tried():
    exported = {getattr(samplers, name) for name in samplers.__all__}
    kinds = {kind for kind in exported if kind and issubclass(kind, samplers.Sampler)}
    untried = kinds - {type(sampler()) for sampler in SAMPLERS.values()}
    assert untried == {samplers.Sampler, samplers.SamplerEnsemble}  # the latter is tried below


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_stock_sampler_draws_the_same_batches(path, name):
    ours = make(Storage(path, SIZE), SAMPLERS[name])
    stock = make(rl.LazyTensorStorage(SIZE), SAMPLERS[name])
    for start, stop in ((0, 33), (33, 66), (66, 143)):
        for buffer in (ours, stock):
            write(buffer, start, stop)
        assert (len(ours), ours.write_count) == (len(stock), stock.write_count)
        assert_same_batches(ours, stock)
        assert_equal(ours[:], stock[:])


def test_ensembles_and_sample_units_draw_the_same_batches():
    def ensemble(storage):
        members = [write(make(storage(), SAMPLERS["slices"]), n, n + 77) for n in (0, 700)]
        return rl.ReplayBufferEnsemble(*members, batch_size=16, sample_from_all=True)

    def sequences(storage):
        return write(make(storage(), sample_unit=sample_units.Sequence(length=3)), 0, 77)

    def prioritized(storage):
        options = {"alpha": 0.7, "beta": 0.5, "batch_size": 8, "generator": torch.Generator()}
        return write(rl.TensorDictPrioritizedReplayBuffer(storage=storage(), **options), 0, 77)

    for build in (ensemble, sequences, prioritized):
        assert_same_batches(
            build(lambda: Storage(max_size=SIZE)), build(lambda: rl.LazyTensorStorage(SIZE))
        )


@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.TensorDictReplayBuffer])
def test_indexing_writing_and_emptying_match(kind):
    both = make(Storage(max_size=SIZE), kind=kind), make(rl.LazyTensorStorage(SIZE), kind=kind)
    ours, stock = both
    mask = torch.arange(SIZE) % 3 == 0
    for count in (True, False):
        for buffer in both:
            write(buffer, 0, 60)
        assert ours.add(steps(60, 61)[0]) == stock.add(steps(60, 61)[0]) == 10
        assert torch.equal(ours.extend(steps(61, 103)), stock.extend(steps(61, 103)))
        for index in (0, -1, slice(5, 20, 3), [4, 2], torch.tensor([[1, 2], [3, -4]]), mask):
            assert_equal(ours[index], stock[index])
        assert torch.equal(ours["next", "obs"], stock["next", "obs"])
        with pytest.raises(IndexError):
            ours[SIZE]
        for buffer in both:
            buffer[3] = steps(500, 501)[0]
            buffer[torch.tensor([9, 4])] = steps(600, 602)
            buffer[20:22] = steps(700, 702)
        assert held(ours) == held(stock)
        for buffer in both:
            buffer.empty(empty_write_count=count)
            write(buffer, 0, 5)
        assert (held(ours), ours.write_count) == (held(stock), stock.write_count)
        for buffer in both:
            buffer.empty(empty_write_count=count)


def test_a_whole_slice_is_a_copy_of_one_moment():
    buffer = write(make(Storage(max_size=SIZE)), 0, SIZE)
    rows = buffer[:]
    assert type(rows) is TensorDict
    with pytest.warns(tdstore.StoreWarning, match="only a copy"):
        buffer.storage[:]["number"].zero_()
    assert buffer.storage[:]["number"].tolist() == list(range(SIZE))
    write(buffer, SIZE, 60)
    assert rows["number"].tolist() == list(range(SIZE))
    assert_equal(torch.cat([buffer.storage[:5], buffer.storage[5:]]), buffer[:])


def test_a_new_buffer_goes_on_after_the_rows_at_its_path(path):
    write(make(Storage(path, SIZE)), 0, 72).storage.close()
    ours = make(Storage(path), SAMPLERS["prioritized slices"])
    stock = write(make(rl.LazyTensorStorage(SIZE), SAMPLERS["prioritized slices"]), 0, 72)
    assert_same_batches(ours, stock)
    assert torch.equal(ours.extend(steps(72, 80)), stock.extend(steps(72, 80)))
    assert_same_batches(ours, stock)
    assert ours.write_count == 80


def test_a_plain_buffer_keeps_a_column_named_index():
    buffer = rl.ReplayBuffer(storage=Storage(None, SIZE))
    buffer.extend(steps(0, 3).set("index", torch.tensor([70, 80, 90])))
    assert buffer[:]["index"].tolist() == [70, 80, 90]


@pytest.mark.parametrize("own_update_follows", [False, True])
def test_a_column_shows_another_handles_update(path, own_update_follows):
    storage = Storage(path, SIZE)
    buffer = write(make(storage), 0, 10)
    assert storage[:]["number"].tolist() == list(range(10))
    with tdstore.open(path, "r+") as other:
        other.update([3], {"number": torch.tensor([-3])})
    if own_update_follows:
        buffer[4] = steps(4, 5)[0]
    assert storage[:]["number"][2:5].tolist() == [2, -3, 4]


def test_unrelated_processes_write_every_row_once(path):
    def work(start):
        write(make(Storage(path, 5000)), start, start + 1100)

    with running(work, (0,), (1100,)):
        pass
    assert sorted(held(make(Storage(path)))) == list(range(2200))


def test_slices_are_whole_after_a_writer_dies_while_overwriting(path):
    def overwrite():
        with tdstore.open(path, "r+") as store:
            while True:
                head = store.write_count
                store.extend(steps(head, head + 9).set("wide", wide))

    wide = torch.zeros(9, 100_000)
    buffer = make(Storage(path, SIZE), SAMPLERS["cached"])
    store = buffer.storage.store
    for _ in range(300):
        with running(overwrite, (), succeed=False) as (writer,):
            assert store.wait(write_count=store.write_count + SIZE, timeout=60)
            while len(store.ids) == SIZE:
                pass
            os.kill(writer.pid, signal.SIGKILL)
        if len(store) < SIZE:
            break
    assert len(buffer) == SIZE - 9
    for _ in range(3):
        assert sorted(buffer["number"].tolist()) == list(store.ids)
        for _ in range(10):
            assert_slices(buffer.sample()["number"].view(2, 4))
        head = store.write_count
        index = buffer.extend(steps(head, head + 6).set("wide", wide[:6]))
        assert buffer[index]["number"].tolist() == list(range(head, head + 6))


@pytest.mark.parametrize("name", ["prioritized slices", "epochs"])
@pytest.mark.parametrize("source", ["ours", "stock", "state_dict"])
def test_a_checkpoint_restores_the_slots_that_samplers_saved(tmp_path, source, name):
    def prepare(storage):
        buffer = write(make(storage, SAMPLERS[name]), 0, 9)
        buffer.empty()
        write(buffer, 0, 72).sample()
        if name != "epochs":
            buffer.update_priority(torch.arange(SIZE), torch.arange(SIZE) + 1.0)
        return buffer

    stock = prepare(rl.LazyTensorStorage(SIZE))
    saved = stock if source == "stock" else prepare(Storage(max_size=SIZE))
    loaded = write(make(Storage(tmp_path / "buffer", SIZE), SAMPLERS[name]), 900, 905)
    if source == "state_dict":
        loaded.load_state_dict(saved.state_dict())
    else:
        saved.dumps(tmp_path / "dump")
        loaded.loads(tmp_path / "dump")
    assert loaded.write_count == 72
    assert_same_batches(loaded, stock)
    assert torch.equal(loaded.extend(steps(72, 80)), stock.extend(steps(72, 80)))
    assert held(loaded) == held(stock)


def test_pickles_and_dataloader_workers_share_the_store():
    buffer = write(make(Storage(max_size=SIZE)), 0, 20)
    write(pickle.loads(pickle.dumps(buffer)), 20, 30)
    loader = DataLoader(
        buffer.storage.as_dataset(), 8, num_workers=1, collate_fn=rl.tensordict_collate
    )
    assert torch.cat(list(loader))["number"].tolist() == list(range(30))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Storage(max_size=SIZE, ndim=0), "at least 1"),
        (lambda: Storage(max_size=SIZE, device="meta"), "on the CPU"),
        (lambda: make(Storage(), writer=rl.TensorDictMaxValueWriter("obs")), "MaxValueWriter"),
        (lambda: make(Storage(), checkpointer=rl.FlatStorageCheckpointer()), "no checkpointer"),
        (lambda: make(tdstore.torchrl.ReplayBuffer().storage), "open another"),
        (lambda: make(Storage()).register_load_hook(print), "no checkpointer or hook"),
        (lambda: make(Storage(), kind=rl.ReplayBuffer).extend("text"), "not 'text'"),
        (lambda: write(make(Storage()), 0, 3).extend(steps(3, 5).exclude("obs")), "obs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(attempt, message):
    with pytest.raises(tdstore.Error, match=message):
        attempt()
