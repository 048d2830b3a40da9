"""The operator, its leader and the API server go away, and jobs do not notice."""

import base64
import contextlib
import json
import subprocess
import sys

import pytest

from tests.cluster import faults
from tests.cluster.driver import OPERATOR, until
from tests.cluster.faults import endless, samples, small, wait_working

pytestmark = pytest.mark.exclusive


def leads(cluster, pod):
    return samples(cluster.metrics(pod), "xgbjob_operator_leader")[0].value == 1


def writes(cluster, pod):
    requests = samples(cluster.metrics(pod), "xgbjob_operator_api_requests_total")
    return sum(
        each.value
        for each in requests
        if each.labels["resource"] in ("pods", "events") and each.labels["method"] != "GET"
    )


def test_a_standby_takes_over_and_a_frozen_leader_wakes_up_without_writing(cluster, namespace):
    with faults.replicas(cluster, 2):
        namespace.apply(small("idle", resources={"cpu": 1000}))
        namespace.wait("idle", lambda status: status.get("reason") == "Unschedulable")
        until(lambda: "Unschedulable" in faults.event_reasons(namespace, "idle"))
        old = cluster.leader()
        written = writes(cluster, old)
        faults.send_signal(cluster, cluster.get("pod", old), "SIGSTOP")
        try:
            namespace.kubectl("delete", "pods", "-l", "xgbjob.dev/role=worker")
            namespace.wait(
                "idle", lambda status: status["restarts"] == 1, "the standby to replace the worker"
            )
        finally:
            faults.send_signal(cluster, cluster.get("pod", old), "SIGCONT")

        until(lambda: not leads(cluster, old), "the old leader to stand down")
        assert cluster.leader() != old
        assert leads(cluster, cluster.leader())
        assert writes(cluster, old) <= written
        assert not samples(cluster.metrics(old), "xgbjob_job_phase")


def test_the_operator_and_a_job_ride_out_a_restart_of_the_api_server(cluster, namespace):
    def lives():
        pods = faults.operator_pods(cluster)
        return {pod["metadata"]["uid"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}

    namespace.apply(endless(namespace, small("long")))
    before, operators = wait_working(namespace, "long"), lives()
    cluster.control("restart-api", 11)  # Longer than a leader goes on without renewing its Lease.

    after = namespace.wait_round("long", namespace.status("long")["progress"]["round"] + 1)
    assert (after["restarts"], after["workers"]) == (0, before["workers"])
    namespace.kubectl("delete", "pod", after["workers"][0]["pod"], "--wait=false")
    wait_working(namespace, "long", restarts=1)
    assert lives() == operators


@contextlib.contextmanager
def operator_outside(cluster, namespace, folder):
    """An operator on this machine, for one namespace, with the chart's key."""
    volumes = cluster.get("deployment", OPERATOR)["spec"]["template"]["spec"]["volumes"]
    key = cluster.get("secret", volumes[0]["secret"]["secretName"])["data"]["key"]
    (folder / "key").write_bytes(base64.b64decode(key))
    options = f"-n {namespace.name} --cpu-image {faults.worker_image(cluster)} --log-format json"
    command = [sys.executable, "-m", "xgbjob_operator.main", *options.split(), "--key-file", folder / "key"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*command, "--address=127.0.0.1", "--port=0"], env=cluster.env, stderr=log
        ) as process,
    ):
        try:
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_job_ends_while_no_operator_runs(cluster, namespace, tmp_path):
    elsewhere = cluster.new_namespace()
    try:
        with faults.replicas(cluster, 0):
            elsewhere.apply(small("unserved", runPolicy={"suspend": True}))
            brake = faults.brake(namespace, job := small("alone", rounds=300), 100)
            namespace.apply(job)
            with operator_outside(cluster, namespace, tmp_path):
                output = wait_working(namespace, "alone")["output"]
            brake.release()
            until(namespace.path(f"{output}/_SUCCESS").exists, "the job to end")
            until(lambda: not faults.holding(namespace.pods("alone", "worker")), "the worker to leave")
            assert namespace.status("alone")["phase"] == "Running"
            assert elsewhere.status("unserved") == {}
        status = namespace.wait_phase("alone", "Succeeded")
    finally:
        elsewhere.delete()

    assert (status["restarts"], status["progress"]["round"]) == (0, 300)
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert {"job": "alone", "namespace": namespace.name, "phase": "Running"}.items() <= lines[-1].items()
