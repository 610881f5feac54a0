"""Names of consumers and their members."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import FORK, numbers, python, rows, running

import tdstore
from tdstore import Consumer


@pytest.fixture
def store(path):
    """Ids 0 to 7 in a ring of 8, whose appends do not wait."""
    with tdstore.open(path, "x", capacity=8, consumers=["work"], write_timeout=0) as store:
        store.extend(rows(0, 8))
        yield store


def ids_of(batch):
    return batch["index"].tolist()


def counts(store, name="work"):
    status = store.consumers[name]
    return status.done, status.held, status.waiting


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_each_row_goes_to_one_member_of_each_name(store):
    first, second = Consumer(store, "work", 3), Consumer(store, "work", 3)
    assert [numbers(first.take()), numbers(second.take())] == [[0, 1, 2], [3, 4, 5]]
    assert ids_of(first.take(timeout=0)) == [6, 7]
    assert (counts(store), store.consumers["work"].members) == ((3, 5, 0), 2)
    assert ids_of(Consumer(store, "other", 8).take()) == list(range(8))
    with pytest.raises(tdstore.EmptyError, match=r"'work'.*no new row"):
        first.take(timeout=0.01)


def test_rows_that_are_not_acknowledged_come_again(store):
    with pytest.raises(ZeroDivisionError), Consumer(store, "work", 2) as member:
        member.take()
        raise ZeroDivisionError
    with Consumer(store, "work", 3) as member:
        assert member.take()["deliveries"].tolist() == [2, 2, 1]
        assert (member.release([1, 5]), member.ack([0, 1])) == (1, 1)
        batch = member.take()
        assert (ids_of(batch), batch["deliveries"].tolist()) == ([1, 3, 4], [3, 1, 1])
    assert counts(store) == (5, 0, 3)
    with pytest.raises(tdstore.ClosedError):
        member.take()


def test_without_auto_ack_rows_stay_held(store):
    store.finish()
    with Consumer(store, "work", 5, auto_ack=False) as member:
        assert [len(batch) for batch in member] == [5, 3]
        assert (counts(store), member.ack([0, 1])) == ((0, 8, 0), 2)
    assert counts(store) == (2, 0, 6)


def test_members_that_acknowledge_after_their_loops_all_come_to_the_end(store):
    members = [Consumer(store, "work", 4, auto_ack=False) for _ in range(2)]
    for member in members:
        member.take()
    store.finish()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda m: (m.take(timeout=60), m.ack()), members)) == [(None, 4)] * 2


def test_a_row_that_always_kills_its_worker_can_be_hidden(store):
    def work():
        for batch in Consumer(store, "work", 1):
            if batch["deliveries"] > 2:
                store.hide(batch["index"])
            elif batch["number"] == 3:
                os.kill(os.getpid(), signal.SIGKILL)

    store.finish()
    codes = []
    while 0 not in codes:
        with running(work, [], succeed=False) as (worker,):
            worker.join(60)
            codes.append(worker.exitcode)
    assert (codes, store.hidden_ids.tolist(), counts(store)) == ([-9, -9, 0], [3], (8, 0, 0))


def test_a_stopped_member_holds_up_no_other_and_loses_its_rows_with_its_lease(store):
    def stop():
        member = Consumer(store, "work", 2, lease=0.3)
        member.take()
        os.kill(os.getpid(), signal.SIGSTOP)
        assert member.ack() == 0

    with running(stop, []) as (stopped,):
        os.waitpid(stopped.pid, os.WUNTRACED)
        store.finish()
        seen = [n for batch in Consumer(store, "work", 2) for n in ids_of(batch)]
        assert sorted(seen) == list(range(8))
        os.kill(stopped.pid, signal.SIGCONT)


def test_writers_wait_for_a_name_unless_it_may_skip(store):
    monitor = Consumer(store, "monitor", 8, may_skip=True)
    with pytest.raises(tdstore.FullError, match=r"'work' has not acknowledged row 0"):
        store.add(rows(8, 9)[0])
    with Consumer(store, "work", 3) as member:
        member.take()
        assert not store.can_append()
    assert (store.can_append(3), store.can_append(4)) == (True, False)
    store.extend(rows(8, 11))
    store.drop_consumer("work")
    store.extend(rows(11, 13))
    assert (ids_of(monitor.take()), monitor.skipped) == (list(range(5, 13)), 5)
    with pytest.raises(tdstore.ArgumentError, match="may_skip"):
        Consumer(store, "monitor", 1, may_skip=False)


def test_many_writers_and_members_pass_every_row_once_through_a_small_ring(path):
    def write(first):
        for start in range(first, first + 1500, 3):
            store.extend(rows(start, start + 3))

    def work():
        results.put([n for batch in pickle.loads(member) for n in numbers(batch)])

    results = FORK.Queue()
    with tdstore.open(path, "x", capacity=16) as store:
        member = pickle.dumps(Consumer(store, "work", 4))
        with running(work, [], [], []):
            with running(write, [0], [1500]):
                pass
            store.finish()
            assert sorted(n for _ in range(3) for n in results.get(timeout=60)) == list(range(3000))


def test_a_ring_that_is_too_small_is_an_error_and_no_hang(path):
    with tdstore.open(path, "x", capacity=8) as store, ThreadPoolExecutor() as pool:
        store.extend(rows(0, 5))
        waiting = pool.submit(Consumer(store, "work", 6).take)
        with pytest.raises(tdstore.FullError, match="can never both fit"):
            store.extend(rows(5, 10))
        store.finish()
        assert len(waiting.result()) == 5


def test_a_straggler_comes_in_a_short_batch_rather_than_block_the_writer(path):
    with tdstore.open(path, "x", capacity=10) as store, ThreadPoolExecutor() as pool:
        store.extend(rows(0, 10))
        store.add_late_keys({"reward": 0.0})
        store.fill(range(1, 10), {"reward": 1.0})
        member = Consumer(store, "train", 4, needs=["reward"])
        batches = pool.submit(lambda: [ids_of(batch) for batch in member])
        until(lambda: store.consumers["train"].done == 8)
        assert store.consumers["train"].waits_for == ["reward"]
        store.fill([0], {"reward": 1.0})
        store.extend(rows(10, 11))
        store.fill([10], {"reward": 1.0})
        store.finish()
        assert batches.result()[2:] == [[0, 9], [10]]


def test_finishing_lasts_until_resume(store):
    store.finish()
    store.close()
    with tdstore.open(store.path, "r+") as again:
        with pytest.raises(tdstore.FinishedError, match="resume"):
            again.extend(rows(0, 1))
        assert again.finished and [len(batch) for batch in Consumer(again, "work", 5)] == [5, 3]
        again.resume()
        again.extend(rows(8, 9))
        assert ids_of(Consumer(again, "work", 1).take()) == [8]


def test_a_name_keeps_its_place_in_snapshots_and_resizes(store, tmp_path):
    member = Consumer(store, "work", 4, auto_ack=False)
    member.take()
    member.ack([0, 2])
    store.snapshot(tmp_path / "copy")
    with pytest.raises(tdstore.Error, match="'work'"):
        store.resize(6)
    store.resize(7)
    assert ids_of(member.take()) == [1, 3, 4, 5]
    with tdstore.open(tmp_path / "copy", "r+") as copy:
        assert ids_of(Consumer(copy, "work", 4).take()) == [1, 3, 4, 5]


def test_whole_episodes_come_together_and_broken_ones_are_skipped(path):
    def step(store, stream, done=False):
        return store.add({"stream": stream, "done": done}, stream=stream)

    with tdstore.open(path, "x", consumers=["train"]) as store:
        with tdstore.open(path, "r+") as other:
            step(other, 9)
        for done in (False, True):
            for stream in range(3):
                step(store, stream, done)
        store.hide(2)
        step(store, 3)
        member = Consumer(store, "train", 2, whole_episodes=True, keys=[])
        batch = member.take()
        assert (ids_of(batch), set(batch.keys())) == ([1, 4, 3, 6], {"index", "deliveries"})
        store.finish()
        assert ([ids_of(batch) for batch in member], member.skipped) == ([[7]], 2)


def test_an_episode_of_a_dead_member_is_skipped_once_its_first_row_is_hidden(path):
    def die():
        member = Consumer(store, "train", 1, whole_episodes=True)
        member.take()
        os.kill(os.getpid(), signal.SIGKILL)

    with tdstore.open(path, "x", capacity=4) as store:
        store.add_episode({"x": torch.arange(4)})
        with running(die, [], succeed=False) as (worker,):
            worker.join(60)
        store.hide(0)
        assert store.can_append()
        store.finish()
        assert Consumer(store, "train", 1, whole_episodes=True).take() is None
        assert counts(store, "train") == (4, 0, 0)


def test_prefetch_acknowledges_only_what_the_caller_has_moved_past(store):
    with Consumer(store, "work", 2) as member:
        ahead = tdstore.prefetch(member, depth=4)
        assert [ids_of(next(ahead)) for _ in range(2)] == [[0, 1], [2, 3]]
        until(lambda: counts(store) == (2, 6, 0))
        with store.lock():
            assert member.ack() == 2
        ahead.close()
        assert counts(store) == (4, 0, 4)
    store.finish()
    batches = list(tdstore.prefetch(Consumer(store, "work", 3)))
    assert [batch["deliveries"].tolist() for batch in batches] == [[1, 1, 1], [1]]
    assert counts(store) == (8, 0, 0)


def test_prefetch_gets_on_although_its_batches_wait_longer_than_their_lease(store):
    store.finish()
    seen = []
    for batch in tdstore.prefetch(Consumer(store, "work", 1, lease=0.01)):
        seen += ids_of(batch)
        assert len(seen) <= 8
        time.sleep(0.06)
    assert seen == list(range(8))


@pytest.mark.parametrize("source", ["member", "tdstore.prefetch(member)"])
def test_no_interrupt_gets_a_row_acknowledged_unseen(path, source):
    script = f"""
import signal, sys, numpy, tdstore
store = tdstore.open(sys.argv[1], "x", output="numpy")
store.extend({{"x": numpy.zeros((20_000, 500))}})
store.finish()
def interrupt(_, frame):
    if frame.f_code.co_name in ("take", "_receive"):
        # Python 3.10 lets a second signal in before an except clause has run its first line.
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
member, seen, interrupts = tdstore.Consumer(store, "work", 10), set(), 0
while store.consumers["work"].done < 20_000:
    try:
        for batch in {source}:
            seen.update(batch["index"].tolist())
    except KeyboardInterrupt:
        interrupts += 1
        if interrupts < 100:
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
signal.setitimer(signal.ITIMER_REAL, 0)
print(len(seen), interrupts > 0)
"""
    result = python(script, path)
    assert result.stdout == "20000 True\n", result.stderr


@pytest.mark.parametrize("wait", ["take", "append"])
def test_a_wait_yields_to_ctrl_c(path, wait):
    with tdstore.open(path, "x", capacity=1, consumers=["idle"]) as store:
        store.extend(rows(0, 1))
        member = Consumer(store, "work", 1)
        member.take()
        timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            member.take() if wait == "take" else store.extend(rows(1, 2))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda s: Consumer(s, "", 1), tdstore.ArgumentError, "name"),
        (lambda s: Consumer(s, 3, 1), tdstore.ArgumentError, "name"),
        (lambda s: Consumer(s, "new", 0), tdstore.ArgumentError, "batch size"),
        (lambda s: Consumer(s, "new", 9), tdstore.ArgumentError, "capacity is 8"),
        (lambda s: Consumer(s, "new", 1, lease=0), tdstore.ArgumentError, "lease"),
        (lambda s: Consumer(s, "new", 1, needs=["rewrd"]), tdstore.MissingKeyError, "rewrd"),
        (lambda s: Consumer(s.subset(newest=2), "new", 1), tdstore.ArgumentError, "Subset"),
        (lambda s: Consumer(tdstore.open(s.path), "new", 1), tdstore.ReadOnlyError, "buffer"),
        (lambda s: s.drop_consumer("new"), tdstore.MissingKeyError, "'new'"),
    ],
)
def test_bad_calls_are_refused_and_leave_no_name(store, call, error, words):
    with pytest.raises(error, match=words):
        call(store)
    assert list(store.consumers) == ["work"]


def test_nothing_waits_inside_lock(path):
    with tdstore.open(path, "x", capacity=1, consumers=["idle"]) as store:
        member = Consumer(store, "work", 1)
        with store.lock():
            with pytest.raises(tdstore.EmptyError, match=r"inside lock\(\)"):
                member.take()
            store.extend(rows(0, 1))
            with pytest.raises(tdstore.FullError, match=r"inside lock\(\)"):
                store.extend(rows(1, 2))
