import pytest
import torch
from steps import assert_fits, steps, write_episodes
from tensordict import TensorDict

import tdstore
from tdstore import PrioritizedSampler, UniformSampler


def everything(store, **options):
    return UniformSampler(store, 10_000, replacement=False, shuffle=False, **options).sample()


@pytest.mark.parametrize("n", [1, 2, 5])
def test_values_agree_with_torchrl(path, n):
    generator = torch.manual_seed(0)
    done = torch.rand(3, 60, 1, generator=generator) < 0.15
    done[:, -1] = True
    after = {
        "obs": torch.randn(3, 60, 4),
        "reward": torch.randn(3, 60, 1),
        "done": done,
        "terminated": done & (torch.rand(3, 60, 1) < 0.5),
    }
    data = TensorDict({"obs": torch.randn(3, 60, 4), "next": after}, [3, 60])
    store = tdstore.open(path, "x")
    for step in data.unbind(1):
        store.extend_streams(step)
    ours = everything(store, n_step=n, gamma=0.9).reshape(60, 3).permute(1, 0)
    theirs = pytest.importorskip("torchrl.data").MultiStep(0.9, n)(data)
    for key in ("obs", ("next", "obs"), ("next", "reward"), "gamma", "steps_to_next_obs"):
        torch.testing.assert_close(ours[key], theirs[key])
    last = (torch.arange(60) + ours["steps_to_next_obs"] - 1)[..., None]
    for flag in ("done", "terminated"):
        assert torch.equal(ours["next", flag], data["next", flag].gather(1, last))


def test_it_bootstraps_through_truncation_and_stops_at_termination(path):
    store = tdstore.open(path, "x")
    episode = steps(0, 0, 5).set(("next", "terminated"), torch.arange(5)[:, None] == 1)
    store.add_episode(episode)
    batch = everything(store, n_step=3, gamma=0.5)
    assert batch["steps_to_next_obs"].tolist() == [2, 1, 3, 2, 1]
    assert batch["gamma"].tolist() == [0.25, 0.5, 0.125, 0.25, 0.5]
    assert batch["next", "reward"].flatten().tolist() == [2, 2, 6.25, 6.5, 5]
    assert batch["next", "terminated"].flatten().tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("kind", [UniformSampler, PrioritizedSampler])
def test_rows_whose_future_is_unwritten_are_skipped_until_their_episode_ends(path, kind):
    store = tdstore.open(path, "x")
    for stream in range(300):
        store.extend(steps(stream, 0, 2), stream=stream, priority=1e9)
    sampler = kind(tdstore.open(path), 8000, n_step=3, seed=0)
    with pytest.raises(tdstore.EmptyError, match="3 steps of its episode"):
        sampler.sample()
    store.extend(steps(0, 2, 3), stream=0)
    store.end_episode(1)
    assert_fits(sampler.sample()["index"], dict.fromkeys([0, 2, 3], 1))
    store.close()
    assert len(set(sampler.sample()["index"].tolist())) > 590


def test_other_layouts_and_dtypes(path):
    store = tdstore.open(path, "x", end_keys=["over"])
    number = torch.arange(4)
    store.extend(
        {"s": number, "s2": number + 1, "r": number[:, None].repeat(1, 2), "over": number == 3}
    )
    with pytest.raises(tdstore.SchemaError, match="reward_key="):
        everything(store, n_step=2)
    with pytest.raises(tdstore.SchemaError, match="next_keys="):
        everything(store, n_step=2, reward_key="r")
    batch = everything(
        store, n_step=2, gamma=0.5, reward_key="r", next_keys=["s2"], terminated_key="over"
    )
    assert batch["r"].tolist() == [[0.5, 0.5], [2, 2], [3.5, 3.5], [3, 3]]
    assert (batch["s"].tolist(), batch["s2"].tolist()) == ([0, 1, 2, 3], [2, 3, 4, 4])
    assert batch["over"].tolist() == [False, False, True, True]


def test_the_flat_layout_needs_no_options_and_keys_can_be_chosen(path):
    store = tdstore.open(path, "x")
    number = torch.arange(3)
    flat = {"obs": number, "next_obs": number + 1, "reward": number.double(), "done": number == 2}
    store.extend(flat)
    batch = everything(store, n_step=3, gamma=1)
    assert (batch["next_obs"].tolist(), batch["reward"].tolist()) == ([3, 3, 3], [3, 3, 2])
    assert batch["reward"].dtype == torch.float64
    assert set(everything(store, n_step=3, keys=["obs"], gamma_key=None).keys()) == {
        "obs",
        "index",
        "steps_to_next_obs",
    }


def test_an_updated_reward_counts(path):
    store = tdstore.open(path, "x")
    write_episodes(store, [2])
    store.update([1], {"next": {"reward": torch.tensor([[10.0]])}})
    assert everything(store, n_step=2, gamma=1)["next", "reward"].flatten().tolist() == [11, 10]


def test_a_terminated_step_needs_no_future_in_an_open_episode(path):
    store = tdstore.open(path, "x", episode_key="name", end_keys=[])
    store.extend(steps(0, 0, 4, done=True))
    batch = everything(store, n_step=3, terminated_key=("next", "done"))
    assert batch["steps_to_next_obs"].tolist() == [3, 3, 2, 1]


def one_episode(store, flag):
    steps = torch.arange(5.0)
    store.add_episode({"obs": steps, "next_obs": steps + 1, "reward": steps, flag: steps == 4})


def in_order(store, **options):
    return tdstore.UniformSampler(store, 5, replacement=False, shuffle=False, n_step=3, **options)


@pytest.mark.parametrize("flag", ["terminals", "terminations", "dones", "timeouts", "truncations"])
def test_the_usual_names_of_other_libraries_come_from_the_last_step(path, flag):
    with tdstore.open(path, "x") as store:
        one_episode(store, flag)
        batch = in_order(store).sample()
    assert batch["next_obs"].tolist() == [3, 4, 5, 5, 5]
    assert batch[flag].tolist() == [False, False, True, True, True]


def test_a_flag_with_an_unknown_name_draws_a_warning_whose_advice_works(path):
    with tdstore.open(path, "x") as store:
        one_episode(store, "game_over")
        with pytest.warns(tdstore.StoreWarning, match=r"'game_over'.*terminated_key="):
            in_order(store)
        batch = in_order(store, terminated_key="game_over").sample()
    assert batch["game_over"].tolist() == [False, False, True, True, True]


def test_episodes_that_only_their_writer_can_end_draw_a_warning_whose_advice_works(path):
    steps = torch.arange(5.0)
    with tdstore.open(path, "x", episode_key="run") as store:
        store.extend({"obs": steps, "next_obs": steps + 1, "reward": steps, "run": steps > 9})
        with pytest.warns(tdstore.StoreWarning, match=r"last 2 steps.*end_episode"):
            assert in_order(store).sample()["obs"].tolist() == [0, 1, 2]
        store.end_episode()
        assert in_order(store).sample()["obs"].tolist() == [0, 1, 2, 3, 4]


def test_other_keys_of_those_names_change_nothing(path):
    steps = torch.arange(5.0)
    agents = torch.stack([steps >= 0, steps == 4], 1)
    after = {"obs": steps + 1, "reward": steps, "done": steps == 4, "terminations": agents}
    with tdstore.open(path, "x") as store:
        store.extend({"obs": steps, "terminals": steps == 0, "timeouts": steps, "next": after})
        batch = in_order(store).sample()
    assert batch["next", "obs"].tolist() == [3, 4, 5, 5, 5]
    assert batch["timeouts"].tolist() == batch["obs"].tolist() == steps.tolist()
