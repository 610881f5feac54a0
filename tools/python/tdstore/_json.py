"""Which values JSON can hold."""

import json
from typing import Any

import numpy as np

from tdstore._imported import is_tensor


def is_json(value: Any, lists: tuple[type, ...] = (list,)) -> bool:
    """Stricter than json.dumps, which changes other keys and subclasses on the way."""
    if type(value) is dict:
        return all(type(key) is str and is_json(item, lists) for key, item in value.items())
    if type(value) in lists:
        return all(is_json(item, lists) for item in value)
    return value is None or type(value) in (str, int, bool) or isinstance(value, float)


def to_plain(value: Any, names: tuple[str, ...] = ()) -> Any:
    """The same values in JSON's types, as an environment's info needs. Raises TypeError.

    NumPy's scalars become Python's. Inside a dict, arrays, tensors and tuples become lists.
    """
    is_numpy = isinstance(value, np.generic) or (names and isinstance(value, np.ndarray))
    if (is_numpy and value.dtype.kind in "biufOTU") or (names and is_tensor(value)):
        value = value.tolist()
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"a dict with the key {key!r:.40}; JSON needs strings for keys")
        return {key: to_plain(item, (*names, key)) for key, item in value.items()}
    if type(value) is list or (names and isinstance(value, tuple)):
        return [to_plain(item, names) for item in value]
    if is_json(value):
        return value
    what = f"a {type(value).__name__} that is not text, bytes or plain JSON"
    raise TypeError(f"a dict whose {'/'.join(names)!r} is {what}" if names else what)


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
