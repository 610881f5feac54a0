"""What the golden files hold, stated without tdstore. Nothing here may change once released."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from spec_reader import ITEM_BYTES, Contents, Episode, Name, Tensor

GOLDEN = Path(__file__).parent / "golden" / "1"
# Older releases of torch lack these, so they have a store of their own.
NEW_DTYPES = ["torch.bcomplex32", "torch.float8_e5m3fnu"]
ATTRS = {
    "step": 1200,
    'text "\\/\b\f\n\r\t\x00\x1f\x7f é世🙂': [None, True, -0.0, 1e22, 2**70, -math.inf],
    "nested": {"z": {}, "a": []},
}


def tensor(values, dtype):
    array = np.asarray(values, dtype)
    return Tensor(f"torch.{array.dtype}", array.shape, array.tobytes())


def noise(label, dtype, *shape):
    size = math.prod(shape) * ITEM_BYTES[dtype]
    data = hashlib.shake_128(repr(label).encode()).digest(size)
    return Tensor(dtype, shape, bytes(byte & 1 for byte in data) if "bool" in dtype else data)


def dtypes_row(n, dtypes):
    return {("dtypes", dtype): noise((n, dtype), dtype, 2) for dtype in dtypes}


def dense_row(n):
    names = ["", "..", "a b/c%", "é世", "type"]
    return {
        ("scalar",): tensor(n, "int64"),
        ("no elements",): noise(n, "torch.float32", 3, 0),
        ("agents", "action"): noise(n, "torch.int16", 2),
        ("agents", "inner", "image"): noise(n, "torch.uint8", 2, 3, 5),
        **{("odd: names", name): noise((n, name), "torch.uint8") for name in names},
        **dtypes_row(n, [dtype for dtype in ITEM_BYTES if dtype not in NEW_DTYPES]),
    }


def frames(first, count):
    """The even ones compress, and the odd ones do not."""
    data = b"".join(
        noise(n, "torch.uint8", 96).data if n % 2 else bytes([n]) * 96
        for n in range(first, first + count)
    )
    return Tensor("torch.uint8", (count, 8, 12), data)


def encoded_row(n):
    values = [f"é世 {n}", b"\x00\xff" * n, None, {"n": [n, 0.5, None]}, "", b"", n, [True, "x"]]
    return {
        ("number",): tensor(n, "int64"),
        ("tokens",): tensor(range(n, n + n % 4), "int32"),
        ("grid",): noise(n, "torch.float16", n % 3, n % 2 + 1),
        ("value",): values[n % 8],
        ("agents", "seen"): [tensor(range(agent + n % 2), "int64") for agent in range(2)],
        ("agents", "said"): [f"agent 0 at {n}", None],
        ("obs",): tensor([n] * 750, "float32"),
        ("next_obs",): tensor([n + 1] * 750, "float32"),
        ("packed",): frames(n, 1),
        ("stack",): frames(n, 2),
        ("pixels",): frames(n, 4),
        ("next", "pixels"): frames(n + 1, 4),
        ("next", "done"): tensor([n % 5 == 4], "bool"),
    }


def allocated_row():
    def blank(key, value):
        if key in (("tokens",), ("grid",), ("agents", "seen")) and isinstance(value, Tensor):
            return Tensor(value.dtype, (0,) * len(value.shape), b"")
        if isinstance(value, Tensor):
            return value._replace(data=bytes(len(value.data)))
        return [blank(key, item) for item in value] if isinstance(value, list) else None

    return {key: blank(key, value) for key, value in encoded_row(0).items()}


def step_row(n):
    return {
        ("number",): tensor(n, "int64"),
        ("reward",): tensor([n / 4], "float16"),
        ("env",): tensor(n % 2, "int64"),
        ("over",): tensor(n in (4, 7), "bool"),
    }


def pair_row(n):
    return {("a",): tensor([n, n], "int64"), ("b",): tensor([-n, -n], "int64")}


def camera_row(n):
    """Flat blocks without colour, which JPEG keeps exactly at its best quality."""

    def frame(number):
        return [[number * 9] * 16 + [255 - number] * 16] * 16

    return {
        ("gray",): tensor([frame(n), frame(n + 1)], "uint8"),
        ("first",): tensor([frame(n)] * 3, "uint8"),
        ("last",): tensor([[[value] * 3 for value in line] for line in frame(n)], "uint8"),
    }


def scores(n):
    return {("reward",): tensor(n / 2, "float32"), ("next", "value"): tensor([n, -n], "int16")}


def remarks(n):
    return {("pieces",): tensor(range(n % 3), "int64"), ("note",): f"é {n}"}


def fills(scored, remarked):
    tables = [(scores, scored), (remarks, remarked)]
    return {key: {n: row(n)[key] for n in ids} for row, ids in tables for key in row(0)}


def weights(version):
    return {
        ("layer", "weight"): noise(version, "torch.bfloat16", 2, 3),
        ("layer", "steps"): tensor(version, "int64"),
    }


@dataclass
class Golden:
    row: Callable  # from a number to a row
    ids: range
    capacity: int | None
    batch_sizes: dict = field(default_factory=dict)
    episodes: list | None = None
    priorities: list | None = None
    max_priority: float = 1.0
    attrs: dict = field(default_factory=dict)
    other_rows: dict = field(default_factory=dict)  # by id, where they are not `row(id)`
    dropped: list | None = None  # the committed ids that recovery gives up
    hidden: list = field(default_factory=list)
    version: int = 1
    pipeline: dict = field(default_factory=dict)  # the last members of Contents

    def contents(self):
        rows = [self.other_rows.get(n) or self.row(n) for n in self.ids]
        return Contents(
            ids=self.ids,
            capacity=self.capacity,
            batch_sizes=self.batch_sizes,
            columns={key: [row[key] for row in rows] for key in rows[0]} if rows else {},
            episodes=self.episodes,
            priorities=self.priorities or [1.0] * len(rows),
            max_priority=self.max_priority,
            attrs=self.attrs,
            hidden=self.hidden,
            **self.pipeline,
        )


DENSE_GROUPS = {("agents",): (2,), ("agents", "inner"): (2,), ("odd: names",): (), ("dtypes",): ()}
ENCODED_GROUPS = {("agents",): (2,), ("next",): ()}
EPISODES = Golden(
    step_row,
    range(3, 15),
    12,
    episodes=[
        Episode(0, [4], 2, False),  # ended by its flag
        Episode(1, [3, 5, 7], 1, False),
        Episode(6, [6, 8], 0, True),  # by end_episode()
        Episode(9, [9], 0, True),
        Episode(10, [10, 11], 0, False),  # added without its start
        Episode(12, [12, 14], 0, True),  # by closing
        Episode(13, [13], 0, True),
    ],
    priorities=[3.5, 0.0, 5.5, 6.5, 2.0**-140, 8.5, 9.5, 64.0, 64.0, 0.25, 0.25, 0.25],
    max_priority=64.0,  # that of an evicted row
    attrs=ATTRS,
)

STORES = {
    "no_schema": Golden(pair_row, range(0), 4),
    "dense": Golden(dense_row, range(2, 6), 4, DENSE_GROUPS),
    "new_dtypes": Golden(lambda n: dtypes_row(n, NEW_DTYPES), range(2), 4, {("dtypes",): ()}),
    "encoded": Golden(
        encoded_row,
        range(11, 21),
        10,
        ENCODED_GROUPS,
        episodes=[
            Episode(10, [11, 12, 13, 14], 1, False),
            Episode(15, [15, 16, 17, 18, 19], 0, True),
            Episode(20, [20], 0, True),
        ],
        other_rows={20: allocated_row()},
    ),
    "jpeg": Golden(camera_row, range(2, 6), 4),
    "episodes": EPISODES,
    "snapshot": EPISODES,
    "unbounded": Golden(pair_row, range(3, 8), None, other_rows={4: pair_row(40)}),  # cleared at 3
    # Row 6 was not flushed. It took the slot of row 0, and the killed write half that of row 1.
    "killed_appending": Golden(
        encoded_row,
        range(2, 6),
        6,
        ENCODED_GROUPS,
        episodes=[Episode(0, [2, 3, 4], 2, False), Episode(5, [5], 0, True)],
        dropped=[range(2)],
    ),
    # One update was flushed. Two were not, and a third had written one key of two.
    "killed_updating": Golden(pair_row, range(2, 8), 6, other_rows={2: pair_row(20)}, dropped=[]),
    # Row 7 has the stamp that row 1 left in its slot, and row 5 was hidden and brought back.
    "hidden": Golden(pair_row, range(3, 9), 6, hidden=[4, 8], version=2),
    # Row 6 was hidden and not flushed. It took the slot of row 0, which was hidden too.
    "killed_hiding": Golden(pair_row, range(1, 6), 6, dropped=[range(1)], hidden=[3, 4], version=2),
    # "train" has also acknowledged row 7, and a third name has been dropped.
    "pipeline": Golden(
        pair_row,
        range(3, 9),
        6,
        version=2,
        pipeline={
            "fills": fills([3, 4, 5, 7], [3, 4, 5, 8]),
            "consumers": {"train": Name(False, 5, 3), "é watch": Name(True, 3, 6)},
            "finished": True,
            "rate_limit": (0.5, 2, 100),
        },
    ),
    # Row 6 took the slot of row 0 and was filled, and row 4 was filled and held. None of that was
    # flushed. "b" is a scratch key.
    "killed_pipeline": Golden(
        lambda n: pair_row(n) | {("b",): tensor([0, 0], "int64")},
        range(1, 6),
        6,
        dropped=[range(1)],
        version=2,
        pipeline={
            "fills": fills([1, 2, 3, 4], [1, 2, 3]),
            "consumers": {"train": Name(False, 4, 2)},
        },
    ),
}


def golden_path(name):
    """Each is in the folder of its format version."""
    return GOLDEN.parent / str(STORES[name].version if name in STORES else 1) / name
