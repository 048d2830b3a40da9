"""Converts a Kubeflow XGBoostJob into one of ours, with a note for whatever does not carry over."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from xgbjob.errors import ManifestError
from xgbjob.manifest import validation
from xgbjob_api.job import GROUP, KIND, VERSION, XGBoostJob

Document = dict[str, Any]

PLACEHOLDER = "ENTRYPOINT-OF-THE-IMAGE"
GPU = "nvidia.com/gpu"
_CONTAINERS = ("xgboost", "xgboostjob")
_RESERVED_NAMES = {
    "container": re.compile("worker|agent|xgbjob-hosts"),
    "volume": re.compile(r"scratch|shm|xgbjob|xgbjob-code|claim-\d+"),
}
_PORT_NAME, _DEFAULT_PORT = "xgboostjob-port", 9999
_METADATA = ("name", "generateName", "namespace", "labels", "annotations")
_POLICIES = ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished", "suspend", "cleanPodPolicy")
_SET_AT_START = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK", "WORKER_PORT", "WORKER_ADDRS")
_GANGS = {"volcano": "volcano", "scheduler-plugins-scheduler": "coscheduling"}
_ON_RESTARTS = "the group restarts after a lost pod or a signal, and an exit code from 1 to 127 fails the job"


def is_kubeflows(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.get("kind") == KIND
        and "kubeflow.org" in str(document.get("apiVersion"))
    )


@dataclass
class _Replica:
    """One of Kubeflow's replica specs, taken apart into the fields of our spec."""

    count: int
    image: str
    command: list[str]
    port: int
    template: Document
    """With the container renamed, and without what has fields of its own."""
    container: Document


class Conversion:
    """The converted `job`, and `notes` for the user.

    `entrypoint` is the image's, for containers that give no command.
    """

    def __init__(self, source: Document, entrypoint: Sequence[str] = ()) -> None:
        self.notes: list[str] = []
        self._entrypoint = list(entrypoint)
        try:
            # Unlike a deep copy, this separates what YAML anchors share.
            self.job = self._job(json.loads(json.dumps(source, default=str)))
            metadata = {"name": "generated"} | self.job["metadata"]
            XGBoostJob.model_validate(self.job | {"metadata": metadata}, by_name=False)
        except ValidationError as error:
            raise ManifestError(validation.describe(error)) from None
        except KeyError as missing:
            raise ManifestError(f"{missing.args[0]}: Kubeflow requires this field") from None
        except (AttributeError, IndexError, TypeError, ValueError):
            raise ManifestError("spec: a list, a map or a number is not where Kubeflow expects one") from None

    def _job(self, source: Document) -> Document:
        metadata = {key: source["metadata"][key] for key in _METADATA if key in source["metadata"]}
        metadata.get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if not metadata.keys() & {"name", "generateName"}:
            raise KeyError("metadata.name")
        spec = source["spec"]
        master, worker = self._replicas(spec.pop("xgbReplicaSpecs"))
        usual = worker or master
        resources = _lift_gpus([master, usual])
        script = {"convention": "kubeflow", "command": usual.command, "port": usual.port}
        if master.image != usual.image:
            master.container["image"] = master.image
        differences = {name: getattr(master, name) for name in ("command", "port", "template")}
        script["master"] = {name: own for name, own in differences.items() if own != getattr(usual, name)}
        # The older API groups have the fields of runPolicy in spec itself.
        policy = spec | (spec.pop("runPolicy", None) or {})
        policy.pop("runPolicy", None)
        converted = {
            "workers": 1 + (worker.count if worker else 0),
            "image": usual.image,
            "resources": resources,
            "script": _without_empty(script),
            "template": usual.template,
            "runPolicy": {name: policy.pop(name) for name in _POLICIES if name in policy},
            "scheduling": self._scheduling(policy.pop("schedulingPolicy", None) or {}, usual.template),
        }
        self.notes += [f"{name} has no counterpart, and is left out" for name in policy]
        return {
            "apiVersion": f"{GROUP}/{VERSION}",
            "kind": KIND,
            "metadata": _without_empty(metadata),
            "spec": _without_empty(converted),
        }

    def _replicas(self, given: Document) -> tuple[_Replica, _Replica | None]:
        """Returns the Master, and the Worker if there is one."""
        roles = {role.title(): spec for role, spec in given.items()}
        if "Master" not in roles or roles["Master"].get("replicas", 1) != 1:
            raise ManifestError("spec.xgbReplicaSpecs: Kubeflow requires exactly one Master")
        master = self._replica("Master", roles.pop("Master"))
        spec = roles.pop("Worker", None)
        self.notes += [f"the role {role} has no counterpart, and is left out" for role in roles]
        return master, self._replica("Worker", spec) if spec and spec.get("replicas", 1) else None

    def _replica(self, role: str, spec: Document) -> _Replica:
        template = _without_empty({key: spec["template"].get(key) for key in ("metadata", "spec")})
        pod = template["spec"]
        container = next(
            (each for each in pod["containers"] if each["name"] in _CONTAINERS), pod["containers"][0]
        )
        self._rename_reserved(role, pod, container)
        container["name"] = "worker"
        pod.pop("restartPolicy", None)
        if (restarts := spec.get("restartPolicy", "ExitCode")) != "ExitCode":
            self.notes.append(f"{role}: restartPolicy {restarts} is left out: {_ON_RESTARTS}")
        self._check_user(role, pod, container)
        named = (
            port["containerPort"] for port in container.get("ports", ()) if port.get("name") == _PORT_NAME
        )
        command = self._command(role, container)
        count = int(spec.get("replicas", 1))
        return _Replica(
            count, container.pop("image"), command, next(named, _DEFAULT_PORT), template, container
        )

    def _rename_reserved(self, role: str, pod: Document, main: Document) -> None:
        """Renames the containers and volumes whose names our own pods use."""
        containers = [*pod["containers"], *pod.get("initContainers", ())]
        others = [each for each in containers if each is not main]
        for kind, named in (("container", others), ("volume", pod.get("volumes", ()))):
            for each in named:
                if _RESERVED_NAMES[kind].fullmatch(each["name"]):
                    self.notes.append(
                        f"{role}: the {kind} {each['name']} is renamed, since that name is ours"
                    )
                    each["name"] += "-2"
        for container in containers:
            for use in [*container.get("volumeMounts", ()), *container.get("volumeDevices", ())]:
                if _RESERVED_NAMES["volume"].fullmatch(use["name"]):
                    use["name"] += "-2"

    def _check_user(self, role: str, pod: Document, container: Document) -> None:
        """Keeps an explicit root user working, and drops what would share processes between containers."""
        contexts = [each["securityContext"] for each in (pod, container) if each.get("securityContext")]
        for context in contexts:
            if context.get("runAsUser") == 0:
                context.setdefault("runAsNonRoot", False)
        if not any("runAsUser" in context for context in contexts):
            self.notes.append(
                f"{role}: it runs as user 65532, not as the image's user, unless you set runAsUser"
            )
        for field in ("shareProcessNamespace", "hostPID"):
            if pod.pop(field, None):
                self.notes.append(f"{role}: {field} is left out, since it would expose the job's token")

    def _command(self, role: str, container: Document) -> list[str]:
        """Returns the container's whole command, with its `$(NAME)` references filled in where they are
        known.
        """
        program = container.pop("command", None) or self._entrypoint
        if not program:
            self.notes.append(
                f"{role}: the image's ENTRYPOINT cannot be read from here: "
                f"pass --entrypoint, or write it in place of {PLACEHOLDER}"
            )
        variables = {variable["name"]: variable.get("value") for variable in container.get("env", ())}

        def expand(reference: re.Match[str]) -> str:
            """Expands one reference as the kubelet would."""
            name = reference[1]
            if name is None:
                return "$"
            if name not in _SET_AT_START and variables.get(name) is not None:
                return str(variables[name])
            if name not in _SET_AT_START and (name in variables or container.get("envFrom")):
                self.notes.append(
                    f"{role}: {reference[0]} in the command is not filled in: read the variable instead"
                )
            return reference[0]

        words = [*(program or [PLACEHOLDER]), *(container.pop("args", None) or ())]
        return [re.sub(r"\$\$|\$\(([-.\w]+)\)", expand, str(word)) for word in words]

    def _scheduling(self, policy: Document, template: Document) -> Document:
        queue = policy.pop("queue", None)
        gang = _GANGS.get(template["spec"].get("schedulerName"), "volcano" if queue else None)
        scheduling = {"gang": gang, "queue": queue, "priorityClassName": policy.pop("priorityClass", None)}
        advice = (
            "a gang is all of the workers" if gang else "set scheduling.gang to start all workers together"
        )
        self.notes += [f"schedulingPolicy.{name} is left out: {advice}" for name in policy]
        return _without_empty(scheduling)


def _lift_gpus(replicas: list[_Replica]) -> Document:
    """Moves a GPU count that all pods share to `resources`, which brings the toleration and runtime class."""
    resources = [replica.container.get("resources") or {} for replica in replicas]
    counts = {int(each.get("limits", {}).get(GPU, 0)) for each in resources}
    if len(counts) > 1 or counts == {0}:
        return {}
    for each in resources:
        for amounts in (each.get("limits", {}), each.get("requests", {})):
            amounts.pop(GPU, None)
    return {"gpu": counts.pop()}


def _without_empty(fields: Document) -> Document:
    return {name: value for name, value in fields.items() if value not in (None, {})}
