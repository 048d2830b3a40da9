"""Two parties in pods and one outside, which reaches the job through node ports."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.cluster import faults
from tests.cluster.driver import ROOT, TIMEOUT, run, until
from tests.runtime import parties
from tests.runtime.jobs import manifest, round_of

NODE = "10.244.0.1"
"""Inside the test cluster's own network."""
PINNED_PYTHON = Path(os.environ.get("XGBJOB_TEST_FEDERATED_PYTHON", ROOT / ".venv/oldest/bin/python"))


def test_a_job_with_an_outside_party_loses_a_pod(cluster, namespace, tmp_path, monkeypatch):
    if not PINNED_PYTHON.exists():
        pytest.skip("the outside party needs XGBoost 3.2.0: run `make test-cluster`")
    cluster.control("enter", "true")
    monkeypatch.setenv("CLUSTER_STATE", cluster.env["CLUSTER_STATE"])
    table = parties.customers()
    namespace.make_claim("rows")
    namespace.make_claim("bank")
    namespace.kubectl("create", "serviceaccount", "bank")
    bank, shop, _ = parties.by_columns(namespace.path("pvc://rows"), table)
    parties.by_columns(tmp_path, table)
    bank["data"]["train"], shop["data"]["train"] = "pvc://rows/bank.csv", "pvc://rows/shop.csv"
    bank |= {"output": "pvc://bank/results", "serviceAccountName": "bank"}
    spec = parties.vertical([bank, {"name": "telco", "external": True, "data": {}}, shop], rounds=120)
    spec["federated"]["expose"] = {"type": "NodePort", "names": [NODE], "port": 30070}
    job = manifest(spec | {"output": "pvc://rows/results/{name}"}, "churn")
    brake = faults.brake(namespace, job, 40)
    namespace.apply(job)

    def states(status):
        return [party["state"] for party in status.get("parties", [])]

    awaiting = (["Joined", "Awaited", "Joined"], "AwaitingParties")
    waiting = namespace.wait("churn", lambda status: (states(status), status.get("reason")) == awaiting)
    assert waiting["phase"] == "Pending"
    pods = {pod["metadata"]["labels"]["xgbjob.dev/party"]: pod for pod in namespace.pods("churn", "worker")}
    assert sorted(pods) == ["bank", "shop"]
    shop_pod = pods["shop"]["metadata"]["name"]
    visible = namespace.kubectl("exec", shop_pod, "--", "sh", "-c", "echo /mnt/xgbjob/*/* /var/run/xgbjob*/*")
    keys = [f"/var/run/xgbjob-keys/{file}" for file in ("ca.crt", "tls.crt", "tls.key")]
    assert visible.split() == ["/mnt/xgbjob/rows/shop.csv", *keys]
    tracker = namespace.pods("churn", "tracker")[0]["metadata"]["name"]
    visible = namespace.kubectl("exec", tracker, "--", "sh", "-c", "echo /mnt/xgbjob/rows/*")
    assert visible.split() == ["/mnt/xgbjob/rows/results"]

    invitation = tmp_path / "telco.invitation"
    invite = ["party", "invite", "churn", "telco", "-n", namespace.name, "-o", invitation]
    run(sys.executable, "-m", "xgbjob", *invite, env=namespace.env)
    python = [ROOT / "hack/cluster", "enter", PINNED_PYTHON]
    with parties.join(
        invitation, tmp_path / "telco.csv", "--output", tmp_path / "copy", python=python
    ) as telco:
        try:
            namespace.wait_round("churn", 2)
            namespace.kubectl("delete", "pod", shop_pod, "--wait=false")
            namespace.wait("churn", lambda status: status["restarts"], "the loss")
            brake.release()
            done = namespace.wait_phase("churn", "Succeeded")
            words = telco.communicate(timeout=TIMEOUT)[1]
        finally:
            if telco.poll() is None:
                os.killpg(telco.pid, signal.SIGKILL)
                print(telco.communicate()[1])

    assert telco.returncode == 0, words
    assert (done["restarts"], round_of(done)) == (1, 120)
    model = namespace.path(done["model"]["uri"]).read_bytes()
    assert (tmp_path / "copy/model/model.ubj").read_bytes() == model
    assert namespace.path("pvc://bank/results/model/model.ubj").read_bytes() == model
    pooled = parties.central(tmp_path, table, spec)
    pooled["data"] |= {"drop": None, "features": ["age", "income", "calls", "city", "debt"]}
    (tmp_path / "pooled.json").write_text(json.dumps(manifest(pooled)))
    places = ["--output", tmp_path / "pooled", "--checkpoint-dir", tmp_path / "checkpoints"]
    run(PINNED_PYTHON, "-m", "xgbjob", "run", tmp_path / "pooled.json", *places)
    assert (tmp_path / "pooled/model/model.ubj").read_bytes() == model
    namespace.kubectl("delete", "xgbjob", "churn")
    until(lambda: not namespace.list("secrets", "xgbjob.dev/job=churn"), "the keys to go with the job")
