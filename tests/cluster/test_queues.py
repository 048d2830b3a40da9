"""What queues, gang schedulers and autoscalers get to see. They do not run: the tests play their part."""

import json

import pytest

from tests.cluster.driver import until
from tests.cluster.faults import names, small

GATED = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
UNSCHEDULED = {"spec": {"schedulerName": "none"}}
KUEUE = "kueue.x-k8s.io"
MANAGED = {"metadata": {"labels": {f"{KUEUE}/managed": "true"}, "finalizers": [f"{KUEUE}/managed"]}}
"""With the gate, what Kueue's webhook adds to a pod."""


def any_object_crd(kind, group, version):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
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
    cluster.apply(any_object_crd("PodGroup", group, version))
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


def queued(template):
    """A job of two workers in a Kueue queue."""
    job = small(
        "queued",
        workers=2,
        template=template | MANAGED,
        trackerTemplate=UNSCHEDULED,
        runPolicy={"backoffLimit": 0},
    )
    job["metadata"]["labels"] = {f"{KUEUE}/queue-name": "gpus"}
    return job


def clean_up(namespace):
    namespace.attempt("delete", "xgbjob", "--all")
    for pod in names(namespace.list("pods")):
        namespace.attempt("patch", "pod", pod, "-p", '{"metadata": {"finalizers": null}}')
        namespace.attempt("delete", "pod", pod, "--force", "--wait=false")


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

    namespace.apply(queued(GATED))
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
        clean_up(namespace)


@pytest.fixture
def node(cluster):
    """The name of a node that has no kubelet."""
    cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "no-kubelet"}})
    yield "no-kubelet"
    cluster.kubectl("delete", "node", "no-kubelet")


def bind(namespace, pod, node):
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": node}}
    namespace.kubectl("create", "-f", "-", stdin=json.dumps(binding))


@pytest.mark.exclusive
def test_a_pod_that_no_kubelet_ends_is_failed_and_alone_replaced(namespace, node):
    def workers(restarts):
        status = namespace.wait("queued", lambda s: (s["restarts"], s["replicas"]) == (restarts, 2))
        return [namespace.get("pod", rank["pod"]) for rank in status["workers"]]

    namespace.apply(queued(UNSCHEDULED))
    try:
        stuck, other = workers(restarts=0)
        name = stuck["metadata"]["name"]
        bind(namespace, name, node)
        silent = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]
        patch = json.dumps({"status": {"phase": "Running", "conditions": silent}})
        namespace.kubectl("patch", "pod", name, "--subresource=status", "-p", patch)

        replacement, survivor = (pod["metadata"] for pod in workers(restarts=1))
        assert survivor["uid"] == other["metadata"]["uid"]
        assert (
            replacement["labels"][f"{KUEUE}/pod-group-name"] == survivor["labels"][f"{KUEUE}/pod-group-name"]
        )
        status = namespace.get("pod", name)["status"]
        assert (status["phase"], "Kueue" in status["message"]) == ("Failed", True)
    finally:
        clean_up(namespace)


@pytest.mark.exclusive
def test_the_status_says_why_kueue_admits_no_worker(cluster, namespace):
    kind = f"workloads.{KUEUE}"
    if cluster.get("crd", kind):
        pytest.skip("Kueue is installed")
    cluster.apply(any_object_crd("Workload", KUEUE, "v1beta1"))
    try:
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{kind}")
        namespace.apply(queued(GATED))
        namespace.wait("queued", lambda status: status["replicas"] == 2)
        group = namespace.pods("queued", "worker")[0]["metadata"]["labels"][f"{KUEUE}/pod-group-name"]
        cause = "resource ephemeral-storage unavailable in ClusterQueue"
        pending = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": cause}]}
        header = {"apiVersion": f"{KUEUE}/v1beta1", "kind": "Workload", "metadata": {"name": group}}
        namespace.apply(header | {"status": pending})
        assert namespace.wait("queued", lambda status: cause in status["message"])["reason"] == "Queued"
    finally:
        clean_up(namespace)
        cluster.kubectl("delete", "crd", kind)


@pytest.mark.exclusive
def test_a_pod_lets_karpenter_evict_it_once_its_node_is_drained(cluster, namespace, node):
    def is_pinned(role):
        return "karpenter.sh/do-not-disrupt" in namespace.pods("spot", role)[0]["metadata"]["annotations"]

    namespace.apply(small("spot", workers=1, template=UNSCHEDULED, trackerTemplate=UNSCHEDULED))
    try:
        bind(namespace, namespace.wait("spot", lambda s: s["replicas"] == 1)["workers"][0]["pod"], node)
        assert is_pinned("worker")
        cluster.kubectl(
            "label", "node", node, "node.kubernetes.io/exclude-from-external-load-balancers=karpenter"
        )
        until(lambda: not is_pinned("worker"), "the worker to lose its annotation")
        assert is_pinned("tracker")
    finally:
        clean_up(namespace)
