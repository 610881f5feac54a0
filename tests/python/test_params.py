import os
import pickle
import random
import signal
import threading
import time

import pytest
import torch
from helpers import contents, python, running
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule, TensorDictParams
from torch import nn

import tdstore


def network(hidden=8):
    return nn.Sequential(nn.Linear(4, hidden), nn.BatchNorm1d(hidden), nn.Linear(hidden, 2))


def weights(module):
    return contents(TensorDict.from_module(module))


def filled(value, size=20_000):
    return TensorDict({f"w{i}": torch.full((size,), float(value)) for i in range(8)})


def only_value(td):
    (value,) = torch.cat([tensor.reshape(-1) for tensor in td.values()]).unique().tolist()
    return value


def test_a_fetch_overwrites_a_model_in_place(path):
    learner, actor = network(), network()
    learner(torch.randn(5, 4))
    before, addresses = weights(actor), [p.data_ptr() for p in actor.parameters()]
    params = tdstore.Params(path)
    assert (params.fetch(into=actor), params.version, params.load()) == (None, None, None)
    assert weights(actor) == before
    assert not path.exists()
    assert [tdstore.Params(path).publish(learner) for _ in range(5)] == [1, 2, 3, 4, 5]
    assert params.fetch(into=actor) == params.version == 5
    assert weights(actor) == weights(learner) != before
    assert addresses == [p.data_ptr() for p in actor.parameters()]
    assert all(p.requires_grad and p.is_leaf for p in actor.parameters())


FORMS = {
    "module": lambda module: module,
    "tensordict": TensorDict.from_module,
    "params": lambda module: TensorDictParams(TensorDict.from_module(module), no_convert=True),
    "state_dict": lambda module: module.state_dict(),
}


@pytest.mark.parametrize("source", FORMS)
@pytest.mark.parametrize("target", FORMS)
def test_every_form_of_a_model_has_the_same_keys(path, source, target):
    learner, actor = network(), network()
    with tdstore.Params(path) as params:
        params.publish(FORMS[source](learner))
        assert params.fetch(into=FORMS[target](actor)) == 1
        assert contents(params.load()) == weights(actor) == weights(learner)


def test_tied_weights_stay_tied(path):
    learner, actor = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2))
    for model in (learner, actor):
        model[1].weight = model[0].weight
    params = tdstore.Params(path)
    params.publish(learner)
    params.fetch(into=actor)
    assert actor[1].weight is actor[0].weight
    assert weights(actor) == weights(learner)


def test_weights_that_the_engine_cannot_address_are_staged(path):
    learner = nn.Conv2d(3, 4, 3)
    with torch.inference_mode():
        frozen = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    params = tdstore.Params(path)
    params.publish(learner)
    for actor in (nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), frozen):
        assert params.fetch(into=actor) == 1
        assert not actor.weight.is_contiguous()
        assert weights(actor) == weights(learner)


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda td: td.set("w7", torch.zeros(3)), "w7"),
        (lambda td: td.set("w7", td["w7"].double()), "w7"),
        (lambda td: td.set("extra", torch.zeros(3)), "extra"),
        (lambda td: td.exclude("w7"), "w7"),
        (lambda td: td.exclude("w7").set(("w7", "inner"), torch.zeros(4)), "w7/inner"),
        (lambda td: td.set("w7", torch.zeros(4, device="meta")), "w7"),
        (lambda td: td.set("w7", "text"), "w7"),
    ],
)
def test_a_mismatch_names_the_key_and_changes_nothing(path, change, named, strided):
    params = tdstore.Params(path)
    params.publish(filled(1, 4))
    other = change(filled(0, 4).set("w0", torch.zeros(8)[::2] if strided else torch.zeros(4)))
    with pytest.raises(tdstore.SchemaError, match=named):
        params.fetch(into=other)
    with pytest.raises(tdstore.SchemaError, match=named):
        params.publish(other)
    assert only_value(other.select("w0", "w1", "w6")) == 0
    assert params.version == 1


def test_what_cannot_be_overwritten_is_refused(path):
    params = tdstore.Params(path)
    params.publish(filled(1, 4))
    with pytest.raises(tdstore.SchemaError, match=r"w7.*expanded"):
        params.fetch(into=filled(0, 4).set("w7", torch.zeros(1).expand(4)))
    with pytest.raises(tdstore.ArgumentError, match="LazyStacked"):
        params.fetch(into=lazy_stack([TensorDict(w0=torch.zeros(()))] * 4))
    with pytest.raises(tdstore.ArgumentError, match="not a list"):
        params.publish([torch.zeros(4)])
    with pytest.raises(tdstore.SchemaError, match="no weights"):
        params.publish(nn.ReLU())
    params.close()
    with pytest.raises(tdstore.ClosedError):
        params.fetch(into=filled(0, 4))


def test_other_data_is_not_taken_for_weights(ring, tmp_path):
    tdstore.save(filled(1, 4), tmp_path / "save")
    for place in (ring.path, tmp_path / "save"):
        with pytest.raises(tdstore.Error, match=place.name):
            tdstore.Params(place).fetch(into=filled(0, 4))
        with pytest.raises(tdstore.Error, match=place.name):
            tdstore.Params(place).publish(filled(0, 4))
    assert ring.write_count == 12


def test_autograd_notices_a_fetch(path):
    actor, params = network(), tdstore.Params(path)
    params.publish(network())
    loss = actor(torch.randn(5, 4)).sum()
    params.fetch(into=actor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_wait_sees_the_first_version_and_later_ones(path):
    params = tdstore.Params(path)
    assert params.wait(timeout=0.01) is False
    for seen in (None, 1):
        timer = threading.Timer(0.05, pickle.loads(pickle.dumps(params)).publish, [filled(1, 4)])
        timer.start()
        assert params.wait(newer_than=seen, timeout=60) is True
        timer.join()
    assert params.wait(newer_than=2, timeout=0.01) is False


def publish_versions(params, size):
    model = filled(0, size)
    while True:
        params.publish(model.apply_(lambda w: w.fill_((params.version or 0) + 1)))


def test_no_fetch_mixes_versions_while_publishers_are_killed(path):
    params, model, chance = tdstore.Params(path), filled(0), random.Random(5)
    for _ in range(15):
        with running(publish_versions, (params, 20_000), succeed=False):
            assert params.wait(newer_than=params.version, timeout=60)
            for _ in range(chance.randrange(5)):
                assert params.fetch(into=model) == only_value(model)
        assert params.fetch(into=model) == only_value(model) == params.version


def fetch_versions(params, size):
    model = filled(0, size)
    while params.fetch(into=model) == model["w0"][0] == model["w7"][-1]:
        pass


def test_a_fetch_that_the_ring_overtakes_starts_again(path):
    params, size = tdstore.Params(path), 200_000
    params.publish(filled(1, size))
    with running(fetch_versions, (params, size), succeed=False) as (actor,):
        for version in range(2, 62, 4):
            time.sleep(0.02)
            os.kill(actor.pid, signal.SIGSTOP)
            resume = threading.Timer(
                0.5, os.kill, [actor.pid, signal.SIGCONT]
            )  # it may hold the lock
            resume.start()
            for value in range(version, version + 4):
                params.publish(filled(value, size))
            resume.cancel()
            os.kill(actor.pid, signal.SIGCONT)
        time.sleep(0.05)
        assert actor.is_alive()


def test_exit_flushes_the_last_version(path):
    script = "import torch, tdstore; p = tdstore.Params('buffer'); p.publish({'w': torch.ones(2)})"
    assert python(script, cwd=path.parent).returncode == 0
    assert tdstore.verify(path).rows_checked == 1


def test_stock_modules_and_vmap_run_on_what_is_loaded(path):
    members = [TensorDictModule(nn.Linear(4, 2), ["obs"], ["action"]) for _ in range(3)]
    params = tdstore.Params(path)
    params.publish(TensorDict.from_modules(*members))
    loaded, obs = params.load(), torch.randn(5, 4)
    assert loaded.batch_size == (3,)

    def act(member_weights):
        with member_weights.to_module(members[0]):
            return members[0](TensorDict(obs=obs))["action"]

    expected = torch.stack([member(TensorDict(obs=obs))["action"] for member in members])
    torch.testing.assert_close(torch.vmap(act)(loaded), expected)
