import torch
from tensordict import TensorDict

EPISODE = 7


def steps(start, stop, length=EPISODE):
    """Everything follows from a row's number, and each `length` rows are an episode."""
    number = torch.arange(start, stop)
    done = (number % length == length - 1)[:, None]
    after = {
        "obs": number[:, None] + 1.0,
        "reward": torch.ones(len(number), 1),
        "done": done,
        "terminated": done.clone(),
        "truncated": torch.zeros_like(done),
    }
    rows = {
        "number": number,
        "obs": number[:, None].float(),
        "is_init": (number % length == 0)[:, None],
        "step_count": (number % length)[:, None],
        "policy_version": number // 10,
        "collector": {"traj_ids": number // length},
        "next": after,
    }
    return TensorDict(rows, [len(number)])


def write(buffer, start, stop, chunk=11, **options):
    for first in range(start, stop, chunk):
        buffer.extend(steps(first, min(first + chunk, stop), **options))
    return buffer


def held(buffer):
    return buffer[:]["number"].tolist()


def assert_equal(got, wanted):
    assert got.batch_size == wanted.batch_size
    torch.testing.assert_close(got.to_dict(), wanted.to_dict(), rtol=0, atol=0)


def assert_slices(numbers, length=EPISODE):
    """`numbers` is [slices, steps]."""
    assert (numbers.diff() == 1).all()
    assert (numbers[:, 0] // length == numbers[:, -1] // length).all()
