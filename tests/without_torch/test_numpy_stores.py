import array
import collections
import json
import multiprocessing
import pickle
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_equal

import tdstore

DOCS = Path(__file__).parents[2] / "docs"
Step = collections.namedtuple("Step", ["obs", "reward"])
Observation = collections.namedtuple("Observation", ["position", "speed"])


def steps(numbers):
    number = np.asarray(numbers)
    after = {"reward": number.astype(np.float32), "terminated": number % 5 == 4}
    return {
        "number": number,
        "text": np.char.add("row ", number.astype(str)).tolist(),
        "next": after,
    }


@pytest.fixture
def store(path):
    with tdstore.open(path, "x", capacity=100, output="numpy") as store:
        store.extend(steps(range(20)))
        yield store


def test_a_read_that_needs_torch_says_what_to_do_and_changes_nothing(store, path):
    with tdstore.open(path, "r+") as default:
        assert default.add({key: steps(20)[key] for key in ("number", "text", "next")}) == 20
        assert "next/reward" in str(default)
        for call in (lambda: default[0], lambda: default.update([0], {"number": [-1]})):
            with pytest.raises(ModuleNotFoundError, match="output='numpy'"):
                call()
    assert store[0]["number"] == 0


def test_an_unknown_output_is_refused_before_anything_is_made(path):
    for make in (tdstore.open, tdstore.load, tdstore.Params):
        with pytest.raises(tdstore.ArgumentError, match="output must be 'torch' or 'numpy'"):
            make(path, **{"mode": "a"} if make is tdstore.open else {}, output="jax")
    assert not path.exists()


def test_reads(store):
    assert_equal(store[3], steps(3))
    assert_equal(list(store)[19], steps(19))
    assert_equal(store[2:9:3], steps([2, 5, 8]))
    assert_equal(store.take(jnp.array([-1, 0])), steps([19, 0]))
    assert_equal(store.episode(5), steps(range(5, 10)))
    assert_equal(store.get([]), steps(np.arange(0)))
    assert_equal(tdstore.collate([store[1], store[0]]), steps([1, 0]))
    assert store.episode_ids(5).tolist() == [5, 6, 7, 8, 9]
    assert store.schema["next", "reward"] == (np.dtype(np.float32), ())
    assert store.update([1, -1], {"number": [7, 8]}).tolist() == [True, False]


def test_a_view_maps_the_files_and_outlives_its_store(store):
    view = store.view(keys=["number"])["number"]
    store.update([1], {"number": [-1]})
    view[2] = -2
    assert store[2]["number"] == 2
    store.close()
    assert view[:4].tolist() == [0, -1, -2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda store: tdstore.UniformSampler(store, 8),
        lambda store: tdstore.UniformSampler(store, 8, replacement=False),
        lambda store: tdstore.PrioritizedSampler(store, 8),
        lambda store: tdstore.SliceSampler(store, 4, 3, by="priority"),
    ],
)
def test_samplers_keep_their_output_when_pickled_and_prefetched(store, make):
    with tdstore.prefetch(pickle.loads(pickle.dumps(make(store)))) as batches:
        batch = next(batches)
    ids = batch.pop("index")
    batch.pop("priority_weight", None)
    assert ids.dtype == np.int64
    assert_equal(batch, steps(ids))
    store.update_priority(ids, jnp.full(ids.shape, 3, jnp.bfloat16))
    assert (store.priorities(ids) == 3).all()


def _double(store):
    store.extend(store[:])


def test_a_spawned_worker_gets_the_handle_with_its_output(store):
    worker = multiprocessing.get_context("spawn").Process(target=_double, args=(store,))
    worker.start()
    worker.join(120)
    assert_equal(store[:], steps([*range(20), *range(20)]))


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize(
    "wrap",
    [OnlyDLPack, memoryview, lambda values: array.array("d", values)],
    ids=["dlpack", "memoryview", "array"],
)
def test_any_array_keeps_its_values_and_its_width(wrap):
    values = np.array([0.1, 0.2, 0.3])
    with tdstore.temporary(ragged=["pieces"], output="numpy") as store:
        store.add(types.MappingProxyType({"x": wrap(values), "pieces": wrap(values)}))
        store.extend({"x": [wrap(values)] * 2, "pieces": [wrap(values[:1]), wrap(values[:2])]})
        assert_equal(store[:], {"x": [values] * 3, "pieces": [values, values[:1], values[:2]]})


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16", "bool"])
def test_jaxs_dtypes_go_both_ways(name, tmp_path):
    values = jnp.array([[0, 1.5], [-2, 0.25]]).astype(name)
    with tdstore.temporary(ragged=["pieces"], output="numpy") as store:
        store.extend({"x": values, "pieces": [values[0, :1], values[1]]})
        store.add({"x": np.asarray(values)[:, 1], "pieces": np.asarray(values)[:, 1]})
        tdstore.save({"x": values}, tmp_path / "saved")
        saved = tdstore.load(tmp_path / "saved", output="numpy")
        for found in (store[:2]["x"], saved["x"]):
            assert (found.dtype, found.tobytes()) == (values.dtype, np.asarray(values).tobytes())
        assert jnp.array_equal(jax.device_put(store[2]["pieces"]), values[:, 1])


def test_dtypes_may_be_numpys_jaxs_or_names():
    dtypes = {"a": np.float16, "b": jnp.bfloat16, "c": "uint8", "d": np.dtype(ml_dtypes.bfloat16)}
    with tdstore.temporary(dtypes=dtypes, output="numpy") as store:
        store.add(dict.fromkeys(dtypes, 3))
        assert [found.dtype.name for found in store[0].values()] == [
            *("float16", "bfloat16", "uint8", "bfloat16")
        ]


@pytest.mark.parametrize(
    "value", [np.zeros(2, ml_dtypes.int4), np.zeros(2, ml_dtypes.float8_e3m4), jax.random.key(0)]
)
def test_a_dtype_that_only_resembles_ours_is_refused(value):
    with tdstore.temporary() as store, pytest.raises(tdstore.SchemaError, match="'x'"):
        store.add({"x": value})


def test_named_tuples_are_keys():
    step = Step(Observation(jnp.zeros((2, 2)), jnp.ones((2, 2))), jnp.arange(2.0))
    with tdstore.temporary(output="numpy") as store:
        store.extend(step)
        store.extend(step._asdict())
        assert list(store.schema) == [("obs", "position"), ("obs", "speed"), "reward"]
        assert_equal(store[3], {"obs": {"position": [0, 0], "speed": [1, 1]}, "reward": 1})


def test_ragged_slices_are_nested_lists_or_padded():
    tokens = [np.arange(n) for n in (1, 0, 3)]
    with tdstore.temporary(ragged=["tokens"], output="numpy") as store:
        store.add_episode({"tokens": tokens})
        assert_equal(tdstore.SliceSampler(store, 2, 3).sample()["tokens"], [tokens, tokens])
        padded = store.get([0, 2], ragged_as="padded")
        assert padded["tokens"].tolist() == [[0, 0, 0], [0, 1, 2]]
        assert padded["masks"]["tokens"].sum(1).tolist() == [1, 3]


def test_save_and_load(path):
    data = {"a": jnp.arange(3), ("b", "c"): 1.5, "t": "text", "l": ["x", "y"], "n": None}
    tdstore.save(data, path)
    tdstore.load(path, "r+", output="numpy")["a"][0] = 9
    expected = {"a": [9, 1, 2], "b": {"c": 1.5}, "t": "text", "l": ["x", "y"], "n": None}
    assert_equal(tdstore.load(path, output="numpy"), expected)
    with pytest.raises(tdstore.ArgumentError, match="no device"):
        tdstore.load(path, output="numpy", device="cpu")


def test_weights(path):
    kernel = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    with tdstore.Params(path, output="numpy") as params:
        assert params.publish({"dense": {"kernel": kernel}, "step": np.int64(4)}) == 1
        loaded = pickle.loads(pickle.dumps(params)).load()
        assert_equal(loaded, {"dense": {"kernel": np.asarray(kernel)}, "step": 4})
        for order in "CF":
            into = {"dense": {"kernel": np.zeros((2, 3), kernel.dtype, order)}, "step": np.array(0)}
            assert params.fetch(into) == 1
            assert_equal(into, loaded)
        into = {"step": np.array(0), "dense": {"kernel": kernel}}
        with pytest.raises(tdstore.SchemaError, match=r"'dense/kernel'.*load returns new ones"):
            params.fetch(into)
        assert into["step"] == 0


def test_conversions(store, tmp_path):
    tdstore.export_data(store, tmp_path / "rows.jsonl")
    assert json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[3])["text"] == "row 3"
    tdstore.export_data(store, tmp_path / "rows.npz", exclude=["text"])
    tdstore.import_data(tmp_path / "rows.npz", tmp_path / "copy", dtypes={"number": np.int16})
    with tdstore.open(tmp_path / "copy", output="numpy") as copy:
        assert_equal(copy[:]["number"], np.arange(20, dtype=np.int16), strict=True)


def test_minari(tmp_path, monkeypatch):
    pytest.importorskip("minari", "0.5.4")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    after = {"observation": np.arange(1.0, 4), "reward": np.ones(3)}
    with tdstore.temporary() as store:
        store.add_episode({"observation": np.arange(3.0), "action": [4, 5, 6], "next": after})
        tdstore.minari.export_dataset(store, "walk-v0")
    tdstore.minari.import_dataset("walk-v0", tmp_path / "back")
    assert tdstore.load(tmp_path / "back", output="numpy")["action"].tolist() == [4, 5, 6]


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "numpy.md").read_text(), re.S)), {})
    assert tdstore.Params("weights").version == 1


def test_a_dqn_learns_with_jax_from_two_workers(tmp_path):
    command = [sys.executable, DOCS / "examples" / "jax_dqn.py", tmp_path, "--rounds=80"]
    printed = subprocess.check_output(command, text=True, timeout=600)
    # A random policy lasts about 22 steps.
    assert max(map(float, re.findall(r"recent return +(\S+)", printed))) > 70
    with tdstore.open(tmp_path / "buffer", output="numpy") as store:
        assert sum(episode.ended_by == "writer" for episode in store.episodes) <= 2
        assert store.verify().ok


def test_jaxs_arrays_are_arrays_wherever_they_stand():
    with tdstore.temporary(ragged=["t"], output="numpy") as store:
        infos = [{"a": jnp.ones(2, jnp.bfloat16)}, {"a": np.ones(1, ml_dtypes.bfloat16)}]
        store.extend({"t": [[], jnp.ones(2)], "info": infos})
        assert_equal(store[:], {"t": [[], [1, 1]], "info": [{"a": [1, 1]}, {"a": [1]}]})
    with tdstore.temporary() as store, pytest.warns(tdstore.StoreWarning, match="Tuple space"):
        store.extend({"obs": (jnp.zeros(2), jnp.ones(2))})


def test_a_list_that_a_narrow_float_would_round_is_refused():
    rows = [np.array([1.5], ml_dtypes.float8_e4m3fn), np.array([99], np.int8)]
    with tdstore.temporary() as store, pytest.raises(tdstore.SchemaError, match="may round"):
        store.extend({"x": rows})


def test_a_read_can_be_saved_and_other_values_are_refused_by_key(path):
    rows = {"tokens": [np.arange(2), np.arange(3)], "text": ["a", "b"]}
    tdstore.save(rows, path)
    assert_equal(tdstore.load(path, output="numpy"), rows)
    with pytest.raises(tdstore.SchemaError, match="'a/b' is a set that only tensordict can save"):
        tdstore.save({"a": {"b": {1}}}, path)


def test_weights_in_named_tuples_are_fetched_as_they_were_published(path):
    with tdstore.Params(path, output="numpy") as params:
        params.publish({"state": Observation(np.arange(3), np.ones(3))})
        into = Observation(np.zeros(3, int), np.zeros(3))
        params.fetch({"state": into})
        assert into.position.tolist() == [0, 1, 2]
        expanded = np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))
        with pytest.raises(tdstore.SchemaError, match="'state/speed' is expanded"):
            params.fetch({"state": into._replace(speed=expanded)})
