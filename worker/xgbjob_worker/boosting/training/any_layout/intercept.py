"""Has one XGBoost estimate the intercept, from labels that are the same in any layout."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.params.train_params import DEFAULT_OBJECTIVE
from xgbjob_worker.boosting.training.any_layout import offset_intercept, sample
from xgbjob_worker.boosting.training.any_layout.sample import SampledRows
from xgbjob_worker.data import Batch, Shard
from xgbjob_worker.rank.collective import allgather, allreduce_sum, alone

BY_MEAN = (
    "binary:logistic", "binary:logitraw", "count:poisson", "multi:softmax", "multi:softprob", "reg:gamma",
    "reg:logistic", "reg:squarederror", "reg:tweedie",
)  # fmt: skip
"""Objectives whose intercept follows from the mean label, or from the weight of each class."""

Fields = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Intercept:
    """A model's intercept, as a parameter and as a margin."""

    base_score: str
    margin: NDArray[np.float32]
    """One for each output."""

    @classmethod
    def estimate(cls, shard: Shard, params: Mapping[str, Any]) -> Self:
        """The user's `base_score`, or else an estimate for the training rows and any offsets. Collective."""
        if "base_score" in params:
            return cls.given(params["base_score"], params)
        objective = str(params.get("objective", DEFAULT_OBJECTIVE))
        if shard.schema.offset and objective not in offset_intercept.BY_RESIDUAL:
            score = offset_intercept.base_score(
                shard, objective, params, lambda: float(cls._of_labels(shard, objective, params).margin[0])
            )
            return cls.given(float(np.float32(score)), params)
        return cls._of_labels(shard, objective, params)

    @classmethod
    def _of_labels(cls, shard: Shard, objective: str, params: Mapping[str, Any]) -> Self:
        """XGBoost's estimate, from labels that have any offset taken off where that comes to the same."""
        share = sample.SAMPLE_ROWS / shard.rows["train"]
        residual = objective in offset_intercept.BY_RESIDUAL
        classes = int(params["num_class"]) if objective.startswith("multi:") else 0
        # Counts of classes are exact, and spare one rank the gradients of all rows for all classes.
        counted = classes and next(shard.batches("train")).weight is None
        if counted or (share < 1 and objective in BY_MEAN):
            return alone(cls._fit, params, _means(_rows(shard, residual), classes))
        return alone(cls._fit, params, _sampled(partial(_rows, shard, residual), share))

    @classmethod
    def given(cls, base_score: Any, params: Mapping[str, Any]) -> Self:
        """The intercept of a model that has one already."""
        ones = np.ones(2, np.float32)
        fields = {"label": ones, "label_lower_bound": ones, "label_upper_bound": ones}
        return alone(cls._fit, {**params, "base_score": base_score}, fields)

    @classmethod
    def _fit(cls, params: Mapping[str, Any], fields: Fields) -> Self:
        """Boosts one round that learns nothing, on rows that have only these fields."""
        classes = {"num_class": params["num_class"]} if "num_class" in params else {}
        settings = dry_run.lighten(params) | classes | {"eta": 0, "subsample": 1}
        nothing = scipy.sparse.csr_matrix((len(fields["label"]), 1), dtype=np.float32)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The job's own booster gives them.
            matrix = xgboost.DMatrix(nothing, nthread=1, **fields)
            booster = xgboost.Booster(settings, [matrix])
            booster.update(matrix, 0)
        base_score = json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"]
        return cls(base_score, booster.inplace_predict(nothing[:1], predict_type="margin").ravel())


def _rows(shard: Shard, residual: bool) -> Iterator[Batch]:
    """The training rows, whose label is on request the `residual` of the offset."""
    for batch in shard.batches("train"):
        subtracts = residual and batch.offset is not None
        yield replace(batch, label=batch.label - batch.offset) if subtracts else batch


def _means(batches: Iterable[Batch], classes: int) -> Fields:
    """A row for each class, with its weight. Other labels make two rows, since a 1 may weigh more."""
    sums = np.zeros((2, classes or 2))
    for batch in batches:
        groups = (batch.label if classes else batch.label == 1).astype(np.intp)
        weight = np.ones(len(batch)) if batch.weight is None else batch.weight.astype(np.float64)
        sums += [np.bincount(groups, each, sums.shape[1]) for each in (weight, weight * batch.label)]
    weights, totals = allreduce_sum(sums)
    there = weights > 0
    return {"label": totals[there] / weights[there], "weight": weights[there]}


def _sampled(batches: Callable[[], Iterable[Batch]], share: float) -> Fields:
    """The fields of a share of the rows, or of the queries."""
    parts, labels = [], []
    for batch in batches():
        rows = sample.picked(batch.number if batch.qid is None else batch.qid, share)
        parts.append(SampledRows.of(batch, rows))
        upper = batch.label if batch.label_upper is None else batch.label_upper
        labels.append(np.column_stack([batch.label[rows], upper[rows]]))
    whole = SampledRows.gather(parts)
    order = whole.order()
    if not len(order):  # A few very long queries can all be missed.
        return _sampled(batches, 2 * share)
    label, upper = allgather(np.concatenate(labels, dtype=np.float32).ravel()).reshape(-1, 2)[order].T
    weight, qid = (vector[order] if vector.size else None for vector in (whole.weight, whole.qid))
    return MetaInfo.of(
        [Batch(None, label, None if batch.label_upper is None else upper, weight, qid)]
    ).fields()
