"""Our own metrics and the choice of a threshold, against scikit-learn on real flights."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.reference import sklearn
from tests.runtime.communicators import on_ranks
from tests.runtime.jobs import run
from tests.runtime.layouts import ThreadedJob
from xgbjob_api.spec import JobSpec, ThresholdGoal
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.boosting.scoring import threshold
from xgbjob_worker.boosting.scoring.folds import FoldScores
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.boosting.training.replay import ReplayedBooster
from xgbjob_worker.data import Batch, Schema
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.federated.horizontal import HorizontalSplit
from xgbjob_worker.kinds.federated.vertical import VerticalSplit
from xgbjob_worker.kinds.train.initial_model import read_initial_model
from xgbjob_worker.peers import Alone
from xgbjob_worker.rank.collective import alone
from xgbjob_worker.rank.device import Device

pytestmark = pytest.mark.filterwarnings("ignore:.*logitraw:UserWarning")

reference = sklearn("metrics")

PATH = Path(__file__).parents[2] / "examples/data/flights.csv.gz"
FLIGHTS = pd.read_csv(PATH).dropna(subset="arr_delay").sample(6000, random_state=0)
NUMBERS = ["month", "sched_dep_time", "distance", "humid", "precip", "visib"]
FEATURES = np.ascontiguousarray(FLIGHTS[NUMBERS], np.float32)
DELAY = FLIGHTS.arr_delay.to_numpy(np.float32)
LATE = np.float32(DELAY > 15)
WEIGHT = np.float32(FLIGHTS.distance / 700 * (FLIGHTS.month != 3))
LABELS = {
    "binary": LATE,
    "multi": np.float32(np.digitize(DELAY, [-10, 15])),
    "reg": DELAY,
    "count": abs(DELAY),
}
BY_CLASS = ["precision", "recall", "f1", "accuracy"]
LAYOUTS = [[0, 6000], [0, 700, 2500, 6000], [0, 0, 4000, 6000]]


def label_of(objective):
    return LABELS[objective.partition(":")[0]]


@cache
def model(objective):
    """With four classes, of which no row has the last."""
    params = {"objective": objective, "nthread": 1} | ({"num_class": 4} if "multi" in objective else {})
    return xgboost.train(params, xgboost.DMatrix(FEATURES[:3000], label_of(objective)[:3000], nthread=1), 8)


def margins_of(objective):
    return model(objective).inplace_predict(FEATURES, predict_type="margin").reshape(len(FEATURES), -1)


def in_every_layout(objective, weight, work):
    """The one answer of `work(rows, scorer)` on one rank, on three, and on three of which one has no rows."""
    numbers, margins = np.arange(len(FEATURES)), margins_of(objective)
    whole = Batch(FEATURES, label_of(objective), weight=weight, number=numbers, fold=np.int8(numbers // 1500))
    answers = []
    for bounds in LAYOUTS:

        def rank(number, bounds=bounds):
            parts = [
                rows for rows in np.array_split(numbers[bounds[number] : bounds[number + 1]], 2) if len(rows)
            ]
            rows = HeldOut("validation", lambda: [whole[p] for p in parts], [margins[p] for p in parts])
            return work(rows, ModelScorer(model(objective), Device(), any_layout=True))

        answers += on_ranks(3, rank) if len(bounds) > 2 else [rank(0)]
    assert all(answer == answers[0] for answer in answers)
    return answers[0]


def by_class(label, predicted, weight=None, average="binary"):
    rates = reference.precision_recall_fscore_support(
        label, predicted, sample_weight=weight, average=average, zero_division=0
    )
    return dict(
        zip(
            BY_CLASS,
            [*rates[:3], reference.accuracy_score(label, predicted, sample_weight=weight)],
            strict=True,
        )
    )


def expected_of(objective, weight, cut):
    label, scores = label_of(objective), np.float64(model(objective).inplace_predict(FEATURES))
    margins, weight = np.float64(margins_of(objective)), None if weight is None else np.float64(weight)
    if objective.startswith(("reg:", "count:")):
        return {"r2": reference.r2_score(np.float64(label), scores, sample_weight=weight)}
    if objective.startswith("multi:"):
        chances = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
        brier = reference.brier_score_loss(label, chances, sample_weight=weight, labels=range(4))
        return by_class(label, margins.argmax(axis=1), weight, "macro") | {"brier": brier}
    values = by_class(label, scores > 0.5 if cut is None else scores >= cut, weight)
    brier = reference.brier_score_loss(label, 1 / (1 + np.exp(-margins[:, 0])), sample_weight=weight)
    return values | ({} if objective == "binary:hinge" else {"brier": brier})


@pytest.mark.parametrize(
    ("objective", "weighted", "cut"),
    [
        ("binary:logistic", False, None),
        ("binary:logistic", True, 0.3),
        ("binary:logistic", True, 1.0),
        ("binary:logitraw", True, -1.0),
        ("binary:hinge", False, None),
        ("multi:softprob", True, None),
        ("multi:softmax", False, None),
        ("reg:squarederror", True, None),
        ("count:poisson", False, None),
    ],
)
def test_metrics_are_scikit_learns_in_any_layout(objective, weighted, cut):
    weight = WEIGHT if weighted else None
    expected = expected_of(objective, weight, cut)
    got = in_every_layout(objective, weight, lambda rows, scorer: rows.score(scorer.at(cut), list(expected)))
    assert list(got) == [f"validation-{name}" for name in expected]
    for name, value in expected.items():
        assert got[f"validation-{name}"] == pytest.approx(value, rel=1e-7 if name == "brier" else 1e-9)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("goal", [{"maximize": "f1"}, {"precision": 0.6}, {"recall": 0.8}, {"recall": 1}])
def test_a_threshold_is_the_best_of_scikit_learns_curve(goal, weight, monkeypatch):
    monkeypatch.setattr(threshold, "PIECE", 900)
    booster, goal = model("binary:logistic"), ThresholdGoal(**goal)
    point = in_every_layout(
        "binary:logistic", weight, lambda rows, scorer: rows.choose_threshold(scorer, goal)
    )

    exact = None if weight is None else np.float64(weight)
    scores = np.float64(booster.inplace_predict(FEATURES))
    curve = reference.precision_recall_curve(LATE, scores, sample_weight=exact)
    points = [
        (p, r, t)
        for p, r, t in zip(*curve, strict=False)
        if p >= (goal.precision or 0) and r >= (goal.recall or 0) and r
    ]
    merit = (
        (lambda p, r: 2 * p * r / (p + r))
        if goal.maximize
        else (lambda p, r: (p, r) if goal.recall else (r, p))
    )
    precision, recall, cut = max(points, key=lambda each: merit(*each[:2]))
    assert point.threshold == float(cut)
    assert (point.precision, point.recall) == pytest.approx((precision, recall), rel=1e-12)

    predictor = Predictor(booster, Schema.numbered(len(NUMBERS)), threshold=point.threshold)
    columns = predictor.predict(Batch(FEATURES))
    assert columns == predictor.from_margins(margins_of("binary:logistic"))
    flagged = by_class(LATE, columns["prediction"].to_pylist(), exact)
    assert [point.precision, point.recall, point.f1] == pytest.approx(list(flagged.values())[:3], rel=1e-12)


def test_a_threshold_needs_both_classes_and_a_precision_within_reach():
    scores, ones = np.float32([0.9, 0.8, 0.7, 0.6]), np.ones(4, np.float32)
    with pytest.raises(JobError, match="hold one class"):
        threshold.choose_threshold(ThresholdGoal(recall=0.5), scores, 0 * ones, ones)
    with pytest.raises(JobError, match=r"no threshold gives more than 0\.666667"):
        threshold.choose_threshold(ThresholdGoal(precision=0.7), scores, np.float32([0, 1, 1, 0]), ones)


def test_folds_are_scored_apart():
    def work(rows, scorer):
        return FoldScores.of(rows, 4, scorer.at(0.3), ["auc", "f1"])

    folds = in_every_layout("binary:logistic", None, work)
    pairs = list(
        zip(np.split(LATE, 4), np.split(model("binary:logistic").inplace_predict(FEATURES), 4), strict=True)
    )
    auc = [reference.roc_auc_score(label, scores) for label, scores in pairs]
    f1 = [reference.f1_score(label, scores >= 0.3) for label, scores in pairs]
    expected = {"auc": np.mean(auc), "auc-std": np.std(auc), "f1": np.mean(f1), "f1-std": np.std(f1)}
    assert folds.metrics() == pytest.approx({f"validation-{name}": value for name, value in expected.items()})
    assert folds.document()["metrics"]["f1"]["values"] == pytest.approx(f1)


def test_every_round_has_them_among_xgboosts(tmp_path):
    FLIGHTS[NUMBERS].assign(late=LATE).to_parquet(tmp_path / "rows.parquet")
    rows = {
        "train": str(tmp_path / "rows.parquet"),
        "validation": str(tmp_path / "rows.parquet"),
        "label": "late",
    }
    params = {"objective": "binary:logistic", "eval_metric": ["f1", "logloss", "brier"]}
    job = ThreadedJob(tmp_path, rows, params).resize(1).grow(4)
    scores = np.float64(job.forest.load().inplace_predict(FEATURES))
    values = {
        "f1": reference.f1_score(LATE, scores > 0.5),
        "logloss": reference.log_loss(LATE, scores),
        "brier": reference.brier_score_loss(LATE, scores),
    }
    expected = {f"{name}-{metric}": values[metric] for name in ("train", "validation") for metric in values}
    assert list(job.history[-1]) == list(expected)
    assert job.history[-1] == pytest.approx(expected)


def test_parties_that_keep_their_rows_have_them_in_every_round():
    params = {
        "objective": "binary:logistic",
        "eval_metric": ["recall"],
        "threshold": 0.3,
        "device": "cpu",
        "nthread": 1,
    }

    def rank(number):
        matrices = {"train": xgboost.DMatrix(FEATURES[number::3], LATE[number::3], nthread=1)}
        booster = ReplayedBooster([], appends=True)
        booster.start(params, matrices, RoundScorer(params, matrices, private=True))
        return [booster.boost() for _ in range(3)][-1], alone(booster.first(3).load)

    (last, booster), *_ = on_ranks(3, rank)
    assert last == pytest.approx(
        {"train-recall": reference.recall_score(LATE, booster.inplace_predict(FEATURES) >= 0.3)}
    )


def prepared(params=None, split=None, tune=None, require=None, **train):
    data = {"train": "rows.csv", "label": "y", "split": split or {"validation": 0.2}}
    train |= {"rounds": 5, "params": {"objective": "binary:logistic"} | (params or {})}
    bounds = [{"metric": metric, "min": 0} for metric in require or ()]
    return prepare_params(
        JobSpec.model_validate({"data": data, "train": train, "tune": tune, "require": bounds})
    )


BEST_F1 = {"maximize": "f1"}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (
            {"params": {"eval_metric": "precison"}},
            "nearest is precision. xgbjob computes .*r2, and XGBoost .*auc",
        ),
        ({"require": ["validation-f2"]}, "f2 is not a metric"),
        ({"params": {"eval_metric": "r2"}}, "r2 does not suit binary:logistic"),
        ({"params": {"objective": "reg:gamma"}, "require": ["train-f1"]}, "f1 does not suit reg:gamma"),
        ({"params": {"objective": "binary:hinge", "eval_metric": "brier"}}, "brier does not suit"),
        (
            {"params": {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "eval_metric": "r2"}},
            "one prediction a row",
        ),
        ({"tune": {"trials": 2, "metric": "test-auc"}}, "only validation rows may steer"),
        ({"require": ["validation-auc-std"]}, "only with data.split.folds"),
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": 0.5, "params": {"objective": "multi:softprob"}}, "is for binary:logistic"),
        ({"threshold": BEST_F1, "split": {"test": 0.2}}, "is chosen on validation rows"),
        ({"threshold": BEST_F1, "tune": {"trials": 2, "metric": "f1"}}, "Set tune.metric to a metric that"),
        (
            {"threshold": BEST_F1, "earlyStopping": {"rounds": 2, "metric": "recall"}},
            "recall, which has no value",
        ),
        (
            {"threshold": BEST_F1, "earlyStopping": {"rounds": 2}, "params": {"eval_metric": ["auc", "f1"]}},
            "Set train.earlyStopping.metric",
        ),
    ],
)
def test_what_cannot_be_computed_is_refused_before_any_data_is_read(changes, complaint):
    with pytest.raises(JobError, match=complaint):
        prepared(**changes)


def test_parties_refuse_what_they_cannot_compute():
    with pytest.raises(JobError, match="pool their scores"):
        HorizontalSplit(prepared(threshold=BEST_F1))
    with pytest.raises(JobError, match="brier is none"):
        VerticalSplit(None, None, prepared({"eval_metric": "brier"}))
    with pytest.raises(JobError, match=r"set predict\.threshold"):
        VerticalSplit(None, None, prepared(threshold=0.2))


def test_which_metrics_steer_and_which_wait_for_the_threshold():
    tuned = prepared(
        tune={"trials": 2, "metric": "validation-f1"}, earlyStopping={"rounds": 2}, threshold=0.2
    )
    assert (tuned.metrics, tuned.watched, tuned.tuned) == (
        ["f1", "logloss"],
        "validation-f1",
        "validation-f1",
    )
    assert tuned.metric_settings == {"threshold": 0.2}
    both = prepared(tune={"trials": 2, "metric": "auc"}, earlyStopping={"rounds": 2, "metric": "brier"})
    assert (both.watched, both.tuned) == ("validation-brier", "validation-auc")
    assert prepared(split={"folds": 3}, require=["validation-auc-std"]).metrics == ["auc", "logloss"]

    waiting = prepared({"eval_metric": ["accuracy"]}, threshold=BEST_F1)
    assert (waiting.metrics, waiting.final_metrics("train")) == (["logloss"], ["logloss", "accuracy"])
    assert waiting.final_metrics("test") == ["logloss", *BY_CLASS]
    gated = prepared(require=["validation-f1"], threshold=0.2)
    assert (gated.final_metrics("train"), gated.metric_settings) == (["logloss"], {})


def test_a_chosen_threshold_goes_with_the_model(tmp_path):
    frame = FLIGHTS[[*NUMBERS, "carrier"]].assign(late=LATE > 0)
    for name, rows in zip(
        ("train", "validation", "test"), np.split(np.arange(6000), [3000, 4500]), strict=True
    ):
        frame.iloc[rows].to_parquet(tmp_path / f"{name}.parquet")
    data = {name: f"{name}.parquet" for name in ("train", "validation", "test")} | {"label": "late"}
    train = {"rounds": 6, "params": {"objective": "binary:logistic", "max_depth": 1, "eval_metric": "auc"}}

    def job(cut, **others):
        spec = {"workers": 2, "data": data, "train": train | {"threshold": cut}}
        return run(spec | others, tmp_path)

    assert "no threshold gives more than" in job({"precision": 1}).failed("InvalidParameter")
    chosen = job(
        {"recall": 0.7},
        require=[{"metric": "validation-recall", "min": 0.7}, {"metric": "train-accuracy", "min": 0}],
    ).succeeded()
    assert "Resuming after round 6" in chosen.log
    cut, metrics, content = (
        chosen.status["model"]["threshold"],
        chosen.status["metrics"],
        chosen.model_path.read_bytes(),
    )
    assert chosen.report["threshold"] == {
        "value": cut,
        "goal": {"recall": 0.7},
        "chosenOn": "validation",
        **{name: metrics[f"validation-{name}"] for name in BY_CLASS[:3]},
    }
    assert 0 < metrics["train-accuracy"] < 1
    assert job(cut).succeeded().model_path.read_bytes() == content

    (tmp_path / "copy.ubj").write_bytes(content)
    assert read_model(str(chosen.output), "model", Alone()).schema.threshold == cut
    assert read_initial_model(str(chosen.output), prepared(), Alone()).schema.threshold is None
    spec = {"data": {"test": "test.parquet"}, "output": "scored"}
    evaluated = run(spec | {"evaluate": {"model": "copy.ubj", "metrics": ["accuracy"]}}, tmp_path).succeeded()
    predicted = run(
        spec | {"predict": {"model": "copy.ubj", "keep": ["late"]}, "output": "flags"}, tmp_path
    ).succeeded()
    flags = pd.read_parquet(predicted.output / "predictions")
    expected = {f"test-{name}": value for name, value in by_class(flags.late, flags.prediction).items()}
    assert evaluated.status["metrics"] == pytest.approx(expected, rel=1e-12)
    assert {key: metrics[key] for key in expected} == evaluated.status["metrics"]
