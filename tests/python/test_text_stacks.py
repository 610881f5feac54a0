"""A batch's text acts as tensordict's own NonTensorStack, whatever is done to it first."""

import copy
import pickle

import pytest
import torch
from helpers import HAS_OLD_TENSORDICT, contents
from tensordict import NonTensorStack, TensorDict
from torch.utils import _pytree as pytree

import tdstore

TEXT = ["pick", "pour", "pick", None, ["a", 1], "é"]


def assign(batch):
    batch[0] = batch[1]
    return batch


def assign_in_the_list(batch):
    batch["text"][0] = "place"
    return batch


def saved_by_stock(batch, folder):
    batch.memmap(folder)
    assert not any("tdstore" in file.read_text() for file in folder.rglob("meta.json"))
    return TensorDict.load_memmap(folder)


USES = {
    "as it is": lambda batch: batch,
    "read": lambda batch: TensorDict(copied=NonTensorStack(*batch["text"][:3]), batch_size=[3]),
    "index": lambda batch: batch[torch.tensor([4, 0])],
    "reshape": lambda batch: batch.reshape(2, 3),
    "clone": lambda batch: batch.clone(),
    "cat": lambda batch: torch.cat([batch, batch]),
    "stack": lambda batch: torch.stack([batch, batch]),
    "stack of the entry": lambda batch: torch.stack([batch.get("text")] * 2),
    "to": lambda batch: batch.to("cpu").lock_(),
    "pickle": lambda batch: pickle.loads(pickle.dumps(batch)),
    "deepcopy": copy.deepcopy,
    "tree_map": lambda batch: pytree.tree_map_only(torch.Tensor, torch.neg, batch),
    "assign": assign,
    "assign in the list": assign_in_the_list,
}


@pytest.mark.parametrize("use", [*USES, "memmap"])
def test_it_gives_what_a_stock_stack_gives(use, tmp_path):
    if use == "tree_map" and HAS_OLD_TENSORDICT:
        pytest.skip("this tensordict cannot flatten its own stacks")
    with tdstore.temporary() as store:
        for number, text in enumerate(TEXT):
            store.add({"number": number, "text": text})
        ours, store_batch = store[:], store[:]
    stock = TensorDict({"number": torch.arange(6), "text": NonTensorStack(*TEXT)}, [6], "cpu")
    assert isinstance(ours.get("text"), NonTensorStack) and ours["text"] == TEXT
    assert "text: NonTensorStack" in repr(store_batch)
    if use == "memmap":
        results = saved_by_stock(ours, tmp_path / "ours"), saved_by_stock(stock, tmp_path / "stock")
    else:
        results = USES[use](ours), USES[use](stock)
    assert contents(results[0]) == contents(results[1])
    assert b"tdstore" not in pickle.dumps(ours)
