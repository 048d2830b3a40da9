"""Joins the finished rounds into the job's model, and scores that model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import xgboost

from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.scorer import MarginScorer, ModelScorer
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.rank.process_group import ProcessGroup


@dataclass(frozen=True)
class ScoredModel:
    """The model to publish, and what is known of it."""

    model: Forest
    metrics: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)
    """Further entries of report.json."""


class FinalModel(Protocol):
    """The steps after the last round that depend on whether ranks divide the rows or the columns."""

    def trees(self, rounds: int) -> Forest:
        """The model of the first `rounds` rounds, with its features numbered as in the schema."""

    def score(self, group: ProcessGroup, model: Forest, rounds: int) -> ScoredModel:
        """Scores `model`, which was exported from `trees(rounds)`. Collective."""


@dataclass(frozen=True)
class RowSplitFinalModel:
    """The `FinalModel` of ranks that each hold all columns of some rows."""

    setup: TrainingSetup
    booster: ResumableBooster
    out_of_fold: Callable[[], HeldOut] | None = None
    """After cross-validation, gives the validation rows."""

    def trees(self, rounds: int) -> Forest:
        earlier = [Forest.of(self.setup.initial.booster)] if self.setup.initial else []
        return Forest.join([*earlier, self.booster.first(rounds)])

    def score(self, group: ProcessGroup, model: Forest, rounds: int) -> ScoredModel:
        """Scores held-out rows by their raw values, which may lie beyond the training rows' bins."""
        setup = self.setup
        recorded = self.booster.history[rounds - 1]
        metrics = {key: value for key, value in recorded.items() if key.startswith("train-")}
        head = next(iter(model.parts())).load(setup.device_params)
        if setup.chosen.drops_trees and setup.chosen.metrics:  # Later rounds have reweighed the trees since.
            metrics |= self._metrics(head, self._predicted(model, "train"))
        held_out = [self.out_of_fold()] if self.out_of_fold else []
        held_out += [self._predicted(model, name) for name in setup.shard.rows if name != "train"]
        for rows in held_out:
            metrics |= self._metrics(head, rows)
        return ScoredModel(model, metrics)

    def _predicted(self, model: Forest, dataset: str) -> HeldOut:
        """Adds up the margins a part of the model at a time, in the order of its trees."""
        setup, margins = self.setup, None
        for part in model.parts():
            margins = setup.margins(part.load(setup.device_params), dataset, margins)
        by_batch = [each.reshape(len(each), -1) for each in margins or []]
        return HeldOut(dataset, partial(setup.shard.batches, dataset), by_batch)

    def _metrics(self, head: xgboost.Booster, rows: HeldOut) -> dict[str, float]:
        setup = self.setup
        scorer = ModelScorer(
            head, setup.context.device, setup.booster_params, private=setup.private, any_layout=True
        )
        fields = MetaInfo.of(rows.batches()).fields()

        def numbers(_: str) -> Any:
            return np.concatenate([np.empty(0, np.int64), *(batch.number for batch in rows.batches())])

        margins = [each.ravel() for each in rows.margins]
        return MarginScorer(scorer, rows.dataset, fields, numbers).score(margins, setup.chosen.metrics)
