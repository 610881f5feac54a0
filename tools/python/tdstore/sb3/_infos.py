"""An env's info as JSON text, which a store can hold."""

import json
from typing import Any

import numpy as np

from tdstore._errors import SchemaError

_ARRAY = "tdstore array"  # marks an array in the JSON


def to_json(info: dict[str, Any]) -> str:
    def convert(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise TypeError(f"it has a {type(value).__name__}")
        return {_ARRAY: value.ravel().tolist(), "dtype": value.dtype.name, "shape": value.shape}

    try:
        return json.dumps(info, default=convert)
    except (TypeError, ValueError) as error:
        raise SchemaError(
            f"an info with the keys {list(info)} cannot be stored ({error}); copy_info_dict keeps "
            "numbers, text, arrays, lists and dicts"
        ) from None


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=_as_array)


def _as_array(entries: dict[str, Any]) -> Any:
    if _ARRAY not in entries:
        return entries
    return np.array(entries[_ARRAY], entries["dtype"]).reshape(entries["shape"])[()]
