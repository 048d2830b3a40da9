import pytest

from tests.unit.lifecycle.world import working
from xgbjob_api.protocol.report import Failure, Stage, TrackingReport
from xgbjob_api.spec import Mlflow, Tracking
from xgbjob_api.status import TrackingStatus

RUN = TrackingStatus(run_id="1", url="http://mlflow/#/experiments/0/runs/1")
OPEN, CLOSED = TrackingReport(status=RUN), TrackingReport(status=RUN, closed=True)


def tracked(**policy):
    world = working(**policy).edit({"tracking": Tracking(mlflow=Mlflow(uri="http://mlflow"))})
    return world.work(11, tracking=OPEN)


def health(world):
    [found] = [each for each in world.status.conditions if each.type == "TrackingHealthy"]
    return found.status, found.reason


def overdue():
    world = tracked(activeDeadlineSeconds=20).wait(21)
    assert world.step().directive.failure is None, "the tracker is told only what is stored"
    assert world.settle().directive.failure.reason == "DeadlineExceeded"
    assert world.phase_reason == ("Running", "Recording")
    return world


def test_the_condition_follows_the_server_and_outlives_a_tracker():
    world = tracked()
    assert (health(world), world.status.tracking) == (("True", "TrackingCurrent"), RUN)
    world.work(12, tracking=OPEN.replace(error="refused")).work(13, tracking=TrackingReport())
    assert (health(world), world.status.tracking) == (("False", "TrackingFailed"), RUN)
    world.report(Stage.SUCCEEDED, 100, tracking=CLOSED.replace(error="no model")).settle()
    assert (world.status.phase, health(world)) == ("Succeeded", ("False", "TrackingIncomplete"))


def test_the_supervisors_failure_waits_for_the_run_to_end_and_starts_nothing():
    world = overdue().remove("worker-0")
    failure = world.settle().directive.failure
    assert len(world.started) == 3
    world.report(Stage.FAILED, failure=failure, tracking=CLOSED).settle()
    assert (*world.phase_reason, world.status.message) == ("Failed", failure.reason, failure.message)
    assert health(world) == ("True", "TrackingComplete")
    assert world.edit(retry=1).settle().directive.failure is None


@pytest.mark.parametrize(
    ("stage", "failure"),
    [(Stage.SUCCEEDED, None), (Stage.FAILED, Failure(reason="QualityGate", message="low"))],
)
def test_a_deadline_does_not_undo_an_ending_that_waits_for_the_server(stage, failure):
    world = overdue().report(stage, 100, failure=failure, tracking=CLOSED)
    world.settle()
    assert world.phase_reason == (stage.value, failure and failure.reason)


@pytest.mark.parametrize(
    "fault",
    [
        lambda world: world.exit("tracker", 137),
        lambda world: world.see(silent_for=10),
        lambda world: world.wait(world.settle().recheck_in),
    ],
)
def test_the_failure_does_not_wait_for_a_tracker_that_cannot_record_it(fault):
    world = fault(overdue())
    world.settle()
    assert (world.phase_reason, health(world)) == (
        ("Failed", "DeadlineExceeded"),
        ("False", "TrackingIncomplete"),
    )
