"""TorchRL's consuming sampler and its samples for each insert, over several handles."""

import threading
from collections import Counter

import pytest
import torch
from helpers import running
from torchrl import data as rl
from torchrl_data import steps, write

import tdstore
from tdstore.torchrl import ReplayBuffer


def drain(buffer, size=3):
    numbers = []
    while len(buffer):
        numbers += buffer.sample(size)["number"].tolist()
    return numbers


@pytest.mark.parametrize("uses", [1, 3])
def test_each_row_is_used_that_often_by_all_handles_together(path, uses):
    writer, *readers = (
        ReplayBuffer(path, capacity=8, consume_after_n_samples=uses) for _ in range(3)
    )
    got = []
    for start in range(0, 30, 5):
        write(writer, start, start + 5)
        batch = readers[0].sample(4)
        assert len(batch["index"].unique()) == 4
        assert set(batch.keys()) == {*steps(0, 1).keys(), "index"}
        got += batch["number"].tolist() + drain(readers[1])
    assert Counter(got) == dict.fromkeys(range(30), uses)
    with pytest.raises(RuntimeError, match="empty storage"):
        readers[0].sample(1)


def test_processes_that_wait_share_the_rows(path):
    def consume():
        with ReplayBuffer(path, capacity=500, sampler=rl.ConsumingSampler()) as buffer:
            while len(seen) < 400:
                try:
                    seen.extend(buffer.sample(7, wait=True, timeout=0.05).select("number"))
                except TimeoutError:
                    continue

    with tdstore.temporary() as seen, running(consume, (), ()):
        write(ReplayBuffer(path, capacity=500), 0, 400)
        assert seen.wait(400, timeout=60)
        assert sorted(seen[:]["number"].tolist()) == list(range(400))


def test_a_consuming_buffer_overwrites_rather_than_waits_and_iterates_to_the_end():
    buffer = write(ReplayBuffer(capacity=8, batch_size=3, consume_after_n_samples=1), 0, 3)
    buffer.sample()
    write(buffer, 3, 20)
    assert [batch["number"].tolist() for batch in buffer] == [[12, 13, 14], [15, 16, 17], [18, 19]]


@pytest.mark.parametrize("source", ["ours", "stock"])
@pytest.mark.parametrize("uses", [1, 2])
def test_a_checkpoint_keeps_what_has_been_used(tmp_path, source, uses):
    options = {"consume_after_n_samples": uses}
    saved = (
        ReplayBuffer(capacity=8, **options)
        if source == "ours"
        else rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(8), **options)
    )
    write(saved, 0, 11, chunk=4)
    got = [n for size in (3, 2) for n in saved.sample(size)["number"].tolist()]
    saved.dumps(tmp_path)
    loaded = ReplayBuffer(capacity=8, **options)
    loaded.loads(tmp_path)
    assert Counter(got + drain(loaded)) == dict.fromkeys(range(3, 11), uses)


@pytest.mark.parametrize(
    "sampler",
    [rl.RandomSampler, type("Own", (rl.RandomSampler,), {}), lambda: rl.SliceSampler(slice_len=2)],
)
def test_handles_together_sample_what_one_stock_buffer_may(path, sampler):
    options = {"batch_size": 4, "sampler": sampler}
    stock = rl.RateLimitedReplayBuffer(
        storage=rl.LazyTensorStorage(20), samples_per_insert=1.5, **options
    )
    first = ReplayBuffer(path, capacity=20, samples_per_insert=1.5, **options)
    handles = [first, ReplayBuffer(path, **options)]  # the limit is the store's
    stop = 0
    for count in (1, 1, 1, 7, 60, 2):
        start, stop = stop, stop + count
        for buffer in (first, stock):
            write(buffer, start, stop)
        while stock.can_sample():
            handles.reverse()
            assert handles[0].can_sample()
            assert len(handles[0].sample()) == len(stock.sample())
        assert not first.can_sample()
        assert first.stats()["sample_budget"] == stock.stats()["sample_budget"]
        with pytest.raises(RuntimeError, match="wait=True"):
            handles[1].sample()


def test_a_sample_waits_for_its_budget_and_a_checkpoint_keeps_it(path, tmp_path):
    buffer = write(ReplayBuffer(path, capacity=20, samples_per_insert=2), 0, 3)
    with pytest.raises(TimeoutError):
        buffer.sample(8, wait=True, timeout=0.01)
    with ReplayBuffer(path) as other:
        timer = threading.Timer(0.05, write, [other, 3, 5])
        timer.start()
        assert len(buffer.sample(8, wait=True, timeout=60)) == 8
        timer.join()
    buffer.dumps(tmp_path / "dump")
    loaded = ReplayBuffer(capacity=20, samples_per_insert=2)
    loaded.loads(tmp_path / "dump")
    assert loaded.stats()["sample_budget"] == 2
    assert len(loaded.sample(2)) == 2
    loaded.storage.loads(tmp_path / "dump" / "storage")
    assert loaded.stats()["sample_budget"] == 2
    assert len(loaded.sample(2)) == 2


def test_a_draw_that_fails_or_falls_short_is_not_charged():
    slices = ReplayBuffer(capacity=20, samples_per_insert=9, sampler=rl.SliceSampler(slice_len=4))
    with pytest.raises(RuntimeError, match="needs 4 steps"):
        write(slices, 0, 2).sample(8)
    assert slices.stats()["sample_budget"] == 18
    consuming = ReplayBuffer(capacity=20, samples_per_insert=9, consume_after_n_samples=1)
    assert len(write(consuming, 0, 2).sample(8)) == 2
    assert consuming.stats()["sample_budget"] == 16


def test_the_stores_own_rate_limit_also_holds_writers_back():
    limit = tdstore.RateLimit(2, min_size=4)
    buffer = ReplayBuffer(capacity=20, batch_size=4, rate_limit=limit, write_timeout=0)
    assert not write(buffer, 0, 3).can_sample()
    with pytest.raises(tdstore.FullError):
        write(buffer, 3, 9, chunk=2)
    assert torch.is_tensor(buffer.sample(wait=True, timeout=60)["number"])
    with pytest.raises(tdstore.ArgumentError, match="lift that"):
        ReplayBuffer(buffer.store.path, samples_per_insert=2)
