"""TorchRL writes the checkpoints that are imported, and loads those that are exported."""

import pytest
import torch
from command import cli, cli_json, refusal
from helpers import FIXTURES, contents, numbers, rows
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
    for chunk in data.split(4, -1):
        buffer.extend(chunk.clone())
    buffer.dumps(tmp_path / "checkpoint")
    report = tdstore.import_data(tmp_path / "checkpoint", path)
    assert report == tdstore.ConvertReport(min(written, 10) * environments, 10 * environments)
    time_first = data.reshape(environments, -1).permute(1, 0)[-10:].reshape(-1)
    assert contents(tdstore.open(path)[:]) == contents(time_first)
    assert cli_json("info", tmp_path / "checkpoint")["rows"] == min(written, 10)
    if form == "plain":
        assert "folder above" in cli("show", tmp_path / "checkpoint" / "storage").stderr
    else:
        assert "tdstore import" in refusal("verify", tmp_path / "checkpoint")


def test_torchrls_index_is_left_out_however_rows_were_written(tmp_path):
    buffer = stock_buffer(6)
    buffer.add(steps(1)[0])
    buffer.extend(steps(4))
    buffer.extend(buffer.sample(3))
    buffer.add(buffer[0].clone())
    buffer.dumps(tmp_path / "checkpoint")
    assert "index" not in cli_json("show", tmp_path / "checkpoint")["data"]


def test_a_users_own_index_is_kept(tmp_path, path):
    buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(6))
    buffer.extend(TensorDict(index=torch.tensor([0, 1, 0]), x=torch.ones(3), batch_size=[3]))
    buffer.dumps(tmp_path / "checkpoint")
    cli("import", tmp_path / "checkpoint", path)
    assert cli_json("show", path)["data"]["index"] == [0, 1, 0]
    cli("export", path, tmp_path / "again", "--format", "torchrl")
    cli("diff", path, tmp_path / "again")


def check_that_open_and_import_agree(checkpoint, path):
    """Returns the keys that both have."""
    tdstore.import_data(checkpoint, path)
    with tdstore.open(checkpoint) as opened, tdstore.open(path) as imported:
        # An import makes a row of each environment's step, where open() has one for all of them.
        width = len(imported) // len(opened)
        assert imported.capacity == opened.capacity * width
        assert contents(imported[:]) == contents(opened[:].reshape(-1))
        assert imported.priorities().view(-1, width).amax(1).equal(opened.priorities())
        if width == 1 and ("next", "done") in opened.schema:
            ours, theirs = (
                [(e.first_id - store.ids[0], e.length, e.complete) for e in store.episodes][:-1]
                for store in (imported, opened)
            )
            assert ours == theirs  # but for the last episode, which closing the import ended
        shown = cli_json("show", checkpoint, "--rows", ":")["data"]
        assert shown == {
            "/".join(key): value.tolist() for key, value in flat_items(opened[:].to_dict())
        }
        return set(opened.schema)


def flat_items(tree, prefix=()):
    for name, value in tree.items():
        key = (*prefix, name)
        yield from flat_items(value, key) if isinstance(value, dict) else [(key, value)]


@pytest.mark.filterwarnings("ignore:no key of .* marks episodes")
@pytest.mark.parametrize("name", sorted(file.parts[-2] for file in FIXTURES.glob("*/storage")))
def test_open_and_import_agree_on_every_fixture(path, name):
    assert "index" not in check_that_open_and_import_agree(FIXTURES / name, path)


@pytest.mark.parametrize(
    "index", [torch.ones(7, 3), torch.arange(7), torch.arange(7, dtype=torch.int32) % 5]
)
def test_open_and_import_agree_on_a_users_own_index(tmp_path, path, index):
    buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(5))
    for chunk in steps(7).set("index", index).split(4):
        buffer.extend(chunk)
    buffer.dumps(tmp_path / "checkpoint")
    assert "index" in check_that_open_and_import_agree(tmp_path / "checkpoint", path)
    assert tdstore.open(tmp_path / "checkpoint")[:]["index"].equal(index[2:])


@pytest.mark.parametrize("form", ["flat", "nested"])
def test_a_users_own_index_is_kept_in_the_compact_forms(tmp_path, path, form):
    buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(9), checkpointer=CHECKPOINTERS[form]())
    buffer.extend(steps(7).set("index", torch.arange(7) + 50))
    buffer.dumps(tmp_path / "checkpoint")
    tdstore.import_data(tmp_path / "checkpoint", path)
    assert tdstore.open(path)[:]["index"].tolist() == list(range(50, 57))


@pytest.mark.parametrize("form", ["flat", "nested"])
@pytest.mark.parametrize(("environments", "written"), [(1, 20), (3, 20), (3, 29)])
def test_flags_in_unwritten_slots_do_no_harm(
    tmp_path, path, monkeypatch, form, environments, written
):
    """TorchRL saved them as they were before 0.15, which added the method that is undone here."""
    monkeypatch.setattr(rl.TED2Flat, "_clear_unwritten_done", lambda _, td, __: td, raising=False)
    data = torch.stack([steps(written, e) for e in range(environments)]).squeeze(0)
    buffer = stock_buffer(30 * environments, form, data.ndim)
    buffer.extend(data.clone())
    flags = buffer.storage._storage["next", "done"]
    flags[written:] = False
    flags[-1] = True
    buffer.dumps(tmp_path / "checkpoint")
    tdstore.import_data(tmp_path / "checkpoint", path)
    time_first = data.reshape(environments, -1).permute(1, 0).reshape(-1)
    assert contents(tdstore.open(path)[:]) == contents(time_first)


def test_what_ls_lists_of_a_checkpoint_can_be_chosen(path):
    source = FIXTURES / "rb_partial"
    rows = len(tdstore.open(source))
    assert {entry["shape"][0] for entry in cli_json("ls", source)["keys"]} == {rows}
    assert "slot numbers" in refusal("show", source, "--keys", "index")
    cli("import", source, path, "--keys", "obs", "--exclude", "index", "action")
    assert list(tdstore.open(path).schema) == ["obs"]


def test_opening_only_the_storage_warns_as_importing_it_does():
    with pytest.warns(tdstore.StoreWarning, match="folder above"):
        tdstore.open(FIXTURES / "rb_partial" / "storage")


def test_plain_tensors_and_pytrees(tmp_path):
    values = torch.arange(7.0)[:, None]
    forms = {"_-single-tensor-_": values, ("b", "c"): {"a": values + 1, "b": {"c": values}}}
    for number, (key, data) in enumerate(forms.items()):
        buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(5))
        for chunk in (slice(4), slice(4, 7)):
            buffer.extend(torch.utils._pytree.tree_map(lambda x, chunk=chunk: x[chunk], data))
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


def prioritized(capacity, form="plain", ndim=1):
    sampler = rl.PrioritizedSampler(capacity, alpha=0.7, beta=0.5)
    return stock_buffer(capacity, form, ndim, sampler=sampler)


@pytest.mark.parametrize("form", ["plain", "flat"])
@pytest.mark.parametrize("environments", [1, 2])
def test_priorities_and_episodes_follow_their_rows(tmp_path, path, form, environments):
    data = torch.stack([steps(14, e) for e in range(environments)]).squeeze(0)
    buffer = prioritized(10 * environments, form, data.ndim)
    for chunk in data.split(7, -1):
        buffer.extend(chunk.clone())
    by_slot = buffer.storage._storage["obs"][..., 0].reshape(-1)
    buffer.sampler.update_priority(torch.arange(len(by_slot)), by_slot)
    buffer.dumps(tmp_path / "checkpoint")
    cli("import", tmp_path / "checkpoint", path)
    store = tdstore.open(path)
    torch.testing.assert_close(store.priorities(), store[:]["obs"][:, 0])
    assert cli_json("stats", tmp_path / "checkpoint")["priority"]["min"] == pytest.approx(4)
    wanted = [[4, 5], [6, 7, 8], [9, 10, 11], [12, 13]]
    wanted += [[1004, 1005, 1006, 1007], [1008, 1009, 1010, 1011], [1012, 1013]] * (
        environments - 1
    )
    found = {e.id: store.episode(e.id)["obs"][:, 0].tolist() for e in store.episodes}
    assert sorted(found.values()) == wanted
    assert [found[e.id][0] % 1000 for e in store.episodes if not e.complete] == [4] * environments
    in_place = cli_json("episodes", tmp_path / "checkpoint", "--sort", "return")["episodes"]
    assert [e["return"] for e in in_place] == sorted(sum(obs) / 2 for obs in wanted)


def test_stock_samples_by_exported_priorities_and_episodes(path, tmp_path):
    with tdstore.open(path, "x", capacity=30) as store:
        store.extend_streams(torch.stack([steps(7, 0), steps(7, 1)]))
        store.update_priority(torch.tensor(store.ids), store[:]["obs"][:, 0] + 1)
        options = {"format": "torchrl", "by_episode": True, "alpha": 0.5, "beta": 1}
        tdstore.export_data(store, tmp_path / "out", **options)
    buffer = prioritized(30)
    buffer.loads(tmp_path / "out")
    batch = buffer.sample(50)
    torch.testing.assert_close(batch["priority_weight"], (batch["obs"][:, 0] + 1) ** -0.5)
    assert float(buffer.sampler._max_priority[0]) == 1007
    buffer = stock_buffer(30, sampler=rl.SliceSampler(slice_len=3))
    buffer.loads(tmp_path / "out")
    assert (buffer.sample(300)["obs"][:, 0].reshape(100, 3).diff() == 1).all()
