"""`spec.federated`: parties that train one model, and share neither rows nor keys."""

from dataclasses import replace

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.report import Failure
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Images
from xgbjob_operator.job_kind import JobKind
from xgbjob_operator.kinds.federated import network, partitions, party_pods
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import access
from xgbjob_operator.resources.pods import PodContext
from xgbjob_operator.settings import Settings


class FederatedKind(JobKind):
    """A pod for each party that is not external, and a tracker that parties reach under mutual TLS."""

    generates_keys = True

    def handles(self, spec: JobSpec) -> bool:
        return spec.federated is not None

    def pod(self, job: XGBoostJob, replica_id: ReplicaId, context: PodContext) -> Body:
        build = party_pods.tracker if replica_id.role is Role.TRACKER else party_pods.party
        return build(job, replica_id, context)

    def validate(self, job: XGBoostJob) -> Failure | None:
        return partitions.exposed_data(job)

    def images(self, job: XGBoostJob, settings: Settings) -> Images:
        """One image serves CPUs and GPUs, since it must hold an XGBoost with the federated plugin."""
        image = settings.federated_image
        return super().images(job, replace(settings, cpu_image=image, gpu_image=image))

    def secret(self, job: XGBoostJob, settings: Settings) -> Body:
        return dict(overlay(super().secret(job, settings), {"stringData": network.issue_keys(job)}))

    def network_policy(self, job: XGBoostJob, settings: Settings) -> Body:
        return access.network_policy(job, settings, worker_rule=network.ingress_rule(job))

    def service(self, job: XGBoostJob, attempt: int, cluster_ip: str | None = None) -> Body:
        return network.expose(job, super().service(job, attempt, cluster_ip))
