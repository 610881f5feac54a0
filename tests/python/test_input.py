"""What an environment or a model hands over is stored exactly, or the user is told why not."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import contents
from tensordict import NonTensorData, TensorDict, UnbatchedTensor

import tdstore

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))

NAN = float("nan")


@pytest.mark.parametrize("width", [(), (2,)])
@pytest.mark.parametrize(
    "dtype",
    [
        *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64),
        *(torch.float8_e4m3fn, torch.float8_e5m2fnuz),
    ],
    ids=str,
)
def test_nan_ends_no_episode(path, dtype, width):
    episode = torch.tensor([NAN, 0, -0.0, -NAN, *[0] * 95, -0.5])
    flags = episode.repeat(3).view(-1, *[1] * len(width)).expand(-1, *width).to(dtype)
    with tdstore.temporary() as store:
        store.extend({"terminated": flags})
        assert [found.length for found in store.episodes] == [100] * 3
    tdstore.save(TensorDict({"terminated": flags}, [300]), path)
    with tdstore.open(path) as stock:
        assert [found.length for found in stock.episodes] == [100] * 3


@pytest.mark.parametrize("options", [{}, {"ragged": ["tokens"], "dtypes": {"tokens": torch.int32}}])
def test_empty_lists_do_not_fix_the_schema(options):
    batch = {"id": [2**24 + 1], "ok": [True], "text": ["a"], "tokens": [[1, 2]]}
    with tdstore.temporary(**options) as store:
        for write in (store.extend, store.extend_streams):
            assert write({key: [] for key in batch}) == range(0)
        with pytest.raises(tdstore.ArgumentError, match="at least one row"):
            store.add_episode({key: [] for key in batch})
        assert store.schema is None
        store.extend(batch)
        assert store.extend({key: [] for key in batch}) == range(1, 1)
        row = store[0]
        assert (row["id"].item(), row["ok"].item(), row["text"]) == (2**24 + 1, True, "a")
        assert row["tokens"].tolist() == [1, 2]


def test_an_empty_batch_whose_dtypes_are_known_fixes_the_schema():
    with tdstore.temporary(dtypes={"id": torch.int32}) as store:
        store.extend({"id": [], "obs": torch.zeros(0, 3)})
        assert store.schema == {"id": (torch.int32, ()), "obs": (torch.float32, (3,))}


@pytest.mark.parametrize(
    ("dtype", "digits"), [(torch.float32, 24), (torch.float64, 53), (torch.bfloat16, 8)]
)
def test_an_integer_is_not_rounded_in_silence(dtype, digits):
    with tdstore.temporary(dtypes={"id": dtype}) as store:
        exact = [0, 2**digits - 1, -(2**digits), 2**digits + 2, -(2**63)]
        store.extend({"id": exact})
        assert store[:]["id"].tolist() == exact
        with pytest.warns(tdstore.StoreWarning, match="'id'.*rounds.*dtypes="):
            store.add({"id": 2**digits + 1})
        with pytest.warns(tdstore.StoreWarning, match="'id'.*rounds"):
            store.update([0], {"id": [-(2**digits) - 1]})


@pytest.mark.parametrize("beside", [{}, {"index": torch.tensor([0, 0])}])
@pytest.mark.parametrize("own", [{"mask": torch.tensor([True, False])}, {"gamma": torch.ones(2)}])
def test_a_users_key_is_not_taken_for_a_samplers_in_silence(own, beside):
    batch = {"x": [1, 2]} | own | beside
    with tdstore.temporary(example={"x": 1}) as store:
        for write in (store.extend, lambda rows: store.update([0, 1], rows)):
            with pytest.warns(tdstore.StoreWarning, match=f"'{next(iter(own))}'.*add_key"):
                write(batch)
        assert store[:]["x"].tolist() == [1, 2]
    with tdstore.temporary(example={"x": 1}, exclude=list(own)) as store:
        assert store.extend(batch) == range(2)


def test_a_samplers_own_keys_are_left_out_without_a_warning():
    with tdstore.temporary() as store:
        store.add_episode({"next": {"obs": torch.ones(3), "reward": torch.ones(3)}})
        slices = tdstore.SliceSampler(store, 2, 5, pad=True, by="priority").sample()
        assert store.update(slices["index"], slices).equal(slices["mask"])
        assert store.extend(tdstore.PrioritizedSampler(store, 4, n_step=2).sample()) == range(3, 7)


@pytest.mark.parametrize("row_shape", [(), (1,), (3,)])
def test_slices_of_one_step_are_written_back_from_a_dict(row_shape):
    with tdstore.temporary() as store:
        store.add_episode({"x": torch.zeros(5, *row_shape)})
        batch = tdstore.SliceSampler(store, 4, 1).sample()
        assert store.update(batch["index"], {"x": batch["x"] + 1}).shape == (4, 1)
        assert store.get(batch["index"])["x"].eq(1).all()
        assert store.update(batch["index"], {"x": batch["x"][:, 0] + 2}).shape == (4,)
        assert store.get(batch["index"])["x"].eq(2).all()


def test_an_excluded_key_may_have_any_shape():
    with tdstore.temporary(example={"x": 0.0}, exclude=["info"]) as store:
        batch = {"x": torch.ones(2, 3), "info": torch.ones(7)}
        ids = store.extend_streams(batch)
        assert store.update(torch.tensor(ids).view(2, 3), batch).all()


def blackjack(count):
    envs = gym.make_vec("Blackjack-v1", count, vectorization_mode="sync")
    return envs.reset(seed=1)[0]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_vector_environments_tuple_is_named_and_the_advice_works(count):
    obs, reward = blackjack(count), np.zeros(count)
    with tdstore.temporary() as store:
        for batch in ({"obs": obs, "reward": reward}, {"reward": reward, "obs": obs}):
            for write in (store.extend, store.extend_streams):
                with pytest.raises(tdstore.SchemaError, match=r"'obs' is a tuple.*numpy\.stack"):
                    write(batch)
        store.extend_streams({"obs": np.stack(obs, 1), "reward": reward})
        assert store[:]["obs"].tolist() == [list(seen) for seen in zip(*obs, strict=True)]


def test_a_tuple_of_unlike_members_is_named():
    text = gym.spaces.Text(4)
    members = [gym.spaces.Box(0, 1, (2,)), gym.spaces.Dict(a=gym.spaces.Discrete(3)), text]
    space = gym.spaces.Tuple(members)
    obs = gym.vector.utils.concatenate(
        space,
        [space.sample() for _ in range(4)],
        gym.vector.utils.create_empty_array(space, 4),
    )
    with tdstore.temporary() as store, pytest.raises(tdstore.SchemaError, match="'obs' is a tuple"):
        store.extend_streams({"obs": obs, "reward": np.zeros(4)})


@pytest.mark.parametrize(("count", "others"), [(3, {"reward": np.zeros(3)}), (3, {}), (4, {})])
def test_a_tuple_that_could_be_either_is_taken_for_rows_with_a_warning(count, others):
    obs = blackjack(count)
    with tdstore.temporary() as store:
        with pytest.warns(tdstore.StoreWarning, match="'next/obs' is a tuple.*pass a list"):
            store.extend_streams({"next": {"obs": obs}} | others)
        assert store[:]["next", "obs"].tolist() == np.stack(obs).tolist()


def test_unzipped_rows_need_no_warning():
    obs, reward = zip(*[(np.full(4, step), step) for step in range(3)], strict=True)
    with tdstore.temporary() as store:
        for write in (store.extend, store.extend_streams):
            write({"obs": obs, "reward": reward})
        assert store[:]["obs"][:, 0].tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([np.array([2**53 + 1]), np.array([0.5])], "rounds its integers"),
        ([np.int64(2**53 + 1), np.float64(0.5)], "rounds its integers"),
        ([np.ma.array([1]), np.ma.array([2], mask=True)], "masked"),
        (UnbatchedTensor(torch.ones(2, 5)), "UnbatchedTensor"),
    ],
    ids=["rounded arrays", "rounded scalars", "masked", "unbatched"],
)
def test_what_would_change_on_its_way_into_rows_is_refused(value, cause):
    with tdstore.temporary() as store, pytest.raises(tdstore.SchemaError, match=f"'x'.*{cause}"):
        store.extend({"x": value})


def test_saving_an_unbatched_tensor_says_how_it_will_load(path):
    table = torch.arange(6.0).view(2, 3)
    with pytest.warns(tdstore.StoreWarning, match="'table' is an UnbatchedTensor"):
        tdstore.save(TensorDict({"table": UnbatchedTensor(table)}, [2]), path)
    assert tdstore.load(path)["table"].equal(table)


EXPAND = {
    "torch": lambda *shape: torch.ones(1).expand(shape),
    "numpy": lambda *shape: np.broadcast_to(np.float32(1), shape),
}


@pytest.mark.parametrize("expand", EXPAND.values(), ids=EXPAND)
def test_an_oversized_expanded_tensor_is_refused_before_it_is_copied(path, expand):
    with tdstore.temporary() as store:
        for value in (expand(2**50), [expand(2**50)]):
            with pytest.raises(tdstore.SchemaError, match=r"'x'.*memory"):
                store.add({"x": value})
    with tdstore.temporary(10) as store, pytest.raises(tdstore.SchemaError, match="capacity of 10"):
        store.extend({"x": expand(2**50)})
    with tdstore.temporary(ragged=["x"], example={"x": torch.ones(1)}) as store:
        for value in (expand(1, 2**50), [expand(1), expand(2**50)]):
            with pytest.raises(tdstore.SchemaError, match=r"'x'.*past the limit"):
                store.extend({"x": value})
    with pytest.raises(tdstore.SchemaError, match=r"'x'.*memory"):
        tdstore.save({"x": EXPAND["torch"](2**50)}, path)


def test_an_info_whose_keys_come_and_go_is_stored_as_one_value():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make(TAXI, max_episode_steps=3))
    env.reset(seed=0)
    infos = [env.step(0)[-1] for _ in range(3)]
    with tdstore.temporary() as columns, tdstore.temporary() as store:
        columns.add({"info": infos[0]})
        for info in (infos[-1], {}):
            with pytest.raises(tdstore.SchemaError, match=r"'info' has keys.*NonTensorData"):
                columns.add({"info": info})
        store.add({"info": NonTensorData(infos[0])})
        store.add({"info": infos[1]})
        store.extend({"info": infos[2:]})
        assert "episode" in store[-1]["info"]
        np.testing.assert_equal(store[:].get("info").tolist(), infos)


def test_numpy_values_in_an_info_keep_their_values():
    info = {
        "speed": np.float32(0.1),
        "seeds": (np.uint64(2**63 + 1), 2),
        "final": np.array([None, np.ones(2, np.float16)], object),
        "nested": [{"ok": np.True_, "name": np.str_("a"), "value": torch.tensor([1, 2])}],
    }
    with tdstore.temporary(example={"info": None}) as store:
        store.add({"info": info})
        assert store[0]["info"] == {
            "speed": float(np.float32(0.1)),
            "seeds": [2**63 + 1, 2],
            "final": [None, [1.0, 1.0]],
            "nested": [{"ok": True, "name": "a", "value": [1, 2]}],
        }
        for odd in (object(), np.complex64(1), np.timedelta64(1, "ns"), np.ones(1, np.longdouble)):
            with pytest.raises(tdstore.SchemaError, match="'info' is a dict whose 'a/b' is"):
                store.add({"info": {"a": {"b": odd}}})


def test_a_vector_environments_infos_are_stored_as_a_list():
    envs = gym.make_vec(TAXI, 2, vectorization_mode="sync")
    with tdstore.temporary(example={"info": None}) as store:
        with pytest.raises(tdstore.SchemaError, match=r"'info'.*DictInfoToList"):
            store.extend_streams({"info": envs.reset(seed=0)[1]})
        infos = gym.wrappers.vector.DictInfoToList(envs).reset(seed=0)[1]
        store.extend_streams({"info": infos})
        np.testing.assert_equal(store[:].get("info").tolist(), infos)


@pytest.mark.parametrize("shape", [lambda n: (n,), lambda n: (2, n)], ids=["first", "second"])
def test_ragged_keys_of_equal_lengths_combine(shape):
    logp = [torch.randn(shape(n)) for n in (3, 5, 2)]
    other = [torch.ones(shape(n)) for n in (5, 3, 2)]
    with tdstore.temporary(ragged=["logp", "other", "next"]) as store:
        store.add_episode({"logp": logp, "other": other, "next": {"ref": [2 * x for x in logp]}})
        for batch in (store[:], tdstore.SliceSampler(store, 1, 3).sample()[0]):
            difference = batch["next", "ref"] - batch["logp"]
            assert all(map(torch.equal, difference.unbind(), logp))
            assert all(map(torch.equal, batch["other"].unbind(), other))


@pytest.mark.parametrize("ragged_as", ["jagged", "padded", "lazy"])
@pytest.mark.parametrize("shapes", [[(1,), (2,)], [(2, 1), (2, 3)], [(1, 2), (3, 4)]], ids=str)
def test_torchs_default_device_changes_nothing(path, shapes, ragged_as):
    parts = [np.random.default_rng(0).random(shape) for shape in shapes]
    nested = torch.nested.nested_tensor(list(map(torch.from_numpy, parts)))

    def use():
        with tdstore.temporary(ragged=["x"]) as store:
            store.add_episode({"x": parts, "text": ["a", "b"], "n": [1, 2]})
            store.update([[0, 1]], {"n": [[3, 4]]})
            slices = tdstore.SliceSampler(store, 1, 2, ragged_as=ragged_as).sample()
            tdstore.save({"x": nested, "n": [1, 2]}, path)
            return store.take([0, 1], ragged_as=ragged_as), slices, store[0], tdstore.load(path)

    with torch.device("meta"):
        found = use()
    assert list(map(contents, found)) == list(map(contents, use()))


def test_integers_of_any_size_are_kept(path):
    value = [10**400, {"a": -(10**400) - 1}, 10**299, 1e300, "7" * 400, float("inf")]
    with tdstore.open(path, "x") as store:
        store.attrs["big"] = value
        store.add({"big": NonTensorData(value)})
    with tdstore.open(path) as store:
        assert store.attrs["big"] == store[0]["big"] == value


def test_ragged_lists_of_bfloat16_tensors_keep_their_dtype():
    value = torch.tensor(1.5, dtype=torch.bfloat16)
    with tdstore.temporary(ragged=["x"]) as store:
        store.extend({"x": [[value], [value, value]]})
        assert (store[1]["x"].dtype, store[1]["x"].tolist()) == (torch.bfloat16, [1.5, 1.5])
