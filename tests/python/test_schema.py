"""What may be written."""

import collections

import numpy as np
import pytest
import torch
from helpers import files_of, numbers, raw_bytes, rows
from tensordict import NonTensorData, TensorDict, lazy_stack

import tdstore


def stored(value, dtype=None):
    with tdstore.temporary(dtypes=dtype and {"x": dtype}) as store:
        store.add({"x": value})
        return store[0]["x"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda td: td.exclude(("next", "done")), "'next/done' is missing"),
        (lambda td: td.set(("next", "extra"), torch.ones(2)), "'next/extra' is not in"),
        (lambda td: td.set("obs", torch.ones(2, 16)), r"'obs' has shape \[2, 16\].*\[2, 17\]"),
        (lambda td: td.set("number", torch.tensor([1.0, 0.7])), "'number'.*dtypes="),
        (lambda td: td.set("obs", torch.full((2, 17), 1e300, dtype=torch.float64)), "'obs'.*1e"),
        (lambda td: td.set(("next", "done"), torch.ones(2, 1, dtype=torch.int64)), "'next/done'"),
        (lambda td: td.set("next", torch.ones(2)), "'next' is stored as a nested"),
        (
            lambda td: td.set("obs", NonTensorData("text", batch_size=[2])),
            "'obs' is stored as a tensor",
        ),
        (lambda td: td.to_dict() | {"number": torch.arange(3)}, "'obs' has shape"),
        (lambda td: td[0], "add"),
        (lambda td: td["obs"], "TensorDict"),
        (lambda td: None, "TensorDict"),
        (lambda td: lazy_stack([td[0], td[1].set("only", torch.ones(()))]), "members differ"),
    ],
)
def test_a_write_that_does_not_fit_names_the_key_and_changes_nothing(path, change, named):
    with tdstore.open(path, "a", capacity=4, flush_interval=None) as store:
        store.extend(rows(0, 4))
        before = files_of(path)
        with pytest.raises(tdstore.SchemaError, match=named):
            store.extend(change(rows(4, 6)))
        assert files_of(path) == before


@pytest.mark.parametrize(
    "batch",
    [
        {},
        {"shape": [1]},
        {"a": [object()]},
        {"a": [1], "b": [1, 2]},
        {"a": [1, 2, 3]},
        {3: [1]},
        {"a": [2**70]},
    ],
)
def test_a_bad_first_write_leaves_the_schema_open(batch):
    with tdstore.temporary(2) as store:
        with pytest.raises(ValueError, match=r"key|tensor|capacity"):
            store.extend(batch)
        assert store.schema is None


def test_a_dict_that_holds_itself_is_refused():
    row = {}
    row["a"] = row
    with pytest.raises(tdstore.SchemaError, match="limit of 64"):
        stored(row)


def test_a_first_reward_of_zero_says_how_to_declare_the_dtype():
    with tdstore.temporary() as store:
        store.add({"reward": 0})
        with pytest.raises(tdstore.SchemaError, match=r"'reward'.*int64.*dtypes="):
            store.add({"reward": 0.7})
    with tdstore.temporary(dtypes={"reward": torch.float32}) as store:
        store.add({"reward": 0})
        store.add({"reward": 0.7})
        assert store[:]["reward"].tolist() == [0, np.float32(0.7)]


def test_exclusions_and_dtypes_are_kept_with_the_store(path):
    tdstore.open(
        path, "x", exclude=["info", ("next", "obs")], dtypes={"obs": torch.float16}
    ).close()
    with tdstore.open(path, "r+") as store:
        store.add(rows(3, 4)[0].to_dict() | {"info": {"anything": object()}})
        store.add(rows(4, 5)[0])
        assert store.schema == {
            "number": (torch.int64, ()),
            "obs": (torch.float16, (17,)),
            ("next", "done"): (torch.bool, (1,)),
        }
    with (
        tdstore.temporary(dtypes={"typo": torch.float32}) as store,
        pytest.raises(tdstore.SchemaError, match="'typo'"),
    ):
        store.add({"reward": 1})


def test_any_order_and_any_mapping_is_accepted():
    row = rows(5, 6)[0]
    flat = dict(reversed(list(row.items(True, True))))
    with tdstore.temporary(example=row) as store:
        for form in (
            flat,
            collections.OrderedDict(flat),
            row.numpy(),
            rows(0, 9)._get_sub_tensordict(5),
        ):
            store.add(form)
        store.extend(lazy_stack([row, row]))
        assert numbers(store[:]) == [5] * 6


COMPLEX = torch.tensor([1 + 2j, 3 - 4j])


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (True, torch.tensor(True)),
        (3, torch.tensor(3)),
        (0.5, torch.tensor(0.5)),
        ([0.5, 1], torch.tensor([0.5, 1])),
        (np.float64(0.1), torch.tensor(0.1, dtype=torch.float64)),
        (np.bool_(True), torch.tensor(True)),
        (np.array([1, 2], ">i4"), torch.tensor([1, 2], dtype=torch.int32)),
        (np.arange(4)[::-2], torch.tensor([3, 1])),
        (COMPLEX.numpy(), COMPLEX),
        (torch.arange(6).view(2, 3).T, torch.tensor([[0, 3], [1, 4], [2, 5]])),
        (torch.arange(6)[2:4], torch.tensor([2, 3])),
        (torch.ones(1).expand(3), torch.ones(3)),
        (torch.ones(2, requires_grad=True) * 2, torch.full((2,), 2.0)),
        (torch.nn.Parameter(torch.ones(2)), torch.ones(2)),
        (COMPLEX.conj(), torch.tensor([1 - 2j, 3 + 4j])),
        (COMPLEX[0].conj().imag, torch.tensor(-2.0)),
        (torch.ones(2, 0), torch.ones(2, 0)),
    ],
)
def test_forms_of_value(value, result):
    torch.testing.assert_close(stored(value), result, rtol=0, atol=0)


@pytest.mark.parametrize(
    "value",
    [
        object(),
        {1, 2},
        np.timedelta64(1, "s"),
        torch.ones(2, device="meta"),
        torch.ones(2).to_sparse(),
    ],
)
def test_values_that_cannot_be_stored_are_refused_by_key(value):
    with pytest.raises(tdstore.SchemaError, match="'x'"):
        stored(value)


NARROW = [
    torch.float16,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_floats_convert_as_in_torch(dtype):
    codes = (
        torch.arange(2 ** (8 * dtype.itemsize))
        .to(torch.uint8 if dtype.itemsize == 1 else torch.int16)
        .view(dtype)
    )
    torch.testing.assert_close(
        stored(codes, torch.float32), codes.float(), rtol=0, atol=0, equal_nan=True
    )
    exact = codes.double()[codes.double().isfinite()].sort().values
    ties = ((exact[1:] + exact[:-1]) / 2).float()
    values = torch.cat([exact.float(), ties, ties.nextafter(ties * 0), ties.nextafter(ties * 2)])
    assert raw_bytes(stored(values, dtype)) == raw_bytes(values.to(dtype))
    assert stored(float("nan"), dtype).float().isnan()
    with pytest.raises(tdstore.SchemaError, match="'x'"):
        stored(torch.finfo(dtype).max * 1.2, dtype)


def test_integers_are_checked_by_value():
    assert stored([0, 255], torch.uint8).tolist() == [0, 255]
    assert stored(2**63, torch.uint64).item() == 2**63
    assert stored(0.1, torch.float64).item() == 0.1
    assert stored(COMPLEX, torch.complex128).tolist() == COMPLEX.tolist()
    for value, dtype in [
        (256, torch.uint8),
        (-1, torch.uint64),
        (2**63, torch.int64),
        (70_000, torch.float16),
        (True, torch.float32),
        (1j, torch.float32),
    ]:
        with pytest.raises(tdstore.SchemaError, match="'x'"):
            stored(value, dtype)


def test_nested_and_row_batch_sizes_survive():
    agents = TensorDict({"pos": torch.rand(4, 5, 3, 2)}, [4, 5, 3])
    with tdstore.temporary() as store:
        store.extend(TensorDict({"agents": agents, "empty": {}}, [4, 5]))
        batch = store.sample(6)
        assert (batch.batch_size, batch["agents"].batch_size, batch["empty"].batch_size) == (
            (6, 5),
            (6, 5, 3),
            (6, 5),
        )
        assert (store.get(batch["index"])["agents"] == batch["agents"]).all()
