"""The uncommon forms of rows. The extension reads plain TensorDicts, dicts and tensors itself."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tdstore._convert import key_names
from tdstore._dense import copied_bytes, dense_array, from_other_library, is_array
from tdstore._errors import SchemaError
from tdstore._forms import Group, Pieces, Refused, Unset
from tdstore._imported import is_from_tensordict, is_named_tuple, is_tensor
from tdstore._native import max_encoded_row_bytes
from tdstore._pieces import from_items, from_rows, past_row_limit

# Below this size, a batch is copied first and then judged by the engine.
_LARGE_BYTES = 256 << 20
_OURS = (Group, Pieces, Refused, Unset)


def nest(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Turns tuple keys into nesting."""
    groups: dict[str, list[tuple[tuple[str, ...], Any]]] = {}
    for key, value in mapping.items():
        first, *rest = key_names(key, SchemaError)
        groups.setdefault(first, []).append((tuple(rest), value))
    nested: dict[str, Any] = {}
    for name, parts in groups.items():
        if len(parts) == 1 and not parts[0][0]:
            nested[name] = parts[0][1]
        elif all(rest for rest, _ in parts):
            nested[name] = dict(parts)
        else:
            raise SchemaError(f"key {name!r} is given both whole and in parts; give it one way")
    return nested


def member_rows(members: tuple[Any, ...], reads_named_tuples: bool) -> int | None:
    """The rows in each member, if it has the form of a vector environment's Tuple observation."""
    if is_named_tuple(members) and (reads_named_tuples or isinstance(members, _OURS)):
        return None
    lengths: set[int] = set()
    has_arrays = False
    left = list(members)
    while left:
        part = left.pop()
        if is_array(part):
            has_arrays = True
            lengths.add(part.size(0) if is_tensor(part) else len(part))
        elif type(part) is tuple and all(isinstance(text, str) for text in part):
            lengths.add(len(part))  # of a Text space
        elif type(part) is tuple:
            left += part
        elif isinstance(part, dict) and all(map(is_array, part.values())):
            left += part.values()
        else:
            return None
    return lengths.pop() if has_arrays and len(lengths) == 1 else None


def _too_large(value: Any, batch_rank: int, is_ragged: bool, capacity: int | None) -> str | None:
    """Finds before the copy what the engine would refuse after it."""
    if (size := copied_bytes(value)) < _LARGE_BYTES:
        return None
    if capacity is not None and len(value) > capacity:
        return (
            f"a batch of {len(value)} rows, which is more than the store's capacity of {capacity}; "
            "write fewer at a time"
        )
    row_bytes = size // math.prod(value.shape[:batch_rank])
    return past_row_limit(row_bytes) if is_ragged and row_bytes > max_encoded_row_bytes else None


def for_store(
    value: Any,
    batch_rank: int,
    is_values: bool | None,
    capacity: int | None = None,
    reads_named_tuples: bool = False,
) -> Any:
    """A dict, a Group, a Dense or Pieces, None to leave it out, or else its description.

    `is_values` is None unless the store has the key as non-tensor values or as ragged.
    `capacity` is the most rows that the batch may have.
    """
    if isinstance(value, _OURS):
        return _from_own_form(value, is_values)
    if is_from_tensordict(value):
        from tdstore._torch import tensordicts

        return tensordicts.for_store(value, batch_rank)
    if reads_named_tuples and is_named_tuple(value):
        value = value._asdict()
    try:
        value = from_other_library(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        return f"a {type(value).__name__} that NumPy cannot read ({error!s:.200})"
    if fault := _too_large(value, batch_rank, is_values is False, capacity):
        return fault
    if is_tensor(value) and not is_values:
        return from_rows(value, batch_rank, False) if value.is_nested else dense_array(value)
    if isinstance(value, Mapping) and not is_values:
        return nest(value)
    if is_values is None:
        dense = dense_array(value)
        may_be_pieces = value is None or isinstance(value, str | bytes | list | tuple)
        is_object_array = isinstance(value, np.ndarray) and value.dtype.kind in "OSTU"
        # A description with advice in it is of a fault that no other reading would mend.
        if not isinstance(dense, str) or "; " in dense or not (may_be_pieces or is_object_array):
            return dense
    return from_rows(value, batch_rank, is_values)


def _from_own_form(value: Group | Pieces | Refused | Unset, is_values: bool | None) -> Any:
    if isinstance(value, Unset):
        nones = [None] * math.prod(value.batch_size)
        return from_items(value.batch_size, nones) if is_values else None
    return value.description if isinstance(value, Refused) else value
