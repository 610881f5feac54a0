import numpy as np
import pytest
import torch
from command import cli, cli_json
from helpers import rows
from tensordict import NonTensorData, NonTensorStack, TensorDict

import tdstore


@pytest.fixture
def differences(tmp_path):
    def compare(a, b, *options):
        np.savez(tmp_path / "a.npz", **a)
        np.savez(tmp_path / "b.npz", **b)
        return found_between(tmp_path / "a.npz", tmp_path / "b.npz", *options)

    return compare


def found_between(a, b, *options):
    try:
        found = cli_json("diff", a, b, *options, status=1)["differences"]
    except AssertionError:
        assert cli_json("diff", a, b, *options)["equal"]
        return {}
    return {(entry["key"], entry["kind"]): entry for entry in found}


def test_a_wrapped_ring_equals_the_same_rows_elsewhere(ring, tmp_path):
    rows(4, 12).memmap(tmp_path / "stock")
    assert cli("diff", ring.path, tmp_path / "stock").stdout == "same: 4 keys and 8 rows\n"
    ring[6:7] = {"next": {"obs": torch.zeros(1, 17)}}
    (found,) = found_between(ring.path, tmp_path / "stock").values()
    assert (found["key"], found["first_row"], found["rows"]) == ("next/obs", 6, 1)
    assert (found["values"], found["max_difference"]) == (17, 11)
    assert not found_between(ring.path, tmp_path / "stock", "--rows", ":6")
    assert not found_between(ring.path, tmp_path / "stock", "--exclude", "next")


def test_schemas_are_compared_and_so_are_the_values_that_can_be(differences):
    a = {"old": np.ones(3), "cast": np.arange(3), "wide": np.ones((3, 2)), "same": np.ones(3)}
    b = {"new": np.ones(4), "cast": np.arange(4.0), "wide": np.ones((4, 3)), "same": np.ones(4)}
    assert set(differences(a, b)) == {
        (None, "rows"),
        ("old", "only_in_a"),
        ("new", "only_in_b"),
        ("cast", "type"),
        ("wide", "shape"),
    }
    assert set(differences(a, b, "-k", "new", "same", "-r", ":3")) == {("new", "only_in_b")}


@pytest.mark.parametrize(
    ("chosen", "same"), [(":3", True), ("1", True), (":4", False), ("2:", False), ("-2:", False)]
)
def test_chosen_rows_that_one_side_lacks_are_a_difference(differences, chosen, same):
    found = differences({"x": np.zeros(3)}, {"x": np.zeros(5)}, f"--rows={chosen}")
    assert set(found) == (set() if same else {(None, "rows")})


@pytest.mark.parametrize(
    ("a", "b", "options", "same"),
    [
        (1.0, 1.001, [], False),
        (1.0, 1.001, ["--atol", "0.01"], True),
        (1000.0, 1001.0, ["--atol", "0.01"], False),
        (1000.0, 1001.0, ["--rtol", "0.01"], True),
        (np.nan, -np.nan, [], True),
        (0.0, -0.0, [], True),
        (np.nan, 1.0, ["--atol", "1e300"], False),
        (1.0, np.inf, ["--rtol", "1"], False),
        (2**62, 2**62 + 1, [], False),
        (1 + 2j, 1 + 3j, ["--atol", "0.5"], False),
    ],
)
def test_tolerance(differences, a, b, options, same):
    assert bool(differences({"x": np.array([a])}, {"x": np.array([b])}, *options)) != same


def test_one_value_for_a_batch_equals_that_value_in_each_element(tmp_path, path):
    for name in ("maze", "race"):
        task = NonTensorData(name, batch_size=[2, 3])
        TensorDict(x=torch.ones(2, 3), task=task, batch_size=[2, 3]).memmap(tmp_path / name)
    cli("import", tmp_path / "maze", path)
    assert not found_between(tmp_path / "maze", path)
    assert set(found_between(path, tmp_path / "race")) == {("task", "values")}


def test_weights_ragged_tensors_and_text(tmp_path):
    for name, last in (("a", 2), ("b", 3)):
        data = {
            "weight": torch.eye(5) * torch.tensor([1, 1, 1, last, 1]),
            "scalar": torch.tensor(last),
            "ragged": torch.nested.nested_tensor([torch.ones(1), torch.ones(last)]),
            "text": NonTensorStack("same", str(last)),
        }
        tdstore.save(TensorDict(data), tmp_path / name)
    found = found_between(tmp_path / "a", tmp_path / "b")
    first_rows = {key: entry["first_row"] for (key, _), entry in found.items()}
    assert first_rows == {"weight": 3, "scalar": 0, "ragged": 1, "text": 1}
