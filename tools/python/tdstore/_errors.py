"""Each error derives from `Error`, and from the built-in that a caller would catch."""

import errno
import os
import queue
import sys
import warnings
from types import FrameType


class Error(Exception):
    """The base of tdstore's errors."""


class SchemaError(Error, ValueError):
    """Data does not fit the store's schema or the format. Nothing was written."""


class CorruptError(Error, OSError, ValueError):
    """A file is short, missing or malformed. Nothing was modified."""


class UnsupportedError(Error, ValueError):
    """The data is sound but cannot be read this way: it needs a pickle or another release, say."""


class EvictedError(Error, IndexError):
    """A row that was asked for by id has left the ring."""


class EmptyError(Error, IndexError, queue.Empty):
    """There is no row to sample, no schema yet, or nothing came before the timeout."""


class FullError(Error, queue.Full):
    """An append found no room in time, because of a consumer or the rate limit."""


class FinishedError(Error):
    """The store has been finished, or the queue has been shut down."""


class NotFilledError(Error, LookupError):
    """A late key was read from a row that has not been filled."""


class BusyError(Error, OSError):
    """Other handles prevent the operation."""


class LockTimeout(Error, TimeoutError):
    """A lock stayed with another thread or process for the whole timeout."""


class ArgumentError(Error, ValueError, TypeError):
    """An argument has the wrong value or type."""


class MissingKeyError(Error, KeyError):
    """No such key or attribute."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would put the message in quotes


class OutOfRangeError(Error, IndexError):
    """No such position, or an id that has not been given out."""


class ReadOnlyError(Error, PermissionError):
    """A write through a read-only handle."""


class ClosedError(Error, ValueError):
    """The handle has been closed."""


class IoError(Error, OSError):
    """A system call failed. By its `errno`, it may also be a `FileNotFoundError`, a
    `FileExistsError` or a `PermissionError`.
    """


class NoSpaceError(IoError):
    """The disk or the quota is full. Earlier rows are intact."""


class NotFoundError(IoError, FileNotFoundError):
    """Nothing of ours is at the path."""


class ExistsError(IoError, FileExistsError):
    """Something is at the path that would be lost."""


class AccessError(IoError, PermissionError):
    """The files' permissions forbid it."""


class StoreWarning(UserWarning):
    """Rows were dropped by a recovery, another tool edited the files, or the like."""


_BY_ERRNO: dict[int, type[IoError]] = {
    errno.ENOSPC: NoSpaceError,
    errno.EDQUOT: NoSpaceError,
    errno.ENOENT: NotFoundError,
    errno.EEXIST: ExistsError,
    errno.EACCES: AccessError,
    errno.EPERM: AccessError,
    errno.EROFS: AccessError,
}


def from_errno(code: int, message: str) -> IoError:
    return _BY_ERRNO.get(code, IoError)(code, message)


def warn(message: str) -> None:
    """Warns at the nearest caller outside this package."""
    package = os.path.dirname(__file__)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package + os.sep):
        frame = frame.f_back
        level += 1
    warnings.warn(message, StoreWarning, stacklevel=level)
