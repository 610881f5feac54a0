"""Priority updates, which are sent without waiting so that a learner's step has no round trip."""

import threading
from collections import defaultdict, deque
from typing import Any

from tdstore import _convert, _native
from tdstore.ray._calls import Call, ShardTimeout
from tdstore.ray._shards import Shards

_MOST_IN_FLIGHT = 16  # to each shard


class PriorityUpdates:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._in_flight: dict[int, deque[Call]] = defaultdict(deque)
        self._largest = 0.0  # that every shard has been told of
        self._reported = 0.0  # the largest in a reply; only a shard knows which rows are evicted
        self._lock = threading.RLock()

    def update(self, given_ids: Any, given: Any) -> None:
        ids = _convert.numbers(given_ids, "ids", "int64")
        priorities = _native.checked_priorities(ids, given)
        ids = ids.reshape(-1)
        is_row = ids != -1
        if not is_row.any():
            return
        priorities = priorities.repeat(ids.size // priorities.size)[is_row]
        with self._lock:
            self._shards.live()
            for number, positions, own_ids in list(self._shards.split(ids[is_row])):
                self._send(number, "update_priority", own_ids, priorities[positions])
            self.raise_largest(self._reported)

    def raise_largest(self, priority: float) -> None:
        """New rows get the largest priority that any shard has seen."""
        with self._lock:
            if priority > self._largest:
                for number in self._shards.live():
                    self._send(number, "raise_max_priority", priority)
                self._largest = priority

    def settle(self) -> None:
        """Waits for all that were sent."""
        with self._lock:
            for number in self._in_flight:
                self._settle(number, 0)
            if self._reported > self._largest:
                self.raise_largest(self._reported)
                self.settle()

    def _send(self, number: int, method: str, *arguments: Any) -> None:
        self._settle(number, _MOST_IN_FLIGHT - 1)
        if not self._shards.is_lost(number):
            call = self._shards.send(number, method, *arguments)
            if isinstance(call, Call):
                self._in_flight[number].append(call)
            else:
                self._note(call.result(0))

    def _note(self, largest: float | None) -> None:
        self._reported = max(self._reported, largest or 0)

    def _settle(self, number: int, most: int) -> None:
        calls = self._in_flight[number]
        while len(calls) > most and not self._shards.is_lost(number):
            call = calls.popleft()
            attempts = call.attempts
            try:
                self._note(self._shards.collect({number: call}).get(number))
            except ShardTimeout:
                calls.appendleft(call)
                raise
            finally:
                if call.attempts > attempts and not self._shards.is_lost(number):
                    for later in calls:  # it has overtaken them, and the last must win
                        later.send()
