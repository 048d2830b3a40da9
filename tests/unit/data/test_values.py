"""A value means the same in every format: as a feature, in a filter, as a key, and in a trained model."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.unit.data.ranks import data_of, load_all, load_one, on_ranks, refusal
from xgbjob_worker.data import PredictionParts, Schema

ID = 1_582_218_195_625_938_000
FORMATS = pytest.mark.parametrize("name", ["a.csv", "a.parquet"])


@pytest.fixture
def store(tmp_path):
    """Writes the column `v` beside the rows' numbers `n` and a label. Text goes into a CSV file as it is."""

    def store(name, values, **others):
        values = pa.array(values) if isinstance(values, list) else values
        table = pa.table({"n": range(len(values)), "v": values, "y": [0] * len(values)} | others)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (pyarrow.csv.write_csv if name.endswith("csv") else pq.write_table)(table, path)
        return path

    return store


def where(op, value, column="v"):
    return {"label": "y", "features": ["n"], "filter": [{"column": column, "op": op, "value": value}]}


def rows(shards, dataset="train"):
    return sorted(int(n) for shard in shards for n in shard.column("n", dataset))


IDS = {
    "int64": lambda steps: pa.array([None if s is None else ID + s for s in steps]),
    "negative": lambda steps: pa.array([None if s is None else s - ID for s in steps]),
    "uint64": lambda steps: pa.array([None if s is None else 10**19 + s for s in steps], pa.uint64()),
    "decimal": lambda steps: pa.array([None if s is None else ID + s for s in steps], pa.decimal128(38, 0)),
    "30 digits": lambda steps: pa.array(
        [None if s is None else 10**29 + s for s in steps], pa.decimal256(50, 2)
    ),
    "text": lambda steps: pa.array([None if s is None else str(ID + s) for s in steps]),
}
LONG_IDS = pytest.mark.parametrize("ids", IDS.values(), ids=IDS)


@FORMATS
@LONG_IDS
def test_long_ids_are_filtered_exactly(store, name, ids):
    path, (one, two) = store(name, ids([0, 1, None, 2, 3])), map(int, ids([1, 2]).to_pylist())
    for op, value, kept in [("in", [one, str(two)], [1, 3]), ("!=", one, [0, 3, 4]), (">", one, [3, 4])]:
        assert load_one(path, **where(op, value)).column("n") == kept
    assert load_one(path, **where("<=", two), missing=[one]).column("n") == [0, 3]


@FORMATS
@LONG_IDS
def test_long_ids_stay_apart_as_queries_categories_and_classes(store, name, ids):
    path = store(name, ids([0, 0, 1, 2]), x=[1] * 4)
    exact = list(map(int, ids([0, 0, 1, 2]).to_pylist()))
    assert load_one(path, label="y", group="v").whole().qid.tolist() == [0, 0, 1, 2]
    assert list(map(int, load_one(path, label="y", categorical=["v"]).column("v"))) == exact
    loaded = load_one(path, label="v", objective="multi:softprob")
    assert [int(loaded.schema.classes[int(code)]) for code in loaded.whole().label] == exact
    scored = load_one(test=path, schema=loaded.schema, objective="multi:softprob")
    assert scored.whole("test").label.tolist() == [0, 0, 1, 2]


@LONG_IDS
def test_long_ids_are_split_on_exactly(store, as_if_large, ids):
    values = ids([n // 3 for n in range(600)])
    held_out = []
    for name, world in (("a.csv", 3), ("a.parquet", 1)):
        path = store(name, values)
        assert rows(load_all(world, path, label="y", split={"test": 0.2, "time": "v"}), "test") == [
            *range(480, 600)
        ]
        held_out.append(rows(load_all(world, path, label="y", split={"test": 0.2, "by": "v"}), "test"))
    assert held_out[0] == held_out[1]
    assert 3 * len({n // 3 for n in held_out[0]}) == len(held_out[0]) == pytest.approx(120, abs=45)


@FORMATS
@pytest.mark.parametrize(("unit", "start"), [("ns", "2024-01-01"), ("us", "9999-12-31T23:59:59")])
def test_the_finest_times_stay_apart(store, name, unit, start):
    times = np.datetime64(start, unit) + np.arange(10)
    path = store(name, pa.array(times), q=np.arange(10) // 2)
    assert load_one(path, **where(">", str(times[7]))).column("n") == [8, 9]
    assert load_one(path, **where("==", str(times[7]))).column("n") == [7]
    assert load_one(path, label="y", split={"test": 0.3, "time": "v"}).column("n", "test") == [7, 8, 9]
    queries = load_one(path, label="y", group="q", split={"test": 0.2, "time": "v"})
    assert queries.column("n", "test") == [8, 9]


def test_the_year_9999_as_spark_stores_it(tmp_path):
    ends = np.array(["2024-01-01", "9999-12-31", "2024-08-01"], "datetime64[us]")
    table, path = pa.table({"v": ends, "y": [0] * 3}), tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert load_one(path, **where(">", "2024-07-01") | {"features": None}).column("v") == [2_932_896, 19_936]
    assert load_one(path, label="y", missing=["9999-12-31"]).column("v") == [19_723, None, 19_936]


@pytest.mark.parametrize("stored", [pa.uuid(), pa.binary(16)], ids=str)
def test_a_uuid_is_its_text(store, stored):
    random = np.random.default_rng(0)
    users = [uuid.UUID(bytes=random.bytes(16)) for _ in range(40)] * 3
    paths = (
        store("a.parquet", pa.array([u.bytes for u in users], stored)),
        store("a.csv", list(map(str, users))),
    )
    for fields in (
        {"label": "y", "split": {"validation": 0.3, "by": "v"}},
        {"label": "y", "group": "v"},
        {"label": "y", "categorical": ["v"]},
    ):
        binary, text = (load_one(path, **fields) for path in paths)
        assert binary.fingerprint() == text.fingerprint()
    for path in paths:
        assert load_one(path, **where("==", str(users[1]).upper())).column("n") == [1, 41, 81]


def test_other_bytes_are_their_hex(store):
    path = store("a.parquet", pa.array([b"\xff\x01", b"\x00\x02", b"text"]))
    assert load_one(path, label="y").column("v") == ["ff01", "0002", "text"]


@FORMATS
@pytest.mark.parametrize("stored", [pa.decimal128(10, 2), pa.decimal128(38, 18), pa.decimal64(9, 3)], ids=str)
def test_decimals(store, name, stored):
    prices = [19.99, 4.35, 1.15, 8.29, 0.57, 10.05, 33.33, 0]
    path = store(name, pa.array([Decimal(str(price)) for price in prices], stored))
    assert load_one(path, **where("in", prices)).column("n") == list(range(8))
    assert load_one(path, **where(">", 19.99)).column("n") == [6]
    assert load_one(path, label="y", categorical=["v"]).column("v") == list(map(str, prices))


def test_decimals_that_one_float_stands_for(store):
    path = store("a.parquet", [Decimal("1.000000000000000001"), Decimal(1)])
    assert load_one(path, **where("==", 1)).column("n") == [1]
    assert load_one(path, **where(">", 1)).column("n") == [0]


GRADES = [1.0, 1.5, 2.0, 0.1, None]
SAME = {
    "floats": (GRADES, ["1.0", "1.50", "2", "1e-1", "NA"]),
    "float32": (pa.array(GRADES, pa.float32()), ["1", "1.5", "2", "0.1", ""]),
    "integers with a null": ([10, 9, None], ["10.0", " 9.0 ", ""]),
    "booleans": ([True, False, None, True], ["TRUE", "false", "", "tRue "]),
    "padding": (["a", "b c", None], [" a", "b c\t", " "]),
    "nulls in text": (["Oslo", None, None, "Bern"], ["Oslo", "NA", "N/A", "Bern"]),
    "dates": ([datetime.date(2024, 4, 7), None], ["2024/4/7 00:00", "null"]),
    "times": ([datetime.time(13, 5), datetime.time(0, 0, 1)], ["1:05 PM", "00:00:01.000"]),
}


@FORMATS
@pytest.mark.parametrize("categorical", [None, ["v"]])
@pytest.mark.parametrize(("values", "text"), SAME.values(), ids=SAME)
def test_text_gives_the_rows_and_schema_of_typed_values(request, store, name, categorical, values, text):
    if categorical and "nulls in text" in request.node.name:
        text = [word.replace("NA", "NULL") for word in text]
    paths, fields = (
        (store("typed.parquet", values), store(name, text)),
        {"label": "y", "categorical": categorical},
    )
    typed, written = (load_one(path, **fields) for path in paths)
    assert typed.fingerprint() == written.fingerprint()
    for train, test in (paths, paths[::-1]):
        both, scored = load_one(train, test=test, **fields), load_one(test=test, schema=typed.schema)
        assert both.schema == typed.schema
        assert both.column("v", "test") == scored.column("v", "test") == typed.column("v")


@FORMATS
def test_versions_and_codes_keep_their_spelling(store, name):
    versions = ["1.1", "1.10", "1.0", "1.1"]
    path = store(name, versions, zip=["01234", "1234", "007", "7"])
    loaded = load_one(path, label="y", categorical=["v", "zip"])
    assert (loaded.column("v"), loaded.column("zip")) == (versions, ["01234", "1234", "007", "7"])
    assert load_one(path, **where("==", "1.10")).column("n") == [1]
    assert load_one(path, **where("!=", "1.1")).column("n") == [1, 2]
    assert load_one(path, **where("in", ["01234", "7"], "zip")).column("n") == [0, 3]
    assert load_one(path, **where("==", 1.1)).column("n") == [0, 1, 3]
    assert load_one(path, label="y", group="v").whole().qid.tolist() == [0, 0, 1, 2]


def test_a_number_in_quotes_finds_a_column_of_numbers(store):
    for path in (store("a.csv", ["1.5", "2.0", "3"]), store("a.parquet", [1.5, 2, 3])):
        assert load_one(path, **where("in", ["1.50", "2.0"])).column("n") == [0, 1]
        assert load_one(path, **where("!=", "1.50")).column("n") == [1, 2]


def test_a_query_is_the_same_with_and_without_a_decimal_point(store):
    store("d/1.csv", ["7", "8"])
    folder = store("d/2.csv", ["7.0", "9.0"]).parent
    assert load_one(folder, label="y", group="v").whole().qid.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("text", [["t", "f"], ["1", "0"], ["Yes", "No"], ["1.0", "0.0"]], ids=str)
def test_known_booleans_take_any_spelling(store, text):
    booleans, path = store("a.parquet", [True, False]), store("a.csv", text)
    assert load_one(booleans, test=path, label="y").column("v", "test") == [1, 0]
    assert load_one(test=path, schema=load_one(booleans, label="y").schema).column("v", "test") == [1, 0]
    trained = load_one(path, label="y")
    assert load_one(test=booleans, schema=trained.schema).column("v", "test") == trained.column("v")


@FORMATS
@pytest.mark.parametrize(
    ("values", "fields", "read"),
    [
        (["NA", "EU", "APAC"], {}, ["NA", "EU", "APAC"]),
        (["NA", "Europe", None, "None"], {}, ["NA", "Europe", None, "None"]),
        (["NA", "Europe", "None"], {"categorical": ["v"]}, ["NA", "Europe", "None"]),
        (["NA", "Oslo", "None"], {}, [None, "Oslo", None]),
        (["NA", "Oslo", None, "NULL"], {}, [None, "Oslo", None, None]),
        (["NA", "YES", "NO"], {}, [None, "YES", "NO"]),
        (["NA", "EU", None], {"missing": ["NA"]}, [None, "EU", None]),
        (["NA", "7", None], {"categorical": ["v"]}, [None, 7, None]),
    ],
)
def test_na_is_a_category_where_its_column_shows_it(store, name, values, fields, read):
    path = store(name, values)
    loaded = load_one(path, label="y", **fields)
    assert loaded.column("v") == read
    for other in ("b.csv", "b.parquet"):
        assert load_one(test=store(other, values), schema=loaded.schema).column("v", "test") == read


@FORMATS
@pytest.mark.parametrize("world", [1, 3])
def test_na_is_a_value_in_filters_and_labels_even_if_it_comes_first(write, as_if_large, name, world):
    regions = ["NA"] * 1500 + ["EU"] * 500 + ["APAC"] * 500
    frame = pd.DataFrame({"n": range(2500), "v": regions, "y": 0})
    path = write(name, frame, **{"row_group_size": 500} if "parquet" in name else {})
    assert rows(load_all(world, path, **where("!=", "APAC"))) == list(range(2000))
    assert rows(load_all(world, path, **where("==", "NA"))) == list(range(1500))
    for shard in load_all(world, path, label="y"):
        assert shard.column("v") == [regions[int(n)] for n in shard.column("n")]
    classified = load_all(world, path, label="v", objective="multi:softprob")[0]
    assert (classified.schema.classes, classified.rows) == (["APAC", "EU", "NA"], {"train": 2500})


@pytest.mark.parametrize(("op", "value"), [("!=", "Gold"), ("not in", ["Gold"]), (">", "Gold")])
def test_a_filter_does_not_guess_whether_none_is_a_value(store, op, value):
    plans = ["None", "Silver", "Gold"]
    text, stored, fields = store("a.csv", plans), store("a.parquet", plans), where(op, value)
    assert load_one(stored, **fields).column("n") == [0, 1]
    assert "'None' in 'v' meets the condition if it is a value" in refusal(text, **fields)
    for path in (text, stored):
        assert load_one(path, **fields, categorical=["v"]).column("n") == [0, 1]
        assert load_one(path, **fields, missing=["None"]).column("n") == [1]
        assert load_one(path, **where("==", "Gold")).column("n") == [2]


@pytest.mark.parametrize("world", [1, 4])
def test_a_column_has_one_type_on_any_number_of_ranks(store, as_if_large, world):
    values = ["a", "b", "c"] * 300 + ["7"] * 3000
    shards = load_all(world, store("a.csv", values), label="y")
    assert shards[0].schema.features[1].categories == ["7", "a", "b", "c"]


@pytest.mark.parametrize(
    ("categories", "stored", "codes"),
    [
        (["1.0", "1.5", "2.0"], [2.0, 1.5], [2, 1]),
        (["1", "1.5", "2"], ["2.0", "1.50"], [2, 1]),
        (["10", "9"], [9, 10], [1, 0]),
        (["0.10000000149011612", "0.5"], pa.array([0.5, 0.1], pa.float32()), [1, 0]),
        (["19.990000000000002", "4.35"], [Decimal("19.99"), Decimal("4.35")], [0, 1]),
        ([19_723, 19_724], [datetime.date(2024, 1, 2)], [1]),
        (["01/02/2024", "2024-01-02"], ["2024-01-02", "01/02/2024"], [1, 0]),
        (["false", "true"], [True, False], [1, 0]),
        (["", " a", "N/A", "a", "b "], ["a", " a", "b", "N/A", ""], [3, 1, 4, 2, 0]),
    ],
)
def test_a_model_finds_its_categories_however_it_spells_them(store, categories, stored, codes):
    feature = {"name": "v", "column": "v", "type": "category", "categories": categories}
    schema = Schema.model_validate({"features": [feature], "label": {"column": "y"}})
    loaded = load_one(test=store("a.parquet", stored), schema=schema)
    assert (loaded.whole("test").features[:, 0].tolist(), loaded.warnings) == (codes, [])


def test_a_jobs_missing_adds_to_the_models(store):
    schema = load_one(store("a.csv", [1, -999]), label="y", missing=[-999]).schema
    path = store("b.csv", ["-999", "?", "3"])
    assert load_one(test=path, schema=schema, missing=["?"]).column("v", "test") == [None, None, 3]
    assert load_one(path, schema=schema, missing=["?", -999]).schema.missing == [-999, "?"]


@FORMATS
def test_held_out_rows_with_no_weights_weigh_one(store, name):
    train, plain = store("train.csv", [1, 2], w=[0.5, 3]), store(name, [1, 2])
    loaded = load_one(train, validation=plain, label="y", weight="w")
    continued = load_one(train, validation=plain, schema=loaded.schema)
    for shard in (loaded, continued):
        assert [shard.whole(d).weight.tolist() for d in ("train", "validation")] == [[0.5, 3], [1, 1]]
    assert load_one(test=plain, schema=loaded.schema).whole("test").weight is None


@FORMATS
@pytest.mark.parametrize(
    "written",
    [
        "2024-04-07 14:05:00.000 +0000",
        "2024-04-07 14:05:00.000 Z",
        "2024-04-07 16:05:00.0000000 +02:00",
        "2024-04-07 09:05:00-05",
        "2024-04-07 14:05:00 +0000 UTC",
        "2024-04-08T00:35+10:30",
        "2024/04/07 14:05",
        "2024.4.7 2:05 pm",
        "2024-Apr-07 14:05",
        "07 Apr 2024 14:05",
        "7-APR-2024 14:05",
        "07APR2024:14:05:00",
        "April 7th, 2024, 2:05 PM",
        "Sun, 07 Apr 2024 14:05:00 GMT",
    ],
)
def test_unambiguous_dates_are_read(store, name, written):
    path = store(name, [written, "2024-01-01"])
    assert load_one(path, label="y").column("v")[0] == np.float32(19_820 + (14 * 60 + 5) / 1440)
    assert load_one(path, **where("==", "2024-04-07T14:05:00Z")).column("n") == [0]


@FORMATS
@pytest.mark.parametrize(
    "written", ["01/02/2024", "13.02.2024", "07-Apr-24", "2024-04-07 14:05 CST", "2024-02-30", "2024/13/01"]
)
def test_other_dates_are_refused(store, name, written):
    assert "write dates as 2024-12-31" in refusal(store(name, [written]), label="y")


DAYS = [datetime.date(2026, 11, day) for day in (26, 27, 28)]
UNFIT = [
    (DAYS, ">=", "-30d"),
    (DAYS, ">=", "11/27/2026"),
    (DAYS, "!=", "yesterday"),
    (DAYS, ">=", 20261127),
    (DAYS, "not in", ["2026-11-27", 2026]),
    ([20261126, 20261127], ">=", "2026-11-27"),
    (["2026-01", "2026-11"], ">=", "-30d"),
    (["2026-01", "2026-11"], ">=", "11/2026"),
    (["2026-01", "2026-11"], "<", "2026-2"),
    (["2026-01", "2026-11"], "<", "2026/02"),
    (["2026-Q1", "2026-Q4"], ">=", "2026-06"),
    (["2026-11-26-23", "2026-11-27-00"], ">=", "-30d"),
    ([1, 2], "<", "many"),
    ([1, 2], "in", ["1", "1,000"]),
    ([1, 2, None], "in", [1, "NA"]),
    ([True, False], "!=", "maybe"),
]


@pytest.mark.parametrize(("values", "op", "value"), UNFIT)
def test_a_value_of_another_type_than_its_column_is_refused(store, tmp_path, values, op, value):
    for each in values:
        store(f"d/key={'__HIVE_DEFAULT_PARTITION__' if each is None else each}/0.csv", [0])
    text = [None if each is None else str(each) for each in values]
    for path in (store("a.csv", values), store("a.parquet", values), store("b.parquet", text)):
        assert "data.filter compares the" in refusal(path, **where(op, value))
    assert "data.filter compares the" in refusal(tmp_path / "d", **where(op, value, "key"))


@pytest.mark.parametrize(
    ("keys", "op", "value", "kept"),
    [
        (DAYS, ">=", "27 Nov 2026", [1, 2]),
        (DAYS, "==", "2026/11/27", [1]),
        (["01", "02", "10"], "==", "1", [0]),
        (["01", "02", "10"], ">", "2", [2]),
        (["1.1", "1.10"], "!=", "1.10", [0]),
        (["0", "1", "a", "b", "c"], "!=", "a", [0, 1, 3, 4]),
        (["0", "1", "a", "b", "c"], ">=", "b", [3, 4]),
        (["2024-01", "2024-02"], ">", "2024-01", [1]),
        (["2024-W09", "2024-W10"], "<", "2024-W10", [0]),
        (["2024-01-31-23", "2024-02-01-00"], ">=", "2024-02", [1]),
        (["EU", "NA", "US"], "!=", "EU", [1, 2]),
        (["Europe", "NA", "None"], "!=", "Europe", [1, 2]),
    ],
)
def test_partitions_are_compared_as_their_type(store, tmp_path, keys, op, value, kept):
    for number, key in enumerate(keys):
        store(f"d/key={key}/0.parquet", [0], n=[number])
    loaded = load_one(tmp_path / "d", **where(op, value, "key"))
    assert (loaded.column("n"), len(loaded.files)) == (kept, len(kept))


@FORMATS
def test_a_filter_can_name_strays_and_missing_values(store, name):
    path = store(name, ["1", "2", "?", None, "3"])
    assert load_one(path, **where("!=", "?") | {"features": None}).column("v") == [1, 2, 3]
    assert load_one(path, **where("not in", ["", "NA"]), missing=["?"]).column("n") == [0, 1, 4]


def kept_parts(path, schema, scratch, world=2):
    def read(peers):
        parts = PredictionParts(data_of(test=path), peers, scratch, schema=schema, keep=["v"])
        return [(number, parts.read(number).kept["v"]) for number in parts.numbers]

    return [part for _, part in sorted(part for own in on_ranks(world, read) for part in own)]


USER = uuid.UUID(int=2**127 + 5)


@pytest.mark.parametrize(
    ("files", "common", "values"),
    [
        ([pa.array([1], pa.int16()), [2], [2.5]], pa.float64(), [1, 2, 2.5]),
        ([pa.nulls(1), pa.array(["a"]).dictionary_encode(), ["b"]], pa.string(), [None, "a", "b"]),
        ([[ID + 1], [0.5]], pa.string(), [str(ID + 1), "0.5"]),
        ([[-1], pa.array([10**19], pa.uint64())], pa.decimal128(20, 0), [-1, 10**19]),
        ([[Decimal("19.99")], [0.5]], pa.float64(), [19.99, 0.5]),
        ([[7], ["x"]], pa.string(), ["7", "x"]),
        ([pa.array([USER.bytes], pa.uuid()), pa.nulls(1)], pa.uuid(), [USER, None]),
        ([pa.array([USER.bytes], pa.uuid()), ["x"]], pa.string(), [str(USER), "x"]),
        ([f"{ID + 1}", "", [2]], pa.int64(), [ID + 1, None, 2]),
        (["007", "NA", "", "1"], pa.string(), ["007", "NA", None, "1"]),
        ([f"{10**19 + 1}", "1"], pa.string(), [str(10**19 + 1), "1"]),
        (["1.000000000000000001"], pa.string(), ["1.000000000000000001"]),
        (
            [pa.array([0], pa.timestamp("ns")), [datetime.datetime(9999, 12, 31)]],
            pa.string(),
            ["1970-01-01", "9999-12-31"],
        ),
    ],
)
def test_kept_columns_have_one_exact_type(store, tmp_path, files, common, values):
    """A file that is given as a string is CSV."""
    for number, file in enumerate(files):
        path = (
            store(f"d/{number}.csv", [file]) if isinstance(file, str) else store(f"d/{number}.parquet", file)
        )
    parts = kept_parts(path.parent, load_one(path, label="y", features=["n"]).schema, tmp_path / "scratch")
    assert {part.type for part in parts} == {common}
    assert pa.concat_arrays(parts).to_pylist() == values
