"""A store's rows by id, in the form in which TorchRL wrote them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase, is_tensor_collection
from torch.utils._pytree import tree_map

from tdstore._convert import Key, key_names, public_key
from tdstore._errors import SchemaError
from tdstore.torchrl import _forms
from tdstore.torchrl._columns import as_copy, column
from tdstore.torchrl._numbering import Integers, Numbering

# Writes ignore these, except the one that fixes the schema.
_ADDED_BY_SAMPLERS = ("index", "priority_weight")
_IGNORED = (*_ADDED_BY_SAMPLERS, "mask", "gamma", "steps_to_next_obs")


class Contents:
    """The first write records the rows' form in the store, where every handle finds it."""

    def __init__(self, numbering: Numbering, *, splits_stacks: bool) -> None:
        self.numbering = numbering
        self._store = numbering.store
        self._splits_stacks = splits_stacks
        self._has_schema = False
        self._form: _forms.Form = None
        # Keys that an edit added, which appended rows may lack.
        self._optional: list[Key] = []
        self._row_shape = torch.Size()
        # Whether a TensorDict goes into the store as it is.
        self.is_plain = False

    def has_schema(self) -> bool:
        if not self._has_schema and (schema := self._store.schema) is not None:
            saved = self.numbering.saved()
            is_bare = list(schema) == [_forms.BARE_KEY]
            self._form = saved.get("form") or ({"kind": "tensor"} if is_bare else None)
            optional = [public_key(names) for names in saved.get("optional") or ()]
            self._optional = [key for key in optional if key in schema]
            self._row_shape = self._store[:0].shape[1:]
            self.is_plain = not (self._optional or _forms.has_stacks(self._form))
            self._has_schema = True
        return self._has_schema

    @property
    def form(self) -> _forms.Form:
        return self._form if self._has_schema or self.has_schema() else None

    @property
    def row_shape(self) -> torch.Size:
        """The batch size of one stored row."""
        self.has_schema()
        return self._row_shape

    @property
    def row_dims(self) -> int:
        """The batch dimensions of one row as TorchRL sees it."""
        return len(self.row_shape) + (self._form is not None and self._form["kind"] == "stack")

    # Appending

    def to_append(self, data: Any, batch_dims: int, *, drops_index: bool) -> Any:
        """A tensor collection with every key of the store."""
        if self.is_plain and (type(data) is TensorDict or isinstance(data, TensorDictBase)):
            return data
        data = _forms.stacked(data) if batch_dims else data
        if drops_index and isinstance(data, TensorDictBase):
            data = data.exclude(*_ADDED_BY_SAMPLERS)
        if not self.has_schema():
            return self._first_rows(data, batch_dims)
        rows = _forms.as_rows(data, batch_dims, self._form)
        lacking = [key for key in self._optional if rows.get(key, None) is None]
        rows = rows.copy() if lacking else rows
        for key in lacking:
            like = self._store.get([], [key])[key]
            rows.set(key, like.new_zeros((*rows.shape[:batch_dims], *like.shape[1:])))
        return rows

    def _first_rows(self, data: Any, batch_dims: int) -> Any:
        form = _forms.form_of(data, batch_dims, splits_stacks=self._splits_stacks)
        rows = _forms.as_rows(data, batch_dims, form)
        envs = list(rows.shape[:batch_dims][1 - self.numbering.ndim :])
        is_grid = self.numbering.ndim > 1
        if is_grid and not 0 < math.prod(envs) <= self.numbering.capacity:
            raise SchemaError(
                f"one step of envs of shape {envs} does not fit in a storage of "
                f"{self.numbering.capacity} rows"
            )
        self.numbering.save(form=form, envs=envs if is_grid else None, optional=None)
        return rows

    def to_steps(self, data: Any, batch_dims: int, *, drops_index: bool) -> Any:
        """Like `to_append`, and on a grid each step of time must have a row for every env."""
        rows = self.to_append(data, batch_dims, drops_index=drops_index)
        if self.numbering.ndim == 1:
            return rows
        self.numbering.live()  # which learns the envs from the first write
        envs = self.numbering.envs
        if rows.ndim < batch_dims or rows.shape[:batch_dims][-len(envs) :] != envs:
            raise SchemaError(
                f"the storage is [time, *{list(envs)}], which rows of batch size "
                f"{list(rows.shape)} do not fit"
            )
        return rows

    def append_steps(self, rows: Any) -> range:
        """The rows are flat, with the envs of each step side by side."""
        stream = np.arange(len(rows)) % self.numbering.width if self.numbering.ndim > 1 else None
        self.numbering.appended(ids := self.extend(rows, stream))
        return ids

    def extend(self, rows: Any, stream: Any = None, priority: Any = None) -> range:
        """Of a batch that is larger than the ring, the newest rows stay."""
        size, count = self.numbering.capacity, rows.batch_size[0] if rows.batch_size else 0
        if count <= size:
            return range(*self._store._native.extend(rows, stream, priority))
        with self._store.lock():
            for start in range(0, count, size):
                part = slice(start, start + size)
                ids = self._store.extend(
                    rows[part],
                    stream=None if stream is None else stream[part],
                    priority=None if priority is None else priority[part],
                )
        return range(ids.stop - count, ids.stop)

    # Reading

    def read(self, ids: Integers, keys: list[Key] | None = None) -> Any:
        """As they are stored, in a batch of the shape of `ids`. It may have more keys."""
        return _shaped(self._store.get(ids.ravel(), self._stored_keys(keys), ragged_as="lazy"), ids)

    def _stored_keys(self, keys: list[Key] | None) -> list[Key] | None:
        """A group that has a form of its own is read whole."""
        form = self.form
        if keys is None or form is None:
            return keys
        if not _forms.is_tensordict(form):
            return None
        firsts = [key_names(key)[0] for key in keys]
        return [
            top if top in form["children"] else key for top, key in zip(firsts, keys, strict=True)
        ]

    def restore(self, rows: Any) -> Any:
        return _forms.restore(rows, self.form)

    def linker(self, ids: Integers, rows: Any) -> Callable[[Any], Any]:
        """Gives a function that makes edits to views of `rows`, from `read`, reach the store."""
        # A lazy stack of ragged rows makes each column anew.
        leaves = rows.items(True, True) if type(rows) is TensorDict else ()
        editors = {
            value.untyped_storage().data_ptr(): partial(self._write_through, ids, key, value)
            for key, value in leaves
            if type(value) is torch.Tensor
        }

        def link(value: Any) -> Any:
            if is_tensor_collection(value):
                return value.apply(link, filter_empty=False)
            if type(value) is not torch.Tensor or value.is_nested:
                return value
            editor = editors.get(value.untyped_storage().data_ptr())
            return as_copy(value) if editor is None else column(value, editor)

        return partial(tree_map, link, is_leaf=is_tensor_collection)

    # Editing

    def _write_through(
        self, ids: Integers, key: Key, values: torch.Tensor, edit: Callable[[], Any]
    ) -> Any:
        """The column may be old, so the edit runs on what the store has now."""
        with self._store.lock(), torch.inference_mode(values.is_inference()), torch.no_grad():
            live = ids >= self._store.ids.start
            mask = torch.from_numpy(live)
            values[mask] = before = self._store.get(ids[live], [key])[key]
            result = edit()
            after = values[mask]
            changed = _changed_rows(before, after)
            if changed.any():
                self.numbering.update(ids[live][changed.numpy()], {key: after[changed]})
        return result

    def edit(self, ids: Integers, keys: list[Key] | None, change: Callable[[Any], object]) -> None:
        """`change` edits a copy of these rows in place. Call it under the store's lock."""
        rows = self._store.get(ids.ravel(), self._stored_keys(keys), ragged_as="lazy")
        change(self.restore(_shaped(rows, ids)))
        self.numbering.update(ids.ravel(), rows)

    def add_new_keys(self, rows: Any) -> bool:
        """Gives the store the tensors' keys that it lacks, as zeros. False if there are none."""
        schema = self._store.schema or {}
        known = {*schema, *self._store.late_keys, *_IGNORED}
        new = [key for key in rows.keys(True, True) if key not in known]
        if not (schema and new):
            return False
        self.numbering.save(optional=[list(key_names(key)) for key in (*self._optional, *new)])
        try:
            for key in new:
                self._store.add_key(key, torch.zeros_like(rows.get(key)[0], device="cpu"))
        finally:
            self._has_schema = self.is_plain = False
        return True


def _shaped(rows: Any, ids: Integers) -> Any:
    if ids.ndim == 1:
        return rows
    return rows.unflatten(0, ids.shape) if ids.ndim else rows[0]


def _changed_rows(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """By their bits, so that a NaN equals itself."""
    old, new = (rows.unsqueeze(-1).contiguous().view(torch.uint8) for rows in (before, after))
    return (old != new).flatten(1).any(1)
