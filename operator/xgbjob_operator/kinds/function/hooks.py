"""What a function adds to a reconcile: warm pods, requests to its hosts, and a ConfigMap for its result."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.protocol.report import Report
from xgbjob_api.status import JobStatus, ResultStatus
from xgbjob_operator.errors import RetryableError, TerminalError, create_if_absent
from xgbjob_operator.job_kind import ReconcileHooks
from xgbjob_operator.kinds.function import calls
from xgbjob_operator.kinds.function.hosts import HostRequests
from xgbjob_operator.kinds.function.pools import Pools, stays_warm
from xgbjob_operator.kube.client import Api
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.pod_client import PodClient


class FunctionHooks(ReconcileHooks):
    """Takes pods from their pool, starts and ends the call on them, and puts them back."""

    def __init__(self, api: Api, cache: Cache, client: PodClient, key: bytes) -> None:
        self._api, self._pools, self._hosts = api, Pools(api, cache), HostRequests(client, key)

    def spare_pods(self, job: XGBoostJob) -> int:
        return self._pools.count_free(job)

    async def adopt_pods(self, job: XGBoostJob, replica_ids: list[ReplicaId]) -> list[ReplicaId]:
        return await self._pools.adopt(job, replica_ids)

    def sync_pods(self, job: XGBoostJob, status: JobStatus, pods: list[Pod]) -> None:
        self._hosts.start_call(job, status, pods)

    async def store_result(self, job: XGBoostJob, status: JobStatus, report: Report | None) -> JobStatus:
        if report is None or report.answer is None:
            return status
        body = calls.result_config_map(job, report.answer)
        try:
            await create_if_absent(self._api, body)
        except TerminalError as error:  # Failing the job would lose the result.
            raise RetryableError(error.failure) from None
        result = ResultStatus(sha256=report.answer.sha256, config_map=body["metadata"]["name"])
        return status.replace(result=result)

    async def release_pods(self, job: XGBoostJob, pods: list[Pod]) -> list[Pod]:
        warm = [pod for pod in pods if stays_warm(job, pod)]
        self._hosts.end_call(job, pods)
        await self._pools.release(job, warm)
        return [pod for pod in pods if pod not in warm]

    def forget(self, uid: str) -> None:
        self._hosts.forget(uid)

    def close(self) -> None:
        self._hosts.close()
