"""Data for the tests of formats, and ways to compare what comes back."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

import tdstore


class Imported(NamedTuple):
    rows: dict  # by the command line's name of each key
    lengths: list | None  # of the episodes
    attrs: dict


def flat(rows, prefix=""):
    found = {}
    for name, value in rows.items():
        is_group = isinstance(value, dict)
        found |= flat(value, f"{prefix}{name}/") if is_group else {prefix + name: value}
    return found


def contents(path):
    with tdstore.open(path, output="numpy") as store:
        try:
            lengths = [episode.length for episode in store.episodes]
        except tdstore.SchemaError:
            lengths = None
        return Imported(flat(store[:]), lengths, dict(store.attrs))


def imported(source, **options):
    dest = (source[0] if isinstance(source, list) else source).with_name("imported")
    tdstore.import_data(source, dest, overwrite=True, **options)
    return contents(dest)


def assert_same(found, expected):
    """In keys, dtypes, shapes and bits."""
    expected = flat(expected)
    assert sorted(found) == sorted(expected)
    for name, rows in expected.items():
        assert _described(found[name]) == _described(rows), name


def _described(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return [*map(_described, value)] if isinstance(value, list) else (type(value), value)


def photos(count, height=32, width=48):
    """Smooth, so that a lossy codec changes little, and each unlike the others."""
    y, x = np.mgrid[:height, :width]
    planes = [(2 * x + 9 * i, 3 * y + 40, 0 * x + 230 - 12 * i) for i in range(count)]
    return np.array([np.stack(channels, -1) for channels in planes], np.uint8)


def error_of(found, expected):
    """The mean error of the worst frame."""
    assert found.shape == expected.shape
    return np.abs(found.astype(int) - expected).mean((1, 2, 3)).max()


def jpeg_file(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=50)
    return file.getvalue()


def stored_files(path, *key):
    with tdstore.open(path, output="numpy") as store:
        return flat(store.get(np.arange(len(store)), decode=False))["/".join(key)]


def steps(first, count):
    numbers = np.arange(first, first + count)
    return {
        "obs": {"pos": np.stack([numbers, -numbers], 1).astype(np.float32)},
        "actions": numbers[:, None] / 4,
    }


def joined(parts):
    parts = [flat(part) for part in parts]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
