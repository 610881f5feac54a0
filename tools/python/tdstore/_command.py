"""The script `tdstore-python`: the same command line as `tdstore`, with Python at hand.

The native program starts in milliseconds, and hands over only the commands that need Python.
"""

import importlib
import os
import signal
import sys
import warnings
from types import FrameType

from tdstore import _native
from tdstore._errors import Error

_FAILED = 2
_dropped: list[int] = []


class _Interrupted(KeyboardInterrupt):
    """Unwinds the command, which removes its half-written files. Its argument is the signal."""

    def __del__(self) -> None:
        # Finalizers and some libraries' imports swallow exceptions, so a dropped one comes again.
        if signal.getsignal(signal.SIGALRM) is _interrupt_again:
            _dropped.append(self.args[0])
            signal.setitimer(signal.ITIMER_REAL, 0.1)


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe ends the program quietly
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    signal.signal(signal.SIGALRM, _interrupt_again)
    warnings.showwarning = lambda message, *_, **__: _note(f"warning: {message}")
    try:
        return _native.run_command_line([b"tdstore", *map(os.fsencode, sys.argv[1:])], _serve)
    except _Interrupted as interruption:
        signal.raise_signal(interruption.args[0])
    except MemoryError:
        _note("ran out of memory; choose less data with --keys and --rows")
    except (Error, OSError) as error:
        # tdstore's own messages name the file, and need no "[Errno 2]" in front.
        is_ours = isinstance(error, Error)
        _note((is_ours and getattr(error, "strerror", None)) or str(error))
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return _FAILED


def _interrupt(number: int, _: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # so that a second one ends the program at once
    raise _Interrupted(number)


def _interrupt_again(*_: object) -> None:
    if _dropped:
        raise _Interrupted(_dropped.pop())


def _note(text: str) -> None:
    _native.print_note(text.encode(errors="backslashreplace"))


def _serve(path: bytes, port: int, as_json: bool) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a browser may hang up at any time
    status: int = importlib.import_module("tdstore._view").serve(os.fsdecode(path), port, as_json)
    return status
