"""Jobs in a namespace with a LimitRange and a quota."""

import json

from tests.cluster import faults
from tests.cluster.driver import until
from tests.unit.operator.builders import TRACKER, WORKER, built, job
from tests.unit.operator.test_limits import SAGEMAKER
from xgbjob_api.limits import fit

LIMITS = [
    {
        "type": "Container",
        "min": {"cpu": "120m"},
        "default": {"cpu": "200m", "memory": "128Mi", "ephemeral-storage": "10Mi"},
        "max": {"cpu": "1"},
        "maxLimitRequestRatio": {"cpu": "4", "memory": "1500m"},
    },
    {"type": "Pod", "max": {"memory": "900Mi"}},
]
RESOURCES = {"cpu": "500m", "memory": "512Mi", "scratch": "100Mi"}


def test_jobs_run_under_defaults_below_their_requests_and_one_over_the_maximum_says_so(namespace):
    header = {"apiVersion": "v1", "metadata": {"name": "team"}}
    namespace.apply(
        header | {"kind": "LimitRange", "spec": {"limits": LIMITS}},
        header | {"kind": "ResourceQuota", "spec": {"hard": {"limits.cpu": "9", "limits.memory": "9Gi"}}},
    )
    until(lambda: namespace.get("quota", "team").get("status"), "the quota to count")
    fits = faults.small("fits", resources=RESOURCES)
    fits["metadata"]["labels"] = {"team": "risk"}
    namespace.apply(fits, faults.small("big", resources={"cpu": 2}))

    # Meanwhile the API server judges a script's pod, which has three containers.
    script = job(resources=RESOURCES, **SAGEMAKER)
    pods = [
        fit(built(script, each), namespace.list("limits"), namespace.list("quota"))
        for each in (WORKER, TRACKER)
    ]
    items = [pod | {"metadata": {"name": pod["metadata"]["name"]}} for pod in pods]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=listed)

    waiting = namespace.wait("big", lambda status: status.get("reason") == "AdmissionRefused", "a refusal")
    assert "the LimitRange team allows 1 at most" in waiting["message"]
    assert namespace.wait_phase("fits", "Succeeded")["restarts"] == 0
    labelled = namespace.list("secrets,networkpolicies,pvc", "team=risk")
    assert {each["kind"] for each in labelled} == {"Secret", "NetworkPolicy", "PersistentVolumeClaim"}
