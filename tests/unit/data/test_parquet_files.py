"""Parquet as its many writers encode it, with their indexes and vectors."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.unit.data.ranks import data_of, load_all, load_one, refusal
from xgbjob_worker.data import PredictionParts, limits
from xgbjob_worker.peers import Alone

SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.parquet", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns | {"y": range(len(next(iter(columns.values()))))}), path, **options)
        return path

    return save


def features_of(loaded):
    return [feature.column for feature in loaded.schema.features]


CITIES, NUMBERS = ["Oslo", None, "Bern", "Oslo"], [1.5, None, -2, 4]
DELTAS = ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]
TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
ENCODED = [
    *((CITIES, kind, encoding) for kind in TEXT_TYPES for encoding in ["PLAIN", *DELTAS]),
    *((CITIES, kind, DELTAS[0]) for kind in (pa.binary(), pa.binary_view(), pa.binary(4))),
    *((NUMBERS, kind, "BYTE_STREAM_SPLIT") for kind in (pa.float16(), pa.float32(), pa.float64())),
    ([1, None, -2, 4], pa.int16(), "DELTA_BINARY_PACKED"),
    ([1, None, 200, 4], pa.uint8(), "BYTE_STREAM_SPLIT"),
    ([True, None, False, True], pa.bool_(), "RLE"),
]


@pytest.mark.parametrize(("values", "kind", "encoding"), ENCODED, ids=str)
def test_every_encoding(save, values, kind, encoding):
    columns = {"a": pa.array(values, kind), "wait": pa.array([1000] * 4, pa.duration("ms"))}
    options = {"use_dictionary": False, "column_encoding": {"a": encoding}, "data_page_version": "2.0"}
    loaded = load_one(save(columns, row_group_size=3, **options), label="y")
    assert (loaded.column("a"), loaded.column("wait")) == (values, [1] * 4)


def test_far_dates_in_int96(save):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(1970, 1, 2), datetime.datetime(1600, 1, 1)]
    path = save({"end": ends}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert load_one(path, label="y").column("end") == [2_932_896, 1, -135_140]
    later = [{"column": "end", "op": ">", "value": "2024-07-01"}]
    assert load_one(path, label="y", filter=later).column("end") == [2_932_896]


def test_a_dot_in_a_name_is_no_path(save):
    assert load_one(save({"a": [{"b": 1}], "a.b": [2]}), label="y", drop=["a"]).column("a.b") == [2]


FRAME = pd.DataFrame({"x": [5, 6, 7, 8], "y": [0, 1, 0, 1]})
INDEXES = {
    "named": pd.Index([10, 30, 20, 50], name="id"),
    "range": pd.RangeIndex(10, 50, 10, name="id"),
    "multi": pd.MultiIndex.from_arrays([[10, 30, 20, 50], list("abab")], names=["id", None]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
class TestPandasIndex:
    @pytest.fixture
    def path(self, write, index):
        return write("a.parquet", FRAME.set_axis(index), row_group_size=3)

    def test_is_left_out_and_said_so(self, write, path):
        loaded = load_one(path, label=-1)
        assert loaded.fingerprint() == load_one(write("a.csv", FRAME), label="y").fingerprint()
        assert "the index that pandas saved is left out: 'id'" in loaded.warnings[0]

    def test_may_be_named(self, path, index, tmp_path):
        ids = list(index.get_level_values("id"))
        loaded = load_one(path, label="y", features=["x", "id"])
        assert (loaded.column("id"), loaded.warnings) == (ids, [])
        assert load_one(test=path, schema=loaded.schema).column("id", "test") == ids
        assert load_one(path, label="y", group="id", objective="rank:ndcg").whole().qid.tolist() == [
            0,
            1,
            2,
            3,
        ]
        assert load_one(path, label="y", split={"test": 0.25, "time": "id"}).column("x", "test") == [8]
        parts = PredictionParts(data_of(test=path), Alone(), tmp_path, schema=loaded.schema, keep=["id"])
        assert [n for part in parts.numbers for n in parts.read(part).kept["id"].to_pylist()] == ids

    def test_needs_no_name_in_columns(self, path):
        assert load_one(path, label="b", columns=["a", "b"]).column("a") == [5, 6, 7, 8]

    def test_is_no_category_in_silence(self, path):
        assert "only if data.features lists it" in refusal(path, label="y", categorical=["id"])


def dense(*values):
    return {"type": 1, "values": values}


def sparse(size, entries):
    return {"type": 0, "size": size, "indices": list(entries), "values": list(entries.values())}


ROWS = [None, [1, 0, 3], [0, 5, 0], None, [0, 0, 0]]
VECTORS = {
    "Spark's dense": pa.array([row and dense(*row) for row in ROWS], SPARK),
    "Spark's mixed": pa.array([None, dense(1, 0, 3), sparse(3, {1: 5}), None, sparse(3, {})], SPARK),
    "Spark's dense, from pandas": pa.array(
        [row and dict.fromkeys(SPARK.names) | dense(*row) for row in ROWS]
    ),
    "list": pa.array(ROWS, pa.list_(pa.float64())),
    "large list of integers": pa.array(ROWS, pa.large_list(pa.int8())),
    "fixed-size list": pa.array(ROWS, pa.list_(pa.float32(), 3)),
}


@pytest.mark.parametrize("vectors", VECTORS.values(), ids=VECTORS)
@pytest.mark.parametrize("group", [1, 5])
def test_a_vector_is_its_elements(save, write, vectors, group):
    path = save({"v": vectors, "x": [9] * 5}, row_group_size=group)
    flat = write("a.csv", "v_0,v_1,v_2,x,y\n,,,9,0\n1,0,3,9,1\n0,5,0,9,2\n,,,9,3\n0,0,0,9,4\n")
    loaded, plain = load_one(path, label=2), load_one(flat, label="y")
    assert (loaded.schema, loaded.warnings) == (plain.schema, [])
    np.testing.assert_array_equal(loaded.whole().features, plain.whole().features)
    scored = load_one(test=path, schema=plain.schema).whole("test")
    np.testing.assert_array_equal(scored.features, plain.whole().features)


def test_a_vector_or_an_element_may_be_named(save, tmp_path):
    path = save({"x": [9], "v": [[1, 2]]})
    assert features_of(load_one(path, label="y", features=["V", "x"])) == ["v_0", "v_1", "x"]
    assert features_of(load_one(path, label="y", features=[1])) == ["v_0", "v_1"]
    assert features_of(load_one(path, label="y", drop=["v_0"])) == ["x", "v_1"]
    assert features_of(load_one(path, label="y", drop=[-2])) == ["x"]
    assert "holds vectors, so name an element" in refusal(path, label="v")
    schema = load_one(path, label="y", categorical=["v"]).schema
    assert [feature.categories for feature in schema.features] == [None, [1], [2]]
    parts = PredictionParts(data_of(test=path), Alone(), tmp_path, schema=schema, keep=["v"])
    assert parts.read(0).kept["v"].to_pylist() == [[1, 2]]


def test_a_model_without_names_takes_a_vector_by_position(save, write):
    schema = load_one(write("a.libsvm", "0 0:1 1:1\n")).schema
    assert load_one(test=save({"v": [[3, 4]]}), label="y", schema=schema).whole("test").features.tolist() == [
        [3, 4]
    ]


def test_a_vector_that_some_files_lack(save, as_if_large):
    save({"x": [1]}, "d/1.parquet")
    save({"x": [2], "v": pa.array([None], pa.list_(pa.int8()))}, "d/2.parquet")
    folder = save({"x": [3], "V": [[4, 5]]}, "d/3.parquet").parent
    shards = load_all(2, folder, label="y")
    rows = [row for shard in shards for row in zip(shard.column("x"), shard.column("v_1"), strict=True)]
    assert sorted(rows) == [(1, None), (2, None), (3, 5)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"v": [[1, 2], [1, 2, 3]]}, "lists of 2 and of 3 values"),
        ({"v": [[], [1]]}, "lists of 1 and of 0 values"),
        ({"v": pa.array([dense(1, 2), sparse(3, {})], SPARK)}, "lists of 2 and of 3 values"),
        ({"v": pa.array([sparse(2, {2: 1})], SPARK)}, "indices do not fit"),
        ({"v": pa.array([sparse(2**30, {})], SPARK)}, f"the limit is {limits.COLUMNS:,}"),
        ({"v": [[1, 2]], "v_1": [3]}, "as other columns are"),
    ],
)
def test_an_unfit_vector_is_refused_unless_it_is_dropped(save, columns, expected):
    path = save(columns | {"x": [1] * len(columns["v"])})
    assert expected in refusal(path, label="y")
    assert features_of(load_one(path, label="y", drop=["v"]))[-1] == "x"


def test_a_model_refuses_a_vector_of_another_length(save):
    schema = load_one(save({"v": [[1, 2]]}), label="y").schema
    assert "of 3 values, but the model was trained on 2" in refusal(
        test=save({"v": [[1, 2, 3]]}), schema=schema
    )
    assert "no column 'v_1'" in refusal(test=save({"v": [[1]]}), schema=schema)
