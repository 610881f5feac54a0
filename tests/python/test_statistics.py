"""Store.stats and Subset.stats, beside NumPy."""

import subprocess
import sys

import numpy as np
import pytest

import tdstore

QUANTILES = {"q00": 0, "q01": 0.01, "q02.5": 0.025, "q50": 0.5, "q99.9": 0.999, "q100": 1}


@pytest.fixture
def store(path):
    with tdstore.open(path, "x", output="numpy") as opened:
        yield opened


def assert_like_numpy(found, values, axes=0, quantiles=QUANTILES):
    values = np.abs(values) if np.iscomplexobj(values) else values
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    wanted = {
        "count": np.isfinite(values).sum(axes),
        "mean": np.nanmean(values, axes),
        "std": np.nanstd(values, axes),
        "min": np.nanmin(values, axes),
        "max": np.nanmax(values, axes),
    } | {name: np.nanquantile(values, quantile, axes) for name, quantile in quantiles.items()}
    assert list(found) == list(wanted)
    for name, figures in wanted.items():
        assert found[name].shape == figures.shape
        tolerance = 1e-6 if found[name].dtype == np.float32 else 1e-10
        np.testing.assert_allclose(found[name], figures, tolerance, tolerance, err_msg=name)


def test_each_element_of_every_kind_of_number(store):
    normal = np.random.default_rng(0).normal(size=(5000, 2, 3))
    holed = np.where(normal > 2, np.nan, np.where(normal < -2, -np.inf, normal))
    rows = {
        "bool": normal > 0.5,
        "uint8": (normal * 20 + 128).astype(np.uint8),
        "int8": (normal * 20).astype(np.int8),
        "int16": (normal * 1000).astype(np.int16),
        "int64": (normal * 1e12).astype(np.int64),
        "half": normal.astype(np.float16),
        "holed": holed.astype(np.float32),
        "far": normal + 1e6,
        "scalar": normal[:, 0, 0],
        "wave": normal[:, 0] + 1j * normal[:, 1],
    }
    store.extend({"next": rows, "task": ["a"] * 5000})
    found = store.stats(quantiles=QUANTILES.values())
    assert list(found) == ["next"]
    for key, values in rows.items():
        assert_like_numpy(found["next"][key], values)
    dtypes = [found["next"][key]["mean"].dtype for key in ("uint8", "holed", "far", "int64")]
    assert dtypes == [np.float32, np.float32, np.float64, np.float64]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_each_channel(store, dtype, axis):
    images = (np.random.default_rng(0).random((70, 3, 11, 37)) ** 2 * 255).astype(dtype)
    store.extend({"image": images})
    found = store.stats(quantiles=QUANTILES.values(), channel_axis={"image": axis})["image"]
    assert_like_numpy(found, images, tuple({0, 1, 2, 3} - {axis % 3 + 1}))


def test_a_subset_of_a_wrapped_ring_with_encoded_keys(path):
    chance = np.random.default_rng(0)
    clouds = [chance.normal(size=(i % 7, 3)) for i in range(300)]
    frames = chance.integers(9, size=(300, 4), dtype=np.uint8)
    options = {"capacity": 200, "ragged": ["cloud"], "compress": ["frame"], "output": "numpy"}
    with tdstore.open(path, "x", **options) as store:
        for i in range(300):
            store.add({"odd": i % 2, "cloud": clouds[i], "frame": frames[i]})
        odd = store.subset(where=[("odd", "==", 1)])
        usual = {"q01": 0.01, "q99": 0.99}
        points = np.concatenate(clouds[101::2])
        assert_like_numpy(odd.stats()["frame"], frames[101::2], quantiles=usual)
        assert_like_numpy(odd.stats(["cloud"], None)["cloud"], points, None, {})
        assert_like_numpy(odd.stats(channel_axis={"cloud": -1})["cloud"], points, 0, usual)
        with pytest.raises(tdstore.SchemaError, match="does not vary"):
            odd.stats(channel_axis={"cloud": 0})


def test_quantiles_of_many_rows_are_close_in_rank_whatever_the_order_and_the_outliers(store):
    count = 1_000_000
    ranks = np.stack([np.arange(count), np.random.default_rng(0).permutation(count)], axis=1)
    store.extend({"x": np.where(ranks == count - 1, 1e30, ranks).astype(np.float32)})
    found = store.stats(quantiles=[0.01, 0.5, 0.99])["x"]
    # Three standard errors of a sample of 262,144.
    assert found["q01"] / count == pytest.approx([0.01] * 2, abs=0.0006)
    assert found["q50"] / count == pytest.approx([0.5] * 2, abs=0.003)
    assert found["q99"] / count == pytest.approx([0.99] * 2, abs=0.0006)
    assert found["max"].tolist() == [np.float32(1e30)] * 2


def test_huge_values_and_no_values(store):
    store.extend({"x": np.array([[1e308, np.nan], [-1e308, np.inf]]), "none": np.zeros((2, 0))})
    found = store.stats(quantiles=[0.5, 0.5])
    assert found["x"].pop("count").tolist() == [2, 0]
    assert [figures[0] for figures in found["x"].values()] == [0, 1e308, -1e308, 1e308, 0]
    assert all(np.isnan(figures[1]) for figures in found["x"].values())
    assert found["none"]["mean"].shape == (0,)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keys": ["y"]}, tdstore.MissingKeyError, "y"),
        ({"keys": ["task"]}, tdstore.SchemaError, "holds text"),
        ({"quantiles": [99]}, tdstore.ArgumentError, "from 0 to 1"),
        ({"quantiles": [np.nan]}, tdstore.ArgumentError, "from 0 to 1"),
        ({"quantiles": 0.5}, tdstore.ArgumentError, "a list"),
        ({"channel_axis": {"x": 1}}, tdstore.ArgumentError, "without the batch"),
        ({"channel_axis": {"y": 0}}, tdstore.MissingKeyError, "channel_axis"),
        ({"channel_axis": 0}, tdstore.ArgumentError, "maps keys to axes"),
    ],
)
def test_bad_options_are_refused(store, options, error, message):
    with pytest.raises(tdstore.EmptyError):
        store.stats()
    store.add({"x": np.zeros(3), "task": "a"})
    with pytest.raises(error, match=message):
        store.stats(**options)


def test_memory_does_not_grow_with_the_rows(store):
    store.extend({"x": np.arange(10_000_000, dtype=np.float32)})
    script = """
import re, resource, sys, tdstore
store = tdstore.open(sys.argv[1], output="numpy")
tdstore.set_num_threads(1)
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 16_000_000,) * 2)
print(store.stats()["x"]["count"])
"""
    command = [sys.executable, "-c", script, store.path]
    assert (
        subprocess.run(command, capture_output=True, text=True, check=True).stdout == "10000000\n"
    )
