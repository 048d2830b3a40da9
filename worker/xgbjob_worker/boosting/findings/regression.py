"""Where a regression errs. A residual is the label minus the prediction."""

from typing import Any

import numpy as np

from xgbjob_worker.boosting.findings.ranks import quantiles, sample, sums_by, total, weights
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array

SAMPLE_ROWS = 20_000
"""A sample only chooses the edges of bins, in which all rows are counted."""
GROUPS, BINS = 10, 40
TAIL = 0.005
"""The share of residuals at each end that the histogram leaves out, lest one outlier squeeze it."""


def regression(subject: Subject, rows: HeldOut) -> dict[str, Any]:
    """Of several quantiles or expectiles, the residuals are those of the one nearest to 0.5."""
    alphas = subject.alphas
    middle = int(np.argmin(np.abs(np.subtract(alphas, 0.5)))) if alphas else 0
    found = {"residuals": _residuals(subject, rows, middle) | ({"alpha": alphas[middle]} if alphas else {})}
    return found | (
        {"coverage": _coverage(subject, rows)} if subject.objective == "reg:quantileerror" else {}
    )


def _residuals(subject: Subject, rows: HeldOut, output: int) -> dict[str, Any]:
    def columns(batch: Batch, margins: Array) -> tuple[Array, Array, Array]:
        predicted = subject.predictions(margins)[:, output].astype(np.float64)
        return predicted, batch.label - predicted, weights(batch)

    predicted, residual, weight = sample(rows, SAMPLE_ROWS, 3, columns, lambda batch, _: weights(batch) > 0)
    cuts = np.unique(quantiles(predicted, weight, np.arange(1, GROUPS) / GROUPS))
    low, centre, high = quantiles(residual, weight, [TAIL, 0.5, 1 - TAIL])
    room = 0 if high > low else max(abs(low) / 100, 0.5)
    edges = np.linspace(low - room, high + room, BINS + 1)

    def moments(batch: Batch, margins: Array) -> Array:
        predicted, residual, weight = columns(batch, margins)
        off = residual - centre  # So that the squares keep their digits.
        values = (weight, weight * predicted, weight * off, weight * off**2)
        return sums_by(np.searchsorted(cuts, predicted), GROUPS, None, *values)

    def binned(batch: Batch, margins: Array) -> Array:
        _, residual, weight = columns(batch, margins)
        bins = np.searchsorted(edges, residual, "right") - (residual == edges[-1])
        return np.bincount(bins, weight, BINS + 2)

    groups, shares = total(rows, (5, GROUPS), moments), total(rows, BINS + 2, binned)
    _, mean, std = _statistics(groups.sum(axis=1))
    groups, shares = groups[:, groups[1] > 0], shares / shares.sum()
    predictions, means, deviations = _statistics(groups)
    return {
        "mean": mean + centre,
        "std": std,
        "histogram": {"edges": edges, "shares": shares[1:-1], "below": shares[0], "above": shares[-1]},
        "byPrediction": {
            "rows": groups[0].astype(np.int64),
            "predicted": predictions,
            "observed": predictions + means + centre,
            "std": deviations,
        },
    }


def _statistics(moments: Array) -> tuple[Array, Array, Array]:
    """The mean prediction, and the residuals' mean and deviation."""
    predicted, first, second = moments[2:] / moments[1]
    return predicted, first, np.sqrt(np.maximum(second - first**2, 0))


def _coverage(subject: Subject, rows: HeldOut) -> dict[str, Any]:
    """The share of labels at or below each quantile, and of rows whose quantiles are out of order."""
    order = np.argsort(subject.alphas)

    def sums(batch: Batch, margins: Array) -> Array:
        crossed = (np.diff(margins[:, order]) < 0).any(axis=1)
        flags = np.column_stack([batch.label[:, None] <= margins, crossed, np.ones(len(batch), bool)])
        return np.asarray(np.einsum("r,rc->c", weights(batch), flags))

    *covered, crossed, weight = total(rows, subject.outputs + 2, sums)
    return {"alpha": subject.alphas, "observed": np.divide(covered, weight), "crossed": crossed / weight}
