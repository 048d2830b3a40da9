"""Telling the pods of a remote function what to run, and when they are done. No reconcile waits for that.

Nothing here has to be remembered: a new leader gives every order again, and a pod ignores one that it has.
"""

import asyncio
import contextlib
import itertools
import logging

import aiohttp

from xgbjob_api.base import Record
from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.function_host import END_CALL_PATH, HOST_PORT, START_CALL_PATH, EndCallRequest
from xgbjob_api.status import JobStatus
from xgbjob_operator.children import Pod
from xgbjob_operator.kube import ApiError
from xgbjob_operator.objects import access, calls
from xgbjob_operator.pools import stays_warm
from xgbjob_operator.trackers import Trackers

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 10
_QUICKEST_RETRY, _SLOWEST_RETRY = 0.02, 5


class Hosts:
    def __init__(self, trackers: Trackers, key: bytes) -> None:
        self._trackers, self._key = trackers, key
        self._orders: dict[str, dict[tuple[str, str], asyncio.Task[None]]] = {}
        """By job, and by the UIDs of the pod and of the tracker's pod."""
        self._dismissals: set[asyncio.Task[bool]] = set()

    def direct(self, job: XGBoostJob, status: JobStatus, pods: list[Pod]) -> None:
        """Every current worker gets its order once worker 0 runs, and again if that one is replaced."""
        uid, attempts = job.metadata.uid or "", list(enumerate(status.ledger.workers))[: job.spec.workers]
        running = {(p.replica.id.index, p.replica.id.attempt): p for p in pods if _listens(p)}
        lead = running.get(attempts[0]) if attempts and not status.phase.finished else None
        given, wanted = self._orders.pop(uid, {}), {}
        for pod in filter(None, map(running.get, attempts)):
            if lead:
                key = (pod.uid, lead.uid)
                wanted[key] = (
                    given.pop(key) if key in given else asyncio.create_task(self._order(job, pod, lead))
                )
        for task in given.values():
            task.cancel()
        if wanted:
            self._orders[uid] = wanted

    def dismiss(self, job: XGBoostJob, pods: list[Pod]) -> None:
        """One try is enough. A pod that misses it is deleted, or gets its next order, all the same."""
        assert job.spec.function
        for pod in filter(_listens, pods):
            seconds = job.spec.function.keep_alive_seconds if stays_warm(job, pod) else 0
            dismissal = EndCallRequest(uid=job.metadata.uid or "", keep_alive_seconds=seconds)
            task = asyncio.create_task(self._tell(job, pod, END_CALL_PATH, dismissal))
            self._dismissals.add(task)
            task.add_done_callback(self._dismissals.discard)

    def drop(self, job: str) -> None:
        for task in self._orders.pop(job, {}).values():
            task.cancel()

    def close(self) -> None:
        for job in list(self._orders):
            self.drop(job)
        for task in self._dismissals:
            task.cancel()

    async def _order(self, job: XGBoostJob, pod: Pod, lead: Pod) -> None:
        url = access.tracker_url(lead.ip or "")
        order = calls.order(job, pod.replica.id, url, access.token(job, self._key))
        for tries in itertools.count():
            if await self._tell(job, pod, START_CALL_PATH, order):
                return
            await asyncio.sleep(min(_QUICKEST_RETRY * (1 + tries), _SLOWEST_RETRY))

    async def _tell(self, job: XGBoostJob, pod: Pod, path: str, message: Record) -> bool:
        with contextlib.suppress(ApiError, aiohttp.ClientError, OSError, ValueError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._trackers.post(pod, HOST_PORT, path, access.pod_token(job, self._key), message)
            return True
        log.debug("No answer from %s", pod.replica.name)
        return False


def _listens(pod: Pod) -> bool:
    return pod.replica.state is ReplicaState.RUNNING and pod.ip is not None
