"""Drawing batches from a store."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from tdstore import _convert, _native
from tdstore._convert import Indices, Key, RaggedAs, added_keys, integer, real
from tdstore._errors import ArgumentError
from tdstore._output import Batch
from tdstore._saved import VERSION, check_version
from tdstore._store import Store
from tdstore._subset import Subset

_SLICE_BY = ("step", "episode", "priority")
_STATE = (
    "seed",
    "batches",
    "beta",
    "epoch",
    "epoch_start",
    "epoch_stop",
    "epoch_rows_done",
    "epoch_batches_done",
)
_DIGEST = "epoch_digest"  # only on a subset, or in an epoch that leaves out hidden rows
_MOST_OFFSETS = _native.max_window_offsets


@runtime_checkable
class Sharded(Protocol):
    """A sharded store or its subset, which gives a stand-in for the engine's sampler."""

    def _stand_in_sampler(self, kind: str, size: int, options: dict[str, Any]) -> Any: ...


Source: TypeAlias = Store | Subset | Sharded
Windows: TypeAlias = Mapping[Any, Indices]  # by key


class Sampler:
    """What all samplers share. They are thread-safe, and draw afresh in a fork or once pickled.

    Each takes a `Store`, a `Subset` or a `tdstore.ray.ShardedStore`, and those of these keywords
    that apply. A subset limits the rows that are drawn. Their windows, goals and slices may reach
    other rows of the episode.

    Args:
        seed: The same seed draws the same batches from the same rows.
        keys: The keys to read; by default all.
        ragged_as: As for `Store.sample`.
        rank, world_size: Ranks draw differently from one seed, and share out each epoch.
        index_key, weight_key, mask_key, gamma_key, steps_key, window_mask_key, future_steps_key:
            Other names for the keys that the sampler adds, or None to leave one out.
        future_key: Another name for "future".
    """

    # So that setting an option that is fixed, such as gamma, is an error and not ignored.
    __slots__ = ("__weakref__", "_arguments", "_native", "_ragged_as", "_store")

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ArgumentError("make a UniformSampler, a PrioritizedSampler or a SliceSampler")

    def _start(self, store: Source, kind: str, size: int, options: dict[str, Any]) -> None:
        if isinstance(store, Store):
            self._native = _native.Sampler(store._native, kind, size, options)
        elif isinstance(store, Subset):
            self._native = _native.Sampler(store.store._native, kind, size, options, store._native)
        elif isinstance(store, Sharded):
            self._native = store._stand_in_sampler(kind, size, options)
        else:
            raise ArgumentError(
                f"a sampler needs a tdstore.Store or a tdstore.Subset, not a {type(store).__name__}"
            )
        self._store = store
        self._arguments = (kind, size, options)
        self._ragged_as: RaggedAs = options["ragged_as"]

    @property
    def store(self) -> Source:
        """What it draws from."""
        return self._store

    @property
    def batch_size(self) -> int:
        """The rows or slices in a batch."""
        return self._arguments[1]

    def sample(self, batch_size: int | None = None, *, timeout: float | None = None) -> Batch:
        """Draws one batch, rolling over from one epoch to the next. `EmptyError` if it cannot.

        Args:
            timeout: Seconds to wait for the store's rate limit. None waits for good.
        """
        size = batch_size if batch_size is None else integer(batch_size, "batch_size")
        seconds = timeout if timeout is None else _convert.real(timeout, "timeout")
        return self._native.sample(size, self._ragged_as, seconds)

    def __iter__(self) -> Iterator[Batch]:
        """Batches to the end of the epoch or, with replacement, for good."""
        self._native.begin_epoch()
        while (batch := self._native.next(self._ragged_as)) is not None:
            yield batch

    def __len__(self) -> int:
        """The batches of the epoch that is under way, or else of the next."""
        count = self._native.batches_per_epoch()
        if count is None:
            raise TypeError("a sampler with replacement never ends, so it has no len()")
        return count

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, int | float]:
        """Plain numbers, with which another sampler of the same options goes on as this would."""
        values, digest = self._native.state_and_digest()
        state = {"version": VERSION, **dict(zip(_STATE, values, strict=True))}
        has_digest = digest != 0 or isinstance(self.store, Subset)
        return state | {_DIGEST: digest} if has_digest else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from what `state_dict` gave, in any process or on a snapshot.

        If the state is from the middle of an epoch over a subset, and the subset's rows have
        changed since other than by appends, the sampler warns and begins a new epoch.
        """
        if isinstance(state, Mapping):
            check_version(state, "the sampler's state")
        if not isinstance(state, Mapping) or set(state) - {"version", _DIGEST} != set(_STATE):
            raise ArgumentError(f"a sampler's state has the keys {_STATE}, unlike {state!r:.200}")
        # An epoch over shards has a start and a stop in each.
        is_local = isinstance(self.store, Store | Subset)
        listed = () if is_local else ("epoch_start", "epoch_stop")
        values: Any = (
            _convert.seed_bits(state["seed"]) or 0,
            integer(state["batches"], "batches") % 2**64,
            real(state["beta"], "beta"),
            *(state[name] if name in listed else integer(state[name], name) for name in _STATE[3:]),
        )
        self._native.set_state(values, _convert.seed_bits(state.get(_DIGEST)) or 0)

    def __getstate__(self) -> tuple[Source, tuple[str, int, dict[str, Any]], dict[str, Any]]:
        return self.store, self._arguments, self.state_dict()

    def __setstate__(
        self, saved: tuple[Source, tuple[str, int, dict[str, Any]], dict[str, Any]]
    ) -> None:
        store, (kind, size, options), state = saved
        self._start(store, kind, size, options | {"seed": None})
        if options["world_size"] > 1 and not options.get("replacement", True):
            self.load_state_dict(state)  # ranks must go on dealing their epochs alike
        else:
            self._native.set_beta(state["beta"])

    def __repr__(self) -> str:
        return f"<tdstore.{type(self).__name__} of {self.batch_size} from {self.store!r}>"


class _ByPriority(Sampler):
    __slots__ = ()

    @property
    def alpha(self) -> float:
        """The exponent of the priorities. Make another sampler for another value."""
        return float(self._arguments[2]["alpha"])

    @property
    def beta(self) -> float:
        """The exponent of "priority_weight". Set it to anneal."""
        return self._native.state()[2]

    @beta.setter
    def beta(self, beta: float) -> None:
        self._native.set_beta(real(beta, "beta"))


class UniformSampler(Sampler):
    """Every row is as likely.

    Args:
        replacement: Without it, an epoch covers the rows that are live at its start, once each.
        drop_last, shuffle: For epochs: leave out a last batch that is short; draw in random order.
        n_step: Makes each row a transition over up to this many steps of its episode, and adds
            "gamma" and "steps_to_next_obs". The reward is the discounted sum, and the next keys and
            flags are the last step's. Rows whose future is not written yet are skipped.
        gamma: The discount for `n_step`.
        reward_key, terminated_key: By default those names, under "next" or else at the root.
            "terminals" and "terminations" also count as terminated.
        next_keys: By default "next", or else the root's keys that begin with "next_".
        windows: For some keys, the steps to read around each row. With `{"action": range(16)}`,
            "action" is [batch, 16, ...]. Past an episode's edge the nearest step is repeated, and
            ("window_mask", "action") is false. Rows that need an evicted or unwritten step are
            skipped. It cannot be used with `n_step`, and nor can `future`.
        future: Adds these keys, under "future", from one row of the same episode that is 0 or more
            steps ahead. "steps_to_future" says how many. Each step written so far is as likely.
        future_discount: Makes that distance geometric instead: it is at least `d` with the chance
            `future_discount ** d`. A distance past the last step gives the last step.
    """

    __slots__ = ()

    def __init__(
        self,
        store: Source,
        batch_size: int,
        *,
        replacement: bool = True,
        drop_last: bool = False,
        shuffle: bool = True,
        n_step: int | None = None,
        gamma: float = 0.99,
        reward_key: Key | None = None,
        terminated_key: Key | None = None,
        next_keys: Iterable[Key] | None = None,
        windows: Windows | None = None,
        future: Iterable[Key] | None = None,
        future_discount: float | None = None,
        seed: int | None = None,
        keys: Iterable[Key] | None = None,
        ragged_as: RaggedAs = "jagged",
        rank: int = 0,
        world_size: int = 1,
        index_key: str | None = "index",
        gamma_key: str | None = "gamma",
        steps_key: str | None = "steps_to_next_obs",
        window_mask_key: str | None = "window_mask",
        future_key: str = "future",
        future_steps_key: str | None = "steps_to_future",
    ) -> None:
        options = {
            "replacement": bool(replacement),
            "drop_last": bool(drop_last),
            "shuffle": bool(shuffle),
            **_n_step(n_step, gamma, reward_key, terminated_key, next_keys),
            **_windows(windows, window_mask_key),
            **_future(future, future_discount, future_key, future_steps_key),
            **_shared(seed, keys, ragged_as, rank, world_size),
            **added_keys(index_key=index_key, gamma_key=gamma_key, steps_key=steps_key),
        }
        self._start(store, "uniform", integer(batch_size, "batch_size"), options)


class PrioritizedSampler(_ByPriority):
    """Draws a row in proportion to `q = (priority + eps) ** alpha`.

    Its "priority_weight" is `(q / min q) ** -beta`, with the minimum over all live rows of the
    store or subset. Priorities belong to the store: see `Store.update_priority`. For `n_step`,
    `windows` and `future`, see `UniformSampler`.
    """

    __slots__ = ()

    def __init__(
        self,
        store: Source,
        batch_size: int,
        alpha: float = 0.6,
        beta: float = 0.4,
        eps: float = 1e-8,
        *,
        n_step: int | None = None,
        gamma: float = 0.99,
        reward_key: Key | None = None,
        terminated_key: Key | None = None,
        next_keys: Iterable[Key] | None = None,
        windows: Windows | None = None,
        future: Iterable[Key] | None = None,
        future_discount: float | None = None,
        seed: int | None = None,
        keys: Iterable[Key] | None = None,
        ragged_as: RaggedAs = "jagged",
        rank: int = 0,
        world_size: int = 1,
        index_key: str | None = "index",
        weight_key: str | None = "priority_weight",
        gamma_key: str | None = "gamma",
        steps_key: str | None = "steps_to_next_obs",
        window_mask_key: str | None = "window_mask",
        future_key: str = "future",
        future_steps_key: str | None = "steps_to_future",
    ) -> None:
        options = {
            **_priority_options(alpha, beta, eps),
            **_n_step(n_step, gamma, reward_key, terminated_key, next_keys),
            **_windows(windows, window_mask_key),
            **_future(future, future_discount, future_key, future_steps_key),
            **_shared(seed, keys, ragged_as, rank, world_size),
            **added_keys(
                index_key=index_key, weight_key=weight_key, gamma_key=gamma_key, steps_key=steps_key
            ),
        }
        self._start(store, "prioritized", integer(batch_size, "batch_size"), options)


class SliceSampler(_ByPriority):
    """Consecutive steps of one episode, in batches of size [num_slices, burn_in + length].

    Where there can be padding, "mask" is false on it, its "index" is -1, and it repeats the nearest
    step.

    Args:
        length: One int, one for each slice, or None for whole episodes.
        by: "step" makes every valid start as likely, and "episode" every episode. "priority" draws
            as `PrioritizedSampler` does, by the slice's first row after the burn-in.
        pad: Also draw episodes that are too short, whole.
        complete_only: Leave out episodes that are open or partly evicted.
        stride: The steps from one row of a slice to the next.
        burn_in: Rows before the slice, masked where the episode has none.
    """

    __slots__ = ()

    def __init__(
        self,
        store: Source,
        num_slices: int,
        length: int | Indices | None,
        *,
        by: Literal["step", "episode", "priority"] = "step",
        pad: bool = False,
        complete_only: bool = False,
        stride: int = 1,
        burn_in: int = 0,
        alpha: float = 0.6,
        beta: float = 0.4,
        eps: float = 1e-8,
        seed: int | None = None,
        keys: Iterable[Key] | None = None,
        ragged_as: RaggedAs = "jagged",
        rank: int = 0,
        world_size: int = 1,
        index_key: str | None = "index",
        weight_key: str | None = "priority_weight",
        mask_key: str | None = "mask",
    ) -> None:
        if by not in _SLICE_BY:
            raise ArgumentError(f"by must be one of {_SLICE_BY}, not {by!r}")
        num_slices = integer(num_slices, "num_slices")
        lengths = []
        if length is not None:
            given = _convert.numbers(length, "length", "int64")
            if given.shape not in ((), (num_slices,)):
                raise ArgumentError(
                    f"length must be one int, or one for each of the {num_slices} slices, "
                    f"but has shape {list(given.shape)}"
                )
            lengths = given.reshape(-1).tolist()
        options = {
            "length": lengths,
            "by": _SLICE_BY.index(by),
            "pad": bool(pad),
            "complete_only": bool(complete_only),
            "stride": integer(stride, "stride"),
            "burn_in": integer(burn_in, "burn_in"),
            **_priority_options(alpha, beta, eps),
            **_shared(seed, keys, ragged_as, rank, world_size),
            **added_keys(index_key=index_key, weight_key=weight_key, mask_key=mask_key),
        }
        self._start(store, "slices", num_slices, options)


def _priority_options(alpha: float, beta: float, eps: float) -> dict[str, Any]:
    return {"alpha": real(alpha, "alpha"), "beta": real(beta, "beta"), "eps": real(eps, "eps")}


def _shared(
    seed: int | None, keys: Iterable[Key] | None, ragged_as: RaggedAs, rank: int, world_size: int
) -> dict[str, Any]:
    return {
        "seed": _convert.seed_bits(seed),
        "keys": _convert.selection(keys),
        "ragged_as": ragged_as,
        "rank": integer(rank, "rank"),
        "world_size": integer(world_size, "world_size"),
    }


def _windows(windows: Windows | None, mask_key: str | None) -> dict[str, Any]:
    names = added_keys(window_mask_key=mask_key)
    if windows is None:
        return {}
    if not isinstance(windows, Mapping):
        raise ArgumentError(
            f"windows maps keys to offsets, as {{'action': range(16)}} does, unlike {windows!r:.80}"
        )
    offsets_by_key = {}
    for key, given in windows.items():
        name = f"the window of {key!r}"
        # The engine checks this too, but a huge range must not be listed first.
        if isinstance(given, range) and given[_MOST_OFFSETS:]:
            raise ArgumentError(f"{name} has more offsets than the limit of {_MOST_OFFSETS}")
        offsets = _convert.numbers(given, name, "int64")
        if offsets.ndim != 1:
            raise ArgumentError(
                f"{name} must be a list of offsets, such as [-1, 0] or range(16), not {given!r:.80}"
            )
        if (key_names := _convert.key_names(key)) in offsets_by_key:
            raise ArgumentError(f"windows names the key {key!r} twice; give it one window")
        offsets_by_key[key_names] = offsets.tolist()
    return {"windows": offsets_by_key, **names} if offsets_by_key else {}


def _future(
    keys: Iterable[Key] | None, discount: float | None, group_key: str, steps_key: str | None
) -> dict[str, Any]:
    if not isinstance(group_key, str):
        raise ArgumentError(f"future_key must be a string, not {group_key!r}")
    names = added_keys(future_key=group_key, future_steps_key=steps_key)
    if keys is None:
        if discount is not None:
            raise ArgumentError("future_discount needs future, which names the goal's keys")
        return {}
    if not (listed := _convert.key_list(keys, "future")):
        raise ArgumentError("future is empty; name at least one key, or pass None for no goal")
    discount = None if discount is None else real(discount, "future_discount")
    return {"future": listed, "future_discount": discount, **names}


def _n_step(
    n_step: int | None,
    gamma: float,
    reward_key: Key | None,
    terminated_key: Key | None,
    next_keys: Iterable[Key] | None,
) -> dict[str, Any]:
    keys = {"reward_key": reward_key, "terminated_key": terminated_key}
    named = {option: _convert.key_names(key) for option, key in keys.items() if key is not None}
    if n_step is None:
        if named or next_keys is not None:
            raise ArgumentError("reward_key, terminated_key and next_keys need n_step")
        return {}
    return {
        "n_step": integer(n_step, "n_step"),
        "gamma": real(gamma, "gamma"),
        "next_keys": _convert.selection(next_keys, "next_keys"),
        **named,
    }
