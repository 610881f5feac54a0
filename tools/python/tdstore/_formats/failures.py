"""Turns what the formats' libraries raise into tdstore's errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tdstore._errors import BusyError, CorruptError, Error, IoError, UnsupportedError, from_errno


class MissingLibraryError(UnsupportedError, ImportError):
    """An optional extra is not installed."""


def shown(path: Path | str) -> str:
    """For messages. It is valid Unicode, whatever bytes the path has."""
    return repr(os.fspath(path))


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        hint = f'install it with: pip install "tdstore[{extra}]"'
        raise MissingLibraryError(f"{error}; {hint}") from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each library has errors of many types for a damaged file."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        if isinstance(error, BlockingIOError):  # HDF5's lock
            raise BusyError(f"{shown(path)} is open for writing; close it first") from error
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise _system_error("read", path, error) from error
        why = f"it lacks {error}" if type(error) is KeyError else str(error) or repr(error)
        raise CorruptError(f"{shown(path)} cannot be read, and may be damaged: {why}") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise _system_error("write", path, error) from error


def _system_error(verb: str, path: Path, error: OSError) -> IoError:
    message = f"cannot {verb} {shown(error.filename or path)}: {error.strerror or error}"
    return from_errno(error.errno or 0, message)


def refuse_outside(path: Path, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{shown(path)} points outside itself, which is refused: {what}; copy that data into it"
    )
