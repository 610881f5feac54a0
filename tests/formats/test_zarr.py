import json
import pickle

import numpy as np
import pytest
import zarr
from command import cli, cli_json
from samples import assert_same, contents, flat, imported, photos, steps

import tdstore

VERSIONS = [2] if zarr.__version__.startswith("2.") else [2, 3]


def write(path, arrays, version=VERSIONS[-1]):
    options = {"zarr_format": version} if len(VERSIONS) > 1 else {}
    root = zarr.open_group(str(path), mode="w", **options)
    for name, array in flat(arrays).items():
        dtype = str if isinstance(array, list) else array.dtype
        array = np.asarray(array, object if dtype is str else None)
        chunks = (4, *array.shape[1:])
        zarr.create(
            array.shape, chunks=chunks, dtype=dtype, store=root.store, path=name, **options
        )[:] = array
    return root


@pytest.mark.parametrize("version", VERSIONS)
def test_diffusion_policys_layout(tmp_path, version):
    rows = steps(0, 10) | {"img": photos(10), "said": [*"abcdefghié"]}
    arrays = {"data": rows, "meta/episode_ends": np.array([3, 3, 4, 10])}
    write(tmp_path / "pusht.zarr", arrays, version).attrs["fps"] = 10
    found = imported(tmp_path / "pusht.zarr")
    assert_same(found.rows, rows)
    assert (found.lengths, found.attrs) == ([3, 1, 6], {"fps": 10})
    info = cli_json("info", tmp_path / "pusht.zarr")
    assert (info["kind"], info["rows"], info["episodes"]) == ("zarr", 10, 3)


def test_ends_that_do_not_fit_the_rows_are_refused(tmp_path):
    write(tmp_path / "a", {"data": steps(0, 10), "meta/episode_ends": np.array([3, 8])})
    with pytest.raises(tdstore.SchemaError, match="episode_ends counts 8 rows"):
        imported(tmp_path / "a")
    write(tmp_path / "a", {"data": steps(0, 10), "meta/episode_ends": np.array([11, 10])})
    with pytest.raises(tdstore.CorruptError, match="rising order"):
        imported(tmp_path / "a")


def test_an_array_that_lost_its_hidden_file_is_named(tmp_path):
    write(tmp_path / "a", {"data": steps(0, 4), "meta/episode_ends": np.array([4])}, 2)
    (tmp_path / "a/data/obs/pos/.zarray").unlink()
    with pytest.warns(tdstore.StoreWarning, match="obs/pos' is left out"):
        assert list(imported(tmp_path / "a").rows) == ["actions"]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_the_pickle_codec_is_never_run(tmp_path):
    rows = steps(0, 4) | {"done": np.arange(4) == 3}
    write(tmp_path / "a", rows | {"infos": np.zeros(4)}, 2)
    file = tmp_path / "a/infos/.zarray"
    changes = {"compressor": None, "filters": [{"id": "pickle", "protocol": 5}]}
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    (tmp_path / "a/infos/0").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(tdstore.SchemaError, match=r"'infos'.*never opened"):
        imported(tmp_path / "a")
    assert_same(imported(tmp_path / "a", exclude=["infos"]).rows, rows)
    assert not (tmp_path / "ran").exists()


def test_an_export_has_whole_episodes_and_their_ends(robot, tmp_path):
    path, rows = robot
    dest = tmp_path / "out.zarr"
    tdstore.export_data(path, dest)
    root = zarr.open_group(str(dest), mode="r")
    assert root["meta/episode_ends"][:].tolist() == [4, 10, 15]
    assert root["data/task"][:].tolist() == rows["task"]
    assert np.array_equal(root["data/observation/image"][:], rows["observation"]["image"])
    found = imported(dest)
    assert_same(found.rows, rows)
    assert (found.lengths, found.attrs) == ([4, 6, 5], contents(path).attrs)

    with pytest.raises(FileExistsError, match="it exists"):
        tdstore.export_data(path, dest)
    with pytest.raises(FileExistsError, match="it is a Zarr group"):
        tdstore.export_data(path, dest, format="lerobot", overwrite=True)
    cli("export", path, dest, "--force", "--where", "action != 2")
    assert imported(dest).lengths == [2, 1, 2, 3, 3]  # which end wherever a step is left out
