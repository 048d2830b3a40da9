"""Builds the change of `spec` that retries a failed job with other resources."""

import copy
from typing import Any

from pydantic import ValidationError

from xgbjob.errors import ManifestError, XgbjobError
from xgbjob.kube.connection import Object
from xgbjob_api.job import XGBoostJob
from xgbjob_api.spec import JobSpec, Resources
from xgbjob_api.status import Phase

_IN_A_CONTAINER = {"cpu": "cpu", "memory": "memory", "gpu": "nvidia.com/gpu", "scratch": "ephemeral-storage"}


def changes(
    job: XGBoostJob, resources: dict[str, int | str], workers: int | None, tracker_memory: int | str | None
) -> Object:
    """The merge patch for `spec`. Raises XgbjobError if the job cannot be retried so."""
    spec, phase = job.spec, job.status.phase
    if phase is not Phase.FAILED:
        advice = "" if phase.finished else ". To change its resources, suspend it, edit it and resume it"
        raise XgbjobError(f"job {job.metadata.name} is {phase}: only a failed job can be retried{advice}")
    _check(resources, "")
    patch: Object = {"runPolicy": {"retry": (spec.run_policy.retry or 0) + 1, "suspend": False}}
    if workers is not None:
        patch["workers"] = workers
    if resources:
        _require_no_party_overrides(spec)
        patch["resources"] = resources
        if (template := _worker_template(spec.template, resources)) != spec.template:
            patch["template"] = template
    if tracker_memory is not None:
        _check({"memory": tracker_memory}, "tracker ")
        patch["trackerTemplate"] = _tracker_template(spec, tracker_memory)
    return patch


def _check(resources: dict[str, int | str], whose: str) -> None:
    try:
        Resources.model_validate(resources)
    except ValidationError as error:
        first = error.errors()[0]
        raise ManifestError(
            f"{whose}{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}"
        ) from None


def _require_no_party_overrides(spec: JobSpec) -> None:
    parties = spec.federated.parties if spec.federated else []
    if names := [party.name for party in parties if party.resources and not party.external]:
        raise ManifestError(
            f"the resources of {', '.join(names)} are set in spec.federated, which cannot change: "
            "delete the job, edit the manifest and apply it again"
        )


def _worker_template(template: Object | None, resources: dict[str, int | str]) -> Object | None:
    """The template with the new amounts wherever it has its own, since those win over `spec.resources`."""
    template = copy.deepcopy(template)
    stated = (_container(template, "worker") or {}).get("resources") or {}
    for amounts in (stated.get("requests") or {}, stated.get("limits") or {}):
        for field, amount in resources.items():
            if amounts.get(_IN_A_CONTAINER[field]) is not None:
                amounts[_IN_A_CONTAINER[field]] = str(amount)
    return template


def _tracker_template(spec: JobSpec, memory: int | str) -> Object:
    """The tracker's template with this request and limit. It has every container, as a patch needs."""
    if spec.function:
        raise ManifestError("a function's tracker runs in its first worker: change the workers' memory")
    template = copy.deepcopy(spec.tracker_template or {})
    if (tracker := _container(template, "tracker")) is None:
        tracker = {"name": "tracker"}
        template.setdefault("spec", {}).setdefault("containers", []).append(tracker)
    for bound in ("requests", "limits"):
        tracker.setdefault("resources", {}).setdefault(bound, {})["memory"] = str(memory)
    return template


def _container(template: Object | None, name: str) -> dict[str, Any] | None:
    containers = ((template or {}).get("spec") or {}).get("containers") or ()
    return next((each for each in containers if each.get("name") == name), None)
