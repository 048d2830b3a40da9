"""Scores a model, or given margins, on the rows of all ranks.

Most metrics are sums over rows or queries, and XGBoost adds them up exactly. Those that rank every row
against every other it would only average over the ranks. Of these, `auc` and `aucpr` come from `auc.py`,
and for the rest the scores are pooled on rank 0. Those that XGBoost lacks come from `own_metrics.py`.
"""

import copy
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray
from xgboost.core import XGBoostError

from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.offset import base_margins
from xgbjob_worker.boosting.scoring.auc import DistributedAuc
from xgbjob_worker.boosting.scoring.link import Link, identity_booster, objective_of
from xgbjob_worker.boosting.scoring.own_metrics import OwnMetrics
from xgbjob_worker.data import Batch
from xgbjob_worker.metrics import (
    AUC_METRICS,
    OWN_METRICS,
    THRESHOLD,
    metric_family,
    parse_metrics,
    ranks_all_rows,
)
from xgbjob_worker.rank.collective import (
    allgather,
    allreduce_sum,
    alone,
    exchange,
    gather_to_first,
    on_any_rank,
)
from xgbjob_worker.rank.device import Device

METRIC_SETTINGS = {
    "aft_loss_distribution",
    "aft_loss_distribution_scale",
    "expectile_alpha",
    "huber_slope",
    "ndcg_exp_gain",
    "quantile_alpha",
}
"""The parameters that metrics read."""
FIELDS = ("base_margin", "label", "weight", "group", "label_lower_bound", "label_upper_bound")

Fields = Mapping[str, NDArray[Any]]
"""What a matrix holds beside its features, as `DMatrix.set_info` takes it. Empty on a rank with no rows."""
RowNumbers = Callable[[str], NDArray[np.int64]]
"""Gives the places in the input of a rank's rows of a data set."""
_NOTHING = np.empty(0, np.float32)


def unsummable(
    metrics: Iterable[str], *, grouped: bool, some_rank_empty: bool, any_layout: bool
) -> list[str]:
    """Picks the metrics that XGBoost gets wrong over several ranks.

    It takes a rank with no rows for one more query, so then that includes the metrics that go by query.
    To give the same figures in `any_layout`, even a lone rank computes AUC and `ams` as several do.
    """
    if not xgboost.collective.is_distributed():
        ours = {"ams"} if grouped else {"ams", *AUC_METRICS}
        return [metric for metric in metrics if any_layout and metric_family(metric) in ours]
    return [metric for metric in metrics if ranks_all_rows(metric, grouped=grouped and not some_rank_empty)]


class ModelScorer:
    """Scores a model on raw rows. Its calls are collective: all ranks make them, and get one answer."""

    def __init__(
        self,
        model: xgboost.Booster,
        device: Device,
        params: Mapping[str, Any] | None = None,
        *,
        private: bool = False,
        any_layout: bool = False,
    ) -> None:
        """Takes the settings that metrics read, such as `huber_slope`, from `params` or else the model.

        Of `private` rows, only sums leave their rank.
        """
        self._model, self._device, self.private = model, device, private
        self.any_layout = any_layout
        self._identities: dict[tuple[object, ...], xgboost.Booster] = {}
        learner = json.loads(model.save_config())["learner"]
        self.objective: str = learner["objective"]["name"]
        self._params = objective_of(learner)
        self._params |= {name: value for name, value in (params or {}).items() if name in METRIC_SETTINGS}
        self.threshold: float | None = (params or {}).get(THRESHOLD)
        self._links: dict[str, Link] = {}

    def at(self, threshold: float | None) -> Self:
        """The same scorer, with another threshold for the metrics that compare classes."""
        other = copy.copy(self)
        other.threshold = threshold
        return other

    def link(self, objective: str) -> Link:
        """What turns margins into the scores of an objective, with this model's settings."""
        if objective not in self._links:
            self._links[objective] = Link(self._params | {"objective": objective})
        return self._links[objective]

    def score(
        self,
        dataset: str,
        batches: Iterable[Batch],
        metrics: Sequence[str] | None,
    ) -> dict[str, float]:
        """Computes `metrics`, by default the objective's, keyed as in `status.metrics`."""
        info, scores = MetaInfo(), []
        for batch in batches:
            info.add(batch)
            scores.append(self._device.margins(self._model, batch.features, base_margins(self._model, batch)))
        if metrics is None:
            metrics = [
                key.partition("-")[2]
                for key in parse_metrics(identity_booster(self._params).eval(dry_run.rows()))
            ]
        return MarginScorer(self, dataset, info.fields()).score(scores, metrics)

    def evaluate(self, dataset: str, fields: Fields, metrics: Sequence[str]) -> dict[str, float]:
        """XGBoost's own figures for the `base_margin` among `fields`."""
        others = {name: values for name, values in fields.items() if name != "base_margin"}
        return self.evaluate_at(fields["base_margin"], self.matrix_of(others), dataset, metrics)

    def matrix_of(self, fields: Fields) -> xgboost.DMatrix:
        """A matrix with these fields and no features, which can be scored at one margin after another."""
        nothing = scipy.sparse.csr_matrix((len(fields["label"]), 1), dtype=np.float32)
        return xgboost.DMatrix(nothing, nthread=int(self._params["nthread"]), **fields)

    def evaluate_at(
        self, margins: NDArray[np.float32], matrix: xgboost.DMatrix, dataset: str, metrics: Sequence[str]
    ) -> dict[str, float]:
        """XGBoost's own figures for these margins. A booster with no trees has no margins to cache."""
        matrix.set_base_margin(margins.reshape(matrix.num_row(), -1))
        # Making one is collective, so one that a rank has made alone must not spare it that.
        if (key := (xgboost.collective.is_distributed(), *metrics)) not in self._identities:
            # `ams` sorts ties in an order that follows the number of threads.
            threads = {"nthread": 1} if "ams" in map(metric_family, metrics) else {}
            self._identities[key] = identity_booster(self._params | threads | {"eval_metric": list(metrics)})
        return parse_metrics(self._identities[key].eval(matrix, dataset))


class MarginScorer:
    """Scores one data set at any margins, holding only its labels and weights. Its calls are collective."""

    def __init__(
        self, scorer: ModelScorer, dataset: str, fields: Fields, numbers: RowNumbers | None = None
    ) -> None:
        """With `numbers`, rows of equal score rank in the order of the input, as they do in one process."""
        self._scorer, self._dataset, self._fields, self._numbers = scorer, dataset, fields, numbers
        self._names = [name for name in FIELDS if on_any_rank(name in fields)]
        self._some_rank_empty = on_any_rank(not fields)
        self._auc: DistributedAuc | None = None
        self._matrix: xgboost.DMatrix | None = None
        self._outputs = 0
        self._order: NDArray[np.intp] | None = None

    def score(self, batches: Sequence[NDArray[np.float32]], metrics: Sequence[str]) -> dict[str, float]:
        """Computes `metrics`, given each batch's margins."""
        margins = np.concatenate(batches or [_NOTHING])
        grouped = "group" in self._names
        own = [metric for metric in metrics if metric in OWN_METRICS]
        theirs = [metric for metric in metrics if metric not in own]
        others = unsummable(
            metrics,
            grouped=grouped,
            some_rank_empty=self._some_rank_empty,
            any_layout=self._scorer.any_layout,
        )
        by_histogram = [metric for metric in others if metric in AUC_METRICS and not grouped]
        # XGBoost cannot make a matrix of margins with no rows, so then all the rest are pooled.
        pooled = [
            metric for metric in (theirs if self._some_rank_empty else others) if metric not in by_histogram
        ]
        summed = [metric for metric in theirs if metric not in by_histogram + pooled]
        results = self._summed(margins, summed) if summed else {}
        results |= self._pool({**self._fields, "base_margin": margins}, pooled) if pooled else {}
        if by_histogram:
            areas = self._areas(margins)
            results |= {f"{self._dataset}-{metric}": areas[metric] for metric in by_histogram}
        if own:
            values = self._own.score(self._by_row(margins), own)
            results |= {f"{self._dataset}-{metric}": value for metric, value in values.items()}
        return {key: results[key] for m in metrics if (key := f"{self._dataset}-{m}") in results} | results

    def _summed(self, margins: NDArray[np.float32], metrics: list[str]) -> dict[str, float]:
        if self._matrix is None:
            self._matrix = self._scorer.matrix_of(self._fields)
        return self._scorer.evaluate_at(margins, self._matrix, self._dataset, metrics)

    def _areas(self, margins: NDArray[np.float32]) -> dict[str, float]:
        if self._auc is None:
            scorer = self._scorer
            self._auc = DistributedAuc(scorer.objective, self._label, self._weight, private=scorer.private)
        return self._auc.areas(self._by_row(margins))

    @cached_property
    def _own(self) -> OwnMetrics:
        scorer, weight = self._scorer, self._weight
        if weight is not None and "group" in self._fields:
            weight = weight.repeat(self._fields["group"])
        return OwnMetrics(scorer.objective, scorer.link, self._label, weight, scorer.threshold)

    @property
    def _label(self) -> NDArray[np.float32]:
        return self._fields.get("label", _NOTHING)

    @property
    def _weight(self) -> NDArray[np.float32] | None:
        return self._fields.get("weight", _NOTHING) if "weight" in self._names else None

    def _by_row(self, margins: NDArray[np.float32]) -> NDArray[np.float32]:
        """Gives margins a column for each output, also on a rank that has no rows to tell their number."""
        if not self._outputs:
            rows, cells = allreduce_sum(np.array([len(self._label), margins.size]))
            self._outputs = int(cells // rows)
        return margins.reshape(len(self._label), self._outputs)

    def _pool(self, mine: Fields, metrics: list[str]) -> dict[str, float]:
        """Gathers all ranks' margins and labels on rank 0, which scores them for everyone."""
        assert not self._scorer.private
        fields = {name: gather_to_first(mine.get(name, _NOTHING)) for name in ["base_margin", *self._names]}
        if self._numbers:
            self._order, self._numbers = self._input_order(), None
        if (order := self._order) is not None:
            fields = {name: each.reshape(len(order), -1)[order].ravel() for name, each in fields.items()}
        values, refusal = np.zeros(len(metrics)), ""
        if xgboost.collective.get_rank() == 0:
            try:
                values[:] = list(alone(self._scorer.evaluate, self._dataset, fields, metrics).values())
            except XGBoostError as error:
                refusal = str(error)
        *scores, refused = allreduce_sum(np.append(values, bool(refusal))).tolist()
        if refused:  # All ranks raise it, so that a caller who goes on finds them in step.
            raise XGBoostError(exchange(refusal)[0])
        return {f"{self._dataset}-{m}": score for m, score in zip(metrics, scores, strict=True)}

    def _input_order(self) -> NDArray[np.intp] | None:
        """On rank 0, what sorts the pooled rows as the input has them. Queries stay as they are."""
        if self._numbers is None or "group" in self._names:
            return None
        numbers = allgather(self._numbers(self._dataset))
        return None if xgboost.collective.get_rank() else np.argsort(numbers)
