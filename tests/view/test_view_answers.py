"""The viewer's answers agree with the store, with NumPy and with the command line."""

import json
import random
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from view_helpers import Asker, create, pixels, steps, unpack

import tdstore
from tdstore._view import episodes, pace
from tdstore._view.replies import Query, to_json


def command(*words):
    return json.loads(subprocess.check_output(["tdstore", *map(str, words), "--json"], timeout=60))


def whole_table(ask, **query):
    rows, page = [], 0
    while len(rows) < (reply := ask("table", page=page, **query))["matches"]:
        rows, page = rows + reply["rows"], page + 1
    return rows


def test_spreading_gives_each_number_once():
    assert list(pace.spread(8)) == [7, 3, 5, 1, 6, 4, 2, 0]
    assert all(sorted(pace.spread(count)) == list(range(count)) for count in range(70))


@pytest.mark.parametrize("seed", range(6))
def test_the_table_follows_writes_evictions_updates_and_hiding(path, monkeypatch, seed):
    monkeypatch.setattr(episodes, "BLOCK_IDS", 16)
    monkeypatch.setattr(episodes, "TABLE_ROWS", 7)
    monkeypatch.setattr(pace, "_FIRST_SECONDS", 60)
    monkeypatch.setattr(pace, "_MOST_SECONDS", 60)
    chance = random.Random(seed)
    with create(path, capacity=[None, 100][seed % 2]) as store:
        ask = Asker(path)
        for _ in range(100):
            reward, action = chance.choice([-1, 0, 2, np.nan, np.inf]), chance.random()
            if action < 0.6 or len(store) == 0:
                rows = steps(chance.randint(1, 9), reward, chance.random() < 0.6)
                store.extend(rows, stream=chance.randrange(3))
            elif action < 0.7:
                store.end_episode(chance.randrange(3))
            elif action < 0.8:
                store.update([chance.choice(store.ids)], {"next": {"reward": reward}})
            elif action < 0.98:
                chance.choice([store.hide, store.unhide])([chance.choice(store.ids)])
            else:
                store.clear()
            expected = []
            for episode in store.episodes:
                total = store.episode(episode.id)["next"]["reward"].sum()
                hidden = episode.hidden_rows
                expected.append((episode.id, episode.length, total, episode.ended, hidden > 0))
            sort, sign = chance.randrange(3), chance.choice([1, -1])
            expected.sort(key=lambda e: (1, 0) if np.isnan(e[sort]) else (0, sign * e[sort]))
            query = {"sort": ("id", "length", "return")[sort], "order": ("up", "down")[sign < 0]}
            found = [
                (
                    row["id"],
                    row["length"],
                    float(row["return"]),
                    "open" not in row["marks"],
                    "hidden" in " ".join(row["marks"]),
                )
                for row in (whole_table(ask, **query) if len(store) else [])
            ]
            np.testing.assert_equal(found, expected)


def test_a_return_is_of_the_rows_that_its_length_counts_beside_a_fast_writer(path):
    is_done = threading.Event()
    rows = {"reward": np.ones((16, 50)), "done": np.random.default_rng(0).random((16, 50)) < 0.02}

    def write():
        while not is_done.is_set():
            store.extend_streams(rows, valid=np.ones((16, 50), bool))

    with create(path, capacity=20_000) as store:
        writer = threading.Thread(target=write)
        writer.start()
        try:
            store.wait(min_len=20_000, timeout=60)
            ask = Asker(path)
            listed = [row for _ in range(60) for row in ask.once("table", order="up")["rows"]]
        finally:
            is_done.set()
            writer.join()
    summed = [row for row in listed if row["return"] is not None]
    assert summed and all(row["return"] == row["length"] for row in summed)


def test_the_curves_sample_many_episodes_and_average_them_all(path):
    count = 60_000
    with create(path) as store:
        store.extend({"reward": np.arange(count, dtype=np.float32), "done": np.ones(count, bool)})
    ask = Asker(path)
    reply = ask("curves")
    curve = reply["return"]
    assert (reply["episodes"], reply["complete"], reply["reward_key"]) == (count, count, "reward")
    assert unpack(curve["ids"]).tolist() == unpack(curve["values"]).tolist()
    assert unpack(curve["ids"])[[0, -1]].tolist() == [0, count - 1]
    assert unpack(curve["means"]).tolist() == np.arange(count).reshape(120, -1).mean(1).tolist()
    assert curve["recent_mean"] == count - 50.5
    assert ask("table", min_return=7, max_return=9.5)["matches"] == 3
    assert ask("table", page=10**9)["rows"][-1]["id"] == 0


def test_neighbours_lie_across_long_and_partly_evicted_episodes(path):
    with create(path, capacity=3000) as store:
        for length in (2000, 1500, 1):
            store.extend(steps(length))
    ask = Asker(path)
    for side, expected in (("next", [2000, 3500, None]), ("previous", [None, 0, 2000])):
        found = [ask("neighbour", episode=id, side=side)["episode"] for id in (0, 2000, 3500)]
        assert found == expected


def test_the_neighbour_of_a_distant_id_is_found_without_listing_the_store(path, monkeypatch):
    def counted(look, *ids):
        found = real_episodes(look, *ids)
        assert len(found) <= 256 * episodes.RECORD.itemsize
        return found

    with create(path, capacity=5000) as store:
        for _ in range(2):
            store.extend({"done": np.ones(5000, bool)})
    ask, real_episodes = Asker(path), tdstore._native.Look.episodes
    monkeypatch.setattr(tdstore._native.Look, "episodes", counted)
    assert ask("neighbour", episode=10**17, side="previous")["episode"] == 9999
    assert ask("neighbour", episode=0, side="next")["episode"] == 5000
    assert ask("neighbour", episode=0, side="previous")["episode"] is None
    assert ask("neighbour", episode=10**17, side="next")["episode"] is None


def test_a_step_has_every_digit_of_large_integers(path):
    grid = np.arange(40).reshape(1, 2, 20) - 2**53 - 1
    with create(path) as store:
        store.extend({"grid": grid, "hash": np.array([2**64 - 1], np.uint64)})
    shown = Asker(path).step(0)
    assert shown["hash"] == [str(2**64 - 1)]
    assert shown["grid"] == [str(-(2**53) - 1), str(-(2**53)), *grid.flat[2:24]]


def test_a_keys_range_has_every_digit_of_large_integers(path):
    with create(path) as store:
        store.extend({"hash": np.array([-(2**53) - 1, 2**63 - 1])})
    (key,) = Asker(path)("histograms")["keys"]
    assert (key["min"], key["max"]) == (str(-(2**53) - 1), str(2**63 - 1))


def test_the_summary_lists_every_consumer(path):
    create(path, consumers=[f"name {number}" for number in range(201)]).close()
    assert len(Asker(path)("summary")["consumers"]) == 201


def test_histograms_are_those_of_stats(path):
    chance, count = np.random.default_rng(0), 70_000
    wide = chance.normal(size=(count, 3)).astype(np.float16)
    wide[5::1000, 1], wide[69_999, 0] = np.nan, np.inf
    tokens = [np.arange(row % 4, dtype=np.float32) for row in range(count)]
    tokens[7][1] = np.nan
    with create(path, ragged=["tokens"]) as store:
        store.extend({"wide": wide, "byte": wide[:, 2] > 1, "tokens": tokens})
        store.add_late_keys({"score": np.float32(0)})
        store.fill([3, 9], {"score": np.array([4, np.inf], np.float32)})
        store.hide([1005, 11])
    found = {key["name"]: key for key in Asker(path)("histograms")["keys"]}
    expected = command("stats", path, "--exclude", "filled")["keys"]
    assert found.keys() == {key["key"] for key in expected}
    for key in expected:
        ours = found[key["key"]]
        assert (ours["nans"], ours["infinities"]) == (key["nan"], key["inf"])
        assert ours["counts"] == key["histogram"]["counts"]
        assert ours["first_edge"] == key["histogram"]["edges"][0]
        for figure in ("min", "max", "mean", "std"):
            assert ours[figure] == pytest.approx(key[figure], abs=1e-9)
    assert found["wide"]["bad_rows"] == [5, *range(2005, 21_000, 1000)]
    assert (found["tokens"]["bad_rows"], found["score"]["bad_rows"]) == ([7], [9])


def test_a_long_episode_comes_in_stretches_that_keep_its_peaks(path):
    rows = steps(40_000, reward=0)
    rows["next"]["reward"][[12_345, 20_000]] = 7, np.nan
    with create(path) as store:
        store.extend(rows)
    ask = Asker(path)
    reply = ask("stretch", episode=0)
    plot = reply["plots"][0]
    values = unpack(plot["values"])
    assert (plot["name"], len(values), values.max()) == ("next/reward", 1024, 7)
    assert values.argmax() * plot["steps_to_a_point"] == pytest.approx(12_345, abs=64)
    assert plot["bad"] == [[20_000, 20_032]]
    later = ask("stretch", episode=0, step=39_000)
    assert unpack(later["rows"]).tolist() == list(range(32_768, 40_000))
    assert ask("stretch", row=39_000)["is_at"] == {"episode": 0, "step": 39_000}


def test_a_late_key_is_blank_until_it_is_filled(path):
    with create(path) as store:
        store.extend({"done": np.arange(3) == 2})
        ask = Asker(path)
        assert ask("curves")["reward_key"] is None
        store.add_late_keys({"reward": np.float32(0), "why": ""})
        store.fill([0, 2], {"reward": np.float32([1, 2]), "why": ["a", "c"]})
        assert ask("table")["rows"][0]["return"] is None
        assert ask.step(1) == {"reward": None, "done": [0], "why": None}
        assert ask.step(2) == {"reward": [2], "done": [1], "why": "c"}
        plot = ask("stretch", episode=0)["plots"][0]
        np.testing.assert_equal(unpack(plot["values"]), [1, np.nan, 2])
        assert plot["bad"] == []
        store.fill([1], {"reward": np.float32([4]), "why": ["b"]})
        assert ask("table")["rows"][0]["return"] == 7


def test_frames_are_exact_and_a_stack_is_tiled(path):
    chance = np.random.default_rng(0)
    colour = chance.integers(256, size=(2, 3, 20, 30), dtype=np.uint8)
    stack = chance.integers(256, size=(2, 4, 10, 12), dtype=np.uint8)
    depth = np.full((2, 6, 6), 0.25, np.float32)
    depth[1, 0, 0] = np.nan
    with create(path, compress=["stack"]) as store:
        store.extend({"colour": colour, "stack": stack, "depth": depth})
    shown = {name: pixels(url) for name, url in Asker(path).step(1).items()}
    np.testing.assert_equal(shown["colour"], colour[1].transpose(1, 2, 0))
    np.testing.assert_equal(shown["stack"][..., 0], np.block([[*stack[1, :2]], [*stack[1, 2:]]]))
    assert shown["depth"][0, :2].tolist() == [[255, 0, 255], [64, 64, 64]]


def test_a_large_picture_is_lossy_only_while_it_plays(path):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (1, 256, 1))
    with create(path) as store:
        store.extend({"camera": ramp})
    paused, playing = Asker(path).step(0)["camera"], Asker(path).step(0, playing=1)["camera"]
    np.testing.assert_equal(pixels(paused)[..., 1], ramp[0])
    assert playing.startswith("data:image/jpeg")
    np.testing.assert_allclose(pixels(playing)[..., 1].astype(int), ramp[0], atol=2)


def test_every_answer_is_bounded(path):
    rows = {f"key {number}": np.zeros((2, 100), np.float32) for number in range(400)}
    rows |= {"huge": np.zeros((2, 3000, 4000), np.uint8), "essay": ["é" * 10**6] * 2}
    with create(path) as store:
        store.attrs["notes"] = "x" * 10**5
        store.add_episode(rows)
    ask = Asker(path)
    for question in ask.answers.questions:
        assert len(to_json(ask.answers.answer(question, Query({"episode": "0"})))) < 300_000
    assert ask("summary")["more_keys"] == 202
    assert ask("stretch", episode=0)["more_keys"] == 376
    assert [key["name"] for key in ask("summary", find="y 399")["keys"]] == ["key 399"]
    assert pixels(ask.step(0)["huge"]).shape == (1500, 2000, 3)
    assert ask.step(0)["essay"].endswith("(980,000 more characters)")


@pytest.mark.parametrize("form", ["memmap", "tdz", "npz", "safetensors", "torchrl"])
def test_other_formats_show_the_same(path, tmp_path, form):
    with create(path) as store:
        for length in (4, 2, 3):
            store.extend(steps(length, reward=length))
    tdstore.export_data(path, tmp_path / "other", format=form)
    ours, other = Asker(path), Asker(tmp_path / "other")
    assert other("summary")["size"] == ours("summary")["size"]
    assert other("table")["rows"] == ours("table")["rows"]
    assert other("stretch", row=5)["is_at"] == {"episode": 4, "step": 1}
    assert other.step(7) == ours.step(7)
    for question, part in (("stretch", "plots"), ("histograms", "keys")):
        found, expected = (ask(question, episode=4)[part] for ask in (other, ours))
        assert sorted(found, key=str) == sorted(expected, key=str)


@pytest.mark.parametrize(
    ("name", "library"), [("a.hdf5", "h5py"), ("a.zarr", "zarr"), ("a.parquet", "pyarrow")]
)
def test_formats_that_python_reads_show_the_same(path, tmp_path, name, library):
    pytest.importorskip(library)
    with create(path) as store:
        for length in (4, 2, 3):
            store.extend(steps(length, reward=length))
    tdstore.export_data(path, tmp_path / name)
    ours, other = Asker(path), Asker(tmp_path / name)
    assert other("table")["rows"] == ours("table")["rows"]
    assert other.step(7).items() >= ours.step(7).items()
    assert other("histograms", find="obs")["keys"] == ours("histograms", find="obs")["keys"]


def test_a_lerobot_folder_shows_its_video_and_its_task(tmp_path):
    pytest.importorskip("av")
    pytest.importorskip("pyarrow")
    fixtures = Path(__file__).parents[1] / "formats" / "lerobot"
    expected, ask = np.load(fixtures / "v3.expected.npz"), Asker(fixtures / "v3")
    lengths = [row["length"] for row in ask("table", order="up")["rows"]]
    assert lengths == np.bincount(expected["episode_index"]).tolist()
    cameras = [camera["name"] for camera in ask("stretch", episode=lengths[0])["cameras"]]
    assert cameras
    for row in (sum(lengths) - 1, 1):
        shown = ask.step(row)
        assert shown["task"] == expected["task"][row]
        for name in cameras:
            frames = expected[name.replace("/", ".")].astype(int)
            errors = np.abs(frames - pixels(shown[name])).mean((1, 2, 3))
            assert errors[row] == errors.min() < 8


def test_weights_have_histograms_and_are_followed_when_saved_anew(tmp_path):
    file = tmp_path / "weights.npz"
    np.savez(file, weight=np.ones((3, 5)), bias=np.array([0, np.nan]), scale=np.float32(2))
    ask = Asker(file)
    assert not ask("curves")["has_episodes"]
    found = {key["name"]: (key["finite"], key["bad_rows"]) for key in ask("histograms")["keys"]}
    assert found == {"weight": (15, []), "bias": (1, [1]), "scale": (1, [])}
    np.savez(file, other=np.ones(2))
    assert [key["name"] for key in ask("summary")["keys"]] == ["other"]


def test_each_environment_of_a_checkpoint_has_its_own_episodes(tmp_path):
    data = pytest.importorskip("torchrl.data")
    import torch
    from tensordict import TensorDict

    reward = torch.arange(12.0).reshape(2, 6, 1)
    done = torch.tensor([[0, 0, 1, 0, 0, 1], [0, 1, 0, 0, 0, 1]]).bool()[..., None]
    obs = reward.repeat(1, 1, 2)
    obs[1, 3, 1] = torch.nan
    buffer = data.ReplayBuffer(storage=data.LazyTensorStorage(12, ndim=2))
    buffer.extend(TensorDict({"obs": obs, "next": {"reward": reward, "done": done}}, [2, 6]))
    buffer.dumps(tmp_path / "checkpoint")
    ask = Asker(tmp_path / "checkpoint")
    rows = ask("table", order="up")["rows"]
    assert [(row["id"], row["return"]) for row in rows] == [(0, 3), (1, 13), (5, 38), (6, 12)]
    assert unpack(ask("stretch", episode=5)["plots"][0]["values"]).tolist() == [8, 9, 10, 11]
    assert ask("histograms", find="obs")["keys"][0]["bad_rows"] == [7]
    assert ask("stretch", row=7)["is_at"] == {"episode": 5, "step": 1}
    assert ask.step(7)["obs"] == [9, "NaN"]


def test_a_store_is_resized_edited_and_replaced_while_it_is_read(path):
    """Each row holds its own id, so a read from a store that has been replaced would show."""
    failures, shown, is_done = [], [], threading.Event()

    def write(count):
        store.extend({"x": np.arange(count) + store.write_count, "done": np.ones(count, bool)})

    def read():
        while not is_done.is_set():
            try:
                start, stop = ask("summary")["ids"]
                ask("table"), ask("histograms", again=1)
                row = (start + stop) // 2
                assert ask.step(row)["x"] == [row]
                shown.append(row)
            except (tdstore.EvictedError, tdstore.BusyError):
                pass
            except Exception as error:
                failures.append(error)

    with create(path, capacity=64) as store:
        write(64)
        ask = Asker(path)
        reader = threading.Thread(target=read)
        reader.start()
        try:
            for round in range(8):
                store.resize(64 + round % 2)
                write(20)
                store.add_key("extra", 0)
                store.drop_key("extra")
                write(20)
        finally:
            is_done.set()
            reader.join()
    assert failures == [] and shown
    assert ask("summary")["ids"] == [319, 384]
    create(path, "w").close()
    assert str(path.parent) in Path("/proc/self/maps").read_text()
    ask.answers.forget_if_replaced()
    assert str(path.parent) not in Path("/proc/self/maps").read_text()


def test_an_answer_from_a_store_that_was_replaced_meanwhile_is_not_believed(path, monkeypatch):
    """After `add_key`, the old store and the new one share the file of `x`."""
    with create(path, capacity=4) as store:
        store.extend({"x": np.arange(4)})
        ask = Asker(path)
        assert ask.step(1)["x"] == [1]
        step = ask.answers.questions["step"]

        def overtaken_step(subject, query):
            if store.write_count == 4:
                store.add_key("extra", 0)
                store.extend({"x": np.arange(4, 8), "extra": np.zeros(4, int)})
                assert step(subject, query)["values"] == [("x", [5])]
            return step(subject, query)

        monkeypatch.setitem(ask.answers.questions, "step", overtaken_step)
        with pytest.raises(tdstore.EvictedError, match="row 1 "):
            ask.step(1)
