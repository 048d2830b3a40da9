"""The tracker's and the workers' pods.

Each is a stack of templates: what all pods share, the role's own, placement, the user's, and last
what the operator relies on and no template may change.
"""

from dataclasses import dataclass, field
from functools import reduce

from xgbjob_api.job import GROUP, ROLE_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.locations import CLAIM_MOUNTS
from xgbjob_api.mesh import NO_MESH
from xgbjob_api.protocol.function_host import HostLaunch
from xgbjob_api.protocol.launch import TRACKER_PORT, Assignment, Launch, TrackerLaunch, WorkerLaunch
from xgbjob_api.protocol.report import HEALTH_PATH
from xgbjob_api.status import Images
from xgbjob_operator.objects import Body, access, calls, claims, federation, gangs, names, scripts
from xgbjob_operator.objects.gangs import GPU
from xgbjob_operator.objects.overlay import overlay
from xgbjob_operator.settings import Settings

ASSIGNMENT_ANNOTATION = f"{GROUP}/assignment"
SERVICE_IP_ANNOTATION = f"{GROUP}/service-ip"
ONE_NODE_LABEL = f"{GROUP}/one-node"
USER_ID = 65532

_FILES = "/var/run/xgbjob"
_TOKEN_FILE = f"{_FILES}/token"
_SCRATCH = "/scratch"
_GPU_TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}


@dataclass(frozen=True)
class Surroundings:
    """What a pod needs to know about the cluster."""

    service_ip: str
    one_node_claims: frozenset[str] = frozenset()
    """The claims that cannot be mounted on two nodes at once."""
    queueing: Body = field(default_factory=dict)
    """The template that puts a worker in its Kueue group."""


def images(job: XGBoostJob, settings: Settings) -> Images:
    """The stored images win, so that an upgrade never mixes two releases in one job."""
    if job.status.images:
        return job.status.images
    tracker = settings.federated_image if job.spec.federated else settings.cpu_image
    worker = settings.gpu_image if job.spec.resources.gpu and not job.spec.federated else tracker
    return Images(
        worker=job.spec.image or worker,
        tracker=(None if job.spec.script else job.spec.image) or tracker,
        pull_secrets=list(settings.image_pull_secrets) or None,
    )


def pod(job: XGBoostJob, replica_id: ReplicaId, around: Surroundings, settings: Settings) -> Body:
    placement = _placement(job, replica_id.role, federation.tied(job, replica_id, around.one_node_claims))
    job, federated, partys = federation.view(job, replica_id, around.service_ip)
    if replica_id.role is Role.TRACKER:
        own, users = [_tracker(job, replica_id, settings)], job.spec.tracker_template
    else:
        own = [_worker(job, replica_id, around, settings), gangs.membership(job, settings), around.queueing]
        own += [_host(job)] if job.spec.function else []
        users = job.spec.template
    fixed = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": names.metadata(job, names.pod_name(job, replica_id), names.replica_id_labels(replica_id)),
        "spec": {"restartPolicy": "Never"},
    }
    ours = reduce(overlay, [_common(job, replica_id.role, settings), *own, federated, placement])
    if job.spec.script and replica_id.role is Role.WORKER:
        ours, users = scripts.pod(job.spec, replica_id, ours, images(job, settings).tracker), None
    return reduce(overlay, [users or {}, partys, fixed], ours)


def _common(job: XGBoostJob, role: Role, settings: Settings) -> Body:
    spec, read_only = job.spec, role is Role.WORKER and not job.spec.function
    whole = [] if spec.federated else claims.mounted_by(job, role)  # Those pods mount only their own paths.
    volumes = {f"claim-{number}": claim for number, claim in enumerate(whole)}
    container = {
        "name": role.value,
        "command": [f"xgbjob-{role.value}"],
        "imagePullPolicy": settings.image_pull_policy,
        "env": calls.pod_variables(job) if spec.function else spec.env,
        "envFrom": spec.env_from,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            {"name": "xgbjob", "mountPath": _FILES, "readOnly": True},
            *(
                {"name": volume, "mountPath": f"{CLAIM_MOUNTS}/{claim}", "readOnly": read_only}
                for volume, claim in volumes.items()
            ),
        ],
    }
    pod_spec = {
        "containers": [container],
        "volumes": [claims.volume(job, volume, claim) for volume, claim in volumes.items()],
        "serviceAccountName": spec.service_account_name,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # A Service named xgbjob would set XGBJOB_PORT.
        "imagePullSecrets": [{"name": name} for name in images(job, settings).pull_secrets or ()],
        "priorityClassName": spec.scheduling and spec.scheduling.priority_class_name,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "fsGroup": USER_ID,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    default_container = {"annotations": {"kubectl.kubernetes.io/default-container": role.value}}
    return {"metadata": overlay(NO_MESH, default_container), "spec": pod_spec}


def _tracker(job: XGBoostJob, replica_id: ReplicaId, settings: Settings) -> Body:
    assignment = Assignment.of(job, claims.home(job))
    launch = TrackerLaunch(
        token_file=_TOKEN_FILE, attempt=replica_id.attempt, assignment_file=f"{_FILES}/assignment", host=""
    )
    container = {
        "name": replica_id.role.value,
        "image": images(job, settings).tracker,
        "env": [
            *_environment(launch, XGBJOB_HOST={"fieldRef": {"fieldPath": "status.podIP"}}),
            # A CUDA image asks the NVIDIA runtime for all of the node's GPUs.
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
        ],
        "ports": [{"name": "tracker", "containerPort": TRACKER_PORT}],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "livenessProbe": {
            "httpGet": {"path": HEALTH_PATH, "port": TRACKER_PORT},
            "initialDelaySeconds": 30,
            "timeoutSeconds": 10,
            "failureThreshold": 12,
        },
    }
    # A file rather than a variable, in which the kubelet would expand a user's `$(NAME)`.
    annotation = {"fieldPath": f"metadata.annotations['{ASSIGNMENT_ANNOTATION}']"}
    source = {"downwardAPI": {"items": [{"path": "assignment", "fieldRef": annotation}]}}
    return {
        "metadata": {"annotations": {ASSIGNMENT_ANNOTATION: assignment.encode()}},
        "spec": {"containers": [container], "volumes": [_files(job, source)]},
    }


def _worker(job: XGBoostJob, replica_id: ReplicaId, around: Surroundings, settings: Settings) -> Body:
    each = job.spec.resources
    launch: Launch = WorkerLaunch(
        token_file=_TOKEN_FILE,
        attempt=replica_id.attempt,
        tracker_url=access.tracker_url(around.service_ip),
        index=replica_id.index,
        ranks=job.spec.rank_resources.ranks,
        gpus=job.spec.rank_resources.gpu,
        scratch=_SCRATCH,
    )
    if job.spec.function:
        launch = HostLaunch(token_file=_TOKEN_FILE, host="", scratch=_SCRATCH)
    limits = _quantities({"memory": each.memory, GPU: each.gpu})
    requests = limits | _quantities({"cpu": each.cpu, "ephemeral-storage": each.scratch})
    container = {
        "name": replica_id.role.value,
        "image": images(job, settings).worker,
        "env": _environment(launch, XGBJOB_CPUS={"resourceFieldRef": {"resource": "requests.cpu"}}),
        "resources": {"requests": requests, "limits": limits},
        "volumeMounts": [
            {"name": "scratch", "mountPath": _SCRATCH},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
    volumes = [
        _files(job),
        {"name": "scratch", "emptyDir": _quantities({"sizeLimit": each.scratch})},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},  # NCCL hangs on the default 64 MB.
    ]
    spec: Body = {"containers": [container], "volumes": volumes}
    if each.gpu:
        spec |= {"tolerations": [_GPU_TOLERATION], "runtimeClassName": settings.gpu_runtime_class}
    return {"metadata": {"annotations": {SERVICE_IP_ANNOTATION: around.service_ip}}, "spec": spec}


def _host(job: XGBoostJob) -> Body:
    """Turns a worker's pod into one that runs whichever call it is told to."""
    address = {"name": "XGBJOB_HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    container = {"name": Role.WORKER.value, "command": ["xgbjob-host"], "env": [address]}
    return {"metadata": {"labels": {calls.POOL_LABEL: calls.pool(job)}}, "spec": {"containers": [container]}}


def _placement(job: XGBoostJob, role: Role, one_node_claims: frozenset[str]) -> Body:
    """Puts the pods that share a ReadWriteOnce claim on one node.

    The workers choose it, since the tracker would be content with a node that has no GPU.
    """
    shared = one_node_claims.intersection(claims.mounted_by(job, Role.WORKER))
    if shared.isdisjoint(claims.mounted_by(job, role)):
        return {}
    label = {ONE_NODE_LABEL: "true"}
    company = names.selector(job) | label | ({} if role is Role.WORKER else {ROLE_LABEL: Role.WORKER.value})
    term = {"labelSelector": {"matchLabels": company}, "topologyKey": "kubernetes.io/hostname"}
    spec: Body = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    if role is Role.TRACKER:
        gpu = {"spec": {"tolerations": [_GPU_TOLERATION] if job.spec.resources.gpu else []}}
        workers = overlay(gpu, job.spec.template or {}).get("spec")
        spec["tolerations"] = workers.get("tolerations") if isinstance(workers, dict) else None
    return {"metadata": {"labels": label}, "spec": spec}


def _files(job: XGBoostJob, *sources: Body) -> Body:
    token = {"secret": {"name": names.stem(job), "items": [{"key": access.TOKEN_ITEM, "path": "token"}]}}
    return {"name": "xgbjob", "projected": {"sources": [token, *sources]}}


def _environment(launch: Launch, **from_pod: Body) -> list[Body]:
    return [
        {"name": name, "valueFrom": from_pod[name]} if name in from_pod else {"name": name, "value": value}
        for name, value in launch.environment().items()
    ]


def _quantities(amounts: dict[str, int | str | None]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items() if amount}
