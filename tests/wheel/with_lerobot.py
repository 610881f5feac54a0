"""tdstore beside the real LeRobot package. `tools/dev soak wheel lerobot` runs this."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.factory import make_policy, make_pre_post_processors
from lerobot_recording import CAMERAS, FPS, LENGTHS, record

import tdstore

pytestmark = pytest.mark.filterwarnings("ignore:.*JPEG.*:tdstore.StoreWarning")
DELTAS = {
    "action": [step / FPS for step in range(6)],
    "observation.state": [-2 / FPS, 0],
    CAMERAS[0]: [-1 / FPS, 0],
    CAMERAS[1]: [0],
}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return record(tmp_path_factory.mktemp("lerobot") / "data")


@pytest.fixture(scope="module")
def ours(theirs):
    tdstore.import_data(theirs, theirs.parent / "store")
    return theirs.parent / "store"


def assert_same_items(dataset, expected):
    assert len(dataset) == len(expected)
    for position in range(len(expected)):
        item, wanted = dataset[position], expected[position]
        assert item.keys() == wanted.keys()
        assert item.pop("task") == wanted.pop("task")
        for camera in CAMERAS:
            image, other = item.pop(camera), wanted.pop(camera)
            assert (image.shape, image.dtype) == (other.shape, other.dtype)
            scale = 1 if image.dtype == torch.uint8 else 255
            # The frames of two steps differ by over 10 levels.
            assert (image.float() - other.float()).abs().mean() * scale < 3
        torch.testing.assert_close(item, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delta_timestamps": DELTAS},
        {"delta_timestamps": DELTAS, "episodes": [0, 2], "return_uint8": True},
    ],
    ids=["plain", "windows", "some episodes"],
)
def test_both_data_sets_give_the_same_items(theirs, ours, options):
    expected = LeRobotDataset("test/data", theirs, **options)
    assert_same_items(tdstore.lerobot.Dataset(ours, **options), expected)


def test_both_give_the_same_features_and_statistics(theirs, ours):
    meta, expected = tdstore.lerobot.Dataset(ours).meta, LeRobotDataset("test/data", theirs).meta
    assert meta.features.keys() == expected.features.keys()
    for name, feature in expected.features.items():
        assert [meta.features[name][part] for part in ("dtype", "shape", "names")] == [
            feature[part] for part in ("dtype", "shape", "names")
        ]
    assert (meta.fps, meta.robot_type, meta.camera_keys) == (FPS, "arm", expected.camera_keys)
    for name in ("action", "observation.state", *CAMERAS):
        assert meta.stats[name].keys() == expected.stats[name].keys()
        for figure in ("mean", "std", "count", *(() if name in CAMERAS else ("min", "max"))):
            found, wanted = meta.stats[name][figure], expected.stats[name][figure]
            assert found.shape == wanted.shape
            np.testing.assert_allclose(found, wanted, atol=0.02 if name in CAMERAS else 1e-5)


def test_an_export_opens_in_lerobot_with_the_same_items(theirs, ours, tmp_path):
    tdstore.export_data(ours, tmp_path / "exported", format="lerobot")
    datasets = [
        LeRobotDataset("test/data", root, delta_timestamps=DELTAS)
        for root in (tmp_path / "exported", theirs)
    ]
    assert_same_items(*datasets)


def test_a_store_that_was_recorded_here_opens_in_lerobot_after_an_export(tmp_path):
    from record_robot import record as record_store

    record_store(tmp_path / "store", episodes=2, pause=0)
    tdstore.export_data(tmp_path / "store", tmp_path / "exported", format="lerobot")
    exported = LeRobotDataset("test/data", tmp_path / "exported")
    dataset = tdstore.lerobot.Dataset(tmp_path / "store")
    assert len(exported) == 40
    for item, wanted in zip((exported[i] for i in range(40)), dataset, strict=True):
        assert item.pop("task") == wanted.pop("task")
        for camera in dataset.meta.camera_keys:
            assert (item.pop(camera) - wanted.pop(camera)).abs().mean() < 4 / 255
        torch.testing.assert_close(item, wanted)


def test_the_older_format_gives_the_same_items(theirs, tmp_path):
    older = Path(torch.__file__).parents[5] / "lerobot-2.1" / "bin" / "python"
    script = Path(__file__).with_name("lerobot_recording.py")
    subprocess.run([older, "-I", script, tmp_path / "older"], check=True)
    assert '"v2.1"' in (tmp_path / "older" / "meta" / "info.json").read_text()
    tdstore.import_data(tmp_path / "older", tmp_path / "store")
    expected = LeRobotDataset("test/data", theirs, delta_timestamps=DELTAS)
    assert_same_items(tdstore.lerobot.Dataset(tmp_path / "store", DELTAS), expected)


def test_a_policy_learns_from_our_data_set(ours):
    torch.manual_seed(0)
    sizes = {"dim_model": 32, "n_heads": 2, "dim_feedforward": 64, "n_encoder_layers": 1}
    config = ACTConfig(
        pretrained_backbone_weights=None,
        chunk_size=4,
        n_action_steps=4,
        use_vae=False,
        device="cpu",
        **sizes,
    )
    deltas = resolve_delta_timestamps(config, tdstore.lerobot.Dataset(ours).meta)
    dataset = tdstore.lerobot.Dataset(ours, deltas)
    policy = make_policy(config, ds_meta=dataset.meta).train()
    prepare, _ = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
    losses = []
    for _ in range(60):
        for batch in torch.utils.data.DataLoader(dataset, sum(LENGTHS), shuffle=True):
            loss, _ = policy(prepare(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]
