"""Lets Karpenter evict a job's pods from a node that it is terminating, so that they get their notice.

`do-not-disrupt` keeps Karpenter from choosing a node to consolidate. But it also stops the pod's eviction
when the node goes in any case, as on a spot interruption (`IsEvictable` in pkg/utils/pod/scheduling.go).
The pod would then die with its node, unwarned, and on expiry it would hold the node until the job ends.
"""

from xgbjob_operator import kube
from xgbjob_operator.kube.client import Api
from xgbjob_operator.kube.controller import Controller, Reconciler, Watch
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.resources.consolidation import DO_NOT_DISRUPT


class DrainReconciler(Reconciler):
    """Takes the annotation off the pods of a draining node, by the node's name."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    async def reconcile(self, key: str) -> None:
        pods = self._cache.pods
        held = [pod for job in pods.keys for pod in pods.of(job) if _node_held_by(pod, self._cache) == key]
        for pod in held:
            changes = {"metadata": {"annotations": {DO_NOT_DISRUPT: None}}}
            pods.put_answer(
                pod.uid, await self._api.patch(kube.PODS, pod.namespace, pod.replica.name, changes)
            )


def drain_controller(api: Api, cache: Cache) -> Controller:
    """The controller that reconciles a node when Karpenter begins to drain it, or a pod then pins it."""
    pods = Watch(cache.pods, lambda _, pod: _node_held_by(pod, cache))
    return Controller([Watch(cache.draining_nodes), pods], lambda _: DrainReconciler(api, cache))


def _node_held_by(pod: Pod, cache: Cache) -> str | None:
    """The name of the pod's node, if the pod holds up its drain."""
    return cache.draining_nodes.one(pod.replica.node or "") if DO_NOT_DISRUPT in pod.pins else None
