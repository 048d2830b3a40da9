"""What the operator's tests do to a cluster, and what they look at afterwards."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.brake import Brake
from tests.cluster.driver import CHART, OPERATOR, RELEASE, TIMEOUT, flights, run, until

ENDLESS = 1_000_000
GPU = "nvidia.com/gpu"


def small(name, rounds=5, **spec):
    """A job of one worker that asks for nothing, so that many fit on the node."""
    return flights(name, rounds=rounds, **{"workers": 1, "resources": {}} | spec)


def worker_template(**container):
    return {"spec": {"containers": [{"name": "worker", **container}]}}


def with_gpus(count):
    """The node's GPUs exist for the scheduler only, and a job that asked for them itself would fail."""
    return worker_template(resources={"limits": {GPU: count}})


def brake(namespace, job, round):
    """Makes the manifest's workers crawl from that round on, until the result is released."""
    return Brake(hook_folder(namespace, job), round)


def hook_folder(namespace, job):
    """Puts a folder on the PYTHONPATH of the manifest's workers, and returns where it is on this machine."""
    namespace.make_claim("brake")
    _mount_brake(job, persistentVolumeClaim={"claimName": "brake"})
    (folder := namespace.path("pvc://brake")).mkdir(parents=True, exist_ok=True)
    return folder


def endless(namespace, job):
    """The manifest, as a job that never ends. It soon crawls, and so leaves the CPUs to the other tests."""
    with tempfile.TemporaryDirectory() as folder:
        namespace.kubectl("create", "configmap", "brake", "--from-file", Brake(Path(folder), 5).folder)
    _mount_brake(job, configMap={"name": "brake"})
    job["spec"]["train"]["rounds"] = ENDLESS
    return job


def _mount_brake(job, **source):
    pod = job["spec"].setdefault("template", worker_template())["spec"]
    pod["volumes"] = [{"name": "brake", **source}]
    pod["containers"][0] |= {
        "env": [{"name": "PYTHONPATH", "value": "/brake"}],
        "volumeMounts": [{"name": "brake", "mountPath": "/brake"}],
    }


def worker_image(cluster):
    arguments = cluster.get("deployment", OPERATOR)["spec"]["template"]["spec"]["containers"][0]["args"]
    return next(each for each in arguments if each.startswith("--cpu-image=")).partition("=")[2]


def names(objects):
    return {each["metadata"]["name"] for each in objects}


def holding(pods):
    """The pods that take up room on a node."""
    return [
        pod for pod in pods if "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running")
    ]


def event_reasons(namespace, job):
    events = namespace.list("events")
    return [event["reason"] for event in events if event["involvedObject"]["name"] == job]


def wait_working(namespace, job, restarts=0, ranks=None):
    """Until all current workers boost."""

    def working(status):
        loaded = [rank for rank in status.get("workers", []) if "rows" in rank]
        begun = status.get("progress", {}).get("round", 0) > 0 and ranks in (None, len(loaded))
        return begun and (status["phase"], status.get("reason"), status["restarts"]) == (
            "Running",
            None,
            restarts,
        )

    return namespace.wait(job, working, f"work after {restarts} restarts")


def evict(namespace, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{namespace.name}/pods/{pod}/eviction"
    namespace.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))


def send_signal(cluster, pod, signal):
    """To all processes of the pod's first container. From inside, its first process could not be hit."""
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    cluster.control("enter", "ctr", "-n", "k8s.io", "task", "kill", "--all", "--signal", signal, container)


def operator_pods(cluster):
    selector = cluster.get("deployment", OPERATOR)["spec"]["selector"]["matchLabels"]
    return cluster.list("pods", ",".join(f"{key}={value}" for key, value in selector.items()))


def _require_exclusive():
    assert "PYTEST_XDIST_WORKER" not in os.environ, "mark the test `exclusive`: it changes the operator"


def install(cluster, chart=CHART, values=None):
    """Installs or upgrades the release, with just these values, and waits for its leader."""
    _require_exclusive()
    command = ("helm", "-n", cluster.name, "upgrade", "--install", RELEASE, chart, "-f", "-")
    run(*command, stdin=json.dumps(values), env=cluster.env)
    await_rollout(cluster)


def uninstall(cluster):
    """Helm's own `--wait` now and then fails on a Deployment that is still on its way out."""
    _require_exclusive()
    cluster.helm("uninstall", RELEASE)
    until(lambda: not cluster.list("pods", f"app.kubernetes.io/instance={RELEASE}"), "the operator to go")


def await_rollout(cluster):
    def a_new_pod_leads():
        pod = (leader := cluster.leader()) and cluster.get("pod", leader)
        return pod and "deletionTimestamp" not in pod["metadata"]

    cluster.kubectl("rollout", "status", "deployment", OPERATOR, f"--timeout={TIMEOUT}s")
    until(a_new_pod_leads, "one of the new pods to lead")


@contextlib.contextmanager
def replicas(cluster, count):
    def scale(count):
        cluster.kubectl("scale", "deployment", OPERATOR, f"--replicas={count}")
        cluster.kubectl("rollout", "status", "deployment", OPERATOR, "--timeout=3m")
        until(lambda: len(operator_pods(cluster)) == count, f"{count} replicas of the operator")

    _require_exclusive()
    before = cluster.get("deployment", OPERATOR)["spec"]["replicas"]
    try:
        scale(count)
        yield
    finally:
        scale(before)


def samples(page, name, **labels):
    families = text_string_to_metric_families(page)
    found = (sample for family in families for sample in family.samples if sample.name == name)
    return [sample for sample in found if labels.items() <= sample.labels.items()]
