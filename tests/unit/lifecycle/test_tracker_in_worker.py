"""Jobs whose tracker runs in worker 0."""

import pytest

from tests.unit.lifecycle.world import World
from xgbjob_api.status import Phase


def hosted():
    world = World(workers=2).see(tracker_in_worker=True)
    world.settle()
    return world.work(None)


def test_no_tracker_is_started():
    world = hosted()
    assert world.names == ["worker-0.0", "worker-1.0"]
    assert (world.status.tracker.pod, world.status.phase) == ("worker-0.0", Phase.RUNNING)


@pytest.mark.parametrize(
    ("fault", "names", "tracker"),
    [
        (lambda world: world.remove("worker-0"), ["worker-0.1", "worker-1.0"], 1),
        (lambda world: world.see(silent_for=60), ["worker-0.1", "worker-1.0"], 1),
        (lambda world: world.exit("worker-1", 1), ["worker-0.0", "worker-1.1"], 0),
    ],
)
def test_the_tracker_comes_and_goes_with_worker_0(fault, names, tracker):
    world = fault(hosted())
    world.settle()
    assert (world.names, world.status.ledger.tracker, world.status.restarts) == (names, tracker, 1)
