"""Computes `auc` and `aucpr` over all ranks' rows, where XGBoost would give an average over the ranks.

Both depend only on how much positive and negative weight lies at each score. So ranks add up histograms of
their scores, and no row moves.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.rank.collective import RowGatherer, allreduce_max, allreduce_sum

Array = NDArray[Any]

BINS = 1 << 16
"""The bins of a histogram. Scores in one bin count as tied: an error of 1e-6, or 1e-4 if rows are few."""
MULTI_CLASS_BINS = 4 * BINS
"""The bins of all classes' histograms together, so that many classes do not make the message large."""
FEWEST_BINS = 1 << 12


class DistributedAuc:
    """The areas under one data set's curves. Its calls are collective, and give all ranks one answer."""

    def __init__(self, objective: str, label: Array, weight: Array | None, *, private: bool) -> None:
        """Gathers the rows if they are few and not `private`: comparing them is exact, and sends less."""
        self._objective = objective
        rows = RowGatherer(len(label))
        self._rows = rows if rows.size <= BINS and not private else None
        if self._rows:
            label, weight = self._rows.of(label), None if weight is None else self._rows.of(weight)
        self._label, self._weight = label, weight

    def areas(self, margins: Array) -> dict[str, float]:
        """Computes `auc` and `aucpr`. `margins` has a column for each of the model's outputs."""
        scores = self._scores(self._rows.of(margins) if self._rows else margins)
        negatives, positives = self._exact_weights(scores) if self._rows else self._histograms(scores)
        curves = [_areas(*class_weights) for class_weights in zip(negatives, positives, strict=True)]
        roc, precision_recall, prevalence = np.array(curves).T
        if np.isnan(roc).any():
            return {"auc": math.nan, "aucpr": math.nan}
        return {"auc": float(np.average(roc, weights=prevalence)), "aucpr": float(precision_recall.mean())}

    def _scores(self, margins: Array) -> Array:
        """Turns margins into one row of scores for each class, which sort as the predictions do."""
        if self._objective == "binary:hinge":
            return (margins.T > 0).astype(np.float32)
        if not self._objective.startswith("multi:"):
            return margins.T
        odds = np.exp(margins - margins.max(axis=1, keepdims=True))
        chances = (odds / odds.sum(axis=1, keepdims=True)).T
        # As log-odds, which tell apart the probabilities near 0 and 1.
        tiny = np.finfo(np.float32).tiny
        log_odds: Array = np.log(np.maximum(chances, tiny)) - np.log(np.maximum(1 - chances, tiny))
        return log_odds

    def _exact_weights(self, scores: Array) -> tuple[list[Array], list[Array]]:
        """Each class's negative and positive weight at each distinct score."""
        distinct = (np.unique(row, return_inverse=True) for row in scores)
        weights = [
            self._weigh(bins, len(values), n, len(scores)) for n, (values, bins) in enumerate(distinct)
        ]
        return [pair[0] for pair in weights], [pair[1] for pair in weights]

    def _histograms(self, scores: Array) -> tuple[list[Array], list[Array]]:
        """The same weights in equal bins between the lowest and the highest score, summed over the ranks."""
        count = min(BINS, max(FEWEST_BINS, MULTI_CLASS_BINS // len(scores)))
        mine = np.array([(-scores).max(axis=1, initial=-np.inf), scores.max(axis=1, initial=-np.inf)])
        lows, highs = allreduce_max(mine) * [[-1], [1]]
        weights = np.empty((2, len(scores), count))
        for n, (row, low, high) in enumerate(zip(scores, lows, highs, strict=True)):
            scale = (count - 1) / (high - low) if high > low else 0
            bins = ((row - np.float64(low)) * scale).astype(np.intp).clip(0, count - 1)
            weights[:, n] = self._weigh(bins, count, n, len(scores))
        negatives, positives = allreduce_sum(weights)
        return list(negatives), list(positives)

    def _weigh(self, bins: Array, count: int, output: int, outputs: int) -> tuple[Array, Array]:
        """Sums one output's negative and positive weight by bin."""
        label = self._label == output if outputs > 1 else self._label
        weights = (
            (1 - label, label) if self._weight is None else ((1 - label) * self._weight, label * self._weight)
        )
        return np.bincount(bins, weights[0], count), np.bincount(bins, weights[1], count)


def _areas(negatives: Array, positives: Array) -> tuple[float, float, float]:
    """The areas under the ROC and the precision-recall curve, and the positive weight. Lowest score first."""
    steps = np.flatnonzero(negatives + positives)[::-1]
    new_false, new_true = negatives[steps], positives[steps]
    all_false, all_true = float(new_false.sum()), float(new_true.sum())
    if all_false <= 0 or all_true <= 0:
        return math.nan, math.nan, all_true
    false, true = (np.cumsum(np.insert(new[:-1], 0, 0)) for new in (new_false, new_true))
    roc = float(np.sum(new_false * (true + new_true / 2))) / all_false / all_true
    # Within a step, false positives grow in proportion to true ones (Davis and Goadrich, 2006).
    rising = new_true > 0
    new_false, new_true, false, true = (values[rising] for values in (new_false, new_true, false, true))
    ratio, before = new_false / new_true, false + true
    increase = np.divide(new_false + new_true, before, out=np.zeros_like(before), where=before > 0)
    gained = (new_true - (false - ratio * true) / (1 + ratio) * np.log1p(increase)) / (1 + ratio)
    return min(roc, 1), float(gained.sum()) / all_true, all_true
