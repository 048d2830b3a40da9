"""The interface between the operator's core and a kind of job. The core knows no kind by name.

A kind is a folder in `kinds/` with a subclass of `JobKind`, which overrides what sets its objects apart.
One that must also act during a reconcile returns `ReconcileHooks` of its own.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.protocol.report import Failure, Report
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Images, JobStatus
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api
from xgbjob_operator.kube.controller import Controller
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.pod_client import PodClient
from xgbjob_operator.resources import access, names
from xgbjob_operator.resources.pods import PodContext
from xgbjob_operator.settings import Settings


class ReconcileHooks:
    """What a kind does in the course of a reconcile: by default, nothing. Every hook can be repeated."""

    def spare_pods(self, job: XGBoostJob) -> int:
        """How many pods `adopt_pods` could give the job now. They need no more quota."""
        return 0

    async def adopt_pods(self, job: XGBoostJob, replica_ids: list[ReplicaId]) -> list[ReplicaId]:
        """Gives the job pods that exist already, and returns the replicas that still need one."""
        return replica_ids

    def sync_pods(self, job: XGBoostJob, status: JobStatus, pods: list[Pod]) -> None:
        """Tells the job's pods of its new status, without waiting for them."""

    async def store_result(self, job: XGBoostJob, status: JobStatus, report: Report | None) -> JobStatus:
        """Stores what must exist before the final status does, and returns that. Raises RetryableError."""
        return status

    async def release_pods(self, job: XGBoostJob, pods: list[Pod]) -> list[Pod]:
        """Takes pods over from a finished job, and returns those that `cleanPodPolicy` applies to."""
        return pods

    def forget(self, uid: str) -> None:
        """Drops what is remembered of a deleted job."""

    def close(self) -> None:
        """Stops all work in the background."""


class JobKind(ABC):
    """Builds the objects of one kind of job. It has no state and does no I/O."""

    tracker_in_worker: ClassVar[bool] = False
    """The tracker has no pod of its own, and runs in worker 0."""
    generates_keys: ClassVar[bool] = False
    """`secret` gives other keys each time, so it is not called while the job has live pods."""

    @abstractmethod
    def handles(self, spec: JobSpec) -> bool:
        """Whether a job is of this kind. Exactly one kind says so."""

    @abstractmethod
    def pod(self, job: XGBoostJob, replica_id: ReplicaId, context: PodContext) -> Body:
        """The pod of the tracker or of a worker, put together from `resources.pods`."""

    def validate(self, job: XGBoostJob) -> Failure | None:
        """Why the job's pods must never be made, beyond what the API checks."""
        return None

    def images(self, job: XGBoostJob, settings: Settings) -> Images:
        """The images of a new job. Status then pins them, so that an upgrade never mixes two releases."""
        worker = settings.gpu_image if job.spec.resources.gpu else settings.cpu_image
        return Images(
            worker=job.spec.image or worker,
            tracker=job.spec.image or settings.cpu_image,
            pull_secrets=list(settings.image_pull_secrets) or None,
        )

    def pod_token(self, job: XGBoostJob, settings: Settings) -> str:
        return access.token(job, settings.key)

    def secret(self, job: XGBoostJob, settings: Settings) -> Body:
        """The job's first Secret. Whatever it holds beside the token outlasts a change of key."""
        return access.secret(job, names.stem(job), self.pod_token(job, settings))

    def network_policy(self, job: XGBoostJob, settings: Settings) -> Body:
        return access.network_policy(job, settings)

    def has_service(self, job: XGBoostJob) -> bool:
        return True

    def service(self, job: XGBoostJob, attempt: int, cluster_ip: str | None = None) -> Body:
        return access.service(job, attempt, cluster_ip)

    def run_parameters(self, spec: JobSpec) -> dict[str, Any]:
        """The parameters that a finished job adds to its XGBoostRun."""
        return spec.train.params | {"rounds": spec.train.rounds} if spec.train else {}

    def container_state(self, pod: Body) -> Body | None:
        """The container state that speaks for a pod, if it is this kind's and not its role's container's."""
        return None

    def hooks(self, api: Api, cache: Cache, client: PodClient, settings: Settings) -> ReconcileHooks:
        """The kind's hooks for one term as leader."""
        return ReconcileHooks()

    def controllers(self, api: Api, cache: Cache) -> list[Controller]:
        """Controllers for what outlives the kind's jobs."""
        return []
