"""The chart's `jobs.defaults`: a partial spec that lies under every job's.

Whatever a job says wins, even where it says it in another field than the default does.
"""

from typing import Any

from xgbjob_api.overlay import overlay
from xgbjob_api.spec import JobSpec

Document = dict[str, Any]

_NOT_FOR_FUNCTIONS = ("trackerTemplate", "checkpoint", "output")
_NEW_CLAIM = ("size", "storageClassName", "reclaimPolicy")
_OTHER_PLACES = ("uri", "claimName")
_CONTAINER_RESOURCES = {"cpu": "cpu", "memory": "memory", "scratch": "ephemeral-storage"}


def lay_under(spec: JobSpec, defaults: Document) -> JobSpec:
    """The spec with the defaults that apply to it, merged as pod templates are."""
    own = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    under = _applicable(defaults, own)
    merged = overlay(under, own, keep_nulls=True)
    # These stand in for `resources` and `template`, and so need the defaults too.
    for party in merged.get("federated", {}).get("parties", ()):
        if "resources" in party:
            party["resources"] = under.get("resources", {}) | party["resources"]
    master = merged.get("script", {}).get("master", {})
    if "template" in master and "template" in defaults:
        default = _yielding(defaults["template"], "worker", own, master["template"])
        master["template"] = overlay(default, master["template"], keep_nulls=True)
    return JobSpec.stored(merged)


def _applicable(defaults: Document, own: Document) -> Document:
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
    for field, container in (("template", "worker"), ("trackerTemplate", "tracker")):
        if field in under:
            under[field] = _yielding(under[field], container, own, own.get(field))
    return under


def _yielding(template: Document, name: str, own: Document, own_template: Document | None) -> Document:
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
        resources |= {
            each for field, each in _CONTAINER_RESOURCES.items() if field in own.get("resources", {})
        }
    if pod.get("containers"):
        pod["containers"] = [
            _yielding_container(each, own, resources) if each["name"] == name else each
            for each in pod["containers"]
        ]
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
