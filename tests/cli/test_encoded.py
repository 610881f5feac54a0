"""Every verb on ragged, text, deduplicated and compressed keys."""

import json

import numpy as np
import pytest
import torch
from command import cli, cli_json, refusal
from helpers import FIXTURES, contents, raw_bytes, skip_archives_of_old_tensordict
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack

import tdstore

FRAMES = torch.randint(256, (14, 16, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
STACKS = FRAMES.unfold(0, 4, 1).movedim(-1, 1)
TOKENS = [torch.arange(float(n % 3)) + n for n in range(10)]
LABELS = ["é\n", None, {"ok": [1, 2.5]}, 7, "x"] * 2


@pytest.fixture
def store(path):
    """Rows 2 to 9 of ten."""
    options = {"ragged": ["tokens"], "dedup": ["pixels"], "frame_stack": {"pixels": 4}}
    with tdstore.open(path, "x", capacity=8, compress=["pixels"], **options) as store:
        for n in range(10):
            row = {"pixels": STACKS[n], "tokens": TOKENS[n], "label": NonTensorData(LABELS[n])}
            store.add(row | {"next": {"pixels": STACKS[n + 1]}})
        yield store


def test_looking(store, tmp_path):
    listed = {entry["key"]: entry for entry in cli_json("info", store.path)["keys"]}
    assert [listed[key]["kind"] for key in ("tokens", "label")] == ["ragged", "non-tensor"]
    assert (listed["tokens"]["bytes"], listed["pixels"]["bytes"]) == (4 * 8, 8 * 4 * 256)
    assert listed["pixels"]["stored_bytes"] == store.usage()["pixels"].stored_bytes < 4 * 4 * 256
    assert "8.2 kB, stored as" in cli("info", store.path).stdout
    assert "STORED" in cli("ls", store.path).stdout
    shown = cli_json("show", store.path, "-r", ":")["data"]
    assert (shown["label"], shown["tokens"]) == (LABELS[2:], [t.tolist() for t in TOKENS[2:]])
    assert shown["next/pixels"] == STACKS[3:].tolist()
    stats = {entry["key"]: entry for entry in cli_json("stats", store.path)["keys"]}
    assert stats["tokens"]["mean"] == pytest.approx(torch.cat(TOKENS[2:]).mean())
    assert stats["pixels"]["mean"] == pytest.approx(STACKS[2:10].double().mean())
    assert len(cli_json("show", store.path, "--png", tmp_path / "sheet.png")["keys"]) == 2


@pytest.mark.parametrize("suffix", ["", ".tdz"])
def test_an_export_decodes_and_an_import_encodes_again(store, tmp_path, suffix):
    skip_archives_of_old_tensordict(suffix)
    out, again = tmp_path / f"out{suffix}", tmp_path / "again"
    cli("export", store.path, out)
    loaded = TensorDict.load_memmap(out)
    assert (loaded["label"], loaded["next", "pixels"].equal(STACKS[3:])) == (LABELS[2:], True)
    assert raw_bytes(loaded["tokens"]) == raw_bytes(torch.cat(TOKENS[2:]))
    cli("import", out, again, "--dedup", "pixels", "--frame-stack", "pixels=4")
    assert cli("diff", store.path, again).stdout == "same: 4 keys and 8 rows\n"
    assert sum(key.stored_bytes for key in tdstore.open(again).usage().values()) < 6000
    cli("diff", out, store.path)


def test_formats_that_hold_less(store, tmp_path):
    assert "'tokens'" in refusal("export", store.path, tmp_path / "out.npz")
    assert "'label'" in refusal("export", store.path, tmp_path / "out.npz", "-x", "tokens")
    cli("export", store.path, tmp_path / "out.npz", "-x", "tokens", "label")
    assert np.array_equal(np.load(tmp_path / "out.npz")["pixels"], STACKS[2:10])
    cli("export", store.path, tmp_path / "out.jsonl", "-k", "tokens", "label")
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert list(lines) == [{"tokens": TOKENS[n].tolist(), "label": LABELS[n]} for n in range(2, 10)]


def test_bytes_are_shown_and_compared_but_not_exported(store, tmp_path):
    store.snapshot(tmp_path / "other")
    row = store[0].to_dict()
    store.add(row | {"label": b"\x00\xff"})
    with tdstore.open(tmp_path / "other", "r+") as other:
        other.add(row | {"label": b"\x00\xfe"})
    assert cli_json("show", store.path, "-r", "-1")["data"]["label"] == [{"bytes": "00ff"}]
    (found,) = cli_json("diff", store.path, tmp_path / "other", status=1)["differences"]
    assert (found["key"], found["first_row"]) == ("label", 7)
    for name in ("out", "out.jsonl"):
        assert "'label'" in refusal("export", store.path, tmp_path / name)
        assert not (tmp_path / name).exists()


@pytest.mark.parametrize("form", ["npz", "safetensors", "torchrl"])
def test_only_formats_that_would_take_a_key_are_recommended(path, tmp_path, form):
    with tdstore.open(path, "x") as store:
        for blob in ("text at first", b"\x00"):
            agents = lazy_stack([TensorDict(seen=torch.ones(n)) for n in (1, 2)])
            store.add({"blob": blob, "text": "fine"})
            with tdstore.open(tmp_path / "agents", "a", ragged=["seen"]) as other:
                other.add(agents)
    for source, key in ((path, "blob"), (path, "text"), (tmp_path / "agents", "seen")):
        command = ["export", source, tmp_path / "out", "--keys", key, "--format"]
        message = refusal(*command, form).replace(str(tmp_path), "")
        for other in ("memmap", "tdz", "jsonl"):
            works = other in message
            out = tmp_path / f"{key}-{other}"
            cli(*command[:2], out, *command[3:], other, status=0 if works else 2)


def test_several_pieces_in_a_row(path, tmp_path):
    pieces = [[[1.0], [2.0, 3.0]], [[], [float("nan")]]]
    agents = [
        [TensorDict({"seen": torch.tensor(piece), "said": f"{len(piece)}"}) for piece in row]
        for row in pieces
    ]
    with tdstore.open(path, "x", ragged=["seen"]) as store:
        for row in agents:
            store.add(lazy_stack(row))
    shown = cli_json("show", path)["data"]
    assert shown == {"seen": [pieces[0], [[], ["NaN"]]], "said": [["1", "2"], ["0", "1"]]}
    assert cli_json("stats", path)["keys"][0]["first_bad_row"] == 1
    assert "'seen'" in refusal("export", path, tmp_path / "out")
    cli("export", path, tmp_path / "out", "-k", "said")
    cli("import", tmp_path / "out", tmp_path / "again")
    cli("diff", path, tmp_path / "again", "-k", "said")


def test_what_stock_tensordict_and_numpy_write_is_imported(tmp_path, path):
    rows = [TensorDict({"x": tokens, "n": torch.tensor(len(tokens))}) for tokens in TOKENS[1:4]]
    data = {"words": NonTensorStack("a", "é", "c"), "task": "one", "stack": lazy_stack(rows)}
    TensorDict(data, [3]).memmap(tmp_path / "in")
    cli("import", tmp_path / "in", path)
    stored = tdstore.open(path)[:]
    assert (stored["words"], stored["task"]) == (["a", "é", "c"], ["one"] * 3)
    assert stored["stack", "n"].tolist() == [1, 2, 0]
    assert contents(stored["stack", "x"]) == contents(torch.nested.nested_tensor(TOKENS[1:4]))
    cli("diff", tmp_path / "in", path)
    cli("diff", path, tmp_path / "in")

    jagged = torch.nested.nested_tensor(TOKENS[1:4], layout=torch.jagged)
    TensorDict({"x": jagged}, [3]).consolidate(tmp_path / "file")
    np.savez(tmp_path / "in.npz", x=np.array(["a", "世"]), name="run")
    for name, wanted in (("file", [t.tolist() for t in TOKENS[1:4]]), ("in.npz", ["a", "世"])):
        cli("import", tmp_path / name, path, "--force")
        assert cli_json("show", path)["data"]["x"] == wanted
    assert "'blob'" in refusal("import", FIXTURES / "nontensor_pickle", tmp_path / "no")
