"""What sets the pods of a remote function apart: they hold nothing of one job, so the next can have them."""

import json
import re

from xgbjob_api.job import GROUP, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.function_host import StartCallRequest
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import CallResult
from xgbjob_operator.objects import Body, claims, names

POOL_LABEL = f"{GROUP}/pool"
WARM_UNTIL_ANNOTATION = f"{GROUP}/warm-until"

_READ_AT_START = re.compile(r"(LD_|PYTHON|OMP_|OPENBLAS_|MKL_|MALLOC_|NVIDIA_|XGBJOB_)\w*|PATH")


def pod_variables(job: XGBoostJob) -> list[Body]:
    """Those of `spec.env` that the kubelet works out, or that would come too late with the call."""
    variables = job.spec.env or []
    if "$(" in json.dumps(variables):
        return variables
    return [v for v in variables if "valueFrom" in v or _READ_AT_START.fullmatch(str(v.get("name")))]


def identity(job: XGBoostJob) -> str:
    """Who the job's pods are, and which code and credentials they start with. No edit of a job changes it."""
    spec = job.spec
    parts = [job.metadata.namespace, spec.service_account_name, spec.image, spec.env_from]
    return json.dumps([*parts, pod_variables(job), claims.mounted_by(job, Role.WORKER)], sort_keys=True)


def pool(job: XGBoostJob) -> str:
    """The same for all jobs whose pods could stand in for each other."""
    shape = job.spec.model_dump(include={"resources", "template", "scheduling"}, exclude_defaults=True)
    image = job.status.images and job.status.images.worker
    return names.digest(json.dumps([identity(job), image, shape], sort_keys=True), 32)


def order(job: XGBoostJob, replica_id: ReplicaId, tracker_url: str, token: str) -> StartCallRequest:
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


def result(job: XGBoostJob, answer: CallResult) -> Body:
    """Named by its digest, in case a call that was made twice gave two answers."""
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": names.metadata(job, f"{names.stem(job)}-result-{answer.sha256[:8]}"),
        "immutable": True,
        "binaryData": {} if answer.payload is None else {"pickle": answer.payload},
        "data": {} if answer.traceback is None else {"traceback": answer.traceback},
    }
