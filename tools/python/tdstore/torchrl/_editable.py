"""A buffer's ways to index and edit its rows, which TorchRL's own build on views."""

import functools
from numbers import Integral
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, is_tensor_collection
from torchrl.data import ReplayBuffer
from torchrl.data.replay_buffers.storages import _collate_id
from torchrl.data.replay_buffers.utils import pin_memory_output

from tdstore._convert import Key
from tdstore.torchrl._columns import as_copy
from tdstore.torchrl._indexing import gives_view, is_key


class _Editable(ReplayBuffer):  # type: ignore[misc]
    """It stands just before TorchRL's base class, so that a subclass's own methods still win."""

    def _is_on_store(self) -> bool:
        """False once `set_storage` has put a stock one in its place."""
        return hasattr(self.storage, "_numbering")

    def _turned(self, rows: Any) -> Any:
        """A storage has time first, and a buffer has it at `dim_extend`."""
        return self._transpose(rows) if self.dim_extend else rows

    def _transformed(self, rows: Any, *, is_batch: bool = True) -> Any:
        rows = self._collate_fn(rows) if is_batch else rows
        return self._transform(rows) if len(self._transform) else rows

    @pin_memory_output  # type: ignore[untyped-decorator]
    def __getitem__(self, index: Any) -> Any:
        if not self._is_on_store():
            return super().__getitem__(index)
        if is_key(index):
            return self._column(index)
        if isinstance(index, tuple) and len(index) == 1:
            (index,) = index
        first = slice(None) if isinstance(index, tuple) else index
        place = (*[slice(None)] * self.dim_extend, first)
        with self._replay_lock:
            rows = self._storage.get(place)
        is_row = isinstance(first, Integral) and not self.dim_extend
        rows = self._transformed(self._turned(rows), is_batch=not is_row)
        rows = rows[index] if isinstance(index, tuple) else rows
        return as_copy(rows) if gives_view(index) else rows

    def _column(self, key: Key) -> Any:
        """Edits to it reach the store, unless a transform has made it."""
        is_plain = not len(self._transform) and self._collate_fn is _collate_id
        with self._replay_lock:
            rows, link = self._storage._live_rows(key if is_plain else None)
        return link(self._transformed(self._turned(rows))[key])

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._is_on_store():
            super().__setitem__(index, value)
        elif is_key(index):
            shape = list(self._storage._rows_shape())
            shape[0], shape[self.dim_extend] = shape[self.dim_extend], shape[0]
            self.update_(self._turned(TensorDict({index: value}, shape)))
        elif isinstance(index, tuple) and len(index) > 1:
            keys = list(value.keys(True, True)) if isinstance(value, TensorDictBase) else None
            with self._replay_lock:
                self._storage._edit(None, keys, lambda rows: self._assign(rows, index, value))
        else:
            super().__setitem__(index, value)

    def _assign(self, rows: Any, index: Any, value: Any) -> None:
        self._turned(rows)[index] = value

    def set_at_(self, key: Key, value: Any, index: Any) -> Any:
        if not self._is_on_store():
            return super().set_at_(key, value, index)
        # An index of one dimension chooses the rows to read. Any other may reach into them.
        whole = isinstance(index, tuple) or self._storage.ndim > 1
        chosen, within = (None, index) if whole else (index, ...)
        with self._replay_lock:
            self._storage._edit(chosen, [key], lambda rows: _put(rows.get(key), within, value))
        return self

    def set_(self, key: Key, value: Any) -> Any:
        if not self._is_on_store():
            return super().set_(key, value)
        return self.update_({key: value})

    def update_(
        self, input_dict_or_td: Any, clone: bool = False, *, keys_to_update: Any = None
    ) -> Any:
        if not self._is_on_store():
            return super().update_(input_dict_or_td, clone, keys_to_update=keys_to_update)
        rows = input_dict_or_td
        with self._replay_lock:
            if not is_tensor_collection(rows):
                rows = TensorDict(rows, self._storage._rows_shape())
            self._storage[:] = rows if keys_to_update is None else rows.select(*keys_to_update)
        return self

    def update_if_present(self, **arguments: Any) -> Any:
        if not self._is_on_store():
            return super().update_if_present(**arguments)
        # No process may write between the test of the generations and the update.
        with self._replay_lock, self._storage._numbering.exclusive():
            return super().update_if_present(**arguments)

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        stock = vars(type(self)).get("_stock_class", type(self))
        return _blank, (stock,), self.__getstate__()


@functools.cache
def editable(stock: Any) -> Any:
    """The class that a buffer of class `stock` takes on when it is given a store."""
    if issubclass(stock, _Editable):
        return stock
    bases = (_Editable,) if stock is ReplayBuffer else (stock, _Editable)
    members = {"_stock_class": stock, "__module__": stock.__module__, "__doc__": stock.__doc__}
    return type(stock.__name__, bases, members)


def _blank(stock: type) -> Any:
    return object.__new__(editable(stock))


def _put(target: Any, index: Any, value: Any) -> None:
    is_array = not (is_tensor_collection(target) or isinstance(value, int | float))
    target[index] = torch.as_tensor(value).detach().to(target) if is_array else value
