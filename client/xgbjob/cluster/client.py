"""`Client`, which submits and finds the jobs of one namespace."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from http import HTTPStatus
from typing import Any

from xgbjob import manifest
from xgbjob.cluster.job import Job
from xgbjob.errors import ClusterError, ManifestError, ignoring
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection
from xgbjob.runs.run import open_run

_SUBMITTED = ("name", "generateName", "labels", "annotations", "finalizers", "ownerReferences")


class Client:
    """Submits and finds jobs.

    It finds its cluster and namespace as kubectl does: in the kubeconfig, or else as the pod it runs in.
    """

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
            if loaded.config_map and not dry_run:
                create(dryRun="All")  # A job that is refused must change no other job's code.
                self._store_config_map(namespace, loaded.config_map)
            created = create(dryRun="All" if dry_run else None)
        except ClusterError as error:
            raise _explain_rejection(error, job.metadata.name, namespace) from None
        return Job(self.connection, created)

    def _store_config_map(self, namespace: str, config_map: Mapping[str, Any]) -> None:
        """Creates or replaces the script's ConfigMap."""
        try:
            self.connection.request("POST", paths.config_maps(namespace), dict(config_map))
        except ClusterError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise
            self.connection.request(
                "PUT", paths.config_maps(namespace, config_map["metadata"]["name"]), dict(config_map)
            )

    def get(self, name: str) -> Job:
        """Returns the job of this name. Raises `ClusterError` if there is none."""
        with ignoring(HTTPStatus.NOT_FOUND):
            document = self.connection.request("GET", paths.jobs(self.namespace, name or " "))
            return Job(self.connection, document)
        close = get_close_matches(name, [job.name for job in self.list()], n=1)
        hint = f"did you mean {close[0]}?" if close else "`kubectl get xgbjob -A` lists all, and -n chooses"
        raise ClusterError(
            f"there is no job {name} in the namespace {self.namespace}: {hint}", HTTPStatus.NOT_FOUND
        )

    def list(self, selector: str | None = None) -> list[Job]:
        """Returns the jobs that match a label selector, newest first."""
        items = self.connection.request("GET", paths.jobs(self.namespace), labelSelector=selector)["items"]
        items.sort(key=lambda item: item["metadata"]["creationTimestamp"], reverse=True)
        return [Job(self.connection, item) for item in items]

    def suspend(self, name: str) -> Job:
        return self.get(name).suspend()

    def resume(self, name: str) -> Job:
        return self.get(name).resume()

    def delete(self, name: str) -> None:
        self.get(name).delete()


def _explain_rejection(error: ClusterError, name: str, namespace: str) -> Exception:
    """Adds advice to the API server's reason for not creating a job."""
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
