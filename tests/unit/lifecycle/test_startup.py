import pytest

from tests.unit.lifecycle.world import World, working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.lifecycle.startup_timeout import retry_seconds
from xgbjob_api.protocol.report import Failure, Stage

QUOTA = Failure(reason="QuotaExceeded", message="the quota allows 1 GPU")


def half_placed(**policy):
    world = World(startupTimeoutSeconds=30, **policy)
    world.starts_as = ReplicaState.UNPLACED
    world.settle()
    world.starts_as = ReplicaState.RUNNING
    world.set("tracker", ReplicaState.RUNNING).set("worker-0", ReplicaState.RUNNING)
    world.set("worker-1", ReplicaState.UNPLACED, reason="Unschedulable", message="no GPU is free").settle()
    return world


def test_a_new_job_starts_everything_at_once_and_runs_from_loading_on():
    world = World()
    assert [replica_id.name for replica_id in world.step().start] == ["tracker", "worker-0", "worker-1"]
    assert world.phase_reason == ("Pending", "Starting")
    world.report(Stage.LOADING).settle()
    assert world.phase_reason == ("Running", "Loading")


def test_a_job_says_what_it_waits_for():
    assert half_placed().status.message == "worker-1: no GPU is free"
    world = World().see(retryable_error=QUOTA)
    assert len(world.settle().start) == 3
    assert (*world.phase_reason, world.status.restarts) == ("Pending", "QuotaExceeded", 0)


def test_half_placed_workers_are_given_back_and_tried_later():
    world = half_placed()
    assert world.wait(29).settle().recheck_in == pytest.approx(0.75)
    delay = world.wait(1).settle().recheck_in
    assert (world.names, world.phase_reason) == (["tracker.0"], ("Pending", "StartupTimeout"))
    world.wait(delay).settle()
    assert (world.names, world.status.restarts) == (["tracker.0", "worker-0.1", "worker-1.1"], 0)


def test_all_pods_are_given_back_when_a_quota_blocks_a_replacement():
    world = working(startupTimeoutSeconds=30).see(retryable_error=QUOTA).remove("worker-1")
    world.settle()
    world.wait(31).settle()
    assert (world.names, world.status.progress.round) == ([], 10)


@pytest.mark.parametrize(
    "states", [(ReplicaState.UNPLACED, ReplicaState.UNPLACED), (ReplicaState.RUNNING, ReplicaState.STARTING)]
)
def test_a_job_that_holds_nothing_or_everything_waits_as_long_as_it_takes(states):
    world = half_placed().set("worker-0", states[0]).set("worker-1", states[1])
    world.settle()
    world.wait(3600).settle()
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.0"]


def test_rivals_soon_come_back_at_different_times():
    def ties(tries):
        return sum(
            all(abs(retry_seconds(f"a{pair}", n) - retry_seconds(f"b{pair}", n)) < 2 for n in tries)
            for pair in range(1000)
        )

    assert ties([1]) < 350
    assert ties([1, 2, 3]) < 10
    assert max(retry_seconds("a", n) for n in range(1, 2000)) <= 302


def test_workers_that_hold_rows_wait_for_a_replacement_as_long_as_it_takes():
    world = working(3, startupTimeoutSeconds=30).remove("worker-1")
    world.starts_as = ReplicaState.UNPLACED
    world.settle()
    world.wait(3600).settle()
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.1", "worker-2.0"]

    world.remove("worker-0").remove("worker-2").settle()
    world.wait(1).settle()
    world.set("worker-0", ReplicaState.RUNNING).settle()
    world.wait(31).settle()
    assert (world.names, world.status.reason) == (["tracker.0"], "StartupTimeout")
