"""Fits boosters to two made-up rows, to ask XGBoost what only a fitted model will answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from xgbjob_worker.metrics import without_own_metrics


def rows() -> xgboost.DMatrix:
    """Two rows of one feature, whose labels suit every objective."""
    ones = np.ones(2, np.float32)
    return xgboost.DMatrix(ones[:, None], ones, label_lower_bound=ones, label_upper_bound=ones, nthread=1)


def lighten(params: Mapping[str, Any]) -> dict[str, Any]:
    """A job's parameters, without those that need its data or device, or that make a round costly."""
    tried = {
        name: value
        for name, value in without_own_metrics(params).items()
        if not name.endswith("_constraints")
    }
    tried |= {"nthread": 1, "device": "cpu"}
    if tried.get("sampling_method") == "gradient_based":  # Some releases have it on GPUs only.
        del tried["sampling_method"]
    if str(tried.get("objective")).startswith("multi:"):
        tried.setdefault("num_class", 2)
    for name in ("num_parallel_tree", "num_class"):  # Each multiplies the trees of a round.
        if str(tried.get(name)).isdecimal():
            tried[name] = min(int(tried[name]), 2)
    if "num_class" in tried and (commas := str(tried.get("base_score")).count(",")):
        tried["num_class"] = params.get("num_class", commas + 1)  # It has an intercept for each.
    return tried


def objective_settings(learner: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that a model's or a configuration's `learner` holds for its objective."""
    parts = (part for part in learner["objective"].values() if isinstance(part, dict))
    return {name: value for part in parts for name, value in part.items()}


def fit(params: Mapping[str, Any]) -> xgboost.Booster:
    """Trains one round on the made-up rows."""
    matrix = rows()
    booster = xgboost.Booster({"base_score": 0.5, **params}, [matrix])
    booster.update(matrix, 0)
    return booster
