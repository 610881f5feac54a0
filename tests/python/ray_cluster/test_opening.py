"""Creating, reopening and copying a sharded store."""

import shutil

import pytest
import torch
from helpers import numbers, rows

import tdstore
from ray_cluster.support import episode, everything, steps
from tdstore.ray import ShardedStore, ShardLostError


def test_reopening_and_modes(nodes, path):
    with pytest.raises(FileNotFoundError):
        ShardedStore(path, "r+")
    with ShardedStore(path, capacity=21) as store:
        assert {shard.node for shard in store.shards} == set(nodes[:2])
        assert [shard.capacity for shard in store.shards] == [11, 10]
        copies = [store.writer(shard) for shard in range(2)]
        ids = [*copies[0].extend(rows(0, 3)), *copies[1].extend(rows(3, 5))]
        store.flush()
        assert [tdstore.verify(shard.path).rows_checked for shard in store.shards] == [3, 2]
        with pytest.raises(tdstore.BusyError, match="open ShardedStore"):
            ShardedStore(path, "w")
    for closed in (store, copies[0]):
        with pytest.raises(tdstore.ClosedError):
            len(closed)
    for copy in copies:
        copy.close()
    with pytest.raises(FileExistsError):
        ShardedStore(path, "x")
    with pytest.raises(tdstore.ArgumentError, match="capacity"):
        ShardedStore(path, capacity=50)
    with pytest.raises(TypeError, match="capcity"):
        ShardedStore(path, "w", capcity=50)
    with ShardedStore(path, "r+", nodes=nodes[1:]) as store:
        assert (numbers(store.get(ids)), store.capacity) == ([0, 1, 2, 3, 4], 21)
    shutil.rmtree(path / "shard-0-of-2")
    with pytest.raises(ShardLostError, match="shard-0-of-2"):
        ShardedStore(path, on_lost="raise")
    with pytest.warns(tdstore.StoreWarning, match="1 of 2 shards"), ShardedStore(path) as store:
        assert len(store) == 2
    with ShardedStore(path, "w", nodes=nodes[:1]) as store:
        assert (len(store), store.schema) == (0, None)
    assert [shard.name for shard in path.glob("shard*")] == ["shard-0-of-1"]


@pytest.mark.parametrize(
    "options",
    [{"nodes": []}, {"nodes": ["x"]}, {"capacity": 1}, {"capacity": [5]}, {"timeout": 0}],
    ids=str,
)
def test_bad_options_create_nothing(nodes, path, options):
    with pytest.raises(tdstore.ArgumentError):
        ShardedStore(path, **options)
    assert not path.exists()


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("end_keys", [["done"], []])
def test_a_snapshot_restores_onto_another_number_of_nodes(nodes, tmp_path, count, end_keys):
    def summary(store):
        """Each row's priority and episode."""
        found = []
        for shard in store.shards:
            with tdstore.open(shard.path) as plain:
                found += zip(numbers(plain[:]), plain.priorities().tolist(), strict=True)
                for known in plain.episodes if end_keys else []:
                    found.append((*numbers(plain.episode(known.id)), -1, known.complete))
        return sorted(found)

    saved = tmp_path / "saved"
    options = {"capacity": [30, 60], "end_keys": end_keys}
    with ShardedStore(tmp_path / "old", nodes=nodes[:2], **options) as store:
        for shard, start in [(0, 0), (0, 100), (0, 200), (1, 300), (1, 400)]:
            pair = torch.stack([episode(start, 7), episode(start + 50, 7)], 1).reshape(-1)
            with store.writer(shard) as writer:
                writer.extend(pair, stream=[0, 1] * 7, priority=pair["number"] + 1)
        assert store.snapshot(saved).rows == len(store) == 58
        with pytest.raises(FileExistsError, match="overwrite"):
            store.snapshot(saved)
        store.add(episode(900, 1)[0])
        assert store.snapshot(saved, overwrite=True).dropped == []
        expected, ids = summary(store), [shard.ids for shard in store.shards]
    with ShardedStore.restore(saved, tmp_path / "new", nodes=nodes[-count:]) as store:
        assert summary(store) == expected
        assert all(len(shard.ids) >= 58 / count - 7 for shard in store.shards)
        assert (len(store.shards), store.capacity, store.max_priority) == (count, 90, 457)
    with ShardedStore(saved, "r+") as store:
        assert [shard.ids for shard in store.shards] == ids
    shutil.rmtree(saved / "shard-1-of-2")
    with pytest.raises(ShardLostError):
        ShardedStore.restore(saved, tmp_path / "partial")


def episodes_of(store):
    found = []
    for shard in store.shards:
        with tdstore.open(shard.path) as plain:
            found += [plain.episode(known.id)["number"].tolist() for known in plain.episodes]
    return sorted(found)


def test_restore_never_joins_unrelated_rows(nodes, tmp_path):
    def restore(name):
        return ShardedStore.restore(tmp_path / name, tmp_path / "new", "w", nodes=nodes[:1])

    with ShardedStore(tmp_path / "old", nodes=nodes[:2]) as store, store.writer(1) as remote:
        remote.extend(steps(0, 4), stream=[0, 1, 0, 1])
        store.snapshot(tmp_path / "none")
        store.add_episode(steps(10, 3))
        store.flush()
        shutil.copytree(tmp_path / "old", tmp_path / "some")
        store.snapshot(tmp_path / "all")
    with restore("all") as store:
        assert episodes_of(store) == [[0, 2], [1, 3], [10, 11, 12]]
    with restore("none") as store:
        store.add_episode(steps(10, 3))
        assert episodes_of(store) == [[0], [1], [2], [3], [10, 11, 12]]
    with pytest.warns(tdstore.StoreWarning, match="only some shards"), restore("some") as store:
        assert episodes_of(store) == [[0], [1], [2], [3], [10, 11, 12]]


def test_restore_keeps_the_rows_that_fit_and_warns_of_others(nodes, tmp_path):
    def restore(capacity):
        paths = tmp_path / "old", tmp_path / "new"
        return ShardedStore.restore(*paths, "w", nodes=nodes, capacity=capacity)

    with ShardedStore(tmp_path / "old", nodes=nodes[:1]) as store:
        for start in range(0, 40, 10):
            store.add_episode(steps(start, 10))
    for capacity in (40, 45):
        with restore(capacity) as store:
            assert sorted(everything(store)["number"].tolist()) == list(range(40))
            assert store.capacity == capacity
    for capacity, lost in [(39, 7), ([13, 13, 14], 6)]:
        with pytest.warns(tdstore.StoreWarning, match=f"{lost} of the 40"):
            store = restore(capacity)
        with store:
            assert len(store) == 40 - lost


def test_a_stale_handle_cannot_reach_the_next_store_at_its_path(nodes, path):
    with ShardedStore(path, nodes=nodes[:2]) as store:
        here, there = store.writer(0), store.writer(1)
        there.extend(rows(0, 3))
    with ShardedStore(path, "w", nodes=nodes[:2]) as store, here, there:
        store.extend(rows(100, 103))
        for call in (
            lambda: here.get([0]),
            lambda: here.update_priority([0], [7]),
            lambda: here.extend(rows(0, 1)),
            lambda: there.extend(rows(0, 1)),
        ):
            with pytest.raises(tdstore.ClosedError):
                call()
        there.close()
        assert store.priorities([0, 1, 2]).tolist() == [1, 1, 1]


def test_a_dropped_creator_serves_its_copies_until_the_path_is_opened_again(nodes, path):
    store = ShardedStore(path, nodes=nodes[:2])
    store.extend(rows(0, 3))
    store.sample(1)
    with store.writer(1) as copy:
        del store
        copy.extend(rows(3, 5))
    with ShardedStore(path, nodes=nodes[:2]) as store:
        assert numbers(everything(store)) == list(range(5))


def test_restore_keeps_the_end_of_an_episode_that_is_longer_than_its_shard(nodes, tmp_path):
    with ShardedStore(tmp_path / "old", nodes=nodes[:1]) as store:
        store.add_episode(steps(0, 10), priority=list(range(1, 11)))
        store.hide([2, 8])
    with pytest.warns(tdstore.StoreWarning, match="7 of the 10"):
        store = ShardedStore.restore(
            tmp_path / "old", tmp_path / "new", nodes=nodes[:1], capacity=3
        )
    with store:
        assert everything(store)["number"].tolist() == [7, 8, 9]
        assert store.priorities(store.shards[0].ids).tolist() == [8, 9, 10]
        assert store.get(store.hidden_ids)["number"].tolist() == [8]
        assert [episode.complete for episode in store.episodes] == [False]


def test_an_unknown_option_is_named(nodes, path):
    with pytest.raises(TypeError, match=r"ShardedStore.*'capcity'"):
        ShardedStore(path, nodes=nodes, capcity=3)


def test_scratch_keys_are_updated_on_every_shard_and_survive_a_restore(nodes, tmp_path):
    key, old, new = ("next", "latent"), tmp_path / "old", tmp_path / "new"
    with ShardedStore(old, nodes=nodes[:2], scratch=[key]) as store:
        ids = []
        for shard in (1, 0):
            with store.writer(shard) as writer:
                ids += writer.extend({"obs": torch.ones(2), "next": {"latent": torch.zeros(2)}})
        store.flush()
        store.update(ids, {"next": {"latent": torch.arange(4.0)}})
        assert store.get(ids)[key].tolist() == [0, 1, 2, 3]
        assert store.verify().ok
        paths = [shard.path for shard in store.shards]
    with ShardedStore.restore(old, new, nodes=nodes[1:2]) as store:
        assert sorted(everything(store)[key].tolist()) == [0, 1, 2, 3]
        paths.append(store.shards[0].path)
    for path in paths:
        with pytest.raises(tdstore.Error, match="scratch"):
            tdstore.open(path, scratch=["obs"])
        tdstore.open(path, scratch=[key]).close()
