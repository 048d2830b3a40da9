"""A failed job is mended in place."""

import json

from tests.cluster.driver import TIMEOUT
from tests.cluster.faults import brake, small
from tests.cluster.test_cli import refusal, xgbjob


def test_a_failed_job_goes_on_each_way_and_ends_with_the_unbroken_runs_model(namespace):
    def outcome():
        namespace.kubectl("wait", "xgbjob/mended", "--for=condition=Finished", f"--timeout={TIMEOUT}s")
        return namespace.status("mended")

    def patch(**spec):
        changes = json.dumps({"spec": spec})
        return namespace.attempt("patch", "xgbjob", "mended", "--type=merge", "-p", changes).stderr

    job = small("mended", rounds=400, resources={"memory": "30Mi"}, checkpoint={"everyRounds": 5})
    slow = brake(namespace, job, round=6)
    namespace.apply(job, small("unbroken", rounds=400))
    assert outcome()["reason"] == "OOMKilled"

    assert "raise runPolicy.retry in the same edit" in patch(resources={"memory": "1Gi"})
    assert patch(resources={"memory": "1Gi"}, runPolicy={"retry": 1}) == ""
    namespace.kubectl("wait", "xgbjob/mended", "--for=condition=Failed=false", f"--timeout={TIMEOUT}s")
    namespace.wait("mended", lambda status: "checkpoint" in status, "a checkpoint")
    assert "only a failed job" in refusal(namespace, "retry", "mended")
    patch(runPolicy={"activeDeadlineSeconds": 1})
    assert outcome()["reason"] == "DeadlineExceeded"

    patch(runPolicy={"suspend": True})
    assert patch(resources={"memory": "900Mi"}, runPolicy={"suspend": False}) == ""
    assert outcome()["ledger"]["retries"] == 2

    patch(runPolicy={"activeDeadlineSeconds": None})
    slow.release()
    xgbjob(namespace, "retry", "mended", "--memory", "800Mi", "--tracker-memory", "700Mi", "--watch")
    status = outcome()
    assert status["model"]["sha256"] == namespace.wait_phase("unbroken", "Succeeded")["model"]["sha256"]
    events = [each["message"] for each in namespace.list("events") if each["reason"] == "Resumed"]
    assert events.count(f"resumed from round {status['resumed']['round']}") >= 1
    assert status["resumed"]["round"] >= 5
    assert patch(runPolicy={"retry": 9}).count("only a failed job can be retried") == 1


def test_the_command_in_an_out_of_memory_message_finishes_the_job(namespace):
    job = small("hungry", rounds=3, resources={"memory": "150Mi"})
    job["spec"]["train"]["params"] |= {"max_depth": 12, "max_bin": 2048, "min_child_weight": 1}
    namespace.apply(job)
    message = namespace.wait_phase("hungry", "Failed")["message"]
    assert "went over its memory limit of 150Mi while training round" in message
    xgbjob(namespace, *message.partition("Try: xgbjob ")[2].split(), "--watch")
    assert namespace.status("hungry")["phase"] == "Succeeded"
