"""How well a classifier tells its classes apart, and whether its probabilities can be believed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xgbjob_worker.boosting.findings.ranks import sample, sums_by, total, weights
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array
from xgbjob_worker.rank.collective import on_any_rank

CURVE_STEPS, CLASS_CURVE_STEPS = 100, 30
"""A curve has a point at so many quantiles of the positive rows' scores, and at about as many of the rest."""
SAMPLE_ROWS = 10_000
CALIBRATION_BINS = 10
LISTED_CLASSES, DRAWN_CLASSES = 20, 6
EVEN_ODDS = {"binary:logistic": 0.5, "binary:logitraw": 0.0}

Scores = Callable[[Array], Array]
"""Turns a batch's margins into one score for each row."""
Positives = Callable[[Batch], Array]
"""How far each row is positive, from 0 to 1."""


def binary(subject: Subject, rows: HeldOut) -> dict[str, Any]:
    def decided(batch: Batch, margins: Array) -> Array:
        weight = weights(batch)
        return sums_by(subject.class_codes(margins), 2, weight * (1 - batch.label), weight * batch.label)

    def probability(margins: Array) -> Array:
        return subject.predictions(margins)[:, 0]

    (rejected, false), (missed, true) = matrix = total(rows, (2, 2), decided)
    threshold = subject.scorer.threshold
    confusion = {
        "threshold": EVEN_ODDS.get(subject.objective) if threshold is None else threshold,
        "classes": subject.classes,
        "weighted": _weighted(rows),
        "matrix": matrix,
        "precision": true / (true + false) if true else 0.0,
        "recall": true / (true + missed),
        "falsePositiveRate": false / (false + rejected),
    }
    if subject.objective == "binary:hinge":  # It predicts a class, and no score.
        return {"confusion": confusion}
    return {
        "confusion": confusion,
        "curve": _curve(rows, probability, lambda batch: batch.label, CURVE_STEPS),
        "calibration": _calibration(rows, lambda batch, margins: (probability(margins), batch.label)),
    }


def multi_class(subject: Subject, rows: HeldOut) -> dict[str, Any]:
    """Lists the most frequent classes. In the confusion matrix, the others share a last row and column."""
    count, names, probabilities = subject.outputs, subject.classes, subject.predictions
    (support,) = total(rows, (1, count), lambda batch, _: sums_by(batch.label.astype(np.intp), count, None))
    frequent = np.argsort(-support, kind="stable")
    listed, drawn = np.sort(frequent[:LISTED_CLASSES]), frequent[:DRAWN_CLASSES]
    size = len(listed) + (count > len(listed))
    places = np.full(count, size - 1)
    places[listed] = np.arange(len(listed))

    def pairs(batch: Batch, margins: Array) -> Array:
        cells = places[batch.label.astype(np.intp)] * size + places[subject.class_codes(margins)]
        return sums_by(cells, size * size, weights(batch)).reshape(size, size)

    def confidence(batch: Batch, margins: Array) -> tuple[Array, Array]:
        chances = probabilities(margins)
        return chances.max(axis=1), chances.argmax(axis=1) == batch.label

    def curve(code: int) -> dict[str, Array] | None:
        return _curve(rows, lambda m: probabilities(m)[:, code], lambda b: b.label == code, CLASS_CURVE_STEPS)

    matrix, described = total(rows, (size, size), pairs), []
    for place, code in enumerate(listed.tolist()):
        right, actual, predicted = matrix[place, place], matrix[place].sum(), matrix[:, place].sum()
        shares = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}
        entry = {"class": names[code], "rows": int(support[code])}
        entry |= {name: right / whole if right else 0.0 for name, whole in shares.items()}
        described.append(entry | ({"curve": curve(code)} if code in drawn else {}))
    labels = [*(names[code] for code in listed), None][:size]
    return {
        "confusion": {"classes": labels, "weighted": _weighted(rows), "matrix": matrix},
        "classes": described,
        "calibration": _calibration(rows, confidence),
    }


def _curve(rows: HeldOut, scores: Scores, positives: Positives, steps: int) -> dict[str, Array] | None:
    """Points of the ROC and the precision-recall curve, or None for rows of one class.

    A sample only chooses the thresholds. Each point counts all rows whose score is at least that.
    """

    def some(among: Callable[[Batch], Array], shares: Array) -> Array:
        (values,) = sample(rows, SAMPLE_ROWS, 1, lambda _, m: [scores(m)], lambda batch, _: among(batch))
        return np.asarray(np.quantile(values, shares, method="nearest") if len(values) else values)

    # Where positives are rare, the few negatives that score highest decide the precision.
    highest = 1 - np.geomspace(1 / SAMPLE_ROWS, 0.1, steps // 2)
    of_positives = some(lambda batch: positives(batch) > 0, np.linspace(0, 1, steps + 1))
    of_negatives = some(lambda batch: positives(batch) < 1, np.r_[np.linspace(0, 1, steps // 2 + 1), highest])
    thresholds = np.unique(np.r_[0, of_positives, of_negatives].astype(np.float32))

    def reached(batch: Batch, margins: Array) -> Array:
        bins, weight = np.searchsorted(thresholds, scores(margins), "right") - 1, weights(batch)
        positive = weight * positives(batch)
        return sums_by(bins, len(thresholds), weight - positive, positive)

    new = total(rows, (2, len(thresholds)), reached)[:, ::-1]
    moves = new.any(axis=0)
    false, true = new.cumsum(axis=1)[:, moves]
    if not new.any(axis=1).all():
        return None
    return {
        "threshold": thresholds[::-1][moves],
        "falsePositiveRate": false / false[-1],
        "recall": true / true[-1],
        "precision": true / (true + false),
    }


def _calibration(rows: HeldOut, outcomes: Callable[[Batch, Array], tuple[Array, Array]]) -> dict[str, Array]:
    """The mean probability and the mean outcome in equal bins of probability, without the empty ones."""
    edges = np.linspace(0, 1, CALIBRATION_BINS + 1)

    def sums(batch: Batch, margins: Array) -> Array:
        (chance, outcome), weight = outcomes(batch, margins), weights(batch)
        bins = np.searchsorted(edges[1:-1], chance)
        return sums_by(bins, CALIBRATION_BINS, None, weight, weight * chance, weight * outcome)

    found = total(rows, (4, CALIBRATION_BINS), sums)
    count, weight, predicted, observed = found[:, found[1] > 0]
    return {"rows": count.astype(np.int64), "predicted": predicted / weight, "observed": observed / weight}


def _weighted(rows: HeldOut) -> bool:
    return on_any_rank(any(batch.weight is not None for batch in rows.batches()))
