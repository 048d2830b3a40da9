"""Computes the metrics that XGBoost lacks, as scikit-learn defines them. Only sums leave a rank."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.boosting.scoring.link import WITH_PROBABILITIES, Link, class_codes
from xgbjob_worker.boosting.scoring.weights import positive_share, sums_by, whole_weights
from xgbjob_worker.metrics import THRESHOLDED, rounded
from xgbjob_worker.rank.collective import allreduce_sum

Array = NDArray[Any]

_NO_SPREAD = 1e-12
"""Labels that deviate by less than this share of their mean are all the same float32."""


class OwnMetrics:
    """Scores one data set at any margins. Its calls are collective, and give all ranks one answer."""

    def __init__(
        self,
        objective: str,
        link_of: Callable[[str], Link],
        label: Array,
        weight: Array | None,
        threshold: float | None,
    ) -> None:
        self._objective, self._link_of, self._threshold = objective, link_of, threshold
        self._label = label
        self._weight = np.ones(len(label), np.float32) if weight is None else weight
        self._whole: NDArray[np.int64] | None = None
        self._variance: float | None = None

    def score(self, margins: Array, metrics: Sequence[str]) -> dict[str, float]:
        """Computes `metrics`. `margins` has a column for each of the model's outputs."""
        scores = self._link_of(self._objective)(margins)
        values: dict[str, float] = {}
        if THRESHOLDED.intersection(metrics):
            codes = class_codes(self._objective, scores, self._threshold)
            multi = self._objective.startswith("multi:")
            values |= self._macro(codes, margins.shape[1]) if multi else self._binary(codes)
        if "brier" in metrics:
            other = WITH_PROBABILITIES.get(self._objective)
            values |= rounded({"brier": self._brier(self._link_of(other)(margins) if other else scores)})
        if "r2" in metrics:
            values["r2"] = self._r2(scores[:, 0])
        return {metric: values[metric] for metric in metrics}

    def _binary(self, flagged: Array) -> dict[str, float]:
        whole = self._whole_weights()
        positive = positive_share(whole, self._label)
        mine = np.array([positive @ flagged, whole @ flagged, positive.sum(), whole.sum()])
        hits, predicted, actual, total = allreduce_sum(mine)
        right = total - predicted - actual + 2 * hits
        values = rates(hits, predicted, actual) | {"accuracy": _share(right, total)}
        return {name: float(value) for name, value in values.items()}

    def _macro(self, codes: Array, classes: int) -> dict[str, float]:
        """Averages over the classes that some row has or is given, each of which counts the same."""
        label, whole = self._label.astype(np.intp), self._whole_weights()
        mine = [
            sums_by(codes, whole * (codes == label), classes),
            sums_by(codes, whole, classes),
            sums_by(label, whole, classes),
            np.bincount(codes, minlength=classes) + np.bincount(label, minlength=classes),
        ]
        hits, predicted, actual, seen = allreduce_sum(np.array(mine))
        means = {name: float(each[seen > 0].mean()) for name, each in rates(hits, predicted, actual).items()}
        return means | {"accuracy": float(_share(hits.sum(), actual.sum()))}

    def _brier(self, chances: Array) -> float:
        """The squared error of the probability, or with over two classes, the sum of all of theirs."""
        classes = chances.shape[1]
        if classes == 1:
            return self._mean(np.subtract(chances[:, 0], self._label, dtype=np.float64) ** 2)
        errors = np.zeros(len(chances))
        for code, column in enumerate(chances.T):
            errors += np.subtract(column, self._label == code, dtype=np.float64) ** 2
        return self._mean(errors) / (2 if classes == 2 else 1)

    def _r2(self, predicted: Array) -> float:
        error = self._mean(np.subtract(predicted, self._label, dtype=np.float64) ** 2)
        if self._variance is None:
            self._variance = self._label_variance()
        if not self._variance:
            return float(error == 0)
        return 1 - rounded({"unexplained": error / self._variance})["unexplained"]

    def _mean(self, values: Array) -> float:
        mine = np.array([(values * self._weight).sum(), self._weight.sum(dtype=np.float64)])
        total, weight = allreduce_sum(mine)
        return float(total / weight) if weight else math.nan

    def _label_variance(self) -> float:
        """NaN for a single row, which so has no R2."""
        if allreduce_sum(np.array([len(self._label)]))[0] < 2:
            return math.nan
        label = self._label.astype(np.float64)
        mean = self._mean(label)
        variance = self._mean((label - mean) ** 2)
        return 0 if variance <= (_NO_SPREAD * mean) ** 2 else variance

    def _whole_weights(self) -> NDArray[np.int64]:
        if self._whole is None:
            self._whole = whole_weights(self._weight)
        return self._whole


def rates(hits: Any, predicted: Any, actual: Any) -> dict[str, Array]:
    """Precision, recall and F1, from the weight that is given a class rightly, is given it, and has it."""
    return {
        "precision": _share(hits, predicted),
        "recall": _share(hits, actual),
        "f1": _share(2 * hits, predicted + actual),
    }


def _share(part: Any, whole: Any) -> Array:
    """A share of nothing is 0."""
    return np.asarray(part / np.maximum(whole, 1))
