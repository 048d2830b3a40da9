"""Ends a job that has done its work: the quality gate, report.json, and the final report."""

import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from xgbjob_api import __version__
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report, Stage
from xgbjob_api.status import Promotion
from xgbjob_worker.errors import JobError
from xgbjob_worker.metrics import finite
from xgbjob_worker.output import mlflow_model, quality_gate
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.promotion import Promoter, Read
from xgbjob_worker.output.published import SCHEMA
from xgbjob_worker.output.timeline import Timeline
from xgbjob_worker.output.writer import OutputWriter, as_json, named_folder
from xgbjob_worker.protocol import TaskResult

REPORT_VERSION = 1


def conclude(
    assignment: Assignment,
    output: OutputWriter,
    report: Report,
    timeline: Timeline,
    results: Sequence[TaskResult],
    model: bytes | None,
    logs: bytes = b"",
    promoter: Promoter | None = None,
) -> Report:
    """Publishes the results if they pass the quality gate, and returns the final report.

    The job's metrics are those of the first result. Its files are those of all.
    """
    result = results[0]
    metrics = finite(result.metrics)
    failure = quality_gate.judge(assignment.spec.require or [], metrics)
    described = output.describe(model, result.best_iteration) if model and not failure else None
    if promoter and result.comparison and not failure:
        leaks = promoter.leak_warnings(result.comparison, result.details["files"])
        result = result.replace(warnings=result.warnings + leaks)
    report = report.replace(
        stage=Stage.FAILED if failure else Stage.SUCCEEDED,
        failure=failure,
        metrics=metrics,
        rows=result.rows or report.rows,
        warnings=report.warnings + result.warnings,
        progress=report.progress and report.progress.replace(round=result.round, eta_seconds=None),
        model=described and described.replace(trees_sha256=result.trees_sha256, threshold=result.threshold),
    )
    document = {
        "formatVersion": REPORT_VERSION,
        "job": output.owner,
        "task": assignment.spec.task,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "failure": failure and failure.document(),
        "metrics": result.metrics,
        "watched": report.watched,
        "positiveClass": report.positive_class,
        "model": report.model and report.model.document(),
        "rows": report.rows,
        "progress": report.progress and report.progress.document(),
        **({"tuningStatus": report.tuning.document()} if report.tuning else {}),
        "checkpoint": report.checkpoint and report.checkpoint.document(),
        "workers": [rank.document() for rank in report.ranks],
        "timings": {activity: round(seconds, 2) for activity, seconds in timeline.seconds.items()},
        "recoveries": [recovery.summary() for recovery in timeline.recoveries],
        "sizes": [size.document() for size in timeline.sizes],
        "warnings": report.warnings,
        "versions": {"xgbjob": __version__, "python": platform.python_version(), "xgboost": result.xgboost},
        **result.details,
    }
    if failure:
        folder = output.reject(document, logs)
        message = f"{failure.message} Nothing was published; the report is in {folder.uri}."
        return report.replace(failure=failure.replace(message=message), output=folder.uri)
    parts = [part for each in results for part in each.parts]
    written = {name: digest for each in results for name, digest in each.written.items()}

    def publish(
        promotion: Promotion | None = None, before_commit: Callable[[Read], None] | None = None
    ) -> None:
        whole = document | ({"promotion": promotion.document()} if promotion else {})
        output.publish(whole, _model_files(model, result), parts, written, logs, before_commit=before_commit)

    if promoter and result.comparison and described:
        return report.replace(promotion=promoter.conclude(result.comparison, described.sha256, publish))
    publish()
    return report


def _model_files(model: bytes | None, result: TaskResult) -> dict[str, bytes]:
    """The model, its schema and its MLflow folder, as far as the job has them."""
    schema = None if result.data_schema is None else as_json(result.data_schema)
    files = {name: data for name, data in {MODEL: model, SCHEMA: schema}.items() if data is not None}
    if model and schema and result.signature:
        files |= mlflow_model.files(model, schema, result.signature, result.xgboost)
    return files


def find_committed(assignment: Assignment) -> Callable[[], Report] | None:
    """Looks for results that an earlier tracker of this job has committed.

    Returns a function that puts them in place and gives the final report. The workers cannot do the work
    again, since the results may have replaced the model that they start from.
    """
    if (folder := named_folder(assignment)) is None:
        return None
    output, document = OutputWriter(folder, assignment, None), None
    with suppress(JobError):
        document = output.published()
    if not (document and document["workers"]):  # A copy that a rank wrote tells of no workers.
        return None
    metrics = {key: value for key, value in document["metrics"].items() if value is not None}
    known = {"stage": Stage.SUCCEEDED, "metrics": metrics, "ranks": document["workers"], "output": folder.uri}
    report = Report.model_validate(document | known | {"tuning": document.get("tuningStatus")})

    def finish() -> Report:
        try:
            output.settle()
        except JobError as error:
            note = "The results are stored whole, and the next job with this output puts them in place."
            failure = error.failure.replace(message=f"{error} {note}")
            return report.replace(stage=Stage.FAILED, failure=failure, model=None)
        return report

    return finish
