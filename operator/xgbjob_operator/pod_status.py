"""What a pod's status means for its job.

Only our own container counts, so that an injected sidecar neither hides an exit nor fakes one.
"""

import re
from datetime import datetime, timedelta

from xgbjob_api.job import ATTEMPT_LABEL, INDEX_LABEL, ROLE_LABEL
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.reasons import Reason
from xgbjob_operator.objects import Body
from xgbjob_operator.objects.scripts import AGENT, has_agent

SCRATCH_EXCEEDED = Reason.SCRATCH_EXCEEDED
KUEUE_STOP = "TerminationTarget"

_STOPPED_BY_KUBELET = (137, 143)
_VANISHED = ("Unknown", "ContainerStatusUnknown")
"""What the runtime and the kubelet say of a container whose end nobody saw. Its exit code is made up."""
_ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
_OVER_DISK_LIMIT = re.compile(r"Usage of EmptyDir volume|ephemeral (local )?storage (usage exceeds|limit)")
_DISRUPTIONS = {
    "PreemptionByScheduler": Reason.PREEMPTED,
    "DeletionByTaintManager": Reason.NODE_LOST,
    "DeletionByPodGC": Reason.NODE_LOST,
}


def replica(pod: Body) -> Replica:
    labels, status = pod["metadata"]["labels"], pod.get("status", {})
    replica_id = ReplicaId(
        Role(labels[ROLE_LABEL]), int(labels.get(INDEX_LABEL, 0)), int(labels[ATTEMPT_LABEL])
    )
    name = pod["metadata"]["name"]
    state = _own_state(pod, replica_id.role)
    ended, loss = state.get("terminated") or _failed_init(status), _loss(pod)
    vanished = ended and ended.get("reason") in _VANISHED
    if ended and not vanished and not (loss and _ended_by_loss(pod, ended)):
        limit = own_container(pod).get("resources", {}).get("limits", {}).get("memory")
        words = ended.get("message", "").strip() or None
        return Replica(
            replica_id, name, ReplicaState.EXITED, ended.get("reason"), words, ended["exitCode"], limit
        )
    if loss:
        return Replica(replica_id, name, ReplicaState.LOST, *loss)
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
        return Replica(replica_id, name, ReplicaState.RUNNING)
    if "nodeName" in pod["spec"]:
        return Replica(replica_id, name, ReplicaState.STARTING, *_holdup(status, state))
    return Replica(replica_id, name, ReplicaState.UNPLACED, *_why_unplaced(pod))


def _own_state(pod: Body, role: Role) -> Body:
    """A script's container exits with 0 once its agent has, so then the agent's exit is the one to tell."""
    states = container_states(pod)
    own = states.get(role.value, {})
    if not has_agent(pod):
        return own
    agent, ended = states.get(AGENT, {}), own.get("terminated")
    if ended and (ended["exitCode"] or ended.get("reason") == "OOMKilled"):
        return own
    return agent if "terminated" in agent or "waiting" not in own else own


def own_container(pod: Body) -> Body:
    role = pod["metadata"]["labels"][ROLE_LABEL]
    return next((container for container in pod["spec"]["containers"] if container["name"] == role), {})


def container_states(pod: Body) -> dict[str, Body]:
    return {
        each["name"]: each.get("state", {}) for each in pod.get("status", {}).get("containerStatuses", ())
    }


def condition(pod: Body, kind: str, status: str = "True") -> Body | None:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _failed_init(status: Body) -> Body | None:
    if status.get("phase") == "Failed":
        for init in status.get("initContainerStatuses", ()):
            ended = init.get("state", {}).get("terminated")
            if ended and ended["exitCode"]:
                return {
                    **ended,
                    "message": f"in the init container {init['name']}: {ended.get('message', '')}",
                }
    return None


def _loss(pod: Body) -> tuple[str, str | None] | None:
    """The reason and message, if the infrastructure has taken the pod or is about to."""
    status = pod.get("status", {})
    if status.get("reason") == "Evicted":
        message = status.get("message", "").strip()
        return SCRATCH_EXCEEDED if _OVER_DISK_LIMIT.search(message) else Reason.EVICTED, message
    if stop := condition(pod, KUEUE_STOP):
        return Reason.PREEMPTED, stop.get("message")
    if disruption := condition(pod, "DisruptionTarget"):
        return _DISRUPTIONS.get(disruption.get("reason", ""), Reason.EVICTED), disruption.get("message")
    if "deletionTimestamp" in pod["metadata"]:
        return Reason.DELETED, "its pod was deleted"
    if status.get("phase") == "Unknown" or status.get("reason") == "NodeLost" or _node_is_silent(pod):
        return Reason.NODE_LOST, f"the node {pod['spec'].get('nodeName')} does not answer"
    return None


def _node_is_silent(pod: Body) -> bool:
    """The node controller turns Ready off, and no kubelet is there to do the same to ContainersReady."""
    contradictory = condition(pod, "Ready", "False") and condition(pod, "ContainersReady")
    return bool(contradictory) and not pod["spec"].get("readinessGates")


def _ended_by_loss(pod: Body, ended: Body) -> bool:
    """False for a container that had exited by itself before its pod was taken."""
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


def _holdup(status: Body, own_state: Body) -> tuple[str | None, str | None]:
    states = [*(init.get("state", {}) for init in status.get("initContainerStatuses", ())), own_state]
    for waiting in (state.get("waiting", {}) for state in states):
        if waiting.get("reason") not in _ON_ITS_WAY:
            return waiting["reason"], waiting.get("message")
    return None, None


def _why_unplaced(pod: Body) -> tuple[str | None, str | None]:
    if gates := pod["spec"].get("schedulingGates"):
        return Reason.QUEUED, f"waits for {', '.join(gate['name'] for gate in gates)}"
    refusal = condition(pod, "PodScheduled", "False")
    if refusal is None:
        return None, None
    message = refusal.get("message", "")
    if "unbound immediate PersistentVolumeClaims" in message or "persistent volumes to bind" in message:
        volumes = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
        claims = " or ".join(volume["claimName"] for volume in volumes if volume)
        return (
            Reason.CLAIM_UNBOUND,
            f"no volume is bound to the claim {claims}: check its storage class and size",
        )
    return Reason.UNSCHEDULABLE, message
