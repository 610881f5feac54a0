"""Stores where people really keep them: containers, images, cluster mounts, backups, full disks."""

import os
import shutil
import signal
import subprocess
import time
import warnings
from contextlib import ExitStack, contextmanager, suppress

import pytest
import torch
from helpers import FORK, files_of, flip_bit, numbers, rows, running

import tdstore


def can_mount():
    probe = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", "/tmp"]
    return os.geteuid() == 0 and subprocess.run(probe, capture_output=True).returncode == 0


needs_mounts = pytest.mark.skipif(not can_mount(), reason="mounting needs root")
needs_fuse = pytest.mark.skipif(
    not (can_mount() and shutil.which("bindfs") and os.path.exists("/dev/fuse")),
    reason="needs root, /dev/fuse and bindfs",
)


@contextmanager
def mounted(folder, *command):
    folder.mkdir(exist_ok=True)
    subprocess.run([*map(str, command), folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def tmpfs(folder, size="64m"):
    return mounted(folder, "mount", "-t", "tmpfs", "-o", f"size={size}", "none")


def container(disk):
    """An overlay on the image `disk / "image"`. It keeps its files from one start to the next."""
    for name in ("image", "upper", "work"):
        (disk / name).mkdir(exist_ok=True)
    layers = f"lowerdir={disk}/image,upperdir={disk}/upper,workdir={disk}/work"
    return mounted(disk / "root", "mount", "-t", "overlay", "-o", layers, "overlay")


@pytest.fixture
def disk(tmp_path):
    """For overlays, which cannot have their layers on another overlay."""
    kind = subprocess.check_output(["stat", "-f", "--format=%T", tmp_path], text=True)
    with ExitStack() as stack:
        yield stack.enter_context(tmpfs(tmp_path / "disk")) if "overlay" in kind else tmp_path


@pytest.fixture
def two_machines(tmp_path):
    """Two mounts of one folder have caches and locks of their own, as two machines can."""
    (tmp_path / "server").mkdir()
    with (
        mounted(tmp_path / "one", "bindfs", tmp_path / "server") as one,
        mounted(tmp_path / "two", "bindfs", tmp_path / "server") as two,
    ):
        yield one / "buffer", two / "buffer"


def write_and_die(path):
    store = tdstore.open(path, "a", capacity=1000, flush_interval=None)
    store.extend(rows(0, 100))
    store.flush()
    store.extend(rows(100, 600))
    os.kill(os.getpid(), signal.SIGKILL)


def kill_a_writer(path):
    with running(write_and_die, [path], succeed=False) as (writer,):
        writer.join(120)
        assert writer.exitcode == -signal.SIGKILL


@needs_mounts
def test_a_restarted_container_has_every_row(disk):
    with container(disk) as root:
        device = root.stat().st_dev
        kill_a_writer(root / "buffer")
    with tmpfs(disk / "takes_the_device"), container(disk) as root:
        assert root.stat().st_dev != device
        with tdstore.open(root / "buffer") as reader:
            assert numbers(reader[:]) == list(range(600))
            with tdstore.open(root / "buffer", "r+") as writer:
                assert writer.recovery is None
                writer.extend(rows(600, 1200))
            assert numbers(reader[:]) == list(range(200, 1200))


def open_for_reading(path, copied_up):
    for name in copied_up:
        (path / ".tdstore" / name).open("r+b").close()
    return tdstore.open(path)


@needs_mounts
@pytest.mark.parametrize("before", ["nothing", "the commit file is copied up", "no run-time file"])
def test_a_reader_of_an_image_notices_the_first_writer(disk, before):
    with tdstore.open(disk / "image" / "buffer", "x", capacity=100) as store:
        store.extend(rows(0, 100))
    if before == "no run-time file":
        (disk / "image" / "buffer" / ".tdstore" / "live").unlink()
    copied_up = ["commit"] if "commit" in before else []
    with container(disk) as root, open_for_reading(root / "buffer", copied_up) as reader:
        assert reader.get([0], keys=["number"])["number"].tolist() == [0]
        with tdstore.open(root / "buffer", "r+") as writer:
            writer.extend(rows(100, 150))
            for call in (lambda: reader[:], lambda: len(reader), lambda: reader.episodes):
                with pytest.raises(tdstore.BusyError, match=r"container's image.*open it again"):
                    call()
            with tdstore.open(root / "buffer") as again:
                assert numbers(again[:]) == list(range(50, 150))


@needs_mounts
def test_replacing_a_store_of_an_image_gives_advice_that_works(disk):
    with tdstore.open(disk / "image" / "buffer", "x") as store:
        store.extend(rows(0, 5))
    with container(disk) as root:
        with pytest.raises(OSError, match=r"container's image.*remove it first"):
            tdstore.open(root / "buffer", "w")
        with tdstore.open(root / "buffer") as store:
            assert numbers(store[:]) == list(range(5))
        shutil.rmtree(root / "buffer")
        with tdstore.open(root / "buffer", "w") as store:
            assert len(store) == 0


def append_own_rows(path, worker):
    with tdstore.open(path, "a") as store:
        for number in range(worker * 200, worker * 200 + 200):
            store.extend(rows(number, number + 1))
            numbers(store.sample(8))


@needs_fuse
def test_workers_on_one_machine_share_a_store_on_a_cluster_mount(two_machines):
    one, two = two_machines
    with running(append_own_rows, *[(one, worker) for worker in range(3)]):
        pass
    assert not list((one / ".tdstore").glob("writer.*"))
    with tdstore.open(two, "r+") as store:
        assert sorted(numbers(store[:])) == list(range(600)) and store.verify().ok


@needs_fuse
def test_a_second_machine_is_refused_though_locks_do_not_reach_it(two_machines):
    one, two = two_machines
    with tdstore.open(one, "x", capacity=1000) as store:
        store.extend(rows(0, 100))
        for mode in ("r", "a", "w"):
            with pytest.raises(tdstore.BusyError, match="on another machine or mount"):
                tdstore.open(two, mode)
        store.extend(rows(100, 150))
    with tdstore.open(two, "a") as store:
        assert numbers(store[:]) == list(range(150)) and store.verify().ok


@needs_fuse
def test_the_last_writer_leaves_no_sign_of_workers_that_did_not_close(two_machines):
    one, _ = two_machines
    with tdstore.open(one, "x") as store:
        with running(lambda: store.extend(rows(0, 3)), ()):
            pass
        assert len(list((one / ".tdstore").glob("writer.*"))) == 2
    assert not list((one / ".tdstore").glob("writer.*"))


@needs_fuse
def test_another_machine_is_kept_out_while_a_store_is_being_replaced(two_machines, ring):
    one, two = two_machines
    tdstore.open(one, "x").close()

    def try_to_write(*_):
        with pytest.raises(tdstore.BusyError, match="another machine"):
            tdstore.open(two, "r+")
        tries.append(True)

    tries = []
    ring.snapshot(one, overwrite=True, progress=try_to_write)
    assert tries and numbers(tdstore.open(one)[:]) == list(range(4, 12))


@needs_fuse
def test_a_store_on_a_full_cluster_mount_can_be_opened_and_cleared(tmp_path):
    with (
        tmpfs(tmp_path / "server", "8m") as server,
        mounted(tmp_path / "mount", "bindfs", server) as mount,
    ):
        with tdstore.open(mount / "buffer", "x") as store:
            store.extend({"text": [os.urandom(10_000) for _ in range(300)]})
        with suppress(OSError):
            (server / "filler").write_bytes(bytes(8 << 20))
        with pytest.warns(tdstore.StoreWarning, match="cannot tell other machines"):
            store = tdstore.open(mount / "buffer", "r+")
        with store:
            store.clear()
        assert shutil.disk_usage(server).free > 2_000_000


def write_and_stop(path, messages):
    store = tdstore.open(path, "x", capacity=1000, flush_interval=None)
    store.extend(rows(0, 100))
    store.flush()
    os.kill(os.getpid(), signal.SIGSTOP)
    for call in (store.flush, lambda: store.attrs.update(step=1), store.close):
        with pytest.raises(tdstore.BusyError) as refusal:
            call()
        messages.put(str(refusal.value))


@needs_fuse
def test_another_machine_takes_over_from_a_silent_writer_which_then_stops_writing(two_machines):
    one, two = two_machines
    messages = FORK.SimpleQueue()
    with running(write_and_stop, (one, messages)) as (silent,):
        assert os.WIFSTOPPED(os.waitpid(silent.pid, os.WUNTRACED)[1])
        with tdstore.open(two, "r+") as store:
            store.extend(rows(100, 150))
        os.kill(silent.pid, signal.SIGCONT)
    assert all("took the store over" in messages.get() for _ in range(3))
    with tdstore.open(two) as store:
        assert numbers(store[:]) == list(range(150)) and store.verify().ok


@needs_mounts
@pytest.mark.parametrize("key", ["text", "number"])
def test_clear_works_on_a_full_disk(tmp_path, key):
    values = [os.urandom(10_000) for _ in range(300)] if key == "text" else torch.arange(300)
    with (
        tmpfs(tmp_path / "disk", "8m") as disk,
        tdstore.open(disk / "buffer", "x", flush_interval=None) as store,
    ):
        store.extend({key: values})
        store.flush()
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(8 << 20))
        assert shutil.disk_usage(disk).free == 0
        store.clear()
        assert len(store) == 0
        assert (shutil.disk_usage(disk).free > 2_000_000) == (key == "text")
        (disk / "filler").unlink()


def test_every_file_that_changed_has_a_later_time_for_backup_tools(path):
    with tdstore.open(path, "x", capacity=100, flush_interval=None) as store:
        store.extend(rows(0, 100))
        store.flush()
        # The first write to a mapped page moves the time, and these make the later ones silent.
        for number in range(100, 200):
            store.add(rows(number, number + 1)[0], stream=number % 3)
        store.update_priority([150], [2.0])
        before = files_of(path)
        for file in path.rglob("*"):
            os.utime(file, (0, 0))
        for number in range(200, 240):
            store.add(rows(number, number + 1)[0], stream=number % 2)
    changed = [name for name, digest in files_of(path).items() if digest != before.get(name)]
    assert "obs.memmap" in changed
    assert [name for name in changed if (path / name).stat().st_mtime == 0] == []


def delete(path):
    shutil.rmtree(path)


def replace(path):
    path.rename(path.with_name("old"))
    tdstore.open(path, "x").close()


def delete_a_column(path):
    (path / "obs.memmap").unlink()


@pytest.mark.parametrize("harm", [delete, replace, delete_a_column])
def test_closing_a_store_whose_files_have_gone_warns(path, harm):
    store = tdstore.open(path, "x", flush_interval=None)
    store.extend(rows(0, 3))
    harm(path)
    with pytest.warns(tdstore.StoreWarning, match="has been deleted or replaced"):
        store.extend(rows(3, 5))
        store.close()


@pytest.mark.parametrize("use", ["append", "sample", "sampler", "wait"])
def test_every_handle_in_use_notices_that_its_store_was_deleted(path, use):
    with tdstore.open(path, "x", capacity=10) as store:
        store.extend(rows(0, 3))
    store = tdstore.open(path, "r+" if use == "append" else "r", flush_interval=None)
    call = {
        "append": lambda: store.extend(rows(3, 4)),
        "sample": lambda: store.sample(2),
        "sampler": tdstore.UniformSampler(store, 2).sample,
        "wait": lambda: store.wait(min_len=9, timeout=0.01),
    }[use]
    call()
    delete(path)
    with pytest.raises(tdstore.StoreWarning, match="has been deleted or replaced"):
        for _ in range(3000):
            call()
            time.sleep(0.01)
    store.close()


def test_a_store_that_was_moved_aside_for_another_is_still_flushed(path):
    store = tdstore.open(path, "x", flush_interval=0.02)
    store.extend(rows(0, 3))
    replace(path)
    with pytest.warns(tdstore.StoreWarning, match="has been deleted or replaced"), store:
        store.extend(rows(3, 5))
        for _ in range(3000):
            if tdstore.verify(path.with_name("old")).rows_checked == 5:
                break
            time.sleep(0.01)
        assert tdstore.verify(path.with_name("old")).rows_checked == 5


def test_a_store_that_is_only_moved_goes_on_without_a_warning(path):
    with tdstore.open(path, "x") as store:
        store.extend(rows(0, 3))
        path.rename(path.with_name("moved"))
        store.extend(rows(3, 5))
        store.flush()
    assert numbers(tdstore.load(path.with_name("moved"))) == list(range(5))


def test_a_copy_without_the_hidden_folder_warns_wherever_it_is_read(ring, tmp_path):
    ring.close()
    copy = shutil.copytree(ring.path, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    for read in (tdstore.open, tdstore.load, lambda at: tdstore.import_data(at, tmp_path / "new")):
        with pytest.warns(tdstore.StoreWarning, match=r"without its folder \.tdstore.*slot order"):
            read(copy)
    info = subprocess.run(["tdstore", "info", copy], capture_output=True, text=True, check=True)
    assert "without its folder" in info.stderr
    tdstore.save({"_tdstore": torch.ones(2)}, tmp_path / "save")
    assert tdstore.load(tmp_path / "save")["_tdstore"].tolist() == [1, 1]


@pytest.mark.parametrize("change", ["first end", "later end", "largest priority"])
def test_the_background_flush_takes_a_change_that_adds_no_row(path, tmp_path, change):
    with tdstore.open(path, "x", flush_interval=0.02) as store:
        if change == "later end":
            store.add_episode({"x": torch.arange(2)})
        store.extend({"x": torch.arange(5)})
        store.flush()
        record = (path / ".tdstore" / "commit").read_bytes()
        if change == "largest priority":
            store.update_priority([0], [7.0])
        else:
            store.end_episode()
        for _ in range(3000):
            if (path / ".tdstore" / "commit").read_bytes() != record:
                break
            time.sleep(0.01)
        assert (path / ".tdstore" / "commit").read_bytes() != record
        shutil.copytree(path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.tmp"))
    with tdstore.open(tmp_path / "copy") as copy:
        if change == "largest priority":
            assert copy.priorities([0]).tolist() == [7]
        else:
            assert copy.episodes[-1].ended_by == "call"


def unclosed_data_set(path, copy):
    """Leaves both as a power loss would, with 1,000 flushed rows of which row 990 has a bad bit."""

    def write():
        store = tdstore.open(path, "x", flush_interval=None)
        store.extend(rows(0, 1000))
        store.flush()
        store.extend(rows(1000, 1001))
        os._exit(0)

    with running(write, ()):
        pass
    (path / ".tdstore" / "live").unlink()
    flip_bit(path / "obs.memmap", 990 * 17 * 4)
    shutil.copytree(path, copy)


def test_one_flipped_bit_costs_a_data_set_no_other_row(path, tmp_path):
    unclosed_data_set(path, tmp_path / "copy")
    with tdstore.open(path, "r+") as store:
        assert store.ids == range(1000)
        assert [(p.key, p.ids) for p in store.verify().problems] == [("obs", range(990, 991))]

    before = files_of(tmp_path / "copy")
    with pytest.raises(tdstore.CorruptError, match=r"row 990 of .*copy.*tdstore recover"):
        tdstore.open(tmp_path / "copy", "r+")
    assert files_of(tmp_path / "copy") == before
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        with tdstore.open(tmp_path / "copy") as reader:
            assert numbers(reader[:]) == list(range(991, 1000))
    assert "dropped 991" in str(seen[0].message)
    assert tdstore.recover(tmp_path / "copy", tmp_path / "saved").rows == 999
