"""spec/ is enough to read a store: a reader written from it agrees with tdstore."""

import json
import random
import re
import shutil
import struct
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import spec_reader
import torch
from golden_contents import GOLDEN, STORES, dense_row, encoded_row, golden_path, pair_row, weights
from golden_writers import ENCODINGS, WRITERS, batch_of, create, to_tensordict
from helpers import ROOT, flip_bit
from test_golden import NAMES, copy_of
from through_product import contents_of

import tdstore

pytestmark = pytest.mark.filterwarnings("ignore:.*was not closed before a reboot or a copy")


def test_the_reader_uses_nothing_of_the_product():
    script = "import sys, golden_contents; assert not {'tdstore', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


def test_the_spec_lists_the_dtypes_that_the_engine_has():
    table = (ROOT / "spec" / "store.md").read_text().split("## Dtypes")[1].split("\n## ")[0]
    listed = {
        f"torch.{name}": int(size)
        for size, names in re.findall(r"^\| (\d+) \|(.*)", table, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", names)
    }
    engine = re.findall(r'\{"(\w+)", (\d+)\}', (ROOT / "format" / "dtype.cc").read_text())
    assert listed == spec_reader.ITEM_BYTES == {f"torch.{name}": int(n) for name, n in engine}


@pytest.mark.parametrize("name", STORES)
def test_it_reads_a_golden_store(name):
    store = spec_reader.Store(golden_path(name))
    assert store.contents() == STORES[name].contents()
    assert not any(map(store.faults, store.ids))


@pytest.mark.parametrize("name", NAMES)
def test_it_reads_the_same_store_as_this_release_writes_it(name, path):
    WRITERS[name](path)
    store = spec_reader.Store(path)
    assert store.contents() == STORES[name].contents()
    assert not any(map(store.faults, store.ids))
    assert store.manifest == spec_reader.Store(golden_path(name)).manifest


def test_it_reads_an_edited_store_and_a_merged_one(tmp_path):
    WRITERS["encoded"](tmp_path / "edited")
    with tdstore.open(tmp_path / "edited", "r+") as edited:
        edited.add_key("added", {"text": "the same in each row", "number": 1.5})
        edited.rename_key("pixels", ("added", "pixels"))
        edited.drop_key("number")
        with tdstore.open(tmp_path / "merged", "x") as merged:
            merged.extend_from(edited)
    for name in ("edited", "merged"):
        found = spec_reader.Store(tmp_path / name)
        assert not any(map(found.faults, found.ids))
        with tdstore.open(tmp_path / name) as store:
            assert found.contents() == contents_of(store)


def test_it_reads_saves_and_weights(tmp_path):
    for name in ("save", "params"):
        WRITERS[name](tmp_path / name)
    for folder in (GOLDEN, tmp_path):
        assert spec_reader.read_save(folder / "save") == dense_row(0)
        assert spec_reader.read_params(folder / "params") == (5, weights(5))


def test_the_golden_stores_have_what_they_are_there_for():
    torn = spec_reader.Store(GOLDEN / "killed_updating", recover=False)
    assert len(list(torn.undo_records())) == 3
    columns = torn.contents().columns
    assert (columns[("a",)][3], columns[("b",)][3]) == (pair_row(50)[("a",)], pair_row(5)[("b",)])

    torn = spec_reader.Store(GOLDEN / "killed_appending", recover=False)
    assert ("number",) in torn.faults(1) and "link" not in torn.faults(1)

    store = spec_reader.Store(golden_path("hidden"))
    stamps = [spec_reader.read_stamp(store.stamps[n]) for n in store.ids]
    assert stamps == [None, (4, True), (5, False), None, (1, True), (8, True)]
    assert (store.commit.magic, store.manifest["revision"]) == (b"tdcommi2", 1)
    torn = spec_reader.Store(golden_path("killed_hiding"))
    assert spec_reader.read_stamp(torn.stamps[0]) == (6, True)

    store = spec_reader.Store(GOLDEN / "encoded")
    segments = {file.name for file in store.folder.glob("segment.*")}
    assert len(segments) > 1 and "segment.0" not in segments
    frames = store.columns[store.keys.index(("pixels",))]
    sizes = {size for n in store.ids for _, _, size, _ in struct.iter_unpack("<4I", frames[n])}
    assert {0, 96 + 2**31} < sizes and any(0 < size % 2**31 < 96 for size in sizes)


def test_a_row_whose_stamp_a_later_row_has_taken_is_not_brought_back(path):
    """As if row 6 never reached the disk but its stamp did, over that of the hidden row 0."""
    copy_of("killed_hiding", path)
    create(path.parent / "before", 6, pair_row, range(6)).close()
    for name in ("a.memmap", "b.memmap"):
        shutil.copyfile(path.parent / "before" / name, path / name)
    with open(path / ".tdstore" / "links", "r+b") as links:
        first = bytearray(links.read(48)[24:])  # row 1's, which has the same writer
        struct.pack_into("<q", first, 8, -1)
        first[16] = 0
        links.seek(0)
        links.write(first)
    assert not spec_reader.Store(path, recover=False).faults(0)
    expected = STORES["killed_hiding"].contents()
    assert spec_reader.Store(path).contents() == expected
    for mode in ("r", "r+", "r"):
        with tdstore.open(path, mode) as store:
            assert contents_of(store) == expected


def test_it_finds_the_damage_that_verify_does(path):
    copy_of("encoded", path)
    flip_bit(path / "number.memmap", 8 * (12 % 10))
    flip_bit(path / ".tdstore" / "links", 24 * (13 % 10))
    flip_bit(max(path.glob(".tdstore/segment.1?")), 100)
    store = spec_reader.Store(path)
    found = {(key, n) for n in store.ids for key in store.faults(n)}
    assert {(("number",), 12), ("link", 13)} < found
    assert found == {
        ((problem.key,) if isinstance(problem.key, str) else problem.key or "link", n)
        for problem in tdstore.verify(path).problems
        for n in problem.ids
    }


@pytest.mark.parametrize("seed", range(3))
def test_it_recovers_copies_of_a_store_in_use_as_tdstore_does(seed, path):
    """Each copy also has one file from an earlier moment, as if its pages were never written."""
    chance = random.Random(seed)
    copies = []
    with create(path, 12, encoded_row, range(12), **ENCODINGS) as store:
        store.flush()
        for turn in range(6):
            for _ in range(chance.randrange(5)):
                row = to_tensordict(encoded_row(store.write_count))
                store.add(row, stream=chance.randrange(3), priority=chance.random() * 9)
            if chance.random() < 0.6:
                store.flush()
            ids = chance.sample(store.ids, 3)
            store.update(ids, {"number": torch.tensor(ids) + 100 * turn})
            store.update_priority(ids, [turn] * 3)
            store.hide([*ids[:2], store.ids[-1]])
            store.unhide(ids[2])
            copies.append(shutil.copytree(path, path.parent / str(turn)))
    for earlier, copy in reversed(list(pairwise(copies))):
        stale = chance.choice(["successors", "priorities", "checksums", "links", "undo", "hidden"])
        shutil.copyfile(earlier / ".tdstore" / stale, copy / ".tdstore" / stale)
        expected = spec_reader.Store(copy).contents()
        for mode in ("r", "r+"):
            with tdstore.open(copy, mode) as store:
                assert store.ids == expected.ids
                assert not expected.ids or contents_of(store) == expected, (stale, mode)


def test_the_derived_files_are_as_the_spec_says(path):
    count = 2**16 + 200
    with tdstore.open(path, "x") as store:
        store.extend(batch_of(pair_row, [0]).expand(2**16), stream=2)
        store.end_episode(2)
        store.extend(batch_of(pair_row, [0]).expand(200), stream=torch.arange(200) % 2)
    store = spec_reader.Store(path)
    index = spec_reader.read_sealed(store.folder / "index.mdb", store.commit.schema_id)
    assert [json.loads(index[b"e%08x" % n]) for n in range(3)] == store.entries
    assert (index[b"n00000000a"], index[b"n00000000b"], len(index)) == (b"1", b"2", 5)

    items = spec_reader.read_sealed(store.folder / "episodes.mdb", store.commit.generation)
    assert struct.unpack("<q", items.pop(b"#")) == (count,)
    episodes = list(store.episodes())
    assert list(items) == [b"%014x" % episode.id for episode in episodes]
    for value, (episode, rows, _, _) in zip(items.values(), episodes, strict=True):
        words = struct.unpack(f"<{len(value) // 8}q", value)
        assert words[:6] == (episode, 0, rows[0], len(rows) - 1, rows[-1], 0)
        assert [rows[step] for step in words[6::2]] == list(words[7::2])
        assert bool(words[6:]) == (episode > 0)
