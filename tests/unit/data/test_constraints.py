"""Constraints find their features by any name that the user may know them by."""

import pytest

from tests.unit.data.ranks import load_one
from xgbjob_worker.boosting.params.constraints import by_position
from xgbjob_worker.data import Schema
from xgbjob_worker.errors import JobError

MONOTONE, INTERACTION = "monotone_constraints", "interaction_constraints"


@pytest.fixture
def schema(write):
    return load_one(write("a.csv", "age<25,speed [km/h],cost (net),y\n1,2,3,4\n"), label="y").schema


@pytest.mark.parametrize("name", ["speed [km/h]", "speed _km/h_", "SPEED [KM/H]", "1"])
def test_a_column_that_the_model_renames_goes_by_either_name(schema, name):
    given = {MONOTONE: {name: 1}, INTERACTION: str([(name, "cost (net)")])}
    assert by_position(given, schema) == {MONOTONE: "(0,1,0)", INTERACTION: "[[1, 2]]"}


@pytest.mark.parametrize("empty", ["()", "", " ", "None"])
def test_an_empty_constraint_is_none(schema, empty):
    assert by_position({MONOTONE: empty, INTERACTION: empty, "eta": 1}, schema) == {"eta": 1}


def test_no_groups_mean_no_interactions_as_in_xgboost(schema):
    assert by_position({MONOTONE: [], INTERACTION: []}, schema) == {INTERACTION: "[]"}


@pytest.mark.parametrize("written", ["(-1,)", "(-1)", {"f0": -1}])
def test_a_single_feature(written):
    assert by_position({MONOTONE: written}, Schema.numbered(1)) == {MONOTONE: "(-1)"}


def test_a_schema_too_wide_to_list_its_features():
    wide = Schema.numbered(30_000)
    assert by_position({INTERACTION: [["f29999", 3]]}, wide) == {INTERACTION: "[[29999, 3]]"}
    with pytest.raises(JobError, match="f30000, which is not a feature"):
        by_position({MONOTONE: {"f30000": 1}}, wide)


def test_names_that_differ_only_in_case(write):
    schema = load_one(write("a.csv", "ab,AB,y\n1,2,3\n"), label="y").schema
    assert by_position({MONOTONE: {"AB": 1}}, schema) == {MONOTONE: "(0,1)"}
    with pytest.raises(JobError, match="could be ab or AB"):
        by_position({MONOTONE: {"Ab": 1}}, schema)
    with pytest.raises(JobError, match="a feature twice"):
        by_position({MONOTONE: {"ab": 1, "0": -1}}, schema)
