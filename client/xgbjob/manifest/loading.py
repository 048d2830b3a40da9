"""Loads a file or a dict as a validated `XGBoostJob`, which may be that of a schedule."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from xgbjob.errors import ManifestError
from xgbjob.manifest import documents, validation
from xgbjob_api.cronjob import CRON_KIND, CronJobSpec, XGBoostCronJob
from xgbjob_api.job import GROUP, KIND, VERSION, XGBoostJob
from xgbjob_api.spec import JobSpec

Source = str | PathLike[str] | Mapping[str, Any] | XGBoostJob
"""A manifest's path (`-` is standard input), its content as a dict, or the model."""
_MOST_NAMED = 10


@dataclass(frozen=True)
class Manifest:
    """A validated job, with what else its file tells."""

    job: XGBoostJob
    folder: Path
    """Where relative paths start."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """As it was written, with what only the API server reads, such as `generateName`."""
    others: list[str] = field(default_factory=list)
    """The file's other documents, as `Kind/name`."""
    config_map: Mapping[str, Any] | None = None
    """The ConfigMap that `script.configMap` names, if the file holds it."""
    schedule: XGBoostCronJob | None = None
    """What the file holds in place of a job. `job` is then its template, under the schedule's name."""


def load(source: Source) -> Manifest:
    """Reads and validates a manifest. Raises `ManifestError`, with a line for each wrong field."""
    if isinstance(source, XGBoostJob):
        return Manifest(source, Path.cwd(), source.metadata.document())
    if isinstance(source, Mapping):
        return _find_job([{"apiVersion": f"{GROUP}/{VERSION}", "kind": KIND, **source}], Path.cwd())
    piped, path = source == "-", Path(source)
    try:
        with sys.stdin.buffer if piped else path.open("rb") as file:
            content = file.read(documents.MOST_BYTES + 1)
        return _find_job(documents.parse(content), path.absolute().parent)
    except OSError as error:
        raise ManifestError(f"cannot read {path}: {error.strerror}") from None
    except ManifestError as error:
        lines = str(error).replace("\n", "\n  ")
        raise ManifestError(f"{'standard input' if piped else path} is not valid:\n  {lines}") from None


def _find_job(found: list[Any], folder: Path) -> Manifest:
    """Picks a file's one job, or else its one schedule, and the ConfigMap that it names."""
    resources = [_without_nulls(document) for document in found if isinstance(document, dict)]
    jobs = [resource for resource in resources if resource.get("kind") == KIND]
    jobs = jobs or [resource for resource in resources if resource.get("kind") == CRON_KIND]
    if len(jobs) > 1:
        raise ManifestError(f"it holds {_titles(jobs)}: put each job in a file of its own")
    if not jobs:
        kinds = _titles([resource for resource in resources if "kind" in resource])
        others_only = f", only {kinds}" if kinds else ""
        raise ManifestError(f"kind: no document has `kind: {KIND}` or `{CRON_KIND}`{others_only}")
    valid = _validate(jobs[0])
    job, schedule = (_job_of(valid), valid) if isinstance(valid, XGBoostCronJob) else (valid, None)
    others = {_title(resource): resource for resource in resources if resource is not jobs[0]}
    config_map = others.pop(f"ConfigMap/{job.spec.script.config_map}", None) if job.spec.script else None
    return Manifest(job, folder, jobs[0]["metadata"], list(others), config_map, schedule)


def _job_of(schedule: XGBoostCronJob) -> XGBoostJob:
    template = schedule.spec.job_template
    return XGBoostJob(metadata=schedule.metadata.replace(**dict(template.metadata)), spec=template.spec)


def _validate(document: dict[str, Any]) -> XGBoostJob | XGBoostCronJob:
    version = str(document.get("apiVersion"))
    if "kubeflow.org" in version:
        raise ManifestError(
            f"apiVersion: {version} is Kubeflow's XGBoostJob, which runs your own program. "
            f"Ours is {GROUP}/{VERSION}: `xgbjob convert` turns it into one"
        )
    if "apiVersion" not in document:
        raise ManifestError(f"apiVersion: this field is required: write {GROUP}/{VERSION}")
    document = {key: value for key, value in document.items() if key != "status"}
    metadata = document.get("metadata")
    if isinstance(metadata, dict) and "name" not in metadata and "generateName" in metadata:
        document["metadata"] = {**metadata, "name": str(metadata["generateName"]).rstrip("-")}
    scheduled = document["kind"] == CRON_KIND
    try:
        job = (XGBoostCronJob if scheduled else XGBoostJob).model_validate(document, by_name=False)
    except ValidationError as error:
        raise ManifestError(validation.describe(error, CronJobSpec if scheduled else JobSpec)) from None
    if errors := list(islice(validation.server_side_errors(document, job), _MOST_NAMED)):
        raise ManifestError("\n".join(errors))
    return job


def _without_nulls(value: Any) -> Any:
    """Drops the fields that are left empty, as kubectl does."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _titles(resources: list[dict[str, Any]]) -> str:
    named, more = ", ".join(map(_title, resources[:_MOST_NAMED])), len(resources) - _MOST_NAMED
    return f"{named} and {more} more" if more > 0 else named


def _title(resource: dict[str, Any]) -> str:
    metadata = resource.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f"{resource.get('kind')}/{name}" if name else str(resource.get("kind"))
