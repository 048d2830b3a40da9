"""The end of a job that has done its work: the gate, report.json, and the final report."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime

from xgbjob_api import __version__
from xgbjob_api.launch import Assignment
from xgbjob_api.report import Report, Stage
from xgbjob_worker.protocol import Outcome
from xgbjob_worker.tracker import gate
from xgbjob_worker.tracker.output import Output
from xgbjob_worker.tracker.reporting import finite
from xgbjob_worker.tracker.timeline import Timeline

REPORT_VERSION = 1


def conclude(
    assignment: Assignment,
    output: Output,
    report: Report,
    timeline: Timeline,
    outcomes: Sequence[Outcome],
    model: bytes | None,
) -> Report:
    outcome = outcomes[0]
    metrics = finite(outcome.metrics)
    failure = gate.judge(assignment.spec.require or [], metrics)
    report = report.replace(
        stage=Stage.FAILED if failure else Stage.SUCCEEDED,
        failure=failure,
        metrics=metrics,
        rows=outcome.rows or report.rows,
        warnings=report.warnings + outcome.warnings,
        progress=report.progress and report.progress.replace(round=outcome.round, eta_seconds=None),
        model=output.describe(model, outcome.best_iteration) if model and not failure else None,
    )
    document = {
        "formatVersion": REPORT_VERSION,
        "job": output.owner,
        "task": assignment.spec.task,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "failure": failure and failure.document(),
        "metrics": outcome.metrics,
        "watched": report.watched,
        "positiveClass": report.positive_class,
        "model": report.model and report.model.document(),
        "rows": report.rows,
        "workers": [rank.document() for rank in report.ranks],
        "timings": {activity: round(seconds, 2) for activity, seconds in timeline.seconds.items()},
        "recoveries": [{"round": r.round, "seconds": round(r.seconds, 2)} for r in timeline.recoveries],
        "warnings": report.warnings,
        "versions": {"xgbjob": __version__, "python": platform.python_version(), "xgboost": outcome.xgboost},
        **outcome.details,
    }
    if failure:
        folder = output.reject(document)
        message = f"{failure.message} Nothing was published; the report is in {folder.uri}."
        return report.replace(failure=failure.replace(message=message), output=folder.uri)
    output.publish(document, outcome.data_schema, model, [part for each in outcomes for part in each.parts])
    return report
