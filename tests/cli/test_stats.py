import numpy as np
import pytest
import torch
from command import cli, cli_json
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensordict import TensorDict

import tdstore


def stats_of(path, *arguments):
    return {entry["key"]: entry for entry in cli_json("stats", path, *arguments)["keys"]}


def assert_like_numpy(found, values):
    wide = values.astype(np.longdouble)
    finite = wide[np.isfinite(wide)]
    bad_rows = np.nonzero(~np.isfinite(wide))[0]
    assert (found["count"], found["nan"]) == (wide.size, np.isnan(wide).sum())
    assert found["inf"] == np.isinf(wide).sum()
    assert found["first_bad_row"] == (bad_rows[0] if len(bad_rows) else None)
    if finite.size == 0:
        assert [found[name] for name in ("min", "max", "mean", "std")] == [None] * 4
        return
    exact = values[np.isfinite(wide)]
    assert (found["min"], found["max"]) == (exact.min().item(), exact.max().item())
    slack = float(np.abs(finite).max()) * 1e-15 + 1e-300
    assert found["mean"] == pytest.approx(float(finite.mean()), rel=1e-9, abs=100 * slack)
    assert found["std"] == pytest.approx(float(finite.std()), rel=1e-9, abs=slack)
    edges = np.array(found["histogram"]["edges"], dtype=float)
    bins = np.searchsorted(edges[1:-1], finite.astype(float), side="right")
    assert found["histogram"]["counts"] == np.bincount(bins).tolist()


def test_every_kind_of_number_over_many_pieces(path):
    random = np.random.default_rng(0)
    count = 30_000
    growing = random.normal(size=(count, 3)) * np.linspace(0, 50, count)[:, None] ** 3
    spoiled = growing.astype(np.float32)
    spoiled[20_001, 2], spoiled[25_000], spoiled[-1, 0] = -np.inf, np.nan, np.inf
    columns = {
        "growing": growing,
        "spoiled": spoiled,
        "far_from_zero": 1e9 + random.random(count),
        "half": random.normal(size=count).astype(np.float16),
        "pixels": random.integers(3, 200, (count, 7, 7), dtype=np.uint8),
        "signed": random.integers(-128, 90, count, dtype=np.int8),
        "flags": random.random(count) < 0.1,
        "constant": np.full(count, 7, np.int32),
        "nanoseconds": 2**62 + 1 + np.arange(count) * 1_000_003,
        "no_number": np.full(count, np.nan),
    }
    with tdstore.open(path, "x", capacity=count) as store:
        store.extend({key: values[:777] for key, values in columns.items()})
        store.extend(columns)
    found = stats_of(path)
    for key, values in columns.items():
        assert_like_numpy(found[key], values)
    assert_like_numpy(stats_of(path, "-k", "growing", "-r", "5:900:7")["growing"], growing[5:900:7])
    assert "row 20001" in cli("stats", path).stdout
    assert f"1 {columns['flags'].sum()} █" in " ".join(
        cli("stats", path, "-k", "flags", "--histograms").stdout.split()
    )


@settings(max_examples=40)
@given(
    arrays.arrays(
        st.sampled_from(["f8", "f4", "f2", "i8", "u8", "i2", "i1", "?"]),
        arrays.array_shapes(min_side=0, max_side=6),
    )
)
def test_any_array_agrees_with_numpy(tmp_path_factory, values):
    file = tmp_path_factory.mktemp("stats") / "values.npz"
    np.savez(file, x=values)
    assert_like_numpy(stats_of(file)["x"], values)


def test_ragged_complex_narrow_and_text_keys(path):
    parts = [torch.ones(3), torch.ones(0), torch.tensor([float("nan"), 5.0])]
    data = {
        "ragged": torch.nested.nested_tensor(parts),
        "complex": torch.tensor([3 + 4j, 0, 1j]),
        "narrow": torch.tensor([-2, 0.5, 3]).to(torch.float8_e4m3fn),
        "text": "words",
    }
    tdstore.save(TensorDict(data, [3]), path)
    found = stats_of(path)
    assert [found["ragged"][name] for name in ("count", "mean", "first_bad_row")] == [5, 2, 2]
    assert (found["complex"]["max"], found["narrow"]["mean"]) == (5, 0.5)
    assert cli_json("stats", path)["skipped"] == ["text"]


def test_a_tiny_negative_value_goes_in_the_bin_below_zero(path):
    values = np.array([-5e-324, 0, 1e300, -1e300])
    tdstore.save(TensorDict({"x": torch.from_numpy(values)}, [4]), path)
    assert_like_numpy(stats_of(path)["x"], values)


def test_quantiles_and_the_figures_of_each_element_and_channel(path):
    random = np.random.default_rng(0)
    obs = random.normal(size=(500, 2, 3))
    image = random.integers(256, size=(500, 4, 5, 3), dtype=np.uint8)
    with tdstore.open(path, "x") as store:
        store.extend({"obs": obs, "image": image})
    assert not {"quantiles", "elements"} & set(stats_of(path)["obs"])
    flags = ["--per-element", "--quantiles", "0.01,0.5", "--channel-axis", "image=-1"]
    found = stats_of(path, *flags)
    assert found["obs"]["quantiles"]["q01"] == pytest.approx(np.quantile(obs, 0.01))
    for key, values, axes in ("obs", obs, 0), ("image", image, (0, 1, 2)):
        elements = found[key]["elements"]
        assert elements["shape"] == list(values.mean(axes).shape)
        assert elements["std"] == pytest.approx(values.std(axes).ravel())
        assert elements["q50"] == pytest.approx(np.median(values, axes).ravel())
    lines = [line.split() for line in cli("stats", path, *flags).stdout.splitlines()]
    assert lines[0][:7] == ["KEY", "MIN", "MAX", "MEAN", "STD", "Q01", "Q50"]
    (last,) = (line for line in lines if line[:2] == ["[1,", "2]"])
    assert float(last[4]) == pytest.approx(obs[:, 1, 2].mean(), rel=1e-3)
    assert "KEY=AXIS" in cli("stats", path, "--channel-axis", "0", status=2).stderr
