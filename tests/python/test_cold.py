"""Reading rows that are not in the page cache."""

import os
from pathlib import Path

import pytest
import torch

import tdstore

ROWS = 400_000


def rows(start, stop):
    ids = torch.arange(start, stop)
    return {"wide": ids[:, None] + torch.arange(16), "id": ids, "done": ids % 100 == 99}


def check(batch):
    ids = batch["index"]
    assert torch.equal(batch["id"], ids)
    assert torch.equal(batch["wide"], ids[..., None] + torch.arange(16))


def drop_from_cache(path):
    for file in filter(Path.is_file, path.rglob("*")):
        with file.open() as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read():
    return int(Path("/proc/thread-self/io").read_text().partition("read_bytes:")[2].split()[0])


@pytest.fixture
def cold(tmp_path):
    with tdstore.open(tmp_path, "x", capacity=ROWS) as store:
        store.extend(rows(0, ROWS))
    drop_from_cache(tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", ["rows", "slices"])
def test_a_batch_reads_only_its_own_pages(cold, kind):
    if not Path("/proc/thread-self/io").exists():
        pytest.skip("this kernel does not count reads")
    with tdstore.open(cold) as store:
        make = {"rows": tdstore.UniformSampler, "slices": tdstore.SliceSampler}[kind]
        sampler = make(store, 64, *([4] if kind == "slices" else []), seed=0)
        before = bytes_read()
        check(sampler.sample())
        read = bytes_read() - before
    if read == 0:
        pytest.skip("these files are not on a disk")
    # Reading around each row would bring in most of the store's 70 MB.
    assert read < 8 << 20


def test_unflushed_rows_survive_loading_a_column_into_huge_pages(cold):
    with tdstore.open(cold, "r+", flush_interval=None) as store:
        for step in range(40):
            store.extend(rows(ROWS + 10 * step, ROWS + 10 * (step + 1)))
            check(store.sample(256))
        assert torch.equal(store[:]["wide"], rows(400, ROWS + 400)["wide"])
    drop_from_cache(cold)
    with tdstore.open(cold) as store:
        assert store.verify().ok
        assert torch.equal(store[:]["wide"], rows(400, ROWS + 400)["wide"])
