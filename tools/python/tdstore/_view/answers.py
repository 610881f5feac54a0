"""The questions that the page may ask, and the store that answers them."""

import errno
import itertools
import os
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from tdstore import _native
from tdstore._errors import BusyError, Error, EvictedError
from tdstore._view.episodes import EpisodeList, neighbour
from tdstore._view.histograms import Histograms
from tdstore._view.keys import MOST_KEYS, Key, found_keys, list_keys
from tdstore._view.replies import Query, Reply, shortened, value_text
from tdstore._view.steps import Player

_MOST_TRIES = 20
_MOST_ATTRIBUTES = 200


class _Subject:
    """What is at the path, until something replaces it, and what has been learnt of it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._files = _signature(path)
        self._look = _native.Look(path)
        self._generation = self._look.generation()
        self._keys: list[Key] = []
        self._episodes = EpisodeList()
        self._histograms = Histograms()

    def is_current(self) -> bool:
        if self._look.is_store():
            return self._look.is_in_place() and self._look.generation() == self._generation
        return _signature(self._path) == self._files

    def catch_up(self) -> None:
        self._look.refresh()
        if self._look.key_count() != len(self._keys):  # keys can only be added in place
            self._keys = list_keys(self._look)
            self._episodes = EpisodeList()  # since one of them may be the reward

    def summary(self, query: Query) -> Reply:
        found = self._look.describe()
        sizes, keys = found.pop("sizes"), found_keys(self._keys, query)
        known = [size for size in sizes if size]
        return found | {
            "path": self._path,
            "is_store": self._look.is_store(),
            "ids": self._look.ids(),
            "generation": str(self._generation),
            "seconds": time.monotonic() if found["writers"] else None,
            "key_count": len(self._keys),
            "size": [sum(size[part] for size in known) for part in range(3)],
            "keys": [
                key.heading() | {"by_row": key.by_row, "size": sizes[key.number]}
                for key in keys[:MOST_KEYS]
            ],
            "more_keys": len(keys[MOST_KEYS:]),
            "attrs": [
                (shortened(name, 300), value_text(value, 2000))
                for name, value in found["attrs"][:_MOST_ATTRIBUTES]
            ],
            "more_attrs": len(found["attrs"][_MOST_ATTRIBUTES:]),
        }

    def curves(self, _: Query) -> Reply:
        return self._from_episodes(self._episodes.curves)

    def table(self, query: Query) -> Reply:
        return self._from_episodes(lambda: self._episodes.table(query))

    def neighbour(self, query: Query) -> Reply:
        is_next = query.choice("side", ("next", "previous")) == "next"
        return {"episode": neighbour(self._look, query.count("episode"), is_next=is_next)}

    def stretch(self, query: Query) -> Reply:
        player = Player(self._look, found_keys(self._keys, query))
        if "episode" in query:
            return player.episode(query.count("episode"), query.count("step"))
        return player.around_row(query.count("row"))

    def step(self, query: Query) -> Reply:
        player, row = Player(self._look, found_keys(self._keys, query)), query.count("row")
        try:
            return player.step(row, is_playing="playing" in query)
        except EvictedError:
            raise EvictedError(f"row {row} has been evicted") from None

    def histograms(self, query: Query) -> Reply:
        if "again" in query:
            self._histograms = Histograms()
        reply = self._histograms.reply(self._look, found_keys(self._keys, query))
        return reply | {"ids": self._look.ids(), "is_store": self._look.is_store()}

    def _from_episodes(self, reply: Callable[[], Reply]) -> Reply:
        if not self._look.has_episodes():
            return {"has_episodes": False, "ids": self._look.ids()}
        self._episodes.advance(self._look)
        reward = self._look.reward_key()
        return reply() | {
            "has_episodes": True,
            "ids": self._look.ids(),
            "reward_key": None if reward is None else self._keys[reward].label,
        }


class Answers:
    """Thread-safe. It raises at once if the path cannot be read."""

    questions: ClassVar[dict[str, Callable[[_Subject, Query], Reply]]] = {
        "summary": _Subject.summary,
        "curves": _Subject.curves,
        "table": _Subject.table,
        "neighbour": _Subject.neighbour,
        "stretch": _Subject.stretch,
        "step": _Subject.step,
        "histograms": _Subject.histograms,
    }

    def __init__(self, path: str) -> None:
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._lock = threading.Lock()
        self._subject: _Subject | None = _Subject(self._path)

    def answer(self, question: str, query: Query) -> Reply:
        """Nothing keeps the store in place, so an answer counts only if it is still there after."""
        with self._lock:
            for _ in range(_MOST_TRIES):
                subject = self._current_subject()
                try:
                    subject.catch_up()
                    reply = self.questions[question](subject, query)
                except Exception:
                    if subject.is_current():
                        raise
                else:
                    if subject.is_current():
                        return reply
        raise BusyError(f"{self._path} is being replaced again and again")

    def forget_if_replaced(self) -> None:
        """The files of a store that is gone keep their disk space while they are mapped."""
        if self._lock.acquire(blocking=False):
            try:
                if self._subject and not self._subject.is_current():
                    self._subject = None
            except (Error, OSError):
                self._subject = None  # the next question meets the error again, and shows it
            finally:
                self._lock.release()

    def _current_subject(self) -> _Subject:
        if self._subject is None or not self._subject.is_current():
            self._subject = None
            if not os.path.exists(self._path):
                raise FileNotFoundError(
                    errno.ENOENT,
                    f"{self._path} has been deleted or moved. "
                    "This page will show a store that takes its place",
                )
            self._subject = _Subject(self._path)
        return self._subject


def _signature(path: str) -> list[tuple[int, int, int]] | None:
    """It changes if a file, or the top of a folder, is saved anew."""
    try:
        found = [os.stat(path)]
        if os.path.isdir(path):
            with os.scandir(path) as entries:
                found += [
                    entry.stat(follow_symlinks=False) for entry in itertools.islice(entries, 64)
                ]
    except OSError:
        return None
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in found]
