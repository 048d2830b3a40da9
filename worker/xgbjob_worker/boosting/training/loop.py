"""The training loop: resume from the journal, boost and checkpoint, then export and score the model."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xgbjob_api.protocol.report import Step
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.model import export, metadata
from xgbjob_worker.boosting.model.digest import trees_sha256
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.prediction.signature import signature_of
from xgbjob_worker.boosting.training import heap
from xgbjob_worker.boosting.training.final_model import FinalModel, ScoredModel
from xgbjob_worker.boosting.training.forecast import ModelForecast
from xgbjob_worker.boosting.training.migration import CheckpointMigration, StaleCheckpointsError
from xgbjob_worker.boosting.training.resumable import HeldRounds, ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.training.spare_rounds import SpareRounds
from xgbjob_worker.checkpoint.journal import History, Segment, diverged
from xgbjob_worker.early_stopping import EarlyStopper
from xgbjob_worker.errors import JobError
from xgbjob_worker.protocol import Activity, Changeover, TaskResult
from xgbjob_worker.rank.collective import allreduce_max, same_on_all_ranks
from xgbjob_worker.rank.process_group import ProcessGroup

log = logging.getLogger(__name__)

LOG_SECONDS = 1
TIMED_ROUNDS = 20
"""How many of the latest rounds the reported time per round is averaged over."""


@dataclass(frozen=True)
class TrainingMethod:
    """The parts that a kind of job trains with. A task composes them each time that it loads its rows."""

    setup: TrainingSetup
    booster: ResumableBooster
    final_model: FinalModel
    migration: CheckpointMigration | None
    """Checks the checkpoints of release 0.1.0. With None they are taken over as they are."""
    on_declined: Callable[[], None] = lambda: None
    """Called when the job has declined those checkpoints, before it starts afresh."""


@dataclass(frozen=True)
class Trained:
    """A training that has come to its end, and has been scored."""

    method: TrainingMethod
    stopper: EarlyStopper
    scored: ScoredModel

    def encoded(self) -> tuple[bytes, TaskResult]:
        """The model file, and the result that describes it. Call it outside the communicator."""
        self.method.setup.context.steps.begin(Step.FINISHING)
        result = _result(self.method, self.scored, self.stopper)
        heap.trim()
        return self.scored.model.encode(), result


class TrainingLoop:
    """Trains one generation after another, and between them holds the rounds that this rank has finished."""

    def __init__(self, spec: JobSpec, start: int = 0) -> None:
        """After trials, its rounds `start` later in the journal. Its callers count as the journal does."""
        assert spec.train
        self._start = start
        self._train, self._checkpoint = spec.train, spec.checkpoint
        self._latest: HeldRounds | None = None
        """That of the last generation, whose rounds the tracker may ask for even after the next load."""
        self.spare = SpareRounds(start, 0)
        """Only a rank that uses NCCL adds to them."""

    @property
    def round(self) -> int:
        """How many finished rounds this rank holds."""
        return self._start + (len(self._latest.history) if self._latest else 0)

    def rounds_since(self, start: int) -> Segment | None:
        if self._latest is None or self.round <= start:
            return None
        return self._latest.since(start - self._start).moved(self._start)

    def release(self) -> None:
        """Lets go of the last generation's matrices, so that those of other rows do not come on top."""
        if self._latest:
            self._latest = self._latest.release()

    def pass_on(self, booster: ResumableBooster) -> None:
        """Gives the rounds that were released to the booster of the new rows."""
        if self._latest:
            booster.inherit(self._latest)

    def run(self, group: ProcessGroup, method: TrainingMethod) -> tuple[bytes, TaskResult]:
        """Trains to the end. Every rank returns the same model file, and the result that describes it.

        At a changeover all ranks stop after the same round instead, and raise Interrupted.
        """
        group.progress.activity = Activity.BUILDING
        with group.communicating():
            group.connect_gpus()
            method.setup.context.steps.begin(Step.RESUMING)
            segments, former = group.journal()
            if former:
                segments = _take_over(group, method, segments)
            if group.rank == 0:
                group.announce_start(segments[-1].end if segments else 0)
            trained = self.train(group, method, segments)
        return (trained or group.change_over()).encoded()

    def train(self, group: ProcessGroup, method: TrainingMethod, segments: list[Segment]) -> Trained | None:
        """Does `boost`, and exports and scores the model. Returns None if it has stopped for a changeover."""
        stopper = EarlyStopper(self._train.early_stopping, method.setup.chosen.watched)
        if not self.boost(group, method.setup, method.booster, stopper, segments):
            return None
        return Trained(method, stopper, _export_and_score(group, method, stopper))

    def boost(
        self,
        group: ProcessGroup,
        setup: TrainingSetup,
        booster: ResumableBooster,
        stopper: EarlyStopper,
        segments: list[Segment],
    ) -> bool:
        """Goes on from the journal's `segments` to the last round. False if it stops for a changeover.

        Survivors too start from the journal: one path for all ranks is the one that cannot diverge. The list
        is emptied, since it takes nearly as much memory as the model.
        """
        forecast = ModelForecast(setup)
        forecast.resume(segments)
        booster.restore(segments, group.size)
        segments.clear()
        self._latest, group.margins.fit_start = booster, self._start
        self._resume(group, setup, booster.history, stopper)
        group.progress.device = booster.start(group)
        setup.context.steps.begin(Step.TRAINING)
        return self._boost(group, setup, booster, stopper, forecast)

    def _resume(
        self, group: ProcessGroup, setup: TrainingSetup, history: History, stopper: EarlyStopper
    ) -> None:
        """Brings the stopper and the rank's progress up to the finished rounds."""
        for metrics in history[: self._train.rounds]:
            if not stopper.stopped:
                stopper.record(metrics)
        if setup.chosen.drops_trees and stopper.seen < len(history):
            raise JobError(
                Reason.INVALID_PARAMETER,
                f"This job would end at round {stopper.seen}, but its checkpoints hold {len(history)} "
                "rounds. With dropout, later rounds reweigh earlier trees, so they cannot be cut off. "
                "Raise train.rounds or train.earlyStopping.rounds, or give the job another name.",
            )
        if group.logs_rounds and history:
            log.info("Resuming after round %d", len(history))
        group.progress.round, group.progress.metrics = self.round, history[-1] if history else {}
        if self._start:  # The last trial's pace says nothing of this fit's.
            group.progress.round_seconds = None

    def _boost(
        self,
        group: ProcessGroup,
        setup: TrainingSetup,
        booster: ResumableBooster,
        stopper: EarlyStopper,
        forecast: ModelForecast,
    ) -> bool:
        """Boosts until `train.rounds` are done or `stopper` says so, and checkpoints as the spec asks.

        Returns False if it has stopped for a changeover. A trial's last rounds need no checkpoint.
        """
        rounds, policy, progress = self._train.rounds, self._checkpoint, group.progress
        saved = len(booster.history)
        saved_at = logged_at = time.monotonic()
        ends: deque[float] = deque(maxlen=TIMED_ROUNDS + 1)
        overdue, copying, changeover = False, False, Changeover.NONE
        self.spare = SpareRounds(self._start, saved)

        def compare_clocks() -> None:
            """Agrees with the other ranks, whose clocks differ, on whether to checkpoint, copy or stop."""
            nonlocal overdue, copying, changeover
            mine = time.monotonic() - saved_at >= policy.every_seconds, self.spare.is_due, group.changeover
            late, copying, agreed = allreduce_max(np.array(mine, np.int32))
            overdue, changeover = bool(late or agreed > changeover), Changeover(agreed)

        while stopper.seen < rounds and not stopper.stopped:
            group.check()
            metrics = booster.boost(compare_clocks)
            stopper.record(metrics)
            done, now = stopper.seen, time.monotonic()
            ends.append(now)
            progress.round, progress.metrics, progress.activity = self.round, metrics, Activity.BOOSTING
            if len(ends) > 1:
                progress.round_seconds = (now - ends[0]) / (len(ends) - 1)
            last = done == rounds or stopper.stopped
            if not setup.is_trial:
                forecast.update(booster, ended=last)
            counted = policy.every_rounds is not None and done % policy.every_rounds == 0
            stopping = changeover is Changeover.DUE and (setup.is_trial or not last)
            if stopping:
                booster.hand_over(group)
            if stopping or (not setup.is_trial if last else counted or overdue):
                booster.verify()
                checkpoint(group, booster.since(saved).moved(self._start))
                saved, saved_at, self.spare = done, now, SpareRounds(self._start, done)
            elif copying and group.uses_nccl:
                self.spare.copy(booster)
            if group.logs_rounds and (last or stopping or len(ends) == 1 or now - logged_at >= LOG_SECONDS):
                scores = " ".join(f"{key}={value:.6g}" for key, value in metrics.items())
                log.info("Round %d of %d: %s", done, rounds, scores)
                logged_at = now
            if stopping:
                return False
        return True


def submit(group: ProcessGroup, model: bytes, result: TaskResult) -> TaskResult:
    """Sends rank 0's model to the tracker, and returns what this rank's task should return."""
    if group.rank:
        return TaskResult()
    group.submit_model(model)
    return result


def checkpoint(group: ProcessGroup, segment: Segment) -> None:
    """Sends rounds to the tracker, once all ranks have shown that they hold the same ones."""
    if not same_on_all_ranks(segment.digest):
        raise diverged(segment.end)
    if group.rank == 0:
        group.checkpoint(segment)


def _take_over(group: ProcessGroup, method: TrainingMethod, segments: list[Segment]) -> list[Segment]:
    """Puts the rounds of release 0.1.0 into the journal and returns them, unless they are not this job's."""
    try:
        if method.migration:
            segments = method.migration.migrate(segments)
    except StaleCheckpointsError as cause:
        group.decline_journal(str(cause))
        method.on_declined()
        return []
    for segment in segments:
        checkpoint(group, segment)
    return segments


def _export_and_score(group: ProcessGroup, method: TrainingMethod, stopper: EarlyStopper) -> ScoredModel:
    steps = method.setup.context.steps
    steps.begin(Step.FINISHING)
    stopper.require_a_best()
    group.progress.activity = Activity.SCORING
    heap.trim()
    model = _export(method, stopper)
    steps.begin(Step.SCORING)
    return method.final_model.score(group, model, stopper.best)


def _export(method: TrainingMethod, stopper: EarlyStopper) -> Forest:
    """Makes the model that users load, of the rounds up to the best."""
    trees = method.final_model.trees(stopper.best)
    attributes = {metadata.ATTRIBUTE: method.setup.metadata.encode()}
    if stopper.rule and stopper.key:
        score = method.booster.history[stopper.best - 1][stopper.key]
        attributes |= {"best_iteration": str(trees.layout.rounds - 1), "best_score": str(score)}
    return export.export_model(trees, method.setup.shard.schema, attributes)


def _result(method: TrainingMethod, scored: ScoredModel, stopper: EarlyStopper) -> TaskResult:
    """Describes the finished training, for the job's status and its report."""
    setup, model, history = method.setup, scored.model, method.booster.history[: stopper.seen]
    return TaskResult(
        metrics=scored.metrics,
        round=stopper.seen,
        best_iteration=model.layout.rounds - 1 if stopper.rule else None,
        trees_sha256=trees_sha256(model),
        threshold=scored.threshold,
        comparison=scored.comparison,
        data_schema=setup.shard.schema.replace(threshold=scored.threshold).document(),
        signature=signature_of(model, setup.shard.schema),
        details={
            "params": setup.chosen.params,
            "bestRound": stopper.best if stopper.rule else None,
            "history": {key: [scores[key] for scores in history] for key in history[0]},
            "featureImportance": export.feature_importance(model),
            "files": [file.document() for file in setup.shard.files],
            **scored.details,
        },
    )
