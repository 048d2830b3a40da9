"""`spec.script`: the user's own program, in the user's image, with our agent beside it."""

from typing import Any

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Images
from xgbjob_operator.job_kind import JobKind
from xgbjob_operator.kinds.script import agent
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import pods
from xgbjob_operator.settings import Settings


class ScriptKind(JobKind):
    """The usual tracker, and worker pods with two containers."""

    def handles(self, spec: JobSpec) -> bool:
        return spec.script is not None

    def pod(self, job: XGBoostJob, replica_id: ReplicaId, context: pods.PodContext) -> Body:
        if replica_id.role is Role.TRACKER:
            return pods.standard(job, replica_id, context)
        base = pods.base(job, replica_id, context)
        return pods.finish(job, replica_id, agent.add_to(base, job.spec, replica_id, context.images.tracker))

    def images(self, job: XGBoostJob, settings: Settings) -> Images:
        """Gives the tracker and the agents the chart's image, as `spec.image` need hold nothing of ours."""
        return super().images(job, settings).replace(tracker=settings.cpu_image)

    def run_parameters(self, spec: JobSpec) -> dict[str, Any]:
        assert spec.script
        return spec.script.hyperparameters

    def container_state(self, pod: Body) -> Body | None:
        return agent.container_state(pod)
