"""Weights on every node."""

import pickle

import pytest
import torch
from tensordict import TensorDict

import tdstore
from ray_cluster.support import on
from tdstore.ray import Params


def test_weights_reach_every_node(nodes, tmp_path):
    def follow(params, version):
        return params.wait(version - 1, timeout=0), params.wait(version, 0.01), params.load()

    model = torch.nn.Sequential(torch.nn.Linear(300, 200), torch.nn.BatchNorm1d(200))
    with Params(tmp_path / "weights") as params:
        assert (params.version, params.fetch(into=model), params.load()) == (None, None, None)
        assert [params.publish(model), params.publish(model.state_dict())] == [1, 2]
        with pytest.raises(tdstore.SchemaError):
            params.publish(model[0])
        torch.nn.init.ones_(model[0].bias)
        assert pickle.loads(pickle.dumps(params)).publish(model) == params.version == 3
        is_new, is_newer, copy = on(nodes[1], follow, params, 3)
        assert (is_new, is_newer) == (True, False)
        assert (copy == TensorDict.from_module(model)).all()
        # Each node has one copy, which was written once for each version.
        assert [tdstore.Params(params.path / node / "weights").version for node in nodes] == [3] * 3
    assert list(params.path.iterdir()) == []


def test_keys_with_a_dot_are_fetched(nodes, tmp_path):
    model = TensorDict({"layer.bias": torch.ones(2), "head": {"0.weight": torch.ones(3)}})
    with Params(tmp_path / "weights", nodes=nodes[:1]) as params, torch.device("meta"):
        params.publish(model)
        copy = model.clone().zero_()
        assert params.fetch(into=copy) == 1
    assert (copy == model).all()
