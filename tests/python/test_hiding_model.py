"""Hiding beside a plain model. Every sampler draws all that the model allows, and nothing else."""

import os
import random

import numpy as np
import pytest

import tdstore

FIRST_SEED = int(os.environ.get("TDSTORE_SEED", "0"))
# Enough to see each of at most 24 rows' items, the rarest of which has a chance of 1 in 576.
DRAWS = 12_000
MIXERS = np.random.default_rng(0).integers(2**50, size=24)  # which turn an item into one number


class Model:
    """Does each operation to a store and to plain lists. Each row holds its own id."""

    def __init__(self, path, chance):
        self.chance = chance
        self.capacity = chance.choice([7, 24, 24])
        self.store = tdstore.open(path, "x", capacity=self.capacity, output="numpy")
        self.episode_of = {}  # for each id, the list of its episode's ids
        self.open = {}  # each stream's episode
        self.streams = chance.choice([1, 3])
        self.hidden = set()
        self.tail = self.head = 0

    @property
    def live(self):
        return range(self.tail, self.head)

    @property
    def visible(self):
        return [n for n in self.live if n not in self.hidden]

    def append(self):
        ids = np.arange(self.head, self.head + self.chance.randint(1, 7))
        streams = [self.chance.randrange(self.streams) for _ in ids]
        done = np.array([self.chance.random() < 0.15 for _ in ids])
        after = {"id": ids, "reward": np.ones(len(ids)), "done": done}
        self.store.extend({"id": ids, "even": ids % 2 == 0, "next": after}, stream=streams)
        for n, stream, is_last in zip(ids.tolist(), streams, done, strict=True):
            self.episode_of[n] = self.open.setdefault(stream, [])
            self.episode_of[n].append(n)
            if is_last:
                del self.open[stream]
        self.head += len(ids)
        self.evict(self.head - self.capacity)

    def evict(self, tail):
        self.tail = max(self.tail, tail)
        self.hidden &= set(self.live)

    def hide(self, hides=True):
        ids = self.chance.choices([-1, *range(self.head)][-self.capacity - 3 :], k=2)
        if self.chance.random() < 0.1:
            ids *= 3000  # more than the row log holds
        episodes = [self.episode_of[n] for n in ids[:1] if n >= 0 and self.chance.random() < 0.3]
        chosen = {*ids, *(n for episode in episodes for n in episode)} & set(self.live)
        after = self.hidden | chosen if hides else self.hidden - chosen
        call = self.store.hide if hides else self.store.unhide
        assert call(ids, [episode[0] for episode in episodes]) == len(after ^ self.hidden)
        self.hidden = after

    def unhide(self):
        self.hide(False)

    def update(self):
        ids = np.array(self.live)
        self.store.update(ids, {"even": ids % 2 == 0})

    def clear(self):
        self.store.clear()
        self.evict(self.head)

    def resize(self):
        self.capacity = self.chance.choice([7, 16, 24])
        self.store.resize(self.capacity)
        self.evict(self.head - self.capacity)

    def edit_keys(self):
        self.store.add_key("extra", 1)
        self.store.drop_key("extra")

    def has_ended(self, episode):
        return all(episode is not other for other in self.open.values())

    def is_usable(self, ids):
        return all(n >= self.tail and n not in self.hidden for n in ids)

    def later(self, n):
        return self.episode_of[n][self.episode_of[n].index(n) :]

    def windows(self, anchors, offsets):
        for n in anchors:
            episode = self.episode_of[n]
            steps = [episode.index(n) + offset for offset in offsets]
            ids = [episode[min(max(step, 0), len(episode) - 1)] for step in steps]
            if self.is_usable(ids) and (steps[-1] < len(episode) or self.has_ended(episode)):
                yield (n, *ids)

    def transitions(self, anchors, steps):
        for n in anchors:
            ids = self.later(n)[:steps]
            if self.is_usable(ids) and (len(ids) == steps or self.has_ended(self.episode_of[n])):
                yield n, ids[-1]

    def goals(self, anchors):
        return [(n, goal) for n in anchors for goal in self.later(n) if goal not in self.hidden]

    def slices(self, anchors, by, length, stride=1, burn_in=0, pad=False):
        for n in anchors:
            episode = [step for step in self.episode_of[n] if step >= self.tail]
            ids = self.later(n)[::stride][:length]
            # By priority, a whole episode starts only at its true start.
            is_first = (
                n == (self.episode_of[n] if (by, length) == ("priority", None) else episode)[0]
            )
            if not self.is_usable(ids) or not (len(ids) == length or (is_first and pad)):
                continue
            before = episode[: episode.index(n) + 1][::-stride][1 : burn_in + 1]
            while not self.is_usable(before):
                before.pop()
            yield (*reversed(before), *ids)


def drawn(sampler, *keys):
    try:
        batch = sampler.sample()
    except tdstore.EmptyError:
        return set()
    columns = [batch[key[0]][key[1]] if isinstance(key, tuple) else batch[key] for key in keys]
    items = np.column_stack(columns)
    _, distinct = np.unique(items @ MIXERS[: items.shape[1]], return_index=True)
    return {tuple(n for n in item if n >= 0) for item in items[distinct].tolist()}


def checks_of(source, model):
    """Each is a sampler, the keys that name an item's rows, and the items for some anchors."""
    uniform, by_priority = tdstore.UniformSampler, tdstore.PrioritizedSampler
    for kind in (uniform, by_priority):
        yield kind(source, DRAWS, seed=0), ["id"], lambda ids: [(n,) for n in ids]
        yield (
            kind(source, DRAWS, seed=0, windows={"id": [-1, 2]}),
            ["index", "id"],
            lambda ids: model.windows(ids, [-1, 2]),
        )
        yield (
            kind(source, DRAWS, seed=0, n_step=3),
            ["id", ("next", "id")],
            lambda ids: model.transitions(ids, 3),
        )
        yield kind(source, DRAWS, seed=0, future=["id"]), ["id", ("future", "id")], model.goals
    yield (
        uniform(source, DRAWS, seed=0, future=["id"], future_discount=1.0),
        ["id", ("future", "id")],
        lambda ids: [model.goals([n])[-1] for n in ids],
    )
    for by in ("step", "episode", "priority"):
        for options in (
            {"length": 3},
            {"length": 2, "stride": 2, "burn_in": 2},
            {"length": 5, "pad": True},
            {"length": None, "pad": True},
        ):
            yield (
                tdstore.SliceSampler(source, DRAWS, by=by, seed=0, **options),
                ["index"],
                lambda ids, by=by, options=options: model.slices(ids, by, **options),
            )


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 10))
def test_hiding_agrees_with_the_model(seed, path):
    chance = random.Random(seed)
    model = Model(path, chance)
    model.append()
    operations = [model.append] * 6 + [model.hide] * 4 + [model.unhide, model.update]
    if seed % 2:
        reader = tdstore.open(path, output="numpy")
    else:  # these need the only handle
        reader = model.store
        operations += [model.resize, model.edit_keys]
    even = reader.subset(where=[("even", "==", True)])
    newest = reader.subset(newest=5)
    sources = [
        (reader, lambda: model.visible),
        (even, lambda: [n for n in model.visible if n % 2 == 0]),
        (newest, lambda: [n for n in model.visible if n >= model.head - 5]),
    ]
    checks = [(*check, ids) for source, ids in sources for check in checks_of(source, model)]
    epochs = tdstore.UniformSampler(reader, 4, replacement=False)

    for _ in range(40):
        chance.choice([model.clear] if chance.random() < 0.02 else operations)()
        assert reader.ids == model.live and reader.hidden_ids.tolist() == sorted(model.hidden)
        for subset, ids in sources[1:]:
            assert subset.ids.tolist() == ids()
        for episode in reader.episodes:
            assert episode.hidden_rows == len(model.hidden & set(model.episode_of[episode.id]))
        for sampler, keys, items, ids in chance.sample(checks, 5):
            assert drawn(sampler, *keys) == set(items(ids())), sampler._arguments
        if model.visible:
            assert set(reader.sample(1000)["id"].tolist()) == set(model.visible)
            assert sorted(n for batch in epochs for n in batch["id"].tolist()) == model.visible
            assert reader.stats(["id"])["id"]["mean"] == pytest.approx(np.mean(model.visible))
    reader.close()
    model.store.close()
