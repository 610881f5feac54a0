"""Subsets of a store's rows, and statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from tdstore import _convert, _native
from tdstore._convert import Indices, Key, RaggedAs, bounds, integer, key_names, real, selection
from tdstore._dtypes import NDArray
from tdstore._errors import ArgumentError
from tdstore._imported import is_tensor
from tdstore._output import Array, Batch
from tdstore._reports import Episode

Condition: TypeAlias = tuple[Key, str, Any]
Conditions: TypeAlias = Iterable[Condition] | Condition
_Operand: TypeAlias = int | float | str
_Condition: TypeAlias = tuple[tuple[str, ...], str, list[_Operand]]

_EXAMPLE = "[(('next', 'reward'), '>', 0), ('task', 'in', ['pick', 'place'])]"


class _Options(NamedTuple):
    """One call's options, checked and in the form that the extension reads."""

    where: Sequence[_Condition] = ()
    last_step: Sequence[_Condition] | None = None
    episodes: NDArray | None = None
    ids: NDArray | None = None
    newest: int | None = None
    side: tuple[int, float, float] | None = None  # of a split: its seed, start and stop


class Subset:
    """The rows of a store that meet a rule. It copies none of them.

    Made by `Store.subset` or `Store.split`. It follows the appends, evictions and updates of every
    process. Samplers, a `DataLoader`, `export_data` and `extend_from` take it in place of a store.
    It is thread-safe, survives fork, and pickles as its store and its rule.

    Positions count the subset's own rows, from the oldest. Ids are the store's. A subset never has
    a hidden row.
    """

    _native: _native.Subset
    _store: Any  # a Store, whose module imports this one
    _rule: tuple[_Options, ...]

    def __init__(self, store: Any) -> None:
        """Has every row of the store that is not hidden."""
        if not isinstance(getattr(store, "_native", None), _native.Store):
            raise ArgumentError(f"a Subset is made from a Store, not a {type(store).__name__}")
        self._store, self._rule = store, ()
        self._native = _native.subset(store._native, ())

    @property
    def store(self) -> Any:
        """The `Store` that has the rows."""
        return self._store

    def __len__(self) -> int:
        """The number of live rows that meet the rule."""
        return self._native.size()

    @property
    def ids(self) -> Array:
        """The ids of the rows, oldest first."""
        return self._native.ids()

    @property
    def episodes(self) -> list[Episode]:
        """The store's episodes that have a row in the subset, oldest first."""
        return self._native.episodes(Episode)

    def sample(
        self,
        batch_size: int,
        keys: Iterable[Key] | None = None,
        *,
        index_key: str | None = "index",
        ragged_as: RaggedAs = "jagged",
        timeout: float | None = None,
    ) -> Batch:
        """As `Store.sample`, from these rows. `EmptyError` if there is none."""
        if type(batch_size) is not int or batch_size >> 63:
            batch_size = integer(batch_size, "batch_size")
        if not (index_key is None or isinstance(index_key, str)):
            raise ArgumentError(f"index_key must be a string or None, not {index_key!r}")
        if timeout is not None:
            timeout = _convert.real(timeout, "timeout")
        return self._native.sample(batch_size, index_key, timeout, selection(keys), ragged_as)

    def __getitem__(self, position: SupportsIndex | slice) -> Batch:
        """A copy of the row or rows at these positions."""
        if isinstance(position, slice):
            return self._native.slice(bounds(position), None, "jagged")
        is_array = isinstance(position, np.ndarray) or is_tensor(position)
        if is_array or isinstance(position, bool) or not hasattr(position, "__index__"):
            raise ArgumentError(
                f"a subset is indexed by an int or a slice, not a {type(position).__name__}: "
                "use take(positions) or store.get(ids), or subset[:][key] for a key"
            )
        return self._native.row(integer(position, "the position"), None, "jagged")

    def __getitems__(self, positions: Sequence[int]) -> Batch:
        """Gives a DataLoader each batch in one gather. Pass it `collate_fn=tdstore.collate`."""
        return self.take(positions)

    def take(
        self,
        positions: Indices,
        keys: Iterable[Key] | None = None,
        *,
        ragged_as: RaggedAs = "jagged",
    ) -> Batch:
        """A copy of the rows at these positions."""
        return self._native.take(positions, selection(keys), ragged_as)

    def __iter__(self) -> Iterator[Batch]:
        """Its rows, oldest first, less any that are evicted or fail `where` before their turn."""
        rows = (self._native.row_if_passing(int(row_id)) for row_id in self.ids)
        return (row for row in rows if row is not None)

    def __contains__(self, _: object) -> NoReturn:
        raise ArgumentError(
            "ask whether a key is in subset.store.schema, or an id is in subset.ids"
        )

    def subset(
        self,
        *,
        where: Conditions | None = None,
        last_step: Conditions | None = None,
        episodes: int | Indices | Iterable[int | Episode] | None = None,
        ids: int | Indices | Iterable[int] | None = None,
        newest: int | None = None,
    ) -> Subset:
        """The rows of this subset that meet all of these options.

        Args:
            where: Conditions on keys with one value in each row, such as
                `[(("next", "reward"), ">", 0), ("task", "in", ["pick", "place"])]`. The comparisons
                are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`. Text has no order.
            last_step: Keeps the whole episodes that a flag or a call has ended, and whose last row
                meets these conditions. An empty list keeps every such episode.
            episodes: Episodes, or their ids.
            ids: Row ids. Those that are evicted or not yet written are passed over.
            newest: Keeps this many of the newest rows of the store or subset that it is called on.
        """
        options = subset_options(where, last_step, episodes, ids, newest)
        return _with_rule(self._store, (*self._rule, options))

    def split(self, fractions: Iterable[float], seed: int = 0) -> list[Subset]:
        """Deals whole episodes into subsets, by a hash of the seed and each episode's id.

        So an episode keeps its side as the store grows, and the sizes are only about `fractions`,
        which must add up to 1. An empty side gives a warning. For exact counts, pass `episodes=`
        to `subset`.
        """
        if (bits := _convert.seed_bits(seed)) is None:
            raise ArgumentError("a split needs an integer seed, so that every process agrees on it")
        return [
            _with_rule(self._store, (*self._rule, _Options(side=side)), native)
            for native, side in self._native.split(_reals(fractions, "fractions"), bits)
        ]

    def stats(
        self,
        keys: Iterable[Key] | None = None,
        quantiles: Iterable[float] | None = (0.01, 0.99),
        channel_axis: Mapping[Key, int] | None = None,
    ) -> Batch:
        """Figures for each element of each key that holds numbers, as `result[key]["mean"]`.

        They are "count", "mean", "std", "min", "max" and the quantiles. NaN and the infinities are
        left out. Memory does not grow with the rows.

        Args:
            quantiles: From 0 to 1. Each is named for its percentage, as "q01" and "q99.9" are.
                They are exact up to 262,144 rows of a small key, and come from a sample past that.
            channel_axis: These keys get figures for each index along one axis of a row. For images
                of shape [3, 96, 96], `{"image": 0}` gives three means.
        """
        if not isinstance(channel_axis, Mapping | None):
            raise ArgumentError(
                f"channel_axis maps keys to axes, as {{'image': 0}} does, unlike {channel_axis!r}"
            )
        axes = {
            key_names(k): integer(axis, "channel_axis") for k, axis in (channel_axis or {}).items()
        }
        wanted = [] if quantiles is None else _reals(quantiles, "quantiles")
        return self._native.stats(selection(keys), wanted, axes)

    def to_arrow(self, keys: Iterable[Key] | None = None) -> Any:
        """A `pyarrow.RecordBatchReader` that streams these rows once, for DuckDB or Polars.

        Its columns are "index", "episode" and "step", and then one for each key, with a name such
        as "next/reward". Needs `pip install "tdstore[parquet]"`.
        """
        from tdstore._formats import to_arrow

        return to_arrow(_native.RowStream(self._native, selection(keys)))

    def __reduce__(self) -> tuple[Callable[..., Subset], tuple[Any, tuple[_Options, ...]]]:
        return _with_rule, (self._store, self._rule)

    def __repr__(self) -> str:
        """Reads no rows, so it is as quick for any size."""
        rule = "; ".join(filter(None, map(_describe, self._rule))) or "every row"
        return f"<tdstore.Subset of {str(self._store.path)!r}: {rule}>"


def subset_options(where: Any, last_step: Any, episodes: Any, ids: Any, newest: Any) -> _Options:
    return _Options(
        where=() if where is None else _conditions(where, "where"),
        last_step=None if last_step is None else _conditions(last_step, "last_step"),
        episodes=id_array(episodes, "episodes"),
        ids=id_array(ids, "ids"),
        newest=_convert.optional_integer(newest, "newest"),
    )


def _with_rule(
    store: Any, rule: tuple[_Options, ...], native: _native.Subset | None = None
) -> Subset:
    subset = object.__new__(Subset)
    subset._store, subset._rule = store, rule
    subset._native = _native.subset(store._native, rule) if native is None else native
    return subset


def _conditions(given: Any, name: str) -> list[_Condition]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ArgumentError(f"{name} must be a list such as {_EXAMPLE}, not {given!r:.80}")
    listed = list(given)
    is_one_condition = len(listed) == 3 and isinstance(listed[1], str)
    return [_condition(one, name) for one in ([listed] if is_one_condition else listed)]


def _condition(given: Any, name: str) -> _Condition:
    if not (isinstance(given, tuple | list) and len(given) == 3 and isinstance(given[1], str)):
        raise ArgumentError(
            f"each condition of {name} is a key, a comparison and a value, as in {_EXAMPLE}, "
            f"unlike {given!r:.80}"
        )
    key, comparison, value = given
    if hasattr(value, "tolist"):  # an array, a tensor or one of NumPy's scalars
        value = value.tolist()
    if comparison not in ("in", "not in"):
        value = [value]
    elif isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ArgumentError(f"{comparison!r} takes a list of values, such as [{value!r:.80}]")
    return key_names(key), comparison, [_operand(one, key) for one in value]


def _operand(value: Any, key: Key) -> _Operand:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | float):
        return value
    if not isinstance(value, int):
        raise ArgumentError(
            f"the condition on {key!r} compares with {value!r:.80}; give a number, a bool or a "
            "string, or a list of those with 'in'"
        )
    if -(2**63) <= value < 2**64:
        return int(value)
    # Rounding must not bring it into the range of the 64-bit integers.
    number = real(value, f"the value that {key!r} is compared with")
    return math.nextafter(number, -math.inf) if number == -(2**63) else number


def id_array(given: Any, name: str) -> NDArray | None:
    if given is None:
        return None
    if isinstance(given, Subset):
        raise ArgumentError(f"{name} cannot be a Subset; pass {name}=subset.{name}")
    if isinstance(given, Episode):
        given = [given]
    if isinstance(given, range) and given.step == 1:
        given = np.arange(integer(given.start, name), integer(given.stop, name))
    elif isinstance(given, Iterable) and not hasattr(given, "shape"):
        given = [_episode_id(one, name) if isinstance(one, Episode) else one for one in given]
    return _convert.numbers(given, name, "int64").reshape(-1)


def _episode_id(episode: Episode, name: str) -> int:
    if name != "episodes":
        raise ArgumentError(f"{name} are those of rows; pass an Episode as episodes=")
    return episode.id


def _reals(given: Any, name: str) -> list[float]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ArgumentError(f"{name} must be a list of numbers from 0 to 1, not {given!r:.80}")
    return [real(number, f"each of the {name}") for number in given]


def _describe(options: _Options) -> str:
    def conditions(listed: Sequence[_Condition]) -> str:
        return " and ".join(
            f"{_convert.public_key(key)!r} {how} {values if 'in' in how else values[0]!r:.60}"
            for key, how, values in listed
        )

    def count(ids: Sized, noun: str) -> str:
        return f"{len(ids)} {noun}{'' if len(ids) == 1 else 's'}"

    parts = [conditions(options.where)] if options.where else []
    if options.last_step is not None:
        ending = f" with {conditions(options.last_step)}" if options.last_step else ""
        parts.append(f"episodes that ended{ending}")
    if options.episodes is not None:
        parts.append(count(options.episodes, "chosen episode"))
    if options.ids is not None:
        parts.append(count(options.ids, "chosen id"))
    if options.newest is not None:
        parts.append(f"the newest {options.newest}")
    if options.side is not None:
        seed, start, stop = options.side
        parts.append(f"side {start:g} to {stop:g} of the split with seed {seed}")
    return ", ".join(parts)
