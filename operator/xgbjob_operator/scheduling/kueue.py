"""Queues a job's workers as a Kueue pod group. Everything is derived from the pods, so nothing is stored.

A group has a fixed size and is admitted once. A single replacement joins it and keeps the admission.
Scaling, preemption, or the loss of a pod that succeeded ends it, and all workers queue again as a new one.

This rests on these rules of Kueue 0.19, all in pkg/controller/jobs/pod/pod_controller.go:

- `isPodRunnableOrSucceeded`: a pod counts until its phase is Failed, or it is deleted with no node. One that
  is stuck on a dead node counts for ever.
- `FindMatchingWorkloads`, `sortActivePods`: of more counted pods than the group's size, the gated and newest
  are deleted, which is the replacement. A pod that does not count keeps its finalizer until it is replaced.
- `Finished`: a Workload finishes, and frees its quota, once all pods have succeeded, or once one is marked as
  not retriable and every pod's phase is terminal.
- `IsActive` overlooks a stuck pod, but only so that an evicted Workload loses its quota. That Workload then
  queues again, and can be admitted again.
- `ReclaimablePods`: the quota of a pod that succeeded is given away.

So a stuck pod is given the phase Failed, as Kueue's own optional controller would do after a longer wait
(pkg/controller/failurerecovery/pod_termination_controller.go). Deleting it by force would mean taking Kueue's
finalizer, and a group with no pod left loses its admission (`Load`).
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from xgbjob_api.job import QUEUE_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body
from xgbjob_operator.observed.children import KUEUE_SIZE_ANNOTATION, Pod
from xgbjob_operator.resources import names

_PASSED_ON = (QUEUE_LABEL, "kueue.x-k8s.io/priority-class")
OVERDUE = timedelta(seconds=10)
"""How long after a pod's grace period a live kubelet may take to report that it has killed it."""


@dataclass(frozen=True)
class PodGroups:
    """The Kueue pod groups that a job's pods are in, by name."""

    pods: dict[str, list[Pod]]
    current: str | None
    """The group that new workers join."""

    @classmethod
    def of(cls, pods: list[Pod], size: int | None) -> Self:
        """Groups the pods. `size` is the workers that the job wants, or None if it wants none."""
        groups = defaultdict(list)
        for pod in pods:
            if pod.kueue:
                groups[pod.kueue.group].append(pod)
        usable = [name for name, group in groups.items() if _takes_replacements(group, size)]
        return cls(groups, max(usable, default=None))

    def replica(self, pod: Pod) -> Replica:
        """The pod's replica. One whose group has ended counts as lost, so it is replaced at no retry."""
        if pod.kueue is None or pod.kueue.group == self.current or pod.replica.gone:
            return pod.replica
        preempted = any(other.kueue and other.kueue.preempted for other in self.pods[pod.kueue.group])
        reason, what = (
            (Reason.PREEMPTED, "was preempted") if preempted else (Reason.REQUEUED, "has to be made anew")
        )
        return replace(
            pod.replica,
            state=ReplicaState.LOST,
            reason=reason,
            message=f"its Kueue pod group {what}",
            notice_seconds=0 if pod.replica.state is ReplicaState.RUNNING else None,  # It holds the quota.
        )

    @property
    def to_close(self) -> list[Pod]:
        """The pods of ended groups that do not say so yet. All must, since Kueue may let go of any one."""
        ended = (pod for name, group in self.pods.items() if name != self.current for pod in group)
        return [pod for pod in ended if pod.kueue and not pod.kueue.closed]

    def stuck(self, now: datetime) -> list[Pod]:
        """The deleted pods whose end Kueue waits for, and no kubelet will report."""
        return [
            pod for pod, due in self._terminating() if due <= now or pod.node_is_lost or not pod.replica.node
        ]

    def next_stuck_in(self, now: datetime) -> float | None:
        """Seconds until the next deleted pod is overdue. No event will say so."""
        return min(((due - now).total_seconds() for _, due in self._terminating() if now < due), default=None)

    def _terminating(self) -> list[tuple[Pod, datetime]]:
        """The deleted pods that Kueue takes for running, and when each is overdue."""
        return [
            (pod, pod.deleted_by + OVERDUE)
            for group in self.pods.values()
            for pod in group
            if pod.kueue and pod.kueue.managed and pod.deleted_by and not pod.terminal
        ]

    def blocks(self, replica_ids: list[ReplicaId]) -> Failure | None:
        """Why these replicas must wait: Kueue still counts a pod that one of them replaces."""
        wanted = {replica_id.name for replica_id in replica_ids}
        for pod in self.pods.get(self.current or "", ()):
            if pod.kueue and pod.kueue.counted and pod.replica.id.name in wanted:
                message = f"Kueue admits a replacement once {pod.replica.name} has stopped"
                return Failure(reason=Reason.QUEUED, message=message)
        return None

    def pod_template(self, job: XGBoostJob, replica_ids: list[ReplicaId]) -> Body:
        """The pod template that puts the workers among `replica_ids` in the current group, or a new one."""
        labels = job.metadata.labels or {}
        if QUEUE_LABEL not in labels:
            return {}
        size = len(job.spec.internal_workers)
        workers = [
            (replica_id.index, replica_id.attempt)
            for replica_id in replica_ids
            if replica_id.role is Role.WORKER
        ]
        group = self.current or f"{names.stem(job)}-{names.digest(f'{size}{workers}', 6)}"
        return {
            "metadata": {
                "labels": {key: labels[key] for key in _PASSED_ON if key in labels}
                | {names.KUEUE_GROUP_LABEL: group},
                "annotations": {KUEUE_SIZE_ANNOTATION: str(size)},
            }
        }


def _takes_replacements(group: list[Pod], size: int | None) -> bool:
    """Whether new workers can join a group. What is left of one on a dead node does not bring it back."""
    held = any(pod.kueue and not pod.kueue.released for pod in group)
    return held and not any(_ends_group(pod, size) for pod in group)


def _ends_group(pod: Pod, size: int | None) -> bool:
    kueue = pod.kueue
    if kueue is None or kueue.preempted or kueue.closed or kueue.size != str(size):
        return True
    return bool(kueue.counted and pod.terminal and pod.deleted_by)  # It succeeded, so its quota is gone.
