"""The non-tensor nodes of a saved tree, both ways."""

import json
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from tdstore._errors import SchemaError
from tdstore._forms import Part
from tdstore._json import json_text
from tdstore._native import Kind


class PickledFields(NamedTuple):
    """Fields of a tensorclass, which belong among the entries of the parent node."""

    values: dict[str, Any]


def value_part(kind: Kind, value: Any, shape: Sequence[int], where: str, may_pickle: bool) -> Part:
    if (text := json_text(value)) is not None:
        return Part(kind, shape, text=text)
    if not may_pickle:
        raise SchemaError(
            f"{where} holds a value that JSON cannot; convert it, or pass allow_pickle=True"
        )
    pickled = pickle.dumps(value if kind == Kind.value_stack else {"data": value})
    return Part(kind, shape, text=pickled, is_pickled=True)


def value_of(part: Part) -> Any:
    value = pickle.loads(part.text) if part.is_pickled else json.loads(part.text)
    if part.kind == Kind.pickled_fields:
        return PickledFields(value)
    return value["data"] if part.is_pickled and part.kind == Kind.single else value


def entries_and_fields(part: Part) -> tuple[dict[str, Any], dict[str, Any]]:
    """A dict's children, apart from the plain values that were pickled together."""
    entries, fields = {}, {}
    for name, child in part.children.items():
        if isinstance(child, PickledFields):
            fields.update(child.values)
        else:
            entries[name] = child
    return entries, fields
