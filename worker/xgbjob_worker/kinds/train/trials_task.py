"""A rank's work for a `train` job that tunes or cross-validates: its trials, and then the final training."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

from xgbjob_api.protocol.report import Step
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.training.choice import booster_for, why_sketch_and_replay
from xgbjob_worker.boosting.training.final_model import RowSplitFinalModel
from xgbjob_worker.boosting.training.loop import Trained, TrainingLoop, TrainingMethod, checkpoint, submit
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.checkpoint.journal import Segment, rounds_of_fit
from xgbjob_worker.checkpoint.trials import Fit, Trial, TrialLog, TrialState, folds_in
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.kinds.train.task import TrainTask
from xgbjob_worker.output.published import BEST, TRIALS
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import Activity, LoadResult, TaskResult
from xgbjob_worker.rank.collective import alone, first_text
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext
from xgbjob_worker.rank.tracker_view import TrackerView
from xgbjob_worker.tuning import results
from xgbjob_worker.tuning.out_of_fold import out_of_fold
from xgbjob_worker.tuning.space import Space
from xgbjob_worker.tuning.trial import TrialRun, setup_of

log = logging.getLogger(__name__)


class TrialsTask(TrainTask):
    """Does one fit after another on the same rows and matrices. Which is next follows from the `TrialLog`."""

    def __init__(self, spec: JobSpec, context: RankContext) -> None:
        super().__init__(spec, context)
        self._space = Space.of(spec, self._params)
        self._log = TrialLog()
        self._head: Segment | None = None
        """The log as the journal has it."""
        self._trial: TrialRun | JobError | None = None
        """The running trial, or why its parameters do not work. The final training is `_method`."""

    def load(self, peers: Peers) -> LoadResult:
        self._trial = None  # It holds the matrices of the former rows.
        return super().load(peers)

    def prepare(self, tracker: TrackerView) -> None:
        if not (self._setup and self._setup.shard.own_rows.get("train")):  # It sits out.
            return
        journal = tracker.journal_so_far()
        if TrialLog.of(journal).start >= self._log.start:
            self._follow(journal)
        if fit := self._trial if isinstance(self._trial, TrialRun) else self._method:
            fit.booster.prepare(tracker.of_fit(self._log.start))

    def run(self, group: ProcessGroup) -> TaskResult:
        group.progress.activity = Activity.BUILDING
        with group.communicating():
            group.connect_gpus()
            trained = self._fit_all(group)
        model, result = (trained or group.change_over()).encoded()
        return submit(group, model, self._with_findings(group, result) if group.rank == 0 else result)

    def rounds_since(self, start: int) -> Segment | None:
        return self._head if start < self._log.start else super().rounds_since(start)

    def rounds_when_stuck(self, start: int) -> Segment | None:
        return self._head if start < self._log.start else super().rounds_when_stuck(start)

    def _why_layout_bound(self, setup: TrainingSetup) -> str | None:
        """One trial that follows the layout can change all later ones."""
        for own in [{}, *({name: value} for name, value in self._space.ends)]:
            chosen = replace(setup.chosen, params=setup.chosen.params | own)
            varied = replace(setup, chosen=chosen, model_params=setup.model_params | own)
            if cause := why_sketch_and_replay(varied):
                return cause + "".join(f" (tune.space.{name} has {value})" for name, value in own.items())
        return None

    def _take_up(self, setup: TrainingSetup) -> LoadResult:
        loaded = setup.load_result(setup.shard.digest, {})
        parts = loaded.fingerprint.parts | Fingerprint.of(self._search(setup)).parts
        return loaded.replace(fingerprint=Fingerprint(parts=parts))

    def _search(self, setup: TrainingSetup) -> dict[str, Any]:
        """What decides the trials beyond the rows and the parameters. How many there are does not."""
        train, tune = self._train, self.spec.tune
        stopping = train.early_stopping and [train.early_stopping.rounds, train.early_stopping.min_delta]
        search = tune and [self._space.document(), tune.sampler, tune.prune, tune.seed, setup.chosen.tuned]
        return {
            "folds": setup.shard.folds_digest if self.spec.data.folds else None,
            "rounds or early stopping": [train.rounds, stopping, setup.chosen.watched],
            "search": search,
        }

    def _fit_all(self, group: ProcessGroup) -> Trained | None:
        """Goes on from the journal to the scored model. Returns None if it has stopped for a changeover."""
        self.context.steps.begin(Step.RESUMING)
        journal = group.journal()[0]
        self._follow(journal)
        if group.rank == 0:
            group.announce_start(journal[-1].end if journal else 0)
        segments = rounds_of_fit(journal, self._log.start)
        if _next_fit(self._log, self.spec) != (self._log.fit.trial, self._log.fit.final):  # `tune` is new.
            self._turn(group, self._log, journal[-1].end, self._folds())
            segments.clear()
        del journal
        while not self._log.fit.final:
            if (trial := self._run_trial(group, segments)) is None:
                return None
            self._record(group, trial)
        assert self._method
        return self._loop.train(group, self._method, segments)

    def _run_trial(self, group: ProcessGroup, segments: list[Segment]) -> Trial | None:
        """Returns the trial as rank 0 has timed it."""
        running, fit = self._trial, self._log.fit
        if error := first_text(str(running) if isinstance(running, JobError) else ""):
            return Trial(trial=fit.trial, state=TrialState.FAILED, params=fit.params, error=error)
        assert isinstance(running, TrialRun)
        self.context.steps.begin(Step.TRAINING)
        trial = running.run(group, self._loop, segments)
        return trial and Trial.model_validate_json(first_text(trial.model_dump_json()))

    def _record(self, group: ProcessGroup, trial: Trial) -> None:
        """Adds a trial to the log, unless it was run again for its folds' trees, and goes on to the next."""
        after, folds = self._log, None
        if trial.trial > len(after.trials):
            assert self._setup
            about = {"metric": self._setup.chosen.tuned, "points": self._space.points}
            after = after.replace(trials=[*after.trials, trial], **about)
            if group.logs_rounds and self.spec.tune:
                log.info("Trial %d of %d %s", trial.trial, self.spec.tune.trials, _outcome(trial, after))
        best = after.best(self.spec.tune)
        # Folds that dropout has reweighed are grown again, up to the best round.
        if self.spec.data.folds and best and best.trial == trial.trial and not trial.reweighed:
            assert isinstance(self._trial, TrialRun)
            self._trial.booster.verify()
            after, folds = after.replace(folds_of=best.trial), self._trial.booster.since(0)
        self._turn(group, after, self._loop.round, folds or self._folds())

    def _turn(self, group: ProcessGroup, after: TrialLog, done: int, folds: Segment | None) -> None:
        """Ends the present fit at the journal's round `done`, and begins the one that is due. Collective.

        The turn counts as a round itself, so that the journal only ever grows.
        """
        number, final = _next_fit(after, self.spec)
        params = after.trials[number - 1].params if number <= len(after.trials) else None
        if params is None:
            mine = Fit(params=self._suggest(after)).model_dump_json() if group.rank == 0 else ""
            params = Fit.model_validate_json(first_text(mine)).params
        head = after.replace(fit=Fit(trial=number, params=params, final=final), start=done + 1).segment(folds)
        checkpoint(group, head)
        self._follow([head])

    def _suggest(self, after: TrialLog) -> dict[str, Any]:
        from xgbjob_worker.tuning.study import suggest  # A job that only cross-validates needs no Optuna.

        assert self.spec.tune
        return suggest(self.spec.tune, self._space, after)

    def _follow(self, journal: list[Segment]) -> None:
        """Takes a journal's log as its own, and sets up the fit that follows it. It waits for no peer."""
        assert self._setup
        latest = TrialLog.of(journal)
        if (latest.start, latest.fit) != (self._log.start, self._log.fit):
            self._trial = self._method = None  # XGBoost frees a booster's buffers only on its own thread.
            self._loop = TrainingLoop(self._spec_of(latest), latest.start)
        self._head, self._log = journal[0] if latest.start else None, latest
        if not (self._trial or self._method):
            alone(self._set_up_fit, self._setup, latest)

    def _set_up_fit(self, job: TrainingSetup, latest: TrialLog) -> None:
        try:
            setup = setup_of(job, latest.fit)
        except JobError as error:
            if latest.fit.final or not latest.fit.params:
                raise
            self._trial = error
            return
        if not latest.fit.final:
            self._trial = TrialRun(setup, latest, job.chosen)
            self._loop.pass_on(self._trial.booster)
            return
        setup = replace(setup, spec=setup.spec.replace(train=self._spec_of(latest).train))
        booster = booster_for(setup)
        self._loop.pass_on(booster)
        held_out = partial(self._out_of_fold, setup) if self.spec.data.folds else None
        final_model = self._contending(RowSplitFinalModel(setup, booster, held_out))
        self._method = TrainingMethod(setup, booster, final_model, None)

    def _spec_of(self, latest: TrialLog) -> JobSpec:
        """After folds or dropout, the final training has the best trial's rounds and nothing to watch."""
        if not latest.decides_rounds(self.spec):
            return self.spec
        rounds = latest.most_rounds(self.spec)
        return self.spec.replace(train=self._train.replace(rounds=rounds, early_stopping=None))

    def _out_of_fold(self, setup: TrainingSetup) -> HeldOut:
        """Folds that follow the layout may have stopped sooner when they were grown again."""
        assert self._head
        folds = folds_in(self._head)
        return out_of_fold(setup, folds, min(self._best.rounds, folds.end))

    def _folds(self) -> Segment | None:
        return folds_in(self._head) if self._head and self._log.folds_of else None

    @property
    def _best(self) -> Trial:
        return self._log.trials[self._log.fit.trial - 1]

    def _with_findings(self, group: ProcessGroup, result: TaskResult) -> TaskResult:
        """Adds the folds' learning curves and the trials to the report, and writes the search's files."""
        assert self._setup
        details, warnings, tune = dict(result.details), list(result.warnings), self.spec.tune
        if self._train.early_stopping and self._log.decides_rounds(self.spec):
            details["bestRound"] = self._best.rounds
        if folds := self._folds():
            means = {key: [each[key] for each in folds.history] for key in folds.history[0]}
            details["history"] = details["history"] | means
            warnings += _unscored(details["crossValidation"]["metrics"])
        if tune:
            details["tuning"] = results.summary(self.spec, self._space, self._log)
            trials = results.trials_file(self._space, self._log.counted(tune), self._setup.chosen.params)
            group.write(TRIALS, trials)
            assert self._method
            bound = why_sketch_and_replay(self._method.setup) is not None
            group.write(BEST, results.best_manifest(self._setup, self._best, result.threshold, bound=bound))
        return result.replace(details=details, warnings=warnings)


def _next_fit(log: TrialLog, spec: JobSpec) -> tuple[int, bool]:
    """The number of the trial whose parameters are to be trained with next, and whether for good."""
    if not log.ending(spec.tune):
        return len(log.trials) + 1, False
    if (best := log.best(spec.tune)) is None:
        raise JobError(Reason.INVALID_PARAMETER, f"Every trial has failed. The first: {log.trials[0].error}")
    return best.trial, not spec.data.folds or log.folds_of == best.trial


def _unscored(metrics: dict[str, Any]) -> list[str]:
    return [
        f"validation-{name} has no mean, since a fold has no value of it, as when its rows are of one class. "
        "Set data.split.stratify, or use fewer folds."
        for name, summary in metrics.items()
        if math.isnan(summary["mean"])
    ]


def _outcome(trial: Trial, log: TrialLog) -> str:
    params = " ".join(f"{name}={value}" for name, value in trial.params.items()) or "train.params"
    if trial.state is TrialState.FAILED:
        return f"has failed with {params}: {trial.error}"
    return f"is {trial.state} after {trial.rounds_run} rounds: {log.metric}={trial.score:.6g} with {params}"
