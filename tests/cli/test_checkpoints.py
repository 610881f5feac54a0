"""TorchRL writes the checkpoints that are imported, and loads those that are exported."""

import pytest
import torch
from command import cli, cli_json, refusal
from helpers import contents, numbers, rows
from tensordict import TensorDict
from torchrl import data as rl

import tdstore

CHECKPOINTERS = {
    "plain": rl.TensorStorageCheckpointer,
    "flat": rl.FlatStorageCheckpointer,
    "nested": rl.NestedStorageCheckpointer,
}


def steps(count, environment=0):
    """Episodes of 3 + environment steps, whose last observations differ from the next's first."""
    step = torch.arange(count)
    done = (step % (3 + environment) == 2 + environment)[:, None]
    obs = (step + 1000.0 * environment)[:, None].repeat(1, 2)
    after = {
        "obs": torch.where(done, -obs, obs + 1),
        "reward": obs[:, :1] / 2,
        "done": done,
        "terminated": done,
    }
    flags = {"done": torch.zeros_like(done), "terminated": torch.zeros_like(done)}
    return TensorDict({"obs": obs, "action": step, **flags, "next": after}, [count])


def stock_buffer(capacity, form="plain", ndim=1, **options):
    storage = rl.LazyTensorStorage(capacity, ndim=ndim)
    return rl.TensorDictReplayBuffer(storage=storage, checkpointer=CHECKPOINTERS[form](), **options)


@pytest.mark.parametrize("form", CHECKPOINTERS)
@pytest.mark.parametrize("written", [6, 7, 10, 23])
@pytest.mark.parametrize("environments", [1, 2])
def test_every_form_imports_oldest_first(tmp_path, path, form, written, environments):
    data = torch.stack([steps(written, e) for e in range(environments)]).squeeze(0)
    buffer = stock_buffer(10 * environments, form, data.ndim)
    for piece in data.split(4, -1):
        buffer.extend(piece.clone())
    buffer.dumps(tmp_path / "checkpoint")
    report = tdstore.import_data(tmp_path / "checkpoint", path)
    assert report == tdstore.ConvertReport(min(written, 10) * environments, 10 * environments)
    time_first = data.reshape(environments, -1).permute(1, 0)[-10:].reshape(-1)
    assert contents(tdstore.open(path)[:]) == contents(time_first)
    assert cli_json("info", tmp_path / "checkpoint")["rows"] == min(written, 10)


def test_plain_tensors_and_pytrees(tmp_path):
    values = torch.arange(7.0)[:, None]
    forms = {"_-single-tensor-_": values, ("b", "c"): {"a": values + 1, "b": {"c": values}}}
    for number, (key, data) in enumerate(forms.items()):
        buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(5))
        for piece in (slice(4), slice(4, 7)):
            buffer.extend(torch.utils._pytree.tree_map(lambda x, piece=piece: x[piece], data))
        buffer.dumps(tmp_path / f"checkpoint{number}")
        cli("import", tmp_path / f"checkpoint{number}", tmp_path / f"store{number}")
        assert tdstore.open(tmp_path / f"store{number}")[:][key].equal(values[2:])


@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.TensorDictReplayBuffer])
@pytest.mark.parametrize("storage", [rl.LazyTensorStorage, rl.LazyMemmapStorage])
@pytest.mark.parametrize("capacity", [8, 20])
def test_stock_loads_an_export_and_goes_on_writing(ring, tmp_path, kind, storage, capacity):
    options = ["--capacity", "20"] if capacity == 20 else []
    cli("export", ring.path, tmp_path / "out", "--format", "torchrl", "--batch-size", "3", *options)
    assert not list((tmp_path / "out").rglob("*.pkl"))
    buffer = kind(storage=storage(capacity))
    buffer.loads(tmp_path / "out")
    assert numbers(buffer[:]) == list(range(4, 12))
    assert set(numbers(buffer.sample())) <= set(range(4, 12))
    buffer.extend(rows(12, 14))
    assert sorted(numbers(buffer[:])) == list(range(4, 14))[-capacity:]
    buffer.loads(tmp_path / "out")  # now into a storage that has keys
    assert numbers(buffer[:]) == list(range(4, 12))


def test_checkpoints_replace_checkpoints_and_check_their_capacity(ring, tmp_path):
    buffer = stock_buffer(4)
    buffer.extend(steps(3))
    buffer.dumps(tmp_path / "out")
    command = ["export", ring.path, tmp_path / "out", "--format", "torchrl"]
    assert "--force" in refusal(*command)
    assert "8 rows" in refusal(*command, "--force", "--capacity", "7")
    assert cli_json(*command, "--force")["capacity"] == 8
    cli("diff", ring.path, tmp_path / "out")
    assert "capacity of 7" in refusal(
        "import", tmp_path / "out", tmp_path / "new", "--capacity", "7"
    )
