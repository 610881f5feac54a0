"""Random TensorDicts, both ways between tdstore and the installed tensordict."""

import math
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from helpers import HAS_OLD_TENSORDICT, contents, numbers, rows, skip_archives_of_old_tensordict
from hypothesis import given
from hypothesis import strategies as st
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack, tensorclass

import tdstore

DTYPES = [
    getattr(torch, name)
    for name in [
        "bool",
        "uint8",
        "int8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "complex128",
        "float8_e4m3fn",
        "float8_e5m2",
    ]
]
if HAS_OLD_TENSORDICT or version("tensordict").startswith("0.14."):  # they cannot load their float8
    DTYPES = [dtype for dtype in DTYPES if "float8" not in str(dtype)]
NAMES = st.text("ab. /%\\:é世\t", max_size=4) | st.sampled_from(
    ["..", "type", "dtype", "a%20b", "0"]
)
SHAPES = st.lists(st.integers(0, 3), max_size=2)
if HAS_OLD_TENSORDICT:  # they escape no names, and they drop a tensor that has no elements
    NAMES = st.sampled_from(["a", "b_c", "a.b", "0"])
    SHAPES = st.lists(st.integers(1, 3), max_size=2)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(-9, 9)
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=5,
)


@st.composite
def tensors(draw, batch_size):
    dtype, shape = draw(st.sampled_from(DTYPES)), [*batch_size, *draw(SHAPES)]
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    top = 2 if dtype == torch.bool else 256
    raw = torch.randint(
        top, [math.prod(shape) * dtype.itemsize + 16], dtype=torch.uint8, generator=generator
    )
    tensor = raw.view(dtype)[: math.prod(shape)]
    return (
        tensor.view(shape[::-1]).permute(*reversed(range(len(shape))))
        if shape and draw(st.booleans())
        else tensor.view(shape)
    )


@st.composite
def tensordicts(draw, batch_size, kinds, depth=0):
    entries = {}
    for name in draw(st.lists(NAMES, max_size=4, unique=True)):
        kind = draw(st.sampled_from(kinds if depth < 2 else ["tensor"]))
        count = batch_size[0] if len(batch_size) == 1 else 0
        if kind == "dict":
            entries[name] = draw(tensordicts([*batch_size, *draw(SHAPES)[:1]], kinds, depth + 1))
        elif kind == "value":
            entries[name] = NonTensorData(draw(VALUES), batch_size=batch_size)
        elif kind == "texts" and count:
            entries[name] = NonTensorStack(
                *(NonTensorData(draw(st.text(max_size=3))) for _ in range(count))
            )
        elif kind == "stack" and count:
            entries[name] = lazy_stack([draw(tensordicts([], ["tensor"], 2)) for _ in range(count)])
        elif kind == "ragged" and count:
            entries[name] = torch.nested.nested_tensor(
                [torch.arange(2.0 * draw(st.integers(1, 3))).view(-1, 2) for _ in range(count)]
            )
        else:
            entries[name] = draw(tensors(batch_size))
    return TensorDict(entries, batch_size)


def trees(*kinds):
    return (SHAPES | st.just([2])).flatmap(
        lambda shape: tensordicts(shape, ["tensor", "dict", *kinds])
    )


@given(trees("value", "texts", "stack", "ragged"))
def test_saves_round_trip_both_ways(td):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        tdstore.save(td, ours, sync=False)
        td.memmap(theirs)
        assert contents(tdstore.load(ours)) == contents(td)
        assert contents(TensorDict.load_memmap(ours)) == contents(td)
        assert contents(tdstore.load(theirs)) == contents(td)


@given(trees("value", "stack"), st.sampled_from([None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
def test_archives_load(td, rezip):
    skip_archives_of_old_tensordict()
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "data.tdz")
        td.save(archive)
        if rezip is not None:  # as a zip tool would, with no alignment
            with (
                zipfile.ZipFile(archive) as source,
                zipfile.ZipFile(Path(folder, "other.zip"), "w", rezip) as copy,
            ):
                for name in source.namelist():
                    copy.writestr(name, source.read(name))
            archive = Path(folder, "other.zip")
        assert contents(tdstore.load(archive)) == contents(td)


@given(st.integers(1, 4).flatmap(lambda count: tensordicts([count], ["tensor", "tensor", "dict"])))
def test_stock_opens_closed_stores(td):
    td["always"] = torch.arange(len(td))
    with tempfile.TemporaryDirectory() as folder:
        with tdstore.open(folder, "a", capacity=9) as store:
            store.extend(td)
            assert contents(store[:]) == contents(td)
            assert contents(store[-1]) == contents(td[-1])
        assert contents(TensorDict.load_memmap(folder)) == contents(td)
        assert contents(tdstore.load(folder)) == contents(td)


def test_consolidated_files_of_the_installed_release_load(tmp_path):
    td = rows(0, 5).set("text", NonTensorData("hi", batch_size=[5]))
    td["jagged"] = torch.nested.nested_tensor(
        [torch.ones(i, 2) for i in range(5)], layout=torch.jagged
    )
    td.consolidate(tmp_path / "file")
    assert contents(tdstore.load(tmp_path / "file")) == contents(td)
    assert numbers(tdstore.load(tmp_path / "file", keys=["number", "obs", "next"])) == [
        0,
        1,
        2,
        3,
        4,
    ]


def test_stock_sees_a_wrapped_ring_in_slot_order_and_a_flushed_one_at_once(path):
    with tdstore.open(path, "a", capacity=4) as store:
        store.extend(rows(0, 3))
        store.flush()
        assert numbers(TensorDict.load_memmap(path)) == [0, 1, 2]
        store.extend(rows(3, 6))
    assert numbers(TensorDict.load_memmap(path)) == numbers(tdstore.load(path)) == [4, 5, 2, 3]


@pytest.mark.parametrize("example", [None, rows(0, 1)[0]])
def test_stock_opens_an_empty_store(path, example):
    tdstore.open(path, "x", example=example).close()
    assert contents(TensorDict.load_memmap(path)) == contents(tdstore.load(path))
    assert tdstore.load(path).batch_size == (0,)


@tensorclass
class Step:
    obs: torch.Tensor
    label: str = None


def test_tensorclasses_become_plain_tensordicts(tmp_path):
    step = Step(obs=torch.ones(2, 3), label="cat", batch_size=[2])
    step.memmap(tmp_path / "theirs")
    tdstore.save(step, tmp_path / "ours")
    for td in (tdstore.load(tmp_path / "theirs"), TensorDict.load_memmap(tmp_path / "ours")):
        assert type(td) is TensorDict
        assert (td["obs"].sum(), td["label"]) == (6, "cat")
    with tdstore.temporary() as store:
        assert store.extend(Step(obs=torch.ones(2, 3), batch_size=[2])) == range(2)


def test_dimension_names_survive(tmp_path):
    td = TensorDict({"x": torch.ones(2, 3)}, [2, 3], names=["env", None])
    td.memmap(tmp_path / "theirs")
    tdstore.save(td, tmp_path / "ours")
    assert tdstore.load(tmp_path / "ours").names == ["env", None]
    assert (
        tdstore.load(tmp_path / "theirs").names == TensorDict.load_memmap(tmp_path / "ours").names
    )


@pytest.mark.parametrize("written", [3, 8, 13])
@pytest.mark.parametrize("ndim", [1, 2])
def test_checkpoints_of_the_installed_torchrl_open(path, written, ndim):
    rl = pytest.importorskip("torchrl.data")
    buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(8 * ndim, ndim=ndim))
    for i in range(written):
        buffer.extend(rows(i, i + 1) if ndim == 1 else rows(i, i + 1).expand(2, 1).clone())
    buffer.dumps(path)
    batch = tdstore.open(path)[:]
    assert numbers(batch if ndim == 1 else batch[:, 0]) == list(range(written))[-8:]


def test_edits_by_stock_tools_are_noticed(path):
    with tdstore.open(path, "a") as store:
        store.extend(rows(0, 4))
    TensorDict.load_memmap(path).memmap_(path)
    with pytest.warns(tdstore.StoreWarning, match="another tool"):
        assert numbers(tdstore.open(path)[:]) == [0, 1, 2, 3]
    rows(10, 13).memmap(path)
    with pytest.raises(tdstore.CorruptError, match="another tool has rewritten"):
        tdstore.open(path)
