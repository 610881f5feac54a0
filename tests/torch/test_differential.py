"""Random operations give the same results in C++ as in the installed tensordict, errors included.

After each one, every TensorDict made so far is compared, so a view that should have been a copy,
or the reverse, shows at the next write.
"""

import json
import os
import subprocess

import pytest
from random_operations import ERRORS, draw

pytestmark = pytest.mark.filterwarnings("ignore")
FIRST_SEED = int(os.environ.get("TDSTORE_SEED", 0))
TRIALS = int(os.environ.get("TDSTORE_TRIALS", 80))


def first_difference(trial, answers):
    for count, (stock, ours) in enumerate(zip(trial.answers, answers, strict=True), 1):
        if (
            stock[0] in ERRORS
            and ours[0] in ERRORS
            and (stock[0] == "error" or trial.family == "lazy")
        ):
            ours[0] = stock[0]  # of two faults, either may be found first
        if stock[0] != ours[0] or stock[1] not in (None, ours[1]):
            return trial.lines[:count], stock, ours
    return None


def run(trials):
    script = "".join(f"{line}\n" for trial in trials for line in trial.lines)
    result = subprocess.run(
        ["torch_tests", "--interpret"],
        input=script,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-2000:]
    answers = map(json.loads, result.stdout.splitlines())
    return [first_difference(trial, [next(answers) for _ in trial.lines]) for trial in trials]


@pytest.mark.parametrize("family", ["plain", "text", "lazy"])
def test_random_operations_agree_with_tensordict(family):
    seeds = range(FIRST_SEED, FIRST_SEED + TRIALS)
    trials = [draw(seed, family) for seed in seeds]
    for seed, difference in zip(seeds, run(trials), strict=True):
        if difference:
            lines, stock, ours = difference
            assert ours == stock, "\n".join([f"TDSTORE_SEED={seed}", *lines])
    assert set(ERRORS) <= {str(result) for trial in trials for result, _ in trial.answers}
