"""One model file predicts the same on XGBoost 2.1, 3.2 and the newest, whichever trained it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.jobs import run
from xgbjob_worker.boosting.model import export, ubjson
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.data import Feature, Schema

VENVS = Path(__file__).parents[2] / ".venv"
RELEASES = {
    "2.1": (VENVS / "oldest/bin/python", VENVS / "serving"),
    "3.2": (VENVS / "oldest/bin/python", ""),
    "newest": (VENVS / "newest/bin/python", ""),
}
PREDICT = """
import json, pathlib, sys, numpy, pandas, xgboost
folder = pathlib.Path(sys.argv[1])
rows = pandas.read_parquet(folder / "rows.parquet")
for name, categories in json.loads((folder / "categories.json").read_text()).items():
    rows[name] = pandas.Categorical(rows[name], categories)
scores = {}
for path in folder.glob("*.ubj"):
    booster = xgboost.Booster(model_file=path)
    kind = "margin" if "crossing" in path.stem else "value"
    scores[path.stem] = booster.inplace_predict(rows[booster.feature_names], predict_type=kind).tolist()
print(json.dumps([xgboost.__version__, scores]))
"""

TABLE = shops.table(600)
CATEGORIES = {"city": sorted(shops.CITIES), "floor": sorted(set(TABLE.floor.tolist()))}
CLASSES = {"objective": "multi:softprob", "num_class": 4}
VECTORS = {"multi_strategy": "multi_output_tree"}
DROPOUT = {"booster": "dart", "rate_drop": 0.5}
LABELS = {
    "amount": "reg:squarederror reg:pseudohubererror reg:absoluteerror",
    "days": "reg:squaredlogerror reg:gamma reg:tweedie count:poisson survival:cox survival:aft",
    "bought": "reg:logistic binary:logistic binary:logitraw binary:hinge rank:ndcg rank:map rank:pairwise",
}
MODELS = {name: (label, {"objective": name}) for label, names in LABELS.items() for name in names.split()} | {
    "softprob": ("grade", CLASSES),
    "softmax": ("grade", CLASSES | {"objective": "multi:softmax"}),
    "forests": ("grade", CLASSES | {"num_parallel_tree": 2}),
    "vector leaves": ("grade", CLASSES | VECTORS),
    "dropout": ("amount", DROPOUT),
    "classes with dropout": ("grade", CLASSES | DROPOUT),
    "one quantile": ("amount", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}),
    "quantiles": ("amount", {"objective": "reg:quantileerror", "quantile_alpha": [0.05, 0.95]}),
    # Only the newest release sorts a row's quantiles when it predicts, so these are compared unsorted.
    "crossing quantiles": ("amount", {"objective": "reg:quantileerror", "quantile_alpha": [0.49, 0.5, 0.51]}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder of our model files, and what the boosters predict that they were made from."""
    folder, expected = tmp_path_factory.mktemp("models"), {}
    TABLE.to_parquet(folder / "rows.parquet")
    (folder / "categories.json").write_text(json.dumps(CATEGORIES))
    for name, (label, params) in MODELS.items():
        columns = ["price", "visits"] if "multi_strategy" in params else shops.FEATURES
        rows = TABLE[columns].astype({column: "category" for column in CATEGORIES if column in columns})
        bounds = {"label_lower_bound": TABLE.days, "label_upper_bound": TABLE.days_upper}
        matrix = xgboost.DMatrix(rows, TABLE[label], enable_categorical=True, **bounds)
        booster = xgboost.train(params | {"max_depth": 3, "nthread": 1}, matrix, 4)
        expected[name] = booster.predict(matrix, output_margin="crossing" in name)
        schema = Schema(features=[Feature(name=c, column=c, categories=CATEGORIES.get(c)) for c in columns])
        (folder / f"{name}.ubj").write_bytes(export.export_model(Forest.of(booster), schema, {}).encode())

    done = run(shops.job(folder, label="grade", rounds=3, params={"objective": "multi:softprob"}), folder)
    (folder / "a job.ubj").write_bytes(done.succeeded().model_path.read_bytes())
    expected["a job"] = xgboost.Booster(model_file=done.model_path).predict(shops.matrix(TABLE))
    return folder, expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("release", RELEASES)
def test_every_objective_predicts_the_same_on(release, models):
    (python, library), (folder, expected) = RELEASES[release], models
    if not (python.exists() and Path(library).exists()):
        pytest.skip(f"XGBoost {release} is set up by make test-local")
    environment = os.environ | {"PYTHONPATH": str(library)}
    version, scores = json.loads(subprocess.check_output([python, "-c", PREDICT, folder], env=environment))
    assert version > "3.3" if release == "newest" else version.startswith(release)
    assert scores.keys() == expected.keys()
    for name, theirs in scores.items():
        # XGBoost 3.2 applies dropout's weights in another order of operations.
        np.testing.assert_allclose(
            theirs, expected[name], atol=1e-6 * ("dropout" in name), rtol=1e-7, err_msg=name
        )


def test_ubjson_is_written_back_as_xgboost_wrote_it():
    booster = xgboost.train(CLASSES, xgboost.DMatrix(TABLE[["price", "visits"]], TABLE.grade), 40)
    booster.set_attr(note="Zürich")
    assert ubjson.dumps(ubjson.loads(booster.save_raw())) == booster.save_raw()
