"""Finds out what a kept claim holds once its job is gone, and deletes it if that is nothing.

No job owns such a claim, so nothing that happens to a job can take it. Only a look at the volume does, made
after the job's pods have gone. Every write is conditional on the version of the claim that was looked at, and
a job changes the claim before it gets a tracker.
"""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from xgbjob_api import reader
from xgbjob_api.claims import ClaimRecord, Contents, Holds, claim_name
from xgbjob_api.job import JOB_LABEL, ROLE_LABEL
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.reasons import Reason
from xgbjob_api.retry import Backoff
from xgbjob_operator import kube
from xgbjob_operator.admission import fit_to_namespace
from xgbjob_operator.errors import RetryableError, TerminalError, create_if_absent
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.controller import Controller, Reconciler, StaleError, Watch
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.resources import claims, inspector
from xgbjob_operator.settings import Settings

log = logging.getLogger(__name__)

ATTEMPTS = 3
"""After so many inspectors have failed, the claim is kept with its contents unknown."""
SECONDS_BETWEEN_INSPECTIONS = 0.5
"""For all claims together, so that a thousand that are due at once do not flood the cluster with pods."""
_POLL = Backoff(0.2, 30, factor=1.15)
"""For pods that are not watched: those of a job that is gone, and inspectors."""


def claim_controller(api: Api, cache: Cache, settings: Settings) -> Controller:
    """The controller that reconciles a kept claim whenever it changes, or a job of its name does."""
    watches = [Watch(cache.claims), Watch(cache.jobs, lambda _, job: _key_for(job))]
    return Controller(watches, lambda _: ClaimReconciler(api, cache, settings))


def _key_for(job: Body) -> str:
    return f"{job['metadata']['namespace']}/{claim_name(job['metadata']['name'])}"


class ClaimReconciler(Reconciler):
    """Reconciles kept claims, by NAMESPACE/NAME."""

    def __init__(self, api: Api, cache: Cache, settings: Settings) -> None:
        self._api, self._cache, self._settings = api, cache, settings
        self._polls: Counter[str] = Counter()
        self._next_inspection = 0.0

    async def reconcile(self, key: str) -> float | None:
        known = self._cache.claims.of(key)  # The deletion of an earlier one of its name may come late.
        claim = max(known, key=lambda each: int(each["metadata"]["resourceVersion"]), default=None)
        if claim is None:
            self._polls.pop(key, None)
            return None
        record = ClaimRecord.of(claim)
        unknown = not record.complete and "deletionTimestamp" not in claim["metadata"]
        left = unknown and self._cache.jobs.one(record.uid or "") is None
        if left and not inspector.attempt(claim) and time.monotonic() < self._next_inspection:
            return SECONDS_BETWEEN_INSPECTIONS
        if left and not self._has_job(key):
            await self._inspect(claim)
            self._polls[key] += 1
            return _POLL.delay(self._polls[key])
        self._polls.pop(key, None)
        if inspector.attempt(claim):  # Even a pod that has ended keeps a claim from going.
            await self._api.delete(kube.PODS, claim["metadata"]["namespace"], inspector.name(claim))
            await self._annotate(claim, {inspector.ATTEMPT_ANNOTATION: None})
        return None

    def log_fields(self, key: str) -> Mapping[str, object]:
        namespace, _, name = key.partition("/")
        return {"namespace": namespace, "claim": name}

    def _has_job(self, key: str) -> bool:
        """Whether there is a job of the claim's name, which may yet write to it."""
        jobs = self._cache.jobs
        return any(_key_for(job) == key for uid in jobs.keys for job in jobs.of(uid))

    async def _inspect(self, claim: Body) -> None:
        """Takes the next step towards knowing what the claim holds."""
        metadata = claim["metadata"]
        selector = f"{JOB_LABEL}={metadata['labels'][JOB_LABEL]}"
        pages = self._api.pages(kube.PODS, metadata["namespace"], selector)
        pods = [pod async for page in pages for pod in page["items"]]
        if any(map(_may_write, pods)):
            return
        pod = next((pod for pod in pods if pod["metadata"]["name"] == inspector.name(claim)), None)
        if not any(claim["spec"].values()):  # It has no volume, and nothing to fill one from.
            await self._conclude(claim, Contents(holds=Holds.NOTHING, size_bytes=0))
        elif not inspector.attempt(claim):
            self._next_inspection = time.monotonic() + SECONDS_BETWEEN_INSPECTIONS
            await self._annotate(claim, {inspector.ATTEMPT_ANNOTATION: "1"})
        elif pod is None:
            await self._start_inspector(claim)
        elif not inspector.is_current(pod, claim):
            await self._api.delete(kube.PODS, metadata["namespace"], inspector.name(claim))
        elif ended := inspector.exit_state(pod, datetime.now(UTC)):
            if contents := inspector.answer(ended):
                await self._conclude(claim, contents)
            else:
                await self._try_again(claim, ended.get("reason") or ended.get("message"))

    async def _start_inspector(self, claim: Body) -> None:
        """Makes the pod. What refuses the first may be the job's part of it, which the second lacks."""
        body = inspector.pod(claim, self._settings)
        try:
            await create_if_absent(self._api, await fit_to_namespace(self._api, body))
        except (RetryableError, TerminalError) as error:
            passing = isinstance(error, RetryableError) and inspector.attempt(claim) > 1
            if passing or error.failure.reason == Reason.QUOTA_EXCEEDED:
                log.info("%s: its inspection waits: %s", _title(claim), error.failure.message)
            else:
                await self._try_again(claim, error.failure.message)

    async def _try_again(self, claim: Body, cause: str | None) -> None:
        if (attempt := inspector.attempt(claim)) < ATTEMPTS:
            log.info("%s: its inspection is tried again: %s", _title(claim), cause)
            await self._annotate(claim, {inspector.ATTEMPT_ANNOTATION: str(attempt + 1)})
        else:
            log.warning("%s: kept, since it cannot be inspected: %s", _title(claim), cause)
            unknown = ClaimRecord.of(claim).contents.replace(holds=None, time=stamp(datetime.now(UTC)))
            await self._conclude(claim, unknown)

    async def _conclude(self, claim: Body, contents: Contents) -> None:
        """Deletes the claim if it is empty and may go, and otherwise records what it holds."""
        record, metadata = ClaimRecord.of(claim), claim["metadata"]
        if contents.holds is Holds.NOTHING and record.delete_if_empty:
            await self._delete(claim)
            return
        if contents.holds is Holds.NOTHING:
            contents = contents.replace(time=datetime.fromisoformat(metadata["creationTimestamp"]))
        newest = max(filter(None, (contents.time, record.contents.time)), default=None)
        record = record.replace(contents=contents.replace(time=newest), complete=True)
        template = reader.annotation(inspector.template(claim, self._settings))
        await self._annotate(claim, record.annotation() | template)

    async def _delete(self, claim: Body) -> None:
        metadata = claim["metadata"]
        namespace, name, uid = metadata["namespace"], metadata["name"], metadata["uid"]
        try:
            answer = await self._api.delete(kube.CLAIMS, namespace, name, uid, metadata["resourceVersion"])
        except ApiError as error:
            raise (StaleError() if error.code == 409 else error) from None
        log.info("%s: deleted, since its job is gone and it holds nothing", _title(claim))
        self._cache.claims.put_answer(uid, answer)

    async def _annotate(self, claim: Body, annotations: Mapping[str, str | None]) -> None:
        metadata = claim["metadata"]
        changes = claims.annotated(claim, annotations)
        try:
            answer = await self._api.patch(kube.CLAIMS, metadata["namespace"], metadata["name"], changes)
        except ApiError as error:
            raise (StaleError() if error.code == 409 else error) from None
        self._cache.claims.put_answer(metadata["uid"], answer)


def _may_write(pod: Body) -> bool:
    """Whether a pod is a job's, and has not ended. A tracker writes a checkpoint as it is deleted."""
    ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return ROLE_LABEL in pod["metadata"]["labels"] and not ended


def _title(claim: Body) -> str:
    return f"Claim {claim['metadata']['namespace']}/{claim['metadata']['name']}"
