import pytest
from hypothesis import given
from hypothesis import strategies as st

from xgbjob_api.protocol.report import UnhealthyWorker, WorkerState
from xgbjob_worker.protocol import Dismissed, HeartbeatRequest, HeartbeatResponse, RankId
from xgbjob_worker.tracker import watchdog
from xgbjob_worker.tracker.membership import Membership, RankState

TIMEOUT = 60


def identity(index, attempt=0):
    return RankId(index=index, attempt=attempt, ranks_per_worker=1, rank=index, pid=100 * attempt + index)


def worker_states(*attempts, state="Running"):
    return [WorkerState(attempt=attempt, state=state) for attempt in attempts]


def group(size=3):
    membership = Membership(worker_states(*[0] * size))
    return membership, [membership.admit(identity(index), 0) for index in range(size)]


def beat(membership, index, now, **heartbeat):
    membership.admit(identity(index), now).record(
        HeartbeatRequest(instructions=HeartbeatResponse(), **{"device": "cpu"} | heartbeat), now
    )


def unhealthy_at(membership, now, ended=0):
    return [
        (unhealthy.index, unhealthy.reason)
        for unhealthy in watchdog.unhealthy_workers(membership, ended, now, TIMEOUT)
    ]


def test_a_replaced_worker_may_send_its_rounds_until_its_successor_appears():
    membership, (_, old, _) = group()
    membership.update(worker_states(0, 1, 0), 1)
    assert membership.admit(identity(1), 2) is old
    assert not membership.is_current(old)
    assert membership.is_current(membership.admit(identity(1, attempt=1), 3))
    with pytest.raises(Dismissed):
        membership.admit(identity(1), 4)


def test_a_worker_that_comes_back_from_the_dead_is_shut_out():
    membership, _ = group()
    membership.mark_unhealthy(UnhealthyWorker(index=2, attempt=0, reason="Silent", message=""))
    successor = Membership([])
    successor.update(worker_states(0, 0, 1), 0)
    for tracker in (membership, successor):
        with pytest.raises(Dismissed):
            tracker.admit(identity(2), 99)


def test_a_successor_that_outruns_the_directive_is_admitted_and_counts_as_healthy():
    membership, _ = group()
    membership.mark_unhealthy(UnhealthyWorker(index=2, attempt=0, reason="Silent", message=""))
    assert membership.admit(identity(2, attempt=1), 1) in membership.current
    assert membership.unhealthy_workers == []


def test_a_spare_that_has_exited_is_replaced_so_that_the_job_can_grow():
    membership, _ = group(2)
    membership.update([*worker_states(0, 0), *worker_states(0, state="Exited")], 0, active=[0, 1])
    assert unhealthy_at(membership, 1) == [(2, "Exited")]


def test_only_the_silent_worker_is_unhealthy_however_idle_the_others_are():
    membership, _ = group()
    for index in (0, 2):
        beat(membership, index, 61, activity="loading")
    assert (unhealthy_at(membership, 59), unhealthy_at(membership, 61)) == ([], [(1, "Silent")])


@pytest.mark.parametrize(
    ("state", "expected"), [("Starting", []), ("Running", [(0, "Silent")]), ("Exited", [(0, "Exited")])]
)
def test_a_worker_that_was_never_heard_is_judged_by_its_pod(state, expected):
    membership = Membership([])
    membership.update(worker_states(0, state=state), 0)
    assert unhealthy_at(membership, 1000) == expected


def test_a_rank_that_idles_in_a_generation_that_is_over_is_unhealthy():
    membership, _ = group()
    beat(membership, 0, 61)
    beat(membership, 1, 61, generation=1)
    beat(membership, 2, 61, generation=1, cpu_seconds=50)
    assert unhealthy_at(membership, 61, ended=1) == [(1, "Stalled")]


@pytest.mark.parametrize(
    ("heartbeat", "stalled"),
    [
        ({"cpu_seconds": 0}, True),
        ({"cpu_seconds": 0, "generation": None}, False),
        ({"cpu_seconds": 50}, False),
        ({"cpu_seconds": 50, "device": "cuda:0", "round_seconds": 0.1}, True),
        ({"cpu_seconds": 50, "device": "cuda:0", "round_seconds": 30}, False),
    ],
)
def test_a_stall_is_told_from_a_long_round(heartbeat, stalled):
    membership, ranks = group()
    for index in range(3):
        beat(membership, index, 61, **{"generation": 1, "activity": "boosting"} | heartbeat)
    assert bool(watchdog.stall_of(ranks, 0, 61, TIMEOUT)) == stalled


@pytest.mark.parametrize(
    ("unreachable", "indexes"), [([[1], [0, 2], [1]], [1]), ([[], [0], [0]], [0]), ([[], [], []], [])]
)
def test_a_cut_is_put_down_to_the_worker_with_the_most_broken_links(unreachable, indexes):
    membership, ranks = group()
    for rank, peers in enumerate(unreachable):
        beat(membership, rank, 1, unreachable=peers)
    assert [unhealthy.index for unhealthy in watchdog.cut_off(ranks)] == indexes


@given(st.lists(st.booleans(), min_size=2, max_size=8), st.integers(1, 2))
def test_a_cut_between_nodes_is_put_down_to_all_of_the_smaller_side_at_once(sides, gpus):
    """One at a time, each would cost a stall timeout, and count against backoffLimit."""
    ranks = []
    for number in range(len(sides) * gpus):
        index = number // gpus
        identity = RankId(index=index, attempt=0, ranks_per_worker=gpus, rank=number, pid=1)
        ranks.append(rank := RankState(identity, f"worker-{index}", 0, 0))
        across = [peer for peer in range(len(sides) * gpus) if sides[peer // gpus] != sides[index]]
        rank.heartbeat = rank.heartbeat.replace(unreachable=across)

    blamed = [sides[unhealthy.index] for unhealthy in watchdog.cut_off(ranks)]

    assert len(blamed) == min(sides.count(True), sides.count(False))
    assert len(set(blamed)) <= 1
