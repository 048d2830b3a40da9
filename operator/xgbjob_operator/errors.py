"""Why a job's objects cannot be made, for now or for good, in words for its status."""

from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError


class RetryableError(Exception):
    """An object cannot be made yet. The job waits, says why, and tries again."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class TerminalError(Exception):
    """An object can never be made, so the job fails."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def classify(error: ApiError, body: Body) -> Exception:
    """A refused `body` as a RetryableError or a TerminalError, or `error` if the job is not at fault."""
    message = error.message
    by_admission = "webhook" in message or "ValidatingAdmissionPolicy" in message
    if error.code == 403 and " quota" in message and not by_admission:
        return RetryableError(Failure(reason=Reason.QUOTA_EXCEEDED, message=message))
    if error.code == 403 or by_admission:
        return RetryableError(Failure(reason=Reason.ADMISSION_REFUSED, message=message))
    if error.code == 404 and body["kind"] == "PodGroup":
        message = f"the cluster has no PodGroups of {body['apiVersion']}: install that scheduler"
        return RetryableError(Failure(reason=Reason.GANG_SCHEDULER_MISSING, message=message))
    if error.code not in (400, 413, 422):
        return error
    if body["kind"] != "Pod":
        return TerminalError(Failure(reason=Reason.INVALID_SPEC, message=message))
    if ".image: Required value" in message:
        message += "; to change our container, call it worker in template and tracker in trackerTemplate"
    return TerminalError(Failure(reason=Reason.INVALID_TEMPLATE, message=message))


async def create_if_absent(api: Api, body: Body) -> Body | None:
    """Creates one of a job's objects, or returns None if it exists. Raises what `classify` returns."""
    try:
        return await api.create(body)
    except ApiError as error:
        if error.reason == "AlreadyExists":
            return None
        raise classify(error, body) from None
