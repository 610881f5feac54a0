"""A store that is written at random, beside plain lists that say what each row's neighbours are."""

import random
from dataclasses import dataclass, field

import numpy as np

import tdstore

ENCODINGS = {"ragged": ["tokens"], "frame_stack": {"frames": 2}, "compress": ["frames"]}


@dataclass
class Episode:
    ids: list[int] = field(default_factory=list)  # of every step, evicted or not
    has_ended: bool = False
    lacks_start: bool = False
    lost_its_writer: bool = False


def frames_of(number):
    """Two frames, of which the next row repeats one."""
    return np.repeat(np.array([number, number + 1], np.int32), 64).reshape(2, 64)


def tokens_of(number):
    return np.full(number % 4, number)


class Model:
    """A row's "id" is its id, its "score" is in `scores`, and its other keys follow from the id."""

    def __init__(self, path, seed, capacity=None, encoded=False, streams=3, longest=12):
        self.random = random.Random(seed)
        self.capacity, self.encoded = capacity, encoded
        self.streams, self.longest = streams, longest
        self.episode_of, self.step_of, self.scores, self.open = [], [], [], {}
        self.cleared = 0
        options = {"capacity": capacity, "flush_interval": None, "output": "numpy"}
        self.writer = tdstore.open(path, "w", **options, **(ENCODINGS if encoded else {}))
        self.store = tdstore.open(path, output="numpy")
        self.extend(0, 2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.close()
        self.store.close()

    @property
    def live(self):
        head = len(self.scores)
        return range(max(head - (self.capacity or head), self.cleared), head)

    def _note(self, episode):
        episode.ids.append(len(self.scores))
        self.episode_of.append(episode)
        self.step_of.append(len(episode.ids) - 1)
        self.scores.append(self.random.randrange(4))

    def _batch(self, done):
        ids = np.arange(len(self.scores) - len(done), len(self.scores))
        batch = {"id": ids, "score": np.array([self.scores[i] for i in ids])}
        batch["next"] = {"id": ids + 0.5, "done": np.array(done)}
        if self.encoded:
            batch["frames"] = np.stack([frames_of(i) for i in ids])
            batch["tokens"] = [tokens_of(i) for i in ids]
            batch["text"] = [f"row {i}" for i in ids]
        return batch

    def append(self, streams):
        """One row for each item of `streams`."""
        streams = streams[: self.capacity]
        done = [self.random.random() < 2 / self.longest for _ in streams]
        for stream, is_done in zip(streams, done, strict=True):
            self._note(self.open.setdefault(stream, Episode()))
            if is_done:
                self.open.pop(stream).has_ended = True
        self.writer.extend(self._batch(done), stream=streams)

    def extend(self, stream, steps):
        self.append([stream] * steps)

    def add_episode(self, length, complete=True):
        episode = Episode(has_ended=True, lacks_start=not complete)
        for _ in range(min(length, self.capacity or length)):
            self._note(episode)
        self.writer.add_episode(self._batch([False] * len(episode.ids)), complete=complete)

    def end_episode(self, stream):
        self.writer.end_episode(stream)
        self.open.pop(stream, Episode()).has_ended = True

    def reopen(self):
        self.writer.close()
        self.writer = tdstore.open(self.store.path, "r+", flush_interval=None, output="numpy")
        while self.open:
            _, episode = self.open.popitem()
            episode.has_ended = episode.lost_its_writer = True

    def update(self, count):
        ids = self.random.sample(self.live, min(count, len(self.live)))
        for row in ids:
            self.scores[row] = self.random.randrange(4)
        self.writer.update(ids, {"score": np.array([self.scores[row] for row in ids])})

    def change(self):
        """Makes one random change. It leaves at least one live row."""
        draw = self.random
        stream, steps = draw.randrange(self.streams), draw.randint(1, self.longest)
        kind = draw.random()
        if kind < 0.25:
            self.append(list(range(self.streams)) * steps)
        elif kind < 0.45:  # as a vector environment that leaves out its autoreset steps
            self.append([0] + [s for s in list(range(self.streams)) * steps if draw.random() < 0.9])
        elif kind < 0.65:
            self.extend(stream, steps)
        elif kind < 0.73:
            self.add_episode(steps, complete=draw.random() < 0.7)
        elif kind < 0.80:
            self.end_episode(stream)
        elif kind < 0.83:
            self.reopen()
        elif kind < 0.85:
            self.writer.clear()
            self.cleared = len(self.scores)
            self.extend(stream, steps)
        else:
            self.update(steps)

    def shift(self, row, offset):
        """The nearest live step, and whether it is the one that was asked for."""
        ids, step = self.episode_of[row].ids, self.step_of[row] + offset
        first = int(np.searchsorted(ids, self.live.start))
        return ids[min(max(step, first), len(ids) - 1)], first <= step < len(ids)

    def can_anchor(self, row, offsets):
        episode, step = self.episode_of[row], self.step_of[row]
        lowest, highest = step + min(0, *offsets), step + max(0, *offsets)
        if episode.ids[max(lowest, 0)] not in self.live or (lowest < 0 and episode.lacks_start):
            return False
        return highest < len(episode.ids) or episode.has_ended

    def final_score(self, row):
        """That of the last row of its episode, if a flag or a call has ended that."""
        episode = self.episode_of[row]
        if not episode.has_ended or episode.lost_its_writer:
            return None
        return self.scores[episode.ids[-1]]

    def later_steps(self, row):
        """The row itself, and then the rest of its episode."""
        return self.episode_of[row].ids[self.step_of[row] :]

    def assert_holds(self, batch, ids):
        """Each key of `batch` has the values of the rows `ids`, which may have any shape."""
        ids = np.asarray(ids)
        flat = ids.reshape(-1).tolist()
        for key, value in batch.items():
            if key == "id":
                np.testing.assert_array_equal(value, ids, strict=True)
            elif key == "score":
                np.testing.assert_array_equal(value, np.array(self.scores)[ids], strict=True)
            elif key == "next":
                np.testing.assert_array_equal(value["id"], ids + 0.5, strict=True)
            elif key == "frames":
                assert value.shape == (*ids.shape, 2, 64)
                assert (value == ids[..., None, None] + [[0], [1]]).all()
            else:
                for _ in ids.shape[1:]:
                    value = [piece for line in value for piece in line]
                if key == "text":
                    assert value == [f"row {i}" for i in flat]
                else:
                    assert [v.tolist() for v in value] == [tokens_of(i).tolist() for i in flat]
