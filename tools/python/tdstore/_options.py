"""A store's options, checked and in the form that the extension reads."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from tdstore import _convert, _dtypes
from tdstore._convert import DType, Key, key_list, key_names, seconds
from tdstore._errors import ArgumentError
from tdstore._output import OutputName

_Names: TypeAlias = tuple[str, ...]


class Encodings(NamedTuple):
    ragged: list[_Names]
    dedup: list[list[_Names]]  # each a key and perhaps its partner
    frame_stack: dict[_Names, int]
    compress: list[_Names]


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
    timeout: float | None = 0,
    lock_timeout: float | None = 30,
    flush_interval: float | None = None,
    seed: int | None = None,
    output: OutputName = "torch",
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
        ),
        timeout=seconds(timeout, "timeout"),
        lock_timeout=seconds(lock_timeout, "lock_timeout"),
        flush_interval=flush_interval,
        seed=_convert.seed_bits(seed),
        output=output,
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
