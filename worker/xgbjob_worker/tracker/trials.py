"""Adds to the report how far a job has come with its trials."""

import math

from xgbjob_api.protocol.report import Report, Stage
from xgbjob_api.spec import JobSpec, Tune
from xgbjob_api.status import BestTrial, Tuning
from xgbjob_worker.checkpoint.trials import TrialLog, TrialState


def with_trials(report: Report, spec: JobSpec, log: TrialLog, fit_start: int) -> Report:
    """Counts the earlier rounds, each trial's end among them, and describes the search if there is one."""
    assert report.progress
    progress = report.progress.replace(earlier_rounds=fit_start)
    if spec.tune is None:
        return report.replace(progress=progress)
    tuning = _tuning(spec.tune, log, report.watched)
    if not log.fit.final:
        working = report.stage is Stage.WORKING
        progress = progress.replace(eta_seconds=_seconds_left(spec, log, tuning) if working else None)
    return report.replace(progress=progress, tuning=tuning)


def _tuning(tune: Tune, log: TrialLog, watched: str | None) -> Tuning:
    done, best = log.counted(tune), log.best(tune)
    states = [trial.state for trial in done]
    trials = len(done) if log.ending(tune) else min(tune.trials, log.points or tune.trials)
    asked = tune.metric and f"validation-{tune.metric.removeprefix('validation-')}"
    return Tuning(
        metric=log.metric or asked or watched or "",
        trials=trials,
        done=len(done),
        pruned=states.count(TrialState.PRUNED),
        failed=states.count(TrialState.FAILED),
        best=best and BestTrial(trial=best.trial, score=best.score, rounds=best.rounds, params=best.params),
        summary=f"{len(done)}/{trials}",
    )


def _seconds_left(spec: JobSpec, log: TrialLog, tuning: Tuning) -> int | None:
    """For the coming trials, at the pace of those so far, and for the final training."""
    assert spec.tune
    if (best := log.best(spec.tune)) is None:
        return None
    spent = sum(trial.seconds for trial in log.counted(spec.tune))
    left = spent / tuning.done * (tuning.trials - tuning.done)
    if spec.tune.budget_seconds:
        left = min(left, max(0, spec.tune.budget_seconds - spent))
    return math.ceil(left + best.seconds / (spec.data.folds or 1))
