"""A store's rows as Arrow batches, with one flat column for each key."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tdstore import _native
from tdstore._dtypes import NDArray
from tdstore._formats.columns import NOTE
from tdstore._formats.sinks import KeySpec

_BATCH_BYTES = 8 << 20
_MOST_VARIABLE_ROWS = 16_384  # in case a run of short rows is followed by long ones


def lists_of(values: Any, lengths: NDArray) -> Any:
    offsets = np.concatenate([[0], lengths.cumsum()])
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), values)


def boxes_of(values: Any, rows: int, shape: list[int]) -> Any:
    """Lists of a fixed size, unless that is 0, which Parquet cannot hold."""
    for level in reversed(range(len(shape))):
        if 0 in shape:
            values = lists_of(values, np.full(rows * math.prod(shape[:level]), shape[level]))
        else:
            values = pa.FixedSizeListArray.from_arrays(values, shape[level])
    return values


class Field:
    """One key as a column. A row with one number, such as a reward of shape [1], is that number."""

    def __init__(self, key: KeySpec, target: str) -> None:
        self._key = key
        # DuckDB reads no half floats.
        self._dtype = key.plain_dtype(target, has_half=False) if key.has_numbers else None
        if self._dtype is not None and self._dtype.kind == "c":
            raise key.refusal(target, "that format has no complex numbers")
        note = key.note(self._dtype) if key.has_numbers or key.form == "json" else {}
        self._shape = key.shape if math.prod(key.shape) != 1 else []
        if key.form == "dense":
            note["shape"] = key.shape
        if key.form == "ragged":
            note["ragged"] = True
        empty = self.array(0, key.decode(0, (b"", b"", [])))
        self.field = pa.field(key.text, empty.type, metadata={NOTE: json.dumps(note)})

    def array(self, rows: int, items: Any) -> Any:
        form = self._key.form
        if self._dtype is None:
            return pa.array(items, pa.large_binary() if form == "bytes" else pa.large_string())
        elements = items.reshape(-1) if form == "dense" else items.values
        values = pa.array(elements.astype(self._dtype, copy=False))
        for level in reversed(range(self._key.rank if form == "ragged" else 0)):
            lists = items.shapes[:, :level].prod(1)
            values = lists_of(values, np.repeat(items.shapes[:, level], lists))
        return boxes_of(values, rows, self._shape)


def to_arrow(stream: _native.RowStream) -> Any:
    keys = [KeySpec(*key) for key in stream.describe()]
    fields = [Field(key, "Arrow") for key in keys]
    taken = {key.text for key in keys}
    numbers = ["index", "episode", "step"] if stream.has_episodes() else ["index"]
    for i in range(len(numbers)):
        while numbers[i] in taken:
            numbers[i] += "_"
    schema = pa.schema([(name, pa.int64()) for name in numbers] + [f.field for f in fields])
    is_dense = all(key.form == "dense" for key in keys)

    def batches() -> Iterator[Any]:
        most = 1
        while (chunk := stream.next(most)) is not None:
            places, items = chunk[:3], chunk[3]
            columns = [pa.array(np.frombuffer(p, np.int64)) for p in places[: len(numbers)]]
            rows = len(columns[0])
            for key, field, parts in zip(keys, fields, items, strict=True):
                columns.append(field.array(rows, key.decode(rows, parts)))
            batch = pa.RecordBatch.from_arrays(columns, schema=schema)
            most = max(_BATCH_BYTES * rows // batch.nbytes, 1)
            most = most if is_dense else min(most, 16 * rows, _MOST_VARIABLE_ROWS)
            yield batch

    return pa.RecordBatchReader.from_batches(schema, batches())
