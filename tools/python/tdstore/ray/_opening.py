"""Creating or reopening the shards of a store."""

import gc
import inspect
import os
import shutil
import warnings
import weakref
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import tdstore
from tdstore._convert import integer
from tdstore._errors import (
    ArgumentError,
    CorruptError,
    Error,
    ExistsError,
    NotFoundError,
    StoreWarning,
    warn,
)
from tdstore._open import temporary
from tdstore._output import OutputName
from tdstore.ray import _calls, _placement
from tdstore.ray._calls import Call, Server
from tdstore.ray._layout import ATTRIBUTE, MAX_SHARDS, Label, shard_path
from tdstore.ray._nodes import checked_nodes, default_nodes, live_nodes
from tdstore.ray._receipts import Receipts, receipts_path
from tdstore.ray._served import Address
from tdstore.ray._shards import Plan
from tdstore.ray._wire import freeze_rows


class Settings(NamedTuple):
    """What lasts for one opening, and is not saved."""

    timeout: float
    raises_on_loss: bool
    ahead: int
    pool: int
    lock_timeout: float
    flush_interval: float | None
    output: OutputName


class _Session(NamedTuple):
    """One that this process began. It keeps neither the creator nor the actors alive."""

    creator: weakref.ref[Any]
    shards: list[tuple[weakref.ref[Server], Address]]


_sessions: dict[str, _Session] = {}  # by real path


def note_creator(creator: object, plan: Plan) -> None:
    pairs = zip(plan.servers, plan.addresses, strict=True)
    shards = [(weakref.ref(server), address) for server, address in pairs if server]
    _sessions[os.path.realpath(plan.path)] = _Session(weakref.ref(creator), shards)


def forget_creator(plan: Plan) -> None:
    _sessions.pop(os.path.realpath(plan.path), None)


def _end_abandoned(folder: str, timeout: float) -> None:
    """Ends the session of a creator that was dropped unclosed, which shared actors would keep.

    A finalizer would be too early, since the creator's copies may still be at work.
    """
    if (session := _sessions.get(os.path.realpath(folder))) is None:
        return
    gc.collect()  # a store and its samplers refer to each other
    if session.creator() is None:
        live = live_nodes()
        for reference, address in session.shards:
            if (server := reference()) and not server.is_lost and server.node in live:
                with suppress(Error):
                    Call(server, address, "close").result(timeout)


def open_shards(
    folder: str,
    mode: str,
    capacity: int | Sequence[int | None] | None,
    nodes: Iterable[str] | None,
    settings: Settings,
    options: dict[str, Any],
) -> Plan:
    if mode not in ("a", "r+", "x", "w"):
        raise ArgumentError(f"mode must be one of 'a', 'r+', 'x', 'w', not {mode!r}")
    for name in options.keys() - inspect.signature(temporary).parameters:
        raise TypeError(f"ShardedStore() got an unexpected keyword argument {name!r}")
    chosen = None if nodes is None else checked_nodes(nodes)
    label = Label.new({name: value for name, value in options.items() if name != "example"})
    example = freeze_rows(options.get("example"), 0, settings.output)
    label.scratch(example).close()  # bad options are refused before any change
    options = label.options | {"example": example}  # since an iterator can be read only once
    # A replaced store must leave nothing behind on other nodes, to be found later.
    searched = chosen if chosen and mode in ("a", "r+") else list(live_nodes())
    found = _placement.find_shards(folder, searched, settings.timeout)
    if found and mode == "x":
        raise ExistsError(f"{folder!r} already holds a sharded store; open it with 'a', or 'w'")
    if not found and mode == "r+":
        raise NotFoundError(f"no node has a shard in {folder!r}; create the store with 'a'")
    _end_abandoned(folder, settings.timeout)
    is_new = not found or mode == "w"
    places = list(chosen or default_nodes()) if is_new else _placement.place(folder, found)
    if len(places) > MAX_SHARDS:
        raise ArgumentError(f"{len(places)} shards are more than the limit of {MAX_SHARDS}")
    capacities = split_capacity(capacity, len(places))
    servers = _placement.servers_for(places)
    present = {n: server for n, server in enumerate(servers) if server is not None}
    session = os.urandom(16)

    def address(number: int, count: int) -> Address:
        path = shard_path(folder, number, count)
        return Address(path, session, settings.lock_timeout, settings.flush_interval)

    if mode == "w":
        holders = {node: _calls.server_on(node) for shard in found for node in shard.nodes}
        for only_checks in (True, False):
            for shard in found:
                for node in shard.nodes:
                    old = address(shard.number, shard.shard_count)
                    Call(holders[node], old, _discard, only_checks).result(settings.timeout)

    addresses = [address(number, len(places)) for number in range(len(places))]
    calls = {
        n: Call(server, addresses[n], open_session, is_new, label, options, capacities[n])
        for n, server in present.items()
    }
    opened: dict[int, _Opened] = {}
    try:
        for number, call in calls.items():
            opened[number] = call.result(settings.timeout)
        label = next(iter(opened.values())).label
        for number, answer in opened.items():
            if answer.label.identity != label.identity:
                raise CorruptError(
                    f"{addresses[number].path!r} on node {places[number]} belongs to another store "
                    "than the shards before it; move one of them away"
                )
            for message in answer.warnings:
                warn(message)
        # Each actor now takes its shard's lock, and keeps it.
        for call in [Call(present[n], addresses[n], "ids") for n in opened]:
            call.result(settings.timeout)
    except Exception:
        for number in calls:
            with suppress(Error):
                Call(present[number], addresses[number], "close").result(settings.timeout)
        raise
    capacities = [opened[n].capacity if n in opened else 0 for n in range(len(places))]
    # A round has a pool from each shard, and is asked for half a round before it is used.
    settings = settings._replace(ahead=-(-3 * settings.pool * len(places) // 2) or settings.ahead)
    return Plan(folder, addresses, servers, capacities, label, *settings[:4], settings.output)


def split_capacity(capacity: int | Sequence[int | None] | None, count: int) -> list[int | None]:
    if capacity is None:
        return [None] * count
    if isinstance(capacity, Sequence):
        if len(capacity) != count:
            raise ArgumentError(f"capacity has {len(capacity)} values for {count} shards")
        parts = [None if part is None else integer(part, "capacity") for part in capacity]
    else:
        share, extra = divmod(integer(capacity, "capacity"), count)
        parts = [share + (number < extra) for number in range(count)]
    if any(part is not None and part < 1 for part in parts):
        raise ArgumentError(f"capacity is {capacity}, but each of {count} shards needs a row")
    return parts


class _Opened(NamedTuple):
    label: Label
    capacity: int | None
    warnings: list[str]


def open_session(
    address: Address, create: bool, label: Label, options: dict[str, Any], capacity: int | None
) -> _Opened:
    """Runs on the shard's node, as `_discard` does."""
    os.makedirs(os.path.dirname(address.path), exist_ok=True)
    with closing(Receipts(address.path)) as receipts, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", StoreWarning)
        with address.open("a" if create else "r+", capacity=capacity, **options) as store:
            if ATTRIBUTE not in store.attrs and store.write_count == 0:
                label.save_in(store)
            label = Label.of(store)
            receipts.begin_session(address.session)
            messages = [str(found.message) for found in seen if found.category is StoreWarning]
            return _Opened(label, store.capacity, messages)


def _discard(address: Address, only_checks: bool) -> None:
    if os.path.lexists(address.path):
        with closing(Receipts(address.path)):
            if not only_checks:
                tdstore.open(address.path, "w").close()  # refuses all but a store not in use
                shutil.rmtree(address.path)
                os.remove(receipts_path(address.path))
