"""Who a job's pods run as. The operator's pods for a job and the client's download pod agree on it."""

from typing import Any

USER_ID = 65532


def pod_security_context(*, cluster_assigns_ids: bool, owns_volumes: bool = False) -> dict[str, Any]:
    """A pod's `securityContext`, which meets the `restricted` Pod Security Standard.

    `owns_volumes` has the kubelet make the volumes writable for the pod. A cluster that assigns the ids,
    as OpenShift does from a range for each namespace, refuses a pod that names others.
    """
    context: dict[str, Any] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    ids = ["runAsUser", "runAsGroup"]
    if owns_volumes:
        context["fsGroupChangePolicy"] = "OnRootMismatch"
        ids.append("fsGroup")
    return context if cluster_assigns_ids else context | dict.fromkeys(ids, USER_ID)
