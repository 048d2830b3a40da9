"""Builds the `XGBJOB_*` variables of a pod, by which its process gets its `protocol.launch` settings."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.launch import TRACKER_PORT, Launch, TrackerLaunch, WorkerLaunch, variable_name
from xgbjob_operator.kube import Body

FILES = "/var/run/xgbjob"
TOKEN_FILE = f"{FILES}/token"
SCRATCH = "/scratch"
MARGINS = "/var/cache/xgbjob"

_CPU_REQUEST = {"resource": "requests.cpu"}
_STORAGE_LIMIT = {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}
_FROM_KUBELET = {
    variable_name("host"): {"fieldRef": {"fieldPath": "status.podIP"}},
    variable_name("cpus"): {"resourceFieldRef": _CPU_REQUEST},
    variable_name("memory"): {"resourceFieldRef": {"resource": "limits.memory"}},
}


def pod_url(ip: str, port: int = TRACKER_PORT) -> str:
    return f"http://[{ip}]:{port}" if ":" in ip else f"http://{ip}:{port}"


def for_replica(job: XGBoostJob, replica_id: ReplicaId, service_ip: str) -> Launch:
    """The settings of a tracker or of a worker."""
    if replica_id.role is Role.TRACKER:
        return TrackerLaunch(
            token_file=TOKEN_FILE,
            attempt=replica_id.attempt,
            assignment_file=f"{FILES}/assignment",
            host="",
            retries=job.status.ledger.retries or None,
        )
    return WorkerLaunch(
        token_file=TOKEN_FILE,
        attempt=replica_id.attempt,
        tracker_url=pod_url(service_ip),
        index=replica_id.index,
        ranks=job.spec.rank_resources.ranks,
        gpus=job.spec.rank_resources.gpu,
        scratch=SCRATCH,
        grace_seconds=_grace_seconds(job),
    )


def _grace_seconds(job: XGBoostJob) -> int | None:
    """The grace period that the job's template gives its workers. The API server refuses a malformed one."""
    spec = (job.spec.template or {}).get("spec")
    seconds = spec.get("terminationGracePeriodSeconds") if isinstance(spec, dict) else None
    return seconds if isinstance(seconds, int) else None


def env(launch: Launch) -> list[Body]:
    """A container's `env` for these settings. The kubelet fills in `host`, `cpus` and `memory`."""
    return [
        {"name": name} | ({"valueFrom": _FROM_KUBELET[name]} if name in _FROM_KUBELET else {"value": value})
        for name, value in launch.environment().items()
    ]


def margins_env() -> list[Body]:
    """The `env` that tells a tracker of its disk for margins, and of the limit that it is admitted with."""
    limit = variable_name("scratch_limit")
    return [*override(scratch=MARGINS), {"name": limit, "valueFrom": _STORAGE_LIMIT}]


def override(**settings: str | int) -> list[Body]:
    """An `env` that adds or replaces single settings, when it is laid over a container."""
    return [{"name": variable_name(name), "value": str(value)} for name, value in settings.items()]


def cpus_of(container: str) -> Body:
    """The variable for `cpus`, taken from the request of another container in the pod."""
    source = {"resourceFieldRef": {"containerName": container, **_CPU_REQUEST}}
    return {"name": variable_name("cpus"), "valueFrom": source}
