"""Undisturbed jobs, judged by plain XGBoost."""

import hashlib
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.jobs import manifest, round_of, run
from xgbjob_worker.output import mlflow_model

TRAIN, VALIDATION = shops.table(), shops.table(1000, seed=1)


def test_two_workers_write_a_model_that_plain_xgboost_loads(tmp_path):
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"], "max_depth": 3}
    done = run(shops.job(tmp_path, params=params), tmp_path).succeeded()

    files = {str(path.relative_to(done.output)) for path in done.output.rglob("*") if path.is_file()}
    assert files == {
        "model/model.ubj",
        "schema.json",
        *mlflow_model.FILES,
        "report.json",
        "report.html",
        "logs/train.log",
        "_SUCCESS",
    }
    assert done.sha256 == hashlib.sha256(done.model_path.read_bytes()).hexdigest()
    assert done.status["rows"] == {"train": 4000, "validation": 1000}
    assert [(w["rows"], w["device"]) for w in done.status["workers"]] == [(2000, "cpu"), (2000, "cpu")]
    assert round_of(done.status) == len(done.report["history"]["validation-auc"]) == 20
    assert done.status["restarts"] == 0
    assert done.report["recoveries"] == []

    matrices = {"train": shops.matrix(TRAIN), "validation": shops.matrix(VALIDATION)}
    assert done.status["metrics"] == pytest.approx(shops.score(done.model_path, matrices, params), rel=1e-6)
    alone = xgboost.train(params, matrices["train"], 20).eval(matrices["validation"])
    assert done.status["metrics"]["validation-logloss"] == pytest.approx(
        float(alone.rpartition(":")[2]), rel=0.01
    )

    booster = xgboost.Booster(model_file=done.model_path)
    some = VALIDATION.city.isin(["Tokyo", "Pune"]) & (VALIDATION.floor > 0)
    whole = booster.predict(matrices["validation"])
    assert (booster.predict(shops.matrix(VALIDATION[some])) == whole[some]).all()


def test_categories_in_any_script_keep_their_meaning(tmp_path):
    values = {"Zürich": 0.0, "東京": 10.0, "zebra": 20.0, "Århus": 30.0}
    pa.parquet.write_table(
        pa.table({"città": [*values] * 50, "y": [*values.values()] * 50}), tmp_path / "t.parquet"
    )
    spec = {"workers": 2, "data": {"train": "t.parquet", "label": "y"}, "train": {"rounds": 40}}
    done = run(spec, tmp_path).succeeded()

    booster, names = xgboost.Booster(model_file=done.model_path), ["zebra", "Århus", "東京"]
    expected = pytest.approx([values[name] for name in names], abs=0.01)
    assert booster.inplace_predict(pa.table({"città": pa.array(names).dictionary_encode()})) == expected
    if xgboost.__version__ == "3.2.0":
        assert "Arrow dictionary" in done.status["warnings"][0]
    else:
        assert booster.inplace_predict(pd.DataFrame({"città": names}, dtype="category")) == expected
        assert done.status["warnings"] == []


def test_one_worker_stops_early_where_xgboost_does_and_cuts_the_model(tmp_path):
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"], "eta": 0.5}
    features = {"features": ["price", "visits"], "categorical": None}
    stopping = {"earlyStopping": {"rounds": 5}}
    spec = shops.job(tmp_path, rounds=200, params=params, data=features, train=stopping, workers=1)
    done = run(spec, tmp_path).succeeded()

    train = xgboost.QuantileDMatrix(TRAIN[["price", "visits"]], TRAIN.bought)
    validation = xgboost.DMatrix(VALIDATION[["price", "visits"]], VALIDATION.bought)
    theirs = xgboost.train(
        params, train, 200, evals=[(validation, "v")], early_stopping_rounds=5, verbose_eval=False
    )
    ours = xgboost.Booster(model_file=done.model_path)
    assert done.status["model"]["bestIteration"] == theirs.best_iteration == ours.num_boosted_rounds() - 1
    assert round_of(done.status) == theirs.num_boosted_rounds() < 200
    assert (ours.predict(validation) == theirs[: theirs.best_iteration + 1].predict(validation)).all()
    assert done.status["metrics"]["validation-auc"] == pytest.approx(theirs.best_score)


WEIGHT = {"weight": "weight"}
OBJECTIVES = {
    "classes": ("grade", {"objective": "multi:softmax", "eval_metric": ["merror", "mlogloss", "auc"]}, {}),
    "weights": ("bought", {"objective": "binary:logistic", "eval_metric": ["aucpr", "error@0.7"]}, WEIGHT),
    "ranking": (
        "grade",
        {"objective": "rank:ndcg", "eval_metric": ["ndcg@3", "auc"]},
        WEIGHT | {"group": "query"},
    ),
    "survival": (
        "days",
        {"objective": "survival:aft", "aft_loss_distribution_scale": 1.5, "eval_metric": "aft-nloglik"},
        {"labelUpper": "days_upper"},
    ),
    "hazards": ("days", {"objective": "survival:cox", "eval_metric": ["rmse", "cox-nloglik"]}, {}),
    "quantiles": ("amount", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, {}),
    "dropout": ("amount", {"objective": "reg:squarederror", "booster": "dart", "rate_drop": 0.3}, {}),
    "approx": (
        "amount",
        {"objective": "reg:pseudohubererror", "huber_slope": 3, "tree_method": "approx"},
        {},
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", OBJECTIVES)
def test_final_metrics_are_those_of_one_process_scoring_the_saved_model(tmp_path, kind):
    label, params, roles = OBJECTIVES[kind]
    # The validation rows are too few for every rank to get some of them.
    few = VALIDATION[:8] if kind == "ranking" else VALIDATION[:2]
    few.to_parquet(tmp_path / "few.parquet")
    data = roles | {"validation": str(tmp_path / "few.parquet"), "test": str(tmp_path / "validation.parquet")}
    done = run(
        shops.job(tmp_path, label=label, rounds=8, params=params, data=data, workers=3), tmp_path
    ).succeeded()

    def matrix(frame):
        fields = {"weight": frame.weight} if "weight" in roles else {}
        if "group" in roles:
            fields = {"qid": frame["query"], "weight": frame.weight[::8]}
        if "labelUpper" in roles:
            fields = {"label_lower_bound": frame.days, "label_upper_bound": frame.days_upper}
        return shops.matrix(frame, label, **fields)

    matrices = {"train": matrix(TRAIN), "validation": matrix(few), "test": matrix(VALIDATION)}
    plain = {name: np.array(v) if name == "quantile_alpha" else v for name, v in params.items()}
    expected = {key: v for key, v in shops.score(done.model_path, matrices, plain).items() if np.isfinite(v)}
    assert done.status["metrics"] == pytest.approx(expected, rel=1e-5)


def test_neither_external_memory_nor_ranks_sharing_a_worker_change_the_model(tmp_path):
    spec = shops.job(tmp_path, params={"monotone_constraints": {"price": 1}})
    plain = run(spec, tmp_path / "plain").succeeded()
    paged = run(spec | {"data": spec["data"] | {"externalMemory": True}}, tmp_path / "paged").succeeded()
    shared = run(spec | {"workers": 1}, tmp_path / "shared", "--ranks-per-worker", 2).succeeded()
    assert plain.sha256 == paged.sha256 == shared.sha256
    assert [worker["rank"] for worker in shared.status["workers"]] == [0, 1]

    booster = xgboost.Booster(model_file=plain.model_path)
    dearer = VALIDATION.assign(price=VALIDATION.price + 1)
    assert (booster.predict(shops.matrix(dearer)) >= booster.predict(shops.matrix(VALIDATION))).all()


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        ({"data": {"train": "absent.csv"}}, None, "absent.csv"),
        ({"label": "bougth"}, None, "bougth"),
        ({"params": {"max_dept": 3}}, "InvalidParameter", "the nearest is max_depth"),
        ({"params": {"objective": "reg:gamma"}, "label": "amount"}, None, "label"),
    ],
)
def test_a_user_error_fails_the_job_before_round_1_and_is_not_retried(tmp_path, change, reason, words):
    done = run(shops.job(tmp_path, **change), tmp_path)
    assert words in done.failed(reason)
    assert (round_of(done.status), done.status["restarts"]) == (0, 0)


def test_a_job_never_trains_on_the_cpu_in_place_of_a_gpu(tmp_path):
    spec = shops.job(tmp_path, workers=1, resources={"gpu": 1})
    done = run(spec, tmp_path, env={"CUDA_VISIBLE_DEVICES": "99"})
    message = done.failed("NoUsableGPU")
    assert "cannot use cuda:0" in message
    assert re.search(r"CUDA (12 and needs NVIDIA's driver 525|13 and needs NVIDIA's driver 580)", message)
    assert round_of(done.status) == 0


def test_an_output_is_replaced_only_on_request_and_only_by_a_model_that_passes(tmp_path):
    spec, output = shops.job(tmp_path, workers=1, output=str(tmp_path / "out")), tmp_path / "out"
    good = run(manifest(spec, "first"), tmp_path).succeeded()
    assert "results of the job first" in run(manifest(spec, "second"), tmp_path).failed("OutputExists")
    weak = shops.job(tmp_path, workers=1, rounds=1, params={"max_depth": 1}, output=str(output))
    assert "a model of 20 rounds" in run(manifest(weak, "first"), tmp_path).failed("OutputExists")

    gated = weak | {"overwrite": True, "require": [{"metric": "validation-auc", "min": 0.8}]}
    missed = run(manifest(gated, "nightly"), tmp_path)
    assert "below the required 0.8" in missed.failed("QualityGate")
    assert missed.report["metrics"]["validation-auc"] < 0.8
    assert "model" not in missed.status
    assert hashlib.sha256(good.model_path.read_bytes()).hexdigest() == good.sha256
    assert json.loads((output / "report.json").read_text())["job"]["name"] == "first"
    assert (output / "_SUCCESS").exists()

    replaced = run(manifest(weak | {"overwrite": True}, "nightly"), tmp_path).succeeded()
    assert hashlib.sha256(good.model_path.read_bytes()).hexdigest() == replaced.sha256 != good.sha256


def test_an_unwritable_output_fails_the_job_before_round_1(tmp_path):
    (tmp_path / "file").touch()
    done = run(shops.job(tmp_path), tmp_path, "--output", tmp_path / "file" / "out")
    assert "file/out" in done.failed("OutputUnwritable")
    assert round_of(done.status) == 0


def test_a_job_that_runs_out_of_scratch_finishes_with_the_figure_that_it_gives(tmp_path):
    job = shops.job(tmp_path)
    job["resources"] = {"scratch": "1Ki"}
    status = run(job, tmp_path).status
    assert status["reason"] == "ScratchFull"
    job["resources"] = {"scratch": status["message"].partition("Try resources.scratch: ")[2]}
    run(job, tmp_path).succeeded()
