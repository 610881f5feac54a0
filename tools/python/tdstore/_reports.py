"""What stores report."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from tdstore import _native
from tdstore._convert import Key, public_key


class ColumnSpec(NamedTuple):
    """One key of a store's schema. `shape` is that of one row, with -1 where it is ragged."""

    dtype: torch.dtype | None  # None for non-tensor values
    shape: torch.Size


class Usage(NamedTuple):
    """The live rows of one key. A piece that rows share counts once."""

    stored_bytes: int
    logical_bytes: int
    is_estimate: bool  # from a sample of a large store's rows


class Episode(NamedTuple):
    """An episode that has live rows. Its id is that of its first row, which may be evicted."""

    id: int
    length: int  # in live rows
    complete: bool  # ended, and not partly evicted
    ended: bool  # by an end key or a call, or because its handle closed or died
    first_step: int  # of the oldest live row
    first_id: int  # the oldest and newest live rows
    last_id: int


@dataclass(frozen=True)
class RowReport:
    """How many rows a snapshot or a recovery kept, and the ids of those that it could not."""

    rows: int
    dropped: list[range]


@dataclass(frozen=True)
class Problem:
    """Damage to the rows `ids` of `key`, or to a file that `message` names."""

    message: str
    key: Key | None
    ids: range

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class VerifyReport:
    """Rows that are not flushed have no checksum yet, and are only counted."""

    rows_checked: int
    rows_unflushed: int
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.problems


def row_report(result: "_native.RowResult") -> RowReport:
    rows, dropped = result
    return RowReport(rows, [range(*ids) for ids in dropped])


def verify_report(result: "_native.VerifyResult") -> VerifyReport:
    checked, unflushed, found = result
    problems = [
        Problem(message, public_key(names) if names else None, range(*ids))
        for message, names, ids in found
    ]
    return VerifyReport(checked, unflushed, problems)
