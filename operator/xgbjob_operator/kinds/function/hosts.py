"""Tells the pods of a remote function which call to run, and when it has ended. No reconcile waits for that.

Nothing here has to be remembered: a new leader sends every request again, and a pod ignores one that it has.
"""

import asyncio
import logging

from xgbjob_api.base import Record
from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.function_host import END_CALL_PATH, HOST_PORT, START_CALL_PATH, EndCallRequest
from xgbjob_api.retry import Backoff
from xgbjob_api.status import JobStatus
from xgbjob_operator.kinds.function import calls
from xgbjob_operator.kinds.function.pools import stays_warm
from xgbjob_operator.kube.client import ApiError
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.pod_client import PodClient, PodError
from xgbjob_operator.resources import access, launch

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 10
_BACKOFF = Backoff(0.02, 5, factor=1.1)
"""Grows slowly, so that a host that is starting gets its call as soon as it listens."""


class HostRequests:
    """The requests that are on their way to function hosts, or have arrived."""

    def __init__(self, client: PodClient, key: bytes) -> None:
        self._client, self._key = client, key
        self._starts: dict[str, dict[tuple[str, str], asyncio.Task[None]]] = {}
        """By job, and by the UIDs of the pod and of the tracker's pod."""
        self._ends: set[asyncio.Task[bool]] = set()

    def start_call(self, job: XGBoostJob, status: JobStatus, pods: list[Pod]) -> None:
        """Sends the call to every current worker once worker 0 runs, and again if that one is replaced."""
        uid, attempts = job.metadata.uid or "", list(enumerate(status.ledger.workers))[: job.spec.workers]
        running = {(p.replica.id.index, p.replica.id.attempt): p for p in pods if _listens(p)}
        tracker = running.get(attempts[0]) if attempts and not status.phase.finished else None
        sent, wanted = self._starts.pop(uid, {}), {}
        for pod in filter(None, map(running.get, attempts)):
            if tracker:
                key = (pod.uid, tracker.uid)
                wanted[key] = (
                    sent.pop(key) if key in sent else asyncio.create_task(self._start(job, pod, tracker))
                )
        for task in sent.values():
            task.cancel()
        if wanted:
            self._starts[uid] = wanted

    def end_call(self, job: XGBoostJob, pods: list[Pod]) -> None:
        """Tells the pods, once, to exit or stay warm. One that misses it is still deleted or reused."""
        assert job.spec.function
        for pod in filter(_listens, pods):
            seconds = job.spec.function.keep_alive_seconds if stays_warm(job, pod) else 0
            request = EndCallRequest(uid=job.metadata.uid or "", keep_alive_seconds=seconds)
            task = asyncio.create_task(self._send(job, pod, END_CALL_PATH, request))
            self._ends.add(task)
            task.add_done_callback(self._ends.discard)

    def forget(self, job: str) -> None:
        for task in self._starts.pop(job, {}).values():
            task.cancel()

    def close(self) -> None:
        for job in list(self._starts):
            self.forget(job)
        for task in self._ends:
            task.cancel()

    async def _start(self, job: XGBoostJob, pod: Pod, tracker: Pod) -> None:
        url = launch.pod_url(tracker.ip or "")
        request = calls.start_request(job, pod.replica.id, url, access.token(job, self._key))
        for pause in _BACKOFF:
            if await self._send(job, pod, START_CALL_PATH, request):
                return
            await asyncio.sleep(pause)

    async def _send(self, job: XGBoostJob, pod: Pod, path: str, request: Record) -> bool:
        """Returns whether the pod took the request."""
        try:
            await self._client.post(
                pod, HOST_PORT, path, calls.pod_token(job, self._key), request, _ANSWER_SECONDS
            )
        except (ApiError, PodError):
            log.debug("No answer from %s", pod.replica.name)
            return False
        return True


def _listens(pod: Pod) -> bool:
    return pod.replica.state is ReplicaState.RUNNING and pod.ip is not None
