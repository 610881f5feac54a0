"""Each private interface has a public way beside it, and no other file assumes anything."""

import ast
import os
import re
import subprocess
import sys

import pytest
import tensordict
import torch
from helpers import ROOT, contents, python
from tensordict import NonTensorStack, TensorDict, tensorclass
from tensordict.nn import TensorDictParams

import tdstore
from tdstore._torch import tensordict_private as private
from tdstore._torch import torch_private


@tensorclass
class Step:
    obs: torch.Tensor
    note: str = ""
    absent: torch.Tensor = None


FAST_PATHS_ARE_OFF = os.environ.get("TDSTORE_FAST_PATHS") == "0"
fast_paths_only = pytest.mark.skipif(FAST_PATHS_ARE_OFF, reason="the fast paths are turned off")


@fast_paths_only
def test_the_fast_paths_are_taken_with_this_release():
    """If this fails with a new release, tdstore still works there, but more slowly."""
    assert None not in (private.ATTRIBUTES, private._new_unsafe, private._from_list)
    assert torch_private.jagged_maker() is not torch_private._public_jagged


@fast_paths_only
def test_the_public_ways_pass_the_same_tests():
    names = "input numpy_input params private_interfaces ragged save_load"
    files = [f"tests/python/test_{name}.py" for name in names.split()]
    files.append("tests/interop/test_fixtures.py")
    env = os.environ | {"TDSTORE_FAST_PATHS": "0"}
    env.pop("LAZY_LEGACY_OP", None)  # tensordict 0.10 may leave a value here that it cannot read
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], cwd=ROOT, env=env, check=True)


def test_a_release_that_changes_its_private_names_is_only_slower():
    script = """
import torch, tensordict, tdstore
from tensordict import NonTensorStack, TensorDict
stock_init, stock_new = TensorDict.__init__, TensorDict._new_unsafe
def init(self, *args, **options):
    stock_init(self, *args, **options)
    self._added_later = []
TensorDict.__init__ = init
NonTensorStack._from_list = classmethod(lambda cls, values: None)
torch.Tensor.__dlpack_c_exchange_api__ = 0
with tdstore.temporary() as store:
    store.extend(TensorDict({"x": torch.arange(2), "t": NonTensorStack("a", "b")}, [2]))
    first, second = store[:], store[:]
assert first["x"].tolist() == [0, 1] and first.get("t").tolist() == ["a", "b"]
assert first._added_later is not second._added_later
"""
    result = python(script)
    assert result.returncode == 0, result.stderr


def test_an_unchecked_tensordict_acts_as_a_checked_one():
    size = torch.Size([2])
    inner = private.unchecked({"c": torch.arange(2)}, size, names=["time"])
    ours = private.unchecked({"a": torch.ones(2, 3), "b": inner}, size, names=["time"])
    stock = TensorDict(ours.to_dict(), size, device="cpu", names=["time"])
    assert type(ours) is TensorDict
    assert (ours.device, ours.names, ours.is_locked) == (stock.device, stock.names, False)
    for use in (lambda td: td[1], lambda td: torch.stack([td, td]), lambda td: td.set("d", [1, 2])):
        assert contents(use(ours)) == contents(use(stock))
    assert private.unchecked({}, size, None).device is None


def test_tensordicts_from_the_extension_lack_nothing():
    with tdstore.temporary() as store:
        store.add({"a": 1})
        ours = store[:]
    stock = private.unchecked(dict(ours.items()), ours.batch_size)
    assert {name: type(value) for name, value in vars(ours).items()} == {
        name: type(value) for name, value in vars(stock).items()
    }


def test_a_non_tensor_stack_stops_at_its_dimensions():
    values = [[["a"], ["b"]], [["c"], ["d"]]]
    stack = private.non_tensor_stack(values, 2)
    assert isinstance(stack, NonTensorStack)
    assert (stack.batch_size, stack.tolist(), stack[1][0].data) == ((2, 2), values, ["c"])


def test_the_parts_of_a_tensorclass():
    step = Step(obs=torch.ones(2), note="text", batch_size=[2])
    inner, others = private.tensorclass_parts(step)
    assert inner["obs"] is step.obs
    assert (inner.to_dict() | others)["note"] == "text"
    assert others.get("absent") is None


def test_the_contents_of_params():
    params = TensorDictParams(TensorDict({"layer": {"bias": torch.ones(2)}}))
    inner = private.params_contents(params)
    assert type(inner) is TensorDict
    assert inner["layer", "bias"] is next(params.parameters())


def private_names():
    owners = [
        TensorDict(),
        Step(obs=torch.ones(1)),
        tensordict.lazy_stack([TensorDict()]),
        tensordict.NonTensorData(1),
        NonTensorStack,
        TensorDictParams(TensorDict()),
        tensordict.MemoryMappedTensor,
        tensordict.utils,
    ]
    names = {name for owner in owners for name in dir(owner)} - {
        *dir(torch.Tensor),
        *dir(torch.nn.Module()),
    }
    return {name for name in names if re.fullmatch(r"_[a-zA-Z]\w*", name)}


def uses(source, names):
    """An attribute of `self` is that of our own class, or of the one that an adapter extends."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            found |= {node.attr} & names
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr"):
            found |= {getattr(node.args[1], "value", None)} & names
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tensordict"):
            parts = [*node.module.split("."), *(alias.name for alias in node.names)]
            found |= {part for part in parts if part.startswith("_")}
    return found


def test_no_other_file_uses_a_private_name():
    names = private_names()
    package = ROOT / "tools" / "python"
    found = {file.name: uses(file.read_text(), names) for file in package.glob("tdstore/**/*.py")}
    assert found.pop("tensordict_private.py") >= {"_new_unsafe", "_from_list", "_tensordict"}
    for file in package.glob("bindings/*.cc"):
        found[file.name] = set(re.findall(r'"(_\w+)"', file.read_text())) & names
    assert {name: used for name, used in found.items() if used} == {}
