"""The real package wrote the datasets in lerobot/, and read them back. The soak gives it ours."""

import gc
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from command import cli, cli_json, refusal
from helpers import running
from samples import assert_same, contents, error_of, imported, photos, stored_files

import tdstore
from tdstore._formats import video

FIXTURES = Path(__file__).parent / "lerobot"
TOP = "observation.images.top"


@pytest.fixture(params=["v2.1", "v3"])
def dataset(request, tmp_path):
    expected = dict(np.load(FIXTURES / f"{request.param}.expected.npz"))
    del expected["index"]
    expected["task"] = expected["task"].tolist()
    # LeRobot makes tensors from Python's numbers, which are wider than the declared ones.
    expected["observation.touch"] = expected["observation.touch"].astype(np.int32)
    return shutil.copytree(FIXTURES / request.param, tmp_path / "dataset"), expected


def edit_info(folder, **changes):
    file = folder / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_an_import_has_what_lerobot_reads(dataset, tmp_path):
    folder, expected = dataset
    found = imported(folder, jpeg=[])
    frames = expected.pop(TOP)
    assert error_of(found.rows.pop(TOP), frames) < 1  # FFmpeg's releases may round otherwise
    assert_same(found.rows, expected)
    assert found.lengths == [5, 3, 7]
    assert (found.attrs["fps"], found.attrs["lerobot"]["robot_type"]) == (10, "toy")
    assert found.attrs["lerobot"]["features"]["observation.state"]["names"] == ["x", "y", "grip"]
    with pytest.warns(tdstore.StoreWarning, match="split"):
        backwards = imported(folder, jpeg=[], rows=slice(None, None, -3))
    assert error_of(backwards.rows[TOP], frames[::-3]) < 1

    with pytest.warns(tdstore.StoreWarning, match=f"'{TOP}' are stored as JPEG of quality 90"):
        assert error_of(imported(folder).rows[TOP], frames) < 3
    usual = stored_files(tmp_path / "imported", TOP)
    assert cli("import", folder, tmp_path / "rough", "--jpeg", f"{TOP}=20").stderr == ""
    rough = stored_files(tmp_path / "rough", TOP)
    assert sum(map(len, rough)) < sum(map(len, usual))
    cli("import", tmp_path / "rough", tmp_path / "copy")
    assert stored_files(tmp_path / "copy", TOP) == rough
    assert "JPEG of quality 20" in cli("info", tmp_path / "copy").stdout
    qualities = {
        key["key"]: key.get("jpeg_quality") for key in cli_json("ls", tmp_path / "copy")["keys"]
    }
    assert (qualities[TOP], qualities["action"]) == (20, None)


def test_an_export_gives_the_dataset_back(dataset, tmp_path):
    folder, _ = dataset
    before = imported(folder, jpeg=[])
    # In a table, episode_index is enough to mark the episodes, so this does not warn.
    tdstore.export_data(tmp_path / "imported", tmp_path / "out.parquet", exclude=["next.done"])
    assert cli_json("info", tmp_path / "out.parquet")["episodes"] == 3
    tdstore.export_data(tmp_path / "imported", tmp_path / "out", format="lerobot")
    after = imported(tmp_path / "out", jpeg=[])
    assert error_of(after.rows.pop(TOP), before.rows.pop(TOP)) < 3
    assert_same(after.rows, before.rows)
    for found in (before, after):
        del found.attrs["lerobot"]["features"][TOP]["info"]
    assert (after.lengths, after.attrs) == (before.lengths, before.attrs)

    ours = json.loads((tmp_path / "out/meta/stats.json").read_text())
    theirs = json.loads((FIXTURES / "v3/meta/stats.json").read_text())
    assert {name: set(of) for name, of in ours.items()} == {n: set(of) for n, of in theirs.items()}
    for name in ("action", "next.reward", "index", "observation.images.wrist"):
        for figure in ("min", "max", "mean", "count"):
            np.testing.assert_allclose(ours[name][figure], theirs[name][figure], 1e-5)
    actions = before.rows["action"].astype(float)
    np.testing.assert_allclose(ours["action"]["std"], actions.std(0))
    np.testing.assert_allclose(ours["action"]["q10"], np.quantile(actions, 0.1, axis=0))
    wrist = before.rows["observation.images.wrist"] / 255
    assert np.allclose(ours["observation.images.wrist"]["std"], wrist.std((0, 1, 2))[:, None, None])


def test_any_store_with_episodes_is_exported(robot, tmp_path, monkeypatch):
    from tdstore._formats import lerobot_export

    monkeypatch.setattr(lerobot_export, "_VIDEO_FILE_SECONDS", 0.45)
    monkeypatch.setattr(lerobot_export, "_DATA_FILE_MB", 0)
    path, rows = robot
    tdstore.export_data(path, tmp_path / "out", format="lerobot", fps=20)
    assert len(list(tmp_path.glob("out/videos/observation.image/*/*.mp4"))) == 2
    listed = pq.read_table(tmp_path / "out/meta/episodes/chunk-000/file-000.parquet")
    assert listed["dataset_to_index"].to_pylist() == [4, 10, 15]
    assert listed["data/file_index"].to_pylist() == [0, 1, 2]
    found = imported(tmp_path / "out", jpeg=[])
    assert error_of(found.rows["observation.image"], rows["observation"]["image"]) < 3
    assert np.array_equal(found.rows["observation.state"], rows["observation"]["state"])
    assert (found.rows["task"], found.lengths, found.attrs["fps"]) == (rows["task"], [4, 6, 5], 20)


def test_an_export_says_what_it_needs_and_what_it_replaces(path, tmp_path):
    frames = photos(3, 17, 21)
    with tdstore.open(path, "x", output="numpy") as store:
        store.add_episode({"top": frames.transpose(0, 3, 1, 2), "timestamp": np.arange(3.0)})
    np.save(tmp_path / "x.npy", frames)
    assert "needs episodes" in refusal(
        "export", tmp_path / "x.npy", tmp_path / "out", "--format=lerobot"
    )
    assert "--fps" in refusal("export", path, tmp_path / "out", "--format", "lerobot")
    with pytest.raises(tdstore.ArgumentError, match="frame rate"):
        tdstore.export_data(path, tmp_path / "out", format="lerobot", fps=0)
    with pytest.warns(tdstore.StoreWarning, match="replaced the values of 'timestamp'"):
        tdstore.export_data(path, tmp_path / "out", format="lerobot", fps=29.97)
    assert error_of(imported(tmp_path / "out", jpeg=[]).rows["top"], frames) < 3


def test_numbers_stay_numbers_and_nan_in_the_statistics_is_named(path, tmp_path):
    rows = {"map": photos(2), "grid": photos(2, 7, 7), "x": np.array([1, np.inf])}
    with tdstore.open(path, "x", output="numpy") as store:
        store.add_episode(rows)
        store.attrs.update(fps=10, lerobot={"features": {"map": {"dtype": "uint8"}}})
    with pytest.warns(tdstore.StoreWarning, match="'x' has NaN or an infinity"):
        tdstore.export_data(path, tmp_path / "out", format="lerobot")
    assert_same(imported(tmp_path / "out", keys=list(rows)).rows, rows)


@pytest.mark.parametrize("path", ["../{video_key}.mp4", "/etc/passwd", "{video_key}/../../x"])
def test_a_path_that_leaves_the_folder_is_refused(dataset, path):
    folder, _ = dataset
    edit_info(folder, video_path=path)
    with pytest.raises(tdstore.UnsupportedError, match="points outside itself"):
        imported(folder)


def test_a_video_that_is_missing_or_is_a_playlist(dataset, tmp_path):
    folder, _ = dataset
    file = min(folder.glob("videos/**/*.mp4"))
    shutil.move(file, file.with_name("other.mp4"))
    with pytest.raises(tdstore.SchemaError, match=f"{file.name}' is missing.*exclude="):
        imported(folder)
    assert imported(folder, exclude=[TOP]).lengths == [5, 3, 7]
    file.write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(tdstore.CorruptError, match=file.name):
        imported(folder)


def test_a_video_that_is_too_short_is_named(robot, tmp_path):
    cli("export", robot[0], tmp_path / "out", "--format", "lerobot")
    file = next(tmp_path.glob("out/videos/**/*.mp4"))
    cli("show", robot[0], "--video", file, "--force", "--rows", ":1")
    with pytest.raises(tdstore.CorruptError, match=r"no frame at 0\.100 s"):
        imported(tmp_path / "out", jpeg=[])


def test_no_codec_is_left_to_hang_a_forked_worker(dataset, robot, tmp_path):
    gc.collect()
    gc.disable()
    try:
        imported(dataset[0], jpeg=[])
        tdstore.export_data(robot[0], tmp_path / "out", format="lerobot")
        open_files = [link.resolve() for link in Path("/proc/self/fd").iterdir()]
        assert not [file for file in open_files if file.suffix == ".mp4"]
        # An error's traceback can keep a video open.
        frames = video.Frames(10)
        frames.at(next(dataset[0].glob("videos/**/*.mp4")), 0)
        cycle = [frames]
        cycle.append(cycle)
        del frames, cycle
        with running(gc.collect, []):
            pass
    finally:
        gc.enable()


def decoded(path):
    with av.open(path) as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        return np.array(frames), file.streams.video[0].average_rate


def test_show_writes_an_episodes_cameras_side_by_side(path, tmp_path):
    colour = photos(7, 128, 64)
    depth = np.linspace(-5, 5, 7)[:, None, None] + np.zeros((7, 43, 43))
    with tdstore.open(path, "x", output="numpy", jpeg=["colour"]) as store:
        store.attrs["fps"] = 12
        store.extend({"colour": colour, "depth": depth, "done": np.isin(np.arange(7), [1, 4])})
    file = tmp_path / "episode.mp4"
    said = cli_json("show", path, "--video", file, "--episode", "2")
    frames, fps = decoded(file)
    assert (said["frames"], said["height"], said["width"]) == frames.shape[:3] == (3, 130, 194)
    assert fps == 12
    assert error_of(frames[:, :128, :64], contents(path).rows["colour"][2:5]) < 5
    assert np.allclose(frames[:, 64, 128, 0], [0, 128, 255], atol=4)

    assert "--force" in refusal("show", path, "--video", file)
    said = cli_json("show", path, "--video", file, "--force", "--fps", "5", "--keys", "colour")
    assert (said["episode"], said["width"], decoded(file)[1]) == (5, 64, 5)
    assert "an image is" in refusal("show", path, "--video", file, "--keys", "done")
