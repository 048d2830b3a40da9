"""Pods at work keep their nodes from autoscalers. Idle ones, and those on a node that is going, do not."""

import pytest

from tests.unit.operator.api_server import run_async, running, until
from tests.unit.operator.builders import RUNNING, TRACKER, WORKER, built, job
from tests.unit.operator.test_reconcile import CALL, started
from xgbjob_operator.scheduling.karpenter import drain_controller

KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"
PINNED, IDLE = ("true", "false"), (None, "true")
OPT_IN = {"metadata": {"annotations": {KARPENTER: None, AUTOSCALER: "true"}}}
ENDED = {"phase": "Succeeded", "completionTime": "2100-01-01T00:00:00Z"}


def marks(pod):
    return tuple(map(pod["metadata"]["annotations"].get, (KARPENTER, AUTOSCALER)))


def marks_of(operator, pod):
    return marks(operator.server.objects["pods", operator.pods[pod]])


def test_pods_opt_out_of_consolidation_unless_their_template_says_otherwise():
    assert [marks(built(job(template=OPT_IN), each)) for each in (WORKER, TRACKER)] == [IDLE, PINNED]
    assert [marks(built(job(trackerTemplate=OPT_IN), each)) for each in (WORKER, TRACKER)] == [PINNED, IDLE]


@run_async
async def test_a_tracker_that_outlives_its_job_lets_its_node_go():
    async with started(runPolicy={"cleanPodPolicy": "None"}) as operator:
        operator.change(
            "tracker-0", {"status": {"containerStatuses": [{"name": "tracker", "state": {"running": {}}}]}}
        )
        operator.server.change("xgboostjobs", "flights", {"status": ENDED})
        await operator.reconcile()
        assert marks_of(operator, "tracker-0") == IDLE
        operator.server.writes.clear()
        await operator.reconcile()
        assert "pods" not in [plural for _, plural, _ in operator.server.writes]


@pytest.mark.parametrize(
    ("template", "at_work"),
    [(None, PINNED), ({"metadata": {"annotations": {KARPENTER: "1h"}}}, ("1h", "false"))],
)
@run_async
async def test_a_warm_pod_pins_its_node_only_during_a_call(template, at_work):
    async with started(**CALL, template=template) as operator:
        operator.change("worker-0-0", RUNNING)
        assert marks_of(operator, "worker-0-0") == at_work
        ended = ENDED | {"ledger": {"leaveBy": ENDED["completionTime"]}}
        operator.server.change("xgboostjobs", "flights", {"status": ended})
        await operator.reconcile()
        assert marks_of(operator, "worker-0-0") == IDLE

        operator.submit("second", **CALL, template=template)
        await operator.reconcile("second")
        assert [marks(pod) for pod in operator.server.all("pods")] == [at_work]


@run_async
async def test_only_pods_on_a_node_that_karpenter_drains_may_be_evicted():
    async with started(workers=3) as operator:
        operator.change("worker-0-0", {"spec": {"nodeName": "going"}})
        operator.change("worker-1-0", {"spec": {"nodeName": "staying"}})
        operator.list()
        async with running(drain_controller(operator.api, operator.cache).run()):
            operator.cache.draining_nodes.put(
                {"metadata": {"name": "going", "uid": "n", "resourceVersion": "1"}}
            )
            await until(lambda: marks_of(operator, "worker-0-0") == (None, "false"))
            operator.change("worker-2-0", {"spec": {"nodeName": "going"}})
            operator.list()
            await until(lambda: marks_of(operator, "worker-2-0") == (None, "false"))
        assert marks_of(operator, "worker-1-0") == marks_of(operator, "tracker-0") == PINNED
