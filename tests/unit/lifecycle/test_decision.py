"""Random faults, under a supervisor that keeps dying between applying a decision and storing it."""

import random
from collections import Counter

import pytest

from tests.unit.lifecycle.world import World, working
from xgbjob_api.lifecycle.observation import Role, State
from xgbjob_api.protocol.report import Culprit, Stage


def strike(world, dice, slot):
    """Returns whether the fault is a crash."""
    fault = dice.choice(["crash", "lose", "remove", "terminate", "freeze"])
    if fault == "crash":
        world.exit(slot.name, 137)
    elif fault == "lose":
        world.set(slot.name, State.LOST)
    elif fault == "remove":
        world.remove(slot.name)
    elif fault == "terminate":
        world.exit(slot.name, 143)
    elif slot.role is Role.TRACKER:
        world.see(silent_for=60)
    else:
        world.report(culprits=[Culprit(index=slot.index, attempt=slot.attempt, reason="Silent", message="m")])
    return fault == "crash"


def attempts(world):
    return [world.status.ledger.tracker, *world.status.ledger.workers]


def assert_whole(world):
    wanted = ["tracker", *(f"worker-{index}" for index in range(world.job.spec.workers))]
    assert sorted(slot.name for slot in world.members) == wanted
    assert all(member.state is State.RUNNING for member in world.members.values())
    assert world.standing == ("Running", None)


@pytest.mark.parametrize("seed", range(20))
def test_each_fault_is_counted_exactly_once(seed):
    dice, world, crashes = random.Random(seed), working(workers=3, backoffLimit=100), 0
    for fault in range(1, 16):
        crashes += strike(world, dice, dice.choice(sorted(world.members)))
        for _ in range(dice.randrange(3)):
            world.step(store=False)
            if dice.random() < 0.5:  # The tracker, told of the replacement, has dropped its accusation.
                world.see(silent_for=0).report()
        world.work(10 + fault)
        assert_whole(world)
        assert (world.status.restarts, world.status.ledger.crashes) == (fault, crashes)
    assert len(world.births) == len(set(world.births)) == 4 + 15


@pytest.mark.parametrize("seed", range(40))
def test_any_history_ends_with_one_live_member_in_each_place(seed):
    dice, faults = random.Random(seed), 0
    world = World(workers=3, backoffLimit=1000, startupTimeoutSeconds=20)
    for _ in range(80):
        event = dice.choice(["fault", "fault", "scale", "suspend", "halt", "wait", "crowd", "work", "none"])
        if event == "fault" and world.members:
            strike(world, dice, world.newest(dice.choice(sorted(world.members)).name))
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
            world.born_as = dice.choice([State.RUNNING, State.UNPLACED])
        elif event == "work" and world.status.tracker:
            world.report(round=dice.randrange(100))

        before, stored = attempts(world), dice.random() < 0.6
        decision = world.step(store=stored)
        for slot in (member.slot for member in decision.stop):
            assert slot.attempt < before[0 if slot.role is Role.TRACKER else 1 + slot.index]
        assert all(now >= then for now, then in zip(attempts(world), before, strict=False))
        assert world.status.restarts <= faults
        if stored and dice.random() < 0.5:
            world.settle()
            assert set(Counter(slot.name for slot in world.members).values()) <= {1}

    world.born_as = State.RUNNING
    for _ in range(4):
        world.suspend(False).wait(400).settle()
        for slot in [slot for slot, member in world.members.items() if member.state is State.UNPLACED]:
            world.set(slot.name, State.RUNNING)
    assert_whole(world.work(100))
