"""The annotations by which a pod keeps its node from being consolidated away, and lets it go again.

Both autoscalers overlook a pod whose phase is terminal: see `IsDisruptable` in Karpenter's
pkg/utils/pod/scheduling.go, and `Default` in the cluster autoscaler's simulator/drainability/rules/rules.go.
"""

from xgbjob_operator.kube import Body

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"

PINNED = {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false"}
"""For a pod that is at work. It lies under the user's templates."""
UNPINNED = {DO_NOT_DISRUPT: None, SAFE_TO_EVICT: "true"}
"""The patch for an idle pod. Unless told, the cluster autoscaler spares one with an emptyDir or no owner."""


def pinned_again(template: Body | None) -> Body:
    """The patch that undoes `UNPINNED` on a pod that was made from this template."""
    own = ((template or {}).get("metadata") or {}).get("annotations") or {}
    return {key: own.get(key, value) for key, value in PINNED.items()}
