"""NumPy output holds what torch output does, and needs no torch."""

import collections
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, contents, python, raw_bytes
from tensordict import NonTensorStack, TensorDict, lazy_stack

import tdstore
from tdstore import _native

DTYPES = sorted(
    {
        dtype
        for dtype in vars(torch).values()
        if isinstance(dtype, torch.dtype) and _native.dtype_size(str(dtype))
    },
    key=str,
)


def plain(value):
    """Either output, as lists and dicts."""
    if isinstance(value, torch.Tensor) and value.is_nested:
        return plain(list(value.unbind(0)))
    if hasattr(value, "tolist"):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


def test_adding_a_row_imports_neither_library(path):
    script = """
import sys, numpy, tdstore
with tdstore.open(sys.argv[1], "a") as store:
    store.add({"obs": numpy.ones(3), "text": "a", "list": [1, 2]})
    print(store, len(store))
    assert not {"torch", "tensordict"} & set(sys.modules)
    import torch
    store.add({"obs": torch.ones(6)[::2], "text": "a", "list": torch.ones(2).long()})
    assert "tensordict" not in sys.modules
    assert store[:]["obs"].sum() == 6
"""
    result = python(script, path)
    assert result.returncode == 0, result.stderr


def test_everything_works_where_torch_cannot_be_imported(tmp_path):
    pytest.importorskip("jax")
    for name in ("torch", "tensordict"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": paths, "TDSTORE_TORCH_IS_HIDDEN": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "tests/without_torch"]
    subprocess.run(command, cwd=ROOT, env=env, check=True, timeout=900)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_through_numpy_and_back_bit_for_bit(dtype, path):
    tensor = torch.arange(64, dtype=torch.uint8).reshape(2, 32)
    tensor = (tensor % 2 if dtype == torch.bool else tensor).view(dtype)
    with tdstore.open(path, "x") as store, tdstore.open(path, "r+", output="numpy") as arrays:
        store.extend({"x": tensor})
        array = arrays[:]["x"]
        assert (array.dtype.names or [array.dtype.name])[0] == str(dtype).removeprefix("torch.")
        assert (array.shape, array.dtype) == (tensor.shape, arrays.schema["x"].dtype)
        arrays.extend({"x": array[::-1]})
        assert raw_bytes(store[2]["x"].view(torch.uint8)) == array[1].tobytes()
        assert array.tobytes() == raw_bytes(tensor.view(torch.uint8))


@pytest.mark.parametrize("ragged_as", ["jagged", "padded"])
def test_both_outputs_draw_the_same_batches(path, ragged_as):
    with tdstore.open(path, "x", ragged=["tokens"], compress=["pixels"]) as store:
        for length in (3, 5):
            step = torch.arange(length)
            after = {"reward": step / 2, "terminated": step == length - 1}
            tokens = [torch.arange(n + 1) for n in step]
            pixels = step.byte()[:, None, None].expand(-1, 4, 4)
            store.extend({"tokens": tokens, "pixels": pixels, "next": after})
    for make in (
        lambda store, **options: tdstore.UniformSampler(store, 6, n_step=2, **options),
        lambda store, **options: tdstore.UniformSampler(store, 6, replacement=False, **options),
        lambda store, **options: tdstore.PrioritizedSampler(store, 6, **options),
    ):
        with tdstore.open(path) as tensors, tdstore.open(path, output="numpy") as arrays:
            expected, found = (
                make(store, seed=1, ragged_as=ragged_as).sample() for store in (tensors, arrays)
            )
        assert set(found) == set(expected.keys())
        for key, tensor in expected.items(True, True):
            array = found[key] if isinstance(key, str) else found[key[0]][key[1]]
            assert plain(array) == plain(tensor), key


def test_a_named_tuple_in_a_dict_stays_one_key_with_torch_output():
    Point = collections.namedtuple("Point", "x y")
    with tdstore.temporary() as store:
        store.add({"position": Point(1.0, 2.0)})
        assert store[0]["position"].tolist() == [1, 2]
    with tdstore.temporary() as store:
        store.add(Point(Point(1, 2), 3))
        assert list(store.schema) == [("x", "x"), ("x", "y"), "y"]


def test_a_dict_saves_as_its_tensordict_would(tmp_path):
    data = {"f": 1.5, "i": 2, "b": True, "s": np.float64(1), "n": None, "t": "a", "u": (1, 2)}
    data |= {"a": np.arange(4)[::2].copy(), "l": [[1, 2]], "g": {"x": torch.ones(2)}}
    tdstore.save(data, tmp_path / "dict")
    tdstore.save(TensorDict(data, []), tmp_path / "stock")
    assert contents(tdstore.load(tmp_path / "dict")) == contents(tdstore.load(tmp_path / "stock"))


def test_stacks_and_nested_tensors_load_as_lists(path):
    pieces = [torch.ones(2, 1), torch.zeros(1, 1)]
    members = [TensorDict({"x": piece}, []) for piece in pieces]
    data = {"stack": lazy_stack(members), "nested": torch.nested.nested_tensor(pieces)}
    tdstore.save(data | {"text": NonTensorStack("a", "b")}, path)
    expected = {"stack": [{"x": piece.numpy()} for piece in pieces], "text": ["a", "b"]}
    expected["nested"] = [piece.numpy() for piece in pieces]
    np.testing.assert_equal(tdstore.load(path, output="numpy"), expected)


def test_a_saved_float_has_torchs_default_dtype(path):
    torch.set_default_dtype(torch.float64)
    try:
        tdstore.save({"x": 0.1}, path)
    finally:
        torch.set_default_dtype(torch.float32)
    assert tdstore.load(path)["x"].item() == 0.1


def test_numpy_writes_do_not_wait_for_another_thread_that_imports_torch(tmp_path):
    for name in ("torch", "tensordict"):
        (tmp_path / f"{name}.py").write_text("import __main__; __main__.hold()")
    script = """
import importlib, threading, numpy, tdstore
began = threading.Semaphore(0)
def hold():
    began.release()
    threading.Event().wait()
for name in ("torch", "tensordict"):
    threading.Thread(target=importlib.import_module, args=[name], daemon=True).start()
    began.acquire()
tdstore.open("buffer", "x").add({"r": numpy.float32(1), "l": [1]})
tdstore.Params("weights").publish({"w": numpy.ones(2)})
"""
    result = python(script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("other", [torch.int32, torch.bfloat16, torch.float32])
def test_rows_on_their_way_to_a_shard_are_stored_as_local_rows_are(other):
    from tdstore.ray._wire import freeze_rows

    members = [torch.tensor(0.5).half(), torch.tensor(3).to(other)]
    rows = {"x": members, "info": [{"a": member} for member in members]}
    with tdstore.temporary() as local, tdstore.temporary(output="numpy") as shard:
        local.extend(rows)
        shard.extend(freeze_rows(rows, 1, "torch"))
        assert contents(tdstore.open(shard.path)[:]) == contents(local[:])
