"""Long-polls the tracker of each live job: the request carries the directive, and the answer is the report.

No reconcile ever waits for a tracker, so one that never answers delays nobody.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from xgbjob_api.ledger import Loss
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.launch import TRACKER_PORT
from xgbjob_api.protocol.report import SYNC_PATH, Directive, Report
from xgbjob_api.retry import Backoff
from xgbjob_operator import metrics
from xgbjob_operator.kube.client import ApiError
from xgbjob_operator.kube.informer import API_BACKOFF
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.pod_client import PodClient, PodError

log = logging.getLogger(__name__)

POLLS_A_SECOND = 100
"""For all jobs together, as long as each is asked at least every LONGEST_WAIT."""
SHORTEST_WAIT = 1
LONGEST_WAIT = 30
_GRACE_SECONDS = 10
"""How late an answer may be."""
_POLL_PAUSE = 0.02
"""Between polls, so that a tracker that never holds its answer back cannot keep us busy."""
_BACKOFF = Backoff(0.05, 5, factor=1.1)
"""Grows slowly, so that a tracker that is starting is heard as soon as it listens."""


@dataclass
class TrackerState:
    """What is known from one attempt of a job's tracker, and the poll that keeps it current."""

    attempt: int
    report: Report | None = None
    silent_since: float | None = None
    failures: int = 0
    """Polls without an answer since the silence began."""
    sending: tuple[Pod, Directive] | None = None
    task: asyncio.Task[None] | None = None

    @property
    def silent_for(self) -> float:
        return 0 if self.silent_since is None else time.monotonic() - self.silent_since


class TrackerPoller:
    """The polls of all jobs, by UID. `changed` is called when a report changes, or a silence begins."""

    def __init__(self, client: PodClient, changed: Callable[[str], None]) -> None:
        self._client, self._changed = client, changed
        self._states: dict[str, TrackerState] = {}
        self._farewells: set[asyncio.Task[None]] = set()

    def state(self, job: str, attempt: int) -> TrackerState:
        """What is known from this attempt of the tracker, and never from an earlier one."""
        state = self._states.get(job)
        return state if state and state.attempt == attempt else TrackerState(attempt)

    def follow(self, job: str, token: str, pod: Pod, directive: Directive) -> None:
        """Polls the tracker in `pod` for as long as it runs. Its last report outlasts it."""
        state = self.state(job, pod.replica.id.attempt)
        if state is not self._states.get(job):
            self.forget(job)
            self._states[job] = state
        sending = (pod, directive) if pod.replica.state is ReplicaState.RUNNING and pod.ip else None
        if sending == state.sending:
            return
        if state.task:
            state.task.cancel()
        state.sending = sending
        if sending:
            state.task = asyncio.create_task(self._poll(job, token, state, *sending))
        else:
            state.task = state.silent_since = None

    def tell_losses(self, job: str, token: str, losses: list[Loss]) -> None:
        """Tries once to tell the tracker of the losses that have failed its job, for the kept logs."""
        state = self._states.get(job)
        if state and state.sending and state.sending[1].losses != losses:
            pod, directive = state.sending
            task = asyncio.create_task(self._post_once(token, pod, directive.replace(losses=losses)))
            self._farewells.add(task)
            task.add_done_callback(self._farewells.discard)

    def forget(self, job: str) -> None:
        if (state := self._states.pop(job, None)) and state.task:
            state.task.cancel()

    def close(self) -> None:
        for job in list(self._states):
            self.forget(job)
        for task in self._farewells:
            task.cancel()

    async def _post_once(self, token: str, pod: Pod, directive: Directive) -> None:
        with contextlib.suppress(ApiError, PodError):
            await self._client.post(pod, TRACKER_PORT, SYNC_PATH, token, directive, _GRACE_SECONDS)

    async def _poll(self, job: str, token: str, state: TrackerState, pod: Pod, directive: Directive) -> None:
        while True:
            wait = min(max(math.ceil(len(self._states) / POLLS_A_SECOND), SHORTEST_WAIT), LONGEST_WAIT)
            heard = state.report if state.silent_since is None else None
            path, held = (
                (f"{SYNC_PATH}?after={heard.revision}&wait={wait}", wait) if heard else (SYNC_PATH, 0)
            )
            due = time.monotonic() + held
            try:
                data = await self._client.post(
                    pod, TRACKER_PORT, path, token, directive, held + _GRACE_SECONDS
                )
                report = Report.model_validate_json(data)
            except ApiError:  # The API server in between is down, which is not the tracker's fault.
                state.silent_since = None
                await asyncio.sleep(API_BACKOFF.first)
            except (PodError, ValidationError) as error:
                log.debug("No report from %s: %r", pod.replica.name, error)
                self._note_silence(job, state, min(due, time.monotonic()))
                await asyncio.sleep(_BACKOFF.delay(state.failures))
            else:
                if report != state.report or state.silent_since is not None:
                    state.report, state.silent_since = report, None
                    self._changed(job)
                await asyncio.sleep(_POLL_PAUSE)

    def _note_silence(self, job: str, state: TrackerState, since: float) -> None:
        """Records a poll without an answer. That of a tracker that is still starting is no error."""
        if state.silent_since is None:
            state.silent_since, state.failures = since, 0
            self._changed(job)  # The rules set a timer for when the silence has lasted too long.
        state.failures += 1
        if state.report or state.silent_for > _GRACE_SECONDS:
            metrics.TRACKER_ERRORS.inc()
