"""What becomes of each kind of column, and of each kind of label."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from tests.unit.data.ranks import load_all, load_one, refusal
from xgbjob_worker.data import Schema, limits

FORMATS = pytest.mark.parametrize("name", ["a.csv", "a.parquet"])


@FORMATS
def test_dates_times_and_booleans_become_numbers(write, name):
    frame = pd.DataFrame(
        {
            "day": [datetime.date(1970, 1, 3), None],
            "at": pd.to_datetime(["1970-01-02 14:00+02:00", None]),
            "clock": [datetime.time(1, 0, 5), None],
            "flag": [True, None],
            "price": [decimal.Decimal("1.25"), None],
            "small": pd.array([200, None], "UInt8"),
            "y": [0, 1],
        }
    )
    loaded = load_one(write(name, frame), label="y")
    assert loaded.whole().features[0].tolist() == [2, 1.5, 3605, 1, 1.25, 200]
    assert np.isnan(loaded.whole().features[1]).all()
    assert [f.type for f in loaded.schema.features] == ["date", "date", "time", "boolean", "number", "number"]
    assert "days since 1970-01-01: 'day', 'at'" in loaded.warnings[0]


def test_times_as_bigquery_and_excel_write_them(write):
    loaded = load_one(write("a.csv", "at,clock,y\n1970-01-02 12:00:00 UTC,1:05,0\n"), label="y")
    assert loaded.whole().features.tolist() == [[1.5, 3900]]


@FORMATS
def test_a_model_of_dates_refuses_numbers_for_them(write, name):
    schema = load_one(write("train.csv", "day,y\n1970-01-03,0\n"), label="y").schema
    dates, serials = (pd.DataFrame({"day": [day], "y": 0}) for day in (datetime.date(1970, 1, 5), 25573))
    assert load_one(test=write(name, dates), schema=schema).column("day", "test") == [4]
    assert "trained on dates" in refusal(test=write(name, serials), schema=schema)


@FORMATS
def test_hashes_stay_exact_as_categories(write, name):
    hashes = [2**62 + 1, None, 2**62 + 2, -1]
    path = write(name, pd.DataFrame({"h": pd.array(hashes, "Int64"), "y": 0}))
    assert load_one(path, label="y", categorical=["h"], missing=[-1]).column("h") == [*hashes[:3], None]


@FORMATS
def test_the_categories_are_those_of_train_then_the_rest(write, name):
    train = write(name, pd.DataFrame({"c": ["m", "z", "m"], "gate": [10, 9, None], "y": 0}))
    test = write(f"t{name}", pd.DataFrame({"c": ["z", "a"], "gate": [-1, 10], "y": 0}))
    loaded = load_one(train, test=test, label="y", categorical=["gate"])
    assert [f.categories for f in loaded.schema.features] == [["m", "z", "a"], [9, 10, -1]]
    assert (loaded.column("c", "test"), loaded.column("gate", "test")) == (["z", "a"], [-1, 10])
    assert Schema.model_validate(loaded.schema.document()) == loaded.schema


def test_a_model_takes_unseen_categories_as_missing(write):
    schema = load_one(write("a.csv", "c,n,y\nb,1,no\na,?,yes\n"), **BINARY, missing=["?"]).schema
    loaded = load_one(
        test=write("b.csv", "y,n,c\nyes,?,b\nyes,2,new\n"), schema=schema, objective="binary:logistic"
    )
    assert (loaded.column("c", "test"), loaded.column("n", "test")) == (["b", None], [None, 2])
    assert loaded.whole("test").label.tolist() == [1, 1]
    assert "in 1 of 2 rows" in loaded.warnings[0]
    assert "holds 'maybe'" in refusal(test=write("c.csv", "c,n,y\na,1,maybe\n"), schema=schema, **BINARY)
    assert "no column 'n'" in refusal(test=write("d.csv", "c,y\na,no\n"), schema=schema, **BINARY)


def test_a_model_finds_unnamed_columns_where_they_were(write):
    path = write("a.csv", "0,10,20,30\n1,11,21,31\n")
    schema = load_one(path, header=False, label=0, features=[3, 1, 2]).schema
    assert not schema.named
    assert load_one(test=path, header=False, schema=schema).whole("test").features[0].tolist() == [30, 10, 20]
    assert "takes 3 features" in refusal(test=write("b.csv", "0,1\n"), header=False, label=0, schema=schema)


def test_forbidden_names_are_changed_and_stay_distinct(write):
    loaded = load_one(write("a.csv", "a<1,a_1,b[0],y\n1,2,3,0\n"), label="y")
    assert [(f.name, f.column) for f in loaded.schema.features] == [
        ("a_1_", "a<1"),
        ("a_1", "a_1"),
        ("b_0_", "b[0]"),
    ]
    assert "'a<1', 'b[0]'" in loaded.warnings[0]


@FORMATS
def test_the_index_that_pandas_saves_is_no_feature(tmp_path, name):
    frame = pd.DataFrame({"a": [1, 2], "y": [0, 1]}, index=[7, 3])
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(tmp_path / name)
    assert [feature.name for feature in load_one(tmp_path / name, label="y").schema.features] == ["a"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"{n % 20} km" for n in range(200)], "with the unit km"),
        (["UA", "ua", "DL"], "both 'UA' and 'ua'"),
        (["10", "20"], "stored as text are used as numbers"),
    ],
)
def test_doubtful_categories_get_a_warning(write, values, expected):
    path = write("a.parquet", pd.DataFrame({"a": values, "y": 0}))
    assert expected in load_one(path, label="y").warnings[0]
    assert not load_one(path, label="y", categorical=["a"]).warnings


def test_numbers_that_a_stray_made_text_in_parquet(write):
    path = write("a.parquet", pd.DataFrame({"a": ["1.5", "?", "3"], "y": 0}))
    assert "'?' is not one: add it to data.missing" in refusal(path, label="y")
    assert load_one(path, label="y", missing=["?"]).column("a") == [1.5, None, 3]


def test_refusals_of_columns(write, monkeypatch):
    assert "add it to data.drop" in refusal(
        write("a.parquet", pd.DataFrame({"a": [["x"]], "y": 0})), label="y"
    )
    path = write("a.csv", "a,y\n" + "".join(f"id{n},0\n" for n in range(20)))
    assert "lists the label" in refusal(path, label="y", features=["a", "y"])
    monkeypatch.setattr(limits, "CATEGORIES", 19)
    assert "DataLimitExceeded" in refusal(path, label="y")


BINARY = {"label": "y", "objective": "binary:logistic"}
MULTI = {"label": "y", "objective": "multi:softprob"}


@FORMATS
@pytest.mark.parametrize(
    ("labels", "fields", "classes", "learnt"),
    [
        (["yes", "no", "yes"], BINARY, ["no", "yes"], [1, 0, 1]),
        ([True, False, True], BINARY, [False, True], [1, 0, 1]),
        ([-1, 1, 1], BINARY, [-1, 1], [0, 1, 1]),
        ([0.0, 1.0, None], BINARY, [0, 1], [0, 1]),
        ([0.25, 1.0, 0.5], BINARY, None, [0.25, 1, 0.5]),
        ([-5, 0, 12], BINARY | {"positive": {"above": 0}}, [0, 1], [0, 0, 1]),
        (["a", "b", None, "c"], BINARY | {"positive": {"values": ["a", "c"]}}, [0, 1], [1, 0, 1]),
        ([1, 2, 3], BINARY | {"positive": {"values": [2]}}, [0, 1], [0, 1, 0]),
        ([10, 1, 2], MULTI, [1, 2, 10], [2, 0, 1]),
        ([0, 3, 1], MULTI | {"num_class": 4}, [0, 1, 2, 3], [0, 3, 1]),
        (["Low", "None", "High"], MULTI, ["High", "Low", "None"], [1, 2, 0]),
        (["1", "2", "3+"], MULTI | {"categorical": ["y"]}, ["1", "2", "3+"], [0, 1, 2]),
    ],
)
def test_labels(write, name, labels, fields, classes, learnt):
    loaded = load_one(write(name, pd.DataFrame({"a": 1, "y": labels})), **fields)
    assert repr(Schema.model_validate(loaded.schema.document()).classes) == repr(classes)
    assert loaded.whole().label.tolist() == learnt
    assert loaded.warnings == ["data.train: rows with no label are left out: 1"] * (None in labels)


@pytest.mark.parametrize(
    ("labels", "fields", "expected"),
    [
        ([0, 1, 2], BINARY, "set data.positive"),
        (["a", "b"], {"label": "y"}, "train.params.objective"),
        (["a", "b"], BINARY | {"positive": {"values": ["A"]}}, "makes no row positive"),
        (["a", "b"], BINARY | {"positive": {"above": 1}}, "'a' is not one"),
        ([1, 2, 3], MULTI | {"num_class": 2}, "remove num_class"),
        ([1, 1], MULTI, "only one class"),
        ([0, 1], BINARY | {"missing": [0]}, "only one class"),
        ([True, True], BINARY, "only one class"),
        (["Yes", "No"], BINARY | {"positive": {"values": [True]}}, "put it in quotes"),
        (["Yes", "No"], BINARY | {"filter": [{"column": "y", "op": "!=", "value": False}]}, "in quotes"),
        ([1, np.inf], {"label": "y"}, "infinite"),
        ([None, None], {"label": "y"}, "no row with a label"),
        ([1, 2], {"label": "y", "objective": "survival:aft"}, "set data.labelUpper"),
        ([1, 2], {"label": "y", "objective": "survival:aft", "labelUpper": "b"}, "below the label"),
        ([1, 2], {"label": "y", "objective": "rank:ndcg"}, "set data.group"),
        ([1, 2], {"label": "y", "weight": "b"}, "negative"),
    ],
)
def test_refusals_of_labels(write, labels, fields, expected):
    assert expected in refusal(write("a.csv", pd.DataFrame({"a": 1, "b": -1, "y": labels})), **fields)


def test_survival_bounds_and_weights(write):
    path = write("a.csv", "lo,hi,w,a\n1,2,0.5,9\n3,inf,1,9\n4,,2,9\n")
    rows = load_one(path, label="lo", labelUpper="hi", weight="w", objective="survival:aft").whole()
    assert (rows.label_upper.tolist(), rows.weight.tolist()) == ([2, np.inf, np.inf], [0.5, 1, 2])
    assert rows.features.shape == (3, 1)


@FORMATS
@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        (("n", ">=", 2), [2, 3]),
        (("x", "==", 0.1), [0]),
        (("x", "!=", 0.1), [1, 3]),
        (("c", "in", ["a", "z"]), [0, 3]),
        (("c", "not in", ["a"]), [1]),
        (("day", "<", "2024-01-02"), [0]),
        (("day", ">", datetime.date(2024, 1, 3)), [3]),
        (("flag", "==", True), [0, 2]),
    ],
)
def test_filters(write, name, rule, rows):
    frame = pd.DataFrame(
        {"n": range(4), "x": np.float32([0.1, 2, np.nan, 4]), "c": ["a", "b", None, "a"], "y": 0}
    )
    frame = frame.assign(day=pd.date_range("2024-01-01", periods=4), flag=[True, False] * 2)
    condition = dict(zip(["column", "op", "value"], rule, strict=True))
    assert load_one(write(name, frame), label="y", filter=[condition]).column("n") == rows


def test_hive_partitions(write, tmp_path):
    for folder in [
        "year=2023/city=New%20York",
        "year=2024/city=Oslo",
        "year=2024/city=__HIVE_DEFAULT_PARTITION__",
    ]:
        write(f"d/{folder}/0.parquet", pd.DataFrame({"a": [1], "y": [0]}))
    write("d/year=2022/city=Rome/0.parquet", "pruned, so never opened")
    fields = {"label": "y", "filter": [{"column": "year", "op": ">", "value": 2022}]}
    assert len(load_one(tmp_path / "d", **fields).schema.features) == 1

    loaded = load_one(tmp_path / "d", features=["city", "year"], **fields)
    assert (loaded.column("year"), loaded.column("city")) == ([2023, 2024, 2024], ["New York", "Oslo", None])
    assert len(loaded.files) == 3


def test_all_ranks_get_the_same_schema_and_warnings(write, as_if_large):
    frame = pd.DataFrame({"c": [f"c{n // 100:02d}" for n in range(3000)], "y": ["u", "v", None] * 1000})
    shards = load_all(3, write("a.csv", frame.assign(n=range(3000))), **BINARY)
    assert all((shard.schema, shard.warnings) == (shards[0].schema, shards[0].warnings) for shard in shards)
    for shard in shards:
        assert shard.column("c") == [frame.c[n] for n in shard.column("n")]
        assert shard.whole().label.tolist() == [n % 3 for n in shard.column("n")]
