"""A store's contents through tdstore's public API, in the form that spec_reader gives."""

from dataclasses import astuple

import torch
from helpers import raw_bytes
from spec_reader import Contents, Episode, Name, Tensor
from tensordict import TensorDictBase
from tensordict.utils import is_non_tensor

import tdstore


def plain(value):
    if is_non_tensor(value):
        return value.tolist()
    if value.is_nested:
        return [plain(part) for part in value.unbind(0)]
    if value.is_contiguous() and value.numel():  # torch cannot copy some of its dtypes
        data = value.reshape(-1).view(torch.uint8).numpy().tobytes()
    else:
        data = raw_bytes(value)
    return Tensor(str(value.dtype), tuple(value.shape), data)


def walk(tree, key=()):
    """Each key, with its group or its plain value."""
    for name in tree.keys():  # noqa: SIM118
        value = tree.get(name)
        is_group = isinstance(value, TensorDictBase) and not is_non_tensor(value)
        yield (*key, name), value if is_group else plain(value)
        if is_group:
            yield from walk(value, (*key, name))


def leaves(tree):
    return {key: value for key, value in walk(tree) if not isinstance(value, TensorDictBase)}


def episodes_of(store):
    try:
        found = store.episodes if store.schema else None
    except tdstore.SchemaError:
        return None
    return found and [
        Episode(e.id, store.episode_ids(e.id).tolist(), e.first_step, e.complete) for e in found
    ]


def fills_of(store):
    keys = [(key,) if isinstance(key, str) else key for key in store.late_keys]
    return {
        key: {
            n: leaves(store.get([n], [key], ragged_as="lazy")[0])[key]
            for n in store.ids
            if store.filled(n, key)
        }
        for key in keys
    }


def contents_of(store):
    rows = [leaves(store[position]) for position in range(len(store))]
    first = dict(walk(store[0])) if rows else {}
    return Contents(
        ids=store.ids,
        capacity=store.capacity,
        batch_sizes={key: tuple(first[key].batch_size) for key in first if key not in rows[0]},
        columns={key: [row[key] for row in rows] for key in rows[0]} if rows else {},
        episodes=episodes_of(store),
        priorities=store.priorities().tolist(),
        max_priority=store.max_priority,
        attrs=dict(store.attrs),
        hidden=store.hidden_ids.tolist(),
        fills=fills_of(store),
        consumers={
            name: Name(s.may_skip, s.position, s.held + s.waiting)
            for name, s in store.consumers.items()
        },
        finished=store.finished,
        rate_limit=store.rate_limit and astuple(store.rate_limit),
    )
