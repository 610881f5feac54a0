"""A checkpoint in HDF5 must give what the default checkpointer's gives."""

import pytest
from samples import assert_same, contents, imported

import tdstore

data = pytest.importorskip("torchrl.data")


def filled(count, capacity, envs):
    import torch
    from tensordict import TensorDict

    step = torch.arange(count)[:, None] + 100 * torch.arange(envs)[:, None, None]
    done = step % 3 == 2
    flags = {"done": done, "terminated": done, "truncated": done & False}
    after = {"obs": step + 1.0 + 0.5 * done, "reward": step / 2, **flags}
    before = {"obs": step * 1.0, "action": step, **dict.fromkeys(flags, done & False)}
    rows = TensorDict(before | {"next": after}, [envs, count])
    storage = data.LazyTensorStorage(capacity, ndim=1 + (envs > 1))
    sampler = data.PrioritizedSampler(capacity, 0.7, 0.5)
    buffer = data.TensorDictReplayBuffer(storage=storage, sampler=sampler)
    for part in rows.squeeze(0).split(4, -1):
        buffer.extend(part)
    if envs == 1:
        buffer.update_priority(torch.arange(5), torch.arange(5) + 2.0)
    return buffer


@pytest.mark.parametrize(("count", "capacity", "envs"), [(7, 10, 1), (43, 40, 1), (4, 12, 2)])
def test_the_rows_episodes_and_priorities_are_the_same(tmp_path, count, capacity, envs):
    buffer = filled(count, capacity, envs)
    buffer.dumps(tmp_path / "plain")
    tdstore.import_data(tmp_path / "plain", tmp_path / "expected")
    expected = contents(tmp_path / "expected")
    buffer.storage.checkpointer = data.H5StorageCheckpointer()
    buffer.dumps(tmp_path / "h5")
    found = imported(tmp_path / "h5")
    assert_same(found.rows, expected.rows)
    assert found.lengths == expected.lengths
    with tdstore.open(tmp_path / "imported") as ours, tdstore.open(tmp_path / "expected") as plain:
        assert ours.capacity == capacity
        assert ours.priorities().tolist() == plain.priorities().tolist()
    assert_same(imported(tmp_path / "h5/storage/checkpoint.h5").rows, expected.rows)
    with pytest.raises(tdstore.UnsupportedError, match="import_data"):
        tdstore.open(tmp_path / "h5")
