"""A store's options, checked and in the form that the extension reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tdstore import _convert, _dtypes
from tdstore._convert import DType, Key, key_list, key_names, seconds
from tdstore._errors import ArgumentError
from tdstore._native import default_jpeg_quality
from tdstore._output import OutputName

_Names: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class RateLimit:
    """Keeps actors and learners in step, across processes.

    The balance is `samples_per_insert` times the rows appended, less the rows sampled. An append
    waits while the balance is more than `error_buffer` above `samples_per_insert * min_size`. A
    sampler waits while it is that far below, or while the store has fewer than `min_size` rows.
    """

    samples_per_insert: float
    min_size: int = 1
    error_buffer: float = 0

    def __post_init__(self) -> None:
        for name in ("samples_per_insert", "error_buffer"):
            object.__setattr__(self, name, _convert.real(getattr(self, name), name))
        object.__setattr__(self, "min_size", _convert.integer(self.min_size, "min_size"))


def checked_rate_limit(limit: RateLimit | None) -> RateLimit | None:
    if not (limit is None or isinstance(limit, RateLimit)):
        raise ArgumentError(f"rate_limit must be a tdstore.RateLimit or None, not {limit!r:.80}")
    return limit


class Encodings(NamedTuple):
    ragged: list[_Names]
    dedup: list[list[_Names]]  # each a key and perhaps its partner
    frame_stack: dict[_Names, int]
    compress: list[_Names]
    jpeg: dict[_Names, int]


class Options(NamedTuple):
    capacity: int | None
    example: Any
    dtypes: dict[_Names, str]
    exclude: list[_Names]
    end_keys: list[_Names] | None
    episode_key: _Names | None
    encodings: Encodings
    timeout: float
    lock_timeout: float
    flush_interval: float | None
    seed: int | None
    output: OutputName
    scratch: list[_Names]
    consumers: list[str]
    rate_limit: RateLimit | None
    write_timeout: float | None


def checked_options(
    *,
    capacity: int | None = None,
    example: Any = None,
    dtypes: Mapping[Key, DType] | None = None,
    exclude: Iterable[Key] = (),
    end_keys: Iterable[Key] | None = None,
    episode_key: Key | None = None,
    ragged: Iterable[Key] = (),
    dedup: Iterable[Key] | Mapping[Key, Key] = (),
    frame_stack: Mapping[Key, int] | None = None,
    compress: Iterable[Key] = (),
    jpeg: Iterable[Key] | Mapping[Key, int] = (),
    timeout: float | None = 0,
    lock_timeout: float | None = 30,
    flush_interval: float | None = None,
    seed: int | None = None,
    output: OutputName = "torch",
    scratch: Iterable[Key] = (),
    consumers: Iterable[str] = (),
    rate_limit: RateLimit | None = None,
    write_timeout: float | None = None,
) -> Options:
    if flush_interval is not None:
        flush_interval = seconds(flush_interval, "flush_interval")
    if episode_key is not None and episode_key != ():
        episode_key = key_names(episode_key)
    return Options(
        capacity=_convert.optional_integer(capacity, "capacity"),
        example=example,
        dtypes=dtype_names(dtypes or {}),
        exclude=_convert.exclusions(exclude),
        end_keys=None if end_keys is None else key_list(end_keys, "end_keys"),
        episode_key=episode_key,
        encodings=Encodings(
            key_list(ragged or (), "ragged"),
            _pairs(dedup or ()),
            _frames(frame_stack or {}),
            key_list(compress or (), "compress"),
            _qualities(jpeg or ()),
        ),
        timeout=seconds(timeout, "timeout"),
        lock_timeout=seconds(lock_timeout, "lock_timeout"),
        flush_interval=flush_interval,
        seed=_convert.seed_bits(seed),
        output=output,
        scratch=key_list(scratch or (), "scratch"),
        consumers=_consumer_names(consumers or ()),
        rate_limit=checked_rate_limit(rate_limit),
        write_timeout=_convert.optional_real(write_timeout, "write_timeout"),
    )


def dtype_names(dtypes: Mapping[Key, DType]) -> dict[_Names, str]:
    if not isinstance(dtypes, Mapping):
        raise ArgumentError(
            f"dtypes maps keys to types, as {{'reward': torch.float32}} does, unlike {dtypes!r}"
        )
    names = {}
    for key, dtype in dtypes.items():
        if (name := _dtypes.name_of(dtype)) is None:
            raise ArgumentError(f"dtypes[{key!r}] must be a torch or NumPy dtype, not {dtype!r}")
        names[key_names(key)] = name
    return names


def _consumer_names(names: Iterable[str]) -> list[str]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    return [_convert.consumer_name(name) for name in (names if is_list else [names])]


def _pairs(dedup: Iterable[Key] | Mapping[Key, Key]) -> list[list[_Names]]:
    if isinstance(dedup, Mapping):
        return [list(map(key_names, pair)) for pair in dedup.items()]
    return [[key] for key in key_list(dedup, "dedup")]


def _frames(frame_stack: Mapping[Key, int]) -> dict[_Names, int]:
    if not isinstance(frame_stack, Mapping):
        raise ArgumentError(
            f"frame_stack maps keys to counts, as {{'pixels': 4}} does, unlike {frame_stack!r}"
        )
    return {key_names(key): _convert.integer(n, "frame_stack") for key, n in frame_stack.items()}


def _qualities(jpeg: Iterable[Key] | Mapping[Key, int]) -> dict[_Names, int]:
    if not isinstance(jpeg, Mapping):
        return dict.fromkeys(key_list(jpeg, "jpeg"), default_jpeg_quality)
    qualities = {key_names(key): _convert.integer(n, "jpeg") for key, n in jpeg.items()}
    for key, quality in jpeg.items():
        if not 1 <= quality <= 100:
            raise ArgumentError(f"jpeg[{key!r}] is a quality from 1 to 100, not {quality}")
    return qualities
