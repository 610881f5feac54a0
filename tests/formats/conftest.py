import sys
from pathlib import Path

import numpy as np
import pytest

import tdstore

sys.path.append(str(Path(__file__).parents[1] / "cli"))  # for its module `command`


@pytest.fixture
def robot(tmp_path):
    """Episodes of 4, 6 and 5 steps that no flag marks. The first two are interleaved."""
    from samples import photos

    path = tmp_path / "robot"
    steps = {
        "observation": {
            "image": photos(15),
            "state": np.arange(45, dtype=np.float32).reshape(15, 3),
        },
        "action": np.arange(15) % 4,
        "task": ["pick"] * 4 + ["wipe the “table”"] * 11,
    }
    order = [0, 4, 1, 5, 2, 6, 3, *range(7, 15)]
    with tdstore.open(path, "x", output="numpy") as store:
        store.attrs.update(fps=10, joints=["x", "y", "z"])
        for row in order:
            observation = {name: rows[row] for name, rows in steps["observation"].items()}
            step = {"observation": observation, "action": steps["action"][row]}
            store.add(step | {"task": steps["task"][row]}, stream=int(row >= 4))
            if row in (3, 9, 14):
                store.end_episode(int(row >= 4))
    return path, steps
