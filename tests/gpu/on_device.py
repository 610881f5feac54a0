"""The same tests for a GPU, run by run.py, and for the fake device, run by test_prefetch.py."""

import itertools
import threading

import pytest
import torch
from accelerator import DEVICE, IS_FAKE, TYPE, capturing_a_graph, counts, keep_busy
from helpers import assert_whole, contents, rows
from tensordict import NonTensorStack, TensorDict, lazy_stack, tensorclass

import tdstore

# On a GPU, a copy must take long enough for a missing wait to show.
PIXELS = 64 if IS_FAKE else 1 << 19
counted = pytest.mark.skipif(not IS_FAKE, reason="only the fake device counts")


def with_pixels(start, stop):
    batch = rows(start, stop)
    return batch.set("pixels", batch["number"].to(torch.uint8)[:, None].repeat(1, PIXELS))


@pytest.fixture(scope="module")
def store():
    with tdstore.temporary(200) as store:
        store.extend(with_pixels(0, 200))
        store.update_priority(range(200), torch.arange(200) + 1.0)
        yield store


SOURCES = {
    "uniform": lambda store: tdstore.UniformSampler(store, 32, seed=1),
    "epoch": lambda store: tdstore.UniformSampler(store, 32, replacement=False, seed=1),
    "prioritized": lambda store: tdstore.PrioritizedSampler(store, 32, seed=1),
    "slices": lambda store: tdstore.SliceSampler(store, 16, 4, pad=True, seed=1),
    "windows": lambda store: tdstore.UniformSampler(
        store, 32, windows={"pixels": [-1, 0], "obs": range(4)}, future=["number"], seed=1
    ),
    "any iterable": lambda store: (store[i * 16 : i * 16 + 32] for i in range(10)),
    "growing": lambda store: (store[: 1 + 2 * i * i] for i in range(10)),
}


@pytest.fixture(params=SOURCES)
def source(request, store):
    """Makes sources that all give the same batches."""
    return lambda: SOURCES[request.param](store)


def first(batches, count=8):
    return itertools.islice(batches, count)


def on_cpu(batch):
    return batch.to("cpu", non_blocking=False)


def late_copy(there):
    """Tensor by tensor, since the fake device waits for the operations of TensorDict.clone."""
    keep_busy()
    return there.apply(torch.clone) if isinstance(there, TensorDict) else there.clone()


def assert_same(moved, expected, device=DEVICE):
    for ours, theirs in itertools.zip_longest(moved, expected):
        assert {ours.device, *(value.device for value in ours.values(True))} == {device}
        copy = on_cpu(ours)
        assert (copy.batch_size, set(copy.keys(True))) == (
            theirs.batch_size,
            set(theirs.keys(True)),
        )
        for key, value in theirs.items(True, True):
            assert copy[key].dtype == value.dtype
            assert torch.equal(copy[key], value), key


def test_the_consumers_stream_waits_for_the_copy(source):
    with tdstore.prefetch(source(), TYPE, depth=1) as batches:
        assert_same(first(batches), first(source()))


def test_a_stream_of_the_consumers_own_waits_too(source):
    with torch.Stream(DEVICE), tdstore.prefetch(source(), TYPE, depth=1) as batches:
        assert_same(first(batches), first(source()))


@pytest.mark.parametrize("depth", [1, 4])
def test_a_buffer_is_not_refilled_before_its_copy_ends(source, depth):
    with tdstore.prefetch(source(), TYPE, depth=depth) as batches:
        unread = list(first(batches))
        assert_same(unread, first(source()))


def test_a_dropped_batch_is_not_overwritten_while_work_on_it_is_pending(source):
    with tdstore.prefetch(source(), TYPE, depth=1) as batches:
        results = []
        for batch in first(batches):
            results.append(late_copy(batch))
        assert_same(results, first(source()))


def test_a_batch_outlives_its_prefetch(source):
    with tdstore.prefetch(source(), TYPE, depth=1) as batches:
        batch = next(batches)
    assert_same([batch], first(source(), 1))


def test_an_error_comes_after_the_batches_before_it(store):
    def failing():
        yield store[:32]
        raise KeyError("from the source")

    batches = tdstore.prefetch(failing(), TYPE)
    batch = next(batches)
    with pytest.raises(KeyError, match="from the source"):
        next(batches)
    assert_same([batch], [store[:32]])
    with pytest.raises(tdstore.ArgumentError, match="gave a tuple"):
        next(tdstore.prefetch([(store[:2], "info")], TYPE))


def test_an_epoch_resumes_after_the_last_batch_handed_out(store):
    with tdstore.prefetch(SOURCES["epoch"](store), TYPE, depth=3) as batches:
        before = list(first(batches, 2))
        state = batches.state_dict()
    resumed = tdstore.UniformSampler(store, 32, replacement=False)
    resumed.load_state_dict(state)
    assert_same([*before, *tdstore.prefetch(resumed, TYPE)], SOURCES["epoch"](store))


def test_each_key_is_an_ordinary_tensor_of_its_own(store):
    batch = next(tdstore.prefetch(SOURCES["uniform"](store), TYPE))
    for tensor in batch.values(True, True):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes


@tensorclass
class Step:
    obs: torch.Tensor
    note: str


def test_every_kind_of_entry_arrives():
    wave = torch.complex(torch.rand(2, 3), torch.rand(2, 3))
    parts = [torch.rand(1, 2), torch.rand(3, 2)]
    odd = {
        "strided": torch.rand(5, 2).t(),
        "expanded": torch.rand(1).expand(2, 4),
        "conjugate": wave.conj(),
        "empty": torch.zeros(2, 0),
        "half": torch.rand(2, 3).bfloat16(),
        "flag": torch.tensor([True, False]),
        "lazy": lazy_stack([TensorDict(x=part) for part in parts]),
        "text": NonTensorStack("a", "b"),
        "nothing": {},
    }
    given = [
        TensorDict(odd, [2], names=["env"]),
        TensorDict(jagged=torch.nested.nested_tensor(parts, layout=torch.jagged), batch_size=[2]),
        TensorDict(scalar=torch.tensor(1.5), there=torch.ones(2).to(DEVICE)),
        odd["lazy"],
        Step(obs=torch.rand(2, 3), note="text", batch_size=[2]),
    ]
    moved = list(tdstore.prefetch(given, TYPE))
    assert [(type(one), one.device) for one in moved] == [(type(one), DEVICE) for one in given]
    assert moved[0].names == ["env"]
    assert moved[0]["lazy"][1]["x"].device == moved[1]["jagged"].device == DEVICE
    for ours, theirs in zip(moved[:-1], given, strict=False):
        assert contents(on_cpu(ours)) == contents(on_cpu(theirs))
    assert (moved[-1].obs.tolist(), moved[-1].note) == (given[-1].obs.tolist(), "text")


@pytest.mark.parametrize("form", ["jagged", "padded", "lazy"])
def test_encoded_keys_arrive(path, form):
    options = {"ragged": ["tokens"], "dedup": ["obs"], "compress": ["obs"]}
    with tdstore.open(path, "x", **options) as store:
        for i in range(24):
            store.add({**rows(i, i + 1)[0], "tokens": torch.arange(i % 5) + i, "text": f"row {i}"})
        ours, theirs = (
            tdstore.UniformSampler(store, 4, replacement=False, seed=1, ragged_as=form)
            for _ in range(2)
        )
        for moved, expected in zip(list(tdstore.prefetch(ours, TYPE)), theirs, strict=True):
            assert moved.device == moved[0]["tokens"].device == DEVICE
            assert contents(on_cpu(moved)) == contents(expected)


def test_rows_that_are_ragged_in_two_dimensions_arrive_and_are_kept_for_pending_work(path):
    with tdstore.open(path, "x", ragged=["grid"]) as store:
        store.extend({"grid": [torch.full((1 + i % 2, 2 - i % 2), i) for i in range(16)]})
        batches = [store[i : i + 2] for i in range(0, 16, 2)]
    assert batches[0]["grid"].layout == torch.strided
    copies = [
        late_copy(moved["grid"].values()) for moved in tdstore.prefetch(batches, TYPE, depth=1)
    ]
    assert [copy.tolist() for copy in copies] == [[i, i, i + 1, i + 1] for i in range(0, 16, 2)]


def test_a_consumers_jpeg_frames_are_decoded_into_pinned_memory(path, monkeypatch):
    with tdstore.open(path, "x", jpeg=["image"], consumers=["train"]) as store:
        store.extend({"image": torch.randint(256, (40, 3, 16, 16), dtype=torch.uint8)})
        store.finish()
        copies, original = [], torch.Tensor.copy_
        with tdstore.prefetch(tdstore.Consumer(store, "train", 4), TYPE, depth=1) as batches:
            moved = list(first(batches, 3))  # by which both buffers have their size
            monkeypatch.setattr(
                torch.Tensor, "copy_", lambda *both: copies.append(both) or original(*both)
            )
            moved += batches
        assert [to.shape for to, _ in copies if to.ndim > 1] == []
        assert torch.equal(torch.cat([batch["image"].cpu() for batch in moved]), store[:]["image"])
        assert store.consumers["train"].done == 40


@counted
def test_a_prefetch_for_each_epoch_takes_no_new_stream(store):
    list(tdstore.prefetch(SOURCES["epoch"](store), TYPE))
    streams = counts()["streams"]
    for _ in range(3):
        list(tdstore.prefetch(SOURCES["epoch"](store), TYPE))
    assert counts()["streams"] == streams


def test_the_thread_goes_on_while_the_caller_captures_a_graph(store):
    has_begun, has_staged = threading.Event(), threading.Event()

    def source():
        yield store[:2]
        has_begun.wait(60)
        try:
            yield store[:64]
        finally:
            has_staged.set()

    with tdstore.prefetch(source(), TYPE) as batches:
        before = next(batches)
        with capturing_a_graph():
            has_begun.set()
            has_staged.wait(10)
        assert_same([before, *batches], [store[:2], store[:64]])


def test_what_the_source_computes_on_the_device_is_waited_for():
    there = rows(0, 8).to(DEVICE, non_blocking=False)

    def computing():
        for _ in range(3):
            yield late_copy(there)

    with torch.Stream(DEVICE), tdstore.prefetch(computing(), TYPE, depth=1) as batches:
        assert_same(batches, [rows(0, 8)] * 3)


@counted
def test_just_the_batchs_bytes_cross_from_a_few_pinned_buffers_on_a_side_stream(store):
    before = counts()
    sampler = tdstore.UniformSampler(store, 4, replacement=False)
    sent = sum(batch.bytes() for batch in tdstore.prefetch(sampler, TYPE, depth=8))
    change = {name: count - before[name] for name, count in counts().items()}
    assert change["bytes_sent_from_pinned"] == sent == store[:].bytes() + 200 * 8
    assert change["bytes_sent_from_pageable"] == change["bytes_sent_on_default_stream"] == 0
    assert change["pinned_allocations"] <= 2 * 6  # as the two buffers grow, key by key
    assert change["pinned_bytes_held"] == 0


@pytest.mark.parametrize("kind", ["epoch", "prioritized", "slices", "windows"])
def test_a_sampler_gathers_straight_into_pinned_memory(store, kind, monkeypatch):
    copies = []
    original = torch.Tensor.copy_
    with tdstore.prefetch(SOURCES[kind](store), TYPE, depth=1) as batches:
        list(first(batches, 3))  # by which both buffers have their size
        monkeypatch.setattr(
            torch.Tensor, "copy_", lambda *both: copies.append(both) or original(*both)
        )
        assert len(list(first(batches, 4))) == 4
        assert copies == []
    list(tdstore.prefetch([store[:2]], TYPE))
    assert len(copies) == len(store.schema)


@pytest.mark.skipif(torch.accelerator.device_count() < 2, reason="there is one device")
def test_the_device_that_is_current_is_used_and_no_other(store):
    before = counts() if IS_FAKE else None
    with torch.accelerator.device_index(1):
        moved = list(tdstore.prefetch(SOURCES["epoch"](store), TYPE))
        asking = (TensorDict(index=torch.accelerator.current_device_index()) for _ in range(1))
        assert next(tdstore.prefetch(asking, TYPE))["index"].item() == 1
    assert_same(moved, SOURCES["epoch"](store), torch.device(TYPE, 1))
    assert not IS_FAKE or counts()["pinned_on_first_device"] == before["pinned_on_first_device"]


def test_a_device_past_the_last_is_refused(store):
    count = torch.accelerator.device_count()
    with pytest.raises(tdstore.ArgumentError, match=f"'{TYPE}:{count}' is not .* finds {count} "):
        tdstore.prefetch(SOURCES["uniform"](store), f"{TYPE}:{count}")


def test_load_to_the_device(path):
    tdstore.save(with_pixels(0, 8), path)
    assert_same([tdstore.load(path, device=TYPE)], [with_pixels(0, 8)])
    with pytest.raises(tdstore.ArgumentError, match="r\\+"):
        tdstore.load(path, "r+", device=TYPE)


def late(batch):
    """On the device, and not yet computed."""
    there = (
        batch.to(DEVICE, non_blocking=False) if isinstance(batch, TensorDict) else batch.to(DEVICE)
    )
    return late_copy(there)


def test_writes_wait_for_tensors_that_are_still_being_computed(path):
    with torch.Stream(DEVICE), tdstore.open(path, "x", capacity=16) as store:
        store.extend(late(rows(0, 6)))
        store.add(late(rows(6, 7))[0])
        store.extend({**late(rows(7, 11))[::2], "number": torch.tensor([7, 9])})
        store.update(late(torch.tensor([0, 1])), late(rows(20, 22)))
        store[2:4] = late(rows(30, 32))
        assert_whole(store[:])
        assert store[:]["number"].tolist() == [20, 21, 30, 31, 4, 5, 6, 7, 9]
        assert store.get(late(torch.tensor([8])))["number"].tolist() == [9]

        store.update_priority(late(torch.arange(9)), late(torch.eye(9)[4, :, None]))
        sampler = tdstore.PrioritizedSampler(store, 16, alpha=1, eps=0)
        assert sampler.sample()["index"].tolist() == [4] * 16


def test_save_waits_too(path):
    tdstore.save(late(rows(0, 4)), path)
    assert contents(tdstore.load(path)) == contents(rows(0, 4))


def model(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.BatchNorm1d(512))


@pytest.mark.parametrize("learner_device", ["cpu", TYPE])
def test_params_fetch_into_a_model_on_the_device(path, learner_device):
    actor = model(0).to(DEVICE)
    addresses = [weight.data_ptr() for weight in actor.state_dict().values()]
    with tdstore.Params(path) as params:
        seen = []
        for version in (1, 2, 3):
            params.publish(model(version).to(learner_device))
            keep_busy()
            assert params.fetch(into=actor) == version
            seen.append({name: weight.clone() for name, weight in actor.state_dict().items()})
    assert [weight.data_ptr() for weight in actor.state_dict().values()] == addresses
    for version, weights in enumerate(seen, 1):
        for name, expected in model(version).state_dict().items():
            assert weights[name].device == DEVICE
            assert torch.equal(weights[name].cpu(), expected)
