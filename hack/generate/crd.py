"""The CRDs: the models' schema, what may change after creation, and what `kubectl get` shows."""

from pydantic.alias_generators import to_camel

from hack.generate.schema import RULES, Schema, reach, structural
from xgbjob_api import defaults
from xgbjob_api.cronjob import CRON_KIND, CRON_PLURAL, CronJobSpec, CronJobStatus, XGBoostCronJob
from xgbjob_api.job import GROUP, KIND, PLURAL, VERSION, XGBoostJob
from xgbjob_api.run import RUN_KIND, RUN_PLURAL, RunSpec, RunStatus, XGBoostRun
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.federated import ROWS_LINE_UP
from xgbjob_api.spec.job import POD_SHAPE
from xgbjob_api.spec.placeholders import PLACEHOLDER_RULES
from xgbjob_api.status import JobStatus

MUTABLE = ("workers", "minWorkers", "runPolicy")
MUTABLE_WHILE_SUSPENDED = tuple(map(to_camel, POD_SHAPE))
"""A retry may change them too. Every other field is fixed, a new one too."""

_RETRIED = (
    "has({new}.runPolicy.retry)"
    " && (!has({old}.runPolicy.retry) || {new}.runPolicy.retry > {old}.runPolicy.retry)"
)
_ONLY_FAILED_IS_RETRIED = {
    "rule": f"!({_RETRIED.format(new='self.spec', old='oldSelf.spec')})"
    " || (has(oldSelf.status) && has(oldSelf.status.phase) && oldSelf.status.phase == 'Failed')",
    "message": "only a failed job can be retried",
    "fieldPath": ".spec.runPolicy.retry",
}
_SAME_DEVICE = {
    "rule": "(self.resources.gpu > 0) == (oldSelf.resources.gpu > 0)",
    "message": "a job keeps its image, so it cannot move between CPUs and GPUs: apply it under a new name",
    "fieldPath": ".resources.gpu",
}

# Name, type, path, and whether only `-o wide` shows it.
_COLUMNS = (
    ("Phase", "string", ".status.phase", False),
    ("Reason", "string", ".status.reason", False),
    ("Trials", "string", ".status.tuning.summary", False),
    ("Round", "integer", ".status.progress.round", False),
    ("Metric", "string", ".status.watched", False),
    ("ETA", "integer", ".status.progress.etaSeconds", False),
    ("Restarts", "integer", ".status.restarts", False),
    ("Age", "date", ".metadata.creationTimestamp", False),
    ("Workers", "integer", ".spec.workers", True),
    ("Active", "integer", ".status.activeWorkers", True),
    ("Message", "string", ".status.message", True),
)
_CRON_COLUMNS = (
    ("Schedule", "string", ".spec.schedule", False),
    ("Timezone", "string", ".spec.timeZone", False),
    ("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason', False),
    ("Active", "string", ".status.active[0].name", False),
    ("Last schedule", "date", ".status.lastScheduleTime", False),
    ("Last success", "date", ".status.lastSuccessfulTime", False),
    ("Next", "string", ".status.nextScheduleTime", False),  # A date in the future shows as <invalid>.
    ("Age", "date", ".metadata.creationTimestamp", False),
    ("Suspend", "boolean", ".spec.suspend", True),
    ("Message", "string", '.status.conditions[?(@.type=="Ready")].message', True),
)
_RUN_COLUMNS = (
    ("Experiment", "string", ".spec.experiment", False),
    ("Run", "string", ".spec.name", False),
    ("Jobs", "integer", ".status.jobs", False),
    ("Age", "date", ".metadata.creationTimestamp", False),
)


def definition() -> Schema:
    scale = {"specReplicasPath": ".spec.workers", "statusReplicasPath": ".status.replicas"}
    parts = {"spec": _spec(), "status": structural(JobStatus, written_by_users=False)}
    version = _version(XGBoostJob.__doc__, parts, _COLUMNS, subresources={"status": {}, "scale": scale})
    version["schema"]["openAPIV3Schema"][RULES] = [
        *(
            {"rule": f"has(self.status) || {rule.cel}", "message": rule.message}
            for rule in (ROWS_LINE_UP, *PLACEHOLDER_RULES)
        ),
        _ONLY_FAILED_IS_RETRIED,
    ]
    return _crd(KIND, PLURAL, "xgbjob", version)


def cron_definition() -> Schema:
    """Returns the CRD of XGBoostCronJob. Its template has a job's rules, but none that forbids a change."""
    spec = structural(CronJobSpec, written_by_users=True)
    _leave_to_the_chart(spec["properties"]["jobTemplate"]["properties"]["spec"])
    parts = {"spec": spec, "status": structural(CronJobStatus, written_by_users=False)}
    version = _version(XGBoostCronJob.__doc__, parts, _CRON_COLUMNS, subresources={"status": {}})
    rules = [{"rule": rule.cel, "message": rule.message} for rule in XGBoostCronJob.rules]
    version["schema"]["openAPIV3Schema"][RULES] = rules
    return _crd(CRON_KIND, CRON_PLURAL, "xgbcron", version)


def run_definition() -> Schema:
    """Returns the CRD of XGBoostRun.

    Its status is no subresource, since whoever may make a run may log to it.
    """
    spec = structural(RunSpec, written_by_users=True)
    spec[RULES] = [{"rule": "self == oldSelf", "message": "a run cannot be renamed: make another"}]
    parts = {"spec": spec, "status": structural(RunStatus, written_by_users=False)}
    return _crd(RUN_KIND, RUN_PLURAL, "xgbrun", _version(XGBoostRun.__doc__, parts, _RUN_COLUMNS))


def _version(
    description: str | None, parts: Schema, columns: tuple[tuple[str, str, str, bool], ...], **more: Schema
) -> Schema:
    schema = {"description": description, "type": "object", "required": ["spec"], "properties": parts}
    return {
        "name": VERSION,
        "served": True,
        "storage": True,
        **more,
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})
            for name, kind, path, wide in columns
        ],
        "schema": {"openAPIV3Schema": schema},
    }


def _crd(kind: str, plural: str, short_name: str, version: Schema) -> Schema:
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short_name]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "names": names, "scope": "Namespaced", "versions": [version]},
    }


def _spec() -> Schema:
    spec = structural(JobSpec, written_by_users=True)
    _leave_to_the_chart(spec)
    spec[RULES] += [reach(_fixed(name), spec) for name in spec["properties"] if name not in MUTABLE]
    spec[RULES].append(_SAME_DEVICE)
    return spec


def _leave_to_the_chart(spec: Schema) -> None:
    """Fills in no field that the chart can give a default: the operator must see which a job has set."""
    for section, names in defaults.FIELDS.items():
        for name in names or ():
            spec["properties"][section]["properties"][name].pop("default", None)


def _fixed(name: str) -> dict[str, str]:
    """Returns the rule that forbids changing a field.

    It stands on `spec`, since a field's own rule does not run when it is added or removed. Comparing the
    field whole also covers the keys that CEL cannot name, such as those of `train.params`.
    """
    new, old = f"self.{name}", f"oldSelf.{name}"
    rule = f"has({new}) ? has({old}) && {new} == {old} : !has({old})"
    message = f"{name} cannot change once the job exists: delete the job first, or apply it under a new name"
    if name in MUTABLE_WHILE_SUSPENDED:
        rule = f"oldSelf.runPolicy.suspend || ({_RETRIED.format(new='self', old='oldSelf')}) || ({rule})"
        message = (
            f"{name} can change only while the job is suspended: set runPolicy.suspend to true first, "
            "or if the job has failed, raise runPolicy.retry in the same edit"
        )
    return {"rule": rule, "message": message, "fieldPath": f".{name}"}
