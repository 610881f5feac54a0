"""The uncommon forms of input. The extension reads plain TensorDicts, dicts and tensors itself."""

import dataclasses
import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from tensordict import NonTensorData, TensorDictBase, is_tensorclass
from tensordict.utils import is_non_tensor

from tdstore._dense import dense_array, dense_tensor
from tdstore._errors import ArgumentError, SchemaError
from tdstore._pieces import from_non_tensor, from_rows, is_json
from tdstore._tensordict_private import tensorclass_parts, unchecked

Key: TypeAlias = str | tuple[str, ...]
PathLike: TypeAlias = str | os.PathLike[str]
Indices: TypeAlias = torch.Tensor | npt.NDArray[np.integer[Any]] | Sequence[int]
RaggedAs: TypeAlias = Literal["jagged", "padded", "lazy"]
Numbers: TypeAlias = torch.Tensor | npt.NDArray[Any] | Sequence[float] | float


def _nest(mapping: Mapping[Any, Any]) -> dict[str, Any]:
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


class _Unset(NamedTuple):
    """A tensorclass's field that is None, which is written only to a key of non-tensor values."""

    batch_size: torch.Size


def for_store(value: Any, batch_rank: int, is_values: bool | None) -> Any:
    """A plain TensorDict, a dict, Dense or Pieces, None to leave it out, or else its description.

    `is_values` is None unless the store has the key as non-tensor values or as ragged.
    """
    if is_non_tensor(value):
        return from_non_tensor(value)
    if isinstance(value, torch.Tensor) and not is_values:
        return from_rows(value, batch_rank, False) if value.is_nested else dense_tensor(value)
    if isinstance(value, _Unset):
        return (
            from_non_tensor(NonTensorData(None, batch_size=value.batch_size)) if is_values else None
        )
    if is_tensorclass(value) or isinstance(value, TensorDictBase):
        try:
            return unchecked(_entries(value), value.batch_size, None)
        except KeyError:
            return "a lazy stack whose members differ in keys"
    if isinstance(value, Mapping) and not is_values:
        return _nest(value)
    if is_values is None:
        dense = dense_array(value)
        may_be_pieces = value is None or isinstance(value, str | bytes | list | tuple)
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "OSTU"
        if not isinstance(dense, str) or not (may_be_pieces or is_array):
            return dense
    return from_rows(value, batch_rank, is_values)


def _entries(data: Any) -> dict[str, Any]:
    if not is_tensorclass(data):
        return {key: _entry(data, key) for key in _all_keys(data)}
    inner, outside = tensorclass_parts(data)
    members = getattr(inner, "tensordicts", ())
    entries: dict[str, Any] = {key: _entry(inner, key) for key in list(inner.keys())}
    # A field that is None in some members is missing from them.
    for key in {key: None for member in members for key in member.keys() if key not in entries}:  # noqa: SIM118
        if inner.ndim > 1:
            raise KeyError(key)
        entries[key] = [member[key] if key in member.keys() else None for member in members]  # noqa: SIM118
    unset = dict.fromkeys(field.name for field in dataclasses.fields(data))
    for key, value in (unset | outside).items():
        if key not in entries:
            entries[key] = (
                _Unset(data.batch_size)
                if value is None
                else NonTensorData(value, batch_size=data.batch_size)
            )
    return entries


def _entry(data: TensorDictBase, key: str) -> Any:
    """A lazy stack cannot give a key whose shapes differ, so that comes as a list of its rows'."""
    try:
        return data.get(key)
    except (RuntimeError, AttributeError):
        return [_entry(member, key) for member in data.unbind(0)]


def _all_keys(data: TensorDictBase) -> list[str]:
    """A lazy stack lists only the keys that all of its members have, and would lose the rest."""
    keys = list(data.keys())
    for member in getattr(data, "tensordicts", ()):
        if len(_all_keys(member)) != len(keys):
            raise KeyError(keys)
    return keys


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


def key_names(key: object, error: type[Exception] = ArgumentError) -> tuple[str, ...]:
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, tuple) or not key:
        raise error(f"{key!r} is not a key, which is a string or a tuple of strings")
    return tuple(name for part in key for name in key_names(part, error))


def public_key(names: Sequence[str]) -> Key:
    return names[0] if len(names) == 1 else tuple(names)


def key_list(keys: str | Iterable[Key]) -> list[tuple[str, ...]]:
    if not isinstance(keys, Iterable):
        raise ArgumentError(f"keys must be a list of keys, not {keys!r}")
    return [key_names(key) for key in ([keys] if isinstance(keys, str) else keys)]


def selection(keys: str | Iterable[Key] | None) -> list[tuple[str, ...]] | None:
    if keys is None:
        return None
    names = key_list(keys)
    if not names:
        raise ArgumentError("keys is empty; name at least one, or pass None for all")
    return names


def integer(value: Any, name: str) -> int:
    """Also takes a whole float, since sizes are often written as 1e6."""
    try:
        number = (
            int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        )
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ArgumentError(f"{name} is {number}, which does not fit in 64 bits")
    return number


def seconds(value: float | None, name: str) -> float:
    """None is for good."""
    try:
        return float("inf" if value is None else value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be a number of seconds, not {value!r}") from None


def path_text(path: PathLike) -> str:
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise ArgumentError(f"a path must be a str or os.PathLike, not {path!r:.80}") from None
    if "\0" in text:
        raise ArgumentError(f"the path {text!r} has a NUL in it")
    return text


def index_vector(indices: Indices, name: str) -> npt.NDArray[np.int64]:
    try:
        array = np.asarray(indices.detach().cpu() if isinstance(indices, torch.Tensor) else indices)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be integers in one dimension: {error}") from None
    if array.size and (
        array.dtype.kind not in "iu" or (array.dtype == np.uint64 and array.max() >= 2**63)
    ):
        raise ArgumentError(f"{name} must be 64-bit integers, not {array.dtype}")
    if array.ndim > 1 and array.size:
        # A sample repeats each id across its row's own batch size.
        rows = array.reshape(len(array), -1)
        if not (rows == rows[:, :1]).all():
            raise ArgumentError(f"{name} must have one dimension, not shape {list(array.shape)}")
        array = rows[:, 0]
    return np.array(array.reshape(-1), dtype=np.int64)


def numbers(values: Any, name: str, dtype: str) -> npt.NDArray[Any]:
    """Any shape, as int64, float64 or bool."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).resolve_neg()
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{name} must be an array of {dtype}: {error}") from None
    kinds = {"int64": "iu", "float64": "iuf", "bool": "b"}[dtype]
    wraps = dtype == "int64" and array.dtype == np.uint64 and (array >= 2**63).any()
    if array.size and (array.dtype.kind not in kinds or wraps):
        raise ArgumentError(f"{name} must be {dtype}, or fit in it, but is {array.dtype}")
    return np.array(array, dtype=dtype, order="C")


def seed_bits(seed: int | None) -> int | None:
    """Any integer will do, as torch's and NumPy's own seeds can pass 63 bits."""
    if seed is None:
        return None
    return (seed if isinstance(seed, int) else integer(seed, "seed")) % 2**64
