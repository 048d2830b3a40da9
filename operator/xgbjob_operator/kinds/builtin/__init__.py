"""`spec.train`, `spec.evaluate` and `spec.predict`: jobs that run no code but ours."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.spec import JobSpec
from xgbjob_operator.job_kind import JobKind
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import pods


class BuiltinKind(JobKind):
    """A tracker pod behind a Service, and worker pods with one container each."""

    def handles(self, spec: JobSpec) -> bool:
        return spec.task in ("train", "evaluate", "predict") and spec.federated is None

    def pod(self, job: XGBoostJob, replica_id: ReplicaId, context: pods.PodContext) -> Body:
        return pods.standard(job, replica_id, context)
