"""`evaluate`, `predict` and `train.initialModel`, against plain XGBoost on a pandas frame."""

import json
import os
import pickle
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.runtime.jobs import LocalJob, eventually, manifest, run
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.train.initial_model import read_initial_model
from xgbjob_worker.peers import Alone

FEATURES = ["distance", "carrier", "gate", "cost[usd]"]


def flights(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "distance": random.integers(50, 3000, rows),
            "carrier": random.choice(["AA", "B6", "DL", "UA"], rows),
            "gate": random.choice([3, 20, 100], rows),
            "cost[usd]": random.normal(200, 50, rows).round(2),
        }
    )
    risk = (frame.carrier == "B6") + (frame.gate == 20) + frame.distance / 3000 + random.normal(0, 0.5, rows)
    return frame.assign(outcome=np.where(risk > 1, "late", "punctual"))


def as_matrix(frame):
    features = frame[FEATURES].astype({"carrier": "category", "gate": "category"})
    features = features.rename(columns={"cost[usd]": "cost_usd_"})
    return xgboost.DMatrix(features, frame.outcome == "punctual", enable_categorical=True)


def training(path, **train):
    data = {"train": str(path), "label": "outcome", "drop": ["id"], "categorical": ["gate"]}
    params = {"objective": "binary:logistic", "max_depth": 3}
    return manifest({"workers": 2, "data": data, "train": {"rounds": 5, "params": params, **train}})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    flights(3000, 0).to_csv(folder / "train.csv", index=False)
    return run(training(folder / "train.csv"), folder).succeeded()


def test_evaluate_scores_as_one_process_does(trained, tmp_path):
    frame = flights(2000, 1).sort_values("outcome")
    frame[frame.columns[::-1]].to_parquet(tmp_path / "test.parquet")
    evaluate = {"model": str(trained.output), "metrics": ["logloss", "auc"]}
    spec = {"workers": 3, "data": {"test": "test.parquet"}, "evaluate": evaluate}
    done = run(manifest(spec | {"require": [{"metric": "test-error", "max": 0.5}]}), tmp_path).succeeded()

    booster = xgboost.Booster({"eval_metric": ["error", "logloss", "auc"]}, model_file=trained.model_path)
    expected = dict(pair.split(":") for pair in booster.eval(as_matrix(frame), "test").split("\t")[1:])
    assert done.status["metrics"] == pytest.approx({key: float(value) for key, value in expected.items()})
    assert done.status["rows"] == {"test": 2000}


def test_evaluate_names_a_misspelt_metric(trained, tmp_path):
    flights(10, 1).to_csv(tmp_path / "test.csv", index=False)
    spec = {"data": {"test": "test.csv"}, "evaluate": {"model": str(trained.output), "metrics": ["aux"]}}
    assert "aux" in run(manifest(spec), tmp_path).failed("InvalidParameter")


def test_predictions_keep_the_order_of_the_input_through_a_lost_worker(trained, tmp_path):
    frame = flights(30_000, 2)
    frame.drop(columns="outcome").to_parquet(tmp_path / "test.parquet", row_group_size=100)
    spec = {"data": {"test": "test.parquet"}, "predict": {"model": str(trained.output), "keep": ["id"]}}
    with LocalJob(manifest(spec | {"workers": 2, "output": "out"}), tmp_path) as job:
        job.wait_for(lambda status: sum("pid" in worker for worker in status.get("workers", ())) == 2)
        victim = job.pid(rank=1)
        eventually(lambda: list(tmp_path.glob("out/.xgbjob-predict-*/.*-*")))
        os.kill(victim, signal.SIGKILL)
        assert job.succeeded().status["restarts"] == 1

    parts = sorted((tmp_path / "out/predictions").iterdir())
    assert [part.name for part in parts] == [f"part-{number:06d}.parquet" for number in range(300)]
    predictions = pd.read_parquet(tmp_path / "out/predictions")
    expected = xgboost.Booster(model_file=trained.model_path).predict(as_matrix(frame))
    assert predictions.id.tolist() == frame.id.tolist()
    assert predictions.probability.tolist() == expected.tolist()
    assert predictions.prediction.tolist() == np.where(expected > 0.5, "punctual", "late").tolist()


def test_predict_takes_a_model_that_plain_xgboost_trained(tmp_path):
    frame = flights(500, 3).rename(columns={"cost[usd]": "cost"})
    features = frame[["distance", "carrier", "gate"]].astype({"carrier": "category", "gate": "category"})
    matrix = xgboost.DMatrix(features, frame.distance % 3, enable_categorical=True)
    booster = xgboost.train({"objective": "multi:softprob", "num_class": 3}, matrix, 3)
    booster.save_model(tmp_path / "plain.json")
    frame.assign(id=frame.id.map("{:04d}".format)).to_csv(tmp_path / "test.csv", index=False)
    predict = {"model": "plain.json", "keep": ["id", "cost", "distance"]}
    done = run(
        manifest({"workers": 2, "data": {"test": "test.csv"}, "predict": predict}), tmp_path
    ).succeeded()

    predictions = pd.read_parquet(done.output / "predictions")
    assert predictions.id[7] == "0007"
    assert predictions[["cost", "distance"]].equals(frame[["cost", "distance"]])
    assert np.array_equal(predictions.filter(like="probability_"), booster.predict(matrix))
    assert predictions.prediction.tolist() == booster.predict(matrix).argmax(axis=1).tolist()


def test_training_continues_from_a_model_and_keeps_its_categories(trained, tmp_path):
    frame = flights(2000, 4).query("carrier != 'AA'")
    frame.to_csv(tmp_path / "more.csv", index=False)
    done = run(training(tmp_path / "more.csv", initialModel=str(trained.model_path)), tmp_path).succeeded()

    first, booster = (xgboost.Booster(model_file=job.model_path) for job in (trained, done))
    matrix = as_matrix(frame)
    assert booster.num_boosted_rounds() == 10
    assert np.array_equal(booster.predict(matrix, iteration_range=(0, 5)), first.predict(matrix))
    before, after = (float(model.eval(matrix).rpartition(":")[2]) for model in (first, booster))
    assert done.status["metrics"]["train-logloss"] == pytest.approx(after, rel=1e-5)
    assert after < before
    schemas = [json.loads((job.output / "schema.json").read_text()) for job in (trained, done)]
    assert schemas[0] == schemas[1]


@pytest.mark.parametrize("inside", ["", "/", "/model", "/model/model.ubj"])
def test_a_model_is_found_with_its_schema(trained, inside):
    assert read_model(f"{trained.output}{inside}", "model", Alone()).schema.classes == ["late", "punctual"]


def test_a_lone_model_file_gives_its_own_categories(trained, tmp_path):
    schema = read_model(str(shutil.copy(trained.model_path, tmp_path)), "model", Alone()).schema
    assert [feature.categories for feature in schema.features] == [
        None,
        ["AA", "B6", "DL", "UA"],
        [3, 20, 100],
        None,
    ]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model/model.ubj", pickle.dumps({}), "a pickle"),
        ("model/model.ubj", b'{"learner": {', "not a tree model"),
        ("schema.json", b"{", "damaged"),
        ("schema.json", b'{"features": []}', "belongs to another model"),
        ("schema.json", b'{"version": 3, "features": []}', "newer"),
    ],
)
def test_a_damaged_model_is_refused(trained, tmp_path, name, content, words):
    folder = shutil.copytree(trained.output, tmp_path / "copy")
    (folder / name).write_bytes(content)
    with pytest.raises(JobError, match=words):
        read_model(str(folder), "model", Alone())


@pytest.mark.parametrize(
    ("kind", "version"), [("json", b'"version":[9,1,0]}'), ("ubj", b"version[#L\0\0\0\0\0\0\0\3i\x09i\1i\0}")]
)
def test_a_model_of_a_newer_release_is_named(trained, tmp_path, kind, version):
    saved = bytes(xgboost.Booster(model_file=trained.model_path).save_raw(kind))
    (tmp_path / "new").write_bytes(saved[: -len(version)].replace(b"tree_info", b"tree_news") + version)
    with pytest.raises(JobError, match=r"saved by XGBoost 9\.1"):
        read_model(str(tmp_path / "new"), "model", Alone())


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, "its objective is binary:logistic"),
        ({"objective": "binary:logistic", "booster": "dart"}, "dropout"),
    ],
)
def test_a_model_that_cannot_be_continued_is_refused(trained, params, words):
    chosen = prepare_params(JobSpec.model_validate(training("rows.csv", params=params)["spec"]))
    with pytest.raises(JobError, match=words):
        read_initial_model(str(trained.output), chosen, Alone())
