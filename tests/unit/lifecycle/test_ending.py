import pytest

from tests.unit.lifecycle.world import START, World, working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Failure, Stage


def test_a_final_report_wins_over_a_lost_pod_a_deadline_and_a_suspension():
    world = working(backoffLimit=0, activeDeadlineSeconds=5).wait(60).suspend().exit("worker-0", 137)
    decision = world.report(Stage.SUCCEEDED, 100).exit("tracker", 137).step()
    assert (decision.start, decision.stop) == ([], [])
    assert (world.status.phase, world.status.restarts) == ("Succeeded", 0)


def test_a_reported_failure_is_never_retried():
    world = working().exit("worker-0", 1)
    world.report(Stage.FAILED, failure=Failure(reason="InvalidData", message="no column y")).settle()
    assert (*world.phase_reason, world.status.message) == ("Failed", "InvalidData", "no column y")
    assert len(world.started) == 3


def test_a_terminal_error_fails_the_job_before_anything_starts():
    world = World().see(terminal_error=Failure(reason="InvalidTemplate", message="no such field"))
    world.settle()
    assert (world.phase_reason, world.started) == (("Failed", "InvalidTemplate"), [])


def test_the_deadline_stops_the_workers_at_once():
    world = working(activeDeadlineSeconds=20)
    world.wait(world.settle().recheck_in).settle()
    assert (world.phase_reason, world.names) == (("Failed", "DeadlineExceeded"), [])


@pytest.mark.parametrize(
    ("policy", "at_first", "later"),
    [
        ("All", [], []),
        ("Running", ["tracker.0", "worker-0.0", "worker-1.0"], ["worker-0.0"]),
        ("None", ["tracker.0", "worker-0.0", "worker-1.0"], ["tracker.0", "worker-0.0"]),
    ],
)
def test_no_clean_pod_policy_lets_a_worker_keep_running(policy, at_first, later):
    world = working(cleanPodPolicy=policy).report(Stage.SUCCEEDED, 100).exit("worker-0", 0)
    assert world.step(store=False).stop == []
    wait = world.settle().recheck_in
    assert world.names == at_first
    world.wait(wait).settle()
    assert world.names == later


def test_the_tracker_goes_as_soon_as_the_workers_have():
    world = working().report(Stage.SUCCEEDED, 100).exit("worker-0", 0).set("worker-1", ReplicaState.LOST)
    world.settle()
    assert world.names == ["worker-0.0"]


def test_time_to_live_counts_from_the_end():
    world = working(ttlSecondsAfterFinished=100).wait(500).report(Stage.SUCCEEDED, 100)
    world.settle()
    decision = world.wait(50).settle()
    assert not decision.delete_job
    assert world.wait(decision.recheck_in).decide().delete_job


def test_a_job_that_is_being_deleted_is_left_alone():
    world = working().remove("worker-0")
    world.job = world.job.replace(metadata=world.job.metadata.replace(deletion_timestamp=START))
    assert world.step().start == []
