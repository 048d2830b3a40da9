"""What is left when jobs are gone, for a user with the role `edit`, under a quota and a LimitRange."""

import hashlib
import json

import pytest

from tests.cluster import faults
from tests.cluster.driver import run, until
from tests.cluster.test_cli import COMMAND, refusal, xgbjob
from xgbjob import Client
from xgbjob.cluster import download_pod

BOUNDS = {
    "type": "Container",
    "min": {"cpu": "50m", "memory": "100Mi"},
    "max": {"cpu": "800m", "memory": "900Mi"},
    "default": {"cpu": "400m", "memory": "768Mi"},
    "defaultRequest": {"cpu": "100m", "memory": "256Mi"},
    "maxLimitRequestRatio": {"cpu": "8", "memory": "3"},
}


@pytest.fixture
def user(namespace, tmp_path):
    """The namespace as its `edit` user sees it."""
    limit_range = {"metadata": {"name": "bounds"}, "spec": {"limits": [BOUNDS]}}
    namespace.apply({"apiVersion": "v1", "kind": "LimitRange"} | limit_range)
    namespace.kubectl("create", "quota", "team", "--hard", "pods=9,limits.cpu=6,limits.memory=8Gi")
    return namespace.as_user(tmp_path, "edit")


def listing(user):
    return {
        row["name"]: row for row in map(json.loads, xgbjob(user, "outputs", "--json").stdout.splitlines())
    }


def test_results_outlive_their_job_and_an_empty_claim_does_not(namespace, user, tmp_path, monkeypatch):
    small = {"resources": {"cpu": "100m", "memory": "768Mi"}}
    expiring = {"runPolicy": {"ttlSecondsAfterFinished": 0}}
    typo, pending = faults.small("typo", **small, **expiring), faults.small("pending", **small)
    typo["spec"]["data"]["label"] = "arr_dealy"
    pending["spec"]["template"] = {"spec": {"nodeSelector": {"pool": "none"}}}
    user.apply(faults.small("good", **small, **expiring), typo, pending)
    until(lambda: user.get("pvc", "pending-checkpoints"), "the claim")
    assert "the job pending, which is Pending, uses it" in refusal(user, "outputs", "delete", "pending")
    user.kubectl("delete", "xgbjob", "pending", "--cascade=foreground")
    until(lambda: not user.list("xgbjob"), "the jobs to expire")
    until(lambda: not user.list("pods") and len(user.list("pvc")) == 1, "the empty claims to go")

    (kept,) = listing(user).values()
    assert (kept["name"], kept["holds"], kept["phase"]) == ("good", "Results", None)
    model = namespace.path(kept["location"]) / "model/model.ubj"
    assert kept["sizeBytes"] > model.stat().st_size
    assert "=" in kept["score"]

    # As release 0.1.0 left it.
    user.kubectl("annotate", "pvc", "good-checkpoints", "xgbjob.dev/record-", "xgbjob.dev/reader-")
    xgbjob(user, "download", "good", tmp_path / "named")
    digest = hashlib.sha256((tmp_path / "named/model/model.ubj").read_bytes()).hexdigest()
    assert digest == json.loads((tmp_path / "named/report.json").read_text())["model"]["sha256"]
    assert listing(user)["good"] | {"time": None, "sizeBytes": None} == kept | {
        "time": None,
        "sizeBytes": None,
    }
    words = {"COMP_WORDS": f"xgbjob -n {user.name} download go", "COMP_CWORD": "4"}
    assert (
        run(*COMMAND, env=user.env | words | {"_XGBJOB_COMPLETE": "bash_complete"}).stdout == "plain,good\n"
    )

    client = Client(user.name, kubeconfig=str(user.kubeconfig))
    client.download(kept["location"], tmp_path / "located")
    assert (tmp_path / "located/model/model.ubj").read_bytes() == model.read_bytes()

    monkeypatch.setattr(download_pod, "IDLE_SECONDS", 2)
    with client.stored_files("good").open(kept["location"]):  # A client that has died deletes nothing.
        until(lambda: not user.list("pods,jobs.batch"), "the idle download pod to go")

    assert xgbjob(user, "outputs", "delete", "--older-than", "1d").stdout == ""
    assert (
        xgbjob(user, "outputs", "delete", "good").stdout == "persistentvolumeclaim/good-checkpoints deleted\n"
    )
    until(lambda: not user.list("pvc"), "the claim to go")
    assert "pvc://CLAIM/PATH" in refusal(user, "download", "good", tmp_path / "gone")
