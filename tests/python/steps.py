"""Episodes whose rows say where they belong, and a goodness-of-fit test."""

from collections import Counter

import torch
from tensordict import TensorDict


def steps(episode, start, stop, done=False):
    """Steps `start` to `stop` of an episode. With `done`, the last of them ends it."""
    step = torch.arange(start, stop)
    last = ((step == stop - 1) & done)[:, None]
    after = {"obs": step[:, None] + 1.0, "reward": step[:, None] + 1.0, "done": last}
    rows = {"name": torch.full_like(step, episode), "step": step, "obs": step[:, None].float()}
    return TensorDict({**rows, "next": after}, [stop - start])


def write_episodes(store, lengths, first_name=0):
    for name, length in enumerate(lengths, first_name):
        store.extend(steps(name, 0, length, done=True))


def assert_consecutive(batch, stride=1):
    """Each slice is consecutive steps of one episode, wherever it is not padding."""
    mask = batch.get("mask", torch.ones(batch.shape, dtype=torch.bool))
    both = mask[:, 1:] & mask[:, :-1]
    assert (batch["name"].diff()[both] == 0).all()
    assert (batch["step"].diff()[both] == stride).all()
    assert ((batch["index"] >= 0) == mask).all()
    assert mask.any(1).all()


def fit(drawn, masses):
    """Pearson's p-value that `drawn` follows `masses`, a mapping from outcome to mass."""
    counts = Counter(drawn.tolist() if isinstance(drawn, torch.Tensor) else drawn)
    masses = {outcome: mass for outcome, mass in masses.items() if mass > 0}
    if set(counts) - set(masses):
        return 0.0
    scale = counts.total() / sum(masses.values())
    statistic = sum((counts[key] - w * scale) ** 2 / (w * scale) for key, w in masses.items())
    halves = torch.tensor([len(masses) - 1, statistic], dtype=torch.float64) / 2
    return torch.special.gammaincc(*halves).item()


def assert_fits(drawn, masses):
    """Also shows that the test has the power to refuse masses that are a tenth off."""
    assert fit(drawn, masses) > 1e-4
    skewed = {key: w * (1.1 if i % 2 else 0.9) for i, (key, w) in enumerate(masses.items())}
    assert fit(drawn, skewed) < 1e-4
