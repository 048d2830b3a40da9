import re
import string
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.unit.operator.builders import SETTINGS, TRACKER, WORKER, built, job
from xgbjob_api.job import Metadata
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.launch import Assignment, TrackerLaunch, WorkerLaunch
from xgbjob_operator.resources import access, claims, names, pods
from xgbjob_operator.scheduling import gangs

LABEL = r"[a-z0-9]([-a-z0-9]{0,70}[a-z0-9])?"
SUBDOMAIN = rf"{LABEL}(\.{LABEL}){{0,2}}"
ON_CLAIMS = {"train": "pvc://rows/a", "validation": "pvc://rows/b", "label": "y"}


def container(pod):
    return pod["spec"]["containers"][0]


def mounted(pod):
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"]["volumes"])
    return {source["claimName"]: source["readOnly"] for source in sources if source}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.from_regex(SUBDOMAIN, fullmatch=True, alphabet=string.printable))
@example("a" * 37 + "-" + "b" * 13 + "." + "c" * 20)
def test_any_job_name_gives_valid_names(name):
    named = job(name)
    for dns_label in names.stem(named), names.pod_name(named, ReplicaId(Role.WORKER, 1023, 99999)):
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", dns_label)
    assert re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", names.job_label(named))
    assert Metadata(name=names.claim_name(named))


def test_only_the_claim_is_shared_with_an_earlier_job_of_the_same_name():
    earlier, later, other = job("a" * 99), job("a" * 99, "uid-2"), job("a" * 100)
    assert names.stem(earlier) != names.stem(later)
    assert access.token(earlier, SETTINGS.key) != access.token(later, SETTINGS.key)
    assert names.claim_name(earlier) == names.claim_name(later) != names.claim_name(other)


@pytest.mark.parametrize(
    ("base", "over", "merged"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"command": ["a"]}, {"command": ["b"]}, {"command": ["b"]}),
        ({"tolerations": [1]}, {"tolerations": [2, 1]}, {"tolerations": [1, 2]}),
        (
            {"containers": [{"name": "a", "image": "x"}]},
            {"containers": [{"name": "b"}, {"name": "a", "tty": True}]},
            {"containers": [{"name": "a", "image": "x", "tty": True}, {"name": "b"}]},
        ),
        (
            {"volumes": [{"name": "scratch", "emptyDir": {}}]},
            {"volumes": [{"name": "scratch", "ephemeral": {}}]},
            {"volumes": [{"name": "scratch", "ephemeral": {}}]},
        ),
        ({"containers": [{"name": "a"}]}, {"containers": ["b"]}, {"containers": [{"name": "a"}, "b"]}),
        ({"spec": {}}, {"spec": "nonsense"}, {"spec": "nonsense"}),
    ],
)
def test_a_template_is_laid_over_ours(base, over, merged):
    assert overlay(base, over) == merged


def test_a_template_cannot_take_a_pod_from_its_job():
    metadata = {"name": "x", "namespace": "x", "ownerReferences": [], "labels": {"xgbjob.dev/index": "7"}}
    pod = built(job(template={"metadata": metadata, "spec": {"restartPolicy": "Always"}}))
    assert pod == built(job())


@pytest.mark.parametrize(("given", "told"), [(110, ["110"]), (0, ["0"]), (None, []), ("soon", [])])
def test_a_worker_is_told_its_grace_period(given, told):
    pod = built(job(template={"spec": {"terminationGracePeriodSeconds": given}}))
    env = pod["spec"]["containers"][0]["env"]
    assert [each["value"] for each in env if each["name"] == "XGBJOB_GRACE_SECONDS"] == told


def test_a_gpu_worker():
    resources = {"cpu": "1500m", "memory": "2Gi", "gpu": 2, "scratch": "5Gi"}
    asked = job(
        resources=resources, env=[{"name": "XGBJOB_INDEX", "value": "9"}, {"name": "A", "value": "b"}]
    )
    pod = built(asked, settings=replace(SETTINGS, gpu_runtime_class="nvidia"), service_ip="fd00::9")
    environment = {each["name"]: each["value"] for each in container(pod)["env"] if "value" in each}
    launch = WorkerLaunch.from_environment(environment)

    assert (launch.index, launch.attempt, launch.ranks, environment["A"]) == (1, 2, 2, "b")
    assert launch.tracker_url == "http://[fd00::9]:8470"
    assert container(pod)["resources"] == {
        "limits": {"memory": "2Gi", "nvidia.com/gpu": "2"},
        "requests": {"memory": "2Gi", "nvidia.com/gpu": "2", "cpu": "1500m", "ephemeral-storage": "5Gi"},
    }
    assert (container(pod)["image"], pod["spec"]["runtimeClassName"]) == ("gpu:1", "nvidia")
    assert pod["spec"]["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert {"name": "shm", "emptyDir": {"medium": "Memory"}} in pod["spec"]["volumes"]
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


def test_a_tracker_that_trains_has_a_disk_for_margins_and_knows_its_limit():
    pod = built(job(), TRACKER)
    env = {each["name"]: each.get("value") or each["valueFrom"] for each in container(pod)["env"]}
    assert env["XGBJOB_SCRATCH_LIMIT"] == {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}
    launch = TrackerLaunch.from_environment(env | {"XGBJOB_HOST": "10.0.0.1", "XGBJOB_SCRATCH_LIMIT": "9"})
    (mount,) = (each for each in container(pod)["volumeMounts"] if each["mountPath"] == launch.scratch)

    assert ({"name": mount["name"], "emptyDir": {}} in pod["spec"]["volumes"], launch.scratch_limit) == (
        True,
        9,
    )
    assert "ephemeral-storage" not in str(container(pod)["resources"])


def test_the_tracker_has_no_gpu_and_gets_the_users_text_as_it_is():
    asked = job(resources={"gpu": 1}, data={"train": "s3://rows/$(HOME)", "label": "y"})
    pod = built(asked, TRACKER)
    assignment = Assignment.model_validate_json(pod["metadata"]["annotations"][pods.ASSIGNMENT_ANNOTATION])

    assert (assignment.spec, assignment.home) == (asked.spec, "pvc://flights-checkpoints")
    assert "$(HOME)" not in str(pod["spec"])
    assert "nvidia.com/gpu" not in str(pod["spec"])
    assert container(pod)["image"] == "cpu:1"
    assert access.token(asked, SETTINGS.key) not in str(pod)


def test_stored_images_outlast_an_upgrade():
    running = job(status={"images": {"worker": "old:w", "tracker": "old:t"}})
    assert [container(built(running, replica_id))["image"] for replica_id in (WORKER, TRACKER)] == [
        "old:w",
        "old:t",
    ]


@pytest.mark.parametrize(
    ("spec", "tracker", "worker"),
    [
        ({}, {"flights-checkpoints": False}, {}),
        ({"checkpoint": {"uri": "s3://c"}}, {}, {}),
        ({"checkpoint": {"uri": "pvc://c/x"}, "output": "pvc://o/y"}, {"c": False, "o": False}, {}),
        ({"checkpoint": {"claimName": "c"}, "data": ON_CLAIMS}, {"c": False}, {"rows": True}),
    ],
)
def test_each_role_mounts_only_what_it_needs(spec, tracker, worker):
    assert [mounted(built(job(**spec), replica_id)) for replica_id in (TRACKER, WORKER)] == [tracker, worker]


@pytest.mark.parametrize(
    ("one_node", "output", "together"),
    [([], "pvc://rows/out", []), (["rows"], None, [WORKER]), (["rows"], "pvc://rows/out", [TRACKER, WORKER])],
)
def test_pods_that_share_a_read_write_once_claim_share_a_node(one_node, output, together):
    asked = job(data=ON_CLAIMS, output=output, template={"spec": {"tolerations": [{"key": "spot"}]}})
    one_node = frozenset([*one_node, "flights-checkpoints"])
    made = {
        replica_id: built(asked, replica_id, one_node_claims=one_node) for replica_id in (TRACKER, WORKER)
    }

    assert [replica_id for replica_id, pod in made.items() if "affinity" in pod["spec"]] == together
    for replica_id in together:
        [term] = made[replica_id]["spec"]["affinity"]["podAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]
        assert term["labelSelector"]["matchLabels"].items() <= made[WORKER]["metadata"]["labels"].items()
        assert made[replica_id]["spec"]["tolerations"] == [{"key": "spot"}]


@pytest.mark.parametrize(
    ("spec", "retained"),
    [
        ({}, True),
        ({"output": "pvc://flights-checkpoints/out"}, True),
        ({"output": "s3://models"}, False),
        ({"output": "s3://models", "checkpoint": {"reclaimPolicy": "Retain"}}, True),
        ({"checkpoint": {"reclaimPolicy": "Delete"}}, False),
    ],
)
def test_a_claim_with_the_only_copy_of_the_model_outlives_its_job(spec, retained):
    claim = claims.checkpoint_claim(job(status={"images": {"worker": "w", "tracker": "t"}}, **spec))
    assert (names.owner_uid(claim) is None) == retained
    assert claims.unavailable(job(**spec), claim) is None
    assert (claims.unavailable(job(uid="uid-2"), claim) is None) == retained


def test_a_strangers_claim_is_not_taken():
    claim = {"metadata": {"name": "flights-checkpoints"}}
    assert "claimName" in claims.unavailable(job(), claim).message
    assert claims.unavailable(job(checkpoint={"claimName": "flights-checkpoints"}), claim) is None


@pytest.mark.parametrize(
    ("workers", "output", "refused"), [(1, None, False), (2, None, True), (1, "pvc://rows", True)]
)
def test_a_read_write_once_pod_claim_serves_one_pod(workers, output, refused):
    claim = {"metadata": {"name": "rows"}, "spec": {"accessModes": ["ReadWriteOncePod"]}}
    assert bool(claims.unshareable(job(workers=workers, data=ON_CLAIMS, output=output), claim)) == refused


def test_the_service_selects_one_attempt_of_the_tracker():
    selector = access.service(job(), 0)["spec"]["selector"].items()
    replica_ids = [TRACKER, replace(TRACKER, attempt=1), replace(WORKER, attempt=0)]
    assert [
        selector <= built(job(), replica_id)["metadata"]["labels"].items() for replica_id in replica_ids
    ] == [
        True,
        False,
        False,
    ]


def test_the_network_policy_admits_the_jobs_pods_and_the_operator():
    installed = replace(SETTINGS, own_namespace="system", own_labels={"app": "operator"})
    spec, own = access.network_policy(job(), installed)["spec"], {"matchLabels": {"xgbjob.dev/uid": "uid-1"}}
    operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "system"}},
        "podSelector": {"matchLabels": {"app": "operator"}},
    }
    assert spec["podSelector"] == own
    assert spec["ingress"] == [
        {"from": [{"podSelector": own}]},
        {"from": [operator], "ports": [{"protocol": "TCP", "port": 8470}]},
    ]


def test_a_pod_group_reserves_all_workers():
    scheduling = {"gang": "volcano", "queue": "gpus", "priorityClassName": "low"}
    asked = job(workers=3, resources={"cpu": "1100m", "memory": "1Ki", "gpu": 2}, scheduling=scheduling)
    assert gangs.pod_group(asked)["spec"] == {
        "minMember": 3,
        "minResources": {"cpu": "3300m", "memory": "3072", "nvidia.com/gpu": "6"},
        "queue": "gpus",
        "priorityClassName": "low",
    }
    assert "schedulerName" not in built(asked, TRACKER)["spec"]
    elastic = gangs.pod_group(asked.replace(spec=asked.spec.replace(min_workers=2)))["spec"]
    assert (elastic["minMember"], elastic["minResources"]["nvidia.com/gpu"]) == (2, "4")
    assert gangs.pod_group(job(scheduling={"priorityClassName": "low"})) is None
