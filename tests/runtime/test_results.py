"""Results that must be right whatever the workers, the earlier jobs, or the program that saved a model."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.jobs import manifest, run
from tests.unit.worker.test_published import RELEASED
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.params import train_params
from xgbjob_worker.data.types.labels import signed_times
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext
from xgbjob_worker.registry import task_class

TRAIN, VALIDATION = shops.table(), shops.table(1000, seed=1)
NUMBERS = {"features": ["price", "visits"], "categorical": None}


def load(spec, scratch):
    spec = JobSpec.model_validate(spec)
    return task_class(spec)(spec, RankContext(Device(), 1, scratch)).load(Alone())


def test_cox_on_four_workers_is_one_process_with_censored_rows(tmp_path):
    params, data = {"objective": "survival:cox"}, NUMBERS | {"labelUpper": "days_upper"}
    done = run(shops.job(tmp_path, label="days", params=params, data=data, workers=4), tmp_path).succeeded()

    def matrix(kind, frame):
        return kind(frame[["price", "visits"]], np.where(np.isinf(frame.days_upper), -frame.days, frame.days))

    alone, held = (
        xgboost.train(params, matrix(xgboost.QuantileDMatrix, TRAIN), 20),
        matrix(xgboost.DMatrix, VALIDATION),
    )
    assert (xgboost.Booster(model_file=done.model_path).predict(held) == alone.predict(held)).all()
    assert done.status["metrics"]["validation-cox-nloglik"] == pytest.approx(
        float(alone.eval(held).split(":")[1])
    )
    assert [worker["rows"] for worker in done.status["workers"]] == [4000, 0, 0, 0]


@pytest.mark.parametrize(
    ("row", "params", "words"),
    [
        ("3,4", {}, "within an interval"),
        ("-3,inf", {}, "cannot be negative"),
        ("3,3", {"eval_metric": "aft-nloglik"}, "cannot tell which rows are censored"),
        ("3,3", {"objective": "survival:aft", "eval_metric": "cox-nloglik"}, "cannot tell which"),
    ],
)
def test_bounds_that_cox_cannot_take_are_refused(row, params, words, tmp_path):
    (tmp_path / "t.csv").write_text(f"x,from,to\n1,2,2\n2,5,\n3,{row}\n")
    data = {"train": str(tmp_path / "t.csv"), "label": "from", "labelUpper": "to"}
    with pytest.raises(JobError, match=words):
        load(
            {"data": data, "train": {"rounds": 1, "params": {"objective": "survival:cox"} | params}}, tmp_path
        )


def test_cox_counts_an_event_at_time_zero():
    labels = signed_times(np.array([0.0, 0.0, 2.0, 2.0]), np.array([0, np.inf, 2, np.inf], np.float32))
    assert (labels > 0).tolist() == [True, False, True, False]
    assert labels.tolist() == pytest.approx([0, 0, 2, -2])


def test_quantiles_do_not_depend_on_the_workers(tmp_path):
    TRAIN.assign(visits=TRAIN.visits.round(1), price=TRAIN.price.round(1)).to_parquet(
        tmp_path / "train.parquet"
    )
    spec = shops.job(
        tmp_path, label="amount", params={"objective": "reg:quantileerror", "quantile_alpha": 0.95}
    )
    one, three = (run(spec | {"workers": n}, tmp_path / str(n)).succeeded() for n in (1, 3))
    scores = [xgboost.Booster(model_file=job.model_path).predict(shops.matrix(TRAIN)) for job in (one, three)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": {"labelUpper": "days_upper"}}, "data.labelUpper has no effect: binary:logistic"),
        ({"data": {"split": {"test": 0.1, "time": "query", "seed": 4}}}, "data.split.seed has no effect"),
        ({"data": {"group": "query", "weight": "weight"}}, "binary:logistic goes by rows"),
        (
            {
                "data": {"group": "query", "weight": "weight"},
                "params": {"objective": "rank:map", "eval_metric": "rmse"},
            },
            "rmse goes by rows",
        ),
        ({"data": {"positive": {"above": 1}}, "params": {"objective": "survival:cox"}}, "takes times"),
        ({"train": {"initialModel": "m.ubj"}, "params": {"base_score": 0.2}}, "base_score has no effect"),
        ({"params": {"objective": "multi:softprob", "num_class": 10**9}}, "the limit is 10,000"),
    ],
)
def test_a_field_that_training_would_ignore_is_refused(change, words, tmp_path):
    with pytest.raises(JobError, match=words):
        load(shops.job(tmp_path, **change), tmp_path)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"evaluate": {"model": "m"}, "data": {"test": "t", "split": {"validation": 0.2}}}, "split"),
        ({"evaluate": {"model": "m"}, "data": {"test": "t", "validation": "v"}}, "validation"),
        ({"predict": {"model": "m"}, "data": {"test": "t", "train": "u"}}, "train"),
        ({"script": {"command": ["true"]}, "data": {"label": "y"}}, "label"),
    ],
)
def test_a_field_that_the_task_would_ignore_is_refused(spec, field, tmp_path):
    with pytest.raises(JobError, match=f"data.{field} has no effect"):
        train_params.check_spec(JobSpec.model_validate(spec))
    with pytest.raises(JobError, match=f"data.{field} has no effect"):
        load(spec, tmp_path)


def test_parameters_are_judged_without_growing_their_forest(monkeypatch):
    fit, trees = dry_run.fit, []
    monkeypatch.setattr(dry_run, "fit", lambda params: trees.append(len((b := fit(params)).get_dump())) or b)
    params = {"objective": "multi:softprob", "num_class": 9000, "num_parallel_tree": "1000000"}
    assert (
        train_params.check_spec(
            JobSpec.model_validate({"data": {"train": "t"}, "train": {"rounds": 1, "params": params}})
        )
        == []
    )
    assert trees == [4]


def test_a_model_that_stopped_early_elsewhere_is_used_up_to_its_best_round(tmp_path):
    train, held = (xgboost.DMatrix(t[["price", "visits"]], t.bought) for t in (TRAIN, VALIDATION))
    params = {"objective": "binary:logistic", "eta": 1}
    booster = xgboost.train(
        params, train, 99, evals=[(held, "v")], early_stopping_rounds=20, verbose_eval=False
    )
    booster.save_model(tmp_path / "stopped.json")
    VALIDATION.to_parquet(tmp_path / "test.parquet")
    data, model = {"test": "test.parquet", "label": "bought"}, {"model": "stopped.json"}

    predicted = run({"data": data, "predict": model}, tmp_path).succeeded()
    best = booster.predict(held, iteration_range=(0, booster.best_iteration + 1))
    assert np.abs(booster.predict(held) - best).max() > 0.3
    assert (pd.read_parquet(predicted.output / "predictions").probability == best).all()
    assert predicted.report["inputModel"]["rounds"] == booster.best_iteration + 1
    scored = run(manifest({"data": data, "evaluate": model}, "score"), tmp_path).succeeded()
    assert scored.status["metrics"]["test-logloss"] == pytest.approx(booster.best_score)


@pytest.mark.parametrize(
    ("data", "named"),
    [
        ({"label": "verdict"}, "returned"),
        ({"label": "verdict", "positive": {"values": ["kept"]}}, "kept"),
        ({"label": "amount", "positive": {"above": 1.5}}, "above 1.5"),
        ({"label": "bought"}, "1"),
    ],
)
def test_the_positive_class_is_named(data, named, tmp_path):
    TRAIN.assign(verdict=np.where(TRAIN.bought, "returned", "kept")).to_parquet(tmp_path / "train.parquet")
    spec = shops.job(tmp_path, rounds=1, data=data | {"validation": None}, workers=1)
    assert load(spec, tmp_path).positive_class == named
    if named == "returned":
        done = run(spec, tmp_path).succeeded()
        assert done.status["positiveClass"] == done.report["positiveClass"] == named
        assert "positive class: returned" in (done.output / "report.html").read_text()


TWEEDIE = {
    "objective": "reg:tweedie",
    "tweedie_variance_power": 1.2,
    "learning_rate": 0.1,
    "max_depth": 3,
    "monotone_constraints": {"price": -1},
    "interaction_constraints": [["price", "city"], ["visits"]],
}


@pytest.fixture(scope="module")
def claims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claims")
    spec = shops.job(
        folder, label="days", rounds=5, params=TWEEDIE, data={"weight": "weight", "missing": [-20]}
    )
    return spec, run(spec, folder).succeeded()


def test_a_lone_model_file_knows_what_it_was_trained_with(claims, tmp_path):
    _, trained = claims
    lone, whole = (
        read_model(str(at), "model", Alone())
        for at in (shutil.copy(trained.model_path, tmp_path), trained.output)
    )
    assert lone.schema == whole.schema.replace(columns=None)
    assert (lone.schema.label.weight, lone.schema.missing) == ("weight", [-20])
    assert lone.params == {
        "eta": 0.1,
        "max_depth": 3,
        "tweedie_variance_power": 1.2,
        "monotone_constraints": "(-1,0,0,0)",
        "interaction_constraints": "[[0, 1], [2]]",
    }


def test_evaluate_weighs_rows_as_training_did(claims, tmp_path):
    spec, trained = claims
    evaluate = {"data": {"test": spec["data"]["validation"]}, "evaluate": {"model": str(trained.output)}}
    done = run(evaluate, tmp_path).succeeded()
    key = "tweedie-nloglik@1.2"
    assert done.status["metrics"] == {
        f"test-{key}": pytest.approx(trained.status["metrics"][f"validation-{key}"])
    }


def test_rows_that_lack_the_models_weights_are_said_to_weigh_the_same(claims, tmp_path):
    spec, trained = claims
    weight = spec["data"]["weight"]
    VALIDATION.drop(columns=weight).to_csv(tmp_path / "t.csv", index=False)
    loaded = load(
        {"data": {"test": f"{tmp_path}/t.csv"}, "evaluate": {"model": str(trained.output)}}, tmp_path
    )
    assert f"all rows weigh the same, since none has the model's '{weight}'" in loaded.warnings


def test_a_continued_model_is_the_one_that_more_rounds_would_have_given(claims, tmp_path):
    spec, trained = claims
    more = {"rounds": 5, "params": {"objective": "reg:tweedie"}, "initialModel": str(trained.output)}
    files = {name: spec["data"][name] for name in ("train", "validation")}
    continued = run(spec | {"data": files, "train": more}, tmp_path / "continued").succeeded()
    longer = run(spec | {"train": spec["train"] | {"rounds": 10}}, tmp_path / "longer").succeeded()
    assert continued.status["metrics"] == pytest.approx(longer.status["metrics"], rel=1e-9)
    assert continued.sha256 == longer.sha256


def test_a_jobs_own_parameters_come_before_the_models(claims, tmp_path):
    spec, trained = claims
    params = {
        "objective": "reg:tweedie",
        "tweedie_variance_power": 1.7,
        "monotone_constraints": [],
        "max_depth": 6,
    }
    more = {"rounds": 1, "params": params, "initialModel": str(trained.output)}
    done = run(spec | {"train": more, "workers": 1}, tmp_path).succeeded()
    assert read_model(str(done.output), "model", Alone()).params == {
        "eta": 0.1,
        "tweedie_variance_power": 1.7,
        "interaction_constraints": "[[0, 1], [2]]",
    }


def test_a_model_of_release_0_1_0_has_the_parameters_of_its_report(tmp_path):
    assert read_model(str(RELEASED / "trained"), "model", Alone()).params == {"max_depth": 3}
    other = shutil.copytree(RELEASED / "trained", tmp_path / "other")
    model = other / "model/model.ubj"
    xgboost.Booster(model_file=model)[:2].save_model(model)
    assert read_model(str(other), "model", Alone()).params == {}


def test_the_rows_decide_whether_a_job_resumes_and_not_their_files(tmp_path):
    path, spec = tmp_path / "t.csv", {"data": {"train": "t.csv", "label": "y"}, "train": {"rounds": 30}}

    def train_on(labels, modified):
        pd.DataFrame({"x": [1, 2] * 20, "y": labels * 20}).to_csv(path, index=False)
        os.utime(path, (modified, modified))
        done = run(spec, tmp_path).succeeded()
        return done, xgboost.Booster(model_file=done.model_path).inplace_predict([[1], [2]]).round().tolist()

    assert train_on([3, 7], 1000)[1] == [3, 7]
    touched, predictions = train_on([3, 7], 2000)
    assert (predictions, touched.status["warnings"]) == ([3, 7], [])
    assert "Resuming after round 30" in touched.log
    other, predictions = train_on([7, 3], 2000)
    assert predictions == [7, 3]
    assert "differs from the last of its name in its rows" in other.status["warnings"][0]


def test_a_million_sparse_features_keep_the_schema_small(tmp_path):
    (tmp_path / "t.libsvm").write_text("0 3:1\n1 999999:1\n" * 50)
    train = {"rounds": 1, "params": {"objective": "binary:logistic"}}
    trained = run({"data": {"train": "t.libsvm"}, "train": train}, tmp_path).succeeded()
    assert json.loads((trained.output / "schema.json").read_text())["width"] == 1_000_000
    files = (path for path in trained.output.rglob("*") if path.is_file())
    assert (
        sum(path.stat().st_size for path in files if path.name != "code.zip") < 50_000
    )  # Any model has that.
    predict = {"data": {"test": "t.libsvm"}, "predict": {"model": str(trained.output)}}
    done = run(manifest(predict, "predict"), tmp_path).succeeded()
    assert pd.read_parquet(done.output / "predictions").prediction.tolist() == [0, 1] * 50
