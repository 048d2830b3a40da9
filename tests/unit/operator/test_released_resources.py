"""Resources that the operator of release 0.1.0 stored, under today's models and rules."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.unit.lifecycle.world import World
from tests.unit.operator.builders import TRACKER, built
from xgbjob.cluster.job import Job
from xgbjob_api.base import Rule
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.protocol.report import Stage
from xgbjob_api.spec import JobSpec, Train
from xgbjob_operator.observed.jobs import read_job
from xgbjob_operator.resources.pods import ASSIGNMENT_ANNOTATION

FIXTURES = Path(__file__).parents[2] / "released/fixtures/resources"


def stored(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def world_of(name, *replica_ids):
    world = World().see(now=datetime.now(UTC))
    world.job, failure = read_job(stored(name))
    assert failure is None
    world.replicas = {
        replica_id: Replica(replica_id, f"{replica_id.name}.{replica_id.attempt}", ReplicaState.RUNNING)
        for replica_id in replica_ids
    }
    return world


@pytest.mark.parametrize("name", ["running", "succeeded", "unaligned"])
def test_the_operator_and_the_client_read_all_of_it(name):
    body = stored(name)
    for job in (read_job(body)[0], Job(None, body).resource):
        read = job.model_dump(mode="json", exclude_unset=True)
        assert (read["spec"], read["status"]) == (body["spec"], body["status"])


def test_a_running_job_goes_on_with_its_attempts_and_its_images():
    world = world_of("running", TRACKER, ReplicaId(Role.WORKER, 0, 0), ReplicaId(Role.WORKER, 1, 1))
    before = world.status
    world.settle()
    assert (world.phase_reason, world.started) == (("Running", None), [])
    assert world.status.ledger == before.ledger.replace(assembled=[0, 1])

    world.work(100).remove("worker-1").work(101)
    assert (world.started, world.status.restarts) == ([ReplicaId(Role.WORKER, 1, 2)], 2)
    assert built(world.job)["spec"]["containers"][0]["image"] == before.images.worker
    world.report(Stage.SUCCEEDED, 102).settle()
    assert world.phase_reason == ("Succeeded", None)


@pytest.mark.parametrize("name", ["succeeded", "unaligned"])
def test_a_job_at_rest_stays_as_it_is(name):
    world = world_of(name)
    decision = world.decide()
    earlier = [each for each in decision.status.conditions if each.type != "Finished"]
    assert len(earlier) == len(decision.status.conditions) - 1
    assert decision.status.replace(conditions=earlier) == world.status
    assert (decision.start, decision.delete_job) == ([], False)


def test_a_tracker_is_told_no_field_that_its_release_did_not_know():
    def fields(document, path=""):
        items = enumerate(document) if isinstance(document, list) else document.items()
        for key, value in items:
            yield f"{path}.{key}"
            if isinstance(value, dict | list):
                yield from fields(value, f"{path}.{key}")

    for body in map(stored, ["running", "unaligned"]):
        told = built(read_job(body)[0], TRACKER)["metadata"]["annotations"][ASSIGNMENT_ANNOTATION]
        assert {".train.rounds"} <= set(fields(json.loads(told)["spec"])) <= set(fields(body["spec"]))


@pytest.mark.parametrize("section", [JobSpec, Train])
def test_a_newer_rule_refuses_new_jobs_and_spares_those_that_have_begun(section, monkeypatch):
    body, world = stored("running"), World()
    monkeypatch.setattr(section, "rules", (Rule("no longer allowed", "false", lambda _: False),))
    world.job, failure = read_job(body | {"status": {}})
    assert failure.message.endswith("no longer allowed")
    # The first status, which also pins the images, is already the last.
    assert world.see(terminal_error=failure).decide().status.phase == "Failed"

    job, failure = read_job(body)
    assert (failure, Job(None, body).resource) == (None, job)
    assert built(job, TRACKER)["spec"]["containers"][0]["image"] == job.status.images.tracker
