"""A store's rows as SB3 sees them: a ring of steps, each with one row for every env."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from tensordict import TensorDict

from tdstore._backing import Backing
from tdstore._convert import Key
from tdstore._errors import ArgumentError
from tdstore._saved import VERSION
from tdstore._store import Store
from tdstore.sb3._arrays import Array, Integers, Steps
from tdstore.sb3._infos import to_json

REWARD, DONE, TERMINATED = (("next", name) for name in ("reward", "done", "terminated"))
_ATTRIBUTE = "sb3"


@dataclass(eq=False)
class Grid:
    """In its arrays, the key TERMINATED stands for SB3's `timeouts`."""

    backing: Backing
    length: int  # in steps
    n_envs: int
    columns: Mapping[Key, Array]  # one step of each key
    keeps_infos: bool
    samples_follow_episodes: bool
    # What was assigned to steps that are not written yet.
    _unwritten: dict[Key, Array] = field(default_factory=dict)

    # The cursor

    def size(self) -> int:
        return min(len(self.backing.store) // self.n_envs, self.length)

    def pos(self) -> int:
        store = self.backing.store
        ids = store.ids
        if len(ids) // self.n_envs < self.length:
            return len(ids) // self.n_envs
        return (ids.stop - first_id(store)) // self.n_envs % self.length

    def reset(self) -> None:
        store = self.backing.store
        with store.lock():
            store.clear()
            set_first_id(store, store.write_count)

    def ids_at(self, steps: Integers) -> Integers:
        """[steps, envs], with -1 for a step that is not written."""
        store = self.backing.store
        with store.lock() if store.writable else nullcontext():
            head, size, pos = store.write_count, self.size(), self.pos()
        age = (pos - 1 - steps[:, None]) % self.length + 1
        return np.where(age <= size, head - age * self.n_envs + np.arange(self.n_envs), -1)

    # Appending whole arrays

    def append(self, arrays: Mapping[Key, Array], infos: Array | None = None) -> None:
        """Each array is [steps, envs, ...], and a key without one gets zeros."""
        count = len(arrays[DONE])
        rows: Any = TensorDict({}, [count * self.n_envs], device="cpu")
        for key, like in self.columns.items():
            values = arrays.get(key, np.zeros((count, *like.shape), like.dtype))
            rows[key] = np.ascontiguousarray(values, like.dtype).reshape(-1, *like.shape[1:])
        timeouts = rows[TERMINATED]
        rows[DONE], rows[TERMINATED] = rows[DONE] | timeouts, rows[DONE] & ~timeouts
        envs = np.arange(len(rows)) % self.n_envs
        if self.keeps_infos:
            listed: Any = [{}] * len(envs) if infos is None else infos.ravel()
            rows = rows.to_dict() | {"info": [to_json(info) for info in listed]}
        self.backing.store.extend(rows, stream=envs)

    def append_unwritten(self, stop: int) -> None:
        self._unwritten_array(DONE)
        for part in in_parts(self.size(), stop):
            self.append({key: values[part] for key, values in self._unwritten.items()})
        if stop == self.length:
            self._unwritten.clear()

    def end_episodes(self) -> None:
        for env in range(self.n_envs):
            self.backing.store.end_episode(env)

    # SB3's arrays

    def array(self, key: Key) -> Steps:
        read, write = partial(self._read, key), partial(self._write, key)
        unwritten = partial(self._unwritten_array, key)
        return Steps(*self._layout(key), self.ids_at, read, write, unwritten)

    def _layout(self, key: Key) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if key in (REWARD, DONE, TERMINATED):
            return (self.length, self.n_envs), np.dtype(np.float32)
        return (self.length, *self.columns[key].shape), self.columns[key].dtype

    def _unwritten_array(self, key: Key) -> Array:
        if key not in self._unwritten:  # the system gives memory only to the pages in use
            self._unwritten[key] = np.zeros(*self._layout(key))
        return self._unwritten[key]

    def _read(self, key: Key, ids: Integers) -> Array:
        rows = self.backing.store.get(ids, [key, DONE])
        values: Array = (rows[DONE] & ~rows[key] if key == TERMINATED else rows[key]).numpy()
        return values

    def _write(self, key: Key, ids: Integers, values: Array) -> None:
        if key in (DONE, TERMINATED):
            self._write_flags(key, ids, values != 0)
        else:
            self.backing.store.update(ids, {key: values[:, None] if key == REWARD else values})

    def _write_flags(self, key: Key, ids: Integers, values: Array) -> None:
        store = self.backing.store
        was_done, timeouts = (self._read(name, ids)[:, 0] for name in (DONE, TERMINATED))
        done, timeouts = (values, timeouts) if key == DONE else (was_done | values, values)
        env = ids - (store.write_count - self.n_envs)  # negative before the newest step
        ends_its_stream = done & (env >= 0)
        if self.samples_follow_episodes and ((done != was_done) & ~ends_its_stream).any():
            raise ArgumentError(
                f"this edit would move the end of an episode in {str(store.path)!r}, but n-step "
                "returns and goals keep to the episodes as they were written; assign dones and "
                "timeouts before you set pos or full"
            )
        store.update(ids, {DONE: done[:, None], TERMINATED: (done & ~timeouts)[:, None]})
        for stream in env[ends_its_stream]:
            store.end_episode(stream)


def first_id(store: Store) -> int:
    """The id from which a full ring's `pos` counts."""
    return int(store.attrs.get(_ATTRIBUTE, {}).get("first_id", 0))


def set_first_id(store: Store, row_id: int) -> None:
    store.attrs[_ATTRIBUTE] = {"version": VERSION, "first_id": row_id}


def in_parts(start: int, stop: int) -> list[slice]:
    steps_at_once = 256
    return [slice(at, min(at + steps_at_once, stop)) for at in range(start, stop, steps_at_once)]
