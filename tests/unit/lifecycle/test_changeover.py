"""What a supervisor does about workers that train on after it has moved past them."""

import pytest

from tests.unit.lifecycle.world import working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Failure, LeavingWorker, Stage, WorkerId

FIRST, SECOND = WorkerId(index=0, attempt=0), WorkerId(index=1, attempt=0)
TRAINING = {"training": [FIRST, SECOND]}


def told_to_stop():
    """A job whose tracker alone knows that worker-1 has had SIGTERM."""
    world = working(backoffLimit=0).report(round=11, terminating=[SECOND], **TRAINING)
    world.settle()
    return world


def test_a_worker_that_has_had_sigterm_is_replaced_at_once_and_left_to_exit():
    world = told_to_stop()
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.0", "worker-1.1"]
    assert world.decide().directive.leaving == [LeavingWorker(index=1, attempt=0)]
    assert world.phase_reason == ("Recovering", "Terminated")
    assert world.status.message.endswith("replacing it while training goes on")
    assert (world.status.replicas, [rank.pod for rank in world.status.workers]) == (
        2,
        ["worker-0.0", "worker-1.1"],
    )

    world.report(Stage.LOADING, terminating=[SECOND]).settle()
    assert "worker-1.0" in world.names
    world.report(Stage.LOADING).settle()
    world.work(12)
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.1"]
    assert (world.phase_reason, world.status.restarts) == (("Running", None), 1)


@pytest.mark.parametrize(("notice", "seconds"), [(20, [20]), (None, [])])
def test_a_lost_pod_may_train_on_for_its_grace_period_if_it_still_runs(notice, seconds):
    world = working().set("worker-1", ReplicaState.LOST, reason="Evicted", notice_seconds=notice)
    assert [worker.seconds for worker in world.step().directive.leaving] == seconds


@pytest.mark.parametrize(
    ("obstacle", "seconds"),
    [
        (lambda w: w.set("worker-1", ReplicaState.UNPLACED), None),
        (lambda w: w.set("worker-1", ReplicaState.STARTING), None),
        (lambda w: w.set("worker-1", ReplicaState.UNPLACED, reason="Unschedulable"), 0),
        (lambda w: w.set("worker-1", ReplicaState.STARTING, reason="FailedMount"), 0),
        (lambda w: w.see(retryable_error=Failure(reason="QuotaExceeded", message="")), 0),
        (lambda w: w.see(retryable_error=Failure(reason="Queued", message="Kueue counts it")), 0),
    ],
)
def test_it_is_to_leave_at_once_if_it_may_be_in_its_replacement_s_way(obstacle, seconds):
    assert [worker.seconds for worker in obstacle(told_to_stop()).decide().directive.leaving] == [seconds]


def test_a_surplus_worker_is_stopped_once_it_no_longer_trains():
    world = working().report(round=11, **TRAINING).scale(1)
    directive = world.settle().directive
    assert (len(directive.worker_states), directive.leaving) == (1, [LeavingWorker(index=1, attempt=0)])
    assert (world.names, world.status.replicas) == (["tracker.0", "worker-0.0", "worker-1.0"], 1)
    world.report(Stage.LOADING).settle()
    assert (world.names, world.status.restarts) == (["tracker.0", "worker-0.0"], 0)


@pytest.mark.parametrize("stage", [Stage.SUCCEEDED, Stage.SUSPENDED])
def test_nobody_trains_on_in_a_job_that_has_ended_or_is_suspended(stage):
    world = told_to_stop().report(stage, terminating=[SECOND])
    world.settle()
    assert "worker-1.0" not in world.names


def test_a_job_that_cannot_change_over_lets_nobody_stay():
    world = working().set("worker-1", ReplicaState.LOST, notice_seconds=30).edit({"train": None})
    assert world.decide().directive.leaving == []


def test_an_eviction_for_scratch_fails_the_job_though_its_sigterm_was_heard_first():
    world = told_to_stop()
    [old] = [each for each in world.replicas.values() if each.name == "worker-1.0"]
    world.replicas[old.id] = type(old)(old.id, old.name, ReplicaState.LOST, "ScratchExceeded", "too much")
    world.settle()
    assert world.phase_reason == ("Failed", "ScratchExceeded")
