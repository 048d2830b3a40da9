"""Builds a remote function's pods, the request that starts its call, and the ConfigMap for its result.

The pods hold nothing of one job, so that the next can have them.
"""

import hmac
import json
import re

from xgbjob_api.job import XGBoostJob
from xgbjob_api.labels import inherited
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.function_host import HostLaunch, StartCallRequest
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import CallResult
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import claims, launch, names, pods

_READ_AT_START = re.compile(r"(LD_|PYTHON|OMP_|OPENBLAS_|MKL_|MALLOC_|NVIDIA_|XGBJOB_)\w*|PATH")


def host_pod(job: XGBoostJob, replica_id: ReplicaId, context: pods.PodContext) -> Body:
    """A worker's pod that runs whichever call it is told to."""
    base = pods.base(
        job.replace(spec=job.spec.replace(env=pod_variables(job))),
        replica_id,
        context,
        claim_mounts=claims.mounts(job, Role.WORKER, writable=True),
        launch_settings=HostLaunch(token_file=launch.TOKEN_FILE, host="", scratch=launch.SCRATCH),
    )
    container = {"name": Role.WORKER.value, "command": ["xgbjob-host"]}
    host = {"metadata": {"labels": {names.POOL_LABEL: pool(job)}}, "spec": {"containers": [container]}}
    return pods.finish(job, replica_id, base, host, job.spec.template)


def pod_variables(job: XGBoostJob) -> list[Body]:
    """The part of `spec.env` that goes in the pod: what the kubelet fills in, or is read at start."""
    variables = job.spec.env or []
    if "$(" in json.dumps(variables):
        return variables
    return [v for v in variables if "valueFrom" in v or _READ_AT_START.fullmatch(str(v.get("name")))]


def pod_identity(job: XGBoostJob) -> str:
    """Who the job's pods are, and which code and credentials they start with. No edit of a job changes it."""
    spec = job.spec
    parts = [job.metadata.namespace, spec.service_account_name, spec.image, spec.env_from]
    return json.dumps([*parts, pod_variables(job), claims.mounted_by(job, Role.WORKER)], sort_keys=True)


def pod_token(job: XGBoostJob, key: bytes) -> str:
    """The token that opens the pods, which outlive the job. The job's own comes with the call."""
    return hmac.new(key, pod_identity(job).encode(), "sha256").hexdigest()


def pool(job: XGBoostJob) -> str:
    """The name of the job's pool, which is the same for all jobs whose pods could stand in for each other.

    Those have the same labels, by which a webhook may have changed a pod, and by which its time is billed.
    """
    shape = job.spec.model_dump(include={"resources", "template", "scheduling"}, exclude_defaults=True)
    image = job.status.images and job.status.images.worker
    parts = [pod_identity(job), image, shape, inherited(job.metadata.labels), job.status.ledger.key_id]
    return names.digest(json.dumps(parts, sort_keys=True), 32)


def start_request(job: XGBoostJob, replica_id: ReplicaId, tracker_url: str, token: str) -> StartCallRequest:
    """The request that makes a host this worker of the job."""
    meta, resources, in_pod = job.metadata, job.spec.resources, pod_variables(job)
    assignment = Assignment.of(job, "home")
    return StartCallRequest(
        name=meta.name,
        uid=meta.uid or "",
        index=replica_id.index,
        attempt=replica_id.attempt,
        tracker_url=tracker_url,
        token=token,
        assignment=assignment.encode() if replica_id.index == 0 else "",
        ranks=resources.ranks,
        gpus=resources.gpu,
        environment={
            str(variable.get("name")): str(variable.get("value", ""))
            for variable in job.spec.env or ()
            if variable not in in_pod
        },
    )


def result_config_map(job: XGBoostJob, answer: CallResult) -> Body:
    """The ConfigMap for a result. It is named by its digest, in case a repeated call gave another."""
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": names.metadata(job, f"{names.stem(job)}-result-{answer.sha256[:8]}"),
        "immutable": True,
        "binaryData": {} if answer.payload is None else {"pickle": answer.payload},
        "data": {} if answer.traceback is None else {"traceback": answer.traceback},
    }
