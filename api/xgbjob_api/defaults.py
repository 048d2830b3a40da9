"""The chart's `jobs.defaults`: a partial spec that lies under every job's.

Whatever a job says wins, even where it says it in another field than the default does.
"""

import re
from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from xgbjob_api.locations import CLAIM_SCHEME, is_remote
from xgbjob_api.overlay import overlay
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.placeholders import UNKNOWN_PLACEHOLDER, has_unknown_placeholder

Document = dict[str, Any]

FIELDS: dict[str, tuple[str, ...] | None] = {
    "resources": ("cpu", "memory", "scratch"),
    "env": None,
    "envFrom": None,
    "serviceAccountName": None,
    "template": None,
    "trackerTemplate": None,
    "checkpoint": ("claimName", "size", "storageClassName", "uri", "everyRounds", "reclaimPolicy"),
    "output": None,
    "runPolicy": (
        "backoffLimit",
        "activeDeadlineSeconds",
        "ttlSecondsAfterFinished",
        "cleanPodPolicy",
        "stallTimeoutSeconds",
        "startupTimeoutSeconds",
        "shrinkAfterSeconds",
    ),
    "scheduling": ("gang", "queue", "priorityClassName"),
}
"""The fields that can have a default, and of a section which of its own. The CRD fills in none of them, or
a job's own value could not be told from none."""

_SAMPLE = {"data": {"train": "s3://bucket/rows"}, "train": {"rounds": 1}}
_WRITABLE = (CLAIM_SCHEME, "s3://", "gs://", "az://")
_STORAGE_CLASS = re.compile(r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?)?")
_NOT_FOR_FUNCTIONS = ("trackerTemplate", "checkpoint", "output")
_TEMPLATES = {"template": "worker", "trackerTemplate": "tracker"}
_NEW_CLAIM = ("size", "storageClassName", "reclaimPolicy")
_OTHER_PLACES = ("uri", "claimName")
_CONTAINER_RESOURCES = {"cpu": "cpu", "memory": "memory", "scratch": "ephemeral-storage"}


class InvalidDefaultsError(Exception):
    """The defaults would fail jobs. The message names the field."""


def check_defaults(defaults: object) -> Document:
    """Returns the defaults, or raises InvalidDefaultsError. Only the API server can check a template."""
    if not isinstance(defaults, dict):
        raise InvalidDefaultsError("jobs.defaults must be a map, as a job's spec is")
    defaults = {name: value for name, value in defaults.items() if value is not None}
    _check_names("jobs.defaults", defaults, FIELDS)
    for name, section in defaults.items():
        if (fields := FIELDS[name]) and isinstance(section, dict):
            _check_names(f"jobs.defaults.{name}", section, fields)
    _check_places(sample_spec(defaults))
    for name, container in _TEMPLATES.items():
        try:
            _yielding(defaults.get(name, {}), container, {}, None, ())
        except (KeyError, TypeError, AttributeError, ValueError):
            advice = "write a pod template, in which every container and variable has a name"
            raise InvalidDefaultsError(f"jobs.defaults.{name}: {advice}") from None
    if "serviceAccountName" in (defaults.get("template", {}).get("spec") or ()):
        raise InvalidDefaultsError(
            "jobs.defaults.template would override a party's service account: "
            "use jobs.defaults.serviceAccountName"
        )
    return defaults


def sample_spec(defaults: Document) -> JobSpec:
    """The spec of a training job that leaves all it can to the defaults. Raises InvalidDefaultsError."""
    try:
        return JobSpec.model_validate(defaults | _SAMPLE)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, ("jobs.defaults", *first["loc"])))
        raise InvalidDefaultsError(f"{field}: {first['msg'].removeprefix('Value error, ')}") from None


def _check_names(path: str, section: Document, allowed: Collection[str]) -> None:
    if unknown := sorted(section.keys() - allowed):
        raise InvalidDefaultsError(f"{path}.{unknown[0]} cannot have a default: use {', '.join(allowed)}")


def _check_places(spec: JobSpec) -> None:
    """Refuses places that would lose results with a pod, or have jobs meet in one folder."""
    for field, location in (("output", spec.output), ("checkpoint.uri", spec.checkpoint.uri)):
        if location and not location.startswith(_WRITABLE):
            raise InvalidDefaultsError(f"jobs.defaults.{field} must start with one of {', '.join(_WRITABLE)}")
        if has_unknown_placeholder(location):
            raise InvalidDefaultsError(f"jobs.defaults.{field} {UNKNOWN_PLACEHOLDER}")
    if (output := spec.output) and "{uid}" not in output:
        needed = ["{namespace}", "{name}"] if is_remote(output) else ["{name}"]
        if not all(placeholder in output for placeholder in needed):
            advice = f"give each job a folder of its own, with {' and '.join(needed)}, or with {{uid}}"
            raise InvalidDefaultsError(f"jobs.defaults.output: {advice}")
    if not _STORAGE_CLASS.fullmatch(spec.checkpoint.storage_class_name or ""):
        raise InvalidDefaultsError("jobs.defaults.checkpoint.storageClassName is not the name of an object")


def lay_under(spec: JobSpec, defaults: Document, labels: Collection[str] = ()) -> JobSpec:
    """The spec with the defaults that apply to it, merged as pod templates are.

    `labels` are those that the job's pods inherit from it. A path that no pod would keep counts as unset.
    """
    spec = spec.on_cluster(defaults.get("trackerTemplate"))
    own = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    under = _applicable(defaults, own, labels)
    merged = overlay(under, own, keep_nulls=True)
    # These stand in for `resources` and `template`, and so need the defaults too.
    for party in merged.get("federated", {}).get("parties", ()):
        if "resources" in party:
            party["resources"] = under.get("resources", {}) | party["resources"]
    master = merged.get("script", {}).get("master", {})
    if "template" in master and "template" in defaults:
        default = _yielding(defaults["template"], "worker", own, master["template"], labels)
        master["template"] = overlay(default, master["template"], keep_nulls=True)
    return JobSpec.stored(merged)


def _applicable(defaults: Document, own: Document, labels: Collection[str]) -> Document:
    """The defaults without those that the job has no use for, or contradicts."""
    under = _without(defaults, *(_NOT_FOR_FUNCTIONS if "function" in own else ()))
    if "checkpoint" in under:
        chosen = own.get("checkpoint", {}).keys()
        if chosen & _OTHER_PLACES:
            under["checkpoint"] = _without(under["checkpoint"], *_NEW_CLAIM, *_OTHER_PLACES)
        elif chosen & _NEW_CLAIM:
            under["checkpoint"] = _without(under["checkpoint"], *_OTHER_PLACES)
    if "resources" in under:
        stated = _stated_resources(own.get("template"), "worker")
        fields = (field for field, name in _CONTAINER_RESOURCES.items() if name in stated)
        under["resources"] = _without(under["resources"], *fields)
    for field, container in _TEMPLATES.items():
        if field in under:
            under[field] = _yielding(under[field], container, own, own.get(field), labels)
    return under


def _yielding(
    template: Document, name: str, own: Document, own_template: Document | None, labels: Collection[str]
) -> Document:
    """A default template without what would override the job's plain fields, which lie under templates.

    A resource gives way whole, since a default request may be above the job's own limit.
    """
    pod = dict(template.get("spec") or {})
    if "serviceAccountName" in own:
        pod = _without(pod, "serviceAccountName")
    if "priorityClassName" in own.get("scheduling", {}):
        pod = _without(pod, "priorityClassName")
    resources = _stated_resources(own_template, name)
    if name == "worker":
        holders = (own, *own.get("federated", {}).get("parties", ()))
        fields = {field for holder in holders for field in holder.get("resources", ())}
        resources |= {each for field, each in _CONTAINER_RESOURCES.items() if field in fields}
    if pod.get("containers"):
        pod["containers"] = [
            _yielding_container(each, own, resources) if each["name"] == name else each
            for each in pod["containers"]
        ]
    metadata = template.get("metadata") or {}
    if metadata.get("labels"):
        template = template | {"metadata": metadata | {"labels": _without(metadata["labels"], *labels)}}
    return template | {"spec": pod}


def _yielding_container(container: Document, own: Document, resources: set[str]) -> Document:
    container = _without(container, *(["image"] if "image" in own else []))
    if container.get("env"):
        variables = [variable.get("name") for variable in own.get("env", ())]
        container["env"] = [each for each in container["env"] if each["name"] not in variables]
    if amounts := container.get("resources"):
        kinds = amounts.keys() & {"requests", "limits"}
        container["resources"] = amounts | {kind: _without(amounts[kind] or {}, *resources) for kind in kinds}
    return container


def _stated_resources(template: Any, name: str) -> set[str]:
    """The resources that a job's template requests or limits for one container."""
    try:
        amounts = next(each for each in template["spec"]["containers"] if each["name"] == name)["resources"]
        return {*(amounts.get("requests") or ()), *(amounts.get("limits") or ())}
    except (StopIteration, KeyError, TypeError, AttributeError):
        return set()  # It states none, or the API server will name what is wrong with it.


def _without(document: Document, *keys: str) -> Document:
    return {key: value for key, value in document.items() if key not in keys}
