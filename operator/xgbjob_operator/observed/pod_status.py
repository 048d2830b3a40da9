"""Reads a pod's status as the state of a replica.

Only our own container counts, so that an injected sidecar neither hides an exit nor fakes one.
"""

import re
from datetime import datetime, timedelta

from xgbjob_api.job import ATTEMPT_LABEL, INDEX_LABEL, ROLE_LABEL
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.protocol.launch import GRACE_SECONDS
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body

KUEUE_STOP = "TerminationTarget"

_STOPPED_BY_KUBELET = (137, 143)
_VANISHED = ("Unknown", "ContainerStatusUnknown")
"""What the runtime and the kubelet say of a container whose end nobody saw. Its exit code is made up."""
_STARTING_NORMALLY = (None, "ContainerCreating", "PodInitializing")
_OVER_DISK_LIMIT = re.compile(r"Usage of EmptyDir volume|ephemeral (local )?storage (usage exceeds|limit)")
_MISSING_CLAIM = re.compile(r'persistentvolumeclaim "([^"]+)" not found')
_DISRUPTIONS = {
    "PreemptionByScheduler": Reason.PREEMPTED,
    "DeletionByTaintManager": Reason.NODE_LOST,
    "DeletionByPodGC": Reason.NODE_LOST,
}


def replica(pod: Body, state: Body | None = None) -> Replica:
    """The replica that a pod is. `state` is the container state that counts: by default, its role's."""
    labels, status = pod["metadata"]["labels"], pod.get("status", {})
    replica_id = ReplicaId(
        Role(labels[ROLE_LABEL]), int(labels.get(INDEX_LABEL, 0)), int(labels[ATTEMPT_LABEL])
    )
    name = pod["metadata"]["name"]
    if state is None:
        state = container_states(pod).get(replica_id.role.value, {})
    ended, disruption = state.get("terminated") or _failed_init(status), _disruption(pod)
    limit = own_container(pod).get("resources", {}).get("limits", {}).get("memory")
    vanished = ended and ended.get("reason") in _VANISHED
    if ended and not vanished and not (disruption and _ended_by_disruption(pod, ended)):
        message = ended.get("message", "").strip() or None
        return Replica(
            replica_id, name, ReplicaState.EXITED, ended.get("reason"), message, ended["exitCode"], limit
        )
    if disruption:
        notice = _grace_seconds(pod) if "running" in state and not node_is_lost(pod) else None
        return Replica(replica_id, name, ReplicaState.LOST, *disruption, notice_seconds=notice)
    if vanished and not status.get("reason"):
        return Replica(
            replica_id,
            name,
            ReplicaState.LOST,
            Reason.NODE_LOST,
            f"the node {pod['spec'].get('nodeName')} restarted",
        )
    if vanished or status.get("phase") == "Failed":
        return Replica(
            replica_id,
            name,
            ReplicaState.LOST,
            Reason.REJECTED,
            status.get("message") or status.get("reason"),
        )
    if "running" in state:
        return Replica(replica_id, name, ReplicaState.RUNNING, memory_limit=limit)
    if "nodeName" in pod["spec"]:
        return Replica(replica_id, name, ReplicaState.STARTING, *_why_waiting(status, state))
    return Replica(replica_id, name, ReplicaState.UNPLACED, *_why_unplaced(pod))


def own_container(pod: Body) -> Body:
    """The container that is named after the pod's role."""
    role = pod["metadata"]["labels"][ROLE_LABEL]
    return next((container for container in pod["spec"]["containers"] if container["name"] == role), {})


def container_states(pod: Body) -> dict[str, Body]:
    return {
        each["name"]: each.get("state", {}) for each in pod.get("status", {}).get("containerStatuses", ())
    }


def condition(pod: Body, kind: str, status: str = "True") -> Body | None:
    """The pod's condition of this type, if it has this status."""
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _failed_init(status: Body) -> Body | None:
    """How an init container ended, if that failed the pod."""
    if status.get("phase") == "Failed":
        for init in status.get("initContainerStatuses", ()):
            ended = init.get("state", {}).get("terminated")
            if ended and ended["exitCode"]:
                return {
                    **ended,
                    "message": f"in the init container {init['name']}: {ended.get('message', '')}",
                }
    return None


def _disruption(pod: Body) -> tuple[str, str | None] | None:
    """The reason and message, if the infrastructure has taken the pod or is about to."""
    status = pod.get("status", {})
    if status.get("reason") == "Evicted":
        message = status.get("message", "").strip()
        return Reason.SCRATCH_EXCEEDED if _OVER_DISK_LIMIT.search(message) else Reason.EVICTED, message
    if stop := condition(pod, KUEUE_STOP):
        return Reason.PREEMPTED, stop.get("message")
    if target := condition(pod, "DisruptionTarget"):
        return _DISRUPTIONS.get(target.get("reason", ""), Reason.EVICTED), target.get("message")
    if "deletionTimestamp" in pod["metadata"]:
        return Reason.DELETED, "its pod was deleted"
    if node_is_lost(pod):
        return Reason.NODE_LOST, f"the node {pod['spec'].get('nodeName')} does not answer"
    return None


def _grace_seconds(pod: Body) -> int:
    """The time between SIGTERM and SIGKILL: what its deletion gives it, or else what it asks for."""
    asked = pod["spec"].get("terminationGracePeriodSeconds", GRACE_SECONDS)
    return int(pod["metadata"].get("deletionGracePeriodSeconds", asked))


def node_is_lost(pod: Body) -> bool:
    status = pod.get("status", {})
    return status.get("phase") == "Unknown" or status.get("reason") == "NodeLost" or _node_is_silent(pod)


def _node_is_silent(pod: Body) -> bool:
    """Whether the node controller has turned Ready off, with no kubelet to do that to ContainersReady."""
    contradictory = condition(pod, "Ready", "False") and condition(pod, "ContainersReady")
    return bool(contradictory) and not pod["spec"].get("readinessGates")


def _ended_by_disruption(pod: Body, ended: Body) -> bool:
    """Whether the disruption ended the container, which had otherwise exited by itself before it."""
    if ended.get("reason") == "OOMKilled":
        return False
    if ended["exitCode"] in _STOPPED_BY_KUBELET or pod["status"].get("reason") == "Evicted":
        return True
    marks = (condition(pod, kind) or {} for kind in ("DisruptionTarget", KUEUE_STOP))
    taken = [datetime.fromisoformat(when) for mark in marks if (when := mark.get("lastTransitionTime"))]
    if deadline := pod["metadata"].get("deletionTimestamp"):
        grace = timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))
        taken.append(datetime.fromisoformat(deadline) - grace)
    finished = ended.get("finishedAt")
    return not finished or any(moment < datetime.fromisoformat(finished) for moment in taken)


def _why_waiting(status: Body, own_state: Body) -> tuple[str | None, str | None]:
    """The kubelet's reason and message for a container that cannot start, such as `ErrImagePull`."""
    states = [*(init.get("state", {}) for init in status.get("initContainerStatuses", ())), own_state]
    for waiting in (state.get("waiting", {}) for state in states):
        if waiting.get("reason") not in _STARTING_NORMALLY:
            return waiting["reason"], waiting.get("message")
    return None, None


def _why_unplaced(pod: Body) -> tuple[str | None, str | None]:
    """The reason and message for a pod that has no node."""
    if gates := pod["spec"].get("schedulingGates"):
        return Reason.QUEUED, f"waits for {', '.join(gate['name'] for gate in gates)}"
    unscheduled = condition(pod, "PodScheduled", "False")
    if unscheduled is None:
        return None, None
    message = unscheduled.get("message", "")
    if missing := _MISSING_CLAIM.search(message):
        return Reason.CLAIM_NOT_FOUND, f"there is no PersistentVolumeClaim {missing[1]} in the namespace"
    if "unbound immediate PersistentVolumeClaims" in message or "persistent volumes to bind" in message:
        volumes = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
        claims = " or ".join(volume["claimName"] for volume in volumes if volume)
        return (
            Reason.CLAIM_UNBOUND,
            f"no volume is bound to the claim {claims}: check its storage class and size",
        )
    return Reason.UNSCHEDULABLE, message
