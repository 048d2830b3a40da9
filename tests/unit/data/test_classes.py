"""Which class is positive, and labels that training never saw."""

import pandas as pd
import pytest

from tests.unit.data.ranks import load_all, load_one, refusal

BINARY = {"label": "y", "objective": "binary:logistic"}
MULTI = {"label": "y", "objective": "multi:softprob"}


def labelled(counts):
    return pd.DataFrame({"a": 1, "y": [label for label, count in counts.items() for _ in range(count)]})


@pytest.mark.parametrize(
    ("counts", "positive"),
    [
        ({"fraud": 25, "ok": 75}, "ok"),
        ({"no": 1, "yes": 99}, "yes"),
        ({"no": 1, "Yes": 99}, "Yes"),
        ({"churn": 10, "no": 90}, "churn"),
        ({"fraud": 1, "not fraud": 99}, "fraud"),
        ({"Fraud": 50, "Non-Fraud": 50}, "Fraud"),
        ({"not spam": 10, "spam": 90}, "spam"),
        ({"f": 10, "t": 90}, "t"),
        ({"F": 50, "M": 50}, "M"),
        ({"eastern": 50, "northern": 50}, "northern"),
        ({0: 1, 1: 99}, 1),
    ],
)
def test_the_positive_class(write, counts, positive):
    frame = labelled(counts)
    loaded = load_one(path := write("a.csv", frame), **BINARY)
    assert loaded.schema.classes[1] == positive
    scored = load_one(test=path, schema=loaded.schema, **BINARY)
    assert loaded.whole().label.tolist() == scored.whole("test").label.tolist() == list(frame.y == positive)


@pytest.mark.parametrize("world", [1, 3])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_positive_class_with_most_rows_must_be_named(write, as_if_large, name, world):
    path = write(name, labelled({"fraud": 720, "ok": 2280}))
    message = refusal(path, world, **BINARY)
    assert "is 'ok' in 76% of the rows" in message
    assert "set data.positive to {values: ['fraud']}" in message
    assert load_one(path, **BINARY, positive={"values": ["ok"]}).whole().label.sum() == 2280


def test_a_model_keeps_its_positive_class(write):
    schema = load_one(write("a.csv", labelled({"fraud": 5, "ok": 5})), **BINARY).schema
    continued = load_one(write("b.csv", labelled({"fraud": 1, "ok": 99})), schema=schema, **BINARY)
    assert continued.schema.classes == ["fraud", "ok"]


@pytest.mark.parametrize("world", [1, 3])
@pytest.mark.parametrize(
    ("trained", "held_out", "fields", "named"),
    [
        ("abc", "ABc", MULTI, "'A', 'B'"),
        ([0, 1, 2], [2, 3, 4], MULTI | {"num_class": 5}, "'3', '4'"),
        (["no", "yes"], ["N", "Y", "no"], BINARY, "'N', 'Y'"),
        (["late", "ok"], ["LATE", "OK", "ok"], BINARY | {"positive": {"values": ["late"]}}, "'LATE', 'OK'"),
    ],
)
def test_held_out_labels_that_training_never_saw(write, as_if_large, world, trained, held_out, fields, named):
    train = write("a.csv", labelled(dict.fromkeys(trained, 500)))
    message = refusal(train, world, test=write("b.parquet", labelled(dict.fromkeys(held_out, 500))), **fields)
    assert f"data.test: 1,000 of 1,500 rows have a label that data.train never has: {named}." in message


def test_a_few_such_labels_are_classes_with_a_warning(write):
    train, test = write("a.csv", labelled({1: 5, 2: 5})), write("b.csv", labelled({1.0: 5, 3.0: 5}))
    loaded = load_all(2, train, test=test, **MULTI)[0]
    assert loaded.schema.classes == [1, 2, 3]
    assert loaded.warnings == ["data.test: 5 of 10 rows have a label that data.train never has: '3'"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_labels_are_compared_as_their_type(write, name):
    path = write(name, pd.DataFrame({"a": 1, "y": pd.array([0.1, 0.2, 0.3], "float32")}))
    assert load_one(path, **BINARY, positive={"above": 0.1}).whole().label.tolist() == [0, 1, 1]
    assert load_one(path, **BINARY, positive={"values": [0.1]}).whole().label.tolist() == [1, 0, 0]
    assert load_one(path, **MULTI).schema.classes == [0.1, 0.2, 0.3]
    assert "data.positive compares the numbers" in refusal(path, **BINARY, positive={"values": [0.1, "high"]})


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_na_is_no_third_class_of_a_binary_label(write, name):
    path = write(name, labelled({"OK": 2, "FAIL": 2, "NA": 1}))
    for fields in (BINARY, BINARY | {"positive": {"values": ["FAIL"]}}):
        assert load_one(path, **fields).rows == {"train": 4}
