"""What a spot cluster does to a job, on three real nodes with Kubernetes' default timeouts."""

import functools

import pytest

from tests.cluster import faults
from tests.cluster.driver import until
from tests.cluster.faults import names, wait_working
from tests.cluster.nodes import (
    SpotNodes,
    on_spot,
    placement,
    sampled,
    spread,
    tracker_on_disk,
    wait_reason,
    wait_recovered,
)
from tests.runtime.jobs import loads

pytestmark = pytest.mark.nodes

IMPATIENT = {"stallTimeoutSeconds": 30}


@pytest.fixture
def spot(cluster):
    """Ask for it before `namespace`, so that the jobs go before their nodes."""
    with SpotNodes(cluster) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def unbroken(cluster):
    """The model of a run on so many workers that nothing disturbs."""
    namespace = cluster.new_namespace()

    @functools.cache
    def model(workers):
        namespace.apply(sampled(name := f"unbroken-{workers}", workers, template=on_spot(prefer="node-2")))
        status = namespace.wait_phase(name, "Succeeded")
        assert status["restarts"] == 0
        return status["model"]

    yield model
    namespace.delete()


def start(namespace, *jobs):
    """Applies the jobs, which cannot end until the result is released."""
    brake, *_ = [faults.brake(namespace, job, 5) for job in jobs]
    namespace.apply(*jobs)
    return brake


def final_model(namespace, job):
    return namespace.wait_phase(job, "Succeeded")["model"]


def has_kept_its_rows(namespace, pod):
    return loads(namespace.kubectl("logs", pod)) == 1


def test_a_drained_job_waits_for_a_new_node_and_trains_on_through_the_next_drain(spot, namespace, unbroken):
    spot.add("node-2")
    job = sampled("drained", template=on_spot(), **tracker_on_disk(namespace, "node-2"))
    brake = start(namespace, job)
    first = wait_working(namespace, "drained")

    spot.drain("node-2")
    wait_reason(namespace, "drained", "Unschedulable")
    spot.add("node-3")
    second = wait_recovered(namespace, "drained", first)
    assert set(placement(namespace, second).values()) == {"node-3"}
    assert second["resumed"]["round"] >= first["progress"]["round"]
    assert namespace.kubectl("exec", second["workers"][0]["pod"], "--", "id", "-u") == "65532\n"

    namespace.kubectl("uncordon", "node-2")
    spot.drain("node-3", "--pod-selector=xgbjob.dev/role=worker")
    third = wait_recovered(namespace, "drained", second)
    assert list(placement(namespace, third).values()) == ["node-3", "node-2", "node-2"]
    assert "trains on until a changeover" in namespace.kubectl("logs", third["tracker"]["pod"])

    brake.release()
    assert final_model(namespace, "drained")["sha256"] == unbroken(2)["sha256"]


def test_a_node_dies_with_a_worker_a_pod_that_is_starting_and_a_tracker_that_holds_its_disk(
    spot, namespace, unbroken
):
    spot.add("node-2", "node-3")
    late = sampled("late", 1, template=on_spot(prefer="node-3"))
    late["spec"]["envFrom"] = [{"configMapRef": {"name": "late"}}]
    namespace.apply(late)
    held = sampled("held", template=on_spot(prefer="node-2"), **tracker_on_disk(namespace, "node-3"))
    brake = start(namespace, sampled("halved", template=spread()), held)
    before = {job: wait_working(namespace, job) for job in ("halved", "held")}
    halved, held = (placement(namespace, status) for status in before.values())
    assert sorted(halved.values()) == ["node-1", "node-2", "node-3"]
    assert list(held.values()) == ["node-3", "node-2", "node-2"]
    assert [pod["spec"]["nodeName"] for pod in namespace.pods("late", "worker")] == ["node-3"]

    spot.kill("node-3")
    namespace.kubectl("create", "configmap", "late")

    now = placement(namespace, wait_recovered(namespace, "halved", before["halved"]))
    [stuck], [_, survivor] = halved.keys() - now.keys(), [pod for pod in halved if pod in now]
    assert halved[stuck] == "node-3"
    assert "deletionTimestamp" in namespace.get("pod", stuck)["metadata"]
    assert has_kept_its_rows(namespace, survivor)

    # Kubernetes' own 300 s for a pod on a dead node would outlast this wait.
    late = namespace.wait("late", lambda status: status["restarts"] == 1, "a replacement", timeout=200)
    assert late["ledger"]["losses"][0]["reason"] == "NodeLost"

    waiting = wait_reason(namespace, "held", "FailedAttachVolume")
    assert "Multi-Attach" in waiting["message"]
    assert "node.kubernetes.io/out-of-service" in waiting["message"]
    spot.put_out_of_service("node-3")
    _, *workers = placement(namespace, wait_recovered(namespace, "held", before["held"]))
    assert workers == list(held)[1:]
    assert all(has_kept_its_rows(namespace, pod) for pod in workers)

    brake.release()
    assert {final_model(namespace, job)["sha256"] for job in before} == {unbroken(2)["sha256"]}
    assert final_model(namespace, "late")["treesSha256"] == unbroken(2)["treesSha256"]


def test_a_cut_between_two_nodes_moves_the_smaller_side_though_both_stay_ready(spot, namespace, unbroken):
    spot.add("node-2", "node-3")
    brake = start(namespace, sampled("cut", 3, template=spread(), runPolicy=IMPATIENT))
    before = placement(namespace, first := wait_working(namespace, "cut"))
    smaller, larger = sorted(("node-2", "node-3"), key=list(before.values()).count)

    spot.cut("node-2", "node-3")
    after = placement(namespace, status := wait_recovered(namespace, "cut", first))

    assert [before[pod] for pod in before.keys() - after.keys()] == [smaller]
    assert list(after.values()) == ["node-1", larger, larger, larger]
    [loss] = status["ledger"]["losses"]
    assert (loss["node"], "is cut off" in loss["message"]) == (smaller, True)
    brake.release()
    assert final_model(namespace, "cut")["sha256"] == unbroken(3)["sha256"]


def test_pods_that_were_given_up_for_lost_run_on_and_come_back_and_do_no_harm(spot, namespace, unbroken):
    """Their node is cut off from the API server alone, so the other worker still reaches the old tracker."""
    spot.add("node-2", "node-3")
    tracker = on_spot(prefer="node-3", worker=False)
    job = sampled("split", template=spread(), trackerTemplate=tracker, runPolicy=IMPATIENT)
    brake = start(namespace, job)
    before = placement(namespace, first := wait_working(namespace, "split"))
    lost = [namespace.get("pod", pod) for pod, node in before.items() if node == "node-3"]
    [survivor] = before.keys() - names(lost)

    spot.cut("node-3", "node-1")
    after = placement(namespace, second := wait_recovered(namespace, "split", first))
    assert (set(after.values()), before.keys() & after.keys()) == ({"node-2"}, {survivor})
    assert has_kept_its_rows(namespace, survivor)
    assert all(map(spot.runs, lost))

    spot.mend("node-3")
    until(lambda: names(namespace.pods("split")) == after.keys(), "the old pods to go")
    brake.release()
    ended = namespace.wait_phase("split", "Succeeded")
    assert (ended["restarts"], ended["model"]["sha256"]) == (second["restarts"], unbroken(2)["sha256"])


def test_an_elastic_job_goes_on_without_a_dead_node_and_grows_when_it_comes_back(spot, namespace, unbroken):
    def wait_size(size):
        def trains(status):
            return (status["phase"], status.get("activeWorkers")) == ("Running", size)

        resized = namespace.wait("elastic", trains, f"{size} workers")
        return namespace.wait_round("elastic", resized.get("progress", {}).get("round", 0) + 2)

    spot.add("node-2", "node-3")
    job = sampled("elastic", 4, minWorkers=2, template=on_spot(gpus=1), runPolicy=IMPATIENT)
    brake = start(namespace, job)
    wait_size(4)

    spot.kill("node-3")
    assert wait_size(2)["activeWorkers"] == 2

    spot.add("node-3")
    assert wait_size(4)["activeWorkers"] == 4
    brake.release()
    assert final_model(namespace, "elastic")["treesSha256"] == unbroken(1)["treesSha256"]
