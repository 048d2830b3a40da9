"""`spec.function`: one call of a Python function, on pods that may take further calls."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.protocol.function_host import HOST_PORT
from xgbjob_api.protocol.launch import TRACKER_PORT
from xgbjob_api.spec import JobSpec
from xgbjob_operator.job_kind import JobKind, ReconcileHooks
from xgbjob_operator.kinds.function import calls, pools
from xgbjob_operator.kinds.function.hooks import FunctionHooks
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api
from xgbjob_operator.kube.controller import Controller
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.pod_client import PodClient
from xgbjob_operator.resources import access
from xgbjob_operator.resources.pods import PodContext
from xgbjob_operator.scheduling import gangs
from xgbjob_operator.settings import Settings


class FunctionKind(JobKind):
    """Worker pods that start out knowing of no job. The operator tells them which call to run."""

    tracker_in_worker = True

    def handles(self, spec: JobSpec) -> bool:
        return spec.function is not None

    def pod(self, job: XGBoostJob, replica_id: ReplicaId, context: PodContext) -> Body:
        return calls.host_pod(job, replica_id, context)

    def pod_token(self, job: XGBoostJob, settings: Settings) -> str:
        return calls.pod_token(job, settings.key)

    def network_policy(self, job: XGBoostJob, settings: Settings) -> Body:
        return access.network_policy(job, settings, operator_ports=(TRACKER_PORT, HOST_PORT))

    def has_service(self, job: XGBoostJob) -> bool:
        """True only with a PodGroup, for which the Service stands. Workers are told the tracker's address."""
        return gangs.pod_group(job) is not None

    def hooks(self, api: Api, cache: Cache, client: PodClient, settings: Settings) -> ReconcileHooks:
        return FunctionHooks(api, cache, client, settings.key)

    def controllers(self, api: Api, cache: Cache) -> list[Controller]:
        return [pools.controller(api, cache)]
