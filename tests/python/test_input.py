"""What an environment or a model hands over is stored exactly, or the user is told why not."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import NonTensorData, TensorDict, UnbatchedTensor

import tdstore

NAN = float("nan")


@pytest.mark.parametrize("width", [(), (2,)])
@pytest.mark.parametrize(
    "dtype",
    [
        *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64),
        *(torch.float8_e4m3fn, torch.float8_e5m2fnuz),
    ],
    ids=str,
)
def test_nan_ends_no_episode(path, dtype, width):
    episode = torch.tensor([NAN, 0, -0.0, -NAN, *[0] * 95, -0.5])
    flags = episode.repeat(3).view(-1, *[1] * len(width)).expand(-1, *width).to(dtype)
    with tdstore.temporary() as store:
        store.extend({"terminated": flags})
        assert [found.length for found in store.episodes] == [100] * 3
    tdstore.save(TensorDict({"terminated": flags}, [300]), path)
    with tdstore.open(path) as stock:
        assert [found.length for found in stock.episodes] == [100] * 3
