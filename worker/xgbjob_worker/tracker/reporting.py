"""The report that a supervisor reads while the job runs."""

import math
from collections.abc import Mapping

from xgbjob_api.protocol.report import RankReport, Report, Stage
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Progress
from xgbjob_worker.checkpoint.writer import Saver
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker.membership import Presence, Roster


def finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {key: value for key, value in metrics.items() if math.isfinite(value)}


def stage(roster: Roster, activity: Activity) -> Stage:
    if activity in (Activity.BOOSTING, Activity.SCORING):
        return Stage.WORKING
    return Stage.LOADING if 0 < roster.world == len(roster.seated) else Stage.GATHERING


def describe(spec: JobSpec, roster: Roster, saver: Saver | None, stage: Stage) -> Report:
    seated = roster.seated
    report = Report(stage=stage, culprits=roster.culprits, ranks=[_rank(presence) for presence in seated])
    loaded = next((presence.loaded for presence in seated if presence.loaded), None)
    if loaded:
        warnings = dict.fromkeys(text for each in seated if each.loaded for text in each.loaded.warnings)
        report = report.replace(
            rows=loaded.rows,
            watched=loaded.watched,
            positive_class=loaded.positive_class,
            warnings=list(warnings),
        )
    if saver is None:
        return report
    if saver.damaged:
        warning = f"The checkpoint {saver.damaged[0]} is damaged, and was passed over."
        report = report.replace(warnings=[*report.warnings, warning])
    report = report.replace(checkpoint=saver.newest, checkpoint_error=saver.error)
    return _with_progress(report, spec.train.rounds, seated, saver) if spec.train else report


def _with_progress(report: Report, rounds: int, seated: list[Presence], saver: Saver) -> Report:
    round_, seconds, eta = saver.journal.round, None, None
    metrics = saver.journal.segments[-1].history[-1] if round_ else {}
    lead = max((presence.pulse for presence in seated), key=lambda pulse: pulse.round, default=None)
    if lead and lead.round > round_:
        round_, metrics = lead.round, lead.metrics
    round_ = min(round_, rounds)
    if lead and lead.round_seconds and report.stage == Stage.WORKING:
        seconds, eta = lead.round_seconds, math.ceil((rounds - round_) * lead.round_seconds)
    progress = Progress(round=round_, rounds=rounds, eta_seconds=eta)
    return report.replace(progress=progress, round_seconds=seconds, metrics=finite(metrics))


def _rank(presence: Presence) -> RankReport:
    identity, latest = presence.identity, presence.outcome or presence.pulse
    return RankReport(
        rank=identity.rank,
        index=identity.index,
        attempt=identity.attempt,
        pid=identity.pid,
        rows=presence.loaded.own_rows if presence.loaded else None,
        device=latest.device,
        memory_bytes=latest.memory_bytes or None,
    )


def milestones(report: Report) -> object:
    """The parts of a report whose change a supervisor should hear of at once."""
    started = bool(report.progress and report.progress.round)
    ranks = [(rank.rank, rank.attempt, rank.pid) for rank in report.ranks]
    return report.stage, report.culprits, report.warnings, report.checkpoint_error, started, ranks
