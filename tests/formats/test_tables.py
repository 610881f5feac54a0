"""Parquet, JSON Lines and to_arrow."""

import datetime
import json

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import cli, refusal
from samples import assert_same, contents, imported

import tdstore

RECORDS = [
    {
        "episode": i // 2,
        "obs": [i, 0.5],
        "tokens": list(range(i)),
        "boxes": [[i, 1]] * (i % 3),
        "next": {"reward": i / 4, "won": i == 3},
        "said": f"2020-01-0{i + 1}",
        "chat": [{"role": "user", "turn": i}],
    }
    for i in range(5)
]
COLUMNS = {
    "episode": np.arange(5) // 2,
    "obs": np.array([record["obs"] for record in RECORDS]),
    "tokens": [np.arange(i) for i in range(5)],
    "boxes": [np.array(r["boxes"] or np.zeros((0, 2)), np.int64) for r in RECORDS],
    "next": {"reward": np.arange(5) / 4, "won": np.arange(5) == 3},
    "said": [record["said"] for record in RECORDS],
    "chat": [record["chat"] for record in RECORDS],
}


def write(path, records):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=2 + len(records) // 3)
    return path


@pytest.fixture(params=["parquet", "jsonl"])
def table(request, tmp_path):
    return tmp_path / f"rows.{request.param}"


def test_lists_of_one_shape_are_dense_and_others_ragged(table):
    found = imported(write(table, RECORDS))
    assert_same(found.rows, COLUMNS)
    assert found.lengths == [2, 2, 1]
    assert_same(
        imported(table, keys=["obs"], ragged=["obs"], end_keys=[]).rows, {"obs": [*COLUMNS["obs"]]}
    )


def test_what_shows_only_late_in_a_long_file_counts(table):
    count = 70_000
    records = [{"x": 1, "ids": [], "episode": i % 2, "text": "a" * (i % 7)} for i in range(count)]
    records[-1] |= {"x": 0.5, "ids": [[7]]}
    found = imported(write(table, records))
    assert found.rows["x"].tolist() == [record["x"] for record in records]
    assert found.rows["text"] == [record["text"] for record in records]
    assert [piece.shape for piece in found.rows["ids"][-2:]] == [(0, 1), (1, 1)]
    assert found.lengths == [count // 2] * 2  # whose rows are interleaved


def test_nulls_and_uneven_lists_lose_nothing(table):
    columns = {"f": [0.5, None], "i": [2**62 + 1, None], "l": [[[1], [2, 3]], []], "s": ["a", None]}
    columns["obs"] = [[0.5, 1.5], None]
    write(table, [{name: values[i] for name, values in columns.items()} for i in range(2)])
    with pytest.warns(tdstore.StoreWarning) as caught:
        found = imported(table, end_keys=[])
    assert [str(warning.message).split("'")[1] for warning in caught] == ["f", "i", "l", "obs"]
    assert_same(found.rows, columns | {"f": np.array([0.5, np.nan])})


def test_other_libraries_parquet_files_and_a_folder_of_them(tmp_path):
    folder = tmp_path / "shards"
    folder.mkdir()
    columns = {"kind": ["b", "a"], "raw": [b"\xff", b""], "day": [datetime.date(2020, 1, 2)] * 2}
    types = {"kind": polars.Categorical, "v": polars.Array(polars.Float32, 2), "a.b": polars.UInt8}
    for shard in (2, 10):
        numbers = {"v": [[shard, 0], [shard, 1]], "a.b": [1, 2], "a": [{"b": 7}] * 2}
        frame = polars.DataFrame(columns | numbers, schema_overrides=types)
        frame.write_parquet(folder / f"part-{shard}.parquet")
    expected = {name: 2 * values for name, values in columns.items()} | {"day": ["2020-01-02"] * 4}
    expected["v"] = np.float32([[2, 0], [2, 1], [10, 0], [10, 1]])
    expected |= {"a.b": np.uint8([1, 2, 1, 2]), "a": {"b": np.full(4, 7)}}
    assert_same(imported(folder, end_keys=[]).rows, expected)
    duckdb.sql("SELECT 1 AS other").write_parquet(str(folder / "part-11.parquet"))
    with pytest.raises(tdstore.SchemaError, match=r"part-11.*differ in the column"):
        imported(folder)


def test_each_file_of_a_folder_is_read_by_its_own_types(path, tmp_path):
    folder = tmp_path / "shards"
    folder.mkdir()
    pq.write_table(
        pa.table({"x": pa.array([[1, 2]], pa.list_(pa.int64(), 2))}), folder / "0.parquet"
    )
    pq.write_table(pa.table({"x": [[3], [4, 5, 6]]}), folder / "1.parquet")
    assert [x.tolist() for x in imported(folder, end_keys=[]).rows["x"]] == [[1, 2], [3], [4, 5, 6]]

    for shard, values in enumerate([["1", "2"], [1, None]]):  # both are strings in Parquet
        with tdstore.open(path, "w", output="numpy") as store:
            store.extend({"x": values, "y": np.ones(2)})
        tdstore.export_data(path, folder / f"{shard}.parquet", overwrite=True)
    with pytest.raises(tdstore.SchemaError, match="differ in the column 'x'"):
        imported(folder)
    pq.write_table(pa.table([[1], [2]], ["x", "x"]), folder / "0.parquet")
    with pytest.raises(tdstore.SchemaError, match="two columns named 'x'"):
        imported(folder)


def test_arrows_tensors_keep_their_stored_shape(tmp_path):
    tensors = np.arange(12.0).reshape(2, 2, 3)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray
    columns = {"x": column(tensors), "turned": column(tensors.transpose(0, 2, 1))}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    with pytest.warns(tdstore.StoreWarning, match=r"'turned'.*permutation \[1, 0\]"):
        found = imported(tmp_path / "rows.parquet", end_keys=[])
    assert_same(found.rows, {"x": tensors, "turned": tensors})


def test_times_inside_lists_and_structs_become_text(tmp_path):
    events = pa.array([[{"at": 1}], []], pa.list_(pa.struct({"at": pa.timestamp("ns")})))
    pq.write_table(pa.table({"events": events}), tmp_path / "rows.parquet")
    expected = {"events": [[{"at": "1970-01-01 00:00:00.000000001"}], []]}
    assert imported(tmp_path / "rows.parquet", end_keys=[]).rows == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n \n").rstrip(),
    ],
)
def test_json_lines_as_people_save_them(tmp_path, save):
    file = write(tmp_path / "rows.jsonl", RECORDS)
    file.write_bytes(save(file.read_bytes()))
    assert_same(imported(file).rows, COLUMNS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"a": 1}\n\n{"a": ', "line 3 .*Expecting value"),
        (b'[{"a": 1}]', "line 1 .*begins a JSON array"),
        (b"7", "not a JSON object"),
        (b'{"a": 1, "b": 2, "a": 3}', "has 'a' twice"),
        ('{"a": 1}'.encode("utf-16"), "not UTF-8"),
        (b'{"a": "\\ud800"}', "surrogates"),
        (b'{"a": ' + b"[" * 100_000, "line 1"),
        (b"", "no row"),
    ],
)
def test_bad_json_lines_are_named(tmp_path, text, message):
    (tmp_path / "rows.jsonl").write_bytes(text)
    with pytest.raises(tdstore.Error, match=message):
        imported(tmp_path / "rows.jsonl")
    assert not (tmp_path / "imported").exists()


def test_json_numbers_that_no_tensor_holds_exactly_stay_values(tmp_path):
    columns = {"big": [2**53 + 1, 0.5], "typed": [1, "2"], "flag": [True, 0], "u": [2**64 - 1, 0]}
    records = [{name: values[i] for name, values in columns.items()} for i in range(2)]
    records[0]["info"], records[1]["info"] = infos = [{"lives": 1}, {"score": 2}]
    with pytest.warns(tdstore.StoreWarning, match="holds JSON values") as caught:
        found = imported(write(tmp_path / "rows.jsonl", records), end_keys=[])
    assert_same(found.rows, columns | {"u": np.uint64(columns["u"]), "info": infos})
    assert [str(w.message).split("'")[1] for w in caught] == ["big", "typed", "flag", "info"]


def test_numbers_in_quotes_stay_text_with_a_warning(tmp_path):
    file = write(tmp_path / "rows.jsonl", [{"id": "007", "said": "1"}, {"id": "1.5", "said": "a"}])
    with pytest.warns(tdstore.StoreWarning, match="'id' are in quotes"):
        assert imported(file, end_keys=[]).rows == {"id": ["007", "1.5"], "said": ["1", "a"]}


def test_a_key_with_nothing_but_the_text_nan_gets_that_warning_too(tmp_path):
    with pytest.warns(tdstore.StoreWarning, match="'x' are in quotes"):
        found = imported(write(tmp_path / "rows.jsonl", [{"x": "NaN"}]), end_keys=[])
    assert found.rows == {"x": ["NaN"]}


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [("done", ["False", "True"], "is no flag"), ("episode", [0.0, 1.0], "is float64, but only")],
)
def test_a_column_that_cannot_mark_episodes_is_named(tmp_path, name, values, why):
    file = write(tmp_path / "rows.jsonl", [{"x": 1, name: value} for value in values])
    with pytest.warns(tdstore.StoreWarning, match=f"'{name}' {why}"):
        assert imported(file).lengths is None


def test_json_lines_are_not_parsed_again_for_each_key(tmp_path, monkeypatch):
    from tdstore._formats import jsonl_blocks

    parsed = []
    monkeypatch.setattr(jsonl_blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(jsonl_blocks, "_decode", lambda text: parsed.append(1) or json.loads(text))
    records = [{f"key {k}": i + k for k in range(10)} for i in range(200)]
    found = imported(write(tmp_path / "rows.jsonl", records), end_keys=[])
    assert found.rows["key 9"].tolist() == list(range(9, 209))
    assert len(parsed) == 2 * len(records)


def test_our_json_lines_come_back(path, tmp_path):
    values = np.float32([[0.1, np.nan], [-np.inf, -0.0], [1e-30, 3]])
    rows = {
        "x": values,
        "tokens": [np.arange(i) for i in range(3)],
        "said": ["NaN", "\n", "\u2028"],
    }
    rows["next"] = {"done": np.array([[False], [True], [True]])}
    with tdstore.open(path, "x", ragged=["tokens"], output="numpy") as store:
        store.extend(rows)
    cli("export", path, tmp_path / "out.jsonl")
    cli("import", tmp_path / "out.jsonl", tmp_path / "back", "--dtypes", "x=float32")
    assert_same(contents(tmp_path / "back").rows, rows)
    assert contents(tmp_path / "back").lengths == [2, 1]
    assert "KEY=DTYPE" in refusal("import", path, tmp_path / "no", "--dtypes", "x=real")


def test_duckdb_and_polars_query_a_store_and_a_subset(robot):
    path, rows = robot
    with tdstore.open(path, "r+", output="numpy") as store:
        steps = store.to_arrow(["action", "task"])
        assert steps.schema.names == ["index", "episode", "step", "action", "task"]
        query = "SELECT episode, max(step), sum(action), min(task) FROM steps GROUP BY 1 ORDER BY 1"
        wipe = rows["task"][-1]
        assert duckdb.sql(query).fetchall() == [
            (0, 3, 6, "pick"),
            (1, 5, 7, wipe),
            (10, 4, 8, wipe),
        ]

        store.hide(ids=[12])
        subset = store.subset(where=[("action", "==", 0)])
        frame = polars.DataFrame(subset.to_arrow())
        assert frame["index"].to_list() == subset.ids.tolist() == [0, 1, 8]
        images = rows["observation"]["image"][[0, 4, 8]]
        assert np.array_equal(frame["observation/image"].to_numpy(), images)
        assert store.to_arrow(["action"]).read_all().num_rows == 14
        with pytest.raises(tdstore.MissingKeyError, match="did you mean 'action'"):
            store.to_arrow(["actions"])


def test_to_arrow_leaves_out_rows_that_are_evicted_meanwhile(path):
    with tdstore.open(path, "x", capacity=100, output="numpy") as store:
        assert store.to_arrow().read_all().num_rows == 0
        store.extend({"index": np.arange(100), "reward": np.ones((100, 1), np.float16)})
        reader = store.to_arrow()
        first = reader.read_next_batch().to_pydict()
        assert first == {"index_": [0], "index": [0], "reward": [1.0]}
        store.extend({"index": np.arange(100, 130), "reward": np.ones((30, 1), np.float16)})
        rest = reader.read_all()
        assert rest["index"].to_pylist() == rest["index_"].to_pylist() == list(range(30, 100))
        unread = store.to_arrow()
    with pytest.raises(tdstore.ClosedError):
        unread.read_all()
