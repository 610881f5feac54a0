"""Subsets beside a plain model, over random streams, wraps, updates, clears and resizes."""

import operator
import os
import pickle
import random

import numpy as np
import pytest

import tdstore

FIRST_SEED = int(os.environ.get("TDSTORE_SEED", "0"))
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, values: value in values,
    "not in": lambda value, values: value not in values,
}
TASKS = ["pick", "place", "push", ""]


class Model:
    """Does each operation to a store and to a dict of rows."""

    def __init__(self, path, chance):
        self.chance = chance
        self.capacity = chance.choice([None, 5, 64, 100, 300])
        self.store = tdstore.open(path, "x", capacity=self.capacity, output="numpy")
        self.rows = {}  # by id, oldest first
        self.open = {}  # each stream's last row
        self.ended = {}  # each episode's last row
        self.head = 0

    def append(self):
        chance = self.chance
        count = min(chance.choice([1, 1, 3, 40, 130]), self.capacity or 1000)
        rows = [
            {
                "a": chance.randrange(6),
                "b": chance.randrange(-4, 4) / 2,
                "task": chance.choice(TASKS),
                "done": chance.random() < 0.1,
            }
            for _ in range(count)
        ]
        streams = [chance.randrange(3) for _ in rows]
        batch = {key: np.array([row[key] for row in rows]) for key in ("a", "b", "done")}
        self.store.extend(batch | {"task": [row["task"] for row in rows]}, stream=streams)
        for row, stream in zip(rows, streams, strict=True):
            row["id"], self.head = self.head, self.head + 1
            row["episode"] = self.open.get(stream, {"episode": row["id"]})["episode"]
            self.rows[row["id"]] = self.open[stream] = row
            if row["done"]:
                self.ended[row["episode"]] = self.open.pop(stream)
        self.evict()

    def evict(self):
        self.rows = dict(list(self.rows.items())[-(self.capacity or self.head) :])

    def end_episode(self):
        stream = self.chance.randrange(3)
        self.store.end_episode(stream)
        if last := self.open.pop(stream, None):
            self.ended[last["episode"]] = last

    def update(self):
        # The largest updates do not fit in the row log of a small ring.
        count = self.chance.choice([1, 1, 5, 30, 1500, 2500])
        ids = self.chance.choices(list(self.rows), k=count) if self.rows else []
        key = self.chance.choice(["a", "b"])
        values = [self.chance.randrange(4) for _ in ids]
        if ids:
            self.store.update(ids, {key: np.array(values)})
        for row_id, value in zip(ids, values, strict=True):
            self.rows[row_id][key] = value

    def flush(self):
        self.store.flush()

    def clear(self):
        self.store.clear()
        self.rows = {}

    def resize(self):
        self.capacity = self.chance.choice([None, 20, 200])
        self.store.resize(self.capacity)
        self.evict()

    def random_conditions(self):
        conditions = []
        for key in self.chance.sample(["a", "b", "task"], self.chance.randint(0, 2)):
            is_text = key == "task"
            how = self.chance.choice(["==", "!=", "in", "not in"] if is_text else [*COMPARISONS])
            values = self.chance.sample([*TASKS, "other"] if is_text else [0, 1, 1.5, 2, 3.0], 3)
            conditions.append((key, how, values if "in" in how else values[0]))
        return conditions

    def random_options(self):
        span = range(self.head + 300)
        every = {
            "where": self.random_conditions(),
            "last_step": self.random_conditions(),
            "episodes": self.chance.sample(span, len(span) // 2),
            "ids": self.chance.choices(span, k=len(span)),
            "newest": self.chance.choice([0, 1, 7, 70, 70]),
        }
        names = self.chance.choices(list(every), [4, 3, 1, 1, 3], k=self.chance.randint(1, 2))
        return {name: every[name] for name in names}

    def chosen(self, rows, where=(), last_step=None, episodes=None, ids=None, newest=None):
        def meets(row, conditions):
            return all(COMPARISONS[how](row[key], value) for key, how, value in conditions)

        def ends_well(row):
            return row["episode"] in self.ended and meets(self.ended[row["episode"]], last_step)

        return [
            row
            for row in (rows if newest is None else rows[max(len(rows) - newest, 0) :])
            if meets(row, where)
            and (last_step is None or ends_well(row))
            and (episodes is None or row["episode"] in episodes)
            and (ids is None or row["id"] in ids)
        ]


def check(subset, rows, chance):
    ids = [row["id"] for row in rows]
    assert subset.ids.tolist() == ids
    assert len(subset) == len(ids)
    assert [episode.id for episode in subset.episodes] == sorted({row["episode"] for row in rows})
    if not ids:
        with pytest.raises(tdstore.EmptyError):
            subset.sample(1)
        return
    by_id = dict(zip(ids, rows, strict=True))
    batch = subset.sample(8)
    assert batch["a"].tolist() == [by_id[row_id]["a"] for row_id in batch["index"].tolist()]
    positions = [chance.randrange(-len(ids), len(ids)) for _ in range(5)]
    assert subset.take(positions)["task"] == [rows[at]["task"] for at in positions]
    some = slice(chance.randint(-9, 9), None, chance.choice([1, 3, -2]))
    assert subset[some]["b"].tolist() == [row["b"] for row in rows[some]]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 40))
def test_subsets_follow_the_model(path, seed):
    chance = random.Random(seed)
    model = Model(path, chance)
    operations = [model.append, model.update, model.end_episode, model.flush, model.clear]
    # A resize needs the only handle, so half of the trials have those and the rest have a reader.
    has_reader = seed % 2 == 1
    operations.append(model.flush if has_reader else model.resize)
    source = tdstore.open(path, output="numpy") if has_reader else model.store
    watched = []
    for step in range(60):
        if step % 12 == 0:
            for _ in range(3):
                subset, rule = source, [model.random_options() for _ in range(chance.randint(1, 3))]
                for options in rule:
                    subset = subset.subset(**options)
                watched.append((subset, rule))
        operation = chance.choices(operations, [10, 8, 3, 1, 0.3, 0.5])[0] if step else model.append
        operation()
        # A subset that is passed over has more to catch up with later.
        for subset, rule in chance.sample(watched, 3):
            rows = list(model.rows.values())
            for options in rule:
                rows = model.chosen(rows, **options)
            check(subset, rows, chance)
    for subset, _ in watched[:3]:
        assert pickle.loads(pickle.dumps(subset)).ids.tolist() == subset.ids.tolist()
    source.close()
    model.store.close()
