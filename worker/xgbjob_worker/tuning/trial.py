"""Trains with one trial's parameters, on all ranks, and says how they have done."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import xgboost
from xgboost.core import XGBoostError

from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.export import feature_types
from xgbjob_worker.boosting.params.errors import invalid
from xgbjob_worker.boosting.params.train_params import TrainingParams, prepare_params
from xgbjob_worker.boosting.training.choice import booster_for, folds_for
from xgbjob_worker.boosting.training.loop import TrainingLoop
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.checkpoint.trials import Fit, Trial, TrialLog, TrialState
from xgbjob_worker.early_stopping import EarlyStopper
from xgbjob_worker.errors import gist
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.steps import Steps
from xgbjob_worker.tuning.space import DEFAULT_ETA, with_params

TRIED_ROWS = 64
"""On so many of its rows a rank tries a trial's parameters alone, where an error stalls no peer."""


def setup_of(job: TrainingSetup, fit: Fit) -> TrainingSetup:
    """The job's rows and matrices, with a fit's parameters. Raises JobError if XGBoost refuses those.

    Call it outside the communicator.
    """
    spec = with_params(job.spec, job.chosen, fit.params)
    chosen = prepare_params(spec, job.initial.params if job.initial else None)
    context = job.context
    if not fit.final:
        context = replace(context, steps=Steps())  # The supervisor is spared the steps of each trial.
        if spec.tune:
            keys = dict.fromkeys([chosen.watched or "", chosen.tuned or ""])
            metrics = [key.removeprefix("validation-") for key in keys]
            chosen = replace(chosen, params=chosen.params | {"eval_metric": metrics})
    setup = TrainingSetup.of(spec, context, job.shard, chosen, job.initial)
    if fit.params and not fit.final:
        _try_on_own_rows(setup)
    return replace(setup, is_trial=not fit.final, matrices=job.matrices)


def _try_on_own_rows(setup: TrainingSetup) -> None:
    """Finds what XGBoost refuses only with these columns and constraints, or on this device.

    The rows give no weights and no intercept: these few may weigh nothing, and they follow the layout.
    """
    if (rows := next(setup.shard.batches("train"), None)) is None:
        return
    rows = replace(rows[:TRIED_ROWS], weight=None)
    columns = {"feature_types": feature_types(setup.shard.schema), "enable_categorical": True}
    matrix = xgboost.DMatrix(rows.features, nthread=1, **columns, **MetaInfo.of([rows]).fields())
    params = {"base_score": 0.5} | setup.unscored_params | {"nthread": 1, "verbosity": 0}
    try:
        with xgboost.config_context(verbosity=0):
            xgboost.Booster(params, [matrix]).update(matrix, 0)
    except XGBoostError as error:
        raise invalid(f"XGBoost refuses the parameters on these rows: {gist(error)}") from None


@dataclass
class _TrialStopper(EarlyStopper):
    """Also stops a trial that is pruned."""

    tuned: str | None = None
    prunes: Callable[[float], bool] = lambda _: False
    pruned: bool = False
    last: int | None = None
    """The round after which it stops at the latest."""
    _scores: list[float] = field(default_factory=list)

    def record(self, metrics: dict[str, float]) -> None:
        super().record(metrics)
        self._scores.append(metrics[self.tuned] if self.tuned else 0)
        self.pruned = self.prunes(self.score)

    @property
    def score(self) -> float:
        """That of the model that the trial would give now."""
        return self._scores[self.best - 1]

    @property
    def stopped(self) -> bool:
        return self.pruned or self.seen == self.last or super().stopped

    @property
    def has_converged(self) -> bool:
        return super().stopped


class TrialRun:
    """One trial on one load of a rank's rows. It goes on in each generation until it ends."""

    def __init__(self, setup: TrainingSetup, log: TrialLog, written: TrainingParams) -> None:
        """`written` are the parameters of the first trial."""
        self._setup, self._log, self._written = setup, log, written
        self.booster = folds_for(setup) if setup.spec.data.folds else booster_for(setup)
        self._seconds = 0.0

    def run(self, group: ProcessGroup, loop: TrainingLoop, segments: list[Segment]) -> Trial | None:
        """Returns None if it has stopped for a changeover. Collective."""
        began = time.monotonic()
        stopper, rungs = self._stopper()
        try:
            if not loop.boost(group, self._setup, self.booster, stopper, segments):
                return None
        finally:
            self._seconds += time.monotonic() - began
        fit, train = self._log.fit, self._setup.spec.train
        assert train
        complete = stopper.has_converged or stopper.seen == train.rounds
        trial = Trial(
            trial=fit.trial,
            state=TrialState.COMPLETE if complete else TrialState.PRUNED,
            params=fit.params,
            rounds=stopper.best,
            rounds_run=stopper.seen,
            seconds=round(self._seconds, 3),
            reweighed=self._setup.chosen.drops_trees and stopper.best < stopper.seen,
        )
        if not self._setup.spec.tune:
            stopper.require_a_best()
        elif not (stopper.has_a_best and math.isfinite(stopper.score)):
            lacking = stopper.tuned if stopper.has_a_best else stopper.key
            error = (
                f"{lacking} has no finite value, as when training diverges, or when the validation rows or "
                "those of one fold hold one class, which data.split.stratify prevents."
            )
            return trial.replace(state=TrialState.FAILED, error=error)
        finite = {step: score for step, score in rungs.items() if math.isfinite(score)}
        return trial.replace(score=stopper.score if math.isfinite(stopper.score) else None, rungs=finite)

    def _stopper(self) -> tuple[_TrialStopper, dict[int, float]]:
        """A new one, and the scores at the rungs, which it fills in."""
        spec, chosen, log = self._setup.spec, self._setup.chosen, self._log
        assert spec.train
        stopper = _TrialStopper(spec.train.early_stopping, chosen.watched, tuned=chosen.tuned)
        again = log.fit.trial <= len(log.trials)
        if again and chosen.drops_trees:
            return replace(stopper, rule=None, last=log.trials[log.fit.trial - 1].rounds), {}
        if again or not (spec.tune and spec.tune.prune):
            return stopper, {}
        from xgbjob_worker.tuning.study import Pruner, patience_for  # Folds alone need no Optuna.

        eta, first_eta = (float(own.params.get("eta", DEFAULT_ETA)) for own in (chosen, self._written))
        patience = patience_for(eta, first_eta, next(iter(log.trials), None), spec.train.rounds)
        pruner = Pruner(log, spec.train.rounds, patience)
        spared = log.best(spec.tune) is None  # Some trial must get to its end.
        stopper.prunes = lambda score: pruner.prunes(score) and not spared
        return stopper, pruner.rungs
