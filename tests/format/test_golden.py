"""Files that earlier releases wrote, which every later one must open. See docs/development.md."""

import json
import pickle
import shutil
import subprocess
from dataclasses import replace

import golden_writers
import pytest
import spec_reader
import torch
from golden_contents import GOLDEN, NEW_DTYPES, STORES, dense_row, golden_path, pair_row, weights
from golden_writers import batch_of, to_tensordict
from helpers import files_of
from through_product import contents_of, leaves

import tdstore

pytestmark = pytest.mark.filterwarnings("ignore:.*was not closed before a reboot or a copy")
lacks_dtypes = not all(hasattr(torch, name.removeprefix("torch.")) for name in NEW_DTYPES)
NAMES = [
    pytest.param(name, marks=pytest.mark.skipif(lacks_dtypes and "new" in name, reason="old torch"))
    for name in STORES
]


def copy_of(name, path):
    """As git or cp leaves it: another folder, with new times."""
    return shutil.copytree(golden_path(name), path, copy_function=shutil.copyfile)


@pytest.mark.parametrize("version", ["1", "2"])
def test_the_files_are_as_they_were_released(version):
    root = GOLDEN.parent / version
    released = (root / golden_writers.SUMS).read_text().splitlines()
    assert sorted(golden_writers.sums_of(root, root)) == sorted(released), (
        "a golden file has changed. Restore it from git: users have such files, so it is the "
        "code that must read them"
    )
    assert {line[66:].split("/")[0] for line in released} == {
        name for name in golden_writers.WRITERS if golden_path(name).parent == root
    }


@pytest.mark.parametrize("name", NAMES)
def test_a_golden_store_is_read_whole_and_left_alone(name, path):
    before = files_of(copy_of(name, path))
    with tdstore.open(path) as store:
        assert contents_of(store) == STORES[name].contents()
        if STORES[name].dropped is not None:
            # Unflushed rows are reported only by a release that knows the run-time file.
            dropped = [ids for ids in store.recovery.dropped if ids.start < store.ids.stop]
            assert dropped == STORES[name].dropped
        assert store.verify().ok
        store.snapshot(path.parent / "snapshot")
    info = subprocess.run(["tdstore", "info", path, "--json"], capture_output=True, check=True)
    assert json.loads(info.stdout)["rows"] == len(STORES[name].ids)
    assert files_of(path) == before
    assert spec_reader.Store(path.parent / "snapshot").contents() == STORES[name].contents()


@pytest.mark.parametrize("derived", ["kept", "removed"])
@pytest.mark.parametrize("name", NAMES)
def test_a_golden_store_takes_more_rows(name, derived, path):
    golden = STORES[name]
    copy_of(name, path)
    for file in ("index.mdb", "live") if derived == "removed" else ():
        (path / ".tdstore" / file).unlink(missing_ok=True)
    stop = golden.ids.stop + 2
    ids = range(max(golden.ids.start, stop - (golden.capacity or stop)), stop)
    expected = replace(golden, ids=ids).contents().columns

    with tdstore.open(path, "r+") as store:
        assert contents_of(store) == golden.contents()
        store.resume()
        assert [store.add(to_tensordict(golden.row(n))) for n in ids[-2:]] == list(ids[-2:])
        written = contents_of(store)
    assert (written.ids, written.columns) == (ids, expected)
    assert written.hidden == [n for n in golden.hidden if n in ids]
    report = tdstore.verify(path)
    assert report.ok and report.rows_checked == len(ids)
    reread = spec_reader.Store(path).contents()
    assert reread == replace(written, episodes=reread.episodes)


def test_the_options_of_a_golden_store_still_hold(path):
    with tdstore.open(copy_of("episodes", path), "r+") as store:
        for env, over in [(0, False), (1, False), (0, True)]:
            store.add({"number": 0, "reward": [0.5], "env": env, "over": over, "index": 3})
        assert [(e.id, e.length, e.ended) for e in store.episodes[-2:]] == [
            (15, 2, True),
            (16, 1, False),
        ]
        assert store.priorities(17) == 64


def test_a_golden_save_loads():
    assert leaves(tdstore.load(GOLDEN / "save")) == dense_row(0)


def test_golden_weights_are_fetched_and_followed(path):
    model = to_tensordict(weights(0))
    with tdstore.Params(copy_of("params", path)) as params:
        assert (params.fetch(into=model), leaves(model)) == (5, weights(5))
        assert params.publish(to_tensordict(weights(6))) == 6
        assert leaves(params.load()) == weights(6)


def test_samplers_go_on_from_golden_states(path):
    saved = json.loads((GOLDEN / "sampler_states" / "states.json").read_text())
    with tdstore.open(copy_of("episodes", path)) as store:
        samplers = golden_writers.samplers_of(store)
        for name, sampler in samplers.items():
            sampler.load_state_dict(saved[name]["state"])
        assert samplers["prioritized"].beta == 0.75
        for name, sampler in samplers.items():
            assert sampler.state_dict().items() >= saved[name]["state"].items() - {("version", 1)}
            batches = [sampler.sample()["index"].tolist() for _ in range(2)]
            # Only an epoch needs the same draws, or it would repeat some rows and miss others.
            assert batches == saved[name]["next"] or name in ("prioritized", "slices")
        rest = [batch["index"].tolist() for batch in samplers["epoch"]]
    batches = saved["epoch"]["drawn"] + saved["epoch"]["next"] + rest
    assert sorted(n for batch in batches for n in batch) == list(range(3, 15))


def test_a_golden_torchrl_checkpoint_loads(path):
    from torchrl.data import PrioritizedSampler

    with golden_writers.torchrl_buffer(PrioritizedSampler(6, alpha=1, beta=1)) as buffer:
        buffer.loads(copy_of("torchrl_dumps", path))
        assert (buffer.store[:] == batch_of(pair_row, range(2, 8))).all()
        assert buffer.store.priorities().tolist() == [1, 3, 1, 1, 1, 7]
        assert (buffer.write_count, buffer.sampler.alpha, buffer.sampler.beta) == (8, 0.5, 0.25)
        batch = buffer.sample()
        assert torch.equal(batch["index"], batch["a"][:, 0])
        assert buffer.add(to_tensordict(pair_row(8))) == 8


def test_a_golden_torchrl_state_dict_finishes_its_epoch():
    from torchrl.data import SamplerWithoutReplacement

    saved = torch.load(GOLDEN / "torchrl_state_dict" / "saved.pt")
    with golden_writers.torchrl_buffer(SamplerWithoutReplacement()) as buffer:
        buffer.load_state_dict(saved["state"])
        rest = [n for _ in range(2) for n in buffer.sample()["a"][:, 0].tolist()]
    assert sorted(saved["drawn"] + rest) == list(range(6))


def test_a_golden_sb3_buffer_loads():
    buffer = pickle.loads((GOLDEN / "sb3_pickle" / "buffer.pkl").read_bytes())
    assert (buffer.size(), buffer.pos, buffer.full) == (4, 2, True)
    batch = buffer.sample(200)
    steps = batch.actions.float()
    assert set(steps.flatten().tolist()) == {2, 3, 4, 5}
    assert (batch.observations == steps).all() and (batch.next_observations == steps + 1).all()
    assert torch.equal(batch.rewards, steps / 2) and torch.equal(batch.dones.bool(), steps == 3)
    buffer.close()
