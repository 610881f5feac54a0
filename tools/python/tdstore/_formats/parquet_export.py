"""Writing Parquet with pyarrow."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tdstore._formats.arrow import Field
from tdstore._formats.columns import NOTE
from tdstore._formats.sinks import Plan

_ROW_GROUP_BYTES = 32 << 20


class File:
    """Gathers small batches into row groups."""

    def __init__(self, path: Path, schema: Any) -> None:
        self.bytes = 0  # so far, before compression
        self._file = pa.OSFile(bytes(path), "wb")
        self._writer = pq.ParquetWriter(self._file, schema, compression="zstd")
        self._schema = schema
        self._held: list[Any] = []
        self._written_bytes = 0

    def add(self, columns: list[Any]) -> None:
        self._held.append(pa.RecordBatch.from_arrays(columns, schema=self._schema))
        self.bytes += self._held[-1].nbytes
        if self.bytes - self._written_bytes >= _ROW_GROUP_BYTES or len(self._held) >= 4096:
            self._write()

    def close(self) -> None:
        self._write()
        self._writer.close()
        self._file.close()

    def _write(self) -> None:
        if self._held:
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held, self._written_bytes = [], self.bytes


class Writer:
    def __init__(self, plan: Plan) -> None:
        self._fields = [Field(key, "Parquet") for key in plan.keys]
        schema = pa.schema([f.field for f in self._fields], {NOTE: json.dumps(plan.attrs)})
        self._file = File(plan.path, schema)

    def write(self, rows: int, columns: list[Any]) -> None:
        pairs = zip(self._fields, columns, strict=True)
        self._file.add([field.array(rows, items) for field, items in pairs])

    def finish(self) -> list[str]:
        self._file.close()
        return []
