"""Makes an MLflow server show a job's record. It can start over at any point, in any process."""

import math
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from posixpath import basename, dirname

from mlflow import MlflowClient
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request_safe
from mlflow.utils.uri import is_local_uri

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report, Stage
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Promotion, TrackingStatus
from xgbjob_worker.output.promoted import PromotedModels
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracking import content, versions
from xgbjob_worker.tracking.messages import REQUEST_SECONDS, Answer, JobRecord
from xgbjob_worker.tracking.results import MODEL_FOLDER, Results
from xgbjob_worker.tracking.runs import JobRun

MODEL_PATH = "model"
"""Among the run's artifacts."""
UPLOAD_BYTES_PER_SECOND = 1 << 20
_LONGEST_ERROR = 500
_LIST = "/api/2.0/mlflow/artifacts/list"
_ENDING_TAGS = ("xgbjob.reason", "xgbjob.message")

Part = Callable[[JobRun], None]


class Recorder:
    """Records one job. A part that the server refuses does not hold back the others."""

    def __init__(self, job: Assignment, tell: Callable[[Answer], None]) -> None:
        assert job.spec.tracking
        self._job, self._tell = job, tell
        self._settings = job.spec.tracking.mlflow
        self._uri = self._settings.uri.rstrip("/")
        self._client = MlflowClient(self._uri, self._uri)
        self._answer = Answer()
        self._results = cache(lambda output: Results.of(Folder(output), job.uid))
        self._steps: set[int] = set()
        self._uploaded: set[tuple[str, str]] = set()

    def record(self, record: JobRecord) -> None:
        """Tries each part once. Its last answer says what is missing, and the first error."""
        parts = self._parts(record)
        self._say(missing=list(parts), error=None, last=False)
        errors: list[Exception] = []
        try:
            run = JobRun(self._client, self._job, self._step)
            url = f"{self._uri}/#/experiments/{run.experiment_id}/runs/{run.id}"
            self._say(status=TrackingStatus(run_id=run.id, url=url))
            for name, part in parts.items():
                try:
                    part(run)
                    self._say(missing=[each for each in self._answer.missing if each != name])
                except Exception as error:
                    errors.append(error)
        except Exception as error:  # The client passes on those of every library that it uses.
            errors.append(error)
        self._say(error=_explained(errors[0]) if errors else None, last=True)

    def _parts(self, record: JobRecord) -> dict[str, Part]:
        spec, final = self._job.spec, record.final
        saved = final is not None and (not final.failure or final.failure.reason == Reason.QUALITY_GATE)

        def whole() -> JobRecord:
            return self._results(final.output).completed(record) if final and saved else record

        parts: dict[str, Part] = {"the parameters": partial(self._log_params, final)}
        if spec.train:
            parts["the metric history"] = lambda run: _log_history(whole(), run)
        if spec.tune:
            parts["the trials"] = lambda run: _log_trials(whole(), run)
        if final and saved:
            parts["the final metrics"] = lambda run: run.log_metrics(final.metrics, final.retries)
            parts["the report"] = partial(self._upload_report, final)
        if final and final.model and not final.failure:
            parts["the model"] = partial(self._upload_model, final)
            if name := self._settings.register_as:
                parts["the registered version"] = partial(self._register, name, final)
                if final.promotion and final.promotion.promoted:
                    parts["the alias"] = partial(self._set_alias, name, final.promotion)
        return parts | {"the run's state": partial(_set_state, record)}

    def _log_params(self, final: Report | None, run: JobRun) -> None:
        """Those that were trained with follow once no retry can choose others."""
        written = content.params(self._job)
        run.log_params(written)
        if final and final.stage is Stage.SUCCEEDED:
            used = content.texts(self._results(final.output).report.get("params", {}))
            run.log_params({key: value for key, value in used.items() if key not in written})

    def _upload_report(self, final: Report, run: JobRun) -> None:
        results = self._results(final.output)
        for name in results.report_files:
            self._upload(run, results, name, name)

    def _upload_model(self, final: Report, run: JobRun) -> None:
        results = self._results(final.output)
        if not results.model_files:
            raise FileNotFoundError(f"the output has no folder {MODEL_FOLDER}")
        for name in results.model_files:
            self._upload(run, results, name, f"{MODEL_PATH}/{name.removeprefix(MODEL_FOLDER)}")

    def _upload(self, run: JobRun, results: Results, name: str, path: str) -> None:
        if (run.id, path) in self._uploaded:
            return
        with tempfile.TemporaryDirectory() as folder:
            size = (file := Path(folder, basename(path))).write_bytes(results.read(name))
            self._say(upload_seconds=size / UPLOAD_BYTES_PER_SECOND)
            set_timeout(self._answer.upload_seconds)
            try:
                self._log_artifact(run, file, path)
            finally:
                set_timeout(0)
                self._answer = self._answer.replace(upload_seconds=0)
        self._uploaded.add((run.id, path))
        self._step(run.id, path)

    def _log_artifact(self, run: JobRun, file: Path, path: str) -> None:
        """The client writes to a plain path itself and lists only its own disk, so the server is asked."""
        folder = dirname(path) or None
        if not is_local_uri(run.artifact_uri, is_tracking_or_registry_uri=False):
            self._client.log_artifact(run.id, str(file), folder)
            return
        advice = (
            f"the experiment keeps its artifacts in {run.artifact_uri}, which the tracker cannot write for "
            "the server: give that --artifacts-destination and no --default-artifact-root, and use a new "
            "experiment"
        )
        try:
            self._client.log_artifact(run.id, str(file), folder)
        except OSError as error:
            raise OSError(f"{advice} ({error.strerror})") from error
        server, query = get_default_host_creds(self._uri), {"run_id": run.id, "path": folder}
        listing = http_request_safe(server, _LIST, "GET", params=query).json()
        if path not in (each["path"] for each in listing.get("files", ())):
            raise FileNotFoundError(advice)

    def _register(self, name: str, final: Report, run: JobRun) -> None:
        self._require("the model")
        promoted = final.promotion and final.promotion.model
        tags = content.identity(self._job) | content.ending(final)
        tags |= {versions.PROMOTED_AS: versions.promoted_as(promoted)} if promoted else {}
        version = versions.register(self._client, name, run, MODEL_PATH, tags)
        assert self._answer.status
        self._say(status=self._answer.status.replace(version=version))
        run.set_tags({"xgbjob.registered": f"models:/{name}/{version}"})

    def _set_alias(self, name: str, promotion: Promotion, run: JobRun) -> None:
        self._require("the registered version")
        versions.follow_pointer(self._client, name, partial(_current_model, promotion.to))

    def _require(self, part: str) -> None:
        if part in self._answer.missing:
            raise LookupError(f"{part} is missing")

    def _step(self, *written: object) -> None:
        """Counts a write, unless it only repeats one for the sake of a part that keeps failing."""
        self._steps.add(hash(str(written)))
        self._say(steps=len(self._steps))

    def _say(self, **changes: object) -> None:
        self._answer = self._answer.replace(**changes)
        self._tell(self._answer)


def set_timeout(extra_seconds: float) -> None:
    """The client reads this at each request."""
    os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = str(math.floor(REQUEST_SECONDS + extra_seconds))


def _log_history(record: JobRecord, run: JobRun) -> None:
    if record.fingerprint:
        run.log_history(record.fingerprint, record.history)


def _log_trials(record: JobRecord, run: JobRun) -> None:
    if record.fingerprint:
        for trial in record.trials:
            run.log_trial(record.fingerprint, trial, record.tuned)


def _set_state(record: JobRecord, run: JobRun) -> None:
    final = record.final
    if record.stopped and not final:
        run.set_status("KILLED")
        return
    tags = content.ending(final) if final else {"xgbjob.phase": "Running"}
    run.delete_tags(*(key for key in _ENDING_TAGS if key not in tags))
    run.set_tags(tags)
    run.set_status("RUNNING" if not final else "FAILED" if final.failure else "FINISHED")


def _current_model(to: str) -> str | None:
    pointer = PromotedModels(Folder(to)).current()
    return pointer.model if pointer else None


def _explained(error: Exception) -> str:
    text = content.without_secrets(str(error) or type(error).__name__, os.environ)
    return " ".join(text.split())[:_LONGEST_ERROR]
