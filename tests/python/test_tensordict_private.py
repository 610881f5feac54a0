"""What we assume of tensordict's private names holds, and no other file assumes anything."""

import ast
import re

import tensordict
import torch
from helpers import ROOT, contents
from tensordict import NonTensorStack, TensorDict, tensorclass
from tensordict.nn import TensorDictParams

import tdstore
from tdstore import _tensordict_private as private


@tensorclass
class Step:
    obs: torch.Tensor
    note: str = ""
    absent: torch.Tensor = None


def test_the_attributes_that_the_extension_reads():
    td = TensorDict({"a": torch.ones(2, 3), "b": {"c": torch.ones(2, 3)}}, [2, 3])
    entries = getattr(td, private.ENTRIES)
    assert isinstance(entries, dict)
    assert list(entries) == ["a", "b"]
    assert all(entries[key] is value for key, value in td.items())
    assert getattr(td, private.BATCH_SIZE) == torch.Size([2, 3])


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


def test_tensordicts_from_the_extension_lack_nothing_and_share_nothing_mutable():
    with tdstore.temporary() as store:
        store.add({"a": 1})
        ours = store[:]
    stock = private.unchecked(dict(ours.items()), ours.batch_size)
    assert {name: type(value) for name, value in vars(ours).items()} == {
        name: type(value) for name, value in vars(stock).items()
    }
    for value in private.OTHER_ATTRIBUTES.values():
        assert value is None or isinstance(value, bool | torch.device)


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
    assert found.pop("_tensordict_private.py") >= {"_new_unsafe", "_from_list", "_tensordict"}
    for file in package.glob("bindings/*.cc"):
        found[file.name] = set(re.findall(r'"(_\w+)"', file.read_text())) & names
    assert {name: used for name, used in found.items() if used} == {}
