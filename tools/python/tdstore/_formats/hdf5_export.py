"""Writing HDF5 with h5py."""

import io
import json
from typing import Any

import h5py
import numpy as np

from tdstore._formats.array_export import ArrayPlan, as_strings
from tdstore._formats.columns import NOTE
from tdstore._formats.sinks import Plan

_TARGET = "HDF5"


class _QuietFile(io.FileIO):
    """Keeps a failed write from HDF5, which then cannot close the file and crashes at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error.with_traceback(None)
            return 0

    def check(self) -> None:
        if self.error is not None:
            raise self.error


class Writer:
    """One array for each key, as in D4RL."""

    def __init__(self, plan: Plan) -> None:
        arrays = ArrayPlan(plan, _TARGET)
        for key in plan.keys:
            if key.form == "ragged" and (key.shape or key.rank != 1):
                raise key.refusal(_TARGET, "it is ragged in several dimensions, as Parquet can be")
        self._keys, self._dtypes = plan.keys, arrays.dtypes
        self._done = 0
        self._raw = _QuietFile(plan.path, "x+")
        self._file = h5py.File(self._raw, "w", track_order=True)
        self._datasets = []
        for key, path, dtype in zip(plan.keys, arrays.paths, arrays.dtypes, strict=True):
            if key.form != "dense":
                dtype = h5py.string_dtype() if dtype is None else h5py.vlen_dtype(dtype)
            shape = (plan.rows, *key.shape) if key.form == "dense" else (plan.rows,)
            self._datasets.append(self._file.create_dataset(path, shape, dtype))
        attrs, self._warnings = arrays.attrs, arrays.warnings
        as_json = [name for name, value in attrs.items() if not _is_plain(value)]
        self._file.attrs.update(attrs | {name: json.dumps(attrs[name]) for name in as_json})
        self._file.attrs[NOTE] = arrays.note(as_json)

    def __del__(self) -> None:
        self._close()

    def _close(self) -> None:
        """HDF5 writes as it closes, so it must go first."""
        for file in (getattr(self, "_file", None), getattr(self, "_raw", None)):
            if file is not None:
                file.close()

    def write(self, rows: int, columns: list[Any]) -> None:
        try:
            self._write(rows, columns)
            self._raw.check()
        except BaseException:
            self._close()
            self._raw.check()
            raise

    def _write(self, rows: int, columns: list[Any]) -> None:
        where = np.s_[self._done : self._done + rows]
        for key, dtype, dataset, items in zip(
            self._keys, self._dtypes, self._datasets, columns, strict=True
        ):
            if key.form == "dense":
                dataset[where] = items.astype(dtype, copy=False)
            elif key.form == "ragged":
                pieces = np.empty(rows, dataset.dtype)
                ends = items.shapes[:-1, 0].cumsum()
                for row, piece in enumerate(np.split(items.values.astype(dtype), ends)):
                    pieces[row] = piece
                dataset.write_direct(pieces, dest_sel=where)
            elif key.form == "text" and any("\0" in text for text in items):
                raise key.refusal(_TARGET, "its text has a NUL character, as Parquet's can")
            else:
                dataset[where] = as_strings(key, items)
        self._done += rows

    def finish(self) -> list[str]:
        self._close()
        self._raw.check()
        return self._warnings


def _is_plain(value: Any) -> bool:
    """Whether an attribute of HDF5's own gives it back."""
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, float) or (isinstance(value, str) and "\0" not in value)
