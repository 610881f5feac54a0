"""Ragged, text and shared keys in shards."""

import pickle

import pytest
import torch
from helpers import contents
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack, tensorclass

import tdstore
from ray_cluster.support import everything
from tdstore.ray import ShardedStore, _calls

RAGGED = {"ragged": ["tokens", "grid", ("agents", "seen")], "end_keys": ["done"]}
FORMS = ["jagged", "padded", "lazy"]


def dialogue(number, is_last):
    seen = [TensorDict({"seen": torch.arange(number % 3 + n)}) for n in range(2)]
    return TensorDict(
        number=number,
        done=is_last,
        tokens=torch.arange(number % 5).to(torch.bfloat16),
        grid=torch.full((number % 2 + 1, number % 3), number),
        text=NonTensorData(["é" * number, b"\0" * number, None, {"n": [number]}][number % 4]),
        agents=lazy_stack(seen),
    )


@pytest.fixture(scope="module")
def dialogues(three_nodes, tmp_path_factory):
    """The same episodes in a local and a remote shard, and in one store, by their numbers."""
    folder = tmp_path_factory.mktemp("dialogues")
    with (
        ShardedStore(folder / "shards", nodes=three_nodes()[:2], **RAGGED) as store,
        tdstore.open(folder / "one", "x", **RAGGED) as one,
    ):
        for shard, start, stop in [(1, 0, 7), (0, 7, 11), (1, 11, 16)]:
            steps = [dialogue(number, number == stop - 1) for number in range(start, stop)]
            with store.writer(shard) as writer:
                for target in (writer, one):
                    target.add(steps[0])
                    target.extend(lazy_stack(steps[1:]))
        yield store, one


@pytest.mark.parametrize("form", FORMS)
def test_ragged_and_text_keys_read_as_one_stores(dialogues, form):
    store, one = dialogues
    assert store.schema == one.schema
    options = {"ragged_as": form, "index_key": None}
    for batch in (
        store.sample(9, **options),
        next(iter(tdstore.PrioritizedSampler(store, 9, weight_key=None, **options))),
        tdstore.UniformSampler(store, 9, replacement=False, **options).sample(),
        store.get([2, 1 << 52, 0, (1 << 52) + 8], ragged_as=form),
        store.episode(1 << 52, ragged_as=form),
    ):
        assert contents(batch) == contents(one.get(batch["number"], ragged_as=form))
    assert contents(store.get([], ragged_as=form)) == contents(one.get([], ragged_as=form))
    with pytest.raises(tdstore.ArgumentError, match="ragged_as"):
        store.get([0], ["number"], ragged_as="packed")


@pytest.mark.parametrize("length", [3, None])
def test_slices_of_ragged_and_text_keys(dialogues, length):
    store, one = dialogues
    options = {"ragged_as": "padded", "index_key": None, "mask_key": None}
    batch = tdstore.SliceSampler(store, 12, length, **options).sample().reshape(-1)
    assert contents(batch) == contents(one.get(batch["number"], ragged_as="padded"))


def test_ragged_and_text_keys_are_restored(dialogues, nodes, tmp_path):
    store, one = dialogues
    store.snapshot(tmp_path / "saved")
    with ShardedStore.restore(tmp_path / "saved", tmp_path / "new", nodes=nodes[1:2]) as restored:
        batch = everything(restored)
        assert sorted(batch["number"].tolist()) == list(range(16))
        assert contents(batch) == contents(one.get(batch["number"]))


def test_every_form_of_ragged_input_is_sent(nodes, path, tmp_path):
    @tensorclass
    class Turn:
        tokens: torch.Tensor
        extra: torch.Tensor
        text: str | None

    pieces = [torch.arange(3), torch.arange(0), torch.arange(2)]
    rest = {"extra": NonTensorStack(*map(NonTensorData, pieces)), "text": ["a", None, b"c"]}
    layouts = (torch.jagged, torch.strided)
    forms = [
        pieces,
        [[1], [], [2, 3]],
        *(torch.nested.nested_tensor(pieces, layout=x) for x in layouts),
    ]
    plain = tdstore.open(tmp_path / "plain", "x", ragged=["tokens"])
    with plain, ShardedStore(path, nodes=nodes[1:2], ragged=iter(["tokens"])) as store:
        for target in (store, plain):
            for tokens in forms:
                target.extend({"tokens": tokens, **rest})
            target.add(Turn(pieces[0], pieces[2], None))
            with pytest.raises(tdstore.SchemaError, match="'text'"):
                target.add({"tokens": pieces[0], "extra": pieces[0], "text": object()})
        assert contents(everything(store)) == contents(plain[:])


def test_shared_frames(nodes, path):
    frames = torch.randint(256, (12, 8, 8), dtype=torch.uint8).unfold(0, 4, 1).movedim(-1, 1)
    batch = TensorDict({"pixels": frames[:-1], "next": {"pixels": frames[1:]}}, [8])
    options = {"dedup": ["pixels"], "frame_stack": {"pixels": 4}, "compress": ["pixels"]}
    with ShardedStore(path, **options) as store:
        ids = [*store.writer(0).extend(batch[:3]), *store.writer(1).extend(batch[3:])]
        assert contents(store.get(ids)) == contents(batch)
        drawn = store.sample(20)
        assert drawn["next", "pixels"].equal(store.get(drawn["index"])["next", "pixels"])


FRAMES = {
    "jpeg": {"jpeg": {"image": 80}},
    "zstd": {"compress": ["image"]},
    "stacks": {"compress": ["image"], "frame_stack": {"image": 2}},
}


@pytest.fixture(params=FRAMES)
def frames(request, nodes, tmp_path):
    """Episodes of 5, 3 and 4 steps in two other nodes' shards, and in one store."""
    ramp = torch.arange(64)[:, None] + torch.arange(64)
    images = (ramp + 5 * torch.arange(24).reshape(12, 2, 1, 1)).to(torch.uint8)
    options = FRAMES[request.param]
    with (
        ShardedStore(tmp_path / "shards", nodes=nodes[1:], **options) as store,
        tdstore.open(tmp_path / "one", "x", **options) as one,
    ):
        for shard, number in zip([0, 0, 1], torch.arange(12).split([5, 3, 4]), strict=True):
            with store.writer(shard) as writer:
                for target in (writer, one):
                    target.add_episode({"number": number, "image": images[number]})
        yield store, one


def test_frames_cross_the_network_encoded(frames, monkeypatch):
    def measured(call, *arguments):
        sizes.append(len(pickle.dumps(reply := result(call, *arguments))))
        return reply

    store, one = frames
    sizes, result, images = [], _calls.Call.result, one[:]["image"]
    monkeypatch.setattr(_calls.Call, "result", measured)
    around = {"windows": {"number": [-1, 1], "image": [-1, 1]}}
    goals = {"future": ["number", "image"]}
    for read in (
        lambda: store.sample(40),
        lambda: store.get([1 << 52, 3, 0] * 9),
        lambda: store.get([[1 << 52, 3, 0]] * 9, keep_shape=True),
        lambda: store.episode(0),
        tdstore.PrioritizedSampler(store, 40, **around).sample,
        tdstore.UniformSampler(store, 12, replacement=False, **around).sample,
        lambda: tdstore.UniformSampler(store, 40, **goals).sample()["future"],
        tdstore.SliceSampler(store, 9, 3).sample,
        tdstore.SliceSampler(store, 4, [3, 1, 4, 3]).sample,
        tdstore.SliceSampler(store, 9, None).sample,
    ):
        sizes.clear()
        batch = read()
        assert batch["image"].equal(images[batch["number"]])
        assert 0 < sum(sizes) < batch["image"].numel() / 3
    assert contents(store.get([])) == contents(one.get([]))


def test_a_restore_encodes_no_frame_again(frames, nodes, tmp_path):
    store, one = frames
    store.snapshot(tmp_path / "saved")
    with ShardedStore.restore(tmp_path / "saved", tmp_path / "new", nodes=nodes[1:2]) as restored:
        batch = restored.get(range(12), decode=False)
        assert contents(batch) == contents(one.get(batch["number"], decode=False))
