"""Windows, goals, subsets, edits and reports give across shards what they give in one store."""

import itertools
import pickle

import pytest
import torch
from helpers import contents, numbers, rows
from steps import assert_fits

import tdstore
from ray_cluster.support import draw, everything, steps
from tdstore.ray import ShardedStore, ShardedSubset

WINDOWS = {"obs": [-2, 0], "next": range(4)}


def ids_by_number(store):
    return torch.tensor([row for shard in store.shards for row in shard.ids])


@pytest.mark.parametrize(
    "options", [{"windows": WINDOWS}, {"n_step": 3, "terminated_key": "done"}], ids=str
)
def test_windows_and_transitions_are_one_stores(uneven, options):
    store, one = uneven
    in_order = {"replacement": False, "shuffle": False, "index_key": None}
    whole = tdstore.UniformSampler(one, len(one), **in_order, **options).sample()
    epoch = torch.cat(list(tdstore.UniformSampler(store, 16, replacement=False, **options)))
    assert sorted(epoch["number"].tolist()) == list(range(len(one)))
    drawn = draw(tdstore.PrioritizedSampler(store, 50, weight_key=None, **options), 4)
    for batch in (epoch, drawn):
        assert batch.pop("index").equal(ids_by_number(store)[batch["number"]])
        assert contents(batch) == contents(whole[batch["number"]])


@pytest.mark.parametrize("replacement", [True, False])
def test_goals_fit_one_stores(uneven, replacement):
    store, one = uneven
    options = {"future": ["number"], "keys": ["number"], "replacement": replacement, "seed": 0}
    sampler = tdstore.UniformSampler(store, 90, **options)
    batch = torch.cat([sampler.sample() for _ in range(100)])
    assert (batch["future", "number"] - batch["number"] == batch["steps_to_future"]).all()
    masses = dict.fromkeys(range(30), 0)
    for episode in one.episodes:
        for left in range(1, 1 + episode.length):
            for distance in range(left):
                masses[distance] += 1 / left
    assert_fits(batch["steps_to_future"], masses)


def test_episodes_and_steps_are_one_stores(uneven):
    store, one = uneven
    ids = ids_by_number(store)
    assert store.episode_count == 10
    for ours, theirs in zip(store.episodes, one.episodes, strict=True):
        assert (ours.length, ours.complete, ours.ended_by) == (theirs.length, True, "flag")
        expected = ids[[theirs.id, theirs.first_id, theirs.last_id]].tolist()
        assert [ours.id, ours.first_id, ours.last_id] == expected
        assert store.episode_ids(ours.id).equal(ids[one.episode_ids(theirs.id)])
    chosen, offsets = torch.tensor([[80], [0], [38], [8]]), [-3, 0, 2]
    (later, mask), (own, own_mask) = store.shift(ids[chosen], offsets), one.shift(chosen, offsets)
    assert later.equal(ids[own]) and mask.equal(own_mask)
    (episode, step), (own_episode, own_step) = store.locate(later), one.locate(own)
    assert episode.equal(ids[own_episode]) and step.equal(own_step)
    for given, plain in [(later, own), (later[0, 0], own[0, 0])]:
        found = store.get(given, keep_shape=True)
        assert contents(found) == contents(one.get(plain, keep_shape=True))
    with pytest.raises(tdstore.ArgumentError, match="broadcast"):
        store.shift(ids[:2], [1, 2, 3])
    for unknown in (-1, -2, 3 << 52):
        with pytest.raises(tdstore.OutOfRangeError):
            store.get([1 << 52, unknown])


def test_subsets_are_one_stores(uneven):
    store, one = uneven
    ids, picked = ids_by_number(store), torch.tensor([0, 9, 48, 72])
    for options in (
        {"where": ("number", "in", [1, 2, 50, 88])},
        {"last_step": ("number", ">", 40)},
        {"episodes": picked},
        {"ids": picked},
    ):
        ours = store.subset(**{k: ids[v] if v is picked else v for k, v in options.items()})
        ours, theirs = (x.subset(where=("number", "!=", 50)) for x in (ours, one.subset(**options)))
        assert len(ours) == len(theirs) and ours.ids.equal(ids[theirs.ids])
        assert [e.id for e in ours.episodes] == [ids[e.id] for e in theirs.episodes]
        assert set(numbers(ours.sample(1000))) == set(theirs.ids.tolist())
        epoch = tdstore.UniformSampler(pickle.loads(pickle.dumps(ours)), 7, replacement=False)
        assert len(epoch) == -(-len(theirs) // 7)
        assert sorted(numbers(torch.cat(list(epoch)))) == theirs.ids.tolist()
    some = store.subset(where=("number", "in", list(range(5, 75, 3))))
    batch = draw(tdstore.PrioritizedSampler(some, 2000, alpha=1, beta=1, seed=0), 20)
    masses = {n: float(one.priorities(n)) for n in range(5, 75, 3)}
    assert_fits(batch["number"], masses)
    weights = min(masses.values()) / one.priorities(batch["number"])
    torch.testing.assert_close(batch["priority_weight"], weights)
    assert numbers(store.get(store.subset(newest=4).ids)) == [7, 8, 68, 89]
    with pytest.raises(tdstore.EmptyError):
        store.subset(where=("number", "<", 0)).sample(1)
    with pytest.raises(tdstore.MissingKeyError, match="numbr"):
        store.subset(where=("numbr", "<", 0))


def test_each_new_subset_of_a_seeded_store_draws_afresh(nodes, path):
    def batches():
        with ShardedStore(path, "w", nodes=nodes[:2], seed=1) as store:
            store.extend(rows(0, 100))
            return [tuple(numbers(store.subset(newest=100).sample(9))) for _ in range(3)]

    first = batches()
    assert len(set(first)) == 3 and first == batches()
    with pytest.raises(tdstore.ArgumentError, match=r"call subset\(\)"):
        ShardedSubset()


def test_a_split_deals_whole_episodes_and_each_shard_by_itself(store):
    for shard in range(2):
        with store.writer(shard) as writer:
            writer.extend(rows(1, 201))  # episodes of two rows
    train, rest = (side.ids for side in store.split([0.7, 0.3], seed=3))
    assert torch.cat([train, rest]).sort().values.equal(ids_by_number(store))
    assert 220 < len(train) < 340 and (train[::2] + 1).equal(train[1::2])
    first, second = (set((train[store.shard_of(train) == n] % 2**52).tolist()) for n in range(2))
    assert first != second
    with pytest.warns(tdstore.StoreWarning, match="side 1"):
        store.split([1 - 1e-7, 1e-7])


@pytest.fixture
def pair(store, tmp_path):
    """Two episodes of five steps in each of two shards, and the same in one store."""
    with tdstore.open(tmp_path / "one", "x") as one:
        for start in range(0, 20, 5):
            with store.writer(start // 10) as writer:
                for target in (writer, one):
                    target.add_episode(steps(start, 5))
        yield store, one


def test_updates_land_as_in_one_store(pair):
    store, one = pair
    ids = torch.cat([ids_by_number(store), torch.tensor([-1])])
    slices = torch.tensor([[12, 13, -1], [0, 1, 2]])
    for chosen, batch in [
        (torch.tensor([15, 2, -1, 15]), {"reward": torch.tensor([5.0, 6, 7, 8])}),
        (torch.tensor([3, 19]), {"reward": 9, "next": {"number": [-1, -2]}}),
        (torch.tensor([16, 4]), one.get([0, 1]).select("next")),
        (slices, {"reward": torch.rand(2, 3)}),
        (torch.tensor([-1]), {"reward": 1}),
    ]:
        assert store.update(ids[chosen], batch).equal(one.update(chosen, batch))
        assert contents(everything(store)) == contents(one[:])
    for batch in ({"reward": [1.0]}, {"unknown": [1, 2]}, {"reward": [[1, 2], [3, 4]]}):
        with pytest.raises(tdstore.SchemaError):
            store.update(ids[[0, 10]], batch)
    assert contents(everything(store)) == contents(one[:])


def test_hidden_rows_are_never_drawn_and_stay_hidden_in_a_restore(pair, nodes, tmp_path):
    store, _ = pair
    ids, hidden = ids_by_number(store), {2, *range(10, 15), 19}
    stopped = tdstore.UniformSampler(store, 2, replacement=False, seed=0)
    seen = stopped.sample()["number"].tolist()
    assert store.hide([*ids[[2, 19, 10]].tolist(), -1], episodes=store.episodes[2]) == 7
    assert store.hidden_ids.equal(ids[sorted(hidden)]) and len(store) == 20
    assert [episode.hidden_rows for episode in store.episodes] == [1, 0, 5, 1]
    visible = set(range(20)) - hidden
    assert set(store.sample(500)["number"].tolist()) == visible
    assert sorted(torch.cat(list(stopped))["number"].tolist()) == sorted(visible - set(seen))
    assert len(stopped) == 7
    seen = stopped.sample()["number"].tolist()
    state, resumed = stopped.state_dict(), tdstore.UniformSampler(store, 2, replacement=False)
    resumed.load_state_dict(state)
    assert sorted(seen + torch.cat(list(resumed))["number"].tolist()) == sorted(visible)
    store.attrs["task"] = {"name": "pick"}
    store.snapshot(tmp_path / "saved")
    with ShardedStore.restore(tmp_path / "saved", tmp_path / "new", nodes=nodes[1:2]) as restored:
        assert set(restored.get(restored.hidden_ids)["number"].tolist()) == hidden
        assert restored.attrs == {"task": {"name": "pick"}}
    assert store.unhide(store.hidden_ids) == 7
    with pytest.warns(tdstore.StoreWarning, match="other rows"):
        resumed.load_state_dict(state)
    assert len(torch.cat(list(resumed))) == 20
    with pytest.raises(tdstore.ArgumentError, match="ids= or episodes="):
        store.hide()


def test_hiding_counts_the_rows_of_a_shard_that_had_no_episodes(store):
    with store.writer(1) as remote:
        there = remote.extend(steps(0, 3)).start
        assert store.hide(episodes=[store.add_episode(steps(3, 4)), there]) == 7


def test_end_episode_before_a_handles_first_write_gives_the_store_episodes(store):
    with store.writer(1) as remote:
        remote.extend(steps(0, 3))
        store.end_episode()
        assert [(episode.length, episode.ended) for episode in store.episodes] == [(3, False)]


def test_an_error_about_ids_names_the_shard(pair):
    store, _ = pair
    for shard in range(2):
        with pytest.raises(tdstore.OutOfRangeError, match=f"shard {shard} of .* the id 45"):
            store.get([(shard << 52) + 45])
    store.update_priority([(1 << 52) + 45], 1)
    with pytest.raises(tdstore.OutOfRangeError, match=f"shard 1 of .*add {1 << 52}"):
        store.flush()
    with pytest.raises(tdstore.SchemaError, match="2 rows, but key 'reward' has 3"):
        store.update([0, 1 << 52], {"reward": [1, 2, 3]})


def test_ranks_stay_in_step_when_rows_are_skipped(pair):
    store, _ = pair
    options = {"replacement": False, "world_size": 2, "shuffle": False}
    ranks = [iter(tdstore.UniformSampler(store, 2, rank=rank, **options)) for rank in range(2)]
    first = [next(rank) for rank in ranks]
    store.hide(range(4, 9))
    found = [
        [b["number"].tolist() for b in itertools.chain([f], r)]
        for f, r in zip(first, ranks, strict=True)
    ]
    assert found[0] == [[0, 2], [], [10], [12, 14], [16, 18]]
    assert found[1] == [[1, 3], [], [9, 11], [13, 15], [17, 19]]


def test_attributes_are_on_every_shard(store):
    assert store.attrs == {}
    store.attrs.update(step=3, name="é")
    with store.writer(1) as other:
        del other.attrs["name"]
    assert dict(store.attrs) == {"step": 3}
    for shard in store.shards:
        with tdstore.open(shard.path) as plain:
            assert plain.attrs["step"] == 3 and "name" not in plain.attrs
    with pytest.raises(tdstore.ArgumentError, match="another name"):
        store.attrs["tdstore.ray"] = 1
    with pytest.raises(KeyError):
        del store.attrs["tdstore.ray"]


def test_verify_names_the_shard_and_the_row(pair):
    store, _ = pair
    store.flush()
    assert store.verify() == tdstore.VerifyReport(20, 0, [])
    with open(store.shards[1].path / "number.memmap", "r+b") as file:
        file.seek(8 * 3)
        file.write(b"\xff")
    (problem,) = store.verify().problems
    assert (problem.key, list(problem.ids)) == ("number", [(1 << 52) + 3])
    assert "shard 1" in str(problem)


def test_pipelines_are_refused_by_name(store, tmp_path):
    for name, call in [
        ("consumers", lambda: tdstore.Consumer(store, "train", 1)),
        ("consumers", lambda: ShardedStore(tmp_path / "other", consumers=["train"])),
        ("rate_limit", lambda: ShardedStore(tmp_path / "other", rate_limit=tdstore.RateLimit(1))),
        ("consumers", store.finish),
        ("late keys", lambda: store.add_late_keys({"reward": 0.0})),
        ("late keys", lambda: store.fill([0], {"reward": [1.0]})),
    ]:
        with pytest.raises(tdstore.UnsupportedError, match=f"{name}.*one store on one node"):
            call()
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("kind", [tdstore.UniformSampler, tdstore.PrioritizedSampler])
@pytest.mark.parametrize("options", [{"n_step": 6}, {"windows": {"reward": range(6)}}], ids=str)
def test_a_shards_share_leaves_out_the_rows_that_are_skipped(store, kind, options):
    store.add_episode(steps(0, 8))
    with store.writer(1) as remote:
        remote.extend(steps(8, 7))  # an open episode, of which only two rows have six steps
        batch = draw(kind(store, 2000, seed=0, **options), 10)
    assert_fits(batch["number"], dict.fromkeys(range(10), 1))
