import pytest

from tests.unit.operator.builders import (
    DELETED,
    PLACED,
    RUNNING,
    WORKER,
    conditions,
    containers,
    ended,
    stored,
)
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.observed.pod_status import replica

NO = {"status": "False"}
FULL = 'Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". '
UNSEEN_END = ended(137, reason="ContainerStatusUnknown")
PRESSURE = "The node was low on resource: ephemeral-storage. Threshold quantity: 1Gi, available: 5Mi."


def unschedulable(message):
    return conditions(PodScheduled=NO | {"message": message})


def disrupted(reason):
    return conditions(DisruptionTarget={"reason": reason, "lastTransitionTime": "2026-01-01T00:00:10Z"})


def evicted(message):
    return {"status": {"reason": "Evicted", "message": message}}


def waiting(reason):
    return containers("Pending", worker={"waiting": {"reason": reason}})


def init(phase, state):
    return PLACED | {"status": {"phase": phase, "initContainerStatuses": [{"name": "fetch", "state": state}]}}


CASES = {
    "new": ([], "UNPLACED", None),
    "gated": ([{"spec": {"schedulingGates": [{"name": "kueue"}]}}], "UNPLACED", "Queued"),
    "too big": ([unschedulable("Insufficient nvidia.com/gpu")], "UNPLACED", "Unschedulable"),
    "no volume": (
        [unschedulable("pod has unbound immediate PersistentVolumeClaims")],
        "UNPLACED",
        "ClaimUnbound",
    ),
    "placed": ([PLACED], "STARTING", None),
    "being made": ([waiting("ContainerCreating")], "STARTING", None),
    "no image": ([waiting("ErrImagePull")], "STARTING", "ErrImagePull"),
    "no init image": ([init("Pending", {"waiting": {"reason": "ErrImagePull"}})], "STARTING", "ErrImagePull"),
    "running": ([RUNNING], "RUNNING", None),
    "sidecar crashed": ([containers(mesh=ended(1), worker={"running": {}})], "RUNNING", None),
    "sidecar goes on": ([containers(mesh={"running": {}}, worker=ended(0))], "EXITED", None),
    "init failed": ([init("Failed", ended(2, reason="Error"))], "EXITED", "Error"),
    "deleted": ([RUNNING, DELETED], "LOST", "Deleted"),
    "obeyed SIGTERM": ([containers(worker=ended(143)), DELETED], "LOST", "Deleted"),
    "crashed on SIGTERM": ([containers(worker=ended(1, second=11)), DELETED], "LOST", "Deleted"),
    "crashed, then deleted": ([containers(worker=ended(1)), DELETED], "EXITED", None),
    "done, then drained": ([containers(worker=ended(0)), disrupted("EvictionByEvictionAPI")], "EXITED", None),
    "OOM, then deleted": (
        [containers(worker=ended(137, reason="OOMKilled")), DELETED],
        "EXITED",
        "OOMKilled",
    ),
    "drained": ([RUNNING, disrupted("EvictionByEvictionAPI")], "LOST", "Evicted"),
    "preempted": ([RUNNING, disrupted("PreemptionByScheduler")], "LOST", "Preempted"),
    "preempted by Kueue": ([RUNNING, conditions(TerminationTarget={})], "LOST", "Preempted"),
    "node shut down": (
        [containers(worker=ended(137, 12)), disrupted("TerminationByKubelet")],
        "LOST",
        "Evicted",
    ),
    "node deleted": ([RUNNING, disrupted("DeletionByPodGC")], "LOST", "NodeLost"),
    "node silent": ([RUNNING, conditions(Ready=NO, ContainersReady={})], "LOST", "NodeLost"),
    "node rebooted": ([containers("Failed", worker=ended(255, reason="Unknown"))], "LOST", "NodeLost"),
    "node made anew": ([containers(worker=UNSEEN_END)], "LOST", "NodeLost"),
    "node came back without its GPUs": (
        [containers("Failed", worker=UNSEEN_END), {"status": {"reason": "UnexpectedAdmissionError"}}],
        *("LOST", "Rejected"),
    ),
    "sidecar not ready": ([RUNNING, conditions(Ready=NO, ContainersReady=NO)], "RUNNING", None),
    "readiness gate": (
        [RUNNING, conditions(Ready=NO, ContainersReady={}), {"spec": {"readinessGates": [{}]}}],
        *("RUNNING", None),
    ),
    "node's disk full": ([containers(worker=ended(137)), evicted(PRESSURE)], "LOST", "Evicted"),
    "own disk full": ([containers(worker=ended(1)), evicted(FULL)], "LOST", "ScratchExceeded"),
    "kubelet refused": ([PLACED, {"status": {"phase": "Failed", "reason": "OutOfcpu"}}], "LOST", "Rejected"),
}


@pytest.mark.parametrize(("changes", "state", "reason"), CASES.values(), ids=CASES)
def test_what_a_pod_means(changes, state, reason):
    found = replica(stored(*changes))
    assert (found.id, found.state.name, found.reason) == (WORKER, state, reason)


def test_an_exit_carries_its_code_its_last_words_and_the_limit():
    found = replica(stored(containers(worker=ended(137, reason="OOMKilled", message="loading\n"))))
    assert (found.exit_code, found.message, found.memory_limit) == (137, "loading", "2Gi")


@pytest.mark.parametrize(
    ("changes", "seconds"),
    [
        ([RUNNING], None),
        ([RUNNING, disrupted("EvictionByEvictionAPI")], 30),
        ([RUNNING, disrupted("PreemptionByScheduler"), {"spec": {"terminationGracePeriodSeconds": 90}}], 90),
        ([RUNNING, DELETED, {"metadata": {"deletionGracePeriodSeconds": 7}}], 7),
        ([RUNNING, DELETED, {"status": {"phase": "Unknown"}}], None),
        ([PLACED, DELETED], None),
    ],
)
def test_a_pod_has_notice_while_it_is_lost_but_still_runs(changes, seconds):
    assert replica(stored(*changes)).notice_seconds == seconds


def test_only_outgrowing_the_pods_own_disk_fails_the_job():
    assert replica(stored(evicted(PRESSURE))).reason == "Evicted"
    assert replica(stored(evicted(FULL))).reason == "ScratchExceeded"


@pytest.mark.parametrize(
    ("changes", "gpus", "only_sidecars"),
    [
        ([], 0, False),
        ([RUNNING, DELETED], 2, False),
        ([containers(worker=ended(0))], 2, False),
        ([containers("Succeeded", worker=ended(0))], 0, False),
        ([containers(worker=ended(0), mesh={"running": {}})], 2, True),
        (
            [containers(worker=ended(0), mesh={"running": {}}), {"spec": {"activeDeadlineSeconds": 1}}],
            2,
            False,
        ),
    ],
)
def test_what_a_pod_still_holds(changes, gpus, only_sidecars):
    pod = Pod.read(stored(*changes))
    assert (pod.gpus, pod.only_sidecars_run) == (gpus, only_sidecars)
