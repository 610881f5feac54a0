"""tdstore.Queue, as a stand-in for torch.multiprocessing.Queue."""

import multiprocessing
import os
import pickle
import queue
import signal

import numpy as np
import pytest
import torch
from helpers import contents, numbers, rows, running

import tdstore


def test_items_come_in_order_with_their_batch_size_and_none_is_an_item():
    with tdstore.Queue(5) as items:
        for item in (None, None, rows(0, 3), None, rows(3, 6)):
            items.put(item)
        assert (items.qsize(), items.full(), items.maxsize) == (5, True, 5)
        got = [items.get() for _ in range(5)]
        assert [item is None for item in got] == [True, True, False, True, False]
        assert (contents(got[2]), numbers(got[4])) == (contents(rows(0, 3)), [3, 4, 5])
        assert items.empty()
        with pytest.raises(tdstore.SchemaError, match="shape"):
            items.put(rows(0, 2))


def test_a_tensor_and_a_tuple_come_back_as_they_were():
    with tdstore.Queue() as tensors, tdstore.Queue(output="numpy") as tuples:
        tensors.put(torch.arange(3))
        tuples.put((np.ones(2), 7, "text"))
        assert tensors.get().tolist() == [0, 1, 2]
        array, number, text = tuples.get()
        assert (array.tolist(), number, text) == ([1, 1], 7, "text")


@pytest.mark.parametrize("item", [None, {"x": 1}])
def test_it_raises_the_errors_of_the_standard_library(item):
    with tdstore.Queue(1) as items:
        for call in (items.get_nowait, lambda: items.get(timeout=0.01)):
            with pytest.raises(queue.Empty):
                call()
        items.put_nowait(item)
        for call in (lambda: items.put_nowait(item), lambda: items.put(item, timeout=0.01)):
            with pytest.raises(queue.Full):
                call()
        items.shutdown()
        with pytest.raises(tdstore.FinishedError):
            items.put(item)
        assert (items.get() is None) == (item is None)
        with pytest.raises(tdstore.FinishedError):
            items.get()


def double(requests, replies):
    for item in iter(requests.get, None):
        replies.put({"x": item["x"] * 2})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_the_items(method):
    with tdstore.Queue(4, output="numpy") as requests, tdstore.Queue(500) as replies:
        context = multiprocessing.get_context(method)
        workers = [
            context.Process(target=double, args=(requests, replies), daemon=True) for _ in range(2)
        ]
        for worker in workers:
            worker.start()
        for item in [*({"x": n} for n in range(500)), None, None]:
            requests.put(item, timeout=120)
        assert sorted(int(replies.get(timeout=120)["x"]) for _ in range(500)) == [
            *range(0, 1000, 2)
        ]
        for worker in workers:
            worker.join(120)
            assert worker.exitcode == 0


def test_an_item_outlives_its_producer_and_a_restart(path):
    def produce():
        items = tdstore.Queue(8, path)
        for n in range(3):
            items.put({"x": n})
        os.kill(os.getpid(), signal.SIGKILL)

    with running(produce, [], succeed=False) as (producer,):
        producer.join(60)
    for n in range(3):
        with tdstore.Queue(path=path) as items:
            assert (items.maxsize, items.get()["x"]) == (8, n)


def test_a_queue_without_a_path_lasts_until_its_last_handle_closes():
    first = tdstore.Queue()
    first.put({"x": 1})
    folder, saved = first.path.parent, pickle.dumps(first)
    with pickle.loads(saved) as second:
        first.close()
        assert second.get()["x"] == 1
    assert not folder.exists()
    with pytest.raises(FileNotFoundError, match="last handle"):
        pickle.loads(saved)


def test_what_is_no_queue_is_refused(ring):
    with pytest.raises(tdstore.ArgumentError, match="no queue"):
        tdstore.Queue(path=ring.path)
    with pytest.raises(tdstore.ArgumentError, match="maxsize"):
        tdstore.Queue(0)
    assert ring.consumers == {}
