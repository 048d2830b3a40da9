"""Queues a job's workers as a Kueue pod group. Everything is derived from the pods, so nothing is stored.

A group has a fixed size and is admitted once. A single replacement joins it and keeps the admission.
Scaling, preemption, or a pod that Kueue will never stop counting ends it, and all workers queue again as a
new one.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from xgbjob_api.job import QUEUE_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body
from xgbjob_operator.observed.children import KUEUE_GROUP_LABEL, KUEUE_SIZE_ANNOTATION, Pod
from xgbjob_operator.resources import names

_PASSED_ON = (QUEUE_LABEL, "kueue.x-k8s.io/priority-class")


@dataclass(frozen=True)
class PodGroups:
    """The Kueue pod groups that a job's pods are in, by name."""

    pods: dict[str, list[Pod]]
    current: str | None
    """The group that new workers join."""

    @classmethod
    def of(cls, pods: list[Pod], size: int | None, now: datetime) -> Self:
        """Groups the pods. `size` is the workers that the job wants, or None if it wants none."""
        groups = defaultdict(list)
        for pod in pods:
            if pod.kueue:
                groups[pod.kueue.group].append(pod)
        usable = [name for name, group in groups.items() if all(_is_usable(pod, size, now) for pod in group)]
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
        """One pod of each ended group that Kueue has not been told about, and so still holds quota for."""
        ended = (group for name, group in self.pods.items() if name != self.current)
        return [group[0] for group in ended if not any(pod.kueue and pod.kueue.closed for pod in group)]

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
                | {KUEUE_GROUP_LABEL: group},
                "annotations": {KUEUE_SIZE_ANNOTATION: str(size)},
            }
        }


def _is_usable(pod: Pod, size: int | None, now: datetime) -> bool:
    """Whether this pod lets its group take replacements."""
    kueue = pod.kueue
    if kueue is None or kueue.preempted or kueue.closed or kueue.size != str(size):
        return False
    # Kueue goes on counting a deleted pod that succeeded, and one on a node that is gone.
    return not (kueue.counted and pod.deleted_by and (pod.terminal or pod.deleted_by < now))
