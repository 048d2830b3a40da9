"""The jobs of one namespace."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from http import HTTPStatus
from typing import Any

from xgbjob import manifest
from xgbjob.cluster.job import Job
from xgbjob.errors import ClusterError, ManifestError
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection
from xgbjob.runs.run import open_run

_SUBMITTED = ("name", "generateName", "labels", "annotations", "finalizers", "ownerReferences")


class Client:
    """Finds its cluster and namespace as kubectl does: in the kubeconfig, or else as the pod it runs in."""

    def __init__(
        self, namespace: str | None = None, context: str | None = None, kubeconfig: str | None = None
    ) -> None:
        self._chosen_namespace = namespace
        self.connection = Connection(namespace, context, kubeconfig)

    @property
    def namespace(self) -> str:
        return self.connection.namespace

    def submit(self, source: manifest.Source | manifest.Manifest, *, dry_run: bool = False) -> Job:
        """Creates a job from a path, a dict or an `XGBoostJob`. With `dry_run` the server only checks it."""
        loaded = source if isinstance(source, manifest.Manifest) else manifest.load(source)
        job = loaded.job
        namespace = job.metadata.namespace or self.namespace
        if self._chosen_namespace not in (None, namespace):
            raise ManifestError(
                f"metadata.namespace is {namespace}, but {self.namespace} was asked for: remove one"
            )
        metadata = {key: value for key, value in loaded.metadata.items() if key in _SUBMITTED}
        if job.spec.function is None and (run := open_run()):  # A call has the run of its own `submit`.
            metadata["labels"] = run.label(self.connection.server, namespace) | metadata.get("labels", {})
        spec = job.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        body = {"apiVersion": job.api_version, "kind": job.kind, "metadata": metadata, "spec": spec}
        create = partial(
            self.connection.request, "POST", paths.jobs(namespace), body, fieldValidation="Strict"
        )
        try:
            if loaded.code and not dry_run:
                create(dryRun="All")  # A job that is refused must change no other job's code.
                self._store_code(namespace, loaded.code)
            created = create(dryRun="All" if dry_run else None)
        except ClusterError as error:
            raise _rejection(error, job.metadata.name, namespace) from None
        return Job(self.connection, created)

    def _store_code(self, namespace: str, code: Mapping[str, Any]) -> None:
        """Creates or replaces the script's ConfigMap."""
        try:
            self.connection.request("POST", paths.config_maps(namespace), dict(code))
        except ClusterError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise
            self.connection.request("PUT", paths.config_maps(namespace, code["metadata"]["name"]), dict(code))

    def get(self, name: str) -> Job:
        try:
            return Job(
                self.connection, self.connection.request("GET", paths.jobs(self.namespace, name or " "))
            )
        except ClusterError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
        close = get_close_matches(name, [job.name for job in self.list()], n=1)
        hint = f"did you mean {close[0]}?" if close else "`kubectl get xgbjob -A` lists all, and -n chooses"
        raise ClusterError(
            f"there is no job {name} in the namespace {self.namespace}: {hint}", HTTPStatus.NOT_FOUND
        )

    def list(self, selector: str | None = None) -> list[Job]:
        """The jobs that match a label selector, newest first."""
        items = self.connection.request("GET", paths.jobs(self.namespace), labelSelector=selector)["items"]
        items.sort(key=lambda item: item["metadata"]["creationTimestamp"], reverse=True)
        return [Job(self.connection, item) for item in items]

    def suspend(self, name: str) -> Job:
        return self.get(name).suspend()

    def resume(self, name: str) -> Job:
        return self.get(name).resume()

    def delete(self, name: str) -> None:
        self.get(name).delete()


def _rejection(error: ClusterError, name: str, namespace: str) -> Exception:
    if error.code == HTTPStatus.CONFLICT:
        advice = f"choose another name, or first run `kubectl delete xgbjob {name} -n {namespace}`"
        return ClusterError(f"the job {name} already exists: {advice}", error.code)
    if error.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
        return ManifestError(str(error))
    if error.code == HTTPStatus.NOT_FOUND:
        return ClusterError(
            f"{error}: run `kubectl create namespace {namespace}`, or choose another", error.code
        )
    return error
