"""Random faults, under a supervisor that keeps dying between applying a decision and storing it."""

import random
from collections import Counter

import pytest

from tests.unit.lifecycle.world import World, working
from xgbjob_api.lifecycle.observation import ReplicaState, Role
from xgbjob_api.protocol.report import Stage, UnhealthyWorker


def strike(world, dice, replica_id):
    """Returns whether the fault is a crash."""
    fault = dice.choice(["crash", "lose", "remove", "terminate", "freeze"])
    if fault == "crash":
        world.exit(replica_id.name, 137)
    elif fault == "lose":
        world.set(replica_id.name, ReplicaState.LOST)
    elif fault == "remove":
        world.remove(replica_id.name)
    elif fault == "terminate":
        world.exit(replica_id.name, 143)
    elif replica_id.role is Role.TRACKER:
        world.see(silent_for=60)
    else:
        world.report(
            unhealthy_workers=[
                UnhealthyWorker(
                    index=replica_id.index, attempt=replica_id.attempt, reason="Silent", message="m"
                )
            ]
        )
    return fault == "crash"


def attempts(world):
    return [world.status.ledger.tracker, *world.status.ledger.workers]


def assert_whole(world):
    wanted = ["tracker", *(f"worker-{index}" for index in range(world.job.spec.workers))]
    assert sorted(replica_id.name for replica_id in world.replicas) == wanted
    assert all(replica.state is ReplicaState.RUNNING for replica in world.replicas.values())
    assert world.phase_reason == ("Running", None)


@pytest.mark.parametrize("seed", range(20))
def test_each_fault_is_counted_exactly_once(seed):
    dice, world, crashes = random.Random(seed), working(workers=3, backoffLimit=100), 0
    for fault in range(1, 16):
        crashes += strike(world, dice, dice.choice(sorted(world.replicas)))
        for _ in range(dice.randrange(3)):
            world.step(store=False)
            if dice.random() < 0.5:  # The tracker, told of the replacement, has dropped its accusation.
                world.see(silent_for=0).report()
        world.work(10 + fault)
        assert_whole(world)
        assert (world.status.restarts, world.status.ledger.crashes) == (fault, crashes)
    assert len(world.started) == len(set(world.started)) == 4 + 15


@pytest.mark.parametrize("seed", range(40))
def test_any_history_ends_with_one_live_replica_in_each_place(seed):
    dice, faults = random.Random(seed), 0
    world = World(workers=3, backoffLimit=1000, startupTimeoutSeconds=20)
    for _ in range(80):
        event = dice.choice(["fault", "fault", "scale", "suspend", "halt", "wait", "crowd", "work", "none"])
        if event == "fault" and world.replicas:
            strike(world, dice, world.newest(dice.choice(sorted(world.replicas)).name))
            faults += 1
        elif event == "scale":
            world.scale(dice.randint(1, 4))
        elif event == "suspend":
            world.suspend(dice.random() < 0.3)
        elif event == "halt" and world.job.spec.run_policy.suspend and world.status.tracker:
            world.report(Stage.SUSPENDED)
        elif event == "wait":
            world.wait(dice.uniform(0, 40))
        elif event == "crowd":
            world.starts_as = dice.choice([ReplicaState.RUNNING, ReplicaState.UNPLACED])
        elif event == "work" and world.status.tracker:
            world.report(round=dice.randrange(100))

        before, stored = attempts(world), dice.random() < 0.6
        decision = world.step(store=stored)
        for replica_id in (replica.id for replica in decision.stop):
            assert replica_id.attempt < before[0 if replica_id.role is Role.TRACKER else 1 + replica_id.index]
        assert all(now >= then for now, then in zip(attempts(world), before, strict=False))
        assert world.status.restarts <= faults
        if stored and dice.random() < 0.5:
            world.settle()
            assert set(Counter(replica_id.name for replica_id in world.replicas).values()) <= {1}

    world.starts_as = ReplicaState.RUNNING
    for _ in range(4):
        world.suspend(False).wait(400).settle()
        for replica_id in [
            replica_id
            for replica_id, replica in world.replicas.items()
            if replica.state is ReplicaState.UNPLACED
        ]:
            world.set(replica_id.name, ReplicaState.RUNNING)
    assert_whole(world.work(100))
