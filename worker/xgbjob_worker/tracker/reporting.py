"""The report that a supervisor reads while the job runs."""

import math
from collections.abc import Mapping

from xgbjob_api.protocol.report import RankReport, Report, Stage
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Progress
from xgbjob_worker.checkpoint.writer import CheckpointWriter
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker.membership import Membership, RankState


def finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {key: value for key, value in metrics.items() if math.isfinite(value)}


def stage(membership: Membership, activity: Activity) -> Stage:
    if activity in (Activity.BOOSTING, Activity.SCORING):
        return Stage.WORKING
    return Stage.LOADING if 0 < membership.world == len(membership.seated) else Stage.GATHERING


def describe(spec: JobSpec, membership: Membership, writer: CheckpointWriter | None, stage: Stage) -> Report:
    seated = membership.seated
    report = Report(
        stage=stage,
        unhealthy_workers=membership.unhealthy_workers,
        ranks=[_rank(rank_state) for rank_state in seated],
    )
    loaded = next((rank_state.loaded for rank_state in seated if rank_state.loaded), None)
    if loaded:
        warnings = dict.fromkeys(text for each in seated if each.loaded for text in each.loaded.warnings)
        report = report.replace(
            rows=loaded.rows,
            watched=loaded.watched,
            positive_class=loaded.positive_class,
            warnings=list(warnings),
        )
    if writer is None:
        return report
    if writer.damaged:
        warning = f"The checkpoint {writer.damaged[0]} is damaged, and was passed over."
        report = report.replace(warnings=[*report.warnings, warning])
    report = report.replace(checkpoint=writer.newest, checkpoint_error=writer.error)
    return _with_progress(report, spec.train.rounds, seated, writer) if spec.train else report


def _with_progress(report: Report, rounds: int, seated: list[RankState], writer: CheckpointWriter) -> Report:
    round_, seconds, eta = writer.journal.round, None, None
    metrics = writer.journal.segments[-1].history[-1] if round_ else {}
    lead = max(
        (rank_state.heartbeat for rank_state in seated), key=lambda heartbeat: heartbeat.round, default=None
    )
    if lead and lead.round > round_:
        round_, metrics = lead.round, lead.metrics
    round_ = min(round_, rounds)
    if lead and lead.round_seconds and report.stage == Stage.WORKING:
        seconds, eta = lead.round_seconds, math.ceil((rounds - round_) * lead.round_seconds)
    progress = Progress(round=round_, rounds=rounds, eta_seconds=eta)
    return report.replace(progress=progress, round_seconds=seconds, metrics=finite(metrics))


def _rank(rank_state: RankState) -> RankReport:
    identity, latest = rank_state.identity, rank_state.outcome or rank_state.heartbeat
    return RankReport(
        rank=identity.rank,
        index=identity.index,
        attempt=identity.attempt,
        pid=identity.pid,
        rows=rank_state.loaded.own_rows if rank_state.loaded else None,
        device=latest.device,
        memory_bytes=latest.memory_bytes or None,
    )


def milestones(report: Report) -> object:
    """The parts of a report whose change a supervisor should hear of at once."""
    started = bool(report.progress and report.progress.round)
    ranks = [(rank.rank, rank.attempt, rank.pid) for rank in report.ranks]
    return report.stage, report.unhealthy_workers, report.warnings, report.checkpoint_error, started, ranks
