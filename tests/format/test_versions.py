"""What a later release may write is refused by name, and left as it is."""

import fcntl
import json
import os
import pickle
import re
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import golden_writers
import pytest
import spec_reader
import torch
from golden_contents import GOLDEN, STORES, encoded_row, pair_row
from golden_writers import batch_of, create, to_tensordict
from helpers import files_of
from test_golden import copy_of
from through_product import contents_of
from xxhash import xxh3_64_intdigest as xxh3

import tdstore

NEWER = (
    r"manifest.json.*(format version 3, and this release reads up to 2|"
    r"uses the feature 'teleporting', which this release does not know); upgrade tdstore"
)
UNKNOWN_FEATURE = {"version": 2, "features": ["hiding", "teleporting"], "revision": 2}


def edit(file, change):
    """Returns the new checksum."""
    members = json.loads(file.read_bytes())
    change(members)
    checksum = spec_reader.json_checksum(json.dumps(members))
    file.write_text(json.dumps(members | {"checksum": f"{checksum:016x}"}))
    return checksum


@pytest.fixture(params=["as version 1", "with nothing else that version 1 knows", "a feature"])
def newer(request, path):
    folder = copy_of("episodes", path) / ".tdstore"
    members = UNKNOWN_FEATURE if request.param == "a feature" else {"version": 3}
    edit(folder / "manifest.json", lambda manifest: manifest.update(members))
    if request.param.startswith("with nothing"):
        for file in folder.iterdir():
            file.unlink()
        (folder / "manifest.json").write_text('{"version": 3}')
    copy_of("episodes", path.parent / "other")
    tdstore.save(batch_of(pair_row, [0]), path.parent / "save")
    before = files_of(path.parent)
    yield path
    assert files_of(path.parent) == before


def test_python_refuses_a_newer_store(newer):
    other, out = newer.parent / "other", newer.parent / "out"
    row = to_tensordict(pair_row(0))
    for call in (
        *(lambda mode=mode: tdstore.open(newer, mode) for mode in ("r", "r+", "a", "w")),
        lambda: tdstore.load(newer),
        lambda: tdstore.save(row, newer),
        lambda: tdstore.verify(newer),
        lambda: tdstore.recover(newer, out),
        lambda: tdstore.recover(other, newer, overwrite=True),
        lambda: tdstore.open(other).snapshot(newer, overwrite=True),
        lambda: tdstore.import_data(newer, out),
        lambda: tdstore.import_data(newer.parent / "save", newer, overwrite=True),
        lambda: tdstore.export_data(newer, out),
        lambda: tdstore.Params(newer).load(),
        lambda: tdstore.Params(newer).publish(row),
        lambda: tdstore.torchrl.ReplayBuffer(newer),
    ):
        with pytest.raises(tdstore.UnsupportedError, match=NEWER):
            call()
    with pytest.raises(spec_reader.Refused, match=r"version 3|feature teleporting"):
        spec_reader.Store(newer)


def test_every_verb_refuses_a_newer_store(newer):
    def tdstore_command(*words):
        command = ["tdstore", *words]
        return subprocess.run(command, cwd=newer.parent, capture_output=True, text=True, timeout=20)

    listing = tdstore_command("--help").stdout.split("Subcommands:")[1].split("\n\n")[0]
    verbs = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    copying = ("import", "export", "snapshot", "recover")
    assert {"info", "diff", *copying} < set(verbs)
    seconds = {"diff": ["other"]} | {verb: ["out"] for verb in copying}
    seconds |= {verb: ["--ids", "3"] for verb in ("hide", "unhide")}
    for words in (
        *([verb, "buffer", *seconds.get(verb, [])] for verb in verbs),
        *([verb, "save" if verb == "import" else "other", "buffer", "--force"] for verb in copying),
        ["diff", "other", "buffer"],
    ):
        result = tdstore_command(*words)
        assert (result.returncode, result.stdout) == (2, ""), words
        assert re.search(NEWER, result.stderr), words


def test_members_and_files_that_a_later_release_adds_within_version_1_are_passed_over(path):
    folder = copy_of("episodes", path) / ".tdstore"
    for name in ("manifest.json", "attrs.json"):
        edit(folder / name, lambda members: members.update(hint={"for": "a later release"}))
    (folder / "later.cache").write_text("derived")
    with tdstore.open(path, "r+") as store:
        assert contents_of(store) == STORES["episodes"].contents()
        assert store.verify().ok


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda entry: entry.update(kind="sparse"), "sparse"),
        (lambda entry: entry.update(dtype="torch.float6"), "torch.float6"),
        (lambda entry: entry.update(scale=0.5), "scale"),
        (lambda entry: entry["encoding"].update(delta=True), "delta"),
    ],
)
def test_a_key_that_is_stored_in_an_unknown_way_is_refused_by_name(change, named, path):
    folder = copy_of("encoded", path) / ".tdstore"
    tokens = spec_reader.Store(path).keys.index(("tokens",))
    schema_id = edit(folder / "schema.json", lambda schema: change(schema["entries"][tokens]))
    record = bytearray((folder / "commit").read_bytes()[:96])
    struct.pack_into("<Q", record, 56, schema_id)
    (folder / "commit").write_bytes((record + struct.pack("<Q", xxh3(record))).ljust(4096) * 2)
    before = files_of(path)
    for call in (
        lambda: tdstore.open(path)[0],
        lambda: tdstore.open(path, "r+").add(to_tensordict(encoded_row(0))),
        lambda: tdstore.open(path, "r+").attrs.update(seed=1),
        lambda: tdstore.verify(path),
        lambda: tdstore.recover(path, path.parent / "out"),
    ):
        with pytest.raises(tdstore.UnsupportedError, match=f"'tokens'.*'{named}'.*upgrade"):
            call()
    assert files_of(path) == before


def test_a_declared_dtype_that_is_unknown_is_not_taken_for_damage(path):
    declared = [{"key": ["a"], "dtype": "torch.float6"}]
    manifest = copy_of("episodes", path) / ".tdstore" / "manifest.json"
    edit(manifest, lambda members: members.update(dtypes=declared))
    before = files_of(path)
    for mode in ("r", "r+", "w"):
        with pytest.raises(tdstore.UnsupportedError, match=r"'a'.*'torch.float6'.*upgrade"):
            tdstore.open(path, mode)
    assert files_of(path) == before


def word(value):
    """A word of the run-time file."""
    check = 0
    for byte in value.to_bytes(7, "little"):
        check ^= byte
    return struct.pack("<Q", value << 8 | check)


def test_the_run_time_file_has_the_size_and_the_stamp_that_every_release_expects(path):
    def identity(file):
        text = subprocess.check_output(["stat", "--format=%.9W", file], text=True)
        seconds, nanoseconds = map(int, re.findall(r"\d+", text))
        return xxh3(
            struct.pack("<4Q", 0 if seconds else device, file.stat().st_ino, seconds, nanoseconds)
        )

    live = path / ".tdstore" / "live"
    with create(path, 4, pair_row, range(3)):
        device = os.major(live.stat().st_dev) << 32 | os.minor(live.stat().st_dev)
        seed = xxh3(struct.pack("<3Q", identity(path), identity(live), device))
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
        assert live.read_bytes()[8:16] == word(xxh3(boot, seed) % 2**56)
        assert live.stat().st_size == 4096


def test_attached_handles_refuse_a_feature_that_a_later_release_declares_beside_them(path):
    revision_word = 1024 + 21 * 8
    store = create(path, 4, pair_row, range(3))
    store.hide(0)
    reader = tdstore.open(path)
    sampler = tdstore.UniformSampler(reader, 2)
    edit(path / ".tdstore" / "manifest.json", lambda members: members.update(UNKNOWN_FEATURE))
    with open(path / ".tdstore" / "live", "r+b") as live:
        live.seek(revision_word)
        assert live.read(8) == word(2)
        live.seek(revision_word)
        live.write(word(4))
    row = to_tensordict(pair_row(3))
    for call in (
        sampler.sample,
        lambda: reader.get([1]),
        lambda: store.add(row),
        lambda: store.update([1], row.unsqueeze(0)),
        lambda: store.update_priority(1, 2.0),
        lambda: store.unhide(0),
        lambda: store.attrs.update(seed=1),
        store.flush,
        store.close,
    ):
        with pytest.raises(tdstore.UnsupportedError, match=NEWER):
            call()
    reader.close()


def change_layout(path):
    with open(path / ".tdstore" / "live", "r+b") as live:
        live.seek(16)
        live.write(word(255 * 4096))


@contextmanager
def handle_of_another_release(path, writable):
    """Its locks, as spec/protocols.md fixes them for all releases."""
    with open(path / ".tdstore" / "commit", "rb") as commit:
        for byte in (2, 2**29 + 2 * 255 * 4096 + writable, *[1] * writable):
            lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0)
            fcntl.fcntl(commit, fcntl.F_OFD_SETLK, lock)
        yield


def test_releases_with_other_run_time_layouts_share_a_store_only_to_read(path):
    create(path, 4, pair_row, range(3)).close()
    before = files_of(path)
    for theirs_writes, mode in [(True, "r"), (True, "r+"), (False, "r+")]:
        with (
            handle_of_another_release(path, theirs_writes),
            pytest.raises(tdstore.BusyError, match="is open in another release of tdstore"),
        ):
            tdstore.open(path, mode)
    assert files_of(path) == before
    change_layout(path)
    with handle_of_another_release(path, False), tdstore.open(path) as store:
        assert (store[:] == batch_of(pair_row, range(3))).all()
    with tdstore.open(path, "r+") as store:
        assert store.add(to_tensordict(pair_row(3))) == 3 and store.recovery is None


def test_rows_that_only_another_release_can_find_after_its_kill_are_not_dropped(path):
    golden_writers.killed_updating(path)
    change_layout(path)
    before = files_of(path)
    for mode in ("r", "r+"):
        with pytest.raises(tdstore.UnsupportedError, match=r"another release.*remove .*live"):
            tdstore.open(path, mode)
    assert files_of(path) == before
    assert tdstore.recover(path, path.parent / "saved").rows == 6
    (path / ".tdstore" / "live").unlink()
    with tdstore.open(path, "r+") as store:
        assert contents_of(store) == STORES["killed_updating"].contents()


def test_newer_saved_states_are_refused(path):
    from torchrl.data import PrioritizedSampler

    def refusal(what):
        message = f"{what}.* version 2, and this release reads up to 1; upgrade tdstore"
        return pytest.raises(tdstore.UnsupportedError, match=message)

    with create(path, 4, pair_row, range(3)) as store:
        sampler = tdstore.UniformSampler(store, 2)
        with refusal("sampler's state"):
            sampler.load_state_dict({"version": 2, "other": "keys"})
        store.attrs["torchrl"] = {"version": 2}
    with refusal("'torchrl'"):
        len(tdstore.torchrl.Storage(path, 4))

    dump = copy_of("torchrl_dumps", path.parent / "dump")
    (dump / "sampler" / "sampler_metadata.json").write_text('{"version": 2}')
    buffer = golden_writers.torchrl_buffer(PrioritizedSampler(6, alpha=1, beta=1))
    with buffer, refusal("sampler's state"):
        buffer.loads(dump)

    saved = pickle.loads((GOLDEN / "sb3_pickle" / "buffer.pkl").read_bytes())
    with refusal("saved buffer"):
        saved.__setstate__(saved.__getstate__() | {"version": 2})
    saved.close()


def test_no_descriptor_of_a_store_reaches_a_program_that_its_process_starts(path):
    """LMDB opens its data file without close-on-exec."""
    with create(path, 4, pair_row, range(3)) as writer, tdstore.open(path) as reader:
        assert torch.equal(reader[0]["a"], writer[0]["a"])
        listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)
    assert "/proc/" in listing and str(path) not in listing
