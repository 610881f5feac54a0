"""The manual's code runs as it stands, its links lead somewhere, and its reference is current."""

import dataclasses
import importlib
import re
import runpy
import subprocess

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from helpers import ROOT

import tdstore

README = ROOT / "README.md"
MANUAL = [README, *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("spec/*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "tools" / "reference.py"))


def torchrl_data():
    return pytest.importorskip("torchrl.data")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.mark.parametrize(
    "page",
    # The tests in ray_cluster/ give that page a cluster.
    [page for page in MANUAL if blocks(page, "python") and page.name != "ray.md"],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if re.search(r"^(from|import) (tdstore.)?torchrl", code, re.MULTILINE):
        torchrl_data()
    if "tdstore.minari" in code:
        pytest.importorskip("minari", "0.5.4")
    exec(code, {})
    assert list(tmp_path.iterdir())


def test_the_readmes_command_shows_the_store_that_its_code_made():
    exec(blocks(README, "python")[0], {})
    (command,) = re.findall(r"^tdstore .*", "".join(blocks(README, "sh")), re.MULTILINE)
    assert "500" in subprocess.check_output(command, shell=True, text=True, timeout=60)


def test_the_development_commands_that_pages_name_exist():
    usage = subprocess.check_output([ROOT / "tools" / "dev", "--help"], text=True, timeout=60)
    named = {name for page in PAGES for name in re.findall(r"tools/dev (\w+)", page.read_text())}
    assert {"demo", "test"} <= named <= set(re.search("{(.*?)}", usage)[1].split(","))


def vector_env():
    envs = gym.make_vec("CartPole-v1", 2)
    obs, _ = envs.reset(seed=0)
    with tdstore.open("buffer", "x", capacity=100_000) as earlier:
        flags = dict.fromkeys(["terminated", "truncated"], np.ones(2, bool))
        action = np.zeros(2, np.int64)
        earlier.extend(
            {"obs": obs, "action": action, "next_obs": obs, "reward": torch.ones(2), **flags}
        )
    resetting = np.array([False, True])
    return {
        "envs": envs,
        "obs": obs,
        "action": action,
        "resetting": resetting,
        "value": 1,
        "future": 1,
    }


def epochs():
    with tdstore.open("buffer", "x") as earlier:
        earlier.extend({"x": torch.arange(200)})
    seen = []
    return {"rank": 0, "world_size": 2, "epochs": 2, "train": seen.append, "seen": seen}


# For each of the page's changes: the program around it, and what must then hold.
MIGRATIONS = [
    (
        lambda: {"CAPACITY": 100, "PrioritizedSampler": torchrl_data().PrioritizedSampler},
        "buffer.store.capacity == 100",
    ),
    (
        lambda: {"CAPACITY": 100, "MyBuffer": torchrl_data().ReplayBuffer, "sampler": None},
        "buffer.storage.store.capacity == 100",
    ),
    (
        lambda: {"DQN": stable_baselines3.DQN, "env": "CartPole-v1"},
        "model.replay_buffer.n_steps == 3 and model.replay_buffer.store.path.name == 'buffer'",
    ),
    (vector_env, "len(store) == 3 and len(batch) == 128"),
    (
        lambda: {
            "rows": 10,
            "start": 2,
            "stop": 4,
            "image": torch.ones(2, 16, 16, dtype=torch.uint8),
            "label": [7, 8],
            "DataLoader": torch.utils.data.DataLoader,
        },
        "next(iter(loader))['label'].sum() == 15",
    ),
    (epochs, "[len(batch) for batch in seen] == [50] * 4"),
]


@pytest.mark.parametrize("number", range(len(MIGRATIONS)))
def test_a_migrations_new_lines_run(number):
    changes = dict(zip(blocks(ROOT / "docs" / "migration.md", "diff"), MIGRATIONS, strict=True))
    change, (program, result) = list(changes.items())[number]
    names = {"tdstore": tdstore, "torch": torch, **program()}
    exec("\n".join(line[1:] for line in change.splitlines() if not line.startswith("-")), names)
    assert eval(result, names)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken, listed = [], {README}
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!\w+://)([^#)]*)#?([^)]*)\)", prose(page)):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
            if page == README:
                listed.add(target)
    assert broken == []
    assert set(PAGES) <= listed


def test_the_reference_is_current():
    torchrl_data()
    assert REFERENCE["PAGE"].read_text() == REFERENCE["page"](), "run tools/dev reference"


def test_the_reference_has_every_public_name():
    torchrl_data()
    text, missing = REFERENCE["PAGE"].read_text(), []
    adapters = {"lerobot", "minari", "ray", "sb3", "torchrl"}
    assert {name for name in vars(tdstore) if name[0] != "_"} - adapters == set(tdstore.__all__)
    for module in map(importlib.import_module, ["tdstore", *(f"tdstore.{a}" for a in adapters)]):
        for name in module.__all__:
            value = getattr(module, name)
            if f"### {module.__name__}.{name}\n" not in text and f"| `{name}` |" not in text:
                missing.append(name)
            bases = [base for base in getattr(value, "__bases__", ()) if base.__name__[0] != "_"]
            is_record = hasattr(value, "_fields") or dataclasses.is_dataclass(value)
            if bases and not is_record:
                own = set(dir(value)) - {member for base in bases for member in dir(base)}
                missing += [
                    f"{name}.{member}"
                    for member in own
                    if member[0] != "_" and f"#### {name}.{member}\n" not in text
                ]
    # TorchRL reads these from a storage, though its own classes set them on the instance.
    assert set(missing) == {"Storage.device", "Storage.initialized"}
