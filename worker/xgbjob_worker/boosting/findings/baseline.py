"""The metrics of a model that knows no feature: the one constant that fits the training rows best."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import xgboost

from xgbjob_worker.boosting.findings.ranks import locally, lots, quantiles, sample, total, weights
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.offset import with_offset
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.scorer import METRIC_SETTINGS
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array
from xgbjob_worker.rank.collective import allreduce_sum, alone, on_any_rank

QUANTILE_ROWS = 200_000
BOOSTED_ROWS = 50_000
BOOSTED_ROUNDS = 30
LOGISTIC = ("binary:logistic", "binary:logitraw", "reg:logistic")
POWERS = {"count:poisson": 1.0, "reg:gamma": 2.0, "reg:tweedie": 1.5}
"""The Tweedie power of each objective whose margin is a logarithm, unless a parameter sets it."""
TINY = 1e-16
"""Stands for a share of 0, whose margin would be infinite."""


def baseline(subject: Subject, held_out: Sequence[HeldOut]) -> dict[str, Any]:
    """Scores the constant on the held-out rows. `evaluate` has no other rows to fit it on.

    Rows of a query that all had one score would stay in the order of the input, so they are shuffled.
    """
    entry: dict[str, Any] = {"method": "random", "metrics": {}}
    fitted_on = _training_rows(subject) if "train" in subject.shard.rows else held_out[-1]
    if (constant := _constant(subject, fitted_on)) is not None:
        entry |= {
            "method": "constant",
            "fittedOn": fitted_on.dataset,
            "withOffset": bool(subject.shard.schema.offset),
            "prediction": subject.predictions(constant[None])[0],
        }
    for rows in held_out:
        folded = rows.dataset == "validation" and subject.shard.folds
        entry["metrics"] |= _mean_of_folds(subject, rows) if folded else _scores(subject, constant, rows)
    return entry


def _mean_of_folds(subject: Subject, rows: HeldOut) -> dict[str, float]:
    """Treats the constant as the model was treated: one fitted on all rows would know each fold's future."""
    scores = []
    for number in range(len(subject.shard.folds)):
        fold = replace(subject, shard=subject.shard.fold(number))
        scores.append(_scores(subject, _constant(fold, _training_rows(fold)), rows.in_fold(number)))
    return {key: float(np.mean([each[key] for each in scores])) for key in scores[0]}


def _scores(subject: Subject, constant: Array | None, rows: HeldOut) -> dict[str, float]:
    return subject.score(replace(rows, margins=[_margins(constant, batch) for batch in rows.batches()]))


def _constant(subject: Subject, rows: HeldOut) -> Array | None:
    if subject.objective.startswith("rank:"):
        return None
    return np.asarray(_fit(subject, rows), np.float32).reshape(subject.outputs)


def _margins(constant: Array | None, batch: Batch) -> Array:
    if constant is None:
        return (lots(batch) / 2.0**64).astype(np.float32)[:, None]
    return with_offset(constant, batch)


def _training_rows(subject: Subject) -> HeldOut:
    """The training rows, with margins of no width."""
    batches = subject.interruptible(lambda: subject.shard.batches("train"))
    own = subject.shard.datasets["train"]
    return HeldOut("train", batches, [np.empty((own.rows, 0), np.float32)] * len(own.paths))


def _fit(subject: Subject, rows: HeldOut) -> Any:
    """The margins, before any offset, that lower the objective's loss the most."""
    objective, shifted = subject.objective, bool(subject.shard.schema.offset)
    if objective == "survival:cox":  # Its loss is the same for any constant.
        return 0
    if objective.startswith("multi:"):
        count = subject.outputs
        sums = total(rows, count, lambda b, _: np.bincount(b.label.astype(np.intp), weights(b), count))
        return np.log(np.maximum(sums / sums.sum(), TINY))
    if objective == "binary:hinge":
        return 1 if _mean(subject, rows) > 0.5 else -1
    if objective in LOGISTIC and not shifted:
        return _logit(_mean(subject, rows))
    if objective == "reg:squarederror":
        return _mean(subject, rows)
    if objective in POWERS:
        power = POWERS[objective]
        power = float(subject.params.get("tweedie_variance_power", power)) if power == 1.5 else power
        return np.log(max(_rate(rows, power) if shifted else _mean(subject, rows), TINY))
    if objective in ("reg:absoluteerror", "reg:quantileerror"):
        label, _, weight, offset = sample(rows, QUANTILE_ROWS, 4, _fields)
        return quantiles(label - offset, weight, subject.alphas or [0.5])
    return alone(_boosted, subject, *sample(rows, BOOSTED_ROWS, 4, _fields))


def _mean(subject: Subject, rows: HeldOut) -> float:
    """The mean of label minus offset. For plain rows, the load has added it up."""
    own, first = subject.shard.datasets[rows.dataset], locally(lambda: next(iter(rows.batches()), None))
    if not on_any_rank(first is not None and (first.weight is not None or first.offset is not None)):
        weight, label = allreduce_sum(np.array([own.rows, own.label_sum], np.float64))
        return float(label / weight)

    def sums(batch: Batch, _: Array) -> list[float]:
        label, _, weight, offset = _fields(batch, _)
        return [weight.sum(), np.sum(weight * (label - offset))]

    weight, label = total(rows, 2, sums)
    return float(label / weight)


def _rate(rows: HeldOut, power: float) -> float:
    """The factor of `exp(offset)` at which the Tweedie deviance is lowest."""

    def sums(batch: Batch, _: Array) -> list[float]:
        label, _, weight, offset = _fields(batch, _)
        scaled = weight * np.exp((1 - power) * offset)
        return [np.sum(scaled * label), np.sum(scaled * np.exp(offset))]

    seen, expected = total(rows, 2, sums)
    return float(seen / expected)


def _boosted(subject: Subject, label: Array, upper: Array, weight: Array, offset: Array) -> Array:
    """Has XGBoost grow trees of one leaf, which is Newton's method, from a start near the answer."""
    objective, fields = subject.objective, {"label": label, "weight": weight}
    if objective == "survival:aft":
        fields |= {"label_lower_bound": label, "label_upper_bound": upper}
        start = np.median(np.log(np.maximum(np.where(np.isfinite(upper), upper, label), TINY)) - offset)
    elif objective in LOGISTIC:
        start = _logit(float(np.average(label, weights=weight))) - np.average(offset, weights=weight)
    else:
        start = quantiles(label - offset, weight, [0.5])[0]
    base = np.tile((start + offset)[:, None], subject.outputs)
    params = {name: value for name, value in subject.params.items() if name in METRIC_SETTINGS}
    params |= {"objective": objective, "base_score": 0.5, "eta": 0.5, "lambda": 0, "min_child_weight": 0}
    nothing = scipy.sparse.csr_matrix((len(label), 1), dtype=np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of settings that this objective does not read.
        matrix = xgboost.DMatrix(nothing, base_margin=base, nthread=1, **fields)
        booster = xgboost.train(params | {"nthread": 1}, matrix, BOOSTED_ROUNDS)
    return np.asarray(booster.predict(matrix, output_margin=True, strict_shape=True)[0] - offset[0])


def _fields(batch: Batch, _: Array) -> list[Array]:
    """The label, its upper bound, the weight and the offset."""
    upper = batch.label if batch.label_upper is None else batch.label_upper
    offset = np.zeros(len(batch)) if batch.offset is None else batch.offset.astype(np.float64)
    return [batch.label, upper, weights(batch), offset]


def _logit(share: float) -> float:
    return float(np.log(max(share, TINY)) - np.log(max(1 - share, TINY)))
