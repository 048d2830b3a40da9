"""The real reconciler against a model of Kueue, with kubelets that live or die."""

import contextlib
import random
from datetime import timedelta

import pytest

from tests.unit.operator.api_server import run_async, serving
from tests.unit.operator.builders import RUNNING, built, conditions, containers, ended, job
from tests.unit.operator.kueue_model import Kueue, is_deleted, is_gated, is_terminal, name, phase
from tests.unit.operator.test_reconcile import Operator
from xgbjob_api.job import QUEUE_LABEL
from xgbjob_operator.kube.controller import StaleError
from xgbjob_operator.scheduling import workloads

SILENT = conditions(Ready={"status": "False"}, ContainersReady={})
"""What the node controller makes of a pod whose kubelet has stopped answering."""
OVERDUE = timedelta(minutes=-1)
SUSPEND, RESUME = ({"spec": {"runPolicy": {"suspend": value}}} for value in (True, False))


class Cluster:
    """A queued job. Its tracker never gets a node, so that no step waits for an answer or a checkpoint."""

    def __init__(self, operator, kueue):
        self.operator, self.server, self.kueue, self.dead = operator, operator.server, kueue, set()

    async def step(self):
        wait = await self.operator.reconcile()
        self.kueue.step()
        for pod in self.server.all("pods"):
            if "worker" not in name(pod) or name(pod) in self.dead or is_terminal(pod):
                continue
            if is_deleted(pod) and "nodeName" in pod["spec"]:
                self.server.change("pods", name(pod), containers("Failed", worker=ended(143)))
                self.kueue.stopped.add(name(pod))
            elif not (is_deleted(pod) or is_gated(pod)):
                self.server.change("pods", name(pod), RUNNING)
        return wait

    async def settle(self):
        for _ in range(11):
            await self.step()
        return await self.step()

    def kill_node(self, worker, noticed=True):
        self.dead.add(self.operator.pods[worker])
        if noticed:
            self.operator.change(worker, SILENT)

    def edit(self, changes):
        self.server.change("xgboostjobs", "flights", changes)

    def delete_job(self):
        self.server.remove("xgboostjobs", "flights")
        for pod in self.server.all("pods"):
            self.kueue.delete("pods", name(pod))

    def pod(self, short):
        return self.server.objects["pods", self.operator.pods[short]]

    @property
    def running(self):
        alive = (short for short, full in self.operator.pods.items() if full not in self.dead)
        return sorted(short for short in alive if phase(self.pod(short)) == "Running")


@pytest.fixture(autouse=True)
def _no_waits(monkeypatch):
    monkeypatch.setattr("xgbjob_api.lifecycle.recovery.after", lambda now, seconds: None)
    monkeypatch.setattr("xgbjob_operator.status.writer.is_progress_only", lambda before, after: False)
    monkeypatch.setattr(workloads, "CHECK_SECONDS", 0)
    monkeypatch.setattr(workloads, "LONGEST_WAIT", 0)


@contextlib.asynccontextmanager
async def queued(quota=3, workers=3, **spec):
    async with serving() as (server, api):
        cluster = Cluster(Operator(server, api), Kueue(server, quota))
        policy = {"backoffLimit": 0, "startupTimeoutSeconds": 3600}
        cluster.operator.submit(labels={QUEUE_LABEL: "gpus"}, workers=workers, runPolicy=policy, **spec)
        try:
            await cluster.settle()
            yield cluster
            assert cluster.kueue.excess == []
        finally:
            await cluster.operator.reconciler.close()


@pytest.mark.parametrize(
    ("workers", "dead", "running"),
    [
        (3, ["worker-1-0"], ["worker-0-0", "worker-1-1", "worker-2-0"]),
        (2, ["worker-0-0", "worker-1-0"], ["worker-0-1", "worker-1-1"]),
    ],
    ids=["one worker", "all workers"],
)
@run_async
async def test_only_the_pods_of_a_dead_node_are_replaced_and_the_admission_stands(workers, dead, running):
    async with queued(workers=workers) as cluster:
        for worker in dead:
            cluster.kill_node(worker)
        await cluster.settle()
        assert cluster.running == running
        assert cluster.kueue.admissions == cluster.kueue.unfinished
        assert cluster.operator.status()["restarts"] == 1


@run_async
async def test_a_pod_that_may_still_be_stopping_gets_its_grace_period():
    async with queued() as cluster:
        cluster.kill_node("worker-1-0", noticed=False)
        cluster.kueue.delete("pods", cluster.operator.pods["worker-1-0"])
        await cluster.settle()
        assert (phase(cluster.pod("worker-1-0")), "worker-1-1" in cluster.operator.pods) == ("Running", False)
        assert "Kueue admits a replacement once" in cluster.operator.status()["message"]

        cluster.operator.change("worker-1-0", {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
        await cluster.settle()
        assert cluster.running == ["worker-0-0", "worker-1-1", "worker-2-0"]
        assert len(cluster.kueue.admissions) == 1


ENDINGS = {
    "scaled": (lambda cluster: cluster.edit({"spec": {"workers": 2}}), 2),
    "preempted": (lambda cluster: cluster.kueue.preempt(), 3),
    "suspended": (lambda cluster: cluster.edit(SUSPEND), 0),
    "failed": (
        lambda cluster: cluster.operator.change("worker-0-0", containers("Failed", worker=ended(1))),
        0,
    ),
    "deleted": (Cluster.delete_job, 0),
}


@pytest.mark.parametrize("node", ["alive", "lost", "silent"])
@pytest.mark.parametrize(("end", "workers"), ENDINGS.values(), ids=ENDINGS)
@run_async
async def test_a_group_that_ends_leaves_no_workload_behind(end, workers, node):
    async with queued() as cluster:
        [first] = cluster.kueue.unfinished
        if node != "alive":
            cluster.kill_node("worker-1-0", noticed=node == "lost")
        if node == "silent":
            cluster.kueue.grace = OVERDUE
        end(cluster)
        await cluster.settle()
        assert first not in cluster.kueue.unfinished
        assert (len(cluster.running), len(cluster.kueue.unfinished)) == (workers, min(workers, 1))


@pytest.mark.parametrize("ending", ["failed", "deleted"])
@run_async
async def test_a_job_that_is_over_comes_back_for_a_pod_that_may_stick(ending):
    async with queued() as cluster:
        cluster.kill_node("worker-1-0", noticed=False)
        ENDINGS[ending][0](cluster)
        wait = await cluster.settle()
        assert wait is not None
        assert wait <= cluster.kueue.grace.total_seconds() + 10


@run_async
async def test_a_worker_that_succeeded_cannot_be_replaced_so_all_queue_again():
    async with queued() as cluster:
        cluster.operator.change("worker-1-0", containers("Succeeded", worker=ended(0)))
        cluster.kueue.delete("pods", cluster.operator.pods["worker-1-0"])
        await cluster.settle()
        assert cluster.running == ["worker-0-1", "worker-1-1", "worker-2-1"]
        assert cluster.kueue.unfinished == cluster.kueue.admissions[1:]


@pytest.mark.parametrize("seed", range(8))
@run_async
async def test_after_any_faults_the_job_runs_whole_under_one_workload(seed, monkeypatch):
    monkeypatch.setattr("xgbjob_api.lifecycle.suspend.TERMINATION_SECONDS", 0)
    draw, size = random.Random(seed), 3
    async with queued() as cluster:
        for _ in range(8):
            fault = draw.choice(["die", "die", "evict", "preempt", "scale", "suspend"])
            if fault == "scale":
                cluster.edit({"spec": {"workers": (size := draw.randint(1, 3))}})
            elif fault == "preempt":
                cluster.kueue.preempt()
            elif fault == "suspend":
                cluster.edit(SUSPEND)
            elif cluster.running and fault == "die":
                cluster.kill_node(draw.choice(cluster.running))
            elif cluster.running:
                cluster.kueue.delete("pods", cluster.operator.pods[draw.choice(cluster.running)])
            for _ in range(draw.randint(0, 5)):
                await cluster.step()
            cluster.edit(RESUME)
        await cluster.settle()
        assert (len(cluster.running), len(cluster.kueue.unfinished)) == (size, 1)


@run_async
async def test_what_a_kubelet_reports_meanwhile_is_not_overwritten():
    async with queued() as cluster:
        cluster.kill_node("worker-1-0")
        cluster.kueue.delete("pods", cluster.operator.pods["worker-1-0"])
        cluster.operator.list()
        cluster.operator.change("worker-1-0", containers("Succeeded", worker=ended(0)))
        with pytest.raises(StaleError):
            await cluster.operator.reconciler.reconcile("flights")
        assert phase(cluster.pod("worker-1-0")) == "Succeeded"


@run_async
async def test_without_the_rights_the_job_waits_and_the_log_names_the_value(caplog):
    async with queued() as cluster:
        cluster.server.refuse = lambda method, _: method == "PATCH" and (403, "forbidden")
        cluster.kill_node("worker-1-0")
        await cluster.settle()
        assert (cluster.operator.status()["reason"], "jobs.kueue" in caplog.text) == ("Queued", True)


@run_async
async def test_where_no_kueue_runs_the_label_holds_nothing_up():
    async with serving() as (server, api):
        operator = Operator(server, api)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(operator.reconciler.close)
            operator.submit(labels={QUEUE_LABEL: "gpus"})
            await operator.reconcile()
            operator.change(
                "worker-0-0", RUNNING | {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
            )
            await operator.reconcile()
        assert "worker-0-1" in operator.pods
        assert phase(server.objects["pods", operator.pods["worker-0-0"]]) == "Running"


@run_async
async def test_the_status_gives_kueues_reason_for_as_long_as_it_holds():
    async with queued(quota=0, resources={"scratch": "10Gi"}) as cluster:
        status, [workload] = cluster.operator.status, cluster.kueue.unfinished
        assert status()["reason"] == "Queued"
        assert f"{workload}: couldn't assign flavors to pod set 3f2a: resource ephem" in status()["message"]
        assert "resources.scratch requests ephemeral-storage" in status()["message"]

        cluster.kueue.covered.add("ephemeral-storage")
        await cluster.settle()
        assert status()["message"].endswith("3f2a: insufficient")

        checks = [
            {"name": "a", "state": "Ready"},
            {"name": "nodes", "state": "Pending", "message": "None yet"},
        ]
        cluster.server.change(
            "workloads", workload, {"status": {"conditions": [], "admissionChecks": checks}}
        )
        await cluster.operator.reconcile()
        assert status()["message"].endswith(f"{workload}: the admission check nodes is Pending. None yet")

        cluster.kueue.quota = 3
        await cluster.settle()
        assert (len(cluster.running), status()["reason"]) == (3, "Starting")


@run_async
async def test_a_workload_that_cannot_be_read_holds_nothing_up():
    async with queued(quota=0) as cluster:
        cluster.server.refuse = lambda _, plural: plural == "workloads" and (403, "forbidden")
        cluster.edit({"spec": {"workers": 2}})
        await cluster.settle()
        assert cluster.operator.status()["message"].endswith("worker-0: waits for kueue.x-k8s.io/admission")


def test_a_template_can_drop_the_request_for_scratch_and_keep_its_limit():
    container = {"name": "worker", "resources": {"requests": {"ephemeral-storage": None}}}
    spec = built(job(resources={"scratch": "9Gi"}, template={"spec": {"containers": [container]}}))["spec"]
    assert "ephemeral-storage" not in spec["containers"][0]["resources"]["requests"]
    assert {"name": "scratch", "emptyDir": {"sizeLimit": "9Gi"}} in spec["volumes"]
