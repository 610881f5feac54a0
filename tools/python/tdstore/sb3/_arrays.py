"""SB3's arrays of [steps, envs, ...], such as `observations`, which stand for keys of a store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Integers = npt.NDArray[np.int64]


@dataclass(eq=False)
class Steps(np.lib.mixins.NDArrayOperatorsMixin):
    """Indexing reads only the steps that it names, and assignments reach the store.

    A step that is not written yet is kept in `unwritten`, until `pos` or `full` is set past it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ids_at: Callable[[Integers], Integers]  # [steps, envs], with -1 for a step that is not written
    read: Callable[[Integers], Array]
    write: Callable[[Integers, Array], None]
    unwritten: Callable[[], Array]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _locate(self, index: Any) -> tuple[Integers, tuple[Any, ...]]:
        """The steps that an index needs, and the index that does the same on just those."""
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, slice):
            return np.arange(*first.indices(len(self))), (slice(None), *rest)
        chosen = np.asarray(first)
        if chosen.dtype.kind not in "iu":
            return np.arange(len(self)), (first, *rest)
        if ((chosen < -len(self)) | (chosen >= len(self))).any():
            raise IndexError(f"{first!r:.80} is out of bounds for a buffer of {len(self)} steps")
        steps, places = np.unique(chosen.astype(np.int64) % len(self), return_inverse=True)
        return steps, (places.reshape(chosen.shape) if chosen.ndim else 0, *rest)

    def _values(self, steps: Integers, ids: Integers) -> Array:
        is_written = ids[:, 0] >= 0
        values = np.empty((len(steps), *self.shape[1:]), self.dtype)
        if is_written.any():
            values[is_written] = self.read(ids[is_written].ravel()).reshape(-1, *self.shape[1:])
        if not is_written.all():
            values[~is_written] = self.unwritten()[steps[~is_written]]
        return values

    def __getitem__(self, index: Any) -> Any:
        steps, within = self._locate(index)
        values = self._values(steps, self.ids_at(steps))
        part = values[within]
        if not (isinstance(part, np.ndarray) and np.may_share_memory(part, values)):
            return part
        view = part.view(View)
        view._edit = partial(self._edit, steps, values)
        view.flags.writeable = False
        return view

    def __setitem__(self, index: Any, value: Any) -> None:
        steps, within = self._locate(index)
        values = np.empty((len(steps), *self.shape[1:]), self.dtype)
        self._edit(steps, values, lambda: values.__setitem__(within, value))

    def _edit(self, steps: Integers, values: Array, change: Callable[[], Any]) -> Any:
        """Runs `change` on `values` as the store has them now, and stores what it alters."""
        ids = self.ids_at(steps)
        values[...] = before = self._values(steps, ids)
        result = change()
        is_changed = (values != before).reshape(*ids.shape, -1).any(-1) if ids.size else ids >= 0
        if (stored := is_changed & (ids >= 0)).any():
            self.write(ids[stored], values[stored])
        if (later := is_changed.any(1) & (ids[:, 0] < 0)).any():
            self.unwritten()[steps[later]] = values[later]
        return result

    def fill(self, value: Any) -> None:
        self[:] = value

    def __iter__(self) -> Iterator[Any]:
        return (self[step] for step in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = np.asarray(self[:], dtype)
        return values.copy() if copy else values

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        views = {id(self): self[:]}
        if outputs := options.get("out"):
            options["out"] = tuple(views.get(id(item), item) for item in outputs)
        result = getattr(ufunc, method)(*(views.get(id(item), item) for item in inputs), **options)
        return self if outputs and outputs[0] is self else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __reduce__(self) -> Any:
        return np.array(self).__reduce__()

    def __repr__(self) -> str:
        return f"<tdstore array of shape {self.shape} and dtype {self.dtype}>"


class StepsByKey(dict[str, Steps]):
    """For a Dict space. Assigning to an entry fills it."""

    def __setitem__(self, key: str, values: Any) -> None:
        if values is not self[key]:
            self[key][:] = values


class View(np.ndarray[Any, Any]):
    """A copy that stands for a view. It is read-only but to the edits that it can pass on."""

    _edit: Callable[[Callable[[], Any]], Any] | None = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, View) and np.may_share_memory(self, source):
            self._edit = source._edit

    def _editing(self, change: Callable[[Array], Any]) -> Any:
        plain = self.view(np.ndarray)
        if self._edit is None:
            return change(plain)
        plain.flags.writeable = True
        return self._edit(partial(change, plain))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._editing(lambda plain: plain.__setitem__(index, value))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [item.view(np.ndarray) if isinstance(item, View) else item for item in inputs]
        run = getattr(ufunc, method)
        target, *others = options.get("out") or (None,)
        if not isinstance(target, View):
            return run(*plain, **options)
        target._editing(lambda out: run(*plain, **options | {"out": (out, *others)}))
        return target

    def __reduce__(self) -> Any:
        return np.array(self).__reduce__()
