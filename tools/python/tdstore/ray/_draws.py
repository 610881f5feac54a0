"""Sampling with replacement. Iteration asks for a round of batches at a time, ahead of use."""

import os
from collections import deque
from typing import Any

from tdstore import _native
from tdstore._convert import RaggedAs
from tdstore._errors import ArgumentError
from tdstore._output import Batch
from tdstore.ray._calls import Call
from tdstore.ray._shards import Pending, Shards
from tdstore.ray._stand_in import StandIn
from tdstore.ray._updates import PriorityUpdates

_Sent = tuple[_native.Round, dict[int, Pending]]
_TRIAL_ITEMS = 4  # from which the size of a batch is judged


class Draws(StandIn):
    """Carries the requests and answers of the engine's rounds: see store/shards/round.h."""

    def __init__(
        self,
        shards: Shards,
        rules: list[bytes],
        updates: PriorityUpdates,
        kind: str,
        size: int,
        options: dict[str, Any],
    ) -> None:
        super().__init__(shards, rules, kind, size, options)
        self._updates = updates
        self._dealer = _native.Dealer(os.fsencode(shards.plan.path), len(rules), options)
        self._is_mixed = len(lengths := options.get("length", [])) > 1
        each = [{"length": [length]} for length in sorted(set(lengths))] or [{}]
        self._drawers = list(
            zip(*(self._recipes(world_size=1, **one) for one in each), strict=True)
        )
        self._sampled = self._iterated = 0
        self._round_batches = 0
        self._lead = 0  # how many batches before its first a round is asked for
        self._round: _native.Joined | None = None
        self._in_flight: deque[_Sent] = deque()

    def _sample(self, size: int, ragged_as: RaggedAs) -> Batch:
        with self._lock:
            joined = self._shards.with_episodes(
                lambda: self._finish(*self._send(1, size, 0, self._sampled))
            )
            self._sampled += 1
            return joined.take(0, size, self._beta, ragged_as, self._shards.plan.output)

    def begin_epoch(self) -> None:
        with self._lock:
            self._round = None
            self._in_flight.clear()

    def next(self, ragged_as: RaggedAs) -> Batch:
        if self._shards.plan.ahead == 0:
            return self.sample(None, ragged_as)
        with self._lock:
            self._shards.check_open()
            joined = self._shards.with_episodes(self._present_round)
            start = self._iterated % self._round_batches * self._size
            self._iterated += 1
            if self._iterated % self._round_batches == 0:
                self._round = None
            # Beta comes last, so that setting it reaches the batches that are already drawn.
            output = self._shards.plan.output
            return joined.take(start, start + self._size, self._beta, ragged_as, output)

    def state(self) -> tuple[Any, ...]:
        return self._seed, self._sampled, self._beta, 0, 0, 0, 0, self._iterated

    def set_state(self, state: tuple[Any, ...], _digest: int) -> None:
        if state[-1] < 0:
            raise ArgumentError(f"the state's epoch_batches_done is {state[-1]}, which is negative")
        with self._lock:
            self.set_beta(state[2])
            self._seed, self._sampled, *_, self._iterated = state
            self.begin_epoch()

    def _present_round(self) -> _native.Joined:
        try:
            batches = self._round_batches or self._plan_rounds()
            asked = self._iterated // batches + (self._round is not None) + len(self._in_flight)
            for number in range(asked, (self._iterated + self._lead) // batches + 1):
                self._in_flight.append(self._send(batches, self._size, 1, number))
            if self._round is None:
                self._round = self._finish(*self._in_flight.popleft())
            return self._round
        except BaseException:
            self.begin_epoch()
            raise

    def _plan_rounds(self) -> int:
        """From a seeded trial, so that a sampler that resumes cuts its rounds alike."""
        self._finish(*self._send(1, self._size if self._is_mixed else _TRIAL_ITEMS, 2, 0))
        ahead = self._shards.plan.ahead
        fitting = self._batches_that_fit(self._size * self._dealer.item_bytes())
        self._round_batches = max(1, min(2 * ahead // 3, fitting))
        # One large round keeps the way busy, and more would only crowd the cache.
        self._lead = max(1, min(ahead - self._round_batches, 2 * fitting))
        return self._round_batches

    def _send(self, batches: int, size: int, *key: int) -> _Sent:
        self._updates.send()
        draws = self._dealer.round(self._seed_for(*key), batches, size)
        return draws, self._ask(draws)

    def _ask(self, draws: _native.Round) -> dict[int, Pending]:
        requests, send = draws.requests(), self._shards.send
        return {
            n: send(n, "draw", self._drawers[n], requests[n][0], reply_bytes=requests[n][1])
            for n in self._shards.live()
            if n in requests
        }

    def _finish(self, draws: _native.Round, calls: dict[int, Pending]) -> _native.Joined:
        draws.receive(self._shards.collect(calls))
        while draws.requests():
            draws.receive(self._shards.collect(self._ask(draws)))
        if self._in_flight:  # so that the next transfer runs beside the copy and the caller's work
            Call.fetch(self._in_flight[0][1].values(), 0)
        self._updates.raise_largest(draws.max_priority_to_spread())
        return draws.join()
