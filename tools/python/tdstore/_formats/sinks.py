"""What a writer is given."""

import json
import math
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from tdstore._dtypes import NDArray, numpy_dtype
from tdstore._errors import BusyError, SchemaError
from tdstore._formats.columns import Names

# The data, sizes and values of the engine's Items.
Parts: TypeAlias = tuple[bytes, bytes, list[str]]


class Pieces(NamedTuple):
    """Ragged arrays, back to back."""

    values: NDArray
    shapes: NDArray  # one line for each array


class KeySpec(NamedTuple):
    names: Names
    text: str  # as on the command line: "next/reward"
    # Of the values of a key, "json" is for any that are not all text or all bytes.
    form: Literal["dense", "ragged", "text", "text_or_null", "bytes", "json"]
    dtype: str
    shape: list[int]  # of a row. A ragged row has a piece for each element
    rank: int  # of a piece

    @property
    def has_numbers(self) -> bool:
        return self.form in ("dense", "ragged")

    def refusal(self, target: str, why: str) -> SchemaError:
        return SchemaError(
            f"key {self.text!r} cannot go into {target}: {why}; leave it out with exclude= "
            "(--exclude)"
        )

    def plain_dtype(self, target: str, *, has_half: bool = True) -> np.dtype[Any]:
        """A float that the format lacks becomes float32, which holds each of its values."""
        dtype = numpy_dtype(self.dtype)
        if dtype.names:
            raise self.refusal(target, f"its elements are {self.dtype}, which are only bits")
        is_numpys_own = dtype.type.__module__ == "numpy"
        is_kept = is_numpys_own and (has_half or dtype != np.float16)
        if not is_kept and "float" not in self.dtype:
            raise self.refusal(target, f"that format has no {self.dtype}")
        return dtype if is_kept else np.dtype(np.float32)

    def note(self, written: np.dtype[Any] | None) -> dict[str, Any]:
        """What an import needs to give the key back. `written` is None for values as JSON text."""
        if written is None:
            return {"json": True}
        return {} if written.name == self.dtype else {"dtype": self.dtype}

    def decode(self, rows: int, parts: Parts) -> Any:
        """An array, `Pieces`, or a list of values. Those of the form "json" stay JSON text."""
        data, sizes, texts = parts
        if self.has_numbers:
            values = np.frombuffer(data, numpy_dtype(self.dtype))
            if self.form == "dense":
                return values.reshape(rows, *self.shape)
            count = rows * math.prod(self.shape)
            return Pieces(values, np.frombuffer(sizes, np.int64).reshape(count, self.rank))
        if self.form == "json":
            return texts
        loaded = json.loads(f"[{','.join(texts)}]")
        if not set(map(type, loaded)) <= _TYPES[self.form]:
            raise BusyError(f"key {self.text!r} got another kind of value meanwhile; try again")
        if self.form == "bytes":
            return [value and bytes.fromhex(value["bytes"]) for value in loaded]
        return loaded


_TYPES: dict[str, set[type]] = {
    "text": {str},
    "text_or_null": {str, type(None)},
    "bytes": {dict, type(None)},
}


class Plan(NamedTuple):
    path: Path  # of a file to make, or of a folder that is there
    rows: int
    keys: list[KeySpec]
    attrs: dict[str, Any]
    episode_ends: list[int]  # for a format that lists its episodes
    fps: float | None

    def frame_rate(self) -> float | None:
        """The one that was asked for, or else the source's."""
        own = self.attrs.get("fps")
        is_rate = type(own) in (int, float) and 0.001 <= float(own or 0) <= 10_000
        return self.fps or (own if is_rate else None)


class Sink(Protocol):
    """Each format's module has one, named `Writer` and made from a `Plan`."""

    def write(self, rows: int, columns: list[Any]) -> None:
        """Takes what `KeySpec.decode` gives, for each key."""

    def finish(self) -> list[str]:
        """Closes the files, and returns warnings."""
