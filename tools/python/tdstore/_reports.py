"""What stores report."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tdstore import _native
from tdstore._convert import Key, public_key
from tdstore._output import OutputName, output_of


class ColumnSpec(NamedTuple):
    """One key of a store's schema. It is always a pair, and so may be unpacked.

    Attributes:
        dtype: Torch's or NumPy's, by the handle's `output`. None for text, bytes and JSON values.
        shape: That of one row, with -1 where it is ragged.
    """

    dtype: Any
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Usage:
    """The live rows of one key.

    Attributes:
        stored_bytes: What they take. A frame that rows share counts once.
        logical_bytes: What they would take as plain tensors.
        is_estimate: The figures come from a sample of a large store's rows.
    """

    stored_bytes: int
    logical_bytes: int
    is_estimate: bool


@dataclass(frozen=True, slots=True)
class Episode:
    """An episode that has live rows.

    Attributes:
        id: That of its first row, which may be evicted.
        length: In live rows.
        complete: Ended, and not partly evicted.
        ended: By an end key or a call, or because its handle closed or died.
        first_step: The step of its oldest live row.
        first_id, last_id: Its oldest and newest live rows.
        ended_by: "flag" if an end key is set in its last row, "call" for `add_episode` or
            `end_episode`, "writer" if its handle closed or died first, or None while it is open.
            Comparisons leave it out.
        hidden_rows: How many of its live rows are hidden. Comparisons leave it out too.
    """

    id: int
    length: int
    complete: bool
    ended: bool
    first_step: int
    first_id: int
    last_id: int
    ended_by: Literal["flag", "call", "writer"] | None = field(default=None, compare=False)
    hidden_rows: int = field(default=0, compare=False)


@dataclass(frozen=True)
class ConsumerStatus:
    """How far one name of consumers has got. Each row since it began is done, held or waiting.

    Attributes:
        members: How many are alive.
        done: Rows that are acknowledged, hidden or skipped.
        held: Rows that a living member has taken and not acknowledged.
        waiting: All other rows.
        skipped: Those of the done rows that no member was given.
        position: The id of the oldest row that is not done.
        may_skip: Whether writers may evict rows that are not done.
        waits_for: The late keys for whose fill a member last had to wait, if it still must.
    """

    members: int
    done: int
    held: int
    waiting: int
    skipped: int
    position: int
    may_skip: bool
    waits_for: list[Key]


@dataclass(frozen=True)
class RowReport:
    """How many `rows` a snapshot or a recovery kept, and the ids of those that it `dropped`.

    Attributes:
        lost_fills: Of late keys, in rows that were kept. Those rows can be filled again.
    """

    rows: int
    dropped: list[range]
    lost_fills: int = 0


@dataclass(frozen=True)
class ConvertReport:
    """What an import or an export wrote.

    Attributes:
        rows: None for tensors without a batch dimension.
        capacity: That of the new store or checkpoint, if it has one.
    """

    rows: int | None
    capacity: int | None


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
    """What `verify` found. Rows that are not flushed have no checksum yet, and are only counted."""

    rows_checked: int
    rows_unflushed: int
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        """There are no problems."""
        return not self.problems


def schema(
    leaves: "_native.Leaves | None", output_name: OutputName
) -> dict[Key, ColumnSpec] | None:
    if leaves is None:
        return None
    output = output_of(output_name)
    return {
        public_key(names): ColumnSpec(
            output.dtype(dtype) if dtype else None, output.shape(shape + [-1] * rank)
        )
        for names, dtype, shape, rank in leaves
    }


def row_report(result: "_native.RowResult") -> RowReport:
    rows, dropped, lost_fills = result
    return RowReport(rows, [range(*ids) for ids in dropped], lost_fills)


def verify_report(result: "_native.VerifyResult") -> VerifyReport:
    checked, unflushed, found = result
    problems = [
        Problem(message, public_key(names) if names else None, range(*ids))
        for message, names, ids in found
    ]
    return VerifyReport(checked, unflushed, problems)
