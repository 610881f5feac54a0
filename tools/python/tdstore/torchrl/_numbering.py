"""TorchRL's two ways to number rows, in terms of a store's ids."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt
import torch

from tdstore._errors import OutOfRangeError, SchemaError
from tdstore._saved import VERSION, check_version
from tdstore._store import Store

Integers = npt.NDArray[np.int64]

_ATTRIBUTE = "torchrl"
_UNBOUNDED = 2**55


class Numbering:
    """One process's account of a store that others may write to and empty.

    A row's *serial* counts from the last `empty()`, and all processes agree on it. It is never
    reused between those, so a priority meant for an evicted row cannot reach its successor.

    Its *slot* is what TorchRL's own samplers use. They need the rows in slots `[0, len)`, staying
    put until they are overwritten. That is the serial modulo the capacity, except after a writer
    dies while overwriting: that leaves a gap, which is closed by numbering from the oldest row.

    With `ndim` above 1, the slots are a grid of [time, *envs]. Only whole steps of time have slots,
    so a few of the oldest rows may have none.
    """

    def __init__(self, store: Store, ndim: int = 1) -> None:
        self.store = store
        self.takes_serials = False  # as it does under a sampler that runs in the engine
        self._store_capacity = store.capacity
        self.capacity = store.capacity or _UNBOUNDED
        self.ndim = ndim
        self.envs: tuple[int, ...] = ()  # which the first write fixes
        self.width = 1  # the rows in one step of time
        self._ids = store._native.ids
        self._first_id = self._counted_from = self._id_of_slot_0 = 0
        self._live = range(0)
        # Writes that TorchRL counts and the store does not: a consuming buffer's refills.
        self.other_writes = 0
        self._revision = 0
        self._revised = store.ids
        self._revised_updates = store._native.update_count()

    def exclusive(self) -> AbstractContextManager[None]:
        return self.store.lock() if self.store.writable else nullcontext()

    def saved(self) -> dict[str, Any]:
        """The adapter's attribute of the store."""
        saved: dict[str, Any] = self.store.attrs.get(_ATTRIBUTE, {})
        check_version(saved, f"the attribute {_ATTRIBUTE!r} of {str(self.store.path)!r}")
        return saved

    def save(self, **fields: Any) -> None:
        with self.store.lock():
            saved = self.saved()
            if any(saved.get(name) != value for name, value in fields.items()):
                self.store.attrs[_ATTRIBUTE] = saved | fields | {"version": VERSION}

    def _refresh(self) -> range:
        live = range(*self._ids())
        # Emptying takes the oldest id past all that were seen, so the file is seldom read.
        if live.start >= self._live.stop:
            saved = self.saved()
            first_id = min(saved.get("first_id", 0), live.start)
            if first_id != self._first_id:
                self._first_id = self._id_of_slot_0 = first_id
            self._counted_from = min(saved.get("counted_from", 0), live.start)
            if self.ndim > 1:
                self._take_envs(saved.get("envs") or (), live)
        self._live = live
        return live if self.width == 1 else self._whole_steps(live)

    def _take_envs(self, envs: tuple[int, ...], live: range) -> None:
        if len(envs) == self.ndim - 1:
            self.envs, self.width = tuple(envs), math.prod(envs)
            self._take_capacity()
        elif live:
            self._refuse_grid()

    def _take_capacity(self) -> None:
        self._store_capacity = self.store.capacity
        self.capacity = (self._store_capacity or _UNBOUNDED) // self.width * self.width

    def _whole_steps(self, live: range) -> range:
        if (live.stop - self._first_id) % self.width:
            self._refuse_grid()
        return live[len(live) % self.width :]

    def _refuse_grid(self) -> NoReturn:
        raise SchemaError(
            f"the rows of {str(self.store.path)!r} were not all written as a grid of {self.ndim} "
            "dimensions; open it with ndim=1"
        )

    def first_id(self) -> int:
        """That of serial 0."""
        if self._ids()[0] >= self._live.stop:
            self._refresh()
        return self._first_id

    def write_count(self) -> int:
        return (self._refresh().stop - self._counted_from) // self.width + self.other_writes

    def empty(self, *, restart_count: bool) -> None:
        with self.store.lock():
            head = self._refresh().stop
            counted_from = head if restart_count else self._counted_from
            self.save(first_id=head, counted_from=counted_from)
            self.store.clear()
            if restart_count:
                self.other_writes = 0

    def live(self) -> range:
        """The ids that have slots."""
        live = self._refresh()
        if self.store._native.capacity() != self._store_capacity:  # it was resized
            self._take_capacity()
        if len(live) < self.capacity and live.start != self._id_of_slot_0:
            with self.exclusive():  # a write in flight looks like a dead one
                live = self._refresh()
            if len(live) < self.capacity:
                self._id_of_slot_0 = live.start
        return live

    def steps(self) -> int:
        """The steps of time that have slots."""
        return len(self.live()) // self.width

    def first_unused(self) -> int:
        """The lowest index that is above those of all rows."""
        live = self.live()
        return live.stop - self._first_id if self.takes_serials else len(live)

    def index_of(self, ids: Integers) -> torch.Tensor:
        """Serials, or else steps of time."""
        if self.takes_serials:
            return torch.as_tensor(ids - self.first_id(), device="cpu")
        self.live()
        slots = (ids - self._id_of_slot_0) % self.capacity
        return torch.as_tensor(slots // self.width, device="cpu")

    def next_slot(self) -> int:
        return (self.live().stop - self._id_of_slot_0) % self.capacity

    def set_next_step(self, step: int) -> None:
        """Turns a full ring to where it stood when a sampler's state was saved."""
        live = self.live()
        if len(live) == self.capacity:
            self._id_of_slot_0 = live.start - step * self.width
            self._revision += 1

    def ids_of(self, index: Integers, *, only_slots: bool = False) -> Integers:
        """Takes slots, which count from the end if negative.

        With `takes_serials`, a number is a slot only if it is below the length and no live row has
        it as its serial. So the first lap's serials turn into slots as their rows are evicted.
        """
        live = self.live()
        only_slots = only_slots or not self.takes_serials
        is_slot = (index >= -len(live)) & (index < len(live))
        if only_slots and not is_slot.all():
            raise OutOfRangeError(
                f"index {index[~is_slot][0]} is out of range for the {len(live)} rows of "
                f"{str(self.store.path)!r}"
            )
        slot_0: Any = self._id_of_slot_0
        has_low_serials = not only_slots and live.start - self._first_id < len(live)
        if has_low_serials and slot_0 != self._first_id:
            # After a gap, slots must fit around the serials that are below the length.
            slot_0 = np.where(index < 0, slot_0, self._first_id)
        ids = live.start + (index + (slot_0 - live.start)) % max(len(live), 1)
        if only_slots:
            return np.asarray(ids)
        by_serial = index + self._first_id
        return np.where(is_slot & (by_serial < live.start), ids, by_serial)

    def may_have_slots(self, index: torch.Tensor) -> bool:
        """Whether `ids_of` could take any as a slot."""
        self._refresh()
        reach = min(self._live.start - self._first_id, len(self._live))
        return bool(reach > 0 and len(index) and index.numpy().min() < reach)

    def revision(self) -> int:
        """Rises by one for each write of this process, and by more if another's came between."""
        live, updates = range(*self._ids()), self.store._native.update_count()
        known = self._revised.stop, len(self._revised), self._revised_updates
        if (live.stop, len(live), updates) != known:
            self._revised, self._revised_updates = live, updates
            self._revision += 2
        return self._revision

    def follow(self, earlier: "Numbering") -> None:
        """Takes the place of the numbering of a store that a checkpoint has replaced."""
        self.takes_serials = earlier.takes_serials
        self._revision = earlier._revision + 2

    def appended(self, ids: range) -> None:
        if ids.start == self._revised.stop:
            oldest = ids.stop - (self.store.capacity or ids.stop)
            self._revised = range(max(self._revised.start, oldest), ids.stop)
            self._revision += 1

    def update(self, ids: Integers, rows: Any) -> None:
        """Call it under the store's lock, so that no other update comes between the counts."""
        is_current = self.store._native.update_count() == self._revised_updates
        self.store.update(ids, rows)
        if is_current:
            self._revised_updates = self.store._native.update_count()
        self._revision += 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ids": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _ids=state["store"]._native.ids)
