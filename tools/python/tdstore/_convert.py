"""Callers' arguments, checked and in the forms that the extension takes."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from tdstore._dtypes import NDArray, numpy_dtype, stored_name
from tdstore._errors import ArgumentError, warn
from tdstore._imported import is_tensor

if TYPE_CHECKING:
    from torch import Tensor
    from torch import dtype as TorchDType
else:
    Tensor = TorchDType = object

Key: TypeAlias = str | tuple[str, ...]
PathLike: TypeAlias = str | os.PathLike[str]
Indices: TypeAlias = Tensor | NDArray | Sequence[int]
RaggedAs: TypeAlias = Literal["jagged", "padded", "lazy"]
Numbers: TypeAlias = Tensor | NDArray | Sequence[float] | float
DType: TypeAlias = TorchDType | np.dtype[Any] | type[Any] | str
Progress: TypeAlias = Callable[[int, int], object]
Bounds: TypeAlias = tuple[int | None, int | None, int]

# NumPy's kinds that each dtype takes, and what to call them.
_KINDS = {"int64": ("iu", "64-bit integers"), "float64": ("iuf", "numbers"), "bool": ("b", "bools")}


def key_names(key: object, error: type[Exception] = ArgumentError) -> tuple[str, ...]:
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, tuple) or not key:
        raise error(f"{key!r} is not a key, which is a string or a tuple of strings")
    return tuple(name for part in key for name in key_names(part, error))


def public_key(names: Sequence[str]) -> Key:
    return names[0] if len(names) == 1 else tuple(names)


def key_list(keys: str | Iterable[Key], name: str) -> list[tuple[str, ...]]:
    if not isinstance(keys, Iterable):
        raise ArgumentError(f"{name} must be a list of keys, not {keys!r}")
    # Tuples inside it settle nothing, since ("next", ("agents", "obs")) is one key too.
    if isinstance(keys, tuple) and len(keys) > 1:
        raise ArgumentError(
            f"{name}={keys!r} could be one nested key or several keys; "
            f"write {[keys]!r} or {list(keys)!r}"
        )
    return [key_names(key) for key in ([keys] if isinstance(keys, str) else keys)]


def exclusions(keys: str | Iterable[Key] | None) -> list[tuple[str, ...]]:
    return key_list(() if keys is None else keys, "exclude")


def selection(keys: str | Iterable[Key] | None, name: str = "keys") -> list[tuple[str, ...]] | None:
    if keys is None:
        return None
    names = key_list(keys, name)
    if not names:
        raise ArgumentError(f"{name} is empty; name at least one, or pass None for all")
    return names


def renames(rename: Mapping[Key, Key] | None) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    if rename is None:
        return []
    if not isinstance(rename, Mapping):
        raise ArgumentError(
            f"rename maps old keys to new ones, as {{'obs': 'state'}} does, unlike {rename!r:.80}"
        )
    return [(key_names(old), key_names(new)) for old, new in rename.items()]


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


def optional_integer(value: Any, name: str) -> int | None:
    return None if value is None else integer(value, name)


def real(value: Any, name: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{name} must be a number, not {value!r}") from None


def seconds(value: float | None, name: str) -> float:
    """None is for good."""
    return float("inf") if value is None else real(value, name)


def optional_real(value: Any, name: str) -> float | None:
    return None if value is None else real(value, name)


def consumer_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ArgumentError(f"the name of a consumer must be a string, not {name!r:.80}")
    return name


def added_keys(**names: str | None) -> dict[str, Any]:
    """Checks the names of the keys that a sampler or a consumer adds to its batches."""
    for option, name in names.items():
        if not (name is None or isinstance(name, str)):
            raise ArgumentError(f"{option} must be a string or None, not {name!r}")
    return names


def bounds(positions: slice) -> Bounds:
    def bound(value: Any) -> int:
        try:
            return max(-(2**62), min(operator.index(value), 2**62))
        except TypeError:
            raise ArgumentError(f"a slice's bounds must be integers, not {value!r}") from None

    start, stop = (None if end is None else bound(end) for end in (positions.start, positions.stop))
    return start, stop, 1 if positions.step is None else bound(positions.step)


def callback(progress: Progress | None) -> Progress | None:
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress must be a function of (done, total), not {progress!r}")
    return progress


def path_text(path: PathLike) -> str:
    """With a leading "~" as the home folder, as in a shell."""
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise ArgumentError(f"a path must be a str or os.PathLike, not {path!r:.80}") from None
    if "\0" in text:
        raise ArgumentError(f"the path {text!r} has a NUL in it")
    expanded = os.path.expanduser(text)
    # The first release took "~" for a folder's name, and its users must find their data again.
    if expanded != text and os.path.lexists(text):
        literal = os.path.abspath(text)
        warn(
            f"{text!r} is taken to be {literal!r}, which exists, and not {expanded!r}; "
            "move it there, or give its absolute path"
        )
        return literal
    return expanded


def numbers(values: Any, name: str, dtype: str) -> NDArray:
    """Any shape, as int64, float64 or bool."""
    if is_tensor(values):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).resolve_neg()
    kinds, what = _KINDS[dtype]
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{name} must be an array of {what}: {error}") from None
    if "float" in (stored := stored_name(array.dtype) or "") and array.dtype.kind != "f":
        array = array.view(numpy_dtype(stored)).astype(np.float64)  # such as bfloat16
    wraps = dtype == "int64" and array.dtype == np.uint64 and (array >= 2**63).any()
    if array.size and (array.dtype.kind not in kinds or wraps):
        raise ArgumentError(f"{name} must be {what}, not {_description(values, array)}")
    return np.array(array, dtype=dtype, order="C")


def _description(given: Any, array: NDArray) -> str:
    """NumPy's dtype says nothing of what it could not make an array of."""
    if array.dtype != object:
        return str(array.dtype)
    if isinstance(given, slice):
        return "a slice; pass a range, or index the store with the slice"
    if array.ndim == 0:
        return "None" if given is None else f"the {type(given).__name__} {given!r:.60}"
    return f"{given!r:.60}"


def seed_bits(seed: int | None) -> int | None:
    """Any integer will do, as torch's and NumPy's own seeds can pass 63 bits."""
    if seed is None:
        return None
    return (int(seed) if isinstance(seed, int | np.integer) else integer(seed, "seed")) % 2**64
