"""A model of Kueue's pod groups with one ClusterQueue, over the API server in memory.

Each rule names the function of Kueue 0.19 that it follows, in pkg/controller/jobs/pod unless it says
otherwise. All workers have one shape, and quota is counted in pods.
"""

from datetime import UTC, datetime, timedelta

from tests.unit.operator.api_server import ApiServer, merged

PREFIX = "kueue.x-k8s.io"
GROUP, SIZE, MANAGED = f"{PREFIX}/pod-group-name", f"{PREFIX}/pod-group-total-count", f"{PREFIX}/managed"


def name(pod):
    return pod["metadata"]["name"]


def phase(pod):
    return pod.get("status", {}).get("phase", "Pending")


def is_terminal(pod):
    return phase(pod) in ("Succeeded", "Failed")


def is_deleted(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_gated(pod):
    return bool(pod["spec"].get("schedulingGates"))


def is_held(pod):
    return bool(pod["metadata"].get("finalizers"))


def counts(pod):
    """`isPodRunnableOrSucceeded`."""
    return phase(pod) != "Failed" and ("nodeName" in pod["spec"] or not is_deleted(pod))


class Kueue:
    """Also gives the server graceful deletion and finalizers. `step` reconciles every group once."""

    def __init__(self, server, quota):
        self.server, self.quota, self.covered = server, quota, {"cpu", "memory", "nvidia.com/gpu"}
        self.grace = timedelta(minutes=10)
        self.excess, self.admissions, self.stopped = [], [], set()
        """The pods deleted as excess, the groups as they were admitted, and the pods that a kubelet ended."""
        self._evicted = set()
        server.mutate, server.delete = self._webhook, self.delete

    @property
    def unfinished(self):
        """The names of the Workloads that hold quota or wait for it."""
        return [name(each) for each in self.server.all("workloads") if not each["status"].get("finished")]

    def _webhook(self, plural, body):
        """`PodWebhook.Default`."""
        if plural != "pods" or f"{PREFIX}/queue-name" not in body["metadata"]["labels"]:
            return body
        metadata = {"labels": {MANAGED: "true"}, "finalizers": [MANAGED]}
        gates = [{"name": f"{PREFIX}/admission"}]
        return merged(body, {"metadata": metadata, "spec": {"schedulingGates": gates}})

    def delete(self, plural, key):
        body = self.server.objects[plural, key]
        if plural != "pods":
            return ApiServer.delete(self.server, plural, key)
        if is_deleted(body):
            return body
        if "nodeName" not in body["spec"] or is_terminal(body):
            self.stopped.add(key)
        deadline = datetime.now(UTC) + self.grace
        return self.server.change(plural, key, {"metadata": {"deletionTimestamp": deadline.isoformat()}})

    def preempt(self):
        self._evicted |= {each for each in self.unfinished if self._is_admitted(each)}

    def step(self):
        for pod in self.server.all("pods"):
            if is_deleted(pod) and name(pod) in self.stopped and not is_held(pod):
                self.server.remove("pods", name(pod))
        groups = {name(each): [] for each in self.server.all("workloads")}
        for pod in self.server.all("pods"):
            if group := pod["metadata"]["labels"].get(GROUP):
                groups.setdefault(group, []).append(pod)
        for group, pods in groups.items():
            self._reconcile(group, pods)

    def _reconcile(self, group, pods):
        """`ReconcileGenericJob`, in pkg/controller/jobframework."""
        exists = ("workloads", group) in self.server.objects
        if not pods:  # `Load`
            self.server.remove("workloads", group)
            return
        size = int(pods[0]["metadata"]["annotations"][SIZE])
        kept = self._trim(pods, size) if exists else pods
        if self._is_finished(kept, size) or (exists and group not in self.unfinished):
            self._finalize(pods)
            if exists:
                self._set(group, finished=True, pods=0)
        elif not exists:  # `ConstructComposableWorkload`
            self._finalize(pod for pod in pods if not counts(pod))
            if sum(map(counts, pods)) >= size:
                header = {"apiVersion": f"{PREFIX}/v1beta2", "kind": "Workload"}
                self.server.add(header | {"metadata": {"name": group}, "status": {"pods": 0}})
        elif group in self._evicted:
            self._stop(group, kept)
        elif self._is_admitted(group):  # `Run`
            for pod in filter(is_gated, kept):
                self.server.change("pods", name(pod), {"spec": {"schedulingGates": None}})
        else:
            self._admit(group, pods[0], size)

    def _trim(self, pods, size):
        """`FindMatchingWorkloads`: drops excess pods and replaced ones, and returns the rest."""
        active = sorted(filter(counts, pods), key=lambda pod: (not is_held(pod), is_gated(pod)))
        inactive = sorted((pod for pod in reversed(pods) if not counts(pod)), key=lambda p: not is_held(p))
        absent = max(0, size - len(active))
        self._finalize(active[size:] + inactive[absent:])
        for pod in active[size:]:
            self.excess.append(name(pod))
            self.delete("pods", name(pod))
        return active[:size] + inactive[:absent]

    def _is_finished(self, pods, size):
        """`Finished`."""
        closed = any(
            p["metadata"]["annotations"].get(f"{PREFIX}/retriable-in-group") == "false" for p in pods
        )
        return sum(phase(pod) == "Succeeded" for pod in pods) == size or (
            closed and all(map(is_terminal, pods))
        )

    def _stop(self, group, pods):
        """`Stop`, and then `IsActive`, which overlooks a pod that is long overdue. The Workload requeues."""
        condition = {"type": "TerminationTarget", "status": "True", "message": "Preempted"}
        for pod in pods:
            if not (is_deleted(pod) or is_terminal(pod) or is_gated(pod)):
                conditions = [*pod.get("status", {}).get("conditions", ()), condition]
                self.server.change("pods", name(pod), {"status": {"conditions": conditions}})
                self.delete("pods", name(pod))
        deadlines = (p["metadata"].get("deletionTimestamp") for p in pods if phase(p) == "Running")
        if all(each and datetime.fromisoformat(each) < datetime.now(UTC) for each in deadlines):
            self._evicted.remove(group)
            self._set(group, pods=0)

    def _admit(self, group, pod, size):
        """`findFlavorForPodSets`, in pkg/scheduler/flavorassigner."""
        free = self.quota - sum(each["status"]["pods"] for each in self.server.all("workloads"))
        uncovered = set(pod["spec"]["containers"][0]["resources"]["requests"]) - self.covered
        if uncovered or free < size:
            cause = f"resource {min(uncovered)} unavailable in ClusterQueue" if uncovered else "insufficient"
            message = f"couldn't assign flavors to pod set 3f2a: {cause}"
            self._set(group, conditions=[{"type": "QuotaReserved", "status": "False", "message": message}])
        else:
            self.admissions.append(group)
            self._set(group, pods=size, conditions=[{"type": "QuotaReserved", "status": "True"}])

    def _is_admitted(self, group):
        return self.server.objects["workloads", group]["status"]["pods"] > 0

    def _set(self, group, **status):
        self.server.change("workloads", group, {"status": status})

    def _finalize(self, pods):
        for pod in filter(is_held, pods):
            self.server.change("pods", name(pod), {"metadata": {"finalizers": None}})
