"""Whether the rows that a survival model takes to be at risk have their events first."""

from typing import Any

import numpy as np

from xgbjob_worker.boosting.findings.ranks import quantiles, sample, sums_by, weights
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array

SAMPLE_ROWS = 5000
"""Concordance compares every row with every other."""
COMPARED_ROWS = 250
TIMES = 50
RISKS = ("low", "middle", "high")


def survival(subject: Subject, rows: HeldOut) -> dict[str, Any]:
    """Kaplan-Meier curves by thirds of predicted risk, and Harrell's concordance, of a sample."""

    def columns(batch: Batch, margins: Array) -> list[Array]:
        if subject.objective == "survival:cox":
            return [np.abs(batch.label), batch.label > 0, margins[:, 0], weights(batch)]
        upper = batch.label if batch.label_upper is None else batch.label_upper
        ended = np.isfinite(upper)  # An event within an interval counts at its middle.
        return [
            np.where(ended, (batch.label + upper) / 2, batch.label),
            ended,
            -margins[:, 0],
            weights(batch),
        ]

    time, event, risk, weight = sample(rows, SAMPLE_ROWS, 4, columns, lambda batch, _: weights(batch) > 0)
    third = np.searchsorted(quantiles(risk, weight, [1 / 3, 2 / 3]), risk)
    times = np.linspace(0, np.quantile(time, 0.99), TIMES + 1)
    curves = {
        name: _kaplan_meier(time[own], event[own], weight[own], times)
        for index, name in enumerate(RISKS)
        if (own := third == index).any()
    }
    found = {
        "rows": len(time),
        "censored": 1 - np.average(event, weights=weight),
        "concordance": _concordance(time, event > 0, risk, weight),
        "times": times,
        "byRisk": curves,
    }
    return {"survival": found}


def _kaplan_meier(time: Array, event: Array, weight: Array, times: Array) -> Array:
    moments, places = np.unique(time, return_inverse=True)
    leaving, events = sums_by(places, len(moments), weight, weight * event)
    surviving = np.cumprod(1 - events / np.cumsum(leaving[::-1])[::-1])
    return np.asarray(np.r_[1, surviving][np.searchsorted(moments, times, "right")])


def _concordance(time: Array, event: Array, risk: Array, weight: Array) -> Any:
    """Of the pairs in which one row is known to end first, the share where it has the higher risk."""
    right, pairs = np.float64(0), np.float64(0)
    for start in range(0, len(time), COMPARED_ROWS):
        first = start + np.flatnonzero(event[start : start + COMPARED_ROWS])[:, None]
        outlived = (time > time[first]) | ((time == time[first]) & ~event)
        counted = outlived * weight * weight[first]
        right += np.sum(counted * (1 + np.sign(risk[first] - risk))) / 2
        pairs += counted.sum()
    return right / pairs
