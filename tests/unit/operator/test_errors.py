import pytest

from tests.unit.operator.builders import manifest
from xgbjob_operator.errors import RetryableError, TerminalError, classify
from xgbjob_operator.kube.client import ApiError
from xgbjob_operator.observed.jobs import read_job


@pytest.mark.parametrize(
    ("kind", "code", "message", "outcome", "reason"),
    [
        ("Pod", 403, "is forbidden: exceeded quota: gpus", RetryableError, "QuotaExceeded"),
        (
            "Pod",
            403,
            "is forbidden: failed quota: q: must specify limits.memory",
            RetryableError,
            "QuotaExceeded",
        ),
        ("Pod", 403, 'violates PodSecurity "restricted:latest"', RetryableError, "AdmissionRefused"),
        ("Pod", 400, 'admission webhook "policy" denied the request', RetryableError, "AdmissionRefused"),
        (
            "Pod",
            422,
            "ValidatingAdmissionPolicy 'p' with binding 'b' denied",
            RetryableError,
            "AdmissionRefused",
        ),
        ("Pod", 500, 'failed calling webhook "policy"', RetryableError, "AdmissionRefused"),
        ("PodGroup", 404, "404 page not found", RetryableError, "GangSchedulerMissing"),
        ("Pod", 400, 'unknown field "spec.nodeSelecter"', TerminalError, "InvalidTemplate"),
        ("PersistentVolumeClaim", 422, "spec.storageClassName: Invalid value", TerminalError, "InvalidSpec"),
    ],
)
def test_what_a_refused_object_means(kind, code, message, outcome, reason):
    classified = classify(ApiError(code, "", message), {"kind": kind, "apiVersion": "v1"})
    assert (type(classified), classified.failure.reason) == (outcome, reason)


@pytest.mark.parametrize("code", [0, 401, 409, 429, 500, 503])
def test_the_api_servers_own_trouble_is_not_the_jobs(code):
    error = ApiError(code, "", "try again")
    assert classify(error, {"kind": "Pod"}) is error


def test_a_spec_that_we_refuse_fails_its_job_and_keeps_its_time_to_live():
    policy = {"ttlSecondsAfterFinished": 5, "suspend": True}
    job, failure = read_job(manifest(resources={"cpu": "hunter2"}, runPolicy=policy))
    assert failure.message == "spec.resources.cpu: write a quantity above zero, such as 2, 500m or 32Gi"
    assert (job.spec.run_policy.ttl_seconds_after_finished, job.spec.run_policy.suspend) == (5, False)
    assert read_job(manifest() | {"spec": None})[1].reason == "InvalidSpec"
    assert read_job(manifest())[1] is None


def test_the_defaults_of_a_newer_crd_fail_no_job():
    policy = {"ttlSecondsAfterFinished": 5, "later": True}
    newer = {"later": {}, "train": {"rounds": 9, "later": 1}, "runPolicy": policy}
    assert read_job(manifest(**newer)) == read_job(manifest(runPolicy={"ttlSecondsAfterFinished": 5}))
    refused, _ = read_job(manifest(**newer, resources={"cpu": "hunter2"}))
    assert refused.spec.run_policy.ttl_seconds_after_finished == 5
