"""The command line and the Python client, against the cluster."""

import hashlib
import json
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml

from tests.cluster.driver import TIMEOUT, flights, run, until
from tests.cluster.faults import endless
from tests.runtime.jobs import loads
from xgbjob import Client, ClusterError, JobFailed
from xgbjob_worker.output import mlflow_model

COMMAND = [sys.executable, "-m", "xgbjob"]


def xgbjob(namespace, *arguments, job=None, check=True):
    stdin = job and yaml.safe_dump(job)
    return run(*COMMAND, *arguments, "-n", namespace.name, stdin=stdin, env=namespace.env, check=check)


def refusal(namespace, *arguments, job=None):
    result = xgbjob(namespace, *arguments, job=job, check=False)
    assert result.returncode
    assert "Traceback" not in result.stderr
    return result.stderr


def loaders(logs):
    """The label of each attempt in the output of `xgbjob logs`, once for each time that it has loaded."""
    attempts = defaultdict(str)
    for line in logs.splitlines():
        attempts[line.split()[0]] += line
    return sorted(label for label, log in attempts.items() for _ in range(loads(log)))


def test_submit_watch_logs_and_download_after_the_pods_are_gone(namespace, tmp_path):
    submitted = xgbjob(namespace, "submit", "-", "--watch", job=flights(rounds=30))
    assert submitted.stdout == "xgboostjob.xgbjob.dev/flights created\n"
    assert "30/30" in submitted.stderr
    status = json.loads(xgbjob(namespace, "watch", "xgbjob/flights", "--json").stdout.splitlines()[-1])
    assert status["phase"] == "Succeeded"
    prefixes = {line.split()[0] for line in xgbjob(namespace, "logs", "flights").stdout.splitlines()}
    assert prefixes >= {"[tracker]", "[worker-0]", "[worker-1]"}

    namespace.kubectl("delete", "pods", "--all")
    assert "its pods are gone" in xgbjob(namespace, "logs", "flights", "--no-kept").stderr
    (tmp_path / "report.json").write_text("mine")
    assert "--overwrite" in refusal(namespace, "download", "flights", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]
    files = xgbjob(namespace, "download", "flights", tmp_path, "--overwrite").stdout.splitlines()
    expected = ["logs/train.log", *sorted(mlflow_model.FILES)]
    expected += ["model/model.ubj", "report.html", "report.json", "schema.json", "_SUCCESS"]
    assert files == [str(tmp_path / name) for name in expected]
    assert (
        hashlib.sha256((tmp_path / "model/model.ubj").read_bytes()).hexdigest() == status["model"]["sha256"]
    )

    namespace.path(status["model"]["uri"]).write_bytes(b"another model")
    assert "SHA-256" in refusal(namespace, "download", "flights", tmp_path / "again")
    assert list((tmp_path / "again").iterdir()) == []
    until(lambda: not namespace.list("pods"), "the download pods to go")


def test_following_logs_takes_in_a_replacement_and_ends_with_the_job(namespace, tmp_path):
    namespace.apply(endless(namespace, flights()))
    command = [*COMMAND, "-n", namespace.name, "logs", "--follow", "flights"]
    with (path := tmp_path / "log").open("w") as log:
        follower = subprocess.Popen(command, stdout=log, env=namespace.env)
    try:
        until(lambda: path.read_text().count(" of 2 holds") == 2, "both workers' logs")
        assert "still Running" in refusal(namespace, "download", "flights", tmp_path)
        namespace.kubectl("delete", "pod", "-l", "xgbjob.dev/index=1", "--wait=false")
        until(lambda: path.read_text().count("Rank 1 of 2 holds") == 2, "the replacement's log")
        namespace.patch("xgbjob", "flights", {"spec": {"runPolicy": {"activeDeadlineSeconds": 1}}})
        assert follower.wait(TIMEOUT) == 0
    finally:
        follower.kill()
    lines = path.read_text().splitlines()
    assert {line.split()[0] for line in lines} == {"[tracker]", "[worker-0]", "[worker-1]", "[worker-1.1]"}
    assert loaders(path.read_text()) == ["[worker-0]", "[worker-1.1]", "[worker-1]"]
    assert "failed (DeadlineExceeded)" in refusal(namespace, "watch", "flights")


def test_errors_say_what_to_do_next(namespace):
    job = flights(runPolicy={"suspend": True})
    assert "(dry run)" in xgbjob(namespace, "submit", "-f", "-", "--dry-run", job=job).stdout
    xgbjob(namespace, "submit", "-", job=job)
    assert "kubectl delete xgbjob flights" in refusal(namespace, "submit", "-", job=job)
    assert "did you mean flights?" in refusal(namespace, "watch", "flihgts")
    assert "xgbjob watch flights" in refusal(namespace, "watch", "flights", "--timeout", "1s")
    assert "pass --context with one of" in refusal(namespace, "logs", "flights", "--context", "absent")
    job["metadata"]["namespace"] = "elsewhere"
    assert "metadata.namespace is elsewhere" in refusal(namespace, "submit", "-", job=job)

    words = {"COMP_WORDS": f"xgbjob -n {namespace.name} logs fl", "COMP_CWORD": "4"}
    completed = run(*COMMAND, env=namespace.env | words | {"_XGBJOB_COMPLETE": "bash_complete"})
    assert completed.stdout == "plain,flights\n"


def test_the_python_client(namespace):
    client = Client(namespace.name, kubeconfig=str(namespace.kubeconfig))
    good = flights(rounds=20, workers=1, runPolicy={"suspend": True})
    good["metadata"] = {"generateName": "nightly-", "labels": {"kind": "good"}}
    bad = flights("bad", workers=1)
    bad["spec"]["data"]["label"] = "arr_dealy"
    job, failing = client.submit(good), client.submit(bad)
    assert [found.name for found in client.list("kind=good")] == [job.name]

    next(status for status in job.watch(TIMEOUT) if status.phase == "Suspended")
    assert client.resume(job.name).wait(TIMEOUT).model().num_boosted_rounds() == 20
    assert len(job.history()["validation-auc"]) == 20
    with pytest.raises(JobFailed, match="arr_dealy"):
        failing.wait(TIMEOUT)
    client.delete("bad")
    with pytest.raises(ClusterError, match="was deleted"):
        failing.refresh()
