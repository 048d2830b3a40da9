"""Reads a stored XGBoostJob, whichever release admitted it."""

import contextlib

from pydantic import ValidationError

from xgbjob_api.job import XGBoostJob
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import RunPolicy
from xgbjob_operator.kube import Body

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
    return job, Failure(reason=Reason.INVALID_SPEC, message="; ".join(errors).replace("Value error, ", ""))
