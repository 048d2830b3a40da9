"""Finds out why Kueue has not admitted a job's workers. It says so on the Workload, and not on the pods.

Workloads are read and not watched, since most clusters have no such type and each holds whole pod specs.
"""

import contextlib
import time
from dataclasses import dataclass, replace

from xgbjob_api.lifecycle.observation import Replica
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body, ResourceType
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.observed import pod_status
from xgbjob_operator.scheduling.kueue import PodGroups

CHECK_SECONDS = 2
"""The first wait before the Workload is read. A group that is admitted at once causes no request."""
LONGEST_WAIT = 60
_WORKLOADS = [ResourceType(f"kueue.x-k8s.io/{version}", "workloads") for version in ("v1beta2", "v1beta1")]
_NO_DISK_QUOTA = "resource ephemeral-storage unavailable in ClusterQueue"
"""From `findFlavorForPodSets` in Kueue's pkg/scheduler/flavorassigner/flavorassigner.go."""
_DISK_ADVICE = (
    "Waiting will not help: resources.scratch requests ephemeral-storage, which the ClusterQueue does not "
    "cover. Have it covered, add it to Kueue's resources.excludeResourcePrefixes, or remove resources.scratch"
)


@dataclass
class _Wait:
    """A group that has gated pods: since when, and what its Workload last said."""

    group: str
    since: float
    due: float
    message: str | None = None


class PendingWorkloads:
    """Reads the Workloads of groups that wait for admission, ever less often."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._waits: dict[str, _Wait] = {}

    async def check(self, job: str, groups: PodGroups) -> float | None:
        """Reads the Workload if that is due. Returns the seconds until it is, or None if no pod waits."""
        pods, now = groups.pods.get(groups.current or "", ()), time.monotonic()
        gated = next((pod for pod in pods if pod.kueue and pod.kueue.gated and not pod.deleted_by), None)
        if gated is None or groups.current is None:
            self.forget(job)
            return None
        wait = self._waits.get(job)
        if wait is None or wait.group != groups.current:
            wait = self._waits[job] = _Wait(groups.current, now, now + CHECK_SECONDS)
        if wait.due <= now:
            wait.due = now + min(max((now - wait.since) / 4, CHECK_SECONDS), LONGEST_WAIT)
            with contextlib.suppress(ApiError):  # An explanation must never hold up the job.
                workload = await self._read(gated.namespace, wait.group)
                wait.message = _why_pending(workload) if workload else None
        return wait.due - now

    def explain(self, job: str, replica: Replica) -> Replica:
        """The replica, with Kueue's message if that is what it waits for."""
        wait = self._waits.get(job)
        if wait is None or not wait.message or replica.reason != Reason.QUEUED:
            return replica
        return replace(replica, message=f"Kueue has not admitted the Workload {wait.group}: {wait.message}")

    def forget(self, job: str) -> None:
        self._waits.pop(job, None)

    async def _read(self, namespace: str, name: str) -> Body | None:
        for resource in _WORKLOADS:
            if workload := await self._api.get(resource, namespace, name):
                return workload
        return None


def _why_pending(workload: Body) -> str:
    """Why a Workload has no quota, or else which of its admission checks are not ready."""
    if unreserved := pod_status.condition(workload, "QuotaReserved", "False"):
        message = str(unreserved.get("message", ""))
        return f"{message}. {_DISK_ADVICE}" if _NO_DISK_QUOTA in message else message
    checks = workload.get("status", {}).get("admissionChecks", ())
    return "; ".join(
        f"the admission check {check['name']} is {check['state']}. {check.get('message', '')}".rstrip(". ")
        for check in checks
        if check["state"] != "Ready"
    )
