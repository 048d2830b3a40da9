"""What keeps a job from running that only a cluster can cause, in words for its status."""

import contextlib

from pydantic import ValidationError

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import Replica, Role
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import RunPolicy
from xgbjob_operator.kube import ApiError
from xgbjob_operator.objects import Body
from xgbjob_operator.pod_status import SCRATCH_EXCEEDED

_STAND_IN = {"data": {"test": "-"}, "predict": {"model": "-"}}


class Obstacle(Exception):
    """The job waits, and says why."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Refusal(Exception):
    """The job fails, since trying again would change nothing."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def explain(error: ApiError, body: Body) -> Exception:
    """An Obstacle or a Refusal, or the error itself if it has nothing to do with the job."""
    message = error.message
    by_admission = "webhook" in message or "ValidatingAdmissionPolicy" in message
    if error.code == 403 and " quota" in message and not by_admission:
        return Obstacle(Failure(reason=Reason.QUOTA_EXCEEDED, message=message))
    if error.code == 403 or by_admission:
        return Obstacle(Failure(reason=Reason.ADMISSION_REFUSED, message=message))
    if error.code == 404 and body["kind"] == "PodGroup":
        message = f"the cluster has no PodGroups of {body['apiVersion']}: install that scheduler"
        return Obstacle(Failure(reason=Reason.GANG_SCHEDULER_MISSING, message=message))
    if error.code not in (400, 413, 422):
        return error
    if body["kind"] != "Pod":
        return Refusal(Failure(reason=Reason.INVALID_SPEC, message=message))
    if ".image: Required value" in message:
        message += "; to change our container, call it worker in template and tracker in trackerTemplate"
    return Refusal(Failure(reason=Reason.INVALID_TEMPLATE, message=message))


def read_job(body: Body) -> tuple[XGBoostJob, Failure | None]:
    """The API server cannot check everything. A spec that we refuse gives way to a stand-in, so that
    the job fails, is cleaned up and expires like any other.

    An unknown field is no typing mistake, which the API server would have dropped. It comes from a newer
    CRD, whose defaults show in every stored job while this operator still leads. And a job that has its
    images stays with their release, so a rule that is newer than the job does not apply to it.
    """
    try:
        if "images" in body.get("status", {}):
            return XGBoostJob.stored(body), None
        return XGBoostJob.model_validate(body, extra="ignore"), None
    except ValidationError as error:
        mistakes = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
    job = XGBoostJob.stored(body | {"spec": _STAND_IN})
    with contextlib.suppress(ValidationError):
        policy = RunPolicy.model_validate((body["spec"] or {}).get("runPolicy", {}), extra="ignore")
        job = job.replace(spec=job.spec.replace(run_policy=policy.replace(suspend=False)))
    return job, Failure(reason=Reason.INVALID_SPEC, message="; ".join(mistakes).replace("Value error, ", ""))


def outgrown_disk(replicas: list[Replica]) -> Failure | None:
    """An eviction for using more disk than the manifest allows would only happen again."""
    for replica in replicas:
        if replica.reason == SCRATCH_EXCEEDED:
            field = "spec.resources.scratch" if replica.id.role is Role.WORKER else "the tracker's limit"
            message = f"{replica.id.name} ran out of local disk: raise {field}. {replica.message}"
            return Failure(reason=SCRATCH_EXCEEDED, message=message)
    return None
