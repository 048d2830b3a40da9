"""Finds out which volume keeps a pod from starting. The kubelet says so in Events, and not in status."""

import random
import time
from dataclasses import dataclass, field, replace

from xgbjob_api.lifecycle.observation import Replica, ReplicaState
from xgbjob_api.reasons import Reason
from xgbjob_operator import kube
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.observed.children import Pod

CHECK_SECONDS = 5
"""The first wait before the Events are read. A pod that starts as usual causes no request."""
LONGEST_WAIT = 60
PODS_AT_ONCE = 4
"""What stops one of a job's pods is likely to stop the others."""
READS_A_SECOND = 5
"""For all jobs together, since each read has the API server go through all of a namespace's Events."""
_FAILURES = (Reason.FAILED_MOUNT, Reason.FAILED_ATTACH_VOLUME)
_HELD = (
    ". If the node that has it is dead, Kubernetes frees it once that Node is deleted, "
    "or tainted node.kubernetes.io/out-of-service"
)


@dataclass
class _Wait:
    """A job's pods that have nodes and no containers: since when, and what their Events last said."""

    since: float
    due: float
    failures: dict[str, Body] = field(default_factory=dict)
    """By the pod's name."""


class MountFailures:
    """Reads the Events of pods that are slow to start for no stated reason, ever less often."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._waits: dict[str, _Wait] = {}
        self._next_read = 0.0

    async def check(self, job: str, pods: list[Pod]) -> float | None:
        """Reads the Events if that is due. Returns the seconds until it is, or None if no pod waits."""
        waiting, now = [pod for pod in pods if _is_unexplained(pod.replica)], time.monotonic()
        if not waiting:
            self.forget(job)
            return None
        wait = self._waits.setdefault(job, _Wait(now, now + CHECK_SECONDS))
        if now < wait.due:
            return wait.due - now
        pause, pods = min(max((now - wait.since) / 4, CHECK_SECONDS), LONGEST_WAIT), waiting[:PODS_AT_ONCE]
        if now < self._next_read:
            pause *= random.uniform(0.5, 1)  # Or it would always come just after the same job.
        else:
            self._next_read = now + len(pods) / READS_A_SECOND
            found = {pod.replica.name: await self._failure(pod) for pod in pods}
            wait.failures = {name: event for name, event in found.items() if event}
        wait.due = now + pause
        return pause

    def explain(self, job: str, replica: Replica) -> Replica:
        """The replica, with the kubelet's reason and message if a volume holds it up."""
        event = self._waits[job].failures.get(replica.name) if job in self._waits else None
        if event is None or not _is_unexplained(replica):
            return replica
        message = event.get("message", "")
        advice = _HELD if message.startswith("Multi-Attach") else ""
        return replace(replica, reason=event["reason"], message=message + advice)

    def forget(self, job: str) -> None:
        self._waits.pop(job, None)

    async def _failure(self, pod: Pod) -> Body | None:
        """The pod's latest Event, if it tells of a volume. Any later one means that it got past that."""
        pages = self._api.pages(kube.EVENTS, pod.namespace, None, fields=f"involvedObject.uid={pod.uid}")
        try:
            events = [event async for page in pages for event in page["items"] if event.get("lastTimestamp")]
        except ApiError:  # An explanation must never hold up the job.
            return None
        latest = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]), default=None)
        return latest if latest and latest.get("reason") in _FAILURES else None


def _is_unexplained(replica: Replica) -> bool:
    return replica.state is ReplicaState.STARTING and replica.reason is None
