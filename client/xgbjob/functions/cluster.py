"""Calls as jobs on a cluster."""

import copy
import os
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from xgbjob.cluster.client import Client
from xgbjob.cluster.job import Job
from xgbjob.errors import ClusterError, JobFailed, ManifestError, XgbjobError
from xgbjob.functions.packing import FUNCTION_LABEL, submitted
from xgbjob.kube import paths
from xgbjob.kube.outage import OutageRetry
from xgbjob.runs.run import Run
from xgbjob_api.job import XGBoostJob
from xgbjob_api.locations import CLAIM_MOUNTS, is_remote, split_claim


class ClusterFunctionJob:
    def __init__(self, client: Client, retry: OutageRetry, job: XGBoostJob | Job) -> None:
        self._client = client
        self._retry = retry
        self._job = job

    @property
    def resource(self) -> XGBoostJob:
        return self._job.resource if isinstance(self._job, Job) else self._job

    @property
    def _made(self) -> Job:
        assert isinstance(self._job, Job)
        return self._job

    def start(self) -> None:
        self._job = self._retry.ask(self._create)

    def follow(self) -> bool:
        try:
            self._made.wait()
        except JobFailed:
            pass
        except ClusterError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    def stop(self) -> bool:
        try:
            self._made.delete()
        except ClusterError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
        return True

    def answer(self) -> tuple[str | None, str | None]:
        result = self.resource.status.result
        assert result
        path = paths.config_maps(self._client.namespace, result.config_map or "")
        try:
            kept = self._retry.ask(lambda: self._client.connection.request("GET", path))
        except ClusterError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            raise XgbjobError(
                f"the result of {self._made.name} has been deleted: it lasts as long as the job, "
                "so raise runPolicy.ttlSecondsAfterFinished if that is set"
            ) from None
        return kept.get("binaryData", {}).get("pickle"), kept.get("data", {}).get("traceback")

    def logs(self) -> Iterator[str]:
        """Refreshes a copy, since an older status must not replace the final one that `follow` has seen."""
        return map(str, copy.copy(self._made).refresh().logs())

    def _create(self) -> Job:
        """An earlier try may have made the job, and lost the answer."""
        try:
            return self._client.submit(self.resource)
        except ClusterError as error:
            if error.code == HTTPStatus.CONFLICT:
                found = self._client.get(self.resource.metadata.name)
                if submitted(found.resource) == submitted(self.resource):
                    return found
            raise


class ClusterBackend:
    def __init__(self, namespace: str | None, context: str | None, kubeconfig: str | None) -> None:
        self._client = Client(namespace, context, kubeconfig)
        self._retry = OutageRetry()

    def admit(self, template: XGBoostJob) -> XGBoostJob:
        """Refuses a storage location that this process and the pods would not both see."""
        storage = template.spec.function and template.spec.function.storage
        if not storage or is_remote(storage):
            return template
        if claim := split_claim(storage):
            mount = Path(os.environ.get("XGBJOB_CLAIM_MOUNTS", CLAIM_MOUNTS), claim[0])
            if not mount.is_dir():
                raise ManifestError(f"storage: mount the claim here at {mount}, or use s3://, gs:// or az://")
        elif not (template.spec.template and Path(storage).is_absolute()):
            raise ManifestError(f"storage: the pods cannot see {storage}: use s3://, gs://, az:// or pvc://")
        return template

    def prepare(self, job: XGBoostJob, run: Run | None) -> ClusterFunctionJob:
        if run:
            label = run.label(self._client.connection.server, self._client.namespace)
            job = job.replace(metadata=job.metadata.replace(labels=(job.metadata.labels or {}) | label))
        return self._call(job)

    def get(self, name: str) -> ClusterFunctionJob:
        return self._call(self._retry.ask(lambda: self._client.get(name)))

    def all(self) -> list[ClusterFunctionJob]:
        return list(map(self._call, self._retry.ask(lambda: self._client.list(FUNCTION_LABEL))))

    def _call(self, job: XGBoostJob | Job) -> ClusterFunctionJob:
        return ClusterFunctionJob(self._client, self._retry, job)
