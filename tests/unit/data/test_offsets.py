"""`data.offset`, from the files to the batches."""

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.unit.data.ranks import data_of, load_all, load_one, refusal
from xgbjob_api.spec.data import Offset
from xgbjob_worker.data import PredictionParts
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone

LOG = {"column": "years", "log": True}
TABLE = pd.DataFrame({"claims": [0, 2, 1], "years": np.float32([0.1, 2.7, 1]), "age": [30, 19, 55]})
LOGS = np.log(TABLE.years.to_numpy(np.float64)).astype(np.float32).tolist()


@pytest.fixture
def schema(write):
    return load_one(write("train.csv", TABLE), label="claims", offset=LOG).schema


@pytest.fixture
def to_predict(tmp_path, schema):
    def to_predict(path, model=schema, **fields):
        parts = PredictionParts(
            data_of(test=path, **fields), Alone(), tmp_path / "rows", schema=model, keep=[]
        )
        return parts.read(0)

    return to_predict


def test_an_offset_is_a_feature_only_if_it_is_listed(write, schema):
    assert [feature.column for feature in schema.features] == ["age"]
    assert schema.offset == Offset(**LOG)
    both = load_one(write("a.csv", TABLE), label="claims", offset={"column": 1}, features=["years", "age"])
    assert both.schema.offset == Offset(column="years")
    assert both.whole().offset.tolist() == both.column("years") == TABLE.years.tolist()


def test_the_digest_has_the_offsets_whatever_the_format(write):
    def loaded(name, table=TABLE, **fields):
        return load_one(write(name, table), label="claims", features=["age"], **fields)

    text, binary, none = loaded("a.csv", offset=LOG), loaded("a.parquet", offset=LOG), loaded("a.csv")
    assert text.whole().offset.tolist() == LOGS
    assert text.digest == binary.digest
    others = [
        none,
        loaded("a.csv", offset={"column": "years"}),
        loaded("b.csv", TABLE.assign(years=3), offset=LOG),
    ]
    assert len({each.digest["train"] for each in [text, *others]}) == 4
    assert none.whole().offset is None
    assert none.schema.version == 1


@pytest.mark.usefixtures("as_if_large")
def test_offsets_stay_with_their_rows_through_shards_and_splits(write):
    table = pd.DataFrame({"y": np.arange(3000), "x": 1, "known": np.arange(3000) / 2})
    split = {"validation": 0.2, "test": 0.1}
    for shard in load_all(3, write("a.csv", table), label="y", offset={"column": "known"}, split=split):
        for batch in map(shard.whole, ("train", "validation", "test")):
            assert np.array_equal(batch.offset, batch.label / 2)


@pytest.mark.parametrize(
    ("value", "log", "fault"),
    [
        ("", True, "is empty"),
        ("", False, "is empty"),
        ("0", True, "holds 0, which has no finite logarithm"),
        ("-2.5", True, "holds -2.5, which has no finite logarithm"),
        ("inf", True, "holds inf"),
        ("-inf", False, "holds -inf"),
        ("1e39", False, "holds 1e+39"),
    ],
)
def test_a_bad_value_is_refused_with_a_filter_that_leaves_it_out(write, value, log, fault):
    path = write("policies.csv", f"claims,years,age\n0,1,30\n1,{value},40\n2,0.5,50\n")
    fields = {"label": "claims", "offset": {"column": "years", "log": log}}
    message = refusal(path, **fields)
    assert f"policies.csv: data.offset, 'years', {fault}" in message
    advised = yaml.safe_load(message.rpartition("data.filter: ")[2])
    assert load_one(path, filter=advised, **fields).column("age") == [30, 50]


def test_what_cannot_be_an_offset_is_refused(write):
    path = write("a.csv", TABLE.assign(kind="van"))
    assert "names the label" in refusal(path, label="claims", offset={"column": "claims"})
    assert "did you mean 'years'" in refusal(path, label="claims", offset={"column": "yeers"})
    assert "'van'" in refusal(path, label="claims", offset={"column": "kind"})
    assert "CSV and Parquet" in refusal(write("a.libsvm", "1 0:1\n0 0:2\n"), offset={"column": "label"})
    held = write("held.csv", TABLE.drop(columns="years").assign(kind="van"))
    assert "lacks 'years'" in refusal(path, label="claims", offset=LOG, validation=held)


def test_a_model_brings_its_offset_and_the_manifest_may_name_another_column(write, schema, to_predict):
    path = write("new.csv", TABLE)
    assert load_one(test=path, schema=schema).whole("test").offset.tolist() == LOGS
    assert to_predict(path).offset.tolist() == LOGS
    assert to_predict(write("same.csv", TABLE, header=False), header=False).offset.tolist() == LOGS

    renamed, other = write("term.csv", TABLE.rename(columns={"years": "term"})), LOG | {"column": "term"}
    assert to_predict(renamed, offset=other).offset.tolist() == LOGS
    assert load_one(renamed, schema=schema, offset=other).schema.offset == Offset(**other)
    bare = write("bare.csv", TABLE[["age", "years"]], header=False)
    batch = to_predict(bare, header=False, label=0, offset=LOG | {"column": 1})
    assert (batch.features.ravel().tolist(), batch.offset.tolist()) == (TABLE.age.tolist(), LOGS)


def test_a_models_offset_is_never_dropped_or_changed(write, schema, to_predict):
    for columns in (["age"], ["claims", "age"]):
        with pytest.raises(JobError, match="trained with the offset 'years'"):
            to_predict(write("lacking.csv", TABLE[columns]))
    assert "trained with the offset" in refusal(test=write("b.csv", TABLE[["claims", "age"]]), schema=schema)
    write("parts/a.parquet", TABLE)
    with pytest.raises(JobError, match="lacks 'years'"):
        to_predict(write("parts/b.parquet", TABLE[["claims", "age"]]).parent)
    path = write("new.csv", TABLE)
    with pytest.raises(JobError, match=r"takes the logarithm.*\{column: years, log: true\}"):
        to_predict(path, offset={"column": "years"})
    with pytest.raises(JobError, match="records no offset"):
        to_predict(path, schema.replace(offset=None), offset=LOG)
