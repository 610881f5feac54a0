"""Minari writes the datasets that are imported, and reads those that are exported."""

import os

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from tensordict import TensorDict

import tdstore
from tdstore.minari import export_dataset, import_dataset

pytest.importorskip("minari", "0.5.4")  # which Python 3.10 cannot install

pytestmark = pytest.mark.filterwarnings("ignore:.*is (set to )?None")
RANDOM = np.random.default_rng(0)
BOX = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
OBSERVATIONS = gym.spaces.Dict(pixels=BOX, pair=gym.spaces.Tuple([gym.spaces.Discrete(9)] * 2))


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def episode(steps, rewards, is_terminal):
    last = np.arange(steps) == steps - 1
    pixels = RANDOM.integers(0, 256, (steps + 1, *BOX.shape), np.uint8)
    return EpisodeBuffer(
        observations={"pixels": pixels, "pair": tuple(RANDOM.integers(0, 9, (2, steps + 1)))},
        actions=RANDOM.integers(0, 2, steps),
        rewards=[rewards] * steps,
        terminations=last & is_terminal,
        truncations=last & (not is_terminal),
        infos={"speed": RANDOM.random(steps + 1), "cost": RANDOM.random(steps)},
    )


@pytest.fixture
def dataset():
    return minari.create_dataset_from_buffers(
        "tests/walk-v0",
        [episode(3, 1, True), episode(1, 0.5, False), episode(4, 2, False)],
        env="CartPole-v1",
        observation_space=OBSERVATIONS,
        author="tests",
        jpeg_encoding=False,
    )


def test_an_export_leaves_out_the_episodes_that_have_hidden_rows(dataset, path):
    import_dataset(dataset, path)
    with tdstore.open(path, "r+") as store:
        store.hide(1)
        assert [len(one) for one in export_dataset(store, "copies/walk-v1")] == [1, 4]
        store.hide([3, 7])
        with pytest.raises(tdstore.SchemaError, match=r"every episode .* has a hidden row"):
            export_dataset(store, "copies/walk-v2")


def test_a_dataset_survives_the_round_trip(dataset, path, datasets):
    assert import_dataset("tests/walk-v0", path).rows == 8
    with tdstore.open(path) as store:
        assert [(e.length, e.complete) for e in store.episodes] == [(3, True), (1, True), (4, True)]
        last = store.episode(4)
        pixels = dataset[2].observations["pixels"]
        assert np.array_equal(last["observation", "pixels"], pixels[:-1])
        assert np.array_equal(last["next", "observation", "pixels"], pixels[1:])
        assert store[:]["next", "reward"][:, 0].tolist() == [1, 1, 1, 0.5, 2, 2, 2, 2]
    export_dataset(path, "copies/walk-v1", metadata={"description": "again"})
    again = minari.load_dataset("copies/walk-v1")
    assert (again.observation_space, again.total_steps) == (OBSERVATIONS, 8)
    assert (again.env_spec.id, again.storage.metadata["author"]) == ("CartPole-v1", {"tests"})
    for ours, theirs in zip(again, dataset, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))
    assert set(minari.list_local_datasets()) == {"tests/walk-v0", "copies/walk-v1"}

    with pytest.raises(FileExistsError):
        import_dataset(dataset, path)
    import_dataset(
        datasets / "tests/walk-v0", path, overwrite=True, exclude=["info", ("next", "info")]
    )
    assert ("info", "speed") not in tdstore.open(path).schema
    with pytest.raises(FileExistsError):
        export_dataset(path, "copies/walk-v1")
    assert export_dataset(path, "copies/walk-v1", overwrite=True)[0].infos == {}


def test_a_store_of_two_streams_becomes_whole_episodes(path):
    obs = torch.arange(8.0).reshape(2, 4, 1)
    done = obs == 2
    after = {"obs": obs + 1, "reward": obs * 2, "done": done}
    batch = {"obs": obs, "action": obs.long(), "log_prob": -obs, "next": after}
    with tdstore.open(path, "x") as store:
        for step in range(4):
            store.extend_streams(
                torch.utils._pytree.tree_map(lambda x, step=step: x[:, step], batch)
            )
        first, other, rest = export_dataset(store, "streams-v0", observation_key="obs")
    assert (first.observations[:, 0].tolist(), first.terminations[-1]) == ([0, 1, 2, 3], True)
    assert (other.rewards.tolist(), other.truncations.tolist()) == ([8, 10, 12, 14], [0, 0, 0, 1])
    assert rest.infos["log_prob"].tolist() == [[-3]]


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({("next", "observation"): torch.ones(3)}, "'next/observation' differs"),
        ({"value": torch.ones(3, dtype=torch.bfloat16)}, "'value'"),
        ({("next", "reward"): torch.ones(3, 2)}, "'next/reward'"),
    ],
)
def test_what_minari_cannot_hold_is_named(path, datasets, extra, named):
    zeros = torch.zeros(3)
    rows = dict.fromkeys(("observation", "action"), zeros)
    rows |= {("next", key): zeros for key in ("observation", "reward", "done")}
    with tdstore.open(path, "x") as store:
        store.extend(rows | extra)
    with pytest.raises(tdstore.SchemaError, match=named):
        export_dataset(path, "bad-v0")
    assert os.listdir(datasets) == []


def test_a_cancelled_import_leaves_nothing(dataset, path, tmp_path):
    with pytest.raises(ZeroDivisionError):
        import_dataset(dataset, path, progress=lambda *_: 1 / 0)
    with pytest.raises(tdstore.ArgumentError, match="capacity of 7"):
        import_dataset(dataset, path, capacity=7)
    assert os.listdir(tmp_path) == ["datasets"]


def test_an_absent_dataset_is_named(path):
    with pytest.raises(FileNotFoundError, match="'walk/absent-v0' is neither"):
        import_dataset("walk/absent-v0", path)
    assert not path.exists()


def test_a_stock_directory_exports_the_episodes_that_it_was_opened_with(path):
    step = torch.arange(4.0)
    after = {"observation": step + 1, "reward": step, "stop": step % 2 == 1}
    tdstore.save(TensorDict({"observation": step, "action": step, "next": after}, [4]), path)
    with tdstore.open(path, end_keys=[("next", "stop")]) as store:
        exported = export_dataset(store, "walk/stock-v0")
        assert not store.closed
    assert [episode.observations.tolist() for episode in exported] == [[0, 1, 2], [2, 3, 4]]


def test_text_observations(path):
    words = ["go", "left", "stop"]
    buffer = EpisodeBuffer(
        observations=words,
        actions=np.arange(2),
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    spaces = {"observation_space": gym.spaces.Text(9), "action_space": gym.spaces.Discrete(2)}
    import_dataset(minari.create_dataset_from_buffers("words-v0", [buffer], **spaces), path)
    assert tdstore.open(path)[:]["next", "observation"] == words[1:]
    assert export_dataset(path, "words-v1")[0].observations == words


def test_nan_is_exported_as_no_end(path):
    step, flag = torch.arange(3.0), torch.tensor([float("nan"), 0, 1])
    after = {"observation": step + 1, "reward": step, "terminated": flag}
    with tdstore.open(path, "x") as store:
        store.extend({"observation": step, "action": step, "next": after})
    (exported,) = export_dataset(path, "walk/world-v0")
    assert exported.terminations.tolist() == [False, False, True]


def test_infos_that_come_and_go_are_imported_as_values(path):
    infos = [
        {"speed": np.float32([1, 2, 3])},
        {"goal": {"at": np.int8([[1, 2], [3, 4]])}, "note": ["a", "b", "c"], "score": [7.5]},
        {},
    ]
    buffers = [
        EpisodeBuffer(
            observations=np.arange(3),
            actions=np.arange(2),
            rewards=[0.0, 1.0],
            terminations=[False, True],
            truncations=[False, False],
            infos=info,
        )
        for info in infos
    ]
    spaces = dict.fromkeys(("observation_space", "action_space"), gym.spaces.Discrete(3))
    dataset = minari.create_dataset_from_buffers("infos-v0", buffers, **spaces)
    import_dataset(dataset, path)
    with tdstore.open(path) as store:
        assert [episode.length for episode in store.episodes] == [2, 2, 2]
        assert store[:].get("info").tolist() == [
            *({"speed": 1}, {"speed": 2}),
            *({"goal": {"at": [1, 2]}, "note": "a"}, {"goal": {"at": [3, 4]}, "note": "b"}),
            *({}, {}),
        ]
        assert store[:].get(("next", "info")).tolist() == [
            *({"speed": 2}, {"speed": 3}),
            *({"note": "b"}, {"note": "c", "score": [7.5]}),
            *({}, {}),
        ]
    import_dataset(dataset, path, overwrite=True, exclude=[("info", "goal"), ("next", "info")])
    with tdstore.open(path) as store:
        assert (store[2]["info"], ("next", "info") in store.schema) == ({"note": "a"}, False)
    with pytest.raises(tdstore.SchemaError, match="'typo'"):
        import_dataset(dataset, path, overwrite=True, compress=["typo"])
