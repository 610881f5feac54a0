"""Random appends, fills, takes, acknowledgements and hiding, beside a plain model of them."""

import random
from collections import Counter

import numpy as np
import pytest

import tdstore

CAPACITY = 12
NEEDS = {"score": [], "train": ["reward"]}


class Name:
    def __init__(self):
        self.acked, self.holders, self.deliveries = set(), {}, Counter()

    def give_up(self, member, ids=None):
        rows = [
            n
            for n, holder in self.holders.items()
            if holder is member and (ids is None or n in ids)
        ]
        for n in rows:
            del self.holders[n]
        return rows


class Trial:
    def __init__(self, path, seed):
        self.path, self.chance = path, random.Random(seed)
        self.live, self.rewards, self.hidden = range(0), {}, set()
        self.names = {name: Name() for name in NEEDS}
        self.open()

    def open(self):
        options = {"consumers": list(NEEDS), "write_timeout": 0, "output": "numpy"}
        self.store = tdstore.open(self.path, "a", capacity=CAPACITY, example={"x": 0}, **options)
        self.store.add_late_keys({"reward": 0})
        self.members = [self.join(name) for name in [*NEEDS] * 2]

    def join(self, name):
        size = self.chance.randint(1, 4)
        return tdstore.Consumer(self.store, name, size, needs=NEEDS[name], auto_ack=False)

    def some_ids(self, most):
        return self.chance.sample(self.live, min(len(self.live), self.chance.randint(1, most)))

    def left(self, name):
        return [n for n in self.live if n not in name.acked and n not in self.hidden]

    def append(self):
        stop = self.live.stop + self.chance.randint(1, 4)
        live = range(max(stop - CAPACITY, 0), stop)
        rows = {"x": np.arange(self.live.stop, stop)}
        if any(n < live.start for name in self.names.values() for n in self.left(name)):
            with pytest.raises(tdstore.FullError):
                self.store.extend(rows)
            return
        self.store.extend(rows)
        self.live = live
        for name in self.names.values():
            name.holders = {n: member for n, member in name.holders.items() if n in live}

    def fill(self):
        if ids := self.some_ids(6):
            value = self.chance.randrange(1000)
            assert self.store.fill(ids, {"reward": value}).tolist() == [
                n not in self.rewards for n in ids
            ]
            self.rewards = dict.fromkeys(ids, value) | self.rewards

    def take(self):
        member = self.chance.choice(self.members)
        name = self.names[member.name]
        ready = [n for n in self.left(name) if n not in name.holders]
        ready = [n for n in ready if n in self.rewards or not NEEDS[member.name]][
            : member.batch_size
        ]
        if not ready:
            with pytest.raises(tdstore.EmptyError):
                member.take(timeout=0)
            return
        batch = member.take(timeout=0)
        name.holders |= dict.fromkeys(ready, member)
        name.deliveries.update(ready)
        assert batch["x"].tolist() == batch["index"].tolist() == ready
        assert batch["deliveries"].tolist() == [name.deliveries[n] for n in ready]
        assert not NEEDS[member.name] or batch["reward"].tolist() == [
            self.rewards[n] for n in ready
        ]

    def ack(self):
        member = self.chance.choice(self.members)
        ids = self.chance.choice([None, self.some_ids(8) or None])
        rows = self.names[member.name].give_up(member, ids)
        self.names[member.name].acked.update(rows)
        assert member.ack(ids) == len(rows)

    def release(self):
        member = self.chance.choice(self.members)
        assert member.release() == len(self.names[member.name].give_up(member))

    def hide(self):
        if self.live:
            ids = self.some_ids(2)
            self.store.hide(ids)
            self.hidden.update(ids)

    def unhide(self):
        self.store.unhide(self.store.hidden_ids)
        self.hidden.clear()

    def reopen(self):
        for member in self.members:
            self.names[member.name].give_up(member)
            member.close()
        self.store.close()
        self.open()

    def check(self):
        for title, status in self.store.consumers.items():
            left = self.left(self.names[title])
            held = sum(n in self.names[title].holders for n in left)
            assert (status.held, status.waiting) == (held, len(left) - held)
            assert status.done == self.live.stop - len(left)


@pytest.mark.parametrize("seed", range(12))
def test_consumers_agree_with_the_model(path, seed):
    trial = Trial(path, seed)
    weights = {
        "append": 12,
        "fill": 12,
        "take": 24,
        "ack": 24,
        "release": 4,
        "hide": 3,
        "unhide": 2,
        "reopen": 0.3,
    }
    for step in trial.chance.choices(list(weights), list(weights.values()), k=1000):
        getattr(trial, step)()
        trial.check()
    assert trial.live.start > 3 * CAPACITY
    trial.store.close()
    assert tdstore.verify(path).ok
