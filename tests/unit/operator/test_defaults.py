"""What a job takes from the chart, and what its objects take from the job."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from hack.generate import ROOT
from hack.generate.crd import definition
from tests.unit.operator.api_server import run_async
from tests.unit.operator.builders import SETTINGS, TRACKER, WORKER, built, job
from tests.unit.operator.test_reconcile import CALL, restarted, started
from xgbjob_api.defaults import FIELDS, InvalidDefaultsError, check_defaults
from xgbjob_api.labels import inherited
from xgbjob_operator.kinds.function import calls
from xgbjob_operator.main import main

SPOT = {"key": "spot", "operator": "Exists"}
DEFAULTS = {
    "resources": {"cpu": 2, "memory": "4Gi"},
    "env": [{"name": "REGION", "value": "north"}, {"name": "PROXY", "value": "on"}],
    "template": {"spec": {"tolerations": [SPOT], "nodeSelector": {"pool": "spot"}}},
    "trackerTemplate": {"spec": {"nodeSelector": {"pool": "steady"}}},
    "checkpoint": {"storageClassName": "fast"},
    "output": "s3://models/{namespace}/{name}",
    "runPolicy": {"backoffLimit": 1, "ttlSecondsAfterFinished": 60},
}
SCRIPT = {"train": None, "data": {}, "script": {"command": ["train"], "convention": "sagemaker"}}
PARTIES = [{"name": name, "data": {"train": f"s3://{name}"}} for name in ("bank", "shop")]
FEDERATED = {"data": {"label": "y"}, "federated": {"split": "horizontal", "parties": PARTIES}}
KINDS = pytest.mark.parametrize(
    "kind", [{}, SCRIPT, CALL, FEDERATED], ids=["train", "script", "call", "federated"]
)


def under(defaults=DEFAULTS, **fields):
    return job(status={"defaults": check_defaults(defaults)}, **fields).with_defaults()


def worker(**fields):
    return {"spec": {"containers": [{"name": "worker", **fields}]}}


@KINDS
def test_every_kind_of_job_gets_the_defaults_and_stays_valid(kind):
    effective = under(**kind)
    pod = built(effective)["spec"]
    assert (pod["tolerations"], pod["containers"][0]["resources"]["requests"]["cpu"]) == ([SPOT], "2")
    assert type(effective.spec).model_validate(effective.spec.document()) == effective.spec
    assert effective.with_defaults() == effective


@pytest.mark.parametrize(
    "checkpoint", [{"storageClassName": "fast", "reclaimPolicy": "Delete"}, {"uri": "s3://checkpoints"}]
)
def test_a_path_that_only_a_local_run_can_keep_gives_way_to_the_defaults(checkpoint):
    defaults, local = DEFAULTS | {"checkpoint": checkpoint}, {"output": "out", "checkpoint": {"uri": "state"}}
    assert under(defaults, **local).on_cluster() == under(defaults).on_cluster()


def test_a_path_on_a_volume_that_the_defaults_mount_is_kept():
    tracker = {"name": "tracker", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    defaults = DEFAULTS | {"trackerTemplate": {"spec": {"containers": [tracker]}}}
    spec = under(defaults, output="/shared/out", checkpoint={"uri": "/shared/state"}).on_cluster().spec
    assert (spec.output, spec.checkpoint.uri) == ("/shared/out", "/shared/state")


def test_a_jobs_own_values_win_and_lists_are_merged():
    own = {"spec": {"tolerations": [{"key": "gpu"}], "nodeSelector": {"pool": None}}}
    own["spec"]["securityContext"] = {"fsGroup": None}
    effective = under(
        resources={"cpu": 1},
        env=[{"name": "REGION", "value": "south"}],
        template=own,
        runPolicy={"backoffLimit": 6},
    )
    spec, pod = effective.spec, built(effective)["spec"]
    assert (spec.resources.cpu, spec.resources.memory) == (1, "4Gi")
    assert (spec.run_policy.backoff_limit, spec.run_policy.ttl_seconds_after_finished) == (6, 60)
    assert [variable["value"] for variable in spec.env] == ["south", "on"]
    assert pod["tolerations"] == [SPOT, {"key": "gpu"}]
    assert (pod["nodeSelector"].get("pool"), "fsGroup" in pod["securityContext"]) == (None, False)


def test_a_default_template_gives_way_to_a_jobs_plain_fields_and_labels():
    template = worker(
        image="theirs", env=[{"name": "A", "value": "theirs"}], resources={"limits": {"memory": "1Gi"}}
    )
    template["spec"]["priorityClassName"] = "theirs"
    template["metadata"] = {"labels": {"team": "theirs"}}
    effective = under(
        {"template": template, "trackerTemplate": {"spec": {"serviceAccountName": "theirs"}}},
        labels={"team": "mine"},
        image="mine",
        env=[{"name": "A", "value": "mine"}],
        resources={"memory": "2Gi"},
        serviceAccountName="mine",
        scheduling={"priorityClassName": "mine"},
    )
    pods = [built(effective, each) for each in (WORKER, TRACKER)]
    assert "theirs" not in json.dumps(pods)
    assert pods[0]["spec"]["containers"][0]["resources"]["limits"] == {"memory": "2Gi"}


def test_a_default_request_gives_way_to_a_limit_in_the_jobs_template():
    pod = built(under(template=worker(resources={"limits": {"cpu": "1"}})))
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"memory": "4Gi"}


@pytest.mark.parametrize(
    ("default", "own", "merged"),
    [
        ({"storageClassName": "fast", "size": "5Gi"}, {"uri": "s3://a"}, {"uri": "s3://a"}),
        ({"storageClassName": "fast"}, {"claimName": "a"}, {"claimName": "a"}),
        ({"uri": "s3://all", "everyRounds": 5}, {"size": "1Gi"}, {"size": "1Gi", "everyRounds": 5}),
        ({"storageClassName": "fast"}, {"size": "1Gi"}, {"size": "1Gi", "storageClassName": "fast"}),
    ],
)
def test_a_jobs_own_place_for_checkpoints_displaces_the_default(default, own, merged):
    assert (
        under({"checkpoint": default}, checkpoint=own).spec.checkpoint.model_dump(exclude_defaults=True)
        == merged
    )


def test_a_partys_resources_and_a_masters_template_get_the_defaults_too():
    parties = [PARTIES[0] | {"resources": {"cpu": 8}}, PARTIES[1]]
    bank = under(**FEDERATED | {"federated": FEDERATED["federated"] | {"parties": parties}}).spec.of_worker(0)
    assert (bank.resources.cpu, bank.resources.memory) == (8, "4Gi")
    script = SCRIPT | {"script": {"command": ["train"], "convention": "kubeflow", "master": {"template": {}}}}
    assert built(under(**script), replace(WORKER, index=0))["spec"]["tolerations"] == [SPOT]


@pytest.mark.parametrize(
    ("defaults", "named"),
    [
        ([], "jobs.defaults must be a map"),
        ({"workers": 2}, "jobs.defaults.workers cannot have a default"),
        ({"runPolicy": {"suspend": True}}, "jobs.defaults.runPolicy.suspend cannot"),
        ({"checkpoint": {"everySeconds": 5}}, "jobs.defaults.checkpoint.everySeconds cannot"),
        ({"resources": {"cpu": "lots"}}, "jobs.defaults.resources.cpu"),
        ({"runPolicy": 3}, "jobs.defaults.runPolicy"),
        ({"checkpoint": {"uri": "s3://a", "size": "1Gi"}}, "jobs.defaults.checkpoint: set only one"),
        ({"checkpoint": {"storageClassName": "Very fast"}}, "jobs.defaults.checkpoint.storageClassName"),
        ({"checkpoint": {"uri": "/tmp"}}, "jobs.defaults.checkpoint.uri must start with one of pvc://"),
        ({"output": "https://example.com/{uid}"}, "jobs.defaults.output must start with"),
        ({"checkpoint": {"uri": "s3://a/{team}"}}, "jobs.defaults.checkpoint.uri has an unknown placeholder"),
        ({"output": "s3://models/{name}"}, "jobs.defaults.output: give each job a folder"),
        ({"template": {"spec": {"containers": [{}]}}}, "jobs.defaults.template: write a pod template"),
        ({"template": {"spec": {"serviceAccountName": "a"}}}, "use jobs.defaults.serviceAccountName"),
    ],
)
def test_bad_defaults_are_refused_by_name(defaults, named):
    with pytest.raises(InvalidDefaultsError, match=named):
        check_defaults(defaults)


def test_the_operator_does_not_start_with_bad_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr("xgbjob_operator.handlers.configure_logging", lambda *_: None)
    (tmp_path / "key").write_bytes(SETTINGS.key)
    result = CliRunner().invoke(
        main, ["--key-file", tmp_path / "key", "--job-defaults-file", "-"], '{"image": "a"}'
    )
    assert (result.exit_code, "jobs.defaults.image" in result.output) == (2, True)


def test_the_chart_admits_the_same_fields_and_the_crd_fills_in_none_of_them():
    chart = json.loads((ROOT / "charts/xgboost-operator/values.schema.json").read_text())
    admitted = chart["definitions"]["jobDefaults"]["properties"]
    assert {name: tuple(each.get("properties", ())) or None for name, each in admitted.items()} == FIELDS
    spec = definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"][
        "properties"
    ]
    for name, fields in FIELDS.items():
        leaves = [spec[name]["properties"][field] for field in fields] if fields else [spec[name]]
        assert [leaf for leaf in leaves if "default" in leaf] == []


@pytest.mark.parametrize("first", [{}, DEFAULTS])
@run_async
async def test_a_job_keeps_the_defaults_that_it_started_with_and_an_edit_wins(first):
    async with (
        started(replace(SETTINGS, job_defaults=first)) as earlier,
        restarted(earlier, job_defaults={"resources": {"cpu": 9, "scratch": "9Gi"}}) as operator,
    ):
        operator.server.change("xgboostjobs", "flights", {"spec": {"resources": {"memory": "1Gi"}}})
        operator.server.remove("pods", operator.pods["worker-0-0"])
        await operator.reconcile()
        assert operator.status().get("defaults") == (first or None)
        pod = operator.server.objects["pods", operator.pods["worker-0-1"]]
        assert pod["spec"]["containers"][0]["resources"]["requests"] == {"memory": "1Gi"} | (
            {"cpu": "2"} if first else {}
        )


@run_async
async def test_an_invalid_job_expires_by_the_default_ttl():
    defaults = {"runPolicy": {"ttlSecondsAfterFinished": 0}}
    async with started(replace(SETTINGS, job_defaults=defaults), resources={"cpu": "lots"}) as operator:
        assert operator.status()["reason"] == "InvalidSpec"
        await operator.reconcile()
        assert operator.server.all("xgboostjobs") == []


PASSED_ON = {
    "team": "risk",
    "app.kubernetes.io/name": "churn",
    "azure.workload.identity/use": "true",
    "notk8s.io/a": "b",
}
WITHHELD = dict.fromkeys(
    [
        "app.kubernetes.io/instance",
        "app.kubernetes.io/managed-by",
        "applyset.kubernetes.io/part-of",
        "argocd.argoproj.io/instance",
        "helm.sh/chart",
        "kueue.x-k8s.io/pod-group-name",
        "kustomize.toolkit.fluxcd.io/name",
        "istio.io/rev",
        "volcano.sh/queue-name",
        "xgbjob.dev/pool",
        "job-name",
    ],
    "withheld",
)


@KINDS
@run_async
async def test_a_jobs_labels_reach_all_that_it_makes(kind):
    async with started(labels=PASSED_ON | WITHHELD, **kind) as operator:
        made = [
            body
            for (plural, _), body in operator.server.objects.items()
            if plural not in ("xgboostjobs", "events")
        ]
        assert {"Pod", "Secret", "NetworkPolicy"} <= {body["kind"] for body in made}
        for labels in (body["metadata"]["labels"] for body in made):
            assert PASSED_ON.items() <= labels.items()
            assert "withheld" not in labels.values()


def test_a_template_wins_over_the_jobs_labels_and_warm_pods_keep_to_theirs():
    pod = built(job(labels={"team": "a"}, template={"metadata": {"labels": {"team": "b"}}}))
    assert pod["metadata"]["labels"]["team"] == "b"
    assert inherited(PASSED_ON | WITHHELD) == PASSED_ON
    plain, tracked, billed = (calls.pool(job(labels=each, **CALL)) for each in (None, WITHHELD, PASSED_ON))
    assert plain == tracked != billed


@KINDS
@run_async
async def test_no_pod_names_an_id_where_the_cluster_assigns_them(kind):
    async with started(replace(SETTINGS, cluster_assigns_ids=True), **kind) as operator:
        pods = json.dumps(operator.server.all("pods"))
        assert '"runAsNonRoot": true' in pods
        assert [field for field in ("runAsUser", "runAsGroup", "fsGroup") if f'"{field}"' in pods] == []
        assert operator.status()["clusterAssignsIds"] is True
