"""Which pods a function gets, which of them stay warm, and what a job leaves in its run."""

import pytest

from tests.unit.operator.builders import DELETED, RUNNING, SETTINGS, built, containers, ended, job, kind_of
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.overlay import overlay
from xgbjob_api.status import JobStatus
from xgbjob_operator import kinds
from xgbjob_operator.kinds.function import calls
from xgbjob_operator.kinds.function.pools import stays_warm
from xgbjob_operator.observed.cache import POOL_PREFIX, Cache
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.resources import access, names
from xgbjob_operator.status.runs import logbook

FIRST = ReplicaId(Role.WORKER, 0, 0)
FUNCTION = {"name": "f", "python": "3.12", "sha256": "0" * 64, "payload": "", "keepAliveSeconds": 30}
ENDED = {"phase": "Succeeded", "ledger": {"workers": [0], "leaveBy": "2026-01-01T00:00:00Z"}}


def call(*, function=FUNCTION, image="cpu:1", status=(), **fields):
    status = {"images": {"worker": image, "tracker": image}, **dict(status)}
    return job(train=None, data={}, function=function, status=status, **fields)


def pod(*changes):
    body = built(call(), FIRST)
    for change in ({"metadata": {"uid": "pod", "resourceVersion": "1"}}, *changes):
        body = overlay(body, change)
    return body


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        ({"name": "cube", "uid": "uid-2", "workers": 3, "function": FUNCTION | {"sha256": "1" * 64}}, True),
        ({"env": [{"name": "COLOUR", "value": "red"}]}, True),
        ({"env": [{"name": "LD_PRELOAD", "value": "x.so"}]}, False),
        ({"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]}, False),
        ({"envFrom": [{"secretRef": {"name": "s"}}]}, False),
        ({"image": "cpu:2"}, False),
        ({"resources": {"gpu": 1}}, False),
        ({"serviceAccountName": "admin"}, False),
        ({"template": {"spec": {"nodeSelector": {"zone": "a"}}}}, False),
        ({"function": FUNCTION | {"storage": "pvc://calls"}}, False),
    ],
)
def test_calls_share_a_pool_when_their_pods_are_alike(other, shared):
    def shape(job):
        spec = built(job, FIRST)["spec"]
        return spec | {"volumes": spec["volumes"][:-3]}  # Without the Secret, which is named after the job.

    assert (calls.pool(call(**other)) == calls.pool(call())) is shared
    assert (shape(call(**other)) == shape(call())) is shared


def test_a_pods_token_opens_no_tracker_and_no_other_accounts_pod():
    tokens = [calls.pod_token(each, SETTINGS.key) for each in (call(), call(serviceAccountName="admin"))]
    assert len({*tokens, access.token(call(), SETTINGS.key)}) == 3
    assert calls.pod_token(call(uid="uid-2", resources={"cpu": 2}), SETTINGS.key) == tokens[0]


@pytest.mark.parametrize(
    ("fields", "changes", "warm"),
    [
        ({}, [RUNNING], True),
        ({"status": ENDED | {"phase": "Failed"}}, [RUNNING], True),
        ({"status": {"phase": "Running", "ledger": {"workers": [0]}}}, [RUNNING], False),
        ({"status": {"phase": "Failed", "ledger": {"workers": [0]}}}, [RUNNING], False),
        ({"status": overlay(ENDED, {"ledger": {"workers": [1]}})}, [RUNNING], False),
        ({"function": FUNCTION | {"keepAliveSeconds": 0}}, [RUNNING], False),
        ({"labels": {"kueue.x-k8s.io/queue-name": "team"}}, [RUNNING], False),
        ({}, [RUNNING, DELETED], False),
        ({}, [containers(worker=ended(1))], False),
    ],
)
def test_only_a_sound_pod_of_a_call_that_ended_by_itself_stays_warm(fields, changes, warm):
    assert stays_warm(call(**{"status": ENDED} | fields), Pod.read(pod(*changes))) is warm


def test_a_run_gets_a_scripts_hyperparameters():
    script = job(train=None, data={}, script={"command": ["train"], "hyperparameters": {"eta": 0.1}})
    logged = logbook(
        kind_of(script).run_parameters(script.spec),
        JobStatus(phase="Succeeded", metrics={"validation:auc": 0.7}),
        None,
    )
    assert (logged.parameters, logged.metrics["validation:auc"].last) == ({"eta": 0.1}, 0.7)


def test_a_pod_is_followed_from_its_job_to_its_pool():
    cache, heard, pool = Cache(kinds.container_state), [], POOL_PREFIX + calls.pool(call())
    cache.pods.listeners.append(lambda key, _: heard.append(key))
    waiting = {"resourceVersion": "2", "ownerReferences": None}
    waiting["annotations"] = {names.WARM_UNTIL_ANNOTATION: "2026-01-01T00:00:30Z"}
    for body in (pod(RUNNING), pod(RUNNING, {"metadata": waiting}), pod(RUNNING)):
        cache.pods.put(body)
    assert (cache.pods.keys, heard) == ([pool], ["uid-1", "uid-1", pool])
