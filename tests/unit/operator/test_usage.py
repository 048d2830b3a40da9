"""A job's CPU-seconds and GPU-seconds, and the series that tell of its cost and its failure."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.unit.operator.api_server import run_async
from tests.unit.operator.test_reconcile import started
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.status import JobStatus, Phase, Usage
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.status import series, usage, writer
from xgbjob_operator.status.series import JobSeries, JobView

START = datetime(2026, 1, 1, tzinfo=UTC)
POD = Pod("ml", "uid", Replica(ReplicaId(Role.WORKER, 0, 0), "pod", ReplicaState.RUNNING), cpus=0.25, gpus=2)


def scrape(collector):
    (registry := CollectorRegistry()).register(collector)
    collector.catch_up()
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {sample.name.removeprefix("xgbjob_job_"): sample for each in families for sample in each.samples}


@pytest.mark.parametrize("seed", range(5))
def test_every_second_counts_once_and_a_steady_job_changes_nothing(seed):
    chance, stored, held, pod_seconds = random.Random(seed), None, 0, 0
    for second in range(500):
        now = START + timedelta(seconds=second + chance.random())
        pods = chance.choice([0, 1, 5]) if chance.random() < 0.1 else held
        updated = usage.update(stored, [POD] * pods, now)
        assert (updated == stored) == (pods == held)
        if updated:
            stored = Usage.model_validate(updated.document())
            total = usage.at(stored, now)
            assert (total.cpu_seconds, total.gpu_seconds) == (pod_seconds / 4, pod_seconds * 2)
        held, pod_seconds = pods, pod_seconds + pods


@run_async
async def test_pods_count_from_when_they_have_a_node(monkeypatch):
    monkeypatch.setattr(writer, "PROGRESS_SECONDS", 0)
    async with started(workers=2, resources={"cpu": "1500m", "gpu": 1, "memory": "1Gi"}) as operator:
        assert "usage" not in operator.status()
        for pod in "tracker-0", "worker-0-0":
            operator.change(pod, {"spec": {"nodeName": "node"}})
        await operator.reconcile()
        assert (operator.status()["usage"]["cpus"], operator.status()["usage"]["gpus"]) == (1.6, 1)
        assert scrape(operator.reconciler._series)["memory_limit_bytes"].value == 2**30
        operator.server.writes.clear()
        await operator.reconcile()
        assert operator.server.writes == []


def test_a_deleted_job_s_failure_and_seconds_are_served_for_a_while(monkeypatch):
    used = Usage(time=START, cpu_seconds=7.5, gpu_seconds=30)
    status = JobStatus(phase=Phase.FAILED, reason="OOMKilled", completion_time=START, usage=used)
    labels = {"example.com/costCentre": 'a"\\\n}', "unlisted": "x"}
    view = JobView("ml", "a", status, None, 0, "uid", labels)
    collector = JobSeries(["example.com/costCentre"])
    collector.show("uid", view)
    own = {"namespace": "ml", "name": "a", "label_example_com_cost_centre": 'a"\\\n}'}
    assert scrape(collector)["reason"].labels == own | {"reason": "OOMKilled"}

    collector.forget("uid")
    assert {name: (sample.labels, sample.value) for name, sample in scrape(collector).items()} == {
        "cpu_seconds_total": (own | {"uid": "uid"}, 7.5),
        "gpu_seconds_total": (own | {"uid": "uid"}, 30),
        "failure_timestamp_seconds": (own | {"uid": "uid", "reason": "OOMKilled"}, START.timestamp()),
    }
    monkeypatch.setattr(series, "LASTING_SECONDS", -1)
    (collector := JobSeries()).show("uid", view)
    collector.forget("uid")
    assert scrape(collector) == {}


def test_seconds_that_were_served_are_never_taken_back():
    collector = JobSeries()
    for seconds in 10, 9:
        status = JobStatus(usage=Usage(time=START, cpu_seconds=seconds))
        collector.show("uid", JobView("ml", "a", status, None, 0))
        assert scrape(collector)["cpu_seconds_total"].value == 10


def test_labels_that_would_share_a_name_are_refused():
    with pytest.raises(
        ValueError, match="cost-centre and cost_centre would both be called label_cost_centre"
    ):
        JobSeries(["cost-centre", "cost_centre"])
