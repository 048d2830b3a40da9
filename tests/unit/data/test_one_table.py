"""One random table, saved in many ways, gives the rows that pandas selects, and one model."""

import operator
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost

from tests.unit.data.ranks import load_all, load_one
from xgbjob_worker.boosting.model import export

ROWS = 200
ID = 1_582_218_195_625_938_000
FEATURES = ["n", "x", "count", "price", "grade", "region", "flag", "day", "at", "account"]
OPS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": pd.Series.isin,
    "not in": lambda column, values: ~column.isin(values),
}


@pytest.fixture
def block_bytes():
    return 16_384


def random_table(random):
    def column(values, dtype, missing=0.1):
        drawn = [values[n] for n in random.integers(0, len(values), ROWS)]
        return pd.Series(drawn, dtype=dtype).mask(random.random(ROWS) < missing)

    start = np.datetime64("1969-12-20", "us")
    moments = [*(start + random.integers(0, 10**15, 60)), np.datetime64("9999-12-31T23:59:59.999999")]
    return pd.DataFrame(
        {
            "n": range(ROWS),
            "x": column(random.normal(size=ROWS).round(3), float),
            "count": column(range(-3, 9), "Int64"),
            "price": column(random.integers(1, 5000, 20) / 100, float),
            "grade": column([1.0, 1.5, 2.0, 2.5], float),
            "region": column(["NA", "EU", "APAC", "São Paulo", "a, b"], "string"),
            "flag": column([True, False], "boolean"),
            "day": column(start + np.arange(25).astype("timedelta64[D]"), "datetime64[us]"),
            "at": column(moments, "datetime64[us]", missing=0),
            "account": column(range(ID, ID + 50), "Int64"),
            "order": column(range(ID, ID + 90), "Int64", missing=0),
            "user": column([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(70)], "string", missing=0),
            "y": column(["late", "early", "on time"], "string", missing=0.03),
        }
    )


def as_text(frame, **spellings):
    def spelled(name):
        values = frame[name].astype(object)
        return [None if pd.isna(value) else spellings.get(name, str)(value) for value in values]

    return pd.DataFrame({name: pd.array(spelled(name), "string") for name in frame})


def saved(frame, folder):
    """The paths of the table as pandas, a spreadsheet, Spark, a warehouse and others would save it."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()

    def parquet(name, columns=None, source=table, **options):
        changed = pa.table(dict(zip(source.column_names, source.columns, strict=True)) | (columns or {}))
        pq.write_table(changed, folder / f"{name}.parquet", row_group_size=120, **options)

    def decimals(name, stored):
        return pa.array([None if pd.isna(v) else Decimal(str(v)) for v in frame[name].astype(object)], stored)

    frame.to_csv(folder / "pandas.csv", index=False)
    as_text(
        frame,
        count=lambda value: f"{value}.0",
        price="{:.3f}".format,
        grade="{:g}".format,
        region=" {} ".format,
        flag=lambda value: str(value).upper(),
        day=lambda value: value.strftime("%d %b %Y"),
        at=lambda value: value.strftime("%Y/%m/%d %H:%M:%S.%f +0000"),
    ).to_csv(folder / "spreadsheet.csv", index=False)
    parquet("dictionary", {name: table[name].dictionary_encode() for name in ("region", "count", "y")})
    deltas = dict.fromkeys(["region", "user", "y"], "DELTA_BYTE_ARRAY") | {"x": "BYTE_STREAM_SPLIT"}
    deltas |= dict.fromkeys(["n", "count", "account", "at"], "DELTA_BINARY_PACKED")
    parquet("delta", use_dictionary=False, column_encoding=deltas, data_page_version="2.0")
    parquet("strings", source=pa.Table.from_pandas(as_text(frame, x=" {}".format), preserve_index=False))
    parquet("spark", use_deprecated_int96_timestamps=True, store_schema=False)
    parquet(
        "warehouse",
        {name: decimals(name, pa.decimal128(38, 0)) for name in ("count", "account", "order")}
        | {
            "price": decimals("price", pa.decimal128(10, 2)),
            "grade": decimals("grade", pa.decimal128(38, 18)),
        }
        | {"user": pa.array([uuid.UUID(user).bytes for user in frame.user], pa.uuid())},
    )
    narrow = {"x": pa.float32(), "price": pa.float32(), "count": pa.int8(), "day": pa.date32()}
    narrow |= {"at": pa.timestamp("us", "Asia/Tokyo"), "region": pa.binary(), "account": pa.uint64()}
    parquet("narrow", {name: table[name].cast(stored) for name, stored in narrow.items()})
    return sorted(folder.iterdir())


def random_filter(frame, random):
    """A condition, and the rows that meet it. It is drawn again until it leaves enough of them."""
    while True:
        column, op = str(random.choice([*FEATURES, "order", "user"])), str(random.choice(list(OPS)))
        values = frame[column].dropna().sample(8 if "in" in op else 1, random_state=random).tolist()
        meets = (
            OPS[op](frame[column], values if "in" in op else values[0]).fillna(False) & frame[column].notna()
        )
        if meets.mean() > 0.55:
            written = [value.isoformat() if isinstance(value, pd.Timestamp) else value for value in values]
            return {"column": column, "op": op, "value": written if "in" in op else written[0]}, meets


def as_the_model_takes(column):
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1).as_unit("us")
    return column.astype("Float64").to_numpy(np.float32, na_value=np.nan)


def model_of(loaded):
    rows, schema = loaded.whole(), loaded.schema
    types = export.feature_types(schema)
    matrix = xgboost.DMatrix(
        rows.features, rows.label, feature_types=types, enable_categorical=True, nthread=1
    )
    booster = xgboost.train({"objective": "multi:softprob", "num_class": 3, "nthread": 1}, matrix, 2)
    return bytes(booster.save_raw("ubj")), schema.model_dump_json()


@pytest.mark.parametrize("seed", range(12))
def test_every_format_gives_the_rows_of_pandas_and_one_model(tmp_path, as_if_large, seed):
    random = np.random.default_rng(seed)
    frame = random_table(random)
    filters, meets = zip(*(random_filter(frame, random) for _ in range(2)), strict=True)
    how = [{}, {"by": "user"}, {"by": "account"}, {"by": "price"}, {"time": "at"}, {"time": "order"}][
        seed % 6
    ]
    fields = {
        "label": "y",
        "objective": "multi:softprob",
        "features": FEATURES,
        "categorical": ["grade", "account", *(["flag", "day", "price"] if seed % 2 else [])],
        "filter": list(filters),
        "split": {"test": 0.3, "seed": seed, **how},
    }
    expected = frame[meets[0] & meets[1] & frame.y.notna()]
    paths = saved(frame, tmp_path)
    first, *others = (load_one(path, **fields) for path in paths)

    train, test = (frame.loc[list(map(int, first.column("n", dataset)))] for dataset in ("train", "test"))
    assert sorted([*train.n, *test.n]) == list(expected.n)
    for name in {*FEATURES} - {"region", *fields["categorical"]}:
        np.testing.assert_array_equal(
            np.array(first.column(name), np.float32), as_the_model_takes(train[name])
        )
    for name in ("region", "account"):
        assert first.column(name) == [
            None if pd.isna(value) else value for value in train[name].astype(object)
        ]
    assert [first.schema.classes[int(code)] for code in first.whole().label] == list(train.y)
    if by := how.get("by"):
        assert not set(train[by].dropna()) & set(test[by].dropna())
    if time := how.get("time"):
        cut = expected[time].sort_values().iloc[len(expected) - round(0.3 * len(expected))]
        assert list(test.n) == list(expected.n[expected[time] >= cut])

    for path, other in zip(paths[1:], others, strict=True):
        assert (other.fingerprint(), other.digest) == (first.fingerprint(), first.digest), path.name
    assert len(set(map(model_of, [first, *others]))) == 1
    shards = load_all(3, paths[seed % len(paths)], **fields)
    assert (shards[0].schema, shards[0].digest) == (first.schema, first.digest)
    assert sorted(n for shard in shards for n in shard.column("n", "test")) == list(test.n)
