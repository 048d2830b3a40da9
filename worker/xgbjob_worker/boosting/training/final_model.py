"""Joins the finished rounds into the job's model, and scores that model."""

from dataclasses import dataclass
from typing import Protocol

from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.scoring.scorer import MarginScorer, ModelScorer
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup


class FinalModel(Protocol):
    """The steps after the last round that depend on whether ranks divide the rows or the columns."""

    def trees(self, rounds: int) -> Forest:
        """The model of the first `rounds` rounds, with its features numbered as in the schema."""

    def score(self, model: Forest, rounds: int) -> dict[str, float]:
        """The job's metrics for `model`, which was exported from `trees(rounds)`. Collective."""


@dataclass(frozen=True)
class RowSplitFinalModel:
    """The `FinalModel` of ranks that each hold all columns of some rows."""

    setup: TrainingSetup
    booster: ResumableBooster

    def trees(self, rounds: int) -> Forest:
        earlier = [Forest.of(self.setup.initial.booster)] if self.setup.initial else []
        return Forest.join([*earlier, self.booster.first(rounds)])

    def score(self, model: Forest, rounds: int) -> dict[str, float]:
        """Scores held-out rows by their raw values, which may lie beyond the training rows' bins."""
        setup, names = self.setup, self.setup.chosen.metrics
        recorded = self.booster.history[rounds - 1]
        metrics = {key: value for key, value in recorded.items() if key.startswith("train-")}
        if setup.chosen.drops_trees and names:  # Later rounds have reweighed the trees since.
            metrics |= self._score(model, "train")
        for dataset in ("validation", "test"):
            if dataset in setup.shard.rows:
                metrics |= self._score(model, dataset)
        return metrics

    def _score(self, model: Forest, dataset: str) -> dict[str, float]:
        """Adds up the margins a part of the model at a time, in the order of its trees, and scores them."""
        setup, margins = self.setup, None
        for part in model.parts():
            booster = part.load(setup.device_params)
            margins = setup.margins(booster, dataset, margins)
        scorer = ModelScorer(
            booster, setup.context.device, setup.booster_params, private=setup.private, any_layout=True
        )
        fields = MetaInfo.of(setup.shard.batches(dataset)).fields()
        rows = MarginScorer(scorer, dataset, fields, setup.shard.numbers)
        return rows.score(margins or [], setup.chosen.metrics)
