"""A script's pod, and what its two containers' states mean."""

import json
from types import SimpleNamespace

import pytest

from tests.unit.operator.builders import SETTINGS, TRACKER, built, containers, ended, job, kind_of
from xgbjob_api.lifecycle.observation import ReplicaId, ReplicaState, Role
from xgbjob_api.overlay import overlay
from xgbjob_operator import kinds
from xgbjob_operator.observed.pod_status import replica
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.script import environment

RUNS = {"running": {}}


def script_job(script=None, **spec):
    channels = {"train": {"uri": "pvc://rows/train"}}
    script = {"command": ["train", "$(SECRET)"], "channels": channels} | (script or {})
    return job(data={}, train=None, script=script, image="mine:1", **spec)


def by_name(pod):
    return {container["name"]: container for container in pod["spec"]["containers"]}


def mounts(container):
    return {mount["mountPath"] for mount in container["volumeMounts"]}


def test_the_users_container_has_the_gpus_and_neither_the_token_nor_a_claim():
    made = script_job(resources={"gpu": 2, "memory": "1Gi"}, env=[{"name": "A", "value": "b"}])
    worker, agent = by_name(built(made)).values()
    assert (worker["image"], agent["image"], kind_of(made).images(made, SETTINGS).tracker) == (
        "mine:1",
        "cpu:1",
        "cpu:1",
    )
    assert worker["resources"]["limits"] == {"memory": "1Gi", "nvidia.com/gpu": "2"}
    assert "limits" not in agent["resources"]
    assert worker["env"] == [{"name": "A", "value": "b"}]
    assert {"name": "XGBJOB_GPUS", "value": "0"} in agent["env"]
    folders = {"xgbjob", "model", "checkpoints", "output", "input/config", "input/data/train"}
    assert mounts(worker) == {"/dev/shm", *(f"/opt/ml/{folder}" for folder in folders)}
    assert mounts(agent) == mounts(worker) | {"/scratch", "/var/run/xgbjob", "/mnt/xgbjob/rows"}
    assert "SECRET" not in json.dumps(built(made))
    assert list(by_name(built(made, TRACKER))) == ["tracker"]


def test_the_master_has_its_own_template_and_the_agent_follows_the_scripts_user():
    root = {
        "name": "worker",
        "securityContext": {"runAsUser": 0, "runAsNonRoot": False},
        "command": ["other"],
    }
    master = {"template": {"spec": {"containers": [root], "shareProcessNamespace": True}}}
    made = script_job({"master": master}, template={"spec": {"nodeSelector": {"spot": "yes"}}})
    first, second = (built(made, ReplicaId(Role.WORKER, index, 0)) for index in (0, 1))
    assert ("nodeSelector" in first["spec"], "nodeSelector" in second["spec"]) == (False, True)
    assert by_name(first)["agent"]["securityContext"]["runAsUser"] == 0
    assert by_name(first)["worker"]["command"] == by_name(second)["worker"]["command"]
    assert "shareProcessNamespace" not in first["spec"]


def test_limits_for_the_agent_also_hold_for_the_container_that_names_the_hosts():
    agent = {"name": "agent", "resources": {"limits": {"memory": "1Gi"}}}
    pod = built(script_job({"convention": "sagemaker"}, template={"spec": {"containers": [agent]}}))
    assert [each["resources"]["limits"] for each in pod["spec"]["initContainers"]] == [{"memory": "1Gi"}]
    assert "/etc/hosts" in mounts(by_name(pod)["worker"]) - mounts(by_name(pod)["agent"])


@pytest.mark.parametrize(
    ("worker", "agent", "expected"),
    [
        (RUNS, RUNS, (ReplicaState.RUNNING, None, None)),
        ({"waiting": {"reason": "ErrImagePull"}}, RUNS, (ReplicaState.STARTING, "ErrImagePull", None)),
        (RUNS, {"waiting": {"reason": "ErrImagePull"}}, (ReplicaState.STARTING, "ErrImagePull", None)),
        (ended(0), RUNS, (ReplicaState.RUNNING, None, None)),
        (ended(0), ended(139), (ReplicaState.EXITED, None, 139)),
        (ended(128, reason="StartError"), RUNS, (ReplicaState.EXITED, "StartError", 128)),
        (ended(0, reason="OOMKilled"), ended(137), (ReplicaState.EXITED, "OOMKilled", 0)),
    ],
)
def test_either_container_can_hold_up_or_end_the_worker(worker, agent, expected):
    pod = overlay(built(script_job()), containers(worker=worker, agent=agent))
    seen = replica(pod, kinds.container_state(pod))
    assert (seen.state, seen.reason, seen.exit_code) == expected


def given(pod):
    """What the agent is told of the script's container."""
    agent = by_name(pod)["agent"]
    ours = ("XGBJOB_ENV_", "XGBJOB_MASTER_ENV_", "XGBJOB_TEMPLATE")
    return {each["name"]: each for each in agent["env"] if each["name"].startswith(ours)}


def test_the_agent_sees_the_scripts_variables_but_for_credentials_and_what_differs_by_pod():
    secret = {"secretKeyRef": {"name": "tuning", "key": "eta"}}
    env = [
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "LOG", "value": "/logs/$(POD)"},
        {"name": "ETA", "valueFrom": secret},
        {"name": "AWS_SECRET_ACCESS_KEY", "value": "rotated"},
    ]
    pod = built(script_job(env=env, envFrom=[{"configMapRef": {"name": "more"}, "prefix": "M_"}]))
    assert list(given(pod).values()) == [
        {"name": "XGBJOB_ENV_LOG", "value": "/logs/$$(POD)"},
        {"name": "XGBJOB_ENV_ETA", "valueFrom": secret},
    ]
    assert [each["prefix"] for each in by_name(pod)["agent"]["envFrom"]] == ["M_", "CONFIG_XGBJOB_ENV_M_"]


def test_a_secret_may_be_rotated_in_a_job_and_a_config_map_may_not_change(monkeypatch):
    env = [
        {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}},
        {"name": "ETA", "valueFrom": {"configMapKeyRef": {"name": "tuning", "key": "eta"}}},
    ]
    agent, frozen = by_name(built(script_job(env=env)))["agent"], {}
    peers = SimpleNamespace(once=lambda key, compute: frozen.setdefault(key, compute()))

    def start(**values):
        for each in agent["env"]:
            if (key := next(iter(each.get("valueFrom", {}).values()), {}).get("key")) in values:
                monkeypatch.setenv(each["name"], values[key])
        return environment.agree(peers, environment.declared("job"))

    assert start(password="old", eta="0.1") == start(password="new", eta="0.1")
    with pytest.raises(JobError, match="A ConfigMap of the job's env was changed"):
        start(password="new", eta="0.2")


def test_a_template_counts_for_what_it_gives_the_script_and_not_for_where_it_runs():
    def seen(seed, index=0, **pod):
        worker = {"name": "worker", "env": [{"name": "SEED", "value": seed}]}
        master = {"template": {"spec": {"containers": [worker], **pod}}}
        return given(built(script_job({"master": master}), ReplicaId(Role.WORKER, index, 0)))

    assert seen("1") == seen("1", index=1) == seen("1", nodeSelector={"spot": "yes"})
    assert seen("1")["XGBJOB_TEMPLATE"] != seen("2")["XGBJOB_TEMPLATE"]
    assert given(built(script_job(template={"spec": {"nodeSelector": {"spot": "yes"}}}))) == {}
