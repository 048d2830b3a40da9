"""Builds the variables by which a script's agent knows what the script's container is given."""

import hashlib
import json
from typing import Any

from xgbjob_api.lifecycle.observation import Role
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.script_env import (
    CONFIG_MAP_MARK,
    CREDENTIALS,
    MASTER_PREFIX,
    PREFIX,
    TEMPLATE_VARIABLE,
)
from xgbjob_api.spec import JobSpec
from xgbjob_operator.kube import Body

_OF_AN_INIT_CONTAINER = ("image", "command", "args", "env", "envFrom")
_METADATA = ("metadata.labels", "metadata.annotations")


def for_agent(spec: JobSpec) -> Body:
    """The `env` and `envFrom` to add to the agent's container. They are the same on every worker."""
    assert spec.script
    templates = {PREFIX: spec.template}
    if spec.script.master and spec.script.master.template is not None:
        templates[MASTER_PREFIX] = spec.script.master.template
    env, sources = [], []
    try:
        for prefix, template in templates.items():
            whole = overlay({"env": spec.env or [], "envFrom": spec.env_from or []}, _container(template))
            env += [
                _copy(each) | {"name": _prefix(prefix, each) + each["name"]}
                for each in _fingerprinted_env(whole)
            ]
            sources += [
                each | {"prefix": _prefix(prefix, each) + each.get("prefix", "")}
                for each in whole.get("envFrom", ())
            ]
        if any(given := [_fingerprinted_template(template) for template in templates.values()]):
            digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
            env.append({"name": TEMPLATE_VARIABLE, "value": digest})
    except (KeyError, TypeError, AttributeError):
        return {}  # The API server names what is wrong with the template.
    return {"env": env, "envFrom": sources} if sources else {"env": env}


def _prefix(prefix: str, source: Body) -> str:
    """The prefix for a variable or an `envFrom` source, marked if its value comes from a ConfigMap."""
    configured = source.get("configMapRef") or (source.get("valueFrom") or {}).get("configMapKeyRef")
    return CONFIG_MAP_MARK + prefix if configured else prefix


def _container(template: Body | None) -> Body:
    containers = _pod(template).get("containers") or ()
    return next((each for each in containers if each.get("name") == Role.WORKER), {})


def _pod(template: Body | None) -> Body:
    return (template or {}).get("spec") or {}


def _fingerprinted_env(container: Body) -> list[Body]:
    """A container's variables, without credentials and what differs by pod, such as its name or CPUs."""

    def varies_by_pod(source: Body) -> bool:
        field = source.get("fieldRef")
        return "resourceFieldRef" in source or bool(field and not field["fieldPath"].startswith(_METADATA))

    env = container.get("env") or ()
    return [
        each
        for each in env
        if each["name"] not in CREDENTIALS and not varies_by_pod(each.get("valueFrom") or {})
    ]


def _copy(variable: Body) -> Body:
    """The variable with `$` escaped, so that `$(POD_NAME)` stays as it is written."""
    value = variable.get("value")
    return variable | {"value": value.replace("$", "$$")} if value else variable


def _fingerprinted_template(template: Body | None) -> dict[str, Any]:
    """What a template gives the script. What only places or sizes a pod may change while it is suspended."""
    pod, container = _pod(template), _container(template)
    volumes = {each["name"]: each for each in pod.get("volumes") or () if "emptyDir" not in each}
    mounts = container.get("volumeMounts") or ()
    given = {key: container.get(key) for key in ("image", "workingDir", "envFrom")} | {
        "env": _fingerprinted_env(container),
        "volumes": [mount | volumes[mount["name"]] for mount in mounts if mount["name"] in volumes],
        "initContainers": [
            [each.get(key) for key in _OF_AN_INIT_CONTAINER] for each in pod.get("initContainers") or ()
        ],
    }
    return {key: value for key, value in given.items() if value}
