"""Builds the report that a supervisor reads while the job runs."""

import math
from collections.abc import Iterable

from xgbjob_api.protocol.report import RankReport, Report, Stage, WorkerId
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Progress
from xgbjob_worker.checkpoint.journal import Journal
from xgbjob_worker.metrics import finite
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker import trials
from xgbjob_worker.tracker.generations import RunningGeneration
from xgbjob_worker.tracker.membership import Membership, RankState
from xgbjob_worker.tracker.storage import JobStorage


class Revision:
    """Counts the changes of the report that a supervisor should hear of at once."""

    def __init__(self) -> None:
        self.number = 0
        self._milestones: object = None

    def update(self, report: Report) -> None:
        started = bool(report.progress and report.progress.all_rounds)
        ranks = [(rank.rank, rank.attempt, rank.pid) for rank in report.ranks]
        problems = report.unhealthy_workers, report.warnings, report.checkpoint_error, report.tracking
        steps = [(rank.step, rank.needs) for rank in report.ranks]
        workers = ranks, steps, report.training, report.terminating, report.active_workers, report.floor
        milestones = report.stage, report.awaits_upload, problems, started, workers, report.resumed
        self.number += milestones != self._milestones
        self._milestones = milestones


def stage(membership: Membership, running: RunningGeneration | None, activity: Activity) -> Stage:
    """The stage of a running job whose rank 0 is at this activity. Before a changeover, the standbys'."""
    ranks = membership.current
    complete = 0 < membership.world == len(ranks)
    if complete and running and running.ranks == ranks and activity in (Activity.BOOSTING, Activity.SCORING):
        return Stage.WORKING
    return Stage.LOADING if complete else Stage.GATHERING


def describe(
    spec: JobSpec,
    membership: Membership,
    running: RunningGeneration | None,
    storage: JobStorage,
    stage: Stage,
) -> Report:
    """Reports on the ranks, what they have loaded, the checkpoints and the progress of training."""
    ranks, checkpoints = membership.current, storage.checkpoints
    training = running.ranks if running and running.can_change_over else []
    loads = [rank.loaded for rank in ranks if rank.loaded]
    warnings = [*storage.warnings, *dict.fromkeys(text for loaded in loads for text in loaded.warnings)]
    if checkpoints and checkpoints.damaged:
        warnings.append(f"The checkpoint {checkpoints.damaged[0]} is damaged, and was passed over.")
    report = Report(
        stage=stage,
        unhealthy_workers=membership.unhealthy_workers,
        training=workers_of(training),
        active_workers=running.workers if running else 0,
        floor=membership.floor,
        ranks=[_rank_report(rank, membership.rank_of(rank) or 0) for rank in ranks],
    ).replace(warnings=warnings, output=storage.output and storage.output.folder.uri)
    if loads:
        first = loads[0]
        report = report.replace(rows=first.rows, watched=first.watched, positive_class=first.positive_class)
    if checkpoints is None:
        return report
    report = report.replace(checkpoint=checkpoints.newest, checkpoint_error=checkpoints.error)
    if spec.train is None:
        return report
    log = checkpoints.trials
    rounds = log.most_rounds(spec)
    report = _with_progress(report, rounds, [*training, *ranks], checkpoints.journal)
    return trials.with_trials(report, spec, log, checkpoints.journal.fit_start) if spec.has_trials else report


def workers_of(ranks: Iterable[RankState]) -> list[WorkerId]:
    return list(dict.fromkeys(rank.worker for rank in ranks))


def rank_reports(ranks: Iterable[RankState]) -> list[RankReport]:
    """Reports on all ranks of a generation."""
    return [_rank_report(rank, number) for number, rank in enumerate(ranks)]


def with_layout_warning(report: Report, ranks: Iterable[RankState]) -> Report:
    """Warns an elastic job whose trees follow its sizes, which it then owes to its faults."""
    causes = (rank.loaded.layout_bound for rank in ranks if rank.loaded and rank.loaded.layout_bound)
    if (cause := next(causes, None)) is None:
        return report
    warning = f"With minWorkers, a lost worker can change this job's trees, since {cause}."
    return report.replace(warnings=[*report.warnings, warning])


def _with_progress(report: Report, rounds: int, ranks: list[RankState], journal: Journal) -> Report:
    """Adds the round and the metrics of the journal, or of a rank that is further on."""
    start = journal.fit_start
    round_, seconds, eta = journal.round - start, None, None
    metrics = journal.segments[-1].history[-1] if round_ else {}
    furthest = max((rank.heartbeat for rank in ranks), key=lambda heartbeat: heartbeat.round, default=None)
    if furthest and furthest.round - start > round_:
        round_, metrics = furthest.round - start, furthest.metrics
    round_ = min(round_, rounds)
    if furthest and furthest.round_seconds and report.stage == Stage.WORKING:
        seconds, eta = furthest.round_seconds, math.ceil((rounds - round_) * furthest.round_seconds)
    progress = Progress(round=round_, rounds=rounds, eta_seconds=eta)
    return report.replace(progress=progress, round_seconds=seconds, metrics=finite(metrics))


def _rank_report(rank: RankState, number: int) -> RankReport:
    identity, latest = rank.identity, rank.result or rank.heartbeat
    return RankReport(
        rank=number,
        index=identity.index,
        attempt=identity.attempt,
        pid=identity.pid,
        rows=rank.loaded.own_rows if rank.loaded else None,
        device=latest.device,
        memory_bytes=latest.memory_bytes or None,
        step=rank.step.step if rank.step else None,
        needs=rank.step.needs if rank.step else None,
    )
