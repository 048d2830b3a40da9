"""A job that cannot run says why. These run side by side, and none may hold up another."""

import pytest

from tests.cluster.driver import until
from tests.cluster.faults import event_reasons, holding, small, worker_template


def mounting(**source):
    template = worker_template(volumeMounts=[{"name": "extra", "mountPath": "/extra"}])
    return {"spec": template["spec"] | {"volumes": [{"name": "extra", **source}]}}


NO_TRACKER = {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}
FILL_SCRATCH = "head -c 3000000 /dev/zero >/scratch/rows; trap 'exit 143' TERM; sleep 600 & wait"
CASES = {
    "too-big": ({"resources": {"cpu": 1000}}, "Pending", "Unschedulable", "Insufficient cpu"),
    "no-image": ({"image": "localhost/missing:1"}, "Pending", "ImagePullBackOff", "localhost/missing:1"),
    "no-class": (
        {"checkpoint": {"storageClassName": "none"}, "resources": {"cpu": 1000}},
        *("Pending", "ClaimUnbound", "no-class-checkpoints"),
    ),
    "no-claim": ({"checkpoint": {"claimName": "absent"}}, "Pending", "ClaimNotFound", "absent"),
    "no-secret": (
        {"envFrom": [{"secretRef": {"name": "keys"}}]},
        *("Pending", "CreateContainerConfigError", 'secret "keys" not found'),
    ),
    "no-volume": (
        {"template": mounting(configMap={"name": "settings"})},
        *("Pending", "FailedMount", 'configmap "settings" not found'),
    ),
    "no-template-claim": (
        {"template": mounting(persistentVolumeClaim={"claimName": "cache"})},
        *("Pending", "ClaimNotFound", "PersistentVolumeClaim cache"),
    ),
    "root": (
        {"template": {"spec": {"securityContext": {"runAsUser": 0}}}, "trackerTemplate": NO_TRACKER},
        *("Pending", "AdmissionRefused", "violates PodSecurity"),
    ),
    "misspelt": (
        {"template": {"spec": {"nodeSelecter": {}}}, "trackerTemplate": NO_TRACKER},
        *("Failed", "InvalidTemplate", "nodeSelecter"),
    ),
    "no-file": (
        {"data": {"train": "data/absent.csv", "label": "late"}},
        *("Failed", None, "absent.csv"),
    ),
    "no-memory": ({"resources": {"memory": "40Mi"}}, "Failed", "OOMKilled", "40Mi"),
    "no-disk": (
        {
            "resources": {"scratch": "1Mi"},
            "template": worker_template(command=["sh", "-c", FILL_SCRATCH]),
            "trackerTemplate": NO_TRACKER,
            "runPolicy": {"startupTimeoutSeconds": 3600},
        },
        *("Failed", "ScratchExceeded", "spec.resources.scratch"),
    ),
}


@pytest.fixture(scope="module")
def crowd(cluster):
    namespace = cluster.new_namespace()
    namespace.apply(*(small(name, **spec) for name, (spec, *_) in CASES.items()))
    yield namespace
    namespace.delete()


def test_a_job_goes_on_by_itself_once_its_claim_and_its_quota_are_there(crowd, namespace):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    namespace.apply(quota | {"spec": {"hard": {"pods": 0, "secrets": 1}}})
    until(lambda: namespace.get("quota", "few").get("status", {}).get("used"), "the quota to be counted")
    namespace.apply(small("patient", checkpoint={"claimName": "mine"}))

    assert (
        "few" in namespace.wait("patient", lambda status: status.get("reason") == "QuotaExceeded")["message"]
    )
    namespace.patch("quota", "few", {"spec": {"hard": {"pods": 2}}})
    namespace.wait("patient", lambda status: status.get("reason") == "ClaimNotFound")
    namespace.make_claim("mine")
    assert namespace.wait_phase("patient", "Succeeded")["output"].startswith("pvc://mine/")
    assert {"ClaimNotFound", "QuotaExceeded"} < set(event_reasons(namespace, "patient"))


@pytest.mark.parametrize("job", CASES)
def test_status_names_the_cause(crowd, job):
    _, phase, reason, words = CASES[job]

    def names_it(status):
        in_phase = status["phase"] == phase and reason in (None, status.get("reason"))
        return in_phase and words in status["message"]

    status = crowd.wait(job, names_it, f"{phase}, with the words {words!r}")
    assert status["restarts"] == 0
    if phase == "Failed":
        until(lambda: not holding(crowd.pods(job)), "its pods to end")
