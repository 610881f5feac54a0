"""extend_from keeps episodes, priorities and stored bytes."""

import os
import random
import signal
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import FIXTURES, flip_bit, running
from tensordict import TensorDict

import tdstore

ENCODINGS = {"ragged": ["tokens"], "dedup": ["image"], "frame_stack": {"image": 2}}
ENCODINGS["compress"] = ["image"]


@pytest.fixture
def make(tmp_path):
    stores = []

    def make(name=None, **options):
        path = tmp_path / (name or str(len(stores)))
        stores.append(tdstore.open(path, "a", output="numpy", flush_interval=None, **options))
        return stores[-1]

    yield make
    for store in stores:
        store.close()


def stack(number):
    return np.stack([np.arange(512) // 64 + frame for frame in (number, number + 1)]).astype("u1")


def steps(numbers, done=()):
    """Every key of a step follows from its number."""
    return {
        "number": np.array(numbers),
        "image": np.stack([stack(number) for number in numbers]),
        "tokens": [np.arange(number % 4) + number for number in numbers],
        "task": [f"task {number}" for number in numbers],
        "next": {
            "image": np.stack([stack(number + 1) for number in numbers]),
            "done": np.array([number in done for number in numbers]),
        },
    }


def numbers_of(store):
    """Fails unless every row is whole."""
    if len(store) == 0:
        return []
    batch = store[:]
    numbers = batch["number"].tolist()
    wanted = steps(numbers)
    assert (batch["image"] == wanted["image"]).all()
    assert (batch["next"]["image"] == wanted["next"]["image"]).all()
    assert [row.tolist() for row in batch["tokens"]] == [row.tolist() for row in wanted["tokens"]]
    assert list(batch["task"]) == wanted["task"]
    return numbers


def episodes_of(store):
    return [
        (store.episode(one.id, keys=["number"])["number"].tolist(), one.ended_by, one.complete)
        for one in store.episodes
    ]


def segment_bytes(store):
    files = (store.path / ".tdstore").glob("segment.*")
    return b"".join(file.read_bytes() for file in sorted(files, key=lambda f: int(f.suffix[1:])))


@dataclass
class Episode:
    numbers: list
    ended_by: str = "writer"
    has_start: bool = True


def write_at_random(store, chance, first, count):
    """Returns the episodes, with the evicted steps too, and each step's priority."""
    episodes, streams, priorities = [], {}, {}
    number = first
    while number < first + count:
        stream, kind = chance.randrange(3), chance.random()
        numbers = list(range(number, number + chance.randint(1, 3)))
        if kind < 0.1 and stream in streams:
            store.end_episode(stream)
            streams.pop(stream).ended_by = "call"
            continue
        given = [float(chance.randint(1, 9)) for _ in numbers]
        if kind < 0.2:
            complete = chance.random() < 0.7
            store.add_episode(steps(numbers), priority=given, complete=complete)
            episodes.append(Episode(numbers, "call", complete))
        else:
            done = [one for one in numbers if chance.random() < 0.15]
            store.extend(steps(numbers, done), stream=stream, priority=given)
            for one in numbers:
                if stream not in streams:
                    streams[stream] = Episode([])
                    episodes.append(streams[stream])
                streams[stream].numbers.append(one)
                if one in done:
                    streams.pop(stream).ended_by = "flag"
        priorities.update(zip(numbers, given, strict=True))
        number += len(numbers)
    return episodes, priorities


def runs_of(episodes, kept):
    """Each run of consecutive steps that are kept is an episode."""
    runs = []
    for episode in episodes:
        for step, number in enumerate(episode.numbers):
            if number not in kept:
                continue
            if step == 0 or episode.numbers[step - 1] not in kept:
                runs.append(Episode([], has_start=episode.has_start and step == 0))
            runs[-1].numbers.append(number)
            if number == episode.numbers[-1]:
                runs[-1].ended_by = episode.ended_by
    return sorted(runs, key=lambda run: run.numbers[0])


@pytest.mark.parametrize("seed", range(40))
def test_a_copy_agrees_with_a_plain_model(make, seed):
    chance = random.Random(seed + 1000 * int(os.environ.get("TDSTORE_SEED", 0)))
    capacity = chance.choice([None, 3, 7, 50])
    dest = make(capacity=capacity, **chance.choice([{}, ENCODINGS, {"ragged": ["tokens"]}]))
    numbers, runs, priorities = [], [], {}
    for first in (0, 100):
        encodings = chance.choice([ENCODINGS, {"ragged": ["tokens"]}])
        source = make(capacity=chance.choice([None, 5, 30]), **encodings)
        episodes, given = write_at_random(source, chance, first, chance.randint(1, 70))
        priorities.update(given)
        share = chance.choice([1, 1, 0.8, 0.3])
        ids = [one for one in source.ids if chance.random() < share]
        kept = [first + one for one in ids]
        added = dest.extend_from(source if share == 1 else source.subset(ids=ids))
        assert added == range(len(numbers), len(numbers) + len(kept))
        numbers += kept
        runs += runs_of(episodes, set(kept))

    live = numbers[-capacity:] if capacity else numbers
    assert numbers_of(dest) == live
    assert not live or dest.priorities().tolist() == [priorities[number] for number in live]
    assert episodes_of(dest) == [
        (left, run.ended_by, run.has_start and left == run.numbers)
        for run in runs
        if (left := [number for number in run.numbers if number in live])
    ]
    dest.flush()
    assert dest.verify().ok


def test_no_window_or_transition_joins_steps_that_a_subset_parted(make):
    source, dest = make(), make()
    source.add_episode({"number": np.arange(30), "reward": np.ones(30), "done": np.zeros(30, bool)})
    dest.extend_from(source.subset(where=[("number", "not in", [7, 8, 19])]))
    assert [one.length for one in dest.episodes] == [7, 10, 10]
    batch = tdstore.UniformSampler(dest, 500, windows={"number": [0, 1, 2]}).sample()
    gaps = np.diff(batch["number"])
    assert (gaps == batch["window_mask"]["number"][:, 1:]).all() and (gaps == 0).any()
    assert (np.diff(tdstore.SliceSampler(dest, 200, 5).sample()["number"]) == 1).all()


def test_stored_bytes_are_copied_and_a_new_store_takes_the_encodings(make):
    source = make(**ENCODINGS)
    source.extend(steps(range(200)))
    dest = make()
    dest.extend_from(source)
    assert dest.schema == source.schema and numbers_of(dest) == list(range(200))
    assert segment_bytes(dest) == segment_bytes(source)
    assert len(segment_bytes(dest)) < 200 * 512 / 4
    tdstore.open(dest.path, **ENCODINGS).close()
    with pytest.raises(tdstore.SchemaError, match="frame_stack"):
        tdstore.open(dest.path, frame_stack={"image": 1})


@pytest.mark.parametrize("how", ["extend_from", "snapshot", "resize", "recover"])
def test_a_copy_never_encodes_a_piece_again(make, tmp_path, how):
    """The piece is one that this release would not have written, so encoding it anew would show."""
    xxhash = pytest.importorskip("xxhash")
    source = make(compress=["image"])
    source.add({"image": np.full(100, 7, np.uint8)})
    # A zstd frame of two run-length blocks, each of 50 sevens.
    frame = bytes.fromhex("28b52ffd20649201000793010007")
    folder = source.path / ".tdstore"
    assert segment_bytes(source) != frame
    with open(folder / "segment.0", "r+b") as segment:
        segment.write(frame)
    with open(folder / "references.1", "r+b") as references:
        hashed = xxhash.xxh3_64_intdigest(frame) & 0xFFFFFFFF
        references.write(np.array([0, 0, len(frame), hashed], "<u4").tobytes())
    source.flush()
    if how == "extend_from":
        make("copy").extend_from(source)
    elif how == "snapshot":
        source.snapshot(tmp_path / "copy")
    elif how == "recover":
        tdstore.recover(source.path, tmp_path / "copy")
    else:
        source.resize(5)
    copy = source if how == "resize" else make("copy")
    assert segment_bytes(copy) == frame and (copy[0]["image"] == 7).all()


def test_keys_are_renamed_cast_and_excluded(make):
    source = make()
    source.extend({"a": [1, 2], "b": [3, 4], "obs": {"x": [5, 6], "y": [7, 8]}, "junk": [0, 0]})
    dest = make(dtypes={"a": torch.float16}, exclude=["junk"])
    dest.extend_from(source, rename={"a": "b", "b": "a", "obs": ("next", "o"), ("obs", "y"): "y"})
    batch = dest[:]
    assert batch["a"].dtype == np.float16 and batch["a"].tolist() == [3, 4]
    assert batch["b"].tolist() == [1, 2] and batch["y"].tolist() == [7, 8]
    assert batch["next"]["o"]["x"].tolist() == [5, 6] and len(dest.schema) == 4


@pytest.mark.parametrize(
    ("row", "rename", "error", "words"),
    [
        ({"a": 0}, None, tdstore.SchemaError, "has no key 'b'.*rename="),
        ({"a": 0, "b": 0, "c": 0}, None, tdstore.SchemaError, "'c' of .* is not in .*add_key"),
        ({"a": 0, "b": [0, 0]}, None, tdstore.SchemaError, "'b' has shape"),
        ({"a": 0, "b": 0.5}, None, tdstore.SchemaError, "'b' is stored as int64"),
        ({"a": 0, "b": "text"}, None, tdstore.SchemaError, "'b' is stored as a tensor"),
        ({"a": 0, "b": 0}, {"c": "b"}, tdstore.MissingKeyError, "'c'"),
        ({"a": 0, "b": 0}, {"a": "b"}, tdstore.SchemaError, "'b' would be the name of two keys"),
    ],
)
def test_keys_that_do_not_fit_write_nothing(make, row, rename, error, words):
    source, dest = make(), make()
    source.add(row)
    dest.add({"a": 1, "b": 1})
    with pytest.raises(error, match=words):
        dest.extend_from(source, rename)
    assert dest.ids == range(1)


def test_a_stock_directory_brings_the_episodes_that_it_was_opened_with(make, tmp_path):
    run = torch.tensor([0, 1, 0, 1, 0, 1])
    TensorDict({"number": torch.arange(6), "run": run}, [6]).memmap(tmp_path / "stock")
    dest = make()
    with tdstore.open(tmp_path / "stock", episode_key="run") as stock:
        dest.extend_from(stock)
    assert [numbers for numbers, *_ in episodes_of(dest)] == [[0, 2, 4], [1, 3, 5]]


def test_the_destinations_keys_divide_the_streams_of_a_source_without_episodes(make):
    source, dest = make(capacity=9), make(capacity=8)
    for step in range(5):
        source.extend_streams({"number": [step, 10 + step], "end": [step == 1, step == 3]})
    dest.extend_from(source, rename={"end": "done"})
    assert episodes_of(dest) == [
        ([11, 12, 13], "flag", False),
        ([1], "flag", False),
        ([2, 3, 4], "writer", True),
        ([14], "writer", True),
    ]


def test_the_destinations_open_episode_goes_on_after_the_copy(make):
    source, dest = make(), make()
    source.extend({"number": [10, 11], "done": [False, False]})
    dest.add({"number": 0, "done": False})
    dest.extend_from(source)
    dest.add({"number": 1, "done": False})
    assert episodes_of(dest) == [([0, 1], None, False), ([10, 11], "writer", True)]


def test_a_store_can_be_its_own_source(make):
    for capacity, wanted in [(None, [*range(9)] * 2), (12, [6, 7, 8, *range(9)])]:
        store = make(capacity=capacity, **ENCODINGS)
        store.extend(steps(range(9)))
        store.extend_from(store)
        assert numbers_of(store) == wanted


def test_a_damaged_row_is_refused_unless_a_subset_leaves_it_out(make):
    source, dest = make(), make()
    source.extend({"x": np.arange(5)})
    source.flush()
    flip_bit(source.path / "x.memmap", 2 * 8)
    with pytest.raises(tdstore.CorruptError, match="row 2"):
        dest.extend_from(source)
    dest.extend_from(source.subset(ids=[1, 3]))
    assert dest[:]["x"].tolist() == [1, 3]


def wide_steps(first, envs=4):
    """One step of each environment, whose episodes last for 50 steps."""
    number = np.arange(first, first + envs)
    wide = np.repeat(number[:, None], 4096, 1)
    return {"number": number, "wide": wide, "done": number // envs % 50 == 49}


def assert_episodes_are_unbroken(store):
    for numbers, *_ in episodes_of(store):
        assert set(np.diff(numbers)) <= {4}
    batch = store[:]
    assert (batch["wide"] == batch["number"][:, None]).all()


def write_for_good(path, first):
    with tdstore.open(path, "r+", output="numpy") as store:
        for number in range(first, first + 10**9, 4):
            store.extend_streams(wide_steps(number))


@pytest.mark.filterwarnings("ignore:.*before they were copied")
def test_both_stores_may_have_live_writers(make):
    source, dest = make(capacity=400), make(capacity=2000)
    for store in (source, dest):
        store.add_episode(wide_steps(-1, 1))
    with running(write_for_good, (source.path, 0), (dest.path, 10**12), succeed=False):
        assert source.wait(write_count=400, timeout=60) and dest.wait(write_count=9, timeout=60)
        for _ in range(3):
            dest.extend_from(source)
            with dest.lock():
                assert_episodes_are_unbroken(dest)


def test_a_kill_leaves_the_first_rows_with_their_episodes_cut_short(make):
    source, dest = make(), make()
    for number in range(0, 2000, 4):
        source.extend_streams(wide_steps(number))

    def copy():
        def stop_once_rows_are_there(*_):
            if dest.write_count > 0:
                signal.raise_signal(signal.SIGSTOP)
            signal.setitimer(signal.ITIMER_REAL, 0.0005)

        signal.signal(signal.SIGALRM, stop_once_rows_are_there)
        stop_once_rows_are_there()
        for _ in range(20):
            dest.extend_from(source)

    with running(copy, (), succeed=False) as (copier,):
        assert os.WIFSTOPPED(os.waitpid(copier.pid, os.WUNTRACED)[1])
        is_midway = len(dest) % 200 != 0
        assert (dest.episodes[-1].ended_by is None) == is_midway
    assert dest[:]["number"].tolist() == [number % 2000 for number in range(len(dest))]
    assert dest.episodes[-1].ended_by == ("writer" if is_midway else "flag")
    assert_episodes_are_unbroken(dest)


@pytest.mark.parametrize("name", ["rb_wrapped", "rb_prioritized"])
def test_a_torchrl_checkpoint_brings_its_rows_episodes_and_priorities(make, name):
    dest = make()
    with tdstore.open(FIXTURES / name, output="numpy") as source:
        dest.extend_from(source)
        assert (dest[:]["obs"] == source[:]["obs"]).all()
        assert (dest.priorities() == source.priorities()).all()
        assert [(one.length, one.complete) for one in dest.episodes] == [
            (one.length, one.complete) for one in source.episodes
        ]
