from dataclasses import replace

from tests.unit.lifecycle.world import START, working
from xgbjob_api.protocol.report import CheckpointReport, Stage

METRICS = {"metrics": {"validation-auc": 0.876543}, "watched": "validation-auc", "rows": {"train": 10}}
SAVED = CheckpointReport(round=10, uri="pvc://c/10", time=START)


def conditions(world):
    return {c.type: c for c in world.status.conditions}


def test_a_tracker_that_knows_nothing_erases_nothing():
    world = working().work(40, checkpoint=SAVED, **METRICS)
    before = world.status
    world.exit("tracker", 137).settle()
    world.report(Stage.GATHERING, 0, ranks=[]).settle()
    assert (world.status.progress.round, world.status.progress.eta_seconds) == (40, None)
    assert world.status.watched == "validation-auc=0.87654"
    for field in ("metrics", "rows", "checkpoint", "workers"):
        assert getattr(world.status, field) == getattr(before, field)
    assert conditions(world)["CheckpointHealthy"].status == "True"


def test_the_positive_class_outlives_the_tracker_that_named_it():
    world = working()
    assert "positiveClass" not in world.status.document()
    world.work(20, positive_class="fraud").exit("tracker", 137).settle()
    world.report(Stage.GATHERING, 0, ranks=[]).settle()
    assert world.status.document()["positiveClass"] == "fraud"


def test_the_round_goes_back_when_work_resumes_from_a_checkpoint():
    assert working().work(40).work(30).status.progress.round == 30


def test_an_unchanged_job_has_an_unchanged_status():
    world = working().work(40, checkpoint=SAVED, **METRICS)
    assert world.wait(12.3).decide().status == world.status


def test_ranks_are_named_by_pod_or_by_process():
    world = working()
    assert [(w.rank, w.pod, w.pid) for w in world.status.workers] == [
        (0, "worker-0.0", None),
        (1, "worker-1.0", None),
    ]
    world.replicas = {replica_id: replace(replica, pid=7) for replica_id, replica in world.replicas.items()}
    world.see(local=True).settle()
    assert [(w.pod, w.pid) for w in world.status.workers] == [(None, 100), (None, 101)]
    assert world.status.tracker.pid == 7


def test_conditions_follow_the_phase_and_keep_their_times():
    world = working()
    before = conditions(world)
    assert [kind for kind, condition in before.items() if condition.status == "True"] == ["Running"]
    world.wait(5).report(Stage.SUCCEEDED, 100).settle()
    after = conditions(world)
    assert [kind for kind, condition in after.items() if condition.status == "True"] == [
        "Succeeded",
        "Finished",
    ]
    assert after["Failed"].last_transition_time == before["Failed"].last_transition_time
    assert after["Running"].last_transition_time == world.status.completion_time


def test_a_checkpoint_error_is_a_condition_and_no_failure():
    world = working().work(20, checkpoint=SAVED, checkpoint_error="no space left on device")
    health = conditions(world)["CheckpointHealthy"]
    assert (health.status, health.message, world.status.phase) == (
        "False",
        "no space left on device",
        "Running",
    )
    assert conditions(world.work(30, checkpoint=SAVED))["CheckpointHealthy"].status == "True"


def test_scaling_down_and_up_never_reuses_an_attempt():
    world = working(workers=3).scale(1)
    assert len(world.settle().directive.worker_states) == 1
    assert (world.names, world.status.replicas) == (["tracker.0", "worker-0.0"], 1)
    world.scale(4).settle()
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.1", "worker-2.1", "worker-3.0"]
    assert (world.status.restarts, world.status.replicas) == (0, 4)
