import pytest

from tests.unit.lifecycle.world import World, working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Failure, Stage
from xgbjob_api.spec import Resources
from xgbjob_api.status import Images

NEW_PODS = ["tracker.1", "worker-0.1", "worker-1.1"]
FULL = Failure(reason="ScratchFull", message="no room")
MORE = Resources(memory="2Gi")
FAULTS = {
    "OOMKilled": lambda world: world.exit("worker-0", 137, reason="OOMKilled", memory_limit="1Gi"),
    "ScratchExceeded": lambda world: world.set("worker-0", ReplicaState.LOST, reason="ScratchExceeded"),
    "ScratchFull": lambda world: world.report(Stage.FAILED, failure=FULL),
    "BackoffLimitExceeded": lambda world: world.exit("worker-0", 1),
    "DeadlineExceeded": lambda world: world.wait(100),
}


def failed(reason="OOMKilled", **policy):
    world = FAULTS[reason](working(backoffLimit=0, activeDeadlineSeconds=100, **policy))
    world.settle()
    assert world.phase_reason == ("Failed", reason)
    return world


def conditions(world):
    return {each.type: each for each in world.status.conditions}


@pytest.mark.parametrize("clean", ["Running", "None", "All"])
@pytest.mark.parametrize("reason", FAULTS)
def test_a_retry_replaces_every_pod_and_resets_every_limit(reason, clean):
    world = failed(reason, cleanPodPolicy=clean).edit(retry=1)
    assert world.step(store=False).start == []
    world.step()
    assert world.phase_reason == ("Pending", "Retrying")
    world.settle()
    assert (world.names, world.status.ledger.crashes, world.status.completion_time) == (NEW_PODS, 0, None)
    assert (world.status.progress.round, conditions(world)["Finished"].status) == (10, "False")
    world.wait(99).report(Stage.SUCCEEDED, 100).settle()
    assert (world.status.phase, world.status.ledger.retries) == ("Succeeded", 1)


def test_each_rise_is_one_retry():
    world = failed(retry=3)
    for retry, phase in [(3, "Failed"), (None, "Failed"), (1, "Pending")]:
        world.edit(retry=retry).settle()
        assert world.status.phase == phase
    FAULTS["OOMKilled"](world).settle()
    assert (world.status.phase, world.status.ledger.retries) == ("Failed", 1)


@pytest.mark.parametrize(
    ("seen", "spec"), [(True, {}), (True, {"resources": MORE}), (False, {"resources": MORE})]
)
def test_suspending_and_resuming_is_a_retry_even_if_the_operator_missed_the_suspension(seen, spec):
    world = failed().edit(suspend=True).edit(spec)
    if seen:
        world.settle()
        assert world.status.phase == "Failed"
    world.edit(suspend=False).settle()
    assert (world.status.phase, world.names) == ("Pending", NEW_PODS)


def test_other_edits_retry_nothing_and_a_job_that_succeeded_stays_so():
    world = failed().edit({"workers": 3}, ttl_seconds_after_finished=99)
    world.settle()
    assert world.status.phase == "Failed"
    world = working().report(Stage.SUCCEEDED, 100)
    for suspend in (False, True, False):
        world.edit(suspend=suspend).settle()
        assert world.status.phase == "Succeeded"


def test_a_retry_wins_over_the_time_to_live():
    world = failed(ttlSecondsAfterFinished=5).wait(6)
    assert world.decide().delete_job
    assert not world.edit(retry=1).decide().delete_job


@pytest.mark.parametrize(
    ("first", "known", "second"),
    [
        ("ScratchFull", 1, "ScratchFull"),
        ("ScratchFull", 0, "RetryUnsupported"),
        ("OOMKilled", 0, "ScratchFull"),
    ],
)
def test_a_tracker_that_knows_no_retries_is_named_if_it_repeats_its_ending(first, known, second):
    world = failed(first).edit(retry=1)
    world.settle()
    world.report(Stage.FAILED, failure=FULL, retries=known).settle()
    assert (world.phase_reason, world.status.message.endswith("no room")) == (("Failed", second), True)


def test_a_spec_that_was_refused_is_validated_again():
    world = World().see(terminal_error=Failure(reason="InvalidSpec", message="no"))
    world.job = world.job.replace(status=world.status.replace(images=Images(worker="a", tracker="a")))
    world.settle()
    assert world.edit(retry=1).decide().status.images is None


@pytest.mark.parametrize("stage", [Stage.SUCCEEDED, Stage.FAILED])
def test_finished_holds_for_both_outcomes_also_of_an_earlier_release_and_after_an_edit(stage):
    world = working().report(stage)
    world.settle()
    earlier = [each for each in world.status.conditions if each.type != "Finished"]
    world.job = world.job.replace(status=world.status.replace(conditions=earlier))
    world.wait(500).edit(ttl_seconds_after_finished=9999).settle()
    finished = conditions(world)["Finished"]
    assert (finished.status, finished.reason) == ("True", stage.value)
    assert finished.last_transition_time == world.status.completion_time
    assert {each.observed_generation for each in world.status.conditions} == {world.job.metadata.generation}
