"""The little that the operator remembers of a pod or a Service: a fiftieth of the whole object."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from xgbjob_api.job import ATTEMPT_LABEL
from xgbjob_api.lifecycle.observation import Replica, ReplicaState
from xgbjob_api.quantity import size_of
from xgbjob_operator.kube import Body
from xgbjob_operator.observed import pod_status
from xgbjob_operator.resources.consolidation import PINNED
from xgbjob_operator.resources.names import KUEUE_GROUP_LABEL, POOL_LABEL, WARM_UNTIL_ANNOTATION
from xgbjob_operator.resources.pods import GPU, SERVICE_IP_ANNOTATION

KUEUE_SIZE_ANNOTATION = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_RETRIABLE_ANNOTATION = "kueue.x-k8s.io/retriable-in-group"
KUEUE_MANAGED = "kueue.x-k8s.io/managed"
"""Both the label and the finalizer that Kueue's webhook gives a pod."""
KUEUE_GATE = "kueue.x-k8s.io/admission"
SIDECAR_DEADLINE = 1
"""The `activeDeadlineSeconds` by which the operator stops a pod in which only sidecars run."""


@dataclass(frozen=True, slots=True)
class KueueMembership:
    """A worker's membership of a Kueue pod group."""

    group: str
    size: str | None
    managed: bool
    """Kueue has taken charge of the pod."""
    gated: bool
    """Kueue has not let it be scheduled yet."""
    released: bool
    """It is deleted and Kueue is done with it. On a dead node, it stays in the API all the same."""
    counted: bool
    """Kueue still counts the pod, and would delete a replacement as one too many."""
    preempted: bool
    closed: bool
    """Kueue has been told that no replacement will come."""


@dataclass(frozen=True, slots=True)
class Pod:
    """One of a job's pods, or a warm one."""

    namespace: str
    uid: str
    replica: Replica
    node_is_lost: bool = False
    ip: str | None = None
    service_ip: str | None = None
    terminal: bool = False
    """All of its containers have stopped, so it holds no resources."""
    deleted_by: datetime | None = None
    """The end of its grace period, once it has been deleted."""
    gpus: int = 0
    """GPUs that it holds now."""
    cpus: float = 0
    """CPUs that its containers request, while it holds them."""
    memory_limit: float | None = None
    """Our container's, in bytes."""
    only_sidecars_run: bool = False
    """Our container has exited, and a sidecar keeps the pod alive."""
    pins: tuple[str, ...] = ()
    """The annotations by which it keeps an autoscaler from removing its node."""
    kueue: KueueMembership | None = None
    pool: str | None = None
    warm_until: datetime | None = None
    """Set while it waits in its pool."""
    version: str = field(default="", compare=False)

    @classmethod
    def read(cls, body: Body, container_state: Body | None = None) -> Self:
        metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
        replica, deadline = pod_status.replica(body, container_state), metadata.get("deletionTimestamp")
        terminal = status.get("phase") in ("Succeeded", "Failed")
        limits = pod_status.own_container(body).get("resources", {}).get("limits", {})
        requests = (each.get("resources", {}).get("requests", {}) for each in spec["containers"])
        holds = "nodeName" in spec and not terminal
        others = any("terminated" not in state for state in pod_status.container_states(body).values())
        ending = terminal or deadline or spec.get("activeDeadlineSeconds") == SIDECAR_DEADLINE
        annotations = metadata.get("annotations", {})
        warm_until = annotations.get(WARM_UNTIL_ANNOTATION)
        pins = tuple(key for key, value in PINNED.items() if annotations.get(key) == value)
        return cls(
            namespace=metadata["namespace"],
            uid=metadata["uid"],
            replica=replace(replica, node=spec.get("nodeName")),
            node_is_lost=pod_status.node_is_lost(body),
            ip=status.get("podIP"),
            service_ip=annotations.get(SERVICE_IP_ANNOTATION),
            terminal=terminal,
            deleted_by=datetime.fromisoformat(deadline) if deadline else None,
            gpus=int(limits.get(GPU, 0)) if holds else 0,
            cpus=sum(size_of(each.get("cpu")) for each in requests) if holds else 0,
            memory_limit=size_of(limits.get("memory")) or None,
            only_sidecars_run=replica.state is ReplicaState.EXITED and others and not ending,
            pins=() if terminal or deadline else pins,
            kueue=_kueue_membership(body),
            pool=metadata["labels"].get(POOL_LABEL),
            warm_until=datetime.fromisoformat(warm_until).astimezone(UTC) if warm_until else None,
            version=metadata["resourceVersion"],
        )


def _kueue_membership(pod: Body) -> KueueMembership | None:
    metadata = pod["metadata"]
    if KUEUE_GROUP_LABEL not in metadata["labels"]:
        return None
    annotations = metadata.get("annotations", {})
    managed, deleted = metadata["labels"].get(KUEUE_MANAGED) == "true", "deletionTimestamp" in metadata
    never_ran = deleted and "nodeName" not in pod["spec"]
    return KueueMembership(
        group=metadata["labels"][KUEUE_GROUP_LABEL],
        size=annotations.get(KUEUE_SIZE_ANNOTATION),
        managed=managed,
        gated={"name": KUEUE_GATE} in pod["spec"].get("schedulingGates", ()),
        released=managed and deleted and KUEUE_MANAGED not in metadata.get("finalizers", ()),
        counted=managed and not never_ran and pod.get("status", {}).get("phase") != "Failed",
        preempted=pod_status.condition(pod, pod_status.KUEUE_STOP) is not None,
        closed=annotations.get(KUEUE_RETRIABLE_ANNOTATION) == "false",
    )


@dataclass(frozen=True, slots=True)
class Service:
    """A job's Service."""

    uid: str
    ip: str
    attempt: str | None
    """The tracker that it selects."""

    @classmethod
    def read(cls, body: Body) -> Self:
        spec = body["spec"]
        return cls(body["metadata"]["uid"], spec["clusterIP"], spec.get("selector", {}).get(ATTEMPT_LABEL))
