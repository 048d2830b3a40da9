"""What the directive tells a tracker of lost replicas."""

from tests.unit.lifecycle.world import working
from xgbjob_api.lifecycle.losses import MOST_LOSSES
from xgbjob_api.lifecycle.observation import ReplicaState


def test_the_next_tracker_is_told_of_losses_whose_pods_are_gone():
    world = working().set("tracker", ReplicaState.LOST, reason="NodeLost", message="node-1 does not answer")
    world.exit("worker-1", 134, message="terminate called").step(store=False)
    losses = world.settle().directive.losses
    assert world.names == ["tracker.1", "worker-0.0", "worker-1.1"]
    assert [(loss.replica, loss.attempt, loss.reason, loss.message) for loss in losses] == [
        ("tracker", 0, "NodeLost", "tracker was lost: node-1 does not answer"),
        ("worker-1", 0, "Crashed", "worker-1 was killed by SIGABRT: terminate called"),
    ]


def test_the_loss_that_fails_a_job_is_remembered_for_a_retry():
    world = working().exit("worker-0", 137, reason="OOMKilled", memory_limit="1Gi")
    world.settle()
    assert world.phase_reason == ("Failed", "OOMKilled")
    assert [loss.reason for loss in world.status.ledger.losses] == ["OOMKilled"]


def test_only_the_latest_losses_are_remembered():
    world = working()
    for round_ in range(11, 41):
        world.remove("worker-0").work(round_)
    assert [loss.attempt for loss in world.status.ledger.losses] == list(range(30 - MOST_LOSSES, 30))
