"""Rewrites a model so that every XGBoost from 2.1 on loads it, and predicts the same.

Saving through XGBoost would undo this, so these bytes are what a job publishes.
"""

import json
from typing import Any

import numpy as np
import xgboost

from xgbjob_worker.boosting.model import ubjson

_UNSCALED = {"reg_loss_param": {"scale_pos_weight": "1"}}
_DROPPED_SETTINGS = {
    "reg:squarederror": _UNSCALED,
    "reg:squaredlogerror": _UNSCALED,
    "reg:gamma": _UNSCALED,
    "count:poisson": {"poisson_regression_param": {"max_delta_step": "0.699999988"}},
}
"""The defaults of settings that newer releases leave out, and without which older ones refuse the model."""


def save(booster: xgboost.Booster) -> bytes:
    """Returns the rewritten model as UBJSON."""
    model = ubjson.loads(booster.save_raw("ubj"))
    learner = model["learner"]
    objective = learner["objective"]
    learner["objective"] = _DROPPED_SETTINGS.get(objective["name"], {}) | objective
    _apply_dropout(learner)
    forest = learner["gradient_booster"]["model"]
    _make_intercept_scalar(learner["learner_model_param"], forest, objective["name"])
    for tree in forest["trees"]:
        if "leaf_weights" in tree:  # 2.1 looks for vector leaves among the nodes' weights.
            leaves = np.flatnonzero(tree["left_children"] == -1)
            outputs = int(tree["tree_param"]["size_leaf_vector"])
            stored = tree["leaf_weights"].reshape(-1, outputs)[tree["right_children"][leaves]]
            tree["base_weights"].reshape(-1, outputs)[leaves] = stored
    for column in forest.get("cats", {}).get("enc", ()):
        if "utf8_bytes" in column:  # 3.2 looks for them under another key, and as signed bytes.
            column["values"] = np.asarray(column["utf8_bytes"], np.uint8).view(np.int8)
    return ubjson.dumps(model)


def _apply_dropout(learner: dict[str, Any]) -> None:
    """Multiplies each tree's weight into its leaves. Older releases ignore it where newer ones store it."""
    outer = learner["gradient_booster"]
    learner["gradient_booster"] = inner = outer.get("gbtree", outer)
    weights = outer.pop("weight_drop", inner["model"].pop("weight_drop", ()))
    for tree, weight in zip(inner["model"]["trees"], weights, strict=False):
        _change_leaves(tree, np.multiply, weight)


def _make_intercept_scalar(shape: dict[str, str], forest: dict[str, Any], objective: str) -> None:
    """Takes `base_score` out of its list, in place of which 2.1 would use 0.5 with no error.

    Where there is one for each output, each goes into that output's first tree, which keeps the order of the
    sum. Those of `reg:expectileerror` are no margins, but no release that lacks lists has that objective.
    """
    intercepts = json.loads(shape["base_score"])
    if len(intercepts) == 1:
        shape["base_score"] = shape["base_score"].strip("[]")
    elif objective != "reg:expectileerror":
        shape["base_score"] = "0"
        if "leaf_weights" in forest["trees"][0]:
            _change_leaves(forest["trees"][0], np.add, intercepts)
        else:
            outputs = list(forest["tree_info"])
            for output, intercept in enumerate(intercepts):
                _change_leaves(forest["trees"][outputs.index(output)], np.add, intercept)


def _change_leaves(tree: dict[str, Any], operation: np.ufunc, operand: Any) -> None:
    """Applies `operation` to every leaf of a tree in place, whether its leaves are numbers or vectors."""
    operand = np.asarray(operand, np.float32)
    if "leaf_weights" in tree:
        vectors = tree["leaf_weights"].reshape(-1, int(tree["tree_param"]["size_leaf_vector"]))
        vectors[:] = operation(vectors, operand)
    else:
        leaves = tree["left_children"] == -1
        tree["split_conditions"][leaves] = operation(tree["split_conditions"][leaves], operand)
