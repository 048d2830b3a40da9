"""The spot nodes beside node-1, and jobs that run on them. No other job tolerates their taint."""

from tests.cluster import faults
from tests.cluster.driver import TIMEOUT, flights, run, until

NAMES = ("node-2", "node-3")
ROUNDS = 250


class SpotNodes:
    """Starts, stops and partitions the nodes. Leaving it removes them."""

    def __init__(self, cluster):
        self._cluster = cluster

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in NAMES:
            self.remove(name)

    def add(self, *names):
        """Returns once pods can be placed there. A node that was killed boots with its old disk."""
        for name in names:
            self._cluster.control("node", "add", name)
        until(lambda: all(map(self._is_open, names)), f"{names} to take pods")

    def kill(self, name):
        self._cluster.control("node", "kill", name)

    def cut(self, name, peer):
        self._cluster.control("node", "cut", name, peer)

    def mend(self, name):
        self._cluster.control("node", "mend", name)

    def remove(self, name):
        """Its pods go too, which Kubernetes would take a minute to see to."""
        self._cluster.control("node", "remove", name)
        there = ("--all-namespaces", f"--field-selector=spec.nodeName={name}")
        run("kubectl", "delete", "pods", *there, "--force", "--wait=false", env=self._cluster.env)

    def drain(self, name, *options):
        self._cluster.kubectl("drain", name, "--delete-emptydir-data", f"--timeout={TIMEOUT}s", *options)

    def put_out_of_service(self, name):
        self._cluster.kubectl("taint", "node", name, "node.kubernetes.io/out-of-service=dead:NoExecute")

    def runs(self, pod):
        """Whether its node runs its container, whatever the API server believes."""
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        ctr = ("node", "enter", pod["spec"]["nodeName"], "ctr", "-n", "k8s.io")
        tasks = map(str.split, self._cluster.control(*ctr, "tasks", "ls").splitlines())
        return any((task[0], task[-1]) == (container, "RUNNING") for task in tasks)

    def _is_open(self, name):
        node = self._cluster.get("node", name)
        taints = [taint["key"] for taint in node["spec"]["taints"]]
        return taints == ["spot"] and node["status"]["allocatable"].get(faults.GPU) == "2"


def sampled(name, workers=2, **spec):
    """A job that any crash fails, and whose trees depend on every round's seed."""
    spec["runPolicy"] = {"backoffLimit": 0} | spec.get("runPolicy", {})
    job = flights(name, rounds=ROUNDS, workers=workers, **spec)
    cheap = {"max_depth": 2, "eval_metric": "logloss"}
    job["spec"]["train"]["params"] |= cheap | {"subsample": 0.8, "colsample_bytree": 0.8}
    return job


def on_spot(*, prefer=None, gpus=None, worker=True):
    """A template for pods that run on spot nodes only. Each of those has two GPUs."""
    template = faults.with_gpus(gpus) if gpus else faults.worker_template() if worker else {"spec": {}}
    template["spec"] |= {"nodeSelector": {"spot": "true"}, "tolerations": [{"key": "spot", "value": "true"}]}
    if prefer:
        there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [prefer]}]}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": there}]}
        template["spec"]["affinity"] = {"nodeAffinity": preferred}
    return template


def spread():
    """A template that spreads a job's first workers over the spot nodes. A replacement may go to any."""
    template = on_spot()
    template["spec"]["topologySpreadConstraints"] = [
        {
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"xgbjob.dev/role": "worker"}},
            "matchLabelKeys": ["xgbjob.dev/uid", "xgbjob.dev/attempt"],
        }
    ]
    return template


def tracker_on_disk(namespace, node):
    """The fields of a job whose tracker starts on that node, with a volume like a cloud disk."""
    name = f"disk-{namespace.name}"
    (folder := namespace.kubeconfig.parent / "volumes" / name).mkdir()
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    source = {"driver": "xgbjob.dev/disk", "options": {"folder": str(folder)}}
    volume = shared | {"capacity": {"storage": "1Gi"}, "flexVolume": source}
    claim = shared | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    namespace.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}, "spec": claim},
    )
    return {"checkpoint": {"claimName": "disk"}, "trackerTemplate": on_spot(prefer=node, worker=False)}


def placement(namespace, status):
    """The node of each of the job's current pods, by the pod's name. The tracker comes first."""
    nodes = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in namespace.list("pods")}
    return {replica["pod"]: nodes[replica["pod"]] for replica in (status["tracker"], *status["workers"])}


def wait_recovered(namespace, job, before):
    """Until all workers boost again, after some loss since the status `before`."""

    def recovered(status):
        at_work = (status["phase"], status.get("reason")) == ("Running", None)
        further = status["progress"]["round"] > before["progress"]["round"]
        return at_work and further and status["restarts"] > before["restarts"]

    return namespace.wait(job, recovered, "work after a loss")


def wait_reason(namespace, job, reason):
    return namespace.wait(job, lambda status: status.get("reason") == reason, reason)
