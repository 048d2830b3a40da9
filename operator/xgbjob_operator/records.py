"""What must be in the cluster before a job's final status is: a function's result, and its part of a run.

An operator that dies in between does both again. The result then exists, and the run knows the job's UID.
"""

import json
from dataclasses import dataclass

from pydantic import ValidationError

from xgbjob_api.job import XGBoostJob
from xgbjob_api.protocol.report import Report
from xgbjob_api.reasons import Reason
from xgbjob_api.run import LONGEST_PARAMETER, RUN_LABEL, Logbook, RunStatus, Summary
from xgbjob_api.status import JobStatus, Phase, ResultStatus
from xgbjob_api.text import printable
from xgbjob_operator import kube
from xgbjob_operator.cache import Cache
from xgbjob_operator.hindrances import Obstacle, Refusal, explain
from xgbjob_operator.kube import Api, ApiError
from xgbjob_operator.objects import Body, calls


def logbook(job: XGBoostJob, status: JobStatus, report: Report | None) -> Logbook:
    """What a finished job adds to its run. The metrics of a job that was cut short are not final."""
    if report and report.answer:
        return report.answer.logbook
    train, script = job.spec.train, job.spec.script
    parameters = script.hyperparameters if script else {}
    if train:
        parameters = train.params | {"rounds": train.rounds}
    final = status.phase is Phase.SUCCEEDED or status.reason == Reason.QUALITY_GATE
    return Logbook(
        parameters={k: v for k, v in parameters.items() if len(json.dumps(v)) <= LONGEST_PARAMETER},
        metrics={name: Summary.of(value) for name, value in status.metrics.items() if final},
    )


@dataclass(frozen=True)
class Records:
    api: Api
    cache: Cache

    async def keep(self, job: XGBoostJob, status: JobStatus, report: Report | None) -> JobStatus:
        """Returns the final status to store. Raises Obstacle while the result cannot be kept."""
        try:
            if report and report.answer:
                body = calls.result(job, report.answer)
                result = ResultStatus(sha256=report.answer.sha256, config_map=body["metadata"]["name"])
                await self._create(body)
                status = status.replace(result=result)
        except Refusal as refusal:
            raise Obstacle(refusal.failure) from None
        run = (job.metadata.labels or {}).get(RUN_LABEL)
        if run and (trouble := await self._count(job, run, status, report)):
            warning = printable(f"Not recorded in the run {run}: {trouble}")
            status = status.replace(warnings=[*status.warnings, warning])
        return status

    async def _create(self, body: Body) -> None:
        try:
            await self.api.create(body)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise explain(error, body) from None

    async def _count(
        self, job: XGBoostJob, name: str, status: JobStatus, report: Report | None
    ) -> str | None:
        """Returns why the run does not take the job, which is no reason to hold the job up."""
        uid = job.metadata.uid or ""
        while run := await self.api.get(kube.RUNS, job.metadata.namespace, name):
            try:
                before = RunStatus.model_validate(run.get("status", {}))
                if uid in before.counted:
                    return None
                counted = [*filter(self._may_be_counted_again, before.counted), uid]
                after = before.add(logbook(job, status, report)).replace(
                    jobs=before.jobs + 1, counted=counted
                )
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

    def _may_be_counted_again(self, uid: str) -> bool:
        job = self.cache.jobs.one(uid)
        return job is not None and "completionTime" not in job["status"]
