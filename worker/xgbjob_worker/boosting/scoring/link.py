"""Turns margins into what a model predicts, and that into classes.

Metrics, the choice of a threshold and predictions all come through here, so they agree in every row.
"""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting import dry_run
from xgbjob_worker.rank.collective import alone

WITH_PROBABILITIES = {"binary:logitraw": "binary:logistic", "multi:softmax": "multi:softprob"}
"""For a classifier that predicts no probabilities, the objective that gives them at the same margins."""


class Link:
    """An objective's transformation of margins. XGBoost applies it, so it has `predict`'s every bit."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        """`params` are the objective and its settings. Not collective."""
        self._booster = alone(identity_booster, params)
        self._outputs = self._booster.inplace_predict(_no_features(1), predict_type="margin").size

    @classmethod
    def of(cls, learner: Mapping[str, Any]) -> Self:
        """The link of a model, given the `learner` of its configuration."""
        return cls(objective_of(learner))

    def __call__(self, margins: NDArray[np.float32]) -> NDArray[np.float32]:
        """The scores of rows whose margins have a column for each output."""
        if not len(margins):
            return margins
        base = np.ascontiguousarray(margins).reshape(-1, self._outputs)
        scores = self._booster.inplace_predict(_no_features(len(base)), base_margin=base)
        return np.asarray(scores).reshape(len(margins), -1)


def class_codes(objective: str, scores: NDArray[np.float32], threshold: float | None) -> NDArray[np.int64]:
    """The class that a classifier predicts for each row.

    As in scikit-learn, a score that equals a given threshold is positive, and with none, even odds are not.
    """
    codes: NDArray[Any]
    if objective == "multi:softprob":
        codes = scores.argmax(axis=1)
    elif objective in ("binary:hinge", "multi:softmax"):
        codes = scores[:, 0]
    elif threshold is not None:
        codes = scores[:, 0] >= np.float64(threshold)
    else:
        codes = scores[:, 0] > (0 if objective == "binary:logitraw" else 0.5)
    return np.asarray(codes, np.int64)


def objective_of(learner: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that give another booster the objective and the threads of a configuration's."""
    return dry_run.objective_settings(learner) | {
        "objective": learner["objective"]["name"],
        "num_class": learner["learner_model_param"]["num_class"],
        "nthread": learner["generic_param"]["nthread"],
    }


def identity_booster(params: Mapping[str, Any]) -> xgboost.Booster:
    """Makes a model with no trees. It returns its base margins, so it can score any model's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of settings that these metrics do not read.
        settings = {name: value for name, value in params.items() if name != "eval_metric"}
        booster = xgboost.train({"base_score": 0.5, **settings}, dry_run.rows(), 0)
        # `train` returns a copy, in which metrics would have lost their settings.
        booster.set_param([*settings.items(), *(("eval_metric", m) for m in params.get("eval_metric", ()))])
        booster.save_config()  # It takes them up now, while its warnings are ignored.
    return booster


def _no_features(rows: int) -> NDArray[np.float32]:
    return np.zeros((rows, 1), np.float32)
