"""Joins the finished rounds into the job's model, and scores that model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from xgbjob_api.spec import ThresholdGoal
from xgbjob_worker.boosting.findings import Subject, report_entries
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.metadata import with_threshold
from xgbjob_worker.boosting.scoring.folds import FoldScores
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.protocol import Comparison
from xgbjob_worker.rank.process_group import ProcessGroup


@dataclass(frozen=True)
class ScoredModel:
    """The model to publish, and what is known of it."""

    model: Forest
    metrics: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)
    """Further entries of report.json."""
    threshold: float | None = None
    """The one that `model` holds, whether it was given or chosen."""
    comparison: Comparison | None = None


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
    """After cross-validation, gives the validation rows: those that some fold held out, and no others."""

    def trees(self, rounds: int) -> Forest:
        return after_initial(self.setup, self.booster.first(rounds))

    def score(self, group: ProcessGroup, model: Forest, rounds: int) -> ScoredModel:
        """Scores held-out rows by their raw values, which may lie beyond the training rows' bins."""
        setup = self.setup
        recorded = self.booster.history[rounds - 1]
        metrics = {key: value for key, value in recorded.items() if key.startswith("train-")}
        head = next(iter(model.parts())).load(setup.device_params)
        scorer = ModelScorer(
            head, setup.context.device, setup.booster_params, private=setup.private, any_layout=True
        )
        held_out = [self.out_of_fold()] if self.out_of_fold else []
        held_out += [predicted(setup, model, name) for name in setup.shard.rows if name != "train"]
        threshold, details = self._threshold(scorer, held_out)
        if threshold is not None:
            model, scorer = with_threshold(model, threshold), scorer.at(threshold)
        # Under dropout, later rounds have reweighed the trees since this one was scored.
        known = [] if setup.chosen.drops_trees else setup.chosen.metrics
        if lacking := [metric for metric in setup.chosen.final_metrics("train") if metric not in known]:
            metrics |= predicted(setup, model, "train").score(scorer, lacking)
        for rows in held_out:
            wanted = setup.chosen.final_metrics(rows.dataset)
            if self.out_of_fold and rows.dataset == "validation":
                folds = FoldScores.of(rows, setup.spec.data.folds or 0, scorer, wanted)
                metrics |= folds.metrics()
                details["crossValidation"] = folds.document()
            else:
                metrics |= rows.score(scorer, wanted)
        if not setup.private:
            wanted, params = setup.chosen.final_metrics("test"), setup.model_params
            subject = Subject(setup.spec, group, setup.shard, head, lambda: model, params, scorer, wanted)
            details |= report_entries(subject, held_out)
        return ScoredModel(model, metrics, details, threshold)

    def _threshold(self, scorer: ModelScorer, held_out: list[HeldOut]) -> tuple[float | None, dict[str, Any]]:
        """The model's threshold, and the entry of report.json that says where it comes from."""
        given = self.setup.chosen.threshold
        if not isinstance(given, ThresholdGoal):
            return given, {} if given is None else {"threshold": {"value": given}}
        rows = next(rows for rows in held_out if rows.dataset == "validation")
        point = rows.choose_threshold(scorer, given)
        entry = {
            "value": point.threshold,
            "goal": given.document(),
            "chosenOn": "out-of-fold" if self.out_of_fold else "validation",
            "precision": point.precision,
            "recall": point.recall,
            "f1": point.f1,
        }
        return point.threshold, {"threshold": entry}


def after_initial(setup: TrainingSetup, trees: Forest) -> Forest:
    """The job's own trees, after those of its initial model if it has one."""
    earlier = [Forest.of(setup.initial.booster)] if setup.initial else []
    return Forest.join([*earlier, trees])


def predicted(setup: TrainingSetup, model: Forest, dataset: str) -> HeldOut:
    """Adds up the margins a part of the model at a time, in the order of its trees."""
    margins = None
    for part in model.parts():
        margins = setup.margins(part.load(setup.device_params), dataset, margins)
    by_batch = [each.reshape(len(each), -1) for each in margins or []]
    return HeldOut(dataset, partial(setup.shard.batches, dataset), by_batch)
