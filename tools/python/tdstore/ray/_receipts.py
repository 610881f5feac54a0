"""What makes a write that is sent twice be stored exactly once.

A remote writer numbers its writes, and has one in flight. The shard's actor keeps a receipt for
each writer's last, in a file that outlives the actor. To write, it:

1. Answers from the receipt, if that has this number and some ids.
2. Claims its next append, so that the engine records the ids as a part of it.
3. Writes a receipt that is open.
4. Appends, which is whole or absent.
5. Closes the receipt with the claimed ids, which are none after an error.

So at most one receipt is open, and the last claim is its own. After a death, the next actor does
step 5 before its first write.

Nothing is synced: a power loss ends the node, and with it the session that the receipts belong to.
"""

import fcntl
import os
import struct
import time
from collections.abc import Callable

from tdstore import _native
from tdstore._errors import BusyError, ClosedError
from tdstore._store import Store

# The session and each receipt fill one slot, which never crosses a page, so a kill cannot tear it.
_SLOT = 64
_SESSION = struct.Struct("=16s48x")
_RECEIPT = struct.Struct("=16sqqq24x")  # the writer, its write's number, and the start and stop
_OPEN = range(-1, -1)
_LOCK_SECONDS = 2  # for an actor that is on its way out

NO_SESSION = bytes(16)


def receipts_path(shard: str) -> str:
    folder, name = os.path.split(shard)
    return os.path.join(folder, f".{name}.receipts")


def check_session(shard: str, session: bytes) -> None:
    try:
        with open(receipts_path(shard), "rb") as file:
            if file.read(_SLOT) == _SESSION.pack(session):
                return
    except FileNotFoundError:
        pass
    raise ClosedError(f"the sharded store of {shard!r} has been closed by its creator")


class Receipts:
    """Holds the file's lock, so that a shard has one actor."""

    def __init__(self, shard: str) -> None:
        self._shard = shard
        self._receipts: dict[bytes, tuple[int, int, range]] = {}  # the slot, number and ids
        self._open: tuple[bytes, int] | None = None  # the writer and number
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
        os.pwrite(self._file.fileno(), _SESSION.pack(session), 0)
        self._file.truncate(_SLOT)

    def resume_session(self, session: bytes) -> None:
        check_session(self._shard, session)
        saved = _RECEIPT.iter_unpack(self._file.readall()[_SLOT:])
        for slot, (writer, number, start, stop) in enumerate(saved, 1):
            self._receipts[writer] = slot, number, range(start, stop)
            if start == _OPEN.start:
                self._open = writer, number

    def once(self, writer: bytes, number: int, store: Store, append: Callable[[], object]) -> range:
        """The ids that `append` gave this write through `store`, now or before."""
        self._settle(store)
        _, last_number, ids = self._receipts.get(writer, (0, 0, range(0)))
        if last_number > number:
            return range(0)  # held up on its way, and nobody waits for it any more
        if last_number < number or not ids:
            _native.claim(store._native)
            self._save(writer, number, _OPEN)
            self._open = writer, number
            try:
                append()
            finally:
                self._settle(store)
        return self._receipts[writer][2] or range(head := store.write_count, head)

    def _settle(self, store: Store) -> None:
        if self._open is not None:
            self._save(*self._open, range(*_native.claimed_ids(store._native)))
            self._open = None

    def _save(self, writer: bytes, number: int, ids: range) -> None:
        slot = self._receipts.get(writer, (len(self._receipts) + 1,))[0]
        receipt = _RECEIPT.pack(writer, number, ids.start, ids.stop)
        os.pwrite(self._file.fileno(), receipt, slot * _SLOT)
        self._receipts[writer] = slot, number, ids

    def close(self) -> None:
        self._file.close()
