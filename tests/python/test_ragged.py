"""Ragged tensors and non-tensor values in a store."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    lazy_stack,
    tensorclass,
)

import tdstore


@pytest.fixture
def store(path):
    with tdstore.open(path, "x", capacity=50, ragged=["x"]) as store:
        yield store


def tensors(*shapes):
    return [
        torch.arange(int(np.prod(shape))).view(shape) + 10 * i for i, shape in enumerate(shapes)
    ]


def same(got, expected):
    return [(t.shape, t.tolist()) for t in got] == [(t.shape, t.tolist()) for t in expected]


def as_rows(parts):
    return lazy_stack([TensorDict({"x": part}) for part in parts])


FORMS = {
    "list of tensors": lambda parts: {"x": parts},
    "list of arrays": lambda parts: {"x": [part.numpy() for part in parts]},
    "list of lists": lambda parts: {"x": [part.tolist() for part in parts]},
    "jagged": lambda parts: {"x": torch.nested.nested_tensor(parts, layout=torch.jagged)},
    "strided": lambda parts: {"x": torch.nested.nested_tensor(parts)},
    "lazy stack": as_rows,
    "non-tensor stack": lambda parts: TensorDict(
        {"x": NonTensorStack(*map(NonTensorData, parts))}, [len(parts)]
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("shapes", [[(3,), (0,), (5,)], [(2, 4), (1, 4)], [(2,), (2,)]], ids=str)
def test_every_form_of_input(store, form, shapes):
    parts = tensors(*shapes)
    for _ in range(2):
        store.extend(form(parts))
    assert store[:]["x"].layout == torch.jagged
    assert same(store[:]["x"].unbind(), parts * 2)
    assert store.schema == {"x": (torch.int64, (-1,) * len(shapes[0]))}


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=5))
def test_any_dimension_may_vary_or_be_zero_in_every_form_of_output(shapes):
    parts = tensors(*shapes)
    with tdstore.temporary(ragged=["next"]) as store:
        for part in parts:
            store.add({"next": {"x": part, "size": part.numel()}})
        assert store.schema["next", "size"].shape == ()
        assert same(store[:]["next", "x"].unbind(), parts)
        assert same([row["next", "x"] for row in store], parts)
        assert same([store[-1]["next", "x"]], parts[-1:])
        lazy = store.get(store.ids, ragged_as="lazy")
        assert isinstance(lazy, LazyStackedTensorDict)
        assert same([row["next", "x"] for row in lazy.unbind(0)], parts)
        padded = store.get(store.ids, ragged_as="padded")
        values, mask = padded["next", "x"], padded["masks", "next", "x"]
        assert values.shape[1:] == tuple(np.max(shapes, 0))
        assert same(
            [row[: s[0], : s[1], : s[2]] for row, s in zip(values, shapes, strict=True)], parts
        )
        assert mask.sum((1, 2, 3)).tolist() == padded["next", "size"].tolist()
        assert not values[~mask].any()
        for batch in (store[:], lazy):
            store.extend(batch)
            assert same(store[-len(parts) :]["next", "x"].unbind(), parts)


def test_a_jagged_batch_works_as_one_that_torch_made(store):
    parts = [torch.randn(size, 2) for size in (3, 1, 2)]
    store.extend({"x": parts})
    ours, theirs = store[:]["x"], torch.nested.nested_tensor(parts, layout=torch.jagged)
    layer = torch.nn.Linear(2, 4)
    for use in (lambda x: x.to_padded_tensor(0.0), lambda x: layer(x).values(), lambda x: x.sum(1)):
        assert torch.equal(use(ours), use(theirs))
    layer(ours).values().sum().backward()
    torch.testing.assert_close(layer.weight.grad[0], torch.cat(parts).sum(0))


def test_casts_and_literals(path):
    with tdstore.open(path, "x", ragged=["x", "y"], dtypes={"y": torch.bfloat16}) as store:
        store.extend({"x": [[0.5], [], [1, 2]], "y": [[1], [2, 3], []]})
        store.add({"x": [], "y": torch.ones(4, requires_grad=True)[::2]})
        assert [part.tolist() for part in store[:]["x"].unbind()] == [[0.5], [], [1, 2], []]
        assert (store[:]["x"].dtype, store[:]["y"].dtype) == (torch.float32, torch.bfloat16)
        assert len(store[0:0]) == len(store.take([], ragged_as="padded")) == 0


def test_bad_ragged_input_names_the_key_and_writes_nothing(store, tmp_path):
    store.add({"x": torch.arange(3)})
    for value, message in [
        ([torch.ones(2)], "cannot hold float32"),
        ([torch.ones(2, 2, dtype=torch.int64)], "2 dimensions"),
        ([torch.arange(2), torch.arange(4).view(2, 2)], "number of dimensions"),
        ([torch.arange(2), torch.arange(3).int()], "differ in dtype"),
        (["text"], "not numbers"),
    ]:
        with pytest.raises(tdstore.SchemaError, match=f"'x'.*{message}"):
            store.extend({"x": value})
    with pytest.raises(tdstore.ArgumentError, match="ragged_as"):
        store.sample(1, ragged_as="nested")
    assert len(store) == 1
    with tdstore.open(tmp_path / "plain", "x") as plain:
        with pytest.raises(tdstore.SchemaError, match=r"'x'.*ragged="):
            plain.extend(as_rows(tensors((1,), (2,))))
        assert plain.schema is None


def test_non_tensor_entries_holding_tensors_of_lengths_3_and_4_both_come_back(path):
    parts = tensors((3,), (4,))
    with tdstore.open(path, "x") as store:
        store.extend(lazy_stack([TensorDict({"x": NonTensorData(part)}) for part in parts]))
        assert same([store[0]["x"], store[1]["x"]], parts)


def test_each_row_has_its_own_string(path):
    words = [f"row {i} \x00\u2603" * i for i in range(30)]
    with tdstore.open(path, "x", capacity=20) as store:
        for word in words[:10]:
            store.add(TensorDict({"text": word, "size": len(word)}))
        store.extend({"text": words[10:20], "size": list(map(len, words[10:20]))})
        store.extend(
            torch.stack([TensorDict({"text": word, "size": len(word)}) for word in words[20:]])
        )
    store = tdstore.open(path)
    assert isinstance(store[:].get("text"), NonTensorStack)
    assert store[:].get("text").tolist() == words[10:]
    assert store[3]["text"] == words[13]
    batch = store.sample(9)
    assert list(map(len, batch.get("text").tolist())) == batch["size"].tolist()
    assert store.schema["text"] == (None, ())


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(JSON | st.binary(), min_size=1, max_size=4))
def test_any_value_comes_back_as_it_was(values):
    with tdstore.temporary(example={"v": None}, compress=["v"]) as store:
        store.extend({"v": values})
        for value in values:
            store.add({"v": value})
        store.extend(store[: len(values)])
        assert repr(store[:].get("v").tolist()) == repr(values * 3)


def test_one_value_for_a_batch_and_arrays_of_text(path):
    with tdstore.open(path, "x") as store:
        store.extend(TensorDict({"text": "same", "n": torch.arange(2)}, [2]))
        store.extend({"text": np.array(["a", "bc"]), "n": [2, 3]})
        store.allocate(1)
        assert store[:].get("text").tolist() == ["same", "same", "a", "bc", None]
        with pytest.raises(tdstore.SchemaError, match=r"'text'.*an item for each row"):
            store.extend({"text": "ab", "n": [2, 3]})
        with pytest.raises(tdstore.SchemaError, match=r"'n'.*a tensor"):
            store.add({"text": "a", "n": "b"})


@pytest.mark.parametrize(
    "value",
    [object(), (1, "a"), {1: 2}, [b"a"], "\ud800", torch.nn.ReLU()],
    ids=lambda v: type(v).__name__,
)
def test_other_objects_are_refused_by_key_and_never_pickled(path, value):
    with tdstore.open(path, "x", example={"info": None}) as store:
        with pytest.raises(tdstore.SchemaError, match="'info'"):
            store.add({"info": value})
        assert len(store) == 0


def test_agents_with_observations_of_their_own_sizes(path):
    def row(step):
        agents = [
            TensorDict({"x": part + step, "name": f"agent {i}"})
            for i, part in enumerate(tensors((2,), (5,)))
        ]
        return TensorDict({"agents": lazy_stack(agents)})

    with tdstore.open(path, "x", ragged=[("agents", "x")]) as store:
        store.add(row(0))
        store.extend(lazy_stack([row(1), row(2)]))
        assert store.take([2], ragged_as="padded")["agents", "x"].tolist() == [
            [[2, 3, 0, 0, 0], [12, 13, 14, 15, 16]]
        ]
        assert same(store[:][1]["agents", "x"].unbind(), [part + 1 for part in tensors((2,), (5,))])
        assert store[1].get(("agents", "name")).tolist() == ["agent 0", "agent 1"]


def step_rows(env, start, stop):
    def row(step):
        after = {"x": torch.full((step + 1,), env), "reward": 1.0, "done": False}
        return TensorDict(
            {"x": torch.full((step,), env), "text": f"{env} {step}", "step": step, "next": after}
        )

    return lazy_stack(list(map(row, range(start, stop))))


@pytest.mark.parametrize("ragged_as", ["jagged", "padded", "lazy"])
def test_every_sampler(path, ragged_as):
    store = tdstore.open(path, "x", capacity=40, ragged=["x"], dedup=["x"])
    for start in range(0, 30, 3):
        valid = torch.tensor([[True] * 3, [True] * 3, [False] * 3])
        store.extend_streams(
            lazy_stack([step_rows(env, start, start + 3) for env in (1, 2, 3)]), valid
        )
    for sampler in (
        tdstore.UniformSampler(store, 6, ragged_as=ragged_as),
        tdstore.UniformSampler(store, 6, replacement=False, n_step=2, ragged_as=ragged_as),
        tdstore.PrioritizedSampler(store, 6, n_step=3, ragged_as=ragged_as),
        tdstore.SliceSampler(store, 3, 4, ragged_as=ragged_as),
        tdstore.SliceSampler(store, 2, None, by="episode", ragged_as=ragged_as),
    ):
        batch = next(iter(sampler))
        for place in np.ndindex(*batch.shape):
            row = batch[place[0]] if len(place) == 1 else batch[place[0]][place[1]]
            env, step = map(int, row["text"].split())
            ahead = int(row.get("steps_to_next_obs", 1))
            assert env < 3
            assert row["step"] == step
            assert [x for x in row["x"].tolist() if x] == [env] * step
            assert [x for x in row["next", "x"].tolist() if x] == [env] * (step + ahead)


def test_views_and_updates_refuse_them_by_name_and_stock_readers_see_the_rest(store):
    store.extend({"x": [[1], [2, 3]], "n": [1, 2]})
    for refused in (
        store.view,
        store.segments,
        lambda: store.update([0], {"x": [[5]]}),
        lambda: tdstore.load(store.path),
    ):
        with pytest.raises(tdstore.UnsupportedError, match="'x'"):
            refused()
    store.update([0], {"n": [7]})
    assert store.view(keys=["n"])["n"].tolist() == [7, 2]
    store.close()
    assert TensorDict.load_memmap(store.path).to_dict().keys() == {"n"}
    assert tdstore.verify(store.path).ok


def test_rebuilding_keeps_them(store, tmp_path):
    parts = tensors(*[(size,) for size in range(60)])
    for part in parts:
        store.add({"x": part})
    store.add_key("note", "none yet")
    store.resize(20)
    store.snapshot(tmp_path / "copy")
    copy = tdstore.open(tmp_path / "copy", ragged=["x"])
    assert same(copy[:]["x"].unbind(), parts[-20:])
    assert copy[:].get("note").tolist() == ["none yet"] * 20
    with pytest.raises(tdstore.SchemaError, match=r"ragged=.*'note'"):
        tdstore.open(tmp_path / "copy", ragged=["note"])


@tensorclass
class Prompt:
    x: torch.Tensor
    note: str | None = None
    extra: torch.Tensor | None = None


def test_tensorclasses_keep_ragged_and_optional_fields(store):
    parts = tensors((1,), (2,), (3,))
    store.extend(lazy_stack([Prompt(parts[0], "a"), Prompt(parts[1])]))
    store.add(Prompt(parts[2]))
    assert same(store[:]["x"].unbind(), parts)
    assert store[:].get("note").tolist() == ["a", None, None]
    with pytest.raises(tdstore.SchemaError, match="'extra'"):
        store.extend(lazy_stack([Prompt(parts[0], "a", parts[0]), Prompt(parts[0], "b")]))


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([np.array([0.1])], torch.float64),
        ([(1,), (2, 3)], torch.int64),
        ([[], [2**40]], torch.int64),
    ],
)
def test_the_first_write_fixes_the_dtype_that_was_meant(store, rows, dtype):
    for vague, message in [
        ([[]], "dtypes="),
        ([[], []], "dtypes="),
        ([[1], None], "declared ragged"),
    ]:
        with pytest.raises(tdstore.SchemaError, match=f"'x'.*{message}"):
            store.extend({"x": vague})
    store.extend({"x": rows})
    assert store.schema["x"].dtype == dtype
