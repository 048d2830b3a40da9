"""Computes the metrics of each round while a model trains."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from xgbjob_worker.boosting.scoring.scorer import Fields, MarginScorer, ModelScorer, unsummable
from xgbjob_worker.metrics import parse_metrics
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
    ) -> None:
        """Where ranks divide the columns, the one with the labels scores all rows, and XGBoost is right."""
        self._matrices, self._private = matrices, private
        self._metrics: list[str] = params.get("eval_metric", [])
        self._ours: list[str] = []
        if not by_columns:
            grouped = on_any_rank(
                any(len(matrix.get_uint_info("group_ptr")) > 1 for matrix in matrices.values())
            )
            uneven = on_any_rank(not all(matrix.num_row() for matrix in matrices.values()))
            self._ours = unsummable(self._metrics, grouped=grouped, uneven=uneven)
        theirs = [metric for metric in self._metrics if metric not in self._ours]
        self.params = (
            dict(params, eval_metric=theirs, disable_default_eval_metric=True) if self._ours else params
        )
        """For the booster, which is left the metrics that it adds up rightly."""
        self._rows: dict[str, MarginScorer] = {}

    def score(self, booster: xgboost.Booster) -> dict[str, float]:
        if not self._ours:
            return self._summed(booster)
        if not self._rows:
            scorer = ModelScorer(booster, Device(), self.params, private=self._private)
            self._rows = {
                name: MarginScorer(scorer, name, _fields_of(m)) for name, m in self._matrices.items()
            }
        scores = self._summed(booster) if self.params["eval_metric"] else {}
        for name, matrix in self._matrices.items():
            margins = booster.predict(matrix, output_margin=True, validate_features=False)
            scores |= self._rows[name].score([margins], self._ours)
        return {key: scores[key] for key in (f"{n}-{m}" for n in self._matrices for m in self._metrics)}

    def _summed(self, booster: xgboost.Booster) -> dict[str, float]:
        return parse_metrics(booster.eval_set([(matrix, name) for name, matrix in self._matrices.items()]))


def _fields_of(matrix: xgboost.DMatrix) -> Fields:
    fields = {name: matrix.get_float_info(name) for name in ("label", "weight")}
    fields["group"] = np.diff(matrix.get_uint_info("group_ptr"))
    return {name: values for name, values in fields.items() if values.size}
