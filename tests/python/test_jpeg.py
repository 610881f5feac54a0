"""JPEG keys, with Pillow as the other encoder and decoder."""

import io
import pickle

import numpy as np
import pytest
from helpers import files_of, flip_bit, running
from PIL import Image

import tdstore

HEIGHT, WIDTH = 40, 56


def picture(number):
    """Smooth, with a little noise, and different in each channel."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    waves = [np.sin(x / 9 + number), np.cos(y / 7 + number / 3), np.sin((x + y) / 11 - number)]
    noise = np.random.default_rng(number).normal(0, 2, (HEIGHT, WIDTH, 3))
    return (np.stack(waves, -1) * 100 + 128 + noise).astype(np.uint8)


def pictures(numbers):
    return np.stack([picture(number) for number in numbers])


def to_file(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **{"quality": 90} | options)
    return file.getvalue()


def decoded(file):
    return np.asarray(Image.open(io.BytesIO(file)))


def assert_near(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 4


def create(path, mode="x", **options):
    return tdstore.open(path, mode, output="numpy", **{"jpeg": ["image"]} | options)


def files_in(store):
    return store.get(store.ids, decode=False)["image"]


LAYOUTS = {
    "last": (lambda frames: frames[0], 1, {}),
    "first": (lambda frames: frames[0].transpose(2, 0, 1), 1, {}),
    "gray": (lambda frames: frames[0, ..., 0], 1, {}),
    "gray last": (lambda frames: frames[0, ..., :1], 1, {}),
    "gray first": (lambda frames: frames[:1, ..., 0], 1, {}),
    "stack, last": (lambda frames: frames, 4, {}),
    "stack, first": (lambda frames: frames.transpose(0, 3, 1, 2), 4, {}),
    "stack of two by two": (lambda frames: frames.reshape(2, 2, HEIGHT, WIDTH, 3), 4, {}),
    "gray stack": (lambda frames: frames[..., 0], 4, {}),
    "three gray frames": (lambda frames: frames[:3, ..., 0], 3, {"frame_stack": {"image": 3}}),
    "joined channels": (
        lambda frames: frames.transpose(0, 3, 1, 2).reshape(12, HEIGHT, WIDTH),
        4,
        {"frame_stack": {"image": 4}},
    ),
}


@pytest.mark.parametrize("output", ["numpy", "torch"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_comes_back_and_its_files_can_be_written_again(layout, output, tmp_path):
    arrange, frames, options = LAYOUTS[layout]
    rows = np.stack([arrange(pictures(range(n, n + 4))) for n in range(3)])
    options |= {"jpeg": ["image"], "output": output}
    with (
        tdstore.open(tmp_path / "a", "x", **options) as store,
        tdstore.open(tmp_path / "b", "x", example={"image": rows[0]}, **options) as other,
    ):
        store.extend({"image": rows[:2]})
        store.add({"image": rows[2]})
        read = np.asarray(store[:]["image"])
        assert_near(read, rows)
        stored = store.get([0, 1, 2], decode=False)
        files = np.array(stored["image"], object).reshape(3, -1)
        assert files.shape == (3, frames)
        assert {decoded(file).shape[:2] for file in files.flat} == {(HEIGHT, WIDTH)}
        other.extend(stored)
        other.add(store.get(1, keep_shape=True, decode=False))
        assert np.array_equal(other[:]["image"], read[[0, 1, 2, 1]])


def test_a_read_gives_what_another_decoder_gives_and_quality_counts(tmp_path):
    sizes = []
    for quality in (50, 90, 100):
        with create(tmp_path / str(quality), jpeg={"image": quality}) as store:
            store.extend({"image": pictures(range(5))})
            files = files_in(store)
            assert np.abs(store[:]["image"].astype(int) - list(map(decoded, files))).max() <= 1
            sizes.append(sum(map(len, files)))
            assert store.usage()["image"].stored_bytes == sizes[-1] + 5 * 16
    assert sizes == sorted(set(sizes))


def test_files_are_stored_as_they_are_and_may_fix_the_schema(path):
    files = [
        to_file(picture(0)),
        to_file(picture(1), progressive=True, subsampling=0),
        to_file(picture(2)) + bytes(100),  # as ALOHA pads them
        to_file(picture(3)[..., 0]),
    ]
    with create(path) as store:
        store.add({"image": files[0], "n": 0})
        store.extend({"image": files[1:], "n": [1, 2, 3]})
        store.add({"image": picture(4), "n": 4})
        assert files_in(store)[:4] == files
        expected = pictures(range(5))
        expected[3] = expected[3, ..., :1]
        assert_near(store[:]["image"], expected)
    with tdstore.open(path) as store:
        assert store.verify().ok


def test_a_mask_over_streams_keeps_the_right_files(path):
    files = [to_file(picture(n)) for n in range(3)]
    with create(path) as store:
        store.extend_streams({"image": files, "done": [False] * 3}, valid=[True, False, True])
        assert files_in(store) == files[::2]


def test_files_keep_their_places_in_every_form_of_write(tmp_path):
    files = [to_file(picture(n)) for n in range(6)]
    grid = [files[:3], files[3:]]
    with create(tmp_path / "single", example={"image": files[0], "n": 0}) as store:
        store.extend_streams({"image": grid, "n": np.zeros((2, 3), int)})
        store.add_episode({"image": files[1], "n": [0, 0]})
        assert files_in(store) == files + [files[1]] * 2
        with create(tmp_path / "floats", jpeg=(), dtypes={"image": np.float32}) as floats:
            floats.extend_from(store)
            assert np.array_equal(floats[:]["image"], store[:]["image"])
    with create(tmp_path / "stacks") as store:
        store.add({"image": grid})
        with pytest.raises(tdstore.SchemaError, match=r"\[3, 2\], but needs .* \[2, 3\]"):
            store.add({"image": [files[:2], files[2:4], files[4:]]})
        assert files_in(store) == [grid]


def with_size(file, height, width):
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + height.to_bytes(2, "big") + width.to_bytes(2, "big") + file[at + 4 :]


GOOD = to_file(picture(0))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (GOOD[:-200], "damaged"),
        (GOOD[:100], "damaged"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "not a JPEG file"),
        (b"", "empty"),
        ("a cup", "neither an image nor bytes"),
        (None, "neither an image nor bytes"),
        (to_file(picture(0)[:32]), "32 high, 56 wide and in colour, but the key's frames are 40"),
        (with_size(GOOD, 65000, 65000), "65000 high"),
        (GOOD + bytes(2 << 20), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_a_bad_file_names_its_key_and_writes_nothing(value, message, path):
    with create(path, capacity=2, flush_interval=None) as store:
        store.extend({"image": [GOOD, GOOD]})
        before = files_of(path)
        with pytest.raises(tdstore.SchemaError, match=f"frame 1 of key 'image'.*{message}"):
            store.extend({"image": [GOOD, value]})
        assert files_of(path) == before


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (with_size(GOOD, 65000, 65000), "at most 67108864"),
        (GOOD[:-200], "damaged"),
        (np.zeros((8, 8, 3), np.float32), "is float32; scale it"),
        (np.zeros((20, 20, 4), np.uint8), r"one or three channels.*\[20, 20, 4\]"),
        (np.zeros(300, np.uint8), "one or three channels"),
        (np.zeros((0, 20, 3), np.uint8), "from 1 to 65500"),
        ({"left": picture(0)}, "name each key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "value",
)
def test_a_first_write_that_holds_no_images_is_refused(value, message, path):
    with create(path) as store:
        with pytest.raises(tdstore.SchemaError, match=f"'image'.*{message}"):
            store.add({"image": value})
        assert store.add({"image": picture(0)}) == 0


def test_other_mistakes_say_what_to_do(path):
    with pytest.raises(tdstore.ArgumentError, match="from 1 to 100, not 0"):
        create(path, jpeg={"image": 0})
    with create(path) as store:
        store.add({"image": picture(0)[..., 0]})
        with pytest.raises(
            tdstore.SchemaError, match=r"in colour, but the key's frames are .* gray"
        ):
            store.add({"image": GOOD})
        with pytest.raises(tdstore.SchemaError, match="as bytes, not as an array"):
            store.add({"image": np.frombuffer(GOOD, np.uint8)})
        with pytest.raises(
            tdstore.SchemaError, match=r"shape \[2\], but needs them in the shape \[\]"
        ):
            store.add({"image": [GOOD, GOOD]})
    create(path, "a").close()
    for options in ({"jpeg": {"image": 80}}, {"jpeg": (), "compress": ["image"]}):
        with pytest.raises(tdstore.SchemaError, match="was not created with that"):
            create(path, "a", **options)


@pytest.mark.parametrize("as_files", [False, True])
def test_a_frame_is_stored_once_and_keys_of_other_layouts_do_not_share_it(as_files, path):
    def stack(first):
        frames = pictures(range(first, first + 2))
        return list(map(to_file, frames)) if as_files else frames

    example = {"image": pictures([0, 1]), "next": {"image": pictures([0, 1])}}
    example["planes"] = example["image"].transpose(0, 3, 1, 2)
    options = {"dedup": ["image"], "frame_stack": {"image": 2, "planes": 2}}
    with create(path, jpeg=["image", "planes"], example=example, **options) as store:
        for n in range(20):
            planes = stack(n) if as_files else stack(n).transpose(0, 3, 1, 2)
            store.add({"image": stack(n), "next": {"image": stack(n + 1)}, "planes": planes})
        batch = store[:]
        assert_near(batch["image"][:, 0], pictures(range(20)))
        assert np.array_equal(batch["image"][1:], batch["next"]["image"][:-1])
        assert np.array_equal(batch["planes"], batch["image"].transpose(0, 1, 4, 2, 3))
        files = store.get(store.ids, decode=False)
        distinct = {file for row in files["image"] + files["next"]["image"] for file in row}
        usage = store.usage()
        stored = usage["image"].stored_bytes + usage["next", "image"].stored_bytes
        assert (len(distinct), stored) == (22, sum(map(len, distinct)) + 80 * 16)


def test_no_copy_encodes_a_frame_again(tmp_path):
    path = tmp_path / "store"
    with create(path, capacity=8) as store:
        store.extend({"image": pictures(range(8)), "n": np.arange(8)})
        files = files_in(store)
        store.snapshot(tmp_path / "snapshot")
        store.resize(20)
        store.add_key("ok", True)
        store.drop_key("ok")
        store.rename_key("image", "camera")
        store.rename_key("camera", "image")
        with create(tmp_path / "merged", jpeg={"image": 30}) as merged:
            merged.add({"image": files[0], "n": 0})
            merged.extend_from(store.subset(where=[("n", ">", 0)]))
        with create(tmp_path / "adopted", jpeg=()) as adopted:
            adopted.extend_from(store)
        with create(tmp_path / "raw", jpeg=(), example=store[0]) as raw:
            raw.extend_from(store)
            assert np.array_equal(raw.view()["image"], store[:]["image"])
    tdstore.recover(path, tmp_path / "recovered")
    tdstore.import_data(path, tmp_path / "imported", end_keys=[])
    for name in ("store", "snapshot", "merged", "adopted", "recovered", "imported"):
        with tdstore.open(tmp_path / name, output="numpy") as copy:
            assert files_in(copy) == files, name
    create(path, "a").close()


def test_windows_statistics_and_allocated_rows(path):
    with create(path) as store:
        store.add_episode({"image": pictures(range(6)), "n": np.arange(6)})
        frames = store[:]["image"]
        sampler = tdstore.UniformSampler(store, 32, windows={"image": [-1, 0]})
        batch = pickle.loads(pickle.dumps(sampler)).sample()
        assert np.array_equal(batch["image"], frames[np.maximum(batch["n"][:, None] + [-1, 0], 0)])
        mean = store.stats(["image"], channel_axis={"image": -1})["image"]["mean"]
        assert np.allclose(np.ravel(mean), frames.mean((0, 1, 2)))
        store.allocate(1)
        assert not store[-1]["image"].any() and not decoded(files_in(store)[-1]).any()


def test_a_damaged_frame_is_an_error_that_verify_explains(path):
    with create(path) as store:
        store.extend({"image": pictures(range(3))})
        offset = len(files_in(store)[0])
    flip_bit(path / ".tdstore" / "segment.0", offset)
    with tdstore.open(path) as store:
        with pytest.raises(tdstore.CorruptError, match="'image' of row 1"):
            store[:]
        assert [problem.ids for problem in store.verify().problems] == [range(1, 2)]


def lap_the_ring(path):
    with tdstore.open(path, "r+", flush_interval=None) as store:
        files = [to_file(picture(n)) for n in range(7)]
        for n in range(3000):
            store.add({"image": files[n % 7], "n": n % 7})


def test_frames_that_are_evicted_while_they_are_decoded_never_show(path):
    with create(path, capacity=16) as store:
        store.extend({"image": [to_file(picture(n)) for n in range(7)], "n": np.arange(7)})
        expected = store[:]["image"]
        with running(lap_the_ring, [path]) as (writer,):
            while writer.is_alive():
                batch = store.sample(32)
                assert np.array_equal(batch["image"], expected[batch["n"]])
