"""A job whose files come from `xgbjob submit`."""

import pytest

from tests.unit.lifecycle.world import World
from xgbjob_api.protocol.report import Failure, Stage
from xgbjob_api.spec import Upload

UPLOAD = Upload(sha256="0" * 64, files=1, size_mebibytes=1)


def waiting(validation=None, **policy):
    world = World(**policy)
    data = world.job.spec.data.replace(validation=validation)
    world.job = world.job.replace(spec=world.job.spec.replace(upload=UPLOAD, data=data))
    world.settle()
    assert world.names == ["tracker.0"]
    world.report(Stage.GATHERING, awaits_upload=True).settle()
    return world


def uploaded(world):
    world.report(Stage.GATHERING).settle()
    return world


def test_the_tracker_runs_alone_for_as_long_as_the_upload_takes():
    world = waiting()
    world.wait(10_000).settle()
    assert (world.phase_reason, world.names) == (("Pending", "WaitingForUpload"), ["tracker.0"])
    assert "`xgbjob submit`" in world.status.message
    assert uploaded(world).names == ["tracker.0", "worker-0.0", "worker-1.0"]


def test_a_tracker_that_is_lost_meanwhile_is_replaced_alone():
    world = waiting().remove("tracker")
    world.settle()
    world.report(Stage.GATHERING, awaits_upload=True).settle()
    assert (world.status.reason, world.names) == ("WaitingForUpload", ["tracker.1"])
    assert uploaded(world).work(1).phase_reason == ("Running", None)


def test_later_replacements_do_not_wait_for_the_tracker():
    world = uploaded(waiting()).work(5).remove("tracker").remove("worker-1")
    world.settle()
    assert world.names == ["tracker.1", "worker-0.0", "worker-1.1"]


def test_the_workers_are_given_back_if_the_files_are_gone():
    world = uploaded(waiting()).work(5)
    world.report(Stage.GATHERING, awaits_upload=True).settle()
    assert (world.status.reason, world.names) == ("WaitingForUpload", ["tracker.0"])
    assert uploaded(world).names == ["tracker.0", "worker-0.1", "worker-1.1"]


def test_a_tracker_that_may_have_to_follow_the_workers_is_replaced_once_the_upload_is_in_the_status():
    world = waiting(validation="pvc://shared/v.csv").report(Stage.GATHERING)
    assert world.step().start == []
    world.settle()
    assert (world.names, world.status.restarts) == (["tracker.1", "worker-0.0", "worker-1.0"], 0)


def test_a_job_that_is_submitted_suspended_first_takes_its_upload():
    world = uploaded(waiting(suspend=True))
    world.report(Stage.SUSPENDED).settle()
    assert (world.status.phase, [each.name for each in world.started]) == ("Suspended", ["tracker"])
    world.suspend(False).settle()
    assert world.names == ["tracker.1", "worker-0.0", "worker-1.0"]


def test_a_job_that_waits_can_be_suspended():
    world = waiting().suspend()
    world.job = world.job.replace(metadata=world.job.metadata.replace(generation=2))
    world.report(Stage.SUSPENDED, awaits_upload=True).settle()
    assert (world.status.phase, world.names) == ("Suspended", [])
    world.suspend(False).settle()
    assert world.names == ["tracker.1"]


@pytest.mark.parametrize("local", [False, True])
def test_a_plain_path_that_no_pod_has_points_to_submit(local):
    world = World().see(local=local)
    world.settle()
    failure = Failure(reason="DataNotFound", message="data.train: there is no file at t.csv")
    world.report(Stage.FAILED, failure=failure).settle()
    assert ("use `xgbjob submit`" in world.status.message) != local
