"""An example of each convention, and a script in an image that holds nothing of ours."""

import pickle
import sys

import pytest
import xgboost
import yaml

from tests.cluster.driver import ROOT, run, until
from tests.runtime.jobs import manifest

KUBEFLOW_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: xgboostjobs.kubeflow.org}
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: XGBoostJob, plural: xgboostjobs, singular: xgboostjob}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
"""


def example(name):
    return list(yaml.safe_load_all((ROOT / f"examples/{name}.yaml").read_text()))


def xgbjob(namespace, *arguments, stdin=None):
    return run(
        sys.executable, "-m", "xgbjob", "-n", namespace.name, *arguments, stdin=stdin, env=namespace.env
    ).stdout


@pytest.fixture
def kubeflows_crd(cluster):
    """A cluster that has the real one keeps it."""
    if cluster.get("crd", "xgboostjobs.kubeflow.org"):
        yield
        return
    cluster.kubectl("create", "-f", "-", stdin=KUBEFLOW_CRD)
    yield
    cluster.kubectl("delete", "crd", "xgboostjobs.kubeflow.org", "--wait=false")


@pytest.mark.usefixtures("kubeflows_crd")
@pytest.mark.exclusive
def test_the_xgboost_and_kubeflow_examples_run_beside_kubeflows_crd(namespace):
    xgbjob(namespace, "submit", ROOT / "examples/script.yaml")
    namespace.apply(*example("kubeflow"))
    for name, rounds in (("delays", 50), ("ranks", 20)):
        status = namespace.wait_phase(name, "Succeeded")
        assert (
            xgboost.Booster(model_file=namespace.path(status["model"]["uri"])).num_boosted_rounds() == rounds
        )
        assert (status["progress"]["round"], status["restarts"]) == (rounds, 0)
    assert "[worker-0] [49]\ttrain-logloss:" in xgbjob(namespace, "logs", "delays")


def test_the_sagemaker_example_loses_a_pod_and_ends_with_its_rounds(cluster, namespace):
    code, job = example("sagemaker")
    hold = """
import socket, time, xgboost
print("hosts", {host: socket.gethostbyname(host) for host in json.loads(os.environ["SM_HOSTS"])})
class Hold(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if model.num_boosted_rounds() == 20:
            time.sleep(600)
def fit("""
    text = code["data"]["lateness.py"].replace("def fit(", hold)
    code["data"]["lateness.py"] = text.replace(
        '"dtrain": dtrain,\n', '"dtrain": dtrain, "callbacks": [Hold()],\n'
    )
    job["spec"]["script"]["hyperparameters"]["num_round"] = 40
    namespace.apply(code, job)
    namespace.wait_round("lateness", 20)
    saved = namespace.wait("lateness", lambda status: "checkpoint" in status)["checkpoint"]["uri"]
    until(namespace.path(f"{saved}/xgboost-checkpoint.19").exists, "the checkpoint of that round")
    master = namespace.status("lateness")["workers"][0]["pod"]
    namespace.kubectl("delete", "pod", master, "--wait=false")
    namespace.wait("lateness", lambda status: status["restarts"], "the loss")

    status = namespace.wait_phase("lateness", "Succeeded")
    model = namespace.path(f"{status['output']}/model/xgboost-model")
    assert (pickle.loads(model.read_bytes()).num_boosted_rounds(), status["restarts"]) == (40, 1)
    logs = xgbjob(namespace, "logs", "lateness")
    assert "[worker-0.1] Round 20 of 40" in logs
    assert "algo-3 has no training data" in logs
    addresses = {pod["metadata"]["name"]: pod["status"].get("podIP") for pod in namespace.pods("lateness")}
    assert f"'algo-1': '{addresses[status['workers'][0]['pod']]}'" in logs
    series = f'dataset="validation",metric="logloss",name="lateness",namespace="{namespace.name}"'
    until(lambda: series in cluster.metrics(), "the script's metric")


def test_a_root_shell_in_another_image_gets_no_token_and_fails_with_its_own_words(cluster, namespace):
    namespace.kubectl(
        "label", "--overwrite", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline"
    )
    image = cluster.list("deployment")[0]["spec"]["template"]["spec"]["containers"][0]["image"]
    program = """
    python -c 'import xgboost' 2>/dev/null && exit 1
    [ ! -e /var/run/xgbjob ] && ! env | grep -qi token || exit 2
    if [ ! -e /opt/ml/checkpoints/private ]; then
      umask 077; echo kept >/opt/ml/checkpoints/private; kill -9 $$
    fi
    echo "$(id -u) $(cat /opt/ml/checkpoints/private) $1"; exit 7"""
    root = {"name": "worker", "securityContext": {"runAsUser": 0, "runAsNonRoot": False}}
    spec = {
        "image": image,
        "template": {"spec": {"containers": [root]}},
        "script": {"command": ["sh", "-c", program, "sh", "$(HOME) `id`"]},
    }
    namespace.apply(example("script")[1] | {"metadata": {"name": "shell"}, "spec": spec})
    status = namespace.wait_phase("shell", "Failed")
    assert (status["reason"], status["restarts"]) == ("ScriptFailed", 1)
    assert status["message"] == "The script exited with code 7 on rank 0 (worker-0): 0 kept $(HOME) `id`"


def test_only_a_script_finds_scikit_learn_in_the_default_image(namespace):
    program = """
import os, subprocess, sys
import xgboost
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score

scores = cross_val_score(xgboost.XGBClassifier(n_estimators=3), *make_classification(random_state=0), cv=2)
assert min(scores) > 0.5, scores
assert sys.path[-1] == os.environ["XGBJOB_PACKAGES"], sys.path
assert subprocess.run([sys.executable, "-Ec", "import sklearn"], capture_output=True).returncode
"""
    namespace.apply(manifest({"script": {"command": ["python", "-c", program]}}, "folds"))
    namespace.wait_phase("folds", "Succeeded")
