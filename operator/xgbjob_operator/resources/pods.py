"""Builds the tracker's and the workers' pods.

Each is a stack of templates: what all pods share, the claims, the role's own, placement, the kind's, the
user's, and last what no template may change.
"""

from dataclasses import dataclass, field
from functools import reduce

from xgbjob_api.identity import pod_security_context
from xgbjob_api.job import GROUP, ROLE_LABEL, XGBoostJob
from xgbjob_api.lifecycle import upload
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.mesh import NO_MESH
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.launch import TRACKER_PORT, Assignment, Launch
from xgbjob_api.protocol.report import HEALTH_PATH
from xgbjob_api.status import Images
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import access, claims, consolidation, launch, names
from xgbjob_operator.settings import Settings

ASSIGNMENT_ANNOTATION = f"{GROUP}/assignment"
SERVICE_IP_ANNOTATION = f"{GROUP}/service-ip"
ONE_NODE_LABEL = f"{GROUP}/one-node"
GPU = "nvidia.com/gpu"

_MARGINS_VOLUME = "xgbjob-margins"
_EVICTABLE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_GPU_TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}


@dataclass(frozen=True)
class PodContext:
    """What a pod is built from, beside its job."""

    settings: Settings
    images: Images
    service_ip: str
    one_node_claims: frozenset[str] = frozenset()
    """The claims that cannot be mounted on two nodes at once."""
    scheduling: Body = field(default_factory=dict)
    """The template that puts a worker in its gang and its Kueue group."""


def standard(job: XGBoostJob, replica_id: ReplicaId, context: PodContext) -> Body:
    """A whole pod, with nothing added by its kind."""
    users = job.spec.tracker_template if replica_id.role is Role.TRACKER else job.spec.template
    return finish(job, replica_id, base(job, replica_id, context), users)


def base(
    job: XGBoostJob,
    replica_id: ReplicaId,
    context: PodContext,
    *,
    claim_mounts: Body | None = None,
    launch_settings: Launch | None = None,
) -> Body:
    """Builds our part of a pod. A kind may give its own template for the claims, and its own settings."""
    role = replica_id.role
    env = launch.env(launch_settings or launch.for_replica(job, replica_id, context.service_ip))
    mounts = claims.mounts(job, role) if claim_mounts is None else claim_mounts
    own = (
        [_tracker(job, env, context), _margins(job)]
        if role is Role.TRACKER
        else [_worker(job, env, context), context.scheduling]
    )
    return reduce(
        overlay, [mounts, *own, placement(job, role, context.one_node_claims)], _common(job, role, context)
    )


def finish(job: XGBoostJob, replica_id: ReplicaId, pod: Body, *templates: Body | None) -> Body:
    """Lays the templates over a pod, and last what the operator relies on and no template may change."""
    fixed = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": names.identity(job, names.pod_name(job, replica_id), names.replica_labels(replica_id)),
        "spec": {"restartPolicy": "Never"},
    }
    return reduce(overlay, [*filter(None, templates), fixed], pod)


def _common(job: XGBoostJob, role: Role, context: PodContext) -> Body:
    """The template that the tracker and the workers share."""
    spec = job.spec
    container = {
        "name": role.value,
        "command": [f"xgbjob-{role.value}"],
        "imagePullPolicy": context.settings.image_pull_policy,
        "env": spec.env,
        "envFrom": spec.env_from,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "xgbjob", "mountPath": launch.FILES, "readOnly": True}],
    }
    pod_spec = {
        "containers": [container],
        "serviceAccountName": spec.service_account_name,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # A Service named xgbjob would set XGBJOB_PORT.
        "imagePullSecrets": [{"name": name} for name in context.images.pull_secrets or ()],
        "priorityClassName": spec.scheduling and spec.scheduling.priority_class_name,
        "securityContext": pod_security_context(
            cluster_assigns_ids=bool(job.status.cluster_assigns_ids), owns_volumes=True
        ),
    }
    annotations = {"kubectl.kubernetes.io/default-container": role.value} | consolidation.PINNED
    metadata = {"labels": names.job_labels(job), "annotations": annotations}
    return {"metadata": overlay(metadata, NO_MESH), "spec": pod_spec}


def _tracker(job: XGBoostJob, env: list[Body], context: PodContext) -> Body:
    assignment = Assignment.of(job, claims.home(job))
    container = {
        "name": Role.TRACKER.value,
        "image": context.images.tracker,
        "env": [
            *env,
            # A CUDA image asks the NVIDIA runtime for all of the node's GPUs.
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
        ],
        "ports": [{"name": "tracker", "containerPort": TRACKER_PORT}],
        "resources": {"requests": {"cpu": "100m", "memory": "384Mi" if job.spec.tracking else "256Mi"}},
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


def _margins(job: XGBoostJob) -> Body:
    """The template with a tracker's disk for margins. It requests nothing, since they take what is spare."""
    if job.spec.train is None or job.spec.federated:
        return {}
    container = {
        "name": Role.TRACKER.value,
        "env": launch.margins_env(),
        "volumeMounts": [{"name": _MARGINS_VOLUME, "mountPath": launch.MARGINS}],
    }
    return {
        "metadata": {"annotations": {_EVICTABLE_VOLUMES: _MARGINS_VOLUME}},
        "spec": {"containers": [container], "volumes": [{"name": _MARGINS_VOLUME, "emptyDir": {}}]},
    }


def _worker(job: XGBoostJob, env: list[Body], context: PodContext) -> Body:
    each = job.spec.resources
    limits = _quantities({"memory": each.memory, GPU: each.gpu})
    requests = limits | _quantities({"cpu": each.cpu, "ephemeral-storage": each.scratch})
    container = {
        "name": Role.WORKER.value,
        "image": context.images.worker,
        "env": env,
        "resources": {"requests": requests, "limits": limits},
        "volumeMounts": [
            {"name": "scratch", "mountPath": launch.SCRATCH},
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
        spec |= {"tolerations": [_GPU_TOLERATION], "runtimeClassName": context.settings.gpu_runtime_class}
    return {"metadata": {"annotations": {SERVICE_IP_ANNOTATION: context.service_ip}}, "spec": spec}


def placement(job: XGBoostJob, role: Role, one_node_claims: frozenset[str]) -> Body:
    """The template that puts the pods that share a ReadWriteOnce claim on one node.

    The workers choose it, since the tracker would be content with a node that has no GPU.
    The tracker that takes an upload has no workers to follow, and is replaced afterwards.
    """
    shared = one_node_claims.intersection(claims.mounted_by(job, Role.WORKER))
    if shared.isdisjoint(claims.mounted_by(job, role)) or upload.is_pending(job):
        return {}
    label = {ONE_NODE_LABEL: "true"}
    peers = names.selector(job) | label | ({} if role is Role.WORKER else {ROLE_LABEL: Role.WORKER.value})
    term = {"labelSelector": {"matchLabels": peers}, "topologyKey": "kubernetes.io/hostname"}
    spec: Body = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    if role is Role.TRACKER:
        gpu = {"spec": {"tolerations": [_GPU_TOLERATION] if job.spec.resources.gpu else []}}
        workers = overlay(gpu, job.spec.template or {}).get("spec")
        spec["tolerations"] = workers.get("tolerations") if isinstance(workers, dict) else None
    return {"metadata": {"labels": label}, "spec": spec}


def _files(job: XGBoostJob, *sources: Body) -> Body:
    """The volume with the job's token, and with these further sources."""
    items = [{"key": access.TOKEN_ITEM, "path": "token"}]
    token = {"secret": {"name": names.token_secret(job), "items": items}}
    return {"name": "xgbjob", "projected": {"sources": [token, *sources]}}


def _quantities(amounts: dict[str, int | str | None]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items() if amount}
