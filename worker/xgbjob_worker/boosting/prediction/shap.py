"""Computes SHAP values for only the features that a model splits on.

XGBoost gives every feature a value in every row, which with a million sparse ones is 4 MB a row. The others
contribute nothing, so the trees are renumbered to do without them.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost
from xgboost.core import XGBoostError

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.model import ubjson
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.head import forest_section
from xgbjob_worker.data.values import Array
from xgbjob_worker.errors import JobError, gist

CELLS = 1 << 21
"""How many values are computed at a time."""


class Shap:
    """A model's exact SHAP values, computed on the CPU."""

    def __init__(self, booster: xgboost.Booster) -> None:
        """Fails the job if XGBoost cannot explain the model."""
        forest = Forest.of(booster)
        used: set[int] = set()
        vectors = False
        for tree in map(ubjson.loads, map(bytes, forest.trees)):
            used.update(tree["split_indices"][tree["left_children"] != -1].tolist())
            vectors |= int(tree["tree_param"]["size_leaf_vector"]) > 1
        self.features = np.array(sorted(used) or [0])
        """The positions of the features that have values."""
        threads = json.loads(booster.save_config())["learner"]["generic_param"]["nthread"]
        self._booster = _narrowed(forest, self.features).load({"nthread": threads})
        self.outputs = self._checked_outputs(vectors)

    def pieces(self, features: Any, base: Array | None) -> Iterator[tuple[slice, Array, Array]]:
        """Yields some rows at a time: their place, their `features` with NaN for missing, and their values.

        The values go by row, output and feature, and the bias follows the last feature.
        """
        dense = isinstance(features, np.ndarray)
        narrow = features if dense else features[:, self.features]
        step = max(1, CELLS // (self.outputs * (len(self.features) + 1)))
        for start in range(0, features.shape[0], step):
            rows = slice(start, start + step)
            inputs = narrow[rows].take(self.features, axis=1) if dense else _densified(narrow[rows])
            yield rows, inputs, self._values(inputs, None if base is None else base[rows])

    def _values(self, inputs: Array, base: Array | None = None) -> Array:
        matrix = xgboost.DMatrix(inputs, base_margin=base, nthread=1)
        return self._booster.predict(matrix, pred_contribs=True, strict_shape=True, validate_features=False)

    def _checked_outputs(self, vectors: bool) -> int:
        row = np.full((1, len(self.features)), np.nan, np.float32)
        try:
            values = self._values(row)
        except XGBoostError as error:
            cause = "it has vector leaves (multi_strategy: multi_output_tree)" if vectors else gist(error)
        else:
            if np.isfinite(values).all():
                return int(values.shape[1])
            cause = "its trees do not say how much weight reached each node"
        raise JobError(
            Reason.INVALID_MODEL,
            f"predict.contributions: XGBoost {xgboost.__version__} cannot explain this model: {cause}",
        )


def _narrowed(forest: Forest, features: Array) -> Forest:
    """The same model over only these features, which it knows by position. It takes over `forest`."""

    def renumber(_: int, tree: dict[str, Any]) -> None:
        splits = tree["left_children"] != -1
        tree["split_indices"][splits] = np.searchsorted(features, tree["split_indices"][splits])

    forest.edit(range(len(forest.trees)), renumber)
    if "cats" in (section := forest_section(forest.head)):
        section["cats"] = {name: values[:0] for name, values in section["cats"].items()}
    learner = forest.head["learner"] | {"feature_names": [], "feature_types": []}
    learner["learner_model_param"]["num_feature"] = str(len(features))
    return replace(forest, head=forest.head | {"learner": learner})


def _densified(sparse: Any) -> Array:
    """An absent entry is missing, and not 0."""
    entries, dense = sparse.tocoo(), np.full(sparse.shape, np.nan, np.float32)
    dense[entries.row, entries.col] = entries.data
    return dense
