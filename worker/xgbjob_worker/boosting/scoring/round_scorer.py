"""Computes the metrics of each round while a model trains."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from xgbjob_worker.boosting.scoring.scorer import Fields, MarginScorer, ModelScorer, RowNumbers, unsummable
from xgbjob_worker.metrics import OWN_METRICS, parse_metrics, without_own_metrics
from xgbjob_worker.rank.collective import on_any_rank
from xgbjob_worker.rank.device import Device


class RoundScorer:
    """Scores a booster on its matrices after each round. Its calls are collective."""

    def __init__(
        self,
        params: Mapping[str, Any],
        matrices: Mapping[str, xgboost.DMatrix],
        *,
        by_columns: bool = False,
        private: bool = False,
        any_layout: bool = False,
        numbers: RowNumbers | None = None,
    ) -> None:
        """Finds the metrics that cannot be left to XGBoost.

        There are none where ranks divide the data `by_columns`: the one with the labels scores all rows.
        """
        self._matrices, self._private, self._any_layout = matrices, private, any_layout
        self._numbers, self._job_params = numbers, params
        self._metrics: list[str] = params.get("eval_metric", [])
        self._unsummable: list[str] = []
        if not by_columns:
            grouped = on_any_rank(
                any(len(matrix.get_uint_info("group_ptr")) > 1 for matrix in matrices.values())
            )
            some_rank_empty = on_any_rank(not all(matrix.num_row() for matrix in matrices.values()))
            self._unsummable = unsummable(
                self._metrics, grouped=grouped, some_rank_empty=some_rank_empty, any_layout=any_layout
            )
        self._unsummable += [metric for metric in self._metrics if metric in OWN_METRICS]
        params = without_own_metrics(params)
        summable = [metric for metric in self._metrics if metric not in self._unsummable]
        self.params = (
            dict(params, eval_metric=summable, disable_default_eval_metric=True)
            if self._unsummable
            else params
        )
        """The parameters to make the booster with, which leave it the metrics that it adds up rightly."""
        self._scorers: dict[str, MarginScorer] = {}

    def score(self, booster: xgboost.Booster) -> dict[str, float]:
        """Computes every metric on every matrix, in the order in which XGBoost would print them."""
        if not self._unsummable:
            return self._summed(booster)
        if not self._scorers:
            scorer = ModelScorer(
                booster, Device(), self._job_params, private=self._private, any_layout=self._any_layout
            )
            self._scorers = {
                name: MarginScorer(scorer, name, _fields_of(m), self._numbers)
                for name, m in self._matrices.items()
            }
        scores = self._summed(booster) if self.params["eval_metric"] else {}
        for name, matrix in self._matrices.items():
            margins = booster.predict(matrix, output_margin=True, validate_features=False)
            scores |= self._scorers[name].score([margins], self._unsummable)
        return {key: scores[key] for key in (f"{n}-{m}" for n in self._matrices for m in self._metrics)}

    def _summed(self, booster: xgboost.Booster) -> dict[str, float]:
        return parse_metrics(booster.eval_set([(matrix, name) for name, matrix in self._matrices.items()]))


def _fields_of(matrix: xgboost.DMatrix) -> Fields:
    """Reads a matrix's labels, weights and query sizes."""
    fields = {name: matrix.get_float_info(name) for name in ("label", "weight")}
    fields["group"] = np.diff(matrix.get_uint_info("group_ptr"))
    return {name: values for name, values in fields.items() if values.size}
