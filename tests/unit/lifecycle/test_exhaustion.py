from dataclasses import replace

import pytest

from tests.unit.lifecycle.world import World, working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Failure, Stage, Step
from xgbjob_api.sizing import MIB, Needs
from xgbjob_api.spec import Resources

NEEDS = Needs(memory=720 * MIB, gpu_memory=16 << 30, scratch=400 * MIB, tracker_memory=400 * MIB)


def at(world, step, **fields):
    report = world.seen.report
    ranks = [rank.replace(step=step, needs=NEEDS) for rank in report.ranks]
    return world.see(report=report.replace(ranks=ranks, **fields))


def killed(world, name="worker-1", limit="256Mi"):
    world.exit(name, 137, reason="OOMKilled", memory_limit=limit).settle()
    assert world.phase_reason == ("Failed", "OOMKilled")
    return world.status.message


@pytest.mark.parametrize(
    ("step", "of_worker", "of_tracker"),
    [
        (Step.LOADING, "loading", "loading"),
        (Step.BUILDING, "building the matrix", "building the matrix"),
        (Step.RESUMING, "resuming", "resuming"),
        (Step.TRAINING, "training round 11", "training round 11"),
        (Step.FINISHING, "finishing", "finishing"),
        (Step.SCORING, "scoring", "finishing"),
    ],
)
def test_the_message_names_the_stage_and_ends_in_the_command(step, of_worker, of_tracker):
    assert killed(at(working(), step)) == (
        f"worker-1 went over its memory limit of 256Mi while {of_worker}. "
        "Try: xgbjob retry job --memory 900Mi"
    )
    assert killed(at(working(), step), "tracker").endswith(
        f"while {of_tracker}. Try: xgbjob retry job --tracker-memory 500Mi"
    )


def test_the_figure_is_above_a_limit_that_the_estimate_took_for_enough():
    assert killed(at(working(), Step.TRAINING), limit="2e9").endswith("--memory 2900Mi")


@pytest.mark.parametrize(("limit", "flags"), [("256Mi", " --tracker-memory 500Mi"), ("1Gi", ""), (None, "")])
def test_a_limit_that_the_retry_would_go_over_next_is_raised_too(limit, flags):
    world = at(working(), Step.TRAINING).set("tracker", ReplicaState.RUNNING, memory_limit=limit)
    assert killed(world).endswith(f"--memory 900Mi{flags}")


def test_a_pod_that_was_never_heard_from_gets_enough_to_start():
    (world := World()).settle()
    assert killed(world, limit="40Mi").endswith("while starting. Try: xgbjob retry job --memory 520Mi")


def test_a_tracker_that_tells_no_steps_gets_twice_the_limit():
    assert killed(working(), limit="1Gi").endswith("round 11. Try: xgbjob retry job --memory 2100Mi")


@pytest.mark.parametrize("kill", [{"reason": "OOMKilled"}, {"reason": "Error", "memory_limit": "256Mi"}])
def test_the_third_kill_at_one_round_fails_the_job(kill):
    world = working(backoffLimit=100)
    for round_ in (11, 12, 13, 13, 13):
        assert world.work(round_).status.phase == "Running"
        at(world, Step.FINISHING).exit("worker-1", 137, **kill).settle()
    assert world.phase_reason == ("Failed", "OOMKilled")
    assert world.status.message.endswith("while finishing. Try: xgbjob retry job --memory 900Mi")


@pytest.mark.parametrize(
    ("reason", "local", "ending"),
    [
        ("ScratchFull", False, "Full. Try: xgbjob retry job --scratch 500Mi"),
        ("ScratchFull", True, "Full. Try resources.scratch: 500Mi"),
        ("OutOfGPUMemory", False, "20Gi, and less with more workers. Try: xgbjob retry job --workers 4"),
        ("InvalidData", False, "Full."),
    ],
)
def test_a_ranks_own_failure_gets_a_figure(reason, local, ending):
    world = at(working(), Step.LOADING, stage=Stage.FAILED, failure=Failure(reason=reason, message="Full."))
    world.see(local=local).settle()
    assert world.status.message.endswith(ending)


def test_an_eviction_for_scratch_with_no_estimate_gets_twice_as_much():
    world = working()
    world.job = world.job.replace(spec=world.job.spec.replace(resources=Resources(scratch="10Gi")))
    world.seen = replace(world.seen, terminal_error=Failure(reason="ScratchExceeded", message="Full"))
    world.settle()
    assert world.status.message == "Full. Try: xgbjob retry job --scratch 20Gi"
