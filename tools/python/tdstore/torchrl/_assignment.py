"""`storage[index] = rows`, which edits the rows that exist and appends those that come next."""

import math
from typing import Any, Literal

import numpy as np
import torch

from tdstore._errors import ArgumentError, SchemaError
from tdstore.torchrl import _forms
from tdstore.torchrl._contents import Contents
from tdstore.torchrl._indexing import numbers_at, time_part
from tdstore.torchrl._numbering import Integers, Numbering

# Which rows are appended. Rows are in turn if they name the cursor's slot and those after it.
Appends = Literal["all if in turn", "those in turn", "those past the end"]


def assign(
    contents: Contents, index: Any, data: Any, appends: Appends, *, drops_index: bool
) -> None:
    numbering, time = contents.numbering, time_part(index)
    is_one_step = not isinstance(time, slice) and time is not Ellipsis and np.ndim(time) == 0
    data = data if is_one_step else _forms.stacked(data)
    if not contents.has_schema():
        contents.to_steps(data, numbering.ndim - is_one_step, drops_index=drops_index)
    dims = _numbers_to_set(numbering, index).ndim

    def write() -> None:
        with numbering.store.lock():
            numbers = _numbers_to_set(numbering, index)
            new = _next_in_turn(numbering, numbers.ravel(), appends)
            if len(new):
                rows = contents.to_append(data, dims, drops_index=drops_index)
            else:
                rows = _forms.as_rows(data, dims, contents.form)
            rows = _one_for_each(rows, numbers.shape, contents.row_shape)
            old = np.delete(np.arange(numbers.size), new)
            ids = numbering.ids_of(numbers.ravel()[old], only_slots=isinstance(time, slice))
            if len(old):
                numbering.update(ids, rows[old] if len(new) else rows)
            if len(new):
                is_all = np.array_equal(new, np.arange(len(rows)))
                contents.append_steps(rows if is_all else rows[new])

    try:
        write()
    except SchemaError:
        rows = _forms.as_rows(data, dims, contents.form)
        if not contents.add_new_keys(rows.reshape(-1, *rows.shape[dims:])):
            raise
        write()


def _numbers_to_set(numbering: Numbering, index: Any) -> Integers:
    """Unlike a read, a write may name the slots that come next."""
    time, steps = time_part(index), numbering.steps()
    most = numbering.capacity // numbering.width
    if isinstance(time, slice):
        steps = max(steps, min(time.stop or 0, most))
    elif numbering.ndim > 1 and time is not Ellipsis:
        steps = max(steps, min(int(np.max(np.asarray(time))) + 1, most))
    return numbers_at(numbering, index, steps)


def _next_in_turn(numbering: Numbering, numbers: Integers, appends: Appends) -> Integers:
    """Where in `numbers` the write cursor's slot and those after it are, in that order."""
    end, size = numbering.first_unused(), numbering.capacity
    steps = (numbers - numbering.next_slot()) % size
    is_slot = (numbers >= (end if appends == "those past the end" else 0)) & (numbers < size)
    everything = np.arange(len(numbers))
    if appends == "all if in turn":
        is_in_turn = is_slot.all() and np.array_equal(steps, everything % size)
        if is_in_turn and len(numbers) % numbering.width == 0:
            return everything
        is_slot &= numbers >= end
    order = np.flatnonzero(is_slot)[np.argsort(steps[is_slot], kind="stable")]
    order = order[np.logical_and.accumulate(steps[order] == np.arange(len(order)))]
    return order[: len(order) - len(order) % numbering.width]


def _one_for_each(rows: Any, shape: tuple[int, ...], row_shape: torch.Size) -> Any:
    """A flat batch. Rows that are too few are repeated, as in an assignment to a TensorDict."""
    if rows.shape == (math.prod(shape), *row_shape):
        return rows
    if rows.shape[: len(shape)] != shape:
        try:
            rows = rows.expand(*shape, *row_shape)
        except (RuntimeError, ValueError):
            raise ArgumentError(
                f"rows of batch size {list(shape)} are needed, not {list(rows.shape)}"
            ) from None
    if len(shape) == 1:
        return rows
    return rows.flatten(0, len(shape) - 1) if shape else rows.unsqueeze(0)
