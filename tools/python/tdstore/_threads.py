"""How many threads share a large copy."""

from tdstore import _native
from tdstore._convert import integer


def set_num_threads(count: int) -> None:
    """Sets the most threads, the caller's included, that share one large copy."""
    _native.set_num_threads(max(-(2**31), min(integer(count, "count"), 2**31 - 1)))


def get_num_threads() -> int:
    """The most threads that share one large copy: by default the usable cores, up to 8."""
    return _native.get_num_threads()
