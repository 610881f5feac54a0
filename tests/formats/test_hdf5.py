import pickle

import h5py
import ml_dtypes
import numpy as np
import pytest
from command import cli, cli_json, refusal
from samples import (
    assert_same,
    contents,
    error_of,
    flat,
    imported,
    joined,
    jpeg_file,
    photos,
    steps,
    stored_files,
)

import tdstore


def write(path, arrays, attrs=None, **options):
    with h5py.File(path, "w") as file:
        for name, array in flat(arrays).items():
            file.create_dataset(name, data=array, **(options if np.ndim(array) else {}))
        for name, values in (attrs or {}).items():
            file[name].attrs.update(values)
    return path


def test_d4rls_flat_arrays_and_their_flags(tmp_path):
    count = 70_000  # several blocks, which end in the middle of chunks of rows
    rows = {
        "observations": np.random.default_rng(0).normal(size=(count, 11)).astype(np.float32),
        "actions": np.arange(count, dtype=np.int16)[:, None],
        "terminals": np.arange(count) == 99,
        "timeouts": np.arange(count) % 35_000 == 34_999,
        "infos": {"qpos": np.arange(2.0 * count).reshape(count, 2)},
    }
    extra = {"metadata/policy/bias": np.ones(3), "metadata/iteration": 7}
    source = write(tmp_path / "d4rl.hdf5", rows | extra, {"/": {"env": "hopper"}}, compression=1)
    with pytest.warns(tdstore.StoreWarning, match="kept in the store's attrs"):
        found = imported(source)
    assert_same(found.rows, rows)
    assert found.lengths == [100, 34_900, 35_000]
    assert found.attrs == {
        "env": "hopper",
        "metadata/iteration": 7,
        "metadata/policy/bias": [1] * 3,
    }
    backwards = imported(source, keys=["actions"], rows=slice(None, None, -7), end_keys=None)
    assert_same(backwards.rows, {"actions": rows["actions"][::-7]})


def test_robomimics_groups_are_the_episodes_whatever_their_flags_say(tmp_path):
    lengths = [3 + i % 4 for i in range(12)]
    demos = [steps(10 * i, n) | {"dones": 1 * (np.arange(n) >= 1)} for i, n in enumerate(lengths)]
    arrays = {"data": {f"demo_{i}": demo for i, demo in enumerate(demos)}}
    attrs = {f"data/demo_{i}": {"num_samples": n, "seed": i} for i, n in enumerate(lengths)}
    attrs["data"] = {"env_args": '{"env_name": "Lift"}'}
    masks = {"mask/valid": np.array([b"demo_1", b"demo_10"])}
    source = write(tmp_path / "demo.hdf5", arrays | masks, attrs)
    with pytest.warns(tdstore.StoreWarning, match="mask/valid"):
        found = imported(source)
    assert_same(found.rows, joined(demos))
    assert found.lengths == lengths
    assert found.attrs == {
        "env_args": '{"env_name": "Lift"}',
        "seed": list(range(12)),
        "mask/valid": ["demo_1", "demo_10"],
    }
    assert imported(source, exclude=["mask"], rows=slice(5, 11)).lengths == [2, 4]
    listed = cli_json("episodes", source)["episodes"]
    assert [(e["length"], e["complete"]) for e in listed] == [(n, True) for n in lengths]
    # A merge must not let the first source's flags split these episodes.
    np.savez(tmp_path / "first.npz", **flat(steps(0, 4)), dones=np.array([0, 1, 0, 1]))
    assert imported([tmp_path / "first.npz", source], exclude=["mask"]).lengths == [2, 2, *lengths]
    with pytest.warns(tdstore.StoreWarning, match="by_episode=True"):
        tdstore.export_data(source, tmp_path / "out.npz", exclude=["mask"])


def aloha_episode(path, frames, first):
    files = [jpeg_file(frame) for frame in frames]
    padded = np.zeros((len(files), max(map(len, files)) + 9), np.uint8)
    for row, file in zip(padded, files, strict=True):
        row[: len(file)] = np.frombuffer(file, np.uint8)
    numbers = np.arange(first, first + len(files), dtype=np.float32)[:, None]
    arrays = {"observations": {"qpos": numbers, "images": {"top": padded}}, "action": -numbers}
    lengths = {"compress_len": np.array([[*map(len, files)]], np.float32)}
    write(path, arrays | lengths, {"/": {"sim": False, "compress": True}})
    return files


def test_alohas_files_keep_their_jpeg_bytes(tmp_path):
    folder = tmp_path / "task"
    folder.mkdir()
    frames = photos(9)
    parts = {2: (0, 4), 9: (4, 5), 10: (5, 9)}
    files = [
        file
        for number, (start, stop) in parts.items()
        for file in aloha_episode(folder / f"episode_{number}.hdf5", frames[start:stop], start)
    ]
    (folder / "._episode_2.hdf5").write_text("macOS")
    key = "observations/images/top"
    found = imported(folder)
    assert found.lengths == [4, 1, 4]
    assert found.attrs == {"sim": False, "compress": True}
    assert sorted(found.rows) == ["action", key, "observations/qpos"]
    assert found.rows["action"][:, 0].tolist() == [-i for i in range(9)]
    assert error_of(found.rows[key], frames) < 4
    assert stored_files(tmp_path / "imported", key) == files

    # Without JPEG, and to the commands, they are the same pixels.
    assert_same(imported(folder, jpeg=[]).rows, found.rows)
    assert isinstance(stored_files(tmp_path / "imported", key), np.ndarray)
    cli("diff", folder, tmp_path / "imported")
    one_by_one = [folder / f"episode_{number}.hdf5" for number in (2, 10)]
    assert imported(one_by_one, rename={("observations", "images"): "cameras"}).lengths == [4, 4]
    assert stored_files(folder / "imported", "cameras/top") == files[:4] + files[5:]

    with h5py.File(folder / "episode_10.hdf5", "r+") as file:
        file[key][2, 200:] = 0
    with pytest.raises(tdstore.SchemaError, match=key):
        imported(folder)
    with pytest.raises(tdstore.CorruptError, match=key):
        imported(folder, jpeg=[])


def test_an_attribute_that_is_left_out_is_named(path, tmp_path):
    attrs = {"/": {"task": "all", "robot": "arm"}, "demo_0": {"task": "pick", "robot": "arm"}}
    with pytest.warns(tdstore.StoreWarning, match="attribute 'task' is left out"):
        found = imported(write(tmp_path / "in.h5", {"demo_0": steps(0, 2)}, attrs))
    assert found.attrs == attrs["/"]
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(steps(0, 2))
        store.attrs["tdstore"] = 1
    with pytest.warns(tdstore.StoreWarning, match="attribute 'tdstore' is left out"):
        tdstore.export_data(path, tmp_path / "out.h5")


def test_a_folder_of_exports_comes_back(path, tmp_path):
    rows = {"action": np.ones(4, ml_dtypes.bfloat16), "said": ["a", None, None, "b"]}
    rows |= {"episode_0": {"x": np.arange(4)}, "done": np.arange(4) % 2 == 1}
    with tdstore.open(path, "x", output="numpy") as store:
        store.extend(rows)
        store.attrs["joints"] = ["x", "y"]
    (tmp_path / "parts").mkdir()
    for start in (0, 2):
        tdstore.export_data(path, tmp_path / f"parts/{start}.h5", rows=slice(start, start + 2))
    found = imported(tmp_path / "parts")
    assert_same(found.rows, rows)
    assert (found.lengths, found.attrs) == ([2, 2], {"joints": ["x", "y"]})


def test_hdf5s_kinds_of_array(tmp_path):
    with h5py.File(tmp_path / "kinds.h5", "w") as file:
        file["action"] = np.array([1, 2, 3], ">i4")
        file["done"] = np.array([False, False, True])
        file["text"] = ["é", "", "c"]
        file["fixed"] = np.array([b"ab", b"\xff", b""])
        file["language"] = "one for all"
        file["record"] = np.array([(1, [2, 3])] * 3, [("a", "u1"), ("b", "f4", 2)])
        file.create_dataset("tokens", 3, h5py.vlen_dtype("i2"))[:] = [[1], [], [2, 3]]
        file["same"] = h5py.SoftLink("/action")
        file["loop/back"] = file["/"]
    expected = {
        "action": np.int32([1, 2, 3]),
        "same": np.int32([1, 2, 3]),
        "done": np.array([False, False, True]),
        "text": ["é", "", "c"],
        "fixed": ["ab", b"\xff", ""],
        "language": ["one for all"] * 3,
        "record": {"a": np.uint8([1] * 3), "b": np.float32([[2, 3]] * 3)},
        "tokens": [np.int16([1]), np.int16([]), np.int16([2, 3])],
    }
    assert_same(imported(tmp_path / "kinds.h5").rows, expected)


@pytest.mark.parametrize("way", ["link", "soft link", "storage", "virtual"])
def test_a_file_that_points_outside_itself_is_refused(tmp_path, way):
    other = write(tmp_path / "other.h5", {"secret": np.arange(4, dtype=np.uint8)})
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["action"] = np.arange(4)
        if way.endswith("link"):
            file["z/far"] = h5py.ExternalLink(str(other), "/")
            if way == "soft link":
                file["a"] = h5py.SoftLink("/z/far/secret")
        elif way == "storage":
            file.create_dataset("far", 4, np.uint8, external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout(4, np.uint8)
            layout[:] = h5py.VirtualSource(other, "secret", 4)
            file.create_virtual_dataset("far", layout)
    with pytest.raises(tdstore.UnsupportedError, match=r"points outside itself.*far"):
        imported(tmp_path / "in.h5")
    assert not (tmp_path / "imported").exists()


def test_a_pickle_is_never_opened_and_damage_is_named(tmp_path):
    blob = np.void(pickle.dumps({"a": 1}))
    arrays = {"action": np.arange(3), "done": np.arange(3) == 2, "infos": np.array([blob] * 3)}
    source = write(tmp_path / "in.h5", arrays)
    with pytest.raises(tdstore.SchemaError, match=r"'infos'.*never opened"):
        imported(source)
    assert sorted(imported(source, exclude=["infos"]).rows) == ["action", "done"]
    source.write_bytes(source.read_bytes()[:700])
    with pytest.raises(tdstore.CorruptError, match=r"in\.h5"):
        imported(source)


def test_a_file_that_is_being_written_is_refused(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["action"] = np.arange(3)
        file.flush()
        assert "open for writing" in refusal("import", tmp_path / "in.h5", tmp_path / "out")


def test_an_export_opens_in_h5py_and_comes_back(robot, tmp_path):
    path, rows = robot
    with pytest.warns(tdstore.StoreWarning, match="by_episode=True"):
        tdstore.export_data(path, tmp_path / "mixed.h5")
    cli("export", path, tmp_path / "out.hdf5", "--by-episode")
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert file["task"].asstr()[:].tolist() == rows["task"]
        assert np.array_equal(file["observation/image"], rows["observation"]["image"])
        assert file.attrs["fps"] == 10
    found = imported(tmp_path / "out.hdf5")
    del found.rows["collector/traj_ids"]
    assert_same(found.rows, rows)
    assert (found.lengths, found.attrs) == ([4, 6, 5], contents(path).attrs)
