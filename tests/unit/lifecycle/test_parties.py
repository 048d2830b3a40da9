from tests.unit.lifecycle.world import World
from xgbjob_api.protocol.report import RankReport, Stage, UnhealthyWorker
from xgbjob_api.spec import JobSpec

INTERNAL = RankReport(rank=1, index=1, attempt=0, pid=1)
EXTERNAL = RankReport(rank=0, index=0, attempt=7, pid=1)


def federation():
    world = World()
    parties = [{"name": "far", "external": True}, {"name": "near", "data": {"train": "t.csv"}}]
    spec = {"train": {"rounds": 100}, "federated": {"split": "horizontal", "parties": parties}}
    world.job = world.job.replace(spec=JobSpec.model_validate(spec | {"runPolicy": {"backoffLimit": 0}}))
    world.settle()
    return world


def test_an_external_party_has_an_index_and_no_replica_and_is_awaited_for_as_long_as_it_takes():
    world = federation()
    decision = world.report(Stage.GATHERING, ranks=[INTERNAL]).wait(86_400).settle()
    assert world.names == ["tracker.0", "worker-1.0"]
    assert [worker_state.state for worker_state in decision.directive.worker_states] == [
        "Starting",
        "Running",
    ]
    assert world.phase_reason == ("Pending", "AwaitingParties")
    assert [(party.name, party.state) for party in world.status.parties] == [
        ("far", "Awaited"),
        ("near", "Joined"),
    ]


def test_losing_an_external_party_is_a_recovery_that_costs_no_retry():
    world = federation()
    unhealthy = UnhealthyWorker(index=0, attempt=7, reason="Silent", message="silent")
    for restarts in (1, 2):
        world.report(round=5, ranks=[EXTERNAL, INTERNAL]).settle()
        assert world.phase_reason == ("Running", None)
        world.report(Stage.GATHERING, ranks=[INTERNAL], unhealthy_workers=[unhealthy]).settle()
        assert (*world.phase_reason, world.status.restarts) == ("Recovering", "AwaitingParties", restarts)
    assert len(world.started) == 2


def test_an_external_party_keeps_its_index_through_a_suspension():
    world = federation()
    world.suspend().report(Stage.SUSPENDED, ranks=[EXTERNAL, INTERNAL]).settle()
    assert world.phase_reason == ("Suspended", "Suspended")
    assert [
        worker_state.attempt for worker_state in world.suspend(False).settle().directive.worker_states
    ] == [0, 1]
