"""`xgbjob logs` finds the lines of pods that are gone, and the report says why they went."""

import json

from tests.cluster import faults
from tests.cluster.driver import flights, until
from tests.cluster.faults import wait_working
from tests.cluster.test_cli import loaders, xgbjob


def test_replaced_pods_are_in_the_logs_while_the_job_runs_and_after_it_is_deleted(namespace, tmp_path):
    def logs(*options):
        return xgbjob(namespace, "logs", "flights", *options)

    def labels_of(text, lines):
        return sorted(line.split()[0] for line in lines.splitlines() if text in line)

    brake = faults.brake(namespace, job := flights(rounds=300), 5)
    namespace.apply(job)
    as_viewer = "--kubeconfig", namespace.as_user(tmp_path, "view").kubeconfig
    faults.evict(namespace, evicted := wait_working(namespace, "flights")["workers"][1]["pod"])
    status = wait_working(namespace, "flights", restarts=1)
    until(lambda: not namespace.get("pod", evicted), "the evicted pod to go")
    loaded = ["[worker-0]", "[worker-1.1]", "[worker-1]"]
    until(lambda: loaders(logs().stdout) == loaded, "the evicted pod's lines")

    partial = logs(*as_viewer)
    assert loaders(partial.stdout) == loaded[:2]
    assert labels_of("--- Evicted", partial.stdout) == ["[worker-1]"]
    assert "the role edit" in partial.stderr

    namespace.kubectl("delete", "pod", status["tracker"]["pod"], "--wait=false")
    wait_working(namespace, "flights", restarts=2)
    brake.release()
    report = namespace.path(namespace.wait_phase("flights", "Succeeded")["output"]) / "report.json"
    causes = [cause for each in json.loads(report.read_text())["recoveries"] for cause in each["causes"]]
    assert [(cause["replica"], cause["reason"]) for cause in causes] == [
        ("worker-1", "Evicted"),
        ("tracker", "Deleted"),
    ]

    namespace.kubectl("delete", "xgbjob", "flights")
    kept = logs().stdout
    assert loaders(kept) == loaded
    assert labels_of("Generation 1 starts", kept) == ["[tracker.1]", "[tracker]"]


def test_a_fatal_loss_is_kept_like_those_of_replaced_pods(cluster, namespace):
    namespace.apply(faults.endless(namespace, flights(workers=1, runPolicy={"backoffLimit": 0})))
    (worker,) = wait_working(namespace, "flights")["workers"]
    faults.send_signal(cluster, namespace.get("pod", worker["pod"]), "SIGKILL")
    output = namespace.path(namespace.wait_phase("flights", "Failed")["output"])

    def kept():
        return "".join(path.read_text() for path in (output.parents[1] / ".jobs/logs").glob("*.log"))

    until(lambda: "worker-0.0 --- Crashed: worker-0 was killed by SIGKILL" in kept(), "the cause to be kept")
    assert kept().count("worker-0.0 ") > 1
    assert not (output / "logs").exists()
