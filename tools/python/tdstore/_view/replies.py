"""The parameters of a question, and the JSON of its answer."""

import base64
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdstore import _native
from tdstore._errors import ArgumentError

Reply = dict[str, Any]
EXACT_BELOW = 2**53  # a float64 holds every whole number below this


class Query:
    """Each method raises ArgumentError for a value that makes no sense."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def count(self, name: str) -> int:
        text = self._values.get(name, "0")
        if not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise ArgumentError(f"the {name} must be a whole number from 0 up, but is {text!r}")
        return int(text)

    def real(self, name: str) -> float:
        try:
            return float(self.text(name))
        except ValueError:
            raise ArgumentError(f"{name} must be a number, but is {self.text(name)!r}") from None

    def choice(self, name: str, choices: Collection[str]) -> str:
        """The default is the first."""
        text = self._values.get(name, next(iter(choices)))
        if text not in choices:
            raise ArgumentError(f"{name} must be one of {', '.join(choices)}, but is {text!r}")
        return text


@dataclass
class Picture:
    """It becomes a data URL with the rest of the reply, when the next question is being read."""

    pixels: NDArray[np.uint8]  # [height, width, 3]
    is_exact: bool

    def url(self) -> str:
        file = _native.encode_picture(self.pixels.tobytes(), self.pixels.shape[1], self.is_exact)
        return f"data:image/{'png' if self.is_exact else 'jpeg'};base64,{_base64(file)}"


def to_json(reply: Reply) -> bytes:
    return json.dumps(reply, separators=(",", ":"), allow_nan=False, default=Picture.url).encode()


def real(value: float) -> float | str:
    """JSON lacks NaN and the infinities. JavaScript's `Number` reads these names for them."""
    return float(value) if math.isfinite(value) else json.dumps(float(value))


def exact(value: int) -> int | str:
    """JavaScript would round a large number, so that travels as its digits."""
    return value if abs(value) < EXACT_BELOW else str(value)


def packed(values: NDArray[Any]) -> str:
    """For a Float64Array."""
    return _base64(values.astype("<f8").tobytes())


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def value_text(text: str, most: int) -> str:
    """Of a JSON value. A string loses its quotes and escapes."""
    return shortened(json.loads(text) if text.startswith('"') else text, most)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
