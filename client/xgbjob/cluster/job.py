"""`Job`, the Python handle of one job on a cluster."""

import itertools
import json
import math
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Any, Self

from xgbjob.cluster import invitations, logs, results, retries
from xgbjob.cluster.files import StoredFiles
from xgbjob.display import Display
from xgbjob.errors import ClusterError, JobFailed, XgbjobError, ignoring
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Object
from xgbjob.kube.outage import OUTAGE_BACKOFF, OUTAGE_SECONDS
from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.retries import is_asked as awaits_retry
from xgbjob_api.protocol.federation import Invitation
from xgbjob_api.status import JobStatus, Phase
from xgbjob_worker.output.model_file import MODEL

if TYPE_CHECKING:
    import xgboost

_WATCH_SECONDS = 45
_UNNOTICED_SECONDS = 10


class Job:
    """A job on a cluster.

    `resource` and `status` are as last seen; `refresh`, `watch` and `wait` bring them up to date.
    """

    def __init__(self, connection: Connection, document: Object) -> None:
        self._connection = connection
        self.resource = XGBoostJob.stored(document)
        self.name = self.resource.metadata.name
        self.namespace = self.resource.metadata.namespace or connection.namespace
        self._path = paths.jobs(self.namespace, self.name)

    def __repr__(self) -> str:
        return f"<Job {self.namespace}/{self.name}: {self.status.phase}>"

    @property
    def status(self) -> JobStatus:
        return self.resource.status

    @property
    def finished(self) -> bool:
        """Whether the job had ended when it was last seen, with no retry about to begin."""
        return self.status.phase.finished and not awaits_retry(self.resource.with_defaults())

    def refresh(self) -> Self:
        self._reload()
        return self

    def suspend(self) -> Self:
        """Asks the job to write a checkpoint and give its pods back."""
        return self._patch({"runPolicy": {"suspend": True}})

    def resume(self) -> Self:
        return self._patch({"runPolicy": {"suspend": False}})

    def retry(
        self,
        *,
        memory: int | str | None = None,
        cpu: int | str | None = None,
        gpu: int | None = None,
        scratch: int | str | None = None,
        workers: int | None = None,
        tracker_memory: int | str | None = None,
    ) -> Self:
        """Has a failed job go on from its checkpoint, with these resources changed."""
        given = {"memory": memory, "cpu": cpu, "gpu": gpu, "scratch": scratch}
        resources = {name: amount for name, amount in given.items() if amount is not None}
        return self._patch(retries.changes(self.refresh().resource, resources, workers, tracker_memory))

    def invite(self, party: str) -> Invitation:
        """Returns what an outside party of a federated job needs to join it."""
        return invitations.fetch(self._connection, self.resource, party)

    def delete(self) -> None:
        """Deletes the job and its pods. A claim that holds its results stays."""
        self._connection.request("DELETE", self._path, {"preconditions": {"uid": self.resource.metadata.uid}})

    def watch(self, timeout: float | None = None) -> Iterator[JobStatus]:
        """Yields the status now and after each change, up to the final one.

        Raises TimeoutError after `timeout`.
        """
        if self.finished:  # It is final, and the job may be gone by now.
            yield self.status
            return
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        answered_at, failures, last = time.monotonic(), 0, None
        while True:
            try:
                for _ in self._watch_once(deadline):
                    answered_at, failures = time.monotonic(), 0
                    if self.status.phase.finished and not self.finished:
                        continue  # The failure that is being retried is no news.
                    if self.status != last:
                        yield (last := self.status)
                    if self.status.phase.finished:
                        return
            except ClusterError as error:
                if not error.retryable or time.monotonic() - answered_at > OUTAGE_SECONDS:
                    raise
                failures += 1
                time.sleep(OUTAGE_BACKOFF.delay(failures))
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.name} is still {self.status.phase} after {timeout:g} s")

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Returns once the job has succeeded, and raises `JobFailed` if it fails."""
        return self.wait_for(lambda _: False, timeout, progress=progress)

    def wait_for(
        self, condition: Callable[[JobStatus], bool], timeout: float | None = None, *, progress: bool = True
    ) -> Self:
        """Waits as `wait` does, but only until a status meets `condition`."""
        with Display(self.name, among_others=self.resource.spec.function is not None) as display:
            reminder = Timer(_UNNOTICED_SECONDS, self._remind_if_unnoticed, [display])
            if progress:
                reminder.start()
            try:
                for status in itertools.takewhile(lambda status: not condition(status), self.watch(timeout)):
                    if progress:
                        display.show(status)
            finally:
                reminder.cancel()
        if self.status.phase is Phase.FAILED:
            raise JobFailed(self.name, self.status)
        return self

    def logs(
        self, *, follow: bool = False, tail: int | None = None, kept: bool = True
    ) -> Iterator[logs.Line]:
        """Yields the lines of the tracker and all workers.

        `follow` takes in replacements, and ends with the job. `kept` takes in what is kept of pods that are
        gone, which may need a download pod.
        """
        with ignoring(HTTPStatus.NOT_FOUND):
            self.refresh()
        if follow:
            return logs.follow(
                self._connection, self.resource, tail, lambda: self.refresh().finished, kept=kept
            )
        return iter(logs.read(self._connection, self.resource, tail, kept=kept))

    def download(self, folder: str | PathLike[str], *, overwrite: bool = False) -> list[Path]:
        """Copies the job's output into `folder`, and returns the files. Their SHA-256s are verified."""
        saved = results.require_output(self.refresh().resource)
        return results.download(self.stored_files(), saved, Path(folder), overwrite=overwrite)

    def stored_files(self) -> StoredFiles:
        """Returns the way to the job's output and checkpoints, through a download pod."""
        return StoredFiles.of(self._connection, self.resource)

    def report(self) -> dict[str, Any]:
        """Returns the job's report, which one that missed its quality gate has too."""
        saved = results.require_output(self.refresh().resource)
        return results.report(self.stored_files(), saved)

    def history(self) -> dict[str, list[float]]:
        """Returns every round's value of each metric, keyed as in `status.metrics`."""
        history: dict[str, list[float]] = self.report().get("history", {})
        return history

    def model(self) -> "xgboost.Booster":
        """Downloads, verifies and loads the job's model."""
        if self.refresh().status.phase is Phase.FAILED:
            raise JobFailed(self.name, self.status)
        saved = results.require_output(self.resource)
        if self.resource.spec.train is None and self.status.model is None:
            raise XgbjobError(f"job {self.name} left no {MODEL}: download its output")
        content = results.model(self.stored_files(), saved)
        import xgboost

        try:
            return xgboost.Booster(model_file=bytearray(content))
        except xgboost.core.XGBoostError as error:
            raise results.unloadable(self.name, content, xgboost.__version__, error) from error

    def _remind_if_unnoticed(self, display: Display) -> None:
        if self.status.observed_generation is None:
            display.say(
                f"no operator has taken up {self.name} yet: "
                f"check that one is running, and that it watches the namespace {self.namespace}"
            )

    def _patch(self, spec: Object) -> Self:
        change = {"metadata": {"uid": self.resource.metadata.uid}, "spec": spec}
        self.resource = XGBoostJob.stored(self._connection.request("PATCH", self._path, change))
        return self

    def _reload(self) -> str:
        """Reads the job again, and returns the resource version from which to watch."""
        selector = f"metadata.name={self.name}"
        found = self._connection.request("GET", paths.jobs(self.namespace), fieldSelector=selector)
        if [item["metadata"]["uid"] for item in found["items"]] != [self.resource.metadata.uid]:
            raise ClusterError(f"the job {self.name} was deleted", HTTPStatus.NOT_FOUND)
        self.resource = XGBoostJob.stored(found["items"][0])
        return str(found["metadata"]["resourceVersion"])

    def _watch_once(self, deadline: float) -> Iterator[None]:
        """Makes one watch request, and yields whenever it has updated `resource`."""
        version = self._reload()
        yield
        seconds = min(_WATCH_SECONDS, deadline - time.monotonic())
        for line in self._connection.lines(
            paths.jobs(self.namespace),
            watch=True,
            fieldSelector=f"metadata.name={self.name}",
            resourceVersion=version,
            timeoutSeconds=max(1, math.ceil(seconds)),
        ):
            event = json.loads(line)
            if event["type"] == "ERROR":
                return
            self.resource = XGBoostJob.stored(event["object"])
            yield
            if event["type"] == "DELETED":
                return
