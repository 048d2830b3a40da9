"""The API server and pydantic refuse the same manifests, in words that say how to mend them."""

import json

import pytest
import yaml
from pydantic import ValidationError

from tests.cluster.driver import ROOT
from tests.unit.schedule.manifests import REFUSED, schedule
from xgbjob import ManifestError
from xgbjob.manifest import load
from xgbjob_api.job import XGBoostJob

SMALLEST = {"data": {"train": "rows.csv", "label": "y"}, "train": {"rounds": 5}}
MODEL = {"model": "s3://models/a"}
SCORED = {"train": None, "validation": "v.csv", "test": "t.csv"}
QUANTITY = "write a quantity above zero, such as 2, 500m or 32Gi"
PARTIES = [{"name": name, "data": {"train": f"{name}.csv"}} for name in ("a", "b")]


def federated(parties=PARTIES, **fields):
    return {"data": {"train": None}, "federated": {"split": "horizontal", "parties": parties} | fields}


def function(**fields):
    call = {"name": "f", "python": "3.12", "sha256": "0" * 64, "payload": ""}
    return {"train": None, "data": None, "function": call} | fields


def tuned(**space):
    return {"data": {"split": {"folds": 3}}, "tune": {"trials": 3, "space": space or None}}


def merged(base, changes):
    """A JSON merge patch."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    result = base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in result.items() if value is not None}


def manifest(changes, name="job"):
    kind = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob"}
    return kind | {"metadata": {"name": name}, "spec": merged(SMALLEST, changes)}


@pytest.fixture(scope="module")
def shared(cluster):
    """One namespace for the whole table. Its quota keeps the jobs here from starting any pod."""
    namespace = cluster.new_namespace()
    namespace.kubectl("create", "quota", "nothing", "--hard", "pods=0,persistentvolumeclaims=0")
    yield namespace
    namespace.delete()


BAD = [
    ({"train": None}, "set exactly one of train"),
    ({"evaluate": MODEL, "data": {"test": "t.csv"}}, "set exactly one of train"),
    ({"data": {"train": None}}, "train needs data.train: name the training rows"),
    ({"train": None, "predict": MODEL}, "read data.test: name the rows there"),
    ({"train": {"earlyStopping": {"rounds": 3}}}, "data.split.validation or data.split.folds"),
    ({"data": {"positive": {}}}, "set exactly one of above and values"),
    ({"data": {"positive": {"above": 0, "values": ["yes", 1]}}}, "set exactly one of above and values"),
    ({"data": {"features": ["a"], "drop": [0]}}, "set either features or drop"),
    ({"data": {"filter": [{"column": "d"}]}}, "set either op and value, or last"),
    ({"data": {"filter": [{"column": "d", "op": "=="}]}}, "set either op and value, or last"),
    ({"data": {"filter": [{"column": "d", "last": "7d", "value": 0}]}}, "set either op and value, or last"),
    ({"data": {"filter": [{"column": "d", "op": "<", "value": 0, "asOf": "2026-12-01"}]}}, "or remove asOf"),
    ({"data": {"filter": [{"column": "d", "last": "1 month"}]}}, "last"),
    ({"data": {"split": {}}}, "must add up to more than 0 and less than 1"),
    ({"data": {"split": {"validation": 0.5, "test": 0.5}}}, "must add up to more than 0 and less than 1"),
    ({"data": {"split": {"test": 0.1, "by": "a", "time": 2}}}, "set either by or time"),
    (
        {"data": {"validation": "v.csv", "split": {"validation": 0.1}}},
        "either validation or split.validation",
    ),
    ({"data": {"split": {"folds": 3, "validation": 0.1}}}, "set either folds or validation"),
    ({"data": {"validation": "v.csv", "split": {"folds": 3}}}, "set either validation or split.folds"),
    ({"data": {"split": {"folds": 1}}}, "greater than or equal to 2"),
    ({"data": {"split": {"folds": 3, "stratify": True, "by": "a"}}}, "stratify picks single rows at random"),
    ({"data": {"split": {"folds": 3, "gap": "7d"}}}, "set time, or remove gap"),
    ({"tune": {"trials": 3}}, "tune needs validation rows"),
    (tuned() | {"train": None, "evaluate": MODEL, "data": SCORED}, "can be tuned: remove tune"),
    (tuned(eta={"min": 0.1}), "set either min and max, or values"),
    (tuned(eta={"values": [0.1], "log": True}), "set either min and max, or values"),
    (tuned(eta={"min": 0.3, "max": 0.1}), "min must be below max"),
    (tuned(eta={"min": 0, "max": 1, "log": True}), "a range with log must lie above 0"),
    (federated() | {"report": {"segments": ["a"]}}, "report is for evaluate, and for a train job"),
    ({"checkpoint": {"claimName": "mine", "size": "1Gi"}}, "set only one of claimName"),
    ({"train": {"threshold": {"maximise": "f1"}}}, "spec.train.threshold"),
    ({"train": {"threshold": {"precision": 0.9, "recall": 0.8}}}, "spec.train.threshold"),
    ({"train": {"threshold": {"precision": 90}}}, "spec.train.threshold"),
    ({"require": [{"metric": "validation-auc"}]}, "set min, max or both"),
    ({"require": [{"metric": "validation-auc", "min": 1, "max": 0.5}]}, "min must not be above max"),
    (federated([PARTIES[0]] * 2), "give each party a name of its own"),
    (federated([PARTIES[0], {"name": "b"}]), "a party needs data.train, unless it is external"),
    (federated(split="vertical"), "exactly one party sets data.label"),
    (federated(expose={"type": "LoadBalancer"}), "name the DNS names or addresses"),
    (federated(expose={"type": "NodePort", "names": ["a.example"]}), "NodePort needs port"),
    (federated() | {"workers": 3}, "one worker for each party"),
    (federated() | {"data": {}}, "each party names its own rows"),
    (federated() | {"resources": {"gpu": 2}}, "one GPU at most"),
    (federated() | {"train": {"initialModel": "m.ubj"}}, "cannot continue from train.initialModel"),
    (federated() | {"train": {"earlyStopping": {"rounds": 3}}}, "set each party's data.validation"),
    (
        federated([PARTIES[0], {"name": "b", "data": {"train": "b", "split": {"folds": 2}}}]),
        "cannot cross-validate",
    ),
    (function(data={}), "remove data"),
    (function(data={"train": None, "label": None, "missing": ["?"]}), "remove data"),
    (function(checkpoint={"everySeconds": 5}), "remove checkpoint"),
    (function(trackerTemplate={"spec": {}}), "remove trackerTemplate"),
    ({"resources": {"memory": "32GB"}}, QUANTITY),
    ({"resources": {"memory": "0Gi"}}, QUANTITY),
    ({"resources": {"cpu": 0}}, QUANTITY),
    ({"resources": {"cpu": -1}}, QUANTITY),
    ({"workers": 2, "minWorkers": 3}, "minWorkers cannot be above workers"),
    (function(minWorkers=1), "only a train job that is not federated can change its size"),
    ({"workers": 0}, "greater than or equal to 1"),
    ({"resources": {"gpu": 17}}, "less than or equal to 16"),
    ({"data": {"format": "xlsx"}}, "parquet"),
    ({"data": {"label": ["a", "b"]}}, "integer"),
    ({"train": {"rounds": None}}, "required"),
    ({"train": {"round": 5}}, "train.round"),
]


@pytest.mark.parametrize(("changes", "advice"), BAD, ids=[json.dumps(changes) for changes, _ in BAD])
def test_bad_spec_is_refused(shared, changes, advice):
    result = shared.attempt("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(manifest(changes)))
    assert result.returncode
    assert advice.lower() in result.stderr.lower()
    with pytest.raises(ValidationError) as refusal:
        XGBoostJob.model_validate(manifest(changes))
    assert advice.lower() in str(refusal.value).lower()


@pytest.mark.parametrize(
    "changes",
    [
        {"output": "s3://models/{job}"},
        {"checkpoint": {"uri": "s3://saved/{{namespace}}"}},
        federated([PARTIES[0], PARTIES[1] | {"output": "s3://b/{party}"}]),
    ],
    ids=json.dumps,
)
def test_an_unknown_placeholder_is_refused(shared, changes):
    advice = "has an unknown placeholder: only {name}, {namespace} and {uid} are filled in"
    result = shared.attempt("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(manifest(changes)))
    assert advice in result.stderr
    with pytest.raises(ManifestError) as refusal:
        load(manifest(changes))
    assert advice in str(refusal.value)


FREE_FORM = {
    "output": "s3://models/{namespace}/{name}-{uid}",
    "resources": {"cpu": "1.5", "memory": 1024},
    "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    "template": {"metadata": {"labels": {"team": "ml"}}, "spec": {"nodeSelector": {"pool": "spot"}}},
    "data": {
        "label": 0,
        "positive": {"values": ["yes", 1, True]},
        "missing": ["?", -999],
        "filter": [{"column": "year", "op": "in", "value": [2012, 2013]}],
    },
    "train": {
        "params": {"eta": 0.1, "eval_metric": ["auc"], "monotone_constraints": {"a": 1}},
        "threshold": 0.25,
    },
}
EXAMPLES = [list(yaml.safe_load_all(path.read_text()))[-1] for path in sorted(ROOT.glob("examples/*.yaml"))]
SEARCH = tuned(eta={"min": 0.01, "max": 1, "log": True}, gamma={"values": [0, 0.5]}) | {
    "data": {"split": {"folds": 3, "time": "day", "gap": "7d"}, "offset": {"column": "years", "log": True}},
    "train": {"earlyStopping": {"rounds": 3}},
}
GOOD = [
    manifest({}, "smallest"),
    manifest(SEARCH, "search"),
    manifest({"train": {"threshold": 0.25}}, "threshold"),
    manifest({"train": {"threshold": {"precision": 0.9}}}, "goal"),
    manifest(FREE_FORM, "free-form"),
    manifest(function(), "call"),
    *(job for job in EXAMPLES if job["kind"] == "XGBoostJob"),
    manifest({"data": {"filter": [{"column": "d", "last": "7d", "asOf": "2026-12-01"}]}}, "window"),
]


@pytest.mark.parametrize("job", GOOD, ids=lambda job: job["metadata"]["name"])
def test_api_server_keeps_every_field_and_fills_in_the_models_defaults(shared, job):
    stored = shared.kubectl("apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=json.dumps(job))
    expected, given = XGBoostJob.model_validate(job).spec.document(), job["spec"].get("runPolicy", {})
    # These stay unset, so that the chart's defaults can be told from a job's own values.
    for field in {"backoffLimit", "cleanPodPolicy", "startupTimeoutSeconds"} - given.keys():
        del expected["runPolicy"][field]
    assert json.loads(stored)["spec"] == expected


@pytest.fixture(scope="module")
def change(shared):
    """Tries a change on a job that runs, or on one that is suspended, and returns the complaint."""
    shared.apply(
        manifest(FREE_FORM, "live"), manifest(FREE_FORM | {"runPolicy": {"suspend": True}}, "paused")
    )

    def attempt(name, changes):
        patch = json.dumps({"spec": changes})
        return shared.attempt("patch", "xgbjob", name, "--dry-run=server", "--type=merge", "-p", patch).stderr

    return attempt


FIXED = [
    {"train": {"params": {"eta": 0.2}}},
    {"train": {"params": {"gamma": 1}}},
    {"train": {"threshold": 0.5}},
    {"train": {"threshold": {"maximize": "f1"}}},
    {"train": {"params": {"monotone_constraints": {"a": -1}}}},
    {"data": {"missing": ["?", -1]}},
    {"data": {"filter": [{"column": "year", "op": "in", "value": [2012]}]}},
    {"env": [{"name": "B"}]},
    {"env": None},
    {"output": "s3://models/added"},
    {"checkpoint": {"reclaimPolicy": "Delete"}},
]


@pytest.mark.parametrize("changes", FIXED, ids=json.dumps)
def test_what_shapes_the_model_is_fixed_even_while_suspended(change, changes):
    advice = "cannot change once the job exists: delete the job first, or apply it under a new name"
    assert f"{next(iter(changes))} {advice}" in change("paused", changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"resources": {"memory": "2Gi"}},
        {"template": {"spec": {"nodeSelector": {"pool": "on-demand"}}}},
        {"scheduling": {"priorityClassName": "high"}},
    ],
    ids=json.dumps,
)
def test_what_shapes_pods_changes_only_while_suspended(change, changes):
    assert "set runPolicy.suspend to true first" in change("live", changes)
    assert change("paused", changes) == ""


def test_only_a_failed_job_is_retried(change):
    assert "only a failed job can be retried" in change("live", {"runPolicy": {"retry": 1}})


def test_job_cannot_move_from_cpus_to_gpus(change):
    assert "cannot move between CPUs and GPUs" in change("paused", {"resources": {"gpu": 1}})


def test_workers_and_policy_change_at_any_time(shared, change):
    assert change("live", {"workers": 3, "runPolicy": {"backoffLimit": 0, "suspend": True}}) == ""
    shared.kubectl("scale", "xgbjob", "live", "--replicas", 4)
    assert shared.get("xgbjob", "live")["spec"]["workers"] == 4
    assert shared.attempt("scale", "xgbjob", "live", "--replicas", 0).returncode
    shared.kubectl("patch", "xgbjob", "live", "--type=merge", "-p", '{"spec": {"minWorkers": 2}}')
    assert "minWorkers cannot be above" in shared.attempt("scale", "xgbjob", "live", "--replicas", 1).stderr
    assert change("live", {"minWorkers": None}) == ""


def test_kubectl_explains_fields_and_shows_columns(shared, change):
    explained = " ".join(shared.kubectl("explain", "xgbjob.spec.checkpoint.everySeconds").split())
    assert "The time between checkpoints. Default: `30`." in explained
    header = shared.kubectl("get", "xgbjob").splitlines()[0]
    assert header.split() == [
        "NAME",
        "PHASE",
        "REASON",
        "TRIALS",
        "ROUND",
        "METRIC",
        "ETA",
        "RESTARTS",
        "AGE",
    ]


@pytest.mark.parametrize(("document", "advice"), REFUSED, ids=[advice for _, advice in REFUSED])
def test_bad_schedule_is_refused(shared, document, advice):
    here = merged(document, {"metadata": {"namespace": shared.name}})
    assert advice in shared.attempt("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(here)).stderr


def test_a_schedule_has_a_cron_job_s_defaults_and_a_template_that_is_a_job_s_but_free_to_change(shared):
    job = manifest(FREE_FORM, "template")
    shared.apply(schedule(job["spec"], namespace=shared.name, suspend=True))
    spec = shared.get("xgbcron", "nightly")["spec"]
    alone = shared.kubectl("apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=json.dumps(job))
    assert spec.pop("jobTemplate")["spec"] == json.loads(alone)["spec"]
    assert spec == {
        "schedule": "0 2 * * *",
        "timeZone": "UTC",
        "concurrencyPolicy": "Allow",
        "suspend": True,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    }
    changes = {"train": {"params": {"eta": 0.2}}, "resources": {"gpu": 1}, "output": "s3://other/{name}"}
    shared.patch("xgbcron", "nightly", {"spec": {"jobTemplate": {"spec": changes}}})
