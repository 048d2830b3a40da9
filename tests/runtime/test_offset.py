"""`data.offset`, against plain XGBoost that is given the intercept plus the offset as its base margin."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.runtime.jobs import run
from tests.runtime.layouts import ThreadedJob
from tests.runtime.test_model_file import RELEASES
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.model import export
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.offset import base_margins
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.training.any_layout import sample
from xgbjob_worker.boosting.training.any_layout.from_margins import FromMargins
from xgbjob_worker.boosting.training.replay import SketchAndReplay
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone

FEATURES = ["age", "power"]
EXPOSURE = {"column": "exposure", "log": True}
POISSON = {"objective": "count:poisson", "max_depth": 3}
PATHS = {FromMargins: POISSON, SketchAndReplay: POISSON | {"min_child_weight": 0}}
ROUNDS = 6


def policies(rows, seed):
    """Its features have so few values that any sketch gives each a bin."""
    dice = np.random.default_rng(seed)
    age, power = dice.integers(18, 48, rows), dice.integers(4, 12, rows)
    exposure = (dice.uniform(0.05, 2, rows) * age / 40).astype(np.float32)
    rate = np.exp(-1.5 + (age < 25) + power / 10)
    claims = dice.poisson(rate * exposure)
    return pd.DataFrame({"age": age, "exposure": exposure, "power": power}).assign(
        claims=claims,
        claimed=(claims > 0).astype(int),
        cost=dice.gamma(2, rate * exposure).astype(np.float32),
        until=lambda table: table.cost + 1,
        weight=dice.integers(1, 4, rows),
        query=np.arange(rows) // 10,
    )


TRAIN, HELD = policies(1500, 0), policies(400, 1)


def offsets(table):
    return np.log(table.exposure.to_numpy(np.float64)).astype(np.float32)


def intercept_of(model):
    """The margin that plain XGBoost starts from when it is given no base margin."""
    document = json.loads(model[:1].save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    bare = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
    return bare.inplace_predict(TRAIN[FEATURES][:1], predict_type="margin").ravel()


def matrix(table, intercept, label="claims"):
    margins = intercept + offsets(table)[:, None]
    return xgboost.DMatrix(table[FEATURES], table[label], base_margin=margins, nthread=1)


def plain(params, intercept, rounds, label="claims"):
    """Plain XGBoost's model and its metrics of each round."""
    matrices, history = [matrix(table, intercept, label) for table in (TRAIN, HELD)], {}
    evals = list(zip(matrices, ("train", "validation"), strict=True))
    model = xgboost.train(
        params | {"nthread": 1}, matrices[0], rounds, evals=evals, evals_result=history, verbose_eval=False
    )
    return model, {f"{rows}-{m}": values for rows, own in history.items() for m, values in own.items()}


def assert_history(history, expected):
    assert history[0].keys() == expected.keys()
    for key, values in expected.items():
        assert [scores[key] for scores in history] == pytest.approx(values[-len(history) :], rel=1e-6), key


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    TRAIN.to_parquet(train := folder / "train.parquet")
    HELD.to_parquet(held := folder / "held.parquet")
    files = {"train": str(train), "validation": str(held)}
    return files | {"label": "claims", "features": FEATURES, "offset": EXPOSURE}


@pytest.fixture(scope="module")
def trained(rows, tmp_path_factory):
    spec = {"data": rows | {"test": rows["validation"]}, "train": {"rounds": ROUNDS, "params": POISSON}}
    return run(spec | {"workers": 2}, tmp_path_factory.mktemp("trained")).succeeded()


@pytest.mark.parametrize("path", PATHS)
def test_a_job_trains_as_plain_xgboost_does_on_any_ranks_and_when_resumed(rows, tmp_path, path):
    one = ThreadedJob(tmp_path / "one", rows, PATHS[path]).resize(1).grow(ROUNDS)
    moved = ThreadedJob(tmp_path / "moved", rows, PATHS[path]).resize(3).grow(2).grow(1).resize(3).grow(1)
    moved.resize(2).grow(2)
    assert isinstance(one.boosters[0], path)

    intercept = intercept_of(one.forest.load())
    assert intercept == pytest.approx(np.log(TRAIN.claims.sum() / TRAIN.exposure.sum()), rel=1e-6)
    model, history = plain(PATHS[path], intercept, ROUNDS)
    held = matrix(HELD, intercept)
    assert np.array_equal(one.forest.load().predict(held), model.predict(held))
    assert moved.forest.load().predict(held) == pytest.approx(model.predict(held), rel=1e-6)
    assert intercept_of(moved.forest.load()) == intercept
    assert path is SketchAndReplay or moved.trees == one.trees
    assert_history(one.history, history)
    assert_history(moved.history, history)


def test_dropout_keeps_the_offset_and_a_given_intercept(rows, tmp_path):
    params = POISSON | {"rate_drop": 0.5, "base_score": 2, "seed_per_iteration": True}
    job = ThreadedJob(tmp_path, rows, params).resize(1).grow(3).grow(3)
    assert_history(job.history, plain(params, np.log(np.float32([2])), ROUNDS)[1])


def sigmoid(margins):
    return 1 / (1 + np.exp(-margins))


GRADIENTS = {
    "count:poisson": ("claims", {}, lambda y, m: np.exp(m) - y),
    "reg:gamma": ("cost", {}, lambda y, m: 1 - y * np.exp(-m)),
    "reg:tweedie": (
        "cost",
        {"tweedie_variance_power": 1.2},
        lambda y, m: np.exp(0.8 * m) - y * np.exp(-0.2 * m),
    ),
    "reg:squarederror": ("cost", {}, lambda y, m: m - y),
    "reg:logistic": ("claimed", {}, lambda y, m: sigmoid(m) - y),
    "binary:logitraw": ("claimed", {}, lambda y, m: sigmoid(m) - y),
    "binary:logistic": ("claimed", {"scale_pos_weight": 3}, lambda y, m: (1 + 2 * y) * (sigmoid(m) - y)),
}


@pytest.mark.parametrize("objective", GRADIENTS)
def test_the_intercept_is_where_the_gradients_of_all_rows_cancel(rows, tmp_path, monkeypatch, objective):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 1000)
    label, params, gradient = GRADIENTS[objective]
    rows, params = rows | {"label": label, "weight": "weight"}, params | {"objective": objective}
    one, three = (
        intercept_of(ThreadedJob(tmp_path, rows, params).resize(world).grow(1).forest.load())
        for world in (1, 3)
    )
    assert one == three
    margins = one.astype(np.float64) + offsets(TRAIN)
    assert np.average(gradient(TRAIN[label], margins), weights=TRAIN.weight) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("fields", "params"),
    [
        ({}, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
        ({}, {"objective": "reg:absoluteerror"}),
        ({}, {"objective": "survival:cox"}),
        ({"labelUpper": "until"}, {"objective": "survival:aft"}),
        ({"label": "claimed"}, {"objective": "binary:hinge"}),
        ({"label": "claimed", "group": "query"}, {"objective": "rank:ndcg"}),
    ],
    ids=lambda each: each.get("objective", ""),
)
def test_other_objectives_take_a_constant_offset_out_of_their_intercept(rows, tmp_path, fields, params):
    TRAIN.assign(known=2, cost=(TRAIN.cost * 8).round() / 8 + 1, until=99).to_parquet(
        tmp_path / "rows.parquet"
    )
    rows = {"train": str(tmp_path / "rows.parquet"), "label": "cost", "features": FEATURES} | fields
    world = 1 if why_single_rank(params["objective"]) else 2
    without, shifted = (
        ThreadedJob(tmp_path, rows | offset, params).resize(world).grow(1)
        for offset in ({}, {"offset": {"column": "known"}})
    )
    assert intercept_of(shifted.forest.load()) + 2 == pytest.approx(
        intercept_of(without.forest.load()), abs=1e-5
    )

    batch = data.Batch(TRAIN[FEATURES].to_numpy(np.float32), offset=np.full(len(TRAIN), 2, np.float32))
    trained = shifted.forest.load()
    saved = export.export_model(shifted.forest, shifted.boosters[0]._setup.shard.schema, {}).load()
    margins = saved.inplace_predict(
        batch.features, predict_type="margin", base_margin=base_margins(saved, batch)
    )
    assert margins == pytest.approx(
        trained.inplace_predict(batch.features, predict_type="margin") + 2, abs=1e-5
    )


def test_a_loss_of_residuals_trains_as_on_the_label_less_the_offset(tmp_path):
    TRAIN.assign(rest=TRAIN.cost - TRAIN.exposure).to_parquet(path := tmp_path / "rows.parquet")
    rows, params = {"train": str(path), "features": FEATURES}, {"objective": "reg:pseudohubererror"}
    added, taken = (
        ThreadedJob(tmp_path, rows | fields, params).resize(1).grow(2)
        for fields in ({"label": "cost", "offset": {"column": "exposure"}}, {"label": "rest"})
    )
    assert intercept_of(added.forest.load()) == intercept_of(taken.forest.load())
    assert added.history[-1] == pytest.approx(taken.history[-1], rel=1e-5)


def test_the_saved_model_predicts_the_rate_and_is_scored_with_the_offset(trained, tmp_path):
    saved = xgboost.Booster(model_file=trained.model_path)
    intercept = intercept_of(saved)
    model, history = plain(POISSON, intercept, ROUNDS)
    held = matrix(HELD, intercept)
    assert np.array_equal(saved.predict(held), model.predict(held))
    last = {key: values[-1] for key, values in history.items()}
    last["test-poisson-nloglik"] = last["validation-poisson-nloglik"]
    assert trained.status["metrics"] == pytest.approx(last, rel=1e-6)
    schema = json.loads((trained.output / "schema.json").read_text())
    assert (schema["offset"], schema["version"]) == (EXPOSURE, 2)

    python, path = RELEASES["2.1"]
    program = (
        "import json, sys, numpy, xgboost; rows = numpy.array(json.load(sys.stdin));"
        "print(xgboost.Booster(model_file=sys.argv[1]).inplace_predict(rows).tolist())"
    )
    rates = subprocess.check_output(
        [python, "-c", program, trained.model_path],
        input=HELD[FEATURES].to_json(orient="values").encode(),
        env=os.environ | {"PYTHONPATH": str(path)},
    )
    assert (json.loads(rates) * HELD.exposure).to_numpy() == pytest.approx(model.predict(held), rel=1e-5)

    batch = data.Batch(HELD[FEATURES].to_numpy(np.float32), offset=offsets(HELD))
    assert np.array_equal(base_margins(saved, batch).ravel(), held.get_base_margin())
    assert base_margins(saved, replace(batch, offset=None)) is None


def test_evaluate_and_predict_take_the_offset_from_the_model_file_alone(trained, rows, tmp_path):
    model = shutil.copy(trained.model_path, tmp_path)
    scored = run({"data": {"test": rows["validation"]}, "evaluate": {"model": model}}, tmp_path / "a")
    key = "test-poisson-nloglik"
    assert scored.succeeded().status["metrics"][key] == pytest.approx(
        trained.status["metrics"][key], rel=1e-9
    )

    HELD[["exposure", *FEATURES]].to_csv(new := tmp_path / "new.csv", index=False)
    done = run({"data": {"test": new}, "predict": {"model": model}}, tmp_path / "b").succeeded()
    saved = xgboost.Booster(model_file=model)
    expected = saved.predict(matrix(HELD, intercept_of(saved)))
    assert np.array_equal(pd.read_parquet(done.output / "predictions").prediction, expected)


@pytest.mark.parametrize("path", PATHS)
def test_an_initial_model_is_continued_with_its_offset(trained, rows, tmp_path, path):
    job = ThreadedJob(tmp_path, {name: rows[name] for name in ("train", "validation")}, PATHS[path])
    job.initial = str(trained.output)
    job.resize(3).grow(2).resize(1).grow(1)
    assert isinstance(job.boosters[0], path)
    intercept = intercept_of(xgboost.Booster(model_file=trained.model_path))
    assert_history(job.history, plain(PATHS[path], intercept, ROUNDS + 3)[1])


def test_a_schema_that_has_lost_the_models_offset_is_refused(trained, tmp_path):
    shutil.copytree(trained.output, folder := tmp_path / "copy")
    schema = json.loads((folder / "schema.json").read_text())
    (folder / "schema.json").write_text(json.dumps(schema | {"offset": None}))
    with pytest.raises(JobError, match="belongs to another model"):
        read_model(str(folder), "predict.model", Alone())


def test_an_exposure_that_was_given_as_a_margin_is_refused(rows, tmp_path):
    TRAIN.assign(exposure=TRAIN.exposure * 365).to_parquet(days := tmp_path / "days.parquet")
    job = ThreadedJob(tmp_path, rows | {"train": str(days), "offset": {"column": "exposure"}}, POISSON)
    with pytest.raises(JobError, match=r"set data\.offset\.log"):
        job.resize(1).grow(1)


@pytest.mark.parametrize("objective", ["count:poisson", "binary:logistic"])
def test_an_intercept_that_xgboost_would_clip_is_refused(rows, tmp_path, objective):
    TRAIN.assign(exposure=TRAIN.exposure * 3e7).to_parquet(seconds := tmp_path / "seconds.parquet")
    job = ThreadedJob(tmp_path, rows | {"train": str(seconds), "label": "claimed"}, {"objective": objective})
    with pytest.raises(JobError, match=r"intercept would be -1[78].*another unit"):
        job.resize(1).grow(1)


def test_jobs_in_which_an_offset_has_no_meaning_are_refused(rows):
    train = {"rounds": 1, "params": {"objective": "multi:softprob"}}
    with pytest.raises(JobError, match=r"multi:softprob takes no data\.offset"):
        prepare_params(JobSpec.model_validate({"data": rows, "train": train}))
    party = {"train": "rows.csv", "label": "claims"}
    for shared, own in (({"offset": EXPOSURE}, {}), ({}, {"offset": EXPOSURE})):
        parties = [{"name": "a", "data": party}, {"name": "b", "data": party | own}]
        federated = {"split": "horizontal", "parties": parties}
        with pytest.raises(ValueError, match=r"a federated job takes no data\.offset"):
            JobSpec.model_validate({"data": shared, "train": {"rounds": 1}, "federated": federated})
