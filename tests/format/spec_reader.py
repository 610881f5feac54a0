"""A second reader of stores, written from spec/ alone. It must never import tdstore or torch."""

import io
import itertools
import json
import math
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import lmdb
import numpy as np
import zstandard
from PIL import Image
from xxhash import xxh3_64_intdigest as xxh3

DTYPES = {
    1: "bool uint8 int8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu "
    "float8_e5m3fnu float4_e2m1fn_x2 bits8 bits1x8 bits2x4 bits4x2",
    2: "int16 uint16 float16 bfloat16 bits16",
    4: "int32 uint32 float32 complex32 bcomplex32",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
ITEM_BYTES = {f"torch.{name}": size for size, names in DTYPES.items() for name in names.split()}
LOW = 2**32 - 1
FEATURES = ["hiding", "late_keys", "consumers", "rate_limit", "scratch"]


class Refused(Exception):
    pass


class Tensor(NamedTuple):
    """As bytes, because NumPy lacks some of the dtypes."""

    dtype: str
    shape: tuple
    data: bytes


class Episode(NamedTuple):
    id: int
    rows: list
    first_step: int
    complete: bool


class Name(NamedTuple):
    may_skip: bool
    position: int
    rows_left: int


@dataclass
class Contents:
    ids: range
    capacity: int | None
    batch_sizes: dict  # of one row, for each group below the root
    columns: dict  # for each key, its rows, oldest first
    episodes: list | None
    priorities: list
    max_priority: float
    attrs: dict
    hidden: list = field(default_factory=list)  # ids
    fills: dict = field(default_factory=dict)  # for each late key, its values by id
    consumers: dict = field(default_factory=dict)  # for each name, a Name
    finished: bool = False
    rate_limit: tuple | None = None


class Commit(NamedTuple):
    magic: bytes
    sequence: int
    generation: int
    capacity: int
    base: int
    tail: int
    head: int
    schema_id: int
    dirty: int
    directory_id: int
    time_us: int
    largest_priority: float
    has_explicit_episodes: int
    checksum: int


class Number(str):
    """A JSON number as it was written."""


def compact(value):
    if isinstance(value, Number):
        return value
    if isinstance(value, dict):
        return "{" + ",".join(f"{compact(k)}:{compact(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def json_checksum(text):
    members = json.loads(text, parse_int=Number, parse_float=Number, parse_constant=Number)
    members.pop("checksum", None)
    return xxh3(compact(members).encode()) | 1


def read_json(file):
    text = file.read_bytes()
    members = json.loads(text)
    if int(members["checksum"], 16) != json_checksum(text):
        raise Refused(f"{file} fails its checksum")
    return members


def read_commit(file):
    data, valid = file.read_bytes(), []
    for offset in (0, 4096):
        raw = data[offset : offset + 104]
        record = Commit(*struct.unpack("<8s6q3QqfIQ", raw))
        if (
            record.magic in (b"tdcommit", b"tdcommi2")
            and record.checksum == xxh3(raw[:96])
            and 0 <= record.base <= record.tail <= record.head <= 2**55
            and record.head - record.tail <= record.capacity
        ):
            valid.append(record)
    if not valid:
        raise Refused(f"{file} has no valid record")
    return max(valid, key=lambda record: record.sequence)


def file_name(name):
    if name in ("", ".", ".."):
        return "%2E" * len(name) or "%"
    special = ' /\\<>:"|?*%\x7f'
    return "".join(f"%{ord(c):02X}" if c in special or c < " " else c for c in name)


def row_seed(row):
    return (row + 1) * 0x9E3779B97F4A7C15 % 2**64


def read_stamp(word):
    """The row and its flag; None for no stamp; or "damaged"."""
    if not any(word):
        return None
    check = 0
    for byte in word:
        check ^= byte
    bits = int.from_bytes(word, "little")
    return (bits >> 9, bool(bits >> 8 & 1)) if check == 0xA5 else "damaged"


class Column:
    """A file with one item for each slot, held in memory so that an undo can change it."""

    def __init__(self, file, item_bytes, commit):
        self.data = bytearray(file.read_bytes() if item_bytes and file.exists() else b"")
        self.item_bytes, self.commit = item_bytes, commit

    def span(self, row):
        start = (row - self.commit.base) % self.commit.capacity * self.item_bytes
        return slice(start, start + self.item_bytes)

    def __getitem__(self, row):
        return bytes(self.data[self.span(row)])

    def __setitem__(self, row, item):
        self.data[self.span(row)] = item


class Table:
    """The store's own keys, or one table of late keys."""

    def __init__(self, path, commit, entries, prefix=""):
        self.folder, self.prefix = path / ".tdstore", prefix
        self.entries, self.keys, self.columns = entries, [], {}
        for index, entry in enumerate(self.entries):
            key = (*self.keys[entry["parent"]], entry["name"]) if index else ()
            self.keys.append(key)
            if entry["kind"] not in ("group", "tensor", "ragged", "value"):
                raise Refused(f"{key} is of kind {entry['kind']}")
            if entry["kind"] == "group":
                continue
            if "encoding" in entry:
                file = self.folder / f"{prefix}references.{index}"
                row_bytes = self.piece_count(entry) * (16 + 8 * entry["encoding"]["rank"])
            else:
                file = path / ("/".join(map(file_name, key)) + ".memmap")
                row_bytes = math.prod(entry["shape"]) * ITEM_BYTES[entry["dtype"]]
            self.columns[index] = Column(file, row_bytes, commit)

    @staticmethod
    def piece_count(entry):
        if frame := entry["encoding"].get("jpeg"):
            return math.prod(entry["shape"]) // (
                frame["height"] * frame["width"] * frame["channels"]
            )
        is_tensor = entry["kind"] == "tensor"
        return entry["encoding"]["frames"] if is_tensor else math.prod(entry["shape"])

    def pieces(self, index, row):
        """Each piece's sizes and bytes."""
        entry = self.entries[index]
        fields = [(name, "<u4") for name in ("rows_back", "offset", "size", "hash")]
        layout = np.dtype([*fields, ("sizes", "<i8", (entry["encoding"]["rank"],))])
        for reference in np.frombuffer(self.columns[index][row], layout):
            sizes, stored_bytes = reference["sizes"].tolist(), int(reference["size"]) % 2**31
            if entry["kind"] == "tensor":
                elements = math.prod(entry["shape"]) // self.piece_count(entry)
            else:
                elements = math.prod(sizes)
            piece_bytes = elements * ITEM_BYTES[entry["dtype"]]
            if stored_bytes == 0:
                yield sizes, bytes(piece_bytes)
                continue
            segment = f"{self.prefix}segment.{row - int(reference['rows_back'])}"
            with open(self.folder / segment, "rb") as file:
                stored = os.pread(file.fileno(), stored_bytes, int(reference["offset"]))
            if xxh3(stored) & LOW != reference["hash"]:
                raise Refused(f"a piece of row {row} fails its hash")
            if frame := entry["encoding"].get("jpeg"):
                image = Image.open(io.BytesIO(stored)).convert(
                    "L" if frame["channels"] == 1 else "RGB"
                )
                pixels = np.asarray(image)
                stored = (
                    pixels.transpose(2, 0, 1) if frame["channels_first"] else pixels
                ).tobytes()
            elif stored_bytes < piece_bytes:
                stored = zstandard.decompress(stored, piece_bytes)
            yield sizes, stored

    def value(self, index, row):
        entry = self.entries[index]
        dtype, shape = entry["dtype"], tuple(entry["shape"])
        if "encoding" not in entry:
            return Tensor(dtype, shape, self.columns[index][row])
        pieces = list(self.pieces(index, row))
        if entry["kind"] == "tensor":
            return Tensor(dtype, shape, b"".join(data for _, data in pieces))
        decode = {b"": lambda _: None, b"s": bytes.decode, b"b": bytes, b"j": json.loads}
        items = np.empty(len(pieces), object)
        for at, (sizes, data) in enumerate(pieces):
            is_ragged = entry["kind"] == "ragged"
            items[at] = Tensor(dtype, (*sizes,), data) if is_ragged else decode[data[:1]](data[1:])
        return items.reshape(shape).tolist()


class LateTable(Table):
    def __init__(self, path, commit, entries, number):
        super().__init__(path, commit, entries, f"late.{number}.")
        self.stamps = Column(self.folder / f"{self.prefix}filled", 8, commit)
        self.checksums = Column(self.folder / f"{self.prefix}checksums", 8, commit)

    def fill(self, row):
        """The row's values by key, or None unless it has a sound fill."""
        found = row_seed(row)
        for column in self.columns.values():
            found = xxh3(column[row], found)
        if read_stamp(self.stamps[row]) != (row, True) or self.checksums[row] != struct.pack(
            "<Q", found
        ):
            return None
        try:
            return {self.keys[index]: self.value(index, row) for index in self.columns}
        except (Refused, FileNotFoundError):
            return None


class Store(Table):
    def __init__(self, path, recover=True):
        self.path = Path(path)
        self.folder = self.path / ".tdstore"
        version = json.loads((self.folder / "manifest.json").read_bytes())["version"]
        if version > 2:
            raise Refused(f"format version {version}")
        self.manifest = read_json(self.folder / "manifest.json")
        self.features = self.manifest["features"] if version == 2 else []
        if unknown := [name for name in self.features if name not in FEATURES]:
            raise Refused(f"feature {unknown[0]}")
        self.commit = read_commit(self.folder / "commit")
        super().__init__(
            self.path, self.commit, self.read_entries() if self.commit.schema_id else []
        )
        tables = self.manifest.get("late_tables", []) if self.entries else []
        self.late = [
            LateTable(self.path, self.commit, entries, n) for n, entries in enumerate(tables)
        ]
        self.acks = {
            name["name"]: Column(self.folder / f"consumer.{name['number']}.acks", 8, self.commit)
            for name in self.manifest.get("consumers", [])
        }
        self.links = Column(self.folder / "links", 24, self.commit)
        self.successors = Column(self.folder / "successors", 8, self.commit)
        self.priorities = Column(self.folder / "priorities", 8, self.commit)
        self.checksums = Column(self.folder / "checksums", 4 * len(self.columns) + 4, self.commit)
        self.stamps = Column(self.folder / "hidden", 8 * ("hiding" in self.features), self.commit)
        self.ids = range(self.commit.tail, self.commit.head)
        if self.commit.dirty and recover:
            self.recover()

    def read_entries(self):
        schema = read_json(self.folder / "schema.json")
        if int(schema["checksum"], 16) != self.commit.schema_id:
            raise Refused("schema.json is not the committed one")
        return schema["entries"]

    def faults(self, row):
        """The keys of a committed row that fail their checksums, with "link" for its link."""
        names = [*(self.keys[index] for index in self.columns), "link"]
        hashed = [
            b"" if self.entries[i].get("scratch") else c[row] for i, c in self.columns.items()
        ]
        found = [xxh3(data, row_seed(row)) & LOW for data in (*hashed, self.links[row])]
        stated = np.frombuffer(self.checksums[row].ljust(4 * len(found), b"\0"), "<u4")
        bad = {name for name, a, b in zip(names, found, stated, strict=True) if a != b}
        for index in self.columns:
            if "encoding" in self.entries[index] and self.keys[index] not in bad:
                try:
                    list(self.pieces(index, row))
                except (Refused, FileNotFoundError):
                    bad.add(self.keys[index])
        return bad

    def undo_records(self):
        file, offset = self.folder / "undo", 0
        log = file.read_bytes() if file.exists() else b""
        while offset + 32 <= len(log):
            stated, size, rows, columns = struct.unpack_from("<Q3q", log, offset)
            seed = xxh3(struct.pack("<3q", self.commit.generation, self.commit.sequence, offset))
            if size < 32 or stated != xxh3(log[offset + 8 : offset + size], seed):
                return
            words = np.frombuffer(log, "<i8", rows + 2 * columns, offset + 32)
            old = log[offset + 32 + words.nbytes : offset + size]
            yield words[:rows].tolist(), words[rows:].reshape(-1, 2).tolist(), old
            offset += size

    def recover(self):
        for rows, columns, old in reversed(list(self.undo_records())):
            start = 0
            for index, row_bytes in columns:
                column = self.columns[index] if index else self.checksums
                for row in rows:
                    if row in self.ids:
                        column[row] = old[start : start + row_bytes]
                    start += row_bytes
        for index, column in self.columns.items():
            if self.entries[index].get("scratch"):
                column.data = bytearray(len(column.data))
        for stamps in (self.stamps, *(table.stamps for table in self.late), *self.acks.values()):
            for row in self.ids:
                if isinstance(stamp := read_stamp(stamps[row]), tuple) and stamp[0] > row:
                    self.ids = range(row + 1, self.ids.stop)
        head = self.ids.stop
        while head > self.ids.start and self.faults(head - 1):
            head -= 1
        tail = head
        while tail > self.ids.start and not self.faults(tail - 1):
            tail -= 1
        self.ids = range(tail, head)

    def link(self, row):
        episode, previous, bits = struct.unpack("<qqQ", self.links[row])
        return episode, previous, bits % 2**39, bool(bits >> 63)

    def next_row(self, row):
        for after in (row + 1, *struct.unpack("<q", self.successors[row])):
            if after in self.ids and self.link(after)[1] == row:
                return after
        return None

    def has_episodes(self):
        plain = {self.keys[i] for i in self.columns if "encoding" not in self.entries[i]}
        flags = ("done", "terminated", "truncated")
        label = self.manifest["episode_key"]
        return bool(
            self.commit.has_explicit_episodes
            or self.manifest["end_keys"] is not None
            or any((*group, flag) in plain for group in ((), ("next",)) for flag in flags)
            or tuple(("collector", "traj_ids") if label is None else label) in plain
        )

    def episodes(self):
        for row in self.ids:
            episode, previous, first_step, lacks_start = self.link(row)
            if previous not in self.ids:
                rows = [row]
                while (after := self.next_row(rows[-1])) is not None:
                    rows.append(after)
                yield Episode(episode, rows, first_step, first_step == 0 and not lacks_start)

    def priority(self, row):
        bits, check = struct.unpack("<II", self.priorities[row])
        if check != (bits * 0x85EBCA6B & LOW) ^ (row_seed(row) >> 32 | 1):
            return self.commit.largest_priority
        return float(np.uint32(bits).view(np.float32))

    def fills(self):
        found = {table.keys[index]: {} for table in self.late for index in table.columns}
        for table, row in itertools.product(self.late, self.ids):
            for key, value in (table.fill(row) or {}).items():
                found[key][row] = value
        return found

    def name(self, member, hidden):
        header = (self.folder / f"consumer.{member['number']}.header").read_bytes()
        trusted_below = (
            int.from_bytes(header[9:16], "little") if self.commit.dirty else self.ids.stop
        )
        acks = self.acks[member["name"]]
        left = [
            n
            for n in self.ids
            if n not in hidden and (read_stamp(acks[n]) != (n, True) or n >= trusted_below)
        ]
        return Name(member["may_skip"], min(left, default=self.ids.stop), len(left))

    def contents(self):
        hidden = [n for n in self.ids if read_stamp(self.stamps[n]) in ((n, True), "damaged")]
        limit = self.manifest.get("rate_limit")
        groups = [(k, e) for k, e in zip(self.keys, self.entries, strict=True) if k]
        return Contents(
            ids=self.ids,
            capacity=None if self.commit.capacity == 2**55 else self.commit.capacity,
            batch_sizes={key: tuple(e["shape"]) for key, e in groups if e["kind"] == "group"},
            columns={
                self.keys[index]: [self.value(index, row) for row in self.ids]
                for index in self.columns
            },
            episodes=sorted(self.episodes()) if self.has_episodes() else None,
            priorities=[self.priority(row) for row in self.ids],
            max_priority=self.commit.largest_priority,
            attrs=read_json(self.folder / "attrs.json")["attrs"],
            hidden=hidden,
            fills=self.fills(),
            consumers={
                name["name"]: self.name(name, hidden) for name in self.manifest.get("consumers", [])
            },
            finished=self.manifest.get("finished", False),
            rate_limit=limit
            and (limit["samples_per_insert"], limit["min_size"], limit["error_buffer"]),
        )


def read_params(path):
    """The number of the newest version, and its weights."""
    store = Store(path)
    newest = store.ids[-1]
    return newest + 1, {store.keys[index]: store.value(index, newest) for index in store.columns}


def read_save(folder, key=()):
    """The dense tensors of a memmap directory."""
    tensors = {}
    for name, member in json.loads((folder / "meta.json").read_bytes()).items():
        if not isinstance(member, dict):
            continue
        if "type" in member:
            tensors |= read_save(folder / file_name(name), (*key, name))
        elif "dtype" in member and not member["is_nested"]:
            size = math.prod(member["shape"]) * ITEM_BYTES[member["dtype"]]
            data = (folder / f"{file_name(name)}.memmap").read_bytes()[:size] if size else b""
            tensors[(*key, name)] = Tensor(member["dtype"], tuple(member["shape"]), data)
    return tensors


def read_sealed(file, seed):
    """The items of index.mdb or episodes.mdb."""
    data = file.read_bytes()
    if xxh3(data[:-8], seed) != int.from_bytes(data[-8:], "little"):
        raise Refused(f"{file} fails its hash")
    with lmdb.open(str(file), subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        return dict(txn.cursor())
