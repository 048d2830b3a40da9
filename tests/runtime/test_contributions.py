"""`predict.contributions`, against plain XGBoost's SHAP values of the model before it was rewritten."""

import itertools
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost

from tests.runtime.jobs import run
from xgbjob_api.spec import Contributions
from xgbjob_worker.boosting.model.export import export_model, feature_types
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.prediction import shap
from xgbjob_worker.boosting.prediction.feature_text import spelled
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.boosting.version import XGBOOST_VERSION
from xgbjob_worker.data import Batch, Feature, Schema
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.predict.task import PART_CELLS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = 300
RANDOM = np.random.default_rng(0)
CARRIERS = ["AA", "B6", "DL", "UA", "WN", "ZZ"]
FEATURES = [
    Feature(name="constant", column="constant"),
    Feature(name="bias", column="bias"),
    Feature(name="carrier", column="carrier", type="category", categories=CARRIERS),
    Feature(name="day", column="day", type="date"),
    Feature(name="bias_", column="bias_", type="boolean"),
]
VALUES = np.float32(
    np.column_stack(
        [
            np.ones(ROWS),
            np.where(RANDOM.random(ROWS) < 0.2, np.nan, RANDOM.normal(size=ROWS).round(2)),
            RANDOM.integers(0, 6, ROWS),
            RANDOM.integers(19000, 19100, ROWS),
            RANDOM.integers(0, 2, ROWS),
        ]
    )
)
RISK = np.nan_to_num(VALUES[:, 1], nan=2) + VALUES[:, 2] % 2 + (VALUES[:, 3] - 19000) / 50 + VALUES[:, 4]
GRADE, GRADES = np.digitize(RISK, [1, 3]), ["low", "mid", "high"]
MULTI = {"objective": "multi:softprob", "num_class": 3}
CASES = {
    "binary": ({"objective": "binary:logistic"}, RISK > 2, [""]),
    "dropout": ({"booster": "dart", "rate_drop": 0.5}, RISK, [""]),
    "classes": (MULTI, GRADE, [f"{name}_" for name in GRADES]),
    "class": (MULTI | {"objective": "multi:softmax"}, GRADE, [f"{name}_" for name in GRADES]),
    "vectors": (MULTI | {"multi_strategy": "multi_output_tree"}, GRADE, [f"{name}_" for name in GRADES]),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, RISK, ["0_", "1_"]),
}


def table(booster, schema, batch, top=None):
    return pa.table(
        Predictor(booster, schema, contributions=Contributions(top=top)).predict(batch)
    ).to_pandas()


def written(row, position):
    value = float(VALUES[row, position])
    if math.isnan(value):
        return None
    spellings = [
        lambda: "1",
        lambda: f"{value:g}",
        lambda: CARRIERS[int(value)],
        lambda: str(np.datetime64(int(value), "D")),
        lambda: ["false", "true"][int(value)],
    ]
    return spellings[position]()


@pytest.mark.parametrize("kind", CASES)
def test_contributions_are_xgboosts_and_add_up_to_the_margin(kind, monkeypatch):
    monkeypatch.setattr(shap, "CELLS", 700)
    params, label, prefixes = CASES[kind]
    schema = Schema(features=FEATURES, classes=GRADES if "num_class" in params else None)
    numeric = kind == "vectors" and XGBOOST_VERSION < (3, 5)
    types = None if numeric else feature_types(schema)
    matrix = xgboost.DMatrix(VALUES, label, feature_types=types, enable_categorical=True, nthread=1)
    plain = xgboost.train(params | {"nthread": 1, "max_depth": 4}, matrix, 6)
    published = export_model(Forest.of(plain), schema, {}).load()
    if numeric:
        with pytest.raises(JobError, match="vector leaves"):
            table(published, schema, Batch(VALUES))
        return
    expected = plain.predict(matrix, pred_contribs=True, strict_shape=True)
    margins = plain.predict(matrix, output_margin=True, strict_shape=True)

    every = table(published, schema, Batch(VALUES))
    names = ["constant", "bias__", "carrier", "day", "bias_", "bias"]
    columns = [f"contribution_{prefix}{name}" for prefix in prefixes for name in names]
    assert list(every.filter(like="contribution_")) == columns
    values = every[columns].to_numpy().reshape(expected.shape)
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(values.sum(axis=2), margins, atol=1e-5)

    top = table(published, schema, Batch(VALUES), top=5)
    assert top[:1].to_json() == table(published, schema, Batch(VALUES[:1]), top=5).to_json()
    by_output = {"_0": 0, "_1": 1} if kind == "quantiles" else {"": margins.argmax(axis=1)}
    for suffix, output in by_output.items():
        own = values[np.arange(ROWS), output, 1:-1]
        order = np.argsort(-abs(own), kind="stable")
        for place in range(4):
            got = top[[f"top_{place + 1}_{part}{suffix}" for part in ("feature", "value", "contribution")]]
            assert got.astype(object).where(got.notna(), None).to_numpy().tolist() == [
                [FEATURES[at + 1].column, written(row, at + 1), own[row, at]]
                for row, at in enumerate(order[:, place])
            ]
        assert top[f"top_5_feature{suffix}"].isna().all()


def test_an_offset_counts_in_the_bias():
    booster = xgboost.train({"objective": "count:poisson", "nthread": 1}, xgboost.DMatrix(VALUES, GRADE), 4)
    got = table(booster, Schema.numbered(5), Batch(VALUES, offset=np.float32(RISK)))
    margins = booster.inplace_predict(VALUES, predict_type="margin") + RISK
    np.testing.assert_allclose(got.filter(like="contribution_").sum(axis=1), margins, atol=1e-5)
    np.testing.assert_allclose(np.log(got.prediction), margins, atol=1e-5)


def test_wide_sparse_rows_are_explained_by_the_features_in_use():
    width, used = 200_000, np.array([7, 90_000, 199_999])
    rows, places = np.nonzero(RANDOM.random((ROWS, 3)) < 0.5)
    sparse = scipy.sparse.csr_matrix((np.float32(places), (rows, used[places])), (ROWS, width))
    label = np.bincount(rows, 3.0**-places, ROWS)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(sparse, label, nthread=1), 2)
    schema = Schema.numbered(width)

    top = table(booster, schema, Batch(sparse), top=1)[:10]
    expected = booster.predict(xgboost.DMatrix(sparse[:10]), pred_contribs=True)
    assert set(top.top_1_feature) == {"f7"}
    assert top.top_1_contribution.tolist() == pytest.approx(expected[:, 7])
    assert top.top_1_value.fillna("missing").tolist() == [
        "0" if 7 in row.indices else "missing" for row in sparse[:10]
    ]
    with pytest.raises(JobError, match=r"200,001 columns.*set predict.contributions.top"):
        table(booster, schema, Batch(sparse))


def test_times_are_written_as_the_roundest_that_the_model_cannot_tell_from_them():
    day, clock = (Feature(name="at", column="at", type=kind) for kind in ("date", "time"))
    assert spelled(day, np.float32([-1, 19783 + 10.25 / 24])) == ["1969-12-31", "2024-03-01 10:15:00"]
    assert spelled(clock, np.float32([0, 45296.5, 90000])) == ["00:00:00", "12:34:56.5", "90000"]


def test_a_job_cuts_wide_predictions_into_more_parts(tmp_path):
    width, count = 3000, 3000
    entries = RANDOM.integers(0, 6, count), RANDOM.integers(1, 9, count)
    sparse = scipy.sparse.csr_matrix((np.float32(entries[1]), (np.arange(count), entries[0])), (count, width))
    booster = xgboost.train(
        {"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(sparse, np.add(*entries) > 9), 2
    )
    booster.save_model(tmp_path / "model.ubj")
    lines = (f"{n} {at}:{value}\n" for n, at, value in zip(itertools.count(), *entries))
    (tmp_path / "rows.libsvm").write_text("".join(lines))
    predict = {"model": "model.ubj", "contributions": {}, "threshold": 0.7}
    done = run({"data": {"test": "rows.libsvm"}, "predict": predict}, tmp_path).succeeded()

    assert len(list(done.output.glob("predictions/*"))) == math.ceil(count * (width + 3) / PART_CELLS) == 2
    wanted = [
        "prediction",
        "probability",
        "contribution_bias",
        *(f"contribution_f{n}" for n in (*range(6), 2999)),
    ]
    got = pd.read_parquet(done.output / "predictions", columns=wanted)
    np.testing.assert_allclose(
        got[wanted[2:]].sum(axis=1), booster.inplace_predict(sparse, predict_type="margin"), atol=1e-5
    )
    assert got.prediction.tolist() == (got.probability >= 0.7).tolist() != (got.probability > 0.5).tolist()
    assert done.report["threshold"] == {"value": 0.7}
