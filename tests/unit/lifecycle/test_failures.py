import pytest

from tests.unit.lifecycle.world import working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import UnhealthyWorker


def report_unhealthy(reason, attempt=0):
    unhealthy = UnhealthyWorker(index=1, attempt=attempt, reason=reason, message="worker-1 is stuck")
    return lambda world: world.report(round=10, unhealthy_workers=[unhealthy])


@pytest.mark.parametrize(
    ("fault", "reason", "words", "crashes"),
    [
        (
            lambda w: w.set("worker-1", ReplicaState.LOST, reason="Evicted", message="drained"),
            "Evicted",
            "drained",
            0,
        ),
        (lambda w: w.remove("worker-1"), "Deleted", "was deleted", 0),
        (lambda w: w.exit("worker-1", 143), "Terminated", "SIGTERM", 0),
        (report_unhealthy("Silent"), "Silent", "is stuck", 0),
        (report_unhealthy("Stalled"), "Stalled", "is stuck", 0),
        (lambda w: report_unhealthy("Exited")(w.exit("worker-1", 0)), "Exited", "is stuck", 0),
        (lambda w: w.exit("worker-1", 137), "Crashed", "SIGKILL", 1),
        (lambda w: w.exit("worker-1", 1, message="KeyError"), "Crashed", "code 1: KeyError", 1),
        (lambda w: w.exit("worker-1", 137, reason="OOMKilled"), "OOMKilled", "node ran out", 1),
    ],
)
def test_a_lost_worker_alone_is_replaced_at_once(fault, reason, words, crashes):
    world = working()
    fault(world).settle()
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.1"]
    assert world.phase_reason == ("Recovering", reason)
    assert world.status.message.startswith("worker-1 ")
    assert words in world.status.message
    assert (world.status.restarts, world.status.ledger.crashes) == (1, crashes)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda w: w.exit("tracker", 0), "Exited"),
        (lambda w: w.exit("tracker", 139), "Crashed"),
        (lambda w: w.see(silent_for=60), "Silent"),
    ],
)
def test_a_lost_tracker_alone_is_replaced(fault, reason):
    world = working()
    fault(world).settle()
    assert world.names == ["tracker.1", "worker-0.0", "worker-1.0"]
    assert world.phase_reason == ("Recovering", reason)


def test_a_tracker_is_given_the_whole_stall_timeout():
    world = working(stallTimeoutSeconds=20).see(silent_for=15)
    assert world.settle().recheck_in == 5
    assert world.phase_reason == ("Running", None)


def test_a_tracker_that_was_never_reached_is_not_replaced():
    world = working().see(report=None, silent_for=600, tracker_reachable=False)
    world.settle()
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.0"]
    assert world.phase_reason == ("Running", "TrackerUnreachable")


def test_a_dismissed_worker_is_only_reported_to_the_tracker():
    world = working().exit("worker-1", 0)
    assert [worker_state.state for worker_state in world.settle().directive.worker_states] == [
        "Running",
        "Exited",
    ]
    assert (world.status.restarts, world.status.replicas) == (0, 1)


def test_an_unhealthy_report_of_an_earlier_attempt_is_spent():
    world = working()
    report_unhealthy("Silent")(world).settle()
    report_unhealthy("Silent")(world).settle()
    assert (world.status.restarts, world.newest("worker-1").attempt) == (1, 1)


@pytest.mark.parametrize(("name", "advice"), [("worker-0", "--memory"), ("tracker", "--tracker-memory")])
def test_going_over_a_memory_limit_fails_at_once(name, advice):
    world = working().exit("worker-1", 1).exit(name, 137, reason="OOMKilled", memory_limit="2Gi")
    assert world.step().start == []
    assert world.phase_reason == ("Failed", "OOMKilled")
    assert "2Gi" in world.status.message
    assert advice in world.status.message


@pytest.mark.parametrize(
    ("name", "advice"), [("worker-0", "resources.memory"), ("tracker", "trackerTemplate")]
)
def test_a_node_out_of_memory_names_the_field_that_reserves_some(name, advice):
    world = working().exit(name, 137, reason="OOMKilled")
    world.settle()
    assert world.phase_reason == ("Recovering", "OOMKilled")
    assert advice in world.status.message


def test_a_long_message_keeps_its_start_and_its_end():
    world = working().exit("worker-1", 1, message="Traceback " + "x" * 10**6 + " the cause")
    world.settle()
    assert world.status.message.startswith("worker-1 exited")
    assert "the cause" in world.status.message
    assert len(world.status.model_dump_json()) < 5000
