"""Keeps a job's pods from waiting on a dead node, and from going back to one that is cut off."""

from collections.abc import Iterable

from xgbjob_api.ledger import Loss
from xgbjob_api.overlay import overlay
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body
from xgbjob_operator.resources.names import KUEUE_GROUP_LABEL

UNREACHABLE = "node.kubernetes.io/unreachable"
UNREACHABLE_SECONDS = 5
"""In place of Kubernetes' 300. A pod that runs is replaced as soon as its node is marked. One that has not
started shows no sign of that, so it must be evicted."""

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def guard(pod: Body, losses: Iterable[Loss]) -> Body:
    """Adds to a finished pod, so that what its templates say stands.

    Kueue admits only a replacement whose tolerations and affinity are those of the pod before, so its pods
    stay as they are.
    """
    if KUEUE_GROUP_LABEL in pod["metadata"]["labels"] or not isinstance(
        pod["spec"].get("tolerations", []), list
    ):
        return pod
    guarded: Body = overlay(pod, {"spec": _toleration(pod) | _affinity(pod, losses)})
    return guarded


def _toleration(pod: Body) -> Body:
    if any(map(_tolerates_unreachable, pod["spec"].get("tolerations", []))):
        return {}
    toleration = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute"}
    return {"tolerations": [toleration | {"tolerationSeconds": UNREACHABLE_SECONDS}]}


def _tolerates_unreachable(toleration: object) -> bool:
    return (
        isinstance(toleration, dict)
        and toleration.get("key") in (UNREACHABLE, "", None)
        and toleration.get("effect") in ("NoExecute", "", None)
    )


def _affinity(pod: Body, losses: Iterable[Loss]) -> Body:
    """Prefers other nodes to those where a pod fell silent or was cut off, which Kubernetes takes for sound.

    Otherwise the scheduler would pick just those, since they have the most room now.
    """
    suspects = {loss.node for loss in losses if loss.node and loss.reason in (Reason.SILENT, Reason.STALLED)}
    if not suspects:
        return {}
    fields = ({"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in sorted(suspects))
    terms = [{"weight": 100, "preference": {"matchFields": [field]}} for field in fields]
    match pod["spec"]:
        case {"affinity": {"nodeAffinity": dict(affinity)}} if isinstance(affinity.get(_PREFERRED), list):
            terms = affinity[_PREFERRED] + terms
    return {"affinity": {"nodeAffinity": {_PREFERRED: terms}}}
