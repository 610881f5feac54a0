"""Many processes and threads on one store."""

import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import FORK, assert_whole, files_of, numbers, python, rows, running

import tdstore

PER_WRITER = 6000


def write_share(path, writer, capacity):
    data = rows(writer * PER_WRITER, (writer + 1) * PER_WRITER)
    with tdstore.open(path, "a", capacity=capacity) as store:
        for start in range(0, PER_WRITER, 20):
            store.add(data[start])
            store.extend(data[start + 1 : start + 20])


def test_four_writers_and_two_readers_on_a_small_ring_see_no_torn_row(path):
    reads = [FORK.Value("q", 0), FORK.Value("q", 0)]

    def write(writer):
        batches = [rows(start, start + 1 + start % 40) for start in range(writer, 800, 4)]
        with tdstore.open(path, "a", capacity=64) as store:
            while min(count.value for count in reads) < 500:
                for batch in batches:
                    store.extend(batch)

    def read(count):
        try:
            with tdstore.open(path, timeout=60) as store:
                assert store.wait(write_count=64, timeout=60)
                while count.value < 500:
                    for batch in (
                        store.sample(64),
                        store[0],
                        store[63],
                        store[:],
                        store.take([5, 0]),
                    ):
                        assert_whole(batch)
                    count.value += 1
        finally:
            count.value = 500

    with running(read, *zip(reads)), running(write, *zip(range(4))):
        pass


def test_writers_that_race_to_create_a_growing_store_leave_each_row_once(path):
    with running(write_share, *((path, writer, None) for writer in range(4))):
        store = tdstore.open(path, timeout=60)
        seen = []
        while len(seen) < 4 * PER_WRITER:
            assert store.wait(min_len=len(seen) + 1, timeout=60)
            seen += numbers(store[len(seen) :])
    assert sorted(seen) == list(range(4 * PER_WRITER))
    assert numbers(tdstore.load(path)) == seen


def test_threads_share_one_handle():
    with tdstore.temporary() as store, ThreadPoolExecutor(4) as pool:

        def work(start):
            store.extend(rows(start, start + 500))
            assert_whole(store.sample(5000))

        list(pool.map(work, range(0, 20_000, 500)))
        assert sorted(numbers(store[:])) == list(range(20_000))


def test_wait_times_out_wakes_and_refuses_the_impossible(path):
    with tdstore.open(path, "a", capacity=4) as store, tdstore.open(path) as reader:
        assert not reader.wait(min_len=1, timeout=0.01)
        threading.Timer(0.05, store.extend, [rows(0, 3)]).start()
        assert reader.wait(min_len=3, timeout=60)
        assert not reader.wait(write_count=4, timeout=0)
        with pytest.raises(ValueError, match="capacity is 4"):
            reader.wait(min_len=5)


def test_closing_ends_a_wait_on_another_thread():
    store = tdstore.temporary()
    threading.Timer(0.05, store.close).start()
    with pytest.raises(tdstore.ClosedError):
        store.wait(min_len=1)


@pytest.mark.parametrize("blocked", ["wait", "add", "open"])
def test_waits_yield_to_ctrl_c(path, blocked):
    def interrupted():
        store = tdstore.open(path, "r+", lock_timeout=600)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        calls = {
            "wait": lambda: store.wait(min_len=9),
            "add": lambda: store.add({"x": 1}),
            "open": lambda: tdstore.open(path / "never", timeout=None),
        }
        with pytest.raises(KeyboardInterrupt):
            calls[blocked]()

    with tdstore.open(path, "a") as store, store.lock(), running(interrupted, ()):
        pass


def test_a_signal_handler_may_close_the_store_that_is_waiting(path):
    def closed_by_handler():
        store = tdstore.open(path, "r+", lock_timeout=1)
        signal.signal(signal.SIGALRM, lambda *_: store.close())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(tdstore.LockTimeout):
            store.add({"x": 1})
        assert store.closed

    with tdstore.open(path, "a") as store, store.lock(), running(closed_by_handler, ()):
        pass


def sample_and_add(store, results):
    results.put(store.sample(20_000)["index"][:30].tolist())
    store.add(store[0])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_write_and_draw_their_own_samples(path, method):
    context = multiprocessing.get_context(method)
    results = context.SimpleQueue()
    with tdstore.open(path, "a", seed=0) as store:
        store.extend(rows(0, 1000))
        store.sample(20_000)  # starts the copying threads
        children = [context.Process(target=sample_and_add, args=(store, results)) for _ in range(2)]
        for child in children:
            child.start()
        for child in children:
            child.join(120)
            assert child.exitcode == 0
        draws = [results.get(), results.get(), store.sample(30)["index"].tolist()]
        assert len({tuple(draw) for draw in draws}) == 3
        assert len(store) == 1002


def test_forking_beside_busy_threads_never_hangs():
    stop = threading.Event()
    with tdstore.temporary(20_000) as store, ThreadPoolExecutor(2) as pool:
        batch = rows(0, 10_000)
        store.extend(batch)

        def churn():
            while not stop.is_set():
                store.extend(batch)
                store.sample(10_000)

        def child():
            store.add(batch[0])
            assert_whole(store.sample(10_000))
            store.close()

        jobs = [pool.submit(churn), pool.submit(churn)]
        try:
            for _ in range(10):
                with running(child, ()):
                    pass
        finally:
            stop.set()
        assert [job.result() for job in jobs] == [None, None]
        assert store.path.exists()


def test_pickles_reopen_without_creating_or_replacing(path):
    with tdstore.open(path, "w", capacity=5) as store:
        store.extend(rows(0, 2))
        with pickle.loads(pickle.dumps(store)) as copy:
            assert (copy.writable, numbers(copy[:])) == (True, [0, 1])
    assert not pickle.loads(pickle.dumps(tdstore.open(path))).writable


@pytest.fixture
def folder():
    """Not under pytest's folders, which other users cannot enter."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def test_readers_write_nothing_and_need_no_permission_to(folder):
    with tdstore.open(folder / "buffer", "a") as store:
        store.extend(rows(0, 5))
    tdstore.save(rows(0, 5), folder / "save")
    before = files_of(folder)
    for file in [folder, *folder.rglob("*")]:
        file.chmod(0o555)

    def read_as_nobody():
        if os.geteuid() == 0:
            os.setuid(65534)
        with tdstore.open(folder / "buffer") as store:
            for td in (store.view(), store.sample(3), tdstore.load(folder / "save")):
                td["obs"].zero_()
            assert numbers(store[:]) == [0, 1, 2, 3, 4]
        with pytest.raises(PermissionError, match="buffer"):
            tdstore.open(folder / "buffer", "r+")

    try:
        with running(read_as_nobody, ()):
            pass
    finally:
        for file in [folder, *folder.rglob("*")]:
            file.chmod(0o700)
    assert files_of(folder) == before


def test_exit_closes_stores_even_under_a_busy_daemon_thread(path):
    script = """
import sys, threading, numpy, tdstore
store, scratch = tdstore.open(sys.argv[1], "a", capacity=100), tdstore.temporary(dir=sys.argv[2])
# torch itself aborts if a daemon thread is in any of its methods at exit.
batch = {"x": numpy.ones((10, 20_000), "float32")}
def write():
    while True:
        store.extend(batch)
threading.Thread(target=write, daemon=True).start()
store.wait(write_count=200)
"""
    result = python(script, path, path.parent / "temporary")
    assert (result.returncode, result.stderr) == (0, "")
    assert os.listdir(path.parent / "temporary") == []
    assert tdstore.verify(path).rows_unflushed == 0
    assert torch.equal(tdstore.load(path)["x"], torch.ones(100, 20_000))


@pytest.mark.parametrize(
    "call", ["store.wait(min_len=9)", "store.verify(progress=lambda *_: None)"]
)
def test_exit_is_quiet_under_a_daemon_thread_that_reads(path, call):
    script = f"""
import sys, threading, time, tdstore
store = tdstore.open(sys.argv[1], "a")
store.add({{"x": 1}})
def read():
    while True:
        {call}
threading.Thread(target=read, daemon=True).start()
time.sleep(0.1)
"""
    result = python(script, path)
    assert (result.returncode, result.stderr) == (0, "")
