"""Nested keys as tuples of names, for both directions."""

from collections.abc import Iterable, Iterator
from typing import Any

from tdstore import _native

Names = tuple[str, ...]
FLAGS = _native.end_flag_names


def leaves(value: Any, names: Names) -> Iterator[tuple[Names, Any]]:
    """A tuple's members are named by number."""
    if isinstance(value, tuple):
        value = {str(index): member for index, member in enumerate(value)}
    if not isinstance(value, dict):
        yield names, value
        return
    for name, member in value.items():
        yield from leaves(member, (*names, name))


def is_under(names: Names, prefixes: Iterable[Names]) -> bool:
    return any(names[: len(prefix)] == prefix for prefix in prefixes)
