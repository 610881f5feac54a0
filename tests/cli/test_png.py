import numpy as np
import pytest
from command import cli, cli_json, refusal
from PIL import Image

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (3, 50, 60, 3), dtype=np.uint8)
GREY = COLOUR[..., :1].repeat(3, -1)


def draw(folder, *options, **arrays):
    np.savez(folder / "rows.npz", **arrays)
    cli("show", folder / "rows.npz", "--png", folder / "sheet.png", "--force", *options)
    return np.asarray(Image.open(folder / "sheet.png"))


def place_of(picture, sheet):
    height, width = picture.shape[:2]
    corners = np.argwhere((sheet == picture[0, 0]).all(-1)).tolist()
    found = [c for c in corners if np.array_equal(sheet[c[0] :, c[1] :][:height, :width], picture)]
    return found[0] if found else None


@pytest.mark.parametrize(
    ("stored", "pictures"),
    [
        (COLOUR, COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), COLOUR),
        (COLOUR.astype(np.float32) / 255, COLOUR),
        (COLOUR[..., 0], GREY),
        (np.stack([*COLOUR[..., 0], COLOUR[0, ..., 1]])[None], GREY),
    ],
    ids=["channels last", "channels first", "floats", "grey", "four stacked frames"],
)
def test_every_picture_is_on_the_sheet_in_order(tmp_path, stored, pictures):
    sheet = draw(tmp_path, pixels=stored, action=np.ones((len(stored), 6)))
    places = [place_of(picture, sheet) for picture in pictures]
    assert None not in places
    assert places == sorted(places)


def test_rows_are_chosen_and_nan_stands_out(tmp_path):
    floats = COLOUR.astype(np.float32)
    floats[2, 5:9, 5:8] = np.nan
    sheet = draw(tmp_path, "--rows", "1:", pixels=floats)
    assert (place_of(COLOUR[0], sheet), bool(place_of(COLOUR[1], sheet))) == (None, True)
    assert (sheet == [255, 0, 255]).all(-1).sum() == 12


def test_refusals(tmp_path, ring):
    draw(tmp_path, grid=RANDOM.normal(size=(2, 8, 8)))
    command = ["show", tmp_path / "rows.npz", "--png", tmp_path / "sheet.png"]
    assert "--force" in refusal(*command)
    assert cli_json(*command, "--force")["keys"][0]["black"] < 0
    assert "no key looks like an image" in refusal("show", ring.path, "--png", tmp_path / "no.png")
    assert "'obs'" in refusal("show", ring.path, "--png", tmp_path / "no.png", "-k", "obs")
    assert not (tmp_path / "no.png").exists()
