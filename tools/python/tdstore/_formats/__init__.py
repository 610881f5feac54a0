"""The formats that need Python: HDF5, Zarr, Parquet, JSON Lines, LeRobot and video.

The engine tells formats apart, chooses keys and rows, finds episodes and replaces the destination.
It calls `read` for the columns at a path, and feeds rows to an `Export`. Only then is the module
FORMAT_import or FORMAT_export imported, and with it that format's library.
"""

import importlib
import json
import math
from pathlib import Path
from types import ModuleType
from typing import Any

from tdstore import _native
from tdstore._errors import ArgumentError
from tdstore._formats.columns import Table
from tdstore._formats.failures import needing, reading, writing
from tdstore._formats.sinks import KeySpec, Parts, Plan, Sink


def _module(name: str, format: str) -> ModuleType:
    with needing("video" if format == "mp4" else format):
        return importlib.import_module(f"{__name__}.{name}")


def read(format: str, path: Path) -> Table:
    module = _module(f"{format}_import", format)
    with reading(path):
        table: Table = module.read(path)
    return table


def to_arrow(stream: _native.RowStream) -> Any:
    return _module("arrow", "parquet").to_arrow(stream)


class Export:
    """Decodes the engine's items for one format's sink."""

    def __init__(
        self,
        format: str,
        path: Path,
        rows: int,
        keys: list[tuple[Any, ...]],
        attrs: dict[str, str],
        episode_ends: list[int],
        fps: float | None,
    ) -> None:
        if fps is not None and not (math.isfinite(fps) and 0.001 <= fps <= 10_000):
            raise ArgumentError(f"a frame rate must be from 0.001 to 10000, not {fps}")
        values = {name: json.loads(text) for name, text in attrs.items()}
        self._plan = Plan(path, rows, [KeySpec(*key) for key in keys], values, episode_ends, fps)
        module = _module("video" if format == "mp4" else f"{format}_export", format)
        with writing(path):
            self._sink: Sink = module.Writer(self._plan)

    def write(self, rows: int, items: list[Parts]) -> None:
        pairs = zip(self._plan.keys, items, strict=True)
        with writing(self._plan.path):
            self._sink.write(rows, [key.decode(rows, parts) for key, parts in pairs])

    def finish(self) -> list[str]:
        """Returns the warnings."""
        with writing(self._plan.path):
            return self._sink.finish()
