"""What keeps a write that is sent twice from being stored twice.

A remote writer numbers its writes, and has one in flight. The shard's actor keeps a receipt for
each writer's last, in a file that outlives the actor. To write, it:

1. Answers from the receipt, if that has this number and says STORED.
2. Takes the store's lock, so that it knows the id of the first row.
3. Claims that id in the file's header, and then writes a BEGUN receipt.
4. Appends, which is whole or absent.
5. Marks the receipt STORED, or ABSENT after an error, and unlocks.

A death after step 3 frees the lock, so the claimed id may go to a writer on the node instead. That
writer notes it in the header. Before its first write, the next actor settles a BEGUN receipt:

6. It is ABSENT if the store still ends at the claimed id, or a writer noted taking it.
7. Otherwise it is LIKELY: a writer may have died before its note, or opened the shard by its path.
   When the write is sent again, the rows at the id are compared with it, and it is appended only if
   they differ.

Nothing is synced: a power loss ends the node, and with it the session that the receipts belong to.
"""

import enum
import fcntl
import mmap
import os
import struct
import time
from typing import NamedTuple

from tdstore._errors import BusyError, ClosedError

# The header and each receipt fill one slot, which never crosses a page, so a kill cannot tear it.
_SLOT = 64
_HEADER = struct.Struct("=qq16s32x")
_RECEIPT = struct.Struct("=16sqqqq16x")
_LOCK_SECONDS = 2  # for an actor that is on its way out

CLAIMED, TAKEN = 0, 1
NO_SESSION = bytes(16)


class State(enum.IntEnum):
    ABSENT = 0
    BEGUN = 1
    LIKELY = 2
    STORED = 3


class Receipt(NamedTuple):
    number: int = 0
    state: int = State.ABSENT
    first: int = 0
    stop: int = 0


def receipts_path(shard: str) -> str:
    folder, name = os.path.split(shard)
    return os.path.join(folder, f".{name}.receipts")


def _closed(shard: str) -> ClosedError:
    return ClosedError(f"the sharded store of {shard!r} has been closed by its creator")


def map_claims(shard: str, session: bytes) -> memoryview:
    """The header's CLAIMED and TAKEN ids."""
    try:
        with open(receipts_path(shard), "r+b") as file:
            header = mmap.mmap(file.fileno(), _SLOT)
    except FileNotFoundError:
        raise _closed(shard) from None
    if _HEADER.unpack(header)[2] != session:
        raise _closed(shard)
    return memoryview(header).cast("q")


class Receipts:
    """Holds the file's lock, so that a shard has one actor."""

    def __init__(self, shard: str) -> None:
        self._shard = shard
        self._slots: dict[bytes, int] = {}
        self._receipts: dict[bytes, Receipt] = {}
        descriptor = os.open(receipts_path(shard), os.O_RDWR | os.O_CREAT, 0o666)
        self._file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    self.close()
                    raise BusyError(
                        f"{shard!r} belongs to an open ShardedStore; close that one, or pass it "
                        "to the tasks and actors that need it"
                    ) from None
                time.sleep(0.02)

    def begin_session(self, session: bytes) -> None:
        self._file.truncate(_SLOT)  # never less, since writers may have the header mapped
        os.pwrite(self._file.fileno(), _HEADER.pack(-1, -1, session), 0)

    def resume_session(self, session: bytes, write_count: int) -> None:
        contents = self._file.readall()
        if len(contents) < _SLOT or _HEADER.unpack_from(contents)[2] != session:
            raise _closed(self._shard)
        taken = _HEADER.unpack_from(contents)[TAKEN]
        for writer, *fields in _RECEIPT.iter_unpack(contents[_SLOT:]):
            self._slots[writer] = len(self._slots) + 1
            self._receipts[writer] = receipt = Receipt(*fields)
            if receipt.state == State.BEGUN:
                is_absent = receipt.first in (write_count, taken)
                self[writer] = receipt._replace(state=State.ABSENT if is_absent else State.LIKELY)

    def claim(self, first: int) -> None:
        os.pwrite(self._file.fileno(), struct.pack("=q", first), 8 * CLAIMED)

    def __getitem__(self, writer: bytes) -> Receipt:
        return self._receipts.get(writer, Receipt())

    def __setitem__(self, writer: bytes, receipt: Receipt) -> None:
        slot = self._slots.get(writer, len(self._slots) + 1)
        os.pwrite(self._file.fileno(), _RECEIPT.pack(writer, *receipt), slot * _SLOT)
        self._slots[writer] = slot
        self._receipts[writer] = receipt

    def close(self) -> None:
        self._file.close()
