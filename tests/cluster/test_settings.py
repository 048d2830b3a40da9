"""A platform team changes the chart under running jobs: a new token key, defaults, and assigned ids."""

import json
import secrets
import sys

import pytest
import yaml

from tests.cluster import faults
from tests.cluster.driver import RELEASE, ROOT, run
from xgbjob import Executor

ASSIGNED = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}
"""As OpenShift would add them to every pod. Here the defaults stand in for it."""
TEMPLATE = {"spec": {"securityContext": ASSIGNED}}
DEFAULTS = {
    "template": TEMPLATE,
    "trackerTemplate": TEMPLATE,
    "env": [{"name": "REGION", "value": "north"}],
    "runPolicy": {"backoffLimit": 0},
}


@pytest.fixture
def upgrade(cluster):
    """Upgrades the release to a new key and further values, until the test ends."""
    original = json.loads(cluster.helm("get", "values", RELEASE, "-o", "json"))
    cluster.kubectl("create", "secret", "generic", "new-key", f"--from-literal=key={secrets.token_hex(16)}")
    new_key = {"tokenKey": {"existingSecret": "new-key"}, "replicas": 1}
    try:
        yield lambda **values: faults.install(cluster, values=original | new_key | values)
    finally:
        cluster.kubectl("delete", "secret", "new-key")
        faults.install(cluster, values=original)


def whoami():
    import getpass
    import os
    from pathlib import Path

    (Path.home() / ".cache").mkdir(exist_ok=True)
    Path("notes").touch()
    return os.getuid(), os.getgid(), getpass.getuser(), os.environ["REGION"]


@pytest.mark.exclusive
def test_running_jobs_outlast_a_new_key_and_new_jobs_run_under_an_assigned_id(
    cluster, upgrade, session, tmp_path
):
    namespace = session
    running = faults.small("running", rounds=400, runPolicy={"backoffLimit": 0})
    running["spec"]["train"]["params"]["max_depth"] = 2
    fresh = json.loads(json.dumps(running)) | {"metadata": {"name": "fresh"}}
    brake = faults.brake(namespace, running, 5)
    namespace.apply(running)
    faults.wait_working(namespace, "running")
    as_released = json.dumps({"status": {"ledger": {"keyId": None}}})  # So that only its tracker can tell.
    namespace.kubectl("patch", "xgbjob", "running", "--subresource=status", "--type=merge", "-p", as_released)

    upgrade(clusterAssignsIds=True, podSecurityContext=ASSIGNED, jobs={"defaults": DEFAULTS})

    namespace.wait("running", lambda status: status["restarts"], "new pods")
    brake.release()
    code, script = yaml.safe_load_all((ROOT / "examples/sagemaker.yaml").read_text())
    script["spec"]["workers"] = 1
    namespace.apply(fresh, code, script)
    with Executor() as pool:
        assert pool.submit(whoami).result() == (1000680000, 0, "xgbjob", "north")
    assert "Succeeded" in cluster.helm("test", RELEASE)
    renewed, new, _ = (
        namespace.wait_phase(name, "Succeeded") for name in ("running", "fresh", script["metadata"]["name"])
    )
    assert (renewed["restarts"], "defaults" in renewed, new["defaults"]) == (1, False, DEFAULTS)
    assert any("TokenKeyChanged" in event["message"] for event in namespace.list("events"))
    run(sys.executable, "-m", "xgbjob", "download", "fresh", tmp_path / "fresh")
    assert namespace.path(new["model"]["uri"]).stat().st_uid == ASSIGNED["runAsUser"]
    model = (tmp_path / "fresh/model/model.ubj").read_bytes()
    assert model == namespace.path(renewed["model"]["uri"]).read_bytes()


def test_the_operator_does_not_start_with_a_default_template_that_the_api_server_refuses(namespace, tmp_path):
    (tmp_path / "key").write_text(secrets.token_hex(16))
    options = ["-n", namespace.name, "--key-file", tmp_path / "key", "--address=127.0.0.1", "--port=0"]
    defaults = json.dumps({"trackerTemplate": {"spec": {"nodeSelecter": {"pool": "steady"}}}})
    command = [sys.executable, "-m", "xgbjob_operator.main", *options, "--job-defaults-file=-"]
    result = run(*command, stdin=defaults, env=namespace.env, check=False)
    assert result.returncode == 1
    assert "jobs.defaults gives an invalid tracker" in result.stderr
    assert "spec.nodeSelecter" in result.stderr
