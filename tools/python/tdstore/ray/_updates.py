"""Priority updates, which are sent without waiting so that a learner's step has no round trip."""

import threading
from collections import defaultdict, deque
from typing import Any

import numpy as np

from tdstore import _convert, _native
from tdstore._errors import OutOfRangeError
from tdstore.ray._calls import Call, ShardTimeout
from tdstore.ray._shards import Pending, Shards
from tdstore.ray._wire import Array

_MOST_IN_FLIGHT = 16  # to each shard
_HOLD_SECONDS = 0.1  # for each shard, so that the timer makes as many calls with any number


class PriorityUpdates:
    """With pools, it holds updates until the next draws, and then makes one call to each shard."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._held: list[tuple[Array, Array]] = []
        self._timer: threading.Timer | None = None
        self._timers_error: Exception | None = None
        self._in_flight: dict[int, deque[Call]] = defaultdict(deque)
        self._largest = 0.0  # that every shard has been told of
        self._reported = 0.0  # the largest in a reply; only a shard knows which rows are evicted
        self._lock = threading.RLock()

    def update(self, given_ids: Any, given: Any) -> None:
        ids, plan = _convert.numbers(given_ids, "ids", "int64"), self._shards.plan
        if not (priorities := _native.checked_priorities(ids, given)).size:
            return
        self._shards.check_ids(ids := ids.reshape(-1))
        with self._lock:
            self._held.append((ids, priorities.repeat(ids.size // priorities.size)))
            if not plan.pool or len(self._held) >= plan.ahead:
                self.send()
            elif self._timer is None:
                self._timer = threading.Timer(_HOLD_SECONDS * len(plan.servers), self._send_late)
                self._timer.daemon = True
                self._timer.start()

    def raise_largest(self, priority: float) -> None:
        """New rows get the largest priority that any shard has seen."""
        with self._lock:
            self._reported = max(self._reported, priority)
            if not self._shards.plan.pool:
                self.send()

    def send(self) -> None:
        """What it holds stays held, unless every shard has room for a call."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            error, self._timer, self._timers_error = self._timers_error, None, None
            if error is not None:
                raise error
            if not self._held and self._reported <= self._largest:
                return
            live = self._shards.live()
            self._settle(_MOST_IN_FLIGHT - 1)
            nothing = np.empty(0, np.int64), np.empty(0, np.float32)
            ids, priorities = map(np.concatenate, zip(nothing, *self._held, strict=True))
            parts = dict.fromkeys(live if self._reported > self._largest else [], nothing)
            parts |= {n: (own, priorities[at]) for n, at, own in self._shards.split(ids)}
            self._held, self._largest = [], self._reported
            pooled = bool(self._shards.plan.pool)
            calls: dict[int, Pending] = {}
            for n in set(parts).intersection(self._shards.live()):
                call = self._shards.send(n, "update_priority", *parts[n], self._largest, pooled)
                if isinstance(call, Call):
                    self._in_flight[n].append(call)
                else:
                    calls[n] = call
            self._run_here(calls)
            if calls and not pooled:
                self.send()  # in case a shard on this node has reported a larger priority

    def _run_here(self, calls: dict[int, Pending]) -> None:
        """One shard's refusal does not keep the other shards on this node from their updates."""
        refusal = None
        for number, call in calls.items():
            try:
                self._reported = max(self._reported, self._shards.collect({number: call})[number])
            except OutOfRangeError as error:
                refusal = error
        if refusal is not None:
            raise refusal

    def _send_late(self) -> None:
        with self._lock:
            try:
                self.send()
            except Exception as error:
                self._timers_error = error

    def settle(self) -> None:
        """Waits until the shards have them all."""
        with self._lock:
            for _ in range(2):  # the replies may report a larger priority
                self.send()
                self._settle(0)

    def _settle(self, most: int) -> None:
        for number, calls in self._in_flight.items():
            while len(calls) > most and not self._shards.is_lost(number):
                call = calls.popleft()
                attempts = call.attempts
                try:
                    largest = self._shards.collect({number: call}).get(number, 0)
                    self._reported = max(self._reported, largest)
                except ShardTimeout:
                    calls.appendleft(call)
                    raise
                finally:
                    if call.attempts > attempts and not self._shards.is_lost(number):
                        for later in calls:  # it has overtaken them, and the last must win
                            later.send()
