"""`status.progress`, `metrics`, `workers` and the other fields that come from the tracker's report."""

import json
import math
from collections import defaultdict
from typing import Any

from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.observation import Replica
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import RankReport, Report, Stage
from xgbjob_api.status import (
    CheckpointStatus,
    JobStatus,
    RankStatus,
    ResultStatus,
    TrackerStatus,
    Tuning,
    watched_text,
)

MOST_WARNINGS = 20
LONGEST_VALUE = 200
"""Of a parameter of the best trial, in characters of JSON. `best.yaml` has them whole."""


def copy_report(status: JobStatus, report: Report | None) -> JobStatus:
    """The status with what the report says. A replacement tracker that knows nothing yet erases nothing."""
    if report is None:
        return status
    if _has_caught_up(report, status):
        status = status.replace(progress=report.progress or status.progress)
        if report.metrics or report.stage is Stage.SUCCEEDED:
            watched = watched_text(report.watched, report.metrics)
            status = status.replace(metrics=report.metrics, watched=watched)
    status = _copy_tuning(status, report)
    if saved := report.checkpoint:
        status = status.replace(
            checkpoint=CheckpointStatus(round=saved.round, uri=saved.uri, time=stamp(saved.time))
        )
    if report.positive_class is not None:
        status = status.replace(positive_class=shorten(report.positive_class))
    if promotion := report.promotion:
        status = status.replace(promotion=promotion.replace(message=shorten(promotion.message)))
    if report.tracking and report.tracking.status:
        status = status.replace(tracking=report.tracking.status)
    if report.answer:
        status = status.replace(result=ResultStatus(sha256=report.answer.sha256))
    warnings = dict.fromkeys([*status.warnings, *map(shorten, report.warnings)])
    return status.replace(
        rows=report.rows or status.rows,
        resumed=report.resumed or status.resumed,
        model=report.model or status.model,
        output=report.output or status.output,
        warnings=list(warnings)[:MOST_WARNINGS],
    )


def _has_caught_up(report: Report, status: JobStatus) -> bool:
    """Whether the report's round is to be shown. It goes back only when work goes on from an earlier one."""
    if report.stage in (Stage.WORKING, Stage.SUCCEEDED) or status.progress is None:
        return True
    return report.progress is not None and report.progress.all_rounds >= status.rounds_done


def _copy_tuning(status: JobStatus, report: Report) -> JobStatus:
    """The status with the report's trials. The best of them is watched until the model has been scored."""
    told, known = report.tuning, status.tuning
    if told and (not known or told.done >= known.done or report.stage in (Stage.WORKING, Stage.SUCCEEDED)):
        status = status.replace(tuning=_storable(told))
    tuning, ended = status.tuning, report.stage in (Stage.SUCCEEDED, Stage.FAILED)
    if tuning and tuning.best and not (ended and not tuning.searching and status.watched):
        return status.replace(watched=watched_text(tuning.metric, {tuning.metric: tuning.best.score}))
    return status


def _storable(tuning: Tuning) -> Tuning:
    """The trials, with nothing that is large or that the API server refuses."""
    best = tuning.best
    if best is None or not math.isfinite(best.score):
        return tuning.replace(best=None)
    params = {name: _abridged(value) for name, value in best.params.items()}
    return tuning.replace(best=best.replace(params=params))


def _abridged(value: Any) -> Any:
    text = json.dumps(value)
    return value if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def count_active(status: JobStatus, table: ReplicaTable) -> tuple[JobStatus, ReplicaTable]:
    """Fills in `status.activeWorkers`, which the tracker of release 0.1.0 does not report."""
    report, active = table.report, 0
    if report and not status.phase.finished:
        all_or_none = table.size if report.stage is Stage.WORKING else 0
        active = all_or_none if report.active_workers is None else report.active_workers
    return status.replace(active_workers=active), table.note(trained_on=active or table.ledger.trained_on)


def name_replicas(status: JobStatus, table: ReplicaTable, ranks_each: int) -> JobStatus:
    """Fills in `status.tracker` and `status.workers`."""
    reported = defaultdict(list)
    for rank in table.report.ranks if table.report else []:
        reported[rank.index, rank.attempt].append(rank)
    known: dict[str | int | None, list[RankStatus]] = defaultdict(list)
    for entry in status.workers:
        if name := entry.pod or entry.pid:  # Local workers that are still starting have neither.
            known[name].append(entry)
    local, workers = table.seen.local, []
    for place, replica_id in enumerate(table.active):
        first = (place if table.ledger.elasticity else replica_id.index) * ranks_each
        if replica := table.replica(replica_id):
            pod = None if local else replica.name
            workers += (
                [_rank(rank, replica, local) for rank in reported[replica_id.index, replica_id.attempt]]
                or known[pod or replica.pid]
                or [RankStatus(rank=first, pod=pod, pid=replica.pid)]
            )
    tracker = table.replica(table.tracker)
    return status.replace(
        workers=workers,
        tracker=tracker and TrackerStatus(pod=None if local else tracker.name, pid=tracker.pid),
    )


def _rank(rank: RankReport, replica: Replica, local: bool) -> RankStatus:
    pod, pid = (None, rank.pid) if local else (replica.name, None)
    return RankStatus(rank=rank.rank, pod=pod, pid=pid, rows=rank.rows, device=rank.device)
