"""Reads a stored XGBoostJob, whichever release admitted it."""

import contextlib
from datetime import UTC, datetime

from pydantic import ValidationError

from xgbjob_api.job import XGBoostJob
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import RunPolicy
from xgbjob_api.status import Images
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import access
from xgbjob_operator.settings import Settings

_PLACEHOLDER_SPEC = {"data": {"test": "-"}, "predict": {"model": "-"}}


def read_job(body: Body) -> tuple[XGBoostJob, Failure | None]:
    """The job with the defaults that it started with, and why its spec is invalid if it is.

    The API server cannot check everything. An invalid spec is replaced by a placeholder, so that the job
    fails, is cleaned up and expires like any other.

    An unknown field is not misspelt, or the API server would have dropped it. It comes from a newer
    CRD, whose defaults show in every stored job while this operator still leads. And a job that has its
    images stays with their release, so a rule that is newer than the job does not apply to it.
    """
    try:
        if "images" in body.get("status", {}):
            return XGBoostJob.stored(body).with_defaults(), None
        return XGBoostJob.model_validate(body, extra="ignore"), None
    except ValidationError as error:
        errors = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
    job = XGBoostJob.stored(body | {"spec": _PLACEHOLDER_SPEC})
    with contextlib.suppress(ValidationError):
        policy = RunPolicy.model_validate((body["spec"] or {}).get("runPolicy", {}), extra="ignore")
        job = job.replace(spec=job.spec.replace(run_policy=policy.replace(suspend=False)))
        job = job.with_defaults()
    return job, Failure(reason=Reason.INVALID_SPEC, message="; ".join(errors).replace("Value error, ", ""))


def with_windows(job: XGBoostJob) -> tuple[XGBoostJob, Failure | None]:
    """The job with the windows of its relative filters, or why it can have none."""
    try:
        return job.with_windows(datetime.now(UTC)), None
    except ValueError as error:
        return job, Failure(reason=Reason.INVALID_SPEC, message=str(error))


def with_settings(job: XGBoostJob, images: Images, settings: Settings) -> XGBoostJob:
    """The job with what it takes from the operator's settings. A new job gets `images` and the defaults.

    It keeps those. But it follows who assigns ids, so that the switch frees jobs whose pods were refused.
    """
    status = job.status.replace(cluster_assigns_ids=settings.cluster_assigns_ids or None)
    if status.images:
        return job.replace(status=status)
    ledger = status.ledger.replace(key_id=access.key_id(settings.key))
    status = status.replace(images=images, defaults=settings.job_defaults or None, ledger=ledger)
    return job.replace(status=status).with_defaults()
