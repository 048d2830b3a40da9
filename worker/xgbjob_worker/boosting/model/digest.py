"""Digests what decides a model's predictions, which is the same on any number of workers."""

import hashlib
import json

import numpy as np
from numpy.typing import ArrayLike

from xgbjob_worker.boosting.model import ubjson
from xgbjob_worker.boosting.model.forest import Forest

_INTEGERS = (
    "left_children", "right_children", "split_indices", "split_type", "default_left", "categories",
    "categories_nodes", "categories_sizes",
)  # fmt: skip


def trees_sha256(model: Forest) -> str:
    """The SHA-256 of the intercept, splits and leaves. Users compare it between releases, so keep to it.

    It leaves out the nodes' statistics, whose last bit follows the order in which ranks add them up.
    """
    intercept = json.loads(model.head["learner"]["learner_model_param"]["base_score"])
    digest = hashlib.sha256()

    def add(values: ArrayLike, kind: str) -> None:
        array = np.ravel(values).astype(kind) + np.dtype(kind).type(0)  # Adding makes -0 a plain 0.
        digest.update(array.size.to_bytes(8, "little") + array.tobytes())

    add(intercept, "<f4")
    add(model.layout.outputs, "<i4")
    for tree in map(ubjson.loads, map(bytes, model.trees)):
        for name in _INTEGERS:
            add(tree[name], "<i4")
        add(np.where(np.equal(tree["split_type"], 0), tree["split_conditions"], 0), "<f4")
        add(tree.get("leaf_weights", ()), "<f4")
    return digest.hexdigest()
