"""dedup, frame_stack and compress."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import flip_bit, running
from hypothesis import given
from hypothesis import strategies as st

import tdstore

FRAME = 84 * 84
SHARED = {"dedup": ["pixels"], "frame_stack": {"pixels": 4}}


def disk_bytes(path):
    return sum(file.stat().st_blocks * 512 for file in path.rglob("*"))


def segment_bytes(path):
    return sum(file.stat().st_size for file in path.glob(".tdstore/segment.*"))


def frame(number):
    return np.random.default_rng(number).integers(256, size=(84, 84), dtype=np.uint8)


def transitions(start, stop):
    frames = np.stack([frame(number) for number in range(start, stop + 4)])
    stacks = np.stack([frames[i : i + 4] for i in range(stop - start + 1)])
    return {"number": np.arange(start, stop), "pixels": stacks[:-1], "next": {"pixels": stacks[1:]}}


def assert_exact(batch):
    for row in batch.reshape(-1):
        expected = transitions(int(row["number"]), int(row["number"]) + 1)
        assert np.array_equal(row["pixels"], expected["pixels"][0])
        assert np.array_equal(row["next", "pixels"], expected["next"]["pixels"][0])


def test_real_atari_frames_are_exact_after_ten_wraps_and_disk_use_levels_off(tmp_path):
    gym.register_envs(ale_py)
    env = gym.make("ALE/Pong-v5", frameskip=1, obs_type="grayscale", max_episode_steps=170)
    env = gym.wrappers.TransformObservation(
        env,
        lambda screen: screen[26:194:2, ::2].repeat(2, 1)[:, :84].copy(),
        gym.spaces.Box(0, 255, (84, 84), np.uint8),
    )
    env = gym.wrappers.FrameStackObservation(env, 4)
    env.action_space.seed(0)
    paths = [tmp_path / name for name in ("plain", "shared", "compressed")]
    options = [{}, SHARED, SHARED | {"compress": ["pixels"]}]
    stores = [
        tdstore.open(path, "x", capacity=400, **more)
        for path, more in zip(paths, options, strict=True)
    ]
    sizes = []
    pixels, _ = env.reset(seed=0)
    for step in range(1, 4401):
        after, _, terminated, truncated, _ = env.step(env.action_space.sample())
        for store in stores:
            store.add(
                {"pixels": pixels, "next": {"pixels": after, "done": terminated or truncated}}
            )
        pixels = env.reset()[0] if terminated or truncated else after
        if step % 400 == 0:
            assert all((store[:] == stores[0][:]).all() for store in stores[1:])
            sizes.append(list(map(disk_bytes, paths)))
    assert (np.max(sizes, 0) < 1.3 * np.max(sizes[:4], 0)).all()
    assert np.max(sizes, 0)[1] < 1.15 * FRAME * 400
    assert np.max(sizes, 0)[2] < 1000 * 400
    assert all(store.verify().ok for store in stores)


@pytest.mark.parametrize("size", [1, 100])
def test_the_final_observation_at_a_time_limit_is_kept(path, size):
    with tdstore.open(path, "x", dedup={"obs": "next_obs"}) as store:
        for obs, after, done in [(0, 1, False), (1, 2, False), (2, 3, True), (100, 101, False)]:
            store.add(
                {
                    "obs": torch.full((size,), obs),
                    "next_obs": torch.full((size,), after),
                    "done": done,
                }
            )
        assert store[:]["next_obs"][:, 0].tolist() == [1, 2, 3, 101]
        assert store[:]["obs"][:, 0].tolist() == [0, 1, 2, 100]


@given(
    st.lists(st.lists(st.integers(0, 5), min_size=6, max_size=6), min_size=1, max_size=30),
    st.booleans(),
)
def test_data_that_follows_no_pattern_comes_back_bit_for_bit(choices, compress):
    # Zeros of either sign, and NaNs that differ in their bits, are equal only as numbers.
    frames = torch.tensor([0, -(2**31), 0x7FC00000, 0x7FC00001, 7, 8], dtype=torch.int32)[
        :, None
    ].repeat(1, 3000)
    frames[5, -1] = 9
    data = frames[torch.tensor(choices)]
    options = {"dedup": ["x"], "frame_stack": {"x": 3}, "compress": ["x"] * compress}
    with tdstore.temporary(7, **options) as store:
        for rows in data.view(torch.float32).split(3):
            store.extend({"x": rows[:, :3], "next": {"x": rows[:, 3:]}})
        stored = torch.cat([store[:]["x"], store[:]["next", "x"]], 1)
        assert torch.equal(stored.view(torch.int32), data[-7:])


def test_interleaved_envs_take_about_one_frame_each_even_if_it_does_not_compress(path):
    with tdstore.open(path, "x", capacity=2000, compress=["pixels"], **SHARED) as store:
        envs = [transitions(env * 1000, env * 1000 + 330) for env in range(8)]
        for step in range(330):
            for env in envs:
                store.add(
                    {
                        "number": env["number"][step],
                        "pixels": env["pixels"][step],
                        "next": {"pixels": env["next"]["pixels"][step]},
                    }
                )
        assert_exact(store.sample(20))
        usage = store.usage()
        assert usage["pixels"].logical_bytes == 2000 * 4 * FRAME
        assert (
            usage["pixels"].stored_bytes + usage["next", "pixels"].stored_bytes
            < 1.03 * FRAME * 2000
        )
        assert disk_bytes(path) < 1.15 * FRAME * 2000


def test_space_comes_back_when_a_stream_goes_idle_a_frame_never_changes_or_a_reader_lingers(path):
    with tdstore.open(path, "x", capacity=64, **SHARED) as store:
        store.extend(transitions(0, 10), stream=1)
        reader = tdstore.open(path)
        assert_exact(reader[:])
        lingering = (path / ".tdstore" / "segment.0").open("rb")
        for start in range(100, 1100, 10):
            batch = transitions(start, start + 10)
            batch["pixels"][:, 0] = frame(0)
            store.extend(batch)
        assert segment_bytes(path) < (64 + 32 + 20) * FRAME
        with lingering:
            assert not lingering.read().strip(b"\0")
        store.extend(transitions(10, 74), stream=1)
        assert_exact(reader[:])
        assert segment_bytes(path) < 85 * FRAME
        store.clear()
        assert segment_bytes(path) == 0


def test_several_writers_beside_every_sampler(path, tmp_path):
    store = tdstore.open(path, "x", capacity=64, end_keys=[], compress=["pixels"], **SHARED)
    store.extend(transitions(0, 8))

    def write(first):
        for start in range(first, first + 600, 4):
            store.extend(transitions(start, start + 4))

    samplers = [
        tdstore.PrioritizedSampler(store, 4),
        tdstore.SliceSampler(store, 2, 3),
        tdstore.UniformSampler(store, 4, replacement=False),
    ]
    with running(write, (1000,), (2000,), (3000,)) as writers:
        while any(writer.is_alive() for writer in writers):
            for batch in (store[:3], *(sampler.sample() for sampler in samplers)):
                assert_exact(batch)
            store.snapshot(tmp_path / "copy", overwrite=True)
    assert_exact(tdstore.open(tmp_path / "copy")[:])
    assert store.verify().ok


def test_a_flipped_bit_in_a_shared_frame_is_found_in_every_row_that_has_it(path, tmp_path):
    with tdstore.open(path, "x", **SHARED) as store:
        store.extend(transitions(0, 12))
    flip_bit(path / ".tdstore" / "segment.0", 6 * FRAME)
    found = [(problem.key, problem.ids) for problem in tdstore.verify(path).problems]
    assert found == [("pixels", range(3, 7)), (("next", "pixels"), range(2, 6))]
    with pytest.raises(tdstore.CorruptError, match="pixels"):
        tdstore.open(path).snapshot(tmp_path / "copy")
    assert tdstore.recover(path, tmp_path / "saved").dropped == [range(2, 7)]
    assert_exact(tdstore.open(tmp_path / "saved")[:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_stack": {"pixels": 3}}, r"3 frames for key 'pixels'.*\[4, 84, 84\]"),
        ({"frame_stack": {"pixels": 0}}, "0 frames"),
        ({"frame_stack": {"pixels": 4}, "ragged": ["pixels"]}, "vary in size"),
        ({"dedup": ["number"]}, "next/number.*name the pair"),
        ({"compress": ["pixel"]}, "compress=.*'pixel'"),
    ],
)
def test_declarations_that_do_not_fit_the_first_write_leave_no_schema(path, options, message):
    with tdstore.open(path, "x", **options) as store:
        with pytest.raises(tdstore.SchemaError, match=message):
            store.extend(transitions(0, 2))
        assert store.schema is None


def test_reopening_needs_no_options_and_refuses_others(path):
    with tdstore.open(path, "x", **SHARED) as store:
        store.extend(transitions(0, 2))
    assert_exact(
        tdstore.open(path, dedup={"pixels": ("next", "pixels")}, frame_stack={"pixels": 4})[:]
    )
    for options in ({"frame_stack": {"pixels": 2}}, {"compress": ["pixels"]}):
        with pytest.raises(tdstore.SchemaError, match=next(iter(options))):
            tdstore.open(path, **options)


def test_damaged_references_never_free_the_pieces_of_whole_rows(path):
    with tdstore.open(path, "x", capacity=640, ragged=["x"]) as store:
        store.extend({"x": [[number] * 100 for number in range(640)]})
        with (path / ".tdstore" / "references.1").open("r+b") as references:
            references.seek(10 * 24)
            references.write(bytes(3 * 24))
        store.extend({"x": [[0]] * 10})
        assert store.get([13])["x"].values().tolist() == [13] * 100
