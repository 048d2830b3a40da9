"""Adds a finished job's parameters and metrics to its XGBoostRun, before its final status is written.

An operator that dies in between does it again. The run then knows the job's UID, and counts it once.
A job that is retried adds what it ends with each time, and remains one job.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from xgbjob_api.job import XGBoostJob
from xgbjob_api.protocol.report import Report
from xgbjob_api.reasons import Reason
from xgbjob_api.run import LONGEST_PARAMETER, RUN_LABEL, Logbook, RunStatus, Summary
from xgbjob_api.status import JobStatus, Phase
from xgbjob_api.text import printable
from xgbjob_operator import kube
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.observed.cache import Cache


def logbook(parameters: dict[str, Any], status: JobStatus, report: Report | None) -> Logbook:
    """What a finished job adds to its run. The metrics of a job that was cut short are not final."""
    if report and report.answer:
        return report.answer.logbook
    final = status.phase is Phase.SUCCEEDED or status.reason == Reason.QUALITY_GATE
    if status.tuning and status.tuning.best:
        parameters = parameters | status.tuning.best.params
    return Logbook(
        parameters={k: v for k, v in parameters.items() if len(json.dumps(v)) <= LONGEST_PARAMETER},
        metrics={name: Summary.of(value) for name, value in status.metrics.items() if final},
    )


@dataclass(frozen=True)
class RunRecorder:
    """Adds finished jobs to their XGBoostRuns."""

    api: Api
    cache: Cache

    async def record(self, job: XGBoostJob, status: JobStatus, logged: Callable[[], Logbook]) -> JobStatus:
        """Adds the job to its run, if it has one. Returns the status, with a warning if that failed.

        `logged` is called only then, since it fails for a job with more names than a run holds.
        """
        run = (job.metadata.labels or {}).get(RUN_LABEL)
        if run and (error := await self._add(job, run, logged)):
            warning = printable(f"Not recorded in the run {run}: {error}")
            return status.replace(warnings=[*status.warnings, warning])
        return status

    async def _add(self, job: XGBoostJob, name: str, logged: Callable[[], Logbook]) -> str | None:
        """Updates the run under an optimistic lock. Returns why it does not take the job, if it does not."""
        uid, retries = job.metadata.uid or "", job.status.ledger.retries
        ending = f"{uid}/{retries}" if retries else uid
        while run := await self.api.get(kube.RUNS, job.metadata.namespace, name):
            try:
                before = RunStatus.model_validate(run.get("status", {}))
                if ending in before.counted:
                    return None
                counted = [*filter(self._may_be_counted_again, before.counted), ending]
                after = before.add(logged()).replace(jobs=before.jobs + (not retries), counted=counted)
                await self.api.update(run | {"status": after.document()})
            except ValidationError as error:
                return error.errors()[0]["msg"]
            except ApiError as error:
                if error.code in (400, 403, 413, 422) or "too large" in error.message:
                    return error.message[:500]
                if error.code not in (404, 409):
                    raise
            else:
                return None
        return "there is no such XGBoostRun"

    def _may_be_counted_again(self, ending: str) -> bool:
        """Whether a job that the run has counted still lacks its final status."""
        job = self.cache.jobs.one(ending.partition("/")[0])
        return job is not None and "completionTime" not in job["status"]
