from datetime import datetime

import pytest

from tests.unit.operator.builders import DELETED, RUNNING, conditions, containers, ended, job, stored
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_operator.observed.children import KUEUE_GROUP_LABEL, KUEUE_RETRIABLE_ANNOTATION, Pod
from xgbjob_operator.scheduling.kueue import QUEUE_LABEL, PodGroups

QUEUED = job(labels={QUEUE_LABEL: "gpus"}, workers=2)
WORKERS, REPLACEMENT = (
    [ReplicaId(Role.WORKER, 0, 0), ReplicaId(Role.WORKER, 1, 0)],
    [ReplicaId(Role.WORKER, 1, 1)],
)
IN_GRACE, OVERDUE = (datetime.fromisoformat(f"2026-01-01T00:00:{second}Z") for second in (20, 50))
FIRST = PodGroups.of([], 2, IN_GRACE).pod_template(QUEUED, WORKERS)


def group(*changes):
    """A healthy worker, and one that has gone through `changes`."""
    healthy, other = WORKERS
    return [
        Pod.read(stored(*each, replica_id=replica_id, scheduling=FIRST))
        for replica_id, each in [(healthy, [RUNNING]), (other, changes)]
    ]


CASES = {
    "crashed": ([containers("Failed", worker=ended(1))], 2, IN_GRACE, "joins"),
    "deleted before it ran": ([DELETED], 2, OVERDUE, "joins"),
    "still stopping": ([RUNNING, DELETED], 2, IN_GRACE, "waits"),
    "stuck on a dead node": ([RUNNING, DELETED], 2, OVERDUE, "Requeued"),
    "deleted after exit 0": ([containers("Succeeded", worker=ended(0)), DELETED], 2, IN_GRACE, "Requeued"),
    "scaled": ([RUNNING], 3, IN_GRACE, "Requeued"),
    "at rest": ([RUNNING], None, IN_GRACE, "Requeued"),
    "preempted": ([RUNNING, conditions(TerminationTarget={})], 2, IN_GRACE, "Preempted"),
}


@pytest.mark.parametrize(("changes", "size", "now", "outcome"), CASES.values(), ids=CASES)
def test_what_becomes_of_a_group(changes, size, now, outcome):
    pods = group(*changes)
    groups, lives_on = PodGroups.of(pods, size, now), outcome in ("joins", "waits")
    joined = groups.pod_template(QUEUED, REPLACEMENT)["metadata"]["labels"][KUEUE_GROUP_LABEL]

    assert (joined == pods[0].kueue.group) == lives_on
    assert groups.replica(pods[0]).reason == (None if lives_on else outcome)
    assert len(groups.to_close) == (not lives_on)
    assert bool(groups.blocks(REPLACEMENT)) == (outcome == "waits")


def test_a_group_is_closed_once_and_for_good():
    groups = PodGroups.of(
        group({"metadata": {"annotations": {KUEUE_RETRIABLE_ANNOTATION: "false"}}}), 2, IN_GRACE
    )
    assert (groups.current, groups.to_close) == (None, [])


def test_a_job_without_the_label_is_not_queued():
    assert PodGroups.of([], 2, IN_GRACE).pod_template(job(), WORKERS) == {}
