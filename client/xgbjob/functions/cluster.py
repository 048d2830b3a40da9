"""Runs function calls as jobs on a cluster."""

import contextlib
import copy
import os
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from xgbjob.cluster.client import Client
from xgbjob.cluster.job import Job
from xgbjob.errors import ClusterError, JobFailed, ManifestError, XgbjobError, ignoring
from xgbjob.functions.packing import FUNCTION_LABEL, submitted_at
from xgbjob.kube import paths
from xgbjob.kube.outage import OutageRetry
from xgbjob.runs.run import Run
from xgbjob_api.job import XGBoostJob
from xgbjob_api.locations import CLAIM_MOUNTS, is_remote, split_claim


class ClusterFunctionJob:
    """A `FunctionJob` on a cluster. It holds a manifest until `start`, and a `Job` afterwards."""

    def __init__(self, client: Client, retry: OutageRetry, job: XGBoostJob | Job) -> None:
        self._client = client
        self._retry = retry
        self._job = job

    @property
    def resource(self) -> XGBoostJob:
        return self._job.resource if isinstance(self._job, Job) else self._job

    @property
    def _created(self) -> Job:
        assert isinstance(self._job, Job)
        return self._job

    def start(self) -> None:
        self._job = self._retry.call(self._create)

    def follow(self) -> bool:
        with ignoring(HTTPStatus.NOT_FOUND):
            with contextlib.suppress(JobFailed):
                self._created.wait()
            return True
        return False

    def stop(self) -> bool:
        with ignoring(HTTPStatus.NOT_FOUND):
            self._created.delete()
        return True

    def result(self) -> tuple[str | None, str | None]:
        result = self.resource.status.result
        assert result
        path = paths.config_maps(self._client.namespace, result.config_map or "")
        try:
            config_map = self._retry.call(lambda: self._client.connection.request("GET", path))
        except ClusterError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            raise XgbjobError(
                f"the result of {self._created.name} has been deleted: it lasts as long as the job, "
                "so raise runPolicy.ttlSecondsAfterFinished if that is set"
            ) from None
        return config_map.get("binaryData", {}).get("pickle"), config_map.get("data", {}).get("traceback")

    def logs(self) -> Iterator[str]:
        """Reads the logs through a copy of the job, so that an older status never replaces the final one."""
        return map(str, copy.copy(self._created).refresh().logs())

    def _create(self) -> Job:
        """Creates the job, or finds the one that an earlier try made before its answer was lost."""
        try:
            return self._client.submit(self.resource)
        except ClusterError as error:
            if error.code == HTTPStatus.CONFLICT:
                found = self._client.get(self.resource.metadata.name)
                if submitted_at(found.resource) == submitted_at(self.resource):
                    return found
            raise


class ClusterBackend:
    """Makes and finds the function jobs of one namespace."""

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
        """Returns the job, labelled with its run and not yet started."""
        if run:
            label = run.label(self._client.connection.server, self._client.namespace)
            job = job.replace(metadata=job.metadata.replace(labels=(job.metadata.labels or {}) | label))
        return self._wrap(job)

    def get(self, name: str) -> ClusterFunctionJob:
        return self._wrap(self._retry.call(lambda: self._client.get(name)))

    def all(self) -> list[ClusterFunctionJob]:
        return list(map(self._wrap, self._retry.call(lambda: self._client.list(FUNCTION_LABEL))))

    def _wrap(self, job: XGBoostJob | Job) -> ClusterFunctionJob:
        return ClusterFunctionJob(self._client, self._retry, job)
