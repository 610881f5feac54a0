import gc
import itertools
import os
import queue
import shutil
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest
import torch
from helpers import HAS_OLD_TENSORDICT, ROOT, contents, numbers, python, rows, running

import tdstore

PATIENCE = 30


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "tdstore.prefetch"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert workers() == []


def announcing(drawn):
    for number in itertools.count():
        drawn.put(number)
        yield rows(number, number + 1)


@pytest.mark.parametrize("device", [None, "cpu", torch.device("cpu")])
def test_it_gives_what_the_sampler_would(ring, device):
    ours, theirs = (tdstore.UniformSampler(ring, 3, replacement=False, seed=5) for _ in range(2))
    for _epoch in range(2):
        batches = tdstore.prefetch(ours, device)
        assert [contents(batch) for batch in batches] == [contents(batch) for batch in theirs]
        assert list(batches) == []


def test_it_draws_while_the_consumer_works_but_no_further_than_depth():
    drawn = queue.SimpleQueue()
    with tdstore.prefetch(announcing(drawn), depth=3) as batches:
        assert numbers(next(batches)) == [0]
        assert [drawn.get(timeout=PATIENCE) for _ in range(4)] == [0, 1, 2, 3]
        with pytest.raises(queue.Empty):
            drawn.get(timeout=0.05)
        assert numbers(next(batches)) == [1]
        assert drawn.get(timeout=PATIENCE) == 4


def test_it_can_be_made_before_the_store_has_rows(path):
    with tdstore.open(path, "x") as store:
        with tdstore.prefetch(tdstore.UniformSampler(store, 2)) as batches:
            store.extend(rows(7, 8))
            assert numbers(next(batches)) == [7, 7]
        store.clear()
        with pytest.raises(tdstore.EmptyError):
            next(tdstore.prefetch(tdstore.UniformSampler(store, 2)))


def test_an_error_comes_in_its_turn_with_its_traceback():
    def failing():
        yield rows(0, 1)
        raise ZeroDivisionError("from the source")

    batches = tdstore.prefetch(failing(), depth=4)
    assert numbers(next(batches)) == [0]
    with pytest.raises(ZeroDivisionError, match="from the source") as caught:
        next(batches)
    assert caught.traceback[-1].name == "failing"
    assert list(batches) == []


def test_closing_the_store_reaches_the_consumer(ring):
    batches = tdstore.prefetch(tdstore.UniformSampler(ring, 2))
    next(batches)
    ring.close()
    with pytest.raises(tdstore.ClosedError):
        list(itertools.islice(batches, 4))


def test_leaving_the_loop_stops_the_thread_and_frees_the_batches():
    made = []

    def source():
        while True:
            made.append(weakref.ref((batch := rows(0, 1))["obs"]))
            yield batch

    for _ in tdstore.prefetch(source()):
        assert len(workers()) == 1
        break
    del _
    assert workers() == []
    if HAS_OLD_TENSORDICT:
        gc.collect()  # its TensorDicts refer to themselves
    assert [alive() for alive in made] == [None] * len(made)


def test_closing_wakes_a_consumer_whose_source_is_stuck():
    entered, gate = threading.Event(), threading.Event()

    def stuck():
        entered.set()
        gate.wait()
        yield rows(0, 1)

    batches = tdstore.prefetch(stuck())
    consumer = threading.Thread(target=list, args=(batches,))
    consumer.start()
    assert entered.wait(PATIENCE)
    batches.close()
    consumer.join(PATIENCE)
    assert not consumer.is_alive()
    (worker,) = workers()
    gate.set()
    worker.join(PATIENCE)


def test_threads_share_out_the_batches():
    batches = tdstore.prefetch(rows(number, number + 1) for number in range(200))
    seen = [[] for _ in range(3)]
    threads = [threading.Thread(target=one.extend, args=(map(numbers, batches),)) for one in seen]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    assert sorted(itertools.chain(*seen)) == [[number] for number in range(200)]


def test_the_state_is_that_of_the_last_batch_handed_out(ring):
    ours, theirs = (tdstore.UniformSampler(ring, 2, replacement=False, seed=3) for _ in range(2))
    with tdstore.prefetch(ours, depth=3) as batches:
        assert batches.state_dict() == theirs.state_dict()
        for _ in zip(batches, theirs, strict=True):
            assert batches.state_dict() == theirs.state_dict()
    with pytest.raises(tdstore.ArgumentError, match="not a list's"):
        tdstore.prefetch([]).state_dict()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_fork_can_start_one_but_not_go_on_with_one(ring):
    def child(started, fresh):
        assert len(next(fresh)) == 2
        with pytest.raises(tdstore.ClosedError, match="fork"):
            next(started)
        started.close()

    started, fresh = (tdstore.prefetch(tdstore.UniformSampler(ring, 2)) for _ in range(2))
    with started:
        next(started)
        with running(child, (started, fresh)):
            assert len(next(started)) == 2


def test_a_process_exits_cleanly_in_the_middle_of_one():
    script = """if True:
        import tdstore, torch
        store = tdstore.temporary(64)
        store.extend({"pixels": torch.zeros(64, 1 << 16)})
        batches = tdstore.prefetch(tdstore.UniformSampler(store, 64), depth=8)
        next(batches)
    """
    result = python(script)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cuda:99"}, "'cuda:99' is not available"),
        ({"device": "ipu"}, "'ipu' is not available.*finds 0"),
        ({"device": "gpu"}, "'gpu' is not a device"),
        ({"device": 2.5}, "2.5 is not a device"),
        ({"depth": 0}, "depth must be from 1 to 1024, not 0"),
        ({"depth": 1025}, "depth must be from 1 to 1024, not 1025"),
        ({"depth": "2"}, "depth must be an integer"),
        ({"sampler": len}, "not a builtin_function_or_method"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(tdstore.ArgumentError, match=message):
        tdstore.prefetch(**{"sampler": []} | arguments)


def test_load_takes_a_device(path):
    tdstore.save(rows(0, 4), path)
    tdstore.load(path, "r+", device="cpu")["number"].zero_()
    assert tdstore.load(path)["number"].tolist() == [0] * 4
    assert tdstore.load(path, device="meta")["next", "obs"].is_meta
    with pytest.raises(tdstore.ArgumentError, match="'cuda:99' is not available"):
        tdstore.load(path, device="cuda:99")


def test_the_gpu_tests_on_the_fake_device():
    """In a process of their own, since torch cannot be rid of a device."""
    library = Path(shutil.which("tdstore")).parent / "libfake_device.so"
    command = [sys.executable, "-m", "pytest", "-q", ROOT / "tests" / "gpu" / "on_device.py"]
    subprocess.run(
        command, env=os.environ | {"TDSTORE_DEVICE": str(library)}, check=True, timeout=600
    )
