"""What queues and gang schedulers get to see. Their controllers do not run: the tests play their part."""

import json

import pytest

from tests.cluster.driver import until
from tests.cluster.faults import names, small

GATED = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
KUEUE = "kueue.x-k8s.io"


def pod_group_crd(group, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"podgroups.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "scope": "Namespaced",
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.mark.parametrize(
    ("gang", "group", "version", "scheduler"),
    [
        ("volcano", "scheduling.volcano.sh", "v1beta1", "volcano"),
        ("coscheduling", "scheduling.x-k8s.io", "v1alpha1", "scheduler-plugins-scheduler"),
    ],
)
@pytest.mark.exclusive
def test_a_pod_group_follows_its_job(cluster, namespace, gang, group, version, scheduler):
    kind = f"podgroups.{group}"
    if cluster.get("crd", kind):
        pytest.skip(f"{gang} is installed")
    namespace.apply(small("gang", workers=2, scheduling={"gang": gang}, trackerTemplate=GATED))
    namespace.wait("gang", lambda status: status.get("reason") == "GangSchedulerMissing")
    cluster.apply(pod_group_crd(group, version))
    try:
        namespace.wait("gang", lambda status: status["replicas"] == 2)
        [pod_group] = namespace.list(kind)
        assert pod_group["spec"]["minMember"] == 2
        for pod in namespace.pods("gang", "worker"):
            assert pod["spec"]["schedulerName"] == scheduler
            marks = pod["metadata"]["labels"] | pod["metadata"]["annotations"]
            key = "scheduling.k8s.io/group-name" if gang == "volcano" else f"{group}/pod-group"
            assert marks[key] == pod_group["metadata"]["name"]

        namespace.kubectl("scale", "xgbjob/gang", "--replicas=1")
        until(lambda: namespace.list(kind)[0]["spec"]["minMember"] == 1, "the PodGroup to shrink")
        namespace.patch("xgbjob", "gang", {"spec": {"runPolicy": {"suspend": True}}})
        until(lambda: not namespace.list(kind), "the PodGroup to go")
    finally:
        cluster.kubectl("delete", "crd", kind)


def test_a_kueue_group_takes_a_replacement_and_is_made_anew_after_preemption_or_scaling(namespace):
    def group(restarts, size):
        """The name and the pods of the group that waits for admission."""
        status = namespace.wait(
            "queued", lambda status: (status["restarts"], status["replicas"]) == (restarts, size)
        )
        pods = [namespace.get("pod", rank["pod"])["metadata"] for rank in status["workers"]]
        [name] = {pod["labels"][f"{KUEUE}/pod-group-name"] for pod in pods}
        assert {pod["labels"][f"{KUEUE}/queue-name"] for pod in pods} == {"gpus"}
        assert {pod["annotations"][f"{KUEUE}/pod-group-total-count"] for pod in pods} == {str(size)}
        return name, [pod["name"] for pod in pods]

    def is_closed(name):
        pods = namespace.list("pods", f"{KUEUE}/pod-group-name={name}")
        return any(
            pod["metadata"]["annotations"].get(f"{KUEUE}/retriable-in-group") == "false" for pod in pods
        )

    template = GATED | {"metadata": {"finalizers": [f"{KUEUE}/managed"]}}
    job = small("queued", workers=2, template=template, trackerTemplate=GATED, runPolicy={"backoffLimit": 0})
    job["metadata"]["labels"] = {f"{KUEUE}/queue-name": "gpus"}
    namespace.apply(job)
    try:
        first, pods = group(restarts=0, size=2)
        assert KUEUE not in str(namespace.pods("queued", "tracker")[0]["metadata"]["labels"])

        namespace.kubectl("delete", "pod", pods[0], "--wait=false")
        same, mended = group(restarts=1, size=2)
        assert (same, mended[1], is_closed(first)) == (first, pods[1], False)

        stop = {"type": "TerminationTarget", "status": "True", "reason": "WorkloadEvictedDueToPreempted"}
        patch = json.dumps({"status": {"conditions": [stop]}})
        namespace.kubectl("patch", "pod", mended[0], "--subresource=status", "-p", patch)
        second, _ = group(restarts=2, size=2)
        until(lambda: is_closed(first), "the preempted group to be closed")

        namespace.kubectl("scale", "xgbjob/queued", "--replicas=3")
        third, _ = group(restarts=3, size=3)
        until(lambda: is_closed(second), "the smaller group to be closed")
        assert len({first, second, third}) == 3

        namespace.kubectl("delete", "xgbjob", "queued")
        until(lambda: is_closed(third), "the deleted job's group to be closed")
    finally:
        namespace.attempt("delete", "xgbjob", "queued")
        for pod in names(namespace.list("pods")):
            namespace.attempt("patch", "pod", pod, "-p", '{"metadata": {"finalizers": null}}')
