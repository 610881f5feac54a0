"""The values that come back from JSON as they went in."""

import json
from typing import Any


def is_json(value: Any, lists: tuple[type, ...] = (list,)) -> bool:
    """Stricter than json.dumps, which changes other keys and subclasses on the way."""
    if type(value) is dict:
        return all(type(key) is str and is_json(item, lists) for key, item in value.items())
    if type(value) in lists:
        return all(is_json(item, lists) for item in value)
    return value is None or type(value) in (str, int, bool) or isinstance(value, float)


def json_text(value: object) -> bytes | None:
    """None if JSON would not give the value back, tuples aside, which come back as lists."""
    try:
        return (
            json.dumps(value, ensure_ascii=False).encode()
            if is_json(value, (list, tuple))
            else None
        )
    except (RecursionError, ValueError):
        return None  # it holds itself, or a string that is not Unicode
