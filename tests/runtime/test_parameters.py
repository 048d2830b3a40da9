"""The installed XGBoost is the judge of parameters, so these run on each release that we support."""

import pytest

from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.params.constraints import by_position
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.data import Feature, Schema
from xgbjob_worker.errors import JobError

SCHEMA = Schema(features=[Feature(name=name, column=name) for name in ("age", "city", "income")])


def prepared(params, train=None, **spec):
    data = {"train": "t.csv", "validation": "v.csv", "label": "y"}
    train = {"rounds": 1, "params": params} | (train or {})
    return prepare_params(JobSpec.model_validate({"data": data, "train": train} | spec))


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"lerning_rate": 0.1}, "the nearest is learning_rate"),
        ({"lerning_rate": 0.1, "verbosity": 0}, "lerning_rate is not a parameter"),
        ({"objective": "binary:logistics"}, "binary:logistics"),
        ({"eval_metric": ["logloss", "acc"]}, "acc"),
        ({"max_depth": "deep"}, "max_depth"),
        ({"subsample": 2}, "subsample"),
        ({"nthread": "all"}, "nthread"),
        ({"eta": {"start": 1}}, "params.eta is a map"),
        ({"eta": 0.1, "learning_rate": 0.2}, "the same parameter"),
        ({"num_round": 10}, "set train.rounds"),
        ({"booster": "gblinear"}, "not supported"),
        ({"lambdarank_unbiased": True}, "not supported"),
        ({"tree_method": "gpu_hist"}, "set resources.gpu"),
        ({"device": "cuda"}, "set resources.gpu"),
        ({"device": "tpu"}, "params.device is tpu"),
    ],
)
def test_a_bad_parameter_is_named(params, words):
    with pytest.raises(JobError, match=words) as refusal:
        prepared(params)
    assert "\n" not in str(refusal.value)


def test_old_ways_to_ask_for_a_gpu_are_translated():
    old = {"tree_method": "gpu_hist", "gpu_id": 0, "device": "cuda:3", "predictor": "gpu_predictor"}
    translated = prepared(old, resources={"gpu": 1})
    assert translated.params == prepared({"tree_method": "hist"}).params
    assert len(translated.warnings) == 4
    with pytest.raises(JobError, match="device: cpu"):
        prepared({"device": "cpu"}, resources={"gpu": 1})


def test_spellings_of_the_same_parameters_agree():
    plain = prepared({"eta": 0.1, "eval_metric": ["rmse", "mae"]})
    other = prepared({"learning_rate": 0.1, "eval_metric": "rmse, mae", "n_jobs": 3, "gamma": None})
    assert (other.params, other.threads, other.watched) == (plain.params, 3, "validation-mae")
    assert plain.warnings == []


def test_a_real_parameter_that_goes_unused_only_warns():
    assert prepared({"tweedie_variance_power": 1.2}).warnings == [
        "params.tweedie_variance_power has no effect with this objective and booster."
    ]


def test_metrics_that_the_job_depends_on_are_added():
    stopping = {"earlyStopping": {"rounds": 3, "metric": "validation-auc"}}
    added = prepared(
        {"objective": "binary:logistic"}, stopping, require=[{"metric": "train-error", "max": 1}]
    )
    assert (added.params["eval_metric"], added.watched) == (["error", "auc", "logloss"], "validation-auc")
    with pytest.raises(JobError, match="scores train and validation rows"):
        prepared({}, require=[{"metric": "test-rmse", "max": 1}])


@pytest.mark.parametrize(
    "written", [[1, 0, -1], "(1,0,-1)", "[1, 0, -1]", {"age": 1, "income": -1}, {"0": 1, "2": -1}]
)
def test_monotone_constraints_as_people_write_them(written):
    assert by_position({"monotone_constraints": written}, SCHEMA) == {"monotone_constraints": "(1,0,-1)"}


@pytest.mark.parametrize("written", [[["age", "income"], [1]], "[[0,2],[1]]", "[['age','income'],['city']]"])
def test_interaction_constraints_as_people_write_them(written):
    assert by_position({"interaction_constraints": written}, SCHEMA) == {
        "interaction_constraints": "[[0, 2], [1]]"
    }


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"monotone_constraints": [1, 0]}, "2 values for 3 features"),
        ({"monotone_constraints": {"incom": 1}}, "the nearest is income"),
        ({"monotone_constraints": [1, 0, 2]}, "-1, 0 or 1"),
        ({"interaction_constraints": ["age"]}, "list of lists"),
        ({"interaction_constraints": [[0, 3]]}, "names 3"),
    ],
)
def test_a_bad_constraint_is_named(params, words):
    with pytest.raises(JobError, match=words):
        by_position(params, SCHEMA)
