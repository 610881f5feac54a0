"""Long jobs go on only while a page asks for them, a slice of time for each question."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_FIRST_SECONDS = 0.02
_MOST_SECONDS = 0.3


class Pace:
    """The first slices are short, so that a page soon has something to show."""

    def __init__(self) -> None:
        self._seconds = _FIRST_SECONDS

    def next_slice(self) -> float:
        seconds, self._seconds = self._seconds, min(2 * self._seconds, _MOST_SECONDS)
        return seconds


def within(seconds: float, items: Iterable[Item]) -> Iterator[Item]:
    """They come until the time is up. It starts after the first, which may warm the caches."""
    deadline = None
    for item in items:
        yield item
        deadline = deadline or time.monotonic() + seconds
        if time.monotonic() > deadline:
            return


def spread(count: int) -> Iterator[int]:
    """All of `range(count)`, from the last and then by halves, so that any start covers it evenly.

    For example, 8 gives 7, 3, 5, 1, 6, 4, 2, 0.
    """
    yield from range(count)[-1:]
    for power in reversed(range(count.bit_length())):
        yield from range(count - 1 - (1 << power), -1, -(2 << power))
