"""What the exports to HDF5 and Zarr share."""

import json
from typing import Any

import numpy as np

from tdstore._dtypes import NDArray
from tdstore._formats.columns import NOTE, Names
from tdstore._formats.sinks import KeySpec, Plan


class ArrayPlan:
    """How an export's keys become arrays. Values that are not all text are written as JSON text."""

    def __init__(self, plan: Plan, target: str, prefix: Names = ()) -> None:
        self.paths = ["/".join((*prefix, *key.names)) for key in plan.keys]
        self.dtypes = [key.plain_dtype(target) if key.has_numbers else None for key in plan.keys]
        self.attrs = {n: v for n, v in plan.attrs.items() if n not in ("", NOTE) and "\0" not in n}
        self.warnings = [
            f"the attribute {name!r} is left out, because that name cannot be used in {target}"
            for name in plan.attrs
            if name not in self.attrs
        ]
        self._notes = []
        for key, dtype in zip(plan.keys, self.dtypes, strict=True):
            if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in key.names):
                raise key.refusal(target, "its name cannot be that of an array there")
            if key.form == "bytes":
                raise key.refusal(target, "it holds bytes, which Parquet can hold")
            self._notes.append(
                [(*prefix, *key.names), {} if key.form == "text" else key.note(dtype)]
            )

    def note(self, json_attrs: list[str]) -> str:
        return json.dumps({"keys": self._notes, "json_attrs": json_attrs})


def as_strings(key: KeySpec, values: list[Any]) -> NDArray:
    if key.form == "text_or_null":
        values = [json.dumps(value, ensure_ascii=False) for value in values]
    return np.array(values, object)
