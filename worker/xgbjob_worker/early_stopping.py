"""Decides when to stop early, from the metric history alone, so that checkpoints need no state for it."""

import math
from dataclasses import dataclass

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import EarlyStopping
from xgbjob_worker.errors import JobError
from xgbjob_worker.metrics import HIGHER_IS_BETTER, metric_family


@dataclass
class EarlyStopper:
    """Follows one metric round by round, and decides as `xgboost.callback.EarlyStopping` does."""

    rule: EarlyStopping | None
    key: str | None
    """The metric to follow, such as `validation-auc`."""
    seen: int = 0
    """How many rounds have been recorded."""
    best: int = 0
    """How many rounds the best model so far has."""
    _best_value: float = math.nan

    def record(self, metrics: dict[str, float]) -> None:
        """Takes the next round's metrics."""
        self.seen += 1
        if not (self.rule and self.key):
            self.best = self.seen
            return
        sign = 1 if metric_family(self.key.partition("-")[2]) in HIGHER_IS_BETTER else -1
        value = sign * metrics[self.key]
        first_finite = math.isnan(self._best_value) and (self.seen == 1 or not math.isnan(value))
        if first_finite or value - self.rule.min_delta > self._best_value:
            self.best, self._best_value = self.seen, value

    @property
    def stopped(self) -> bool:
        return self.rule is not None and self.seen - self.best >= self.rule.rounds

    @property
    def has_a_best(self) -> bool:
        return not (self.rule and self.key and math.isnan(self._best_value))

    def require_a_best(self) -> None:
        """Fails a job whose metric never had a value, of which XGBoost's callback would keep round 1."""
        if not self.has_a_best:
            raise JobError(
                Reason.INVALID_PARAMETER,
                f"train.earlyStopping watches {self.key}, which was NaN in every round, as when the "
                "validation rows, or those of one fold, hold one class. Watch another metric, or hold out "
                "other rows, as with data.split.stratify.",
            )
