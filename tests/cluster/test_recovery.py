"""Losing pods, and the policies that stop and reshape a job."""

import json

import pytest

from tests.cluster import faults
from tests.cluster.driver import flights, until
from tests.cluster.faults import endless, holding, names, small, wait_working


def sampled(name):
    job = flights(name, rounds=800, runPolicy={"backoffLimit": 0})
    job["spec"]["train"]["params"] |= {"subsample": 0.8, "colsample_bytree": 0.8}
    return job


def workers(status):
    return [rank["pod"] for rank in status["workers"]]


def test_no_loss_changes_the_model(cluster, namespace):
    brake = faults.brake(namespace, job := sampled("broken"), 500)
    namespace.apply(job, sampled("unbroken"))
    first = wait_working(namespace, "broken")

    namespace.kubectl("delete", "pod", workers(first)[1], "--wait=false")
    status = wait_working(namespace, "broken", restarts=1)
    assert (workers(status)[0], status["tracker"]) == (workers(first)[0], first["tracker"])

    faults.evict(namespace, workers(status)[0])
    status = wait_working(namespace, "broken", restarts=2)
    assert namespace.kubectl("logs", status["tracker"]["pod"]).count("trains on until a changeover") == 2

    # As on a node that has vanished: it neither answers nor dies, and stays in Terminating.
    stuck = workers(status)[1]
    faults.send_signal(cluster, namespace.get("pod", stuck), "SIGSTOP")
    namespace.kubectl("delete", "pod", stuck, "--grace-period=3600", "--wait=false")
    status = wait_working(namespace, "broken", restarts=3)

    namespace.kubectl("delete", "pod", status["tracker"]["pod"], "--wait=false")
    assert workers(wait_working(namespace, "broken", restarts=4)) == workers(status)
    assert namespace.get("pod", stuck)["status"]["phase"] == "Running"
    faults.send_signal(cluster, namespace.get("pod", stuck), "SIGCONT")
    brake.release()

    broken, unbroken = (namespace.wait_phase(job, "Succeeded") for job in ("broken", "unbroken"))
    assert (broken["restarts"], unbroken["restarts"]) == (4, 0)
    assert broken["model"]["sha256"] == unbroken["model"]["sha256"]
    assert broken["metrics"] == unbroken["metrics"]
    assert faults.event_reasons(namespace, "broken").count("Recovering") == 4


def test_a_long_notice_holds_up_neither_a_replacement_that_needs_the_quota_nor_a_deletion(namespace):
    quota = {"metadata": {"name": "two"}, "spec": {"hard": {"pods": 2}}}
    namespace.apply({"apiVersion": "v1", "kind": "ResourceQuota"} | quota)
    until(lambda: "used" in namespace.get("resourcequota", "two").get("status", {}), "the quota to count")
    job = endless(namespace, small("tight"))
    job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3600
    namespace.apply(job)
    before = wait_working(namespace, "tight")

    faults.evict(namespace, workers(before)[0])
    after = wait_working(namespace, "tight", restarts=1)
    assert after["resumed"]["round"] >= before["progress"]["round"]

    namespace.kubectl("delete", "xgbjob", "tight")
    until(lambda: not namespace.list("pods", "xgbjob.dev/role=worker"), "the worker to go")


def test_a_job_is_suspended_resumed_scaled_and_stopped_by_its_deadline(namespace):
    namespace.apply(endless(namespace, small("long", template=faults.with_gpus(1))))
    started = wait_working(namespace, "long")

    namespace.patch("xgbjob", "long", {"spec": {"runPolicy": {"suspend": True}}})
    suspended = namespace.wait_phase("long", "Suspended")
    assert suspended["checkpoint"]["round"] == suspended["progress"]["round"] >= started["progress"]["round"]
    assert not holding(namespace.pods("long"))

    namespace.patch("xgbjob", "long", {"spec": {"runPolicy": {"suspend": False}}})
    resumed = wait_working(namespace, "long")
    assert resumed["progress"]["round"] >= suspended["progress"]["round"]

    [service] = namespace.list("services")
    namespace.kubectl("delete", "service", service["metadata"]["name"])
    [again] = until(lambda: namespace.list("services"), "the Service to be made again")
    assert again["spec"]["clusterIP"] == service["spec"]["clusterIP"]

    for count in (2, 1):
        namespace.kubectl("scale", "xgbjob/long", f"--replicas={count}")
        scaled = namespace.wait(
            "long", lambda status, count=count: shares(status) == count, f"{count} shares"
        )
        assert scaled["replicas"] == count
        assert scaled["progress"]["round"] >= resumed["progress"]["round"]
        assert workers(scaled)[0] == workers(resumed)[0]
    assert scaled["restarts"] == 0

    namespace.patch("xgbjob", "long", {"spec": {"runPolicy": {"activeDeadlineSeconds": 1}}})
    assert namespace.wait_phase("long", "Failed")["reason"] == "DeadlineExceeded"
    until(lambda: not holding(namespace.pods("long")), "the pods to end")

    namespace.patch("xgbjob", "long", {"spec": {"runPolicy": {"ttlSecondsAfterFinished": 2}}})
    until(lambda: not namespace.list("xgbjob,pods,services"), "the job to expire")


def shares(status):
    """Among how many ranks all training rows are being boosted."""
    rows = [rank.get("rows", 0) for rank in status["workers"]]
    return "reason" not in status and all(rows) and sum(rows) == status["rows"]["train"] and len(rows)


def test_a_scaled_job_ends_with_the_trees_of_one_worker(namespace):
    scaled, alone = small("scaled", rounds=300), small("alone", rounds=300)
    for job in (scaled, alone):
        job["spec"]["train"]["params"] |= {"max_depth": 3, "subsample": 0.8, "colsample_bytree": 0.8}
    brake = faults.brake(namespace, scaled, 20)
    namespace.apply(scaled, alone)
    wait_working(namespace, "scaled")

    namespace.kubectl("scale", "xgbjob/scaled", "--replicas=2")
    namespace.wait("scaled", lambda status: shares(status) == 2, "2 shares")
    brake.release()

    scaled, alone = (namespace.wait_phase(job, "Succeeded") for job in ("scaled", "alone"))
    assert (len(scaled["workers"]), scaled["restarts"]) == (2, 0)
    assert 0 < scaled["resumed"]["round"] < 300
    assert scaled["model"]["treesSha256"] == alone["model"]["treesSha256"]


@pytest.mark.exclusive
def test_two_jobs_that_each_want_three_of_four_gpus_both_finish(namespace):
    template = faults.with_gpus(1)
    template["spec"]["schedulingGates"] = [{"name": "example.com/test"}]
    jobs, opened = ("first", "second"), set()
    namespace.apply(*(small(job, workers=3, template=template) for job in jobs))

    def open_gates(selector):
        for pod in names(namespace.list("pods", f"xgbjob.dev/role=worker{selector}")) - opened:
            namespace.attempt("patch", "pod", pod, "-p", json.dumps({"spec": {"schedulingGates": None}}))
            opened.add(pod)

    def deadlocked():
        open_gates(",xgbjob.dev/index in (0,1)")
        return [len(holding(namespace.pods(job, "worker"))) for job in jobs] == [2, 2]

    def finished():
        open_gates("")
        return all(namespace.status(job)["phase"] in ("Succeeded", "Failed") for job in jobs)

    until(deadlocked, "each job to hold two GPUs")
    for job in jobs:
        namespace.patch("xgbjob", job, {"spec": {"runPolicy": {"startupTimeoutSeconds": 5}}})
    until(finished, "both jobs to finish", timeout=500)
    assert [namespace.status(job)["phase"] for job in jobs] == ["Succeeded", "Succeeded"]
    until(lambda: any("StartupTimeout" in faults.event_reasons(namespace, job) for job in jobs), "the Event")
