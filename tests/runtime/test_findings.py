"""The report's findings, against scikit-learn's figures for the job's own held-out predictions."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.reference import sklearn
from tests.runtime.findings import FinishedJob, page, shops
from tests.runtime.jobs import run
from xgbjob_worker.boosting.findings import baseline, classes, inputs, regression, segments, shap
from xgbjob_worker.data.spool import batching
from xgbjob_worker.errors import JobError
from xgbjob_worker.output import html_report
from xgbjob_worker.rank.tracker_client import Interrupted

FLIGHTS = __file__.rpartition("/tests/")[0] + "/examples/data/flights.csv.gz"
FEATURES = ["size", "age", "noise", "city"]
SHOPS = shops(1500)
BINARY = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}
approx, metrics = pytest.approx, sklearn("metrics")


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_ROWS", 128)


def job_on(folder, label, params, frame=SHOPS, report=None, train=None, **rows):
    frame.to_parquet(folder / "shops.parquet")
    given = {
        "train": str(folder / "shops.parquet"),
        "label": label,
        "features": FEATURES,
        "split": {"test": 0.3},
    }
    return FinishedJob(folder, given | rows, params, report, **(train or {}))


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, each in items for name, leaf in leaves(each, f"{path}/{key}").items()}


def in_any_layout(job):
    """The report of three ranks, which is also that of one, with the predictions."""
    alone, predictions = job.report(1), job.predictions
    report = job.report(3)
    assert "omitted" not in report
    close = {"rel": 1e-5, "abs": 1e-9, "nan_ok": True}
    assert leaves(report) == {
        k: approx(v, **close) if isinstance(v, float) else v for k, v in leaves(alone).items()
    }
    assert predictions.reset_index(drop=True).equals(job.predictions.reset_index(drop=True))
    return report, job.predictions[job.predictions.dataset == "test"]


def assert_on_the_curves(curve, actual, scores, weight):
    false, true, thresholds = metrics.roc_curve(actual, scores, sample_weight=weight, drop_intermediate=False)
    precision, _, rising = metrics.precision_recall_curve(actual, scores, sample_weight=weight)
    ours = np.float32(curve["threshold"])
    places = (thresholds[:, None] >= ours).sum(axis=0) - 1
    assert curve["falsePositiveRate"] == approx(false[places])
    assert curve["recall"] == approx(true[places])
    assert curve["precision"] == approx(precision[np.searchsorted(rising, ours)])
    area = metrics.auc([0, *curve["falsePositiveRate"]], [0, *curve["recall"]])
    assert area == approx(metrics.auc(false, true), abs=0.005)


def test_a_binary_model_of_real_flights(tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_ROWS", 2048)
    monkeypatch.setattr(classes, "SAMPLE_ROWS", 500)
    rows = {"train": FLIGHTS, "label": "arr_delay", "positive": {"above": 15}}
    rows["split"] = {"validation": 0.1, "test": 0.2}
    options = {"segments": ["origin"], "predictions": {"keep": ["origin", "arr_delay"]}}
    job = FinishedJob(tmp_path, rows, BINARY, options, threshold={"maximize": "f1"})
    report, test = in_any_layout(job)
    assert list(test) == ["origin", "arr_delay", "row", "dataset", "label", "prediction", "probability"]
    assert job.predictions.dataset.value_counts().to_dict() == {
        n: report["rows"][n] for n in ("test", "validation")
    }
    assert (test.label == (test.arr_delay > 15)).all()

    found = report["heldOut"]["test"]
    assert_on_the_curves(found["curve"], test.label, test.probability, None)
    assert found["confusion"]["matrix"] == metrics.confusion_matrix(test.label, test.prediction).tolist()
    assert found["confusion"]["threshold"] == approx(report["threshold"]["value"])
    assert found["confusion"]["recall"] == approx(report["metrics"]["test-recall"])
    observed, predicted = sklearn("calibration").calibration_curve(test.label, test.probability, n_bins=10)
    assert (found["calibration"]["observed"], found["calibration"]["predicted"]) == (
        approx(observed),
        approx(predicted),
    )

    flights = pd.read_csv(FLIGHTS).dropna(subset="arr_delay").reset_index(drop=True)
    train = flights.drop(job.predictions.row)
    constant = np.full(len(test), (train.arr_delay > 15).mean())
    assert report["baseline"]["metrics"]["test-logloss"] == approx(metrics.log_loss(test.label, constant))
    assert report["baseline"]["metrics"]["test-auc"] == 0.5
    rates = {each["name"]: each["missing"]["train"] for each in report["features"]}
    assert rates == approx(train.drop(columns="arr_delay").isna().mean().to_dict())
    assert rates["pressure"] > 0.05
    assert {
        each["value"]: (each["rows"], each["metrics"]["auc"]) for each in report["segments"]["origin"]["test"]
    } == {
        origin: (len(own), approx(metrics.roc_auc_score(own.label, own.probability)))
        for origin, own in test.groupby("origin")
    }
    assert all(
        text in page(report) for text in ("arr_delay", ">ROC<", "By origin", "chosen on the validation")
    )


def test_weights_count_in_every_figure_and_a_missing_value_is_a_segment(tmp_path):
    options = {"segments": ["city"], "predictions": {}}
    job = job_on(tmp_path, "closed", BINARY, report=options, weight="weight")
    report, test = in_any_layout(job)
    own, train = SHOPS.loc[test.row], SHOPS.drop(test.row)
    weight, actual, found = own.weight.to_numpy(), test.label == "yes", report["heldOut"]["test"]
    assert_on_the_curves(found["curve"], actual, test.probability, weight)
    expected = metrics.confusion_matrix(test.label, test.prediction, sample_weight=weight)
    assert (found["confusion"]["classes"], found["confusion"]["matrix"]) == (["no", "yes"], expected.tolist())
    assert report["baseline"]["prediction"] == approx(
        [np.average(train.closed == "yes", weights=train.weight)]
    )

    *named, missing = report["segments"]["city"]["test"]
    absent = own.city.isna().to_numpy()
    assert [each["value"] for each in (*named, missing)] == ["Oslo", "Lima", "Pune", None]
    loss = metrics.log_loss(actual[absent], test.probability[absent], sample_weight=weight[absent])
    assert (missing["rows"], missing["metrics"]["logloss"]) == (absent.sum(), approx(loss, rel=1e-5))

    features = own[FEATURES].astype({"city": pd.CategoricalDtype(sorted(train.city.dropna().unique()))})
    values = job.model.load().predict(xgboost.DMatrix(features, enable_categorical=True), pred_contribs=True)
    means = dict(zip(FEATURES, np.average(np.abs(values), axis=0, weights=weight), strict=False))
    assert report["shap"]["importance"] == approx(
        {name: mean for name, mean in means.items() if mean}, rel=1e-5
    )
    assert next(iter(report["shap"]["importance"])) == "size"


@pytest.mark.parametrize("listed", [20, 2])
def test_several_classes(tmp_path, monkeypatch, listed):
    monkeypatch.setattr(classes, "LISTED_CLASSES", listed)
    report, test = in_any_layout(job_on(tmp_path, "tier", {"objective": "multi:softprob"}, weight="weight"))
    weight, found = SHOPS.weight[test.row].to_numpy(), report["heldOut"]["test"]
    names = sorted(test.label.value_counts().index[:listed])
    assert [each["class"] for each in found["classes"]] == names
    *scores, _ = metrics.precision_recall_fscore_support(
        test.label, test.prediction, labels=names, sample_weight=weight, zero_division=0
    )
    assert [[each[n] for each in found["classes"]] for n in ("precision", "recall", "f1")] == approx(
        np.array(scores)
    )
    merged = [column.where(column.isin(names), "z") for column in (test.label, test.prediction)]
    assert found["confusion"]["matrix"] == metrics.confusion_matrix(*merged, sample_weight=weight).tolist()
    for each in found["classes"]:
        name = each["class"]
        assert_on_the_curves(each["curve"], test.label == name, test[f"probability_{name}"], weight)
    train = SHOPS.drop(test.row)
    assert report["baseline"]["prediction"] == approx(
        list(train.groupby("tier").weight.sum() / train.weight.sum())
    )
    assert "By class" in page(report)


def test_residuals(tmp_path, monkeypatch):
    monkeypatch.setattr(regression, "SAMPLE_ROWS", 200)
    report, test = in_any_layout(job_on(tmp_path, "sales", {"eval_metric": "rmse"}, weight="weight"))
    weight, train = SHOPS.weight[test.row].to_numpy(), SHOPS.drop(test.row)
    found, residual = report["heldOut"]["test"]["residuals"], test.label.astype(float) - test.prediction
    assert found["mean"] == approx(np.average(residual, weights=weight))
    rmse = metrics.root_mean_squared_error(test.label, test.prediction, sample_weight=weight)
    assert np.hypot(found["mean"], found["std"]) == approx(rmse)
    edges = np.float32(found["histogram"]["edges"])
    shares = np.histogram(residual, edges, weights=weight)[0] / weight.sum()
    assert found["histogram"]["shares"][1:-1] == approx(shares[1:-1])
    groups = found["byPrediction"]
    order = np.argsort(test.prediction.to_numpy())
    parts = np.split(order, np.cumsum(groups["rows"])[:-1])
    assert groups["observed"] == approx([np.average(test.label.iloc[p], weights=weight[p]) for p in parts])
    dummy = sklearn("dummy").DummyRegressor().fit(train, train.sales, train.weight)
    expected = metrics.root_mean_squared_error(test.label, dummy.predict(test), sample_weight=weight)
    assert report["baseline"]["metrics"]["test-rmse"] == approx(expected)
    assert "Residuals, on the test rows" in page(report)


def test_quantiles(tmp_path):
    alphas = [0.1, 0.5, 0.9]
    report, test = in_any_layout(
        job_on(tmp_path, "sales", {"objective": "reg:quantileerror", "quantile_alpha": alphas})
    )
    found = report["heldOut"]["test"]
    assert found["coverage"]["observed"] == approx(
        [(test.label <= test[f"prediction_{n}"]).mean() for n in range(3)]
    )
    assert found["residuals"]["mean"] == approx((test.label - test.prediction_1).mean(), abs=1e-4)
    constants = np.quantile(SHOPS.sales.drop(test.row), alphas, method="inverted_cdf")
    losses = [
        metrics.mean_pinball_loss(test.label, [c] * len(test), alpha=a)
        for a, c in zip(alphas, constants, strict=True)
    ]
    assert report["baseline"]["metrics"]["test-quantile"] == approx(np.mean(losses), rel=1e-5)
    assert ">Coverage<" in page(report)


@pytest.mark.parametrize(
    ("label", "params", "rows"),
    [
        ("claims", {"objective": "count:poisson"}, {"offset": {"column": "exposure", "log": True}}),
        (
            "claims",
            {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
            {"offset": {"column": "exposure"}},
        ),
        ("closed", {"objective": "binary:logistic"}, {"offset": {"column": "exposure"}}),
        ("sales", {"objective": "reg:pseudohubererror", "huber_slope": 3}, {}),
        ("sales", {"objective": "reg:absoluteerror"}, {}),
        ("claims", {"objective": "reg:squaredlogerror"}, {}),
        ("time", {"objective": "survival:aft"}, {"labelUpper": "until"}),
    ],
)
def test_no_other_constant_beats_the_baseline_on_the_training_rows(
    tmp_path, monkeypatch, label, params, rows
):
    same = {"test": str(tmp_path / "shops.parquet"), "split": None, "weight": "weight"}
    job, fit, losses = job_on(tmp_path, label, params, SHOPS[:300], **rows | same), baseline._fit, []
    for shift in (0, -0.05, 0.05):
        monkeypatch.setattr(baseline, "_fit", lambda *given, shift=shift: fit(*given) + shift)
        losses += job.report(1)["baseline"]["metrics"].values()
    assert losses[0] <= min(losses[1:])
    assert len(set(losses)) > 1


def test_ranking(tmp_path):
    job = job_on(
        tmp_path,
        "grade",
        {"objective": "rank:ndcg"},
        SHOPS.sort_values(["query", "grade"], ascending=[True, False], ignore_index=True),
        group="query",
    )
    report, test = in_any_layout(job)
    ranked = test.assign(query=test.row // 10).sort_values("prediction", ascending=False, kind="stable")
    found = report["heldOut"]["test"]["positions"]
    assert found["label"] == approx(list(ranked.groupby(ranked.groupby("query").cumcount()).label.mean()))
    assert found["random"] == approx([test.label.mean()] * 10)
    # The input has each query's best rows first, which a constant score would leave there.
    (chance,) = report["baseline"]["metrics"].values()
    assert chance < 0.8
    assert "Label by position" in page(report)


@pytest.mark.parametrize("objective", ["survival:aft", "survival:cox"])
def test_survival(tmp_path, objective):
    job = job_on(tmp_path, "time", {"objective": objective}, labelUpper="until")
    report, test = in_any_layout(job) if objective == "survival:aft" else (job.report(1), job.predictions)
    own, found = SHOPS.loc[test.row], report["heldOut"]["test"]["survival"]
    time, event = own.time.to_numpy(), np.isfinite(own.until.to_numpy())
    risk = test.prediction.to_numpy() * (1 if objective == "survival:cox" else -1)
    signs = np.concatenate([np.sign(risk[row] - risk[time > time[row]]) for row in np.flatnonzero(event)])
    assert found["concordance"] == approx((signs.mean() + 1) / 2)
    assert found["concordance"] > 0.7
    high = risk > np.quantile(risk, 2 / 3, method="inverted_cdf")
    drops = [(at, 1 - 1 / (time[high] >= at).sum()) for at in time[high & event]]
    assert found["byRisk"]["high"] == approx(
        [np.prod([f for at, f in drops if at <= t]) for t in found["times"]]
    )
    assert "Kaplan-Meier" in page(report)


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "binary:hinge", "multi:softmax"])
def test_ranks_with_no_held_out_rows_and_rows_of_one_class(tmp_path, monkeypatch, objective):
    monkeypatch.setattr(segments, "FEWEST", 1)
    SHOPS[SHOPS.closed == "no"][:2].to_parquet(tmp_path / "two.parquet")
    options = {"segments": ["id"], "predictions": {}}
    rows = {"split": None, "test": str(tmp_path / "two.parquet")}
    report, _ = in_any_layout(
        job_on(tmp_path, "closed", {"objective": objective}, SHOPS[:200], options, **rows)
    )
    assert np.sum(report["heldOut"]["test"]["confusion"]["matrix"], axis=1).tolist() == [2, 0]
    assert [each["rows"] for each in report["segments"]["id"]["test"]] == [1, 1]
    assert "Confusion" in page(report)


def test_many_values_and_features_are_bounded(tmp_path, monkeypatch):
    limits = {"COUNTED": (segments, 20), "LISTED": (segments, 3), "FEATURES": (inputs, 2)}
    for name, (module, value) in (limits | {"MOST_ROWS": (shap, 60), "CELLS": (shap, 28)}).items():
        monkeypatch.setattr(module, name, value)
    # The frequent values come last, when the rare ones have long filled the counts.
    shop = np.select([SHOPS.id > 1200, SHOPS.id > 1000, SHOPS.id > 950], [-1, -2, -999], SHOPS.id)
    options = {"segments": ["shop", "id", "grade"], "predictions": {}}
    job = job_on(tmp_path, "closed", BINARY, SHOPS.assign(shop=shop), options, missing=[-999])
    report, test = in_any_layout(job)
    listed = {
        name: [(s["value"], s["rows"]) for s in each["test"]] for name, each in report["segments"].items()
    }
    counts = [int((shop[test.row] == value).sum()) for value in (-1, -2, -999)]
    assert listed["shop"] == list(
        zip(["-1", "-2", None, None], [*counts, len(test) - sum(counts)], strict=True)
    )
    assert listed["id"] == [(None, len(test))]
    assert [rows for _, rows in listed["grade"]] == list(SHOPS.grade[test.row].value_counts())
    assert 40 < report["shap"]["rows"] < 80
    assert {each["name"] for each in report["features"]} == set(list(report["shap"]["importance"])[:2])
    assert "Only the most frequent values" in page(report)


def test_sparse_rows_lack_what_they_do_not_list(tmp_path):
    (tmp_path / "rows.libsvm").write_text(
        "".join(f"{n % 2} 0:{n % 2 + 1}{' 2:1' * (n % 4 == 0)}\n" for n in range(40))
    )
    rows = {"train": str(tmp_path / "rows.libsvm"), "test": str(tmp_path / "rows.libsvm")}
    report, _ = in_any_layout(FinishedJob(tmp_path, rows, BINARY))
    assert [each["missing"]["train"] for each in report["features"]] == [0, 1, 0.75]
    assert list(report["shap"]["importance"]) == ["f0"]


def test_a_finding_that_fails_on_one_rank_is_left_out_on_all(tmp_path, monkeypatch):
    options = {"segments": ["tags", "city"]}
    job = job_on(tmp_path, "closed", BINARY, SHOPS.assign(tags=[[1]] * len(SHOPS)), options)
    contributions = shap._contributions

    def failing(subject, *given):
        if subject.group.rank == 1:
            raise MemoryError
        return contributions(subject, *given)

    monkeypatch.setattr(shap, "_contributions", failing)
    report = job.report(3)
    assert list(report["omitted"]) == ["SHAP importance", "test segments by tags"]
    assert list(report["segments"]) == ["city"]
    assert report["heldOut"]["test"]["curve"]
    assert "This report has no SHAP importance: MemoryError" in page(report)


def test_a_segment_that_xgboost_refuses_to_score_has_no_metrics(tmp_path, monkeypatch):
    """The first is too small for every rank to have a row of it, so one rank scores it alone."""
    monkeypatch.setattr(segments, "FEWEST", 1)
    frame = SHOPS[:60].assign(weight=(SHOPS.id > 20) * 1.0, kind=np.digitize(SHOPS.id[:60], [1, 21]))
    rows = {"split": None, "test": str(tmp_path / "shops.parquet"), "weight": "weight"}
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9}
    report = job_on(tmp_path, "sales", params, frame, {"segments": ["kind"]}, **rows).report(3)
    scored = {each["value"]: list(each["metrics"]) for each in report["segments"]["kind"]["test"]}
    assert scored == {"2": ["quantile"], "1": [], "0": []}
    assert "n/a" in page(report)


def test_no_segment_tells_of_a_few_rows(tmp_path):
    kinds = {"named": ["a"] * 49 + ["b"] * 5 + ["c"] * 4 + [None] * 2}
    kinds["lone"] = ["a"] * 40 + ["b"] * 19 + ["c"]
    rows = {"split": None, "test": str(tmp_path / "shops.parquet")}
    job = job_on(tmp_path, "sales", {}, SHOPS[:60].assign(**kinds), {"segments": list(kinds)}, **rows)
    report = job.report(2)
    assert {
        column: [(each["value"], each["rows"], list(each["metrics"])) for each in found["test"]]
        for column, found in report["segments"].items()
    } == {
        "named": [("a", 49, ["rmse"]), ("b", 5, ["rmse"]), (None, 6, ["rmse"])],
        "lone": [("a", 40, ["rmse"]), (None, 20, ["rmse"])],
    }
    assert "all other values" in page(report)


def test_a_segment_of_one_row_has_no_r2(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "FEWEST", 1)
    job = job_on(tmp_path, "sales", {"eval_metric": "r2"}, report={"segments": ["id"]})
    *single, rest = job.report(2)["segments"]["id"]["test"]
    assert {each["metrics"]["r2"] for each in single} == {None}
    assert rest["metrics"]["r2"] > 0


def test_an_inputs_address_is_given_without_its_secrets(tmp_path):
    job = job_on(tmp_path, "closed", BINARY, SHOPS[:60])
    signed = job.spec.data.replace(train="https://ada:secret@files.invalid/shops.parquet?signature=secret")
    subject = SimpleNamespace(spec=job.spec.replace(data=signed), shard=job.setup(0, 1).shard, objective="")
    assert inputs.describe(subject)["inputs"] == {"train": "https://files.invalid/shops.parquet"}


def test_the_end_of_a_generation_is_no_failed_finding(tmp_path):
    job, checks = job_on(tmp_path, "closed", BINARY, report={"segments": ["city"]}), iter(range(1000))

    def check(rank):
        if rank == 1 and next(checks) == 20:
            raise Interrupted

    with pytest.raises(Interrupted):
        job.report(3, check)


def test_a_kept_column_cannot_take_the_name_of_a_prediction(tmp_path):
    options = {"predictions": {"keep": ["margin", "probability"]}}
    with pytest.raises(JobError, match="keep lists 'probability'"):
        job_on(tmp_path, "closed", BINARY, SHOPS.assign(margin=1, probability=1), options)


def test_jobs_publish_their_held_out_predictions(tmp_path):
    days = pd.Timestamp("2030-01-01") + pd.to_timedelta(SHOPS.id // 10, "D")
    SHOPS.assign(day=days).to_parquet(rows := tmp_path / "shops.parquet")
    output, split = tmp_path / "out", {"time": "day", "test": 0.2, "folds": 2}
    spec = {
        "data": {"train": rows, "label": "closed", "features": FEATURES, "split": split},
        "train": {"rounds": 3, "params": BINARY},
        "report": {"predictions": {"keep": ["id"]}},
        "output": output,
    }
    report = run(spec | {"workers": 2}, tmp_path).succeeded().report
    parts = {f"held-out/{part.name}" for part in (output / "held-out").iterdir()}
    assert len(parts) == 4
    assert parts < report["outputs"].keys()
    written = pd.read_parquet(output / "held-out")
    assert (written.id == written.row).all()
    assert written.row.is_unique
    assert (written.fold.isna() == (written.dataset == "test")).all()
    folds = [metrics.roc_auc_score(own.label, own.probability) for _, own in written.groupby("fold")]
    assert report["crossValidation"]["metrics"]["auc"]["values"] == approx(folds)
    pooled = written[written.dataset == "validation"]
    assert_on_the_curves(
        report["heldOut"]["validation"]["curve"], pooled.label == "yes", pooled.probability, None
    )
    html = (output / "report.html").read_text()
    assert "2030-05-01" in html
    assert html_report.UNDRAWN not in html

    options = {"segments": ["city"], "predictions": {}}
    spec = {"data": {"test": rows}, "evaluate": {"model": output}, "report": options, "output": output}
    run(spec, tmp_path / "evaluate").succeeded()
    assert pd.read_parquet(output / "held-out").equals(written)
    test, scored = written[written.dataset == "test"], pd.read_parquet(output / "evaluate-held-out")
    assert scored.set_index("row").probability[test.row].tolist() == test.probability.tolist()
    html = (output / "evaluate-report.html").read_text()
    assert all(text in html for text in ("SHAP importance</h3>", "By city", "fitted on the test rows"))
