"""One long poll for each live job: it carries the directive there, and the report back.

No reconcile ever waits for a tracker, so one that never answers delays nobody.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

from xgbjob_api.base import Record
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.launch import TRACKER_PORT
from xgbjob_api.protocol.report import SYNC_PATH, TOKEN_HEADER, Directive, Report
from xgbjob_operator import metrics
from xgbjob_operator.children import Pod
from xgbjob_operator.kube import Api, ApiError
from xgbjob_operator.objects.access import tracker_url

log = logging.getLogger(__name__)

POLLS_A_SECOND = 100
"""For all jobs together, as long as each is asked at least every LONGEST_WAIT."""
SHORTEST_WAIT = 1
LONGEST_WAIT = 30
_LATENESS = 10
_BREATHER = 0.02
"""Between polls, lest a tracker that never holds its answer back keep us busy."""
_LARGEST_REPORT = 8 << 20
_QUICKEST_RETRY, _SLOWEST_RETRY = 0.05, 5


@dataclass
class Link:
    """What is known from one attempt of a job's tracker."""

    attempt: int
    report: Report | None = None
    silent_since: float | None = None
    sending: tuple[Pod, Directive] | None = None
    task: asyncio.Task[None] | None = None

    @property
    def silent_for(self) -> float:
        return 0 if self.silent_since is None else time.monotonic() - self.silent_since


class Trackers:
    def __init__(self, api: Api, *, direct: bool, changed: Callable[[str], None]) -> None:
        self._api, self._direct, self._changed = api, direct, changed
        self._links: dict[str, Link] = {}
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)

    def link(self, job: str, attempt: int) -> Link:
        link = self._links.get(job)
        return link if link and link.attempt == attempt else Link(attempt)

    def follow(self, job: str, token: str, pod: Pod, directive: Directive) -> None:
        """Polls the tracker in `pod` for as long as it runs. Its last report outlasts it."""
        link = self.link(job, pod.replica.id.attempt)
        if link is not self._links.get(job):
            self.drop(job)
            self._links[job] = link
        sending = (pod, directive) if pod.replica.state is ReplicaState.RUNNING and pod.ip else None
        if sending == link.sending:
            return
        if link.task:
            link.task.cancel()
        link.sending = sending
        if sending:
            link.task = asyncio.create_task(self._poll(job, token, link, *sending))
        else:
            link.task = link.silent_since = None

    def drop(self, job: str) -> None:
        if (link := self._links.pop(job, None)) and link.task:
            link.task.cancel()

    async def close(self) -> None:
        for job in list(self._links):
            self.drop(job)
        await self._session.close()

    async def _poll(self, job: str, token: str, link: Link, pod: Pod, directive: Directive) -> None:
        while True:
            wait = min(max(math.ceil(len(self._links) / POLLS_A_SECOND), SHORTEST_WAIT), LONGEST_WAIT)
            heard = link.report if link.silent_since is None else None
            query = f"?after={heard.revision}&wait={wait}" if heard else ""
            due = time.monotonic() + (wait if heard else 0)
            try:
                async with asyncio.timeout(due + _LATENESS - time.monotonic()):
                    data = await self.post(pod, TRACKER_PORT, f"{SYNC_PATH}{query}", token, directive)
                report = Report.model_validate_json(data)
            except ApiError:  # The API server in between is down, which is not the tracker's fault.
                link.silent_since = None
                await asyncio.sleep(1)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                log.debug("No report from %s: %r", pod.replica.name, error)
                await self._bear_silence(job, link, min(due, time.monotonic()))
            else:
                if report != link.report or link.silent_since is not None:
                    link.report, link.silent_since = report, None
                    self._changed(job)
                await asyncio.sleep(_BREATHER)

    async def _bear_silence(self, job: str, link: Link, since: float) -> None:
        """Asks again at once while the tracker is starting, and less often the longer it is silent."""
        if link.silent_since is None:
            link.silent_since = since
            self._changed(job)  # The rules set a timer for when the silence has lasted too long.
        if link.report or link.silent_for > _LATENESS:
            metrics.TRACKER_ERRORS.inc()
        await asyncio.sleep(min(max(link.silent_for / 10, _QUICKEST_RETRY), _SLOWEST_RETRY))

    async def post(self, pod: Pod, port: int, path: str, token: str, message: Record) -> bytes:
        headers, body = {TOKEN_HEADER: token}, message.document()
        if self._direct:
            url = f"{tracker_url(pod.ip or '', port)}{path}"
            async with self._session.post(url, json=body, headers=headers, allow_redirects=False) as answer:
                if answer.content_length is None or answer.content_length > _LARGEST_REPORT:
                    raise ValueError(f"an answer of {answer.content_length} bytes")
                code, data = answer.status, await answer.read()
        else:
            target = f"{pod.replica.name}:{port}"
            code, data = await self._api.post_to_pod(pod.namespace, target, path, body, headers)
        if code != 200:
            raise ValueError(f"HTTP {code}")
        return data
