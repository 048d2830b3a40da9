"""The second team's first day, in namespaces that are set up as docs/teams.md says."""

import hashlib
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.cluster.driver import ROOT, Namespace, until
from tests.cluster.faults import small
from tests.cluster.test_cli import refusal, xgbjob

ROWS, COLUMNS = 40_000, 120
OBJECTS = "all,pvc,secrets,configmaps,networkpolicies,xgbjob"


def documented(file):
    """The text of the page's YAML block of that name."""
    page = (ROOT / "docs/teams.md").read_text()
    return re.search(rf"^```yaml\n# {re.escape(file)}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[1]


def add_team(namespace, folder):
    """Applies team.yaml, and returns the namespace as a member of the team sees it."""
    group = f"'system:serviceaccounts:{namespace.name}'"
    namespace.kubectl("apply", "-f", "-", stdin=documented("team.yaml").replace("risk", group))
    until(lambda: namespace.get("quota", "team").get("status", {}).get("used"), "the quota to count")
    return namespace.as_user(folder)


@pytest.fixture
def first_team(cluster, tmp_path):
    namespace = cluster.new_namespace()
    yield add_team(namespace, tmp_path)
    namespace.delete()


def write_customers(path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 1000, (ROWS, COLUMNS))).add_prefix("x")
    churned = rows["x0"] + rng.normal(0, 200, ROWS) > 700
    rows.assign(churned=churned).to_csv(path, index=False)
    return rows, churned


def objects(user):
    return set(user.kubectl("get", OBJECTS, "-o", "name").split())


def test_a_second_teams_first_day(first_team, namespace, tmp_path):
    first_team.apply(small("churn"))
    user = add_team(namespace, tmp_path)
    until(lambda: user.get("configmap", "kube-root-ca.crt"), "the namespace's own objects")
    at_first = objects(user)
    rows, churned = write_customers(tmp_path / "churn.csv")
    (manifest := tmp_path / "churn.yaml").write_text(documented("churn.yaml"))
    (typo := tmp_path / "typo.yaml").write_text(
        manifest.read_text().replace("name: churn", "name: typo").replace("churned", "chruned")
    )

    assert "did you mean 'churned'" in refusal(user, "submit", typo, "--watch")
    assert "OOMKilled" in refusal(user, "submit", manifest, "--watch")
    assert "OOMKilled" in user.kubectl("get", "xgbjob", "churn")
    advice = re.search(r"xgbjob (retry churn .*--memory \d+[MG]i)", user.status("churn")["message"])[1]
    xgbjob(user, *shlex.split(advice), "--watch")
    status = user.status("churn")
    assert user.get("pvc", "churn-checkpoints")["metadata"]["labels"]["cost-centre"] == "risk"

    user.kubectl("delete", "xgbjob", "churn", "typo")
    xgbjob(user, "download", "churn", tmp_path / "out")
    model = tmp_path / "out/model/model.ubj"
    assert hashlib.sha256(model.read_bytes()).hexdigest() == status["model"]["sha256"]
    assert np.mean((xgboost.Booster(model_file=model).inplace_predict(rows) > 0.5) == churned) > 0.9

    kept = {"persistentvolumeclaim/churn-checkpoints"}
    until(lambda: objects(user) - at_first == kept, "all but the model's claim to go")
    stored = namespace.path("pvc://churn-checkpoints").rglob("*")
    assert sum(path.stat().st_size for path in stored) < (tmp_path / "churn.csv").stat().st_size / 10
    assert json.loads(xgbjob(user, "outputs", "--json").stdout)["holds"] == "Results"
    xgbjob(user, "outputs", "delete", "churn")
    until(lambda: objects(user) == at_first, "the claim to go")

    theirs = first_team.wait_phase("churn", "Succeeded")
    assert theirs["model"]["sha256"] != status["model"]["sha256"]
    assert json.loads(xgbjob(first_team, "outputs", "--json").stdout)["holds"] == "Results"
    assert "forbidden" in refusal(Namespace(user.kubeconfig, first_team.name), "outputs").lower()
