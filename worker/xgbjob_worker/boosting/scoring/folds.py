"""Scores each fold of a cross-validation apart, and sums them up as `xgboost.cv` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.metrics import DEVIATION


@dataclass(frozen=True)
class FoldScores:
    """Each metric's value on each fold."""

    folds: int
    values: dict[str, list[float]]

    @classmethod
    def of(cls, rows: HeldOut, folds: int, scorer: ModelScorer, metrics: Sequence[str]) -> Self:
        """Scores out-of-fold rows. Collective."""
        rows = rows.without_features()
        scores = [rows.in_fold(fold).score(scorer, metrics) for fold in range(folds)]
        return cls(folds, {key.partition("-")[2]: [each[key] for each in scores] for key in scores[0]})

    def metrics(self) -> dict[str, float]:
        """The means and the deviations, keyed as in `status.metrics`."""
        metrics = {}
        for name, summary in self.document()["metrics"].items():
            metrics[f"validation-{name}"] = summary["mean"]
            metrics[f"validation-{name}{DEVIATION}"] = summary["std"]
        return metrics

    def document(self) -> dict[str, Any]:
        """Its entry in report.json."""
        with np.errstate(invalid="ignore"):  # An infinite value has no deviation.
            summaries = {
                name: {"mean": float(np.mean(values)), "std": float(np.std(values)), "values": values}
                for name, values in self.values.items()
            }
        return {"folds": self.folds, "metrics": summaries}
