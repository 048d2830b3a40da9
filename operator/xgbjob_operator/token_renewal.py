"""Notices that a job's token is from another key than the operator's, and gives the job a new one."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import token_key
from xgbjob_api.lifecycle.observation import Observation
from xgbjob_api.status import JobStatus
from xgbjob_operator.kube.controller import Enqueue
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.resources import access


class TokenRenewal:
    """Remembers which pods have rejected the operator's token. A new leader is soon rejected again."""

    def __init__(self, cache: Cache, key: bytes, enqueue: Enqueue) -> None:
        self._cache, self._key_id, self._enqueue = cache, access.key_id(key), enqueue
        self._refusing: set[str] = set()

    def note_refusal(self, pod: Pod) -> None:
        if pod.uid not in self._refusing and (found := self._cache.pods.find(pod.uid)):
            self._refusing = {pod.uid, *filter(self._cache.pods.find, self._refusing)}
            self._enqueue(found[0])

    def renewed(self, job: XGBoostJob, seen: Observation) -> JobStatus | None:
        """The status to store before any pod is made, if the job needs a new token."""
        pods = self._cache.pods.of(job.metadata.uid or "")
        # A pod that is gone may have left its address to another job's.
        refused = seen.report is None and any(p.uid in self._refusing and not p.replica.gone for p in pods)
        if token_key.has_changed(job.status, self._key_id, refused=refused):
            return token_key.renew_token(job, seen, self._key_id)
        return None
