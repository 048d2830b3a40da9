"""Schedules, and those that both the models and the API server must refuse."""

_JOB = {"data": {"train": "s3://rows", "label": "late"}, "train": {"rounds": 9}}
_CALL = {"name": "f", "python": "3.12", "sha256": "0" * 64, "payload": ""}


def schedule(job=None, /, name="nightly", namespace="ml", metadata=None, **spec):
    """`job` and `metadata` are the template's."""
    fields = {key: value for key, value in (_JOB | (job or {})).items() if value is not None}
    return {
        "apiVersion": "xgbjob.dev/v1alpha1",
        "kind": "XGBoostCronJob",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"schedule": "0 2 * * *", "jobTemplate": {"metadata": metadata or {}, "spec": fields}} | spec,
    }


def _federated(split="horizontal", **first):
    parties = [
        {"name": "a", "data": {"train": "a", "label": "late"}} | first,
        {"name": "b", "data": {"train": "b"}},
    ]
    return {"data": None, "federated": {"split": split, "parties": parties}}


REFUSED = [
    (schedule(name="n" * 53), "at most 52 characters"),
    (schedule(schedule="@every 1h"), "must have five fields"),
    (schedule(schedule="TZ=UTC 0 2 * * *"), "a zone goes in timeZone"),
    (schedule(concurrencyPolicy="Queue"), "Forbid"),
    (schedule(failedJobsHistoryLimit=-1), "greater than or equal to 0"),
    (schedule({"train": None}), "set exactly one of train"),
    (schedule({"output": "s3://models/{name}/{job}"}), "has an unknown placeholder"),
    (schedule({"output": "s3://models/{namespace}"}), "the first one's results in spec.output"),
    (schedule(_federated(output="s3://models/a")), "the first one's results in a party's output"),
    (
        schedule({"data": _JOB["data"] | {"split": {"test": 0.2}}, "promote": {"to": "s3://models/{name}"}}),
        "no model to beat",
    ),
    (schedule(_federated("vertical")), "rows line up"),
    (schedule({"checkpoint": {"reclaimPolicy": "Delete"}}), "a schedule never deletes a model"),
    (schedule({"train": None, "data": None, "function": _CALL}), "a schedule has none"),
    (
        schedule({"upload": {"sha256": "0" * 64, "files": 1, "sizeMebibytes": 1}}),
        "only `xgbjob submit` can send an upload",
    ),
    (
        schedule({"workers": 2, "minWorkers": 1}, metadata={"labels": {"kueue.x-k8s.io/queue-name": "q"}}),
        "Kueue admits a pod group of one fixed size",
    ),
]
