"""When a rank's watchdog ends its process, on a clock that the test sets."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from xgbjob_api.protocol.launch import EXIT_DISMISSED
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.rank.shutdown import EXIT_RESTART
from xgbjob_worker.rank.watchdog import CurrentWork, Watchdog


def in_generation(*, over, error=None, stop_seconds=0, **progress):
    progress = RankProgress(**progress)
    group = SimpleNamespace(
        rank=1, communicator=Mock(error=error), wanted=lambda: not over, progress=progress
    )
    return CurrentWork(progress, SimpleNamespace(stop_seconds=stop_seconds), group)


def ending(work, *, busy=False, leaving=False, stuck_seconds=math.inf):
    """The exit code and the second at which it comes, or None if the rank is left alone for a minute."""
    watchdog = Watchdog(work, lambda: leaving, stuck_seconds)
    for now in (tenths / 10 for tenths in range(600)):
        if (code := watchdog.check(now, now * busy)) is not None:
            return code, round(now)
    return None


def test_a_rank_may_wait_in_a_generation_that_runs():
    work = in_generation(over=False)
    assert ending(work, stuck_seconds=1) is None
    work.group.communicator.sever.assert_not_called()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (EXIT_RESTART, 3)),
        ({"busy": True}, None),
        ({"busy": True, "stuck_seconds": 10}, (EXIT_RESTART, 16)),
    ],
    ids=["deadlocked", "in a long round", "spinning on a GPU"],
)
def test_a_rank_in_a_generation_that_is_over(options, expected):
    work = in_generation(over=True, round_seconds=2)
    assert ending(work, **options) == expected
    work.group.communicator.sever.assert_called()


def test_a_rank_that_cannot_leave_a_broken_communicator_does_not_wait_for_the_tracker():
    assert ending(in_generation(over=False, error="NCCL failure")) == (EXIT_RESTART, 3)


@pytest.mark.parametrize(("holds", "seconds"), [({}, 0), ({"round": 5}, 10), ({"stop_seconds": 31}, 41)])
def test_a_rank_that_must_leave_gets_time_only_for_what_it_holds(holds, seconds):
    assert ending(in_generation(over=True, **holds), busy=True, leaving=True) == (EXIT_DISMISSED, seconds)
