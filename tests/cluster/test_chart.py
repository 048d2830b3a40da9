"""The chart through a release's life. These tests change the installed release, and put it back."""

import json
import shutil

import pytest
import yaml

from tests.cluster import faults
from tests.cluster.chart import MONITORING, of_kind, render
from tests.cluster.driver import CHART, OPERATOR, RELEASE, ROOT, flights, run, until

CRD = "xgboostjobs.xgbjob.dev"
CRON_CRD = "xgboostcronjobs.xgbjob.dev"
METRICS_TOKEN = {"name": f"{OPERATOR}-metrics", "key": "token"}
pytestmark = pytest.mark.usefixtures("tools")


def operator_pod(values):
    (deployment,) = of_kind(render(values), "Deployment")
    return deployment["spec"]["template"]["spec"]


def test_chart_lints():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART).stdout


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"namespace": "ml"}, "namespace"),
        ({"log": {"format": "xml"}}, "format"),
        ({"namespaces": ["A"]}, "A"),
        ({"jobs": {"defaults": {"runPolicy": {"ttl": 60}}}}, "ttl"),
    ],
)
def test_mistaken_values_are_refused(values, named):
    with pytest.raises(AssertionError, match=rf"(?s)specifications of the schema.*{named}"):
        render(values)


def test_images_come_from_the_registry_unless_named():
    values = {
        "registry": "registry.example.com/ml",
        "workerImages": {"gpu": {"repository": "example.com/mine", "tag": "7"}},
        "imagePullSecrets": [{"name": "regcred"}],
    }
    pod = operator_pod(values)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert pod["containers"][0]["image"] == f"registry.example.com/ml/xgbjob-operator:{version}"
    assert pod["imagePullSecrets"] == [{"name": "regcred"}]
    assert set(pod["containers"][0]["args"]) >= {
        f"--cpu-image=registry.example.com/ml/xgbjob-worker:{version}",
        "--gpu-image=example.com/mine:7",
        "--image-pull-secret=regcred",
    }


@pytest.mark.parametrize(("cuda", "name"), [(None, "gpu"), (13, "gpu"), (12, "gpu-cuda12")])
def test_the_gpu_image_follows_the_chosen_cuda(cuda, name):
    arguments = operator_pod({"workerImages": {"cuda": cuda}})["containers"][0]["args"]
    assert f"--gpu-image=localhost/xgbjob-worker-{name}" in {each.partition(":")[0] for each in arguments}


@pytest.mark.parametrize("kueue", [True, False])
def test_rights_for_kueue_can_be_withheld(kueue):
    roles = of_kind(render({"jobs": {"kueue": kueue}}), "ClusterRole")
    resources = {resource for role in roles for rule in role["rules"] for resource in rule["resources"]}
    assert resources & {"pods/status", "workloads"} == ({"pods/status", "workloads"} if kueue else set())


def test_the_operator_has_no_sidecar_unless_it_is_given_one():
    values = {"podAnnotations": {"linkerd.io/inject": "enabled"}, "metrics": {"trustLocalhost": False}}
    plain, meshed = (of_kind(render(each), "Deployment")[0]["spec"]["template"] for each in ({}, values))
    assert plain["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    for pod, injection, trusts in ((plain, "disabled", True), (meshed, "enabled", False)):
        assert pod["metadata"]["annotations"]["linkerd.io/inject"] == injection
        assert ("--no-metrics-trust-localhost" not in pod["spec"]["containers"][0]["args"]) == trusts


def test_values_that_were_reused_from_the_last_release_render_the_same_operator():
    assert operator_pod(
        {"metrics": None, "podSecurityContext": None, "jobs": {"defaults": None}}
    ) == operator_pod({})


def test_a_team_s_release_needs_nothing_cluster_wide_and_renders_the_same_twice():
    values = MONITORING | {
        "namespaces": ["ml", "123"],
        "crds": {"install": False},
        "rbac": {"aggregate": False},
        "tokenKey": {"existingSecret": "mine"},
    }
    documents = render(values)
    assert {document["metadata"].get("namespace") for document in documents} == {"ml", "123", "xgbjob-system"}
    assert documents == render(values)


def allowed(client, user, *action):
    return client.attempt("auth", "can-i", "--as", user, *action).stdout.strip() == "yes"


@pytest.mark.parametrize(("role", "writes"), [("view", False), ("edit", True), ("admin", True)])
def test_built_in_roles_cover_jobs_and_schedules(namespace, role, writes):
    namespace.kubectl("create", "rolebinding", role, "--clusterrole", role, "--user", "someone")
    until(lambda: allowed(namespace, "someone", "watch", CRD), "the binding to take effect")
    assert allowed(namespace, "someone", "create", CRD) == writes
    assert allowed(namespace, "someone", "patch", CRD, "--subresource=scale") == writes
    assert not allowed(namespace, "someone", "patch", CRD, "--subresource=status")
    assert allowed(namespace, "someone", "watch", CRON_CRD)
    assert allowed(namespace, "someone", "create", CRON_CRD) == writes
    assert not allowed(namespace, "someone", "patch", CRON_CRD, "--subresource=status")


def test_the_documented_schedule_makes_a_job_that_goes_with_it(cluster, namespace):
    documented = yaml.safe_load((ROOT / "docs/schedules.md").read_text().split("```")[1].removeprefix("yaml"))
    documented["spec"]["schedule"] = "* * * * *"
    documented["spec"]["jobTemplate"]["spec"]["runPolicy"]["suspend"] = True
    namespace.apply(documented)
    (active,) = until(lambda: namespace.get("xgbcron", "delays").get("status", {}).get("active"), "a job")
    assert "xgbjob.dev/scheduled-at" in namespace.get("xgbjob", active["name"])["metadata"]["annotations"]
    assert active["name"] in namespace.kubectl("get", "xgbcron")
    namespace.kubectl("delete", "xgbcron", "delays")
    until(lambda: not namespace.list("xgbjob"), "its job to be deleted")
    operator = f"system:serviceaccount:{cluster.name}:{OPERATOR}"
    assert not any(allowed(namespace, operator, verb, CRON_CRD) for verb in ("create", "patch", "delete"))


@pytest.fixture(scope="module")
def install(cluster):
    """Installs or upgrades the release, with changes to the values that it had, and waits for its leader."""
    original = json.loads(cluster.helm("get", "values", RELEASE, "-o", "json"))

    def install(chart=CHART, **changes):
        faults.install(cluster, chart, original | changes)

    yield install
    install()


@pytest.fixture(scope="module")
def training(cluster, install):
    """A namespace in which the job `long` trains throughout."""
    namespace = cluster.new_namespace()
    job = flights("long", workers=1, resources={"cpu": "10m"})
    job["spec"]["train"]["params"]["max_depth"] = 2
    namespace.apply(faults.endless(namespace, job))
    namespace.wait_round("long")
    yield namespace
    namespace.delete()


def pod_ids(namespace):
    return {pod["metadata"]["uid"] for pod in namespace.pods("long")}


def assert_undisturbed(namespace, pods):
    """Rounds reach the status only if the new operator still has the job's token."""
    status = namespace.wait_round("long", namespace.status("long")["progress"]["round"] + 1)
    assert status["restarts"] == 0
    assert pod_ids(namespace) == pods


@pytest.mark.exclusive
def test_upgrade_updates_the_crd_and_leaves_a_running_job_alone(cluster, install, training, tmp_path):
    newer = shutil.copytree(CHART, tmp_path / "chart")
    (crd,) = newer.glob("files/crds/*xgboostjobs.yaml")
    crd.write_text(crd.read_text().replace("name: Restarts", "name: Recoveries"))
    pods, leader, images = pod_ids(training), cluster.leader(), training.status("long")["images"]
    token = cluster.token(METRICS_TOKEN)

    install(newer, workerImages={"cpu": {"tag": "next"}}, replicas=1)

    assert cluster.token(METRICS_TOKEN) == token
    until(lambda: "RECOVERIES" in training.kubectl("get", "xgbjob"), "the new CRD to be served")
    assert cluster.leader() != leader
    assert_undisturbed(training, pods)
    assert training.status("long")["images"] == images


@pytest.mark.exclusive
def test_jobs_outlive_an_uninstall_and_a_namespaced_install_serves_only_its_own(
    cluster, install, training, namespace
):
    pods = pod_ids(training)
    faults.uninstall(cluster)
    assert cluster.get("deployment", OPERATOR) is None
    assert cluster.get("crd", CRD)
    namespace.apply(flights("elsewhere"))

    # With the key that was kept, the chart is as for Argo CD. `helm test` scrapes with that kind of token.
    install(namespaces=[training.name], replicas=1, tokenKey={"existingSecret": f"{OPERATOR}-key"})

    training.apply(flights("short", workers=1, rounds=3))
    assert "Succeeded" in cluster.helm("test", RELEASE)
    training.wait_phase("short", "Succeeded")
    assert_undisturbed(training, pods)
    assert namespace.status("elsewhere") == {}
    operator = f"system:serviceaccount:{cluster.name}:{OPERATOR}"
    assert allowed(training, operator, "create", "pods")
    assert allowed(training, operator, "watch", CRON_CRD)
    assert not allowed(namespace, operator, "create", CRD)
    assert not allowed(training, operator, "get", "secrets")
    assert not allowed(namespace, operator, "list", "pods")
