"""tdstore.lerobot.Dataset against a plain model. tests/wheel/with_lerobot.py has the real peer."""

import pickle
import re
import runpy
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT
from torch.utils.data import DataLoader, default_collate

import tdstore

LENGTHS = [5, 1, 7]
TOP, SIDE = "observation.images.top", "observation.images.side"
DELTAS = {"action": [0, 0.1, 0.2, 0.3], TOP: [-0.2, 0], SIDE: [0]}


def row(episode, step):
    number = episode * 10 + step
    image = np.broadcast_to(np.array([number, 100, 200], np.uint8), (16, 24, 3))
    return {
        "observation": {"images": {"top": image, "side": image.transpose(2, 0, 1)}},
        "action": np.array([number, -number], np.float64),
        "grip": np.array([step], np.int16),
        "task": "pour" if episode == 1 else "pick",
        "done": step == LENGTHS[episode] - 1,
    }


@pytest.fixture
def recording(path):
    """The episodes are interleaved, and a fourth is still being recorded."""
    with tdstore.open(path, "x", jpeg={("observation", "images", "top"): 100}) as store:
        store.attrs["fps"] = 10
        for step in range(max(LENGTHS)):
            for episode in (e for e, length in enumerate(LENGTHS) if step < length):
                store.add(row(episode, step), stream=episode)
        store.add(row(0, 0), stream=9)
        yield store


def test_each_item_has_its_windows_masks_and_numbers(recording):
    dataset = tdstore.lerobot.Dataset(recording.path, DELTAS)
    frames = [(e, step) for e, length in enumerate(LENGTHS) for step in range(length)]
    assert (len(dataset), dataset.num_episodes, dataset.fps) == (13, 3, 10)
    for index, ((episode, step), item) in enumerate(zip(frames, dataset, strict=True)):
        last = LENGTHS[episode] - 1
        assert item["action"].dtype == torch.float32
        assert item["action"][:, 0].tolist() == [
            episode * 10 + min(step + k, last) for k in range(4)
        ]
        assert item["action_is_pad"].tolist() == [step + k > last for k in range(4)]
        assert item[f"{TOP}_is_pad"].tolist() == [step < 2, False]
        colours = torch.tensor([[episode * 10 + s, 100, 200] for s in (max(step - 2, 0), step)])
        expected = (colours / 255)[..., None, None].expand(2, 3, 16, 24)
        torch.testing.assert_close(item[TOP], expected, atol=2 / 255, rtol=0)
        assert torch.equal(item[SIDE], expected[1]) and item[TOP].is_contiguous()
        numbers = ["index", "episode_index", "frame_index", "task_index", "grip"]
        assert [item[name].tolist() for name in numbers] == [
            index,
            episode,
            step,
            episode == 1,
            step,
        ]
        assert item["timestamp"] == torch.tensor(step / 10)
        assert item["task"] == row(episode, step)["task"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_gives_what_stacking_the_items_would(recording, workers):
    dataset = tdstore.lerobot.Dataset(recording.path, DELTAS, [2, 0], return_uint8=True)
    dataset = pickle.loads(pickle.dumps(dataset))
    positions = [11, 0, 4, 4, 5]
    (batch,) = DataLoader(dataset, batch_sampler=[positions], num_workers=workers)
    stacked = default_collate([dataset[position] for position in positions])
    assert batch.pop("task") == stacked.pop("task")
    torch.testing.assert_close(batch, stacked)
    assert (batch[TOP].dtype, batch["index"].tolist()) == (torch.uint8, [12, 0, 4, 4, 6])


def test_items_are_joined_without_a_copy_unless_they_were_changed(recording):
    dataset = tdstore.lerobot.Dataset(recording.path, image_transforms=lambda image: image[:, :8])
    items = dataset.__getitems__([0, 1, 2])
    items[1]["grip"] = torch.tensor(50)
    batch = default_collate(items)
    assert batch["action"].data_ptr() == items[0]["action"].data_ptr()
    assert (batch[TOP].shape, batch["grip"].tolist()) == ((3, 3, 8, 24), [0, 50, 2])
    assert default_collate(items[::-1])["index"].tolist() == [2, 1, 0]
    assert default_collate(items[:2])["index"].tolist() == [0, 1]


def test_no_window_has_a_hidden_row_or_reaches_across_one(recording):
    first, second, third, _ = recording.episodes
    recording.hide(episodes=[second.id])
    recording.hide(recording.episode_ids(third.id)[3])
    dataset = tdstore.lerobot.Dataset(recording.path, {"action": [0, 0.1, 0.2]})
    windows = [item["action"][:, 0].tolist() for item in dataset][first.length :]
    assert windows == [[20, 21, 22], [21, 22, 22], [22] * 3, [24, 25, 26], [25, 26, 26], [26] * 3]
    assert dataset.meta.stats["action"]["count"].tolist() == [11]
    assert dataset.meta.episodes["episode_index"].tolist() == [0, 2, 2]


def test_a_subset_gives_its_own_rows_tasks_and_statistics(path):
    with tdstore.open(path, "x", ragged=["tokens"]) as store:
        store.attrs["fps"] = 10
        for number, task in enumerate(["pick", "pour"]):
            rows = {"action": [number, number + 1.0], "tokens": [[1], [2, 3]]}
            store.add_episode(rows | {"task": task, "task_index": 5 - number})
        store.add_late_keys({"late": 0.0})
        assert "late" not in tdstore.lerobot.Dataset(store)[0]
        dataset = tdstore.lerobot.Dataset(store.subset(where=[("task", "==", "pour")]))
    assert (len(dataset), dataset.meta.tasks, dataset[0]["task_index"]) == (2, {4: "pour"}, 4)
    assert [item["tokens"].tolist() for item in dataset.__getitems__([0, 1])] == [[1], [2, 3]]
    assert dataset.meta.stats["action"]["mean"].tolist() == [1.5]


def test_the_metadata_has_features_and_statistics(recording):
    meta = tdstore.lerobot.Dataset(recording.path, episodes=[0]).meta
    assert (meta.camera_keys, meta.tasks, meta.total_episodes) == (
        [TOP, SIDE],
        {0: "pick", 1: "pour"},
        3,
    )
    assert meta.features[TOP]["shape"] == meta.features[SIDE]["shape"] == (16, 24, 3)
    assert meta.episodes["dataset_to_index"].tolist() == [5, 6, 13]
    actions = np.array([row(e, s)["action"] for e, n in enumerate(LENGTHS) for s in range(n)])
    expected = {"mean": actions.mean(0), "std": actions.std(0), "q50": np.median(actions, 0)}
    for figure, value in expected.items():
        np.testing.assert_allclose(meta.stats["action"][figure], value)
    means = np.array([actions[:, 0].mean(), 100, 200]).reshape(3, 1, 1).astype(np.float32) / 255
    for camera in (TOP, SIDE):
        np.testing.assert_allclose(meta.stats[camera]["mean"], means, atol=2 / 255, strict=True)


def test_numbers_are_not_taken_for_images_and_do_not_wrap(path):
    shapes = {"grid": (7, 7, 3), "map": (16, 16, 3), "tiny": (4, 4, 3), "grey": (1, 16, 16)}
    features = {"map": {"dtype": "uint8"}, "tiny": {"dtype": "image"}}
    with tdstore.open(path, "x") as store:
        store.attrs.update(fps=10, lerobot={"features": features})
        rows = {name: np.full((1, *shape), 255, np.uint8) for name, shape in shapes.items()}
        store.add_episode(rows | {"seed": np.uint64([2**63])})
    dataset = tdstore.lerobot.Dataset(path)
    assert dataset.meta.camera_keys == ["tiny", "grey"]
    assert [dataset[0][name].max() for name in shapes] == [255, 255, 1, 1]
    assert dataset[0]["seed"].item() == 2**63


def test_a_task_index_with_two_tasks_is_named(path):
    with tdstore.open(path, "x") as store:
        store.attrs["fps"] = 10
        for task in ("pick", "pour"):  # as after a merge
            store.add_episode({"task_index": [0], "task": task})
    with pytest.raises(tdstore.SchemaError, match="both 'pick' and 'pour'"):
        _ = tdstore.lerobot.Dataset(path).meta.tasks


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta_timestamps": {"action": [0.05]}}, "multiples of 1 / 10"),
        ({"delta_timestamps": {"action": [float("nan")]}}, r"delta_timestamps\['action'\]"),
        ({"delta_timestamps": {"action": []}}, "a list of seconds"),
        ({"delta_timestamps": {"actions": [0]}}, "names 'actions', but the keys are"),
        ({"episodes": [3]}, "no visible episode 3"),
        ({"image_transforms": 1}, "callable"),
    ],
)
def test_a_wrong_argument_is_named(recording, options, message):
    with pytest.raises(tdstore.Error, match=message):
        tdstore.lerobot.Dataset(recording.path, **options)


def test_a_store_that_is_no_data_set_says_what_it_lacks(path):
    with tdstore.open(path, "x") as store:
        with pytest.raises(tdstore.EmptyError, match="no visible episode"):
            tdstore.lerobot.Dataset(path)
        store.add_episode({"action": [1.0]})
        with pytest.raises(tdstore.SchemaError, match=re.escape("store.attrs['fps'] = 30")):
            tdstore.lerobot.Dataset(path)
    with tdstore.open(path, "w") as store:
        store.add_episode({"task": [3]})
    with pytest.raises(tdstore.SchemaError, match="must be text"):
        tdstore.lerobot.Dataset(path)
    with pytest.raises(tdstore.ArgumentError, match=re.escape("Dataset(path).meta")):
        tdstore.lerobot.Metadata(path)


def test_the_recorder_resumes_after_a_kill_and_its_data_trains_a_policy(tmp_path, capsys):
    script = ROOT / "docs" / "examples" / "record_robot.py"
    command = [sys.executable, script, "record", tmp_path]
    subprocess.run([*command, "--episodes=3", "--pause=0"], check=True, timeout=60)
    with tdstore.open(tmp_path / "demonstrations") as store:
        # It pauses for good after the first step of the fourth episode.
        with subprocess.Popen([*command, "--pause=600"]) as recorder:
            has_begun = store.wait(61, timeout=60)
            recorder.kill()
        assert has_begun and recorder.returncode == -signal.SIGKILL
    output = subprocess.check_output([*command, "--pause=0"], text=True, timeout=60)
    assert output == "hid 1 steps that were cut short\n30 episodes are recorded\n"
    threads = torch.get_num_threads()
    runpy.run_path(str(script))["train"](tmp_path / "demonstrations", epochs=8)
    torch.set_num_threads(threads)
    output = capsys.readouterr().out
    assert output.startswith("training on 30 episodes and 600 frames")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 4
