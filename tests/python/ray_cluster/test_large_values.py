"""Writes and replies of every size arrive whole, whichever way Ray carries them."""

import numpy as np
import pytest
import ray
import torch

import tdstore
from ray_cluster.support import draw
from tdstore.ray import ShardedStore, _calls


@pytest.mark.parametrize(
    ("width", "most_in_packets"),
    [(30, 2**26), (3_001, 2**26), (150_000, 2**26), (30_000, 0)],
    ids=["whole", "in packets", "in several calls", "by the object store"],
)
def test_large_writes_and_batches(nodes, path, monkeypatch, width, most_in_packets):
    monkeypatch.setattr(_calls, "_MOST_BYTES_IN_PACKETS", most_in_packets)
    pixels = torch.randint(256, (60, width), dtype=torch.uint8)
    with ShardedStore(path, nodes=nodes[1:]) as store:
        for shard, number in enumerate(torch.arange(60).split([40, 20])):
            store.writer(shard).extend({"number": number, "pixels": pixels[number]})
        epoch = list(tdstore.UniformSampler(store, 25, replacement=False))
        for batch in (draw(tdstore.UniformSampler(store, 100), 4), *epoch):
            assert batch["pixels"].equal(pixels[batch["number"]])


@pytest.mark.parametrize("guess", [100_001, 9_000_000])
def test_a_wrong_guess_at_a_replys_size_does_no_harm(nodes, guess):
    def arrays(_):
        return [np.arange(size, dtype=np.int16) for size in (0, 5, 2049, 49_999, 400_001)]

    def refuse(_):
        raise tdstore.EmptyError("the first call's error")

    server = _calls.server_on(nodes[1])
    found = _calls.Call(server, None, arrays, reply_bytes=guess).result(60)
    assert [array.tobytes() for array in found] == [array.tobytes() for array in arrays(None)]
    with pytest.raises(tdstore.EmptyError, match="first call"):
        _calls.Call(server, None, refuse, reply_bytes=guess).result(60)


def test_a_reply_is_asked_for_again_if_the_actor_forgets_its_rest(nodes):
    """As one does that is restarted between two of the calls."""

    def forget_once(actor):
        class Forgetful(dict):
            def __setitem__(self, *_):
                actor._unfinished = {}

        actor._unfinished = Forgetful()

    server = _calls.server_on(nodes[1])
    ray.get(server.actor.__ray_call__.remote(forget_once))
    call = _calls.Call(server, None, lambda _: np.arange(1_100_000), reply_bytes=8_800_000)
    assert np.array_equal(call.result(60), np.arange(1_100_000))
    assert call.attempts == 2
