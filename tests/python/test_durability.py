"""Snapshots, copies, damage and full disks. tests/crash and tests/power go through every step."""

import errno
import os
import shutil
import subprocess
import time

import pytest
import torch
from helpers import FORK, HAS_OLD_TENSORDICT, files_of, flip_bit, numbers, rows, running
from tensordict import TensorDict

import tdstore


def test_a_snapshot_is_a_store_of_its_own(ring, tmp_path):
    ring.attrs["step"] = 5
    assert ring.snapshot(tmp_path / "copy") == tdstore.RowReport(8, [])
    ring.extend(rows(12, 20))
    assert numbers(TensorDict.load_memmap(tmp_path / "copy")) == list(range(4, 12))
    with tdstore.open(tmp_path / "copy", "r+") as copy:
        assert (copy.ids, copy.capacity, copy.attrs["step"], copy.recovery) == (
            range(4, 12),
            8,
            5,
            None,
        )
        assert copy.verify().rows_checked == 8
        with pytest.raises(tdstore.BusyError):
            ring.snapshot(copy.path, overwrite=True)
    with pytest.raises(FileExistsError, match="overwrite"):
        ring.snapshot(tmp_path / "copy")
    ring.snapshot(tmp_path / "copy", overwrite=True)
    assert numbers(tdstore.open(tmp_path / "copy")[:]) == list(range(12, 20))


@pytest.mark.parametrize("mode", ["r+", "r"])
def test_snapshots_beside_a_writer_have_whole_consecutive_rows(path, tmp_path, mode):
    def write():
        while True:
            store.extend(rows(store.write_count, store.write_count + 1000))

    with tdstore.open(path, "a", capacity=50_000) as store, running(write, (), succeed=False):
        assert store.wait(write_count=60_000, timeout=60)
        source = tdstore.open(path, mode)
        for _ in range(3):
            # The pause lets the writer lap a copy that cannot hold it back.
            report = source.snapshot(
                tmp_path / "copy", overwrite=True, progress=lambda *_: time.sleep(0.02)
            )
            with tdstore.open(tmp_path / "copy") as copy:
                assert numbers(copy[:]) == list(copy.ids)
                assert report.rows == len(copy)
            assert 49_000 <= report.rows + sum(map(len, report.dropped)) <= 50_000
            assert mode == "r" or not report.dropped


def test_a_killed_snapshots_pin_holds_nobody(path, tmp_path):
    pinned = FORK.Event()

    def stall():
        store.snapshot(tmp_path / "copy", progress=lambda *_: (pinned.set(), time.sleep(600)))

    with tdstore.open(path, "a", capacity=50_000, lock_timeout=0.2) as store:
        store.extend(rows(0, 50_000))
        with running(stall, (), succeed=False) as (process,):
            assert pinned.wait(60)
            store[0] = store[1]  # copied already
            with pytest.raises(tdstore.LockTimeout, match=f"pid {process.pid}"):
                store[-1] = store[1]
        store.extend(rows(0, 50_000))
        store.snapshot(tmp_path / "copy")
    assert sorted(os.listdir(tmp_path)) == ["buffer", "copy"]


def test_a_cancelled_snapshot_leaves_nothing(ring, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ring.snapshot(tmp_path / "copy", progress=lambda done, total: 1 / 0)
    assert os.listdir(tmp_path) == ["buffer"]
    assert len(ring.extend(rows(0, 8))) == 8


def test_a_copy_of_a_store_in_use_keeps_the_flushed_rows_and_says_so(ring, tmp_path):
    ring.flush()
    ring[3] = rows(99, 100)[0]
    ring.extend(rows(12, 14))
    copy = shutil.copytree(ring.path, tmp_path / "copy")
    before = files_of(copy)
    assert tdstore.recover(copy, tmp_path / "saved").dropped == [range(4, 6), range(12, 14)]
    for mode in ("r", "r+"):
        assert files_of(copy) == before
        with pytest.warns(tdstore.StoreWarning, match="kept 6 rows, and dropped 4"):
            store = tdstore.open(copy, mode)
        assert store.recovery == tdstore.RowReport(6, [range(4, 6), range(12, 14)])
        assert numbers(store[:]) == numbers(TensorDict.cat(store.segments())) == list(range(6, 12))
    assert store.generation != ring.generation


@pytest.mark.parametrize("spans", ["the first write", "the last close"])
def test_a_copy_that_caught_a_clean_record_is_still_checked(ring, tmp_path, spans):
    ring.close()
    with tdstore.open(ring.path, "r+") as store:
        copy = shutil.copytree(ring.path, tmp_path / "copy")
        time.sleep(0.05)  # file times are coarse
        store.extend(rows(12, 14))
    if spans == "the first write":
        shutil.copy(ring.path / "obs.memmap", copy)
    else:
        shutil.copytree(ring.path / ".tdstore", copy / ".tdstore", dirs_exist_ok=True)
    with pytest.warns(tdstore.StoreWarning, match="dropped 2"):
        assert numbers(tdstore.open(copy)[:]) == list(range(6, 12))


def test_a_copy_of_a_closed_store_needs_no_check(ring, tmp_path):
    ring.close()
    with tdstore.open(shutil.copytree(ring.path, tmp_path / "copy"), "r+") as copy:
        assert (copy.recovery, copy.ids) == (None, range(4, 12))


def test_a_store_made_at_the_destination_during_a_snapshot_is_kept(ring, tmp_path):
    def intrude(*_):
        with tdstore.open(tmp_path / "copy", "x") as other:
            other.extend(rows(0, 1))

    with pytest.raises(FileExistsError):
        ring.snapshot(tmp_path / "copy", progress=intrude)
    assert numbers(tdstore.open(tmp_path / "copy")[:]) == [0]


def test_a_reader_of_a_copy_follows_the_writer_that_comes_later(ring, tmp_path):
    ring.close()
    copy = shutil.copytree(ring.path, tmp_path / "copy", ignore=shutil.ignore_patterns("live"))
    with tdstore.open(copy) as reader, tdstore.open(copy, "r+") as writer:
        writer.extend(rows(12, 15))
        assert numbers(reader[:]) == list(range(7, 15))


def test_rows_are_flushed_in_the_background_even_if_their_writer_died(path):
    def write_and_die():
        writer = tdstore.open(path, "r+", flush_interval=None)
        writer.extend(rows(0, 5))
        os._exit(0)

    with tdstore.open(path, "a", flush_interval=0.01) as store, running(write_and_die, ()):
        for _ in range(6000):
            if store.verify().rows_checked == 5:
                break
            time.sleep(0.01)
        assert store.verify().rows_checked == 5


@pytest.mark.filterwarnings("ignore::tdstore.StoreWarning")
def test_a_flipped_bit_is_named_and_never_copied(ring, tmp_path):
    ring.close()
    flip_bit(ring.path / "next" / "obs.memmap", 68 * 2 + 5)
    before = files_of(ring.path)
    (problem,) = tdstore.verify(ring.path).problems
    assert (problem.key, problem.ids) == (("next", "obs"), range(10, 11))
    with pytest.raises(tdstore.CorruptError, match=r"next/obs.*row 10"):
        tdstore.open(ring.path).snapshot(tmp_path / "copy")
    assert tdstore.recover(ring.path, tmp_path / "saved") == tdstore.RowReport(7, [range(10, 11)])
    assert numbers(tdstore.open(tmp_path / "saved")[:]) == [4, 5, 6, 7, 8, 9, 11]
    assert files_of(ring.path) == before


def test_an_edit_through_stock_tensordict_is_noticed(ring):
    ring.close()
    time.sleep(0.05)  # file times are coarse
    TensorDict.load_memmap(ring.path, **{} if HAS_OLD_TENSORDICT else {"mode": "r+"})["obs"][0] += 1
    with pytest.warns(tdstore.StoreWarning, match=r"obs\.memmap.*another tool"):
        tdstore.open(ring.path)[0]
    with pytest.raises(tdstore.UnsupportedError, match="update"):
        tdstore.load(ring.path, mode="r+")


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 68 * 6)])
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_short_or_missing_column_is_an_error_and_nothing_changes(ring, damage, mode):
    ring.close()
    damage(ring.path / "obs.memmap")
    before = files_of(ring.path)
    with tdstore.open(ring.path, mode) as store:
        assert store.take([0], keys=["number"])["number"] == 4
        for use in [lambda: store.sample(1), store.segments] + [
            lambda: store.extend(rows(0, 1))
        ] * (mode == "r+"):
            with pytest.raises(tdstore.CorruptError, match=r"obs\.memmap"):
                use()
    assert "obs.memmap" in str(tdstore.verify(ring.path).problems[0])
    assert files_of(ring.path) == before


@pytest.fixture(params=["tmpfs", "ext4"])
def small_disk(request, tmp_path):
    mount_point, image = tmp_path / "disk", tmp_path / "image"
    mount_point.mkdir()
    commands = [["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", mount_point]]
    if request.param == "ext4":
        commands = [["mkfs.ext4", "-q", image, "64M"], ["mount", "-o", "loop", image, mount_point]]
    for command in commands:
        if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
            pytest.skip(f"cannot mount a small {request.param} here")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def test_a_full_disk_is_an_exception_and_earlier_rows_are_intact(small_disk):
    def megabytes(first, count):
        return {
            "x": torch.arange(first, first + count).to(torch.uint8)[:, None].expand(-1, 1 << 20)
        }

    with tdstore.open(small_disk / "buffer", "a", capacity=1000) as store:
        store.extend(megabytes(0, 2))
        with pytest.raises(tdstore.NoSpaceError, match=r"buffer.* needs \d+ more bytes") as caught:
            store.extend(megabytes(2, 100))
        assert caught.value.errno == errno.ENOSPC
        with pytest.raises(tdstore.NoSpaceError):
            for i in range(2, 1000):
                store.extend(megabytes(i, 1))
        count = len(store)
        assert count > 40
        for needs_space in (
            lambda: store.snapshot(small_disk / "copy"),
            lambda: store.resize(2000),
            lambda: store.update(store.ids, megabytes(1, count)),
            lambda: tdstore.save(megabytes(0, 9), small_disk / "save"),
        ):
            with pytest.raises(tdstore.NoSpaceError, match="disk/"):
                needs_space()
    assert set(os.listdir(small_disk)) - {"lost+found"} == {"buffer"}
    assert tdstore.verify(small_disk / "buffer").ok
    assert torch.equal(TensorDict.load_memmap(small_disk / "buffer")["x"], megabytes(0, count)["x"])


def test_a_writer_in_another_pid_namespace_is_refused_and_a_reader_is_not(ring, tmp_path):
    unshare = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a PID namespace here")
    command = [*unshare, "tdstore", "snapshot", ring.path, tmp_path / "copy"]
    assert (
        "another container"
        in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )
    assert numbers(tdstore.open(tmp_path / "copy")[:]) == list(range(4, 12))
