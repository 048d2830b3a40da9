"""Joins the finished rounds into the job's model, and scores that model."""

from dataclasses import dataclass
from typing import Protocol

import xgboost

from xgbjob_worker.boosting.model.model_json import ModelJson, concatenate
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup


class FinalModel(Protocol):
    """The steps after the last round that depend on whether ranks divide the rows or the columns."""

    def trees(self, rounds: int) -> ModelJson:
        """The model of the first `rounds` rounds, with its features numbered as in the schema."""

    def score(self, model: xgboost.Booster, rounds: int) -> dict[str, float]:
        """The job's metrics for `model`, which was exported from `trees(rounds)`. Collective."""


@dataclass(frozen=True)
class RowSplitFinalModel:
    """The `FinalModel` of ranks that each hold all columns of some rows."""

    setup: TrainingSetup
    booster: ResumableBooster

    def trees(self, rounds: int) -> ModelJson:
        earlier = [self.setup.initial.booster.save_raw("json")] if self.setup.initial else []
        return concatenate([*earlier, self.booster.first(rounds)])

    def score(self, model: xgboost.Booster, rounds: int) -> dict[str, float]:
        """Scores held-out rows by their raw values, which may lie beyond the training rows' bins."""
        setup, names = self.setup, self.setup.chosen.metrics
        scorer = ModelScorer(model, setup.context.device, setup.booster_params, private=setup.private)
        recorded = self.booster.history[rounds - 1]
        metrics = {key: value for key, value in recorded.items() if key.startswith("train-")}
        if setup.chosen.drops_trees and names:  # Later rounds have reweighed the trees since.
            metrics |= scorer.score("train", setup.shard.batches("train"), names)
        for dataset in ("validation", "test"):
            if dataset in setup.shard.rows:
                metrics |= scorer.score(dataset, setup.shard.batches(dataset), names)
        return metrics
