"""`Client`, which submits and finds the jobs of one namespace."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from typing import Any

from xgbjob import manifest, uploads
from xgbjob.cluster import logs, outputs, results
from xgbjob.cluster.files import StoredFiles
from xgbjob.cluster.job import Job
from xgbjob.cluster.logs import Line
from xgbjob.cluster.outputs import Output
from xgbjob.cluster.sending import Sender, abandoning
from xgbjob.display import ByteBar, Display
from xgbjob.errors import ClusterError, ManifestError, XgbjobError, ignoring
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection
from xgbjob.runs.run import open_run
from xgbjob_api.lifecycle.upload import is_pending
from xgbjob_api.locations import is_remote, split_claim
from xgbjob_api.schedule.jobs import new_job
from xgbjob_api.spec import JobSpec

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

    def submit(
        self,
        source: manifest.Source | manifest.Manifest,
        *,
        dry_run: bool = False,
        upload: bool = True,
        progress: bool = True,
        timeout: float | None = None,
    ) -> Job:
        """Creates a job from a path, a dict or an `XGBoostJob`, and uploads the local files that it names.

        With `dry_run` the server only checks it. `timeout` limits the upload, and the wait for its pod.
        """
        loaded = source if isinstance(source, manifest.Manifest) else manifest.load(source)
        if loaded.schedule:
            raise ManifestError(
                f"{loaded.job.metadata.name} is a schedule: create it with `kubectl apply`, "
                f"and then `xgbjob submit --from {loaded.job.metadata.name}` runs its job at once"
            )
        spec, namespace = loaded.job.spec.replace(upload=None), self._namespace_of(loaded)
        selection = uploads.select(loaded) if upload else uploads.Selection(spec)
        if progress:
            for line in selection.describe(in_full=dry_run):
                Display(loaded.job.metadata.name).say(line)
        if dry_run or not selection.files:
            return self._create(loaded, spec, namespace, dry_run=dry_run)
        with ByteBar("reading", selection.size, shown=progress, brief=True) as bar:
            bundle = uploads.Bundle(selection, bar.add)
        job = self._interrupted(loaded, bundle, namespace) or self._create(
            loaded, selection.spec.replace(upload=bundle.upload), namespace
        )
        generated = "name" not in loaded.metadata  # Submitting again would make another job.
        with abandoning(job, resumable=not generated):
            Sender(self.connection, job, bundle, progress=progress, timeout=timeout).send()
        return job

    def submit_from(self, schedule: str, *, dry_run: bool = False) -> Job:
        """Creates a job now from the template of an XGBoostCronJob, whether or not that is suspended."""
        body = new_job(self._schedule(schedule), None)
        if run := open_run():
            metadata = body["metadata"]
            metadata["labels"] = run.label(self.connection.server, self.namespace) | metadata["labels"]
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
        return Job(
            self.connection, self.connection.request("POST", paths.jobs(self.namespace), body, **query)
        )

    def _schedule(self, name: str) -> dict[str, Any]:
        try:
            return self.connection.request("GET", paths.cron_jobs(self.namespace, name or " "))
        except ClusterError as error:
            if error.code == HTTPStatus.NOT_IMPLEMENTED:
                message = "this cluster has no XGBoostCronJob resource: install or upgrade the chart first"
                raise ClusterError(message, error.code) from None
            if error.code != HTTPStatus.NOT_FOUND:
                raise
        known = self.connection.request("GET", paths.cron_jobs(self.namespace))["items"]
        close = _did_you_mean(name, [each["metadata"]["name"] for each in known])
        hint = close or "`kubectl get xgbcron -A` lists all, and -n chooses"
        raise ClusterError(
            f"there is no schedule {name} in the namespace {self.namespace}: {hint}", HTTPStatus.NOT_FOUND
        )

    def _namespace_of(self, loaded: manifest.Manifest) -> str:
        namespace = loaded.job.metadata.namespace or self.namespace
        if self._chosen_namespace not in (None, namespace):
            raise ManifestError(
                f"metadata.namespace is {namespace}, but {self.namespace} was asked for: remove one"
            )
        return namespace

    def _interrupted(self, loaded: manifest.Manifest, bundle: uploads.Bundle, namespace: str) -> Job | None:
        """The job that the same manifest has made with the same files, if it still waits for them."""
        if "name" not in loaded.metadata:
            return None
        with ignoring(HTTPStatus.NOT_FOUND):
            path = paths.jobs(namespace, loaded.job.metadata.name)
            job = Job(self.connection, self.connection.request("GET", path))
            waiting = is_pending(job.resource) and not job.status.phase.finished
            if waiting and job.resource.spec.upload == bundle.upload:
                if loaded.config_map:
                    self._store_config_map(namespace, loaded.config_map)
                return job
        return None

    def _create(
        self, loaded: manifest.Manifest, spec: JobSpec, namespace: str, *, dry_run: bool = False
    ) -> Job:
        job = loaded.job
        metadata = {key: value for key, value in loaded.metadata.items() if key in _SUBMITTED}
        if spec.function is None and (run := open_run()):  # A call has the run of its own `submit`.
            metadata["labels"] = run.label(self.connection.server, namespace) | metadata.get("labels", {})
        written = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        body = {"apiVersion": job.api_version, "kind": job.kind, "metadata": metadata, "spec": written}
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
        close = _did_you_mean(name, [job.name for job in self.list()])
        hint = close or "`kubectl get xgbjob -A` lists all, and -n chooses"
        raise ClusterError(
            f"there is no job {name} in the namespace {self.namespace}: {hint}", HTTPStatus.NOT_FOUND
        )

    def outputs(self, *names: str, all_namespaces: bool = False) -> list[Output]:
        """Returns what is kept on the claims that the operator made: all, newest first, or those named."""
        if names and all_namespaces:
            raise XgbjobError("names are looked up in one namespace: leave out all_namespaces")
        kept = outputs.listed(self.connection, None if all_namespaces else self.namespace)
        named = {}
        for name in names:
            if (found := outputs.find(kept, name)) is None:
                hint = _did_you_mean(name, [each.name for each in kept]) or "`xgbjob outputs` lists what is"
                message = f"nothing is kept of {name} in the namespace {self.namespace}: {hint}"
                raise ClusterError(message, HTTPStatus.NOT_FOUND)
            named[found.claim] = found
        return [*named.values()] if names else kept

    def download(
        self, source: str, folder: str | PathLike[str], *, overwrite: bool = False, image: str | None = None
    ) -> list[Path]:
        """Copies results into `folder`, and returns the files. Their SHA-256s are verified.

        `source` is the name of a job, which may be gone, or an output's location. `image` reads a `pvc://`.
        """
        if split_claim(source):
            stored = outputs.on_claim(self.connection, source, image)
            return results.download_location(stored, source, Path(folder), overwrite=overwrite)
        if image:
            raise XgbjobError("an image is only for a pvc:// location")
        if is_remote(source):
            return results.download_location(None, source, Path(folder), overwrite=overwrite)
        return self._job_or_output(source).download(folder, overwrite=overwrite)

    def logs(
        self, name: str, *, follow: bool = False, tail: int | None = None, kept: bool = True
    ) -> Iterator[Line]:
        """Yields a job's lines as `Job.logs` does, or if the job is gone, those that its claim keeps."""
        found = self._job_or_output(name) if kept else self.get(name)
        if isinstance(found, Job):
            return found.logs(follow=follow, tail=tail, kept=kept)
        return iter(logs.read_stored(found.stored_files(), tail))

    def stored_files(self, name: str) -> StoredFiles:
        """Returns the way to the files of the job of this name, or if it is gone, to those on its claim."""
        return self._job_or_output(name).stored_files()

    def _job_or_output(self, name: str) -> Job | Output:
        with ignoring(HTTPStatus.NOT_FOUND):
            return self.get(name)
        kept = self.outputs()
        if found := outputs.find(kept, name):
            return found
        close = _did_you_mean(name, [*(each.name for each in kept), *(job.name for job in self.list())])
        raise ClusterError(
            f"there is no job {name} in the namespace {self.namespace}, and nothing is kept of one: "
            f"{outputs.BY_LOCATION}{close and '; or '}{close}",
            HTTPStatus.NOT_FOUND,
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


def _did_you_mean(name: str, known: Sequence[str]) -> str:
    return "".join(f"did you mean {close}?" for close in get_close_matches(name, known, n=1))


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
