"""A write that is sent again is stored once, wherever the shard's actor died."""

import os
import signal

import numpy as np
import pytest
import torch
from helpers import numbers, rows, running
from tensordict import TensorDict

import tdstore
from tdstore.ray._layout import Label
from tdstore.ray._opening import open_session
from tdstore.ray._served import Address, Write
from tdstore.ray._wire import argument_packets, freeze

WRITER, OTHER = b"w" * 16, b"o" * 16
SENT = [10, 11, 12]
# A write opens its receipt, appends, and closes the receipt.
DEATHS = [(change, when) for change in range(2) for when in ("before", "after")]


@pytest.fixture
def address(tmp_path):
    address = Address(str(tmp_path / "shard-0-of-1"), b"s" * 16, 5, None)
    options = {"exclude": ["note"], "dtypes": {"obs": torch.float16}}
    open_session(address, True, Label.new(options), options, 16)
    with address.open() as store:
        store.extend(rows(0, 2))
    return address


def sent(method, data, **options):
    return argument_packets(Write(method, freeze(data), freeze(options)))


def extend(start, stop):
    return sent("extend", rows(start, stop).set("note", np.zeros(stop - start)))


def die_in(address, change, when, write=None):
    def serve():
        changes, pwrite = iter(range(100)), os.pwrite

        def fatal(*arguments):
            is_fatal = next(changes) == change
            if not is_fatal or when == "after":
                pwrite(*arguments)
            if is_fatal:
                os.kill(os.getpid(), signal.SIGKILL)

        os.pwrite = fatal
        address.serve().write(WRITER, 1, *(write or extend(10, 13)))

    with running(serve, (), succeed=False) as (process,):
        process.join(30)
        assert process.exitcode == -signal.SIGKILL


def stored(shard):
    return numbers(TensorDict(shard.store[:]))


def write_on_the_node(address, batch):
    """Through a plain handle, which knows nothing of receipts."""
    with address.open() as store:
        store.extend(batch)


def send_again(address, write=None):
    shard = address.serve()
    try:
        shard.write(OTHER, 1, *extend(50, 51))
        ids = shard.write(WRITER, 1, *(write or extend(10, 13)))
        assert shard.write(WRITER, 1, *(write or extend(10, 13))) == ids
        return ids, stored(shard), shard.store.write_count
    finally:
        shard.close()


@pytest.mark.parametrize(("change", "when"), DEATHS)
@pytest.mark.parametrize("between", [[], SENT, [20, 21, 22], [10], [10, 11, 12, 13]], ids=str)
def test_it_is_stored_once(address, change, when, between):
    """Even if another writer gives the ids that it was about to get to the very same bytes."""
    die_in(address, change, when)
    write_on_the_node(address, rows(0, 30)[torch.tensor(between, dtype=torch.int64)])
    ids, stored, _ = send_again(address)
    assert sorted(stored) == sorted([0, 1, *between, 50, *SENT])
    assert stored[ids.start : ids.stop] == SENT


@pytest.mark.parametrize(("change", "when"), DEATHS)
@pytest.mark.parametrize("lapped", [14, 16])
def test_also_if_the_ring_has_moved_on(address, change, when, lapped):
    die_in(address, change, when)
    write_on_the_node(address, rows(100, 100 + lapped))
    assert send_again(address)[2] == 2 + lapped + 1 + len(SENT)


@pytest.mark.parametrize("first_death", [(0, "after"), (1, "before")])
@pytest.mark.parametrize(("change", "when"), DEATHS[:2])
def test_also_after_a_second_death(address, first_death, change, when):
    die_in(address, *first_death)
    write_on_the_node(address, rows(20, 23))
    die_in(address, change, when)
    ids, stored, _ = send_again(address)
    assert sorted(stored) == [0, 1, *SENT, 20, 21, 22, 50]
    assert stored[ids.start : ids.stop] == SENT


@pytest.mark.parametrize(
    ("write", "kept"),
    [
        (sent("add", rows(10, 11)[0]), [10]),
        (sent("add_episode", rows(10, 13), priority=3), SENT),
        (
            sent("extend_streams", rows(10, 14).reshape(2, 2), valid=[[True, False], [True, True]]),
            [10, 12, 13],
        ),
    ],
    ids=["add", "add_episode", "extend_streams"],
)
def test_every_kind_of_write_is_answered_with_its_ids(address, write, kept):
    die_in(address, 1, "before", write)
    ids, stored, _ = send_again(address, write)
    assert (ids, stored) == (range(2, 2 + len(kept)), [0, 1, *kept, 50])


def test_a_refused_write_and_a_late_one_store_nothing(address):
    shard = address.serve()
    with pytest.raises(tdstore.SchemaError):
        shard.write(WRITER, 1, *sent("add", {"unknown": 1}))
    assert shard.write(WRITER, 2, *extend(10, 13)) == range(2, 5)
    shard.write(WRITER, 1, *extend(20, 23))
    assert stored(shard) == [0, 1, *SENT]
    shard.close()
    with pytest.raises(tdstore.ClosedError):
        address.serve()
