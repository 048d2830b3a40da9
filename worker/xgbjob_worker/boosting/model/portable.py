"""Rewrites a model so that every XGBoost from 2.1 on loads it, and predicts the same.

Saving through XGBoost would undo this, so these bytes are what a job publishes.
"""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.head import forest_section

_VECTOR_LEAVES = re.compile(rb"L\0{7}\x0cleaf_weights")
_UNSCALED = {"reg_loss_param": {"scale_pos_weight": "1"}}
_DROPPED_SETTINGS = {
    "reg:squarederror": _UNSCALED,
    "reg:squaredlogerror": _UNSCALED,
    "reg:gamma": _UNSCALED,
    "count:poisson": {"poisson_regression_param": {"max_delta_step": "0.699999988"}},
}
"""The defaults of settings that newer releases leave out, and without which older ones refuse the model."""


def rewrite(forest: Forest) -> Forest:
    """Returns the rewritten model. It takes over the head and the list of trees, and changes them."""
    learner = forest.head["learner"]
    objective = learner["objective"]
    learner["objective"] = _DROPPED_SETTINGS.get(objective["name"], {}) | objective
    forest = _apply_dropout(forest)
    _make_intercept_scalar(forest)
    vectors = [position for position, tree in enumerate(forest.trees) if _VECTOR_LEAVES.search(tree)]
    forest.edit(vectors, lambda _, tree: _copy_vector_leaves(tree))
    for column in forest_section(forest.head).get("cats", {}).get("enc", ()):
        if "utf8_bytes" in column:  # 3.2 looks for them under another key, and as signed bytes.
            column["values"] = np.asarray(column["utf8_bytes"], np.uint8).view(np.int8)
    return forest


def _copy_vector_leaves(tree: dict[str, Any]) -> None:
    """Puts vector leaves among the nodes' weights too, where 2.1 looks for them."""
    leaves = np.flatnonzero(tree["left_children"] == -1)
    outputs = int(tree["tree_param"]["size_leaf_vector"])
    stored = tree["leaf_weights"].reshape(-1, outputs)[tree["right_children"][leaves]]
    tree["base_weights"].reshape(-1, outputs)[leaves] = stored


def _apply_dropout(forest: Forest) -> Forest:
    """Multiplies each tree's weight into its leaves. Older releases ignore it where newer ones store it."""
    learner, weights = forest.head["learner"], forest.layout.weights
    outer = learner["gradient_booster"]
    learner["gradient_booster"] = inner = outer.get("gbtree", outer)
    for holder in (outer, inner["model"]):
        holder.pop("weight_drop", None)
    forest.edit(
        range(len(weights)), lambda position, tree: _change_leaves(tree, np.multiply, weights[position])
    )
    return replace(forest, layout=replace(forest.layout, weights=[]))


def _make_intercept_scalar(forest: Forest) -> None:
    """Takes `base_score` out of its list, in place of which 2.1 would use 0.5 with no error.

    Where there is one for each output, each goes into that output's first tree, which keeps the order of the
    sum. Those of `reg:expectileerror` are no margins, but no release that lacks lists has that objective.
    """
    learner = forest.head["learner"]
    shape, objective = learner["learner_model_param"], learner["objective"]["name"]
    shape["boost_from_average"] = "0"  # Once there are trees, it only tells who estimated the intercept.
    intercepts = json.loads(shape["base_score"])
    if len(intercepts) == 1:
        shape["base_score"] = shape["base_score"].strip("[]")
    elif objective != "reg:expectileerror":
        shape["base_score"] = "0"
        if _VECTOR_LEAVES.search(forest.trees[0]):
            addends = {0: intercepts}
        else:
            addends = {forest.layout.outputs.index(output): each for output, each in enumerate(intercepts)}
        forest.edit(addends, lambda position, tree: _change_leaves(tree, np.add, addends[position]))


def _change_leaves(tree: dict[str, Any], operation: np.ufunc, operand: Any) -> None:
    """Applies `operation` to every leaf of a tree in place, whether its leaves are numbers or vectors."""
    operand = np.asarray(operand, np.float32)
    if "leaf_weights" in tree:
        vectors = tree["leaf_weights"].reshape(-1, int(tree["tree_param"]["size_leaf_vector"]))
        vectors[:] = operation(vectors, operand)
    else:
        leaves = tree["left_children"] == -1
        tree["split_conditions"][leaves] = operation(tree["split_conditions"][leaves], operand)
