import re

import pytest

from tests.unit.lifecycle.world import working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Stage, UnhealthyWorker


def test_the_failed_attempt_is_stopped_only_after_the_status_is_stored():
    world = working().exit("worker-1", 1)
    first = world.step()
    assert ([replica_id.attempt for replica_id in first.start], first.stop, first.recheck_in) == ([1], [], 0)
    assert [worker_state.attempt for worker_state in first.directive.worker_states] == [0, 1]
    assert [replica.name for replica in world.step().stop] == ["worker-1.0"]


def test_recovering_lasts_until_every_current_attempt_works():
    world = working().exit("worker-1", 1)
    world.settle()
    assert world.status.phase == "Recovering", "the report still names the old attempt"
    world.report(Stage.LOADING, 10).settle()
    assert world.status.phase == "Recovering"
    world.report(Stage.WORKING, 10).settle()
    assert world.phase_reason == ("Running", None)


def test_back_off_doubles_while_no_round_is_finished_and_ends_with_one():
    world, delays = working(), []
    for _ in range(9):
        world.set("worker-1", ReplicaState.LOST).see(now=world.seen.now.replace(microsecond=0))
        delays.append(world.settle().recheck_in or 0)
        assert ("worker-1" in world.names[-1]) == (delays[-1] == 0)
        world.work(10)
    assert delays == [0, 1, 2, 4, 8, 16, 32, 60, 60]
    assert len(world.work(11).set("worker-1", ReplicaState.LOST).step().start) == 1
    assert (world.status.restarts, world.status.ledger.crashes) == (10, 0)


def test_crashes_past_the_limit_fail_the_job_and_keep_the_evidence():
    world = working(backoffLimit=2)
    for round in (11, 12):
        world.exit("worker-0", 1).work(round)
    world.exit("worker-0", 1, message="MemoryError").wait(60).settle()
    assert world.phase_reason == ("Failed", "BackoffLimitExceeded")
    assert "worker-0 exited with code 1: MemoryError" in world.status.message
    assert (world.names, world.status.restarts) == (["worker-0.2"], 2)


@pytest.mark.parametrize("limit", [0, 2])
def test_the_message_of_the_last_crash_agrees_with_the_restarts(limit):
    world = working(backoffLimit=limit)
    for crash in range(limit):
        world.exit("worker-0", 1).work(11 + crash)
    world.exit("worker-0", 1).wait(60).settle()
    explanation, _ = world.status.message.split(": worker-0 exited")
    assert re.findall(r"\d+", explanation) == [str(world.status.restarts)]


def test_replicas_that_go_down_together_are_one_recovery_and_one_crash():
    world = working(workers=8, backoffLimit=1)
    world.set("tracker", ReplicaState.LOST).settle()
    for index in range(8):
        assert len(world.exit(f"worker-{index}", 139).step().start) == 1
    assert (world.status.phase, world.status.restarts, world.status.ledger.crashes) == ("Recovering", 1, 1)


def test_a_hang_that_repeats_without_progress_ends_the_job():
    world = working(backoffLimit=1)
    for attempt in range(3):
        assert not world.status.phase.finished
        unhealthy = UnhealthyWorker(index=0, attempt=attempt, reason="Stalled", message="worker-0 is stuck")
        world.report(round=10, unhealthy_workers=[unhealthy]).settle()
        world.wait(60).settle()
    assert world.phase_reason == ("Failed", "BackoffLimitExceeded")


def test_a_replacement_that_cannot_be_placed_says_so_beside_the_failure():
    world = working().set("worker-1", ReplicaState.LOST, reason="Preempted")
    world.settle()
    world.set("worker-1", ReplicaState.UNPLACED, reason="Unschedulable", message="no GPU is free").settle()
    assert world.phase_reason == ("Recovering", "Unschedulable")
    assert world.status.message == "worker-1 was lost; worker-1: no GPU is free"


def test_a_worker_that_only_the_tracker_saw_is_not_started_again_under_the_same_attempt():
    world = working().scale(3)
    world.step(store=False)
    world.report(round=10).remove("worker-2").settle()
    assert world.newest("worker-2").attempt == 1
