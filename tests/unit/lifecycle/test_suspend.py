from tests.unit.lifecycle.world import World, working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Stage


def test_suspending_waits_for_the_checkpoint_and_resuming_is_no_restart():
    world = working().suspend()
    assert world.settle().directive.suspend
    assert (len(world.names), world.phase_reason) == (3, ("Running", "Suspending"))
    assert world.report(Stage.SUSPENDED, 12).settle().directive is None
    assert (world.names, world.status.phase, world.status.replicas) == ([], "Suspended", 0)
    world.suspend(False).settle()
    assert world.names == ["tracker.1", "worker-0.1", "worker-1.1"]
    assert (world.status.phase, world.status.restarts, world.status.progress.round) == ("Pending", 0, 12)


def test_a_job_created_suspended_starts_nothing_and_its_clock_stands_still():
    world = World(suspend=True, activeDeadlineSeconds=5)
    world.settle()
    world.wait(100).settle()
    assert (world.started, world.status.phase, world.status.start_time) == ([], "Suspended", None)
    assert 4 < world.suspend(False).settle().recheck_in <= 5


def test_a_tracker_that_never_checkpoints_is_waited_for_only_so_long():
    world = working().suspend()
    world.wait(world.settle().recheck_in).settle()
    assert (world.names, world.status.phase) == ([], "Suspended")


def test_a_pod_lost_while_suspending_is_not_replaced():
    world = working(backoffLimit=0).suspend().exit("worker-0", 1).exit("tracker", 1)
    world.settle()
    assert (world.status.phase, world.status.restarts, len(world.started)) == ("Suspended", 0, 3)


def test_a_change_of_mind_sees_the_suspension_through():
    world = working().suspend()
    world.step(store=False)
    world.report(Stage.SUSPENDED, 10).suspend(False).settle()
    assert (world.names, world.status.restarts) == (["tracker.1", "worker-0.1", "worker-1.1"], 0)


def test_the_phase_waits_for_terminating_pods_but_not_for_ever():
    world = working().suspend().report(Stage.SUSPENDED, 10)
    world.step()
    for name in ("tracker", "worker-0", "worker-1"):
        world.set(name, ReplicaState.LOST)
    assert world.decide().status.reason == "Suspending"
    assert world.wait(91).decide().status.phase == "Suspended"
