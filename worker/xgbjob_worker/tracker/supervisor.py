"""The tracker's answers to its supervisor (the operator, or `xgbjob run`) and to the kubelet's probe."""

from http import HTTPStatus

from xgbjob_api.protocol.report import Directive
from xgbjob_worker.http import Request, Response
from xgbjob_worker.tracker.job import TrackedJob

LONGEST_WAIT_SECONDS = 60


def health(job: TrackedJob) -> Response:
    """Answers the probe. It takes the job's lock, so that the probe fails if the tracker has deadlocked."""
    with job.lock:
        return Response(HTTPStatus.OK)


def sync(job: TrackedJob, request: Request) -> Response:
    """Applies a directive, and answers with the report once that has news or the caller's wait is over."""
    try:
        directive = Directive.model_validate_json(request.body)
        seconds = min(float(request.query.get("wait", 0)), LONGEST_WAIT_SECONDS)
    except ValueError as error:
        return Response(HTTPStatus.BAD_REQUEST, str(error).encode())
    with job.lock:
        job.apply(directive)
        job.changed.wait_for(lambda: str(job.revision.number) != request.query.get("after"), seconds)
        return Response(HTTPStatus.OK, job.report().model_dump_json(exclude_none=True).encode())
