"""When GPU ranks count as stalled, and when broken generations fail a job, on a clock that the test sets."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.unit.worker.test_membership import TIMEOUT, beat, group
from tests.unit.worker.test_tracker import DrivenTracker
from xgbjob_api.protocol.report import Stage
from xgbjob_worker.errors import JobError
from xgbjob_worker.protocol import Activity, Handover, RankId
from xgbjob_worker.tracker import watchdog
from xgbjob_worker.tracker.fruitless import MOST_FRUITLESS, FruitlessGenerations
from xgbjob_worker.tracker.membership import RankState

HOUR = 3600
POLLING = 0.003
"""The share of a CPU that 50 wake-ups a second may take."""
BOOSTING = {"activity": Activity.BOOSTING, "round_seconds": 10}


@pytest.mark.parametrize(
    ("shares", "checks", "state", "noticed_at"),
    [
        ((1, 1), 0, {"connecting": True}, TIMEOUT),
        ((0, 0), 0, {}, TIMEOUT),
        ((POLLING, POLLING), 0, {"activity": Activity.SCORING}, TIMEOUT),
        ((0, 0), 0, BOOSTING, TIMEOUT),
        ((1, 0), 0, BOOSTING, 200),
        ((1, 0), 0, {"sketch_bins": 20_000}, TIMEOUT + 20),
        ((1, 0), 0, {}, 30 * TIMEOUT),
        ((0, 0.1), 0.01, {}, None),
        ((0, 1), 0, {"activity": Activity.SCORING}, None),
        ((POLLING, POLLING), 0, BOOSTING | {"round_seconds": HOUR}, None),
    ],
    ids=[
        "spinning in NCCL's set-up",
        "asleep in the first all-reduce",
        "polling while leaving",
        "asleep in a long round",
        "spinning in a long round",
        "spinning in the exchange of sketches",
        "spinning in the first round",
        "a long build or replay",
        "long scoring",
        "long rounds that the GPU has almost to itself",
    ],
)
def test_a_stall_on_gpus(shares, checks, state, noticed_at):
    membership, ranks = group(2)
    state = {"device": "cuda:0", "generation": 1, "activity": Activity.BUILDING} | state
    for now in range(2 * HOUR):
        for index, share in enumerate(shares):
            beat(membership, index, now, cpu_seconds=share * now, checks=int(checks * index * now), **state)
        if watchdog.stall_of(ranks, 0, now, TIMEOUT):
            assert now - 1 == noticed_at
            return
    assert noticed_at is None


def test_the_exchange_of_sketches_is_timed_from_when_the_slowest_rank_joins_it():
    membership, ranks = group(2)
    state = {"device": "cuda:0", "generation": 1, "activity": Activity.BUILDING}

    def is_stalled(now):
        beat(membership, 0, now, checks=1, sketch_bins=1000, **state)
        bins = 1000 * (now >= HOUR)
        beat(membership, 1, now, checks=min(now, HOUR), sketch_bins=bins, cpu_seconds=now, **state)
        return watchdog.stall_of(ranks, 0, now, TIMEOUT)

    assert next(filter(is_stalled, range(2 * HOUR))) == HOUR + TIMEOUT + 2


@pytest.mark.parametrize(("again", "noticed_at"), [(False, 6), (True, 61)])
def test_a_short_timeout_cuts_nccls_set_up_off_only_once(again, noticed_at):
    membership, ranks = group(2)

    def is_stalled(now):
        for index in (0, 1):
            beat(membership, index, now, device="cuda:0", generation=1, connecting=True)
        return watchdog.stall_of(ranks, 0, now, 5, again=again)

    assert next(filter(is_stalled, range(HOUR))) == noticed_at


def breaks_before_failing(attempts, rounds):
    """Given rank 1's attempt and the round at each start. Every process is new each time."""
    fruitless = FruitlessGenerations()
    with contextlib.suppress(JobError):
        for number in range(50):
            ids = [
                RankId(index=n, attempt=n * attempts(number), ranks_per_worker=1, rank=n, pid=number)
                for n in (0, 1)
            ]
            fruitless.note_start([RankState(each, "", 0, 0) for each in ids], rounds(number))
            fruitless.note_break([], "a peer was lost")
        return None
    return number, fruitless.restarts


@pytest.mark.parametrize(
    ("attempts", "rounds", "expected"),
    [
        (lambda _: 0, lambda _: 7, (5, 10)),
        (lambda n: min(n, 3), lambda _: 7, (8, 10)),
        (lambda n: n, lambda _: 7, None),
        (lambda n: n // 5, lambda _: 7, None),
        (lambda _: 0, lambda n: n // 5, None),
    ],
    ids=["lasting", "lasting after losses", "spot losses", "losses and faults", "faults with progress"],
)
def test_only_the_same_pods_at_the_same_round_fail_a_job(attempts, rounds, expected):
    assert breaks_before_failing(attempts, rounds) == expected


def broken_by(tracker, end):
    """Starts and ends a generation, and returns the tracker's successor."""
    tracker.sync(0, 0)
    tracker.start_generation()
    end(tracker)
    with tracker.job.lock:
        stored = tracker.job.stored.store()
    stored.result()
    return DrivenTracker(tracker.job.assignment.home, attempt=1)


def lose_touch(tracker):
    tracker.post(0, "handover", Handover(round=0, error="Encountered EOF").encode())
    tracker.post(1, "handover", Handover(round=0, error="NCCL failure").encode())


def test_broken_generations_add_up_over_trackers_until_a_retry(tmp_path):
    tracker = DrivenTracker(tmp_path)
    for _ in range(MOST_FRUITLESS):
        tracker = broken_by(tracker, lose_touch)
    tracker.sync(0, 0)
    with ThreadPoolExecutor() as pool:
        list(pool.map(tracker.load_and_join, (0, 1)))
    assert tracker.until(Stage.FAILED).failure.message.endswith("worker-1 left: NCCL failure")
    broken_by(DrivenTracker(tmp_path, attempt=2, retries=1), lose_touch)


@pytest.mark.parametrize(
    "end",
    [lambda _: None, lambda tracker: tracker.sync(0, 0, suspend=True), lambda tracker: tracker.sync(0, 0, 0)],
    ids=["tracker lost", "suspended", "scaled and back"],
)
def test_a_generation_that_is_ended_from_outside_is_not_counted(tmp_path, end):
    assert broken_by(DrivenTracker(tmp_path), end).job.stored.fruitless.broken == 0
